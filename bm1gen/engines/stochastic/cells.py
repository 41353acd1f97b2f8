"""Gateware for a column of cells, of either kind.

A cell converts its stored value and the column's random word into one bit per cycle, which its rows AND into their
products. The maximum stored value gives a constant 1.
"""

from typing import Any

import numpy as np
from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.packing import to_bits, to_words
from bm1gen.blocks.pipeline import delay_signal


def get_address_width(code_count: int) -> int:
    return max(1, (code_count - 1).bit_length())


def read_table(m: Module, bits: np.ndarray, address: Value, blank: Value | None = None) -> Value:
    """Return the row of `bits` at `address` one cycle later, or zeros if `blank` is set.

    `blank` is applied after the read register, so it becomes the reset of the caller's next register. Applied before
    it, Quartus infers no RAM, and Yosys uses the block RAM output reset, which reportedly corrupts data on Gowin.
    """
    m.submodules.table = table = Memory(shape=bits.shape[1], depth=len(bits), init=to_words(bits))
    port: Any = table.read_port(domain="comb")
    m.d.comb += port.addr.eq(address)
    word = delay_signal(m, port.data, 1, "word")
    return word if blank is None else Mux(delay_signal(m, blank, 1, "blank"), 0, word)


def pad_table(table: np.ndarray) -> np.ndarray:
    """Return `table` with one row per address, so that no read is undefined."""
    return np.pad(table, ((0, (1 << get_address_width(len(table))) - len(table)), (0, 0)), mode="edge")


class Cells(wiring.Component):
    """One bank of a column's cells. `table` holds their stored values, shape (codes, cells).

    `draw` is the column's random word after `prepare`. `blocked` marks the cells whose output bit is 0. `transparent`
    clears `blocked`, which implements a missing reading.
    """

    reading: Signal
    draw: Signal
    transparent: Signal
    blocked: Signal

    def __init__(self, table: np.ndarray, bits: int) -> None:
        code_count, cell_count = table.shape
        self._contents, self._bits = self.encode_table(table, bits), bits
        inputs = {"reading": In(get_address_width(code_count)), "draw": In(self.get_draw_width(bits))}
        super().__init__(inputs | {"transparent": In(1), "blocked": Out(cell_count)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.blocked.eq(delay_signal(m, self._compute_blocked(m), 1, "blocked"))
        return m

    def _compute_blocked(self, m: Module) -> Value:
        """Return the mask of cells whose bit is 0, one cycle after `draw`; all zeros if `transparent`."""
        raise NotImplementedError

    @staticmethod
    def get_draw_width(bits: int) -> int:
        raise NotImplementedError

    @staticmethod
    def prepare(m: Module, word: Value, name: str) -> Value:
        """Add the logic shared by a column, and return its next `draw`, one cycle after `word`."""
        raise NotImplementedError

    @staticmethod
    def get_probabilities(bits: int) -> np.ndarray:
        """Return the probability of a 1 for each stored value."""
        raise NotImplementedError

    @staticmethod
    def encode_table(table: np.ndarray, bits: int) -> np.ndarray:
        """Return the memory contents as a bit matrix with one row per address."""
        raise NotImplementedError

    @staticmethod
    def estimate_cell_cost(bits: int) -> tuple[float, int]:
        """Return the estimated LUT4 and flip-flop counts per cell, excluding its AND gate."""
        raise NotImplementedError


class ComparatorCells(Cells):
    """The published cell: a memory, a comparator and an AND gate. Adjacent cells share one wide memory."""

    def _compute_blocked(self, m: Module) -> Value:
        cell_count, bits = len(self.blocked), self._bits
        values = delay_signal(m, read_table(m, self._contents, self.reading), 1, "values")
        random = delay_signal(m, self.draw, 1, "random")
        transparent = delay_signal(m, self.transparent, 1, "transparent")
        return Mux(transparent, 0, Cat(random >= values.word_select(row, bits) for row in range(cell_count)))

    @staticmethod
    def get_draw_width(bits: int) -> int:
        return bits

    @staticmethod
    def prepare(m: Module, word: Value, name: str) -> Value:
        # Clamp the all-ones word to one less, so that it also compares below the maximum stored value.
        word = delay_signal(m, word, 1, f"{name}_word")
        return Cat(word[0] & ~word.all(), word[1:])

    @staticmethod
    def get_probabilities(bits: int) -> np.ndarray:
        return np.r_[np.arange((1 << bits) - 1) / (1 << bits), 1.0]

    @staticmethod
    def encode_table(table: np.ndarray, bits: int) -> np.ndarray:
        return to_bits(pad_table(table), bits).reshape(-1, table.shape[1] * bits)

    @staticmethod
    def estimate_cell_cost(bits: int) -> tuple[float, int]:
        return bits, bits + 1


class BitPlaneCells(Cells):
    """The column selects bit k of every stored value with probability 2^k / 2^bits, and that bit is the stream.

    The cells are therefore a single memory, addressed by the reading and k, with no comparator.
    """

    def _compute_blocked(self, m: Module) -> Value:
        return read_table(m, self._contents, Cat(self.reading, self.draw), blank=self.transparent)

    @staticmethod
    def get_draw_width(bits: int) -> int:
        return (bits - 1).bit_length()

    @staticmethod
    def prepare(m: Module, word: Value, name: str) -> Value:
        # Leading-one detector, in groups of four bits to suit LUT4s. A zero word selects the highest plane.
        groups = []
        for low in range(0, len(word), 4):
            group = word[low : low + 4]
            position: Value = Const(len(group) - 1, 2)
            for bit in range(len(group)):
                position = Mux(group[bit], bit, position)
            groups.append(delay_signal(m, Cat(position, group.any()), 1, f"{name}_group{low // 4}"))
        plane = Cat(groups[-1][:2], Const(len(groups) - 1, 2))
        for index, group in enumerate(groups):
            plane = Mux(group[2], Cat(group[:2], Const(index, 2)), plane)
        return plane[: BitPlaneCells.get_draw_width(len(word))]

    @staticmethod
    def get_probabilities(bits: int) -> np.ndarray:
        values = np.arange(1 << bits)
        return (values + (values >> (bits - 1))) / (1 << bits)

    @staticmethod
    def encode_table(table: np.ndarray, bits: int) -> np.ndarray:
        return 1 - to_bits(pad_table(table), bits).transpose(2, 0, 1).reshape(-1, table.shape[1])

    @staticmethod
    def estimate_cell_cost(bits: int) -> tuple[float, int]:
        return 0, 1


CELLS: dict[str, type[Cells]] = {"bitplane": BitPlaneCells, "comparator": ComparatorCells}
