"""A bank of lookup tables."""
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

from collections.abc import Callable
from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from bm1gen.blocks.beats import BeatArrays, Beats
from bm1gen.datapath.graph import Node
from bm1gen.datapath.memory import count_magnitude_bits
from bm1gen.errors import InputError
from bm1gen.evidence.fold.bank import (
    Directory,
    Reading,
    Reservation,
    Sources,
    StoredBank,
    read_rows,
)
from bm1gen.evidence.headroom import Headroom
from bm1gen.evidence.quantization import MAX_TERM_WIDTH, to_min_int
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import Cost
from bm1gen.jit import force_compilation, kernel
from bm1gen.model.sensors import Table


class TableBank(StoredBank, frozen=True, tag="tables"):
    """A row of costs for each code except the default: code 0 with `from_zero`, and otherwise the missing code.

    A `lean` bank requires `from_zero`. It stores no row for a missing reading, and flags one instead.
    """

    cost: np.ndarray
    impossible: np.ndarray
    from_zero: bool = False
    lean: bool = False
    reservation: Reservation | None = field(default=None, name="room")

    contents = ("cost", "impossible")

    @classmethod
    def lower(
        cls, sensors: np.ndarray, sources: Sources, step: float, bits: int | None, lean: bool, from_zero: bool | None
    ) -> tuple[Self, np.ndarray]:
        """Return the bank, and each hypothesis's log-likelihood with every sensor at its default code."""
        tables = [sensor.compute_log_table(scale) for sensor, scale in sources]
        is_zero_possible = all(np.isfinite(table[0]).all() for table in tables)
        if from_zero is None:
            is_discrete = all(isinstance(sensor, Table) for sensor, _ in sources)
            from_zero = is_discrete and is_zero_possible and _is_mostly_zero(tables)
        elif from_zero and not is_zero_possible:
            raise InputError("code 0 makes a hypothesis impossible, but the design sends no beat for that code")
        lean = lean and from_zero
        default_log_likelihood = np.zeros(tables[0].shape[1])
        if from_zero:
            default_log_likelihood = np.sum([table[0] for table in tables], axis=0)
            missing_row = np.zeros((0 if lean else 1, len(default_log_likelihood)))
            tables = [np.vstack([table[1:], missing_row]) - table[0] for table in tables]
        term = TableTerm.from_logs(np.vstack(tables), step, bits)
        cost = term.cost.astype(np.int64)
        if cost.shape[1] == 2 and bits is None:  # only the difference is stored
            cost -= cost[:, :1]
        return cls(to_min_int(cost), term.impossible, from_zero, lean, sensors=sensors), default_log_likelihood

    @property
    def description(self) -> str:
        return TableTerm.description

    @property
    def flags_missing(self) -> bool:
        return self.lean

    @property
    def max_term_width(self) -> int:
        return self.reservation.bits if self.reservation else int(abs(self.cost.astype(np.int64)).max()).bit_length()

    def count_rows(self, counts: np.ndarray) -> np.ndarray:
        return counts - self.lean

    def get_default_codes(self, counts: np.ndarray) -> np.ndarray:
        return np.zeros_like(counts) if self.from_zero else counts

    def get_addend_range(self, counts: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
        row_counts = self.count_rows(counts)
        first_rows = (row_counts.cumsum() - row_counts)[row_counts > 0]
        cost = self.cost * 2.0**shift
        min_costs, max_costs = np.minimum.reduceat(cost, first_rows), np.maximum.reduceat(cost, first_rows)
        return min_costs.clip(max=0).sum(axis=0), max_costs.clip(min=0).sum(axis=0)

    def build_addends(
        self, reading: Reading, counts: np.ndarray, lanes: int, shift: int, table_id: str
    ) -> tuple[list[Cost], Node]:
        code, row, is_active = reading.code, reading.row, ~reading.missing
        if self.from_zero:
            is_active = code.any() & (is_active if self.lean else 1)
            code = reading.missing.select(reading.missing_code, code) - 1
        if self.count_rows(counts).max() > 1:
            row += code
        address = reading.build_address(row, len(self.cost))
        costs = read_rows("costs", address, self.cost, self.impossible, self.reservation, lanes, table_id)
        return [Cost(value << shift, impossible) for value, impossible in costs], is_active

    def make_simulator(self, directory: Directory, shift: int) -> Callable[[np.ndarray, Beats], np.ndarray]:
        cost, first, gap = (
            self.cost.astype(np.int64) << shift,
            int(self.from_zero),
            int(self.lean or not self.from_zero),
        )
        arguments = directory["row"], directory["count"], cost, first, gap
        return lambda sums, beats: _add_rows(sums, beats.arrays, *arguments) & self.lean

    def bound_error(self, sources: Sources, step: float, shift: int) -> float:
        return len(sources) * step / 2

    def reserve_widths(self, headroom: Headroom) -> Self:
        width = headroom.reserve_table_width(count_magnitude_bits(self.cost))
        differences = self.cost.shape[1] == 2 and headroom.bits == MAX_TERM_WIDTH
        return replace(self, reservation=Reservation(width, differences, headroom.excludes))

    def fill(self, sources: Sources, step: float, bits: int | None, shift: int) -> tuple[Self, np.ndarray]:
        bank, default_log_likelihood = self.lower(self.sensors, sources, step, bits, self.lean, self.from_zero)
        return bank._copy_reservation(self, sources), default_log_likelihood


def _is_mostly_zero(tables: list[np.ndarray]) -> bool:
    """Return whether all sensors are binary, or code 0 covers at least half of the readings."""
    if all(len(table) == 2 for table in tables):
        return True
    zero_fractions = [np.exp(table[0] - np.logaddexp.reduce(table)).mean() for table in tables if len(table) > 1]
    return bool(zero_fractions) and float(np.mean(zero_fractions)) >= 0.5


@kernel(force_compilation)
def _add_rows(
    sums: np.ndarray, beats: BeatArrays, rows: np.ndarray, counts: np.ndarray, cost: np.ndarray, first: int, gap: int
) -> np.ndarray:
    """Rows cover codes from `first` to the missing code minus `gap`. Return a mask of observations that exceed this."""
    has_unstored_code = np.zeros(len(sums), dtype=np.bool_)
    starts, sensors, codes = beats
    for observation in range(len(sums)):
        for beat in range(starts[observation], starts[observation + 1]):
            sensor = sensors[beat]
            code = min(codes[beat], counts[sensor])
            if rows[sensor] >= 0 and code > counts[sensor] - gap:
                has_unstored_code[observation] = True
            elif rows[sensor] >= 0 and code >= first:
                row = np.uint64(rows[sensor] + code - first)
                for hypothesis in range(sums.shape[1]):
                    sums[observation, hypothesis] += cost[row, hypothesis]
    return has_unstored_code
