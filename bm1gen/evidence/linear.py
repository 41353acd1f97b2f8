"""A term that is linear in the code, for counts and linear classifiers."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from bm1gen.datapath.graph import Node
from bm1gen.errors import InputError, LimitError
from bm1gen.evidence.headroom import HEADROOM_BITS, Headroom, round_field
from bm1gen.evidence.quantization import (
    MAX_PRODUCT_WIDTH,
    Quantization,
    choose_fraction_bits,
    compute_slopes,
    round_to_unsigned,
)
from bm1gen.evidence.term import Operands, Term
from bm1gen.model.scales import Levels, Scale
from bm1gen.model.sensors import Count, Linear, Sensor


class LinearTerm(Term, frozen=True, tag="linear"):
    """`(code - origin) * slope / 2 ** shift`, rounded. Where `impossible` is set, only the code `origin` is possible.

    Below `origin` the slope's bits are inverted, which keeps costs unsigned and adds the same offset to every
    hypothesis.
    """

    slope: np.ndarray
    impossible: np.ndarray
    shift: int
    origin: int = 0

    fields = contents = ("slope", "impossible")
    description = "computed as products"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.shift <= MAX_PRODUCT_WIDTH:
            raise InputError(f"LinearTerm.shift must be in [0, {MAX_PRODUCT_WIDTH}], got {self.shift}")
        if not 0 <= self.origin < self.count:
            raise InputError(f"LinearTerm.origin must be in [0, {self.count - 1}], got {self.origin}")

    @classmethod
    def lower(cls, sensor: Sensor, scale: Scale, quantization: Quantization) -> Self | None:
        if (origin := get_origin_code(sensor, scale)) is None:
            return None
        weight, code_step = get_weight_and_step(sensor, scale)
        exact_slope = compute_slopes(weight, code_step, quantization.step)
        shift = choose_fraction_bits(exact_slope, np.array(1 / scale.count))  # at most one step off at the last code
        slope = np.rint(exact_slope * 2.0**shift)
        if slope.max() * scale.count * 4 >= 2.0**MAX_PRODUCT_WIDTH:
            return None
        max_slope = int(slope.max())
        max_product = max(max_slope * (scale.count - 1 - origin), ((1 << max_slope.bit_length()) - 1) * origin)
        max_cost = (max_product + (1 << shift >> 1)) >> shift
        width = min(max_cost.bit_length(), quantization.max_width)
        return cls(round_to_unsigned(slope), np.isneginf(weight), shift, origin, count=scale.count, width=width)

    @property
    def inversion_mask(self) -> int:
        return (1 << self.get_field_width("slope")) - 1

    def build_cost(self, operands: Operands) -> Node:
        difference = (operands.code - self.origin).register("difference")
        distance = abs(difference).register("distance")
        slope = operands.fields["slope"] ^ (difference < 0).register("is_negative").select(self.inversion_mask, 0)
        doubled_cost = (distance.multiply(slope, "product") << 1 >> self.shift).register("doubled_cost")
        return (doubled_cost + 1 >> 1).register("rounded_cost")

    def build_impossible(self, operands: Operands) -> Node:
        return operands.fields["impossible"] & (operands.code ^ self.origin).any()

    def bound_error(self, sensor: Sensor, scale: Scale, step: float) -> float:
        exact_slope = compute_slopes(*get_weight_and_step(sensor, scale), step)
        error_per_code = abs(self.slope / 2.0**self.shift - exact_slope).max()
        return float(error_per_code * max(self.origin, self.count - 1 - self.origin) + 0.5) * step

    def reserve_widths(self, sources: Sequence[tuple[Sensor, Scale]], headroom: Headroom) -> Self:
        shift = self.count.bit_length()
        width = max(1, math.ceil(headroom.max_slope * 2**shift).bit_length()) + HEADROOM_BITS
        if width + shift >= MAX_PRODUCT_WIDTH:
            raise LimitError(
                f"a weight is too large for a reloadable design: its product needs {width + shift} bits, "
                f"and the limit is {MAX_PRODUCT_WIDTH - 1}; rescale the readings"
            )
        zeros, reservation = np.zeros_like(self.slope), (width, int(headroom.excludes))
        return replace(self, slope=zeros, shift=shift, width=min(width, headroom.bits), reservation=reservation)

    def fill(self, sensor: Sensor, scale: Scale, step: float, bits: int | None) -> Self:
        weight, code_step = get_weight_and_step(sensor, scale)
        slope = round_field("slope", compute_slopes(weight, code_step, step) * 2.0**self.shift)
        return replace(self, slope=slope, impossible=np.isneginf(weight))


def get_origin_code(sensor: Sensor, scale: Scale) -> int | None:
    """Return the code whose log-likelihood is 0 for every hypothesis, or None unless it is linear in the code."""
    if sensor.intercept is not None or not isinstance(scale, Levels):
        return None
    if isinstance(sensor, Linear):
        return round((sensor.centre - scale.first) / scale.step)
    return 0 if isinstance(sensor, Count) and scale.first == 0 else None


def get_weight_and_step(sensor: Sensor, scale: Scale) -> tuple[np.ndarray, float]:
    """Return a linear sensor's log-likelihoods per unit reading, and the reading per code."""
    assert isinstance(sensor, Count | Linear) and isinstance(scale, Levels)
    return sensor.weight, scale.step
