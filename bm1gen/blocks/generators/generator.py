"""Base classes for a generator's software model and its bit-exact gateware."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.errors import InputError
from bm1gen.structs import FrozenStruct


class Generator(FrozenStruct, frozen=True):
    """Generates one random word of `bits` bits per column per cycle."""

    columns: int
    bits: int

    summary: ClassVar[str]
    matrix_fields: ClassVar[tuple[str, ...]] = ()  # the two-dimensional fields, with one row per column

    def __post_init__(self) -> None:
        """Check that every subclass field holds non-negative integers, with one entry per column."""
        for name in self.__struct_fields__[2:]:
            values = np.asarray(getattr(self, name))
            is_unsigned = values.dtype.kind in "iu" and values.min(initial=0) >= 0
            dimensions = 2 if name in self.matrix_fields else 1
            if not is_unsigned or values.shape[:1] != (self.columns,) or values.ndim != dimensions:
                raise InputError(
                    f"generator field {name} must hold non-negative integers for each of {self.columns} columns, "
                    f"got {values.dtype} of shape {values.shape}"
                )

    @classmethod
    def from_seed(cls, columns: int, bits: int, cycles: int, seed: int) -> Self:
        """Return a generator, initialized from `seed`, whose sequence is valid for `cycles` cycles."""
        raise NotImplementedError

    def iter_chunks(self, cycles: int) -> Iterator[np.ndarray]:
        """Yield the sequence from its start, indefinitely, in arrays of shape (columns, cycles)."""
        raise NotImplementedError

    def build_source(self) -> Source:
        return Source(self)

    def drive_words(self, m: Module, source: Source) -> None:
        """Add the logic that drives `source.words` to `m`."""
        raise NotImplementedError

    def estimate_column_cost(self) -> tuple[int, int]:
        """Return the estimated LUT4 and flip-flop counts per column."""
        raise NotImplementedError

    @property
    def column_memories(self) -> tuple[tuple[int, int], ...]:
        """Width and depth of each column's memories."""
        return ()


class Source(wiring.Component):
    """Generator gateware. `words` holds the first words in the first cycle with `run` high, and advances in each.

    Two cycles with `run` low restart the sequence, so every inference sees the same words regardless of history.
    """

    run: Signal
    words: Any
    external_words: Signal  # only for an external generator

    def __init__(self, generator: Generator, **extra_ports: wiring.Member) -> None:
        self._generator, words = generator, data.ArrayLayout(generator.bits, generator.columns)
        super().__init__({"run": In(1), "words": Out(words)} | extra_ports)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._generator.drive_words(m, self)
        return m
