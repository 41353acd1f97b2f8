"""The stochastic engines: accuracy, length, area and robustness."""

import re
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from bench.costs import measure_cost, measure_mean_cycles, sample_evaluation_set
from bench.table import Table
from bench.timing import measure_command
from msgspec.structs import replace

import bm1gen
from bm1gen.analysis import fault_campaign
from bm1gen.analysis.explore import explore, find_best_point
from bm1gen.engines.accuracy import compute_kl_divergence
from bm1gen.engines.options import Options, format_flags
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.engines.stochastic.tuning import compute_min_evidence
from bm1gen.engines.validation import EvaluationSet

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
ACCURACY_GOAL = 0.05


def _tune_min_cycles(evaluation_set: EvaluationSet, max_cycles: int | None = None, **options: str) -> StochasticMachine:
    """Return the spec with the fewest mean cycles that meets the goal on `evaluation_set`, over eight seeds.

    It stops on evidence if `max_cycles` is given, otherwise after a fixed cycle count.
    """
    spec = bm1gen.compile(
        evaluation_set.model, engine="paper", cycles=1 << 16, counter="binary", bits=8, **options
    ).spec
    make_stop_rule: Callable[[int], StopRule] = (
        (
            lambda threshold: StopRule.from_evidence_budget(
                threshold, compute_min_evidence(evaluation_set.model, ACCURACY_GOAL), max_cycles
            )
        )
        if max_cycles
        else StopRule
    )
    thresholds = range(8, 1 << 16, 8)
    candidates = []
    for seed in range(8):
        seeded = replace(spec, generator=spec.generator.from_seed(len(spec.tables), spec.bits, 1 << 16, seed))
        index = bisect_left(
            thresholds,
            True,
            key=lambda e, s=seeded: evaluation_set.measure(replace(s, stop=make_stop_rule(e))).mean_tv <= ACCURACY_GOAL,
        )
        stop = make_stop_rule(thresholds[index])
        candidates.append(
            replace(
                spec, stop=stop, generator=spec.generator.from_seed(len(spec.tables), spec.bits, stop.max_cycles, seed)
            )
        )
    return min(candidates, key=lambda spec: measure_mean_cycles(spec, evaluation_set))


def measure_cost_at_equal_accuracy(data: Path | None) -> list[dict]:
    """Cost at equal accuracy on the 8 × 8 boat

    TV is measured on 10,000 samples. The baseline has 8-bit values, and each + row adds one change. These five rows use
    the shortest run and the best of eight seeds that reach TV 0.05 on those samples, and need not keep the `ok`
    promise. The last three are as compiled, and keep it. Fmax is the median of three placements, or one for a + row.
    Other placements of the baseline had a median of 130 MHz, which would reduce every ratio by nearly a quarter, here
    and at 32 × 32.
    """
    model = bm1gen.load("boat", grid=8)
    evaluation_set = sample_evaluation_set(model, 10_000)
    tuned = bm1gen.compile(model).spec
    bitplane_spec = _tune_min_cycles(evaluation_set, cell="bitplane")
    best = find_best_point(explore(model, None, Options(), jobs=1))
    assert best is not None
    best_options = msgspec.to_builtins(best.options)
    specs = {
        "`paper` (the baseline)": _tune_min_cycles(evaluation_set),
        "+ bit-plane cells": bitplane_spec,
        "+ LFSR counters": replace(bitplane_spec, counter="lfsr"),
        "+ Sobol source": replace(_tune_min_cycles(evaluation_set, cell="bitplane", rng="sobol"), counter="lfsr"),
        "+ stop on evidence": replace(
            _tune_min_cycles(evaluation_set, tuned.stop.max_cycles, cell="bitplane", rng="sobol"), counter="lfsr"
        ),
        "`bm1`": tuned,
        "`log`": bm1gen.compile(model, engine="log").spec,
        f"`explore`'s pick: `{' '.join(format_flags(best_options))}`": bm1gen.compile(model, **best_options).spec,
    }
    rows = [
        {"design": name} | measure_cost(spec, evaluation_set, 1 if name[0] == "+" else 3)
        for name, spec in specs.items()
    ]
    return [row | {"baseline ÷ cost": rows[0]["cost"] / row["cost"]} for row in rows]


