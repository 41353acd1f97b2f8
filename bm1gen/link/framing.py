"""Framing in gateware: flags, escapes and the CRC, between UART bytes and a token stream."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.link.protocol import CRC, CRC_BYTES, ESCAPE, ESCAPE_XOR, FLAG, HEADER, SLOTS

# A frame is the bytes of its header and payload, then one token with `end` set.
TOKENS = stream.Signature(data.StructLayout({"byte": 8, "end": 1}))


def _add_crc(m: Module) -> tuple[Any, Signal]:
    """Return a CRC unit and its clear signal. A reset is smaller than the unit's own `start` input."""
    crc = CRC(data_width=8).create()
    clear = Signal()
    m.submodules.crc = ResetInserter(clear)(crc)
    return crc, clear


class FrameChecker(wiring.Component):
    """Removes escapes and validates each frame at its closing flag. Any flag returns it to its reset state.

    `write` marks a frame's bytes, each at offset `length`. `accept` marks the flag that closes a valid frame: one with
    a correct CRC, a header and at most `slot_bytes` bytes, none of which arrived while `full`.
    """

    bytes: stream.Interface
    full: Signal
    byte: Signal
    write: Signal
    length: Signal
    accept: Signal

    def __init__(self, slot_bytes: int) -> None:
        ports = {"bytes": In(stream.Signature(8, always_ready=True)), "full": In(1), "byte": Out(8), "write": Out(1)}
        super().__init__(ports | {"length": Out(range(slot_bytes + 1)), "accept": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        crc, clear = _add_crc(m)
        escaped = Signal()
        corrupted = Signal()
        received = self.bytes.payload
        m.d.comb += self.byte.eq(received ^ Mux(escaped, ESCAPE_XOR, 0))
        m.d.comb += [crc.data.eq(self.byte), crc.valid.eq(self.write)]
        with m.If(self.bytes.valid):
            m.d.sync += escaped.eq(received == ESCAPE)
            with m.If(received == FLAG):
                is_complete = ~corrupted & ~escaped & (self.length >= HEADER.size + CRC_BYTES)
                m.d.comb += [self.accept.eq(is_complete & crc.match_detected), clear.eq(1)]
                m.d.sync += [self.length.eq(0), corrupted.eq(0)]
            with m.Elif(self.full | self.length[-1]):
                m.d.sync += corrupted.eq(1)
            with m.Elif(received != ESCAPE):
                m.d.comb += self.write.eq(1)
                m.d.sync += self.length.eq(self.length + 1)
        return m


class FrameReceiver(wiring.Component):
    """Buffers each frame until its CRC is checked, then emits it. Frames are dropped while all slots are occupied."""

    bytes: stream.Interface
    tokens: stream.Interface
    busy: Signal

    def __init__(self, slot_bytes: int) -> None:
        self._slot_bytes = slot_bytes
        super().__init__({"bytes": In(stream.Signature(8, always_ready=True)), "tokens": Out(TOKENS), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.checker = checker = FrameChecker(self._slot_bytes)
        m.submodules.slots = slots = memory.Memory(shape=8, depth=SLOTS * self._slot_bytes, init=[])
        write = slots.write_port()
        read = slots.read_port()
        wiring.connect(m, wiring.flipped(self.bytes), checker.bytes)

        occupied = Signal(SLOTS)
        lengths = Array(Signal(range(self._slot_bytes), name=f"length{slot}") for slot in range(SLOTS))
        write_slot = Signal(range(SLOTS))
        read_slot = Signal(range(SLOTS))
        offset = Signal(range(self._slot_bytes))

        m.d.comb += [checker.full.eq(occupied.bit_select(write_slot, 1)), self.busy.eq(occupied.any())]
        m.d.comb += [write.addr.eq(Cat(checker.length[:-1], write_slot)), write.data.eq(checker.byte)]
        m.d.comb += write.en.eq(checker.write)
        with m.If(checker.accept):
            m.d.sync += [lengths[write_slot].eq(checker.length - CRC_BYTES), write_slot.eq(write_slot + 1)]
            m.d.sync += occupied.bit_select(write_slot, 1).eq(1)

        # It never reads during a write, so synthesis needs no collision logic.
        m.d.comb += [read.addr.eq(Cat(offset, read_slot)), read.en.eq(~write.en)]
        m.d.comb += self.tokens.payload.byte.eq(read.data)
        with m.If(~self.tokens.valid):
            m.d.sync += self.tokens.valid.eq(occupied.bit_select(read_slot, 1) & read.en)
            m.d.sync += self.tokens.payload.end.eq(offset == lengths[read_slot])
        with m.Elif(self.tokens.ready):
            m.d.sync += [self.tokens.valid.eq(0), offset.eq(offset + 1)]
            with m.If(self.tokens.payload.end):
                m.d.sync += [occupied.bit_select(read_slot, 1).eq(0), read_slot.eq(read_slot + 1), offset.eq(0)]
        return m


class FrameSender(wiring.Component):
    """Sends a frame as its tokens arrive, so a reply of any length needs no buffer."""

    tokens: stream.Interface
    bytes: stream.Interface

    def __init__(self) -> None:
        super().__init__({"tokens": In(TOKENS), "bytes": Out(stream.Signature(8))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        crc, clear = _add_crc(m)
        byte = Signal(8)
        is_flag = Signal()
        escaped = Signal()
        crc_index = Signal(range(CRC_BYTES))
        token, out = self.tokens, self.bytes

        escaping = ~is_flag & ~escaped & ((byte == FLAG) | (byte == ESCAPE))
        m.d.comb += out.payload.eq(Mux(escaping, ESCAPE, byte ^ Mux(escaped, ESCAPE_XOR, 0)))
        with m.If(out.valid & out.ready):
            m.d.sync += [out.valid.eq(escaping), escaped.eq(escaping)]

        def send(value: Value | int, flag: bool = False) -> None:
            m.d.sync += [byte.eq(value), is_flag.eq(flag), out.valid.eq(1)]

        m.d.comb += crc.data.eq(byte)
        m.d.sync += crc.valid.eq(0)
        with m.FSM():
            with m.State("open"), m.If(~out.valid & token.valid):
                m.d.comb += clear.eq(1)
                send(FLAG, flag=True)
                m.next = "body"
            with m.State("body"), m.If(~out.valid & token.valid):
                with m.If(token.payload.end):
                    m.next = "crc"
                with m.Else():
                    send(token.payload.byte)
                    m.d.sync += crc.valid.eq(1)
                    m.d.comb += token.ready.eq(1)
            with m.State("crc"), m.If(~out.valid):
                send(crc.crc.word_select(crc_index, 8))
                m.d.sync += crc_index.eq(crc_index + 1)
                with m.If(crc_index == CRC_BYTES - 1):
                    m.next = "close"
            with m.State("close"), m.If(~out.valid):
                send(FLAG, flag=True)
                m.d.comb += token.ready.eq(1)
                m.next = "open"
        return m
