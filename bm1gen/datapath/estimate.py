"""The resources of a graph's gateware on an ECP5, without synthesis."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from bm1gen.blocks.resources import (
    MAX_LOGIC_BITS,
    MULTIPLIER_BITS,
    NO_RESOURCES,
    Resources,
    Rom,
    estimate_adder_luts,
    estimate_comparator_luts,
    estimate_gate_luts,
    estimate_multipliers,
    estimate_rom,
    sum_resources,
)
from bm1gen.datapath.graph import Graph, Node, Operation
from bm1gen.datapath.memory import Memory

_COPYING = Operation.REGISTER, Operation.WIRE, Operation.TRUNCATE
_BITWISE = *_COPYING, Operation.AND, Operation.OR, Operation.XOR
_CARRYING = Operation.ADD, Operation.SUBTRACT, Operation.MULTIPLY

type Masks = dict[Node, int]  # a set of bit positions for each node


def estimate_graph(graph: Graph, sources: Sequence[Graph] = ()) -> Resources:
    """Return the resources of `graph`. If `sources` are given, its inputs are their outputs, in order."""
    input_masks = []
    for source in sources:
        input_masks += map(_find_nonzero_bits(source, {}).get, source.outputs)
    nonzero = _find_nonzero_bits(graph, dict(zip(graph.inputs, input_masks, strict=False)))
    used = _find_used_bits(graph, nonzero)
    parts = [_estimate_node(node, nonzero, used[node]) for node in graph.live_nodes if node.operands]
    # Each flag that selects a constant is combined with the clock enable, to drive its registers' reset.
    selects = [node.operands for node in graph.live_nodes if node.operation is Operation.SELECT and node.operands]
    resets = {flag for flag, *values in selects if any(value.is_constant for value in values)}
    return sum_resources([Resources(len(resets), 0, ()), *parts, *map(_estimate_memory, graph.live_memories)])


def _find_nonzero_bits(graph: Graph, input_masks: Masks) -> Masks:
    """Return the bits that constant propagation cannot prove to be 0."""
    nonzero: Masks = {}
    for node in graph.live_nodes:
        # A negative mask stands for the sign extension.
        masks = [nonzero[operand] for operand in node.operands]
        match node.operation:
            case _ if not node.operands:
                mask = node.low if node.is_constant else input_masks.get(node, -1)
            case Operation.READ:
                memory, index = node.argument
                mask = -1 if memory.table_id else int(np.bitwise_or.reduce(memory.columns[index].values))
            case Operation.SHIFT:
                mask = _shift_left(masks[0], node.argument)
            case Operation.AND:
                mask = masks[0] & masks[1]
            case Operation.SELECT:
                mask = masks[1] | masks[2]
            case Operation.ADD if min(masks) >= 0:
                mask = (2 << max(masks).bit_length()) - 1 if all(masks) else max(masks)
            case operation:
                mask = reduce(or_, masks) if operation in _BITWISE else -1
        is_signed = node.low < 0
        nonzero[node] = mask | -1 << node.width - 1 if is_signed else mask & (1 << node.width) - 1
    return nonzero


def _find_used_bits(graph: Graph, nonzero: Masks) -> Masks:
    """Return the `nonzero` bits that an output or an address depends on."""
    used = defaultdict(int, dict.fromkeys([*graph.outputs, *graph.reads.values()], -1))
    for node in reversed(graph.live_nodes):
        mask = used[node] = used[node] & nonzero[node] & (1 << node.width) - 1
        if node.operation is Operation.SHIFT and node.operands:
            mask = _shift_left(mask, -node.argument)
        elif node.operation in _CARRYING:
            mask = (1 << mask.bit_length()) - 1
        elif node.operation not in _BITWISE:
            mask = -1
        for operand in node.operands:
            used[operand] |= mask
    return used


def _estimate_node(node: Node, nonzero: Masks, used: int) -> Resources:
    bits, first, last = used.bit_count(), node.operands[0], node.operands[-1]
    constants = [operand.low for operand in node.operands if operand.is_constant]
    match node.operation:
        case Operation.REGISTER:
            return Resources(0, bits, ())
        case Operation.ADD | Operation.SUBTRACT if nonzero[last]:
            # Low bits to which 0 is added bypass the carry chain.
            is_sum = node.operation is Operation.ADD
            bypassed_bits = max(_count_trailing_zeros(nonzero[operand]) for operand in node.operands[not is_sum :])
            luts = estimate_adder_luts(max(0, used.bit_length() - bypassed_bits))
            return Resources(luts, 0, (), compared_bits=0 if is_sum else bits, carry_chains=1)
        case Operation.ABSOLUTE:
            return Resources(estimate_adder_luts(bits) + bits - 1, 0, (), compared_bits=bits, carry_chains=1)
        case Operation.MULTIPLY:
            # An unsigned operand of a signed product gains a sign bit.
            widths = [operand.width + (node.low < 0 <= operand.low) for operand in node.operands]
            blocks = estimate_multipliers(*widths)
            luts = (blocks.multipliers - 1) * (sum(widths) - MULTIPLIER_BITS)
            return blocks._replace(luts=luts, flip_flops=bits if node.argument else 0)
        case Operation.GREATER_EQUAL if not last.is_constant or first.low < 0 != last.low:
            width = max(first.width, last.width)
            return Resources(estimate_comparator_luts(width), 0, (), compared_bits=width, carry_chains=1)
        case Operation.GREATER_EQUAL if last.low:
            return Resources(estimate_gate_luts(first.width - _count_trailing_zeros(last.low)), 0, ())
        case Operation.ANY:
            return Resources(estimate_gate_luts(first.width), 0, ())
        case Operation.SATURATE:
            return Resources(bits + (first.width - node.width) // 3, 0, ())
        case Operation.SELECT if constants:
            # A flip-flop resets to its initial value, 0, so only the bits that are set need a LUT.
            return Resources((constants[0] & used).bit_count() if len(constants) == 1 else 0, 0, ())
        case Operation.SELECT:
            return Resources(bits, 0, ())
        case Operation.AND | Operation.OR | Operation.XOR if not constants:
            return Resources((used & nonzero[first] & nonzero[last]).bit_count(), 0, ())
        case _:
            return NO_RESOURCES


def _shift_left(mask: int, bits: int) -> int:
    return mask << bits if bits >= 0 else mask >> -bits


def _count_trailing_zeros(number: int) -> int:
    return max(0, (number & -number).bit_length() - 1)


def _estimate_memory(memory: Memory) -> Resources:
    if memory.table_id or memory.width * memory.depth > MAX_LOGIC_BITS:
        return Resources(0, 0, (Rom(memory.width, memory.depth, writable=bool(memory.table_id)),))
    rom = estimate_rom(memory.pack_bits())
    if memory.in_logic:
        return Resources(rom.luts or 0, rom.width, (), compared_bits=rom.muxes // 2)
    return Resources(0, 0, (rom,))
