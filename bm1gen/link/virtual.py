"""A virtual board: the real gateware in a simulator, behind a pseudo-terminal."""

import os
import select
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

from bm1gen.blocks.spec import Spec
from bm1gen.errors import ToolError
from bm1gen.link.gateware import Link, check_linkable
from bm1gen.link.line import Line
from bm1gen.link.pins import PIN_DRIVER, make_amaranth_pins, open_program_pins
from bm1gen.report import log_info
from bm1gen.rtl.backends import build_with_verilator
from bm1gen.rtl.verilog import generate_verilog

# As on an iCEBreaker, which has the fewest clocks per bit to simulate.
PERIOD, BUFFER_BYTES = Fraction(3), 512


@contextmanager
def simulated_line(spec: Spec, backend: str | None = None, period: Fraction = PERIOD) -> Iterator[Line]:
    """`backend` is "verilator" or "amaranth"; by default Verilator, where it is installed."""
    check_linkable(spec.interface)
    link = Link(spec.gateware(), spec.board_hash, period, BUFFER_BYTES)
    if backend is None and not shutil.which("verilator"):
        log_info("Verilator is not installed, so this uses Amaranth's simulator, which is far slower")
        backend = "amaranth"
    if backend == "amaranth":
        yield Line(make_amaranth_pins(link), float(period))
    else:
        with open_program_pins([_build_verilator_binary(link)]) as pins:
            yield Line(pins, float(period))


def _build_verilator_binary(link: Link) -> Path:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "board.v").write_text(generate_verilog(link, "board"))
        Path(directory, "driver.v").write_text(PIN_DRIVER)
        return build_with_verilator(Path(directory), ["driver.v", "board.v"], "pin_driver", ["--binary"])


def serve(line: Line, announce: Callable[[str], None], stop: Callable[[], bool] = lambda: False) -> None:
    """Connect `line` to a new pseudo-terminal until `stop()` or an interrupt. `announce` receives its name."""
    if not hasattr(os, "openpty"):
        raise ToolError("a virtual board needs pseudo-terminals, which Windows lacks; use WSL")
    import tty

    with ExitStack() as cleanup:
        # The host's end stays open here too, so that hosts can reconnect.
        board_end, host_end = os.openpty()
        cleanup.callback(os.close, board_end)
        cleanup.callback(os.close, host_end)
        tty.setraw(host_end)
        os.set_blocking(board_end, False)
        announce(os.ttyname(host_end))
        while not stop():
            if select.select([board_end], [], [], 0.1 if line.idle else 0)[0]:
                line.write(os.read(board_end, 4096))
            if not line.idle:
                with suppress(BlockingIOError):  # as on a wire, bytes that no host reads are lost
                    os.write(board_end, line.step())
