"""Elaboration of a graph to Amaranth."""

import operator
from collections import Counter
from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Elaboratable, Module, Mux, Shape, Signal, Value

from bm1gen.blocks.memories import read_rom
from bm1gen.blocks.pipeline import compare_ge, multiply
from bm1gen.datapath.graph import Graph, Node, Operation

_OPERATORS = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.ABSOLUTE: abs,
    Operation.AND: operator.and_,
    Operation.OR: operator.or_,
    Operation.XOR: operator.xor,
    Operation.ANY: Value.any,
    Operation.GREATER_EQUAL: operator.ge,
    Operation.SELECT: Mux,
}


def add_datapath(m: Module, name: str, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Add `graph` as submodule `name`, and return its outputs, `graph.latency` cycles after `inputs`."""
    if not graph.live_memories and not any(output.operands for output in graph.outputs):  # it has no logic
        return [Const(node.low) if node.is_constant else _resize(inputs[node.argument], node) for node in graph.outputs]
    m.submodules[name] = datapath = Datapath(graph)
    m.d.comb += [
        port.eq(value) for port, value in zip(datapath.inputs, inputs, strict=True) if isinstance(port, Signal)
    ]
    return datapath.outputs


class Datapath(Elaboratable):
    """A feed-forward fixed-point pipeline. No register has a reset."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._name_counts: Counter[str] = Counter()
        live = set(graph.live_nodes)
        self.inputs = [self._make_port(node, node.name) if node in live else Const(0) for node in graph.inputs]
        self.outputs = [self._make_port(node, f"out_{node.name}") for node in graph.outputs]

    def elaborate(self, platform: object) -> Module:
        m, graph = Module(), self.graph
        values = dict(zip(graph.inputs, self.inputs, strict=True))
        addresses, words = {}, {}
        for memory in graph.live_memories:
            name = self._make_unique_name(memory.name)
            addresses[memory] = self._make_port(graph.reads[memory], f"{name}_address")
            words[memory] = read_rom(m, memory.pack_bits(), addresses[memory], name, memory.in_logic, memory.table_id)
        for node in graph.live_nodes:
            if node.is_constant:
                values[node] = Const(node.low)
            elif node.operation is Operation.READ:
                memory, index = node.argument
                offset = sum(column.width for column in memory.columns[:index])
                values[node] = _resize(words[memory][offset : offset + node.width], node)
            elif node.operands:
                values[node] = _resize(self._add_node(m, node, *[values[operand] for operand in node.operands]), node)
        ports = [*zip(self.outputs, graph.outputs, strict=True), *((addresses[k], graph.reads[k]) for k in addresses)]
        m.d.comb += [port.eq(values[node]) for port, node in ports if not node.is_constant]
        return m

    def _add_node(self, m: Module, node: Node, first: Value, *others: Value) -> Value:
        match node.operation:
            case Operation.WIRE | Operation.TRUNCATE:
                return first
            case Operation.REGISTER:
                register = Signal(first.shape(), name=self._make_unique_name(f"{node.name}_q"), reset_less=True)
                m.d.sync += register.eq(first)
                return register
            case Operation.MULTIPLY if node.argument:
                return multiply(m, first, others[0], self._make_unique_name(node.name))
            case Operation.XOR if node.width == 1 and node.operands[1].is_constant:
                return ~first
            case Operation.SHIFT:
                return first.shift_left(node.argument)
            case Operation.SATURATE if first.shape().signed:
                sign, high_bits = first[-1], first[node.width - 1 :]
                limit = Cat((~sign).replicate(node.width - 1), sign)
                return Mux(high_bits.any() & ~high_bits.all(), limit, first[: node.width])
            case Operation.SATURATE:
                return Mux(first[node.width :].any(), node.high, first[: node.width])
            case Operation.GREATER_EQUAL if node.operands[1].is_constant and node.operands[0].low >= 0:
                return compare_ge(first, node.operands[1].low)
            case Operation.GREATER_EQUAL if node.operands[1].low == node.operands[1].high == 0:
                return ~first[-1]
            case operation:
                return _OPERATORS[operation](first, *others)

    def _make_port(self, node: Node, name: str) -> Value:
        if node.is_constant:
            return Const(node.low)
        return Signal(Shape(node.width, signed=node.low < 0), name=self._make_unique_name(name))

    def _make_unique_name(self, name: str) -> str:
        self._name_counts[name] += 1
        return name if self._name_counts[name] == 1 else f"{name}{self._name_counts[name]}"


def _resize(value: Value, node: Node) -> Value:
    """Return `value`, truncated or extended to the shape of `node`."""
    if (extra_bits := node.width - len(value)) > 0:
        value = Cat(value, value[-1].replicate(extra_bits) if value.shape().signed else Const(0, extra_bits))
    if len(value) > node.width or value.shape().signed:
        value = value[: node.width]
    return value.as_signed() if node.low < 0 else value
