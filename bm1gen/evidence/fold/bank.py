"""The base of banks. A bank stores the coefficients of the sensors that share one datapath."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.beats import Beats
from bm1gen.datapath.graph import Node
from bm1gen.datapath.memory import Column, count_bits, count_magnitude_bits, split_lanes
from bm1gen.errors import InputError, add_error_context
from bm1gen.evidence.headroom import Headroom, check_reserved_width
from bm1gen.evidence.term import Cost
from bm1gen.model.scales import Scale
from bm1gen.model.sensors import Sensor
from bm1gen.structs import FrozenStruct

type Sources = Sequence[tuple[Sensor, Scale]]
type Directory = dict[str, np.ndarray]  # each sensor's first "row" in a bank or -1, its code "count" and its "origin"
type FlipBits = Callable[[np.ndarray, int], np.ndarray]  # takes unsigned values and their width


class Reservation(FrozenStruct, frozen=True):
    """The format that a reloadable bank reserves for its values, which are unsigned unless `differences` is set.

    With `differences` there are two hypotheses: the first's values are 0, and the second's are signed.
    """

    bits: int  # excluding the sign bit
    differences: bool
    excludes: bool

    def check_values(self, name: str, values: np.ndarray, impossible: np.ndarray) -> None:
        check_reserved_width("impossible", int(impossible.any()), self.excludes)
        check_reserved_width(name, count_magnitude_bits(values), self.bits)
        if self.differences and values[:, 0].any():
            raise InputError(f"a bank that stores differences needs {name}s of 0 for the first hypothesis")
        if not self.differences and values.min() < 0:
            raise InputError(f"a bank that reserves no sign bit needs {name}s >= 0, got {values.min()}")


class Reading(NamedTuple):
    """A beat, with its sensor's directory entry."""

    code: Node
    missing: Node
    missing_code: Node
    origin: Node
    row: Node
    group: Node

    def build_address(self, row: Node, row_count: int) -> Node:
        """Return the address of the beat's group in `row`."""
        row = row.assume(0, max(0, row_count - 1)).register("row")
        return (row.scale(self.group.high + 1).register("base_address") + self.group).register("address")


