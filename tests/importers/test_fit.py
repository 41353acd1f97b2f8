"""`bm1gen fit` selects the correct columns and estimates the correct parameters."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

from bm1gen.cli.fit import command
from bm1gen.data.table import read_readings
from bm1gen.errors import InputError
from bm1gen.model.file import read_model


@pytest.fixture
def fit(tmp_path):
    def fit(content, *options):
        data, model = tmp_path / "data.csv", tmp_path / "model.toml"
        data.write_text(content if isinstance(content, str) else content.to_csv(index=False))
        arguments = [str(data), "-o", str(model), "--json", *options]
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        return json.loads(result.stdout), read_model(model)

    return fit


@pytest.fixture
def pumps():
    rng = np.random.default_rng(0)
    worn = rng.random(200) < 0.4
    return pd.DataFrame(
        {
            "heat": rng.normal(60 + 15 * worn, 5).round(1),
            "leak": np.where(rng.random(200) < 0.1 + 0.6 * worn, "drip", "none"),
            "state": np.where(worn, "worn", "good"),
        }
    )


def test_numeric_columns_match_gaussian_naive_bayes(fit):
    X, y = load_iris(return_X_y=True, as_frame=True)
    result, model = fit(X.assign(kind=y), "--target", "kind")
    np.testing.assert_allclose(model.predict_proba(X), GaussianNB().fit(X, y).predict_proba(X), atol=1e-4)
    assert model.hypotheses == (0, 1, 2) and 0.93 < result["accuracy"] < 0.98


def test_missing_values_are_skipped_column_by_column(fit):
    _, model = fit("x,c,y\n1.5,u,a\n5.5,,a\nNA,u,a\n2,v,b\n8,?,b\n3,v,\n", "--target", "y")
    x, c = model.sensors
    np.testing.assert_allclose([x.mean, x.sigma, model.prior], [[3.5, 5], [2, 3], [0.6, 0.4]])
    np.testing.assert_allclose(c.likelihood, [[3 / 4, 1 / 4], [1 / 3, 2 / 3]], atol=1e-6)


def test_uninformative_columns_are_excluded(fit, pumps):
    rows = np.arange(200)
    extra = pumps.assign(
        n=np.random.default_rng(1).permutation(200),
        PumpId=rows * 37 % 31,
        name=[f"pump {row // 199}{row % 199}" for row in rows],
        day=[f"2024-03-{1 + row // 20:02}" for row in rows],
        time_s=rows / 3,
        site="north",
        blank="",
        a=rows % 3,
        b=rows % 5,
        reaction_time=np.sin(rows),
        humid=np.cos(rows),
        NO=rows * 7 % 150,
    )
    result, _ = fit(extra.to_csv(), "--target", "STATE", "--ignore", "a,b")
    assert (result["numeric"], result["categorical"]) == (["heat", "reaction_time", "humid", "NO"], ["leak"])
    assert result["left_out"] == {
        "column1": "row names",
        **dict.fromkeys(["n", "PumpId", "name"], "an identifier"),
        **dict.fromkeys(["day", "time_s"], "a timestamp"),
        **dict.fromkeys(["a", "b"], "ignored"),
        "site": "constant",
        "blank": "empty",
    }


def test_hints_override_detection(fit, pumps):
    extra = pumps.assign(n=range(200), zip=np.arange(200) % 20, region=["NA", "EU"] * 100)
    result, model = fit(extra, "--target", "state", "--numeric", "n", "--categorical", "zip", "--not-missing", "NA")
    assert (result["numeric"], result["categorical"]) == (["heat", "n"], ["leak", "zip", "region"])
    assert model.sensors[1].scale.names == ("drip", "none") and model.sensors[4].scale.names == ("EU", "NA")


@pytest.mark.parametrize("target", ["last", "4", "-1", "column4"])
def test_fitted_model_reads_headerless_training_file(fit, pumps, tmp_path, target):
    _, named = fit(pumps, "--target", "state")
    _, model = fit(pumps.rename(index="pump{}".format).to_csv(header=False), "--target", target)
    readings = read_readings(tmp_path / "data.csv", model)
    np.testing.assert_array_equal(model.predict_proba(readings), named.predict_proba(pumps))


def test_format_variants_give_same_model(fit, pumps):
    _, clean = fit(pumps, "--target", "state")
    text = "Pumps\n\n" + pumps.to_csv(index=False, sep=";", decimal=",").replace("good", "Good ", 1)
    _, model = fit(text, "--target", "state")
    np.testing.assert_array_equal(model.predict_proba(pumps), clean.predict_proba(pumps))


def test_accuracy_uses_held_out_rows(fit):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(60, 100))).add_prefix("f").assign(y=["a", "b"] * 30)
    result, model = fit(noise, "--target", "y")
    assert result["accuracy"] < 0.7 and (model.predict(noise) == noise.y).mean() > 0.9


def test_sequence_counts_transitions_between_adjacent_rows(fit):
    states = "off off off on on ? on off off off".split()
    text = "x,s\n" + "".join(f"{step % 3 + 5.5 * (state == 'on')},{state}\n" for step, state in enumerate(states))
    _, model = fit(text, "--target", "s", "--sequence")
    np.testing.assert_allclose(model.transition, [[5 / 7, 2 / 7], [2 / 4, 2 / 4]])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, ["--target", "stat"], "did you mean 'state'"),
        (lambda d: d.rename(columns={"leak": "heat"}), ["--target", "state"], "2 columns are named 'heat'"),
        (lambda d: d, ["--target", "heat"], "no set of classes"),
        (lambda d: d, ["--target", "state", "--ignore", "state"], "two roles"),
        (lambda d: d, ["--target", "state", "--ignore", "heat,leak"], "no column is left"),
        (lambda d: d.assign(state="good"), ["--target", "state"], "two or more classes"),
        (lambda d: d, ["--target", "state", "--sequence", "--group", "state"], "two roles"),
        (
            lambda d: d.assign(heat=[*d.heat[1:], "hot"]),
            ["--target", "state"],
            "line 201, column 'heat': 'hot'",
        ),
        (lambda d: d.to_csv(index=False, header=False), ["--target", "good"], "give a number from 1 to 3"),
        (
            lambda d: d[["leak", "state"]].to_csv(index=False) * 2,
            ["--target", "state"],
            "line 202.*the header",
        ),
    ],
    ids=range(10),
)
def test_rejected_input_writes_no_file(fit, pumps, tmp_path, change, options, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        fit(change(pumps), *options)
    assert not (tmp_path / "model.toml").exists()


def test_output_never_overwrites_training_data(fit, pumps, tmp_path):
    with pytest.raises(InputError, match="is an input"):
        fit(pumps, "--target", "state", "-o", str(tmp_path / "data.csv"))


def test_constant_class_sigma_equals_quantization_noise(fit):
    _, model = fit("light,room\n0,dark\n0,dark\n0,dark\n6.5,lit\n7,lit\n9,lit\n", "--target", "room")
    assert model.sensors[0].sigma[0] == pytest.approx(0.5 / np.sqrt(12), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("point", range(1, 13)),
        ("point", range(12, 0, -1)),
        ("point", [1, 2, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13]),
        ("point", [5, 11, 2, 8, 0, 7, 3, 10, 1, 6, 9, 4]),
        ("sample", [*range(6), *range(6)]),
    ],
)
def test_row_counter_of_short_file_is_excluded(fit, pumps, name, values):
    result, _ = fit(pumps[:12].assign(**{name: list(values)}), "--target", "state")
    assert result["left_out"] == {name: "an identifier"}


def test_sparse_columns_are_excluded_unless_requested(fit, pumps):
    frame = pumps.assign(
        rare=pumps.heat[:9], requested=pumps.heat[:9], partial=pumps.heat[:10], hour=np.arange(200) % 24
    )
    result, _ = fit(frame, "--target", "state", "--numeric", "requested")
    assert (result["left_out"], result["numeric"]) == ({"rare": "too sparse"}, ["heat", "requested", "partial", "hour"])


def test_target_is_never_a_feature(fit, pumps):
    assert fit(pumps, "--target", "state", "--categorical", "state")[0]["categorical"] == ["leak"]
