"""The sum of a tracker's terms, and its prior, for each beat of states."""

from typing import Any

from amaranth.hdl import Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import make_stream_member, split_codes
from bm1gen.blocks.interface import make_beat_fields
from bm1gen.blocks.pipeline import delay_signal, register
from bm1gen.engines.tracker.prediction_gateware import add_counter
from bm1gen.engines.tracker.spec import TrackerSpec
from bm1gen.evidence.fold.gateware import FoldUnit
from bm1gen.evidence.gateware import add_parallel_sum
from bm1gen.evidence.parallel import ParallelSum
from bm1gen.evidence.term import Term


class Evidence(wiring.Component):
    """Each clock with `strobe` set requests the next beat, wrapping round after the last.

    `sums` and `impossible` follow `evidence_latency` clocks later, and `prior` one clock before them. `codes` and the
    dither `phase` must be stable meanwhile.
    """

    strobe: Any
    codes: Any
    phase: Any
    sums: Any
    impossible: Any
    prior: Any

    def __init__(self, spec: TrackerSpec, **extra_members: Any) -> None:
        self.spec, lanes = spec, spec.values_per_beat
        self._indices: dict[tuple[int, int], Value] = {}
        super().__init__(
            {
                "strobe": In(1),
                "codes": In(sum(spec.code_widths)),
                "phase": In(spec.dither.width if spec.dither else 1),  # Verilog has no zero-width wire
                "sums": Out(spec.cost_width - spec.guarded).array(lanes),
                "impossible": Out(lanes),
                "prior": Out(spec.bits).array(lanes),
            }
            | extra_members
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec = Module(), self.spec
        sums = self._add_summation(m, spec.summation, spec.evidence_latency) if spec.addends else []
        for lane, (total, impossible) in enumerate(sums):
            m.d.comb += [self.sums[lane].eq(total), self.impossible[lane].eq(impossible)]
        priors = self._add_summation(m, spec.prior_summation, spec.evidence_latency - 1)
        m.d.comb += [prior.eq(cost) for prior, (cost, _) in zip(self.prior, priors, strict=True)]
        return m

    def _add_summation(self, m: Module, summation: ParallelSum, latency: int) -> list[tuple[Value, ...]]:
        """Return each lane's sum and impossible flag, `latency` clocks after the strobe."""

        def get_group(term: Term, delay: int) -> Value:
            beats_per_group = max(1, self.spec.hypothesis_count // term.hypothesis_count // self.spec.values_per_beat)
            return self._get_group_index(m, beats_per_group, delay + latency - summation.latency)

        return add_parallel_sum(m, summation, split_codes(self.spec, self.codes), get_group, self.phase)

    def _get_group_index(self, m: Module, beats_per_group: int, delay: int) -> Value:
        """Return a counter that increments every `beats_per_group` strobes, delayed by `delay` clocks."""
        if (beats_per_group, delay) not in self._indices:
            strobe = delay_signal(m, self.strobe, delay, "strobe", reset_less=False)
            _, carry = add_counter(m, "heading", beats_per_group, strobe)
            group, _ = add_counter(m, "group", self.spec.beats // beats_per_group, carry)
            self._indices[beats_per_group, delay] = group
        return self._indices[beats_per_group, delay]


class FoldedEvidence(Evidence):
    """Takes the sums from a fold, which completes before the first strobe. `flagged` is valid from the last sums."""

    beats: Any
    flagged: Any

    def __init__(self, spec: TrackerSpec) -> None:
        code_width = max(scale.count for scale in spec.table_scales).bit_length()
        beats = spec.interface.observations._replace(
            fields=make_beat_fields(len(spec.scales), code_width, keeps_state=False)
        )
        super().__init__(spec, beats=make_stream_member(beats), flagged=Out(1))

    def elaborate(self, platform: Any) -> Module:
        m, spec = super().elaborate(platform), self.spec
        assert spec.fold is not None
        m.submodules.fold = fold = FoldUnit(spec.fold, spec.values_per_beat)
        wiring.connect(m, wiring.flipped(self.beats), fold.beats)
        m.d.comb += fold.costs.ready.eq(
            delay_signal(m, self.strobe, spec.evidence_latency - 1, "taking", reset_less=False)
        )
        costs = fold.costs.payload
        m.d.comb += [total.eq(register(m, cost, "sum")) for total, cost in zip(self.sums, costs["values"], strict=True)]
        m.d.comb += self.impossible.eq(register(m, costs.impossible, "excluded"))
        with m.If(fold.costs.ready):
            m.d.sync += self.flagged.eq(costs.flagged)
        return m
