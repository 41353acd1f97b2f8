"""A maximal-length LFSR, x^63 + x^31 + 1, that advances by one word per cycle.

Advancing by one bit would repeat most of the previous word. The period is long enough that the columns, which start
from unrelated states, never overlap.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from amaranth.hdl import Module, Mux, Signal

from bm1gen.blocks.generators.generator import Generator, Source
from bm1gen.blocks.seeds import generate_column_seeds
from bm1gen.jit import kernel, register_helper

LENGTH, TAP = 63, 31


@register_helper
def _advance_state(state: Any, bits: int) -> Any:
    """Return `state` advanced by `bits` steps. Accepts integers and Amaranth values."""
    feedback = (state ^ (state >> TAP)) & ((1 << bits) - 1)
    return (state >> bits) | (feedback << (LENGTH - bits))


@kernel(lambda states, bits, cycles: len(states) * cycles)
def _generate_words(states: np.ndarray, bits: int, cycles: int) -> np.ndarray:
    words = np.empty((len(states), cycles), np.uint32)
    for cycle in range(cycles):
        for column in range(len(states)):
            words[column, cycle] = states[column] & ((1 << bits) - 1)
            states[column] = _advance_state(states[column], bits)
    return words


class Lfsr(Generator, frozen=True, tag="lfsr"):
    states: np.ndarray

    summary = "one 63-bit LFSR for each column"

    @classmethod
    def from_seed(cls, columns: int, bits: int, cycles: int, seed: int) -> Self:
        high, low = np.array(generate_column_seeds(2 * columns, seed), dtype=np.int64).reshape(2, columns)
        return cls(columns, bits, np.maximum((high >> 1) << 32 | low, 1))

    def iter_chunks(self, cycles: int) -> Iterator[np.ndarray]:
        states = self.states.copy()
        while True:
            yield _generate_words(states, self.bits, cycles)

    def estimate_column_cost(self) -> tuple[int, int]:
        return self.bits, LENGTH

    def drive_words(self, m: Module, source: Source) -> None:
        for column, initial_state in enumerate(self.states.tolist()):
            state = Signal(LENGTH, name=f"column{column}_state", reset_less=True)
            m.d.sync += state.eq(Mux(source.run, _advance_state(state, self.bits)[:LENGTH], initial_state))
            m.d.comb += source.words[column].eq(state)
