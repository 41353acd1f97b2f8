"""A bank of linear terms. Products are summed unrounded, so that many small ones add no rounding error."""
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

from collections.abc import Callable
from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from bm1gen.blocks.beats import BeatArrays, Beats
from bm1gen.datapath.graph import Node
from bm1gen.datapath.memory import count_magnitude_bits
from bm1gen.errors import LimitError
from bm1gen.evidence.fold.bank import (
    Directory,
    Reading,
    Reservation,
    Sources,
    StoredBank,
    read_rows,
)
from bm1gen.evidence.headroom import HEADROOM_BITS, Headroom
from bm1gen.evidence.linear import LinearTerm, get_weight_and_step
from bm1gen.evidence.quantization import compute_slopes, to_min_int
from bm1gen.evidence.term import Cost
from bm1gen.jit import force_compilation, kernel

_MAX_SLOPE_WIDTH = 58


class ProductBank(StoredBank, frozen=True, tag="products"):
    """`(code - origin) * slope`. Where `impossible` is set, only the `origin` code is possible."""

    slope: np.ndarray
    impossible: np.ndarray
    origin: np.ndarray
    reservation: Reservation | None = field(default=None, name="room")

    contents = ("slope", "impossible")

    @classmethod
    def lower(cls, sensors: np.ndarray, sources: Sources, origin: np.ndarray, lsb_nats: float) -> Self:
        """Return the bank with slopes in units of `lsb_nats`."""
        weight, code_step = _stack_weights(sources)
        slope = np.rint(compute_slopes(weight, code_step, lsb_nats))
        if not slope.max() < 2.0**_MAX_SLOPE_WIDTH:
            raise LimitError(
                f"a weight's folded slope {slope.max():g} exceeds {_MAX_SLOPE_WIDTH} bits; rescale the readings"
            )
        if slope.shape[1] == 2:  # only the difference is stored
            slope -= slope[:, :1]
        return cls(to_min_int(slope), np.isneginf(weight), origin, sensors=sensors)

    @property
    def description(self) -> str:
        return LinearTerm.description

    def get_default_codes(self, counts: np.ndarray) -> np.ndarray:
        return self.origin

    def get_origins(self) -> np.ndarray:
        return self.origin

    def get_addend_range(self, counts: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
        origin = self.origin.astype(np.float64)
        end_costs = self.slope * -origin[:, None], self.slope * (counts - 1 - origin)[:, None]
        return np.minimum(*end_costs).sum(axis=0), np.maximum(*end_costs).sum(axis=0)

    def build_addends(
        self, reading: Reading, counts: np.ndarray, lanes: int, shift: int, table_id: str
    ) -> tuple[list[Cost], Node]:
        address = reading.build_address(reading.row, len(counts))
        rows = read_rows("slopes", address, self.slope, self.impossible, self.reservation, lanes, table_id)
        distance = reading.code.assume(0, int(counts.max()) - 1) - reading.origin
        is_off_origin = distance.any()
        return [
            Cost((distance * slope).register("product", 2), (impossible & is_off_origin).register("impossible", 2))
            for slope, impossible in rows
        ], ~reading.missing

    def make_simulator(self, directory: Directory, shift: int) -> Callable[[np.ndarray, Beats], None]:
        rows, counts, origins = directory["row"], directory["count"], directory["origin"]
        if self.slope.shape[1] == 2 and not self.slope[:, 0].any():
            parameters = np.column_stack([counts, origins, np.zeros_like(counts)])
            parameters[self.sensors, 2] = self.slope[:, 1]
            return lambda sums, beats: _add_differences(sums, beats.arrays, parameters)
        arguments = rows, counts, origins, self.slope.astype(np.int64)
        return lambda sums, beats: _add_products(sums, beats.arrays, *arguments)

    def bound_error(self, sources: Sources, step: float, shift: int) -> float:
        weight, code_step = _stack_weights(sources)
        slope_errors = np.ma.array(self.slope * step / 2.0**shift + weight * code_step, mask=self.impossible)
        max_distance = np.maximum(self.origin, [scale.count - 1.0 for _, scale in sources] - self.origin)
        return float(np.ma.ptp(slope_errors, axis=1).filled(0) @ max_distance) / 2

    def reserve_widths(self, headroom: Headroom) -> Self:
        width = count_magnitude_bits(self.slope) + HEADROOM_BITS
        return replace(self, reservation=Reservation(width, self.slope.shape[1] == 2, headroom.excludes))

    def fill(self, sources: Sources, step: float, bits: int | None, shift: int) -> tuple[Self, float]:
        bank = self.lower(self.sensors, sources, self.origin, step / 2**shift)
        return bank._copy_reservation(self, sources), 0


def _stack_weights(sources: Sources) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, of shape (sensors, hypotheses), and each sensor's reading per code as a column."""
    weights, code_steps = zip(*(get_weight_and_step(*source) for source in sources), strict=True)
    return np.array(weights), np.array(code_steps)[:, None]


@kernel(force_compilation)
def _add_products(
    sums: np.ndarray, beats: BeatArrays, rows: np.ndarray, counts: np.ndarray, origins: np.ndarray, slope: np.ndarray
) -> None:
    starts, sensors, codes = beats
    for observation in range(len(sums)):
        for beat in range(np.uint64(starts[observation]), np.uint64(starts[observation + 1])):
            sensor = np.uint32(sensors[beat])
            if rows[sensor] >= 0 and codes[beat] < counts[sensor]:
                row, distance = np.uint64(rows[sensor]), codes[beat] - origins[sensor]
                for hypothesis in range(sums.shape[1]):
                    sums[observation, hypothesis] += distance * slope[row, hypothesis]


@kernel(force_compilation)
def _add_differences(sums: np.ndarray, beats: BeatArrays, parameters: np.ndarray) -> None:
    """As `_add_products`, for the second of two sums. Each row of `parameters` is a count, an origin and a slope."""
    starts, sensors, codes = beats
    for observation in range(len(sums)):
        total = 0
        for beat in range(np.uint64(starts[observation]), np.uint64(starts[observation + 1])):
            sensor, code = np.uint32(sensors[beat]), codes[beat]
            total += (code < parameters[sensor, 0]) * (code - parameters[sensor, 1]) * parameters[sensor, 2]
        sums[observation, 1] += total
