"""Accuracy as a function of the bit-flip rate, for stateless engines."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from bm1gen.analysis.filter_noise import Estimate
from bm1gen.compiler.design import Design
from bm1gen.engines.accuracy import compute_total_variation
from bm1gen.engines.registry import get_engine
from bm1gen.engines.validation import EvaluationSet
from bm1gen.errors import InputError
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import track_progress

DEFAULT_RATES = (0.0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
DEFAULT_SAMPLE_COUNT = 400
_REPEAT_COUNT = 20  # repeats are independent: they share neither faulty tables nor observations


def sweep_flip_rates(
    design: Design, rates: Sequence[float] | None = None, X: ReadingsLike | None = None, samples: int | None = None
) -> list[dict]:
    """Return a row per fault site and rate, with 95% confidence intervals, on `X` or on `samples` random draws."""
    engine = get_engine(design.engine)
    if not engine.fault_sites:
        raise InputError(f"engine {design.engine} has no fault injection sites")
    spec, rng = design.spec, np.random.default_rng(design.options.seed)
    if X is None:
        X = design.model.sample(samples or DEFAULT_SAMPLE_COUNT, design.options.seed)[0]
    evaluation_set = EvaluationSet(design.model, X)
    inputs = evaluation_set.get_inputs(spec)
    if not len(inputs.codes):
        raise InputError("fault injection needs at least 1 row of readings, got 0")
    # With few readings, each is used in several repeats.
    order = np.resize(rng.permutation(len(inputs.codes)), max(_REPEAT_COUNT, len(inputs.codes)))
    repeats = [(rows, inputs.part(rows)) for rows in np.array_split(order, _REPEAT_COUNT)]
    fault_free_best = spec.simulate(inputs).best

    rates = DEFAULT_RATES if rates is None else rates
    table = []
    for site, rate in track_progress(list(product(engine.fault_sites, rates)), "injecting faults"):
        distances, agreements = [], []
        for rows, batch in repeats:
            answers = engine.simulate_faulty(spec, batch, site, rate, rng)
            distances.append(
                compute_total_variation(spec.compute_posterior(answers), evaluation_set.exact[rows]).mean()
            )
            agreements.append(np.mean(answers.best == fault_free_best[rows]))
        row = {"site": site, "rate": rate} | _compute_confidence_interval("mean_tv", distances)
        table.append(row | _compute_confidence_interval("same_best", agreements))
    return table


def _compute_confidence_interval(name: str, fractions: Sequence[float]) -> dict[str, float]:
    """Return the mean of `fractions` and its 95% Student's t interval, clamped to [0, 1]."""
    mean, margin = Estimate.from_samples(np.array(fractions))
    return {name: mean, f"{name}_low": max(0.0, mean - margin), f"{name}_high": min(1.0, mean + margin)}


def plot_sweep(rows: Sequence[dict]) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2)
    labels = {"mean_tv": "mean TV from the exact posterior", "same_best": "fraction that keep their best hypothesis"}
    for axes, (name, label) in zip(panels, labels.items(), strict=True):
        for site in dict.fromkeys(row["site"] for row in rows):
            points = [
                (row["rate"], row[name], row[f"{name}_low"], row[f"{name}_high"]) for row in rows if row["site"] == site
            ]
            rate, mean, low, high = zip(*sorted(points), strict=True)
            (line,) = axes.plot(rate, mean, marker="o", label=site)
            axes.fill_between(rate, low, high, color=line.get_color(), alpha=0.2)
        axes.set_xscale("symlog", linthresh=min((row["rate"] for row in rows if row["rate"]), default=1))
        axes.set(xlabel="probability that a bit flips", ylabel=label, ylim=(0, 1.02), xlim=(0, None))
    panels[0].legend(title="flips in")
    return figure
