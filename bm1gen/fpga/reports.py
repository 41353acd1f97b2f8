"""Parsing of utilization and Fmax from the tools' reports."""

import json
import re
from pathlib import Path

from bm1gen.errors import ToolError
from bm1gen.fpga.board import Board
from bm1gen.fpga.plan import REPORT, TOP
from bm1gen.fpga.toolchain import read_fmax

# For each vendor: the utilization report, its labels, the timing report, and a pattern for the worst slack.
_VENDOR_REPORTS = {
    "xilinx": (
        f"{TOP}_utilization_place.rpt",
        {"luts": "Slice LUTs", "flip_flops": "Slice Registers", "multipliers": "DSPs"},
        f"{TOP}_timing.rpt",
        r"WNS\(ns\).*\n.*\n\s*(-?\d+\.\d+)",
    ),
    "intel": (
        f"{TOP}.fit.summary",
        {"luts": "Total logic elements", "flip_flops": "Total registers"},
        f"{TOP}.sta.summary",
        r"Type\s*:.*Setup.*\nSlack\s*:\s*(-?\d+\.\d+)",
    ),
}


def read_reports(directory: Path, board: Board, clock_mhz: float) -> tuple[dict[str, int], float]:
    """Return the resource counts, keyed by `Capacity` field, and Fmax in MHz."""
    if board.family_traits.has_open_toolchain:
        cells = json.loads((directory / REPORT).read_bytes())["utilization"]
        used = {kind: cell["used"] for kind, cell in cells.items()}
        counts = {name: sum(used.get(kind, 0) for kind in kinds) for name, kinds in board.family_traits.cells.items()}
        return counts, read_fmax(directory / REPORT) or 0.0
    usage_file, labels, timing_file, slack_pattern = _VENDOR_REPORTS[board.family]
    usage_text, timing_text = ((directory / name).read_text(errors="replace") for name in (usage_file, timing_file))
    matches = {name: re.search(rf"{label}\*?\s*[|:]\s*([\d,]+)", usage_text) for name, label in labels.items()}
    slacks = [float(slack) for slack in re.findall(slack_pattern, timing_text)]
    if not slacks:
        raise ToolError(f"{directory / timing_file} reports no slack, so timing cannot be verified")
    counts = {name: int(match[1].replace(",", "")) for name, match in matches.items() if match}
    return counts, 1000 / (1000 / clock_mhz - min(slacks))
