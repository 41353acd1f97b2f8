import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, norm
from support import make_random_model

import bm1gen
from bm1gen.errors import InputError


def test_weather_matches_closed_form():
    joint = np.array([0.6 * 0.25, 0.3 * 0.5, 0.1 * 0.7]) * norm.pdf(1002, [1020, 1000, 1008], 6)
    # 1002.9 is read as the level 1002.
    assert bm1gen.load("weather").predict_proba([["grey", 1002.9]])[0] == pytest.approx(joint / joint.sum())


@pytest.mark.parametrize("grid", [1, 5, 8])
def test_boat_matches_definition(grid):
    readings = [44.2, 47.0, 30.9, -178.0, 33.3, 95.0]
    weights = []
    for ix in range(grid):
        for iy in range(grid):
            x, y, weight = ix * 64 / grid, iy * 64 / grid, 1.0
            for (lx, ly), distance, bearing in zip(
                [(0, 0), (0, 32), (32, 0)], readings[::2], readings[1::2], strict=True
            ):
                true = math.hypot(x - lx, y - ly)
                turn = round(bearing / 5.625) * 5.625 - math.degrees(math.atan2(y - ly, x - lx))
                weight *= norm.pdf(round(distance / 1.5) * 1.5, true, 5 + true / 10)
                weight *= norm.pdf((turn + 180) % 360 - 180, 0, 14.0625)
            weights.append(weight)
    actual = bm1gen.load("boat", grid=grid).predict_proba(readings)
    assert actual.shape == (1, grid * grid)
    assert actual[0] == pytest.approx(np.array(weights) / sum(weights), rel=1e-9)


def test_grid_index_order_and_bearing_offset():
    grid = bm1gen.Grid(bm1gen.Levels(0, 1, 3), bm1gen.Levels(10, 2, 2))
    assert grid.points.tolist() == [[0, 10], [0, 12], [1, 10], [1, 12], [2, 10], [2, 12]]
    assert grid.bearing_sensor("b", (1, 10), sigma=1, offset=100).mean[[0, 3, 4]] == pytest.approx([-80, -170, 100])


@pytest.mark.parametrize("missing", [None, np.nan])
def test_missing_reading_is_marginalized(missing):
    model = bm1gen.load("weather")
    actual = model.predict_proba([["dark", missing], [missing, missing]])
    assert actual == pytest.approx(np.array([[3 / 17, 12 / 17, 2 / 17], [0.6, 0.3, 0.1]]))


def test_frame_columns_match_by_name():
    model = bm1gen.load("weather")
    frame = pd.DataFrame({"extra": [1, 2], "pressure": pd.array([990, None], "Int64"), "sky": ["dark", "clear"]})
    assert (model.predict_proba(frame) == model.predict_proba([["dark", 990], ["clear", None]])).all()
    with pytest.raises(InputError, match="no column sky"):
        model.predict_proba(frame.drop(columns="sky"))


def test_impossible_readings_give_no_posterior():
    model = bm1gen.Model(["a", "b"], [bm1gen.Table("s", [[1, 0], [0, 1]]), bm1gen.Table("t", [[1, 0], [0, 1]])])
    assert np.isnan(model.predict_proba([[0, 1]])).all()
    assert model.predict([[0, 1], [1, 1]]).tolist() == [None, "b"]


def test_thousand_sensors_do_not_underflow():
    model = bm1gen.Model([0, 1], [bm1gen.Table(f"s{i}", [[0.001, 0.999], [0.001001, 0.998999]]) for i in range(1000)])
    assert model.predict_proba(np.zeros(1000))[0, 1] == pytest.approx(1 / (1 + 1.001**-1000))


def test_samples_match_model_distribution():
    model = bm1gen.load("weather")
    X, truth = model.sample(30_000, seed=1)
    joint = np.array([[0.42, 0.15, 0.03], [0.03, 0.15, 0.12], [0.01, 0.07, 0.02]])
    seen = [np.sum((truth == h) & (X[:, 0] == sky)) for h in model.classes_ for sky in ("clear", "grey", "dark")]
    assert chisquare(seen, 30_000 * joint.ravel()).pvalue > 0.001
    assert X[truth == "snow", 1].astype(float).mean() == pytest.approx(1008, abs=0.4)
    assert X[truth == "snow", 1].astype(float).std() == pytest.approx(6, abs=0.3)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 5))
def test_sampled_truth_has_nonzero_posterior(seed, rows, sensors):
    model = make_random_model(seed, rows, sensors, zeros=0.5, continuous=True)
    X, truth = model.sample(50, seed)
    posterior = model.predict_proba(X)
    assert posterior.sum(axis=1) == pytest.approx(1)
    assert (posterior[truth[:, None] == model.classes_] > 0).all()


@pytest.mark.parametrize(
    ("X", "cause"),
    [([[1, 2, 3]], "rows of 2 readings"), ([["grey", "high"]], "pressure.*high"), ([["grey", np.inf]], "infinite")],
)
def test_invalid_readings_are_rejected(X, cause):
    with pytest.raises(InputError, match=cause):
        bm1gen.load("weather").predict_proba(X)
