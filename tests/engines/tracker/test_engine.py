"""The tracker's answers against the exact filter, and what it flags."""

import pickle

import numpy as np
import pytest
from rig import assert_same_run
from tracker_models import chain, get_tracker_design, make_plane_model, make_walled_grid

import bm1gen
from bm1gen import Gaussian, Model, Table
from bm1gen.blocks.logsum.spec import LogSum, compute_log_sum
from bm1gen.blocks.spec import Answers
from bm1gen.engines.accuracy import compute_total_variation
from bm1gen.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def compute_tv(design, X, lengths=None):
    run = design.run(X, lengths)
    return compute_total_variation(run.proba, design.model.predict_proba(X, lengths)), run.status


def test_log_sum_approximates_exact_value():
    step, spec = 1 / 256, LogSum.from_step(1 / 256, shift=3)
    a, b = np.random.default_rng(0).integers(200, 3000, (2, 5000)).astype(np.int32)
    error = compute_log_sum(a, b, spec.table, spec.shift) + np.logaddexp(-a * step, -b * step) / step
    assert abs(error).max() <= 2.5 and abs(error.mean()) < 0.1


@pytest.mark.parametrize(
    "kind", ["dense", "dense, all lanes", "uneven", "plane", "plane, lanes", "plane, folded", "rover, lanes"]
)
def test_tracker_matches_exact_filter(kind):
    design = get_tracker_design(kind)
    found, status = compute_tv(design, design.model.sample(400, seed=5)[0], [150, 250])
    assert found.mean() < 0.025 and found.max() < 0.15
    assert set(status) == {"ok"}


def test_sticky_chain_relaxes_without_readings():
    design = bm1gen.compile(chain("dense", 4, leave=0.004))
    assert compute_tv(design, np.r_[0, 0, 0, np.full(1500, np.nan)])[0].max() < 0.1


def test_jump_cost_uses_total_mass():
    """After a wide belief, how much of it jumps depends on all of its mass, and not on the best cell's."""
    grid = bm1gen.Grid(bm1gen.Levels(0, 1, 16), bm1gen.Levels(0, 1, 8))
    west, east = (np.where(side, 1, 1e-3) for side in (grid.points[:, 0] < 5, grid.points[:, 0] > 11))
    model = Model(grid, (Table("side", np.c_[west, east]),), motion=bm1gen.Motion(0.2, 1e-2))
    assert 0.3 < model.predict_proba([0, 0, 0, 1])[-1, -32:].sum() < 0.8
    assert compute_tv(bm1gen.compile(model), [0, 0, 0, 1])[0][-1] < 0.05


def test_recovery_from_saturation_is_flagged_until_restart():
    design = get_tracker_design("left to right, narrow")
    X = np.r_[0, 1, 2, np.full(50, 3), np.zeros(100), 0]
    found, status = compute_tv(design, X, [153, 1])
    assert found.max() > 0.9 and found[status == "ok"].max() < 0.5
    assert status[[52, 152, 153]].tolist() == ["ok", "unresolved", "ok"]


def test_grid_without_jumps_flags_jump():
    model = make_plane_model(12, 4, jump=0, sigma=0.1)
    model = Model(model.hypotheses, (Gaussian("x", model.grid.points[:, 0], 0.4),), motion=model.motion)
    X = np.r_[np.zeros(10), np.full(2000, 11)]  # y has no sensor, so the flag lasts until drift has mixed it
    found, status = compute_tv(bm1gen.compile(model), X)
    assert found.max() > 0.9 and found[status == "ok"].max() < 0.1
    assert status[-1] == "ok"


def test_missing_or_out_of_range_controls_are_flagged():
    design = get_tracker_design("plane, lanes")
    X = design.model.sample(60, seed=0)[0]
    X[0, 2], X[4, 3], X[10, 2] = np.nan, np.nan, 2.5
    found, status = compute_tv(design, X)
    assert np.flatnonzero(status != "ok").tolist() == [4, *range(10, 43)]
    assert found[:10].max() < 0.05


