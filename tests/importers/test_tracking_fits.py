"""Multi-state chains and maps, fitted to data from known generating models."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from support import run_cli, run_cli_json

import bm1gen

BEACONS = {"a": (0, 0), "b": (10, 1), "c": (4, 8)}


def compute_signal_strength(positions, beacon):
    return -40 - 20 * np.log10(2 + np.hypot(*(positions - beacon).T))


def make_survey(repeats=6):
    rng = np.random.default_rng(0)
    positions = np.repeat(np.mgrid[0:11:2, 0:9:2].reshape(2, -1).T, repeats, axis=0)
    readings = {
        name: compute_signal_strength(positions, beacon) + rng.normal(0, 1, len(positions))
        for name, beacon in BEACONS.items()
    }
    return pd.DataFrame(
        {"x": positions[:, 0], "y": positions[:, 1], "note": rng.choice(["am", "pm"], len(positions))} | readings
    )


def run_map_fit(frame, directory, *more):
    frame.to_csv(directory / "survey.csv", index=False)
    result = run_cli_json(
        "fit", directory / "survey.csv", "--target", "x,y", "--grid", "11x9", "-o", directory / "m.toml", *more
    )
    return result, bm1gen.load(directory / "m.toml")


@pytest.mark.parametrize("repeats", [1, 6])
def test_map_interpolates_field_despite_outliers(repeats, tmp_path):
    frame = make_survey(repeats)
    frame.loc[7, "a"], frame.loc[20, "b"], frame.loc[3, "c"], frame.loc[9, "x"] = 42, -1e9, np.nan, np.nan
    result, model = run_map_fit(frame, tmp_path, "--drift", 0.5)
    assert (result["wild_readings"], result["left_out"], model.motion.sigma) == (2, {"note": "not numbers"}, 0.5)
    assert 0.3 < result["mean_error"] < 2
    assert model.grid.points[[0, -1]].tolist() == [[0, 0], [10, 8]]
    for sensor, beacon in zip(model.sensors, BEACONS.values(), strict=True):
        assert abs(sensor.mean - compute_signal_strength(model.grid.points, beacon)).mean() < 1
        assert 1 <= sensor.sigma[0] < 3  # the noise, and the map's own error
    at = [compute_signal_strength(np.array([[7, 3]]), beacon)[0] for beacon in BEACONS.values()]
    is_outlier, missing = (model.predict_proba([at, at, at, [reading, *at[1:]]]) for reading in (42, np.nan))
    assert is_outlier == pytest.approx(missing)
    assert np.hypot(*(model.grid.mean(is_outlier)[2] - (7, 3))) < 1.5


def test_map_error_uses_held_out_positions(tmp_path):
    """Each position has only a random signature, which a map can memorize but cannot generalize from."""
    frame = make_survey()
    signatures = np.random.default_rng(1).normal(0, 30, (30, 3)).repeat(6, axis=0)
    frame[list(BEACONS)] = signatures + np.random.default_rng(2).normal(0, 0.1, signatures.shape)
    assert run_map_fit(frame, tmp_path)[0]["mean_error"] > 3


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda d: d[:30], [], "10 places or more, not 5"),
        (lambda d: d.assign(x=d.x.where(d.index > 0, 9999)), [], "(9999.0, 0.0) is far from all others"),
        (lambda d: d.assign(a=d.a.where(d.x < 1)), ["--ignore", "b,c"], "a (too sparse)"),
        (lambda d: d, ["--target", "x"], "two columns of a position"),
        (lambda d: d, ["--drift", "-1"], "sigma must be"),
    ],
)
def test_invalid_survey_is_rejected(change, arguments, message, tmp_path):
    change(make_survey()).to_csv(tmp_path / "s.csv", index=False)
    result = run_cli(
        "fit", tmp_path / "s.csv", "--target", "x,y", "--grid", 8, "-o", tmp_path / "m.toml", *arguments, ok=False
    )
    assert message in result.stderr
    assert not (tmp_path / "m.toml").exists()


def test_no_transition_is_counted_between_groups(tmp_path):
    states = np.tile(np.repeat(["a", "b", "c"], 4), 25)
    level = (states[:, None] == ["a", "b", "c"]).argmax(axis=1) + np.random.default_rng(0).normal(0, 0.3, 300)
    frame = pd.DataFrame({"run": np.arange(300) // 12 % 2, "level": level, "state": states})
    frame.to_csv(data := tmp_path / "d.csv", index=False)
    result = run_cli_json("fit", data, "--target", "state", "--sequence", "--group", "run", "-o", tmp_path / "m.toml")
    counts = np.array([[75, 25, 0], [0, 75, 25], [0, 0, 75]]) + 2 / 3
    model = bm1gen.load(tmp_path / "m.toml")
    assert model.transition == pytest.approx(counts / counts.sum(axis=1, keepdims=True))
    assert result["left_out"] == {"run": "the groups"}
    grouped = run_cli_json("simulate", tmp_path / "m.toml", data, "--group", "run", "--check-on", data)
    assert abs(np.array(grouped["proba"]) - model.predict_proba(frame, [12] * 25)).max() < 0.1
    assert abs(np.array(grouped["proba"]) - model.predict_proba(frame)).max() > 0.5
    assert grouped["against_exact"]["mean_tv"] < 0.01


@pytest.mark.parametrize("covariance", ["diag", "spherical"])
def test_five_state_hmm_matches_forward_pass(covariance):
    X = np.random.default_rng(0).normal(size=(200, 2)).cumsum(axis=0)
    fitted = hmm.GaussianHMM(5, covariance, random_state=0).fit(X)
    expected = [fitted.predict_proba(X[:end])[-1] for end in range(1, 200, 9)]
    assert bm1gen.from_hmmlearn(fitted).predict_proba(X)[::9] == pytest.approx(np.array(expected), abs=1e-9)


def test_map_excludes_position_counters_and_sparse_columns_in_one_note(tmp_path):
    frame = make_survey().drop(columns=["note", "b", "c"])
    frame = frame.assign(point=frame.index // 6 + 1, corner=frame.a.where(frame.x < 1), rare=frame.a[:3])
    frame.to_csv(tmp_path / "s.csv", index=False)
    result = run_cli("fit", tmp_path / "s.csv", "--target", "x,y", "--grid", 4, "-o", tmp_path / "m.toml")
    assert "left out: rare (too sparse), point (an identifier), corner (too sparse)" in result.stdout.splitlines()
    assert bm1gen.load(tmp_path / "m.toml").inputs == ("a",)
