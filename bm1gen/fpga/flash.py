"""Programming a board with openFPGALoader, and self-testing it against the simulator."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from bm1gen.blocks.predictor import Predictor
from bm1gen.errors import InputError, ToolError
from bm1gen.fpga.board import Board, Programmer
from bm1gen.fpga.probes import NO_ACCESS_MESSAGE, NOT_FOUND_MESSAGE, Probe, ProbeSelection, choose_probe
from bm1gen.link.host import Connection
from bm1gen.link.ports import FTDI, find_port
from bm1gen.link.session import LinkError, PortError
from bm1gen.rtl.tools import stream_tool_output

LOADER = "openFPGALoader"
_RECONNECT_TIMEOUT_SECONDS = 3

_ADVICE_BY_PATTERN = {
    r"device: -4|usb_open\(\) failed|LIBUSB_ERROR_ACCESS|[Pp]ermission denied": NO_ACCESS_MESSAGE,
    r"device: -5|unable to claim usb device": "another program is using the board's programmer; close it",
    r"device: -3|device not found": NOT_FOUND_MESSAGE,
}
# openFPGALoader's iCE40 code always exits with 0, and its error text differs between versions.
_FAILURE_PATTERN = re.compile(r"\bfail(s|ed)?\b|^error\b", re.IGNORECASE | re.MULTILINE)
_ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")


def get_programmer(board: Board) -> Programmer:
    if board.programmer is None:
        raise InputError(
            f"board {board.name} has no [programmer] table; add one, or use `bm1gen build` and your own tool"
        )
    return board.programmer


def get_target_memory(board: Board, persist: bool) -> str:
    programmer = get_programmer(board)
    if programmer.sram and not persist:
        return "SRAM"
    if not programmer.flash:
        raise InputError(f"{LOADER} cannot write the flash of {board.name}; leave out --persist")
    return "flash"


def describe_flash(board: Board, memory: str, persist: bool, dry_run: bool) -> str:
    effect = "the design lasts until power-off" if memory == "SRAM" else "this replaces what is stored there"
    reason = f", as {LOADER} cannot load this board's SRAM" if memory == "flash" and not persist else ""
    note = f"\nnote: {note}" if (note := get_programmer(board).note) else ""
    return f"{'would write' if dry_run else 'writing'} to the {memory} of {board.name}{reason}; {effect}{note}"


def find_probe(board: Board, port: str | None) -> ProbeSelection:
    return choose_probe(board, get_programmer(board), port, lambda option: _run_loader([option], lambda line: None)[1])


def build_loader_command(board: Board, memory: str, bitstream: Path, options: Sequence[str] = ()) -> list[str]:
    # If the flash ignores a write, an iCE40 boots its old design, which only a readback detects.
    write_options = ["-m" if memory == "SRAM" else "-f"]
    if memory != "SRAM" and board.family == "ice40":
        write_options.append("--verify")
    # An absolute path cannot be parsed as an option.
    return [LOADER, "-b", get_programmer(board).board, *options, *write_options, str(bitstream.absolute())]


def program(command: list[str]) -> None:
    """Run the openFPGALoader `command`, and forward its output to standard error."""
    status, output = _run_loader(command[1:], sys.stderr.write)
    output = output.replace(command[-1], "")  # the file's path may match a pattern
    if status or _FAILURE_PATTERN.search(output):
        matches = (advice for pattern, advice in _ADVICE_BY_PATTERN.items() if re.search(pattern, output))
        raise ToolError(f"{LOADER} could not program the board: {next(matches, 'its output is above')}")


def _run_loader(arguments: Sequence[str], on_line: Callable[[str], object]) -> tuple[int, str]:
    if not (path := shutil.which(LOADER)):
        raise ToolError(
            f"{LOADER}, which programs the board, is not on PATH; install it with `sudo apt install openfpgaloader` "
            "or `brew install openfpgaloader`"
        )
    status, lines = stream_tool_output([path, *arguments], on_line)
    return status, _ANSI_COLOR.sub("", "\n".join(lines))


def _reconnect(design: Predictor, board: Board, port: str | None, probe: Probe | None) -> Connection:
    """Open the serial port, retrying because it disappears briefly when its USB bridge is also the programmer."""
    deadline = time.monotonic() + _RECONNECT_TIMEOUT_SECONDS
    while True:
        try:
            if port is None and probe and probe.usb_id[0] == FTDI and board.uart.rx is None:
                return Connection.open(design, find_port(probe.owns_port), board.uart.baud)
            return Connection.open(design, port, board.uart.baud)
        except LinkError as error:
            if not isinstance(error, PortError) or time.monotonic() > deadline:
                raise LinkError(f"the board was programmed, but the self-test cannot run: {error}") from None
        time.sleep(0.25)


def run_self_test(design: Predictor, board: Board, port: str | None, probe: Probe | None = None) -> int:
    """Compare the board with the simulator on samples from the model, and return the sample count."""
    count = int(np.clip((1 << 16) // design.spec.value_count, 4, 64))
    X, _ = design.model.sample(count, seed=0)
    with _reconnect(design, board, port, probe) as connection:
        expected, actual = design.run(X).answers, connection.run(X).answers
    for field, expected_rows, actual_rows in zip(expected._fields, expected, actual, strict=True):
        if mismatches := np.count_nonzero((expected_rows != actual_rows).reshape(count, -1).any(axis=1)):
            raise LinkError(
                f"the self-test failed: board and simulator differ in {field} on {mismatches} of {count} observations"
            )
    return count
