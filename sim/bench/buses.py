"""The bus wrappers, and a processor that uses one."""

import re
import runpy
import tempfile
from pathlib import Path
from statistics import median

from bench.table import Table
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

import bm1gen
from bm1gen.buses import BUS_NAMES
from bm1gen.buses.wrapper import Wrapper
from bm1gen.fpga.measure import measure_verilog


def _measure_wrapper(verilog: str) -> dict:
    runs = [measure_verilog(verilog, seed=seed) for seed in (1, 2, 3)]
    fmax = [run.fmax_mhz or 0 for run in runs]
    utilization = {"LUT4s": runs[0].luts, "flip-flops": runs[0].flip_flops, "block RAMs": runs[0].block_rams}
    return utilization | {
        "DSPs": runs[0].multipliers,
        "Fmax, MHz": round(median(fmax)),
        "worst Fmax": round(min(fmax)),
    }


def measure_wrappers(data: Path | None) -> list[dict]:
    """Bus wrappers

    GaussianNB on iris, alone and with a wrapper. Fmax is the median of three placements.
    """
    X, y = load_iris(return_X_y=True)
    design = bm1gen.compile(GaussianNB().fit(X, y), X)
    rows = [{"bus": "none"} | _measure_wrapper(design.verilog("core"))]
    for bus in BUS_NAMES:
        wrapper = Wrapper(design.spec, "iris", bus)
        top = re.sub(
            rf"\b{wrapper.bridge.clock.name}\b", "clk", wrapper.generate_verilog()
        )  # the names that `measure` expects
        rows.append(
            {"bus": bus}
            | _measure_wrapper(top.replace(f"module {wrapper.name} ", "module core ") + design.verilog("iris"))
        )
    return [row | {"added LUT4s": row["LUT4s"] - rows[0]["LUT4s"]} for row in rows]


def measure_picorv32(data: Path | None) -> list[dict]:
    """PicoRV32 with and without the core

    Mean cycles from a row of floats to its label, for GaussianNB on Wishbone in examples/picorv32, under Verilator on
    about 30 rows. *Hardware* includes encoding and bus traffic. *Plain C* is single precision with logarithms and
    divisions precomputed. *C with tables* uses the core's quantization and lookup tables. The processor has a one-cycle
    multiplier, no FPU and no wait states; GCC uses -O3.
    """
    example, table = runpy.run_path(str(Path(__file__).parents[2] / "examples/picorv32/run.py")), []
    for name in ("iris", "wine", "digits"):
        classifier, design, rows = example["train"](name)
        rows = rows[:: len(rows) // 30]
        with tempfile.TemporaryDirectory() as directory:
            results = example["simulate"](classifier, design, rows, Path(directory))
        clocks = {implementation: round(result.clocks.mean()) for implementation, result in results.items()}
        table.append(
            {"data": name, "features": rows.shape[1], "classes": len(design.classes_)}
            | clocks
            | {
                f"{implementation} / hardware": round(clocks[implementation] / clocks["hardware"], 1)
                for implementation in list(clocks)[1:]
            }
            | {"equal": results["hardware"].labels == design.predict(rows).tolist()}
        )
    return table


TABLES = [
    Table("wrappers", measure_wrappers, hidden_columns=["block RAMs", "DSPs", "worst Fmax", "added LUT4s"]),
    Table("processor", measure_picorv32, hidden_columns=["plain C / hardware", "C with tables / hardware", "equal"]),
]
