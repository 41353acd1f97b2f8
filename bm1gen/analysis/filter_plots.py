"""Plots of the filter's LLR, fault sweeps and energy allocations."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bm1gen.blocks.predictor import Run
from bm1gen.engines.filter.machine import FilterMachine
from bm1gen.model.chain import compute_llr
from bm1gen.model.posterior_stream import ExactPosteriorStream
from bm1gen.model.readings import ReadingsLike

_MAX_STEPS = 5000


def plot_llr(run: Run, X: ReadingsLike) -> Figure:
    """Plot the exact and hardware LLRs over time, and their difference."""
    spec, model = run.spec.bare, run.model
    assert isinstance(spec, FilterMachine)
    limit = spec.top * spec.step
    rows = ExactPosteriorStream(model, X)
    exact, step_count = compute_llr(rows.read(min(len(run), _MAX_STEPS))), len(rows.restart)
    hardware = np.where(run.answered[:_MAX_STEPS], run.values[:_MAX_STEPS, 0] * spec.step, np.nan)
    clamped = exact.clip(-limit, limit)

    figure = Figure(figsize=(9, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    marker = "." if len(clamped) < 50 else None
    label = "exact, clamped to the word's range" if (abs(exact) > limit * (1 + 1e-9)).any() else "exact"
    top.axhline(0, color="0.7", linewidth=0.8)
    top.plot(clamped, linewidth=2.2, marker=marker, label=label)
    top.plot(hardware, linewidth=0.9, marker=marker, label=f"hardware, {spec.bits} bits")
    first, second = model.classes_.tolist()
    top.set_ylabel(f"log P({second}) / P({first})", parse_math=False)
    bottom.plot(hardware - clamped, color="C3", linewidth=0.8, marker=marker)
    x_label = f"step (the first {len(clamped):,} of {step_count:,})" if step_count > len(clamped) else "step"
    bottom.set(ylabel="difference", xlabel=x_label)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def plot_gap_sweep(rows: Sequence[dict], gap_label: str = "mean gap to the float filter's LLR, nats") -> Figure:
    """Plot the gap with its bounds, and the decision error rates, against the flip rate."""
    rows = sorted(rows, key=lambda row: row["rate"])
    rates = _get_column(rows, "rate")
    figure = Figure(figsize=(10, 4), layout="constrained")
    gap_axes, decision_axes = figure.subplots(1, 2)
    linear_threshold = 10 ** np.floor(np.log10(rates[rates > 0].min(initial=1)))
    for axes in gap_axes, decision_axes:
        axes.set_xscale("symlog", linthresh=linear_threshold, linscale=0.8)
        axes.set_xlabel("flip rate of each bit")
    _plot_error_bars(gap_axes, rates, rows, "gap", "simulated")
    for key, style in (("upper_bound", "--"), ("lower_bound", ":")):
        if (bound := _get_column(rows, key))[np.isfinite(bound)].any():
            gap_axes.plot(rates, bound, style, color="0.3", label=key.replace("_", " "))
    gap_axes.set(ylabel=gap_label, yscale="log" if _get_column(rows, "gap").all() else "linear")
    _plot_error_bars(decision_axes, rates, rows, "disagreement", "not the float filter's")
    if "error" in rows[0]:
        _plot_error_bars(decision_axes, rates, rows, "error", "not the hidden state")
        if np.isfinite(predicted := _get_column(rows, "predicted_error")).any():
            decision_axes.plot(rates, predicted, "x", color="black", zorder=3, label="from the Markov chain")
    decision_axes.set_ylabel("fraction of decisions")
    gap_axes.legend()
    decision_axes.legend()
    return figure


def plot_energy_allocations(tables: Mapping[str, Sequence[dict]], fault_free_error: float) -> Figure:
    """Plot the energy per bit and the decision error of each allocation, for each of `tables`, keyed by title."""
    figure = Figure(figsize=(10, 3.6 * len(tables)), layout="constrained")
    panels = figure.subplots(len(tables), 2, squeeze=False, width_ratios=(3, 2))
    for (energy_axes, error_axes), (title, rows) in zip(panels, tables.items(), strict=True):
        for index, row in enumerate(rows):
            energies, color = np.mean(row["energies"], axis=0), f"C{index}"
            bit_indices = np.arange(len(energies))
            label = f"{row['allocation']}: {row['energy']:.3g} in all"
            energy_axes.bar(bit_indices + 0.27 * (index - 1), energies, 0.27, color=color, label=label)
            energy_axes.set_xticks(bit_indices)
            error_axes.errorbar(index, row["error"], row["error_margin"], fmt="o", color=color, capsize=4)
        names = [row["allocation"] for row in rows]
        error_axes.plot(names, _get_column(rows, "predicted_error"), "x", color="black", zorder=3, label="predicted")
        error_axes.axhline(fault_free_error, linestyle=":", color="0.4", label="with no faults")
        error_axes.set(ylabel="decision error", title="simulated, with 95% intervals")
        error_axes.margins(x=0.2, y=0.25)
        energy_axes.set(title=title, xlabel="magnitude bit, lowest first", ylabel="energy a step")
        energy_axes.margins(y=0.35)
        energy_axes.legend(loc="upper left")
        error_axes.legend()
    return figure


def _get_column(rows: Sequence[dict], key: str) -> np.ndarray:
    return np.array([row.get(key) for row in rows], dtype=np.float64)


def _plot_error_bars(axes: Axes, x: np.ndarray, rows: Sequence[dict], key: str, label: str) -> None:
    axes.errorbar(x, _get_column(rows, key), _get_column(rows, f"{key}_margin"), marker="o", capsize=3, label=label)
