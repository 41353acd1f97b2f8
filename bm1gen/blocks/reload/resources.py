"""The resources of the loader on an ECP5, without synthesis."""

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import TABLE_WIDTH, Resources, Rom
from bm1gen.blocks.spec import Spec

_CRC_LUTS, _CONTROL_LUTS = 180, 55


def add_loader_resources(core: Resources, spec: Spec) -> Resources:
    """Return `core` with the loader, if `spec` is reloadable, and with each writable memory split into tables."""
    if not spec.reloadable:
        return core
    memories = [*core.memories, Rom(TABLE_WIDTH, 1, writable=True)]
    tables = [table for memory in memories if memory.writable for table in memory.tables]
    counter_bits = count_tree_levels(len(tables)) + count_tree_levels(max(table.depth for table in tables))
    counter_bits += spec.max_latency_cycles.bit_length()
    masked_bits = TABLE_WIDTH + spec.interface.results.width  # the outputs that an upload invalidates
    return core._replace(
        luts=core.luts + _CRC_LUTS + _CONTROL_LUTS + 2 * counter_bits + len(tables) + masked_bits,
        flip_flops=core.flip_flops + 2 * TABLE_WIDTH + counter_bits + 10,
        memories=(*(memory for memory in memories if not memory.writable), *tables),
    )
