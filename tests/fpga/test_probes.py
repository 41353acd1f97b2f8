"""Selection of the programmer, serial port and baud rate, on fake USB buses."""

import termios
from types import SimpleNamespace

import pytest
from serial.tools import list_ports

from bm1gen.errors import Bm1genError
from bm1gen.fpga.board import BOARD_DIRECTORY, list_board_names, load_board
from bm1gen.fpga.probes import choose_probe
from bm1gen.link.ports import find_port
from bm1gen.link.rates import find_rate
from bm1gen.link.session import LinkError, LinkTimeoutError, PortError

LOADER_LISTS = {
    "--list-boards": "board name  cable_name\necpix5   ecpix5-debug\nice40_generic  ft2232\nulx3s  ft231X  Undefined\n"
    "de0nano  usb-blaster  ep4ce2217\ntangprimer20k  ft2232\narty_a7_35t  digilent",
    "--list-cables": "cable name  vid:pid\necpix5-debug  0x0403:6010\nft2232  0x0403:6010\nft231X  0x0403:6015\n"
    "ft4232  0x0403:6011\nusb-blaster  0x09fb:6001\ndigilent  0x0403:6010",
}
BREAKER = "001 010    0x0403:0x6010 FTDI2232        1BitSquared  ib12AB               iCEBreaker V1.0e"
TANG = "001 012    0x0403:0x6010 FTDI2232        SIPEED       FactoryAIOT Pro      JTAG Debugger"
STICK = "001 013    0x0403:0x6010 FTDI2232        Lattice      none                 Lattice FTUSB Interface Cable"
ARTY = "001 014    0x0403:0x6010 FTDI2232        Digilent     210319B0C665         Digilent USB Device"
GENERIC = "001 015    0x0403:0x6010 FTDI2232        FTDI         none                 Dual RS232-HS"
ULX3S = "002 003    0x0403:0x6015 ft231X          FER-RADIONA-EMARD K00123          ULX3S FPGA 85K"
R03 = "003 004    0x0403:0x6011 ft4232          FTDI         none                 Quad RS232-HS"
BLASTER = "001 020    0x09fb:0x6001 usb-blaster     Altera                            USB-Blaster"
ACCESS_DENIED = "Error: can't open device with vid:vid = 0x0403:0x{}. Error code -3 Access denied"


@pytest.fixture
def add_port(monkeypatch, tmp_path):
    """Return a function that adds a fake pyserial port."""
    ports = []
    monkeypatch.setattr(list_ports, "comports", lambda: ports)

    def add(device, serial=None, location=None, address=None, pid=0x6010, vid=0x0403):
        ports.append(SimpleNamespace(device=device, vid=vid, pid=pid, serial_number=serial, location=location))
        if address:
            directory = ports[-1].usb_device_path = tmp_path / str(len(ports))
            directory.mkdir()
            for name, number in zip(("busnum", "devnum"), address, strict=True):
                (directory / name).write_text(f"{number}\n")
        return device

    return add


def get_loader_options(board, port, *scan):
    board = load_board(board)
    return choose_probe(
        board, board.programmer, port, (LOADER_LISTS | {"--scan-usb": "\n".join(scan)}).__getitem__
    ).options


@pytest.mark.parametrize(
    "board, port, address",
    [
        ("icestick", ("/dev/ttyUSB3", None, "1-4:1.1", (1, 13)), "1:13"),
        ("icebreaker", ("/dev/cu.usbserial-ib12AB1", "ib12AB", "1-2"), "1:10"),
        ("tangprimer20k", ("/dev/cu.usbserial-1101", "FactoryAIOT Pro", "1-1"), "1:12"),
        ("icebreaker", ("COM7", "IB12ABB"), "1:10"),
    ],
)
def test_port_selects_its_programmer(add_port, board, port, address):
    assert get_loader_options(board, add_port(*port), TANG, BREAKER, STICK, ULX3S) == ["--busdev-num", address]


