"""Fitting a map of each sensor's reading over a grid, from a survey."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from bm1gen.data.columns import Survey, require_features
from bm1gen.errors import InputError, add_error_context
from bm1gen.importers.fitting import FOLD_COUNT, estimate_min_sigma, make_rounded_gaussian
from bm1gen.limits import check_limit
from bm1gen.model.grid import Grid
from bm1gen.model.model import Model
from bm1gen.model.motion import Motion
from bm1gen.model.scales import Levels
from bm1gen.model.sensors import Gaussian
from bm1gen.report import track_progress

JUMP = 1e-4
_MIN_POSITIONS = 2 * FOLD_COUNT
_PATCHES_PER_SIDE = 20  # a survey with more positions than patches is pooled into the patches
_OUTLIER_SIGMAS = 5
_MAD_TO_SIGMA = 1.4826  # sigma / median absolute deviation, for a normal distribution
_MIN_MEDIAN_COUNT = 3
_MIN_OUTLIER_FRACTION, _MAX_OUTLIER_FRACTION = 0.01, 0.5
_MAX_VALIDATION_ENTRIES = 1 << 23


class MapFit(NamedTuple):
    """`error` is the mean position error of a single fix, with maps that were fitted without that position."""

    model: Model
    position_count: int
    error: float
    baseline_error: float  # of always predicting the survey's centroid
    outlier_count: int  # the number of outlier readings
    left_out: dict[str, str]  # the reason for each unused column


class _SensorMaps(NamedTuple):
    sensor: Gaussian
    by_fold: list[np.ndarray]
    outlier_count: int


def fit_map(survey: Survey, shape: tuple[int, int], drift: float | None = None, name: str = "map") -> MapFit:
    """Fit a model whose grid of size `shape` spans `survey`. With `drift`, it tracks a moving target."""
    positions = survey.positions
    if (count := len(np.unique(positions, axis=0))) < _MIN_POSITIONS:
        raise InputError(f"a map needs readings at {_MIN_POSITIONS} places or more, not {count}")
    low, extent = positions.min(axis=0), np.ptp(positions, axis=0)
    if min(shape) < 2 or not extent.all():
        raise InputError("a map needs two or more points a side, and places that differ in both x and y")
    _check_position_outliers(positions)
    x, y = (Levels(first, span / (size - 1), size) for first, span, size in zip(low, extent, shape, strict=True))
    grid = Grid(x, y)
    motion = None if drift is None else Motion(drift, JUMP)
    check_limit("pairs of hypothesis and sensor", len(grid) * len(survey.readings))

    pooled = positions
    if count > _PATCHES_PER_SIDE**2:
        pooled = np.minimum((positions - low) / extent * _PATCHES_PER_SIDE, _PATCHES_PER_SIDE - 1) // 1
    patches = np.unique(pooled, axis=0, return_inverse=True)[1].ravel()
    folds = np.random.default_rng(0).permutation(patches.max() + 1)[patches] % FOLD_COUNT
    unit_positions, unit_points = (positions - low) / extent.max(), (grid.points - low) / extent.max()
    scaled = pd.DataFrame(unit_positions, columns=pd.Index(["x", "y"])).assign(patch=patches, fold=folds)
    dense = {name: column for name, column in survey.readings.items() if _has_coverage(scaled.loc[~np.isnan(column)])}
    left_out = survey.left_out | {name: "too sparse" for name in survey.readings if name not in dense}
    require_features(dense, left_out)
    maps = []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # an uninformative fit ends at a bound
        for column, readings in track_progress(dense.items(), "mapping", "sensor"):
            with add_error_context(f"column {column!r}"):
                maps.append(_fit_sensor_maps(column, scaled.assign(reading=readings).dropna(), unit_points))
    model = Model(grid, tuple(fit.sensor for fit in maps), name=name, motion=motion)
    baseline = np.hypot(*(positions - positions.mean(axis=0)).T).mean()
    error = _compute_held_out_error(survey, grid, maps, folds)
    return MapFit(model, count, error, float(baseline), sum(fit.outlier_count for fit in maps), left_out)


def _has_coverage(rows: pd.DataFrame) -> bool:
    """Return whether a sensor's `rows` cover enough patches to fit its map and to cross-validate it."""
    return len(set(rows["patch"])) >= _MIN_POSITIONS and len(set(rows["fold"])) >= 2


