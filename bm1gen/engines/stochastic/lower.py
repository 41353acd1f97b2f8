"""Selection of the stochastic machine's widths, generator and stop rule for a model and an accuracy goal."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.generators import GENERATORS, AnyGenerator, External
from bm1gen.blocks.spec import Answers, Status
from bm1gen.engines.accuracy import UNRESOLVED_FACTOR, Accuracy
from bm1gen.engines.options import Options
from bm1gen.engines.stochastic.cells import CELLS
from bm1gen.engines.stochastic.cost_optimization import optimize_lanes, optimize_sharing
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.sharing import StreamSharing
from bm1gen.engines.stochastic.stop import BLOCK, StopRule
from bm1gen.engines.stochastic.tables import compute_normalized_columns, quantize_probabilities
from bm1gen.engines.stochastic.tuning import (
    MIN_RATE_LSBS,
    StopRuleFamily,
    compute_min_evidence,
    find_near_misses,
    is_safe,
    tune_budget,
)
from bm1gen.engines.validation import EvaluationSet, ValidationSuite
from bm1gen.errors import InputError, LimitError
from bm1gen.model.input_scales import SAFE_LEVELS_PER_SIGMA, Resolution
from bm1gen.model.scales import Scale
from bm1gen.model.sensors import Gaussian, Sensor


class Preset(NamedTuple):
    rng: str
    cell: str
    value_bits: tuple[int, ...]
    seed_count: int  # generator seeds to compare
    extended: bool  # beyond the paper: early stopping, LFSR counters, filtering, stream sharing, lanes and slicing


_INPUT_BITS, _MAX_EXTRA_INPUT_BITS = 10, 3
_DENSE_RESOLUTION = 2
_COUNT_NATS = 1 / 8
_QUANTIZATION_FRACTION = 0.4  # of the goal; the remainder is the sampling error budget
_MIN_RATE_MARGIN = 1.3  # a firing rate slightly above the minimum is still often unresolved
_DEFAULT_CYCLE_BITS, _MAX_CYCLE_BITS = 16, 20  # longer runs take many minutes to tune, unlike the log engine
_MAX_LFSR_COUNT = 2000  # above this, the decoder costs more than LFSR counters save
_SAMPLE_ENTRIES = 1 << 19  # posterior entries on which seeds and shared streams are compared
HARD_SET_SCALE = 2  # sampling error has no analytic bound, so tuning needs larger hard sets than validation


class Lowering:
    def __init__(self, suite: ValidationSuite, options: Options, preset: Preset) -> None:
        self.suite, self.options, self.preset = suite, options, preset
        self.model, self.goal = suite.model, options.accuracy
        self.early_stopping = preset.extended and options.cycles is None
        self._max_rates: dict[EvaluationSet, np.ndarray] = {}
        self._sample_set = suite.tuning.part(slice(_SAMPLE_ENTRIES // self.model.hypothesis_count + 1))
        self.min_evidence = compute_min_evidence(self.model, self.goal)
        extra_bits = max(0, math.ceil(2 * math.log2(0.05 / self.goal)))  # error falls as 1 / sqrt(cycles)
        self.max_cycles = options.cycles or 1 << min(_DEFAULT_CYCLE_BITS + extra_bits, _MAX_CYCLE_BITS)

    @property
    def tuning_sets(self) -> list[EvaluationSet]:
        """The evaluation sets to tune on. Includes the labelled hard sets, on which recall is measured."""
        labelled = [hard_set for hard_set in self.suite.hard_sets if hard_set.truth is not None]
        return [self.suite.tuning] if self.model.grid else [self.suite.tuning, *labelled]

    def lower(self) -> StochasticMachine:
        *shared, exact = self.build_matrices()
        for spec in map(self._tune_stop_rule, shared):
            if not self.suite.measure(spec).accuracy_violation(self.goal):
                return spec
        return self._tune_stop_rule(exact)

    def build_matrices(self) -> list[StochasticMachine]:
        """Return machines with untuned stop rules: the cheapest, then an exact fallback if its sharing is lossy."""
        spec = self._select_precision(self.tuning_sets)
        if self.options.streams:
            return [StreamSharing(spec).build_machine([self.options.streams] * len(spec.scales))]
        if not self.preset.extended:
            return [spec]
        sharing = StreamSharing(spec)
        exact = sharing.build_machine()
        # A label can depend on a small difference, so only grid models use lossy sharing.
        if not self.model.grid or not self.early_stopping:
            return [exact]
        shared = optimize_sharing(sharing, self.goal, partial(self._measure_quantization, eval_set=self._sample_set))
        return [shared, exact] if shared.cell_count < exact.cell_count else [exact]

    def _tune_stop_rule(self, spec: StochasticMachine) -> StochasticMachine:
        eval_sets = self.tuning_sets
        low_rate = np.quantile(self._compute_max_rates(self.suite.tuning), UNRESOLVED_FACTOR * self.goal)
        min_budget = 0 if self.early_stopping else round(self.min_evidence / max(low_rate, 1e-12))
        family = StopRuleFamily(spec.stop.max_cycles, self.min_evidence, self.early_stopping, min_budget)
        budget = self.options.cycles or tune_budget(spec, family, self.goal, eval_sets)
        spec = replace(spec, stop=family.build_rule(budget, spec.bits))
        if (reseeded := self._select_best_seed(spec)) is not spec:
            spec = reseeded
            budget = self.options.cycles or tune_budget(reseeded, family, self.goal, eval_sets, budget)

        # Flagging more answers eventually bounds the rate of wrong `ok` answers, even if the goal is then missed.
        hard_sets = self.suite.draw_hard_sets(HARD_SET_SCALE)
        near_miss_sets = find_near_misses(spec, hard_sets)
        while family.min_evidence <= family.max_cycles:
            if is_safe(spec, near_miss_sets) and self.suite.measure(self.finalize(spec)).keeps_promise:
                break
            family = family._replace(min_evidence=math.ceil(family.min_evidence * 1.25))
            spec = replace(spec, stop=family.build_rule(budget, spec.bits))
        return self.finalize(spec)

    def get_dilution_reason(self) -> str | None:
        """Return why no tuning can meet the goal if exact firing rates are too low (the paper's time dilution)."""
        min_count = max(1, self.min_evidence // 2)
        diluted_fraction = np.mean(self._compute_max_rates(self.suite.tuning) * self.max_cycles < min_count)
        if diluted_fraction <= UNRESOLVED_FACTOR * self.goal:
            return None
        return f"{100 * diluted_fraction:.3g}% of observations would give too few counts in {self.max_cycles:,} cycles"

    def _compute_max_rates(self, eval_set: EvaluationSet) -> np.ndarray:
        """Return each observation's maximum unquantized firing rate; 1 for impossible readings."""
        if eval_set not in self._max_rates:
            prior = self.model.prior
            with np.errstate(divide="ignore", invalid="ignore"):
                log_rates = np.log(prior / prior.max()) + np.zeros((len(eval_set.columns[0]), 1))
                for sensor, column in zip(self.model.sensors, eval_set.columns, strict=True):
                    log_likelihood = sensor.log_likelihood(column)
                    peak = log_likelihood.max(axis=1, keepdims=True, where=prior > 0, initial=-np.inf)
                    log_rates += log_likelihood - peak
            best = np.fmax.reduce(log_rates, axis=1)
            self._max_rates[eval_set] = np.where(np.isfinite(best), np.exp(best), 1)
        return self._max_rates[eval_set]

    def _select_precision(self, eval_sets: list[EvaluationSet]) -> StochasticMachine:
        """Return the smallest tables whose quantization error and minimum rate leave an error budget for sampling.

        If there are none, return the smallest that are close to the best: precision cannot fix time dilution.
        """
        errors = []
        for spec in self._iter_by_table_size():
            first, *others = (self._measure_quantization(spec, eval_set) for eval_set in eval_sets)
            accuracy = replace(first, hard_sets=tuple(others))
            max_mean_tv = _QUANTIZATION_FRACTION * self.goal
            if accuracy.accuracy_violation(0.8 * self.goal, 0.5) is None and accuracy.mean_tv <= max_mean_tv:
                return spec
            loss = max((recall.exact - recall.hardware for recall in accuracy.recalls), default=0)
            errors.append((accuracy.mean_tv + accuracy.unresolved + loss, spec))
        return self.select_first_near_best(errors)

    def select_first_near_best(self, errors: list[tuple[float, StochasticMachine]]) -> StochasticMachine:
        min_error = min(error for error, _ in errors)
        return next(spec for error, spec in errors if error <= min_error + 0.05 * self.goal)

    def _measure_quantization(self, spec: StochasticMachine, eval_set: EvaluationSet) -> Accuracy:
        rates = spec.compute_firing_rates(eval_set.get_inputs(spec))
        rates[rates.sum(axis=1) * spec.stop.max_cycles < 1] = 0
        # A user-specified run length does not justify wider values.
        min_rate = MIN_RATE_LSBS / (1 << spec.bits) if self.options.cycles else self.min_evidence / spec.stop.max_cycles
        status = np.where(rates.max(axis=1) < _MIN_RATE_MARGIN * min_rate, Status.UNRESOLVED, Status.OK)
        status[np.isnan(eval_set.exact[:, 0])] = Status.IMPOSSIBLE
        return eval_set.measure(spec, Answers(rates, rates.argmax(axis=1), status, status))

    def iter_input_scales(self) -> Iterator[tuple[tuple[Scale, ...], list[np.ndarray], dict[int, np.ndarray]]]:
        """Yield scales of increasing resolution, each with the result of `compute_normalized_columns`."""
        has_continuous = any(sensor.scale is None for sensor in self.model.sensors)
        for extra_bits in range(_MAX_EXTRA_INPUT_BITS + 1 if has_continuous else 1):
            scales = self.suite.choose_scales(
                lambda sensor, extra_bits=extra_bits: self._get_resolution(sensor, extra_bits)
            )
            try:
                yield scales, *compute_normalized_columns(self.model, scales)
            except LimitError:
                if extra_bits:
                    return
                raise

    def _iter_by_table_size(self) -> Iterator[StochasticMachine]:
        cell = self.options.cell or self.preset.cell
        for scales, columns, zero_masks in self.iter_input_scales():
            for bits in self._list_value_widths():
                levels = CELLS[cell].get_probabilities(bits)
                tables = tuple(quantize_probabilities(column, levels) for column in columns)
                generator, max_cycles = self.create_generator(len(tables), bits)
                yield StochasticMachine(scales, tables, zero_masks, generator, cell, "binary", StopRule(max_cycles))

    def _list_value_widths(self) -> list[int]:
        """Return the value widths whose minimum resolvable rate excludes few enough observations."""
        if self.options.bits:
            return [self.options.bits]
        rates, max_fraction = self._compute_max_rates(self.suite.tuning), UNRESOLVED_FACTOR * self.goal
        widths = [bits for bits in self.preset.value_bits if np.mean(rates < MIN_RATE_LSBS / 2**bits) <= max_fraction]
        return widths or [self.preset.value_bits[-1]]

    def _get_resolution(self, sensor: Sensor, extra_bits: int) -> Resolution:
        """Return the input resolution. With dense means, only contradictory readings, which are flagged, need more."""
        resolution = SAFE_LEVELS_PER_SIGMA
        if isinstance(sensor, Gaussian) and self.model.grid:
            if np.diff(np.sort(sensor.mean)).max(initial=0) <= 2 * sensor.sigma.min():
                resolution = _DENSE_RESOLUTION
        return Resolution(resolution << extra_bits, _COUNT_NATS / 2**extra_bits, _INPUT_BITS + extra_bits)

    def create_generator(self, columns: int, bits: int, length: int | None = None) -> tuple[AnyGenerator, int]:
        """Return the generator and the maximum run length in cycles: `length`, if the recording is long enough."""
        options = self.options
        precision_limit = max(1, (self.min_evidence << bits) // (MIN_RATE_LSBS * BLOCK)) * BLOCK
        max_cycles = length or (min(self.max_cycles, precision_limit) if self.early_stopping else self.max_cycles)
        if options.random_bits is None:
            generator_class = GENERATORS[options.rng or self.preset.rng]
            return generator_class.from_seed(columns, bits, max_cycles, options.seed), max_cycles
        generator = External.from_recording(columns, bits, options.random_bits)
        recorded_cycles, required_cycles = generator.recording.shape[1], options.cycles or BLOCK
        if recorded_cycles < required_cycles:
            raise InputError(
                f"the recorded bits last {recorded_cycles:,} cycles at {columns * bits} bits a cycle, "
                f"and {required_cycles:,} are needed"
            )
        return generator, options.cycles or min(max_cycles, recorded_cycles // BLOCK * BLOCK)

    def _select_best_seed(self, spec: StochasticMachine) -> StochasticMachine:
        """Return `spec` with the seed of minimum error. Every inference reuses the sequence, so the gain persists."""
        seed_count, sample_set = self.preset.seed_count, self._sample_set
        if seed_count == 1 or isinstance(spec.generator, External) or spec.stop.max_cycles > 1 << _MAX_CYCLE_BITS:
            return spec
        if sample_set.measure(spec).mean_tv > 2 * self.goal:
            return spec
        seeds = range(self.options.seed * seed_count, (self.options.seed + 1) * seed_count)
        generators = (spec.generator.from_seed(len(spec.tables), spec.bits, spec.stop.max_cycles, s) for s in seeds)
        candidates = (replace(spec, generator=generator) for generator in generators)
        return min(candidates, key=lambda candidate: sample_set.measure(candidate).mean_tv)

    def finalize(self, spec: StochasticMachine) -> StochasticMachine:
        use_lfsr = self.preset.extended and spec.stop.max_count <= _MAX_LFSR_COUNT
        spec = replace(spec, counter=self.options.counter or ("lfsr" if use_lfsr else "binary"))
        _ = spec.counter_width  # raises if the counters would overflow
        if self.options.lanes:
            spec = replace(spec, lanes=min(self.options.lanes, spec.hypothesis_count))
        elif self.preset.extended:
            spec = optimize_lanes(spec, spec.get_run_lengths(spec.simulate(self._sample_set.get_inputs(spec))).mean())
        if isinstance(spec.generator, External) and spec.generator.recording.shape[1] > spec.stop.max_cycles:
            recording = spec.generator.recording[:, : spec.stop.max_cycles]
            return replace(spec, generator=replace(spec.generator, recording=recording))
        return spec
