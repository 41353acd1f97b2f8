"""Quantization of continuous sensors: choosing the scale of the hardware's input codes.

Steps are powers of two and zero is a level, so that integers stay exact. There are `2 ** bits - 1`
levels, which leaves the all-ones code for a missing reading.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bm1gen.errors import InputError
from bm1gen.model.scales import ExactLevels, Levels, Scale
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor
from bm1gen.model.uneven_bins import make_count_bins, make_gaussian_bins

# Quantization with step d changes a posterior only near a decision boundary that is sharp on that scale. Sharper
# boundaries are also thinner, and the fraction of posteriors with an error of 0.5 peaks near (d / sigma) ** 2 / 50.
# This many levels per minimum standard deviation therefore keep that fraction near 1 in 3,000.
SAFE_LEVELS_PER_SIGMA = 8

_RANGE_SIGMAS = 5
_RANGE_SIGMAS_WITHOUT_DATA = 8  # wider, because real readings have heavy tails
_MIN_BITS, _MAX_BIN_BITS = 5, 16
_COUNT_LEVELS = 4096  # large counts need at most this many levels up to the minimum mean
_CONSTANT_RATIO = 8  # a standard deviation this many times below the maximum marks a constant
_UNSCALED_INTEGER_BITS = 8  # integers that fit this width are encoded with step 1


class Resolution(NamedTuple):
    levels_per_sigma: float  # for the minimum sigma of a Gaussian
    nats: float  # the maximum change in log-odds between adjacent levels of a count
    max_bits: int
    min_bits: int = _MIN_BITS


def choose_input_scale(
    sensor: Sensor, resolution: Resolution, is_integer: bool = False, converter: Levels | None = None
) -> Scale:
    """Return `sensor.scale`, or a scale that covers its likely readings. `is_integer` says that all are integers.

    Non-uniform bins replace uniform levels that would need too many bits. Where it costs no extra bit, a Gaussian's
    level spans a power of two of `converter`'s codes, so that recoding is a shift and an addition.
    """
    if sensor.scale is not None:
        return sensor.scale
    assert isinstance(sensor, Gaussian | Count | Linear)
    low, high = estimate_reading_range(sensor)
    bits = min(max(count_required_bits(sensor, resolution), resolution.min_bits), resolution.max_bits)
    max_bin_count = (1 << min(bits, _MAX_BIN_BITS)) - 1
    if isinstance(sensor, Gaussian) and sensor.period is not None:
        circle = Levels(low, sensor.period / (1 << bits), 1 << bits, wrap=True)
        is_resolved = circle.step <= _compute_required_step(sensor, resolution)
        return (
            circle
            if is_resolved
            else make_gaussian_bins(sensor.mean, sensor.sigma, low, high, max_bin_count, circular=True)
        )
    required_step = _compute_required_step(sensor, resolution)
    if isinstance(sensor, Linear):
        max_integer_bits = resolution.max_bits if is_integer and sensor.centre % 1 == 0 else 0
        return _make_centred_levels(sensor, required_step, bits, max_integer_bits)
    if (
        is_integer
        and (required_step < 1 or isinstance(sensor, Count))
        and (integer_bits := _count_bits(high - low, 1)) <= resolution.max_bits
    ):
        levels = _make_covering_levels(low, high, max(integer_bits, _MIN_BITS), 1)
        return ExactLevels(levels.first, 1, levels.count, exact=levels.count)
    levels = _make_covering_levels(low, high, bits)
    if isinstance(sensor, Count):
        if levels.step > max(required_step, float(sensor.rate.min()) / _COUNT_LEVELS):
            return make_count_bins(required_step, high, max_bin_count)
        # Where a count can exclude a hypothesis, a small fraction must not be quantized to 0.
        return ExactLevels(0, levels.step, levels.count, exact=1) if np.isneginf(sensor.weight).any() else levels
    if converter and (grouped := _group_converter_codes(converter, low, high, bits)).step <= required_step:
        return grouped
    if levels.step <= required_step:
        return levels
    return make_gaussian_bins(
        sensor.mean, sensor.sigma, levels.first, levels.first + levels.step * (levels.count - 1), max_bin_count
    )


def count_required_bits(sensor: Sensor, resolution: Resolution) -> int:
    """Return the uncapped width of uniform levels at `resolution`; 0 for a sensor with a fixed scale."""
    if sensor.scale is not None:
        return 0
    assert isinstance(sensor, Gaussian | Count | Linear)
    low, high = estimate_reading_range(sensor)
    required_step = _compute_required_step(sensor, resolution)
    if not math.isfinite(high - low):
        raise InputError(f"readings from {low:g} to {high:g} are too far apart; rescale them")
    if isinstance(sensor, Gaussian) and sensor.period is not None:
        return _count_bits(sensor.period, required_step, extra_levels=-1)
    return _count_bits(high - low, 2.0 ** math.floor(math.log2(required_step)))


def estimate_reading_range(sensor: Sensor) -> tuple[float, float]:
    """Return the minimum and maximum reading that a continuous sensor's codes must cover."""
    if isinstance(sensor, Count):
        # Real counts are overdispersed relative to Poisson, so a mean without a span gets a wide margin.
        rate = float(sensor.rate.max())
        return 0.0, 16 * rate + 60 if sensor.span is None else max(2 * sensor.span[1], rate + 5 * rate**0.5) + 4
    if isinstance(sensor, Linear):
        # Symmetric about the centre, and twice as far as any training reading.
        observed_extents = [2 * abs(end - sensor.centre) for end in sensor.span or ()]
        default_extent = (
            abs(sensor.mean - sensor.centre)
            + (_RANGE_SIGMAS + 1 if observed_extents else 2 * _RANGE_SIGMAS_WITHOUT_DATA) * sensor.sigma
        )
        extent = max([default_extent, *observed_extents])
        return max(sensor.centre - extent, sensor.min_reading), sensor.centre + extent
    assert isinstance(sensor, Gaussian)
    if sensor.period is not None:
        return -sensor.period / 2, sensor.period / 2
    extent = (_RANGE_SIGMAS if sensor.span else _RANGE_SIGMAS_WITHOUT_DATA) * sensor.sigma
    endpoints = np.concatenate(
        [sensor.mean - extent, sensor.mean + extent, sensor.span or (), sensor.outlier_range or ()]
    )
    return float(endpoints.min()), float(endpoints.max())


