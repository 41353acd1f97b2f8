"""Selection of the log engine's input scales and cost quantization step."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from bm1gen.engines.accuracy import Accuracy
from bm1gen.engines.log.machine import LogMachine, Machine
from bm1gen.engines.log.variants import generate_parallel_variants
from bm1gen.engines.options import Options
from bm1gen.engines.validation import EvaluationSet, ValidationSuite
from bm1gen.errors import LimitError
from bm1gen.evidence.lower import lower_computed_terms
from bm1gen.evidence.quantization import Quantization
from bm1gen.model.input_scales import SAFE_LEVELS_PER_SIGMA, Resolution, choose_input_scale, count_required_bits
from bm1gen.model.scales import Bins, Scale
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor

_MAX_EXTRA_BITS = 6
_COMPUTED_INPUT_BITS, _TABLE_INPUT_BITS = 24, 12
_TIE_NATS, _DECISIVE_MARGIN_NATS = 1e-6, 10
# Precision is cheap here, so the tuning set must meet a fraction of the goal: a smaller one for a classifier,
# whose deployment data is harder than its tuning data.
_GRID_GOAL_FRACTION, _CLASSIFIER_GOAL_FRACTION = 0.55, 0.1
_TAIL_GOAL_FRACTION = 0.3  # a smaller value would overfit to single near-ties
_RECALL_MARGIN = 0.25


def lower_parallel(suite: ValidationSuite, options: Options) -> LogMachine:
    def build_variant(scales: tuple[Scale, ...], step: float, bits: int | None) -> LogMachine:
        quantization = Quantization(step, bits, is_shared=suite.headroom)
        return next(generate_parallel_variants(suite.model, scales, quantization, options.lanes or 1))

    def build_spec(extra_input_bits: int, step: float) -> LogMachine:
        return build_variant(choose_scales(suite, extra_input_bits, step), step, None)

    def build_narrow_spec(tuned: LogMachine, step: float) -> LogMachine:
        return build_variant(tuned.scales, step, options.bits)

    return tune_precision(suite, options, build_spec, build_narrow_spec, len(suite.model.sensors))


def tune_precision[S: Machine](
    suite: ValidationSuite,
    options: Options,
    build_spec: Callable[[int, float], S],
    build_narrow_spec: Callable[[S, float], S],
    rounding_count: int,
) -> S:
    """Return a spec whose step and input resolution start at the guaranteed precision, and halve to meet the goal.

    `build_spec` takes the extra input bits and the step. `build_narrow_spec` rebuilds a spec with another step and
    with `options.bits`. A score is rounded `rounding_count` times.
    """
    model, goal = suite.model, options.accuracy
    target_tv = goal * (_GRID_GOAL_FRACTION if model.grid else _CLASSIFIER_GOAL_FRACTION)
    max_step = _compute_max_step(suite.tuning, goal, rounding_count)

    def meets_target(accuracy: Accuracy) -> bool:
        return (
            accuracy.mean_tv <= target_tv
            and accuracy.accuracy_violation(max(target_tv, goal * _TAIL_GOAL_FRACTION)) is None
        )

    def build_candidate(extra_input_bits: int, extra_step_bits: int) -> S:
        return build_spec(extra_input_bits, max_step / 2**extra_step_bits)

    def search_settings(settings: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], S]:
        """Return the first setting that meets the target, or else the first with about the lowest TV, and its spec."""
        best: tuple[float, tuple[int, int], S] | None = None
        for setting in settings:
            try:
                candidate = build_candidate(*setting)
            except LimitError:
                if best is None:
                    raise
                break
            accuracy = suite.tuning.measure(candidate)
            if meets_target(accuracy):
                return setting, candidate
            if best is None or accuracy.mean_tv < 0.8 * best[0]:
                best = accuracy.mean_tv, setting, candidate
        assert best is not None
        return best[1:]

    extra_input_bits, extra_step_bits = 0, 0
    tuned = build_candidate(0, 0)
    if not meets_target(suite.tuning.measure(tuned)):
        # With the smallest step, all error comes from input quantization, so the inputs are tuned first.
        if any(isinstance(sensor, Gaussian) and sensor.scale is None for sensor in model.sensors):
            (extra_input_bits, _), _ = search_settings((bits, _MAX_EXTRA_BITS) for bits in range(2 * _MAX_EXTRA_BITS))
        (_, extra_step_bits), tuned = search_settings((extra_input_bits, bits) for bits in range(_MAX_EXTRA_BITS + 1))
    if options.bits is not None and tuned.max_term_width > options.bits:
        return _tune_narrow_step(suite, tuned, options, build_narrow_spec)
    for bits in range(_MAX_EXTRA_BITS + 1):
        try:
            candidate = build_candidate(extra_input_bits + bits, extra_step_bits + bits) if bits else tuned
        except LimitError:
            break
        if suite.measure(candidate).accuracy_violation(goal, _RECALL_MARGIN) is None:
            return candidate
    return tuned


def _tune_narrow_step[S: Machine](
    suite: ValidationSuite, tuned: S, options: Options, build_spec: Callable[[S, float], S]
) -> S:
    """Return the spec whose step best trades rounding against saturation. Ties go to the largest step."""

    def rank_spec(spec: S) -> tuple[bool, bool, float]:
        accuracy = suite.tuning.measure(spec)
        misses_goal = accuracy.accuracy_violation(options.accuracy) is not None
        return misses_goal, accuracy.mean_tv > options.accuracy, accuracy.mean_tv + accuracy.unresolved

    steps = tuned.step * 2.0 ** np.arange(max(0, math.log2(2 / tuned.step)), -0.1, -0.5)
    return min((build_spec(tuned, float(step)) for step in steps), key=rank_spec)


def _compute_max_step(tuning_set: EvaluationSet, goal: float, rounding_count: int) -> float:
    """Return the largest power-of-two step that keeps a sum's rounding noise below `goal` nats, even without near-ties.

    A classifier with a small median margin needs less noise. If every cost rounds in the same direction, the
    difference of two scores must also change by at most 2 nats, which is a TV of 0.46.
    """
    max_noise, model = goal, tuning_set.model
    if model.grid is None and model.hypothesis_count > 1:
        with np.errstate(divide="ignore", invalid="ignore"):
            margins = np.diff(np.log(np.partition(tuning_set.exact, -2, axis=1)[:, -2:]))
        margins = margins[margins > _TIE_NATS]
        max_noise *= min(1, np.median(margins) / _DECISIVE_MARGIN_NATS) if len(margins) else 1
    return 2.0 ** math.floor(math.log2(min(max_noise / math.sqrt(rounding_count / 12), 2 / (rounding_count + 1))))


def choose_scales(
    suite: ValidationSuite, extra_bits: int, step: float, nats_per_code: float | None = None
) -> tuple[Scale, ...]:
    """Return wide input scales for computed terms, and narrower ones for sensors whose arithmetic would overflow.

    `nats_per_code` limits the cost of one code of a count; it defaults to `step`.
    """
    computed = Resolution(SAFE_LEVELS_PER_SIGMA << extra_bits, nats_per_code or step, _COMPUTED_INPUT_BITS)
    tabulated = Resolution(SAFE_LEVELS_PER_SIGMA << extra_bits, step, min(_TABLE_INPUT_BITS + extra_bits // 2, 16))

    def choose_resolution(sensor: Sensor) -> Resolution:
        input_bits = count_required_bits(sensor, computed)
        if input_bits <= tabulated.max_bits or isinstance(sensor, Linear):
            return computed
        if isinstance(sensor, Count):
            return tabulated if isinstance(choose_input_scale(sensor, computed), Bins) else computed
        if input_bits > computed.max_bits:
            return tabulated
        terms = lower_computed_terms(sensor, choose_input_scale(sensor, computed), Quantization(step, is_shared=True))
        return computed if terms else tabulated

    return suite.choose_scales(choose_resolution)
