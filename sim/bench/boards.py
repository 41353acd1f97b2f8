"""Bitstreams, the estimate before synthesis, and the link's speed."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from bench.table import Table
from msgspec.structs import asdict
from sklearn import datasets
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

import bm1gen
from bm1gen.errors import Bm1genError
from bm1gen.fpga.board import list_board_names, load_board
from bm1gen.fpga.estimate import RESOURCE_NAMES, estimate, find_capacity_violation
from bm1gen.fpga.measure import measure_core
from bm1gen.fpga.unpacked import open_bitstream_line
from bm1gen.link.host import Connection
from bm1gen.link.protocol import Command
from bm1gen.link.virtual import simulated_line


def _compile_boat(grid: int, **options: object) -> bm1gen.Design:
    return bm1gen.compile(bm1gen.load("boat", grid=grid), **options)


def _compile_classifier(name: str, **options: object) -> bm1gen.Design:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return bm1gen.compile(GaussianNB().fit(X, y), X, **options)


def build_board_row(title: str, design: bm1gen.Design, board: str) -> dict:
    report, estimated = design.build(board), estimate(design.spec, load_board(board))
    return {
        "design": title,
        "engine": design.engine,
        "board": board,
        "LUTs": report.use["luts"],
        "estimate": estimated.luts,
        "error": f"{estimated.luts / report.use['luts'] - 1:+.0%}",
        "block RAMs": report.use["block_rams"],
        "estimate ": estimated.block_rams,
        "clock, MHz": round(report.clock_mhz),
        "Fmax, MHz": round(report.fmax_mhz),
    }


def build_for_every_board(data: Path | None) -> list[dict]:
    """Every open-toolchain board

    The 4 × 4 boat on `log` is built for each board, or `weather` for the iCEstick. A build fails unless it meets
    timing. LUTs are nextpnr's count after packing.
    """
    boat, weather = ("boat 4 × 4", _compile_boat(4, engine="log")), ("weather", bm1gen.compile("weather", engine="log"))
    names = [name for name in list_board_names() if load_board(name).family_traits.has_open_toolchain]
    return [build_board_row(*(weather if name == "icestick" else boat), name) for name in names]


def build_wide_filter(data: Path | None) -> list[dict]:
    """A wide filter on every board

    A two-state filter with an irreversible transition of probability 10⁻⁶, which needs the finest default resolution.
    """
    errors = bm1gen.Table("error", [[0.999, 0.001], [0.99, 0.01]])
    design = bm1gen.compile(bm1gen.Model(["good", "worn"], [errors], [1, 0], [[1 - 1e-6, 1e-6], [0, 1]]))
    names = [name for name in list_board_names() if load_board(name).family_traits.has_open_toolchain]
    return [build_board_row(f"{design.spec.bits} bits", design, name) for name in names]


def build_large_grids(data: Path | None) -> list[dict]:
    """Large grids on small boards

    The boat on `log`.
    """
    cases = [(32, "icebreaker"), (64, "tangnano9k"), (64, "ulx3s-25f")]
    return [
        build_board_row(f"boat {grid} × {grid}", _compile_boat(grid, engine="log", board=board), board)
        for grid, board in cases
    ]


def _compile_synthetic(kind: str, features: int, classes: int, levels: int = 0, **options: object) -> bm1gen.Design:
    """Return a classifier of seeded data whose classes overlap."""
    random = np.random.default_rng([features, classes])
    y = random.integers(classes, size=2000)
    X = random.normal(random.normal(0, 0.4, (classes, features))[y], random.uniform(0.8, 1.2, (classes, features))[y])
    estimator, X = {
        "Gaussian": (GaussianNB(), X),
        "Bernoulli": (BernoulliNB(), X > 0),
        "Categorical": (CategoricalNB(min_categories=levels or 1), np.clip((X + 2) * levels / 4, 0, levels - 1) // 1),
        "Multinomial": (MultinomialNB(), random.poisson(20 * np.exp(X / 3))),
    }[kind]
    return bm1gen.compile(estimator.fit(X, y), X, **{"engine": "log"} | options)


def _compile_chain(states: int, successors: int, sensors: int = 1, **options: object) -> bm1gen.Design:
    """Return a tracker whose states each lead to the next `successors`, with seeded Gaussian sensors."""
    random = np.random.default_rng([states, successors])
    transition = 0.9 * np.eye(states)
    for offset, probabilities in enumerate(random.dirichlet(np.ones(successors), states).T, 1):
        transition += 0.1 * probabilities[:, None] * np.roll(np.eye(states), offset, axis=1)
    readings = [bm1gen.Gaussian(f"x{index}", random.permutation(states), 1.5) for index in range(sensors)]
    model = bm1gen.Model([f"s{index}" for index in range(states)], readings, transition=transition)
    return bm1gen.compile(model, engine="tracker", **options)


def _compile_grid(side: int, anchors: int, drift: float = 0.3, **options: object) -> bm1gen.Design:
    """Return a tracker on `side` × `side` cells, with ranges to seeded anchors."""
    grid = bm1gen.Grid(bm1gen.Levels(0, 1, side), bm1gen.Levels(0, 1, side))
    positions = np.random.default_rng(side).uniform(0, side, (anchors, 2))
    sensors = [grid.range_sensor(f"r{index}", tuple(at), 2, outliers=0.02) for index, at in enumerate(positions)]
    return bm1gen.compile(bm1gen.Model(grid, sensors, motion=bm1gen.Motion(drift, 1e-3)), **options)


def _compile_filter(sensors: int, bins: int, **options: object) -> bm1gen.Design:
    """Return a two-state filter with seeded categorical sensors."""
    tables = np.random.default_rng(bins).dirichlet(np.full(bins, 20), (sensors, 2))
    readings = [bm1gen.Table(f"x{index}", table) for index, table in enumerate(tables)]
    model = bm1gen.Model(["off", "on"], readings, transition=[[0.98, 0.02], [0.05, 0.95]])
    return bm1gen.compile(model, engine="filter", **options)


_compile_folded = partial(_compile_synthetic, fold=True)

# No coefficient of the estimate is fitted to these designs.
_HELD_OUT_DESIGNS: dict[str, Callable[[], bm1gen.Design]] = {
    "boat 12 × 12": lambda: _compile_boat(12, engine="log"),
    "boat 16 × 16, 2 lanes": lambda: _compile_boat(16, engine="log", lanes=2),
    "breast cancer": lambda: _compile_classifier("breast_cancer", engine="log"),
    "Bernoulli, 17 by 5": lambda: _compile_synthetic("Bernoulli", 17, 5),
    "14 bins, 9 by 6": lambda: _compile_synthetic("Categorical", 9, 6, 14),
    "Multinomial, 6 by 3": lambda: _compile_synthetic("Multinomial", 6, 3),
    "iris, reloadable": lambda: _compile_classifier("iris", engine="log", reloadable=True),
    "wine, folded": lambda: _compile_classifier("wine", engine="log", fold=True),
    "10 bins, 45 by 8, folded": lambda: _compile_folded("Categorical", 45, 8, 10),
    "Bernoulli, 70 by 6, folded, reloadable": lambda: _compile_folded("Bernoulli", 70, 6, reloadable=True),
    "2 sensors of 12 bins": lambda: _compile_filter(2, 12),
    "7 sensors of 200 bins": lambda: _compile_filter(7, 200),
    "3 sensors of 5 bins, 10 bits": lambda: _compile_filter(3, 5, bits=10),
    "35 sensors of 9 bins, folded": lambda: _compile_filter(35, 9, fold=True),
    "chain of 9": lambda: _compile_chain(9, 3, 2),
    "ring of 5, folded": lambda: _compile_chain(5, 1, 4, fold=True),
    "chain of 4, reloadable": lambda: _compile_chain(4, 3, reloadable=True),
    "grid 7 × 7": lambda: _compile_grid(7, 3),
    "boat 5 × 5, 7 bits": lambda: _compile_boat(5, engine="bm1", bits=7, accuracy=0.9),
    "5 bins, 4 by 6": lambda: _compile_synthetic("Categorical", 4, 6, 5, engine="bm1", accuracy=0.9),
    "boat 3 × 3, 6 bits": lambda: _compile_boat(3, engine="paper", bits=6, accuracy=0.9),
    "Bernoulli, 5 by 4": lambda: _compile_synthetic("Bernoulli", 5, 4, engine="paper", accuracy=0.9),
}


def compare_estimates(data: Path | None) -> list[dict]:
    """Estimates against synthesis

    `design.estimate` and Yosys's counts for the bare core on an ECP5, on designs that the estimate was not fitted to.
    Classifiers are given as features by classes.
    """
    rows = []
    for title, compile_design in _HELD_OUT_DESIGNS.items():
        design = compile_design()
        estimated, measured = design.estimate, measure_core(design.spec, route=False)
        rows.append(
            {
                "design": title,
                "engine": design.engine,
                "LUTs": measured.luts,
                "error": f"{estimated['luts'] / measured.luts - 1:+.0%}",
                "block RAMs": measured.block_rams,
                "estimate": estimated["block_rams"],
                "DSP blocks": measured.multipliers,
                "estimate ": estimated["multipliers"],
            }
        )
    return rows


# A board, a title, a function from a size to a design, and the sizes.
_SCALABLE_DESIGNS = [
    ("icebreaker", "dense chain of 6, {} sensors", lambda n: _compile_chain(6, 5, n), range(8, 14)),
    ("icebreaker", "ring of 12, {} sensors", lambda n: _compile_chain(12, 1, n), range(2, 8)),
    ("icebreaker", "folded chain of 10, {} lanes", lambda n: _compile_chain(10, 6, 3, fold=True, lanes=n), range(1, 7)),
    ("hx8k", "reloadable chain of 5, {} sensors", lambda n: _compile_chain(5, 2, n, reloadable=True), range(1, 8)),
    ("icebreaker", "grid 10 × 10, {} anchors", lambda n: _compile_grid(10, n, board="icebreaker"), range(6, 9)),
    ("hx8k", "ring of 11, {} sensors", lambda n: _compile_chain(11, 1, n), range(2, 9)),
    ("hx8k", "chain of 16, {} sensors", lambda n: _compile_chain(16, 3, n), range(2, 9)),
    ("hx8k", "grid 14 × 14, {} anchors", lambda n: _compile_grid(14, n), range(3, 14)),
    ("tangnano9k", "ring of 10, {} sensors", lambda n: _compile_chain(10, 1, n), range(17, 30, 2)),
    ("icestick", "Bernoulli, {} features, 3 classes", lambda n: _compile_synthetic("Bernoulli", n, 3), range(2, 20)),
    ("icestick", "5 bins, {} features, 2 classes", lambda n: _compile_synthetic("Categorical", n, 2, 5), range(2, 20)),
    (
        "icestick",
        "24 bins, {} features, 7 classes",
        lambda n: _compile_synthetic("Categorical", n, 7, 24),
        range(1, 20),
    ),
    (
        "icestick",
        "60 bins, {} features, 12 classes",
        lambda n: _compile_synthetic("Categorical", n, 12, 60),
        range(1, 8),
    ),
    ("icestick", "Bernoulli, {} features, 6 classes", lambda n: _compile_synthetic("Bernoulli", n, 6), range(2, 17)),
    (
        "icebreaker",
        "Multinomial, {} features, 4 classes",
        lambda n: _compile_synthetic("Multinomial", n, 4),
        range(2, 40),
    ),
    (
        "tangnano9k",
        "200 bins, {} features, 30 classes",
        lambda n: _compile_synthetic("Categorical", n, 30, 200),
        range(3, 18),
    ),
    (
        "ulx3s-12f",
        "150 bins, {} features, 50 classes",
        lambda n: _compile_synthetic("Categorical", n, 50, 150),
        range(3, 18),
    ),
    (
        "tangnano9k",
        "reloadable, {} by 4, 16 bins",
        lambda n: _compile_synthetic("Categorical", n, 4, 16, reloadable=True),
        range(4, 60, 2),
    ),
    ("icestick", "folded, {} by 3, 6 bins", lambda n: _compile_folded("Categorical", n, 3, 6), range(10, 300, 10)),
    ("icestick", "folded, {} by 2, 12 bins", lambda n: _compile_folded("Categorical", n, 2, 12), range(220, 400, 40)),
    (
        "icebreaker",
        "folded, {} by 20, 8 bins",
        lambda n: _compile_folded("Categorical", n, 20, 8, lanes=1),
        range(20, 140, 5),
    ),
    (
        "icebreaker",
        "folded Multinomial, {} lanes",
        lambda n: _compile_folded("Multinomial", 50, 18, lanes=n),
        range(6, 11),
    ),
    (
        "tangnano9k",
        "folded, {} by 40, 16 bins",
        lambda n: _compile_folded("Categorical", n, 40, 16, lanes=1),
        range(40, 150, 16),
    ),
    ("icestick", "{} sensors of 4 bins", lambda n: _compile_filter(n, 4), range(1, 10)),
    ("icestick", "{} sensors of 10 bins", lambda n: _compile_filter(n, 10), range(1, 8)),
    ("icestick", "{} sensors of 300 bins", lambda n: _compile_filter(n, 300), range(1, 8)),
    ("icebreaker", "{} sensors of 900 bins", lambda n: _compile_filter(n, 900), range(3, 10)),
    ("icebreaker", "boat {0} × {0}", lambda n: _compile_boat(n, engine="bm1", bits=6, accuracy=0.9), range(3, 12)),
    ("hx8k", "boat {0} × {0}", lambda n: _compile_boat(n, engine="bm1", bits=8, accuracy=0.9), range(4, 12)),
    ("tangnano9k", "boat {0} × {0}", lambda n: _compile_boat(n, engine="bm1", bits=8, accuracy=0.9), range(7, 14)),
]


def _build_largest_fitting(board: str, title: str, make: Callable[[int], bm1gen.Design], sizes: range) -> dict:
    make, target = cache(make), load_board(board)
    first_violation = bisect_left(sizes, True, key=lambda n: find_capacity_violation(make(n).spec, target) is not None)
    largest = sizes[max(0, first_violation - 1)]
    row = {"design": title.format(largest), "board": board}
    if first_violation == 0:
        return row | {"outcome": "not said to fit"}
    required, capacity = asdict(estimate(make(largest).spec, target)), asdict(target.capacity)
    utilization, resource = max(
        (required[field] / max(capacity[field], 1), name) for field, name in RESOURCE_NAMES.items()
    )
    tightest = {"tightest resource": f"{utilization:.0%} of {resource}"}
    try:
        return build_board_row(row["design"], make(largest), board) | tightest | {"outcome": "built"}
    except Bm1genError as error:
        return row | tightest | {"outcome": f"FAILED: {str(error).splitlines()[-1]}"}


def build_designs_at_the_limit(data: Path | None) -> list[dict]:
    """Designs that are only just said to fit

    Kinds of design that the estimate was not fitted to. Each is grown to the last size that is said to fit
    its board, and built. The tightest resource is by the estimate. On a Gowin, nextpnr's count leaves out the LUTs
    that only feed a flip-flop, which the estimate includes. The limit on a Gowin's LUT RAM cells was added
    after the reloadable classifier failed to build.
    """
    return [_build_largest_fitting(*case) for case in _SCALABLE_DESIGNS]


def simulate_unpacked_bitstreams(data: Path | None) -> list[dict]:
    """Bitstreams simulated at their pins

    iCEBreaker bitstreams of `bm1`, `log` and `filter` designs are converted by `icebox_vlog` and simulated in Icarus
    Verilog, with the host driver on the UART pins. Multipliers are built from LUTs.
    """
    cases = [
        ("boat 4 × 4", _compile_boat(4, engine="bm1"), 6),
        ("boat 32 × 32", _compile_boat(32, engine="log", board="icebreaker"), 2),
        ("sticky, with flips", bm1gen.compile("sticky", flip_rates=0.02), 150),
    ]
    rows = []
    for title, design, count in cases:
        X, _ = design.model.sample(count, seed=5)
        with open_bitstream_line(design.spec, load_board("icebreaker")) as line:
            actual = Connection(design, line, timeout=600).run(X).answers
        equal = all(map(np.array_equal, actual, design.run(X).answers, strict=True))
        rows.append({"design": title, "engine": design.engine, "observations": count, "equal": equal})
    return rows


def measure_link_throughput(data: Path | None) -> list[dict]:
    """Serial link throughput

    The host driver sends 5,000 observations to the iCEBreaker's link in Verilator, timed in simulated cycles.
    Utilization is the payload fraction of the busier direction. USB latency is not modelled.
    """
    designs = {
        "iris": _compile_classifier("iris", engine="log"),
        "wine": _compile_classifier("wine", engine="log"),
        "sticky": bm1gen.compile("sticky"),
    }
    rows, baud = [], load_board("icebreaker").uart.baud
    for title, design in designs.items():
        X, _ = design.model.sample(5000, seed=5)
        for call, command in [("predict", Command.BEST), ("predict_proba", Command.POSTERIOR)]:
            with simulated_line(design.spec, "verilator") as line:
                board = Connection(design, line)
                assert np.array_equal(getattr(board, call)(X), getattr(design, call)(X))
            records = board.session.wire
            request_bytes, reply_bytes = records.observation_bytes, records.count_answer_bytes(command)
            byte_times = line.clocks / line.period / 10
            rows.append(
                {
                    "design": title,
                    "call": call,
                    "bytes out": request_bytes,
                    "bytes back": reply_bytes,
                    "utilization": f"{len(X) * max(request_bytes, reply_bytes) / byte_times:.1%}",
                    "answers/s": int(round(len(X) / byte_times * baud / 10, -2)),
                }
            )
    return rows


TABLES = [
    Table(
        "every_board",
        build_for_every_board,
        summary="All {row_count} build, with {LUTs} LUTs and an Fmax of {Fmax, MHz} MHz.",
    ),
    Table(
        "widest_filter",
        build_wide_filter,
        summary="All {row_count} build, with {LUTs} LUTs and an Fmax of {Fmax, MHz} MHz.",
    ),
    Table("large_boats", build_large_grids, hidden_columns=["engine", "estimate", "error", "estimate "]),
    Table("estimates", compare_estimates),
    Table(
        "designs_at_the_limit",
        build_designs_at_the_limit,
        summary="Of {row_count} designs, {outcome:counts}. The error of the LUT estimate is {error}.",
    ),
    Table(
        "unpacked_bitstreams",
        simulate_unpacked_bitstreams,
        summary="{equal:sum} of {row_count} match the simulator, over {observations:sum} observations.",
    ),
    Table("line_rate", measure_link_throughput, hidden_columns=["bytes out", "bytes back"]),
]
