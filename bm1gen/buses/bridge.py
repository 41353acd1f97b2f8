"""The base class of bus bridges: pins on one side, and a core's streams on the other."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import ClassVar

from amaranth.hdl import Module, Signal, Value
from amaranth.hdl._ast import Assign
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import Core, make_core_signature
from bm1gen.blocks.interface import CLOCK_PORTS, Interface, Port, Stream
from bm1gen.buses.registers import Register
from bm1gen.buses.words import count_beat_words, get_packed_fields

AXI_CLOCK = Port("aclk", True, 1, CLOCK_PORTS[0].meaning)
AXI_RESET = Port("aresetn", True, 1, "synchronous, active low; abandons any inference under way")


class Bridge(wiring.Component):
    """Has a member for each pin of `get_pins`. `core` connects to the core, which `core_reset` also resets."""

    title: ClassVar[str]
    testbench: ClassVar[str]  # the template
    rules: ClassVar[str]  # the protocol's rules for the bus master, as documentation text
    clock: ClassVar[Port] = CLOCK_PORTS[0]
    reset: ClassVar[Port] = CLOCK_PORTS[1]
    reset_active_low: ClassVar[bool] = False

    core: Core  # an interface object with a core's members
    core_reset: Signal

    def __init__(self, interface: Interface, identity: bytes) -> None:
        self.interface, self.identity = interface, identity
        pins = {pin.name: (In if pin.is_input else Out)(pin.width) for group in self.get_pins() for pin in group}
        super().__init__(pins | make_core_members(interface))

    def get_pins(self) -> list[Sequence[Port]]:
        """Return the pins in groups, without the clock and the reset."""
        raise NotImplementedError

    def get_pins_by_prefix(self, prefix: str) -> SimpleNamespace:
        """Return a namespace of the pins whose names start with `prefix`, with the prefix removed."""
        names = [name for name in self.signature.members if name.startswith(prefix)]
        return SimpleNamespace(**{name.removeprefix(prefix): getattr(self, name) for name in names})

    def get_registers(self) -> list[Register]:
        return []

    def count_words(self, stream: Stream) -> int:
        """Return the number of 32-bit words that carry one beat of `stream`, including padding."""
        return count_beat_words(stream)

    def elaborate(self, platform: object) -> Module:
        raise NotImplementedError


def make_core_members(interface: Interface) -> dict[str, wiring.Member]:
    """Return members for the core's streams and outputs. Its loose inputs connect directly to the wrapper's pins."""
    bypassed = {port.name for port in interface.sideband_ports if port.is_input}
    members = {name: member for name, member in make_core_signature(interface).members.items() if name not in bypassed}
    return {"core": In(wiring.Signature(members)), "core_reset": Out(1)}


def unpack_payload(stream: Stream, payload: data.View, bits: Value) -> list[Assign]:
    """Return the assignments that fill `payload` from the packed `bits` of a bus."""
    return [payload[field.name].eq(bits[field.span]) for field in get_packed_fields(stream)]
