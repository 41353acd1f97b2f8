"""A term that stores every cost."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.datapath.graph import Node
from bm1gen.datapath.memory import Column, split_lanes
from bm1gen.errors import InputError
from bm1gen.evidence.headroom import Headroom, check_reserved_width, collapse_headings
from bm1gen.evidence.quantization import MAX_TERM_WIDTH, round_to_unsigned
from bm1gen.evidence.term import IMPOSSIBLE, Layout, Operands, Term
from bm1gen.model.scales import Scale
from bm1gen.model.sensors import Sensor


class TableTerm(Term, frozen=True, tag="table"):
    """A lookup table of costs, of shape (codes, hypotheses)."""

    cost: np.ndarray
    impossible: np.ndarray

    fields = contents = ("cost", "impossible")
    description = "from tables"
    is_normalized = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cost.max(initial=0) > self.max_cost:
            raise InputError(f"TableTerm.cost={self.cost.max()} does not fit in width={self.width} bits")

    @classmethod
    def from_logs(cls, log_likelihood: np.ndarray, step: float, bits: int | None = None) -> Self:
        """Quantize `log_likelihood`, of shape (codes, hypotheses). Each code's most likely hypothesis costs 0."""
        impossible = np.isneginf(log_likelihood)
        with np.errstate(invalid="ignore", over="ignore"):
            exact_cost = np.where(impossible, 0, log_likelihood.max(axis=1, keepdims=True) - log_likelihood) / step
        cost = round_to_unsigned(exact_cost.clip(max=(1 << (bits or MAX_TERM_WIDTH)) - 1))
        return cls(cost, impossible, count=len(cost), width=int(cost.max()).bit_length())

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.count, self.hypothesis_count

    def _read_fields(self, code: Node, group: Node, layout: Layout) -> list[dict[str, Node]]:
        if layout.is_relative:  # one signed column replaces two unsigned ones
            columns = [Column.fit(values) for values in (self.cost.astype(np.int64) @ [1, -1], *self.impossible.T)]
            difference, first, second = code.graph.read_memory("rom", code, columns)
            return [{"cost": difference, "impossible": first}, {"cost": code.graph.cast(0), "impossible": second}]
        tables = {name: split_lanes(getattr(self, name), layout.lanes) for name in self.fields}
        high, low = code, group
        if not _is_code_major(self.count, group.high + 1):
            high, low, tables = group, code, {name: table.swapaxes(0, 1) for name, table in tables.items()}
        low_bits = count_tree_levels(tables["cost"].shape[1])
        for name, table in tables.items():
            padded = np.zeros((len(table), 1 << low_bits, layout.lanes), table.dtype)
            padded[:, : table.shape[1]] = table
            tables[name] = padded.reshape(-1, layout.lanes)
        return self._read_tables(high << low_bits | low, tables)

    def build_cost(self, operands: Operands) -> Node:
        return operands.fields["cost"]

    def build_impossible(self, operands: Operands) -> Node:
        return operands.fields["impossible"]

    def compute_costs(self, codes: np.ndarray, dither: np.ndarray | None = None) -> np.ndarray:
        rows = np.minimum(codes, self.count - 1)
        costs = np.where(self.impossible[rows], IMPOSSIBLE, self.cost[rows].astype(np.int64))
        costs[codes >= self.count] = 0
        return costs

    def bound_error(self, sensor: Sensor, scale: Scale, step: float) -> float:
        return step / 2

    def reserve_widths(self, sources: Sequence[tuple[Sensor, Scale]], headroom: Headroom) -> Self:
        width = headroom.reserve_table_width(headroom.max_widths[type(sources[0][0])])
        return replace(self, width=width, reservation=(width, int(headroom.excludes)))

    def fill(self, sensor: Sensor, scale: Scale, step: float, bits: int | None) -> Self:
        return self.fill_logs(sensor.compute_log_table(scale), step, bits)

    def fill_logs(self, log_likelihood: np.ndarray, step: float, bits: int | None = None) -> Self:
        term = self.from_logs(collapse_headings(log_likelihood, self.hypothesis_count), step, bits)
        check_reserved_width("cost", term.width, self.width)
        return replace(self, cost=term.cost, impossible=term.impossible)


def count_table_words(code_count: int, hypothesis_count: int, lanes: int) -> int:
    """Return the depth of a table's memory. The address has the code or the group in its low bits, which are padded."""
    group_count = math.ceil(hypothesis_count / lanes)
    return min(code_count << count_tree_levels(group_count), group_count << count_tree_levels(code_count))


def _is_code_major(code_count: int, group_count: int) -> bool:
    return count_table_words(code_count, group_count, 1) == code_count << count_tree_levels(group_count)
