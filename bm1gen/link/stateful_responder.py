"""The responder for a stateful core, which must never execute a step twice."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib.memory import Memory

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import Rom
from bm1gen.link.protocol import HISTORY, TAGS, WireFormat
from bm1gen.link.responder import Responder, make_trailer_layout


def get_history_shapes(wire: WireFormat) -> list[Rom]:
    """Return the history memories: a word per answer and, for multi-beat answers, the latest answers' beats."""
    beats, trailer = wire.interface.beats, make_trailer_layout(wire).size
    if beats == 1:
        return [Rom(trailer + wire.values.width, HISTORY)]
    return [Rom(trailer, HISTORY), Rom(wire.values.width, wire.posterior_history * beats)]


class StatefulResponder(Responder):
    """A request's tag is the position of its first observation. Only the expected position reaches the core.

    Every answer is stored before it is sent, so a repeated position is answered from the history. Any other position
    ends the reply. If the core takes beats, positions count beats.
    """

    def _add_answer_states(self, m: Module) -> None:
        wire, beats, results = self._wire, self._interface.beats, self._core.results
        beat = Signal(range(max(2, beats)))
        latest_values = Signal(wire.values.width, reset_less=True)
        writes, reads = zip(*(_add_memory_ports(m, shape) for shape in get_history_shapes(wire)), strict=True)
        m.d.comb += [port.addr.eq(self._position) for port in (writes[0], reads[0])]
        m.d.comb += writes[0].data.eq(Cat(self._latest, latest_values))
        trailer, values = self._latest.shape()(reads[0].data[: len(Cat(self._latest))]), reads[-1].data
        if beats == 1:
            values = values[-wire.values.width :]
        else:
            address = Cat(self._position[: count_tree_levels(wire.posterior_history)], beat)
            m.d.comb += [writes[1].addr.eq(address), reads[1].addr.eq(address)]
            m.d.comb += writes[1].data.eq(results.payload["values"].as_value())

        # No position is valid until a restart, so a board that lost power mid-run gives no answer.
        started = Signal()
        expected = self._expected
        age = Signal(range(TAGS))
        m.d.sync += age.eq(expected - self._position)
        evicted = self._values_requested & (age > wire.posterior_history) if beats > 1 else 0

        with m.State("observation"):
            self._load_record(m, wire.observation_bytes, "check position")
        with m.State("check position"):
            with m.If(~started | (age // HISTORY).any() | evicted):
                m.next = "finish"
            with m.Elif(age == 0):
                m.next = "feed"
            with m.Else():
                m.next = "fetch"
        with m.State("feed"):
            self._send_observation(m, "take")
            self._skip_unless_last(m, self._core.observations.ready, "store")
        with m.State("take"):
            m.d.sync += latest_values.eq(results.payload["values"].as_value())
            if beats > 1:
                with m.If(results.valid):
                    m.d.comb += writes[1].en.eq(1)
                    m.d.sync += beat.eq(Mux(results.payload.last, 0, beat + 1))
            self._accept_result(m, "store")
        with m.State("store"):
            m.d.comb += writes[0].en.eq(1)
            m.d.sync += expected.eq(expected + 1)
            m.next = "fetch"
        with m.State("fetch"):
            m.next = "summary"
            with m.If(self._values_requested):
                m.next = "beat"
            self._skip_unless_last(m, 1, "advance")
        with m.State("beat"):
            self._send_value(m, values, wire.beat_bytes, "summary" if beats == 1 else "next beat")
        if beats > 1:
            with m.State("next beat"):
                m.d.sync += beat.eq(beat + 1)
                m.next = "fetch"
                with m.If(beat == beats - 1):
                    m.d.sync += beat.eq(0)
                    m.next = "summary"
        self._add_trailer_states(m, trailer, "advance")
        with m.State("advance"):
            m.d.sync += self._position.eq(self._position + 1)
            m.next = "observation"
        with m.State("restart"):
            m.d.sync += [self._restart.eq(1), started.eq(1), expected.eq(self._position)]
            m.next = "finish"


def _add_memory_ports(m: Module, shape: Rom) -> tuple[Any, Any]:
    memory = Memory(shape=shape.width, depth=shape.depth, init=[])
    m.submodules += memory
    write: Any = memory.write_port()
    read: Any = memory.read_port()
    m.d.comb += read.en.eq(~write.en)
    return write, read
