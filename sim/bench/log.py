"""The log engine: size, speed and accuracy."""

from pathlib import Path

import numpy as np
from bench.table import Table
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

import bm1gen
from bm1gen.engines.validation import EvaluationSet
from bm1gen.fpga.estimate import compute_size
from bm1gen.fpga.measure import measure_core


def _make_boat_case(grid: int, **options: int) -> tuple[str, bm1gen.Design, np.ndarray]:
    model = bm1gen.load("boat", grid=grid)
    return (
        f"boat {grid} × {grid}",
        bm1gen.compile(model, engine="log", **options),
        model.sample(2000, seed=77)[0],
    )


def _make_classifier_case(name: str, **options: int) -> tuple[str, bm1gen.Design, np.ndarray]:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    train, test, labels, _ = train_test_split(X, y, test_size=0.3, random_state=0)
    design = bm1gen.compile(GaussianNB().fit(train, labels), train, engine="log", **options)
    return f"{name}, GaussianNB", design, test


def measure_cores(data: Path | None) -> list[dict]:
    """Log cores

    TV is measured on 2,000 samples of the boat, or a held-out 30% of a data set. The initiation interval (II) is the
    number of cycles between observations.
    """
    cases = [
        (_make_boat_case(8, bits=6), 6),
        (_make_boat_case(8, bits=6, lanes=8), 6),
        (_make_boat_case(8), None),
        (_make_boat_case(32), None),
        (_make_boat_case(64), None),
        (_make_boat_case(64, lanes=4), None),
        (_make_classifier_case("iris", lanes=3), None),
        (_make_classifier_case("wine"), None),
        (_make_classifier_case("digits"), None),
    ]
    rows = []
    for (name, design, X), bits in cases:
        spec, measured = design.spec, measure_core(design.spec)
        microseconds = spec.max_latency_cycles / measured.fmax_mhz
        rows.append(
            {
                "model": name,
                "bits": bits or "default",
                "lanes": spec.lanes,
                "mean TV": round(EvaluationSet(design.model, X).measure(spec).mean_tv, 4),
                "memory, kbit": round(spec.estimate_resources().memory_bits / 1000, 1),
                "LUT4s": measured.luts,
                "flip-flops": measured.flip_flops,
                "block RAMs": measured.block_rams,
                "DSPs": measured.multipliers,
                "Fmax, MHz": round(measured.fmax_mhz),
                "II": spec.beats,
                "latency, ns": round(1000 * microseconds),
                "size": round(compute_size(measured)),
                "cost": round(compute_size(measured) * microseconds),
            }
        )
    return rows


TABLES = [
    Table("hardware", measure_cores, hidden_columns=["memory, kbit", "size", "cost"]),
]
