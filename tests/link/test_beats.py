"""Observations sent as beats, which span frames, over a line that corrupts and repeats frames."""

import numpy as np
import pytest
from amaranth.hdl import Module, Signal
from rig import Cable, FrameCorruptor, assert_same_run, sample_readings
from rig import host_clock as host_clock
from support import make_random_model, requires_verilator

import bm1gen
from bm1gen.blocks.core import Core
from bm1gen.blocks.predictor import Predictor
from bm1gen.blocks.spec import Spec
from bm1gen.link import virtual
from bm1gen.link.host import Connection
from bm1gen.link.virtual import simulated_line

pytestmark = [pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning"), requires_verilator]


@pytest.fixture(autouse=True)
def small_frames(monkeypatch):
    monkeypatch.setattr(virtual, "BUFFER_BYTES", 64)


def test_corrupted_frame_does_not_affect_observation():
    design, corruptor = (
        bm1gen.compile(make_random_model(1, rows=3, sensors=30), fold=True),
        FrameCorruptor(0.04, seed=1),
    )
    with simulated_line(design.spec) as line:
        board = Connection(design, Cable(line, corruptor, corruptor), timeout=60)
        while corruptor.count < 100:
            X = sample_readings(design, 20, corruptor.count)
            X[3] = np.nan
            assert_same_run(board.run(X), design.run(X))
            assert board.predict(X).tolist() == design.predict(X).tolist()


class RunningSum(Spec, frozen=True):
    """The sum of all codes so far, which reveals any lost or duplicated beat."""

    value_name, keeps_state = "sums", True
    hypothesis_count, value_count, value_width, max_latency_cycles = 2, 1, 16, 1
    default_codes = np.zeros(20, dtype=np.int32)

    def gateware(self):
        return RunningSumCore(self)


class RunningSumCore(Core):
    def elaborate(self, platform):
        m, total, beat, observations = Module(), Signal(16), self.results.payload, self.observations
        m.d.comb += [observations.ready.eq(~self.results.valid), beat["values"][0].eq(total), beat.last.eq(1)]
        with m.If(self.results.ready):
            m.d.sync += self.results.valid.eq(0)
        with m.If(observations.valid & observations.ready):
            m.d.sync += [total.eq(total + observations.payload.code), self.results.valid.eq(observations.payload.last)]
        return m


def test_stateful_core_receives_each_beat_once():
    design, corruptor = Predictor(), FrameCorruptor(0.15, seed=2)
    design.model = bm1gen.Model(["a", "b"], [bm1gen.Table(f"s{i}", np.full((2, 3), 1 / 3)) for i in range(20)])
    design.spec = RunningSum((bm1gen.Categories((0, 1, 2)),) * 20)
    X = np.random.default_rng(0).integers(3, size=(150, 20)) * (np.arange(150) % 7 > 0)[:, None]
    with simulated_line(design.spec) as line:
        board = Connection(design, Cable(line, corruptor, corruptor), timeout=60)
        sums = np.r_[board.run(X[:100]).sums, board.resume(X[100:]).sums]
    assert sums[:, 0].tolist() == X.sum(axis=1).cumsum().tolist() and corruptor.count > 30
