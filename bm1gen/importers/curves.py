"""Piecewise-linear approximation of nonlinear per-feature pipeline steps."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.preprocessing import FunctionTransformer

from bm1gen.errors import InputError
from bm1gen.importers.features import AffineFeature, DiscreteFeature, Feature
from bm1gen.model.model import Model
from bm1gen.model.preparation import ColumnReader, Preparation
from bm1gen.model.readings import ReadingsLike
from bm1gen.model.scales import Bins, Categories, to_float_readings

Transform = Callable[[list[np.ndarray]], list[np.ndarray]]
Knots = dict[str, tuple[float, ...]]

_TOLERANCE = 1e-4  # in standard deviations of the output; it widens beyond three of them
_DECADES = 10.0 ** np.arange(-12, 15.1, 0.5)
_QUANTILE_COUNT = 64
_MAX_POINTS = 1 << 13
_MAX_BISECTIONS = 64
_KNOT_DECIMALS = 3


def fold_nonlinear_step(step: Any, features: list[Feature]) -> list[Feature]:
    """Return `features` after `step`. Each curve absorbs the earlier steps, so the result has no pending ones."""
    transform = _make_column_transform(step)
    quantiles = [_get_training_quantiles(feature) for feature in features]
    if isinstance(step, FunctionTransformer):
        _check_elementwise(step, transform, list(map(_compute_step_input, features, quantiles, strict=True)))

    def evaluate_curves(readings: list[np.ndarray]) -> list[np.ndarray]:
        return transform([_compute_step_input(*pair) for pair in zip(features, readings, strict=True)])

    training_outputs = [y[np.isfinite(y)] for y in evaluate_curves(quantiles)]
    points = [_choose_initial_points(step, index, feature, quantiles[index]) for index, feature in enumerate(features)]
    fills = _transform_missing(step, transform, features)
    result: list[Feature] = []
    curves = _refine_curves(evaluate_curves, points, training_outputs)
    for feature, (x, y), fill in zip(features, curves, fills, strict=True):
        if isinstance(feature, DiscreteFeature):
            result.append(replace(feature, values=y))
            continue
        x, y = x[np.isfinite(y)], y[np.isfinite(y)]
        if len(x) < 2:
            raise InputError(f"it gives no finite value for column {feature.column}")
        preparation = Preparation("", fill, tuple(x), tuple(y))
        identity = AffineFeature(feature.column, get_training_readings=feature.get_training_readings)
        result.append(replace(identity, preparation=preparation, knots=feature.knots))
    return result


def find_knots(model: Model, X: ReadingsLike | None) -> Knots:
    """Return, by input, the raw readings at which its curve must be exact because bins or categories follow it.

    Training readings and round numbers often lie exactly on an edge, where any interpolation error changes the code.
    """
    curves = {preparation.name: preparation for preparation in model.preparations if preparation.x}
    knots: Knots = {}
    for name, sensor in model.input_sensor_pairs:
        if name in curves and isinstance(sensor.scale, Bins | Categories):
            readings = to_float_readings(ColumnReader(model.inputs, [name], model.text, ()).columns(X)[0])
            points = np.unique(readings[~np.isnan(readings)])
            if isinstance(sensor.scale, Bins):
                points = _find_points_near_edges(curves[name], np.array(sensor.scale.cuts), points)
            knots[name] = (*knots.get(name, ()), *points.tolist())
    return knots


def _find_points_near_edges(curve: Preparation, cuts: np.ndarray, sorted_readings: np.ndarray) -> np.ndarray:
    x, y = np.array(curve.x), np.array(curve.y)
    cut_indices, left = np.nonzero(np.diff(y >= cuts[:, None], axis=1))
    crossings = x[left] + (cuts[cut_indices] - y[left]) / (y[left + 1] - y[left]) * (x[left + 1] - x[left])
    readings = np.r_[x[0], sorted_readings, x[-1]]
    above = readings.searchsorted(crossings).clip(1, len(readings) - 1)
    rounded = [crossings.round(decimals) for decimals in range(_KNOT_DECIMALS + 1)]
    return np.concatenate([readings[above - 1], readings[above], *rounded])


def _transform_missing(step: Any, transform: Transform, features: list[Feature]) -> list[float | None]:
    """Return the step's value for each feature's missing reading; None where it stays missing."""
    fills = np.array([[_get_fill_value(feature) for feature in features]], dtype=np.float64)
    try:
        values = _apply_step(step, fills)[0]  # a function such as np.nan_to_num fills it
    except Exception:  # the step rejects NaN
        values = np.concatenate(transform(list(fills.T)))
    return [value if np.isfinite(value) else None for value in values.tolist()]


def _get_fill_value(feature: Feature) -> float | None:
    if isinstance(feature, DiscreteFeature) or feature.preparation is None or feature.preparation.fill is None:
        return None
    return float(feature.evaluate(np.array([feature.preparation.fill], dtype=np.float64))[0])


def _compute_step_input(feature: Feature, readings: np.ndarray) -> np.ndarray:
    """Return the value of `feature` for raw `readings`, which is the input of the step."""
    if isinstance(feature, DiscreteFeature):
        return feature.values.astype(np.float64)
    if (preparation := feature.preparation) and preparation.x:
        readings = np.interp(readings, preparation.x, preparation.y, np.nan, np.nan)
    return feature.evaluate(readings)


def _get_training_quantiles(feature: Feature) -> np.ndarray:
    """Return evenly spaced quantiles of the feature's training readings."""
    if isinstance(feature, DiscreteFeature):
        return np.empty(0)
    if feature.get_training_readings is None:
        raise InputError("its curve is tabulated where the readings lie; give the training readings as X")
    values = feature.get_training_readings()
    return np.quantile(values, np.linspace(0, 1, _QUANTILE_COUNT), method="nearest") if len(values) else np.ones(1)


