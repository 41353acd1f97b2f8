"""A term for a Gaussian with one sigma, with or without outliers: a short table over the distance from the mean."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.table_ids import TableId
from bm1gen.datapath.graph import Node, Operand
from bm1gen.datapath.memory import Column
from bm1gen.errors import InputError
from bm1gen.evidence.headroom import (
    HEADROOM_BITS,
    Headroom,
    check_reserved_width,
    collapse_headings,
    reserve_mean_range,
    round_field,
)
from bm1gen.evidence.quantization import Quantization, get_gaussian_tolerance
from bm1gen.evidence.term import Layout, Operands, Term
from bm1gen.jit import kernel
from bm1gen.model.scales import Levels, Scale
from bm1gen.model.sensors import Gaussian, Sensor

_MAX_CURVE_LENGTH, _MAX_DIFFERENCE_WIDTH = 1 << 12, 26
_MAX_COST_WIDTH = 30  # the kernel's costs are int32
_MAX_LENGTH_IN_LOGIC = 129  # so short a curve is smaller in logic, though synthesis would give it a block RAM
_MIN_INDEX_BITS = 3


class CurveTerm(Term, frozen=True, tag="curve"):
    """`curve[abs((code << fraction) - origin - mean + dither >> dither_bits)]`; its last entry serves any beyond.

    The dither interpolates between entries on average. `origin` is a multiple of `2 ** dither_bits`.
    With `wraps`, the code count is a power of two, and the difference is wrapped to the smallest magnitude.
    """

    mean: np.ndarray
    curve: np.ndarray
    origin: int
    fraction: int
    wraps: bool
    dither_bits: int = 0

    fields = ("mean",)
    contents = ("mean", "curve")
    description = "from curves over the distance"
    table_id = TableId.CURVE_MEANS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.dither_bits < _MAX_DIFFERENCE_WIDTH or self.origin % (1 << self.dither_bits):
            raise InputError(f"CurveTerm.origin={self.origin} must be a multiple of 2 ** {self.dither_bits}")

    @classmethod
    def lower(cls, sensor: Sensor, scale: Scale, quantization: Quantization) -> Self | None:
        if not isinstance(sensor, Gaussian) or not isinstance(scale, Levels):
            return None
        if quantization.is_shared or np.ptp(sensor.sigma):  # the curve holds one sigma
            return None
        wraps, sigma = sensor.period is not None, float(sensor.sigma[0])
        if wraps and not (math.isclose(sensor.period or 0, scale.count * scale.step) and scale.count.bit_count() == 1):
            return None
        undithered = 1 / (1.5 * get_gaussian_tolerance(quantization.step))
        entries_per_sigma, means_per_sigma = quantization.dithered_resolution or (undithered, undithered)
        entry_bits = math.ceil(math.log2(entries_per_sigma * scale.step / sigma))  # per code; may be negative
        fraction = max(0, entry_bits, math.ceil(math.log2(means_per_sigma * scale.step / sigma)))
        dither_bits = min(fraction - entry_bits, max(0, count_tree_levels(scale.count) + fraction - _MIN_INDEX_BITS))
        mean_lsb, full_scale = scale.step / 2.0**fraction, scale.count * 2.0**fraction
        mean = np.rint((sensor.mean - scale.first) / mean_lsb)
        mean = mean % full_scale if wraps else mean
        max_distance = full_scale / 2 if wraps else max(mean.max(), full_scale - mean.min())
        # Further out, the normal density is too far below the outliers' to change a cost.
        flat_nats = -math.log(sigma) - sensor.log_floor - math.log(quantization.step / 64)
        flat_distance = math.sqrt(2 * max(flat_nats, 1)) * sigma / mean_lsb
        length = min(max_distance, flat_distance) / 2.0**dither_bits
        is_narrow = max(max_distance, full_scale) < 1 << _MAX_DIFFERENCE_WIDTH - 1
        if not (length <= _MAX_CURVE_LENGTH and is_narrow and full_scale > 1):
            return None
        distances = mean_lsb * (np.arange(math.ceil(length) + 1) << dither_bits)
        curve = _compute_curve(sensor, distances, quantization)
        width = max(1, int(curve[-1]).bit_length())
        if width > _MAX_COST_WIDTH:
            return None
        curve = curve[: np.searchsorted(curve, curve[-1]) + 1].astype(np.uint32)
        origin = int(mean.min()) >> dither_bits << dither_bits
        means = (mean - origin).astype(np.uint32)
        return cls(means, curve, origin, fraction, wraps, dither_bits, count=scale.count, width=width)

    @property
    def dither_width(self) -> int:
        return self.dither_bits

    @property
    def _difference_width(self) -> int:
        """The width of the difference, including its sign."""
        code_width = count_tree_levels(self.count) + self.fraction
        if self.wraps:
            return code_width
        max_mean = (1 << self.reservation[0]) - 1 if self.reservation else int(self.mean.max())
        max_distance = max((1 << code_width) - self.origin, self.origin + max_mean)
        return (max_distance + (1 << self.dither_bits) - 1).bit_length() + 1

    def _read_fields(self, code: Node, group: Node, layout: Layout) -> list[dict[str, Node]]:
        lanes, graph = super()._read_fields(code, group, layout), code.graph
        last_entry = graph.cast(int(self.curve[-1]))
        if self.reservation:
            column = Column.reserve(self.curve[-1:], self.width)
            (last_entry,) = graph.read_memory("last_entry", graph.cast(0), [column], TableId.CURVE_END)
        return [fields | {"last_entry": last_entry} for fields in lanes]

    def build_cost(self, operands: Operands) -> Node:
        width = self._difference_width
        addend = operands.dither | -self.origin % (1 << width)  # their bits do not overlap, which saves an adder
        reading = ((operands.code << self.fraction) + addend).wrap(width).register("reading")
        difference = (reading - operands.fields["mean"]).wrap(width, signed=True).register("difference")
        distance = abs(difference >> self.dither_bits).register("distance")
        if self.reservation:
            table_id = TableId.CURVE.format(operands.lane)
            return read_curve(distance, self.curve, operands.fields["last_entry"], self.width, table_id)
        return read_curve(distance, self.curve, in_logic=len(self.curve) <= _MAX_LENGTH_IN_LOGIC)

    def add_costs(self, sums: np.ndarray, codes: np.ndarray, dither: np.ndarray | None = None, shift: int = 0) -> None:
        readings = (codes.astype(np.int32) << self.fraction) - self.origin
        readings += 1 << self.dither_bits >> 1 if dither is None else dither
        tables = self.mean.astype(np.int32), self.curve.astype(np.int32) << shift
        _add_curve_costs(sums, readings, codes < self.count, *tables, self._difference_width, self.dither_bits)

    def bound_error(self, sensor: Sensor, scale: Scale, step: float) -> float:
        """Multiply the curve's steepest slope by the rounding of the mean and of the distance, in entries."""
        entry_error = 0.5 / 2**self.dither_bits + 0.5 * bool(self.dither_bits)
        return ((int(np.diff(self.curve).max(initial=0)) + 1) * entry_error + 0.5) * step

    def reserve_widths(self, sources: Sequence[tuple[Sensor, Scale]], headroom: Headroom) -> Self:
        full_scale = self.count << self.fraction
        origin, mean_width = reserve_mean_range(self.mean + float(self.origin), full_scale, self.wraps)
        origin = origin >> self.dither_bits << self.dither_bits
        max_index = (full_scale // 2 if self.wraps else 1 << mean_width) >> self.dither_bits
        depth = 1 << max(1, count_tree_levels(min(3 * len(self.curve) // 2, max_index)))
        zeros = {"mean": np.zeros_like(self.mean), "curve": np.zeros(depth + 1, dtype=np.uint32)}
        width = min(headroom.bits, self.width + HEADROOM_BITS)
        return replace(self, **zeros, origin=origin, width=width, reservation=(mean_width,))

    def fill(self, sensor: Sensor, scale: Scale, step: float, bits: int | None) -> Self:
        assert isinstance(sensor, Gaussian) and isinstance(scale, Levels)
        if np.ptp(sensor.sigma):
            raise InputError("its sigma differs between hypotheses, but the design stores one curve for all")
        mean_lsb, full_scale = scale.step / 2.0**self.fraction, self.count << self.fraction
        mean = np.rint((collapse_headings(sensor.mean, self.hypothesis_count) - scale.first) / mean_lsb)
        max_distance = full_scale // 2 if self.wraps else max(mean.max(), full_scale - mean.min())
        distances = np.r_[np.arange(len(self.curve)) << self.dither_bits, max_distance].clip(max=max_distance)
        *curve, tail_cost = _compute_curve(sensor, mean_lsb * distances, Quantization(step, bits)).tolist()
        check_reserved_width("cost", tail_cost.bit_length(), self.width)
        if tail_cost != curve[-1]:
            raise InputError(
                f"its sigma={sensor.sigma[0]:g} is too large for the design's curve of {len(curve)} entries"
            )
        mean = round_field("mean", (mean % full_scale if self.wraps else mean) - self.origin)
        return replace(self, mean=mean, curve=np.array(curve, dtype=np.uint32))


def read_curve(
    index: Node,
    curve: np.ndarray,
    last_entry: Operand | None = None,
    reserved_width: int = 0,
    table_id: str | None = None,
    in_logic: bool = False,
) -> Node:
    """Return `curve[index]`, or its last entry for a larger `index`. A reloadable curve needs the other arguments.

    The last entry need not be in the memory, so that a curve of `2 ** n + 1` entries takes only `2 ** n` words.
    """
    address_width = max(1, count_tree_levels(len(curve) - 1))
    values = curve.take(np.arange(1 << address_width), mode="clip")
    column = Column.reserve(values, reserved_width) if table_id else Column.fit(values)
    (entry,) = index.graph.read_memory("curve", index.wrap(address_width), [column], table_id, in_logic)
    is_past_end = (index >> address_width).any().delay(1, "is_past_end")
    return is_past_end.select(int(curve[-1]) if last_entry is None else last_entry, entry)


def _compute_curve(sensor: Gaussian, distances: np.ndarray, quantization: Quantization) -> np.ndarray:
    """Return the costs at `distances` from the mean, of which the first is 0."""
    centred = Gaussian(sensor.name, np.zeros(1), sensor.sigma[:1], None, sensor.outliers, sensor.outlier_range)
    logs = centred.compute_log_density(distances)[:, 0]
    return np.rint((logs[0] - logs) / quantization.step).clip(max=(1 << quantization.max_width) - 1).astype(np.int64)


@kernel(lambda sums, *_: sums.size)
def _add_curve_costs(
    sums: np.ndarray,
    readings: np.ndarray,
    present: np.ndarray,
    means: np.ndarray,
    curve: np.ndarray,
    difference_width: int,
    dither_bits: int,
) -> None:
    half, repeats = 1 << difference_width - 1, sums.shape[1] // len(means)
    for row in range(len(sums)):
        for index in range(len(means) if present[row] else 0):
            difference = (readings[row] - means[index] + half & 2 * half - 1) - half
            cost = curve[np.uint32(min(abs(difference >> dither_bits), len(curve) - 1))]
            if repeats == 1:
                sums[row, index] += cost
            else:
                for column in range(index * repeats, (index + 1) * repeats):
                    sums[row, np.uint32(column)] += cost
