"""Unbounded proofs of the control blocks, each with a negative control whose claim is off by one."""

import pytest
from amaranth.hdl import Assert, Assume, Module, ResetSignal, Signal
from formal import prove

from bm1gen.blocks.pipeline import delay_signal
from bm1gen.engines.stochastic import stop, stop_controller
from bm1gen.engines.stochastic.readout import QUEUE_DEPTH, Readout
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.engines.stochastic.stop_controller import StopController
from bm1gen.engines.stochastic.timing import READ_LATENCY


@pytest.mark.parametrize(("latency", "holds"), [(READ_LATENCY, True), (READ_LATENCY + 1, False)])
def test_readout_neither_drops_nor_repeats_beats(latency, holds):
    rows, m = QUEUE_DEPTH + 1, Module()
    m.submodules.readout = readout = Readout(rows, 1, flush_steps=1)
    ready, step_count, received, start = Signal(), Signal(4), Signal(4), Signal(init=1)
    beat = readout.beats.payload
    # Only the last row has a count, so any beat lost or repeated before it moves it.
    m.d.sync += [
        start.eq(0),
        step_count.eq(step_count + readout.step),
        received.eq(received + (readout.beats.valid & ready)),
    ]
    m.d.comb += [readout.start.eq(start), readout.beats.ready.eq(ready)]
    m.d.comb += readout.counts.eq(delay_signal(m, step_count == rows - 1, latency, "count"))
    m.d.comb += [Assume(~ResetSignal()), Assert(start | ~readout.done | (received == rows))]
    with m.If(readout.beats.valid):
        m.d.comb += Assert((beat.counts[0] == beat.last) & (beat.last == (received == rows - 1)))
    assert prove(m, [ready]) == holds


@pytest.mark.parametrize(("slack", "holds"), [(0, True), (-1, False)])
@pytest.mark.slow
def test_count_never_exceeds_max_count(slack, holds, monkeypatch):
    for module in stop, stop_controller:  # the real sizes take the prover many minutes
        monkeypatch.setattr(module, "BLOCK", 16)
        monkeypatch.setattr(module, "LAG", 8)
    rule, m = StopRule(32, (3, 2)), Module()
    m.submodules.controller = controller = StopController(rule, row_count=2)
    fired, ended, count = Signal(2), Signal(), Signal(6)
    running = ~ended
    m.d.sync += ended.eq(ended | controller.final)
    m.d.sync += count.eq(count + (delay_signal(m, running, 5, "counting", reset_less=False) & fired[0]))
    m.d.comb += [controller.running.eq(running), controller.fired.eq(fired)]
    m.d.comb += [Assume(~ResetSignal()), Assert(count <= rule.max_count + slack)]
    assert rule.max_count == 26
    assert prove(m, [fired]) == holds
