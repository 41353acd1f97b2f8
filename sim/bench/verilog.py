"""The emitted Verilog in a user's own flow."""

from pathlib import Path
from statistics import median

from bench.table import Table

import bm1gen
from bm1gen.fpga.estimate import compute_size
from bm1gen.fpga.measure import measure_core, measure_verilog

# The model, its grid, the options, and how many placements to take the median of.
_CASES = {
    "weather, log": ("weather", None, {"engine": "log"}, 3),
    "boat 8 × 8, log": ("boat", 8, {"engine": "log", "bits": 6}, 3),
    "sticky, filter": ("sticky", None, {"engine": "filter"}, 3),
    "setup1, filter": ("setup1", None, {"engine": "filter"}, 3),
    "weather, bm1": ("weather", None, {"engine": "bm1"}, 3),
    "boat 4 × 4, bm1": ("boat", 4, {"engine": "bm1"}, 3),
    "weather, paper": ("weather", None, {"engine": "paper"}, 3),
    "boat 18 × 18, bm1": ("boat", 18, {"engine": "bm1"}, 1),
}


def compare_flows(name: str) -> dict:
    model, grid, options, placements = _CASES[name]
    design, seeds = bm1gen.compile(bm1gen.load(model, grid=grid), **options), range(1, placements + 1)
    verilog = design.verilog("core")
    direct_runs = [measure_core(design.spec, seed=seed) for seed in seeds]
    verilog_runs = [measure_verilog(verilog, seed=seed) for seed in seeds]
    direct_size, verilog_size = (compute_size(runs[0]) for runs in (direct_runs, verilog_runs))
    direct_fmax, verilog_fmax = (median(run.fmax_mhz or 0 for run in runs) for runs in (direct_runs, verilog_runs))
    return {
        "design": name,
        "size, our flow": round(direct_size),
        "size, Verilog": round(verilog_size),
        "size ratio": round(verilog_size / direct_size, 2),
        "Fmax, our flow": round(direct_fmax),
        "Fmax, Verilog": round(verilog_fmax),
        "Fmax ratio": round(verilog_fmax / direct_fmax, 2),
    }


def measure_verilog_flow(data: Path | None) -> list[dict]:
    """Emitted Verilog in your own flow

    Eight designs go through `read_verilog`, `synth_ecp5` and nextpnr, and are compared with `build`'s flow, which uses
    no Verilog. Fmax is the median of three placements, or one for the largest design.
    """
    return [compare_flows(name) for name in _CASES]


TABLES = [
    Table(
        "plain_flow",
        measure_verilog_flow,
        summary="The Verilog has {size ratio} times the size, and {Fmax ratio} times the Fmax.",
    ),
]
