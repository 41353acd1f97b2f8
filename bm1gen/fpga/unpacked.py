"""Simulation of a packed iCE40 bitstream, by converting it back to Verilog."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError
from bm1gen.fpga.board import Board
from bm1gen.fpga.build import build
from bm1gen.fpga.plan import TOP
from bm1gen.fpga.platform import create_platform, get_uart_name
from bm1gen.fpga.toolchain import find_yosys_file, resolve_command
from bm1gen.link.line import Line
from bm1gen.link.pins import PIN_DRIVER, open_program_pins
from bm1gen.report import log_info
from bm1gen.rtl.tools import find_tool, run_tool

# The activity LED stays on for about 80 ms, so it cannot serve as `busy`.
_WRAPPER = """
module board (input clk, rst, rx, output tx, busy);
  chip chip (.{clock}(clk), .{uart}_0__rx__io(rx), .{uart}_0__tx__io(tx));
  assign busy = 1;
endmodule
"""
_POWER_ON_SECONDS = 20e-6  # Amaranth holds an iCE40 in reset for 15 µs


def remove_dsp_blocks(board: Board) -> Board:
    """Return `board` without DSP blocks, which `icebox_vlog` cannot convert to Verilog."""
    if board.family != "ice40":
        raise InputError(f"only an iCE40's bitstream can be simulated, and {board.name} has none")
    for tool in ("icebox_vlog", "iverilog"):
        find_tool(tool)
    return replace(board, capacity=replace(board.capacity, multipliers=0))


@contextmanager
def open_bitstream_line(spec: Spec, board: Board) -> Iterator[Line]:
    """Build for `board`, with any multipliers in logic, and yield a line to its UART pins in Icarus Verilog."""
    report = build(spec, TOP, remove_dsp_blocks(board), None)
    assert report.bitstream and report.logs
    platform = create_platform(board)
    log_info("unpacking the bitstream")
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        shutil.copyfile(report.bitstream, directory / "chip.bin")
        run_tool([*resolve_command("iceunpack"), "chip.bin", "chip.asc"], directory)
        pin_options = ["-p", report.logs / f"{TOP}.pcf", "-d", platform.package.lower()]
        verilog = run_tool([find_tool("icebox_vlog"), "-s", "-S", *pin_options, "chip.asc"], directory)
        wrapper = _WRAPPER.format(clock=f"{platform.default_clk}_0__io", uart=get_uart_name(board))
        (directory / "chip.v").write_text(verilog + wrapper + PIN_DRIVER)
        cells = find_yosys_file("ice40/cells_sim.v", "ice40")
        flags = ["-g2005", "-DNO_ICE40_DEFAULT_ASSIGNMENTS", "-s", "pin_driver"]
        run_tool([find_tool("iverilog"), *flags, "-o", "program", "chip.v", cells], directory)
        with open_program_pins([find_tool("vvp"), "-n", directory / "program"]) as pins:
            pins(b"1" * round(platform.default_clk_frequency * _POWER_ON_SECONDS))
            yield Line(pins, platform.default_clk_frequency / board.uart.baud)
