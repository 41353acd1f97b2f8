"""Gateware for a `Fold`: its datapath, and an accumulator for each lane."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from amaranth.hdl import Cat, Const, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import make_layout
from bm1gen.blocks.interface import make_beat_fields
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.pipeline import register
from bm1gen.datapath.gateware import add_datapath
from bm1gen.evidence.fold.spec import MAX_GROUPS_IN_REGISTERS, Fold

type _Lanes = Sequence[tuple[Value, ...]]  # each lane's value and impossible flag


class FoldUnit(wiring.Component):
    """Accepts one of `beats` every `groups` cycles, and produces each observation's `costs`, `lanes` per cycle.

    Lane i of a group is hypothesis `group * lanes + i`; lanes past the last hypothesis repeat it. A cost is undefined
    if its bit of `impossible` is set. An observation's groups are consecutive and in order, and the first comes
    `fold.latency + 1` cycles after its last beat is accepted. `flagged` is valid
    with the `last` group: a repeated sensor overflowed a sum, or a `lean` table received a missing reading.

    Any beat is legal; one whose sensor index is out of range adds nothing. Backpressure stalls the whole pipeline, so
    `beats.ready` depends combinationally on `costs.ready`. A reset discards all data in flight.
    """

    beats: Any
    costs: Any

    def __init__(self, fold: Fold, lanes: int) -> None:
        self.fold, self.lanes = fold, lanes
        self.groups = fold.count_groups(lanes)
        beat = make_layout(make_beat_fields(len(fold.counts), int(fold.counts.max()).bit_length(), keeps_state=False))
        costs = {"values": data.ArrayLayout(fold.width, lanes), "impossible": lanes, "flagged": 1}
        costs |= {"group": max(1, count_tree_levels(self.groups)), "last": 1}
        super().__init__(
            {"beats": In(stream.Signature(beat)), "costs": Out(stream.Signature(data.StructLayout(costs)))}
        )

    def elaborate(self, platform: object) -> Any:
        m = Module()
        fold, output = self.fold, self.costs.payload
        pipeline_enable = Signal()
        busy = Signal()
        last_group = Signal(init=self.groups == 1)
        group = Signal(range(max(2, self.groups)))
        first_beat = Signal(init=1)
        beat: Any = Signal(self.beats.payload.shape(), reset_less=True)
        m.d.comb += pipeline_enable.eq(self.costs.ready | ~self.costs.valid)
        m.d.comb += self.beats.ready.eq(pipeline_enable & (last_group | ~busy))
        with m.If(last_group | ~busy):
            m.d.sync += [beat.eq(self.beats.payload), busy.eq(self.beats.valid)]
        with m.If(busy & last_group):
            m.d.sync += first_beat.eq(beat.last)
        if self.groups > 1:
            with m.If(busy):
                m.d.sync += [last_group.eq(group == self.groups - 2), group.eq(Mux(last_group, 0, group + 1))]

        missing_error, *outputs = add_datapath(
            m, "addends", fold.build_graph(self.lanes), [beat.sensor, beat.code, group]
        )
        costs = list(batched(outputs, 2, strict=True))
        delay = fold.latency - 1  # from the beat register to its addends
        stage_valid = Signal(delay)
        m.d.sync += stage_valid.eq(Cat(busy, stage_valid))
        addend_valid = stage_valid[-1]
        load_start = register(m, first_beat, "load_start", delay)
        read_group = register(m, group, "group", delay - 2) if self.groups > 1 else Const(0)
        sums = self._build_accumulators(
            m, costs[: self.lanes], costs[self.lanes :], addend_valid, load_start, read_group
        )

        m.d.sync += self.costs.valid.eq(addend_valid & register(m, beat.last, "last_beat", delay))
        last = register(m, last_group, "last_group", delay + 1) if self.groups > 1 else Const(1)
        m.d.comb += [output.group.eq(register(m, read_group, "output_group", 3)), output.last.eq(last)]
        for lane, (total, impossible) in enumerate(sums):
            m.d.comb += [output["values"][lane].eq(total[fold.shift : -1]), output.impossible[lane].eq(impossible)]
        sum_valid = Signal()
        flagged = Signal()
        m.d.sync += sum_valid.eq(addend_valid)
        errors = Cat(register(m, missing_error, "missing_error"), *(total[-1] for total, _ in sums))
        m.d.comb += output.flagged.eq(flagged | sum_valid & errors.any())
        m.d.sync += flagged.eq(output.flagged & ~(self.costs.valid & last))
        return EnableInserter(pipeline_enable)(m)

    def _build_accumulators(
        self, m: Module, addends: _Lanes, starts: _Lanes, addend_valid: Value, load_start: Value, group: Value
    ) -> _Lanes:
        """Return the sums, one cycle after `addends` and three after `group`. Each sum's MSB is a guard bit."""
        fold, lanes = self.fold, self.lanes
        width = fold.shift + fold.width + 1
        totals = [Signal(width, name=f"sum{lane}", reset_less=True) for lane in range(lanes)]
        flags: Any = Signal(lanes, name="sum_impossible", reset_less=True) if fold.excludes else Cat()
        previous = self._store_partial_sums(m, Cat(*totals, flags), addend_valid, group)
        with m.If(addend_valid):
            for lane, (cost, impossible) in enumerate(addends):
                m.d.sync += totals[lane].eq(Mux(load_start, starts[lane][0], previous.word_select(lane, width)) + cost)
                if fold.excludes:
                    was_impossible = Mux(load_start, starts[lane][1], previous[lanes * width + lane])
                    m.d.sync += flags[lane].eq(was_impossible | impossible)
        return [(total, flags[lane] if fold.excludes else Const(0)) for lane, total in enumerate(totals)]

    def _store_partial_sums(self, m: Module, sums: Value, addend_valid: Value, group: Value) -> Value:
        """Store `sums` in a shift register, or a memory if there are many; return `group`'s from the previous beat."""
        if self.groups <= MAX_GROUPS_IN_REGISTERS:
            with m.If(addend_valid):
                return register(m, sums, "ring", self.groups - 1)
        m.submodules.sums = memory = Memory(shape=len(sums), depth=self.groups, init=[])
        write_port: Any = memory.write_port()
        read_port: Any = memory.read_port()
        m.d.comb += [write_port.addr.eq(register(m, group, "write_group", 3)), write_port.data.eq(sums)]
        m.d.comb += [write_port.en.eq(register(m, addend_valid, "write_enable")), read_port.addr.eq(group)]
        return register(m, read_port.data, "previous_sums")
