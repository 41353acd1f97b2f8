"""Selection of the USB device to program. By default openFPGALoader uses the first with matching IDs."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from bm1gen.errors import InputError, ToolError, format_list
from bm1gen.fpga.board import Board, Programmer, list_board_names, load_board
from bm1gen.link.ports import FTDI, UsbPort, list_usb_ports

NOT_FOUND_MESSAGE = "no board was found; check its power, and that the USB cable carries data"
NO_ACCESS_MESSAGE = (
    "the board is there, but you may not open it. On Linux, copy 99-openfpgaloader.rules from openFPGALoader "
    "to /etc/udev/rules.d/, join the plugdev group, and plug the board in again"
)
_WINUSB_ADVICE = "; on Windows, give the WinUSB driver to the bridge's interface 0 and to no other"
_SINGLE_CHANNEL_ADVICE = (
    "; on Windows, do not give this board the WinUSB driver, which would remove its only serial port: "
    "load the file from `bm1gen build` with a tool that uses FTDI's driver, such as fujprog"
)
_SINGLE_CHANNEL_IDS = {(FTDI, 0x6001), (FTDI, 0x6015)}

_USB_ID_PATTERN = r"0x([0-9a-f]{4}):(?:0x)?([0-9a-f]{4})"
UsbId = tuple[int, int]


class Probe(NamedTuple):
    """A programmer, as openFPGALoader's scan lists it."""

    usb_id: UsbId
    address: tuple[int, int]  # bus and device
    description: str  # its type, manufacturer, serial number and product, any of which may contain spaces

    def __str__(self) -> str:
        return f"{self.description} (USB {self.address[0]}:{self.address[1]})"

    def owns_port(self, port: UsbPort) -> bool:
        if port.usb_id != self.usb_id:
            return False
        if port.address:
            return port.address == self.address
        # A port with no serial number may belong to any device with these IDs.
        return not port.serial or f" {port.serial} ".lower() in f" {self.description} ".lower()

    @property
    def is_addressable(self) -> bool:
        """openFPGALoader ignores the address of a non-FTDI cable, and some versions ignore any address on bus 0."""
        return self.usb_id[0] == FTDI and self.address[0] > 0


class ProbeSelection(NamedTuple):
    options: list[str]  # for openFPGALoader
    probe: Probe | None = None  # None if the scan cannot detect this type of cable


def choose_probe(board: Board, programmer: Programmer, port: str | None, query: Callable[[str], str]) -> ProbeSelection:
    """Return the only programmer that matches `board` and `port`. `query(option)` returns openFPGALoader's output."""
    cables, scan = _list_cables(programmer, query), query("--scan-usb")
    probes = [probe for probe in _parse_scan(scan) if probe.usb_id in cables]
    failed_ids = map(_parse_usb_id, re.findall(f"can't open.*?{_USB_ID_PATTERN}", scan))
    inaccessible_ids = [usb_id for usb_id in failed_ids if usb_id in cables]
    is_ftdi_bridge = any(vendor == FTDI for vendor, _ in cables)
    if not probes and not is_ftdi_bridge:
        return ProbeSelection([])
    # A UART on other pins, or beside a USB-Blaster, uses a separate adapter, which does not identify the board.
    usb_port = _find_usb_port(port)
    bridge_port = usb_port if is_ftdi_bridge and board.uart.rx is None else None
    if bridge_port and bridge_port.usb_id not in cables:
        raise InputError(f"{port} is on another kind of USB device than {board.name}'s; check --port and --board")
    matches = [probe for probe in probes if bridge_port is None or probe.owns_port(bridge_port)]
    port_identifies_device = bridge_port is not None and bool(bridge_port.address or bridge_port.serial)

    if inaccessible_ids and not (matches and port_identifies_device):
        advice = _SINGLE_CHANNEL_ADVICE if inaccessible_ids[0] in _SINGLE_CHANNEL_IDS else _WINUSB_ADVICE
        raise ToolError(NO_ACCESS_MESSAGE + advice)
    if not matches:
        raise ToolError(
            f"none of the programmers ({format_list(probes)}) is on {port}" if probes else NOT_FOUND_MESSAGE
        )
    if len(matches) > 1:
        advice = "unplug the others" if port else "name its serial port with --port, or unplug the others"
        raise InputError(f"several boards could be meant ({format_list(matches)}), so nothing was written; {advice}")
    (probe,) = matches
    _check_usb_strings(probe, board)
    if not probe.is_addressable and len(probes) + len(inaccessible_ids) > 1:
        raise InputError(f"openFPGALoader cannot be told to take {probe} rather than another; unplug the others")
    # openFPGALoader's iCE40 code ignores --device and --ftdi-serial.
    address = ["--busdev-num", "{}:{}".format(*probe.address)] if probe.is_addressable else []
    return ProbeSelection(cables[probe.usb_id] + address, probe)


def _check_usb_strings(probe: Probe, board: Board) -> None:
    """Reject a `probe` whose strings are those of another built-in board. Generic strings identify nothing."""
    matches = [other for other in map(load_board, list_board_names()) if _has_usb_name(probe, other)]
    if not matches or _has_usb_name(probe, board):
        return
    # A board file without `usb_name` may describe another product of the same vendor.
    if board.programmer and not board.programmer.usb_name and any(other.family == board.family for other in matches):
        return
    raise InputError(
        f"the USB strings of {probe} match {format_list(other.name for other in matches)}, not {board.name}, "
        "so nothing was written; check --board, or if this is the right device, set `usb_name` under [programmer] "
        "in a board file"
    )


def _has_usb_name(probe: Probe, board: Board) -> bool:
    usb_name = board.programmer.usb_name if board.programmer else None
    return usb_name is not None and usb_name.lower() in probe.description.lower()


def _list_cables(programmer: Programmer, query: Callable[[str], str]) -> dict[UsbId, list[str]]:
    """Return the openFPGALoader options for each USB ID that `programmer` may have."""
    cables = re.findall(rf"^(\S+) +{_USB_ID_PATTERN}", query("--list-cables"), re.MULTILINE)
    ids = {name: _parse_usb_id(digits) for name, *digits in cables}
    rows = [line.split() for line in query("--list-boards").splitlines()]
    row = next((row for row in rows if row[:1] == [programmer.board]), None)
    if row is None:
        raise ToolError(f"this openFPGALoader does not know the board {programmer.board}; install a newer one")
    others = {ids[name]: ["-c", name] for name in programmer.other_cables if name in ids}
    return others | {ids[name]: [] for name in row[1:2] if name in ids}


def _parse_scan(scan: str) -> list[Probe]:
    rows = re.findall(rf"^(\d+) +(\d+) +{_USB_ID_PATTERN} +(.*)", scan, re.MULTILINE)
    return [Probe(_parse_usb_id(ids), (int(bus), int(dev)), " ".join(text.split())) for bus, dev, *ids, text in rows]


def _parse_usb_id(digits: Sequence[str]) -> UsbId:
    return int(digits[0], 16), int(digits[1], 16)


def _find_usb_port(name: str | None) -> UsbPort | None:
    """Return the USB port called `name`; None if `name` is None or is not a USB port."""
    if name is None:
        return None
    usb_port = next((port for port in list_usb_ports() if port.is_named(name)), None)
    if usb_port is None and not Path(name).exists():
        raise InputError(f"there is no port {name}, so nothing was written")
    return usb_port
