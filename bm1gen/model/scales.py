"""Scales: how a physical reading becomes the integer code that the hardware takes.

Codes run from 0 to `count - 1`; any larger code means that the reading is missing.
"""

import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from bm1gen.errors import InputError, format_list
from bm1gen.limits import check_limit
from bm1gen.structs import FrozenStruct

Label = str | int | float | bool


class Levels(FrozenStruct, frozen=True, tag="levels"):
    """Evenly spaced values. A reading is rounded to the nearest; with `wrap`, codes are modulo `count`.

    With `required`, a missing reading is flagged as out of range.
    """

    first: float
    step: float
    count: int
    wrap: bool = False
    required: bool = False

    def __post_init__(self) -> None:
        if not (math.isfinite(self.first) and 0 < self.step < math.inf and self.count >= 1):
            raise InputError(
                f"levels need a finite first value, a step above 0 and a count of 1 or more, "
                f"not {self.first}, {self.step} and {self.count}"
            )
        for field, field_type in (("first", float), ("step", float), ("count", int)):
            self._set_field(field, field_type(getattr(self, field)))

    @property
    def values(self) -> np.ndarray:
        check_limit("levels", self.count)
        return self.first + self.step * np.arange(self.count)

    def encode(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes, and a mask of the readings that were out of range."""
        nearest = to_float_readings(readings) - self.first
        with np.errstate(over="ignore"):
            nearest /= self.step
        nearest += 0.5
        np.floor(nearest, out=nearest)
        if self.wrap:
            nearest %= self.count
        clipped = (nearest < 0) | (nearest >= self.count)
        nearest.clip(0, self.count - 1, out=nearest)
        missing = np.isnan(nearest)
        nearest[missing] = self.count
        return nearest.astype(np.int32), clipped | missing if self.required else clipped

    def describe(self) -> str:
        ends = f"modulo {self.count}" if self.wrap else f"held to 0..{self.count - 1}"
        shifted = f"(x {'+' if self.first < 0 else '-'} {abs(self.first):.12g})" if self.first else "x"
        return f"floor({shifted} / {self.step:.12g} + 0.5), {ends}"


class ExactLevels(Levels, frozen=True, tag="exact_levels"):
    """Levels whose first `exact` codes represent only their exact value. A reading rounded to one is flagged."""

    exact: int = 0

    def encode(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = to_float_readings(readings)
        codes, clipped = super().encode(values)
        return codes, clipped | (codes < self.exact) & (values != self.first + self.step * codes)

    def describe(self) -> str:
        which = "any level" if self.exact == self.count else f"a code below {self.exact}"
        return f"{super().describe()}; a reading that has to be rounded to {which} is out of range"


class Bins(FrozenStruct, frozen=True, tag="bins"):
    """Intervals: the code is the number of `cuts` at or below the reading.

    A reading outside `low`..`high`, where those are given, takes the end bin and is flagged.
    `float32_cuts` replace `cuts` for float32 readings, on which scikit-learn's arithmetic rounds differently.
    With `circular`, `low` and `high` are the same point, and no reading is out of range.
    """

    cuts: tuple[float, ...]
    low: float | None = None
    high: float | None = None
    float32_cuts: tuple[float, ...] = ()
    circular: bool = False

    def __post_init__(self) -> None:
        self._set_field("cuts", tuple(float(cut) for cut in self.cuts))
        if not np.isfinite(self.cuts).all() or (np.diff(self.cuts) <= 0).any():
            raise InputError(f"cuts must be finite and strictly increasing, not {format_list(self.cuts)}")
        float32_cuts = tuple(float(cut) for cut in self.float32_cuts)
        if float32_cuts and not (
            len(float32_cuts) == len(self.cuts)
            and np.isfinite(float32_cuts).all()
            and min(np.diff(float32_cuts), default=0) >= 0
        ):
            raise InputError(
                f"float32_cuts must be {len(self.cuts)} finite numbers in order, not {format_list(float32_cuts)}"
            )
        self._set_field("float32_cuts", float32_cuts)
        if self.circular and (self.low is None or self.high is None or not self.low < self.high):
            raise InputError(f"circular bins need a low end below a high end, not {self.low} and {self.high}")

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    @property
    def values(self) -> np.ndarray:
        """A representative reading inside each bin."""
        cuts = np.array(self.cuts)
        if not self.cuts:
            return np.array([self.low if self.low is not None else self.high or 0.0])
        middles = cuts[:-1] / 2 + cuts[1:] / 2
        low = self.cuts[0] - max(1, abs(self.cuts[0])) if self.low is None else self.low
        high = self.cuts[-1] + max(1, abs(self.cuts[-1])) if self.high is None else self.high
        return np.nan_to_num(np.r_[low / 2 + cuts[0] / 2, middles, cuts[-1] / 2 + high / 2])

    def encode(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = to_float_readings(readings)
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        if self.circular:
            x = wrap_to_range(x, low, high)
        codes = np.where(np.isnan(x), self.count, self._find_codes(x, readings.dtype))
        return codes.astype(np.int32), (x < low) | (x > high)

    def _find_codes(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.searchsorted(
            self.float32_cuts if self.float32_cuts and dtype == np.float32 else self.cuts, x, "right"
        )

    def describe(self) -> str:
        float32_cuts = f"; for a float32 x: {', '.join(map(repr, self.float32_cuts))}" if self.float32_cuts else ""
        turned = f" (turned into {self.low:g}..{self.high:g})" if self.circular else ""
        return f"how many of these are at or below x{turned}: {', '.join(map(repr, self.cuts)) or 'none'}{float32_cuts}"


class InterpolatedBins(Bins, frozen=True, tag="interpolated_bins"):
    """Bins with `2 ** fraction_bits` evenly spaced codes from each bin's centre to the next."""

    fraction_bits: int = 0

    @property
    def bins(self) -> Bins:
        return Bins(self.cuts, self.low, self.high, circular=self.circular)

    @cached_property
    def centres(self) -> np.ndarray:
        return self.bins.values

    @property
    def count(self) -> int:
        return (len(self.cuts) << self.fraction_bits) + 1

    @property
    def values(self) -> np.ndarray:
        return np.interp(np.arange(self.count), np.arange(len(self.centres)) << self.fraction_bits, self.centres)

    def _find_codes(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        centres, x = self.centres, x.clip(self.centres[0], self.centres[-1])
        index = centres[1:-1].searchsorted(x, "right")
        fraction = (x - centres[index]) / (centres[index + 1] - centres[index])
        return (index << self.fraction_bits) + np.floor(fraction * (1 << self.fraction_bits) + 0.5)

    def describe(self) -> str:
        wrapped = f" (turned into {self.low:g}..{self.high:g})" if self.circular else ""
        return (
            f"floor({1 << self.fraction_bits} * i + 0.5), where i is the zero-based index of x{wrapped}, "
            f"interpolated linearly among these: {', '.join(map(repr, self.centres.tolist()))}"
        )


class Categories(FrozenStruct, frozen=True, tag="categories"):
    """Named readings. An unseen one counts as missing, and is flagged."""

    names: tuple[Label, ...]

    def __post_init__(self) -> None:
        self._set_field("names", validate_labels(self.names, "categories"))

    @property
    def count(self) -> int:
        return len(self.names)

    @property
    def values(self) -> np.ndarray:
        return make_label_array(self.names)

    @cached_property
    def _is_identity(self) -> bool:
        return self.names == tuple(range(self.count))

    @cached_property
    def _code_by_name(self) -> dict[Any, int]:
        """The code of each name, and of each normalised name that is unambiguous."""
        spellings = Counter(normalize_label(name) for name in self.names)
        normalized = {
            normalize_label(name): code for code, name in enumerate(self.names) if spellings[normalize_label(name)] == 1
        }
        return normalized | {name: code for code, name in enumerate(self.names)}

    def encode(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if readings.dtype.kind in "biuf" and self._is_identity:  # often the readings are the codes already
            in_range = readings.min(initial=0) >= 0 and readings.max(initial=0) < self.count
            if in_range and ((codes := readings.astype(np.int32)) == readings).all():
                return codes, np.zeros(len(codes), dtype=bool)

        if readings.dtype.kind in "biuf":
            unique_readings = np.unique(readings)
            codes = np.array([self._get_code(name) for name in unique_readings.tolist()], dtype=np.int32)[
                unique_readings.searchsorted(readings)
            ]
        else:
            names = readings.tolist()
            code_by_reading = {name: self._get_code(name) for name in set(names)}
            codes = np.fromiter(map(code_by_reading.__getitem__, names), np.int32, len(names))
        return np.where(codes < 0, self.count, codes), codes < 0

    def _get_code(self, name: Any) -> int:
        """Return the code of `name`: `count` if it is missing, and -1 if it is unknown."""
        return (
            self.count
            if is_missing(name)
            else self._code_by_name.get(name, self._code_by_name.get(normalize_label(name), -1))
        )

    def describe(self) -> str:
        return ", ".join(f"{code} = {name}" for code, name in enumerate(self.names))


Scale = Levels | ExactLevels | Bins | InterpolatedBins | Categories


def to_float_readings(readings: np.ndarray) -> np.ndarray:
    """Return `readings` as float64, with NaN for missing values."""
    try:
        values = np.ascontiguousarray(readings, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected numbers: {error}") from None
    if np.isinf(values).any():
        raise InputError(f"the reading in row {np.isinf(values).argmax() + 1} is infinite")
    return values


def wrap_to_range(x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return `x` wrapped by whole periods into `low`..`high`. Values already in range are unchanged."""
    return (x - np.floor((x - low) / (high - low)) * (high - low)).clip(low, high)


def validate_labels(labels: Any, field_name: str) -> tuple[Label, ...]:
    builtin_labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    if not builtin_labels or isinstance(labels, str):
        raise InputError(f"{field_name} must be a list of one or more names")
    if invalid := [label for label in builtin_labels if not isinstance(label, Label) or label != label]:
        raise InputError(f"{field_name} must be text, numbers or booleans, not {invalid[0]!r}")
    if repeated := [repr(label) for label, count in Counter(builtin_labels).items() if count > 1]:
        raise InputError(f"{field_name} must differ, but {format_list(repeated)} is there more than once")
    return builtin_labels


def make_label_array(labels: tuple[Label, ...]) -> np.ndarray:
    """Return `labels` as an array that preserves each label's type."""
    label_types = {type(label) for label in labels}
    return np.array(labels, dtype=object if str in label_types or len(label_types) > 1 else None)


def is_missing(name: Any) -> bool:
    """Return whether `name` is None or unequal to itself: NaN, or pandas' NaT or NA."""
    equal = name == name
    return name is None or not (isinstance(equal, bool | np.bool_) and equal)


def normalize_label(name: Any) -> float | str:
    """Return a canonical form that is equal for 1, 1.0 and "1"; for True and "TRUE"; and for "A" and " a"."""
    text = str(name).strip().casefold()
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text
