"""`simulate` and `faults` on trackers."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import run_cli, run_cli_json
from tracker_models import chain, get_tracker_design

import bm1gen
from bm1gen.analysis.tracker_faults import compute_forgetting_rate, compute_gaps, sweep_flip_rates


@pytest.fixture(scope="module")
def design_directory(tmp_path_factory):
    return get_tracker_design("rover").write(tmp_path_factory.mktemp("rover"))


def write_recording(path, steps):
    model = get_tracker_design("rover").model
    X, cells = model.sample(steps, seed=4)
    frame = pd.DataFrame(np.c_[X, model.grid.points[cells, :2]], columns=[*model.inputs, "x", "y"])
    frame.to_csv(path, index=False)
    return frame


def test_batched_track_matches_single_run(design_directory, tmp_path, monkeypatch):
    frame, design = write_recording(tmp_path / "d.csv", 50), get_tracker_design("rover")
    mean, exact = design.run(frame).mean, design.model.grid.mean(design.model.predict_proba(frame))
    monkeypatch.setattr("bm1gen.blocks.predictor._BATCH_VALUES", 54 * 7)
    result = run_cli_json("simulate", design_directory, tmp_path / "d.csv", "-o", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table[["mean_x", "mean_y", "mean_heading"]].to_numpy() == pytest.approx(mean, rel=1e-6)
    assert "p_0" not in table and "proba" not in result
    errors = [np.hypot(*(estimate[:, :2] - frame[["x", "y"]].to_numpy()).T).mean() for estimate in (mean, exact)]
    assert list(result["mean_error"].values()) == pytest.approx(errors)
    run_cli("simulate", design_directory, tmp_path / "d.csv", "-o", tmp_path / "out.csv", "--posterior")
    assert pd.read_csv(tmp_path / "out.csv").filter(regex="^p_").shape == (50, 54)


def test_memory_per_step_is_less_than_one_posterior(design_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("bm1gen.blocks.predictor._BATCH_VALUES", 54 * 100)
    peaks = []
    for steps in (100, 1000, 4000):
        write_recording(tmp_path / "d.csv", steps)
        tracemalloc.start()
        run_cli("simulate", design_directory, tmp_path / "d.csv", "-o", tmp_path / "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 3000 < 54 * 8


def test_gif_has_one_frame_per_step(design_directory, tmp_path):
    write_recording(tmp_path / "d.csv", 4)
    (tmp_path / "x.csv").write_text("x\n0\n1\n1\n")
    for model, data, frames in ((design_directory, "d.csv", 4), ("sticky", "x.csv", 3)):
        run_cli("simulate", model, tmp_path / data, "--plot", tmp_path / "t.gif")
        assert Image.open(tmp_path / "t.gif").n_frames == frames
    assert "needs a sequential model" in run_cli("simulate", "weather", "--plot", tmp_path / "w.gif", ok=False).stderr


def test_state_plot_includes_true_states(tmp_path):
    bm1gen.save(chain("ring", 3), tmp_path / "m.toml")
    run_cli("simulate", tmp_path / "m.toml", "--plot", tmp_path / "t.png")
    pixels = np.asarray(Image.open(tmp_path / "t.png"))[..., :3].reshape(-1, 3)
    crimson, darkest_blue = ((pixels == colour).all(axis=1).sum() for colour in ([220, 20, 60], [8, 48, 107]))
    assert crimson > 300 and darkest_blue > 1000


def test_birkhoff_coefficient_is_maximum_contraction_ratio():
    two_state_model = bm1gen.load("sticky")
    stay, switch = np.sqrt(0.99 * 0.98), np.sqrt(0.01 * 0.02)
    assert 1 - compute_forgetting_rate(two_state_model) == pytest.approx(
        (stay - switch) / (stay + switch)
    )  # the LLR paper's lambda
    model, rng = chain("dense", 3, leave=0.8), np.random.default_rng(0)
    left = rng.normal(0, 3, (100_000, 3))
    right = left + 1e-3 * rng.integers(2, size=left.shape) + [1e-9, 0, 0]
    ratios = compute_gaps(*(np.log(np.exp(logs) @ model.transition) for logs in (left, right))) / compute_gaps(
        left, right
    )
    assert ratios.max() == pytest.approx(1 - compute_forgetting_rate(model), rel=0.01)


def test_gap_increases_with_rate_and_is_below_bound():
    rows = sweep_flip_rates(bm1gen.compile(chain("dense", 3, leave=0.9)), [0, 1e-3, 0.03], samples=5000)
    assert rows[0]["gap"] < rows[1]["gap"] / 2 < rows[2]["gap"] / 4
    assert all(row["gap"] < row["upper_bound"] < 30 * row["gap"] for row in rows)


def test_faults_has_no_bound_with_zero_transition(tmp_path):
    directory = get_tracker_design("ring, narrow").write(tmp_path / "d")
    (row,) = run_cli_json("faults", directory, "--rates", 0.01, "--samples", 500, "--plot", tmp_path / "f.png")["rows"]
    assert row["upper_bound"] is None and row["mean_tv"] > 0
