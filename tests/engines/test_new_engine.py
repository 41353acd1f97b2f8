"""An engine that is defined here alone gets all that the others have, with no change to shared code."""

import subprocess

import numpy as np
import pytest
from amaranth.hdl import Array, Const, Module, Mux
from rig import serve_on_pseudo_terminal
from support import requires_icarus, run_cli_json

import bm1gen
from bm1gen.blocks.core import Core
from bm1gen.blocks.resources import Resources
from bm1gen.blocks.spec import Answers, Spec
from bm1gen.engines.engine import Engine
from bm1gen.engines.registry import ENGINES, Entry
from bm1gen.link.virtual import simulated_line


class LookUp(Spec, frozen=True, tag="lookup"):
    """For one sensor and two hypotheses: the second one's probability in 255ths, for each code."""

    probabilities: tuple[int, ...]

    value_name = "chance"
    hypothesis_count, value_count, value_width, max_latency_cycles = (property(lambda _, n=n: n) for n in (2, 1, 8, 1))

    def simulate(self, inputs):
        values = np.array(self.probabilities).take(inputs.codes, mode="clip")
        return Answers(values, values[:, 0] >> 7, np.zeros(len(values), np.uint8), np.ones(len(values), int))

    def compute_posterior(self, answers):
        return np.hstack([255 - answers.values, answers.values]) / 255

    def gateware(self):
        return LookUpCore(self)

    def estimate_resources(self):
        return Resources(luts=10, flip_flops=10, memories=())

    def describe(self):
        return {"Values": "The second hypothesis's probability, in 255ths"}


class LookUpCore(Core):
    def __init__(self, spec):
        super().__init__(spec)
        self.probabilities = spec.probabilities

    def elaborate(self, platform):
        m, code, answer = Module(), self.observations.payload.codes, self.results.payload
        last = len(self.probabilities) - 1
        probability = Array(Const(each, 8) for each in self.probabilities)[Mux(code > last, last, code)]
        m.d.comb += [self.observations.ready.eq(self.results.ready | ~self.results.valid), answer.last.eq(1)]
        m.d.comb += answer.best.eq(answer["values"][0][7])
        with m.If(self.observations.ready):
            m.d.sync += [self.results.valid.eq(self.observations.valid), answer["values"][0].eq(probability)]
        return m


class LookUpEngine(Engine):
    machine = LookUp

    def tune(self, suite, options):
        scale = suite.model.sensors[0].scale
        posterior = suite.model.predict_proba([*scale.values, None])
        return LookUp((scale,), tuple(np.rint(255 * posterior[:, 1]).astype(int).tolist()))

    def describe_error_bound(self, model, spec):
        return "No probability is off by more than 1/510"


READINGS, EXPECTED_VALUES = [0, 1, 2, None], [28, 128, 212, 128]  # 255 × 1/9, 1/2, 5/6 and 1/2


@pytest.fixture
def design(monkeypatch):
    monkeypatch.setitem(ENGINES, "lookup", Entry(LookUpEngine, is_default_for=lambda model: True))
    return bm1gen.compile(bm1gen.Model(["no", "yes"], [bm1gen.Table("x", [[8, 3, 1], [1, 3, 5]])]))


def test_search_selects_smallest_engine(design):
    assert (design.engine, design.meets_goal) == ("lookup", True)
    assert design.run(READINGS).chance[:, 0].tolist() == EXPECTED_VALUES


@requires_icarus
def test_design_passes_testbench_and_reloads(design, tmp_path):
    design.write(tmp_path, "toy")
    subprocess.run(["iverilog", "-o", "tb", "toy_tb.v", "toy.v"], cwd=tmp_path, check=True)
    assert "PASS" in subprocess.run(["vvp", "tb"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1/510" in (tmp_path / "datasheet.md").read_text()
    assert run_cli_json("simulate", tmp_path, "--backend", "icarus")["fingerprint"] == design.fingerprint


def test_design_runs_on_virtual_board(design):
    with simulated_line(design.spec, "amaranth") as line, serve_on_pseudo_terminal(line) as port:
        with bm1gen.connect(design, port, baud=115_200) as board:
            assert board.run(READINGS).values[:, 0].tolist() == EXPECTED_VALUES
