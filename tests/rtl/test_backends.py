import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import make_random_model, requires_icarus, requires_verilator, run_cli, run_cli_json

import bm1gen
from bm1gen.engines.accuracy import compute_total_variation
from bm1gen.engines.stochastic.machine import StochasticMachine

BACKENDS = [
    "amaranth",
    pytest.param("icarus", marks=requires_icarus),
    pytest.param("verilator", marks=requires_verilator),
]


@pytest.mark.parametrize("backend", BACKENDS)
def test_backend_matches_fast_simulator_and_writes_vcd(backend, tmp_path):
    (tmp_path / "in.csv").write_text("sky,pressure\ndark,990\n,1030\nclear,2000\n")
    expected = run_cli_json("simulate", "weather", tmp_path / "in.csv", "--engine", "bm1")
    options = ["--engine", "bm1", "--backend", backend, "--vcd", tmp_path / "w.vcd"]
    assert run_cli_json("simulate", "weather", tmp_path / "in.csv", *options) == expected
    assert expected["status"] == ["ok", "ok", "clipped"]
    waveform = (tmp_path / "w.vcd").read_text()
    assert "running" in waveform
    assert waveform.count("\n#") > sum(expected["cycles"])


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_check_detects_off_by_one_latency(backend, monkeypatch):
    design = bm1gen.compile("weather", engine="bm1")
    simulate = StochasticMachine.simulate
    design.check(backend=backend)
    monkeypatch.setattr(StochasticMachine, "simulate", lambda *a: simulate(*a)._replace(cycles=simulate(*a).cycles + 1))
    with pytest.raises(AssertionError, match="differ in cycles"):
        design.check(backend=backend)


@requires_icarus
@pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")
@settings(max_examples=16)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 4), st.sampled_from(["paper", "bm1", "log", "filter"]))
def test_random_model_meets_accuracy_and_matches_verilog(seed, rows, sensors, engine):
    model = make_random_model(seed, 2 if engine == "filter" else rows, sensors, zeros=0.2, continuous=True)
    if engine == "filter":
        model = replace(model, transition=np.random.default_rng(seed).dirichlet([1, 1], 2))
    design = bm1gen.compile(model, engine=engine)
    X = model.sample(2000, seed)[0]
    X[1::4, 0] = np.nan
    assert compute_total_variation(design.predict_proba(X), model.predict_proba(X)).mean() <= design.options.accuracy
    design.check(X[:3], backend="icarus")


def test_missing_simulator_error_names_package(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "apt install iverilog" in run_cli("simulate", "weather", "--backend", "icarus", ok=False).stderr
