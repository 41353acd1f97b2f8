"""The base of all terms. A term is one sensor's negative log-likelihood under each hypothesis, in integer steps.

Only differences between hypotheses are significant. A missing reading costs 0 under every hypothesis.

A new kind of term subclasses `Term` with a tag, and defines `fields`, `lower`, `build_cost` and `bound_error`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import field
from msgspec.structs import asdict, replace

from bm1gen.blocks.beats import Beats
from bm1gen.blocks.table_ids import TableId
from bm1gen.datapath.evaluate import evaluate_graph
from bm1gen.datapath.graph import Graph, Node, Operand
from bm1gen.datapath.memory import Column, split_lanes
from bm1gen.errors import InputError
from bm1gen.evidence.headroom import Headroom, check_reserved_width
from bm1gen.evidence.quantization import MAX_TERM_WIDTH, Quantization
from bm1gen.model.scales import Scale
from bm1gen.model.sensors import Sensor
from bm1gen.structs import FrozenStruct, OpenUnion

IMPOSSIBLE = 1 << 61  # the cost of probability zero; above any sum of other costs, and two still fit an int64
_CHUNK_ENTRIES = 1 << 15  # so that a graph's intermediate values stay in the cache


class Layout(NamedTuple):
    """How an engine instantiates a term."""

    lanes: int = 1
    logic_depth: int = 1
    holds_codes: bool = False  # whether the code and the dither are stable until the costs have been used
    is_relative: bool = False  # whether only the first of two lanes minus the second is used


class Operands(NamedTuple):
    """The inputs of one lane's arithmetic."""

    code: Node
    dither: Node
    fields: dict[str, Node]
    lane: int


class Cost(NamedTuple):
    value: Node  # undefined if `impossible` is set
    impossible: Node


class _AnyTerm(OpenUnion):
    pass


