"""Comparison of an imported model with the inference of the library that it came from.

The compiler checks hardware against the imported model, so only this comparison can detect a wrong import.
"""

import warnings
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from bm1gen.errors import InputError
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import warn

LOG_TOLERANCE = 0.05  # nats; covers tabulated curves, and is at most 0.025 in the probability of either of two classes
PROBABILITY_TOLERANCE = 1e-3
ROUNDING_TOLERANCE = 1e-5  # relative to a row's log-likelihood, which the library may have summed in float32
MAX_SOURCE_CALLS = 48


def evaluate_source(predict_rows: Callable[[np.ndarray], np.ndarray], row_count: int, class_count: int) -> np.ndarray:
    """Return the library's posteriors, with NaN for the rows that it rejects.

    `predict_rows` takes row indices. A batch that raises is bisected, so rejected rows should be adjacent.
    """
    expected = np.full((row_count, class_count), np.nan)
    batches = deque([np.arange(row_count)])
    for _ in range(MAX_SOURCE_CALLS):
        if not batches:
            break
        indices = batches.popleft()
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                expected[indices] = predict_rows(indices)
        except Exception:  # a user's function may raise anything on a probe row
            if len(indices) > 1:
                batches.extend(np.array_split(indices, 2))
    return expected


def describe_mismatch(
    model: Model, X: ReadingsLike, expected: np.ndarray, lengths: Sequence[int] | None = None
) -> str | None:
    """Describe how `model` differs from the posteriors `expected` on `X`; None if it agrees. NaN rows are skipped."""
    log_actual = model.predict_log_proba(X, lengths)
    log_actual[np.isnan(log_actual)] = -np.inf
    mismatched = _exceeds_tolerance(log_actual, expected, LOG_TOLERANCE)
    if mismatched.any():
        magnitudes = abs(model.log_likelihood(model.columns(X)).max(axis=1, keepdims=True))
        tolerances = LOG_TOLERANCE + ROUNDING_TOLERANCE * np.nan_to_num(magnitudes, posinf=0)
        mismatched = _exceeds_tolerance(log_actual, expected, tolerances)
    if not mismatched.any():
        return None
    actual = np.exp(log_actual)
    row, column = np.unravel_index(np.where(mismatched, abs(actual - expected), 0).argmax(), expected.shape)
    return (
        f"the imported model differs from its source on {mismatched.any(axis=1).sum()} of {len(expected)} rows "
        f"(at worst, it gives {model.classes_.tolist()[column]!r} a probability of {actual[row, column]:.3g} "
        f"instead of {expected[row, column]:.3g})"
    )


def verify_model(
    source_name: str, model: Model, X: ReadingsLike, expected: np.ndarray, lengths: Sequence[int] | None = None
) -> None:
    """Raise InputError if `model` does not give the posteriors `expected` on `X`."""
    if np.isnan(expected).all():
        warn_unverified(source_name)
    elif mismatch := describe_mismatch(model, X, expected, lengths):
        raise InputError(f"{source_name} cannot be imported faithfully: {mismatch}")


def warn_unverified(source_name: str) -> None:
    warn(f"{source_name} gave no posterior for any probe row, so the imported model could not be verified against it")


def _exceeds_tolerance(log_actual: np.ndarray, expected: np.ndarray, log_tolerance: float | np.ndarray) -> np.ndarray:
    upper = np.exp((log_actual + log_tolerance).clip(max=0)) + PROBABILITY_TOLERANCE
    lower = np.exp(log_actual - log_tolerance) - PROBABILITY_TOLERANCE
    return ((expected < lower) | (expected > upper)) & np.isfinite(expected).all(axis=1, keepdims=True)
