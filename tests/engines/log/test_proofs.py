"""Formal proofs over every sequence of observations, stalls and resets."""

import numpy as np
import pytest
from amaranth.hdl import Array, Assert, Module, Mux, ResetSignal, Signal
from formal import prove

from bm1gen.blocks.core import split_codes
from bm1gen.datapath.graph import Node, Operation
from bm1gen.engines.log import gateware
from bm1gen.engines.log.machine import LogMachine
from bm1gen.evidence.table import TableTerm
from bm1gen.model.scales import Levels

# By code and hypothesis. All costs can be at their maximum at once, and hypotheses can tie.
COSTS = [[[3, 0, 1], [0, 3, 3]], [[3, 1, 0], [1, 0, 2]]]
PRIOR = [1, 0, 1]


def prove_core(lanes):
    """Track one arbitrary observation, selected by `track`, to its result beats. Counters cover all the others."""

    def make_term(costs):
        cost = np.array(costs, dtype=np.uint8)
        return TableTerm(cost, cost > 3, count=len(cost), width=int(cost.max()).bit_length())

    spec = LogMachine((Levels(0, 1, 2),) * 2, tuple(map(make_term, COSTS)), make_term([PRIOR]), 1.0, lanes)
    m = Module()
    m.submodules.core = core = spec.gateware()
    observations, results, answer = core.observations, core.results, core.results.payload
    accepted, beat_accepted = observations.valid & observations.ready, results.valid & results.ready
    finished = beat_accepted & answer.last

    pending_count = Signal(5)
    beat = Signal(2)
    idle_cycles = Signal(5)
    stalled = Signal()
    m.d.sync += [pending_count.eq(pending_count + accepted - finished), stalled.eq(results.valid & ~results.ready)]
    m.d.sync += idle_cycles.eq(Mux(results.valid | (pending_count == 0), 0, idle_cycles + 1))
    with m.If(beat_accepted):
        m.d.sync += beat.eq(Mux(answer.last, 0, beat + 1))

    track = Signal()
    tracking = Signal()
    queue_position = Signal(5)
    codes = Signal(4)
    with m.If(~tracking & track & accepted):
        m.d.sync += [tracking.eq(1), queue_position.eq(pending_count - finished), codes.eq(observations.payload.codes)]
    with m.Elif(finished):
        m.d.sync += [tracking.eq(tracking & (queue_position != 0)), queue_position.eq(queue_position - 1)]
    scores = [Signal(8, name=f"score{index}") for index in range(len(PRIOR))]
    for index, score in enumerate(scores):
        pairs = zip(COSTS, split_codes(spec, codes), strict=True)
        m.d.comb += score.eq(PRIOR[index] + sum(Array([a[index], b[index], 0, 0])[code] for (a, b), code in pairs))
    best = Mux((scores[0] <= scores[1]) & (scores[0] <= scores[2]), 0, Mux(scores[1] <= scores[2], 1, 2))

    with m.If(~ResetSignal()):
        m.d.comb += [
            Assert(idle_cycles < spec.max_latency_cycles),
            Assert(pending_count <= spec.max_latency_cycles),
            Assert(results.valid | ~stalled),
        ]
        with m.If(results.valid):
            m.d.comb += [Assert(pending_count > 0), Assert(answer.last == (beat == spec.beats - 1))]
            with m.If(tracking & (queue_position == 0)):
                m.d.comb += Assert(~answer.last | (answer.best == best))
                for index, score in enumerate(scores):
                    m.d.comb += Assert((beat != index // lanes) | (answer["values"][index % lanes] == score))
    return prove(m, [observations.valid, observations.payload.as_value(), results.ready, track])


@pytest.mark.parametrize("lanes", [1, *(pytest.param(lanes, marks=pytest.mark.slow) for lanes in (2, 3))])
def test_scores_are_output_once_in_order_without_overflow(lanes):
    assert prove_core(lanes)


def test_proof_detects_adder_overflow(monkeypatch):
    monkeypatch.setattr(Node, "__add__", lambda a, b: a._combine(Operation.ADD, b, 0, b.high))
    assert not prove_core(1)


def test_proof_detects_ignored_backpressure(monkeypatch):
    monkeypatch.setattr(gateware, "EnableInserter", lambda enable: lambda m: m)
    assert not prove_core(1)