class Term(FrozenStruct, _AnyTerm, frozen=True, kw_only=True):
    """Codes of `count` and above mean a missing reading. Costs saturate at `width` bits.

    In a reloadable term, `reservation` is the memory width of each of its `fields`. A field of width 0 is all zero.
    """

    count: int
    width: int
    reservation: tuple[int, ...] = field(default=(), name="room")

    fields: ClassVar[tuple[str, ...]]  # the names of its unsigned arrays, whose last axis is the hypothesis
    description: ClassVar[str]  # for the datasheet
    table_id: ClassVar[TableId] = TableId.TERM  # of the memory of `fields`
    is_normalized: ClassVar[bool] = False  # whether each code's best hypothesis costs exactly 0
    saturates: ClassVar[bool] = False  # whether a reloadable term saturates costs, where others reserve their width

    def __post_init__(self) -> None:
        arrays = [getattr(self, name) for name in self.fields]
        if any(array.shape != self._shape or array.dtype.kind not in "ub" for array in arrays):
            raise InputError(f"term fields {self.fields} must be unsigned arrays of shape {self._shape}")
        if self.count < 1 or not 0 <= self.width <= MAX_TERM_WIDTH:
            raise InputError(
                f"a term needs count >= 1 and width in [0, {MAX_TERM_WIDTH}], got {self.count} and {self.width}"
            )
        if self.reservation and len(self.reservation) != len(self.fields):
            raise InputError(f"a term needs one reserved width for each of {self.fields}, got {self.reservation}")
        for name, array, bits in zip(self.fields, arrays, self.reservation, strict=False):
            check_reserved_width(name, int(array.max()).bit_length(), bits)

    @classmethod
    def lower(cls, sensor: Sensor, scale: Scale, quantization: Quantization) -> Self | None:
        """Return a term of this kind that computes the costs of `sensor`, or None if there is none."""
        return None

    def build_cost(self, operands: Operands) -> Node:
        """Return one lane's cost for a reading that is present, before saturation."""
        raise NotImplementedError

    def build_impossible(self, operands: Operands) -> Operand:
        """Return whether a reading that is present makes one lane's hypothesis impossible."""
        return 0

    def bound_error(self, sensor: Sensor, scale: Scale, step: float) -> float:
        """Return the maximum error in nats of an unsaturated cost, ignoring any offset common to all hypotheses."""
        raise NotImplementedError

    def reserve_widths(self, sources: Sequence[tuple[Sensor, Scale]], headroom: Headroom) -> Self:
        """Return a reloadable template for this term, which was lowered from `sources`."""
        raise InputError(f"a term that is {self.description} cannot be reloadable")

    def fill(self, sensor: Sensor, scale: Scale, step: float, bits: int | None) -> Self:
        """Return this template with the coefficients of `sensor`. Raise `InputError` if one overflows."""
        raise NotImplementedError

    @classmethod
    def merge(cls, terms: dict[int, Any]) -> Sequence[tuple[list[int], Term]]:
        """Merge `terms` that can share a datapath. Return each group's keys, and a term with its fields in sequence."""
        groups: dict[str, list[int]] = {}
        for key, term in terms.items():
            scalars = {name: value for name, value in asdict(term).items() if name not in (*cls.fields, "width")}
            groups.setdefault(repr(scalars), []).append(key)
        return [(keys, cls.concatenate([terms[key] for key in keys])) for keys in groups.values()]

    @classmethod
    def concatenate(cls, terms: Sequence[Self]) -> Self:
        fields = {name: np.concatenate([getattr(term, name) for term in terms]) for name in cls.fields}
        return replace(terms[0], width=max(term.width for term in terms), **fields)

    def flip_bits(self, flip: Callable[[np.ndarray, int], np.ndarray]) -> Self:
        """Return the term with `flip` applied to each stored field and its width."""
        return replace(self, **{name: flip(getattr(self, name), width) for name, width in self.stored_widths.items()})

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.hypothesis_count,)

    @property
    def hypothesis_count(self) -> int:
        return getattr(self, self.fields[0]).shape[-1]

    @property
    def max_cost(self) -> int:
        """The maximum cost other than `IMPOSSIBLE`."""
        return (1 << self.width) - 1

    @property
    def dither_width(self) -> int:
        """The width of the dither that it adds before rounding. An engine with no dither counter gives one half."""
        return 0

    @cached_property
    def excludes(self) -> bool:
        """Whether some reading makes some hypothesis impossible."""
        return "impossible" in self.fields and bool(self.get_field_width("impossible"))

    def get_field_width(self, name: str) -> int:
        if self.reservation:
            return self.reservation[self.fields.index(name)]
        return int(getattr(self, name).max()).bit_length()

    @cached_property
    def stored_widths(self) -> dict[str, int]:
        """The width of each field that is stored in memory. The other fields are constants."""
        is_stored = self.reservation or [getattr(self, name).min() != getattr(self, name).max() for name in self.fields]
        return {name: self.get_field_width(name) for name, stored in zip(self.fields, is_stored, strict=True) if stored}

    def get_graph(self, layout: Layout) -> Graph:
        """Return the graph from a code, a group and a dither to each lane's cost and impossible flag."""
        if layout not in self._graphs:
            self._graphs[layout] = graph = Graph(layout.logic_depth)
            code = graph.add_input("code", 0, (1 << self.count.bit_length()) - 1, layout.holds_codes)
            group = graph.add_input("group", 0, math.ceil(self.hypothesis_count / layout.lanes) - 1)
            dither = graph.add_input("dither", 0, (1 << self.dither_width) - 1, layout.holds_codes)
            graph.set_outputs([node for cost in self.build_costs(code, group, dither, layout) for node in cost])
        return self._graphs[layout]

    @cached_property
    def _graphs(self) -> dict[Layout, Graph]:
        return {}

    def build_costs(self, code: Node, group: Node, dither: Node, layout: Layout) -> list[Cost]:
        """Return the cost of hypothesis `group * lanes + lane` in each lane. Lanes past the last one repeat it."""
        missing = (code >= self.count).register("missing")
        code, costs = code.assume(0, self.count - 1), []
        for lane, fields in enumerate(self._read_fields(code, group, layout)):
            operands = Operands(code, dither, fields, lane)
            cost = missing.select(0, self.build_cost(operands).saturate(self.width))
            impossible = ~missing & self.build_impossible(operands)
            costs.append(Cost(cost.delay(1, "cost"), impossible.delay(1, "impossible")))
        return costs

    def _read_fields(self, code: Node, group: Node, layout: Layout) -> list[dict[str, Node]]:
        """Return each lane's coefficients. A block RAM's output is slow, so it is a step of its own."""
        tables = {name: split_lanes(getattr(self, name), layout.lanes) for name in self.fields}
        return [{name: node.register(name) for name, node in lane.items()} for lane in self._read_tables(group, tables)]

    def _read_tables(self, address: Node, tables: dict[str, np.ndarray]) -> list[dict[str, Node]]:
        """Return each lane's fields at `address`, from one memory. Each of `tables` has shape (depth, lanes)."""
        lanes, columns = tables[self.fields[0]].shape[1], []
        for lane in range(lanes):
            for name, table in tables.items():
                width = self.stored_widths.get(name)
                columns.append(Column.reserve(table[:, lane], width) if width else Column.fit(table[:1, lane]))
        nodes = iter(address.graph.read_memory("rom", address, columns, self.table_id if self.reservation else None))
        return [{name: next(nodes) for name in tables} for _ in range(lanes)]

    def compute_costs(self, codes: np.ndarray, dither: np.ndarray | None = None) -> np.ndarray:
        """Return the gateware's costs for `codes`: int64, of shape (codes, hypotheses)."""
        hypotheses = np.arange(self.hypothesis_count)
        return self._evaluate(codes, np.broadcast_to(hypotheses, (len(codes), len(hypotheses))), dither)

    def add_costs(self, sums: np.ndarray, codes: np.ndarray, dither: np.ndarray | None = None, shift: int = 0) -> None:
        """Add the costs, shifted left by `shift`, to `sums`, whose columns may repeat each hypothesis.

        The term must not exclude any hypothesis. A subclass may override this and `add_beat_costs` for speed.
        """
        by_hypothesis = sums.reshape(len(sums), self.hypothesis_count, -1, copy=False)
        by_hypothesis += (self.compute_costs(codes, dither) << shift)[..., None]

    def add_beat_costs(self, sums: np.ndarray, beats: Beats, rows: np.ndarray, counts: np.ndarray, shift: int) -> None:
        """As `add_costs`, for a merged term. `rows` has each sensor's index within it, or -1; `counts` its codes."""
        selected = (rows[beats.sensors] >= 0) & (beats.codes < counts[beats.sensors])
        hypotheses = rows[beats.sensors[selected], None] * sums.shape[1] + np.arange(sums.shape[1])
        np.add.at(sums, beats.rows[selected], self._evaluate(beats.codes[selected], hypotheses) << shift)

    def _evaluate(self, codes: np.ndarray, hypotheses: np.ndarray, dither: np.ndarray | None = None) -> np.ndarray:
        graph, costs = self.get_graph(Layout()), np.empty(hypotheses.shape, np.int64)
        codes = np.minimum(codes, self.count).astype(np.int64)[:, None]
        dither = np.full(len(codes), 1 << self.dither_width >> 1) if dither is None else dither.astype(np.int64)
        chunk_size = max(1, _CHUNK_ENTRIES // costs.shape[1])
        for start in range(0, len(codes), chunk_size):
            rows = slice(start, start + chunk_size)
            groups = hypotheses[rows] if hypotheses.strides[0] else hypotheses[0]  # equal rows read the memory once
            cost, impossible = evaluate_graph(graph, [codes[rows], groups, dither[rows, None]])
            costs[rows] = np.where(impossible, IMPOSSIBLE, cost) if self.excludes else cost
        return costs


# The annotation for a stored term of any kind. msgspec would decode a field annotated `Term` as that base class.
if TYPE_CHECKING:
    AnyTerm = Term
else:
    AnyTerm = _AnyTerm
