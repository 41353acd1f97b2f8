"""In every container type, readings are matched by name, and a missing one contributes no evidence."""

import numpy as np
import pandas as pd
import pytest

from bm1gen import Categories, Gaussian, Model, Table
from bm1gen.errors import InputError

MODEL = Model(("lo", "hi"), (Gaussian("a", [0, 3], 1), Gaussian("b", [3, 0], 1)))
FRAME = pd.DataFrame({"b": [0.0], "note": ["text"], "a": [3.0]})


def compute_log_odds(model, X):
    return np.diff(model.predict_log_proba(X))[:, 0]


@pytest.mark.parametrize(
    "X", [FRAME.iloc[0], FRAME[["b", "a"]].iloc[0], [FRAME.iloc[0]], FRAME.to_records(), pd.Series([3.0, 0.0])]
)
def test_named_readings_match_by_name(X):
    assert compute_log_odds(MODEL, X) == pytest.approx([9])  # each sensor gives 3 * 3 / 2


def test_series_with_unknown_names_is_rejected():
    with pytest.raises(InputError, match="no column a"):
        MODEL.predict(pd.Series({"b": 0.0, "c": 3.0}))


def test_single_input_series_is_row_or_column():
    model = Model(("lo", "hi"), MODEL.sensors[:1])
    assert model.predict(FRAME.iloc[0]).tolist() == ["hi"]
    for index in (None, ["mon", "tue"], pd.date_range("2020", periods=2)):
        assert model.predict(pd.Series([0.0, 3.0], index)).tolist() == ["lo", "hi"]


@pytest.mark.parametrize("dtype", [float, np.float32, int, object])
def test_masked_cell_is_missing(dtype):
    X = np.ma.array([[-2, 0]], dtype, mask=[[True, False]])
    for readings in (X, X[0], list(X), {"a": X[:, 0], "b": X[:, 1]}):
        assert compute_log_odds(MODEL, readings) == pytest.approx([4.5])


def test_missing_and_unseen_categories():
    scale = Categories(("x", 2))
    codes, unseen = scale.encode(np.array(["X", 2.0, None, np.nan, pd.NA, pd.NaT, "y"], dtype=object))
    assert (codes.tolist(), unseen.tolist()) == ([0, 1, 2, 2, 2, 2, 2], [False] * 6 + [True])
    codes, unseen = scale.encode(np.array([np.nan, 2, 5, np.nan]))
    assert (codes.tolist(), unseen.tolist()) == ([2, 1, 2, 2], [False, False, True, False])
    model = Model(("lo", "hi"), (Table("c", [[0.8, 0.2], [0.2, 0.8]], scale=scale),))
    assert compute_log_odds(model, np.ma.array(["x", "x"], mask=[False, True])) == pytest.approx([-np.log(4), 0])
