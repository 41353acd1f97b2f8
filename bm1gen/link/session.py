"""Reliable requests and replies over a port that may corrupt, drop or duplicate frames."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from bm1gen.errors import Bm1genError
from bm1gen.link.protocol import (
    CRC_BYTES,
    HEADER,
    HISTORY,
    REPLY,
    SETTING_BYTES,
    SLOTS,
    TAGS,
    VERSION,
    Command,
    Frame,
    FrameDecoder,
    Identity,
    WireFormat,
    pack_setting,
)

_REPLY_BYTES = 2048  # a corrupted reply is requested again in full, so keep it short where answers allow
_MAX_FAILURES = 50  # consecutive
_MAX_UPLOAD_ATTEMPTS = 3  # an attempt fails only if the board is reset
_MAX_PROBE_DELAY = 64  # in empty reads


class LinkError(Bm1genError):
    """The board cannot be reached, has stopped answering, or holds another design."""


class PortError(LinkError):
    """The serial port cannot be found or opened."""


class DesignMismatchError(LinkError):
    """The board answers, but holds another design."""


class TablesMismatchError(LinkError):
    """The board has this design's hardware, but not its tables."""


class LinkTimeoutError(LinkError):
    """The timeout has expired."""


class ByteChannel(Protocol):
    """The subset of `serial.Serial` that a session uses. A read times out after tens of milliseconds."""

    @property
    def in_waiting(self) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def write(self, data: bytes, /) -> int | None: ...


