"""A model from a fitted scikit-learn naive Bayes or linear classifier, alone or at the end of a pipeline."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
from scipy.special import softmax

from bm1gen.errors import InputError, add_error_context, format_list
from bm1gen.importers.curves import Knots, find_knots
from bm1gen.importers.features import AffineFeature, Feature, promote_dtypes
from bm1gen.importers.linear import (
    LINEAR_CLASSIFIERS,
    drop_missing,
    get_class_prior,
    make_linear_contributions,
    split_weights,
)
from bm1gen.importers.naive_bayes import FEATURE_CONVERTERS, Contribution, LogTable, get_log_prior
from bm1gen.importers.pipeline import flatten_pipeline, fold_steps, require_fitted
from bm1gen.importers.sklearn_verification import verify_estimator
from bm1gen.importers.text import split_text
from bm1gen.limits import LIMITS, check_limit
from bm1gen.model.matrix import Matrix, is_sparse
from bm1gen.model.model import Model, fold_into_prior
from bm1gen.model.preparation import ColumnReader, Preparation
from bm1gen.model.readings import ReadingsLike
from bm1gen.model.scales import Levels
from bm1gen.model.sensors import Linear as LinearSensor
from bm1gen.model.sensors import Sensor, Table

_MAX_LOG_LIKELIHOOD = 300.0  # exp() of this magnitude is well within the range of a float


def from_sklearn(estimator: object, X: ReadingsLike | None = None, *, every_feature: bool = False) -> Model:
    """Return the model whose posterior on raw readings equals `estimator.predict_proba`.

    Training readings `X`, where given, set the ranges that the hardware's inputs cover. A linear classifier's feature
    that has no weight gets a sensor only with `every_feature`, which reserves an input for retraining.
    The model is compared with the estimator on `X` and on probe rows, and refused if they differ.
    """
    model = _build_model(estimator, X, every_feature)
    verify_estimator(estimator, model, X, _build_model)
    return model


def _build_model(estimator: object, X: ReadingsLike | None, every_feature: bool = False) -> Model:
    model = _fold_estimator(estimator, X, every_feature, {})
    knots = find_knots(model, X)
    return _fold_estimator(estimator, X, every_feature, knots) if knots else model


def _fold_estimator(estimator: object, X: ReadingsLike | None, every_feature: bool, knots: Knots) -> Model:
    *steps, classifier = flatten_pipeline(estimator) or [estimator]
    classifier_name = _describe_estimator(classifier)
    if type(classifier) not in (*FEATURE_CONVERTERS, *LINEAR_CLASSIFIERS):
        kinds = ", ".join(kind.__name__ for kind in (*FEATURE_CONVERTERS, *LINEAR_CLASSIFIERS))
        raise InputError(f"expected a fitted {kinds} or a Pipeline that ends in one, not {classifier_name}")
    require_fitted(classifier)
    text, words, steps = split_text(steps, X)
    inputs = words or _get_input_names([*steps, classifier], X)
    if text is not None and X is not None:
        with add_error_context("X"):
            X = text.vectorize(X, words)
    weights = intercepts = None
    if type(classifier) in LINEAR_CLASSIFIERS:
        steps, weights, intercepts = split_weights(steps, classifier)
    features = promote_dtypes(fold_steps(steps, _make_raw_features(inputs, X, knots)))
    if len(features) != (expected := classifier.n_features_in_ if weights is None else weights.shape[1]):
        raise InputError(
            f"the steps give {len(features)} features, but {classifier_name} was fitted on "
            f"{expected}; fit the pipeline as a whole"
        )
    check_limit("sensors", len({feature.column for feature in features}))
    with add_error_context(format_list(map(_describe_estimator, steps))):
        preparations = _collect_preparations(features, inputs)

    def read_columns(required_inputs: list[str]) -> Sequence[np.ndarray] | None:
        with add_error_context("X"):
            return None if X is None else ColumnReader(inputs, required_inputs, None, preparations).columns(X)

    with add_error_context(classifier_name), np.errstate(divide="ignore", invalid="ignore"):
        if weights is not None and intercepts is not None:
            columns = read_columns([inputs[feature.column] for feature in features])
            prior = get_class_prior(classifier)
            contributions = make_linear_contributions(weights, features, columns, text is not None, every_feature)
            parts, intercept = _merge_contributions(contributions, intercepts - np.log(np.where(prior > 0, prior, 1)))
        else:
            _check_smoothed(classifier)
            convert = FEATURE_CONVERTERS[type(classifier)]
            contributions = [(feature, convert(classifier, index, feature)) for index, feature in enumerate(features)]
            prior = softmax(get_log_prior(classifier))
            parts, intercept = _merge_contributions(contributions, np.zeros(len(prior)))
        sensors = _name_sensors(parts, inputs)
        if (columns := read_columns([sensor.column or sensor.name for sensor in sensors])) is not None:
            sensors = _with_spans(sensors, columns)
        if np.ptp(intercept):
            index = min(range(len(sensors)), key=lambda index: _estimate_table_size(sensors[index]))
            sensors[index] = msgspec.structs.replace(sensors[index], intercept=intercept - intercept.max())
            fold_into_prior(prior, intercept)  # refuses an intercept that a static design cannot hold
        preprocessing: dict[str, Any] = {"inputs": inputs, "text": text, "preparations": preparations}
        return Model(tuple(classifier.classes_), tuple(sensors), prior, name="classifier", **preprocessing)


def _estimate_table_size(sensor: Sensor) -> float:
    """Return a sort key: the range in nats of the table that `sensor` needs to hold a sequential model's intercept.

    Linear sensors rank first, because a design flags the step at which their reading, and so the intercept, is missing.
    """
    return float(np.ptp(sensor.weight)) * sensor.sigma if isinstance(sensor, LinearSensor) else np.inf


def _collect_preparations(features: list[Feature], inputs: tuple[str, ...]) -> tuple[Preparation, ...]:
    by_input: dict[str, Preparation | None] = {}
    for feature in features:
        if by_input.setdefault(name := inputs[feature.column], feature.preparation) != feature.preparation:
            raise InputError(f"column {name!r} is transformed or imputed in two ways; use a copy for each")
    return tuple(msgspec.structs.replace(step, name=name) for name, step in by_input.items() if step is not None)


def _describe_estimator(estimator: object) -> str:
    return f"the class {estimator.__name__}" if isinstance(estimator, type) else type(estimator).__name__


def _get_input_names(steps: list[Any], X: object) -> tuple[str, ...]:
    first_step = next(step for step in steps if hasattr(step, "n_features_in_"))
    names = getattr(first_step, "feature_names_in_", getattr(X, "columns", ()))
    if len(names) == first_step.n_features_in_ and all(isinstance(name, str) for name in names):
        return tuple(map(str, names))
    return tuple(f"x{index}" for index in range(first_step.n_features_in_))


def _make_raw_features(inputs: tuple[str, ...], X: Any, knots: Knots) -> list[Feature]:
    """Return an identity feature for each input. In a frame of mixed dtypes, mark those wider than float32."""
    dtypes = {str(name): dtype for name, dtype in X.dtypes.items()} if hasattr(X, "iloc") and X.ndim == 2 else {}
    float32_inputs = {name for name, d in dtypes.items() if isinstance(d, np.dtype) and np.can_cast(d, np.float32)}
    has_mixed_dtypes = any(dtypes[name] == np.float32 for name in float32_inputs) and dtypes.keys() >= set(inputs)
    columns = cache(lambda: ColumnReader(inputs, inputs, None, ()).columns(X))

    def get_training_readings(index: int) -> np.ndarray:
        return drop_missing(columns()[index])

    return [
        AffineFeature(
            index,
            is_float64=has_mixed_dtypes and name not in float32_inputs,
            get_training_readings=None if X is None else partial(get_training_readings, index),
            knots=knots.get(name, ()),
        )
        for index, name in enumerate(inputs)
    ]


def _check_smoothed(classifier: Any) -> None:
    if hasattr(classifier, "var_"):
        if not (classifier.var_ > 0).all():
            raise InputError("a feature has no variance in some class; fit with var_smoothing above 0")
    elif not all((logs < np.inf).all() for logs in classifier.feature_log_prob_):
        raise InputError("some of its probabilities are undefined; fit with alpha above 0")


def _merge_contributions(
    contributions: list[tuple[Feature, Contribution]], intercept: np.ndarray
) -> tuple[list[tuple[int, Any]], np.ndarray]:
    """Return each sensor with its column, and `intercept` plus all constants. One-hot tables are merged."""
    parts: dict[tuple[int, int], Sensor | LogTable] = {}
    for feature, (sensor, constant) in contributions:
        intercept = intercept + constant
        key = feature.column, id(sensor.scale if isinstance(sensor, LogTable) else sensor)
        previous = parts.get(key)
        if isinstance(sensor, LogTable) and isinstance(previous, LogTable):
            sensor = LogTable(sensor.scale, previous.table + sensor.table)
        parts[key] = sensor
    return [(column, sensor) for (column, _), sensor in parts.items()], intercept


def _name_sensors(parts: list[tuple[int, Any]], inputs: tuple[str, ...]) -> list[Sensor]:
    sensors: list[Sensor] = []
    use_counts: Counter[int] = Counter()
    clips: dict[int, set[object]] = {}
    for column, part in parts:
        clips.setdefault(column, set()).add(getattr(part, "clip", None))
    for column, part in parts:
        if len(clips[column]) > 1 and getattr(part, "clip", None):
            # An input has only one clip, so this sensor clamps through the finest levels that span its own.
            (low, high), count = part.clip, LIMITS["levels"] - 1
            part = msgspec.structs.replace(part, clip=None, scale=Levels(low, (high - low) / (count - 1), count))
        use_counts[column] += 1
        is_reused = use_counts[column] > 1
        name = f"{inputs[column]} ({use_counts[column]})" if is_reused else inputs[column]
        sensor = _make_table(name, part) if isinstance(part, LogTable) else part
        sensors.append(msgspec.structs.replace(sensor, name=name, column=inputs[column] if is_reused else None))
    return sensors


def _make_table(name: str, logs: LogTable) -> Table:
    """Return a Table, with each reading's likelihoods rescaled so that their maximum is within a float's range."""
    max_logs = logs.table.max(axis=0)
    excess = np.where(np.isfinite(max_logs), max_logs - max_logs.clip(-_MAX_LOG_LIKELIHOOD, _MAX_LOG_LIKELIHOOD), 0.0)
    return Table.from_logs(name, logs.table - excess, scale=logs.scale)


def _with_spans(sensors: list[Sensor], columns: Sequence[np.ndarray]) -> list[Sensor]:
    if is_sparse(columns):  # densify only the extremes; the matrix may be huge
        columns = Matrix(columns.compute_sparse_extrema())
    result = []
    with add_error_context("X"):
        for sensor, column in zip(sensors, columns, strict=True):
            if sensor.scale is None and len(readings := drop_missing(column)):
                sensor = msgspec.structs.replace(sensor, span=(float(readings.min()), float(readings.max())))
            result.append(sensor)
    return result
