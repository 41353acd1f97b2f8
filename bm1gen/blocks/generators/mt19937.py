"""The Mersenne Twister, equal to NumPy's `RandomState(seed)`."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib.memory import Memory

from bm1gen.blocks.generators.generator import Generator, Source
from bm1gen.blocks.seeds import generate_column_seeds

_LENGTH, _MIDDLE = 624, 397


class Mt19937(Generator, frozen=True, tag="mt19937"):
    seeds: tuple[int, ...]

    summary = "one MT19937 for each column"

    @classmethod
    def from_seed(cls, columns: int, bits: int, cycles: int, seed: int) -> Self:
        return cls(columns, bits, generate_column_seeds(columns, seed))

    def iter_chunks(self, cycles: int) -> Iterator[np.ndarray]:
        twisters = [np.random.RandomState(seed) for seed in self.seeds]
        while True:
            words = [twister.randint(1 << 32, size=cycles, dtype=np.uint32) for twister in twisters]
            yield np.stack(words) >> (32 - self.bits)

    def estimate_column_cost(self) -> tuple[int, int]:
        return 130, 70

    @property
    def column_memories(self) -> tuple[tuple[int, int], ...]:
        return ((32, _LENGTH),) * 3

    def drive_words(self, m: Module, source: Source) -> None:
        """Read the first block from a ROM, so that a restart is immediate, and later words from a ring buffer.

        Word k is x[k - 227] ^ twist(x[k - 624], x[k - 623]). Every memory is read one cycle ahead.
        """

        def add_address_counter(offset: int) -> tuple[Signal, Signal]:
            """Return the ring buffer address of word k + `offset`, in this cycle and in the next."""
            address = Signal(range(_LENGTH), name=f"address{offset}", reset_less=True)
            next_address = Signal.like(address, name=f"next_address{offset}")
            m.d.comb += next_address.eq(Mux(source.run, Mux(address == _LENGTH - 1, 0, address + 1), offset))
            m.d.sync += address.eq(next_address)
            return address, next_address

        write_address, next_rom_address = add_address_counter(0)
        _, next_successor_address = add_address_counter(1)
        _, next_middle_address = add_address_counter(_MIDDLE)
        wrapped = Signal(reset_less=True)
        m.d.sync += wrapped.eq(source.run & (wrapped | (write_address == _LENGTH - 1)))

        for column, seed in enumerate(self.seeds):
            m.submodules[f"rom{column}"] = rom = Memory(shape=32, depth=_LENGTH, init=_get_initial_block(seed))
            m.submodules[f"ring{column}"] = ring = Memory(shape=32, depth=_LENGTH, init=[])
            rom_port = rom.read_port()
            successor_port = ring.read_port()
            middle_port = ring.read_port()
            write_port = ring.write_port()
            oldest_msb = Signal(reset_less=True)
            word = Signal(32)
            m.d.sync += oldest_msb.eq(successor_port.data[31])
            concatenated = Cat(successor_port.data[:31], oldest_msb)
            twisted = middle_port.data ^ concatenated[1:] ^ Mux(concatenated[0], 0x9908B0DF, 0)
            m.d.comb += [
                rom_port.addr.eq(next_rom_address),
                successor_port.addr.eq(next_successor_address),
                middle_port.addr.eq(next_middle_address),
                word.eq(Mux(wrapped, twisted, rom_port.data)),
                write_port.addr.eq(write_address),
                write_port.data.eq(word),
                write_port.en.eq(source.run),
            ]
            tempered = word ^ (word >> 11)
            tempered ^= (tempered << 7)[:32] & 0x9D2C5680
            tempered ^= (tempered << 15)[:32] & 0xEFC60000
            tempered ^= tempered >> 18
            m.d.comb += source.words[column].eq(tempered[32 - self.bits : 32])


def _get_initial_block(seed: int) -> list[int]:
    """Return the 624 state words that, after tempering, are the first outputs."""
    twister = np.random.RandomState(seed)
    twister.bytes(4)
    state: Any = twister.get_state()
    return state[1].tolist()
