"""A graph of integer operations, in which every node has a value range and a pipeline stage.

Ranges give the widths. An operation delays its earlier operands to the stage of its latest, so no delay is counted by
hand. Equal operations share one node, so lanes share what they have in common.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from bm1gen.datapath.memory import Column, Memory, count_bits


class Operation(Enum):
    INPUT = auto()
    CONSTANT = auto()
    READ = auto()  # `argument` is a memory and a column index
    REGISTER = auto()
    WIRE = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()  # `argument` is whether the partial products are registered
    SHIFT = auto()  # left by `argument` bits, or right if that is negative
    TRUNCATE = auto()
    SATURATE = auto()
    ABSOLUTE = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    ANY = auto()
    GREATER_EQUAL = auto()
    SELECT = auto()


type Operand = Node | int


@dataclass(eq=False, slots=True)
class Node:
    """An integer in [`low`, `high`], valid `stage` cycles after the graph's inputs."""

    graph: Graph
    operation: Operation
    operands: tuple[Node, ...]
    low: int
    high: int
    argument: Any = None
    stage: int = 0
    depth: int = 0  # the calls to `register` since the last one that made a register
    is_static: bool = False  # whether it stays valid in later stages without a delay
    name: str = "value"

    @property
    def width(self) -> int:
        return count_bits(self.low, self.high)

    @property
    def is_constant(self) -> bool:
        return self.low == self.high

    def delay(self, cycles: int = 1, name: str | None = None) -> Node:
        """Return the value `cycles` later, at any logic depth."""
        node = self
        for _ in range(cycles):
            node = self.graph.add_node(Operation.REGISTER, (node,), self.low, self.high, name=name, latency=1)
        return node

    def register(self, name: str | None = None, steps: int = 1) -> Node:
        """End `steps` steps of logic. One step in every `Graph.logic_depth` ends with a register."""
        node = self
        for _ in range(steps):
            if node.depth + 1 == self.graph.logic_depth:
                node = node.delay(1, name)
            else:
                node = self.graph.add_node(Operation.WIRE, (node,), self.low, self.high, name=name, steps=1)
        return node

    def __add__(self, other: Operand) -> Node:
        other = self.graph.cast(other)
        return self._combine(Operation.ADD, other, self.low + other.low, self.high + other.high, identity=0)

    def __sub__(self, other: Operand) -> Node:
        other = self.graph.cast(other)
        if other.is_constant:
            return self + self.graph.add_node(Operation.CONSTANT, (other,), -other.low, -other.low)
        return self._combine(Operation.SUBTRACT, other, self.low - other.high, self.high - other.low)

    def __mul__(self, other: Node) -> Node:
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return self._combine(Operation.MULTIPLY, other, min(corners), max(corners), identity=1)

    def multiply(self, other: Node, name: str) -> Node:
        """Return the unsigned product as one step. Its register is before the sum of the DSP blocks' products."""
        product = self * other
        if product.operation is not Operation.MULTIPLY or product.depth + 1 < self.graph.logic_depth:
            return product.register(name)
        return self.graph.add_node(Operation.MULTIPLY, (self, other), product.low, product.high, True, name, latency=1)

    def scale(self, factor: int) -> Node:
        """Return the product with a constant `factor` >= 0, as shifts and additions that need no DSP block."""
        parts = [self << bit for bit in range(factor.bit_length()) if factor >> bit & 1]
        return sum(parts[1:], parts[0]) if parts else self & 0

    def __lshift__(self, bits: int) -> Node:
        return self._transform(Operation.SHIFT, self.low << bits, self.high << bits, bits) if bits else self

    def __rshift__(self, bits: int) -> Node:
        return self._transform(Operation.SHIFT, self.low >> bits, self.high >> bits, -bits) if bits else self

    def __abs__(self) -> Node:
        if self.low >= 0:
            return self
        return self._transform(Operation.ABSOLUTE, max(0, -self.high), max(-self.low, self.high))

    def wrap(self, width: int, signed: bool = False) -> Node:
        """Return the value modulo `2 ** width`."""
        low = -(1 << width >> 1) if signed else 0
        high = low + (1 << width) - 1
        if low <= self.low and self.high <= high:
            return self
        if self.is_constant:
            low = high = (self.low - low) % (1 << width) + low
        return self._transform(Operation.TRUNCATE, low, high)

    def assume(self, low: int, high: int) -> Node:
        """Return the value, narrowed to [`low`, `high`]. It is undefined if it is outside that range."""
        if low <= self.low and self.high <= high:
            return self
        return self._transform(Operation.TRUNCATE, min(max(self.low, low), high), max(min(self.high, high), low))

    def saturate(self, magnitude_bits: int) -> Node:
        """Return the value clamped to `magnitude_bits`, plus a sign bit if it can be negative."""
        low, high = (min(max(end, -1 << magnitude_bits), (1 << magnitude_bits) - 1) for end in (self.low, self.high))
        return self if (low, high) == (self.low, self.high) else self._transform(Operation.SATURATE, low, high)

    def __and__(self, other: Operand) -> Node:
        other = self.graph.cast(other)
        identity = 1 if max(self.high, other.high) == 1 else None
        return self._combine_bits(Operation.AND, operator.and_, other, min(self.high, other.high), identity)

    def __or__(self, other: Operand) -> Node:
        other = self.graph.cast(other)
        return self._combine_bits(Operation.OR, operator.or_, other, (1 << max(self.width, other.width)) - 1, 0)

    def __xor__(self, other: Operand) -> Node:
        other = self.graph.cast(other)
        return self._combine_bits(Operation.XOR, operator.xor, other, (1 << max(self.width, other.width)) - 1, 0)

    def __invert__(self) -> Node:
        """Return the complement of a one-bit flag."""
        return self ^ 1

    def any(self) -> Node:
        return self._transform(Operation.ANY, int(not self.low <= 0 <= self.high), int(bool(self.low or self.high)))

    def __ge__(self, other: Operand) -> Node:
        other = self.graph.cast(other)
        return self._combine(Operation.GREATER_EQUAL, other, int(self.low >= other.high), int(self.high >= other.low))

    def __lt__(self, other: Operand) -> Node:
        return ~(self >= other)

    def select(self, if_set: Operand, if_clear: Operand) -> Node:
        """Return one of two values, by this one-bit flag."""
        first, second = self.graph.cast(if_set), self.graph.cast(if_clear)
        if self.is_constant:
            chosen, other = (first, second) if self.low else (second, first)
            return self.graph.add_node(Operation.WIRE, (chosen, other, self), chosen.low, chosen.high)
        low, high = min(first.low, second.low), max(first.high, second.high)
        return self.graph.add_node(Operation.SELECT, (self, first, second), low, high, name=second.name)

    def _transform(self, operation: Operation, low: int, high: int, argument: int | None = None) -> Node:
        return self.graph.add_node(operation, (self,), low, high, argument)

    def _combine(self, operation: Operation, other: Node, low: int, high: int, identity: int | None = None) -> Node:
        for first, second in (self, other), (other, self):
            if second.low == second.high == identity:
                return self.graph.add_node(Operation.WIRE, (first, second), first.low, first.high)
        return self.graph.add_node(operation, (self, other), low, high)

    def _combine_bits(
        self, operation: Operation, compute: Callable[[int, int], int], other: Node, high: int, identity: int | None
    ) -> Node:
        """Return a bitwise operation on unsigned operands."""
        if self.is_constant and other.is_constant:
            return self._combine(operation, other, compute(self.low, other.low), compute(self.low, other.low))
        return self._combine(operation, other, 0, high, identity)


