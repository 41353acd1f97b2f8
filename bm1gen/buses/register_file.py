"""The gateware behind the register map."""

from collections.abc import Mapping

from amaranth.hdl import Cat, Const, Elaboratable, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import Core
from bm1gen.blocks.interface import Interface, Port
from bm1gen.buses import registers as reg
from bm1gen.buses.bridge import Bridge, make_core_members, unpack_payload
from bm1gen.buses.registers import INDEX_BITS, WORD_BITS, Bits, Cause, Register
from bm1gen.buses.words import count_beat_words, get_packed_width

IRQ = Port("irq", False, 1, "high while STATE has a bit that IRQ_ENABLE has")


class RegisterBridge(Bridge):
    """A bus in front of a `RegisterFile`."""

    def get_registers(self) -> list[Register]:
        return reg.get_register_map(self.interface)

    def add_register_file(self, m: Module) -> RegisterFile:
        m.submodules.registers = register_file = RegisterFile(self.interface, self.identity)
        wiring.connect(m, wiring.flipped(self.core), register_file.core)
        m.d.comb += [self.core_reset.eq(register_file.core_reset), getattr(self, IRQ.name).eq(register_file.irq)]
        return register_file


class RegisterFile(wiring.Component):
    """An access is one clock of `read` or `write`, at least two clocks after the previous one.

    Its result is valid from the next clock until the next access of its kind. `partial` marks a write of less than a
    word, and `aborted` an access that the master did not complete.

    The core holds one observation at a time, so an answer always belongs to the latest. Any write that cannot be
    executed is a fault, which holds the core in reset, so that an incomplete observation never yields an answer.
    """

    read: Signal
    write: Signal
    index: Signal
    write_data: Signal
    partial: Signal
    aborted: Signal
    read_data: Signal
    read_error: Signal
    write_error: Signal
    irq: Signal
    core: Core
    core_reset: Signal

    def __init__(self, interface: Interface, identity: bytes) -> None:
        self.interface, self.identity = interface, identity
        access = {"read": In(1), "write": In(1), "index": In(INDEX_BITS), "write_data": In(WORD_BITS)}
        access |= {"partial": In(1), "aborted": In(1), "read_data": Out(WORD_BITS)}
        flags = {"read_error": Out(1), "write_error": Out(1), "irq": Out(1)}
        super().__init__(access | flags | make_core_members(interface))

    def elaborate(self, platform: object) -> Module:
        m, interface = Module(), self.interface
        fault = Signal()
        resetting = Signal()
        cause = Signal(reg.CAUSE.width)
        sender, receiver = _Sender(interface, self.core.observations), _Receiver(interface, self.core.results)
        m.d.comb += self.core_reset.eq(fault | resetting)
        m.submodules.sender = ResetInserter(self.core_reset)(sender)
        m.submodules.receiver = ResetInserter(self.core_reset)(receiver)
        can_accept = Signal()
        m.d.comb += can_accept.eq(~fault & ~self.core.observations.valid & ~receiver.pending)

        # A rejected word may still reach the sender, since the fault then resets it too.
        is_last_word = self.is_addressed(reg.ASK, reg.ASK_VALUES)
        is_input = self.is_addressed(reg.INPUT, reg.ASK, reg.ASK_VALUES)
        m.d.comb += [
            sender.write.eq(self.write & is_input),
            sender.word.eq(self.write_data),
            sender.last.eq(is_last_word),
        ]
        m.d.comb += [receiver.clear_done.eq(sender.write), receiver.expect.eq(self.write & is_last_word)]
        m.d.comb += receiver.keep_values.eq(self.is_addressed(reg.ASK_VALUES))
        m.d.comb += receiver.consume.eq(self.read & self.is_addressed(reg.VALUE))

        registers = reg.get_register_map(interface)
        error = Signal(reg.CAUSE.width)
        is_setting = self.is_addressed(reg.SET_VALUE) if interface.has_settings else Const(0)
        is_writable = self.is_addressed(*(register for register in registers if "write" in register.access))
        with m.If(self.partial | ~is_writable):
            m.d.comb += error.eq(Cause.BAD_WRITE)
        with m.Elif((is_input | is_setting) & ~can_accept | is_setting & sender.started):
            m.d.comb += error.eq(Cause.NO_ROOM)
        with m.Elif(is_input & ~sender.length_ok):
            m.d.comb += error.eq(Cause.WRONG_LENGTH)

        full_write = self.write & ~self.partial
        irq_mask = Signal(len(reg.EVENTS))
        m.d.sync += resetting.eq(0)
        with m.If(full_write & self.is_addressed(reg.RESET)):
            m.d.sync += [resetting.eq(1), fault.eq(0)]
        with m.If(full_write & self.is_addressed(reg.IRQ_ENABLE)):
            m.d.sync += irq_mask.eq(Cat(self.write_data[event.span] for event in reg.EVENTS))
        with m.If(self.aborted | self.write & error.any()):
            m.d.sync += fault.eq(1)
        with m.If(~fault | self.write & self.is_addressed(reg.RESET)):
            m.d.sync += cause.eq(Mux(self.aborted, Cause.CUT_SHORT, Mux(self.write, error, 0)))
        with m.If(self.write):
            m.d.sync += self.write_error.eq(error.any())
        with m.If(self.read):
            m.d.sync += self.read_error.eq(~self.is_addressed(*registers))
        if interface.has_settings:
            settings = self.core.settings
            m.d.sync += settings.valid.eq(full_write & is_setting & can_accept & ~sender.started)
            m.d.sync += settings.payload.value.eq(self.write_data)
            with m.If(full_write & self.is_addressed(reg.SET_ADDRESS)):
                m.d.sync += settings.payload.address.eq(self.write_data)

        running = ~self.core_reset
        events = {reg.ROOM: can_accept, reg.HAS_VALUE: receiver.present & running, reg.FAULT: fault}
        events[reg.DONE] = receiver.done & running
        m.d.sync += self.irq.eq((Cat(events[event] for event in reg.EVENTS) & irq_mask).any())
        answer = {reg.BEST: receiver.best, reg.STATUS: receiver.status, reg.WORDS: sender.word_count}
        value = _pack_word({reg.PIECE: receiver.piece, reg.LAST: receiver.last, reg.PRESENT: Const(1)})
        contents = reg.get_identity_words(self.identity) | {
            reg.TABLES: getattr(self.core, "tables_id", 0),
            reg.STATE: _pack_word(answer | events | {reg.CAUSE: cause}),
            reg.VALUE: Mux(events[reg.HAS_VALUE], value, 0),
            reg.IRQ_ENABLE: _pack_word({event: irq_mask[bit] for bit, event in enumerate(reg.EVENTS)}),
        }
        with m.If(self.read), m.Switch(self.index):
            for register, content in contents.items():
                with m.Case(register.word_index):
                    m.d.sync += self.read_data.eq(content)
            with m.Default():
                m.d.sync += self.read_data.eq(0)
        return m

    def is_addressed(self, *registers: Register) -> Value:
        return self.index.matches(*(register.word_index for register in registers))


