"""Proxy sensors, whose input scales have headroom for a retrained model."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from bm1gen.model.input_scales import estimate_reading_range
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor

_MARGIN = 0.2  # fraction of a Gaussian's range, added at each end
_MAX_RANGE_SIGMAS = 64  # standard deviations in a half range; a feature that is nearly always 0 needs no finer codes
_SIGMA_DIVISOR = 1.25


def with_headroom(sensors: Sequence[Sensor]) -> list[Sensor]:
    """Return a proxy for each sensor. An uninformative one gets an informative one's codes; fixed scales are kept."""
    unscaled = {index: sensor for index, sensor in enumerate(sensors) if sensor.scale is None}
    gaussians = {index: sensor for index, sensor in unscaled.items() if isinstance(sensor, Gaussian)}
    counts = {index: sensor for index, sensor in unscaled.items() if isinstance(sensor, Count)}
    linears = {index: sensor for index, sensor in unscaled.items() if isinstance(sensor, Linear)}
    proxies = _make_gaussian_proxies(gaussians) | _make_count_proxies(counts) | _make_linear_proxies(linears)
    return [proxies.get(index, sensor) for index, sensor in enumerate(sensors)]


def _make_gaussian_proxies(sensors: dict[int, Gaussian]) -> dict[int, Sensor]:
    informative = [sensor for sensor in sensors.values() if sensor.is_informative and sensor.period is None]
    informative.sort(key=lambda sensor: sensor.sigma.max())

    def make_proxy(sensor: Gaussian) -> Gaussian:
        low, high = estimate_reading_range(sensor)
        if not sensor.is_informative and sensor.period is None and informative:
            median = informative[len(informative) // 2]
            sensor = replace(sensor, mean=median.mean - median.mean.min() + sensor.mean[0], sigma=median.sigma)
            low, high = np.quantile([low, high, *estimate_reading_range(sensor)], [0, 1])
        margin = _MARGIN * (high - low)
        return replace(sensor, sigma=sensor.sigma / _SIGMA_DIVISOR, span=(low - margin, high + margin))

    return {index: make_proxy(sensor) for index, sensor in sensors.items()}


def _make_count_proxies(sensors: dict[int, Count]) -> dict[int, Sensor]:
    finite = {index: sensor for index, sensor in sensors.items() if np.isfinite(sensor.weight).all()}
    weight_range = max((np.ptp(sensor.weight) for sensor in finite.values()), default=0)
    return {index: replace(sensor, weight=_make_weight_ramp(sensor, weight_range)) for index, sensor in finite.items()}


def _make_linear_proxies(sensors: dict[int, Linear]) -> dict[int, Sensor]:
    """Let each weight grow to the maximum, per unit of reading or per standard deviation, whichever is smaller."""
    weight_ranges, sigma = np.array([(np.ptp(s.weight), s.sigma) for s in sensors.values()]).reshape(-1, 2).T
    if not weight_ranges.any():
        return {}
    weights = np.maximum(weight_ranges, np.minimum(weight_ranges.max(), (weight_ranges * sigma).max() / sigma))
    observed_extents = np.array([max(abs(np.subtract(s.span or s.mean, s.centre)).flat) for s in sensors.values()])
    # Every sensor gets the same maximum contribution to the score.
    extents = np.maximum(observed_extents, (weight_ranges * observed_extents).max() / weights)

    def make_proxy(sensor: Linear, weight: float, extent: float) -> Linear:
        span = sensor.span and (max(sensor.min_reading, sensor.centre - extent), sensor.centre + extent)
        sigma = max(sensor.sigma, extent / _MAX_RANGE_SIGMAS)
        return replace(sensor, weight=_make_weight_ramp(sensor, weight), span=span, sigma=sigma)

    return dict(zip(sensors, map(make_proxy, sensors.values(), weights, extents, strict=True), strict=True))


def _make_weight_ramp(sensor: Count | Linear, weight_range: float) -> np.ndarray:
    return np.linspace(0, weight_range, sensor.hypothesis_count)
