"""The distribution of a filter's observations in each hidden state."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtr, pdtr

from bm1gen.blocks.spec import Spec
from bm1gen.engines.filter.machine import FilterMachine
from bm1gen.engines.filter.simulator import add_terms
from bm1gen.engines.filter.spec import EITHER
from bm1gen.errors import LimitError
from bm1gen.model.model import Model
from bm1gen.model.scales import Bins, Levels, Scale
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor, Table

_MAX_COMBINATIONS = 1 << 16
_MAX_SUMS = 1 << 24
_MIN_PROBABILITY = 1e-15


class ObservationDistribution(NamedTuple):
    """Distinct observations. A row holds the hardware's evidence, the allowed states and, optionally, the float LLR."""

    rows: np.ndarray
    probabilities: np.ndarray  # (observations, hidden states)

    @classmethod
    def from_rows(cls, rows: np.ndarray, probabilities: np.ndarray) -> ObservationDistribution:
        """Merge duplicate `rows`, drop those of negligible probability, and renormalize."""
        distinct, index = np.unique(rows, axis=0, return_inverse=True)
        sums = np.column_stack([np.bincount(index.ravel(), column) for column in probabilities.T])
        is_significant = sums.max(axis=1) > _MIN_PROBABILITY
        return cls(distinct[is_significant], sums[is_significant] / sums[is_significant].sum(axis=0))


def compute_evidence_distribution(model: Model, spec: FilterMachine) -> ObservationDistribution:
    """Return the distribution of the observations that the hardware distinguishes, for any number of sensors."""
    tables = _compute_probability_tables(model, spec)
    rows, probabilities = [], []
    for state in range(2):
        allowed, terms = np.arange(4) == EITHER, []
        for (llrs, possible), table in zip(spec.term_tables, tables, strict=True):
            probability, llrs, possible = table[:, state], llrs[:-1], possible[:-1]
            allowed = np.bincount((np.arange(4)[:, None] & possible).ravel(), np.outer(allowed, probability).ravel(), 4)
            mask = (possible == EITHER) & (probability > _MIN_PROBABILITY)
            terms.append((llrs[mask], probability[mask]))
        state_rows = [(0, states) for states in range(EITHER)]
        probability = allowed[:EITHER]
        if all(len(llrs) for llrs, _ in terms):
            evidence, sum_probabilities = _convolve_terms(spec, terms)
            state_rows += [(value, EITHER) for value in evidence.tolist()]
            probability = np.r_[probability, sum_probabilities]
        rows += state_rows
        probabilities.append(np.outer(probability, np.arange(2) == state))
    return ObservationDistribution.from_rows(np.array(rows), np.concatenate(probabilities))


