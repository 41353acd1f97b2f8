"""The fault injector's thresholds, seeds and software model.

Each bit has an xorshift32 generator, and flips when the generator's high bits are below that bit's threshold.
"""

from typing import Any, Self

import numpy as np

from bm1gen.blocks.injector.rates import RatesLike, parse_flip_rates
from bm1gen.blocks.seeds import generate_column_seeds
from bm1gen.errors import InputError
from bm1gen.jit import kernel, register_helper
from bm1gen.limits import check_limit
from bm1gen.structs import FrozenStruct

RATE_BITS = 26  # a threshold has one extra bit, to represent a rate of 1
RANDOM_BITS = 32


@register_helper
def step_xorshift32(state: Any) -> Any:
    """Return the next generator state. Accepts integers and Amaranth values."""
    state = (state ^ state << 13) & (1 << RANDOM_BITS) - 1
    state = state ^ state >> 17
    return (state ^ state << 5) & (1 << RANDOM_BITS) - 1


class InjectorSpec(FrozenStruct, frozen=True):
    """`thresholds` has one row per step of the block and one column per bit, LSB first."""

    thresholds: tuple[tuple[int, ...], ...]
    seeds: tuple[int, ...]

    def __post_init__(self) -> None:
        check_limit("steps in a block", len(self.thresholds))
        if not self.seeds or not all(0 < seed < 1 << RANDOM_BITS for seed in self.seeds):
            raise InputError(f"InjectorSpec.seeds must be nonzero {RANDOM_BITS}-bit integers, got {self.seeds}")
        if {len(row) for row in self.thresholds} != {self.width} or not 0 <= self.rates.min() <= self.rates.max() <= 1:
            raise InputError(f"InjectorSpec.thresholds must have rows of {self.width} values in [0, {1 << RATE_BITS}]")

    @classmethod
    def from_rates(cls, rates: RatesLike, width: int, seed: int) -> Self:
        return cls(_compute_thresholds(rates, width), tuple(state or 1 for state in generate_column_seeds(width, seed)))

    def with_rates(self, rates: RatesLike) -> Self:
        """Return the same hardware with thresholds for `rates`. A single row applies to every step of the block."""
        rows = _compute_thresholds(rates, self.width)
        if len(rows) not in (1, self.block):
            raise InputError(f"this injector's block has {self.block} steps, but the rates have {len(rows)}")
        return type(self)(rows * (self.block // len(rows)), self.seeds)

    @property
    def width(self) -> int:
        return len(self.seeds)

    @property
    def block(self) -> int:
        return len(self.thresholds)

    @property
    def rates(self) -> np.ndarray:
        return np.array(self.thresholds) / (1 << RATE_BITS)


class MaskStream:
    """Stateful injector model. Starts in the reset state; each call continues from the previous one."""

    def __init__(self, spec: InjectorSpec) -> None:
        self._thresholds, self._states = np.array(spec.thresholds, np.uint32), np.array(spec.seeds, np.uint32)
        self._phase = 0

    def draw_masks(self, restart: np.ndarray) -> np.ndarray:
        """Return the flip mask of each next step. `restart` returns to the first step of the block."""
        masks, self._phase = _generate_masks(self._thresholds, self._states, self._phase, restart)
        return masks


def _compute_thresholds(rates: RatesLike, width: int) -> tuple[tuple[int, ...], ...]:
    rows = parse_flip_rates(rates)
    if len(rows[0]) not in (1, width):
        raise InputError(f"{width} bits can flip, but there are {len(rows[0])} flip rates; give one, or one for each")
    return tuple(tuple(round(rate * (1 << RATE_BITS)) for rate in row) * (width // len(row)) for row in rows)


@kernel(lambda thresholds, states, phase, restart: len(states) * len(restart))
def _generate_masks(
    thresholds: np.ndarray, states: np.ndarray, phase: int, restart: np.ndarray
) -> tuple[np.ndarray, int]:
    masks = np.empty(len(restart), np.uint32)
    for step in range(len(restart)):
        if restart[step] or phase == len(thresholds):
            phase = 0
        mask = 0
        for bit in range(len(states)):
            state = np.int64(states[bit])
            mask |= int(state >> (RANDOM_BITS - RATE_BITS) < thresholds[phase, bit]) << bit
            states[bit] = step_xorshift32(state)
        masks[step] = mask
        phase += 1
    return masks, phase
