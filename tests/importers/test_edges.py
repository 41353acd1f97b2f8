"""An imported model matches scikit-learn where rounding decides: on a bin edge, beyond a clip, and near zero."""

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline as chain

import bm1gen

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn", "ignore::FutureWarning:sklearn")


def make_binning_steps(*steps, **keys):
    return chain(*steps, pre.KBinsDiscretizer(5, encode="ordinal", **keys), CategoricalNB(min_categories=5))


PIPELINES = {
    "threshold": lambda: BernoulliNB(binarize=0.3),
    "float64 threshold": lambda: BernoulliNB(binarize=np.float64(0.3)),
    "scaled threshold": lambda: chain(pre.MaxAbsScaler(), pre.Binarizer(threshold=0.3), BernoulliNB()),
    "bins": make_binning_steps,
    "standard": lambda: make_binning_steps(pre.StandardScaler()),
    "robust": lambda: make_binning_steps(pre.RobustScaler()),
    "clipped": lambda: make_binning_steps(pre.MinMaxScaler((0.1, 0.7), clip=True), strategy="uniform"),
    "narrowed": lambda: make_binning_steps(pre.StandardScaler(), dtype=np.float32),
    "widened": lambda: make_binning_steps(pre.StandardScaler(), dtype=np.float64),
    "truncated": lambda: chain(pre.MinMaxScaler((1, 6)), CategoricalNB(min_categories=9)),
}


def save_and_reload(model, directory):
    bm1gen.save(model, directory / "model.toml")
    return bm1gen.load(directory / "model.toml")


def make_readings_near_cuts(cuts, dtype):
    centres = np.array(cuts, dtype)
    return np.concatenate([centres + steps * np.spacing(centres) for steps in range(-4, 5)])[:, None]


@pytest.mark.parametrize("kind", PIPELINES)
@pytest.mark.parametrize("trained_on", [np.float32, np.float64])
def test_bin_edges_match_estimator(kind, trained_on, tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(4):
        X = (rng.integers(-9, 20, (60, 1)) / 10).astype(trained_on)
        estimator = PIPELINES[kind]().fit(X, (X[:, 0] + rng.normal(0, 0.3, 60)).round())
        model = save_and_reload(bm1gen.from_sklearn(estimator), tmp_path)
        cuts = [cut for cut in model.sensors[0].scale.cuts if cut <= X.max()]
        for dtype in (np.float32, np.float64):
            near = np.vstack([make_readings_near_cuts(cuts, dtype), X.astype(dtype)])
            np.testing.assert_allclose(model.predict_proba(near), estimator.predict_proba(near), atol=1e-6)


def test_stored_design_distinguishes_float32_from_float64(tmp_path):
    X = np.float32([[0.1], [0.3], [0.3], [0.4], [0.5], [0.6]])
    estimator = BernoulliNB(binarize=0.3).fit(X, [0, 0, 0, 1, 1, 1])
    design = bm1gen.load_design(bm1gen.compile(estimator, X, engine="log").write(tmp_path / "design"))
    for single in (X, list(X), pd.DataFrame(X), np.ma.array(X)):
        assert design.predict(single).tolist() == [0, 0, 0, 1, 1, 1]
    assert design.predict(X.astype(float)).tolist() == [0, 1, 1, 1, 1, 1]  # float32's 0.3 is 0.30000001


@pytest.mark.parametrize("apart", [False, True])
def test_mixed_float32_and_float64_columns(apart):
    X = pd.DataFrame({"a": np.float32([0.1, 0.3, 0.3, 0.4, 0.5, 0.6]), "b": [0, 1, 0, 1, 0, 1]})
    first = make_column_transformer((pre.Binarizer(threshold=0.3), ["a"]), remainder="passthrough")
    estimator = chain(first if apart else None, BernoulliNB(binarize=0.3)).fit(X, [0, 0, 0, 1, 1, 1])
    np.testing.assert_allclose(bm1gen.from_sklearn(estimator, X).predict_proba(X), estimator.predict_proba(X))


def test_underflowing_likelihoods_keep_their_ratio(tmp_path):
    X, y = np.array([[0, 0, 0]] * 3 + [[1, 1, 1]] * 3), [0, 0, 0, 1, 1, 1]
    estimator = chain(pre.OrdinalEncoder(), GaussianNB(var_smoothing=1e-4)).fit(X, y)
    rows = [[0, 0, 1], [1, 0, 1]]
    model = save_and_reload(bm1gen.from_sklearn(estimator), tmp_path)
    np.testing.assert_allclose(model.predict_log_proba(rows), estimator.predict_log_proba(rows))
    design = bm1gen.load_design(bm1gen.compile(model, engine="log").write(tmp_path / "design"))
    np.testing.assert_allclose(design.model.predict_log_proba(rows), estimator.predict_log_proba(rows))
    assert "impossible" not in design.run(rows).status


@pytest.mark.parametrize("classifier", [GaussianNB(var_smoothing=1e-12), MultinomialNB()])
@pytest.mark.parametrize("offset", [0, 1e7])
def test_clipping_scaler_adds_no_quantization(classifier, offset, tmp_path):
    y = np.r_[np.arange(200) % 2, 2, 2]
    X = np.random.default_rng(0).normal(5 + 4 * np.c_[y, 1 - y], 0.5) + offset
    X[-2:] = offset + np.array([[9e3, 8], [1e4, 9]])  # The first two classes share a thousandth of the range.
    estimator = chain(pre.MinMaxScaler(clip=True), classifier).fit(X, y)
    model = save_and_reload(bm1gen.from_sklearn(estimator, X), tmp_path)
    rows = np.vstack([X, X * 3, -X])
    np.testing.assert_allclose(model.predict_proba(rows), estimator.predict_proba(rows), atol=1e-5)


def test_hardware_clamps_readings(tmp_path):
    X, y = np.c_[[0, 0.5, 1, 1.5, 2, 9.8, 9.9, 10]], [0] * 5 + [1] * 3
    estimator = chain(pre.MinMaxScaler(clip=True), GaussianNB()).fit(X, y)
    design = bm1gen.compile(estimator, X, engine="log")
    assert "hold x to 0.0..10.0" in (design.write(tmp_path) / "datasheet.md").read_text()
    run = design.run([[50], [-50]])  # unclipped, the wide class would take both
    assert (run.labels.tolist(), run.status.tolist()) == ([1, 0], ["ok", "ok"])


def test_column_used_both_clipped_and_unclipped():
    X, y = np.c_[[0, 1, 2, 3, 2, 3, 4, 5.0]], [0] * 4 + [1] * 4
    twice = make_column_transformer((pre.MinMaxScaler(clip=True), [0]), ("passthrough", [0]))
    estimator = chain(twice, GaussianNB()).fit(X, y)
    np.testing.assert_allclose(
        bm1gen.from_sklearn(estimator).predict_proba(X * 2), estimator.predict_proba(X * 2), 1e-3
    )