def _check_position_outliers(positions: np.ndarray) -> None:
    """Reject a position far from all others, which would expand the grid until the rest fell into a cell or two."""
    distinct = np.unique(positions, axis=0)
    low, high = np.quantile(distinct, [0.1, 0.9], axis=0)
    excess = np.maximum(low - distinct, distinct - high).max(axis=1)
    if excess.max() > 3 * (high - low).max():
        raise InputError(f"the place {tuple(distinct[excess.argmax()].tolist())} is far from all others; correct it")


def _fit_sensor_maps(name: str, rows: Any, points: np.ndarray) -> _SensorMaps:
    inliers = rows[~_find_outliers(rows, points)]
    min_sigma = estimate_min_sigma(inliers.reading.to_numpy())
    regressor = _fit_regressor(inliers, "mean")
    expected, by_fold = _predict_held_out(regressor, inliers, "mean", points)
    sigma = max(float(np.sqrt(np.mean((inliers.reading - expected) ** 2))), min_sigma)
    outliers = float(np.clip(round(1 - len(inliers) / len(rows), 3), _MIN_OUTLIER_FRACTION, _MAX_OUTLIER_FRACTION))
    sensor = make_rounded_gaussian(name, regressor.predict(points), np.array([sigma]), outliers=outliers)
    return _SensorMaps(sensor, by_fold, len(rows) - len(inliers))


def _find_outliers(rows: Any, points: np.ndarray) -> Any:
    """Return a mask of the readings far from their patch's median or, in a small patch, from a held-out map."""
    low, high = rows.reading.quantile([0.1, 0.9])
    if low == high:  # nearly constant, so the deviating readings carry all of its information
        return rows.reading.isna()
    clamped = rows.assign(reading=rows.reading.clip(low, high))
    residuals = rows.reading - _predict_held_out(_fit_regressor(clamped, "median"), clamped, "median", points)[0]
    sigma = max(float(np.median(abs(residuals))) * _MAD_TO_SIGMA, estimate_min_sigma(clamped.reading.to_numpy()))
    max_residual = _OUTLIER_SIGMAS * sigma
    patch_readings = rows.groupby("patch").reading
    # A real peak, such as that beside a beacon, also has a large residual, but below twice the readings' range.
    is_far_from_map = abs(residuals) > max(max_residual, 2 * (high - low))
    is_far_from_median = abs(rows.reading - patch_readings.transform("median")) > max_residual
    return is_far_from_map.where(patch_readings.transform("size") < _MIN_MEDIAN_COUNT, is_far_from_median)


def _fit_regressor(rows: Any, average: str, kernel: Any = None) -> Any:
    """Fit a Gaussian process to each patch's `average`. A given `kernel` is not optimized."""
    pooled = rows.groupby("patch").agg({"x": "mean", "y": "mean", "reading": average})
    initial_kernel = ConstantKernel(1, (1e-3, 1e3)) * Matern(0.3, (0.02, 10), nu=1.5) + WhiteKernel(0.1, (1e-6, 10))
    settings: dict[str, Any] = {} if kernel is None else {"optimizer": None}
    regressor = GaussianProcessRegressor(kernel or initial_kernel, normalize_y=True, **settings)
    return regressor.fit(pooled[["x", "y"]].to_numpy(), pooled.reading.to_numpy())


def _predict_held_out(
    regressor: Any, rows: Any, average: str, points: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each row's reading as predicted from the other folds, and each fold's map at `points`."""
    expected, maps = np.empty(len(rows)), []
    for fold in range(FOLD_COUNT):
        is_held_out = (rows.fold == fold).to_numpy()
        fold_regressor = _fit_regressor(rows[~is_held_out], average, regressor.kernel_)
        if is_held_out.any():
            expected[is_held_out] = fold_regressor.predict(rows[["x", "y"]].to_numpy()[is_held_out])
        maps.append(fold_regressor.predict(points))
    return expected, maps


def _compute_held_out_error(survey: Survey, grid: Grid, maps: list[_SensorMaps], folds: np.ndarray) -> float:
    is_validated = np.arange(len(folds)) % (1 + len(folds) * len(grid) // _MAX_VALIDATION_ENTRIES) == 0
    errors = []
    for fold in range(FOLD_COUNT):
        rows = is_validated & (folds == fold)
        model = Model(grid, tuple(replace(fit.sensor, mean=fit.by_fold[fold]) for fit in maps))
        proba = model.predict_proba({name: column[rows] for name, column in survey.readings.items()})
        errors.append(np.hypot(*(grid.mean(proba) - survey.positions[rows]).T))
    return float(np.concatenate(errors).mean())
