"""The tables from which the C encoder quantizes each sensor's readings.

Where there are few cases, they are tabulated with Python's encoder: the code of a missing reading, and of each
category.
"""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from bm1gen.model.model import Model
from bm1gen.model.preparation import Preparation
from bm1gen.model.scales import (
    Bins,
    Categories,
    InterpolatedBins,
    Label,
    Levels,
    Scale,
    normalize_label,
    to_float_readings,
)
from bm1gen.structs import compute_content_hash

_FLOAT_POINT = 150  # a float is its 24-bit mantissa times 2 ** (exponent field - this)
_FAST_PATH_MAX_STEPS, _FAST_PATH_MAX_EXPONENT = (
    1 << 22,
    90,
)  # within these, 32-bit integers round as Python's doubles do
_FIRST_MIXED_NUMBER = 1_000_000  # for text categories among numeric ones: far from any likely numeric category


class FastPath(NamedTuple):
    """Levels on multiples of a power of two, computed from a float's bits without floating-point arithmetic."""

    point: int  # minus a float's exponent field, this is the number of mantissa bits below one step
    origin: int  # the first level, in steps


class Rule(NamedTuple):
    """One sensor's encoding. Offsets index the pool of doubles."""

    kind: str  # LEVELS, BINS or CATEGORIES
    codes: int
    missing: tuple[tuple[int, bool], ...]  # the code and whether it is flagged: for a double's NaN, then a float's
    clip: tuple[float, float]
    curve_offset: int  # of the x values, which the y values follow
    curve_points: int
    rejects_infinity: bool
    ends: tuple[float, float] = (0.0, 0.0)  # the first level and the step, or the bins' low and high
    circular: bool = False
    required: bool = False
    exact: int = 0
    subdivisions: int = 0  # codes from one bin's centre to the next, if they are interpolated
    keys: int = 0  # the number of cuts, bin centres or categories; the categories' codes follow them
    key_offsets: tuple[int, int] = (0, 0)  # for doubles, then for floats
    fast_path: FastPath | None = None


class Rules:
    """Sensors with identical encodings share a rule."""

    def __init__(self, model: Model, scales: tuple[Scale, ...]) -> None:
        self.pool: list[float] = []
        self._offsets: dict[tuple[float, ...], int] = {}
        self.categories = _assign_category_numbers(model, scales)
        preparations = {preparation.name: preparation for preparation in model.preparations}
        rule_indices: dict[Any, int] = {}
        self.rules: list[Rule] = []
        self.sensor_rules: list[int] = []
        for name, sensor, scale in zip(model.sensor_inputs, model.sensors, scales, strict=True):
            preparation, category_numbers = preparations.get(name, Preparation(name)), self.categories.get(name, {})
            steps = repr(preparation.fill), preparation.x, preparation.y, repr(sensor.clip)
            key = compute_content_hash(scale), steps, tuple(category_numbers.items())
            if key not in rule_indices:
                rule_indices[key] = len(self.rules)
                self.rules.append(self._make_rule(scale, preparation, sensor.clip, category_numbers))
            self.sensor_rules.append(rule_indices[key])

    @property
    def unseen_category(self) -> int:
        """A number that represents no category."""
        used = {number for category_numbers in self.categories.values() for number in category_numbers.values()}
        return next(number for number in itertools.count(-_FIRST_MIXED_NUMBER, -1) if number not in used)

    def _make_rule(self, scale: Scale, preparation: Preparation, clip: Any, category_numbers: dict[str, float]) -> Rule:
        def encode_missing(dtype: type) -> tuple[int, bool]:
            reading = preparation.apply_to(np.array([np.nan], dtype=dtype))
            codes, flagged = scale.encode(reading if clip is None else to_float_readings(reading).clip(*clip))
            return int(codes[0]), bool(flagged[0])

        is_unprocessed = clip is None and not preparation.x  # a clip or a curve promotes a float to a double
        rule = Rule(
            kind="LEVELS",
            codes=scale.count,
            missing=(encode_missing(np.float64), encode_missing(np.float32)),
            clip=(-math.inf, math.inf) if clip is None else (clip[0], clip[1]),
            curve_offset=self._add_to_pool(preparation.x + preparation.y),
            curve_points=len(preparation.x),
            rejects_infinity=not (is_unprocessed and isinstance(scale, Categories)),
        )
        if isinstance(scale, Levels):
            rule = rule._replace(ends=(scale.first, scale.step), circular=scale.wrap, required=scale.required)
            return rule._replace(
                exact=getattr(scale, "exact", 0), fast_path=_make_fast_path(scale) if is_unprocessed else None
            )
        if isinstance(scale, Bins):
            ends = -math.inf if scale.low is None else scale.low, math.inf if scale.high is None else scale.high
            keys = scale.cuts
            if isinstance(scale, InterpolatedBins):
                keys, rule = tuple(scale.centres.tolist()), rule._replace(subdivisions=1 << scale.fraction_bits)
            float32_keys = scale.float32_cuts if scale.float32_cuts and is_unprocessed else keys
            key_offsets = self._add_to_pool(keys), self._add_to_pool(float32_keys)
            return rule._replace(
                kind="BINS", ends=ends, circular=scale.circular, keys=len(keys), key_offsets=key_offsets
            )
        readings = {
            number: number if _parse_number(text) == number else text for text, number in category_numbers.items()
        }
        codes, unseen = scale.encode(np.array(list(readings.values()), dtype=object))
        pairs = sorted(
            pair
            for pair, is_unseen in zip(zip(readings, codes.tolist(), strict=True), unseen, strict=True)
            if not is_unseen
        )
        offset = self._add_to_pool(tuple(key for key, _ in pairs) + tuple(code for _, code in pairs))
        return rule._replace(kind="CATEGORIES", keys=len(pairs), key_offsets=(offset, offset))

    def _add_to_pool(self, values: tuple[float, ...]) -> int:
        if values not in self._offsets:
            self._offsets[values] = len(self.pool) if values else 0
            self.pool += values
        return self._offsets[values]


def _make_fast_path(scale: Levels) -> FastPath | None:
    fraction, exponent = math.frexp(scale.step)
    origin = scale.first / scale.step
    is_aligned = fraction == 0.5 and abs(exponent) < _FAST_PATH_MAX_EXPONENT and origin.is_integer() and not scale.wrap
    if is_aligned and abs(origin) + scale.count < _FAST_PATH_MAX_STEPS:
        return FastPath(_FLOAT_POINT + exponent - 1, int(origin))
    return None


def _parse_number(name: Label) -> float | None:
    """Return the number that Python's encoder equates with category `name`, or None."""
    parsed = normalize_label(name)
    return parsed if isinstance(parsed, float) and math.isfinite(parsed) else None


def _assign_category_numbers(model: Model, scales: tuple[Scale, ...]) -> dict[str, dict[str, float]]:
    """Return, for each categorical input, the number that represents each category in C.

    A numeric category represents itself, unless the input has two spellings of it, such as "1" and "01".
    """
    names: dict[str, dict[str, float | None]] = {}
    for name, scale in zip(model.sensor_inputs, scales, strict=True):
        if isinstance(scale, Categories):
            names.setdefault(name, {}).update({str(category): _parse_number(category) for category in scale.names})
    numbered = {}
    for name, parsed_numbers in names.items():
        used = Counter(number for number in parsed_numbers.values() if number is not None)
        free = (number for number in itertools.count(_FIRST_MIXED_NUMBER if used else 0) if number not in used)
        numbered[name] = {
            text: number if number is not None and used[number] == 1 else next(free)
            for text, number in parsed_numbers.items()
        }
    return numbered
