"""The contribution of one feature to each class's log posterior, for scikit-learn's naive Bayes classifiers."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB

from bm1gen.importers.features import AffineFeature, DiscreteFeature, Feature
from bm1gen.importers.pipeline import binarize_feature
from bm1gen.model.scales import Bins, Categories
from bm1gen.model.sensors import Count, Gaussian, Sensor

_MAX_CONSTANT_RANGE = 100.0  # nats between classes, in the constant that a count may add to the intercept
_UNSEEN_LOG_LIKELIHOOD = np.log(1e-12)  # equal in all classes, so uninformative; small, so samples avoid it


class LogTable(NamedTuple):
    """Log-likelihoods, shape (classes, codes)."""

    scale: Bins | Categories
    table: np.ndarray


class Contribution(NamedTuple):
    """A sensor, still unnamed, and what the feature adds to the intercept."""

    sensor: Sensor | LogTable
    constant: np.ndarray | float = 0.0


def get_log_prior(classifier: Any) -> np.ndarray:
    if isinstance(classifier, GaussianNB):
        return np.log(np.asarray(classifier.class_prior_, dtype=np.float64))
    if isinstance(classifier, ComplementNB):  # which ignores its prior
        return np.zeros(len(classifier.classes_))
    return np.asarray(classifier.class_log_prior_, dtype=np.float64)


def _convert_gaussian(classifier: Any, index: int, feature: Feature) -> Contribution:
    mean, variance = classifier.theta_[:, index].astype(float), classifier.var_[:, index].astype(float)
    if isinstance(feature, AffineFeature):
        return Contribution(Gaussian("", feature.invert(mean), np.sqrt(variance) / feature.slope, clip=feature.limits))
    squares = (feature.values - mean[:, None]) ** 2 / variance[:, None]
    return make_table_contribution(feature, -0.5 * (squares + np.log(2 * np.pi * variance[:, None])))


def _convert_bernoulli(classifier: Any, index: int, feature: Feature) -> Contribution:
    log_one = classifier.feature_log_prob_[:, index].astype(float).clip(max=0)
    log_zero = np.log(-np.expm1(log_one))
    if classifier.binarize is not None:
        feature = binarize_feature(feature, classifier.binarize)
    elif isinstance(feature, AffineFeature):
        counts = classifier.feature_count_[:, index]
        if feature.steps or (counts != np.rint(counts)).any():  # fractions, which BernoulliNB treats as weights
            contribution = _make_linear_contribution(feature, log_one - log_zero, _get_class_means(classifier, index))
            return Contribution(contribution.sensor, contribution.constant + log_zero)
        feature = feature.to_discrete(Categories((0, 1)), np.array([0.0, 1.0]))
    table = _multiply_outer(log_one, feature.values) + _multiply_outer(log_zero, 1 - feature.values)
    return make_table_contribution(feature, table)


def _convert_categorical(classifier: Any, index: int, feature: Feature) -> Contribution:
    logs = classifier.feature_log_prob_[index]
    count = logs.shape[1]
    if isinstance(feature, AffineFeature):  # CategoricalNB truncates, so category 2 is the interval [2, 3).
        bins = feature.discretize(np.arange(1.0, count + 1))
        assert isinstance(bins.scale, Bins)
        high = np.nextafter(bins.scale.cuts[-1], -np.inf) if bins.values[-1] == count else None
        low, high = float(feature.invert(0.0)), None if high is None else float(high)
        scale = msgspec.structs.replace(bins.scale, low=low, high=high)
        feature = feature.to_discrete(scale, bins.values)
    codes = np.trunc(feature.values)
    is_known = (codes >= 0) & (codes < count)
    table = np.where(is_known, logs[:, np.where(is_known, codes, 0).astype(int)], _UNSEEN_LOG_LIKELIHOOD)
    return make_table_contribution(feature, table)


def _convert_multinomial(classifier: Any, index: int, feature: Feature) -> Contribution:
    weight = classifier.feature_log_prob_[:, index].astype(float)
    if isinstance(feature, DiscreteFeature):
        return make_table_contribution(feature, _multiply_outer(weight, feature.values))
    return _make_linear_contribution(feature, weight, _get_class_means(classifier, index))


def _make_linear_contribution(feature: AffineFeature, weight: np.ndarray, rate: np.ndarray) -> Contribution:
    """Return the contribution `weight * feature`. `rate` is the feature's mean in each class."""
    min_reading = feature.limits[0] if feature.limits else 0.0
    constant = _multiply_outer(weight, np.array([feature.offset]))[:, 0]
    is_constant_small = not feature.offset or (feature.limits and np.ptp(constant) < _MAX_CONSTANT_RANGE)
    if feature.invert(0.0) >= 0 and min_reading >= 0 and is_constant_small:
        sensor = Count("", weight * feature.slope, feature.invert(rate).clip(min=0), clip=feature.limits)
        return Contribution(sensor, constant)
    # A Count has no negative readings. Equal-variance Gaussians also have linear log-odds, on any range.
    middle = rate.mean()
    sigma = max(middle, 1.0) / 4
    shift = (weight - weight.mean()) * sigma
    mean = feature.invert(middle + shift * sigma)
    sensor = Gaussian("", mean, np.array([sigma / feature.slope]), clip=feature.limits)
    return Contribution(sensor, middle * weight + shift**2 / 2)


def _get_class_means(classifier: Any, index: int) -> np.ndarray:
    rows = classifier.class_count_
    return classifier.feature_count_[:, index] / np.where(rows > 0, rows, 1)


def _multiply_outer(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the outer product of `weight` and `values`, with -inf * 0 = 0."""
    return np.where(values == 0, 0.0, weight[:, None]) * values


def make_table_contribution(feature: DiscreteFeature, logs: np.ndarray) -> Contribution:
    return Contribution(LogTable(feature.scale, np.where(np.isnan(feature.values), _UNSEEN_LOG_LIKELIHOOD, logs)))


FEATURE_CONVERTERS = {
    GaussianNB: _convert_gaussian,
    BernoulliNB: _convert_bernoulli,
    CategoricalNB: _convert_categorical,
    MultinomialNB: _convert_multinomial,
    ComplementNB: _convert_multinomial,
}
