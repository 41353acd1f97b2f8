"""How much rounding bias a model in time can tolerate at each step.

Under a constant input, a bias of b nats a step between two states changes the winner only if their log-likelihoods
are within b of a tie, and only if the transitions between them are rarer than b.
"""

import math

import numpy as np

from bm1gen.blocks.dither.spec import Requantizer
from bm1gen.engines.accuracy import MAX_WRONG_FRACTION
from bm1gen.model.input_scales import estimate_reading_range, find_constant_classes
from bm1gen.model.model import Model
from bm1gen.model.scales import Bins, InterpolatedBins, Levels, Scale
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor

SWEEP_SIGMAS = 5  # each side of a class's mean, over which constant inputs must keep the promise

_TIE_FRACTION = MAX_WRONG_FRACTION / 4  # of constant inputs, which may be closer to a tie than the bias
_MEASURED_FRACTION = 0.01  # the density of near ties is taken to be uniform below this quantile
_POSTERIOR_ENTRIES = 1 << 21
_MIN_DRAWS, _MAX_DRAWS = 200, 4000
_EXACT_TIE = 1e-9  # nats; equal likelihoods are rounded equally
_MIN_DITHERED_BITS, _MAX_INPUT_BITS = 13, 20
_RECODED_FRACTION_BITS = 3  # of bins behind a converter, whose recoder stores an entry for each code
_MAX_ENTRIES_PER_SIGMA = 64
_MIN_TABLE_INTERVALS, _MAX_TABLE_INTERVALS = 32, 4096


def draw_in_range(sensor: Sensor, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw readings uniformly from the range of the sensor's codes."""
    if sensor.scale is not None:
        return rng.choice(sensor.scale.values, count)
    return rng.uniform(*estimate_reading_range(sensor), count)


def _draw_stuck_values(sensor: Sensor, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the sensor's range; half of the values near its narrow classes, which uniform draws would miss."""
    values = draw_in_range(sensor, count, rng)
    if isinstance(sensor, Gaussian) and len(narrow_classes := find_constant_classes(sensor)):
        classes = rng.choice(narrow_classes, count // 2)
        values[1::2] = sensor.mean[classes] + sensor.sigma[classes] * SWEEP_SIGMAS * rng.uniform(-1, 1, len(classes))
    return values


def draw_stuck_readings(model: Model, states: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw each sensor's readings in `states`. In half of the rows, one sensor reads any value in its range."""
    stuck_sensors = rng.integers(2 * len(model.evidence), size=len(states))
    return [
        np.where(stuck_sensors == index, _draw_stuck_values(sensor, len(states), rng), sensor.sample(states, rng))
        for index, sensor in enumerate(model.evidence)
    ]


def derive_bias_tolerance(model: Model) -> float:
    """Return the bias, in nats a step, at which well under 1 in 1,000 constant inputs end at the wrong state."""
    rng, state_count = np.random.default_rng(0), model.hypothesis_count
    states = rng.integers(state_count, size=np.clip(_POSTERIOR_ENTRIES // state_count, _MIN_DRAWS, _MAX_DRAWS))
    columns = draw_stuck_readings(model, states, rng)
    logs = sum(sensor.log_likelihood(column) for sensor, column in zip(model.evidence, columns, strict=True))
    logs = np.asarray(logs)[np.isfinite(np.max(logs, axis=1))]
    gaps = logs.max(axis=1, keepdims=True) - logs
    gaps[gaps < _EXACT_TIE] = np.inf
    if model.grid is None or model.motion is None:
        return max(_extrapolate_tie_gap(gaps), 2 * float(model.transition.min()))

    # Drift couples a cell to its neighbours, and only a rare jump to cells further off.
    drift = model.motion.get_drifts(model.grid)[:2].min()
    positions = np.indices(model.grid.shape).reshape(-1, state_count)[:2]
    distances = abs(positions[:, None] - positions[:, logs.argmax(axis=1), None]).max(axis=0)
    neighbour_rate = min(drift / math.sqrt(2 * math.pi), 0.25)
    adjacent_tolerance = max(_extrapolate_tie_gap(gaps), neighbour_rate / 4)
    return min(adjacent_tolerance, _extrapolate_tie_gap(np.where(distances > 1 + 2 * drift, gaps, np.inf)))


def _extrapolate_tie_gap(gaps: np.ndarray) -> float:
    """Return the `_TIE_FRACTION` quantile of each row's least gap, from a quantile that the draws can measure."""
    min_gaps = np.r_[gaps.min(axis=1), np.inf]
    return float(np.quantile(min_gaps, _MEASURED_FRACTION, method="lower")) * _TIE_FRACTION / _MEASURED_FRACTION


def derive_fraction_bits(sensor: Sensor, scale: Scale, bias: float, has_converter: bool) -> int:
    """Return the bits below one step of `scale` at which rounding a reading has less than `bias` nats of effect."""
    code_bits = (scale.count - 1).bit_length()
    if sensor.scale is None and isinstance(scale, Bins):  # a wide bin can span many nats, so take every bit
        return _RECODED_FRACTION_BITS if has_converter else _MAX_INPUT_BITS - code_bits
    if sensor.scale is not None or type(scale) is not Levels:  # integers have no fraction bits
        return 0
    required_step = bias / 4 * _get_unit(sensor)
    if required_step >= scale.step:
        return 0
    total_bits = code_bits + math.ceil(math.log2(scale.step / required_step))
    return max(0, min(max(total_bits, _MIN_DITHERED_BITS), _MAX_INPUT_BITS) - code_bits)


def derive_table_resolution(bias: float) -> float:
    """Return the entries per sigma at which linear interpolation of a Gaussian's cost errs by less than `bias`."""
    return min(1 / math.sqrt(8 * bias), _MAX_ENTRIES_PER_SIGMA)


def build_requantizer(index: int, sensor: Sensor, scale: Scale, entries_per_sigma: float) -> Requantizer | None:
    """Return a requantizer that drops as many low bits as `entries_per_sigma` allows, or None if it allows none."""
    if isinstance(scale, InterpolatedBins):
        return Requantizer.for_scale(index, scale, scale.fraction_bits)
    if sensor.scale is not None or type(scale) is not Levels:
        return None
    intervals = scale.count if scale.wrap else scale.count - 1
    max_step, fraction_bits = _get_unit(sensor) / entries_per_sigma, 0
    while intervals % (2 << fraction_bits) == 0 and intervals >> fraction_bits > _MIN_TABLE_INTERVALS:
        if scale.step * (2 << fraction_bits) > max_step and intervals >> fraction_bits <= _MAX_TABLE_INTERVALS:
            break
        fraction_bits += 1
    return Requantizer.for_scale(index, scale, fraction_bits) if fraction_bits else None


def _get_unit(sensor: Sensor) -> float:
    """Return a change in a continuous reading that moves a log-odds by about one nat."""
    if isinstance(sensor, Gaussian):
        return float(sensor.sigma.min()) if sensor.is_informative else math.inf
    assert isinstance(sensor, Count | Linear)
    finite_weights = sensor.weight[np.isfinite(sensor.weight)]
    spread = float(np.ptp(finite_weights)) if len(finite_weights) else 0
    return 1 / spread if spread else math.inf
