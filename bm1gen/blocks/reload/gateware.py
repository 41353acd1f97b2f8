"""The loader, which wraps a core and writes its tables from the `settings` stream."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from amaranth.hdl import Array, Cat, DomainRenamer, Fragment, Module, Mux, ResetInserter, Signal, Value

from bm1gen.blocks.core import Core
from bm1gen.blocks.interface import Upload
from bm1gen.blocks.memories import UPLOAD_DOMAIN, Table, collect_tables, read_number
from bm1gen.blocks.resources import TABLE_WIDTH
from bm1gen.blocks.spec import Spec, Status
from bm1gen.blocks.table_ids import TableId

_ONES = (1 << TABLE_WIDTH) - 1


def add_loader(spec: Spec, core: Core) -> Core:
    return Loader(spec, core) if spec.reloadable else core


class Loader(Core):
    """Wraps `core`, keeping its latency and throughput, so that the writes of `upload_writes` replace its tables.

    From an upload's start until its verified end, the tables are invalid. Observations are still accepted, but their
    answers are invalidated: the status is impossible, and every bit of the values is set. The same applies to answers
    in flight during that time. Once those have drained, the core is reset and accepts new observations.

    A reset aborts an upload in progress, and leaves the tables and their validity unchanged.
    """

    def __init__(self, spec: Spec, core: Core) -> None:
        super().__init__(spec)
        self.spec, self.core = spec, core
        self.tables: list[Table] = []
        self.tables_valid = Signal(init=1, reset_less=True)  # like the memories, initialized by the bitstream

    def upload_writes(self) -> list[tuple[int, int]]:
        """Return writes read from the gateware's own memories, so that an upload matches a bitstream exactly."""
        Fragment.get(self, None)
        key, words = self._compute_key(), [word for table in self.tables for word in table.words]
        checksum = zlib.crc32(np.array([key, *words], dtype="<u4").tobytes())
        return [(Upload.START.value, key), *((Upload.WORD.value, word) for word in words), (Upload.END.value, checksum)]

    def _compute_key(self) -> int:
        """Return a hash of the shape, and of the order and sizes of the tables."""
        layout = " ".join(f"{table.table_id} {table.width} {len(table.words)}" for table in self.tables)
        return zlib.crc32(self.spec.board_hash + layout.encode())

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        core_reset = Signal()
        self.core.in_lockstep = self.in_lockstep
        with collect_tables() as self.tables:
            m.submodules.core = ResetInserter(core_reset)(Fragment.get(self.core, platform))
            identity = read_number(m, self.spec.tables_id, TABLE_WIDTH, TableId.IDENTITY)
        m.d.comb += self.tables_id.eq(Mux(self.tables_valid, identity, 0))
        self._add_writer(m, self.tables)
        self._add_guard(m, core_reset)
        return DomainRenamer({UPLOAD_DOMAIN: "sync"})(m)

    def _add_writer(self, m: Module, tables: Sequence[Table]) -> None:
        """Each write is registered, and takes effect a clock later. The CRC is checked one clock after that."""
        settings = self.settings
        value = Signal(TABLE_WIDTH, reset_less=True)
        key = self._compute_key()
        start, word, end = (Signal(name=kind.name.lower()) for kind in Upload)
        m.d.sync += [
            value.eq(settings.payload.value),
            start.eq(settings.valid & (settings.payload.address == Upload.START) & (settings.payload.value == key)),
            word.eq(settings.valid & (settings.payload.address == Upload.WORD)),
            end.eq(settings.valid & (settings.payload.address == Upload.END)),
        ]
        # The CRC register XOR the latest word, so that the correct checksum leaves all ones.
        remainder = Signal(TABLE_WIDTH, reset_less=True)
        check_crc = Signal()
        with m.If(start):
            m.d.sync += remainder.eq(~key)
        with m.Elif(word | end):
            m.d.sync += remainder.eq(_advance_crc(remainder) ^ value)

        writing = Signal()  # the loader expects more words
        written = Signal()  # every word has arrived, and no extra one
        index = Signal(range(len(tables)))
        row = Signal(range(max(2, *(len(table.words) for table in tables))))
        m.d.sync += [
            check_crc.eq(end & written),
            self.tables_valid.eq(~start & (self.tables_valid | check_crc & remainder.all())),
        ]
        with m.If(start | end):
            m.d.sync += [writing.eq(start), written.eq(0), index.eq(0), row.eq(0)]
        with m.Elif(word):
            m.d.sync += [row.eq(row + 1), written.eq(0)]
            with m.If(writing & (row == Array(len(table.words) - 1 for table in tables)[index])):
                is_last = index == len(tables) - 1
                m.d.sync += [row.eq(0), index.eq(index + 1), writing.eq(~is_last), written.eq(is_last)]
        for table_index, table in enumerate(tables):
            m.d.comb += [table.port.addr.eq(row if len(table.words) > 1 else 0), table.port.data.eq(value)]
            m.d.comb += table.port.en.eq(word & writing & (index == table_index))

    def _add_guard(self, m: Module, core_reset: Signal) -> None:
        observations, results, core = self.observations, self.results, self.core
        stale = Signal()  # the core may hold state computed from other tables
        mid_observation = Signal()
        in_flight = Signal(range(self.interface.max_latency_cycles + 3))
        accepted, is_last = (
            observations.valid & observations.ready,
            observations.payload.last if self.interface.takes_beats else 1,
        )
        m.d.sync += in_flight.eq(
            in_flight + (accepted & is_last) - (results.valid & results.ready & results.payload.last)
        )
        with m.If(accepted):
            m.d.sync += mid_observation.eq(is_last == 0)
        draining = stale & self.tables_valid & ~mid_observation | core_reset
        m.d.sync += [
            core_reset.eq(draining & (in_flight == 0) & ~core_reset),
            stale.eq(~self.tables_valid | stale & ~core_reset),
        ]
        m.d.comb += [
            core.observations.valid.eq(observations.valid & ~draining),
            core.observations.payload.eq(observations.payload),
        ]
        m.d.comb += observations.ready.eq(core.observations.ready & ~draining)

        invalidate = Signal()
        with m.If(results.ready | ~results.valid):  # a stalled beat predates the upload, and must not change
            m.d.sync += invalidate.eq(stale | ~self.tables_valid)
        m.d.comb += [results.valid.eq(core.results.valid), core.results.ready.eq(results.ready)]
        m.d.comb += results.payload.eq(core.results.payload)
        with m.If(invalidate):
            m.d.comb += Value.cast(results.payload["values"]).eq(-1)
            m.d.comb += [results.payload.best.eq(0), results.payload.status.eq(Status.IMPOSSIBLE)]


def _advance_crc(register: Value) -> Value:
    """Return the CRC-32 `register` after 32 zero bits. Amaranth's CRC would double the gates, for the data word."""
    images = [zlib.crc32(bytes(4), ~(1 << bit) & _ONES) ^ _ONES for bit in range(TABLE_WIDTH)]
    return Cat(
        Cat(state_bit for state_bit, image in zip(register, images, strict=True) if image >> bit & 1).xor()
        for bit in range(TABLE_WIDTH)
    )
