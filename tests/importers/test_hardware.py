"""Imported and fitted models, through the compiler and the emitted Verilog."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, StandardScaler
from support import requires_icarus, run_cli, run_cli_json

import bm1gen

ESTIMATORS = {
    "gaussian": GaussianNB(),
    "bernoulli": BernoulliNB(),
    "scaled bernoulli": make_pipeline(StandardScaler(), BernoulliNB()),
    "categorical": make_pipeline(KBinsDiscretizer(encode="ordinal"), CategoricalNB(min_categories=5)),
    "multinomial": MultinomialNB(),
    "shifted multinomial": make_pipeline(MinMaxScaler((1, 9)), MultinomialNB()),
    "complement": ComplementNB(),
}


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("data", ["breast_cancer", "digits"])
def test_log_engine_matches_estimator_on_held_out_rows(data, kind):
    X, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    estimator, held_out = ESTIMATORS[kind].fit(X[::2], y[::2]), X[1::2]
    for training in (None, X[::2]):
        run = bm1gen.compile(bm1gen.from_sklearn(estimator, training), engine="log").run(held_out)
        assert np.mean(run.labels == estimator.predict(held_out)) >= 0.99
        assert np.abs(run.proba - estimator.predict_proba(held_out)).sum(axis=1).mean() / 2 <= 0.01


@requires_icarus
@pytest.mark.parametrize("kind", ["gaussian", "categorical", "complement"])
def test_default_iris_designs(kind):
    X, y = datasets.load_iris(return_X_y=True)
    estimator = ESTIMATORS[kind].fit(X, y)
    design = bm1gen.compile(bm1gen.from_sklearn(estimator, X))
    assert np.mean(design.predict(X) == estimator.predict(X)) >= 0.99
    design.check(X[::30], backend="icarus")


def test_training_readings_widen_saved_input_ranges(tmp_path):
    X = np.r_[np.random.default_rng(0).normal(size=4000), 30][:, None]
    estimator = GaussianNB().fit(X, np.arange(len(X)) % 2)
    statuses = []
    for training in (None, X):
        bm1gen.save(bm1gen.from_sklearn(estimator, training), tmp_path / "model.toml")
        statuses += list(bm1gen.compile(tmp_path / "model.toml", engine="log").run([[30]]).status)
    assert statuses == ["clipped", "ok"]


@pytest.mark.parametrize("options", [[], ["--sequence"]], ids=["rows", "sequence"])
def test_fit_then_simulate_on_one_file(tmp_path, options):
    rng = np.random.default_rng(0)
    busy = np.arange(400) // 50 % 2 == 1
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=400, freq="min"),
            "light": rng.normal(100 + 300 * busy, 40).round(1),
            "noise": np.where(rng.random(400) < 0.1 + 0.7 * busy, "voices", "none"),
            "room": np.where(busy, "busy", "empty"),
        }
    )
    data, model = tmp_path / "room.csv", tmp_path / "room.toml"
    frame.to_csv(data, sep=";", decimal=",")
    assert "time (a timestamp)" in run_cli("fit", data, "--target", "room", "-o", model, *options).stdout
    result = run_cli_json("simulate", model, data)
    assert np.mean(np.array(result["best"]) == frame["room"]) >= 0.99
    assert (result["engine"] == "filter") == bool(options)
