"""Stochastic filter gateware: the previous step's counts, shifted by the motion model, form the prior column."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import split_codes
from bm1gen.blocks.packing import to_bits
from bm1gen.blocks.pipeline import delay_signal, reduce_or
from bm1gen.engines.stochastic.cells import ComparatorCells, pad_table, read_table
from bm1gen.engines.stochastic.prior import compute_bit_length, generate_prior_streams, shift_registers
from bm1gen.engines.stochastic.regeneration import AxisMotion
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.engines.stochastic.timing import CELL_LATENCY


class BeliefUnit(wiring.Component):
    """Generates `ones`, an extra matrix column with the same latency; all ones outside a run and while `untracked`.

    `words` holds the prior's random word and one per axis. `counts` is stored on `counts_valid`; `max_count` is their
    maximum. `restart` and `finish` pulse at the start and end of a step, and `resolved` must be valid by `finish`.
    `likelihood_ones` is the product of the other columns, and `fired` is the full product one cycle later.
    """

    codes: Signal
    likelihood_ones: Signal
    fired: Signal
    words: Any
    running: Signal
    counts_valid: Signal
    counts: Any
    max_count: Signal
    restart: Signal
    finish: Signal
    resolved: Signal
    ones: Signal
    untracked: Signal
    reliable: Signal

    def __init__(self, spec: StochasticSpec) -> None:
        width = spec.counter_width
        strobes = ("running", "counts_valid", "restart", "finish", "resolved")
        ports = {"codes": In(sum(spec.code_widths)), "words": In(data.ArrayLayout(spec.bits, 3))}
        ports |= {"max_count": In(width), "counts": In(data.ArrayLayout(width, spec.lanes))}
        ports |= dict.fromkeys(strobes, In(1))
        ports |= dict.fromkeys(("likelihood_ones", "fired"), In(spec.hypothesis_count))
        super().__init__(ports | {"ones": Out(spec.hypothesis_count), "untracked": Out(1, init=1), "reliable": Out(1)})
        self._spec = spec

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, filtering = self._spec, self._spec.filtering
        codes = split_codes(spec, self.codes)
        assert filtering is not None
        x, y = filtering.axes
        row_count = spec.hypothesis_count

        padded_rows = range(spec.beats * spec.lanes)
        saved_counts = [Signal.like(self.max_count, name=f"row{row}", reset_less=True) for row in padded_rows]
        with m.If(self.counts_valid):
            m.d.sync += shift_registers(saved_counts, [self.counts[lane] for lane in range(spec.lanes)])
        length = delay_signal(m, compute_bit_length(self.max_count), 1, "max_count_length")
        streams = generate_prior_streams(m, saved_counts[:row_count], self.words[0], spec.prior_bits, length)

        control_saturated = []
        for name, axis, stride, word in ("x", x, y.count, self.words[1]), ("y", y, 1, self.words[2]):
            code: Value = Const(0, 1) if axis.control is None else codes[axis.control]
            if axis.control is not None:
                control_saturated.append((code == 0) | (code == len(axis.bounds) - 2))
            m.submodules[f"{name}_shifter"] = shifter = _AxisShifter(axis, stride, row_count, spec.bits, len(code))
            m.d.comb += [shifter.code.eq(code), shifter.word.eq(word), shifter.streams_in.eq(streams)]
            streams = shifter.streams_out
        prior_enable = delay_signal(m, self.running & ~self.untracked, CELL_LATENCY - 1, "prior_enable")
        m.d.comb += self.ones.eq(~delay_signal(m, Mux(prior_enable, ~streams, 0), 1, "blocked"))

        hold_counter = Signal(range(filtering.flag_hold_steps + 1))
        surprise = Signal(range(filtering.max_surprise + 1), reset_less=True)
        likelihood_length = self._count_active_cycles(m, self.likelihood_ones, 0, "likelihood")
        posterior_length = self._count_active_cycles(m, self.fired, 1, "posterior")
        accumulated = surprise + (likelihood_length - posterior_length) - filtering.surprise_allowance
        next_surprise = delay_signal(m, accumulated, 1, "next_surprise")
        diverged = delay_signal(m, Cat(*control_saturated, next_surprise > filtering.max_surprise).any(), 1, "diverged")
        tracking = self.resolved & (self.untracked | ~diverged)
        m.d.comb += self.reliable.eq(tracking & (hold_counter == 0))
        with m.If(self.restart):
            m.d.sync += [self.untracked.eq(1), hold_counter.eq(0)]
        with m.If(self.finish):
            m.d.sync += self.untracked.eq(~tracking)
            m.d.sync += surprise.eq(Mux(self.untracked | (next_surprise < 0), 0, next_surprise))
            m.d.sync += hold_counter.eq(Mux(tracking, hold_counter - (hold_counter != 0), filtering.flag_hold_steps))
        return m

    def _count_active_cycles(self, m: Module, ones: Value, lag: int, name: str) -> Value:
        """Count a run's cycles with any of `ones` set, `lag` cycles after the cells. Return the count's bit length."""
        any_one, latency = reduce_or(m, ones, f"any_{name}")
        counting = delay_signal(m, self.running, CELL_LATENCY + lag + latency, f"{name}_counting")
        was_running = delay_signal(m, self.running, 1, "was_running")
        starting = delay_signal(m, self.running & ~was_running, 1, f"{name}_starting")
        active_cycles = Signal(range(self._spec.stop.max_cycles + 1), name=f"{name}_active_cycles", reset_less=True)
        m.d.sync += active_cycles.eq(Mux(starting, 0, active_cycles + (counting & any_one)))
        return delay_signal(m, compute_bit_length(active_cycles), 1, f"{name}_length")


class _AxisShifter(wiring.Component):
    """Gives every row the stream of one neighbour along an axis, selected by `word` three cycles earlier."""

    code: Signal
    word: Signal
    streams_in: Signal
    streams_out: Signal

    def __init__(self, axis: AxisMotion, stride: int, row_count: int, bits: int, code_width: int) -> None:
        inputs = {"code": In(code_width), "word": In(bits)}
        super().__init__(inputs | {"streams_in": In(row_count), "streams_out": Out(row_count)})
        self._axis, self._stride = axis, stride

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axis, stride = self._axis, self._stride
        bits, move_count = len(self.word), len(self._axis.offsets)
        bounds = read_table(m, to_bits(pad_table(axis.bounds), bits).reshape(-1, move_count * bits), self.code)
        word = ComparatorCells.prepare(m, self.word, "move")
        comparisons = Cat(word < bounds.word_select(move, bits) for move in range(move_count))
        below_bound = delay_signal(m, comparisons, 1, "below_bound")
        selected = delay_signal(m, below_bound & ~Cat(Const(0, 1), below_bound[:-1]), 1, "selected")

        def select_stream(row: int) -> Value:
            position = row // stride % axis.count
            valid_moves = [move for move in enumerate(axis.offsets) if 0 <= position - move[1] < axis.count]
            return Cat(selected[move] & self.streams_in[row - offset * stride] for move, offset in valid_moves).any()

        m.d.comb += self.streams_out.eq(Cat(select_stream(row) for row in range(len(self.streams_out))))
        return m
