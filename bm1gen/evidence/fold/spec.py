"""The integer parameters of a folded datapath, and its graph from a beat to each lane's addend."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from bm1gen.blocks.dither.spec import Requantizer
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import Resources, Rom, estimate_adder_luts, estimate_counter_luts
from bm1gen.blocks.table_ids import TableId
from bm1gen.datapath.estimate import estimate_graph
from bm1gen.datapath.graph import Graph, Node
from bm1gen.datapath.memory import Column
from bm1gen.errors import InputError
from bm1gen.evidence.fold.bank import Bank, FlipBits, Reading, Reservation, Sources, flip_rows, read_rows
from bm1gen.evidence.fold.product_bank import ProductBank
from bm1gen.evidence.fold.table_bank import TableBank
from bm1gen.evidence.fold.term_bank import TermBank
from bm1gen.evidence.parallel import describe_terms
from bm1gen.evidence.term import Cost
from bm1gen.model.scales import Scale
from bm1gen.structs import FrozenStruct

MAX_SUM_WIDTH = 60  # bits
MAX_GROUPS_IN_REGISTERS = 16  # more partial sums are stored in a RAM


class Fold(FrozenStruct, frozen=True):
    """A hypothesis's sum is its `start` plus each beat's addend, and its cost is `sum >> shift`.

    Products are added unshifted, and other terms shifted left by `shift`. If no sensor repeats within an observation,
    every cost is in [0, `2 ** width - 1`). A sensor that is in no bank adds nothing.
    """

    counts: np.ndarray  # each sensor's code count; larger or equal codes mean missing
    banks: tuple[TableBank | TermBank | ProductBank, ...]
    start: np.ndarray
    zero_probability_mask: np.ndarray = field(name="barred")  # hypotheses that are impossible before any beat
    shift: int
    width: int
    reservation: Reservation | None = field(default=None, name="room")  # for `start`, in a reloadable fold
    logic_depth: int = 1

    contents = ("start", "zero_probability_mask")

    def __post_init__(self) -> None:
        if self.reservation:
            self.reservation.check_values("start", self.start[None], self.zero_probability_mask)
        hypothesis_count = self.hypothesis_count
        if not (self.shift >= 0 and 0 < self.width <= MAX_SUM_WIDTH - self.shift):
            raise InputError(f"Fold.width={self.width} + shift={self.shift} must be a width in [1, {MAX_SUM_WIDTH}]")
        if self.zero_probability_mask.shape != (hypothesis_count,):
            raise InputError(f"Fold.zero_probability_mask must have the shape of start, {self.start.shape}")
        sensors = np.concatenate([[], *(bank.sensors for bank in self.banks)])
        if len(np.unique(sensors)) < len(sensors) or not ((sensors >= 0) & (sensors < len(self.counts))).all():
            raise InputError(f"the sensor indices in Fold.banks must be unique and in [0, {len(self.counts) - 1}]")
        if any(
            bank.value_count != bank.count_rows(self.get_counts(bank)).sum() * hypothesis_count for bank in self.banks
        ):
            raise InputError(f"each row in Fold.banks must have {hypothesis_count} values, one per hypothesis")

    @property
    def hypothesis_count(self) -> int:
        return len(self.start)

    @cached_property
    def excludes(self) -> bool:
        start_excludes = self.reservation.excludes if self.reservation else bool(self.zero_probability_mask.any())
        return start_excludes or any(bank.excludes for bank in self.banks)

    @property
    def impossible_cost(self) -> int:
        return (1 << self.width) - 1

    @property
    def max_term_width(self) -> int:
        return max((bank.max_term_width for bank in self.banks), default=0)

    @property
    def table_options(self) -> tuple[bool, bool | None]:
        """The table bank's `lean` and `from_zero` fields."""
        return next(((bank.lean, bank.from_zero) for bank in self.banks if isinstance(bank, TableBank)), (False, None))

    def get_counts(self, bank: Bank) -> np.ndarray:
        return self.counts[bank.sensors].astype(np.int64)

    def count_groups(self, lanes: int) -> int:
        return math.ceil(self.hypothesis_count / lanes)

    @cached_property
    def default_codes(self) -> np.ndarray:
        default_codes = self.counts.astype(np.int32)
        for bank in self.banks:
            default_codes[bank.sensors] = bank.get_default_codes(self.counts[bank.sensors])
        return default_codes

    def get_input_defaults(self, scales: Sequence[Scale], requantizers: Sequence[Requantizer]) -> np.ndarray:
        """Return the default codes on `scales`, which `requantizers` precede. A requantized sensor's is missing."""
        codes = self.default_codes.copy()
        for item in requantizers:
            codes[item.sensor] = scales[item.sensor].count
        return codes

    @cached_property
    def directory(self) -> dict[str, np.ndarray]:
        """Each sensor's bank index (`len(banks)` if it has none), first row in that bank, code count and origin."""
        bank_index, first_row, origin = np.zeros((3, len(self.counts)), dtype=np.int64)
        bank_index[:] = len(self.banks)
        for index, bank in enumerate(self.banks):
            row_counts = bank.count_rows(self.get_counts(bank))
            bank_index[bank.sensors], first_row[bank.sensors] = index, row_counts.cumsum() - row_counts
            origin[bank.sensors] = bank.get_origins()
        return {"bank": bank_index, "row": first_row, "count": self.counts.astype(np.int64), "origin": origin}

    @cached_property
    def latency(self) -> int:
        """Cycles from registering an observation's last beat to its first valid costs."""
        return self.build_graph(1).latency + 1

    def build_graph(self, lanes: int) -> Graph:
        """Return the graph from a beat's sensor and code, and a group, to the accumulators' inputs.

        Those are whether a missing reading flags the answer, then each lane's addend, then each lane's start.
        """
        graph = Graph(self.logic_depth)
        sensor = graph.add_input("sensor", 0, (1 << len(self.counts).bit_length()) - 1)
        code = graph.add_input("code", 0, (1 << int(self.counts.max()).bit_length()) - 1)
        group = graph.add_input("group", 0, self.count_groups(lanes) - 1)
        entry = self._read_directory(sensor.assume(0, len(self.counts) - 1))
        code = code.delay(entry["row"].stage)
        reading = Reading(code, code >= entry["count"], entry["count"], entry["origin"], entry["row"], group)
        flagged = zero = graph.cast(0)
        addends = [Cost(reading.build_address(entry["row"], 1) & 0, zero)] * lanes  # as late as an address
        for index, bank in enumerate(self.banks):
            selected = (sensor < len(self.counts)) & ~(entry["bank"] ^ index).any()
            table_id = TableId.FOLD_BANK.format(index)
            costs, is_active = bank.build_addends(reading, self.get_counts(bank), lanes, self.shift, table_id)
            is_active &= selected
            flagged |= selected & reading.missing & int(bank.flags_missing)
            addends = [
                Cost(is_active.select(cost.value, other.value), other.impossible | is_active & cost.impossible)
                for cost, other in zip(costs, addends, strict=True)
            ]
        outputs = [flagged, *(node.delay(1, "addend") for addend in addends for node in addend)]
        start_group = group.delay(max(node.stage for node in outputs) - 2)
        start_rows = self.start[None], self.zero_probability_mask[None], self.reservation
        starts = read_rows("start", start_group, *start_rows, lanes, TableId.FOLD_START)
        graph.set_outputs([*outputs, *(node for start in starts for node in start)])
        # Flashed boards expect the terms' tables last in an upload.
        graph.reads = dict(sorted(graph.reads.items(), key=lambda read: read[0].table_id == TableId.TERM))
        return graph

    def _read_directory(self, sensor: Node) -> dict[str, Node]:
        """Return the entry of `sensor`. Sensors that are configured alike need no memory for it."""
        columns = {name: Column.fit(values) for name, values in self.directory.items()}
        rows = self.directory["row"]
        stride = int(rows[1]) if len(rows) > 1 else 0
        has_stride = np.array_equal(rows, stride * np.arange(len(rows)))
        if has_stride:
            del columns["row"]
        entry = {name: sensor.graph.cast(column.low) for name, column in columns.items()}
        if any(column.width for column in columns.values()):
            nodes = sensor.graph.read_memory("directory", sensor, list(columns.values()))
            entry = {name: node.register(name) for name, node in zip(columns, nodes, strict=True)}
        return entry | {"row": sensor.delay(entry["count"].stage).scale(stride)} if has_stride else entry

    def estimate_resources(self, lanes: int) -> Resources:
        groups, width = self.count_groups(lanes), self.shift + self.width + 1
        group_bits, sum_bits = count_tree_levels(groups), lanes * (width + self.excludes)
        beat_bits = len(self.counts).bit_length() + int(self.counts.max()).bit_length()
        graph = self.build_graph(lanes)
        adder_count = sum(not addend.is_constant for addend in graph.outputs[1 : 2 * lanes : 2])
        luts = 6 + estimate_counter_luts(group_bits) + adder_count * (estimate_adder_luts(width) + width)
        flip_flops = beat_bits + 4 * (group_bits + self.latency)
        if groups <= MAX_GROUPS_IN_REGISTERS:
            accumulators = Resources(luts, flip_flops + groups * sum_bits, ())
        else:
            accumulators = Resources(luts, flip_flops + 2 * sum_bits, (Rom(sum_bits, groups, is_ram=True),))
        return accumulators.add(estimate_graph(graph))

    def bound_error(self, sources: Sources, step: float) -> float:
        """Return the maximum error in nats, with every sensor at its worst-case code and no cost saturated."""
        error = step if self.shift else step / 2  # from rounding `start`, and the sum
        return error + sum(
            bank.bound_error([sources[i] for i in bank.sensors], step, self.shift) for bank in self.banks
        )

    def flip_bits(self, flip: FlipBits) -> Self:
        start = flip_rows(self.start[:, None], flip)[:, 0]
        return replace(self, banks=tuple(bank.flip_bits(flip) for bank in self.banks), start=start)

    def describe(self) -> str:
        terms = describe_terms((bank.description, len(bank.sensors)) for bank in self.banks)
        if any(bank.flags_missing for bank in self.banks):
            return f"{terms}, folded. To save memory, a missing reading of a table makes the answer unresolved"
        return f"{terms}, folded"
