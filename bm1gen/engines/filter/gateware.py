"""The filter's gateware: an evidence pipeline, a single-cycle recursion and an output register."""

from typing import Any

import numpy as np
from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.memory import Memory

from bm1gen.blocks.core import Core
from bm1gen.blocks.injector.gateware import Injector
from bm1gen.blocks.packing import to_words
from bm1gen.blocks.spec import Status
from bm1gen.datapath.memory import count_magnitude_bits
from bm1gen.engines.filter.evidence_gateware import Evidence
from bm1gen.engines.filter.spec import EITHER, NEITHER, ONLY_ZERO, FilterSpec


class FilterCore(Core):
    """Takes an observation on every clock on which the result register is empty or being read.

    The first observation after a reset starts a sequence, with or without `restart`.
    """

    def __init__(self, spec: FilterSpec) -> None:
        super().__init__(spec)
        self.spec = spec
        self.evidence = Evidence(spec)
        self.valid = Signal(spec.max_latency_cycles)  # a bit for each stage of the pipeline
        self.predicted = Signal(signed(spec.max_prediction.bit_length() + 1))
        self.computed = Signal(spec.bits)
        self.stored = Signal(spec.bits)

    def elaborate(self, platform: Any) -> Module:
        m, spec, valid = Module(), self.spec, self.valid
        m.submodules.evidence = self.evidence
        advance = Signal()
        started = Signal()
        restart = Signal(spec.evidence_latency + 1)  # a bit for each stage, up to the stored word's
        restarts = self.observations.payload.restart | ~started
        is_complete = self.observations.valid & self.observations.payload.last if spec.fold else self.observations.valid
        m.d.comb += [
            advance.eq(self.get_pipeline_enable(valid[-1])),
            self.observations.ready.eq(advance),
            self.results.valid.eq(valid[-1]),
            self.evidence.enable.eq(advance),
            self.evidence.valid.eq(self.observations.valid),
            self.evidence.restart.eq(restarts),
            self.evidence.observation.eq(self.observations.payload),
        ]
        with m.If(advance):
            m.d.sync += [
                valid.eq(Cat(is_complete, valid)),
                restart.eq(Cat(restarts, restart)),
                started.eq(started | is_complete),
            ]

        mask: Value = Const(0)
        if spec.flips:
            m.submodules.injector = injector = Injector(spec.flips)
            wiring.connect(m, wiring.flipped(self.settings), injector.settings)
            m.d.comb += [injector.draw.eq(advance & valid[-4]), injector.restart.eq(restart[-3])]
            mask = injector.mask

        write_enable = Signal()
        write_data = Signal(spec.bits)
        m.d.comb += [write_enable.eq(advance & valid[-3]), write_data.eq(self.computed ^ mask)]
        propagated = (
            _add_unit_slope_curve(m, spec, self.stored, write_data, write_enable)
            if spec.curve.has_unit_slopes
            else self._add_curve(m)
        )
        conflict = self._update(m, self._predict(m, propagated, restart[-2]))
        impossible = Signal()
        with m.If(write_enable):
            m.d.sync += [self.stored.eq(write_data), impossible.eq(conflict)]

        magnitude, negative, result = self.stored[:-1], self.stored[-1], self.results.payload
        m.d.comb += result.last.eq(1)
        llr = Signal(signed(spec.bits))
        best = Signal()
        status = Signal(2)
        favours_one = ~negative & magnitude.any()
        unresolved = (
            self._add_lost_evidence_flag(m, favours_one, restart[-1], advance & valid[-2])
            if spec.uncapped_states
            else Const(0)
        )
        if spec.fold:
            overflowed = Signal()
            with m.If(write_enable):
                m.d.sync += overflowed.eq(self.evidence.flagged | overflowed & ~restart[-2])
            unresolved |= overflowed
        with m.If(advance):
            m.d.sync += [
                llr.eq((magnitude ^ negative.replicate(spec.bits)) + negative),
                best.eq(favours_one),
                status.eq(Mux(impossible, Status.IMPOSSIBLE, Mux(unresolved, Status.UNRESOLVED, Status.OK))),
            ]
        m.d.comb += [result.values[0].eq(llr), result.best.eq(best), result.status.eq(status)]
        return m

    def _add_lost_evidence_flag(self, m: Module, favours_one: Value, restart: Value, advance_result: Value) -> Value:
        """Return whether the stored word opposes a state whose evidence was lost to saturation."""
        spec, magnitude = self.spec, self.stored[:-1]
        lost = Signal(2)
        favoured = Cat(~favours_one, favours_one)
        clear_lost = restart | magnitude.all() if spec.certainty else restart
        previous_lost = Mux(clear_lost, NEITHER, lost[::-1] if spec.alternates else lost)
        with m.If(advance_result):
            saturated = previous_lost & ~favoured | favoured & spec.uncapped_states
            m.d.sync += lost.eq(Mux(magnitude == spec.max_finite, saturated, previous_lost))
        return (previous_lost & ~favoured).any()

    def _add_curve(self, m: Module) -> Value:
        """Return h of the stored word, from tables in logic."""
        curve, stored = self.spec.curve, self.stored
        propagated = _add_lookup(m, curve.base, stored[curve.offset_bits :], "base")
        if curve.offset_bits:
            rise = _add_lookup(m, curve.slope, stored[curve.offset_bits :], "slope") * stored[: curve.offset_bits]
            propagated = propagated + rise.shift_right(curve.offset_bits)
        return propagated.shift_right(curve.fraction)

    def _predict(self, m: Module, propagated: Value, restart: Value) -> Value:
        """Drive `predicted`, and return the mask of possible next states."""
        spec, stored = self.spec, self.stored
        expected: Value = Const(spec.after[0].possible | spec.after[1].possible, 2)
        if spec.certainty:
            certain, negative, (zero, one) = stored[:-1].all(), stored[-1], spec.after
            propagated = Mux(certain, Mux(negative, zero.llr, one.llr), propagated)
            expected = Mux(certain, Mux(negative, zero.possible, one.possible), expected)
        m.d.comb += self.predicted.eq(Mux(restart, spec.start.llr, propagated))
        return Mux(restart, spec.start.possible, expected)

    def _update(self, m: Module, expected: Value) -> Value:
        """Drive `computed`, and return whether the readings are impossible."""
        spec, evidence, width = self.spec, self.evidence, self.spec.bits - 1
        # -x is ~(x - 1), so two adders side by side give the magnitude with no carry chain after them.
        total, total_minus_one = self.predicted + evidence.llr, self.predicted + evidence.llr_minus_one
        negative = total[-1]
        absolute = Mux(negative, ~total_minus_one[: len(total)], total.as_unsigned())[:-1]
        magnitude = Mux(absolute[width:].any(), spec.top, absolute[:width])
        if not spec.certainty:
            m.d.comb += self.computed.eq(Cat(magnitude, negative))
            return Const(0)
        finite = Cat(magnitude[0] & ~magnitude[1:].all(), magnitude[1:], negative)
        conflict = (expected & evidence.allowed) == NEITHER
        states = Mux(conflict, expected, expected & evidence.allowed)
        m.d.comb += self.computed.eq(Mux(states == EITHER, finite, Cat(Const(spec.top, width), states == ONLY_ZERO)))
        return conflict


