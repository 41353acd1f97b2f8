"""Gateware shared by chains and grids: the cost memory, and the normalized beliefs read from it."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.pipeline import register
from bm1gen.engines.tracker.spec import TrackerSpec


class PredictionUnit(wiring.Component):
    """Stores the costs, and outputs each beat's `predicted` beliefs `evidence_latency - 1` clocks after `strobe`.

    A step starts in the first clock with `busy` set. Its new costs return as `stored` while `storing` is set. The unit
    also monitors the result stream: each `beat` while `answering`, the running `min_cost`, and the `last` beat.
    """

    busy: Any
    codes: Any
    strobe: Any
    predicted: Any
    storing: Any
    stored: Any
    answering: Any
    beat: Any
    min_cost: Any
    last: Any

    def __init__(self, spec: TrackerSpec) -> None:
        self.spec, beat = spec, spec.values_per_beat * spec.value_width
        self.base = Signal(spec.value_width, reset_less=True)  # the minimum stored cost
        members = {"busy": In(1), "codes": In(sum(spec.code_widths)), "strobe": Out(1)}
        members |= {"predicted": Out(spec.bits).array(spec.values_per_beat), "storing": In(1), "stored": In(beat)}
        super().__init__(
            members | {"answering": In(1), "beat": In(beat), "min_cost": In(spec.value_width), "last": In(1)}
        )

    def add_cost_memory(self, m: Module, depth: int, bank: Value | None = None) -> Memory:
        """Return the cost memory, with its write port connected. `bank` is bit 0 of the write address, if given."""
        m.submodules.costs = memory = Memory(shape=len(self.stored), depth=depth, init=[])
        port: Any = memory.write_port()
        beat, _ = add_counter(m, "written", self.spec.beats, self.storing)
        m.d.comb += [port.en.eq(self.storing), port.data.eq(self.stored)]
        m.d.comb += port.addr.eq(beat if bank is None else Cat(bank, beat))
        with m.If(self.last):
            m.d.sync += self.base.eq(self.min_cost)
        return memory

    def read_beliefs(self, m: Module, memory: Memory, address: Value) -> list[Value]:
        """Return each lane's belief at `address`, `BELIEF_LATENCY` clocks later."""
        spec, base, beliefs = self.spec, self.base, []
        port: Any = memory.read_port()
        m.d.comb += port.addr.eq(address)
        word = register(m, port.data, "read")
        for lane in range(spec.values_per_beat):
            cost = word.word_select(lane, spec.value_width)
            # An odd minimum cost was just flagged, so it clears every guard bit.
            difference = Cat(cost[0] & ~base[0], cost[1:] - base[1:]) if spec.guarded else cost - base
            beliefs.append(register(m, saturate(register(m, difference[: len(cost)], "above"), spec.bits), "belief"))
        return beliefs


def saturate(value: Value, width: int, force: Value | int = 0) -> Value:
    """Clamp unsigned `value` to `width` bits. With `force` set, return the maximum."""
    return Mux(Cat(value[width:], force).any(), (1 << width) - 1, value[:width])


def add_counter(
    m: Module, name: str, count: int, carry: Value, start: int = 0, hold: Value | None = None
) -> tuple[Value, Value]:
    """Return a modulo-`count` counter and its carry out. `carry` increments it, and `hold` resets it to `start`."""
    if count == 1:
        return Const(0, 1), carry
    value = Signal(range(count), init=start, name=name)
    at_end = Signal(init=start == count - 1, name=f"{name}_at_end")
    with m.If(carry):
        m.d.sync += [value.eq(Mux(at_end, 0, value + 1)), at_end.eq(value == count - 2)]
    if hold is not None:
        with m.If(hold):
            m.d.sync += [value.eq(start), at_end.eq(at_end.init)]
    return value, carry & at_end
