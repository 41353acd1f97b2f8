"""The link with stateful cores, whose state reveals any duplicated observation."""

import numpy as np
import pytest
from amaranth.hdl import Module, Mux, Signal
from rig import Cable, FrameCorruptor, assert_same_run
from rig import host_clock as host_clock
from support import requires_verilator
from tracker_models import get_tracker_design, make_plane_model

import bm1gen
from bm1gen.blocks.core import Core
from bm1gen.blocks.predictor import Predictor
from bm1gen.blocks.spec import Spec, Status
from bm1gen.link.host import Connection
from bm1gen.link.virtual import simulated_line

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


class RunningSum(Spec, frozen=True):
    """The sum of the codes so far. Its lowest bit is the best hypothesis, and a sum below 4 is unresolved."""

    value_name, keeps_state = "sums", True
    hypothesis_count, value_count, value_width, max_latency_cycles = 2, 1, 8, 1

    def gateware(self):
        return RunningSumCore(self)


class NonZeroRunningSum(RunningSum, frozen=True):
    def get_answered_mask(self, answers):
        return answers.values.any(axis=1)


class RunningSumCore(Core):
    def elaborate(self, platform):
        m, total, beat = Module(), Signal(8), self.results.payload
        m.d.comb += [self.observations.ready.eq(~self.results.valid), beat["values"][0].eq(total), beat.last.eq(1)]
        m.d.comb += [beat.best.eq(total[0]), beat.status.eq(Mux(total < 4, Status.UNRESOLVED, Status.OK))]
        with m.If(self.results.ready):
            m.d.sync += self.results.valid.eq(0)
        with m.If(self.observations.valid & self.observations.ready):
            m.d.sync += [total.eq(total + self.observations.payload.codes), self.results.valid.eq(1)]
        return m


def make_design(kind):
    design = Predictor()
    design.model = bm1gen.Model(["even", "odd"], [bm1gen.Table("step", np.full((2, 3), 1 / 3))])
    design.spec = kind((bm1gen.Categories((0, 1, 2)),))
    return design


@pytest.mark.parametrize(("kind", "first"), [(RunningSum, "even"), (NonZeroRunningSum, None)])
def test_unresolved_rows_are_not_sent_again(kind, first):
    design = make_design(kind)
    with simulated_line(design.spec, "amaranth") as line:
        board = Connection(design, line, timeout=60)
        labels = [first, "odd", "odd", "odd", "odd"]
        assert board.predict([[0], [1], [2], [2], [2]]).tolist() == labels
        assert board.received().labels.tolist() == labels
        assert board.resume([[1]]).sums.tolist() == [[8]]


@requires_verilator
@pytest.mark.parametrize(("kind", "history"), [("uneven", 64), ("plane, folded", 32), ("long", 1)])
def test_tracker_repeats_no_step_on_noisy_line(kind, history):
    design = (
        bm1gen.compile(make_plane_model(17, 16, sigma=0.1), accuracy=0.3)
        if kind == "long"
        else get_tracker_design(kind)
    )
    X = design.model.sample(8 if kind == "long" else 60, seed=0)[0]
    expected = design.run(X)
    with simulated_line(design.spec) as line:
        board = Connection(design, Cable(line, FrameCorruptor(0.25, 1), FrameCorruptor(0.25, 2)), timeout=60)
        assert board.session.wire.posterior_history == history
        assert_same_run(board.run(X[:5]), expected.part(slice(5)))
        assert_same_run(board.resume(X[5:]), expected.part(slice(5, None)))
        assert board.predict(X).tolist() == expected.labels.tolist()
        assert board.session.retries > 1
