"""The precision to which a sensor is quantized, and rounding shared by all terms."""

import math
from typing import NamedTuple

import numpy as np

from bm1gen.model.input_scales import SAFE_LEVELS_PER_SIGMA

MAX_TERM_WIDTH = 48  # the maximum width of a cost, in bits
MAX_PRODUCT_WIDTH = 61


class Quantization(NamedTuple):
    step: float  # nats in a unit of cost
    bits: int | None = None  # the width at which costs saturate
    is_shared: bool = False  # whether the datapath must also serve other sensors: in a fold, or after retraining
    max_error: float = math.inf  # nats; a computed term with a larger bound is rejected
    # With a dither, the entries of a table and the values of a mean that one standard deviation needs.
    dithered_resolution: tuple[float, float] | None = None

    @property
    def max_width(self) -> int:
        return self.bits or MAX_TERM_WIDTH


def get_gaussian_tolerance(step: float) -> float:
    """Return the base tolerance of a Gaussian term. Each derived one costs about a `step` at most, at 1 to 2 sigma."""
    return min(step, 0.5 / SAFE_LEVELS_PER_SIGMA / 0.75)


def choose_fraction_bits(values: np.ndarray, tolerance: np.ndarray) -> int:
    """Return the minimum number of fractional bits that keeps each of `values` within its `tolerance`."""
    for bits in range(MAX_PRODUCT_WIDTH):
        scaled = values * 2.0**bits
        if (abs(np.rint(scaled) - scaled) <= tolerance * 2.0**bits).all():
            return bits
    return MAX_PRODUCT_WIDTH


def count_cost_bits(nats: float, step: float) -> int:
    return math.ceil(nats / step).bit_length()


def round_to_unsigned(values: np.ndarray) -> np.ndarray:
    """Round `values` to the smallest unsigned dtype that holds them."""
    rounded = np.rint(values)
    return rounded.astype(np.min_scalar_type(int(rounded.max())))


def to_min_int(values: np.typing.ArrayLike) -> np.ndarray:
    """Convert `values` to the smallest integer dtype that holds them."""
    integers = np.asarray(values).astype(np.int64)
    low, high = int(integers.min(initial=0)), int(integers.max(initial=0))
    return integers.astype(np.min_scalar_type(min(low, -high - 1) if low < 0 else high))


def compute_slopes(weight: np.ndarray, code_step: float | np.ndarray, step: float) -> np.ndarray:
    """Return each hypothesis's cost per code, in units of `step` nats; 0 where its `weight` is -inf."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isneginf(weight), 0, weight.max(axis=-1, keepdims=True) - weight) * code_step / step
