"""From a model with transitions to a filter spec."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from bm1gen.blocks.dither.spec import Requantizer, subdivide_scale
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.engines.accuracy import compute_total_variation
from bm1gen.engines.bias import derive_fraction_bits
from bm1gen.engines.filter.curve import Curve
from bm1gen.engines.filter.drift import compute_max_drift, compute_memory_steps
from bm1gen.engines.filter.machine import FilterMachine
from bm1gen.engines.filter.simulator import decode_all_words
from bm1gen.engines.filter.spec import EITHER, MAX_BITS, NEITHER, ONLY_ONE, ONLY_ZERO, Belief
from bm1gen.engines.filter.word_range import (
    compute_linear_threshold,
    compute_max_llr,
    compute_saturation_loss,
    compute_useful_range,
    find_uncapped_states,
)
from bm1gen.engines.validation import EvaluationSet, ValidationSuite
from bm1gen.evidence.fold.lower import lower_fold
from bm1gen.evidence.lower import choose_computed_term
from bm1gen.evidence.quantization import MAX_TERM_WIDTH, Quantization
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import Layout, Term
from bm1gen.fpga.estimate import estimate_size
from bm1gen.limits import check_limit
from bm1gen.model.chain import compute_initial_llr, compute_llr, get_switch_probabilities, propagate_llrs
from bm1gen.model.input_scales import SAFE_LEVELS_PER_SIGMA, Resolution

_TABLED_BITS = 8, 9  # h is a table in logic
_INTERPOLATED_BITS = 16  # up to this requested width, h is accurate to one step
_SAFE_GAP = 2.0  # nats, which is a TV of 0.46
_WIDE_GAP = 0.5  # tighter, since an extra bit of a wide word is cheap
_SEGMENTS, _MAX_SEGMENTS = 256, 4096  # for each sign; at first they fill one block RAM
_REFINEMENTS = 6
_MAX_TERM_ERROR = 2  # in a term's steps; a computed term with a larger error bound is tabulated
_RECALL_MARGIN = 0.5
_DEAD_BAND_FRACTION = 0.8  # of the goal, in nats: a TV of a fifth of the goal
_INPUT_BITS = 9  # of a table; interpolating between so many entries leaves no bias that matters
# A slightly larger range can put the sensors' LLRs closer to integer steps. A much larger one would increase the
# error from each flipped bit.
_HEADROOM_STEPS, _HEADROOM_FRACTION, _RANGE_CANDIDATES = 4, 0.15, 16
_WIDENINGS = 1.5, 2.0, 4.0
_MIN_UNCAPPED_RANGE, _UNCAPPED_READINGS = 64, 4  # nats; consecutive readings of maximum LLR


def lower(suite: ValidationSuite, goal: float, bits: int | None, fold: bool) -> FilterMachine:
    """Return the first spec that meets `goal`, or the most accurate. Without `bits`, its drift must be bounded."""
    candidates = []
    for spec in _generate_specs(suite, goal, bits, fold):
        accuracy = suite.measure(spec)
        if accuracy.accuracy_violation(goal, _RECALL_MARGIN) is None:
            return spec
        candidates.append(
            ((accuracy.accuracy_violation(goal) is not None, not accuracy.keeps_promise), accuracy.mean_tv, spec)
        )
    best_violations, distance, _ = min(candidates, key=lambda candidate: candidate[:2])
    return next(
        spec for violations, mean_tv, spec in candidates if violations == best_violations and mean_tv <= 1.25 * distance
    )


def _generate_specs(suite: ValidationSuite, goal: float, bits: int | None, fold: bool) -> Iterator[FilterMachine]:
    model = suite.model
    refinements = range(_REFINEMENTS if bits is None or any(s.scale is None for s in model.sensors) else 1)
    for extra_bits in refinements:
        # Inputs much coarser than a wide word would waste it.
        builder = _FilterBuilder(suite, extra_bits, min_bits=min(bits or 0, 12), fold=fold)
        max_step = 2 * _DEAD_BAND_FRACTION * goal / compute_memory_steps(model)
        if bits is not None:
            if bits <= _INTERPOLATED_BITS:
                yield builder.build_narrow(bits, suite.tuning)
            else:
                yield builder.build_wide(None, bits, extra_bits)
            continue
        for narrow_bits in _TABLED_BITS if extra_bits < 2 else ():
            if builder.get_required_range(narrow_bits) / (1 << narrow_bits - 1) <= max_step:
                spec = builder.build_narrow(narrow_bits, suite.tuning)
                if compute_max_drift(model, spec) <= _SAFE_GAP:
                    yield spec
        yield builder.build_wide(
            min(max_step, _WIDE_GAP / compute_memory_steps(model), goal / 8) / 4**extra_bits, MAX_BITS, extra_bits
        )


class _FilterBuilder:
    """Builds filters from the sensors' log-likelihood tables at one input resolution."""

    def __init__(self, suite: ValidationSuite, extra_bits: int, min_bits: int, fold: bool) -> None:
        self.model = model = suite.model
        self.fold = fold
        min_bits = max(min_bits, _INPUT_BITS) + extra_bits
        resolution = Resolution(
            SAFE_LEVELS_PER_SIGMA << extra_bits, 1 / (32 << extra_bits), min(12 + extra_bits, 16), min_bits
        )
        self.scales = suite.choose_scales(lambda _: resolution)
        check_limit("table entries", 2 * sum(scale.count for scale in self.scales))
        bias = suite.bias_tolerance / 2**extra_bits
        self.input_scales, self.requantizers = list(self.scales), []
        for index, (sensor, scale) in enumerate(zip(model.sensors, self.scales, strict=True)):
            if fraction_bits := derive_fraction_bits(
                sensor, scale, bias, model.sensor_inputs[index] in suite.converters
            ):
                self.input_scales[index] = subdivide_scale(scale, fraction_bits)
                self.requantizers.append(Requantizer.for_scale(index, self.input_scales[index], fraction_bits))
        self.tables = [
            sensor.compute_log_table(scale) for sensor, scale in zip(model.sensors, self.scales, strict=True)
        ]
        self.certainty = bool(
            any(np.isneginf(table).any() for table in self.tables)
            or not model.prior.all()
            or not model.transition.any(axis=0).all()
        )
        self.reachable = compute_max_llr(model, self.scales) or 1.0  # a model whose LLR is always 0 still needs a step

    def get_required_range(self, bits: int) -> float:
        """Return the LLR range in nats, extended to every reachable LLR if that costs at most one bit."""
        useful = compute_useful_range(self.model, self._get_max_finite(bits))
        return self.reachable if self.reachable <= 2 * useful else useful

    def build_narrow(self, bits: int, evaluation_set: EvaluationSet) -> FilterMachine:
        """Return a filter whose h is accurate to one step, with the range that is best on `evaluation_set`."""

        def build_for_range(limit: float) -> FilterMachine:
            step = float(limit) / self._get_max_finite(bits)
            return self._build_spec(bits, step, Curve.fit(self._make_transition_function(step)(decode_all_words(bits))))

        def measure_tv(spec: FilterMachine) -> float:
            return float(
                compute_total_variation(
                    spec.compute_posterior(spec.simulate(evaluation_set.get_inputs(spec))), evaluation_set.exact
                ).mean()
            )

        required_range = self.get_required_range(bits)
        range_factors = np.linspace(
            1, 1 + min(_HEADROOM_STEPS / self._get_max_finite(bits), _HEADROOM_FRACTION), _RANGE_CANDIDATES
        )
        best = min(map(build_for_range, required_range * range_factors), key=measure_tv)
        # Readings that are very unlikely under the model can need more range than its samples do.
        for factor in _WIDENINGS if required_range < self.reachable else ():
            wider = build_for_range(min(required_range * factor, self.reachable))
            if measure_tv(wider) < measure_tv(best) - best.step / 16:  # more than rounding noise
                best = wider
        return best

    def build_wide(self, step: float | None, max_bits: int, extra_bits: int) -> FilterMachine:
        """Return a filter with no multiplier and a step of at most `step`, or the smallest that `max_bits` allows."""
        linear_threshold = min(compute_linear_threshold(self.model) + extra_bits, self.reachable)
        llrs = [abs(compute_llr(table)) for table in self.tables]
        max_llrs = [llr.max(initial=0, where=np.isfinite(llr)) for llr in llrs]
        limit = linear_threshold
        if np.isinf(
            compute_saturation_loss(self.model, np.array([linear_threshold]))
        ).any():  # h has no horizontal asymptote
            limit = min(self.reachable, max(_MIN_UNCAPPED_RANGE, _UNCAPPED_READINGS * min(sum(max_llrs), 256)))
        segments_per_sign = min(_SEGMENTS << extra_bits, _MAX_SEGMENTS)
        headroom_bits = max(0, math.ceil(math.log2(limit / linear_threshold)))
        # One of several sensors may have others to outweigh, so its term must not saturate.
        min_step = max(max_llrs) / 2.0 ** (MAX_TERM_WIDTH - count_tree_levels(len(llrs))) if len(llrs) > 1 else 0
        target_step = max(step or 0, 2 * min_step, 1e-300)
        max_offset_bits = max_bits - 1 - headroom_bits - count_tree_levels(segments_per_sign)
        offset_bits = max(
            1, min(math.ceil(math.log2(linear_threshold / segments_per_sign / target_step)), max_offset_bits)
        )
        bits, step = (
            1 + headroom_bits + count_tree_levels(segments_per_sign) + offset_bits,
            linear_threshold / ((segments_per_sign << offset_bits) - 2),
        )
        return self._build_spec(
            bits,
            step,
            Curve.fit_unit_slopes(
                self._make_transition_function(step), segments_per_sign, offset_bits, self._get_max_finite(bits)
            ),
        )

    def _get_max_finite(self, bits: int) -> int:
        return (1 << bits - 1) - 1 - self.certainty

    def _make_transition_function(self, step: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return h on LLRs in steps. Where h is infinite it returns 0, and the mask of possible states decides."""
        probabilities = get_switch_probabilities(self.model.transition)
        return lambda llrs: np.nan_to_num(propagate_llrs(llrs * step, *probabilities) / step, posinf=0, neginf=0)

    def _build_spec(self, bits: int, step: float, curve: Curve) -> FilterMachine:
        model, max_magnitude = self.model, (1 << bits - 1) - 1
        start = _quantize_belief(compute_initial_llr(model.prior) / step)
        zero, one = map(
            _quantize_belief,
            propagate_llrs(np.array([-np.inf, np.inf]), *get_switch_probabilities(model.transition)) / step,
        )
        # Several terms get finer steps, so that their sum is rounded about as well as one term.
        guard = count_tree_levels(len(self.tables) + self.fold)
        # One sensor's term can stop where it saturates the word, but one of several may have others to outweigh.
        max_prediction = max(curve.get_max_value(max_magnitude), *(abs(belief.llr) for belief in (start, zero, one)))
        width = None if guard else (max_prediction + max_magnitude + 1).bit_length()
        uncapped_states, alternates = (
            find_uncapped_states(model) if self.reachable > max_magnitude * step else (NEITHER, False)
        )
        term_step, sources = step / (1 << guard), list(zip(model.sensors, self.scales, strict=True))
        quantization = Quantization(term_step, max_error=_MAX_TERM_ERROR * term_step)
        terms = () if self.fold else (self._lower_term(index, quantization, width) for index in range(len(sources)))
        return FilterMachine(
            scales=tuple(self.input_scales),
            bits=bits,
            step=step,
            terms=tuple(terms),
            guard=guard,
            curve=curve,
            start=start,
            after=(zero, one),
            certainty=self.certainty,
            uncapped_states=uncapped_states,
            alternates=alternates and bool(uncapped_states),
            requantizers=tuple(self.requantizers),
            fold=lower_fold(sources, quantization) if self.fold else None,
        )

    def _lower_term(self, index: int, quantization: Quantization, table_width: int | None) -> Term:
        source, layout = (self.model.sensors[index], self.scales[index]), Layout(2, is_relative=True)
        choice = choose_computed_term(*source, quantization, layout, estimate_size)
        if choice and choice.gain > 1 and choice.term.width < quantization.max_width:
            return choice.term
        return TableTerm.from_logs(self.tables[index], quantization.step, table_width)


def _quantize_belief(steps: float) -> Belief:
    if math.isinf(steps):
        return Belief(0, ONLY_ONE if steps > 0 else ONLY_ZERO)
    return Belief(round(steps), EITHER)
