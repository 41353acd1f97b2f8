"""A Gaussian term, computed as a square."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.beats import BeatArrays, Beats
from bm1gen.datapath.graph import Node
from bm1gen.errors import InputError, LimitError
from bm1gen.evidence.curve import read_curve
from bm1gen.evidence.headroom import (
    HEADROOM_BITS,
    Headroom,
    collapse_headings,
    find_sigma_range,
    reserve_mean_range,
    round_field,
    select_gaussians,
)
from bm1gen.evidence.quantization import (
    MAX_PRODUCT_WIDTH,
    Quantization,
    choose_fraction_bits,
    count_cost_bits,
    get_gaussian_tolerance,
    round_to_unsigned,
    to_min_int,
)
from bm1gen.evidence.term import Operands, Term
from bm1gen.jit import force_compilation, kernel
from bm1gen.model.scales import Levels, Scale
from bm1gen.model.sensors import Gaussian, Sensor

_ROOT_FRACTION = 4  # fractional bits of the operand that is squared
_MIN_GAIN_TOLERANCE = 2.0**-12  # relative; only scores that differ by less than this fraction can then swap order
_MIN_SIGMA = 0.25  # in codes; a narrower class is a constant, whose mean is an integer code
_MAX_TABULATED_DISTANCE = 256
_MAX_MERGED_PRODUCT_WIDTH = 58


class SquareTerm(Term, frozen=True, tag="square"):
    """`offset + (difference * gain) ** 2`, scaled.

    The difference is `(code << fraction) - origin - mean`, wrapped to the smallest magnitude if `period` > 0.
    """

    mean: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    origin: int
    fraction: int
    shift: int
    period: int = 0

    fields = contents = ("mean", "gain", "offset")
    description = "computed as squares"
    saturates = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "fraction", "shift":
            if not 0 <= getattr(self, name) <= MAX_PRODUCT_WIDTH:
                raise InputError(f"SquareTerm.{name} must be in [0, {MAX_PRODUCT_WIDTH}], got {getattr(self, name)}")
        if self.period not in (0, self.count << self.fraction):
            raise InputError(f"SquareTerm.period must be 0 or {self.count << self.fraction}, got {self.period}")

    @classmethod
    @np.errstate(all="ignore")  # a value that overflows a float fails the width check anyway
    def lower(cls, sensor: Sensor, scale: Scale, quantization: Quantization) -> Self | None:
        if not isinstance(sensor, Gaussian) or not isinstance(scale, Levels) or sensor.outliers:
            return None
        if sensor.period is not None and not math.isclose(sensor.period, scale.count * scale.step):
            return None
        if not sensor.is_informative:
            zeros = np.zeros(sensor.hypothesis_count, dtype=np.uint8)
            return cls(zeros, zeros, zeros, 0, 0, 0, count=scale.count, width=0)
        step, tolerance = quantization.step, get_gaussian_tolerance(quantization.step)
        exact_mean, sigma = (sensor.mean - scale.first) / scale.step, sensor.sigma / scale.step  # in codes
        fraction = choose_fraction_bits(exact_mean, sigma * tolerance * 0.75)
        exact_gain = 2.0 ** (_ROOT_FRACTION - fraction) / (sigma * math.sqrt(2 * step))
        # The error from a rounded gain grows with the cost, so it is also limited to 1 nat at the largest cost.
        code_span = scale.count / 2 if sensor.period else np.maximum(abs(exact_mean), abs(scale.count - exact_mean))
        max_nats = np.minimum((code_span / sigma) ** 2 / 2, step * 2.0**quantization.max_width)
        gain_tolerance = np.clip(0.5 / max_nats, _MIN_GAIN_TOLERANCE, tolerance / 4)
        shift = choose_fraction_bits(exact_gain, exact_gain * gain_tolerance)
        mean, gain = np.rint(exact_mean * 2.0**fraction), np.rint(exact_gain * 2.0**shift)
        period = 0 if sensor.period is None else scale.count << fraction
        if period:
            mean %= float(period)
        max_reading = (scale.count - 1) * 2.0**fraction
        max_distance = np.full_like(mean, period / 2) if period else np.maximum(abs(mean), abs(max_reading - mean))
        if not (max(max_distance.max(), max_reading, 1) * gain.max() * 8 < 2.0**MAX_PRODUCT_WIDTH and gain.all()):
            return None
        offset = np.log(gain.max() / gain) / step
        max_costs = ((max_distance * gain * 2.0**-shift + 1) * 2.0**-_ROOT_FRACTION) ** 2 + offset + 1
        width = min(int(max_costs.max()).bit_length(), quantization.max_width)
        fields = round_to_unsigned(mean - mean.min()), round_to_unsigned(gain), round_to_unsigned(offset)
        return cls(*fields, int(mean.min()), fraction, shift, period, count=scale.count, width=width)

    @property
    def _root_width(self) -> int:
        """The width of the squared operand. Saturating the operand at this width changes no cost."""
        return self.width // 2 + _ROOT_FRACTION + 1

    @cached_property
    def _distance_table(self) -> np.ndarray | None:
        """The square at each distance, if the gain is constant and so short a table can replace both multipliers."""
        max_mean = self.origin + (1 << self.get_field_width("mean")) - 1
        max_distance = max(abs((self.count - 1 << self.fraction) - self.origin), abs(max_mean), abs(self.origin))
        max_distance = self.period // 2 if self.period.bit_count() == 1 else max_distance
        if "gain" in self.stored_widths or max_distance > _MAX_TABULATED_DISTANCE:
            return None
        root = np.minimum(np.arange(max_distance + 1) * int(self.gain[0]) >> self.shift, (1 << self._root_width) - 1)
        return np.minimum((2 * root + 1) ** 2 >> 2 * _ROOT_FRACTION + 2, self.max_cost)

    def build_cost(self, operands: Operands) -> Node:
        reading = ((operands.code.register() << self.fraction) - self.origin).register("reading")
        difference = (reading - operands.fields["mean"]).register("difference")
        distance = abs(self._wrap_difference(difference).register("wrapped")).register("distance")
        if self._distance_table is not None:
            square = read_curve(distance, self._distance_table).register("square", steps=3)  # as late as the product
        else:
            scaled = distance.multiply(operands.fields["gain"], "scaled") >> self.shift
            root = scaled.saturate(self._root_width).register("root")
            odd_root = root << 1 | 1  # restores the half LSB that truncation loses
            square = (odd_root.multiply(odd_root, "product") >> 2 * _ROOT_FRACTION + 2).register("square")
        return (square + operands.fields["offset"]).register("total")

    def _wrap_difference(self, difference: Node) -> Node:
        if not self.period:
            return difference
        if self.period.bit_count() == 1:
            return difference.wrap(self.period.bit_length() - 1, signed=True)
        half = self.period // 2
        correction = (difference >= half + 1).select(-self.period, (difference >= -half).select(0, self.period))
        max_distance = max(half, difference.high - self.period, -difference.low - self.period)
        return (difference + correction).assume(-max_distance, max_distance)

    def add_costs(self, sums: np.ndarray, codes: np.ndarray, dither: np.ndarray | None = None, shift: int = 0) -> None:
        if sums.shape[1] != self.hypothesis_count:
            super().add_costs(sums, codes, dither, shift)
            return
        beats = Beats(np.arange(len(codes) + 1), np.zeros(len(codes), np.int32), codes.astype(np.int32), codes[:0])
        self.add_beat_costs(sums, beats, np.array([0]), np.array([self.count]), shift)

    def add_beat_costs(self, sums: np.ndarray, beats: Beats, rows: np.ndarray, counts: np.ndarray, shift: int) -> None:
        scalars = self.fraction, self.shift, self.period, (1 << self._root_width) - 1, self.max_cost, shift
        fields = self._int64_fields.reshape(3, -1, sums.shape[1])
        _add_squares(sums, beats.arrays, rows, counts, fields, scalars)

    @cached_property
    def _int64_fields(self) -> np.ndarray:
        return np.array([self.mean, self.gain, self.offset], np.int64) + [[self.origin], [0], [0]]

    def bound_error(self, sensor: Sensor, scale: Scale, step: float) -> float:
        """Propagate the error in the reading's z-score to the cost, which is `z * z / 2` plus an offset."""
        assert isinstance(sensor, Gaussian) and isinstance(scale, Levels)
        if not self.gain.any():
            return 0.0
        mean_lsb = scale.step / 2.0**self.fraction
        mean_error = scale.first + (self.mean + float(self.origin)) * mean_lsb - sensor.mean
        max_reading = scale.first + scale.step * (scale.count - 1)
        max_distance = np.maximum(abs(sensor.mean - scale.first), abs(max_reading - sensor.mean))
        if sensor.period:
            mean_error -= sensor.period * np.rint(mean_error / sensor.period)
            max_distance = sensor.period / 2
        root_lsb = math.sqrt(2 * step) / 2**_ROOT_FRACTION
        gain = self.gain / 2.0**self.shift * root_lsb / mean_lsb
        z = np.minimum(max_distance / sensor.sigma, math.sqrt(2 * step * (self.max_cost + 1)) * 1.1)
        z_error = abs(gain * sensor.sigma - 1) * z + gain * abs(mean_error) + root_lsb / 2
        offset_error = abs(self.offset * step - np.log(sensor.sigma / sensor.sigma.min()))
        return float((z * z_error + z_error**2 / 2 + step + offset_error).max())

    @classmethod
    def merge(cls, terms: dict[int, Self]) -> Sequence[tuple[list[int], Term]]:
        by_period: dict[int, dict[int, Self]] = {}
        for key, term in terms.items():
            by_period.setdefault(term.period >> term.fraction, {})[key] = term
        return [merged for group in by_period.values() for merged in cls._merge_formats(group)]

    @classmethod
    def _merge_formats(cls, by_key: dict[int, Self]) -> list[tuple[list[int], Self]]:
        """Convert the terms to the most precise fixed-point format among them, which changes no cost.

        They are split into several groups if a shared format would exceed `_MAX_MERGED_PRODUCT_WIDTH`.
        """
        terms = list(by_key.values())
        fraction = max(term.fraction for term in terms)
        shift = max(term.shift + fraction - term.fraction for term in terms)
        scale_factor = np.array([[2.0 ** (fraction - term.fraction)] for term in terms])
        mean = np.array([term.mean + float(term.origin) for term in terms]) * scale_factor
        gain = np.array([term.gain * 2.0 ** (shift - term.shift) for term in terms]) / scale_factor
        count, width = max(term.count for term in terms), max(term.width for term in terms)
        if not width:
            return []
        product_width = max(shift, math.log2((abs(mean).max() + (count << fraction)) * gain.max()))
        if len(terms) > 1 and product_width >= _MAX_MERGED_PRODUCT_WIDTH:
            ranked = sorted(by_key, key=lambda key: (by_key[key].shift - by_key[key].fraction, by_key[key].fraction))
            halves = ranked[: len(terms) // 2], ranked[len(terms) // 2 :]
            return [merged for half in halves for merged in cls._merge_formats({k: by_key[k] for k in sorted(half)})]
        origin, period = int(mean.min()), max(term.period << fraction - term.fraction for term in terms)
        offset = np.concatenate([term.offset.astype(np.int64) for term in terms])
        fields = to_min_int(mean.ravel() - origin), to_min_int(gain.ravel()), to_min_int(offset)
        return [(list(by_key), cls(*fields, origin, fraction, shift, period, count=count, width=width))]

    def reserve_widths(self, sources: Sequence[tuple[Sensor, Scale]], headroom: Headroom) -> Self:
        """Reserve the worst-case precision from half the minimum sigma to twice the maximum."""
        gaussians, step = select_gaussians(sources), headroom.step
        tolerance = get_gaussian_tolerance(step)
        # If all sensors' sigmas differ too much to share widths, the term's own decide.
        for min_sigma, half_max_sigma in headroom.sigma_range, find_sigma_range(sources):
            max_sigma = 2 * half_max_sigma
            fraction = max(0, math.ceil(-math.log2(max(min_sigma / 2, _MIN_SIGMA) * tolerance * 1.5)), self.fraction)
            gain_tolerance = np.clip((max_sigma / self.count) ** 2, _MIN_GAIN_TOLERANCE, tolerance / 4)
            min_gain = 2.0 ** (_ROOT_FRACTION - fraction) / (max_sigma * math.sqrt(2 * step))
            shift = max(0, math.ceil(-math.log2(2 * gain_tolerance * min_gain)))
            gain_width = math.ceil(min_gain * 2.0**shift * max_sigma / min_sigma).bit_length() + HEADROOM_BITS
            offset_width = count_cost_bits(math.log(max_sigma / min_sigma) + HEADROOM_BITS, step)
            means = np.concatenate([(sensor.mean - scale.first) / scale.step for sensor, scale in gaussians])
            means, full_scale = means * 2.0**fraction, self.count << fraction
            period = 0 if gaussians[0][0].period is None else full_scale
            origin, mean_width = reserve_mean_range(means % period if period else means, full_scale, bool(period))
            if max(mean_width + 1 + gain_width, shift) < MAX_PRODUCT_WIDTH:
                zeros, widths = np.zeros(self.hypothesis_count, np.uint8), (mean_width, gain_width, offset_width)
                parameters = zeros, zeros, zeros, origin, fraction, shift, period
                return type(self)(*parameters, count=self.count, width=headroom.saturation_bits, reservation=widths)
        raise LimitError(
            "a sensor's sigmas span too wide a range for a reloadable design; raise the smallest, or omit --reloadable"
        )

    def fill(self, sensor: Sensor, scale: Scale, step: float, bits: int | None) -> Self:
        assert isinstance(sensor, Gaussian) and isinstance(scale, Levels)
        if sensor.outliers:
            raise InputError(f"it has outliers={sensor.outliers}, but the design computes a Gaussian without outliers")
        mean, sigma = collapse_headings(np.array([sensor.mean, sensor.sigma]), self.hypothesis_count)
        mean = np.rint((mean - scale.first) / scale.step * 2.0**self.fraction)
        fields = {
            "mean": (mean % self.period if self.period else mean) - self.origin,
            "gain": 2.0 ** (_ROOT_FRACTION - self.fraction + self.shift) * scale.step / (sigma * math.sqrt(2 * step)),
            "offset": np.log(sigma / sigma.min()) / step,
        }
        return replace(
            self, **{name: round_field(name, field * sensor.is_informative) for name, field in fields.items()}
        )


@kernel(force_compilation)
def _add_squares(
    sums: np.ndarray,
    beats: BeatArrays,
    rows: np.ndarray,
    counts: np.ndarray,
    fields: np.ndarray,
    scalars: tuple[int, ...],
) -> None:
    """The simulator's fast path, independent of the graph. The masks tell the compiler that no shift overflows."""
    fraction, shift, period, max_root, max_cost, cost_shift = scalars
    means, gains, offsets = fields[0], fields[1], fields[2]
    starts, sensors, codes = beats
    for observation in range(len(sums)):
        for beat in range(starts[observation], starts[observation + 1]):
            row, reading = rows[sensors[beat]], np.int64(codes[beat]) << fraction
            for hypothesis in range(sums.shape[1] if row >= 0 and codes[beat] < counts[sensors[beat]] else 0):
                distance = abs(reading - means[row, hypothesis])
                if period:
                    distance = min(distance, abs(period - distance))
                root = np.uint32(2 * min(distance * gains[row, hypothesis] >> (shift & 63), max_root) + 1)
                square = np.int64(np.uint64(root) * np.uint64(root)) >> 2 * _ROOT_FRACTION + 2
                sums[observation, hypothesis] += min(square + offsets[row, hypothesis], max_cost) << (cost_shift & 63)
