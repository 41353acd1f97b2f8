"""A tracker under injected bit flips, compared with the floating-point filter and Birkhoff's bound.

The *gap* between two beliefs is Hilbert's projective distance: the maximum difference in any log-odds. The measurement
update preserves it, and a positive transition matrix contracts it by tanh(Δ/4), where Δ is the largest log cross-ratio
of its entries. So the mean gap is at most the mean error per step divided by 1 - tanh(Δ/4).
"""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from msgspec.structs import replace
from scipy.special import expit

from bm1gen.analysis.filter_faults import DEFAULT_RATES, to_finite_or_none
from bm1gen.analysis.filter_noise import Estimate
from bm1gen.analysis.filter_plots import plot_gap_sweep
from bm1gen.blocks.flags.recovery import compute_projective_diameter
from bm1gen.blocks.injector.spec import MaskStream
from bm1gen.blocks.spec import Inputs
from bm1gen.compiler.design import Design
from bm1gen.engines.accuracy import Errors
from bm1gen.engines.tracker.machine import TrackerMachine
from bm1gen.errors import InputError
from bm1gen.limits import check_limit
from bm1gen.model.model import Model
from bm1gen.model.posterior_stream import ExactPosteriorStream
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import iter_batches

_DEFAULT_COST_COUNT, _MIN_STEPS = 1 << 20, 200
_BATCH_COSTS = 1 << 18


def compute_forgetting_rate(model: Model) -> float:
    """Return 1 - tanh(Δ/4), the minimum fraction of a gap that a step removes. On a grid, use an upper bound on Δ."""
    if model.motion is not None and model.grid is not None:
        jump = model.motion.jump
        diameter = 2 * math.log1p(len(model.grid) * (1 - jump) / jump) if jump else math.inf
    elif model.transition.all():
        diameter = compute_projective_diameter(model.transition)
    else:
        diameter = math.inf
    return float(2 * expit(-diameter / 2))


def compute_gaps(left: np.ndarray, right: np.ndarray, max_cost: float = math.inf) -> np.ndarray:
    """Return the gap between rows of log weights, over the states that both allow.

    Each row is first clamped to `max_cost` nats below its maximum.
    """
    with np.errstate(invalid="ignore"):
        left, right = (np.maximum(rows - rows.max(axis=1, keepdims=True), -max_cost) for rows in (left, right))
        difference = np.nan_to_num(left - right, posinf=0, neginf=0)
    return np.ptp(difference, axis=1)


class _FaultExperiment:
    """Simulates one faulty spec and records its per-step metrics."""

    def __init__(self, model: Model, spec: TrackerMachine) -> None:
        assert spec.flips is not None
        self.spec, self.rates = spec, spec.flips.rates
        self.simulate = spec.create_simulator()
        self.masks = MaskStream(spec.flips)
        uniform_model = replace(model, prior=np.ones(model.hypothesis_count))
        self.exact_filter = uniform_model.create_exact_filter() if compute_forgetting_rate(model) else None
        self.previous = np.zeros((1, model.hypothesis_count))
        self.series: list[np.ndarray] = []

    def add(self, inputs: Inputs, exact: np.ndarray, likelihood: np.ndarray, readings: dict[str, np.ndarray]) -> None:
        spec, answers = self.spec, self.simulate(inputs)
        log_weights, rounding = self._to_log_weights(answers.values), np.zeros(len(exact))
        if self.exact_filter is not None:
            # Each pair of rows is a sequence: the hardware's previous belief as a likelihood, then this step.
            priors = np.concatenate([self.previous, log_weights[:-1]])
            pairs = np.stack([priors, likelihood], axis=1).reshape(2 * len(log_weights), -1)
            doubled = {name: column.repeat(2) for name, column in readings.items()}
            expected = self.exact_filter.run_forward(pairs, np.arange(len(pairs)) % 2 == 0, doubled)[1::2]
            masks = self.masks.draw_masks(np.zeros(log_weights.size, bool)).reshape(log_weights.shape).astype(np.int32)
            unflipped = self._to_log_weights(answers.values ^ (masks << spec.guarded))
            rounding = compute_gaps(unflipped, np.where(inputs.restart[:, None], exact, expected))
        self.previous = log_weights[-1:]
        errors = Errors.from_posterior(spec.compute_posterior(answers), answers.best, answers.status, np.exp(exact))
        gaps = compute_gaps(log_weights, exact, spec.saturated * spec.step)
        metrics = np.array([gaps, rounding, errors.distance, ~errors.agrees])
        self.series.append(metrics[:, ~np.isnan(exact[:, 0])])

    def _to_log_weights(self, costs: np.ndarray) -> np.ndarray:
        ruled_out = costs // self.spec.excluded > costs.min(axis=1, keepdims=True) // self.spec.excluded
        return np.where(ruled_out, -np.inf, costs * -self.spec.step)

    def summarize(self, rate: float, forgetting_rate: float) -> dict[str, float | None]:
        series, spec = np.concatenate(self.series, axis=1), self.spec
        if (count := series.shape[1]) < 2:
            raise InputError(f"measuring a tracker needs at least 2 steps of nonzero probability, got {count}")
        gap, rounding, distance, disagreement = map(Estimate.from_series, series)
        # A step's flips widen the gap by at most the sum of their magnitudes.
        mean_flip = self.rates[0] @ 2.0 ** np.arange(spec.flip_width)
        flip_noise = spec.hypothesis_count * spec.step * spec.steps_per_unit * mean_flip
        upper_bound = (flip_noise + rounding.mean) / forgetting_rate if forgetting_rate else math.inf
        row = {"rate": float(rate), **gap.to_columns("gap"), "upper_bound": to_finite_or_none(upper_bound)}
        return row | distance.to_columns("mean_tv") | disagreement.to_columns("disagreement")


def sweep_flip_rates(
    design: Design, rates: Sequence[float] | None, X: ReadingsLike | None = None, samples: int | None = None
) -> list[dict]:
    """Return a row per rate, which applies to every bit of the stored costs. Margins are 95% half-widths.

    The bound uses the expected flip magnitude and the measured rounding error. It is None if the forgetting rate is 0.
    """
    model, spec, seed = design.model, design.spec, design.options.seed
    assert isinstance(spec, TrackerMachine)
    rates = DEFAULT_RATES if rates is None else rates
    experiments = [_FaultExperiment(model, spec.with_injector([rate], seed)) for rate in rates]
    if X is None:
        samples = samples or max(_MIN_STEPS, _DEFAULT_COST_COUNT // model.hypothesis_count)
        check_limit("readings in a filter's test stream", samples * len(model.sensors))
        X = model.sample(samples, seed)[0]
    inputs, exact = design.encode(X)[0], ExactPosteriorStream(model, X)
    for rows in iter_batches("sweeping", len(inputs.codes), _BATCH_COSTS // model.hypothesis_count):
        batch, likelihood = inputs.part(rows), model.log_likelihood([column[rows] for column in exact.columns])
        log_weights = exact.read(len(likelihood))
        for experiment in experiments:
            experiment.add(batch, log_weights, likelihood, model.get_readings_by_input(exact.columns, rows))
    forgetting_rate = compute_forgetting_rate(model)
    return [experiment.summarize(rate, forgetting_rate) for rate, experiment in zip(rates, experiments, strict=True)]


def plot_sweep(rows: Sequence[dict]) -> Figure:
    return plot_gap_sweep(rows, "mean gap to the float filter's log-odds, nats")
