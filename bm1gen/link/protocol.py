"""The wire protocol, defined once for both the gateware and the host. See docs/protocol.md."""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC

from bm1gen.blocks.core import make_layout
from bm1gen.blocks.interface import SETTINGS, Interface
from bm1gen.blocks.spec import Answers, Inputs

VERSION = 1

FLAG, ESCAPE, ESCAPE_XOR = 0x7E, 0x7D, 0x20
CRC = CRC32_ISO_HDLC  # zlib's
CRC_BYTES = 4
HEADER = struct.Struct("<BH")  # command, tag
REPLY = 0x80  # set in a reply's command, so that an echoing port is never mistaken for a board
TAGS = 1 << 16

SLOTS = 2  # requests that a board buffers
HISTORY = 256  # a stateful core can resend its last `HISTORY - 1` answers
HISTORY_BEATS = 512  # for multi-beat answers: it keeps the values of as many as fit here, and at least the last


class Command(IntEnum):
    IDENTIFY = 1
    BEST = 2
    POSTERIOR = 3
    RESTART = 4
    SET = 5
    UPLOAD = 6


class Identity(NamedTuple):
    version: int
    slot_bytes: int  # the longest request, with its header and CRC
    design: bytes
    # A board with a reloadable core adds these.
    tables_id: int = 0
    writes: int = 0  # the number of settings written, modulo `TAGS`

    def pack(self) -> bytes:
        return _IDENTITY.pack(self.version, self.slot_bytes.bit_length() - 1, self.design)

    @staticmethod
    def unpack(payload: bytes) -> Identity:
        """The version comes first, so that it is readable whatever later versions append."""
        payload = payload.ljust(_IDENTITY.size + _TABLES.size, b"\0")
        version, slot_bits, design = _IDENTITY.unpack_from(payload)
        return Identity(version, 1 << slot_bits, design, *_TABLES.unpack_from(payload, _IDENTITY.size))


_IDENTITY, _TABLES = struct.Struct("<BB8s"), struct.Struct("<IH")


