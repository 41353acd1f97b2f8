"""A board as an Amaranth platform, and the top level that connects the link to its pins."""

from importlib import import_module
from typing import Any

from amaranth import vendor
from amaranth.build import Attrs, Clock, Pins, Resource, Subsignal
from amaranth.build.res import ResourceError
from amaranth.hdl import ClockDomain, ClockSignal, DomainRenamer, Elaboratable, Module, ResetSignal, Signal
from amaranth.lib import io
from amaranth.lib.cdc import ResetSynchronizer

from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError
from bm1gen.fpga.board import Board, Chip
from bm1gen.link.gateware import Link
from bm1gen.link.uart import compute_bit_period

# Each family's platform class, and its attributes for a 3.3 V pin.
_VENDORS: dict[str, tuple[type, Attrs]] = {
    "ice40": (vendor.SiliconBluePlatform, Attrs(IO_STANDARD="SB_LVCMOS")),
    "ecp5": (vendor.LatticePlatform, Attrs(IO_TYPE="LVCMOS33")),
    "gowin": (vendor.GowinPlatform, Attrs(IO_TYPE="LVCMOS33")),
    "xilinx": (vendor.XilinxPlatform, Attrs(IOSTANDARD="LVCMOS33")),
    "intel": (vendor.AlteraPlatform, Attrs(io_standard="3.3-V LVCMOS")),
}


def create_platform(board: Board) -> Any:
    base, attrs = _VENDORS[board.family]
    if board.chip:
        platform = _create_custom_platform(base, board.chip, attrs)
    else:
        module, name = str(board.platform).split(".")
        try:
            platform = getattr(import_module(f"amaranth_boards.{module}"), name)()
        except ImportError, AttributeError:
            raise InputError(f"amaranth-boards has no platform {board.platform}") from None
        if not isinstance(platform, base):
            raise InputError(f"{board.platform} is not of the {board.family} family")
    if board.uart.rx is not None:
        rx, tx = Pins(str(board.uart.rx), dir="i"), Pins(str(board.uart.tx), dir="o")
        platform.add_resources([Resource("link", 0, Subsignal("rx", rx), Subsignal("tx", tx), attrs)])
    elif ("uart", 0) not in platform.resources:
        raise InputError("this board has no UART of its own; give `rx` and `tx` pins under [uart]")
    platform.add_resources(Resource("hold", n, Pins(pin, dir="o"), attrs) for n, pin in enumerate(board.hold))
    return platform


def _create_custom_platform(base: type, chip: Chip, attrs: Attrs) -> Any:
    clock = Resource("clk", 0, Pins(str(chip.clock_pin), dir="i"), Clock(chip.clock_mhz * 1e6), attrs)
    leds = [Resource("led", number, Pins(str(pin), dir="o"), attrs) for number, pin in enumerate(chip.leds)]
    names = {"device": chip.device, "package": chip.package, "speed": chip.speed or ""}
    if base is vendor.GowinPlatform:
        names = {"family": chip.device, "part": chip.package}
    fields = {"default_clk": "clk", "resources": [clock, *leds], "connectors": []}
    return type("CustomPlatform", (base,), names | fields)()


def get_uart_name(board: Board) -> str:
    return "uart" if board.uart.rx is None else "link"


def check_pins(board: Board) -> None:
    """Request the clock, UART and constant pins on a scratch platform, to detect conflicts before elaboration."""
    platform = create_platform(board)
    for name in (platform.default_clk, platform.default_rst, get_uart_name(board)):
        if name is not None:
            platform.request(name, 0, dir="-")
    for number in range(len(board.hold)):
        platform.request("hold", number, dir="-")


def get_clock_hz(board: Board) -> float:
    """Return the clock frequency of the core and the link."""
    return create_platform(board).default_clk_frequency / (2 if board.halve_clock else 1)


class Top(Elaboratable):
    """The first LED blinks about once a second. The second is on while requests are served."""

    def __init__(self, spec: Spec, board: Board) -> None:
        self._board, self._clock_hz = board, get_clock_hz(board)
        period = compute_bit_period(self._clock_hz, board.uart.baud)
        self._link = Link(spec.gateware(), spec.board_hash, period, board.family_traits.buffer_bytes)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.link = link = self._link
        uart = platform.request(get_uart_name(self._board), 0, dir="-")
        m.submodules.rx = rx = io.Buffer(io.Direction.Input, uart.rx)
        m.submodules.tx = tx = io.Buffer(io.Direction.Output, uart.tx)
        m.d.comb += [link.rx.eq(rx.i), tx.o.eq(link.tx)]
        for number, level in enumerate(self._board.hold.values()):
            m.submodules += [buffer := io.Buffer(io.Direction.Output, platform.request("hold", number, dir="-"))]
            m.d.comb += buffer.o.eq(level)

        ticks = Signal(int(self._clock_hz).bit_length(), reset_less=True)
        active = Signal()
        m.d.sync += [ticks.eq(ticks + 1), active.eq(link.busy | active & ~ticks[:-4].all())]
        for port, level in zip(_request_leds(platform), (ticks[-1], active), strict=False):
            m.submodules += [led := io.Buffer(io.Direction.Output, port)]
            m.d.comb += led.o.eq(level)
        return self._halve_clock(m, platform) if self._board.halve_clock else m

    def _halve_clock(self, inner: Module, platform: Any) -> Module:
        m = Module()
        m.domains.half = ClockDomain()
        clock = Signal(reset_less=True)
        m.d.sync += clock.eq(~clock)
        m.d.comb += ClockSignal("half").eq(clock)
        platform.add_clock_constraint(clock, self._clock_hz)
        m.submodules.reset = ResetSynchronizer(ResetSignal(allow_reset_less=True), domain="half")
        m.submodules.inner = DomainRenamer("half")(inner)
        return m


def _request_leds(platform: Any) -> list[Any]:
    """Return up to two LED ports, skipping any whose pin is assigned to the UART or to `hold`."""
    ports = []
    for name, number in platform.resources:
        if name in ("led", "rgb_led") and len(ports) < 2:
            try:
                port = platform.request(name, number, dir="-")
            except ResourceError:
                continue
            ports.append(port.g if name == "rgb_led" else port)
    return ports
