"""The target word of every ADC code: the host's own encoding of that code's reading."""

from fractions import Fraction
from functools import cached_property
from math import lcm

import numpy as np
from msgspec.structs import replace

from bm1gen.model.input_scales import estimate_reading_range, find_constant_classes
from bm1gen.model.preparation import Preparation
from bm1gen.model.scales import Bins, ExactLevels, Levels, Scale, to_float_readings
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor

_CHUNK_CODES = 1 << 15
_ROUNDING_TOLERANCE = 0.01  # in steps; float32 is more precise than this for an ADC of up to 16 bits
_AMBIGUOUS_NATS = 0.5  # of a log-odds; several such codes in one row stay below a TV of 0.5
_HUGE = 1e150  # beyond any reading, and far from overflow


def decode_readings(levels: Levels, codes: np.ndarray) -> np.ndarray:
    """Return the reading of each code. Short decimal levels round once, so 51 steps of 0.1 equal a bin edge of 5.1."""
    first, step = Fraction(repr(levels.first)), Fraction(repr(levels.step))
    unit = lcm(first.denominator, step.denominator)
    if unit * max(1, abs(first) + step * levels.count) < 1 << 53:
        return (int(first * unit) + int(step * unit) * codes.astype(np.int64)) / unit
    return levels.first + levels.step * codes


def find_ambiguous_codes(
    levels: Levels, sensor: Sensor, preparation: Preparation, samples: np.ndarray | None
) -> tuple[int, ...]:
    """Return the codes that straddle a bin edge or a class's constant, where that changes the likelihoods.

    Readings are assumed to be exactly on the levels if all `samples` are, or without samples, if the edge is.
    """
    points = _get_discontinuities(sensor)
    if not len(points) or (samples is not None and _is_on_level(levels, to_float_readings(samples)).all()):
        return ()
    raw_points = preparation.invert_curve(points)
    codes, outside = levels.encode(raw_points)
    nominal = preparation.apply_to(decode_readings(levels, codes))
    logs = [sensor.log_likelihood(x.clip(*sensor.clip or (-np.inf, np.inf))) for x in (points, nominal)]
    with np.errstate(invalid="ignore"):
        change = np.ptp(np.nan_to_num(logs[0] - logs[1], posinf=_HUGE, neginf=-_HUGE), axis=1)
    is_ambiguous = ~outside & (change > _AMBIGUOUS_NATS)
    if samples is None:
        is_ambiguous &= ~_is_on_level(levels, raw_points)
    return tuple(np.unique(codes[is_ambiguous]).tolist())


def _get_discontinuities(sensor: Sensor) -> np.ndarray:
    """Return a reading on each side of each bin edge, or the mean of each class that is much like a constant."""
    if isinstance(sensor.scale, Bins):
        return np.r_[sensor.scale.cuts, np.nextafter(sensor.scale.cuts, -np.inf)]
    return sensor.mean[find_constant_classes(sensor)] if isinstance(sensor, Gaussian) else np.empty(0)


def _is_on_level(levels: Levels, readings: np.ndarray) -> np.ndarray:
    """A missing reading counts as on a level."""
    positions = (readings - levels.first) / levels.step
    return ~(abs(positions - np.rint(positions)) > _ROUNDING_TOLERANCE)


