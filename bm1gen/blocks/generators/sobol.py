"""A scrambled Sobol sequence, one dimension for each column, in Gray-code order."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Self

import numpy as np
from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from msgspec import field

from bm1gen.blocks.generators.generator import Generator, Source

_PRECISION = 30


@cache
def _compute_direction_numbers(columns: int, index_bits: int) -> np.ndarray:
    """Return Joe and Kuo's direction numbers, shape (columns, steps), from SciPy's points at powers of two."""
    from scipy.stats import qmc

    sequence = qmc.Sobol(columns, scramble=False, bits=_PRECISION)
    sequence.random(1)
    directions = [np.zeros(columns, dtype=np.int64)]
    for bit in range(index_bits):
        if skip_count := (1 << bit) - sequence.num_generated:
            sequence.fast_forward(skip_count)
        point = (sequence.random(1)[0] * 2**_PRECISION).astype(np.int64)
        directions.append(point ^ directions[-1])  # the preceding point equals the previous direction number
    return np.stack(directions[1:], axis=1)


class Sobol(Generator, frozen=True, tag="sobol"):
    """Word t + 1 is word t XOR the direction number indexed by the count of trailing zeros of t + 1."""

    initial_words: np.ndarray = field(name="first")
    directions: np.ndarray

    matrix_fields = ("directions",)
    summary = "a scrambled Sobol sequence, one dimension for each column"

    @classmethod
    def from_seed(cls, columns: int, bits: int, cycles: int, seed: int) -> Self:
        unscrambled = _compute_direction_numbers(columns, max(2, (cycles - 1).bit_length())) >> (_PRECISION - bits)
        entropy = np.random.SeedSequence(seed).generate_state(columns * (bits + 1)).reshape(columns, -1)
        # Linear matrix scrambling: each bit also flips a random subset of the lower bits.
        scrambled = np.zeros_like(unscrambled)
        for bit in range(bits):
            scrambled ^= (unscrambled >> bit & 1) * (1 << bit | entropy[:, bit, None] % (1 << bit))
        return cls(columns, bits, entropy[:, bits] >> (32 - bits), scrambled.astype(np.uint32))

    def iter_chunks(self, cycles: int) -> Iterator[np.ndarray]:
        word = self.initial_words[:, None]
        for start in count(0, cycles):
            index = np.arange(start, start + cycles)
            trailing_zeros = np.bitwise_count((index & -index) - 1).clip(max=self.directions.shape[1] - 1)
            deltas = np.where(index > 0, self.directions[:, trailing_zeros], 0)
            words = np.bitwise_xor.accumulate(deltas, axis=1) ^ word
            word = words[:, -1:]
            yield words

    def estimate_column_cost(self) -> tuple[int, int]:
        shared_luts = 2.2 * self.directions.shape[1] + 2  # the index counter and its priority encoder
        return round(1.8 * self.bits + shared_luts / self.columns), self.bits + 20 // self.columns

    def drive_words(self, m: Module, source: Source) -> None:
        words = source.words.as_value()
        index_bits = self.directions.shape[1]
        lookahead_index = Signal(index_bits, reset_less=True)  # t + 2, to compensate for the `trailing_zeros` register
        trailing_zeros = Signal(range(index_bits), reset_less=True)
        m.d.sync += [lookahead_index.eq(Mux(source.run, lookahead_index + 1, 2)), trailing_zeros.eq(0)]
        with m.If(source.run):
            for bit in reversed(range(index_bits)):
                with m.If(lookahead_index[bit]):
                    m.d.sync += trailing_zeros.eq(bit)

        def pack_columns(values: np.ndarray) -> Value:
            return Cat(Const(value, self.bits) for value in values.tolist())

        direction = Signal.like(words)
        state = Signal(len(words), reset_less=True)
        with m.Switch(trailing_zeros):
            for position in range(index_bits):
                with m.Case(position):
                    m.d.comb += direction.eq(pack_columns(self.directions[:, position]))
        m.d.sync += state.eq(Mux(source.run, state ^ direction, pack_columns(self.initial_words)))
        m.d.comb += words.eq(state)
