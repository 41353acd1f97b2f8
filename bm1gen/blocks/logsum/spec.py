"""The cost of a sum of two probabilities, from their costs: `min(a, b) - table[|a - b|]`."""

import math
from typing import Any, Self

import numpy as np

from bm1gen.blocks.packing import to_bits
from bm1gen.blocks.resources import Resources, estimate_adder_luts, estimate_gate_luts, estimate_rom
from bm1gen.errors import InputError
from bm1gen.structs import FrozenStruct


def compute_log_sum(a: Any, b: Any, table: np.ndarray, shift: int) -> Any:
    """Return the log-sum of int32 scalars or arrays. A negative difference is inverted, which avoids a negation."""
    difference = a - b
    index = (difference ^ difference >> 31) >> shift
    return np.minimum(a, b) - table[np.minimum(index, len(table) - 1)]


class LogSum(FrozenStruct, frozen=True):
    """`table` is indexed by the difference without its `shift` low bits, and decreases to a last entry of 0."""

    table: np.ndarray
    shift: int

    latency = 3

    def __post_init__(self) -> None:
        if self.table.ndim != 1 or self.table[-1] or (np.diff(self.table) > 0).any() or self.shift < 0:
            raise InputError("a log-sum's table must fall to 0")

    @classmethod
    def from_step(cls, step: float, shift: int, resolution: int = 1) -> Self:
        """Build the table for costs in units of `step` nats. Every entry is a multiple of `resolution`."""
        spacing = step * (1 << shift)
        midpoints = spacing * (np.arange(math.ceil(math.log(2 / step) / spacing) + 2) + 0.5)
        table = resolution * np.rint(np.log1p(np.exp(-midpoints)) / (step * resolution)).astype(np.int32)
        return cls(table[: np.count_nonzero(table) + 1], shift)

    @property
    def max_correction(self) -> int:
        """The maximum correction: the amount by which a sum can be below its smaller operand."""
        return int(self.table[0])

    @property
    def max_difference(self) -> int:
        """The difference at and above which the larger cost has no effect on the sum."""
        return len(self.table) << self.shift

    @property
    def address_width(self) -> int:
        return max(1, (len(self.table) - 2).bit_length())

    @property
    def rom_bits(self) -> np.ndarray:
        padded = np.pad(self.table, (0, 1 << self.address_width))[: 1 << self.address_width]
        return to_bits(padded, max(1, self.max_correction.bit_length()))

    def estimate_resources(self, width: int) -> Resources:
        """Return the resources of one unit for `width`-bit costs."""
        rom = estimate_rom(self.rom_bits)
        adder_luts = estimate_adder_luts(width + 1) + estimate_adder_luts(width)
        index_luts = self.address_width + estimate_gate_luts(max(0, width + 1 - self.shift - self.address_width))
        luts = adder_luts + width + index_luts + (rom.luts or 0) + 1
        flip_flops = 3 * width + self.address_width + 1 + rom.width
        compared_bits = 2 * width + rom.muxes // 2  # both cost an iCE40 more
        return Resources(luts, flip_flops, (), compared_bits=compared_bits, carry_chains=2)