def compare_with_publication(data: Path | None) -> list[dict]:
    """Comparison with the published figures

    `paper` runs for 10,000 cycles with the boat at (32, 32). KL is KL(hardware ‖ exact) in nats.
    """
    rows = []
    for grid, kl, ones in ((32, 0.029, None), (64, None, 153)):
        model = bm1gen.load("boat", grid=grid)
        design = bm1gen.compile(model, engine="paper", cycles=10_000)
        run = design.run([model.example])
        log_densities = [
            sensor.compute_log_density(np.array([x])) for sensor, x in zip(model.sensors, model.example, strict=True)
        ]
        divergence = float(compute_kl_divergence(run.proba, model.predict_proba([model.example]))[0])
        unrounded = np.exp(sum(log_density - log_density.max() for log_density in log_densities)).sum()
        rows.append(
            {"boat": f"{grid} × {grid}", "KL": divergence, "published KL": kl}
            | {"ones/cycle": run.counts.sum() / 10_000, "unrounded": unrounded, "published ones": ones}
        )
    return rows


def measure_real_bearings(data: Path | None) -> list[dict]:
    """Recorded bearings

    Roh's 1,800 fixes go through `bm1gen simulate examples/beacons.toml`, and every 90th through Verilator. Errors are
    mean distances from the true position.
    """
    if data is None:
        return []
    model, files = bm1gen.load(EXAMPLES / "beacons.toml"), sorted((data / "roh").glob("(X*.csv"))
    readings = [np.loadtxt(file, delimiter=",") for file in files]
    positions = [[float(number) for number in re.findall(r"\d\.\d", file.name)] for file in files]
    X, truth = np.vstack(readings), np.repeat(positions, [len(part) for part in readings], axis=0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "all.csv").write_bytes(b"".join(file.read_bytes().rstrip() + b"\n" for file in files))
        measure_command(["simulate", EXAMPLES / "beacons.toml", "all.csv", "-o", "out.csv"], directory)
        answers = pd.read_csv(directory / "out.csv")
    unrounded = replace(model, sensors=tuple(replace(sensor, scale=None) for sensor in model.sensors))
    design, exact, points = bm1gen.compile(model), unrounded.predict_proba(X), model.grid.points
    design.check(X[::90], backend="verilator")

    def build_row(name: str, best: np.ndarray, mean: np.ndarray) -> dict:
        errors = [float(np.hypot(*(estimate - truth).T).mean()) for estimate in (best, mean)]
        return {
            "inference": name,
            "fixes": len(best),
            "best cell error, m": errors[0],
            "posterior mean error, m": errors[1],
        }

    return [
        build_row("exact, unrounded", points[exact.argmax(axis=1)], exact @ points),
        build_row(f"`{design.engine}`", answers[["x", "y"]].to_numpy(), answers[["mean_x", "mean_y"]].to_numpy()),
    ]


def measure_bit_flips(data: Path | None) -> list[dict]:
    """Mean TV under bit flips

    `bm1gen faults boat --grid 8 --samples 1000`; ± is a 95% interval.
    """
    rates, rows = (0, 1e-5, 1e-4, 1e-3, 1e-2), {}
    for engine in ("paper", "bm1", "log"):
        for point in fault_campaign.sweep_flip_rates(
            bm1gen.compile(bm1gen.load("boat", grid=8), engine=engine), rates, samples=1000
        ):
            row = rows.setdefault((engine, point["site"]), {"engine": f"`{engine}`", "site": point["site"]})
            row[f"rate {point['rate']:g}"] = f"{point['mean_tv']:.3f} ± {point['mean_tv_high'] - point['mean_tv']:.3f}"
    return list(rows.values())


TABLES = [
    Table(
        "cost", measure_cost_at_equal_accuracy, hidden_columns=["flip-flops", "DSPs", "MHz, range", "cycles", "cost"]
    ),
    Table("published", compare_with_publication, hidden_columns=["unrounded"]),
    Table("real_bearings", measure_real_bearings, hidden_columns=["fixes"]),
    Table("faults", measure_bit_flips, hidden_columns=["rate 1e-05", "rate 0.0001", "rate 0.01"]),
]
