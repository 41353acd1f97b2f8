"""Pipelined log-sums."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.logsum.spec import LogSum
from bm1gen.blocks.packing import to_words
from bm1gen.blocks.pipeline import reduce_tree, register


class LogSumUnit(wiring.Component):
    """`total` lags `a` and `b` by `LogSum.latency` clocks. Both inputs must be at least the table's first entry."""

    a: Signal
    b: Signal
    total: Signal

    def __init__(self, spec: LogSum, width: int) -> None:
        self.spec = spec
        super().__init__({"a": In(width), "b": In(width), "total": Out(width)})

    def elaborate(self, platform: object) -> Module:
        m, spec, bits = Module(), self.spec, self.spec.rom_bits
        difference = Signal(len(self.a) + 1)
        m.d.comb += difference.eq(self.a - self.b)
        negative = difference[-1]
        index = (difference[:-1] ^ negative.replicate(len(self.a)))[spec.shift :]
        minimum = register(m, Mux(negative, self.a, self.b), "minimum", 2)
        beyond_table = register(m, Cat(index[spec.address_width :], 0).any(), "beyond_table")
        # Tables this small are faster in logic, and there are too many for a block RAM each.
        rom = Memory(shape=bits.shape[1], depth=len(bits), init=to_words(bits), attrs={"rom_style": "logic"})
        m.submodules.table = rom
        port: Any = rom.read_port(domain="comb")
        m.d.comb += port.addr.eq(register(m, index[: spec.address_width], "index"))
        correction = register(m, Mux(beyond_table, 0, port.data), "correction")
        m.d.comb += self.total.eq(register(m, (minimum - correction)[: len(self.a)], "total"))
        return m


def add_log_sum(m: Module, spec: LogSum, a: Value, b: Value) -> Value:
    unit = LogSumUnit(spec, max(len(a), len(b)))
    m.submodules += unit
    m.d.comb += [unit.a.eq(a), unit.b.eq(b)]
    return unit.total


def add_log_sum_tree(m: Module, spec: LogSum, costs: Sequence[Value]) -> Value:
    """Return the log-sum of `costs`. Each level of the tree takes `LogSum.latency` clocks."""
    return reduce_tree(
        costs, lambda a, b: add_log_sum(m, spec, a, b), lambda a: register(m, a, "carried", spec.latency)
    )