def test_port_symlink_is_resolved(add_port, tmp_path):
    (tmp_path / "by-id").symlink_to(add_port(str(tmp_path / "ttyUSB1"), None, "1-4:1.1", (1, 10)))
    assert get_loader_options("icebreaker", str(tmp_path / "by-id"), TANG, BREAKER) == ["--busdev-num", "1:10"]


def test_without_port_other_usb_ids_are_ignored(add_port):
    assert get_loader_options("ulx3s-85f", None, TANG, BREAKER, ULX3S, ACCESS_DENIED.format(6010)) == [
        "--busdev-num",
        "2:3",
    ]
    assert get_loader_options("icebreaker", None, BREAKER.replace("001", "000")) == []  # alone on bus 0


def test_both_ecpix5_revisions_are_supported(add_port):
    assert get_loader_options("ecpix5-85f", None, R03) == ["-c", "ft4232", "--busdev-num", "3:4"]
    assert get_loader_options("ecpix5-45f", None, GENERIC) == ["--busdev-num", "1:15"]


def test_separate_uart_adapter_does_not_select_programmer(add_port, tmp_path):
    adapter = add_port("/dev/ttyUSB0", "0001", "1-3", (1, 5), vid=0x10C4, pid=0xEA60)
    assert get_loader_options("de0-nano", adapter) == get_loader_options("de0-nano", adapter, BLASTER, TANG) == []
    (tmp_path / "my.toml").write_text('base = "icebreaker"\nuart = {rx = 4, tx = 2}')
    assert get_loader_options(tmp_path / "my.toml", adapter, BREAKER) == ["--busdev-num", "1:10"]


@pytest.mark.parametrize(
    "board, port, scan, message",
    [
        ("icebreaker", None, [TANG, BREAKER], "several boards.*SIPEED.*iCEBreaker.*--port"),
        ("icebreaker", ("/dev/cu.usbserial-141", None, "1-4"), [TANG, STICK], "several boards"),
        ("icebreaker", ("COM4", "5"), [TANG, STICK], "several boards"),
        ("icebreaker", ("COM4", "IB12ABB"), [TANG], "none of the programmers"),
        ("icebreaker", ("COM4", "IB12ABB"), [row.replace("001", "000") for row in (TANG, BREAKER)], "cannot be told"),
        ("icebreaker", ("/dev/ttyUSB0", "K00123", "2-1", (2, 3), 0x6015), [TANG, ULX3S], "another kind"),
        ("icebreaker", None, [ULX3S], "no board was found"),
        ("icebreaker", None, [TANG, ACCESS_DENIED.format(6010)], "udev.*interface 0"),
        ("ulx3s-85f", None, [ACCESS_DENIED.format(6015)], "do not give this board the WinUSB"),
        ("ecpix5-85f", None, [R03, TANG], "several boards"),
        ("de0-nano", None, [BLASTER, BLASTER.replace("020", "021")], "several boards"),
        ("tangnano9k", None, [TANG], "does not know the board"),
    ],
)
def test_ambiguous_or_missing_programmer_is_rejected(add_port, board, port, scan, message):
    with pytest.raises(Bm1genError, match=message):
        get_loader_options(board, port and add_port(*port), *scan)


@pytest.mark.parametrize(
    "board, matching_device",
    [("icebreaker", BREAKER), ("hx8k", STICK), ("tangprimer20k", TANG), ("arty-a7-35t", ARTY), ("ecpix5-85f", GENERIC)],
)
def test_other_board_usb_strings_are_rejected(add_port, board, matching_device):
    for device in BREAKER, STICK, TANG, ARTY, GENERIC:
        address = int(device.split()[1])
        for port in None, add_port(f"/dev/ttyUSB{address}", None, "1-4:1.1", (1, address)):
            if device in (matching_device, GENERIC):
                assert get_loader_options(board, port, device) == ["--busdev-num", f"1:{address}"]
            else:
                with pytest.raises(Bm1genError, match=f"{device.split()[4]}.*not {board}, so nothing was written"):
                    get_loader_options(board, port, device)