def find_constant_classes(sensor: Sensor) -> np.ndarray:
    """Return the hypotheses under which a continuous Gaussian's reading is nearly constant."""
    if not isinstance(sensor, Gaussian) or sensor.scale is not None:
        return np.empty(0, int)
    return np.flatnonzero(sensor.sigma * _CONSTANT_RATIO < sensor.sigma.max())


def _make_centred_levels(sensor: Linear, required_step: float, bits: int, max_integer_bits: int) -> Levels:
    """Return levels whose first or middle value is `sensor.centre`."""
    low, high = (end - sensor.centre for end in estimate_reading_range(sensor))
    integer_bits = _count_bits(high - low, 1)
    if integer_bits <= max_integer_bits and (required_step < 1 or integer_bits <= _UNSCALED_INTEGER_BITS):
        levels = _make_covering_levels(low, high, max(integer_bits, _MIN_BITS), 1)
        return ExactLevels(levels.first + sensor.centre, 1, levels.count, required=True, exact=levels.count)
    levels = _make_covering_levels(low, high, bits)
    return replace(levels, first=levels.first + sensor.centre, required=True)


def _compute_required_step(sensor: Gaussian | Count | Linear, resolution: Resolution) -> float:
    if isinstance(sensor, Linear):
        return resolution.nats / max(float(np.ptp(sensor.weight)), resolution.nats / sensor.sigma)
    if isinstance(sensor, Count):
        weights = sensor.weight[np.isfinite(sensor.weight)]
        can_exclude = len(weights) < sensor.hypothesis_count
        return resolution.nats / max(float(np.ptp(weights)) if len(weights) else 0, can_exclude, resolution.nats)
    if not sensor.is_informative:
        return max(1.0, float(np.ptp(estimate_reading_range(sensor))))
    return max(float(sensor.sigma.min()) / resolution.levels_per_sigma, math.ulp(0))


def _count_bits(span: float, step: float, extra_levels: int = 3) -> int:
    return (math.ceil(min(span / step, 2.0**62)) + extra_levels).bit_length()


def _group_converter_codes(converter: Levels, low: float, high: float, bits: int) -> Levels:
    in_codes = _make_covering_levels(
        (low - converter.first) / converter.step, (high - converter.first) / converter.step, bits
    )
    middle = max(0, in_codes.step - 1) / 2  # of the codes in a level
    first = converter.first + (in_codes.first + middle) * converter.step
    return Levels(first, in_codes.step * converter.step, in_codes.count)


def _make_covering_levels(low: float, high: float, bits: int, step: float | None = None) -> Levels:
    """Return levels that cover `low`..`high`. Unused levels are split between both ends, unless `low` is 0."""
    count = (1 << bits) - 1
    step = step or 2.0 ** math.ceil(math.log2(max(high - low, math.ulp(high) * count) / max(1, count - 3)))
    first = 0 if low == 0 else round((low / 2 + high / 2) / step) - count // 2
    return Levels(first * step, step, count)
