"""Finding and opening a board's serial port."""

import errno
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import serial
from serial.tools import list_ports

from bm1gen.errors import format_list
from bm1gen.link.session import PortError

READ_SECONDS = 0.02

# FTDI's vendor ID, which the Tang boards' bridges also use, and its multi-channel chips.
FTDI, _MULTI_CHANNEL_PRODUCTS = 0x0403, (0x6010, 0x6011)


class UsbPort(NamedTuple):
    device: str
    usb_id: tuple[int, int]  # vendor and product
    serial: str | None  # of the USB device, which its channels share
    address: tuple[int, int] | None  # bus and device, on Linux
    is_programmer: bool  # the first channel of a multi-channel bridge

    def is_named(self, name: str) -> bool:
        """Also matches a symlink, such as those in /dev/serial, and the `tty.` alias of a macOS `cu.` device."""
        names = (name, os.path.realpath(name), name.replace("/tty.", "/cu."), name.upper().removeprefix("\\\\.\\"))
        return self.device in names


def list_usb_ports() -> list[UsbPort]:
    return sorted(_parse_port(port) for port in list_ports.comports() if port.vid is not None)


def _parse_port(port: Any) -> UsbPort:
    """Each operating system identifies a bridge's channels differently."""
    serial_number, channel, address = port.serial_number, None, None
    is_multi_channel = port.vid == FTDI and port.pid in _MULTI_CHANNEL_PRODUCTS
    if interface := re.search(r":\w+\.(\d+)$", port.location or ""):  # Linux
        channel = interface[1]
    elif port.device.startswith("/dev/cu."):  # macOS ends the name with a digit, or with FTDI's own driver a letter
        channel = port.device[-1]
    elif port.device.startswith("COM") and port.vid == FTDI and serial_number:
        # On Windows, FTDI's driver appends a letter to the serial number, or generates one if there is none.
        has_channel_letter = serial_number[-1] in "ABCD"
        serial_number, channel = (serial_number[:-1], serial_number[-1]) if has_channel_letter else (None, None)
    if sysfs_directory := getattr(port, "usb_device_path", None):
        address = int(Path(sysfs_directory, "busnum").read_text()), int(Path(sysfs_directory, "devnum").read_text())
    is_programmer = is_multi_channel and channel in ("0", "A")
    return UsbPort(port.device, (port.vid, port.pid), serial_number, address, is_programmer)


def find_port(on_board: Callable[[UsbPort], bool] = lambda port: True) -> str:
    """Return the only port that matches a board's USB bridge. No data is sent to any port."""
    ports = list_usb_ports()
    candidates = [port.device for port in ports if port.usb_id[0] == FTDI and not port.is_programmer and on_board(port)]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise PortError(f"several ports could be the board's ({format_list(candidates)}); name one with --port")
    raise PortError(
        "no board's serial port was found; plug the board in, or name its port with --port"
        + (f" (other USB ports: {format_list(port.device for port in ports)})" if ports else "")
    )


def open_port(name: str, write_timeout: float) -> serial.Serial:
    try:
        port = serial.Serial(name, timeout=READ_SECONDS, write_timeout=write_timeout, exclusive=True)
    except serial.SerialException as error:
        advice = {
            errno.ENOENT: "there is no such port",
            errno.EACCES: "permission denied; add yourself to its group (often dialout) and log in again",
            errno.EAGAIN: "another program is using it",
            errno.EBUSY: "another program is using it",
        }
        raise PortError(f"cannot open {name}: {advice.get(error.errno or 0, error)}") from None
    # An FTDI bridge delays a short reply by 16 ms unless in low-latency mode, which only Linux can set.
    with suppress(AttributeError, NotImplementedError, ValueError):
        port.set_low_latency_mode(True)
    return port
