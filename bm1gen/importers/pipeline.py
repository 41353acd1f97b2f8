"""Folding a pipeline's per-feature steps into functions of the raw readings."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import sklearn
from numpy.typing import ArrayLike
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing  # documented, in spite of its name
from sklearn.utils.validation import check_is_fitted

from bm1gen.errors import InputError, add_error_context, format_list
from bm1gen.importers.curves import fold_nonlinear_step
from bm1gen.importers.features import DiscreteFeature, Feature, promote_dtypes
from bm1gen.model.preparation import Preparation
from bm1gen.model.scales import Categories

# From 1.8 on, StandardScaler casts its parameters to the dtype of the readings.
_STANDARD_SCALER_CASTS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 8)


def flatten_pipeline(estimator: Any) -> list[Any]:
    """Return the steps of `estimator` in order, without passthrough steps."""
    if isinstance(estimator, Pipeline):
        return [step for _, part in estimator.steps for step in flatten_pipeline(part)]
    if hasattr(estimator, "best_estimator_"):
        return flatten_pipeline(estimator.best_estimator_)
    return [] if estimator is None or (isinstance(estimator, str) and estimator == "passthrough") else [estimator]


def require_fitted(step: Any) -> None:
    try:
        check_is_fitted(step)
    except NotFittedError:
        raise InputError(f"this {type(step).__name__} is not fitted; call fit first") from None


def fold_steps(steps: list[Any], features: list[Feature]) -> list[Feature]:
    """Return `features` as transformed by `steps`."""
    for step in steps:
        if _is_identity(step):
            continue
        # Match the exact type, since a subclass may override `transform`. Curves are tabulated from `transform` itself.
        step_type = FunctionTransformer if isinstance(step, FunctionTransformer) else type(step)
        fold_step = _fold_selector if isinstance(step, SelectorMixin) else _FOLD_FUNCTIONS.get(step_type)
        if fold_step is None:
            raise _make_unsupported_error(type(step).__name__)
        require_fitted(step)
        with add_error_context(type(step).__name__):
            features = fold_step(step, features if fold_step is _fold_column_transformer else promote_dtypes(features))
    return features


def _is_identity(step: Any) -> bool:
    return getattr(type(step), "transform", None) is FunctionTransformer.transform and step.func is None


def _make_unsupported_error(name: str) -> InputError:
    return InputError(
        f"{name} cannot be folded into the hardware, which takes steps that scale, map, impute, bin, encode or select "
        f"each feature alone ({format_list(step_type.__name__ for step_type in _FOLD_FUNCTIONS)}, feature selection), "
        "a text vectorizer at the start, and PCA before a linear classifier. "
        f"Remove it, or pass the steps after it and apply {name} to the readings yourself"
    )


def _fold_selector(step: Any, features: list[Feature]) -> list[Feature]:
    return [features[index] for index in step.get_support(indices=True)]


def _fold_imputer(step: Any, features: list[Feature]) -> list[Feature]:
    if step.add_indicator:
        raise InputError("add_indicator makes a second feature of a reading, which cannot be folded in")
    if not pd.isna(step.missing_values):
        raise InputError(f"it takes {step.missing_values!r} for missing; write NaN in the readings instead")
    # It drops a column that was empty in training.
    return [_set_fill_value(*pair) for pair in zip(features, step.statistics_, strict=True) if not pd.isna(pair[1])]


def _set_fill_value(feature: Feature, value: Any) -> Feature:
    """Return `feature` with the raw fill value that makes a missing reading evaluate to `value`."""
    preparation = feature.preparation or Preparation("")
    if preparation.fill is not None:
        return feature
    if isinstance(feature, DiscreteFeature):
        if not (codes := np.flatnonzero(feature.values == value)).size:
            raise InputError(f"it fills a coded column with {value!r}, which is not a code; impute before encoding")
        fill = feature.scale.values[codes[0]]
    else:
        fill = float(feature.invert(value)) if feature.steps else value
        if feature.limits and not feature.limits[0] <= fill <= feature.limits[1]:
            column = feature.column
            raise InputError(f"it fills column {column} with {value!r}, outside its clip; impute before scaling")
    return replace(feature, preparation=msgspec.structs.replace(preparation, fill=fill))


def _fold_column_transformer(step: Any, features: list[Feature]) -> list[Feature]:
    positions = pd.DataFrame([range(len(features))], columns=getattr(step, "feature_names_in_", None))
    result = []
    for name, part, columns in step.transformers_:
        column_indices = [] if isinstance(part, str) and part == "drop" else _safe_indexing(positions, columns, axis=1)
        if np.size(column_indices):
            outputs = fold_steps(flatten_pipeline(part), [features[index] for index in np.ravel(column_indices)])
            weight = (step.transformer_weights or {}).get(name, 1)
            if weight <= 0:
                raise InputError(f"the weight of {name!r} must be above 0, not {weight}")
            result += outputs if weight == 1 else [f.apply_affine(lambda x, w=weight: x * w, weight) for f in outputs]
    return result


def _fold_scaler(features: list[Feature], centres: Any, scales: Any, cast_operands: bool = False) -> list[Feature]:
    """Fold `(x - centre) / scale`. Scalers work in place, so each result is rounded to the dtype of `x`."""

    def divide(x: np.ndarray, centre: ArrayLike, scale: ArrayLike) -> np.ndarray:
        if cast_operands:
            centre, scale = _cast_like(x, centre), _cast_like(x, scale)
        return _cast_like(x, _cast_like(x, x - centre) / scale)

    centres = np.zeros(len(features)) if centres is None else centres
    scales = np.ones(len(features)) if scales is None else scales
    return [
        feature.apply_affine(partial(divide, centre=centre, scale=scale), 1 / float(scale))
        for feature, centre, scale in zip(features, centres, scales, strict=True)
    ]


def _cast_like(x: np.ndarray, value: ArrayLike) -> np.ndarray:
    return np.asarray(value, np.float32 if x.dtype == np.float32 else np.float64)


def _fold_max_abs(step: Any, features: list[Feature]) -> list[Feature]:
    scaled = _fold_scaler(features, None, step.scale_)
    return [feature.clip_to_range(-1, 1) for feature in scaled] if getattr(step, "clip", False) else scaled


def _fold_min_max(step: Any, features: list[Feature]) -> list[Feature]:
    def rescale(x: np.ndarray, scale: float, low: float) -> np.ndarray:
        return _cast_like(x, _cast_like(x, x * scale) + low)

    scaled = [
        feature.apply_affine(partial(rescale, scale=scale, low=low), float(scale))
        for feature, scale, low in zip(features, step.scale_, step.min_, strict=True)
    ]
    return [feature.clip_to_range(*step.feature_range) if step.clip else feature for feature in scaled]


def binarize_feature(feature: Feature, threshold: float) -> DiscreteFeature:
    """Return `feature > threshold`. NumPy rounds a Python threshold to float32 to compare it with a float32."""
    with np.errstate(over="ignore"):
        rounded = np.result_type(np.float32, threshold).type(threshold)
    return feature.discretize(*(np.array([np.nextafter(float(edge), np.inf)]) for edge in (threshold, rounded)))


def _fold_discretizer(step: Any, features: list[Feature]) -> list[Feature]:
    result: list[Feature] = []
    for feature, edges in zip(features, step.bin_edges_, strict=True):
        feature = feature if step.dtype is None else feature.cast(step.dtype)
        bins = feature.discretize(np.asarray(edges[1:-1], dtype=np.float64))
        if step.encode == "ordinal":
            result.append(bins)
        else:
            for index in range(len(edges) - 1):
                result.append(replace(bins, values=np.where(np.isnan(bins.values), np.nan, bins.values == index)))
    return result


def _fold_encoder(step: Any, features: list[Feature]) -> list[Feature]:
    """Run the encoder on every category, so that infrequent and dropped ones need no special cases."""
    sources = [_to_categorical(*pair) for pair in zip(features, step.categories_, strict=True)]
    known = [np.isin(source.values, names) for source, names in zip(sources, step.categories_, strict=True)]
    if step.handle_unknown != "error":
        known = [~pd.isna(source.values) for source in sources]
    length = max(len(source.values) for source in sources)
    columns = zip(sources, known, step.categories_, strict=True)
    values = [np.resize(np.where(valid, source.values, names[0]), length) for source, valid, names in columns]
    probe = pd.DataFrame(dict(enumerate(values)))
    names = getattr(step, "feature_names_in_", None)
    encoded = step.transform(probe.to_numpy() if names is None else probe.set_axis(names, axis=1))
    is_float64 = not np.can_cast(step.dtype, np.float32)
    outputs = iter(np.asarray(encoded.toarray() if hasattr(encoded, "toarray") else encoded, np.float64).T)
    return [
        replace(source, values=np.where(valid, next(outputs)[: len(valid)], np.nan), is_float64=is_float64)
        for index, (source, valid) in enumerate(zip(sources, known, strict=True))
        for _ in range(_count_encoded_columns(step, index))
    ]


def _to_categorical(feature: Feature, categories: np.ndarray) -> DiscreteFeature:
    if isinstance(feature, DiscreteFeature):
        return feature
    if feature.steps:
        raise InputError("it follows a scaler; encode the raw readings")
    if pd.isna(categories).any():
        raise InputError(
            f"a missing value is a category of column {feature.column}, but the hardware skips one; "
            'give that category a name, with a SimpleImputer or X.fillna("unknown")'
        )
    return feature.to_discrete(Categories(tuple(categories)), categories)


def _count_encoded_columns(step: Any, index: int) -> int:
    if isinstance(step, preprocessing.OrdinalEncoder):
        return 1
    infrequent = step.infrequent_categories_[index] if hasattr(step, "infrequent_categories_") else None
    dropped = step.drop_idx_ is not None and step.drop_idx_[index] is not None
    return len(step.categories_[index]) - (0 if infrequent is None else len(infrequent) - 1) - dropped


_FOLD_FUNCTIONS: dict[type, Callable[..., list[Feature]]] = {
    preprocessing.StandardScaler: lambda step, features: _fold_scaler(
        features, step.mean_ if step.with_mean else None, step.scale_, _STANDARD_SCALER_CASTS
    ),
    preprocessing.RobustScaler: lambda step, features: _fold_scaler(features, step.center_, step.scale_),
    preprocessing.MinMaxScaler: _fold_min_max,
    preprocessing.MaxAbsScaler: _fold_max_abs,
    preprocessing.Binarizer: lambda step, features: [binarize_feature(f, step.threshold) for f in features],
    preprocessing.KBinsDiscretizer: _fold_discretizer,
    preprocessing.OrdinalEncoder: _fold_encoder,
    preprocessing.OneHotEncoder: _fold_encoder,
    preprocessing.PowerTransformer: fold_nonlinear_step,
    preprocessing.QuantileTransformer: fold_nonlinear_step,
    FunctionTransformer: fold_nonlinear_step,
    SimpleImputer: _fold_imputer,
    ColumnTransformer: _fold_column_transformer,
}
