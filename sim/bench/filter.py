"""The filter: accuracy, faults, energy, size and speed."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from bench.table import Table
from bench.timing import measure_min_time
from hmmlearn import _hmmc, hmm

import bm1gen
from bm1gen.analysis.filter_allocation import ALLOCATIONS
from bm1gen.analysis.filter_comparison import Comparison
from bm1gen.analysis.filter_energy import EnergyLaw
from bm1gen.analysis.filter_faults import EvaluationStream, compute_gap_lower_bound, gap_bound
from bm1gen.data.table import read_readings
from bm1gen.errors import Bm1genWarning
from bm1gen.fpga.estimate import compute_size
from bm1gen.fpga.measure import measure_core


def _compile_quietly(model: object, **options: object) -> bm1gen.Design:
    """Compile without warnings: faults and narrow words are expected to miss the accuracy goal."""
    with warnings.catch_warnings(action="ignore", category=Bm1genWarning):
        return bm1gen.compile(model, **options)


def _make_chain_model(alpha: float, beta: float, tables: list) -> bm1gen.Model:
    sensors = [bm1gen.Table(f"x{index}", table) for index, table in enumerate(tables)]
    return bm1gen.Model((0, 1), sensors, transition=[[1 - alpha, alpha], [beta, 1 - beta]])


def measure_cores(data: Path | None) -> list[dict]:
    """Filter cores

    Throughput is one observation per cycle. The error is the mean absolute difference from the exact log-likelihood
    ratio over 10⁶ steps. `wear` has transition probabilities of 10⁻⁶ and 10⁻⁴.
    """
    wear = _make_chain_model(1e-6, 1e-4, [[[0.98, 0.02], [0.96, 0.04]]])
    sticky = [(4, None), (6, None), (None, None), (None, 0), (9, None), (12, None), (16, None)]
    rows = []
    for name, bits, rates in [*(("sticky", *case) for case in sticky), ("wear", None, None)]:
        design = _compile_quietly(wear if name == "wear" else name, bits=bits, flip_rates=rates)
        measured = measure_core(design.spec)
        rows.append(
            {
                "model": name,
                "bits": bits or f"{design.spec.bits}, the default",
                "injector": rates is not None,
                "error, nats": EvaluationStream(design).measure(design.spec).gap.mean,
                "LUT4s": measured.luts,
                "LUT4, estimated": design.estimate["luts"],
                "flip-flops": measured.flip_flops,
                "block RAMs": measured.block_rams,
                "DSPs": measured.multipliers,
                "size": round(compute_size(measured)),
                "Fmax, MHz": measured.fmax_mhz,
                "latency, cycles": design.spec.max_latency_cycles,
            }
        )
    return rows


def measure_flip_bounds(data: Path | None) -> list[dict]:
    """Bit flips against the bounds

    400 random designs of 4 to 16 bits run for 100,000 steps each, with flip rates up to 0.5. A ratio above 1 would
    violate a bound.
    """
    rng, rows = np.random.default_rng(0), []
    for max_rate in 0.0, 0.001, 0.03, 0.5:
        upper, lower = [], []
        for _ in range(100):
            tables = [rng.dirichlet([1] * rng.integers(2, 5), 2) for _ in range(rng.integers(1, 4))]
            model, bits = _make_chain_model(*rng.random(2) ** 2, tables), int(rng.integers(4, 17))
            design = _compile_quietly(model, flip_rates=max_rate * rng.random(bits - 1))
            measured = EvaluationStream(design, steps=100_000).measure(design.spec)
            upper.append(measured.gap.mean / gap_bound(model, design.spec))
            lower.append(compute_gap_lower_bound(model, design.spec, measured) / measured.gap.mean)
        rows.append(
            {"rates up to": max_rate, "largest gap / upper bound": max(upper), "largest lower bound / gap": max(lower)}
        )
    return rows


def measure_energy_savings(data: Path | None) -> list[dict]:
    """Energy at equal decision error

    `sticky` with the default energy law. Each allocation gets the minimum energy that matches the decision error of 3
    units per bit. The simulation has 10⁷ steps.
    """
    rows = []
    for bits in 8, 12:
        comparison = Comparison(_compile_quietly("sticky", bits=bits), EnergyLaw(), steps=10**7)
        error = comparison.allocator.compute_error(comparison.allocator.allocate_budget(ALLOCATIONS[0], 3 * (bits - 1)))
        rows += [
            {
                "bits": bits,
                "allocation": row["allocation"],
                "energy/step": row["energy"],
                "saving": f"{row['saving']:.1%}",
                "error, exact": row["predicted_error"],
                "error, simulated": f"{row['error']:.4f} ± {row['error_margin']:.4f}",
            }
            for row in comparison.compare_at_error(error)
        ]
    return rows


def measure_simulator_speed(data: Path | None) -> list[dict]:
    """Filter simulator against hmmlearn

    10⁷ steps of `sticky`. hmmlearn runs its forward pass alone, with `implementation="scaling"`.
    """
    design, faulty = _compile_quietly("sticky"), _compile_quietly("sticky", flip_rates=0.01)
    model, baseline = design.model, hmm.CategoricalHMM(2, implementation="scaling")
    baseline.startprob_, baseline.transmat_ = model.prior, model.transition
    baseline.emissionprob_ = model.sensors[0].likelihood
    X = model.sample(10**7, seed=0)[0].astype(np.int64)
    calls = {
        "hmmlearn, score": lambda: baseline.score(X),
        "hmmlearn, likelihoods and forward kernel": lambda: _hmmc.forward_scaling(
            model.prior, model.transition, baseline._compute_likelihood(X)
        ),
        "design.run": lambda: design.run(X),
        "design.run, with the injector": lambda: faulty.run(X),
    }
    times = {name: measure_min_time(call) for name, call in calls.items()}
    baseline_seconds = min(seconds for name, seconds in times.items() if name.startswith("hmmlearn"))
    return [
        {"call": name, "seconds": round(seconds, 3), "speedup": round(baseline_seconds / seconds, 2)}
        for name, seconds in times.items()
    ]


def measure_occupancy(data: Path | None) -> list[dict]:
    """Office occupancy

    `fit --sequence` on the occupancy training file, compiled without data at the default width, 6 bits and 12 bits, and
    run on the test file.
    """
    if data is None:
        return []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "office.toml")
        arguments = ["fit", data / "occupancy" / "train.txt", "--target", "Occupancy", "--sequence", "-o", path]
        subprocess.run([sys.executable, "-m", "bm1gen", *arguments], check=True, capture_output=True)
        model = bm1gen.load(path)
    test = data / "occupancy" / "test.txt"
    X, truth, rows = read_readings(test, model), pd.read_csv(test)["Occupancy"].to_numpy(), []
    for bits in None, 6, 12:
        design = _compile_quietly(model, bits=bits)
        decisions, exact = design.predict(X), model.predict(X)
        rows.append(
            {
                "bits": bits or f"{design.spec.bits}, the default",
                "steps": len(truth),
                "label agreement": f"{np.mean(decisions == exact):.2%}",
                "accuracy": f"{np.mean(decisions == truth):.2%}",
                "floating-point accuracy": f"{np.mean(exact == truth):.2%}",
            }
        )
    return rows


TABLES = [
    Table("hardware", measure_cores, hidden_columns=["LUT4, estimated", "size", "latency, cycles", "flip-flops"]),
    Table(
        "occupancy",
        measure_occupancy,
        summary="Accuracy is {accuracy}, and {label agreement} of labels match the floating-point filter's.",
    ),
    Table(
        "flips",
        measure_flip_bounds,
        summary="The largest ratio of gap to upper bound is {largest gap / upper bound:max}, and of lower bound "
        "to gap {largest lower bound / gap:max}.",
    ),
    Table("energy", measure_energy_savings, hidden_columns=["error, exact"]),
    Table("speed", measure_simulator_speed, hidden_columns=["seconds"]),
]