def count_bytes(bits: int) -> int:
    return -(-bits // 8)


SETTING_BYTES, _VALUE_OFFSET = count_bytes(SETTINGS.width), SETTINGS.get_offset("value")


def pack_setting(address: int, value: int) -> bytes:
    return (address | value << _VALUE_OFFSET).to_bytes(SETTING_BYTES, "little")


class WireFormat:
    """The layout of a core's observations and answers in a frame. All are little-endian, padded to bytes."""

    def __init__(self, interface: Interface) -> None:
        self.interface, results = interface, interface.results
        self.values = results.get_field("values")
        self.summary = make_layout([results.get_field("status"), results.get_field("best")])
        self.cycle_width = interface.max_latency_cycles.bit_length()
        self.observation_bytes = count_bytes(interface.observations.width)
        self.beat_bytes = count_bytes(self.values.width)
        self.summary_bytes = count_bytes(self.summary.size)
        self.cycle_bytes = count_bytes(self.cycle_width)

    @property
    def posterior_history(self) -> int:
        """How many of its latest answers a stateful core can resend with their values."""
        return max(1, min(HISTORY, HISTORY_BEATS >> (self.interface.beats - 1).bit_length()))

    @property
    def counts_records(self) -> bool:
        """Whether a request's tag is its first record's position, which the board checks, from a `RESTART` on."""
        return self.interface.keeps_state or self.interface.takes_beats

    def get_slot_bytes(self, buffer_bytes: int) -> int:
        """Return the size of a slot in a buffer of `buffer_bytes`, enlarged if one record needs more."""
        required = HEADER.size + max(self.observation_bytes, SETTING_BYTES) + CRC_BYTES
        return max(buffer_bytes // SLOTS, 1 << (required - 1).bit_length())

    def count_answer_bytes(self, command: Command) -> int:
        if command == Command.BEST:
            return self.summary_bytes
        return self.interface.beats * self.beat_bytes + self.summary_bytes + self.cycle_bytes

    def encode_observations(self, inputs: Inputs) -> bytes:
        """Return the concatenated records of `inputs`."""
        if self.interface.takes_beats:
            beats = self.interface.pack_beats(inputs.codes, inputs.restart).astype("<i8")
            return beats[:, None].view(np.uint8)[:, : self.observation_bytes].tobytes()
        payloads = self.interface.pack(inputs.codes, inputs.restart)
        return b"".join(payload.to_bytes(self.observation_bytes, "little") for payload in payloads)

    def find_last_records(self, records: bytes) -> np.ndarray:
        """Return a mask of the records that end an observation, and so get an answer."""
        rows = np.frombuffer(records, np.uint8).reshape(-1, self.observation_bytes)
        if not self.interface.takes_beats:
            return np.ones(len(rows), dtype=bool)
        return _extract_field(rows, self.interface.observations.get_offset("last"), 1).astype(bool)

    def decode_answers(self, command: Command, payload: bytes) -> Answers:
        """Decode concatenated answers. Replies to `BEST` have no values, and zero cycles."""
        rows = np.frombuffer(payload, np.uint8).reshape(-1, self.count_answer_bytes(command))
        split = 0 if command == Command.BEST else self.interface.beats * self.beat_bytes
        summary = {name: _extract_field(rows[:, split:], field.offset, field.width) for name, field in self.summary}
        values, cycles = np.zeros((len(rows), 0), np.int64), np.zeros(len(rows), np.int64)
        if command == Command.POSTERIOR:
            values = self._decode_values(rows[:, :split])
            cycles = _extract_field(rows[:, -self.cycle_bytes :], 0, 8 * self.cycle_bytes)
        return Answers(values, summary["best"], summary["status"].astype(np.uint8), cycles)

    def _decode_values(self, rows: np.ndarray) -> np.ndarray:
        core, width = self.interface, self.interface.value_width
        beats = rows.reshape(len(rows), core.beats, self.beat_bytes)
        lanes = [_extract_field(beats, lane * width, width) for lane in range(core.values_per_beat)]
        values = np.stack(lanes, axis=-1).reshape(len(rows), core.beats * len(lanes))[:, : core.value_count]
        if core.signed:
            values -= values >> (width - 1) << width
        return values


def _extract_field(octets: np.ndarray, offset: int, width: int) -> np.ndarray:
    """Return `width` bits from bit `offset` of the little-endian integers along the last axis."""
    total = octets[..., offset // 8].astype(np.int64) >> offset % 8
    for index in range(offset // 8 + 1, count_bytes(offset + width)):
        total |= octets[..., index].astype(np.int64) << 8 * index - offset
    return total & (1 << width) - 1


class Frame(NamedTuple):
    command: int
    tag: int
    payload: bytes = b""

    def is_reply_to(self, request: Frame) -> bool:
        return (self.command, self.tag) == (request.command | REPLY, request.tag)

    def encode(self) -> bytes:
        body = HEADER.pack(self.command, self.tag) + self.payload
        body += zlib.crc32(body).to_bytes(CRC_BYTES, "little")
        for raw, escaped in _ESCAPES:
            body = body.replace(raw, escaped)
        return bytes([FLAG]) + body + bytes([FLAG])


_ESCAPES = [(bytes([byte]), bytes([ESCAPE, byte ^ ESCAPE_XOR])) for byte in (ESCAPE, FLAG)]


class FrameDecoder:
    """Splits a byte stream into frames, buffering no more than a frame of `max_payload_bytes` needs."""

    def __init__(self, max_payload_bytes: int) -> None:
        self._limit = 2 * (HEADER.size + max_payload_bytes + CRC_BYTES) + 1
        self._buffer = b""

    def feed(self, received: bytes) -> list[Frame | None]:
        """Return the frames that `received` completes, with None for each corrupted one."""
        *closed, partial_frame = (self._buffer + received).split(bytes([FLAG]))
        self._buffer = partial_frame[: self._limit]
        return [self._decode(body) for body in closed if body]

    def is_receiving(self, request: Frame) -> bool:
        """Return whether the incoming frame is the reply to `request`, and is within the size limit."""
        header = _unescape(self._buffer[: 2 * HEADER.size])
        return len(self._buffer) < self._limit and header.startswith(HEADER.pack(request.command | REPLY, request.tag))

    def _decode(self, escaped: bytes) -> Frame | None:
        frame = _unescape(escaped)
        body, crc = frame[:-CRC_BYTES], int.from_bytes(frame[-CRC_BYTES:], "little")
        if len(escaped) >= self._limit or len(body) < HEADER.size or zlib.crc32(body) != crc:
            return None
        command, tag = HEADER.unpack_from(body)
        return Frame(command, tag, body[HEADER.size :])


def _unescape(body: bytes) -> bytes:
    for raw, escaped in reversed(_ESCAPES):
        body = body.replace(escaped, raw)
    return body