def _convolve_terms(spec: FilterMachine, terms: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distribution of the rounded, saturated sum of `terms`. Each is a pair of values and probabilities."""
    bound = 1 << spec.evidence_width + spec.guard
    min_sum, max_sum = (sum(int(extremum(llrs)) for llrs, _ in terms) for extremum in (np.min, np.max))
    histograms = []
    for llrs, probabilities in terms:
        # Clamp values that saturate the sum regardless of the other terms, to keep the span short.
        min_sum, max_sum = min_sum - int(llrs.min()), max_sum - int(llrs.max())
        clamped = llrs.clip(-bound - max_sum, bound - min_sum)
        min_sum, max_sum = min_sum + int(clamped.min()), max_sum + int(clamped.max())
        histograms.append((clamped - clamped.min(), probabilities))
    span = max_sum - min_sum + 1
    if span > _MAX_SUMS or span * len(terms) > 16 * _MAX_SUMS:
        raise LimitError(f"the sum of the sensors' LLRs has {span:,} values, too many to analyse; use fewer bits")
    size = fft.next_fast_len(span, real=True)
    spectrum = math.prod(np.asarray(fft.rfft(np.bincount(*histogram), size)) for histogram in histograms)
    sum_probabilities = np.asarray(fft.irfft(spectrum, size))[:span]
    sums = np.arange(min_sum, max_sum + 1)
    codes, either = np.arange(span, dtype=np.int32)[:, None], np.full(span, EITHER, np.uint8)
    evidence = add_terms(codes, np.array([span]), sums, either, spec.guard, spec.evidence_width)[0]
    return np.arange(evidence[0], evidence[-1] + 1), np.bincount(evidence - evidence[0], sum_probabilities).clip(min=0)


def enumerate_reading_distribution(model: Model, spec: FilterMachine) -> ObservationDistribution:
    """Return the distribution with the float LLR as a third column, by enumerating all combinations of readings."""
    tables = _compute_probability_tables(model, spec)
    total = math.prod(len(table) for table in tables)
    if total > _MAX_COMBINATIONS:
        raise LimitError(
            f"the sensors have more than {_MAX_COMBINATIONS:,} combinations of readings; use fewer sensors or levels"
        )
    codes, probabilities = np.empty((total, len(tables)), np.int32), np.ones((1, 2))
    for sensor, table in enumerate(tables):
        codes[:, sensor] = np.arange(total) // len(probabilities) % len(table)
        probabilities = (table[:, None] * probabilities).reshape(-1, 2)
    llrs = np.diff(compute_code_log_likelihood(model, spec, codes)).round(12)
    return ObservationDistribution.from_rows(np.column_stack([*spec.evidence(codes), llrs]), probabilities)


def compute_code_log_likelihood(model: Model, spec: Spec, codes: np.ndarray) -> np.ndarray:
    """Return the floating-point log-likelihood of the readings that `codes` represent, shape (rows, states)."""
    total = np.zeros((len(codes), 2))
    for sensor, scale, column in zip(model.sensors, spec.scales, codes.T, strict=True):
        total += np.pad(sensor.compute_log_table(scale), [(0, 1), (0, 0)]).take(column, axis=0, mode="clip")
    return total


def _compute_probability_tables(model: Model, spec: Spec) -> list[np.ndarray]:
    return list(map(_compute_code_probabilities, model.sensors, spec.scales, strict=True))


def _compute_code_probabilities(sensor: Sensor, scale: Scale) -> np.ndarray:
    """Return P(code | state), shape (codes, states)."""
    if isinstance(sensor, Table):
        return sensor.likelihood.T / sensor.likelihood.sum(axis=1)
    if isinstance(scale, Levels):
        edges = (scale.first + scale.step * (np.arange(scale.count + 1) - 0.5))[:, None]
    else:
        assert isinstance(scale, Bins)
        low, high = (scale.low, scale.high) if scale.circular else (-np.inf, np.inf)
        edges = np.r_[low, scale.cuts, high][:, None]
    if isinstance(sensor, Gaussian):
        turns = np.zeros(1)
        if sensor.period is not None:
            # Angles are drawn from a wrapped normal distribution.
            span = np.abs(edges[[0, -1]] - sensor.mean).max() + 8 * sensor.sigma.max()
            max_turns = math.ceil(span / sensor.period)
            turns = sensor.period * np.arange(-max_turns, max_turns + 1)
        cdf = np.sum([ndtr((edges + turn - sensor.mean) / sensor.sigma) for turn in turns], axis=0)
        if sensor.outliers and sensor.outlier_range is not None:
            low, high = sensor.outlier_range
            outlier_cdf = np.sum([((edges + turn - low) / (high - low)).clip(0, 1) for turn in turns], axis=0)
            cdf = (1 - sensor.outliers) * cdf + sensor.outliers * outlier_cdf
    elif isinstance(sensor, Linear):
        cdf = ndtr((edges - sensor.means) / sensor.sigma)
    else:
        assert isinstance(sensor, Count)
        cdf = np.where(edges > 0, pdtr(np.ceil(edges.clip(min=1)) - 1, sensor.rate), 0)
    if not (isinstance(sensor, Gaussian) and sensor.period):
        cdf[0], cdf[-1] = 0, 1  # readings out of range take the end codes
    probabilities = np.diff(cdf, axis=0).clip(min=0)
    return probabilities / probabilities.sum(axis=0)
