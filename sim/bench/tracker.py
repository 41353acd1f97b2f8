"""The tracker: its accuracy on draws and on real recordings, its hardware, and its simulator's speed."""

import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from bench.boards import build_board_row
from bench.table import Table
from bench.timing import measure_command, measure_min_time
from hmmlearn import _hmmc, hmm
from msgspec.structs import replace
from scipy.special import softmax
from scipy.stats import norm

import bm1gen
from bm1gen.data.table import read_readings
from bm1gen.engines.accuracy import compute_total_variation
from bm1gen.fpga.measure import measure_core
from bm1gen.model.posterior_stream import ExactPosteriorStream

_TOPOLOGIES = ("dense", "ring", "left to right")
_ANCHORS = {"r105": (-0.02, -0.01), "r107": (-0.02, 2.365), "r108": (2.385, 2.36), "r109": (2.385, -0.005)}


def _make_hmm(topology: str, states: int, exit_probability: float = 0.05, **settings: str) -> hmm.GaussianHMM:
    """Return an HMM with one Gaussian reading per step, whose means are 1.7 sigma apart."""
    exit_matrix = {
        "dense": np.random.default_rng(states).dirichlet(np.ones(states), states),
        "ring": np.roll(np.eye(states), 1, axis=1),
        "left to right": np.eye(states)[np.minimum(np.arange(states) + 1, states - 1)],
    }[topology]
    estimator = hmm.GaussianHMM(states, "diag", **settings)  # pyright: ignore[reportArgumentType]
    estimator.startprob_ = np.eye(states)[0] if topology == "left to right" else np.full(states, 1 / states)
    estimator.transmat_ = (1 - exit_probability) * np.eye(states) + exit_probability * exit_matrix
    estimator.means_, estimator.covars_ = np.arange(states, dtype=float)[:, None], np.full((states, 1), 0.36)
    return estimator


@cache
def _compile_voyage(grid: int, **options: object) -> bm1gen.Design:
    return bm1gen.compile(bm1gen.load("voyage", grid=grid), **options)


def _compute_dense_transition(model: bm1gen.Model) -> np.ndarray:
    """Return the transition matrix of a grid with no controls, by quadrature over the start position in a cell."""
    starts, weights = np.polynomial.legendre.leggauss(40)
    axis_matrices = []
    for axis in model.grid.axes.values():
        moves = (np.arange(axis.count) - np.arange(axis.count)[:, None])[..., None] - starts / 2
        drift = model.motion.sigma / axis.step
        axis_matrices.append((norm.cdf(moves + 0.5, scale=drift) - norm.cdf(moves - 0.5, scale=drift)) @ weights / 2)
    return (1 - model.motion.jump) * np.kron(*axis_matrices) + model.motion.jump / model.hypothesis_count


def _iter_runs_with_exact(design: bm1gen.Design, X: object) -> Iterator[tuple[bm1gen.Run, np.ndarray]]:
    rows = ExactPosteriorStream(design.model, X)
    return ((run, np.exp(rows.read(len(run)))) for run in design.runs(X))


