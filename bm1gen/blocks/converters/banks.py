"""Datapaths that map an ADC code to a *word*: the engine's code, shifted left over a "clipped" bit.

A bank may serve several sensors, and then its `columns` have one entry per sensor.
"""

from functools import cached_property

import numpy as np

from bm1gen.blocks.packing import count_tree_levels, to_signed_digits
from bm1gen.blocks.resources import LOGIC_DEPTH
from bm1gen.errors import InputError, make_unknown_name_error
from bm1gen.structs import FrozenStruct

METHODS = ("compare", "search", "table")
MULTIPLY_LATENCY = 2


def is_varying(column: np.ndarray) -> bool:
    return bool((column != column[0]).any())


def get_lookup_latency(depth: int) -> int:
    """Return a table's read latency. A block RAM's output is slow, so it gets an extra register."""
    return 1 + (depth > LOGIC_DEPTH)


class Lines(FrozenStruct, frozen=True, tag="lines"):
    """Maps a code in [`low`, `high`) to (code * slope + offset) >> shift & mask.

    Lower codes map to the word `below`, and higher ones to the word `above`.
    """

    low: np.ndarray
    high: np.ndarray
    below: np.ndarray
    above: np.ndarray
    slope: np.ndarray
    offset: np.ndarray
    mask: np.ndarray
    shift: int

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.__struct_fields__ if name != "shift"}

    @property
    def product_width(self) -> int:
        return self.shift + int(self.mask.max()).bit_length()

    @property
    def is_one_line(self) -> bool:
        return not (is_varying(self.slope) or is_varying(self.offset))

    @cached_property
    def latency(self) -> int:
        """A single line is a shift-and-add tree; several lines share a multiplier."""
        if not self.is_one_line:
            return MULTIPLY_LATENCY + 1
        return max(1, count_tree_levels(len(to_signed_digits(int(self.slope[0]))) + bool(self.offset[0])))

    def recode(self, sensors: np.ndarray | int, codes: np.ndarray) -> np.ndarray:
        line = (codes * self.slope[sensors] + self.offset[sensors]) >> self.shift & self.mask[sensors]
        inside = np.where(codes < self.low[sensors], self.below[sensors], line << 1)
        return np.where(codes < self.high[sensors], inside, self.above[sensors])

    def describe(self) -> str:
        return "shifts and additions" if self.is_one_line else "a multiplier"


class Runs(FrozenStruct, frozen=True, tag="runs"):
    """A run-length map. A key is a `code_bits`-wide code with its sensor's `kind` in the bits above.

    Keys from `starts[i]` up to the next start map to `run_words[i]`. `method` selects the lookup: parallel comparators,
    a binary search, or a table of every key.
    """

    kind: np.ndarray
    starts: np.ndarray
    run_words: np.ndarray
    code_bits: int
    method: str

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise make_unknown_name_error("method", self.method, METHODS)
        if self.starts.shape != self.run_words.shape or self.starts[0] or (np.diff(self.starts) <= 0).any():
            raise InputError(
                f"Runs.starts must increase from 0 and have the shape of run_words, {self.run_words.shape}; "
                f"got {self.starts}"
            )

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {"kind": self.kind}

    @property
    def key_count(self) -> int:
        return int(self.kind.max()) + 1 << self.code_bits

    @property
    def table(self) -> np.ndarray:
        return self.run_words.repeat(np.diff(self.starts, append=self.key_count))

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """The thresholds of each level of the binary search. A key past the last start gets the last word."""
        depth = count_tree_levels(len(self.starts))
        padded = np.pad(self.starts, (0, (1 << depth) - len(self.starts)), "edge")
        return [padded[1 << depth - level - 1 :: 1 << depth - level] for level in range(depth)]

    @property
    def leaves(self) -> np.ndarray:
        return np.pad(self.run_words, (0, (1 << len(self.levels)) - len(self.starts)), "edge")

    @cached_property
    def latency(self) -> int:
        if self.method == "search":
            return sum(get_lookup_latency(len(level)) + 1 for level in self.levels) + get_lookup_latency(
                len(self.leaves)
            )
        return get_lookup_latency(self.key_count) if self.method == "table" else 2

    def recode(self, sensors: np.ndarray | int, codes: np.ndarray) -> np.ndarray:
        return self.run_words[self.starts.searchsorted(self.kind[sensors] << self.code_bits | codes, "right") - 1]

    def describe(self) -> str:
        return {"compare": "comparators", "search": "a binary search", "table": "a table"}[self.method]


class Recoder(FrozenStruct, frozen=True):
    """One datapath for `sensors`: a single sensor, or all sensors of a core that takes beats.

    A code of `count` or more maps to the word `missing`. Any other goes to `banks[bank]`, or passes unchanged if `bank`
    is past the last.
    """

    sensors: np.ndarray
    count: np.ndarray
    missing: np.ndarray
    bank: np.ndarray
    banks: tuple[Lines | Runs, ...]

    def __post_init__(self) -> None:
        if any(column.shape != self.sensors.shape or column.min() < 0 for column in self.directory.values()):
            raise InputError(f"each Recoder column must be non-negative, with shape {self.sensors.shape}")

    @cached_property
    def directory(self) -> dict[str, np.ndarray]:
        """The per-sensor parameters. Only the columns that vary need a memory."""
        columns = {"count": self.count, "missing": self.missing, "bank": self.bank}
        return columns | {name: column for bank in self.banks for name, column in bank.columns.items()}

    @cached_property
    def stored_directory(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in self.directory.items() if is_varying(column)}

    @property
    def directory_latency(self) -> int:
        return 2 if self.stored_directory else 0

    @property
    def bank_latency(self) -> int:
        return max(bank.latency for bank in self.banks)

    @property
    def latency(self) -> int:
        return self.directory_latency + self.bank_latency

    def recode(self, indices: np.ndarray | int, codes: np.ndarray) -> np.ndarray:
        """Return the word for each code. `indices` are the positions of the codes' sensors in `sensors`."""
        counts = self.count[indices]
        clamped = np.minimum(codes, counts - 1).astype(np.int64)
        words = clamped << 1
        for index, bank in enumerate(self.banks):
            words = np.where(self.bank[indices] == index, bank.recode(indices, clamped), words)
        return np.where(codes < counts, words, self.missing[indices])
