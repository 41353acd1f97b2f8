"""The speed and memory use of the commands and the simulator backends."""

import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from bench.table import Table
from bench.timing import measure_command, measure_min_time

import bm1gen
from bm1gen.rtl import backends

_SEEDS = count(time.time_ns())  # `explore` caches its results, so each run needs a new seed


def _write_readings(model: bm1gen.Model, rows: int, path: Path) -> str:
    X, truth = model.sample(rows, seed=1)
    pd.DataFrame(X, columns=model.inputs).assign(truth=truth).to_csv(path, index=False, float_format="%.4f")
    return path.name


def _measure_command_line(command_line: str, directory: Path, repeats: int = 1) -> tuple[float, float]:
    seed = ["--seed", next(_SEEDS)] if command_line.startswith("explore") else []
    return measure_command([*command_line.split(), *seed], directory, repeats)


def measure_commands(data: Path | None) -> list[dict]:
    """Commands

    Wall time and peak memory with warm caches. The first run after installation is slower, because Numba and Yosys
    compile themselves.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        _write_readings(bm1gen.load("boat"), 1000, directory / "1000.csv")
        _measure_command_line("generate weather", directory)
        runs = {
            "generate boat --grid 32": 1,
            "generate boat --grid 64": 1,
            "generate boat --grid 64 --engine log": 1,
            "simulate weather": 2,
            "simulate rtl_out/boat32 1000.csv -o out.csv": 1,
            "explore boat --grid 16": 1,
        }
        costs = {
            command_line: _measure_command_line(command_line, directory, repeats)
            for command_line, repeats in runs.items()
        }
    return [
        {"command": f"`{command_line}`", "seconds": round(seconds, 2), "MB": round(megabytes)}
        for command_line, (seconds, megabytes) in costs.items()
    ]


def measure_simulator_speeds(data: Path | None) -> list[dict]:
    """Simulator backends

    `paper` on the boat, at 10,000 cycles per observation. Icarus and Verilator (`-O3`, one thread) exclude their build;
    Amaranth includes elaboration; `fast` is a whole `design.run` after a warm-up call.
    """
    rows = []
    for grid, backend_names in ((4, ("amaranth", "icarus", "verilator")), (32, ("verilator",))):
        design = bm1gen.compile(bm1gen.load("boat", grid=grid), engine="paper", cycles=10_000)
        X = design.model.sample(20, seed=1)[0]
        speeds = {}
        for backend in backend_names:
            inputs = design.encode(X[: 20 if backend == "verilator" else 1])[0]
            with tempfile.TemporaryDirectory() as temporary_directory:
                command = (
                    None
                    if backend == "amaranth"
                    else backends.build_simulation(design.spec, backend, Path(temporary_directory))
                )
                start = time.perf_counter()
                table = (
                    backends.run_simulation(design.spec, inputs, command, Path(temporary_directory))
                    if command
                    else backends.run_amaranth(design.spec, inputs)
                )
                speeds[backend, len(table)] = table[:, -1].sum() / (time.perf_counter() - start)
            assert (table == np.column_stack(design.spec.simulate(inputs))).all()
        speeds["fast", len(X)] = design.run(X).cycles.sum() / measure_min_time(partial(design.run, X))
        rows += [
            {"boat": f"{grid} × {grid}", "simulator": name, "observations": size, "cycles/s": round(speed)}
            | {"Verilator = 1": speed / speeds["verilator", 20]}
            for (name, size), speed in speeds.items()
        ]
    return rows


TABLES = [
    Table("commands", measure_commands),
    Table("simulators", measure_simulator_speeds, hidden_columns=["Verilator = 1"]),
]
