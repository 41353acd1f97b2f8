"""An 8N1 UART with a fractional number of clocks per bit."""

from fractions import Fraction

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from bm1gen.errors import InputError

_FRAME_BITS = 10


def compute_bit_period(clock_hz: float, baud: int) -> Fraction:
    """Return the simplest ratio within 0.2% of `clock_hz / baud`. It must tolerate a 2% error in the host's rate."""
    exact = Fraction(round(clock_hz), baud)
    ratios = (exact.limit_denominator(denominator) for denominator in range(1, 257))
    ratio = next((ratio for ratio in ratios if abs(ratio / exact - 1) <= 0.002), exact)
    if ratio < (3 if ratio.denominator == 1 else 5):
        raise InputError(
            f"{baud:,} baud is too fast for a clock of {clock_hz / 1e6:g} MHz: "
            "a bit must last 3 or 4 clocks exactly, or at least 5"
        )
    return ratio


def _add_baud_counter(m: Module, period: Fraction, first: Fraction, running: Value) -> Value:
    """Return a strobe that is high `floor(first + k * period)` clocks after `running` rises, for k = 0, 1, ..."""
    step, wrap = period.denominator, period.numerator
    start = int(first * step)
    remaining = Signal(range(wrap), init=start)
    tick = Signal()
    m.d.comb += tick.eq(running & (remaining < step))
    with m.If(~running):
        m.d.sync += remaining.eq(start)
    with m.Elif(tick):
        m.d.sync += remaining.eq(wrap - 1 if step == 1 else remaining + (wrap - step))
    with m.Else():
        m.d.sync += remaining.eq(remaining - step)
    return tick


class UartReceiver(wiring.Component):
    """Each byte is valid for one clock, from the middle of its stop bit. Framing errors are left to the CRC."""

    rx: Signal
    bytes: stream.Interface

    def __init__(self, period: Fraction) -> None:
        self._period = period
        super().__init__({"rx": In(1, init=1), "bytes": Out(stream.Signature(8, always_ready=True))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        level = Signal(init=1)
        previous_level = Signal(init=1)
        running = Signal()
        bit = Signal(range(_FRAME_BITS))
        m.submodules.synchronizer = FFSynchronizer(self.rx, level, init=1)
        # An edge is seen half a clock late on average, and `running` rises one clock after that.
        sample = _add_baud_counter(m, self._period, self._period / 2 - 1, running)
        m.d.sync += [previous_level.eq(level), self.bytes.valid.eq(0)]
        with m.If(~running):
            m.d.sync += [running.eq(previous_level & ~level), bit.eq(0)]
        with m.Elif(sample):
            m.d.sync += bit.eq(bit + 1)
            with m.If(bit == _FRAME_BITS - 1):
                m.d.sync += [running.eq(0), self.bytes.valid.eq(1)]
            with m.Else():
                m.d.sync += self.bytes.payload.eq(Cat(self.bytes.payload[1:], level))
            with m.If((bit == 0) & level):  # a glitch, not a start bit
                m.d.sync += running.eq(0)
        return m


class UartTransmitter(wiring.Component):
    """Bytes that are valid in time are sent back to back."""

    bytes: stream.Interface
    tx: Signal
    busy: Signal

    def __init__(self, period: Fraction) -> None:
        self._period = period
        super().__init__({"bytes": In(stream.Signature(8)), "tx": Out(1, init=1), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = Signal(8)
        remaining = Signal(range(_FRAME_BITS))
        bit_ends = _add_baud_counter(m, self._period, self._period - 1, self.busy)
        m.d.comb += self.bytes.ready.eq(~self.busy | bit_ends & (remaining == 0))
        with m.If(self.bytes.ready):
            m.d.sync += [self.busy.eq(self.bytes.valid), self.tx.eq(~self.bytes.valid)]
            m.d.sync += [bits.eq(self.bytes.payload), remaining.eq(_FRAME_BITS - 1)]
        with m.Elif(bit_ends):
            m.d.sync += [Cat(self.tx, bits).eq(Cat(bits, 1)), remaining.eq(remaining - 1)]
        return m
