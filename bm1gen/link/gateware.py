"""A core behind a UART: all of a board's gateware except its pins, clock and LEDs."""

from fractions import Fraction

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import Core
from bm1gen.blocks.interface import Interface
from bm1gen.blocks.resources import Resources, Rom
from bm1gen.errors import InputError
from bm1gen.link.framing import FrameReceiver, FrameSender
from bm1gen.link.protocol import SLOTS, VERSION, Identity, WireFormat
from bm1gen.link.responder import OrderedResponder, Responder
from bm1gen.link.stateful_responder import StatefulResponder, get_history_shapes
from bm1gen.link.uart import UartReceiver, UartTransmitter


def check_linkable(interface: Interface) -> None:
    if interface.random_width:
        raise InputError(
            "a core with an external random source has inputs that a board has no pins for; "
            "choose another --rng, or wire the Verilog from `generate` into your own design"
        )


class Link(wiring.Component):
    """Serves a `core` that passes `check_linkable`, and reports `board_hash` to the host.

    `period` is in clocks per bit. `busy` is high from a request's closing flag to its reply's stop bit.
    """

    rx: Signal
    tx: Signal
    busy: Signal

    def __init__(self, core: Core, board_hash: bytes, period: Fraction, buffer_bytes: int) -> None:
        self._period, self._slot_bytes = period, WireFormat(core.interface).get_slot_bytes(buffer_bytes)
        stateless = OrderedResponder if core.interface.takes_beats else Responder
        responder_class = StatefulResponder if core.interface.keeps_state else stateless
        self._responder = responder_class(core, Identity(VERSION, self._slot_bytes, board_hash))
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.uart_in = uart_in = UartReceiver(self._period)
        m.submodules.frames_in = frames_in = FrameReceiver(self._slot_bytes)
        m.submodules.responder = responder = self._responder
        m.submodules.frames_out = frames_out = FrameSender()
        m.submodules.uart_out = uart_out = UartTransmitter(self._period)
        wiring.connect(m, uart_in.bytes, frames_in.bytes)
        wiring.connect(m, frames_in.tokens, responder.requests)
        wiring.connect(m, responder.replies, frames_out.tokens)
        wiring.connect(m, frames_out.bytes, uart_out.bytes)
        m.d.comb += [uart_in.rx.eq(self.rx), self.tx.eq(uart_out.tx)]
        m.d.sync += self.busy.eq(frames_in.busy | frames_out.bytes.valid | uart_out.busy)
        return m


def estimate_link_resources(interface: Interface, buffer_bytes: int) -> Resources:
    """Return the resources that the link and the LEDs add to a core. Constants are fitted to synthesis results."""
    wire = WireFormat(interface)
    memories = [Rom(8, SLOTS * wire.get_slot_bytes(buffer_bytes))]
    luts = 540 + 6 * wire.beat_bytes + 3 * wire.cycle_width
    flip_flops = 250 + 8 * wire.observation_bytes + 48 * interface.has_settings
    if interface.reloadable:
        luts, flip_flops = luts + 70, flip_flops + 16
    if interface.keeps_state:
        memories += get_history_shapes(wire)
        luts, flip_flops = luts + 120, flip_flops + 70
    elif interface.takes_beats:
        luts, flip_flops = luts + 60, flip_flops + 35
    return Resources(luts, flip_flops, tuple(memories))
