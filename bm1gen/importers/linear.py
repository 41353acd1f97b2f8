"""Linear classifiers: a class's log posterior is a weighted sum of the features, as it is in naive Bayes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

from bm1gen.errors import InputError, add_error_context
from bm1gen.importers.features import AffineFeature, DiscreteFeature, Feature
from bm1gen.importers.naive_bayes import Contribution, make_table_contribution
from bm1gen.importers.pipeline import fold_steps, require_fitted
from bm1gen.model import sensors
from bm1gen.model.matrix import is_sparse
from bm1gen.model.scales import to_float_readings

LINEAR_CLASSIFIERS = (LogisticRegression, LogisticRegressionCV, LinearDiscriminantAnalysis)
_PROJECTIONS = (PCA, TruncatedSVD)
_DEFAULT_WORDS_PER_TEXT = 20


class ReadingStatistics(NamedTuple):
    """Statistics of one input's training readings."""

    mean: float
    sigma: float
    low: float
    high: float


def split_weights(steps: list[Any], classifier: Any) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Return the steps before any projection, and the rest as weights, shape (classes, features), and intercepts."""
    weights, intercepts = _get_logit_parameters(classifier)
    first = next((index for index, step in enumerate(steps) if type(step) in _PROJECTIONS), len(steps))
    for step in reversed(steps[first:]):
        matrix, offset = _to_affine(step)
        weights, intercepts = weights @ matrix, intercepts + weights @ offset
    return steps[:first], weights, intercepts


def get_class_prior(classifier: Any) -> np.ndarray:
    """Return LDA's class priors. Logistic regression records none, so its prior is uniform."""
    return np.asarray(getattr(classifier, "priors_", np.ones(len(classifier.classes_))), dtype=np.float64)


def _get_logit_parameters(classifier: Any) -> tuple[np.ndarray, np.ndarray]:
    coefficients = classifier.coef_.toarray() if hasattr(classifier.coef_, "toarray") else classifier.coef_
    weights = np.asarray(coefficients, dtype=np.float64)
    intercepts = np.broadcast_to(classifier.intercept_, len(weights)).astype(np.float64)
    scheme = getattr(classifier, "multi_class", None)
    if len(weights) == 1:
        first_class_factor = -1.0 if scheme == "multinomial" else 0.0
        return np.vstack([first_class_factor * weights, weights]), np.r_[first_class_factor * intercepts, intercepts]
    if scheme == "ovr" or getattr(classifier, "solver", None) == "liblinear":
        raise InputError("a one-vs-rest LogisticRegression is not a softmax; fit it with the lbfgs solver")
    return weights, intercepts


