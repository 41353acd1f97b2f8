"""ADC inputs and summary answers."""

import sys
import warnings
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from bench.table import Table
from sklearn import datasets
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler

import bm1gen
from bm1gen import Levels
from bm1gen.blocks.spec import Inputs, Status
from bm1gen.fpga.board import load_board
from bm1gen.fpga.estimate import compute_size, estimate_core, find_capacity_violation
from bm1gen.fpga.measure import measure_core
from bm1gen.fpga.platform import get_clock_hz
from bm1gen.link.host import Connection
from bm1gen.link.uart import compute_bit_period
from bm1gen.link.virtual import simulated_line
from bm1gen.rtl.backends import run_backend

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from hard_posteriors import compute_max_errors, compute_mean_error, generate_hard_posteriors

_BOARD = "ulx3s-85f"
_IRIS_LEVELS = {"*": Levels(0, 0.002, 4096)}


@cache
def _compile_summary(model: str, grid: int | None, engine: str) -> bm1gen.Design:
    return bm1gen.compile(
        _make_rover_model() if model == "rover" else bm1gen.load(model, grid=grid), engine=engine, answer="summary"
    )


def _make_rover_model() -> bm1gen.Model:
    grid = bm1gen.Grid(Levels(0, 1, 8), Levels(0, 1, 8), heading=16)
    sensors = grid.range_sensor("r", (0, 0), 0.7, outliers=0.05), grid.bearing_sensor("b", (9, 2), 15, relative=True)
    return bm1gen.Model(grid, sensors, motion=bm1gen.Motion(0.2, 1e-4, forward="forward", turn="turn", turn_sigma=5))


def _unwrap_design(design: bm1gen.Design) -> bm1gen.Design:
    return bm1gen.Design(design.name, design.model, design.spec.inner, design.options, design.accuracy)


def _fit_classifier(name: str, binned: bool) -> tuple[Any, np.ndarray]:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    steps = (KBinsDiscretizer(8, encode="ordinal"), CategoricalNB()) if binned else (StandardScaler(), GaussianNB())
    with warnings.catch_warnings(action="ignore"):  # about bins that collapse
        return make_pipeline(*steps).fit(X, y), X


def measure_summary_error(data: Path | None) -> list[dict]:
    """Summary error

    The worst difference from the full answer over nine designs, on 2,000 samples with 30% of readings missing and on
    6,000 synthetic posteriors.
    """
    cases = [("weather", None, "log"), ("weather", None, "paper"), ("sticky", None, "filter")]
    cases += [("boat", 32, "log"), ("boat", 64, "log"), ("boat", 32, "bm1"), ("voyage", 32, "tracker")]
    rows, rng = [], np.random.default_rng(0)
    for model, grid, engine in [*cases, ("voyage", 64, "tracker"), ("rover", None, "tracker")]:
        design = _compile_summary(model, grid, engine)
        X, model_grid = design.model.sample(2000, seed=7)[0], design.model.grid
        X[rng.random(X.shape) < 0.3] = np.nan
        run, full = design.run(X), _unwrap_design(design).run(X)
        assert np.array_equal(run.best, full.best) and np.array_equal(run.status, full.status)
        synthetic_cases = (
            [] if design.spec.odds else generate_hard_posteriors(design.model.hypothesis_count, 1000, rng).values()
        )
        synthetic_errors = np.max(
            [compute_max_errors(design, nats, rng) for nats in synthetic_cases] or [[np.nan] * 2], axis=0
        )
        mean_error = (
            compute_mean_error(model_grid, run.mean[run.answered], full.proba[run.answered]).max()
            if model_grid
            else None
        )
        rows.append(
            {
                "design": f"{model} {' × '.join(map(str, design.spec.shape))}".strip() + f", {engine}",
                "probability, sampled": round(float(np.nanmax(abs(run.probability - full.probability))), 4),
                "probability, synthetic": round(float(synthetic_errors[0]), 4) if synthetic_cases else None,
                "mean, sampled": round(float(mean_error), 3) if model_grid else None,
                "mean, synthetic": round(float(synthetic_errors[1]), 3) if model_grid else None,
            }
        )
    return rows


def measure_summary_throughput(data: Path | None) -> list[dict]:
    """Summary throughput on the serial link

    Answers per second on 32 × 32 grids, from a ULX3S simulated in Verilator at 25 MHz and 3 Mbaud, without USB latency.
    """
    board, rows = load_board(_BOARD), []
    period = compute_bit_period(get_clock_hz(board), board.uart.baud)
    for model, engine in [("boat", "log"), ("voyage", "tracker")]:
        summary, rates = _compile_summary(model, 32, engine), []
        assert find_capacity_violation(summary.spec, board, tight=True) is None
        for design, count in ((_unwrap_design(summary), 12), (summary, 200)):
            X = design.model.sample(count, seed=5)[0]
            with simulated_line(design.spec, "verilator", period) as line:
                assert np.array_equal(Connection(design, line).run(X).values, design.run(X).values)
            rates.append(count / line.clocks * get_clock_hz(board))
        throughput = {"full": round(rates[0]), "summary": round(rates[1]), "ratio": round(rates[1] / rates[0])}
        rows.append({"design": f"{model}, {engine}"} | throughput)
    return rows


