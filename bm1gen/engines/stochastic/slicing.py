"""Lowering of a sliced machine: its sensors per round, round length and pass count."""

import math
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import product

import numpy as np
from msgspec.structs import replace

from bm1gen.engines.accuracy import Errors
from bm1gen.engines.stochastic.cells import CELLS
from bm1gen.engines.stochastic.count_codes import get_counter_width
from bm1gen.engines.stochastic.lower import HARD_SET_SCALE, Lowering
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.regeneration import MANTISSA_BITS, Slicing
from bm1gen.engines.stochastic.spec import MAX_VALUE_BITS
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.engines.stochastic.tables import quantize_probabilities
from bm1gen.engines.stochastic.tuning import GOAL_MARGIN, MIN_RATE_LSBS, find_near_misses, is_safe
from bm1gen.engines.validation import EvaluationSet, measure_all
from bm1gen.fpga.estimate import estimate_size
from bm1gen.model.scales import Scale
from bm1gen.report import track_progress

_SLICE_WIDTHS, _PASS_COUNTS = (1, 2, 4), (1, 2, 4, 8)
_MAX_HARD_UNRESOLVED = 0.1
_LENGTHS = tuple(1 << power for power in range(6, 17))  # a Sobol sequence is balanced at powers of two
_MIN_COUNT = 2  # a count of 1 carries little more information than a count of 0
_ZERO_PRIOR_EXPONENT = 1 << 12  # represents zero, since no float is that small
_SCREEN_ENTRIES, _SCREEN_ROWS = 1 << 12, (32, 256)