def _to_affine(step: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return `matrix` and `offset` such that `step` computes `matrix @ x + offset`."""
    require_fitted(step)
    if type(step) in _PROJECTIONS:
        matrix = np.asarray(step.components_, dtype=np.float64)
        if getattr(step, "whiten", False):
            deviations = np.sqrt(step.explained_variance_)
            matrix = matrix / deviations.clip(min=np.finfo(deviations.dtype).eps)[:, None]
        return matrix, -matrix @ getattr(step, "mean_", np.zeros(matrix.shape[1]))
    features = fold_steps([step], [AffineFeature(index) for index in range(step.n_features_in_)])
    affine_features = [f for f in features if isinstance(f, AffineFeature) and not f.limits and f.preparation is None]
    if len(affine_features) < len(features):
        name = type(step).__name__
        raise InputError(f"{name} follows a projection, where only scaling and selection can be folded in")
    matrix = np.zeros((len(affine_features), step.n_features_in_))
    for row, feature in enumerate(affine_features):
        matrix[row, feature.column] = feature.slope
    return matrix, np.array([feature.offset for feature in affine_features])


def make_linear_contributions(
    weights: np.ndarray,
    features: list[Feature],
    columns: Sequence[np.ndarray] | None,
    is_text: bool,
    every_feature: bool,
) -> list[tuple[Feature, Contribution]]:
    """Return each feature with its contribution. `columns` holds each feature's training readings.

    A feature with equal weights in all classes is omitted, unless `every_feature` is set.
    """
    feature_indices = np.flatnonzero(np.ptp(weights, axis=0)).tolist() or [0]
    all_statistics = _compute_statistics(columns, features) if columns is not None else [None] * len(features)
    if every_feature:
        feature_indices = range(len(features))
        all_statistics = _fill_zero_variances(all_statistics)
    contributions = []
    for index in feature_indices:
        feature, weight, statistics = features[index], weights[:, index], all_statistics[index]
        if isinstance(feature, DiscreteFeature):
            contributions.append((feature, make_table_contribution(feature, weight[:, None] * feature.values)))
        elif is_text:
            rate = statistics.mean if statistics else min(1, _DEFAULT_WORDS_PER_TEXT / len(features))
            count = sensors.Count("", weight * feature.slope, np.full(len(weight), rate), clip=feature.limits)
            contributions.append((feature, Contribution(count, weight * feature.offset)))
        else:
            contributions.append((feature, _make_linear_contribution(feature, weight, statistics)))
    return contributions


def _fill_zero_variances(all_statistics: Sequence[ReadingStatistics | None]) -> list[ReadingStatistics | None]:
    """Give each constant feature the median standard deviation of the others."""
    varying = [statistics for statistics in all_statistics if statistics and statistics.sigma]
    if not varying:
        return list(all_statistics)
    sigma = sorted(statistics.sigma for statistics in varying)[len(varying) // 2]
    low = min(statistics.low for statistics in varying)

    def widen(constant: ReadingStatistics) -> ReadingStatistics:
        new_low = max(constant.low - sigma, min(low, constant.low))
        return ReadingStatistics(constant.mean, sigma, new_low, constant.high + sigma)

    return [widen(statistics) if statistics and not statistics.sigma else statistics for statistics in all_statistics]


def _make_linear_contribution(
    feature: AffineFeature, weight: np.ndarray, statistics: ReadingStatistics | None
) -> Contribution:
    if statistics is None:
        if not feature.steps and not (feature.preparation and feature.preparation.x):
            raise InputError("it does not record the range of its features; give the training readings as X")
        statistics = ReadingStatistics(float(feature.invert(0.0)), 1 / feature.slope, -np.inf, np.inf)
    sigma = statistics.sigma or abs(statistics.mean) or 1.0
    # A centre near the mean keeps the intercepts small. A centre of 0 keeps sparse rows sparse.
    unit = 2.0 ** math.floor(math.log2(sigma / 4))
    unit = max(unit, 1) if statistics.low % 1 == statistics.high % 1 == 0 and sigma > 0.25 else unit
    centre = 0.0 if statistics.low == 0 or abs(statistics.mean) < sigma else unit * round(statistics.mean / unit)
    sensor = sensors.Linear("", weight * feature.slope, statistics.mean, sigma, centre, clip=feature.limits)
    return Contribution(sensor, weight * (feature.slope * centre + feature.offset))


def _compute_statistics(columns: Sequence[np.ndarray], features: list[Feature]) -> list[ReadingStatistics | None]:
    if is_sparse(columns):
        values = columns.csc_array.astype(np.float64)
        mean, mean_square = values.mean(axis=0), values.power(2).mean(axis=0)
        low, high = (extreme(axis=0).toarray().ravel() for extreme in (values.min, values.max))
        table = np.column_stack([mean, np.sqrt((mean_square - mean**2).clip(min=0)), low, high])
        return [ReadingStatistics(*row) if np.isfinite(row).all() else None for row in table.tolist()]
    statistics: list[ReadingStatistics | None] = []
    for column, feature in zip(columns, features, strict=True):
        with add_error_context("X"):
            x = drop_missing(column if isinstance(feature, AffineFeature) else column[:0])
        statistics.append(ReadingStatistics(*map(float, (x.mean(), x.std(), x.min(), x.max()))) if len(x) else None)
    return statistics


def drop_missing(readings: np.ndarray) -> np.ndarray:
    values = to_float_readings(readings)
    return values[~np.isnan(values)]