def test_reach_covers_data_but_not_outlier_control():
    model = make_plane_model(12, 2, dx="east")
    X = model.sample(50, seed=0)[0]
    for largest, reach in ((2.5, 2.5), (1e6, 4)):
        X[7, 2] = largest
        assert bm1gen.compile(model, X, accuracy=0.2).model.motion.reach == reach


def test_impossible_readings_count_as_missing():
    design = bm1gen.compile(make_walled_grid())
    X = design.model.sample(12, seed=1)[0]
    X[5, 2] = 2
    found, status = compute_tv(design, X)
    assert status.tolist() == ["ok"] * 5 + ["impossible"] + ["ok"] * 6
    assert found.max() < 0.05


def test_sparse_transitions_cost_only_their_entries():
    ring, dense = (bm1gen.compile(chain(shape, 16)).spec.max_latency_cycles for shape in ("ring", "dense"))
    assert (ring < 2 * 16 + 20, 16 * 16 < dense < 16 * 16 + 20) == (True, True)


@pytest.mark.parametrize("kind", ["faulty", "walled", "ring, narrow", "filter"])
def test_resume_continues_from_last_row(kind):
    design = bm1gen.compile("sticky", flip_rates="0.1/0/0.3") if kind == "filter" else get_tracker_design(kind)
    X = design.model.sample(90, seed=1)[0]
    X[38:42, 0] = X[:, 0].max() - X[38:42, 0]
    whole = design.run(X)
    design.predict(X[:41])
    assert_same_run(design.resume(X[41:42]), whole.part(slice(41, 42)))
    assert_same_run(pickle.loads(pickle.dumps(design)).resume(X[42:]), whole.part(slice(42, None)))


@pytest.mark.parametrize("kind", ["dense", "ring, narrow", "ring, folded"])
def test_parallel_segments_match_sequential_steps(kind):
    design = get_tracker_design(kind)
    X = design.model.sample(4007, seed=2)[0]
    X[240:900], X[1000:1400:7] = np.nan, 0  # a silence in which no guess comes right, and readings that contradict
    inputs = design.encode(X, [1500, 1, 2506])[0]
    step = design.spec.create_simulator()
    in_order = Answers.concatenate([step(inputs.part(slice(start, start + 1000))) for start in range(0, 4007, 1000)])
    assert design.spec.datapath.can_run_segments(4007) and not design.spec.datapath.can_run_segments(1000)
    assert np.array_equal(np.column_stack(design.spec.simulate(inputs)), np.column_stack(in_order))


def test_stored_tracker_keeps_answers(tmp_path):
    design = get_tracker_design("rover")
    stored, X = bm1gen.load_design(design.write(tmp_path)), design.model.sample(20, seed=0)[0]
    with pytest.raises(InputError, match="no run"):
        stored.resume(X)
    assert_same_run(stored.run(X), design.run(X))
    assert stored.fingerprint == design.fingerprint and stored.run(X).mean.shape == (20, 3)
    assert "beyond reach" in (tmp_path / "datasheet.md").read_text()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (make_plane_model(), {"lanes": 3}, "choose from 1, 2, 5, 10"),
        (chain("ring", 5), {"lanes": 3}, "at most the 2 transitions"),
        (make_plane_model(), {"bits": 4}, "bits or more, not 4"),
        (make_plane_model(), {"lanes": 2, "flip_rates": 0}, "needs one lane"),
        (chain("ring", 3), {"flip_rates": "0/0.1"}, "same flip rates at every step"),
        (chain("ring", 3), {"engine": "filter"}, "two states, but this model has 3; use engine tracker"),
        (make_plane_model(200, 2, sigma=40), {}, "taps along an axis is past the limit"),
    ],
)
def test_unsupported_options_are_rejected(model, options, message):
    with pytest.raises(InputError, match=message):
        bm1gen.compile(model, **options)
