"""Values at the limits of the float range give correct results or an error, and no probability underflows."""

import numpy as np
import pytest
from support import run_cli, run_cli_json

import bm1gen

TWO_HYPOTHESES = 'hypotheses = ["a", "b"]\n[[sensor]]\nname = "x"\n'
GRID = "[grid]\nx = { first = 0, step = 1, count = 2 }\ny = { first = 0, step = 1, count = 2 }\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.toml"


@pytest.mark.parametrize(
    ("text", "reading", "posterior"),
    [
        (f'prior = [1.5e308, 0.5e308]\n{TWO_HYPOTHESES}kind = "gaussian"\nmean = [0, 2]\nsigma = 1', 1, [0.75, 0.25]),
        (f'{GRID}[[sensor]]\nname = "x"\nkind = "bearing"\nlandmark = [5, 5]\nsigma = 1e308', 10, [0.25] * 4),
        (f'{TWO_HYPOTHESES}kind = "table"\nlikelihoods = [[1e308, 1e308], [1e308, 1]]', 0, [0.5, 0.5]),
        (f'{TWO_HYPOTHESES}kind = "table"\nlikelihoods = [[1, 3], [3, 1]]\ncuts = [1e308]', 0, [0.25, 0.75]),
        (f'{TWO_HYPOTHESES}kind = "table"\nlog_likelihoods = [[0, -2000], [-inf, -2000]]', 1, [0.5, 0.5]),
    ],
    ids=["prior", "bearing", "likelihoods", "cuts", "logarithms"],
)
def test_extreme_models_give_posteriors(text, reading, posterior, path):
    path.write_text(text)
    np.testing.assert_allclose(bm1gen.load(path).predict_proba([[reading]]), [posterior])
    assert run_cli_json("simulate", path, "--engine", "log")["statuses"] == {"ok": 10}


def test_huge_rate_can_be_sampled():
    model = bm1gen.Model(("a", "b"), (bm1gen.Count("x", [-1, -2], [1e19, 0]),))
    X, truth = model.sample(20, seed=0)
    np.testing.assert_allclose(X[:, 0], np.where(truth == "a", 1e19, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{TWO_HYPOTHESES}kind = "table"\nlikelihoods = [[1, 1e-400], [1, 1]]', "1e-400 is too small"),
        (f'prior = [1e300, 1e-300]\n{TWO_HYPOTHESES}kind = "table"\nlikelihoods = [[1], [1]]', "would hold as zero"),
        (f'{TWO_HYPOTHESES}kind = "count"\nweight = [-1e308, 1e308]\nrate = [1, 1]', "below 1e154"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "1" * 5000, "not a model file"),
    ],
    ids=["likelihood", "prior", "weight", "brackets", "digits"],
)
def test_values_outside_float_range_are_rejected(text, message, path):
    path.write_text(text)
    assert message in run_cli("simulate", path, ok=False).stderr


@pytest.mark.parametrize("power", [308, -300])
def test_fit_rejects_column_whose_square_exceeds_float_range(power, path):
    data = path.with_suffix(".csv")
    data.write_text(f"x,y\n1e{power},a\n-1e{power},a\n0.5e{power},b\n0,b\n")
    assert "column 'x' reaches" in run_cli("fit", data, "--target", "y", "-o", path, ok=False).stderr