def test_board_file_matches_by_family_or_usb_name(add_port, tmp_path):
    path = tmp_path / "my.toml"
    path.write_text((BOARD_DIRECTORY / "icebreaker.toml").read_text().replace('usb_name = "iCEBreaker"', ""))
    assert get_loader_options(path, None, STICK) == ["--busdev-num", "1:13"]
    with pytest.raises(Bm1genError, match="match tangnano9k.*usb_name"):
        get_loader_options(path, None, TANG)
    path.write_text('base = "icebreaker"\nprogrammer.usb_name = "sipeed"')
    assert get_loader_options(path, None, TANG) == ["--busdev-num", "1:12"]


def test_unknown_port_is_rejected(add_port, tmp_path):
    with pytest.raises(Bm1genError, match="there is no port"):
        get_loader_options("icebreaker", str(tmp_path / "ttyUBS1"), BREAKER)


@pytest.mark.parametrize(
    "programmer, uart",
    [
        (("/dev/ttyUSB1", None, "1-2.3:1.0"), ("/dev/ttyUSB0", None, "1-2.3:1.1")),
        (("/dev/cu.usbserial-ib12AB0", "ib12AB", "20-2"), ("/dev/cu.usbserial-ib12AB1", "ib12AB", "20-2")),
        (("/dev/cu.usbserial-14200", None, "20-2"), ("/dev/cu.usbserial-14201", None, "20-2")),
        (("/dev/cu.usbserial-FT1A", "FT1", "20-2"), ("/dev/cu.usbserial-FT1B", "FT1", "20-2")),
        (("COM9", "IB12ABA"), ("COM10", "IB12ABB")),
    ],
    ids=["linux", "macos", "macos with no serial number", "macos with FTDI's driver", "windows"],
)
def test_second_channel_is_uart(add_port, programmer, uart):
    add_port(*programmer)
    with pytest.raises(PortError, match="no board's serial port"):
        find_port()
    assert add_port(*uart) == find_port()


@pytest.mark.parametrize("port", [("COM3", "K00123A"), ("/dev/cu.usbserial-K00120", "K00120", "20-1")])
def test_single_channel_bridge_port_is_uart(add_port, port):
    assert add_port(*port, pid=0x6015) == find_port()


class FakePort:
    """A port that supports rates up to `max_baud`, and also its session with a board at `board_baud`."""

    name, timeout = "PORT", 0.05

    def __init__(self, board_baud, max_baud=12e6, error=OSError):
        self.board_baud, self.max_baud, self.error, self.rate = board_baud, max_baud, error, None

    def _set_baudrate(self, rate):
        if rate > self.max_baud:
            raise self.error(22, "Invalid argument")
        self.rate = rate

    baudrate = property(fset=_set_baudrate)

    def open(self):
        if self.rate != self.board_baud:
            raise LinkTimeoutError


@pytest.mark.parametrize("board_baud", [1_000_000, 3_000_000, 4_000_000, 6_000_000, 12_000_000])
def test_released_baud_rates_are_detected(board_baud):
    find_rate(port := FakePort(board_baud), port, None)
    assert port.rate == board_baud


@pytest.mark.parametrize("error", [OSError, ValueError, termios.error])
def test_error_names_unsupported_baud_rates(error):
    find_rate(port := FakePort(115_200, 3e6, error), port, None)
    with pytest.raises(LinkError, match="PORT or its driver refuses 6,000,000 baud"):
        find_rate(port := FakePort(6e6, 3e6, error), port, 6_000_000)
    with pytest.raises(LinkTimeoutError, match=r"refuses 4,000,000 or 6,000,000 or 12,000,000\..*`bm1gen flash` again"):
        find_rate(port := FakePort(6e6, 3e6, error), port, None)


def test_boards_use_portable_baud_rates():
    for board in map(load_board, list_board_names()):
        assert board.uart.baud == (921_600 if board.family == "intel" else 3_000_000)
