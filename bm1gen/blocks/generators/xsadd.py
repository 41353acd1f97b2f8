"""XSadd (Saito and Matsumoto), the published BM1's generator. Its low bits are weak, so the high bits are used."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from amaranth.hdl import Module, Mux, Signal

from bm1gen.blocks.generators.generator import Generator, Source
from bm1gen.blocks.seeds import generate_column_seeds
from bm1gen.jit import kernel, register_helper

_MASK = 0xFFFF_FFFF


@register_helper
def _compute_feedback(oldest: Any, newest: Any) -> Any:
    """Return the next state word. Accepts integers and Amaranth values."""
    mixed = (oldest ^ (oldest << 15)) & _MASK
    return (mixed ^ (mixed >> 18) ^ (newest << 11)) & _MASK


def _get_initial_state(seed: int) -> list[int]:
    """Return the state whose last two words sum to the first output."""
    state = [seed, 0, 0, 0]
    for index in range(1, 8):
        previous = state[(index - 1) & 3]
        state[index & 3] ^= (index + 1812433253 * (previous ^ (previous >> 30))) & _MASK
    if not any(state):
        state = list(b"XSAD")
    for _ in range(8 + 1):
        state = [*state[1:], _compute_feedback(state[0], state[3])]
    return state


@kernel(lambda states, cycles: len(states) * cycles)
def _generate_words(states: np.ndarray, cycles: int) -> np.ndarray:
    words = np.empty((len(states), cycles), np.uint32)
    for column, state in enumerate(states):
        s0, s1, s2, s3 = state
        for cycle in range(cycles):
            words[column, cycle] = (s3 + s2) & _MASK
            s0, s1, s2, s3 = s1, s2, s3, _compute_feedback(s0, s3)
        state[:] = s0, s1, s2, s3
    return words


class Xsadd(Generator, frozen=True, tag="xsadd"):
    seeds: tuple[int, ...]

    summary = "one XSadd for each column"

    @classmethod
    def from_seed(cls, columns: int, bits: int, cycles: int, seed: int) -> Self:
        return cls(columns, bits, generate_column_seeds(columns, seed))

    def iter_chunks(self, cycles: int) -> Iterator[np.ndarray]:
        states = np.array([_get_initial_state(seed) for seed in self.seeds], dtype=np.int64)
        while True:
            yield _generate_words(states, cycles) >> (32 - self.bits)

    def estimate_column_cost(self) -> tuple[int, int]:
        return 112, 128

    def drive_words(self, m: Module, source: Source) -> None:
        for column, seed in enumerate(self.seeds):
            initial_state = _get_initial_state(seed)
            state = [Signal(32, name=f"column{column}_state{index}", reset_less=True) for index in range(4)]
            next_state = [*state[1:], _compute_feedback(state[0], state[3])[:32]]
            for word, initial_word, next_word in zip(state, initial_state, next_state, strict=True):
                m.d.sync += word.eq(Mux(source.run, next_word, initial_word))
            m.d.comb += source.words[column].eq((state[3] + state[2])[32 - self.bits : 32])