class SlicedLowering(Lowering):
    """Every round has the same fixed length, since improbable rows need as many counts as probable ones."""

    def lower(self) -> StochasticMachine:
        return self._select_counter(self._find_fastest())

    @cached_property
    def _extra_hard_sets(self) -> list[EvaluationSet]:
        return self.suite.draw_hard_sets(HARD_SET_SCALE)

    def _raise_min_count(self, spec: StochasticMachine) -> StochasticMachine:
        """Return `spec` with `min_count` raised until the rate of wrong `ok` answers is within its bound."""
        near_miss_sets = find_near_misses(spec, self._extra_hard_sets)
        while spec.stop.min_count <= spec.stop.max_cycles:
            if is_safe(spec, near_miss_sets) and self.suite.measure(spec).keeps_promise:
                break
            spec = replace(spec, stop=replace(spec.stop, min_count=math.ceil(1.5 * spec.stop.min_count)))
        return spec

    def _find_fastest(self) -> StochasticMachine:
        """Return the fastest spec that meets the goal and flags few hard-set rows, since real data has heavy tails.

        Fall back to the fastest that meets the goal, and then to the fastest whose error is close to the minimum.
        """
        rows = slice(int(np.clip(_SCREEN_ENTRIES // self.model.hypothesis_count, *_SCREEN_ROWS)))
        screening = [eval_set.part(rows) for eval_set in (self.suite.tuning, *self.suite.hard_sets)]

        def has_few_unresolved(spec: StochasticMachine) -> bool:
            return all(result.unresolved <= _MAX_HARD_UNRESOLVED for result in measure_all(spec, screening).hard_sets)

        errors, fallback = [], None
        for spec in track_progress(self._iter_by_latency(), "tuning the rounds", "trial"):
            accuracy = screening[0].measure(spec)  # a small sample rejects most candidates
            errors.append((accuracy.mean_tv + accuracy.unresolved, spec))
            if accuracy.mean_tv > 1.2 * self.goal or accuracy.unresolved > self.goal:
                continue
            if (fallback is None or has_few_unresolved(spec)) and self._meets_goal(spec):
                safe = self._raise_min_count(spec)
                if safe is spec or self._meets_goal(safe):
                    if has_few_unresolved(safe):
                        return safe
                    fallback = fallback or safe
        return fallback or self._raise_min_count(self.select_first_near_best(errors))

    def _meets_goal(self, spec: StochasticMachine) -> bool:
        if self.suite.tuning.measure(spec).accuracy_violation(GOAL_MARGIN * self.goal):
            return False
        if measure_all(spec, self.tuning_sets).accuracy_violation(GOAL_MARGIN * self.goal, recall_margin=0.7):
            return False
        return self.suite.measure(spec).accuracy_violation(self.goal) is None

    def _iter_by_latency(self) -> Iterator[StochasticMachine]:
        scales, columns, zero_masks = self._select_input_scales()
        options, sensor_count = self.options, len(scales)
        cell = options.cell or self.preset.cell
        columns = columns[:sensor_count]
        widths = [min(options.slice, sensor_count)] if options.slice else [n for n in _SLICE_WIDTHS if n < sensor_count]
        lengths = [options.cycles] if options.cycles else [n for n in _LENGTHS if 4 * n <= self.max_cycles]
        shapes = [
            (length, width, passes)
            for length, width, passes in product(lengths, widths, _PASS_COUNTS)
            if passes == 1 or length * passes <= max(self.max_cycles, _LENGTHS[-3])
        ]

        def count_cycles(shape: tuple[int, int, int]) -> int:
            length, width, passes = shape
            return length * math.ceil(sensor_count / width) * passes

        @cache
        def build_tables(bits: int, passes: int) -> tuple[np.ndarray, ...]:
            levels = CELLS[cell].get_probabilities(bits)
            return tuple(quantize_probabilities(column ** (1 / passes), levels) for column in columns)

        for length, width, passes in sorted(shapes, key=count_cycles):
            bits = options.bits or int(np.clip((length - 1).bit_length(), MANTISSA_BITS, MAX_VALUE_BITS))
            generator, max_cycles = self.create_generator(width + 1, bits, length)
            stop = StopRule(max_cycles, min_count=max(_MIN_COUNT, math.ceil(MIN_RATE_LSBS * max_cycles / (1 << bits))))
            slicing = Slicing(width, *_to_mantissa_exponent(self.model.prior, min(bits, MANTISSA_BITS)), passes)
            tables = build_tables(bits, passes)
            yield StochasticMachine(scales, tables, zero_masks, generator, cell, "binary", stop, slicing=slicing)

    def _select_input_scales(self) -> tuple[tuple[Scale, ...], list[np.ndarray], dict[int, np.ndarray]]:
        """Return the coarsest input scales that leave an error budget for sampling, or else the coarsest of all."""
        candidates = []
        for scales, columns, zero_masks in self.iter_input_scales():
            candidates.append((scales, columns, zero_masks))
            if all(self._has_enough_resolution(scales, eval_set) for eval_set in self.tuning_sets):
                return candidates[-1]
        return candidates[0]

    def _has_enough_resolution(self, scales: tuple[Scale, ...], eval_set: EvaluationSet) -> bool:
        with np.errstate(divide="ignore"):
            log_posterior = np.log(self.model.prior) + np.zeros((len(eval_set.columns[0]), 1))
        for sensor, scale, column in zip(self.model.sensors, scales, eval_set.columns, strict=True):
            log_posterior += np.pad(sensor.compute_log_table(scale), [(0, 1), (0, 0)])[scale.encode(column)[0]]
        possible = np.isfinite(log_posterior.max(axis=1)) & ~np.isnan(eval_set.exact[:, 0])
        if not possible.any():
            return True
        quantized = np.exp(log_posterior[possible] - log_posterior[possible].max(axis=1, keepdims=True))
        posterior, best = quantized / quantized.sum(axis=1, keepdims=True), quantized.argmax(axis=1)
        errors = Errors.from_posterior(posterior, best, np.zeros(len(best)), eval_set.exact[possible])
        return errors.summarize(labelled=not self.model.grid).accuracy_violation(0.6 * self.goal) is None

    def _select_counter(self, spec: StochasticMachine) -> StochasticMachine:
        kinds = ["binary"]
        if self.options.counter:
            kinds = [self.options.counter]
        elif self.preset.extended and get_counter_width("lfsr", spec.stop.max_count) is not None:
            kinds.append("lfsr")
        variants = [replace(spec, counter=kind) for kind in kinds]
        return min(variants, key=lambda variant: estimate_size(variant.estimate_resources()))


def _to_mantissa_exponent(prior: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `prior` as mantissas and negated binary exponents. A uniform prior gets the maximum mantissa."""
    fractions, exponents = np.frexp(prior / prior.max() * (1 - 2.0**-bits))
    mantissas = np.rint(fractions * (1 << bits)).clip(max=(1 << bits) - 1)
    return mantissas.astype(np.uint16), np.where(prior > 0, -exponents, _ZERO_PRIOR_EXPONENT).astype(np.uint16)