class Bank(FrozenStruct, frozen=True, kw_only=True):
    """A row has a value for each hypothesis. `counts` and `sources` are for the bank's own `sensors`."""

    sensors: np.ndarray  # indices, in ascending order

    @property
    def description(self) -> str:
        raise NotImplementedError

    @property
    def value_count(self) -> int:
        """The number of values in all rows."""
        raise NotImplementedError

    @property
    def excludes(self) -> bool:
        return False

    @property
    def saturates(self) -> bool:
        return False

    @property
    def flags_missing(self) -> bool:
        """Whether a missing reading flags the answer."""
        return False

    @property
    def max_term_width(self) -> int:
        """The width at which a cost may have saturated; 0 if none can."""
        return 0

    def count_rows(self, counts: np.ndarray) -> np.ndarray:
        return np.ones(len(counts), dtype=np.int64)

    def get_default_codes(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def get_origins(self) -> np.ndarray | int:
        return 0

    def get_addend_range(self, counts: np.ndarray, shift: int) -> tuple[np.ndarray | float, np.ndarray | float]:
        """Return the minimum and the maximum that one observation adds to each hypothesis's sum."""
        raise NotImplementedError

    def build_addends(
        self, reading: Reading, counts: np.ndarray, lanes: int, shift: int, table_id: str
    ) -> tuple[list[Cost], Node]:
        """Return each lane's addend for `reading`, and whether to add it."""
        raise NotImplementedError

    def make_simulator(self, directory: Directory, shift: int) -> Callable[[np.ndarray, Beats], np.ndarray | None]:
        """Return a function that adds each observation's addends to its sums. It may return a mask of those flagged."""
        raise NotImplementedError

    def bound_error(self, sources: Sources, step: float, shift: int) -> float:
        """Return the maximum error in nats, with every sensor at its worst-case code and no cost saturated."""
        raise NotImplementedError

    def reserve_widths(self, headroom: Headroom) -> Self:
        """Return a reloadable template. `headroom` is over the bank's own sources."""
        raise NotImplementedError

    def fill(self, sources: Sources, step: float, bits: int | None, shift: int) -> tuple[Self, np.ndarray | float]:
        """Return this template with the coefficients of `sources`, and the log-likelihood of their default codes."""
        raise NotImplementedError

    def flip_bits(self, flip: FlipBits) -> Self:
        """Return the bank with `flip` applied to its stored values."""
        raise NotImplementedError


class StoredBank(Bank, frozen=True):
    """A bank that reads a value and an impossible flag for each hypothesis. `contents` names those two fields."""

    if TYPE_CHECKING:  # each subclass declares these fields itself, in its hash order

        @property
        def impossible(self) -> np.ndarray: ...
        @property
        def reservation(self) -> Reservation | None: ...

    def __post_init__(self) -> None:
        if self.impossible.shape != self._values.shape:
            raise InputError(f"a bank's impossible flags must have the shape of its values, {self._values.shape}")
        if self.reservation:
            self.reservation.check_values(self.contents[0], self._values, self.impossible)

    @property
    def _values(self) -> np.ndarray:
        return getattr(self, self.contents[0])

    @property
    def value_count(self) -> int:
        return self._values.size

    @property
    def excludes(self) -> bool:
        return self.reservation.excludes if self.reservation else bool(self.impossible.any())

    def get_exclusion_counter(self) -> Self:
        """Return a bank whose addend is nonzero exactly where this one makes a hypothesis impossible."""
        return replace(self, reservation=None, **{self.contents[0]: self.impossible})

    def flip_bits(self, flip: FlipBits) -> Self:
        return replace(self, **{self.contents[0]: flip_rows(self._values, flip)})

    def _copy_reservation(self, template: Self, sources: Sources) -> Self:
        """Return this bank with the reservation of `template`. An overflow error names the sensor that causes it."""
        if self.excludes and not template.excludes:
            worst_row = self.impossible.any(axis=1).argmax()
        else:
            worst_row = abs(self._values.astype(np.float64)).max(axis=1).argmax()
        row_ends = self.count_rows(np.array([scale.count for _, scale in sources])).cumsum()
        sensor, _ = sources[bisect_right(row_ends, worst_row)]
        with add_error_context(f"sensor {sensor.name!r}"):
            return replace(self, reservation=template.reservation)


def read_rows(
    name: str,
    address: Node,
    values: np.ndarray,
    impossible: np.ndarray,
    reservation: Reservation | None,
    lanes: int,
    table_id: str,
) -> list[Cost]:
    """Return each lane's value and flag at `row * groups + group`. A block RAM's slow output is a step of its own."""
    lane_values, lane_flags = (split_lanes(rows, lanes).reshape(-1, lanes).T for rows in (values, impossible))
    if reservation is None:
        columns = [Column.fit(lane) for lane in (*lane_values, *lane_flags)]
    else:
        columns = [Column.reserve(lane, reservation.bits, reservation.differences) for lane in lane_values]
        columns += [Column.reserve(lane, int(reservation.excludes)) for lane in lane_flags]
        if reservation.differences and lanes == 2:
            columns[0] = Column.reserve(lane_values[0], 0)
    nodes = address.graph.read_memory(name, address, columns, table_id if reservation else None)
    return [Cost(nodes[lane].register(), nodes[lanes + lane].register("impossible")) for lane in range(lanes)]


def flip_rows(rows: np.ndarray, flip: FlipBits) -> np.ndarray:
    """Return `rows` with `flip` applied to each column that is not constant."""
    rows = rows.astype(np.int64)
    width = count_bits(int(rows.min()), int(rows.max()))
    bias = 1 << width - 1 if rows.min() < 0 else 0
    return np.where(np.ptp(rows, axis=0) > 0, flip(rows + bias, width) - bias, rows)