class Mapping:
    """Maps the ADC `levels` to the `scale` on which an engine reads `sensor`, after any `preparation`.

    A raw reading in `samples` that equals a code's nominal reading up to rounding replaces it, because a bin may start
    at exactly that float.
    """

    def __init__(
        self,
        levels: Levels,
        sensor: Sensor,
        scale: Scale,
        preparation: Preparation | None = None,
        samples: np.ndarray | None = None,
    ) -> None:
        self.sensor, self.scale, self.preparation = sensor, scale, preparation or Preparation("")
        period = None if self.preparation.x or sensor.clip else _get_period(scale)
        is_circle = period is not None and abs(levels.step * levels.count - period) < levels.step / 2
        self.levels = replace(levels, wrap=is_circle)
        is_integer_only = isinstance(scale, ExactLevels) and scale.exact == scale.count
        if is_integer_only and levels.step == 1 and not self.preparation.x:  # so that the host still flags a fraction
            self.levels = ExactLevels(levels.first, 1, levels.count, exact=levels.count)
        self.exceptions = {} if samples is None else self._find_exceptions(samples)
        self._ambiguous_codes = find_ambiguous_codes(self.levels, sensor, self.preparation, samples)

    def _find_exceptions(self, samples: np.ndarray) -> dict[int, int]:
        """Return {code: word} for the codes whose word `samples` changes."""
        codes, first_indices = np.unique(self.levels.encode(samples)[0], return_index=True)
        actual, nominal = samples[first_indices], decode_readings(self.levels, codes)
        is_near = abs(to_float_readings(actual) - nominal) < _ROUNDING_TOLERANCE * self.levels.step
        words = self.encode_words(actual if actual.dtype == np.float32 else to_float_readings(actual))
        differs = is_near & (codes < self.levels.count) & (words != self.encode_words(nominal))
        return dict(zip(codes[differs].tolist(), words[differs].tolist(), strict=True))

    @cached_property
    def key(self) -> tuple[object, ...]:
        """A cache key: mappings with equal keys are identical."""
        parts = self.levels, self.scale, self.sensor.clip, self.preparation.fill, self.preparation.x, self.preparation.y
        return repr(parts), self.flagged_codes, tuple(self.exceptions.items())

    @cached_property
    def missing(self) -> int:
        return int(self.encode_words(np.array([np.nan]))[0])

    def encode_words(self, readings: np.ndarray) -> np.ndarray:
        """Return the word of each reading. One outside the preparation's curve is clamped and flagged."""
        curve, off_curve = self.preparation.x, False
        if curve:
            readings, off_curve = readings.clip(curve[0], curve[-1]), (readings < curve[0]) | (readings > curve[-1])
        readings = self.preparation.apply_to(readings)
        codes, clipped = self.scale.encode(readings if self.sensor.clip is None else readings.clip(*self.sensor.clip))
        return codes << 1 | clipped | off_curve

    @cached_property
    def flagged_codes(self) -> tuple[int, ...]:
        """The ambiguous codes, and the end codes, which also represent all readings that saturate the ADC."""
        ends = {} if self.levels.wrap else {0: -_HUGE, self.levels.count - 1: _HUGE}
        return (*self._ambiguous_codes, *(end for end, extreme in ends.items() if not self._is_safe(end, extreme)))

    def _is_safe(self, end: int, extreme: float) -> bool:
        """Return whether readings beyond code `end` encode like it, or are known not to occur."""
        sensor = self.sensor
        end_word, extreme_word = self.encode_words(np.r_[decode_readings(self.levels, np.array([end])), extreme])
        if end_word == extreme_word or (sensor.scale is not None and end_word >> 1 == extreme_word >> 1):
            return True
        limits: list[float] = list(sensor.span or ())
        if isinstance(sensor, Count | Linear) and sensor.scale is None:
            limits.append(estimate_reading_range(sensor)[0])
        codes, outside = self.levels.encode(self.preparation.invert_curve(np.array(limits)))
        return bool(((codes == end) & ~outside).any())

    @cached_property
    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes at which the word changes, starting with 0, and their words."""
        starts, words, previous_word = [], [], -1
        for first in range(0, self.levels.count, _CHUNK_CODES):
            codes = np.arange(first, min(first + _CHUNK_CODES, self.levels.count))
            chunk_words = self.encode_words(decode_readings(self.levels, codes))
            for code, word in self.exceptions.items():
                chunk_words[codes == code] = word
            chunk_words[[code - first for code in self.flagged_codes if first <= code <= codes[-1]]] |= 1
            changes, previous_word = np.flatnonzero(np.diff(chunk_words, prepend=previous_word)), chunk_words[-1]
            starts.append(first + changes)
            words.append(chunk_words[changes])
        return np.concatenate(starts), np.concatenate(words).astype(np.int64)

    def find_code(self, inner_code: int) -> int | None:
        """Return a code that maps to `inner_code` unflagged. Prefer missing, then zero, which save the most beats."""
        (starts, words), word = self.runs, inner_code << 1
        if word == self.missing:
            return self.levels.count
        zero = int(self.levels.encode(np.zeros(1))[0][0])
        if words[starts.searchsorted(zero, "right") - 1] == word:
            return zero
        return int(starts[words == word][0]) if word in words else None


def _get_period(scale: Scale) -> float | None:
    if isinstance(scale, Bins) and scale.circular and scale.low is not None and scale.high is not None:
        return scale.high - scale.low
    return scale.step * scale.count if isinstance(scale, Levels) and scale.wrap else None
