"""Evaluation of a graph on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bm1gen.datapath.graph import Graph, Node, Operation

_UFUNCS = {
    Operation.ADD: np.add,
    Operation.SUBTRACT: np.subtract,
    Operation.MULTIPLY: np.multiply,
    Operation.ABSOLUTE: np.absolute,
    Operation.AND: np.bitwise_and,
    Operation.OR: np.bitwise_or,
    Operation.XOR: np.bitwise_xor,
    Operation.SELECT: np.where,
}


def evaluate_graph(graph: Graph, inputs: Sequence[np.ndarray]) -> list[Any]:
    """Return the outputs for int64 `inputs`, which are broadcast together. A constant output is a scalar."""
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.live_nodes:
        if node.is_constant:
            values[node] = np.int64(node.low)
        elif node.operands:
            values[node] = _evaluate_node(node, *[values[operand] for operand in node.operands])
    return [values[output] for output in graph.outputs]


def _evaluate_node(node: Node, first: Any, *others: Any) -> Any:
    match node.operation:
        case Operation.REGISTER | Operation.WIRE:
            return first
        case Operation.READ:
            memory, index = node.argument
            return memory.columns[index].values.take(first, mode="clip").astype(np.int64)
        case Operation.SHIFT:
            return first << node.argument if node.argument > 0 else first >> -node.argument
        case Operation.TRUNCATE:
            unused_bits = max(0, 64 - node.width)
            return first << unused_bits >> unused_bits if node.low < 0 else first & (1 << node.width) - 1
        case Operation.SATURATE:
            return first.clip(node.low, node.high)
        case Operation.ANY:
            return (first != 0).astype(np.int64)
        case Operation.GREATER_EQUAL:
            return (first >= others[0]).astype(np.int64)
        case operation:
            return _UFUNCS[operation](first, *others)
