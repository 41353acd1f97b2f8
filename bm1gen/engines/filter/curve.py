"""The transition function h in fixed point: a full table for narrow words, piecewise linear for wide ones.

An arbitrary slope needs a multiplier; a slope of -1, 0 or 1 does not. The error with unit slopes is at most a segment's
width times the difference from h's slope. But h contracts errors at that same rate, so the accumulated error never
exceeds the segment width.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from msgspec import field

from bm1gen.blocks.packing import to_bits
from bm1gen.datapath.memory import count_magnitude_bits
from bm1gen.errors import InputError
from bm1gen.jit import register_helper
from bm1gen.structs import FrozenStruct

_FULL_TABLE_WORDS = 1 << 9
_SLOPE_FRACTION = 3
_MAX_ERROR = 0.75  # in steps, of which rounding alone takes 0.5


class Curve(FrozenStruct, frozen=True):
    """A word's high bits select a segment, and its `offset_bits` low bits are the offset within it.

    `base` and `slope`, the rise over one segment, have `fraction` fractional bits. The first half of the segments is
    for words with a clear sign bit. The last segment of each half extends to the maximum magnitude.
    """

    base: np.ndarray
    slope: np.ndarray
    offset_bits: int = field(default=0, name="fine")
    fraction: int = 0

    def __post_init__(self) -> None:
        tables = self.base, self.slope
        if any(table.dtype.kind != "i" or table.shape != (self.base.size,) for table in tables):
            raise InputError("a curve's base and slope must be lists of integers, of one length")
        if not (
            0 <= self.offset_bits < 32 and 0 <= self.fraction < 16 and self.base.size > 1 == self.base.size.bit_count()
        ):
            raise InputError(f"a curve cannot have {self.offset_bits} fine bits and {self.fraction} fractional bits")

    @classmethod
    def fit(cls, targets: np.ndarray) -> Self:
        """Return the smallest curve within `_MAX_ERROR` of `targets`, which has a value per sign-magnitude word."""
        if len(targets) > _FULL_TABLE_WORDS:
            for offset_bits in range(len(targets).bit_length() - 3, 1, -1):
                curve = cls._fit_segments(targets, offset_bits)
                if np.abs(curve.tabulate() - targets).max() <= _MAX_ERROR:
                    return curve
        return cls(np.rint(targets).astype(np.int32), np.zeros(len(targets), np.int32))

    @classmethod
    def _fit_segments(cls, targets: np.ndarray, offset_bits: int) -> Self:
        offsets = np.arange(1 << offset_bits) / (1 << offset_bits)
        # Adding 0.5 makes the final shift round to nearest.
        scaled = (targets.reshape(-1, len(offsets)) + 0.5) * (1 << _SLOPE_FRACTION)
        slope = np.rint((scaled[:, -1] - scaled[:, 0]) / offsets[-1])
        residuals = scaled - slope[:, None] * offsets
        base = np.rint((residuals.min(axis=1) + residuals.max(axis=1)) / 2)
        return cls(base.astype(np.int32), slope.astype(np.int32), offset_bits, _SLOPE_FRACTION)

    @classmethod
    def fit_unit_slopes(
        cls, h: Callable[[np.ndarray], np.ndarray], segments_per_sign: int, offset_bits: int, max_magnitude: int
    ) -> Self:
        """Fit `h`, a function of LLRs in steps, with slopes of -1, 0 or 1 for magnitudes up to `max_magnitude`."""
        starts = np.tile(np.arange(segments_per_sign) << offset_bits, 2)
        signs, offsets = (
            np.repeat([1, -1], segments_per_sign),
            np.full(2 * segments_per_sign, ((1 << offset_bits) - 1) / 2),
        )
        offsets[[segments_per_sign - 1, -1]] = (
            max_magnitude - starts[-1]
        )  # the last segment is fitted at its far end, where h is linear
        middles = starts + offsets
        slopes = np.rint(h(signs * (middles + 0.5)) - h(signs * (middles - 0.5))).astype(np.int64)
        return cls(np.rint(h(signs * middles) - slopes * offsets).astype(np.int64), slopes << offset_bits, offset_bits)

    @property
    def segments_per_sign(self) -> int:
        return len(self.base) // 2

    @property
    def has_unit_slopes(self) -> bool:
        return (
            self.offset_bits > 0
            and not self.fraction
            and bool(np.isin(abs(self.slope), [0, 1 << self.offset_bits]).all())
        )

    def tabulate(self) -> np.ndarray:
        """Return the value at every word of every segment, without extending the last segments."""
        magnitudes = np.arange(self.segments_per_sign << self.offset_bits)
        return np.r_[self.evaluate(False, magnitudes), self.evaluate(True, magnitudes)]

    def pack_corrections(self) -> np.ndarray:
        """Return a row of bits per unit-slope segment: a nonzero-slope flag, an invert flag, and a signed addend."""
        slopes, starts = self.slope >> self.offset_bits, np.arange(self.segments_per_sign) << self.offset_bits
        inverts = slopes < 0
        corrections = self.base - slopes * np.tile(starts, 2) + inverts  # inverting gives one less than negating
        width = count_magnitude_bits(corrections) + 1
        return np.column_stack([slopes != 0, inverts, to_bits(corrections, width)])

    def corners(self, max_magnitude: int) -> np.ndarray:
        """Return the magnitudes at which a segment starts or ends."""
        starts = np.arange(self.segments_per_sign) << self.offset_bits
        return np.r_[starts, starts + (1 << self.offset_bits) - 1, max_magnitude].clip(max=max_magnitude)

    def get_max_value(self, max_magnitude: int) -> int:
        return max(int(abs(self.evaluate(negative, self.corners(max_magnitude))).max()) for negative in (False, True))

    def evaluate(self, negative: bool, magnitudes: np.ndarray) -> np.ndarray:
        tables = self.base.astype(np.int64), self.slope.astype(np.int64)
        return evaluate_curve(*tables, self.offset_bits, self.fraction, negative, magnitudes)


@register_helper
def evaluate_curve(
    base: np.ndarray, slope: np.ndarray, offset_bits: int, fraction: int, negative: Any, magnitude: Any
) -> Any:
    """Evaluate the curve at a scalar, in the simulator's loop, or at an array."""
    segments_per_sign = len(base) // 2
    index = np.minimum(magnitude >> offset_bits, segments_per_sign - 1)
    segment, offsets = index + negative * segments_per_sign, magnitude - (index << offset_bits)
    return (base[segment] << offset_bits) + slope[segment] * offsets >> offset_bits + fraction
