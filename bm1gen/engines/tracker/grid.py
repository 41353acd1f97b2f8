"""A grid's motion in hardware: a short convolution along each axis, and a probability floor for jumps."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bm1gen.blocks.logsum.spec import LogSum
from bm1gen.blocks.packing import count_tree_levels, to_bits
from bm1gen.errors import InputError
from bm1gen.structs import FrozenStruct

# The total mass is summed as a float with a shared exponent: a few top bits of each cost index `MANTISSAS`.
MANTISSA_BITS, MASS_FRACTION, MAX_MASS_SHIFT = 3, 10, 15
_MIDDLES = (np.arange(1 << MANTISSA_BITS) + 0.5) / (1 << MANTISSA_BITS)
MANTISSAS = np.rint(2.0 ** (MASS_FRACTION - _MIDDLES)).astype(np.int32)
OCTAVES_OF_MANTISSAS = np.log2(1 + _MIDDLES)

_MAX_SHIFT_REGISTER = 6


class Source(NamedTuple):
    """A source cell's location: its beat, relative to the destination's, and its lane."""

    beat: int
    lane: int


class Axis(FrozenStruct, frozen=True):
    """Mass moves by `first_offset + tap` cells at the cost `costs[row, heading, tap]`.

    Neighbours along the axis are `stride` hypotheses apart. The code of input `control` selects the row, and a missing
    code the middle row. The first and last codes encode an out-of-range control.
    """

    count: int
    stride: int
    wraps: bool
    first_offset: int
    costs: np.ndarray
    control: int | None = None

    contents = ("costs",)
    MIN_BUFFER_DEPTH = 256  # words; synthesis is then sure to take a block RAM

    def __post_init__(self) -> None:
        if self.costs.ndim != 3 or max(map(abs, self.offsets)) >= self.count:
            raise InputError("an axis needs costs by row, heading and tap, and no move longer than itself")

    @property
    def offsets(self) -> range:
        return range(self.first_offset, self.first_offset + self.costs.shape[2])

    def select_rows(self, codes: np.ndarray) -> np.ndarray:
        if self.control is None:
            return np.zeros(len(codes), np.int32)
        control_codes = codes[:, self.control]
        return np.where(control_codes < len(self.costs), control_codes, len(self.costs) // 2).astype(np.int32)

    def get_sources(self, lanes: int, lane: int, offset: int) -> list[Source]:
        """Return the source of a move by `offset` into `lane`; on a circular axis, also the source across the wrap."""
        moves = [offset]
        if self.wraps and offset:
            moves.append(offset - self.count * int(np.sign(offset)))
        return [Source(*divmod(lane - move * self.stride, lanes)) for move in moves]

    def window(self, lanes: int) -> list[int]:
        """Return the relative indices of the beats that a cell reads, newest first."""
        all_sources = (self.get_sources(lanes, lane, offset) for lane in range(lanes) for offset in self.offsets)
        return sorted({0, *(source.beat for sources in all_sources for source in sources)}, reverse=True)

    @classmethod
    def get_buffer_depth(cls, window: list[int]) -> int:
        """Return the line buffer's depth for `window`, or 0 if shift registers are used instead."""
        gap = window[0] - window[1] if len(window) > 1 else 0
        if gap > _MAX_SHIFT_REGISTER and len(set(np.diff(window))) == 1:
            return max(cls.MIN_BUFFER_DEPTH, 1 << count_tree_levels(gap))
        return 0

    def pack_taps(self, lanes: int, reserved_width: int | None = None) -> np.ndarray:
        """Return a word for each row and beat of headings, with the beat count padded to a power of two."""
        rows, headings, _ = self.costs.shape
        groups = max(1, headings // lanes)
        words = to_bits(self.costs, reserved_width or max(1, int(self.costs.max()).bit_length())).reshape(
            rows, groups, -1
        )
        return np.pad(words, [(0, 0), (0, (1 << count_tree_levels(groups)) - groups), (0, 0)]).reshape(
            -1, words.shape[2]
        )

    def get_input_delay(self, lanes: int) -> int:
        """Return the clocks from a cell's belief to the addition of its taps."""
        return self.window(lanes)[0] + self.wraps

    def latency(self, lanes: int) -> int:
        return self.get_input_delay(lanes) + 1 + LogSum.latency * count_tree_levels(len(self.offsets))


class GridMoves(FrozenStruct, frozen=True, tag="grid"):
    """Convolves along each of `axes` in turn, then adds a fraction of the total mass, of cost `floor`, to each cell."""

    axes: tuple[Axis, ...]
    headings: int
    floor: int
    lanes: int

    contents = ("floor",)

    def __post_init__(self) -> None:
        fastest = self.axes[0].count
        if self.lanes < 1 or fastest % self.lanes:
            choices = ", ".join(str(lanes) for lanes in range(1, fastest + 1) if not fastest % lanes)
            raise InputError(f"lanes must divide the {fastest} cells of the grid's last axis: choose from {choices}")

    @property
    def cells(self) -> int:
        return math.prod(axis.count for axis in self.axes)

    @cached_property
    def controls(self) -> dict[int, int]:
        """The code count of each control, by input index."""
        return {axis.control: len(axis.costs) for axis in self.axes if axis.control is not None}

    @cached_property
    def filter_latency(self) -> int:
        return sum(axis.latency(self.lanes) for axis in self.axes)

    @property
    def mass_latency(self) -> int:
        """Clocks from an answer's last beat to the next step's floor."""
        return 6 + count_tree_levels(self.lanes)

    @property
    def mass_width(self) -> int:
        return MASS_FRACTION + self.cells.bit_length()
