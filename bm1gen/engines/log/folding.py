"""Precision selection for a folded log spec, and its smaller variants."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.beats import Beats
from bm1gen.blocks.encoding import Encoder
from bm1gen.engines.log.lower import choose_scales, tune_precision
from bm1gen.engines.log.machine import FoldedLogMachine
from bm1gen.engines.log.variants import compute_ceiling
from bm1gen.engines.options import Options
from bm1gen.engines.validation import ValidationSuite
from bm1gen.evidence.fold.lower import lower_fold
from bm1gen.evidence.linear import get_origin_code
from bm1gen.evidence.quantization import Quantization
from bm1gen.model.model import Model
from bm1gen.model.scales import ExactLevels, Levels, Scale
from bm1gen.model.sensors import Count, Linear

_MIN_ROUNDING_COUNT = 12  # so that the final rounding alone never exhausts the error budget
_SLOPE_NOISE_STEPS = 4  # the maximum norm of a code vector, times a slope's LSB
_SATURATION_NATS = 1 << 10  # far above the typical cost of the best hypothesis
_MAX_DROPPED_BITS = 3


def lower_folded(suite: ValidationSuite, options: Options) -> FoldedLogMachine:
    model = suite.model
    lanes = options.lanes or (2 if model.hypothesis_count == 2 else 1)  # the second lane needs no more memory
    linear_count = sum(isinstance(sensor, Count | Linear) for sensor in model.sensors)

    def build_spec(extra_input_bits: int, step: float) -> FoldedLogMachine:
        nats_per_code = step / math.sqrt(max(1, linear_count / 12))
        scales = _align_linear_scales(model, choose_scales(suite, extra_input_bits, step, nats_per_code))
        return build_folded_spec(model, scales, step, lanes, shift=_choose_slope_shift(suite, scales))

    def build_narrow_spec(tuned: FoldedLogMachine, step: float) -> FoldedLogMachine:
        shift = tuned.fold.shift + round(math.log2(step / tuned.step))
        return build_folded_spec(model, tuned.scales, step, lanes, options.bits, shift)

    rounding_count = max(_MIN_ROUNDING_COUNT, len(model.sensors) - linear_count)
    return tune_precision(suite, options, build_spec, build_narrow_spec, rounding_count)


def generate_folded_variants(tuned: FoldedLogMachine, model: Model, options: Options) -> Iterator[FoldedLogMachine]:
    """Yield `tuned`, then variants that flag rare inputs or drop low bits. The caller validates their accuracy."""
    yield tuned
    banks = tuned.fold.banks
    bits = None if tuned.ceiling is None else options.bits
    lean = bool(tuned.fold.table_options[1])
    for dropped_bits in range(_MAX_DROPPED_BITS + 1):
        step, shift = tuned.step * 2**dropped_bits, tuned.fold.shift
        if not tuned.max_term_width and shift >= dropped_bits:  # only the slopes are rounded
            step, shift = tuned.step, shift - dropped_bits
        if dropped_bits:
            yield build_folded_spec(model, tuned.scales, step, tuned.lanes, bits, shift)
        narrow_bits = round(math.log2(_SATURATION_NATS / step))
        saturates = bits is None and narrow_bits < tuned.max_term_width and any(bank.saturates for bank in banks)
        if lean or saturates:
            term_bits = narrow_bits if saturates else bits
            yield build_folded_spec(model, tuned.scales, step, tuned.lanes, term_bits, shift, lean)


def build_folded_spec(
    model: Model,
    scales: tuple[Scale, ...],
    step: float,
    lanes: int,
    bits: int | None = None,
    shift: int | None = None,
    lean: bool = False,
    from_zero: bool | None = None,
) -> FoldedLogMachine:
    with np.errstate(divide="ignore"):
        log_prior = np.log(model.prior)
    quantization = Quantization(step, bits)
    fold = lower_fold(list(zip(model.sensors, scales, strict=True)), quantization, log_prior, shift, lean, from_zero)
    max_width = quantization.max_width
    ceiling = compute_ceiling(model, step, max_width) if fold.max_term_width == max_width else None
    return FoldedLogMachine(scales, fold, step, lanes, ceiling)


def _align_linear_scales(model: Model, scales: tuple[Scale, ...]) -> tuple[Scale, ...]:
    """Give the compiler-chosen scales of linear sensors one code count and origin, so that they need no directory."""
    adjustable = {
        index: scale
        for index, (sensor, scale) in enumerate(zip(model.sensors, scales, strict=True))
        if sensor.scale is None and isinstance(scale, Levels) and get_origin_code(sensor, scale) is not None
    }
    count = max((scale.count for scale in adjustable.values()), default=0)

    linear = {index: sensor for index in adjustable if isinstance(sensor := model.sensors[index], Linear)}
    centred = {index for index, sensor in linear.items() if get_origin_code(sensor, adjustable[index])}
    if centred:
        count = max([count, *(2 * adjustable[index].count + 1 for index in linear.keys() - centred)])

    def extend_scale(index: int) -> Levels:
        scale = adjustable[index]
        first = linear[index].centre - count // 2 * scale.step if index in linear and centred else scale.first
        if isinstance(scale, ExactLevels) and scale.exact == scale.count:
            return replace(scale, first=first, count=count, exact=count)
        return replace(scale, first=first, count=count)

    return tuple(extend_scale(index) if index in adjustable else scale for index, scale in enumerate(scales))


def _choose_slope_shift(suite: ValidationSuite, scales: tuple[Scale, ...]) -> int:
    """Return the slopes' fractional bits. Their errors are independent, so a score's grows with the codes' L2 norm."""
    origins = [get_origin_code(sensor, scale) for sensor, scale in zip(suite.model.sensors, scales, strict=True)]
    if all(origin is None for origin in origins):
        return 0
    counts = np.array([scale.count for scale in scales])
    is_linear = np.array([origin is not None for origin in origins])
    default_codes = np.array([origin or 0 for origin in origins], dtype=np.int32)
    beats = Beats.from_codes(Encoder(scales)(suite.tuning.columns, suite.model.sensor_inputs)[0], default_codes)
    is_product = is_linear[beats.sensors] & (beats.codes < counts[beats.sensors])
    squared_norms = np.bincount(beats.rows, is_product * (beats.codes - default_codes[beats.sensors]) ** 2.0)
    max_norm = max(math.sqrt(squared_norms.max(initial=0)), counts[is_linear].max())
    return max(0, math.ceil(math.log2(max_norm / _SLOPE_NOISE_STEPS)))
