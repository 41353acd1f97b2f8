"""The cell matrix: one row per hypothesis, one column per sensor and one for the prior."""

from typing import Any

import numpy as np
from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import split_codes
from bm1gen.blocks.pipeline import delay_signal, make_register_copies, reduce_or
from bm1gen.engines.stochastic.banks import split_into_banks
from bm1gen.engines.stochastic.cells import CELLS, get_address_width, pad_table, read_table
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.engines.stochastic.timing import DRAW_LATENCY


class Matrix(wiring.Component):
    """Outputs each row's product stream on `ones`, `CELL_LATENCY` cycles after `words`; all ones outside a run.

    The cells of a column share its random word. The prior is a column with a single code. Each row takes the stream of
    the cell that it taps, which other rows may share. A code past the end of its column's table is a missing reading.
    """

    words: Any
    running: Signal
    ones: Signal

    def __init__(self, spec: StochasticSpec) -> None:
        words = data.ArrayLayout(spec.bits, spec.columns)
        ports = {f"reading{index}": In(len(table).bit_length()) for index, table in enumerate(spec.column_tables)}
        super().__init__(ports | {"words": In(words), "running": In(1), "ones": Out(spec.hypothesis_count)})
        self._spec = spec
        self.readings = [getattr(self, name) for name in ports]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, cell_class = self._spec, CELLS[self._spec.cell]
        running = delay_signal(m, self.running, DRAW_LATENCY - 1, "running")
        row_banks = split_into_banks(spec.hypothesis_count)
        products: list[Value] = [Const(-1, bank.stop - bank.start) for bank in row_banks]
        for column, table in enumerate(spec.column_tables):
            name = f"{'column' if spec.slicing else 'sensor'}{column}" if column < len(spec.scales) else "prior"
            code, bank_count = self.readings[column], len(split_into_banks(table.shape[1]))
            draws = make_register_copies(m, cell_class.prepare(m, self.words[column], name), bank_count, f"{name}_draw")
            transparent = make_register_copies(m, ~running | (code >= len(table)), bank_count, f"{name}_transparent")
            readings = [code]
            if bank_count > 1:
                readings = make_register_copies(m, code[: get_address_width(len(table))], bank_count, f"{name}_reading")
            blocked = []
            for index, bank in enumerate(split_into_banks(table.shape[1])):
                m.submodules[f"{name}_bank{index}"] = cells = cell_class(table[:, bank], spec.bits)
                m.d.comb += [cells.reading.eq(readings[index]), cells.draw.eq(draws[index])]
                m.d.comb += cells.transparent.eq(transparent[index])
                blocked.append(cells.blocked)
            if spec.taps:
                streams = [bit for bank in blocked for bit in bank]
                blocked = [Cat(streams[tap] for tap in spec.taps[column][bank].tolist()) for bank in row_banks]
            for index, bank_blocked in enumerate(blocked):
                product = Signal(len(bank_blocked), name=f"after_{name}_bank{index}")
                m.d.comb += product.eq(products[index] & ~bank_blocked)
                products[index] = product
        m.d.comb += self.ones.eq(Cat(products))
        return m


class SupportCheck(wiring.Component):
    """Detects readings with zero probability under every hypothesis; a stored zero may only be a quantized small value.

    `impossible` is valid within 3 + log4(rows) cycles of `codes`.
    """

    codes: Signal
    impossible: Signal

    def __init__(self, spec: StochasticSpec) -> None:
        super().__init__({"codes": In(sum(spec.code_widths)), "impossible": Out(1)})
        self._spec = spec

    def elaborate(self, platform: object) -> Module:
        m = Module()
        codes = split_codes(self._spec, self.codes)
        allowed = []
        for index, bank in enumerate(split_into_banks(self._spec.hypothesis_count)):
            masks = []
            for column, table in self._spec.zero_probability_mask.items():
                m.submodules[f"sensor{column}_bank{index}"] = rom = _ZeroMaskRom(table[:, bank])
                m.d.comb += [rom.reading.eq(codes[column]), rom.missing.eq(codes[column] >= len(table))]
                masks.append(rom.mask)
            rows = range(bank.stop - bank.start)
            allowed.append(delay_signal(m, Cat(~Cat(bits[row] for bits in masks).any() for row in rows), 1, "allowed"))
        m.d.comb += self.impossible.eq(~reduce_or(m, Cat(allowed), "any")[0])
        return m


class _ZeroMaskRom(wiring.Component):
    reading: Signal
    missing: Signal
    mask: Signal

    def __init__(self, table: np.ndarray) -> None:
        super().__init__({"reading": In(get_address_width(len(table))), "missing": In(1), "mask": Out(table.shape[1])})
        self._table = table

    def elaborate(self, platform: object) -> Module:
        m = Module()
        mask = read_table(m, pad_table(self._table), self.reading, self.missing)
        m.d.comb += self.mask.eq(delay_signal(m, mask, 1, "zero_mask"))
        return m
