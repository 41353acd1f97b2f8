"""A classifier's intercept applies at every time step, and costs a static design nothing."""

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler

import bm1gen
from bm1gen.errors import InputError

X, Y = load_iris(return_X_y=True)


def add_transition(model):
    """Every row of the matrix is the prior, so the filter must equal the static classifier."""
    transition = np.tile(model.prior, (model.hypothesis_count, 1))
    return bm1gen.Model(model.hypotheses, model.sensors, model.prior, transition=transition)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearDiscriminantAnalysis(priors=[0.1, 0.2, 0.7]),
        LogisticRegression(max_iter=500),
        make_pipeline(KBinsDiscretizer(3, strategy="uniform"), LogisticRegression()),
        make_pipeline(MinMaxScaler(), MultinomialNB()),
        make_pipeline(MinMaxScaler(clip=True), MultinomialNB()),
    ],
)
def test_exact_filter_equals_classifier_after_model_file_round_trip(estimator, tmp_path):
    bm1gen.save(bm1gen.from_sklearn(estimator.fit(X, Y), X), tmp_path / "model.toml")
    model = add_transition(bm1gen.load(tmp_path / "model.toml"))
    np.testing.assert_allclose(model.predict_proba(X), estimator.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(
    ("first_row", "options"),
    [(0, {"engine": "tracker"}), (0, {"engine": "tracker", "fold": True}), (50, {"engine": "filter"})],
)
def test_hardware_filter_equals_classifier(first_row, options):
    rows, labels = X[first_row:], Y[first_row:]
    estimator = LinearDiscriminantAnalysis().fit(rows, labels)
    run = bm1gen.compile(add_transition(bm1gen.from_sklearn(estimator, rows)), rows, **options).run(rows)
    assert run.labels.tolist() == estimator.predict(rows).tolist()
    assert set(run.status) == {"ok"}


def test_prior_is_class_prior():
    estimator = LinearDiscriminantAnalysis().fit(X[30:], Y[30:])
    np.testing.assert_allclose(bm1gen.from_sklearn(estimator, X[30:]).prior, estimator.priors_)


def test_static_model_keeps_intercept_when_readings_are_missing():
    estimator = LogisticRegression(max_iter=500).fit(X, Y)
    model = bm1gen.from_sklearn(estimator, X)
    expected = estimator.predict_proba([[sensor.centre for sensor in model.sensors]])
    np.testing.assert_allclose(model.predict_proba([[np.nan] * 4]), expected)


def test_static_design_needs_no_table():
    estimator = LinearDiscriminantAnalysis().fit(X, Y)
    design = bm1gen.compile(estimator, X, engine="log", fold=True)
    assert [type(bank).__name__ for bank in design.spec.fold.banks] == ["ProductBank"]
    np.testing.assert_allclose(design.predict_proba(X), estimator.predict_proba(X), atol=0.03)


def test_reloadable_tracker_takes_retrained_intercept():
    first = LinearDiscriminantAnalysis().fit(X[::2], Y[::2])
    second = LogisticRegression(max_iter=500).fit(X + 0.3, Y)
    old = bm1gen.compile(add_transition(bm1gen.from_sklearn(first, X)), X, reloadable=True)
    new = bm1gen.compile(add_transition(bm1gen.from_sklearn(second, X + 0.3)), X + 0.3, like=old)
    np.testing.assert_allclose(new.predict_proba(X + 0.3), second.predict_proba(X + 0.3), atol=0.1)


@pytest.mark.parametrize("intercept", [[0.0], [0.0, np.nan], [0.0, np.inf]])
def test_invalid_intercept_is_refused(intercept):
    with pytest.raises(InputError, match="sensor 'x': intercept must be 2 finite numbers"):
        replace(bm1gen.Linear("x", [0, 1]), intercept=intercept)
