"""The widths that a reloadable design reserves for retrained coefficients, and the errors when they overflow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.errors import InputError
from bm1gen.evidence.quantization import MAX_PRODUCT_WIDTH, compute_slopes, count_cost_bits, round_to_unsigned
from bm1gen.model.scales import Levels, Scale
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor

HEADROOM_BITS = 2  # so a retrained weight, cost or gain may be four times the original model's maximum
_MIN_TABLE_NATS = 16

_OVERFLOW_MESSAGES = {
    "impossible": "it makes a hypothesis impossible, and the design has no room for a probability of zero",
    "mean": "a mean lies outside the range that the design reserves",
    "gain": "a deviation is narrower than the design has room for",
    "offset": "the ratio of its largest to its smallest sigma exceeds the range that the design reserves",
}


@dataclass(frozen=True)
class Headroom:
    """The extremes over `sources`. Their terms share widths, as retraining may make any of them dominant."""

    sources: Sequence[tuple[Sensor, Scale]]
    step: float
    bits: int  # the maximum width of a cost
    saturation_bits: int  # the width of a term that `saturates`
    excludes: bool
    max_widths: dict[type, int] = field(default_factory=dict)  # of the terms of each class of sensor

    @cached_property
    def sigma_range(self) -> tuple[float, float]:
        return find_sigma_range(self.sources)

    @cached_property
    def max_slope(self) -> float:
        return max(
            compute_slopes(sensor.weight, scale.step, self.step).max()
            for sensor, scale in self.sources
            if isinstance(sensor, Count | Linear) and isinstance(scale, Levels)
        )

    def reserve_table_width(self, cost_width: int) -> int:
        return min(self.bits, max(cost_width + HEADROOM_BITS, count_cost_bits(_MIN_TABLE_NATS, self.step)))


def select_gaussians(sources: Sequence[tuple[Sensor, Scale]]) -> list[tuple[Gaussian, Levels]]:
    return [(sensor, scale) for sensor, scale in sources if isinstance(sensor, Gaussian) and isinstance(scale, Levels)]


def find_sigma_range(sources: Sequence[tuple[Sensor, Scale]]) -> tuple[float, float]:
    """Return the minimum and maximum sigma, in codes, of the informative Gaussian sensors."""
    sigmas = [sensor.sigma / scale.step for sensor, scale in select_gaussians(sources) if sensor.is_informative]
    return min((sigma.min() for sigma in sigmas), default=1), max((sigma.max() for sigma in sigmas), default=1)


def reserve_mean_range(means: np.ndarray, full_scale: int, wraps: bool) -> tuple[int, int]:
    """Return an origin and a width that cover [0, `full_scale`), and all `means` with a margin."""
    margin = 0 if wraps else float(np.ptp(means)) / 4
    origin = min(0, math.floor(means.min() - margin))
    return origin, max(1, count_tree_levels(max(full_scale, math.ceil(means.max() + margin) + 1) - origin))


def check_reserved_width(name: str, required_width: int, reserved_width: int) -> None:
    """Raise `InputError` if field `name` does not fit the width that a reloadable design reserves for it."""
    if required_width > reserved_width:
        default_message = f"its {name}s need {required_width} bits, but the design reserves {reserved_width}"
        raise InputError(_OVERFLOW_MESSAGES.get(name, default_message))


def round_field(name: str, values: np.ndarray) -> np.ndarray:
    """Round `values` to unsigned integers. Raise `InputError` if one is negative or exceeds `MAX_PRODUCT_WIDTH`."""
    if not ((values >= 0) & (values < 2.0**MAX_PRODUCT_WIDTH)).all():
        check_reserved_width(name, MAX_PRODUCT_WIDTH + 1, MAX_PRODUCT_WIDTH)
    return round_to_unsigned(values)


def collapse_headings(values: np.ndarray, position_count: int) -> np.ndarray:
    """Reduce the last axis of `values` to `position_count`, for a term that all headings at a position share."""
    by_position = values.reshape(*values.shape[:-1], position_count, -1)
    if (by_position != by_position[..., :1]).any():
        raise InputError("it depends on the heading, but the design stores one value per position")
    return by_position[..., 0]
