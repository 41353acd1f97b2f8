"""Random scikit-learn pipelines with training data, drawn from a seed."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline

TRAINING_ROW_COUNT = 90


class CubeRootTransformer(pre.FunctionTransformer):
    def transform(self, X):
        return np.cbrt(X)


class NegatingSelector(SelectKBest):
    def transform(self, X):
        return -super().transform(X)


class UnchangedSelector(SelectKBest):
    pass


class ShiftingScaler(pre.StandardScaler):
    def transform(self, X, copy=None):
        return super().transform(X) + 1


class TemperedPipeline(Pipeline):
    def predict_proba(self, X):
        roots = np.sqrt(super().predict_proba(X))
        return roots / roots.sum(axis=1, keepdims=True)


STEP_FACTORIES = [
    pre.StandardScaler,
    lambda: pre.StandardScaler(copy=False),
    pre.RobustScaler,
    pre.MaxAbsScaler,
    pre.MinMaxScaler,
    lambda: pre.MinMaxScaler(clip=True),
    lambda: pre.Binarizer(threshold=0.5),
    lambda: pre.KBinsDiscretizer(4, encode="ordinal"),
    lambda: pre.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
    lambda: pre.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    pre.PowerTransformer,
    lambda: pre.QuantileTransformer(n_quantiles=20),
    lambda: pre.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
    lambda: pre.FunctionTransformer(np.arcsinh),
    lambda: pre.FunctionTransformer(np.square),
    lambda: pre.FunctionTransformer(np.nan_to_num),
    lambda: SimpleImputer(strategy="median"),
    lambda: PCA(2, whiten=True),
    lambda: make_column_transformer((pre.MinMaxScaler(), [1]), remainder="passthrough"),
    CubeRootTransformer,
    lambda: NegatingSelector(k=2),
    lambda: UnchangedSelector(k=2),
    ShiftingScaler,
]
CLASSIFIER_FACTORIES = [
    GaussianNB,
    BernoulliNB,
    MultinomialNB,
    lambda: CategoricalNB(min_categories=20),
    LogisticRegression,
    LinearDiscriminantAnalysis,
]


class Case(NamedTuple):
    pipeline: Pipeline
    training_rows: Any
    test_rows: Any  # the training rows and as many new ones
    expected: np.ndarray


def draw_rows(rng):
    labels = np.arange(2 * TRAINING_ROW_COUNT) % rng.integers(2, 4)
    rows = rng.normal(rng.normal(size=(3, 3))[labels]) * rng.choice([1, 3, 30], 3)
    rows = (abs(rows) if rng.random() < 0.5 else rows).round(rng.choice([0, 1, 6]))
    dtype = rng.choice(["float64", "float32", "int64", "int16"])
    if dtype.startswith("float") and rng.random() < 0.5:
        rows[rng.random(rows.shape) < 0.05] = np.nan
    rows = rows.astype(dtype)
    if rng.random() < 0.3:
        rows = pd.DataFrame(rows, columns=["a", "b", "c"]).astype({"b": rng.choice([dtype, "float32", "float64"])})
    return rows, labels


def draw_case(seed):
    """Draw until scikit-learn fits the pipeline and gives finite posteriors."""
    rng = np.random.default_rng(seed)
    rows, labels = draw_rows(rng)
    training_rows = rows[:TRAINING_ROW_COUNT]
    while True:
        steps = [rng.choice(STEP_FACTORIES)() for _ in range(rng.integers(4))]
        pipeline = make_pipeline(*steps, rng.choice(CLASSIFIER_FACTORIES)())
        if rng.random() < 0.03:
            pipeline = TemperedPipeline(pipeline.steps)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = pipeline.fit(training_rows.copy(), labels[:TRAINING_ROW_COUNT]).predict_proba(rows.copy())
        except ValueError, IndexError:
            continue
        if np.isfinite(expected).all():
            return Case(pipeline, training_rows, rows, expected)