class Session:
    """Keeps the board's slots full, and after any error resynchronizes before it retries.

    The board replies in order, so the reply to a probe (a new `IDENTIFY`) proves that no older reply will arrive.
    """

    def __init__(self, port: ByteChannel, wire: WireFormat, board_hash: bytes, timeout: float) -> None:
        self.port, self.wire, self.board_hash, self.timeout = port, wire, board_hash, timeout
        self.tables_id: int | None = None  # what the board must hold; None for any tables
        self.retries = 0
        self._decoder = FrameDecoder(max(_REPLY_BYTES, wire.count_answer_bytes(Command.POSTERIOR)))
        self._frames: deque[Frame | None] = deque()
        self._tag = secrets.randbelow(TAGS)  # differs from the tags of late replies to an earlier host
        self._position = 0  # the tag of the next observation
        self._probe_delay = 2  # empty reads before a probe; it grows for a slow board
        self.identity = Identity(VERSION, 0, b"")  # from the latest probe
        self._reset_deadline()

    def open(self) -> None:
        """Resynchronize, and check that the board holds this design."""
        self._reset_deadline()
        self._await_reply(None, 0)

    def restart(self, settings: Sequence[int]) -> None:
        """Reset a core whose records are counted, and write its settings."""
        self._position = self.send_command(Command.RESTART, b"")
        records = [pack_setting(address, value) for address, value in enumerate(settings)]
        max_records = self._count_frame_records(SETTING_BYTES)
        for start in range(0, len(records), max_records):
            self.send_command(Command.SET, b"".join(records[start : start + max_records]))

    def upload(self, writes: Sequence[tuple[int, int]], tables_id: int, on_progress: Callable[[int], object]) -> None:
        """Send `writes` until the board reports `tables_id`. `on_progress` receives each count of accepted writes."""
        records = b"".join(pack_setting(*write) for write in writes)
        self.tables_id = None
        try:
            self.open()
            for _ in range(_MAX_UPLOAD_ATTEMPTS):
                self._write_once(records, on_progress)
                self.open()
                if self.identity.tables_id == tables_id:
                    return
        finally:
            self.tables_id = tables_id
        raise LinkError(f"the board did not verify the upload in {_MAX_UPLOAD_ATTEMPTS} tries; flash it again")

    def _write_once(self, records: bytes, on_progress: Callable[[int], object]) -> None:
        """The board accepts only the next write in sequence; after a loss, a probe reports which that is."""
        first = self.identity.writes
        total = len(records) // SETTING_BYTES
        sent = done = 0
        pending: deque[Frame] = deque()
        while done < total:
            while len(pending) < SLOTS and sent < total:
                end = min(total, sent + max(1, self._count_frame_records(SETTING_BYTES) >> self._failures))
                payload = records[sent * SETTING_BYTES : end * SETTING_BYTES]
                pending.append(Frame(Command.UPLOAD, (first + sent) % TAGS, payload))
                self.port.write(pending[-1].encode())
                sent = end
            request = pending.popleft()
            accepted = len(request.payload) // SETTING_BYTES
            if self._await_reply(request, 0) is None:
                self._record_failure()
                pending.clear()
                accepted = (self.identity.writes - first - done) % TAGS
                if done + accepted > sent:  # the board was reset
                    return
                sent = done + accepted
            if accepted:
                done += accepted
                on_progress(accepted)
                self._reset_deadline()

    def stream_answers(self, command: Command, observations: bytes) -> Iterator[bytes]:
        """Yield the answers to the concatenated `observations` in order, one frame's payload at a time."""
        size, answer_size = self.wire.observation_bytes, self.wire.count_answer_bytes(command)
        max_records = self._count_frame_records(size)
        max_answers = max(1, _REPLY_BYTES // answer_size)
        slots = SLOTS
        if self.wire.interface.keeps_state:  # keep no more answers outstanding than the board can resend
            history = min(HISTORY - 1, self.wire.posterior_history if command == Command.POSTERIOR else HISTORY)
            slots = min(SLOTS, history)
            max_records = min(max_records, history // slots)
        answers_before = np.r_[0, self.wire.find_last_records(observations).cumsum()]  # indexed by record
        total, sent, done = len(observations) // size, 0, 0
        pending: deque[Frame] = deque()
        while done < total:
            while len(pending) < slots and sent < total:
                reply_limit = int(answers_before.searchsorted(answers_before[sent] + max_answers, "right")) - 1 - sent
                count = max(1, min(max_records, reply_limit) >> self._failures)  # shorter frames survive a noisy line
                tag = (self._position + sent - done) % TAGS
                pending.append(Frame(command, tag, observations[sent * size : (sent + count) * size]))
                self.port.write(pending[-1].encode())
                sent += count
            request = pending.popleft()
            count = len(request.payload) // size
            payload = self._await_reply(request, int(answers_before[done + count] - answers_before[done]) * answer_size)
            if payload is None:
                self._record_failure()
                pending.clear()
                if self.wire.counts_records and not self.wire.interface.keeps_state:
                    # The core may hold part of an observation, so that observation is resent from its start.
                    done, failures = int(answers_before.searchsorted(answers_before[done])), self._failures
                    self.restart(())
                    self._failures = failures
                sent = done
            else:
                done, self._position = done + count, (self._position + count) % TAGS
                yield payload
                self._reset_deadline(0 if payload or self.wire.interface.keeps_state else self._failures)

    def send_command(self, command: Command, payload: bytes) -> int:
        """Send an idempotent request until it is acknowledged, and return its tag."""
        request = self._send(command, payload)
        while self._await_reply(request, 0) is None:
            self._record_failure()
            request = self._send(command, payload)
        self._reset_deadline()
        return request.tag

    def _send(self, command: Command, payload: bytes = b"") -> Frame:
        self._tag = (self._tag + 1) % TAGS
        request = Frame(command, self._tag, payload)
        self.port.write(request.encode())
        return request

    def _await_reply(self, request: Frame | None, size: int) -> bytes | None:
        """Return the `size`-byte reply to `request`, or None once a probe shows that it was lost."""
        probe = None if request else self._send(Command.IDENTIFY)
        timeout_count = 0
        while True:
            for frame in self._read_until_idle(request):
                if request and frame and frame.is_reply_to(request) and len(frame.payload) == size:
                    if timeout_count:
                        self._increase_probe_delay()
                    return frame.payload
                if probe and frame and frame.is_reply_to(probe):
                    self._check_identity(Identity.unpack(frame.payload))
                    return None
                if frame and frame.command == Command.IDENTIFY | REPLY:
                    if probe and 0 < (probe.tag - frame.tag) % TAGS <= timeout_count:
                        self._increase_probe_delay()  # an earlier probe was answered late
                elif not probe:
                    probe = self._send(Command.IDENTIFY)
            probe = self._send(Command.IDENTIFY)
            timeout_count += 1

    def _read_until_idle(self, request: Frame | None) -> Iterator[Frame | None]:
        empty_reads = 0
        while self._frames or empty_reads < self._probe_delay:
            if self._frames:
                yield self._frames.popleft()
                continue
            if time.monotonic() > self._deadline:
                raise LinkTimeoutError(f"the board gave no answer for {self.timeout:g} s")
            received = self.port.read(max(1, self.port.in_waiting))
            self._frames.extend(self._decoder.feed(received))
            empty_reads = 0 if received else empty_reads + 1
            if received and request and self._decoder.is_receiving(request):
                self._deadline = time.monotonic() + self.timeout

    def _count_frame_records(self, record_bytes: int) -> int:
        return (self.identity.slot_bytes - HEADER.size - CRC_BYTES) // record_bytes

    def _increase_probe_delay(self) -> None:
        self._probe_delay = min(2 * self._probe_delay, _MAX_PROBE_DELAY)

    def _reset_deadline(self, failures: int = 0) -> None:
        self._deadline, self._failures = time.monotonic() + self.timeout, failures

    def _record_failure(self) -> None:
        self.retries += 1
        self._failures += 1
        if self._failures >= _MAX_FAILURES:
            raise LinkError(
                f"{_MAX_FAILURES} tries in a row brought no good answer; "
                "the board may have been reset, or the cable may not carry this baud rate"
            )

    def _check_identity(self, identity: Identity) -> None:
        if identity.version != VERSION:
            raise LinkError(
                f"the board speaks version {identity.version} of the protocol and this bm1gen version {VERSION}; "
                "run `bm1gen flash` again"
            )
        if identity.design != self.board_hash:
            raise DesignMismatchError(
                f"the board holds another design ({identity.design.hex()}, not {self.board_hash.hex()}); "
                "give the model and the options that `bm1gen flash` had, or flash this design"
            )
        if self.tables_id not in (None, identity.tables_id):
            description = "an unfinished upload"
            if identity.tables_id:
                description = f"other tables ({identity.tables_id:08x}, not {self.tables_id:08x})"
            raise TablesMismatchError(
                f"the board has this design's hardware, but {description}; "
                "run `bm1gen upload`, or connect with upload=True"
            )
        self.identity = identity