def _pack_word(fields: Mapping[Bits, Value]) -> Value:
    bits: list[Value] = [Const(0, 1)] * WORD_BITS
    for field, value in fields.items():
        bits[field.low : field.low + len(value)] = list(value)
    return Cat(bits)


class _Sender(Elaboratable):
    """Assembles words into a beat for the core. `length_ok` is high if `last` is legal for this word."""

    def __init__(self, interface: Interface, observations: stream.Interface) -> None:
        self.interface, self.observations = interface, observations
        self.write = Signal()
        self.word = Signal(WORD_BITS)
        self.last = Signal()
        self.length_ok = Signal()
        self.started = Signal()
        self.word_count = Signal(reg.WORDS.width)

    def elaborate(self, platform: object) -> Module:
        m, description, beats = Module(), self.interface.observations, self.observations
        words_per_beat = count_beat_words(description)
        buffer = Signal(get_packed_width(description), reset_less=True)
        ends_beat = Signal(init=words_per_beat == 1)
        low_words, high_word = buffer[: (words_per_beat - 1) * WORD_BITS], buffer[(words_per_beat - 1) * WORD_BITS :]
        m.d.comb += unpack_payload(description, beats.payload, buffer)
        m.d.comb += self.length_ok.eq(ends_beat | ~self.last if self.interface.takes_beats else ends_beat == self.last)
        with m.If(beats.ready):
            m.d.sync += beats.valid.eq(0)
        with m.If(self.write):
            m.d.sync += [high_word.eq(self.word), beats.valid.eq(ends_beat), self.started.eq(~self.last)]
            m.d.sync += self.word_count.eq(self.word_count + 1)
            if self.interface.takes_beats:
                m.d.sync += beats.payload.last.eq(self.last)
            if words_per_beat > 1:
                count = Signal(range(words_per_beat))
                m.d.sync += [count.eq(Mux(ends_beat, 0, count + 1)), ends_beat.eq(count == words_per_beat - 2)]
                with m.If(~ends_beat):
                    m.d.sync += low_words.eq(Cat(low_words[WORD_BITS:], self.word))
        return m


