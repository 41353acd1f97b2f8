"""Constant memories in gateware: ROMs, and tables that an upload can rewrite."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from amaranth.hdl import Cat, Const, Module, Value
from amaranth.lib.memory import Memory, WritePort

from bm1gen.blocks.packing import to_bits, to_words
from bm1gen.blocks.resources import LOGIC_DEPTH, TABLE_WIDTH
from bm1gen.blocks.table_ids import TableId

# Tables are written in a separate clock domain, which pipeline stalls do not affect.
UPLOAD_DOMAIN = "upload"


class Table(NamedTuple):
    """A memory at most `TABLE_WIDTH` bits wide, and its write port."""

    table_id: str  # a `TableId`, and the bit offset of this slice
    width: int
    words: list[int]
    port: WritePort


_tables: ContextVar[list[Table]] = ContextVar("tables")


@contextmanager
def collect_tables() -> Iterator[list[Table]]:
    """Yield a list that collects the tables elaborated in this context, in order."""
    tables: list[Table] = []
    token = _tables.set(tables)
    try:
        yield tables
    finally:
        _tables.reset(token)


def read_rom(
    m: Module, bits: np.ndarray, address: Value, name: str, in_logic: bool = False, table_id: str | None = None
) -> Value:
    """Return row `address` of the 0/1 matrix `bits`, one clock later. `in_logic` keeps a ROM out of block RAM.

    With `table_id`, the memory is split by width into writable tables, which cannot be read during a write.
    """
    if table_id:
        return Cat(
            _add_writable_table(
                m, bits[:, low : low + TABLE_WIDTH], address, f"{name}_from{low}", f"{table_id}_from{low}"
            )
            for low in range(0, bits.shape[1], TABLE_WIDTH)
        )
    words = to_words(bits)
    if len(words) == 1:
        return Const(words[0], bits.shape[1])
    attrs = {"rom_style": "logic"} if in_logic else None
    m.submodules[name] = rom = Memory(shape=bits.shape[1], depth=len(words), init=words, attrs=attrs)
    port = rom.read_port()
    m.d.comb += port.addr.eq(address)
    return port.data


def read_table(m: Module, values: np.ndarray, address: Value, name: str) -> Value:
    """Return `values[address]`, unsigned, one clock later. A short table is smaller in logic than in block RAM."""
    bits = to_bits(values, max(1, int(values.max()).bit_length()))
    return read_rom(m, bits, address, name, in_logic=len(values) <= LOGIC_DEPTH)


def read_number(m: Module, number: int, width: int, table_id: TableId) -> Value:
    """Return the value of a writable one-word table, initialized to `number`."""
    bits = np.array([[number >> bit & 1 for bit in range(width)]], dtype=np.uint8)
    return read_rom(m, bits, Const(0), table_id.name.lower(), table_id=table_id)


def _add_writable_table(m: Module, bits: np.ndarray, address: Value, name: str, table_id: str) -> Value:
    words = to_words(bits)
    # A single word is a register. Its depth is padded to 2, since Verilog has no zero-width address.
    attrs = {"ram_style": "logic"} if len(words) == 1 else None
    m.submodules[name] = memory = Memory(shape=bits.shape[1], depth=max(2, len(words)), init=words, attrs=attrs)
    write = memory.write_port(domain=UPLOAD_DOMAIN)
    _tables.get().append(Table(table_id, bits.shape[1], words, write))
    read = memory.read_port(domain="sync" if len(words) > 1 else "comb")
    if len(words) > 1:  # the read is disabled during a write, so that the two never collide
        m.d.comb += [read.addr.eq(address), read.en.eq(~write.en)]
    return read.data
