"""Gateware for the stop rule."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.pipeline import delay_signal, reduce_or
from bm1gen.engines.stochastic.stop import BLOCK, LAG, StopRule
from bm1gen.engines.stochastic.timing import CELL_LATENCY


class StopController(wiring.Component):
    """Asserts `final` in the last cycle of a run. `threshold_met` then indicates whether the evidence ended it."""

    running: Signal
    fired: Signal
    impossible: Signal
    final: Signal
    threshold_met: Signal

    def __init__(self, rule: StopRule, row_count: int) -> None:
        inputs = {"running": In(1), "fired": In(row_count), "impossible": In(1)}
        super().__init__(inputs | {"final": Out(1), "threshold_met": Out(1)})
        self._rule = rule

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rule = self._rule
        cycle = Signal(range(max(rule.max_cycles, 2)), reset_less=True)
        m.d.sync += cycle.eq(Mux(self.running, cycle + 1, 0))
        at_max_cycles = 1
        if rule.max_cycles > 1:
            at_max_cycles = delay_signal(m, self.running & (cycle == rule.max_cycles - 2), 1, "at_max_cycles")
        if not rule.thresholds:
            m.d.comb += self.final.eq(at_max_cycles)
            return m

        block_bits = BLOCK.bit_length() - 1
        threshold = Signal(range(max(rule.thresholds) + 1), reset_less=True)
        m.d.sync += threshold.eq(rule.thresholds[0])
        for octave in range(1, len(rule.thresholds)):
            with m.If(cycle[block_bits + octave - 1]):
                m.d.sync += threshold.eq(rule.thresholds[octave])

        # Pad the latency to `LAG` for every row count; counting and comparing take two of those cycles.
        any_fired, tree_latency = reduce_or(m, self.fired, "any")
        any_fired = delay_signal(m, any_fired, LAG - 2 - (CELL_LATENCY + 1) - tree_latency, "any_fired")
        evidence = Signal(range(rule.max_count + 1), reset_less=True)
        m.d.sync += evidence.eq(Mux(delay_signal(m, self.running, LAG - 2, "running"), evidence + any_fired, 0))
        m.d.sync += self.threshold_met.eq(evidence >= threshold)

        block_done = delay_signal(m, self.running & (cycle[:block_bits] == BLOCK - 2), 1, "block_done")
        m.d.comb += self.final.eq(at_max_cycles | block_done & (self.threshold_met | self.impossible))
        return m
