"""The control memory of a chain's step, with one word per clock."""

import numpy as np

from bm1gen.blocks.logsum.spec import LogSum
from bm1gen.blocks.packing import count_tree_levels, to_bits
from bm1gen.engines.tracker.chain import ChainMoves
from bm1gen.engines.tracker.spec import BELIEF_LATENCY, SCHEDULE_LATENCY, TrackerSpec


def build_schedule_memories(spec: TrackerSpec, moves: ChainMoves) -> dict[str, dict[str, np.ndarray]]:
    """Return the fields of each memory. An upload writes only "moves", so it cannot affect the timing."""
    fields = pack_schedule(spec, moves)
    if not spec.reloadable:
        return {"schedule": fields}
    return {"moves": {name: fields.pop(name) for name in moves.contents}, "schedule": fields}


def pack_schedule(spec: TrackerSpec, moves: ChainMoves) -> dict[str, np.ndarray]:
    """Return each field's bits by clock, placed in the word of the clock that uses it to avoid delay registers.

    The last word is zero, and is read until the step ends.
    """
    read, added = spec.read_start, spec.read_start + BELIEF_LATENCY
    fields = {
        "sources": (moves.clocks + read, moves.sources, max(1, count_tree_levels(spec.hypothesis_count))),
        "costs": (
            moves.clocks + added,
            moves.costs,
            spec.reserved_move_width or max(1, int(moves.costs.max()).bit_length()),
        ),
        "strobe": (moves.ends + spec.first_strobe - SCHEDULE_LATENCY, np.ones((1, 1)), 1),
    }
    if moves.accumulates:
        fields["first"] = moves.starts + added + LogSum.latency * count_tree_levels(moves.lanes), np.ones((1, 1)), 1
    length, bits = max(int(clocks.max()) for clocks, _, _ in fields.values()) + 2, {}
    for name, (clocks, values, width) in fields.items():
        column = np.zeros((length, values.shape[1]), np.int64)
        column[clocks] = values
        bits[name] = to_bits(column, width).reshape(length, -1)
    return bits
