"""The output counters, one per row, and their readout logic."""

from typing import Any

import numpy as np
from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.packing import to_bits
from bm1gen.blocks.pipeline import delay_signal, make_register_copies
from bm1gen.blocks.resources import Rom, estimate_adder_luts, estimate_rom
from bm1gen.engines.stochastic.banks import BANK_ROWS, split_into_banks
from bm1gen.engines.stochastic.count_codes import LFSR_TAPS, get_lfsr_decode_table, get_lfsr_states
from bm1gen.engines.stochastic.timing import READ_LATENCY

_LANES_PER_DECODER = 2  # most block RAMs have two ports


class Counters(wiring.Component):
    """Counts each row's `ones`, one cycle after `counting`. `fired` outputs them one further cycle later.

    Each `step` then reads the next `lanes` rows, with zeros past the last row; `ones` must be all ones during readout.
    After `get_flush_steps` more steps and a `clear`, every count is zero, regardless of the previous state.
    """

    ones: Signal
    counting: Signal
    step: Signal
    clear: Signal
    fired: Signal
    counts: Any

    def __init__(self, row_count: int, width: int, lanes: int = 1) -> None:
        ports = {"ones": In(row_count), "counting": In(1), "step": In(1), "clear": In(1)}
        super().__init__(ports | {"fired": Out(row_count), "counts": Out(data.ArrayLayout(width, lanes))})
        self.width, self.lanes = width, lanes
        self.states = [Signal(width, name=f"row{row}", reset_less=True) for row in range(row_count)]
        self.enables = Signal(row_count, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        raise NotImplementedError

    @staticmethod
    def encode_counts(counts: np.ndarray, width: int) -> np.ndarray:
        """Return the register values that represent `counts`."""
        return counts

    @staticmethod
    def decode_states(states: np.ndarray, width: int) -> np.ndarray:
        return states

    @staticmethod
    def get_roms(width: int, lanes: int) -> tuple[Rom, ...]:
        return ()

    @staticmethod
    def estimate_row_luts(width: int, beats: int) -> float:
        raise NotImplementedError


class BinaryCounters(Counters):
    """The published counters: one adder per row, read through a pipelined multiplexer."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        counting, clear = delay_signal(m, self.counting, 1, "counting"), delay_signal(m, self.clear, 1, "clear")
        m.d.sync += self.enables.eq(Mux(counting, self.ones, 0))
        m.d.comb += self.fired.eq(self.enables)
        for row, state in enumerate(self.states):
            m.d.sync += state.eq(Mux(clear, 0, Mux(self.enables[row], (state + 1)[:-1], state)))

        words = [Cat(self.states[row : row + self.lanes]) for row in range(0, len(self.states), self.lanes)]
        index = Signal(range(len(words) + 1), name="beat")
        m.d.sync += index.eq(Mux(self.clear, 0, index + self.step))
        for stage in range(READ_LATENCY):
            groups = [words[start : start + 16] for start in range(0, len(words), 16)]
            muxes = [group[0] if len(group) == 1 else Array(group)[index[:4]] for group in groups]
            words = [delay_signal(m, mux, 1, f"read{stage}_group{group}") for group, mux in enumerate(muxes)]
            if len(words) > 1:
                index = delay_signal(m, index[4:], 1, f"index{stage}")
        m.d.comb += self.counts.eq(words[0])
        return m

    @staticmethod
    def estimate_row_luts(width: int, beats: int) -> float:
        mux_luts_per_bit = 0.7 if beats <= 4 else 1.6
        return estimate_adder_luts(width) + 1 + width * mux_luts_per_bit


class LfsrCounters(Counters):
    """One shift register per row, with one LUT of feedback. A ROM decodes its state to a count.

    For readout, the registers form `width` chains per lane. Each chain takes `width` steps to shift out a row, and the
    chains start one step apart, so one row is output per step. Zeros are shifted in.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        row_count, width, lanes = len(self.states), self.width, self.lanes
        chains = [(row // BANK_ROWS, row // lanes % width) for row in range(row_count)]

        # Each chain has separate control signals, so that no net fans out to every row.
        started = Signal(width)
        bank_count = len(split_into_banks(row_count))
        active_chains = Cat(Const(1), started[:-1])
        m.d.sync += started.eq(Mux(self.clear, 0, Mux(self.step, active_chains, started)))
        shifting = make_register_copies(m, started, bank_count, "shifting") if bank_count > 1 else [started]
        next_enables = Mux(self.counting, (1 << width) - 1, Mux(self.step, active_chains, 0))
        chain_enables = make_register_copies(m, next_enables, bank_count, "chain_enables")
        m.d.sync += self.enables.eq(self.ones & Cat(chain_enables[bank][chain] for bank, chain in chains))
        m.d.comb += self.fired.eq(self.enables)

        for row, (state, (bank, chain)) in enumerate(zip(self.states, chains, strict=True)):
            shift_in = self.states[row + width * lanes][-1] if row + width * lanes < row_count else Const(0)
            incoming = Mux(shifting[bank][chain], shift_in, state[-1] == state[LFSR_TAPS[width]])
            m.d.sync += state.eq(Mux(self.enables[row], Cat(incoming, state[:-1]), state))

        # Flip-flop resets zero all chain heads but one, so an OR replaces the multiplexer.
        head_mask = Signal(width, reset_less=True)
        step = delay_signal(m, self.step, 2, "step")
        m.d.sync += head_mask.eq(Mux(self.counting, (1 << width) - 2, Mux(step, head_mask.rotate_left(1), head_mask)))
        counts = get_lfsr_decode_table(width).tolist()
        decoders = [Memory(shape=width, depth=1 << width, init=counts) for _ in self.get_roms(width, lanes)]
        for index, decoder in enumerate(decoders):
            m.submodules[f"decoder{index}"] = decoder
        for lane in range(lanes):
            masked_heads = [
                Mux(head_mask[chain], 0, head) for chain, head in enumerate(self.states[lane::lanes][:width])
            ]
            heads = [delay_signal(m, head, 1, f"lane{lane}_head{chain}") for chain, head in enumerate(masked_heads)]
            read_port = decoders[lane // _LANES_PER_DECODER].read_port()
            m.d.comb += read_port.addr.eq(Cat(Cat(head[bit] for head in heads).any() for bit in range(width)))
            m.d.comb += self.counts[lane].eq(delay_signal(m, read_port.data, 1, f"lane{lane}_decoded"))
        return m

    @staticmethod
    def encode_counts(counts: np.ndarray, width: int) -> np.ndarray:
        return get_lfsr_states(width)[counts]

    @staticmethod
    def decode_states(states: np.ndarray, width: int) -> np.ndarray:
        return get_lfsr_decode_table(width)[states]

    @staticmethod
    def get_roms(width: int, lanes: int) -> tuple[Rom, ...]:
        decoder = estimate_rom(to_bits(get_lfsr_decode_table(width), width))
        first_lanes = range(0, lanes, _LANES_PER_DECODER)
        return tuple(decoder._replace(readers=min(_LANES_PER_DECODER, lanes - first)) for first in first_lanes)

    @staticmethod
    def estimate_row_luts(width: int, beats: int) -> float:
        return 1.4


COUNTERS: dict[str, type[Counters]] = {"lfsr": LfsrCounters, "binary": BinaryCounters}
