"""The board's side of the protocol: it passes requests to a core and sends the replies."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import Core
from bm1gen.blocks.interface import SETTINGS
from bm1gen.link.framing import TOKENS
from bm1gen.link.protocol import REPLY, SETTING_BYTES, TAGS, Command, Identity, WireFormat


def make_trailer_layout(wire: WireFormat) -> data.StructLayout:
    """Return the layout of what follows an answer's beats."""
    return data.StructLayout({"summary": wire.summary, "cycles": wire.cycle_width})


class Responder(wiring.Component):
    """Answers each request with one reply, in order. A truncated record is ignored."""

    requests: stream.Interface
    replies: stream.Interface
    _first_state = "observation"  # the state in which a request for answers starts

    def __init__(self, core: Core, identity: Identity) -> None:
        self._core = core
        self._interface, self._wire = core.interface, WireFormat(core.interface)
        self._writes = Signal(range(TAGS))  # counts settings, so that an upload applies none twice
        self._identity: Value = Const(int.from_bytes(identity.pack(), "little"), 8 * len(identity.pack()))
        if core.interface.reloadable:
            self._identity = Cat(self._identity, core.tables_id, self._writes)
        super().__init__({"requests": In(TOKENS), "replies": Out(TOKENS)})

        wire, setting_bytes = self._wire, SETTING_BYTES * core.interface.has_settings
        self._command = Signal(8)
        self._record = Signal(8 * max(wire.observation_bytes, setting_bytes), reset_less=True)
        self._index = Signal(range(max(len(self._identity) // 8, len(self._record) // 8, wire.beat_bytes)))
        self._position = Signal(range(TAGS))
        self._latest = Signal(make_trailer_layout(wire))
        self._sent = self.replies.valid & self.replies.ready
        self._values_requested = Signal()
        self._restart = Signal()
        self._expected = Signal(range(TAGS))  # the next position, where records are counted

    def elaborate(self, platform: object) -> Module:
        m, restart = Module(), self._restart
        m.submodules.core = ResetInserter(restart)(self._core) if self._wire.counts_records else self._core
        m.d.sync += restart.eq(0)
        m.d.comb += self._core.observations.payload.eq(self._record[-8 * self._wire.observation_bytes :])
        if self._interface.has_settings:
            m.d.comb += self._core.settings.payload.eq(self._record[-SETTINGS.width :])
        with m.FSM():
            self._add_header_states(m)
            with m.State("dispatch"), m.Switch(self._command):
                with m.Case(Command.IDENTIFY):
                    m.next = "identity"
                with m.Case(Command.BEST, Command.POSTERIOR):
                    m.d.sync += self._values_requested.eq(self._command == Command.POSTERIOR)
                    m.next = self._first_state
                if self._wire.counts_records:
                    with m.Case(Command.RESTART):
                        m.next = "restart"
                if self._interface.has_settings:
                    with m.Case(Command.SET):
                        m.next = "setting"
                if self._interface.reloadable:
                    with m.Case(Command.UPLOAD):
                        m.next = "finish"
                        with m.If(self._position == self._writes):
                            m.next = "setting"
                with m.Default():
                    m.next = "finish"
            with m.State("identity"):
                self._send_value(m, self._identity, len(self._identity) // 8, "finish")
            if self._interface.has_settings:
                with m.State("setting"):
                    self._load_record(m, SETTING_BYTES, "set")
                with m.State("set"):
                    m.d.comb += self._core.settings.valid.eq(1)
                    if self._interface.reloadable:
                        m.d.sync += self._writes.eq(self._writes + 1)
                    m.next = "setting"
            self._add_answer_states(m)
            with m.State("finish"), m.If(self.requests.valid):
                m.d.comb += [self.replies.valid.eq(self.requests.payload.end), self.replies.payload.end.eq(1)]
                m.d.comb += self.requests.ready.eq(~self.requests.payload.end | self.replies.ready)
                with m.If(self._sent):
                    m.d.sync += self._index.eq(0)
                    m.next = "command"
        return m

    def _add_header_states(self, m: Module) -> None:
        """Store and echo the command and the tag."""
        byte = self.requests.payload.byte
        for state, register, reply_bit, next_state in [
            ("command", self._command, REPLY, "tag low"),
            ("tag low", self._position[:8], 0, "tag high"),
            ("tag high", self._position[8:], 0, "dispatch"),
        ]:
            with m.State(state):
                m.d.comb += [self.replies.valid.eq(self.requests.valid), self.replies.payload.byte.eq(byte | reply_bit)]
                m.d.comb += self.requests.ready.eq(self.replies.ready)
                with m.If(self._sent):
                    m.d.sync += register.eq(byte)
                    m.next = next_state

    def _add_answer_states(self, m: Module) -> None:
        """The core stalls while each beat is sent. Those clocks are excluded from the answer's cycle count."""
        results, cycles = self._core.results, self._latest.cycles
        with m.State("observation"):
            self._load_record(m, self._wire.observation_bytes, "feed")
        with m.State("feed"):
            self._send_observation(m, "await")
            with m.If(self._core.observations.ready & ~self._values_requested):
                m.next = "take"
            self._skip_unless_last(m, self._core.observations.ready, "observation")
            if self._wire.counts_records:
                m.d.sync += self._expected.eq(self._expected + self._core.observations.ready)
        with m.State("await"):
            with m.If(results.valid):
                m.next = "beat"
            with m.Else():
                m.d.sync += cycles.eq(cycles + 1)
        with m.State("beat"):
            self._send_value(m, results.payload["values"].as_value(), self._wire.beat_bytes, "take")
        with m.State("take"):
            with m.If(self._values_requested):
                m.next = "await"
            self._accept_result(m, "summary")
        self._add_trailer_states(m, self._latest)

    def _send_observation(self, m: Module, next_state: str) -> None:
        m.d.comb += self._core.observations.valid.eq(1)
        m.d.sync += self._latest.cycles.eq(0)
        with m.If(self._core.observations.ready):
            m.next = next_state

    def _skip_unless_last(self, m: Module, condition: Value | int, next_state: str) -> None:
        """Go to `next_state` for a beat that does not end its observation, since it has no answer."""
        if self._interface.takes_beats:
            with m.If(condition & ~self._core.observations.payload.last):
                m.next = next_state

    def _accept_result(self, m: Module, next_state: str) -> None:
        results, latest = self._core.results, self._latest
        m.d.comb += results.ready.eq(1)
        m.d.sync += [latest.summary.best.eq(results.payload.best), latest.summary.status.eq(results.payload.status)]
        m.d.sync += latest.cycles.eq(latest.cycles + 1)
        with m.If(results.valid & results.payload.last):
            m.next = next_state

    def _add_trailer_states(self, m: Module, answer: Any, next_state: str = "observation") -> None:
        with m.State("summary"):
            self._send_value(m, answer.summary.as_value(), self._wire.summary_bytes, next_state)
            with m.If(self._sent & (self._index == self._wire.summary_bytes - 1) & self._values_requested):
                m.next = "cycles"
        with m.State("cycles"):
            self._send_value(m, answer.cycles, self._wire.cycle_bytes, next_state)

    def _load_record(self, m: Module, size: int, next_state: str) -> None:
        """Shift `size` bytes of the request into the top of the record."""
        token = self.requests
        with m.If(token.valid & token.payload.end):
            m.next = "finish"
        with m.Elif(token.valid):
            m.d.comb += token.ready.eq(1)
            m.d.sync += self._record.eq(Cat(self._record[8:], token.payload.byte))
            self._count_byte(m, size, next_state)

    def _send_value(self, m: Module, value: Value, size: int, next_state: str) -> None:
        index = self._index[: (size - 1).bit_length()]
        m.d.comb += [self.replies.valid.eq(1), self.replies.payload.byte.eq(value.word_select(index, 8))]
        with m.If(self.replies.ready):
            self._count_byte(m, size, next_state)

    def _count_byte(self, m: Module, size: int, next_state: str) -> None:
        m.d.sync += self._index.eq(self._index + 1)
        with m.If(self._index == size - 1):
            m.d.sync += self._index.eq(0)
            m.next = next_state


class OrderedResponder(Responder):
    """For a stateless core that takes beats. An observation may span frames, so none may be lost or repeated.

    A request's tag is the position of its first beat. A request at any but the expected position gets no answers.
    """

    _first_state = "check position"

    def _add_answer_states(self, m: Module) -> None:
        super()._add_answer_states(m)
        started = Signal()
        with m.State("check position"):
            m.next = "finish"
            with m.If(started & (self._expected == self._position)):
                m.next = "observation"
        with m.State("restart"):
            m.d.sync += [self._restart.eq(1), started.eq(1), self._expected.eq(self._position)]
            m.next = "finish"