def measure_long_runs(data: Path | None) -> list[dict]:
    """Long runs

    Default designs run one unbroken sequence: 10⁶ steps for seven chains of 8 or 32 states, and 10⁴ for `voyage` at 32
    × 32.
    """
    cases = [(f"{topology}, {n} states", _make_hmm(topology, n), 10**6) for topology in _TOPOLOGIES for n in (8, 32)]
    cases += [
        ("left to right, 32 states, slow", _make_hmm("left to right", 32, 2.5e-5), 10**6),
        ("voyage, 32 × 32", "voyage", 10**4),
    ]
    rows = []
    for name, model, steps in cases:
        design = bm1gen.compile(model)
        batches = _iter_runs_with_exact(design, design.model.sample(steps, seed=1)[0])
        parts = [(compute_total_variation(run.proba, exact), run.status == "ok") for run, exact in batches]
        distance, ok = map(np.concatenate, zip(*parts, strict=True))
        rows.append(
            {
                "model": name,
                "steps": steps,
                "bits": design.spec.bits,
                "mean TV": distance.mean(),
                "mean TV, last tenth": distance[-steps // 10 :].mean(),
                "worst ok": distance[ok].max(),
                "flagged": int((~ok).sum()),
                "meets the goal": design.meets_goal,
            }
        )
    return rows


def measure_jump_recovery(data: Path | None) -> list[dict]:
    """Recovery from a jump

    The target jumps 199 times in each of two 8-state chains and `voyage`. It is reacquired when half the belief is on
    the true state, or on the grid within 10 units.
    """
    rows = []
    for name, design in {
        "dense, 8 states": bm1gen.compile(_make_hmm("dense", 8, 0.005)),
        "ring, 8 states": bm1gen.compile(_make_hmm("ring", 8, 0.005)),
        "voyage, 32 × 32": _compile_voyage(32),
    }.items():
        model = design.model
        X, truth = map(np.concatenate, zip(*(model.sample(40, seed) for seed in range(200)), strict=True))
        is_near_truth = truth[:, None] == model.classes_
        if model.grid:
            is_near_truth = np.hypot(*(model.grid.points[truth, None] - model.grid.points).T).T <= 10
        is_locked = [
            ((p * is_near_truth).sum(axis=1) > 0.5).reshape(200, 40)[1:]
            for p in (design.predict_proba(X), model.predict_proba(X))
        ]
        hardware, expected = (np.where(mask.any(axis=1), mask.argmax(axis=1), 40) for mask in is_locked)
        delays = hardware - expected
        rows.append(
            {
                "model": name,
                "mean steps, exact": expected.mean(),
                "hardware": hardware.mean(),
                "jumps found over two steps later": f"{(delays > 2).sum()} of {len(delays)}",
                "max delay, steps": int(delays.max()),
            }
        )
    return rows


def _fit_model(data: Path, *arguments: object) -> bm1gen.Model:
    with tempfile.TemporaryDirectory() as directory:
        measure_command(["fit", data, *arguments, "-o", "fitted.toml"], Path(directory))
        return bm1gen.load(Path(directory, "fitted.toml"))


@cache
def _compile_beacon(data: Path) -> bm1gen.Design:
    model = _fit_model(data / "ble" / "survey.csv", "--target", "x,y", "--grid", "22x19", "--drift", 0.5)
    return bm1gen.compile(model, board="icebreaker")


@cache
def _compile_robot() -> bm1gen.Design:
    grid = bm1gen.Grid(bm1gen.Levels(0.05, 0.1, 24), bm1gen.Levels(0.05, 0.1, 24), heading=16)
    sensors = [grid.range_sensor(name, position, 0.1, offset=0.1, outliers=0.05) for name, position in _ANCHORS.items()]
    motion = bm1gen.Motion(0.01, 1e-5, "forward", "turn", 3, turn_reach=65)
    return bm1gen.compile(bm1gen.Model(grid, sensors, motion=motion, name="robot"), board="ulx3s-25f")


def _measure_tracking_errors(design: bm1gen.Design, files: list[Path]) -> dict:
    grid, parts, truth = design.model.grid, [], []
    for path in files:
        truth.append((X := read_readings(path, design.model)).truth)
        for run, exact in _iter_runs_with_exact(design, X):
            parts.append(
                (run.mean[:, :2], grid.mean(exact)[:, :2], compute_total_variation(run.proba, exact), run.status)
            )
    hardware, expected, distance, status = map(np.concatenate, zip(*parts, strict=True))
    hardware, expected = (np.hypot(*(mean - np.concatenate(truth)).T).mean() for mean in (hardware, expected))
    flagged = int((status != "ok").sum())
    return {
        "steps": len(status),
        "mean error, m": hardware,
        "exact": expected,
        "mean TV": distance.mean(),
        "flagged": flagged,
    }


def measure_recordings(data: Path | None) -> list[dict]:
    """Recorded tracks

    The error is the distance from the posterior mean to the true position. The Bluetooth map is fitted to the survey
    alone with `--grid 22x19 --drift 0.5`, and compiled for an iCEBreaker. The robot has 24 × 24 × 16 cells, odometry
    and one range per step, and is compiled for a ULX3S-25F.
    """
    if data is None:
        return []
    walks, beacon = sorted((data / "ble").glob("walk*.csv")), _compile_beacon(data)
    single = bm1gen.compile(replace(beacon.model, motion=None, inputs=()))
    frame = pd.concat(map(pd.read_csv, walks))
    fixes = np.hypot(*(single.run(frame).mean - frame[["x", "y"]].to_numpy()).T)
    return [
        {"recording": "Bluetooth, five walks"} | _measure_tracking_errors(beacon, walks),
        {"recording": "the same, as single fixes", "steps": len(fixes), "mean error, m": fixes.mean()},
        {"recording": "ultra-wideband robot"}
        | _measure_tracking_errors(_compile_robot(), [data / "uwb" / "drive.csv"]),
    ]


def measure_activity_recognition(data: Path | None) -> list[dict]:
    """Activity recognition

    `fit --sequence --group trial` on four activities from a worn sensor, evaluated on separate trials.
    """
    if data is None:
        return []
    model = _fit_model(data / "activity" / "train.csv", "--target", "activity", "--sequence", "--group", "trial")
    X, design = read_readings(data / "activity" / "test.csv", model, "trial"), bm1gen.compile(model)
    run, expected, truth = design.run(X), model.predict(X), pd.read_csv(data / "activity" / "test.csv")["activity"]
    return [
        {
            "steps": len(run),
            "label agreement, %": 100 * np.mean((run.labels == expected) & (run.status == "ok")),
            "accuracy, %": 100 * np.mean(run.labels == truth),
            "floating-point accuracy, %": 100 * np.mean(expected == truth),
            "cycles/step": design.spec.max_latency_cycles + 1,
        }
    ]


def measure_cores(data: Path | None) -> list[dict]:
    """Tracker cores

    Each core has default precision.
    """
    rows = []
    for name, design in {
        "dense, 8 states, 1 lane": bm1gen.compile(_make_hmm("dense", 8)),
        "dense, 8 states, 8 lanes": bm1gen.compile(_make_hmm("dense", 8), lanes=8),
        "voyage, 32 × 32, 1 lane": _compile_voyage(32),
    }.items():
        measured, clocks = measure_core(design.spec), design.spec.max_latency_cycles + 1
        rows.append(
            {
                "design": name,
                "LUT4s": measured.luts,
                "estimate": design.estimate["luts"],
                "flip-flops": measured.flip_flops,
                "block RAMs": measured.block_rams,
                "DSPs": measured.multipliers,
                "Fmax, MHz": measured.fmax_mhz,
                "cycles/step": clocks,
                "cycles/state": clocks / design.model.hypothesis_count,
            }
        )
    return rows


def measure_bitstreams(data: Path | None) -> list[dict]:
    """Trackers on boards

    Each bitstream meets timing.
    """
    if data is None:
        return []
    return [
        build_board_row("Bluetooth map, 22 × 19", _compile_beacon(data), "icebreaker"),
        build_board_row("robot, 24 × 24 × 16", _compile_robot(), "ulx3s-25f"),
        build_board_row("voyage, 32 × 32", _compile_voyage(32, board="tangnano9k"), "tangnano9k"),
        build_board_row("voyage, 64 × 64", _compile_voyage(64, board="ulx3s-25f"), "ulx3s-25f"),
    ]


def measure_simulator_speed(data: Path | None) -> list[dict]:
    """Tracker simulator against hmmlearn

    CPU time of `design.run` against hmmlearn's faster forward pass, on dense chains of 4 and 16 states and `voyage` at
    16 × 16. On the grid, hmmlearn gets the transition matrix and the likelihoods precomputed.
    """
    rows = []

    def add_row(name: str, design: bm1gen.Design, X: np.ndarray, baselines: list) -> None:
        seconds, *baseline_times = (
            measure_min_time(call, 9, time.process_time) for call in (lambda: design.run(X), *baselines)
        )
        baseline_seconds = min(baseline_times)
        per_step = {"ns/step": 1e9 * seconds / len(X), "hmmlearn": 1e9 * baseline_seconds / len(X)}
        rows.append({"model": name} | per_step | {"speedup": baseline_seconds / seconds})

    for states in (4, 16):
        baselines = [_make_hmm("dense", states, implementation=kind) for kind in ("scaling", "log")]
        design = bm1gen.compile(baselines[0])
        X = design.model.sample(100_000, seed=0)[0]
        add_row(
            f"dense, {states} states",
            design,
            X,
            [lambda baseline=baseline, X=X: baseline.score(X) for baseline in baselines],
        )
    model = (design := _compile_voyage(16)).model
    X, matrix = model.sample(2000, seed=0)[0], _compute_dense_transition(model)
    likelihood = softmax(model.log_likelihood(model.columns(X)), axis=1)
    add_row("voyage, 16 × 16", design, X, [lambda: _hmmc.forward_scaling(model.prior, matrix, likelihood)])
    return rows


TABLES = [
    Table("recordings", measure_recordings),
    Table(
        "activity",
        measure_activity_recognition,
        summary="Accuracy is {accuracy, %}%, against {floating-point accuracy, %}% in floating point, at "
        "{cycles/step} cycles per step.",
    ),
    Table(
        "long_runs",
        measure_long_runs,
        summary="Mean TV is at most {mean TV:max}, and {mean TV, last tenth:max} in the last tenth. The worst "
        "`ok` TV is {worst ok:max}, and {flagged:sum} steps are flagged.",
    ),
    Table(
        "jumps",
        measure_jump_recovery,
        summary="The hardware reacquires it at most {max delay, steps:max} steps after the exact filter.",
    ),
    Table("hardware", measure_cores, hidden_columns=["estimate", "cycles/state"]),
    Table("bitstreams", measure_bitstreams, hidden_columns=["engine", "estimate", "error", "estimate "]),
    Table("speed", measure_simulator_speed, summary="The simulator is {speedup} times as fast."),
]