class Graph:
    """Nodes in topological order. A pipeline stage holds up to `logic_depth` steps of logic.

    A node's stage depends only on the operations that led to it, never on their ranges. So a constant coefficient
    saves logic, and changes no latency.
    """

    def __init__(self, logic_depth: int = 1) -> None:
        self.logic_depth = logic_depth
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []
        self.reads: dict[Memory, Node] = {}  # each memory's address, in the order that an upload writes them
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def add_input(self, name: str, low: int, high: int, is_static: bool = False) -> Node:
        """Return a new input. A static one is held until the outputs that depend on it are used."""
        node = self.add_node(Operation.INPUT, (), low, high, len(self.inputs), name)
        node.is_static |= is_static
        self.inputs.append(node)
        return node

    def cast(self, value: Operand) -> Node:
        return value if isinstance(value, Node) else self.add_node(Operation.CONSTANT, (), value, value)

    def add_node(
        self,
        operation: Operation,
        operands: tuple[Node, ...],
        low: int,
        high: int,
        argument: Any = None,
        name: str | None = None,
        latency: int = 0,
        steps: int = 0,
    ) -> Node:
        """Return the node for this operation, `latency` cycles and `steps` steps of logic after its last operand."""
        key = operation, operands, low, high, argument, steps
        if key not in self._nodes:
            stage, depth = max([(operand.stage, operand.depth) for operand in operands], default=(0, 0))
            # A wire passes on its first operand; the others only schedule it.
            sources = () if low == high else operands[:1] if operation is Operation.WIRE else operands
            sources = tuple([self._align(source, stage) for source in sources])
            is_static = low == high or bool(sources) and all(source.is_static for source in sources)
            timing = stage + latency, 0 if latency else depth + steps, is_static
            name = name or (operands[0].name if operands else "constant")
            self._nodes[key] = Node(self, operation, sources, low, high, argument, *timing, name)
        return self._nodes[key]

    def read_memory(
        self, name: str, address: Node, columns: list[Column], table_id: str | None = None, in_logic: bool = False
    ) -> list[Node]:
        """Return each of `columns` at `address`, one cycle later. They are undefined past the last address."""
        memory = Memory(name, columns, table_id, in_logic)
        if memory.depth == 1 and not table_id:
            columns = [Column.fit(column.values) for column in columns]
        elif memory.width:
            self.reads[memory] = address
        return [
            self.add_node(Operation.READ, (address,), column.low, column.high, (memory, index), name, latency=1)
            for index, column in enumerate(columns)
        ]

    def set_outputs(self, outputs: Sequence[Node]) -> None:
        """Complete the graph with `outputs`, all delayed to the stage of the latest."""
        self.latency = max(output.stage for output in outputs)
        self.outputs = [self._align(output, self.latency) for output in outputs]

    @cached_property
    def live_nodes(self) -> list[Node]:
        """The nodes that an output or a writable memory depends on."""
        live = {*self.outputs, *(address for memory, address in self.reads.items() if memory.table_id)}
        for node in reversed(self._nodes.values()):
            if node in live:
                live.update(node.operands)
        return [node for node in self._nodes.values() if node in live]

    @cached_property
    def live_memories(self) -> list[Memory]:
        """The memories that are read. A writable one is always kept, as an upload's layout includes it."""
        used = {node.argument[0] for node in self.live_nodes if node.operation is Operation.READ and node.operands}
        return [memory for memory in self.reads if memory in used or memory.table_id]

    def _align(self, node: Node, stage: int) -> Node:
        return node if node.is_static else node.delay(stage - node.stage)