def _choose_initial_points(step: Any, index: int, feature: Feature, quantiles: np.ndarray) -> np.ndarray | None:
    """Return points at every order of magnitude, and at each known corner or discontinuity of the curve."""
    if isinstance(feature, DiscreteFeature):
        return None
    corners = feature.invert(step.quantiles_[:, index]) if hasattr(step, "quantiles_") else np.empty(0)
    corners, repeats = np.unique(corners[np.isfinite(corners)], return_counts=True)
    jumps = np.nextafter(corners[repeats > 1, None], [-np.inf, np.inf]).ravel()
    if feature.preparation and feature.preparation.x:
        corners, jumps = np.array(feature.preparation.x), np.empty(0)
    return np.unique(np.r_[-_DECADES, 0, _DECADES, quantiles, corners, jumps, feature.knots, feature.limits or ()])


def _refine_curves(
    evaluate_curves: Transform, points: list[np.ndarray | None], training_outputs: list[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (x, y) of each curve. Segments are bisected until linear, or down to the edge of the domain."""
    xs = [np.empty(0) if x is None else x for x in points]
    ys = evaluate_curves(xs)
    pending = [np.arange(max(0, len(x) - 1)) for x in xs]
    for _ in range(_MAX_BISECTIONS):
        if not any(map(len, pending)):
            break
        middles = [x[left] / 2 + x[left + 1] / 2 for x, left in zip(xs, pending, strict=True)]
        for index, (middle, value) in enumerate(zip(middles, evaluate_curves(middles), strict=True)):
            x, y, left = xs[index], ys[index], pending[index]
            if len(left):
                is_divisible = (x[left] < middle) & (middle < x[left + 1])
                needs_split = is_divisible & _is_nonlinear(y[left], value, y[left + 1], training_outputs[index])
                xs[index] = np.insert(x, left[needs_split] + 1, middle[needs_split])
                ys[index] = np.insert(y, left[needs_split] + 1, value[needs_split])
                added = xs[index].searchsorted(middle[needs_split])
                pending[index] = np.sort(np.r_[added - 1, added])
            if len(xs[index]) > _MAX_POINTS:
                raise InputError(f"its curve needs more than {_MAX_POINTS:,} interpolation points")
    return list(zip(xs, ys, strict=True))


def _is_nonlinear(left: np.ndarray, middle: np.ndarray, right: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    centre, deviation = (outputs.mean(), outputs.std() or 1.0) if len(outputs) else (0.0, 1.0)
    with np.errstate(all="ignore"):
        nearest = np.fmin(abs(left - centre), abs(right - centre)) * ((left > centre) == (right > centre))
        tolerance = _TOLERANCE * deviation * np.maximum(1, nearest / deviation / 3) ** 3
        return (abs(middle - (left / 2 + right / 2)) > tolerance) | (np.isfinite(left) != np.isfinite(right))


def _make_column_transform(step: Any) -> Transform:
    """Return a function that applies `step` to columns of different lengths, with NaN where it is undefined."""
    min_input = np.finfo(np.float64).tiny if getattr(step, "method", None) == "box-cox" else -np.inf

    def transform(columns: list[np.ndarray]) -> list[np.ndarray]:
        table = np.full((max(1, *map(len, columns)), len(columns)), np.nan)
        for index, column in enumerate(columns):
            table[: len(column), index] = column
        valid = np.isfinite(table) & (table >= min_input)
        table[~valid] = 1.0
        with config_context(assume_finite=True):
            result = _apply_step(step, table)
        result = np.where(valid & np.isfinite(result), result, np.nan)
        return [result[: len(column), index] for index, column in enumerate(columns)]

    return transform


def _apply_step(step: Any, table: np.ndarray) -> np.ndarray:
    names = getattr(step, "feature_names_in_", None)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        result = step.transform(table.copy() if names is None else pd.DataFrame(table, columns=names))
    if np.shape(result) != table.shape:
        raise InputError("its function must give one value for each feature")
    return np.array(result, dtype=np.float64)


def _check_elementwise(step: Any, transform: Transform, columns: list[np.ndarray]) -> None:
    """Raise InputError if an output of `step` depends on other values in its row or column."""
    rng = np.random.default_rng(0)
    subsets = [rng.integers(len(column), size=_QUANTILE_COUNT // 2) for column in columns]
    subset_outputs = transform([column[subset] for column, subset in zip(columns, subsets, strict=True)])
    for output, subset, subset_output in zip(transform(columns), subsets, subset_outputs, strict=True):
        if not np.allclose(output[subset], subset_output, rtol=1e-9, atol=0, equal_nan=True):
            name = getattr(step.func, "__name__", step.func or "transform")
            raise InputError(f"its function {name!r} mixes features or rows; it must act on each value alone")
