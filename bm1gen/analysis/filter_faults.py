"""The quantized filter under injected bit flips, compared with the floating-point filter and the bounds."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bm1gen.analysis.filter_bounds import Chain, compute_word_noise
from bm1gen.analysis.filter_markov import WordChain
from bm1gen.analysis.filter_noise import Estimate
from bm1gen.analysis.filter_plots import plot_gap_sweep
from bm1gen.analysis.filter_readings import compute_code_log_likelihood
from bm1gen.compiler.design import Design
from bm1gen.engines.filter.drift import compute_curve_error, compute_evidence_error
from bm1gen.engines.filter.machine import FilterMachine
from bm1gen.engines.filter.word_range import compute_max_llr, compute_saturation_loss
from bm1gen.errors import InputError, LimitError
from bm1gen.limits import check_limit
from bm1gen.model.chain import compute_initial_llr, compute_llr, run_forward_pass
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import track_progress

DEFAULT_RATES = (0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1)
DEFAULT_READING_COUNT = 1_000_000


class FilterMetrics(NamedTuple):
    gap: Estimate  # from the float filter's LLR on the same codes, clamped to the word's range
    noise: float  # the mean error added per step
    disagreement: Estimate  # the fraction of decisions that differ from the float filter's
    error: Estimate | None  # the fraction that differ from the hidden state, if that is known


class EvaluationStream:
    """A sequence of readings with the float filter's LLRs, for measuring a design's filter under faults."""

    def __init__(self, design: Design, X: ReadingsLike | None = None, steps: int | None = None) -> None:
        self.model, self.spec = design.model, get_filter_spec(design)
        self.states = None
        if X is None:
            steps = max(1, DEFAULT_READING_COUNT // len(self.spec.terms)) if steps is None else steps
            check_limit("readings in a filter's test stream", steps * len(self.spec.terms))
            X, labels = self.model.sample(steps, seed=design.options.seed)
            self.states = labels == self.model.classes_[1]
        self.inputs = dataclasses.replace(design, spec=self.spec).encode(X)[0]
        likelihood = compute_code_log_likelihood(self.model, self.spec, self.inputs.codes)
        self.evidence = compute_llr(likelihood)
        log_posterior = run_forward_pass(likelihood, self.model.prior, self.model.transition, self.inputs.restart)
        self.exact = compute_llr(log_posterior)
        self.is_possible = ~np.isnan(self.exact)
        if (count := self.is_possible.sum()) < 2:
            raise InputError(f"measuring a filter needs at least 2 steps of nonzero probability, got {count}")

    def measure(self, spec: FilterMachine) -> FilterMetrics:
        answers = spec.remove_dither().simulate(self.inputs)
        limit = spec.top * spec.step
        values, decisions = answers.values[:, 0], answers.best == 1
        llrs = values * spec.step
        initial_llr = compute_initial_llr(self.model.prior)
        predicted = np.r_[initial_llr, Chain.of(self.model).propagate(spec.nats(values[:-1]))]
        predicted[self.inputs.restart] = initial_llr
        with np.errstate(invalid="ignore"):  # a flip can make the word certain of a state that the readings rule out
            noise = np.nan_to_num(llrs - (self.evidence + predicted).clip(-limit, limit))
        return FilterMetrics(
            gap=self._estimate_mean(np.abs(llrs - self.exact.clip(-limit, limit))),
            noise=self._estimate_mean(np.abs(noise)).mean,
            disagreement=self._estimate_mean(decisions != (self.exact > 0)),
            error=None if self.states is None else self._estimate_mean(decisions != self.states),
        )

    def _estimate_mean(self, series: np.ndarray) -> Estimate:
        return Estimate.from_series(series[self.is_possible])


def get_filter_spec(design: Design) -> FilterMachine:
    if not design.model.is_two_state_chain:
        raise InputError(f"model {design.model.name!r} is not a two-state chain, which a filter requires; try 'sticky'")
    if not isinstance(design.spec, FilterMachine):
        raise InputError(f"this analysis needs the filter engine, not {design.engine}; give --engine filter")
    return design.spec.remove_dither()


def gap_bound(model: Model, spec: FilterMachine) -> float:
    """Return A* for the maximum noise from rounding, saturation and flips in `spec`; inf if no bound holds."""
    chain, rates = Chain.of(model), spec.flip_rates.mean(axis=0)
    rounding = compute_curve_error(model, spec) + compute_evidence_error(model, spec) + spec.certainty
    other_noise = rounding + 2 * spec.top * rates[-1]  # a flipped sign moves the LLR by up to twice the range
    word_noise = compute_word_noise(spec.step, rates[:-1], float(other_noise))
    return chain.upper_bound(word_noise + _compute_saturation_noise(model, spec))


def compute_gap_lower_bound(model: Model, spec: FilterMachine, measured: FilterMetrics) -> float:
    """Return the lower bound on the gap for `measured.noise`."""
    return Chain.of(model).lower_bound(max(0.0, measured.noise - _compute_saturation_noise(model, spec)))


def _compute_saturation_noise(model: Model, spec: FilterMachine) -> float:
    limit = spec.top * spec.step
    if not spec.certainty and compute_max_llr(model, spec.table_scales) <= limit * (1 + 1e-9):
        return 0.0
    return float(compute_saturation_loss(model, np.array([limit])).max())


def sweep_flip_rates(
    design: Design, rates: Sequence[float] | None, X: ReadingsLike | None = None, samples: int | None = None
) -> list[dict]:
    """Return a row per rate, which applies to every magnitude bit, and to the sign if `design` flips it.

    Each margin is the half-width of a 95% confidence interval. If `X` is None, `samples` steps are drawn from the
    model, and the rows include the decision error.
    """
    spec, model = get_filter_spec(design), design.model
    rates = DEFAULT_RATES if rates is None else rates
    faulty_specs = [spec.with_injector([rate], spec.flips_sign, design.options.seed) for rate in rates]
    stream = EvaluationStream(design, X, samples)
    chain = None
    with suppress(LimitError):
        chain = WordChain(model, spec) if X is None else None
    rows = []
    for rate, faulty_spec in zip(rates, track_progress(faulty_specs, "sweeping", "rate"), strict=True):
        measured = stream.measure(faulty_spec)
        row = {
            "rate": float(rate),
            "lower_bound": compute_gap_lower_bound(model, faulty_spec, measured),
            **measured.gap.to_columns("gap"),
            "upper_bound": to_finite_or_none(gap_bound(model, faulty_spec)),
            **measured.disagreement.to_columns("disagreement"),
        }
        if measured.error is not None:
            row |= measured.error.to_columns("error") | {"predicted_error": None}
            with suppress(LimitError):
                row["predicted_error"] = None if chain is None else chain.error(faulty_spec.flip_rates)
        rows.append(row)
    return rows


plot_sweep = plot_gap_sweep


def to_finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
