"""Normalization and quantization of a model's likelihoods."""

from collections.abc import Sequence

import numpy as np

from bm1gen.limits import check_limit
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale


def compute_normalized_columns(model: Model, scales: Sequence[Scale]) -> tuple[list[np.ndarray], dict[int, np.ndarray]]:
    """Return each column's probabilities, shape (codes, rows), and the sensors' zero-probability masks.

    Each code's likelihoods are divided by their maximum, which preserves the posterior and raises the firing rates. A
    uniform prior is then all ones, and needs no column.
    """
    check_limit("table entries", model.hypothesis_count * sum(scale.count for scale in scales))
    columns, zero_masks = [], {}
    for index, (sensor, scale) in enumerate(zip(model.sensors, scales, strict=True)):
        table = sensor.compute_log_table(scale)
        has_zeros = np.isneginf(table[:, model.prior > 0]).any()
        table[:, model.prior == 0] = -np.inf
        if has_zeros:
            zero_masks[index] = np.isneginf(table)
        columns.append(np.exp(table - np.nan_to_num(table.max(axis=1, keepdims=True), neginf=0.0)))
    if np.ptp(model.prior):
        columns.append(model.prior[None] / model.prior.max())
    return columns, zero_masks


def quantize_probabilities(probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of `levels` for each of `probabilities`."""
    nearest = np.searchsorted((levels[:-1] + levels[1:]) / 2, probabilities)
    return nearest.astype(np.min_scalar_type(len(levels) - 1))
