"""Plots of a sequential run: the track on the map, or the states over time. A .gif animates either."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from bm1gen.analysis.plots import get_extent, get_known_proba, save_figure
from bm1gen.blocks.predictor import Run
from bm1gen.files import replace_atomically
from bm1gen.model.grid import Grid
from bm1gen.model.model import Model

_MAX_POINTS, _MAX_FRAMES = 2000, 100
_TRAIL_LENGTH = 40  # points behind the target, in an animation
_MAX_LABELS = 24
_FRAME_MS = 100

FrameDrawer = Callable[[int], None]  # updates the figure for a frame index


class TrackPlot:
    """Plots evenly spaced steps of a run of any length. `truth` is each step's position or state index."""

    def __init__(self, model: Model, restart: np.ndarray, truth: np.ndarray | None) -> None:
        self.model, self.step_count, self._row_count = model, len(restart), 0
        self.steps = _subsample_indices(self.step_count, _MAX_POINTS)
        self.frames = _subsample_indices(len(self.steps), _MAX_FRAMES)  # indices into `steps`
        self.truth = None if truth is None else truth[self.steps]
        self.sequence = restart.cumsum()[self.steps]
        self._series: dict[str, list[np.ndarray]] = {"hardware": [], "exact": [], "flagged": [], "belief": []}

    def add(self, run: Run, exact: np.ndarray) -> None:
        """Append a batch of rows with their exact posteriors."""
        grid, steps = self.model.grid, self._row_count + np.arange(len(run))
        self._row_count += len(run)
        rows, proba = np.isin(steps, self.steps), get_known_proba(run)
        self._series["hardware"].append((proba if grid is None else run.mean)[rows])
        self._series["exact"].append(exact[rows] if grid is None else grid.mean(exact[rows]))
        self._series["flagged"].append(run.status[rows] != "ok")
        if grid is not None:
            frame_proba = proba[np.isin(steps, self.steps[self.frames])]
            self._series["belief"].append(frame_proba.reshape(-1, *grid.shape[:2], max(1, grid.heading)).sum(axis=3))

    def save(self, path: Path) -> None:
        series = {name: np.concatenate(parts) for name, parts in self._series.items() if parts}
        figure = Figure(layout="constrained")
        is_gif = path.suffix.lower() == ".gif"
        grid = self.model.grid
        draw_frame = self._plot_track(figure, grid, series, is_gif) if grid else self._plot_states(figure, series)
        draw_frame(len(self.frames) - 1)
        if is_gif:
            self._save_animation(figure, draw_frame, path)
        else:
            save_figure(figure, path)

    def _save_animation(self, figure: Figure, draw_frame: FrameDrawer, path: Path) -> None:
        canvas, images = FigureCanvasAgg(figure), []
        figure.set_dpi(80)
        canvas.draw()
        figure.set_layout_engine("none")  # so that nothing shifts from frame to frame
        for frame in range(len(self.frames)):
            draw_frame(frame)
            canvas.draw()
            image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
            images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
        with replace_atomically(path) as temporary_path:
            images[0].save(temporary_path, "GIF", save_all=True, append_images=images[1:], duration=_FRAME_MS, loop=0)

    def _plot_track(self, figure: Figure, grid: Grid, series: dict[str, np.ndarray], is_animated: bool) -> FrameDrawer:
        figure.set_size_inches(6.6, 6)
        axes: Any = figure.subplots()
        image = axes.imshow(series["belief"][-1].T, origin="lower", extent=get_extent(grid), cmap="Blues", vmin=0)
        tracks = {"true": (self.truth, "0.45", 1.2), "exact": (series["exact"], "gold", 2.4)}
        tracks["hardware"] = series["hardware"], "crimson", 0.9
        tracks = {name: track for name, track in tracks.items() if track[0] is not None}
        lines = [
            axes.plot([], color=color, linewidth=width, marker="o", label=name)[0]
            for name, (_, color, width) in tracks.items()
        ]
        (flags,) = axes.plot([], "x", color="black", markersize=4, label="not ok" if series["flagged"].any() else None)
        axes.set(xlabel="x", ylabel="y", xlim=get_extent(grid)[:2], ylim=get_extent(grid)[2:])
        figure.colorbar(image, label="the hardware's belief at this step", shrink=0.8)
        figure.legend(loc="outside lower center", ncols=4)

        def draw_frame(frame: int) -> None:
            end = self.frames[frame] + 1
            trail = slice(max(0, end - _TRAIL_LENGTH) if is_animated else 0, end)
            breaks = np.flatnonzero(np.diff(self.sequence[trail])) + 1
            for line, (points, _, _) in zip(lines, tracks.values(), strict=True):
                line.set_data(*np.insert(points[trail, :2], breaks, np.nan, axis=0).T)
                line.set_markevery([len(line.get_xdata()) - 1])
            flags.set_data(*series["hardware"][trail][series["flagged"][trail], :2].T)
            image.set(data=series["belief"][frame].T, clim=(0, np.nan_to_num(series["belief"][frame], nan=1).max()))
            axes.set_title(f"step {self.steps[end - 1] + 1:,} of {self.step_count:,}{self._sampling_note}", fontsize=10)

        return draw_frame

    def _plot_states(self, figure: Figure, series: dict[str, np.ndarray]) -> FrameDrawer:
        figure.set_size_inches(9, 5)
        panels: Any = figure.subplots(2, sharex=True, sharey=True)
        count, images, markers = self.model.hypothesis_count, [], []
        for axes, name in zip(panels, ("exact", "hardware"), strict=True):
            style = {"cmap": "Blues", "vmin": 0, "vmax": 1, "aspect": "auto", "interpolation": "nearest"}
            extent = (0, self.step_count, -0.5, count - 0.5)
            images.append(axes.imshow(series[name].T, origin="lower", extent=extent, **style))
            axes.set_title(name, fontsize=10)
            if count <= _MAX_LABELS:
                axes.set_yticks(range(count), self.model.classes_.tolist(), parse_math=False)
        if self.truth is not None:
            markers.append((panels[0].plot([], ".", color="crimson", markersize=2, label="true state")[0], self.truth))
        if series["flagged"].any():
            marks = np.where(series["flagged"], np.nan_to_num(series["hardware"]).argmax(axis=1), np.nan)
            markers.append((panels[1].plot([], "x", color="darkorange", markersize=4, label="not ok")[0], marks))
        panels[1].set(xlabel=f"step{self._sampling_note}", xlim=(0, self.step_count), ylim=(-0.5, count - 0.5))
        figure.colorbar(images[0], ax=panels, label="probability", shrink=0.8)
        if markers:
            figure.legend(loc="outside lower center", ncols=2, markerscale=2)

        def draw_frame(frame: int) -> None:
            end = self.frames[frame] + 1
            for image, name in zip(images, ("exact", "hardware"), strict=True):
                image.set_data(np.where(np.arange(len(self.steps)) < end, series[name].T, np.nan))
            for line, states in markers:
                line.set_data(self.steps[:end] + 0.5, states[:end])

        return draw_frame

    @property
    def _sampling_note(self) -> str:
        return f" ({len(self.steps):,} of them are drawn)" if len(self.steps) < self.step_count else ""


def _subsample_indices(total: int, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced indices below `total`, including the first and last."""
    return np.linspace(0, total - 1, min(total, max_count)).round().astype(int)
