"""Extensions of the BM1: large grids, slicing and the stochastic filter."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from bench.costs import estimate_cost, measure_cost, sample_evaluation_set, tune_paper_engine
from bench.table import Table
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import BernoulliNB, GaussianNB

import bm1gen
from bm1gen.engines.validation import EvaluationSet

ROOT = Path(__file__).parents[2]


def measure_large_grid_cost(data: Path | None) -> list[dict]:
    """Cost at equal accuracy on the 32 × 32 boat

    `bm1` is placed once and evaluated on 2,000 samples. `paper` has 8-bit values and the fewest cycles that match that
    TV. It fits no ECP5, so its size is estimated and its Fmax is the 8 × 8 baseline's.
    """
    model = bm1gen.load("boat")
    evaluation_set = sample_evaluation_set(model)
    bm1_cost = measure_cost(bm1gen.compile(model).spec, evaluation_set)
    paper = tune_paper_engine(evaluation_set, bm1_cost["mean TV"])
    clock = json.loads((ROOT / "sim/results/stochastic.cost.json").read_text())["rows"][0]["MHz"]
    paper_cost = {"mean TV": round(evaluation_set.measure(paper).mean_tv, 4), "MHz": clock} | estimate_cost(
        paper, evaluation_set
    )
    rows = []
    for name, metrics in ("`paper`", paper_cost), ("`bm1`", bm1_cost):
        rows.append(
            {"design": name} | {key: metrics[key] for key in ("mean TV", "block RAMs", "size", "MHz", "cycles")}
        )
        rows[-1]["cost"] = metrics["size"] * metrics["cycles"] / metrics["MHz"]
    return [row | {"`paper` ÷ cost": rows[0]["cost"] / row["cost"]} for row in rows]


def measure_bitstreams(data: Path | None) -> list[dict]:
    """Large grids on `bm1`

    Each bitstream meets timing.
    """
    rows = []
    for grid, board in (32, "ulx3s-25f"), (64, "ulx3s-85f"):
        design = bm1gen.compile(bm1gen.load("boat", grid=grid), engine="bm1", board=board)
        rows.append({"boat": f"{grid} × {grid}"} | _build_bitstream(design, board))
    return rows


def _build_bitstream(design: bm1gen.Design, board: str) -> dict:
    report = design.build(board)
    utilization = {"LUTs": report.use["luts"], "block RAMs": report.use["block_rams"]}
    return {"board": board} | utilization | {"clock, MHz": round(report.clock_mhz), "Fmax, MHz": round(report.fmax_mhz)}


def _iter_classifiers() -> Iterator[tuple[str, Any, np.ndarray, np.ndarray]]:
    """Yield each data set's name, fitted estimator, training rows and held-out rows."""
    for name, load, estimator in (
        ("wine", datasets.load_wine, GaussianNB()),
        ("breast cancer", datasets.load_breast_cancer, GaussianNB()),
        ("binarised digits", datasets.load_digits, BernoulliNB(binarize=7.5)),
    ):
        train, test, labels, _ = train_test_split(*load(return_X_y=True), test_size=0.5, random_state=1)
        yield name, estimator.fit(train, labels), train, test


def measure_slicing(data: Path | None) -> list[dict]:
    """Slicing

    Each classifier is fitted to half of a data set and evaluated on the other half. A label agrees only if it is
    scikit-learn's and `ok`. Sizes are estimates.
    """
    rows = []
    for name, estimator, train, test in _iter_classifiers():
        for variant, options in {
            "plain": {"cycles": 1 << 13, "bits": 12},
            "sliced": {},
            "`log`": {"engine": "log"},
        }.items():
            design = bm1gen.compile(estimator, train, **{"engine": "bm1"} | options)
            run, spec = design.run(test), design.spec
            agreement = np.mean((run.labels == estimator.predict(test)) & (run.status == "ok"))
            shape = f"{spec.rounds} of {spec.stop.max_cycles:,} cycles" if variant == "sliced" else None
            row = {"data": name, "design": variant, "rounds": shape, "label agreement": f"{agreement:.1%}"}
            row["flagged"] = f"{np.mean(run.status != 'ok'):.1%}"
            rows.append(row | estimate_cost(spec, EvaluationSet(design.model, test[:50])))
    return rows


def measure_stochastic_filter(data: Path | None) -> list[dict]:
    """Stochastic filter

    3,000 steps of `voyage` at 16 × 16. The error is the distance from the posterior mean to the true position,
    including flagged steps. Sizes are estimates.
    """
    model = bm1gen.load("voyage", grid=16)
    X, labels = model.sample(3000, seed=77)
    truth = model.grid.points[labels]

    def compute_mean_error(posterior: np.ndarray) -> float:
        return float(np.nanmean(np.hypot(*(posterior @ model.grid.points - truth).T)))

    evaluation_set = EvaluationSet(model, X)
    rows = [{"inference": "exact filter", "error": compute_mean_error(evaluation_set.exact)}]
    rows.append(
        {"inference": "exact, each fix alone", "error": compute_mean_error(model.predict_proba(X, [1] * len(X)))}
    )
    for name, design in {"`bm1 --accuracy 0.1`": _compile_voyage(), "`tracker`": bm1gen.compile(model)}.items():
        run = design.run(X)
        accuracy = evaluation_set.measure(design.spec, run.answers)
        row = {"inference": name, "error": compute_mean_error(run.proba), "mean TV": round(accuracy.mean_tv, 4)}
        row |= {"flagged": f"{np.mean(run.status != 'ok'):.1%}", "worst `ok` TV": round(accuracy.worst_ok_tv, 2)}
        rows.append(row | estimate_cost(design.spec, evaluation_set))
    return [dict.fromkeys(rows[-1]) | row for row in rows]


def _compile_voyage() -> bm1gen.Design:
    return bm1gen.compile(bm1gen.load("voyage", grid=16), engine="bm1", accuracy=0.1)


TABLES = [
    Table("beside_paper", measure_large_grid_cost, hidden_columns=["cost"]),
    Table("bitstreams", measure_bitstreams),
    Table("sliced", measure_slicing, hidden_columns=["rounds", "flagged", "block RAMs"]),
    Table("filtered", measure_stochastic_filter, hidden_columns=["worst `ok` TV", "block RAMs"]),
]
