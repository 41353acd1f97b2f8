"""Compiled sliced machines and filters against the exact posterior."""

import numpy as np
import pytest
from msgspec.structs import replace

import bm1gen
from bm1gen.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def compute_tv(run, exact):
    return np.nan_to_num(np.abs(run.proba - exact).sum(axis=1) / 2, nan=1)


def make_binary_sensor_model(sensors, prior=None):
    probabilities = np.random.default_rng(0).choice([0.15, 0.85], (sensors, 4))
    tables = [bm1gen.Table(f"s{index}", np.column_stack([row, 1 - row])) for index, row in enumerate(probabilities)]
    return bm1gen.Model(list("abcd"), tables, prior=prior)


def test_diluted_product_is_sliced_and_round_trips(tmp_path):
    model = make_binary_sensor_model(40, prior=[1, 1e-7, 0.3, 0])
    design, X = bm1gen.compile(model, engine="bm1"), np.random.default_rng(1).integers(2, size=(300, 40))
    run = design.run(X)
    assert design.spec.rounds > 1
    assert design.meets_goal
    assert compute_tv(run, model.predict_proba(X)).mean() < 0.05
    assert not run.proba[:, 3].any()
    design.write(tmp_path)
    assert (bm1gen.load_design(tmp_path).run(X).values == run.values).all()


def test_best_row_with_no_count_in_a_round_is_unresolved():
    # The first sensor almost excludes `a`. Its zero count is only a bound, so the other 20 would make `a` the best.
    sensors = [bm1gen.Table("veto", [[1e-200, 1], [1, 1]])]
    sensors += [bm1gen.Table(f"s{index}", [[0.99, 0.01], [0.01, 0.99]]) for index in range(20)]
    design = bm1gen.compile(bm1gen.Model(["a", "b"], sensors), slice=1, cycles=256)
    run = design.run([[0] * 21, [1] + [0] * 20, [0] + [1] * 20])
    assert run.status.tolist() == ["unresolved", "ok", "ok"]
    assert run.labels.tolist()[1:] == ["a", "b"]


@pytest.fixture(scope="module")
def controlled_filter():
    """A filter with a control input, whose prior is zero in a region that the target later enters."""
    voyage = bm1gen.load("voyage", grid=4)
    motion, prior = bm1gen.Motion(sigma=5, dx="east"), np.arange(16) < 8
    model = bm1gen.Model(voyage.grid, voyage.sensors[:4], prior=prior, motion=motion)
    return bm1gen.compile(model, engine="bm1", accuracy=0.1)


def test_filter_matches_exact_filter(controlled_filter):
    X = controlled_filter.model.sample(300, seed=4)[0]
    run, exact = controlled_filter.run(X), controlled_filter.model.predict_proba(X)
    assert compute_tv(run, exact).mean() <= 0.1
    assert compute_tv(run, exact)[run.status == "ok"].max() < 0.5
    assert (run.best >= 8).any()


def test_filter_flags_track_loss_and_recovers(controlled_filter):
    X, hold_steps = controlled_filter.model.sample(60, seed=4)[0], controlled_filter.spec.filtering.flag_hold_steps
    X[20, -1] = 1.05 * controlled_filter.model.grid.x.step  # a saturated control
    status = controlled_filter.run(X).status
    assert status[19] == "ok"
    assert set(status[20 : 21 + hold_steps]) == {"unresolved"}
    assert "ok" in status[21 + hold_steps :]


def test_unsupported_models_and_options_are_rejected():
    voyage = bm1gen.load("voyage", grid=4)
    heading_model = bm1gen.Model(
        replace(voyage.grid, heading=2), [bm1gen.Table("s", np.ones((32, 1)))], motion=voyage.motion
    )
    for model, options, message in [
        ("sticky", {}, "only motion in the plane, but this model has transitions; use engine filter"),
        (heading_model, {}, "has a heading; use engine tracker"),
        (voyage, {"engine": "paper"}, "keeps no state"),
        (voyage, {"slice": 2}, "--slice cannot apply"),
        ("weather", {"slice": 1, "lanes": 2}, "takes no --streams or --lanes"),
    ]:
        with pytest.raises(InputError, match=message):
            bm1gen.compile(model, **{"engine": "bm1"} | options)
