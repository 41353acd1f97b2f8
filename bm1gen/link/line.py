"""The host side of a simulated UART: converts bytes to levels on `rx`, and levels on `tx` to bytes."""

from collections.abc import Callable

import numpy as np

# Takes `rx` for each clock as "0" or "1", and returns for each clock the digit `tx + 2 * busy`.
Pins = Callable[[bytes], bytes]

_TX = bytes.maketrans(b"0123", b"\0\1\0\1")
_MIN_STEP_BYTES, _MAX_STEP_BYTES = 16, 96


class Line:
    """A port whose time advances only inside `read`. A bit lasts `period` clocks, which may be fractional."""

    in_waiting = 0

    def __init__(self, pins: Pins, period: float) -> None:
        self.pins, self.period = pins, period
        self.clocks = 0
        self.idle = False
        self._to_send = b""  # levels
        self._undecoded = b""  # levels that are not yet decoded

    def write(self, data: bytes) -> int:
        bits = np.unpackbits(np.frombuffer(data, np.uint8)[:, None], axis=1, bitorder="little")
        bits = np.pad(bits, [(0, 0), (1, 1)], constant_values=[(0, 0), (0, 1)]).ravel()
        edges = np.ceil(np.arange(len(bits) + 1) * self.period).astype(np.int64)
        self._to_send += np.repeat(bits + ord("0"), np.diff(edges)).astype(np.uint8).tobytes()
        self.idle = False
        return len(data)

    def step(self) -> bytes:
        """Simulate a few byte times, or more if many bytes are queued, and return the bytes that the board sent."""
        min_clocks, max_clocks = (int(count * 10 * self.period) for count in (_MIN_STEP_BYTES, _MAX_STEP_BYTES))
        clocks = min(max(len(self._to_send) // 2, min_clocks), max_clocks)
        levels, self._to_send = self._to_send[:clocks], self._to_send[clocks:]
        outputs = self.pins(levels.ljust(clocks, b"1"))
        self.clocks += clocks
        self.idle = not levels and not outputs.strip(b"1")
        return self._decode(outputs.translate(_TX))

    def read(self, size: int = 1) -> bytes:
        """Return the next bytes to arrive, ignoring `size`; empty if the board is idle or sends none in 64 steps."""
        for _ in range(64):
            if (received := self.step()) or self.idle:
                return received
        return b""

    def _decode(self, levels: bytes) -> bytes:
        levels, received, position = self._undecoded + levels, bytearray(), 0
        sample_offsets = [int((bit + 1.5) * self.period) for bit in range(8)]
        stop = int(9.5 * self.period)
        while 0 <= (start := levels.find(0, position)) < len(levels) - stop:
            received.append(sum((levels[start + offset] & 1) << bit for bit, offset in enumerate(sample_offsets)))
            position = start + stop
        self._undecoded = levels[start:] if start >= 0 else b""
        return bytes(received)
