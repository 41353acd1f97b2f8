"""Converters and a summary, through the interfaces that users have."""

import csv
from functools import cache

import numpy as np
import pytest
from amaranth.sim import Simulator
from filter_models import make_chain_model
from rig import assert_same_run
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
from support import make_random_model, run_cli, run_cli_json

import bm1gen
from bm1gen import Gaussian, Levels
from bm1gen.compiler.store import serialize_design
from bm1gen.fpga.board import load_board
from bm1gen.fpga.estimate import estimate
from bm1gen.link.host import Connection
from bm1gen.link.virtual import simulated_line

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.Bm1genWarning")

BOTH = {"answer": "summary", "input_levels": {"*": Levels(-30, 0.03, 2048)}}


@cache
def filter_design():
    return bm1gen.compile(make_chain_model(0.2, 0.3, Gaussian("x", [0, 1], 1)), flip_rates=0, **BOTH)


def test_stored_design_keeps_wrappers_and_works_in_cli(tmp_path):
    words = "boat", "--grid", 4, "--engine", "log", "--answer", "summary", "--input-levels", "d0=-20:0.05:4096"
    made = run_cli_json("generate", *words, "--input-levels", "b1=0:0.3515625:1024", "-o", tmp_path / "core")
    design = bm1gen.load_design(tmp_path / "core")
    assert design.fingerprint == made["fingerprint"] != design.spec.bare.fingerprint
    assert design.spec.converted_sensors == {0, 3} and design.spec.board_hash != design.spec.inner.board_hash
    sheet = (tmp_path / "core/datasheet.md").read_text()
    assert all(text in sheet for text in ("1 clipped", "the bit above them says missing", "the mean of ix times 64"))

    run_cli("simulate", tmp_path / "core", "-o", tmp_path / "out.csv", "--plot", tmp_path / "out.png")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    exact = design.model.predict_proba([design.model.example])
    assert list(row) == ["best", "probability", "x", "y", "mean_x", "mean_y", "status", "cycles"]
    assert float(row["probability"]) == pytest.approx(exact.max(), abs=0.05)
    assert float(row["mean_x"]) == pytest.approx(design.model.grid.mean(exact)[0, 0], abs=1)
    assert "--answer summary" in run_cli("simulate", tmp_path / "core", "--posterior", ok=False).stderr
    assert "the bare core" in run_cli("faults", tmp_path / "core", ok=False).stderr

    board = load_board("icebreaker")
    assert estimate(design.spec, board).luts > estimate(design.spec.bare, board).luts + 500


def test_stored_design_matches_its_board(tmp_path):
    design = filter_design()
    (tmp_path / "design.json").write_bytes(serialize_design(design, "core"))
    stored = bm1gen.load_design(tmp_path)
    assert (stored.fingerprint, stored.spec.board_hash) == (design.fingerprint, design.spec.board_hash)
    assert serialize_design(stored, "core") == serialize_design(design, "core")


def test_board_flags_later_steps_and_resumes():
    design = filter_design()
    X = np.array([0.3, 25, 1, 0, np.nan, 1, 0.2, 2, -1, 0.5])[:, None]
    with simulated_line(design.spec, "amaranth") as line:
        board = Connection(design, line)
        assert_same_run(board.run(X[:2]), design.run(X[:2]))
        assert_same_run(later := board.resume(X[2:]), design.resume(X[2:]))
        with pytest.raises(ValueError, match="no posterior"):
            board.predict_proba(X)
    assert (later.status[0], later.status[-1]) == ("clipped", "ok")


def test_flip_rate_change_needs_no_rebuild():
    spec = filter_design().spec
    faulty = spec.with_flip_rates(0.25)
    assert faulty.board_hash == spec.board_hash and faulty.settings != spec.settings


def test_retrained_model_keeps_wrappers_and_hardware():
    X, y = load_iris(return_X_y=True)
    old = bm1gen.compile(GaussianNB().fit(X[::2], y[::2]), X, reloadable=True, **BOTH)
    retrained = GaussianNB().fit(X[1::2], y[1::2])
    new = bm1gen.compile(retrained, X, like=old)
    assert new.spec.board_hash == old.spec.board_hash and new.spec.tables_id not in (0, old.spec.tables_id)
    assert np.mean(new.predict(X) == retrained.predict(X)) >= 0.99


@pytest.mark.parametrize("lanes", [3, 1])
def test_wrapped_pipeline_keeps_throughput(lanes):
    spec = bm1gen.compile(make_random_model(2, 3, continuous=True), lanes=lanes, engine="log", **BOTH).spec
    core, offered = spec.gateware(), []

    async def send_observations(context):
        context.set(core.observations.valid, 1)
        context.set(core.results.ready, 1)
        for _ in range(spec.max_latency_cycles + 12):
            offered.append((await context.tick().sample(core.results.valid))[-1])

    simulator = Simulator(core)
    simulator.add_clock(1e-8)
    simulator.add_testbench(send_observations)
    simulator.run()
    assert np.flatnonzero(offered).tolist() == list(
        range(spec.max_latency_cycles, spec.max_latency_cycles + 12, 3 // lanes)
    )
