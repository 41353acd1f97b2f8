"""Simulation backends, which run a core's gateware or Verilog on observations."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock

from bm1gen.blocks.spec import Answers, Inputs, Spec
from bm1gen.errors import ToolError, make_unknown_name_error
from bm1gen.files import compute_digest, get_cache_directory, replace_atomically
from bm1gen.report import create_progress_bar, log_info
from bm1gen.rtl.amaranth_backend import run_amaranth
from bm1gen.rtl.testbench import render_harness
from bm1gen.rtl.tools import find_tool, run_tool
from bm1gen.rtl.verilog import generate_core_verilog

_TOP = "bm1gen"
_MAX_CACHED_PROGRAMS = 32
BACKENDS = ("fast", "amaranth", "icarus", "verilator")


def build_with_verilator(directory: Path, sources: list[str], top: str, flags: list[str]) -> Path:
    """Return the cached program that Verilator builds from `sources` in `directory`."""
    options = ["-Wno-fatal", "-O3", "-j", "0", "--top-module", top, "-o", "program"]
    command = [find_tool("verilator"), *flags, *options, *sources]
    key_parts = [run_tool([command[0], "--version"]).encode(), repr(command).encode()]
    cache = get_cache_directory("verilator")
    program = cache / compute_digest(b"\0".join(key_parts + [(directory / source).read_bytes() for source in sources]))
    with FileLock(get_cache_directory("locks") / program.name):
        if not program.exists():
            log_info("building with Verilator; the program is kept for the next run")
            run_tool([*command, "-MAKEFLAGS", "OPT_FAST=-O2"], directory)
            with replace_atomically(program) as temporary_path:
                shutil.copy(directory / "obj_dir" / "program", temporary_path)
        program.touch()
    for stale in sorted(cache.glob("[0-9a-f]*"), key=lambda path: path.stat().st_mtime)[:-_MAX_CACHED_PROGRAMS]:
        stale.unlink(missing_ok=True)
    return program


def run_backend(spec: Spec, inputs: Inputs, backend: str, stalls: bool = False, vcd: Path | None = None) -> Answers:
    """With `stalls`, both streams pause at random; answers and their cycles must not change."""
    if backend not in BACKENDS:
        raise make_unknown_name_error("backend", backend, BACKENDS)
    if backend == "fast" or not len(inputs.codes):
        return spec.simulate(inputs)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        if backend == "amaranth":
            table = run_amaranth(spec, inputs, stalls, directory / "trace.vcd" if vcd else None)
        else:
            command = build_simulation(spec, backend, directory, trace=vcd is not None)
            table = run_simulation(spec, inputs, [*command, "+stalls"] if stalls else command, directory)
        if vcd is not None:
            with replace_atomically(Path(vcd)) as temporary_path:
                shutil.copyfile(directory / "trace.vcd", temporary_path)
    return Answers(table[:, :-3], table[:, -3], table[:, -2].astype(np.uint8), table[:, -1])


def build_simulation(spec: Spec, backend: str, directory: Path, trace: bool = False) -> list[str]:
    """Compile the core and its harness in `directory`, and return the command that runs them."""
    (directory / "core.v").write_text(generate_core_verilog(spec, _TOP))
    testbench = render_harness("backend.v.jinja", spec, _TOP, trace=trace, word_count=_count_payload_words(spec))
    (directory / "tb.v").write_text(testbench)
    if backend == "icarus":
        run_tool([find_tool("iverilog"), "-g2005", "-o", "program", "tb.v", "core.v"], directory)
        return [find_tool("vvp"), "-n", "program"]
    flags = ["--binary", "--trace"] if trace else ["--binary"]
    return [str(build_with_verilator(directory, ["tb.v", "core.v"], f"{_TOP}_tb", flags))]


def run_simulation(spec: Spec, inputs: Inputs, command: list[str], directory: Path) -> np.ndarray:
    """Return a row for each answer: its values, then best, status and cycles."""
    lines = (word.to_bytes(4 * _count_payload_words(spec)).hex(" ", 4) + "\n" for word in spec.pack(inputs))
    (directory / "observations.hex").write_text("".join(lines))
    total, log, answers = len(inputs.codes), directory / "log.txt", directory / "answers.txt"
    answers.write_text("")
    with (
        log.open("w") as output,
        answers.open("rb") as answer_file,
        create_progress_bar("simulating the Verilog", total, "obs") as bar,
        subprocess.Popen([*command, f"+total={total}"], cwd=directory, stdout=output, stderr=output) as process,
    ):
        while process.returncode is None:
            try:
                process.wait(timeout=0.5)
            except subprocess.TimeoutExpired:
                bar.update(answer_file.read().count(b"\n"))
    if process.returncode:
        raise ToolError(f"the simulation failed:\n{log.read_text()}")
    try:
        return np.loadtxt(answers, dtype=np.int64, ndmin=2)
    except ValueError as error:
        raise ToolError(f"the core gave an undefined value: {error}") from None


def _count_payload_words(spec: Spec) -> int:
    return -(-spec.interface.observations.width // 32)


def assert_equal_to_simulator(spec: Spec, inputs: Inputs, backend: str, stalls: bool) -> None:
    expected, actual = spec.simulate(inputs), run_backend(spec, inputs, backend, stalls)
    for field in Answers._fields:
        message = f"{backend} and the fast simulator differ in {field}"
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), err_msg=message)
