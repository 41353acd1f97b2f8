"""Worst-case posteriors for a summary, and its error against a floating-point reference."""

import numpy as np

from bm1gen.blocks.spec import Answers
from bm1gen.blocks.summary.simulator import summarize_answers

MIN_MEAN_VECTOR_LENGTH = 0.05  # below this, the mean heading is ill-conditioned


def generate_hard_posteriors(count, rows, rng):
    """Return, by name, `rows` posteriors over `count` hypotheses, as costs in nats."""
    row_indices, ramp = np.arange(rows), np.linspace(0, 1, count)

    def make_peaks(floor, *indices):
        nats = np.zeros((rows, count)) + floor
        for index in indices:
            nats[row_indices, index] = rng.uniform(0, 1.5, rows)
        return nats

    def draw_indices():
        return rng.integers(count, size=rows)

    depths = rng.uniform(0, np.log(count) + 12, (rows, 1))
    return {
        "flat": rng.random((rows, count)) * rng.choice([0, 0.05, 1], (rows, 1)),
        "very sharp": make_peaks(60, draw_indices()),
        "two peaks": np.where(
            row_indices[:, None] % 2, make_peaks(60, 0, -1), make_peaks(60, draw_indices(), draw_indices())
        ),
        "a peak on a floor": make_peaks(depths, rng.choice([0, count // 2, count - 1], rows)),
        "slopes": np.where(row_indices[:, None] % 2, ramp, 1 - ramp) * rng.uniform(0, 60, (rows, 1)),
        "rough": rng.random((rows, count)) * rng.uniform(0, 60, (rows, 1)),
    }


def compute_max_errors(design, nats, rng):
    """Return the summary's maximum errors on the posteriors `nats`: of the probability, and of the mean in cells."""
    spec, grid, law = design.spec, design.model.grid, design.spec.inner.value_law
    max_value = (1 << spec.inner.value_width) - 1
    if law.kind == "counts":
        values = np.rint(
            np.exp(nats.min(axis=1, keepdims=True) - nats) * rng.integers(1, max_value + 1, (len(nats), 1))
        )
        weights = values
    else:
        max_value = min(max_value, (law.infinite or max_value + 1) - 1)
        values = np.rint(nats / law.step).clip(max=max_value)
        values += (rng.random((len(nats), 1)) * (max_value - values.max(axis=1, keepdims=True))).round()
        weights = np.exp(-law.step * (values - values.min(axis=1, keepdims=True)))
    proba, zeros = weights / weights.sum(axis=1, keepdims=True), np.zeros(len(nats), int)
    summary = summarize_answers(spec, Answers(values.astype(np.int64), proba.argmax(axis=1), zeros, zeros))
    error = 0.0 if grid is None else compute_mean_error(grid, spec.compute_mean(summary, grid), proba).max()
    return abs(spec.compute_probability(summary) - proba.max(axis=1)).max(), error


def compute_mean_error(grid, mean, proba):
    """Return each row's error of `mean` in cells, on its worst axis."""
    error = abs(mean[:, :2] - proba @ grid.points[:, :2]) / [grid.x.step, grid.y.step]
    if grid.heading:
        vector = proba @ np.exp(1j * np.radians(grid.points[:, 2]))
        heading_error = abs(np.angle(np.exp(1j * np.radians(mean[:, 2])) * vector.conj())) / (2 * np.pi / grid.heading)
        error = np.column_stack([error, heading_error * (abs(vector) >= MIN_MEAN_VECTOR_LENGTH)])
    return error.max(axis=1)
