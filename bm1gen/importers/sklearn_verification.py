"""Verification of a model against the scikit-learn estimator that it was imported from."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import make_pipeline

from bm1gen.errors import InputError, format_list
from bm1gen.importers.pipeline import flatten_pipeline
from bm1gen.importers.probes import Rows, copy_rows, make_probes, sample_user_rows
from bm1gen.importers.verification import describe_mismatch, evaluate_source, warn_unverified
from bm1gen.model.model import Model
from bm1gen.model.preparation import ColumnReader
from bm1gen.model.scales import Categories, to_float_readings
from bm1gen.model.sensors import Count

type ModelBuilder = Callable[[Any, Rows], Model]


def verify_estimator(estimator: Any, model: Model, X: Rows, build_model: ModelBuilder) -> None:
    """Raise InputError, naming the step responsible, if `model` differs from `estimator` on `X` or on probe rows.

    `build_model` imports an estimator without verifying it.
    """
    rows = sample_user_rows(model, X)
    valid_rows = None if rows is None else _verify_rows(estimator, model, rows, "X", build_model)
    valid_probes = _verify_rows(estimator, model, make_probes(model, valid_rows), "probe rows", build_model)
    if valid_rows is None and valid_probes is None:
        warn_unverified(type(estimator).__name__)


def _verify_rows(estimator: Any, model: Model, rows: Rows, origin: str, build_model: ModelBuilder) -> Rows | None:
    """Return the rows that could be compared, or None if there are none."""

    def predict_rows(indices: np.ndarray) -> np.ndarray:
        return estimator.predict_proba(_adapt_rows(estimator, model, copy_rows(rows, indices)))

    expected = evaluate_source(predict_rows, rows.shape[0], model.hypothesis_count)
    indices = np.flatnonzero(np.isfinite(expected).all(axis=1))
    if len(indices):
        indices = indices[_find_comparable_rows(model, copy_rows(rows, indices))]
    if not len(indices):
        return None
    rows, expected = copy_rows(rows, indices), expected[indices]
    if mismatch := describe_mismatch(model, rows, expected):
        with warnings.catch_warnings(action="ignore"):
            name = _find_responsible_step(estimator, _adapt_rows(estimator, model, rows), expected, build_model)
        raise InputError(
            f"{name} cannot be imported faithfully: on {origin}, {mismatch}. "
            "Replace that step, or apply it to the readings yourself and import the steps after it"
        )
    return rows


def _adapt_rows(estimator: object, model: Model, rows: Rows) -> Rows:
    """Return a frame if `estimator` was fitted on one, and otherwise an array."""
    if model.text is not None or sparse.issparse(rows):
        return rows
    if any(hasattr(step, "feature_names_in_") for step in flatten_pipeline(estimator)[:1]):
        return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=list(model.inputs))
    return np.asarray(rows)


def _find_comparable_rows(model: Model, rows: Rows) -> np.ndarray:
    """Return a mask without the rows on which the model differs by design.

    Those have a reading outside a curve's domain, a negative count, or a missing or unseen category.
    """
    comparable = np.ones(rows.shape[0], dtype=bool)
    if model.text is not None:
        return comparable
    curves = [preparation for preparation in model.preparations if preparation.x]
    if curves:
        columns = ColumnReader(model.inputs, [curve.name for curve in curves], None, ()).columns(rows)
        for curve, readings in zip(curves, map(to_float_readings, columns), strict=True):
            comparable &= ~((readings < curve.x[0]) | (readings > curve.x[-1]))
    indices = np.flatnonzero(comparable)
    if not len(indices):
        return comparable
    curved_inputs, columns = {curve.name for curve in curves}, model.columns(copy_rows(rows, indices))
    for name, sensor, readings in zip(model.sensor_inputs, model.sensors, columns, strict=True):
        if isinstance(sensor.scale, Categories) and name in curved_inputs:
            comparable[indices] &= ~np.isnan(readings)  # an unseen category may be an error of the curve
        elif isinstance(sensor.scale, Categories):
            comparable[indices] &= sensor.scale.encode(readings)[0] < sensor.scale.count
        elif isinstance(sensor, Count):
            comparable[indices] &= ~(to_float_readings(readings) < 0)
    return comparable


def _find_responsible_step(estimator: Any, rows: Rows, expected: np.ndarray, build_model: ModelBuilder) -> str:
    """Let scikit-learn apply one step after another, until the import of the remaining steps gives `expected`."""
    steps, suspects = flatten_pipeline(estimator), []
    for index, step in enumerate(steps[:-1]):
        rows = step.transform(rows)
        suspects.append(_describe_step(step))
        try:
            if not describe_mismatch(build_model(make_pipeline(*steps[index + 1 :]), rows), rows, expected):
                later_steps = format_list(map(_describe_step, steps[index + 1 :]))
                return f"{' or '.join(suspects)} (followed by {later_steps})"
        except InputError:  # the remaining steps cannot be imported alone, so this step stays a suspect
            continue
        suspects.clear()
    is_overridden = not np.allclose(steps[-1].predict_proba(rows), expected, atol=1e-3)
    return " or ".join([*suspects, type(estimator if is_overridden else steps[-1]).__name__])


def _describe_step(step: object) -> str:
    pipelines = [pipeline for _, pipeline, _ in getattr(step, "transformers", ())]
    parts = [part for pipeline in pipelines for part in flatten_pipeline(pipeline) if part != "drop"]
    return type(step).__name__ + (f" (of {', '.join(map(_describe_step, parts))})" if parts else "")
