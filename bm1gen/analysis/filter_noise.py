"""The filter in floating point with additive noise: the experiment of the paper's Section V."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import stdtrit

from bm1gen.analysis.filter_bounds import Chain
from bm1gen.errors import InputError, make_unknown_name_error
from bm1gen.jit import force_compilation, kernel
from bm1gen.model.chain import compute_initial_llr, compute_llr, propagate_llr, sample_states
from bm1gen.model.model import Model
from bm1gen.model.sensors import Table
from bm1gen.report import track_progress

_BATCH_COUNT = 40

# Each draws values whose mean absolute value is 1.
_NOISE_SAMPLERS = {
    "laplace": lambda rng, count: np.copysign(rng.standard_exponential(count), rng.random(count) - 0.5),
    "gaussian": lambda rng, count: rng.standard_normal(count) * math.sqrt(math.pi / 2),
}


class Estimate(NamedTuple):
    """A mean and the half-width of its 95% confidence interval."""

    mean: float
    margin: float

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Estimate:
        count = len(samples)
        margin = stdtrit(count - 1, 0.975) * samples.std(ddof=1) / math.sqrt(count)
        return cls(float(samples.mean()), float(margin))

    @classmethod
    def from_series(cls, series: np.ndarray) -> Estimate:
        """Estimate the mean of an autocorrelated `series`, with an interval from batch means."""
        means = np.array([batch.mean() for batch in np.array_split(series, min(_BATCH_COUNT, len(series)))])
        return cls(float(series.mean()), cls.from_samples(means).margin)

    def to_columns(self, name: str) -> dict[str, float]:
        return {name: self.mean, f"{name}_margin": self.margin}


def compute_noisy_llr(model: Model, evidence: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Run the recursion L = evidence + h(L) + noise for each column of `noise`, shape (steps, columns)."""
    chain = Chain.of(model)
    if noise.ndim != 2 or evidence.shape != (len(noise),):
        raise InputError(f"noise must have shape ({len(evidence)}, columns), got {noise.shape}")
    return _run_recursion(evidence, noise, compute_initial_llr(model.prior), chain.alpha, chain.beta)


def noisy_gap(
    model: Model, noise: float, steps: int = 100_000, trials: int = 1000, kind: str = "laplace", seed: int = 0
) -> Estimate:
    """Estimate the mean gap between the exact filter and one with additive noise of mean magnitude `noise` per step."""
    Chain.of(model)  # rejects a model with no transitions
    if kind not in _NOISE_SAMPLERS:
        raise make_unknown_name_error("kind of noise", kind, _NOISE_SAMPLERS)
    if not (0 <= noise < math.inf and steps >= 1 and trials >= 2):
        raise InputError(f"a gap needs noise ≥ 0, steps ≥ 1 and trials ≥ 2, got {noise}, {steps} and {trials}")
    rng = np.random.default_rng(seed)
    step_noise, gaps = np.zeros((steps, 2)), np.empty(trials)
    for trial in track_progress(range(trials), "simulating", "trial"):
        step_noise[:, 1] = noise * _NOISE_SAMPLERS[kind](rng, steps)
        exact, noisy = compute_noisy_llr(model, _draw_evidence(model, steps, rng), step_noise).T
        # Equal infinite LLRs have a gap of 0, although inf - inf is NaN.
        gaps[trial] = np.abs(np.subtract(noisy, exact, out=np.zeros(steps), where=noisy != exact)).mean()
    return Estimate.from_samples(gaps)


def _draw_evidence(model: Model, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Return observation LLRs along one random state path. For speed, table sensors draw codes instead of readings."""
    states = sample_states(rng.random(steps), model.prior, model.transition)
    total = np.zeros(steps)
    for sensor in model.sensors:
        if isinstance(sensor, Table) and sensor.scale is not None:
            cdf = sensor.likelihood.cumsum(axis=1)
            codes = _draw_codes(cdf / cdf[:, -1:], states, rng.random(steps))
            total += compute_llr(sensor.compute_log_table(sensor.scale))[codes]
        else:
            total += compute_llr(sensor.log_likelihood(sensor.sample(states, rng)))
    return total


@njit(cache=True)
def _draw_codes(cdf: np.ndarray, states: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    codes = np.zeros(len(states), np.int64)
    for step in range(len(states)):
        for code in range(cdf.shape[1] - 1):
            codes[step] += uniform[step] >= cdf[states[step], code]
    return codes


@kernel(force_compilation)
def _run_recursion(evidence: np.ndarray, noise: np.ndarray, start: float, alpha: float, beta: float) -> np.ndarray:
    llrs = np.empty(noise.shape)
    for step in range(len(evidence)):
        for column in range(noise.shape[1]):
            predicted = propagate_llr(llrs[step - 1, column], alpha, beta) if step else start
            llrs[step, column] = evidence[step] + predicted + noise[step, column]
    return llrs
