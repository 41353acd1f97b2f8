"""The memories that a graph reads."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bm1gen.blocks.packing import to_bits


def count_bits(low: int, high: int) -> int:
    """Return the width that holds every integer in [`low`, `high`], in two's complement if `low` < 0."""
    return max(~low, high, 0).bit_length() + (low < 0)


def count_magnitude_bits(values: np.ndarray) -> int:
    """Return the two's complement width of `values`, excluding the sign bit."""
    return max(int(values.max()), -int(values.min()) - 1, 0).bit_length()


def split_lanes(values: np.ndarray, lanes: int) -> np.ndarray:
    """Reshape the last axis of `values` to (groups, `lanes`). Lanes past the last entry repeat it."""
    count = values.shape[-1]
    if count % lanes:
        values = values[..., np.arange(count + -count % lanes).clip(max=count - 1)]
    return values.reshape(*values.shape[:-1], -1, lanes)


class Column(NamedTuple):
    """A field of a memory: its value at each address, and the range that its format holds."""

    values: np.ndarray
    low: int
    high: int

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        return cls(values, int(values.min()), int(values.max()))

    @classmethod
    def reserve(cls, values: np.ndarray, magnitude_bits: int, signed: bool = False) -> Self:
        """Return a column whose format does not depend on `values`."""
        return cls(values, -(1 << magnitude_bits) if signed else 0, (1 << magnitude_bits) - 1)

    @property
    def width(self) -> int:
        """The number of stored bits; 0 for a constant."""
        return count_bits(self.low, self.high) if self.low < self.high else 0


@dataclass(frozen=True, eq=False)
class Memory:
    """A word is the concatenation of `columns`. With a `table_id` an upload can write it."""

    name: str
    columns: list[Column]
    table_id: str | None = None
    in_logic: bool = False  # whether to keep it out of block RAM

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def depth(self) -> int:
        return max(len(column.values) for column in self.columns)

    def pack_bits(self) -> np.ndarray:
        """Return the contents as a 0/1 matrix of shape (depth, width)."""
        return np.hstack([to_bits(column.values, column.width) for column in self.columns if column.width])
