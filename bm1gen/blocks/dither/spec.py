"""The dither sequence, and the rounding of fine input codes to table addresses.

A recursive filter integrates its rounding errors, and a repeated input rounds the same way at every step. Adding a
uniform dither before truncating makes the mean of the rounded values equal to the input. One golden-ratio counter
serves all inputs; it is nearly uniform along any arithmetic subsequence, so periodic inputs do not alias with it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.resources import Resources
from bm1gen.errors import InputError
from bm1gen.jit import kernel
from bm1gen.model.scales import Bins, InterpolatedBins, Levels, Scale
from bm1gen.structs import FrozenStruct

_EXTRA_COUNTER_BITS = 2  # beyond the widest fraction, for periodic inputs


class DitherCounter(NamedTuple):
    """Holds `start` at a sequence's first step, and adds `increment` modulo `2 ** width` at each later one."""

    width: int

    @classmethod
    def for_fractions(cls, fraction_bits: Sequence[int]) -> Self | None:
        """Return a counter for all these fraction widths, or None if there are none."""
        return cls(max(fraction_bits) + _EXTRA_COUNTER_BITS) if any(fraction_bits) else None

    @property
    def start(self) -> int:
        """One half, so that the first step rounds to the nearest."""
        return 1 << self.width - 1

    @property
    def increment(self) -> int:
        return int((1 << self.width) * (math.sqrt(5) - 1) / 2) | 1

    def estimate_resources(self, requantizers: Sequence[Requantizer]) -> Resources:
        """Return the resources of the counter and `requantizers`."""
        total = Resources(2 * self.width, self.width, ())
        for item in requantizers:
            width = item.count.bit_length()
            luts = 2 * width + item.fraction_bits + 1 + 2 * width * bool(item.offset)
            total = total.add(Resources(luts, width, ()))
        return total

    def get_fraction(self, phases: np.ndarray, bits: int) -> np.ndarray:
        return phases >> self.width - bits

    def generate_phases(self, restart: np.ndarray, previous: int) -> np.ndarray:
        """Return the counter's value at each step. `previous` is its value at the step before these."""
        return _count_phases(restart, previous, self.start, self.increment, (1 << self.width) - 1)


@kernel()
def _count_phases(restart: np.ndarray, phase: int, start: int, increment: int, mask: int) -> np.ndarray:
    phases = np.empty(len(restart), np.int32)
    for step in range(len(restart)):
        phase = start if restart[step] else phase + increment & mask
        phases[step] = phase
    return phases


class Requantizer(FrozenStruct, frozen=True):
    """Maps the code of `sensor` to `(code + dither >> fraction_bits) - offset`, and a missing reading to `count`.

    The result is clamped to `count` codes, or with `wraps` taken modulo `count`, which is then a power of two.
    """

    sensor: int
    fraction_bits: int
    count: int
    offset: int = 0
    wraps: bool = False

    @classmethod
    def for_scale(cls, sensor: int, scale: Scale, fraction_bits: int) -> Self:
        """Return the inverse of `subdivide_scale`."""
        if isinstance(scale, Levels) and scale.wrap:
            return cls(sensor, fraction_bits, scale.count >> fraction_bits, wraps=True)
        return cls(sensor, fraction_bits, (scale.count - 1 >> fraction_bits) + 1)

    def get_output_scale(self, scale: Scale) -> Scale:
        if isinstance(scale, InterpolatedBins):
            return scale.bins
        assert isinstance(scale, Levels)
        step = scale.step * (1 << self.fraction_bits)
        return replace(scale, first=scale.first + self.offset * step, step=step, count=self.count, wrap=self.wraps)

    def requantize(self, codes: np.ndarray, input_count: int, dither: np.ndarray) -> np.ndarray:
        rounded = (codes + dither >> self.fraction_bits) - self.offset
        rounded = rounded & self.count - 1 if self.wraps else rounded.clip(0, self.count - 1)
        return np.where(codes < input_count, rounded, self.count)


def subdivide_scale(scale: Scale, fraction_bits: int) -> Scale:
    """Return the same range with `2 ** fraction_bits` codes for each step of `scale`."""
    if not fraction_bits:
        return scale
    if isinstance(scale, Bins):
        return InterpolatedBins(scale.cuts, scale.low, scale.high, circular=scale.circular, fraction_bits=fraction_bits)
    assert isinstance(scale, Levels)
    count = scale.count << fraction_bits if scale.wrap else (scale.count - 1 << fraction_bits) + 1
    return replace(scale, step=scale.step / (1 << fraction_bits), count=count)


def get_output_scales(scales: Sequence[Scale], requantizers: Sequence[Requantizer]) -> tuple[Scale, ...]:
    """Return each sensor's scale after its requantizer, if it has one."""
    outputs = {item.sensor: item.get_output_scale(scales[item.sensor]) for item in requantizers}
    return tuple(outputs.get(sensor, scale) for sensor, scale in enumerate(scales))


def check_requantizers(scales: Sequence[Scale], requantizers: Sequence[Requantizer]) -> None:
    for item in requantizers:
        if not (0 <= item.sensor < len(scales) and isinstance(scales[item.sensor], Levels | InterpolatedBins)):
            raise InputError(f"Requantizer.sensor={item.sensor} must be the index of a sensor with levels")
        if not 0 <= item.fraction_bits < scales[item.sensor].count.bit_length():
            raise InputError(f"Requantizer.fraction_bits={item.fraction_bits} must be fewer than its input's bits")


class DitherSimulator:
    """The dither counter and the requantizers of one core. Each call continues from the last."""

    def __init__(self, scales: Sequence[Scale], requantizers: Sequence[Requantizer], counter: DitherCounter) -> None:
        self._scales, self._requantizers, self._counter = scales, requantizers, counter
        self._phase = counter.start - counter.increment  # a reset implies a restart

    def __call__(self, codes: np.ndarray, restart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the requantized codes, and the counter's value at each step."""
        phases = self._counter.generate_phases(restart, self._phase)
        self._phase = int(phases[-1]) if len(phases) else self._phase
        codes = codes.copy()
        for item in self._requantizers:
            dither = self._counter.get_fraction(phases, item.fraction_bits)
            codes[:, item.sensor] = item.requantize(codes[:, item.sensor], self._scales[item.sensor].count, dither)
        return codes, phases
