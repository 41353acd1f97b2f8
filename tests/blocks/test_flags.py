"""One definition of a flag's length gives the same statuses in Python, in gateware, over the link and in C."""

from functools import cache

import numpy as np
import pytest
from amaranth.hdl import Module, Signal
from amaranth.sim import Simulator
from c_header import CompiledHeader
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

import bm1gen
from bm1gen.blocks.flags.gateware import add_flag_hold
from bm1gen.blocks.flags.hold import FlagHold, FlagHoldSimulator
from bm1gen.blocks.spec import Status
from bm1gen.link.host import Connection
from bm1gen.link.virtual import simulated_line


def test_round_needs_reading_from_each_witness():
    present = np.array([[1, 1], [1, 0], [1, 0], [0, 1], [0, 0], [1, 1], [1, 1]], bool)
    trigger, restart = np.arange(7) == 0, np.zeros(7, bool)
    assert FlagHoldSimulator(FlagHold(2, 2))(trigger, restart, present).tolist() == [True] * 6 + [False]
    assert FlagHoldSimulator(FlagHold(2))(trigger, restart, present).tolist() == [True] * 3 + [False] * 4
    assert FlagHoldSimulator(FlagHold(None))(trigger, np.arange(7) == 5, present).tolist() == [True] * 5 + [False] * 2


@given(st.sampled_from([0, 1, 3, None]), st.integers(0, 3), st.integers(0, 60), st.integers(0, 1 << 30))
def test_gateware_matches_split_simulator(rounds, witness_count, split, seed):
    hold, rng = FlagHold(rounds, witness_count), np.random.default_rng(seed)
    triggers, restarts, present = rng.random(60) < 0.1, rng.random(60) < 0.05, rng.random((60, 3)) < 0.6
    simulator = FlagHoldSimulator(hold)
    expected = [simulator(triggers[rows], restarts[rows], present[rows]) for rows in np.split(np.arange(60), [split])]
    m, inputs, actual = Module(), Signal(6), []
    m.d.sync += Signal().eq(0)  # a hold of no rounds has no register of its own
    held = add_flag_hold(m, hold, "flag", advance=inputs[5], trigger=inputs[3], restart=inputs[4], present=inputs[:3])

    async def drive(context):
        for word in np.c_[present, triggers, restarts] @ (1 << np.arange(5)):
            for advance in (0, 32):
                context.set(inputs, int(word) | advance)
                flagged = (await context.tick().sample(held | inputs[3]))[-1]
            actual.append(bool(flagged))

    gateware = Simulator(m)
    gateware.add_clock(1e-8)
    gateware.add_testbench(drive)
    gateware.run()
    assert actual == np.concatenate(expected).tolist()


@cache
def compile_chain(state_count):
    means, transition = np.array([0, 1, -1])[:state_count], np.full((state_count, state_count), 1e-4)
    np.fill_diagonal(transition, 1 - 1e-4 * (state_count - 1))
    sensors = [bm1gen.Gaussian(name, means, 1) for name in "xy"]
    return bm1gen.compile(bm1gen.Model(list(range(state_count)), sensors, transition=transition))


def make_clipped_readings(step_count):
    """An outlier at step 20, and then a dropout of one sensor."""
    X = np.zeros((step_count, 2))
    X[20, 0], X[21:60, 1], X[61::3, 0] = 99, np.nan, np.nan
    return X


@pytest.mark.parametrize("state_count", [2, 3])
@pytest.mark.parametrize("first_call", ["run", "predict"])
def test_resume_keeps_clip_flag(state_count, first_call):
    design, X = compile_chain(state_count), make_clipped_readings(12_000)
    whole = design.run(X)
    errors = abs(whole.proba - design.model.predict_proba(X)).sum(axis=1) / 2
    assert errors[21:].max() > 0.4 and errors[whole.status == "ok"].max() < 0.1
    assert whole.status[[19, 20, 59, -1]].tolist() == ["ok", "clipped", "clipped", "ok"]
    getattr(design, first_call)(X[:21])
    statuses = [design.resume(part).status for part in np.split(X[21:], [1, 1, 45, 70])]
    assert np.concatenate(statuses).tolist() == whole.status[21:].tolist()


def test_stored_design_keeps_clip_flag_across_calls():
    design = bm1gen.load_design(ROOT / "tests/fixtures/format2/tracker_chain")
    X = np.full((71, 2), np.nan)
    X[:30, 0], X[30, 0] = 0, -1e3
    whole = design.run(X).status.tolist()
    design.run(X[:10])
    statuses = [design.resume(part).status for part in np.split(X[10:], [10, 21, 22])]
    assert np.concatenate(statuses).tolist() == whole[10:]
    assert whole[31] == "clipped"


def test_link_keeps_clip_flag():
    design, X = compile_chain(2), make_clipped_readings(26)[18:]
    with simulated_line(design.spec, "amaranth") as line:
        board = Connection(design, line, timeout=600)
        board.predict(X[:3])
        assert board.resume(X[3:]).status.tolist() == ["clipped"] * 5


def test_c_header_matches_python(tmp_path):
    design, X = compile_chain(3), make_clipped_readings(12_000)
    X[11_950] = 99
    header = CompiledHeader(tmp_path, design.spec, design.model)
    state, codes, statuses = np.zeros(1, np.uint32), np.zeros(2, header.code_type), []
    for step, row in enumerate(X):
        status = header.follow(state, int(step == 11_960), header.encode(row, codes), codes)
        statuses.append(Status(status).name.lower())
    assert statuses == design.run(X, [11_960, 40]).status.tolist()
    assert statuses[11_949] == "ok"  # so the first flag has expired


def test_clipped_outlier_flags_only_its_own_row():
    sensor = bm1gen.Gaussian("x", [0, 1], 1, outliers=0.05)
    design = bm1gen.compile(bm1gen.Model([0, 1], [sensor], transition=[[0.999, 0.001], [0.001, 0.999]]))
    run = design.run([0, 99, 0])
    assert run.status.tolist() == ["ok", "clipped", "ok"]
    assert run.proba == pytest.approx(design.model.predict_proba([0, 99, 0]), abs=0.02)


def test_clip_flag_outlasts_confusion_of_similar_states():
    sensor = bm1gen.Gaussian("v", [0, 0.3, 5], 1)
    design = bm1gen.compile(bm1gen.Model(list("abc"), [sensor], transition=np.eye(3) * 0.9985 + 0.0005))
    X, lengths = np.random.default_rng(0).normal(0.3, 1, (20, 6000)), [6000] * 20
    X[:, 300] = -999
    run = design.run(X.ravel(), lengths)
    errors = abs(run.proba - design.model.predict_proba(X.ravel(), lengths)).sum(axis=1) / 2
    assert errors.reshape(X.shape)[:, 340:].max() > 0.5 > errors[run.status == "ok"].max()
    assert run.status[-1] == "ok"


def test_flag_lasts_until_restart_on_grid_that_cannot_move():
    grid = bm1gen.Grid(bm1gen.Levels(0, 1, 6), bm1gen.Levels(0, 1, 6))
    sensors = [grid.range_sensor("a", (0, 0), 0.3), grid.range_sensor("b", (5, 0), 0.3)]
    design = bm1gen.compile(bm1gen.Model(grid, sensors, motion=bm1gen.Motion(0, dx="dx")))
    X = np.repeat([[sensor.mean[cell] for sensor in sensors] + [0] for cell in (7, 28)], [50, 2000], axis=0)
    assert design.run(X, [2049, 1]).status[[49, 2048, 2049]].tolist() == ["ok", "unresolved", "ok"]