def _add_unit_slope_curve(m: Module, spec: FilterSpec, stored: Value, write_data: Value, write_enable: Value) -> Value:
    """Return h of the stored word, as its magnitude times -1, 0 or 1 plus a correction.

    The corrections are in a block RAM that is read as the word is written, so the loop still takes one clock.
    """
    curve = spec.curve
    bits = curve.pack_corrections()
    m.submodules.corrections = rom = Memory(shape=bits.shape[1], depth=len(bits), init=to_words(bits))
    port: Any = rom.read_port()
    address_width = (curve.segments_per_sign - 1).bit_length()
    segment, is_past_end = (
        write_data[:-1][curve.offset_bits :][:address_width],
        write_data[:-1][curve.offset_bits + address_width :].any(),
    )
    m.d.comb += [
        port.addr.eq(Cat(segment | is_past_end.replicate(address_width), write_data[-1])),
        port.en.eq(write_enable),
    ]
    has_slope, inverts, correction = port.data[0], port.data[1], port.data[2:].as_signed()
    scaled = Cat(stored[:-1] & has_slope.replicate(spec.bits - 1), 0) ^ inverts.replicate(spec.bits)
    return scaled.as_signed() + correction


def _add_lookup(m: Module, values: np.ndarray, address: Value, name: str) -> Value:
    shape = signed(count_magnitude_bits(values) + 1)
    # A block RAM's output is too slow for a loop that closes in one clock.
    rom = Memory(shape=shape, depth=len(values), init=values.tolist(), attrs={"rom_style": "logic"})
    m.submodules[name] = rom
    port: Any = rom.read_port(domain="comb")
    m.d.comb += port.addr.eq(address)
    return port.data