def measure_adc_agreement(data: Path | None) -> list[dict]:
    """Label agreement behind a 12-bit ADC

    Gaussian and binned classifiers of four data sets run as Verilog, behind a simulated ADC that spans each feature
    with a 5% margin. Agreement collapses where the ADC moves readings off a bin edge or a class's constant value, as
    with the blank pixels of digits; `compile` then warns.
    """
    rows = []
    for name in ("iris", "wine", "breast_cancer", "digits"):
        for fold, binned in product([True] if name == "digits" else [False, True], [False, True]):
            estimator, X = _fit_classifier(name, binned)
            spans = np.where(np.ptp(X, axis=0), np.ptp(X, axis=0), 1)
            offsets, steps = X.min(axis=0) - spans / 20, 1.1 * spans / 4095
            codes = np.rint((X - offsets) / steps).astype(np.int32)
            levels = {f"x{index}": Levels(*pair, 4096) for index, pair in enumerate(zip(offsets, steps, strict=True))}
            design = bm1gen.compile(estimator, X, input_levels=levels, fold=fold)
            input_indices = [design.model.inputs.index(input_name) for input_name in design.model.sensor_inputs]
            inputs = Inputs(codes[:, input_indices], np.zeros(len(X), bool))
            answers = run_backend(design.spec, inputs, "verilator" if name == "digits" else "icarus")
            labels = design.classes_[answers.best]
            variant = ("binned" if binned else "Gaussian") + (", folded" if fold else "")
            decoded = offsets + steps * codes
            rows.append(
                {
                    "model": f"{name.replace('_', ' ')}, {variant}",
                    "agreement, quantized": f"{np.mean(labels == estimator.predict(decoded)):.1%}",
                    "agreement, original": f"{np.mean(labels == estimator.predict(X)):.1%}",
                    "flagged": f"{np.mean(answers.status != Status.OK):.1%}",
                    "warned": not design.meets_goal,
                }
            )
    return rows


def measure_wrapper_overhead(data: Path | None) -> list[dict]:
    """Overhead of ADC inputs and summaries

    Resources and latency are those added to the core. Fmax is that of the whole design, placed once.
    """
    gaussian, binned = _fit_classifier("iris", False), _fit_classifier("iris", True)
    wide = {"*": Levels(-2.5, 12.5 / 2**24, 1 << 24)}
    designs = {
        "iris, 12-bit ADCs": bm1gen.compile(*gaussian, input_levels=_IRIS_LEVELS),
        "iris, 24-bit ADCs": bm1gen.compile(*gaussian, input_levels=wide),
        "iris, folded, 12-bit ADCs": bm1gen.compile(*gaussian, input_levels=_IRIS_LEVELS, fold=True),
        "binned iris, 12-bit ADCs": bm1gen.compile(*binned, input_levels=_IRIS_LEVELS),
        "iris, summary": bm1gen.compile(*gaussian, answer="summary"),
        "sticky, summary": _compile_summary("sticky", None, "filter"),
        "boat 32 × 32, log, summary": _compile_summary("boat", 32, "log"),
        "rover 8 × 8 × 16, summary": _compile_summary("rover", None, "tracker"),
    }
    rows = []
    for name, design in designs.items():
        specs = design.spec.bare, design.spec
        bare, wrapped = measure_core(specs[0], route=False), measure_core(specs[1])
        bare_estimate, wrapped_estimate = (compute_size(estimate_core(spec.estimate_resources())) for spec in specs)
        titles = "LUT4s", "flip-flops", "block RAMs", "DSPs"
        rows.append(
            {"design": name, "bare size": round(compute_size(bare))}
            | {
                title: wrapped_count - bare_count
                for title, bare_count, wrapped_count in zip(titles, bare, wrapped, strict=False)
            }
            | {
                "size": round(compute_size(wrapped) - compute_size(bare)),
                "estimated": round(wrapped_estimate - bare_estimate),
            }
            | {
                "cycles": specs[1].max_latency_cycles - specs[0].max_latency_cycles,
                "Fmax, MHz": round(wrapped.fmax_mhz or 0),
            }
        )
    return rows


TABLES = [
    Table("hardware", measure_wrapper_overhead, hidden_columns=["bare size", "block RAMs", "size", "estimated"]),
    Table(
        "converter_labels",
        measure_adc_agreement,
        summary="Labels match scikit-learn's on {agreement, quantized} of the quantized rows, and on {agreement, "
        "original} of the original rows.",
    ),
    Table(
        "summary_error",
        measure_summary_error,
        summary="The probability differs by at most {probability, sampled:max} on samples and {probability, "
        "synthetic:max} on synthetic posteriors; the mean position by {mean, sampled:max} and {mean, "
        "synthetic:max} cell.",
    ),
    Table("summary_on_the_link", measure_summary_throughput, hidden_columns=["ratio"]),
]
