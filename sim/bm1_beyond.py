"""Plot the effect of regeneration: accuracy against sensor count, and the stochastic filter against the exact one."""

import logging
import warnings
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import BernoulliNB

import bm1gen
from bm1gen.analysis.plots import draw_maps, save_figure

SENSOR_COUNTS = (4, 8, 16, 24, 32, 48, 64)
CYCLES, SLICE, ROUND_CYCLES = 16_384, 4, 512
STEPS = 12


def plot_sensor_sweep() -> Figure:
    """Plot label agreement and cycles on binarized digits, against the number of pixels used."""
    train, test, labels, _ = train_test_split(*load_digits(return_X_y=True), test_size=0.5, random_state=1)
    order = np.argsort(-(train > 7.5).var(axis=0), kind="stable")
    variants = {
        f"plain, {CYCLES:,} cycles": {"cycles": CYCLES, "bits": 14},
        f"sliced by {SLICE}, rounds of {ROUND_CYCLES} cycles": {"slice": SLICE, "cycles": ROUND_CYCLES},
    }
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    agreement_axes, cycle_axes = figure.subplots(1, 2)
    for name, options in variants.items():
        agreements, cycles = [], []
        for count in SENSOR_COUNTS:
            pixels = order[:count]
            estimator = BernoulliNB(binarize=7.5).fit(train[:, pixels], labels)
            run = bm1gen.compile(estimator, engine="bm1", **options).run(test[:, pixels])
            agreements.append(100 * np.mean((run.labels == estimator.predict(test[:, pixels])) & (run.status == "ok")))
            cycles.append(run.cycles.mean())
        agreement_axes.plot(SENSOR_COUNTS, agreements, marker=".", label=name)
        cycle_axes.plot(SENSOR_COUNTS, cycles, marker=".")
    agreement_axes.set(xlabel="sensors (pixels)", ylabel="ok, with scikit-learn's label, %", ylim=(0, 102))
    cycle_axes.set(xlabel="sensors (pixels)", ylabel="cycles an answer", ylim=(0, None))
    agreement_axes.legend(loc="center right")
    return figure


def plot_filter_posteriors() -> Figure:
    model = bm1gen.load("voyage", grid=16)
    X, design = model.sample(STEPS, seed=3)[0], bm1gen.compile(model, engine="bm1", accuracy=0.1)
    posteriors = {
        f"fix {STEPS} alone, exact": model.predict_proba(X[-1:])[0],
        "exact filter": model.predict_proba(X)[-1],
        "stochastic filter": design.predict_proba(X)[-1],
    }
    figure = Figure(figsize=(9, 3.2), layout="compressed")
    draw_maps(figure, model.grid, posteriors, "probability")
    return figure


@click.command(help=__doc__)
@click.option("-o", "--output", type=click.Path(path_type=Path), default=Path(__file__).parent / "out" / "bm1_beyond")
def main(output: Path) -> None:
    logging.getLogger("bm1gen").setLevel(logging.WARNING)
    warnings.simplefilter("ignore", bm1gen.Bm1genWarning)  # the unsliced product is expected to underflow
    save_figure(plot_sensor_sweep(), output / "bm1-sensors.png")
    save_figure(plot_filter_posteriors(), output / "bm1-filter.png")
    print(f"wrote the figures to {output}")


if __name__ == "__main__":
    main()