class _Receiver(Elaboratable):
    """Consumes an answer's beats: immediately, or with `keep_values`, piece by piece as the values are read."""

    def __init__(self, interface: Interface, results: stream.Interface) -> None:
        self.interface, self.results = interface, results
        self.clear_done = Signal()
        self.expect = Signal()
        self.keep_values = Signal()
        self.consume = Signal()
        self.pending = Signal()
        self.done = Signal()
        self.best = Signal.like(results.payload.best, name="best")
        self.status = Signal(reg.STATUS.width)
        self.present = Signal()
        self.last = Signal(reset_less=True)
        self.piece = Signal(min(interface.value_width, reg.PIECE.width), reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m, interface, results, beat = Module(), self.interface, self.results, self.results.payload
        offsets = range(0, interface.value_width, reg.PIECE.width)
        pieces = [value[low : low + reg.PIECE.width] for value in beat["values"] for low in offsets]
        last_beat_pieces = (interface.value_count - (interface.beats - 1) * interface.values_per_beat) * len(offsets)
        piece_index = Signal(range(max(2, len(pieces))))
        ends_beat = Signal(reset_less=True)
        keeping_values = Signal()
        consumed = self.consume & self.present

        with m.Switch(piece_index):
            for index, piece in enumerate(pieces):
                with m.Case(index) if index < len(pieces) - 1 else m.Default():
                    m.d.sync += self.piece.eq(piece)
        ends_answer = beat.last & (piece_index == last_beat_pieces - 1)
        m.d.sync += [self.last.eq(ends_answer), ends_beat.eq(ends_answer | (piece_index == len(pieces) - 1))]
        m.d.sync += self.present.eq(results.valid & ~results.ready & ~consumed)
        with m.If(consumed):
            m.d.sync += piece_index.eq(Mux(ends_beat, 0, piece_index + 1))
        m.d.sync += results.ready.eq(~keeping_values | consumed & ends_beat)

        with m.If(results.valid & results.ready & beat.last):
            m.d.sync += [self.best.eq(beat.best), self.status.eq(beat.status), self.done.eq(1), self.pending.eq(0)]
        with m.If(self.clear_done):
            m.d.sync += self.done.eq(0)
        with m.If(self.expect):
            m.d.sync += [self.pending.eq(1), keeping_values.eq(self.keep_values), results.ready.eq(~self.keep_values)]
        return m
