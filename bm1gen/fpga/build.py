"""Building a design's bitstream for a board."""

import json
import re
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError, ToolError
from bm1gen.files import write_directory
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import RESOURCE_NAMES, DoesNotFit, Verdict, check_fit, suggest_boards
from bm1gen.fpga.plan import TOP, Plan, plan_build
from bm1gen.fpga.platform import get_clock_hz
from bm1gen.fpga.reports import read_reports
from bm1gen.fpga.toolchain import run_cached
from bm1gen.link.gateware import check_linkable
from bm1gen.rtl.names import validate_module_name


@dataclass(frozen=True)
class BuildReport:
    """If the vendor's tool is missing, only `project` is written, and `bitstream` and `fmax_mhz` are None."""

    board: str
    design_hash: str
    clock_mhz: float
    baud: int
    capacity: dict[str, int]
    use: dict[str, int]  # resource counts, with the keys of `capacity`
    verdict: Verdict  # from the estimate, before synthesis
    fmax_mhz: float | None = None
    bitstream: Path | None = None
    project: Path | None = None
    logs: Path | None = None

    def __str__(self) -> str:
        verdict = f"by the estimate, it {self.verdict} {self.board}"
        if self.bitstream is None:
            return (
                f"{verdict}\n"
                f"project, not built: {self.project} (with the vendor's tool on PATH, run build_{TOP}.sh or .bat there)"
            )
        counts = [
            f"{count:,} of {self.capacity[name]:,} {RESOURCE_NAMES[name]}" for name, count in self.use.items() if count
        ]
        timing = f"Fmax {self.fmax_mhz:.1f} MHz, clock {self.clock_mhz:g} MHz, {self.baud:,} baud"
        return f"{verdict}\n{self.board}: {', '.join(counts)}\n{timing}\nbitstream: {self.bitstream}"


def build(spec: Spec, name: str, board: Board, directory: Path | None) -> BuildReport:
    """If `directory` is None, the bitstream stays in the cache, and a vendor project goes to the default directory."""
    validate_module_name(name)
    if directory is not None:
        delete_build(directory)
    check_linkable(spec.interface)
    verdict, _ = check_fit(spec, board)
    plan, clock_mhz = plan_build(spec, board), get_clock_hz(board) / 1e6
    capacity = {field: getattr(board.capacity, field) for field in RESOURCE_NAMES}
    report = BuildReport(board.name, spec.board_hash.hex(), clock_mhz, board.uart.baud, capacity, {}, verdict)
    project = {} if board.family_traits.has_open_toolchain else plan.files
    if project and not shutil.which(plan.steps[0].command[0]):
        directory = directory or get_default_directory(name, board)
        delete_build(directory)
        write_directory(directory, project)
        return replace(report, project=directory)

    logs = _run_plan(plan, spec, board)
    utilization, fmax = read_reports(logs, board, clock_mhz)
    if fmax < clock_mhz:
        raise _make_timing_error(fmax, board)
    bitstream = logs / plan.bitstream
    report = replace(report, use=utilization, fmax_mhz=round(fmax, 1), bitstream=bitstream, logs=logs)
    if directory is None:
        return report
    summary = {key: value for key, value in asdict(report).items() if not isinstance(value, Path | None)}
    files = {name + bitstream.suffix: bitstream.read_bytes(), "build.json": json.dumps(summary, indent=1).encode()}
    write_directory(directory, project | files)
    return replace(report, bitstream=directory / (name + bitstream.suffix), project=directory if project else None)


def get_default_directory(name: str, board: Board) -> Path:
    return Path("build", f"{name}-{board.name}")


def delete_build(directory: Path) -> None:
    """Delete an earlier build, so that a failed build leaves no stale bitstream."""
    if (directory / "design.json").exists():
        raise InputError(f"{directory} holds a generated design; build into a folder of its own")
    if directory.exists():
        write_directory(directory, {})


def _run_plan(plan: Plan, spec: Spec, board: Board) -> Path:
    try:
        return run_cached(plan.files, plan.steps, board.family_traits.tools)
    except ToolError as error:
        if match := re.search(r"([\d.]+) MHz \(FAIL", str(error)):
            raise _make_timing_error(float(match[1]), board) from None
        if re.search("no BELs remaining|Unable to (place|find legal placement)|Failed to expand", str(error)):
            advice = suggest_boards(spec, board)
            raise DoesNotFit(f"{error}\nthe design does not fit {board.name} after all; {advice}") from None
        raise


def _make_timing_error(fmax_mhz: float, board: Board) -> ToolError:
    alternative = "" if board.halve_clock else ", or a board file with `halve_clock = true`"
    return ToolError(
        f"timing is missed on {board.name}: the design reaches {fmax_mhz:.1f} MHz and the clock is "
        f"{get_clock_hz(board) / 1e6:g} MHz; try fewer --lanes or --bits{alternative}"
    )
