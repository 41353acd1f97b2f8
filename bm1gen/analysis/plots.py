"""Saving figures, and plotting a posterior."""

from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from bm1gen.blocks.predictor import Run
from bm1gen.engines.accuracy import compute_total_variation
from bm1gen.errors import make_unknown_name_error
from bm1gen.files import replace_atomically
from bm1gen.model.grid import Grid
from bm1gen.model.readings import ReadingsLike

_MAX_BARS = 24


def check_plot_path(path: Path) -> None:
    suffixes = [f".{file_type}" for file_type in FigureCanvasBase.get_supported_filetypes()] + [".gif"]
    if path.suffix.lower() not in suffixes:
        raise make_unknown_name_error("picture format", path.suffix, [".png", ".pdf", ".svg", ".gif"])


def save_figure(figure: Figure, path: Path) -> None:
    check_plot_path(path)
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110, format=path.suffix[1:].lower())


def get_known_proba(run: Run) -> np.ndarray:
    """Return the posteriors. For a summary answer, all but the best hypothesis's probability are zero."""
    if run.spec.has_posterior:
        return run.proba
    return (np.arange(run.spec.hypothesis_count) == run.answers.best[:, None]) * run.probability[:, None]


def plot_posterior(run: Run, X: ReadingsLike) -> Figure:
    """Plot the hardware and exact posteriors of the first row of `X`."""
    model = run.model
    first_row = model.get_readings_by_input(model.columns(X), slice(1))
    exact, hardware = model.predict_proba(first_row), get_known_proba(run.part(slice(1)))
    accuracy_text = "the best alone"
    if run.spec.has_posterior:
        accuracy_text = f"TV {compute_total_variation(hardware, exact)[0]:.3f}"
    title = f"hardware: {run.cycles[0]:,} cycles, {accuracy_text}, {run.status[0]}"
    figure = Figure(figsize=(9, 4), layout="constrained")
    if model.grid is not None:
        draw_maps(figure, model.grid, {"exact posterior": exact[0], title: hardware[0]})
        if not run.spec.has_posterior:
            for axes, mean in zip(figure.axes, (model.grid.mean(exact), run.mean), strict=False):
                axes.plot(*mean[0, :2], "x", color="crimson", label="mean")
            figure.axes[1].legend()
        return figure

    indices = np.sort(np.argsort(-np.fmax(exact[0], hardware[0]))[:_MAX_BARS])
    axes, positions = figure.subplots(), np.arange(len(indices))
    axes.bar(positions - 0.2, exact[0, indices], 0.4, label="exact posterior")
    axes.bar(positions + 0.2, hardware[0, indices], 0.4, label=title)
    rotation = 45 if len(indices) > 8 else 0
    axes.set_xticks(positions, model.classes_[indices].tolist(), parse_math=False, rotation=rotation)
    axes.set_ylabel("probability")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def get_extent(grid: Grid) -> list[float]:
    """Return the left, right, bottom and top edges of `grid`."""
    return [axis.first + axis.step * edge for axis in (grid.x, grid.y) for edge in (-0.5, axis.count - 0.5)]


def draw_maps(figure: Figure, grid: Grid, maps: dict[str, np.ndarray], label: str = "probability") -> None:
    """Draw `maps` of values over `grid` side by side, with the colour scale of the first."""
    panels = figure.subplots(1, len(maps), sharey=True, squeeze=False)[0]
    extent = get_extent(grid)
    maps = {title: values.reshape(*grid.shape[:2], -1).sum(axis=2) for title, values in maps.items()}  # over headings
    max_value = np.nan_to_num(next(iter(maps.values())), nan=1).max()
    images = []
    for axes, (title, values) in zip(panels, maps.items(), strict=True):
        images.append(axes.imshow(values.T, origin="lower", extent=extent, vmin=0, vmax=max_value))
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("x")
    panels[0].set_ylabel("y")
    figure.colorbar(images[0], ax=panels, label=label, shrink=0.85)
