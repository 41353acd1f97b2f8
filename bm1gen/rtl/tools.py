"""Finding and running external programs."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from bm1gen.errors import ToolError

_PACKAGES = {"iverilog": "iverilog", "vvp": "iverilog", "verilator": "verilator make g++"}
_PACKAGES |= {"icebox_vlog": "fpga-icestorm fpga-icestorm-chipdb"}


def find_tool(name: str) -> str:
    if (path := shutil.which(name)) is None:
        packages = _PACKAGES.get(name, name)
        raise ToolError(f"{name} is not on PATH; on Debian or Ubuntu, run: sudo apt install {packages}")
    return path


def check_address_space(output: str) -> None:
    """Explain the failure of a WebAssembly tool, such as Yosys, under a limit on virtual memory."""
    if "mmap failed to reserve" in output:
        raise ToolError(
            "Yosys and nextpnr reserve over 4 GB of address space, though they use far less memory, and that was "
            "refused; lift the limit with `ulimit -v unlimited`, or run them where there is none"
        )


def stream_tool_output(
    command: Sequence[str | Path], on_line: Callable[[str], object], directory: Path | None = None
) -> tuple[int, list[str]]:
    """Return the exit status and output lines of `command`, passing each line to `on_line` as it arrives."""
    with Popen(command, cwd=directory, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, errors="replace") as process:
        lines = []
        try:
            for line in process.stdout or ():
                lines.append(line.rstrip())
                on_line(line)
        except BaseException:
            process.kill()
            raise
    return process.returncode, lines


def run_tool(command: Sequence[str | Path], directory: Path | None = None, stdin: str | None = None) -> str:
    """Return the standard output of `command`. On failure, raise ToolError with the last lines of its output."""
    result = subprocess.run(command, cwd=directory, input=stdin or "", capture_output=True, text=True, check=False)
    if result.returncode:
        check_address_space(result.stderr)
        tail = "\n".join((result.stdout + result.stderr).splitlines()[-15:])
        raise ToolError(f"{Path(command[0]).name} failed with status {result.returncode}:\n{tail}")
    return result.stdout
