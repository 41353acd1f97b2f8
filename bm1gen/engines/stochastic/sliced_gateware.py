"""The sliced core, which runs rounds through one narrow matrix and carries each row's weight between them."""

import numpy as np
from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import split_codes
from bm1gen.blocks.pipeline import delay_signal
from bm1gen.engines.stochastic.gateware import MatrixCore
from bm1gen.engines.stochastic.prior import compute_bit_length, generate_prior_streams, shift_registers
from bm1gen.engines.stochastic.readout import Readout
from bm1gen.engines.stochastic.regeneration import SLICED_VALUE_BITS
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.engines.stochastic.timing import CELL_LATENCY, DRAIN_LATENCY, READ_LATENCY, RESCALE_LATENCY, SELECT_LATENCY


class SlicedCore(MatrixCore):
    """Each round selects its sensors' codes, runs, drains, and shifts its counts into the weights.

    A reset enters the drain state of a discarded round, which flushes the counters.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, counters, rows = self.spec, self.counters, self.spec.hypothesis_count
        m.submodules.weights = weights = Weights(spec)
        m.submodules.readout = readout = Readout(rows, SLICED_VALUE_BITS, flush_steps=0)

        idle = Signal()
        selecting = Signal(SELECT_LATENCY)
        running = Signal()
        draining = Signal(DRAIN_LATENCY, init=1)
        stepping = Signal()
        reading = Signal()
        discard = Signal(init=1)
        start = idle & self.observations.valid
        parts = self.add_shared_parts(m, start, running, weights.ones)

        step_index = Signal(range(spec.counter_steps + 1))
        round_index = Signal(range(max(spec.slice_count, 2)))
        pass_index = Signal(range(max(spec.passes, 2)))
        last_step = stepping & (step_index == spec.counter_steps - 1)
        latency = READ_LATENCY + RESCALE_LATENCY
        round_done = delay_signal(m, last_step, latency, "round_done", reset_less=False)
        last_slice = delay_signal(m, round_index == spec.slice_count - 1, 1, "last_slice")
        is_last = last_slice & delay_signal(m, pass_index == spec.passes - 1, 1, "last_pass")
        next_round = round_done & ~discard & ~is_last
        start_readout = round_done & ~discard & is_last
        run_done, readout_done = running & parts.stop_controller.final, reading & readout.done
        m.d.sync += [
            selecting.eq(selecting << 1 | start | next_round),
            running.eq(selecting[-1] | running & ~run_done),
            draining.eq(draining << 1 | run_done),
            stepping.eq(draining[-1] | stepping & ~last_step),
            reading.eq(start_readout | reading & ~readout_done),
            idle.eq(readout_done | round_done & discard | idle & ~start),
            discard.eq(discard & ~idle),
            step_index.eq(Mux(stepping, step_index + 1, 0)),
            round_index.eq(Mux(idle | next_round & last_slice, 0, round_index + next_round)),
            pass_index.eq(Mux(idle, 0, pass_index + (next_round & last_slice))),
        ]

        codes = split_codes(spec, parts.codes)
        for column, reading_port in enumerate(parts.matrix.readings):
            code_counts = [scale.count for scale in spec.scales[column :: spec.columns]]
            address = _select_address(m, codes[column :: spec.columns], code_counts, round_index, spec.slice_count)
            m.d.comb += reading_port.eq(address)
        m.d.comb += [
            self.observations.ready.eq(idle),
            counters.step.eq(stepping),
            counters.clear.eq(selecting[0]),
            weights.start.eq(idle),
            weights.running.eq(running),
            weights.word.eq(parts.words[spec.columns]),
            weights.count.eq(counters.counts[0]),
            weights.load.eq(delay_signal(m, stepping & (step_index < rows), latency, "load", reset_less=False)),
            weights.step.eq(readout.step),
            readout.start.eq(start_readout),
            readout.counts.eq(weights.value),
        ]
        self.connect_results(m, readout, parts.impossible, ~weights.unresolved)
        return m


def _select_address(m: Module, codes: list[Value], counts: list[int], round_index: Value, slice_count: int) -> Value:
    """Return the address of this round's reading in a column's concatenated tables; past the end if it is missing."""
    padding = [0] * (slice_count - len(codes))  # the last slice may have fewer sensors
    choices = {"code": codes, "count": counts, "base": np.cumsum([0, *counts[:-1]]).tolist()}
    code, count, base = (
        delay_signal(m, Array([*values, *padding])[round_index], 1, name) for name, values in choices.items()
    )
    return delay_signal(m, Mux(code < count, base + code, sum(counts)), SELECT_LATENCY - 1, "address")


class Weights(wiring.Component):
    """Holds each row's mantissa, exponent and sticky low-count flag. `start` loads the prior.

    `ones` is the mantissa column, all ones outside a run. `load` follows each row's `count` by `RESCALE_LATENCY`. After
    the last round, each `step` outputs the next row's `value`, and `unresolved` is set if a low-count row is within
    `contending_octaves` of the best.
    """

    start: Signal
    running: Signal
    word: Signal
    count: Signal
    load: Signal
    step: Signal
    ones: Signal
    value: Signal
    unresolved: Signal

    def __init__(self, spec: StochasticSpec) -> None:
        ports = {"word": In(spec.bits), "count": In(spec.counter_width)}
        ports |= dict.fromkeys(("start", "running", "load", "step"), In(1))
        outputs = {"ones": Out(spec.hypothesis_count), "value": Out(spec.value_width), "unresolved": Out(1)}
        super().__init__(ports | outputs)
        self._spec = spec

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, bits, width = self._spec, self._spec.prior_bits, self._spec.counter_width
        assert spec.slicing is not None
        layout = data.StructLayout({"mantissa": bits, "exponent": spec.exponent_width, "low_count": 1})
        rows = [Signal(layout, name=f"row{row}", reset_less=True) for row in range(spec.hypothesis_count)]
        head = rows[0]

        streams = generate_prior_streams(m, [row.mantissa for row in rows], self.word, bits, bits)
        prior_enable = delay_signal(m, self.running, CELL_LATENCY - 1, "prior_enable")
        m.d.comb += self.ones.eq(~delay_signal(m, Mux(prior_enable, ~streams, 0), 1, "blocked"))

        # A count of 0 is rescaled as a count of 1.
        count = delay_signal(m, self.count, 1, "count")
        shift = (width - compute_bit_length(self.count | 1)).as_unsigned()[: width.bit_length()]
        leading_zeros = delay_signal(m, shift, 1, "leading_zeros")
        mantissa = delay_signal(m, Cat(Const(0, bits), (count << leading_zeros)[: width - 1], 1)[-bits:], 1, "mantissa")
        exponent = (head.exponent + delay_signal(m, leading_zeros, 1, "exponent_increment"))[: spec.exponent_width]
        low_count = head.low_count | delay_signal(m, count < spec.stop.min_count, 1, "below_min_count")
        min_exponent = Signal(spec.exponent_width, reset_less=True)
        with m.If(self.start):
            priors = zip(rows, spec.slicing.mantissas.tolist(), spec.slicing.exponents.tolist(), strict=True)
            m.d.sync += [row.eq(row_mantissa | row_exponent << bits) for row, row_mantissa, row_exponent in priors]
        with m.Elif(self.load | self.step):
            m.d.sync += shift_registers(rows, [Cat(mantissa, exponent, low_count)])
        loaded = delay_signal(m, self.load, 1, "loaded")
        with m.If(self.running):
            m.d.sync += min_exponent.eq(-1)
        with m.Elif(loaded & (rows[-1].exponent < min_exponent)):
            m.d.sync += min_exponent.eq(rows[-1].exponent)

        # Delay the first row by one cycle, until `min_exponent` includes the last row.
        output_row = layout(delay_signal(m, head.as_value(), 1, "output_row"))
        exponent_gap = delay_signal(m, (output_row.exponent - min_exponent)[: spec.exponent_width], 1, "exponent_gap")
        widened = delay_signal(m, Cat(Const(0, SLICED_VALUE_BITS - bits), output_row.mantissa), 1, "widened")
        m.d.comb += self.value.eq(delay_signal(m, widened >> exponent_gap, READ_LATENCY - 2, "value"))
        step = delay_signal(m, self.step, 1, "step", reset_less=False)
        output_low_count = delay_signal(m, step & output_row.low_count, 1, "output_low_count", reset_less=False)
        is_contending = exponent_gap <= spec.contending_octaves
        m.d.sync += self.unresolved.eq(~self.start & (self.unresolved | output_low_count & is_contending))
        return m
