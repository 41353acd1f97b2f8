"""Selection of the fault campaign and the plot for a design. A binary filter has its own of each."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
from matplotlib.figure import Figure

from bm1gen.analysis import fault_campaign, filter_faults, tracker_faults
from bm1gen.analysis.filter_plots import plot_llr
from bm1gen.analysis.plots import plot_posterior, save_figure
from bm1gen.analysis.track_plots import TrackPlot
from bm1gen.blocks.predictor import Run
from bm1gen.blocks.spec import Spec
from bm1gen.engines.filter.spec import FilterSpec
from bm1gen.engines.tracker.spec import TrackerSpec
from bm1gen.errors import InputError
from bm1gen.model.model import Model, make_restart_mask
from bm1gen.model.readings import ReadingsLike, Recording, get_lengths


def get_fault_campaign(spec: Spec) -> ModuleType:
    """Return the module whose `sweep_flip_rates` and `plot_sweep` apply to `spec`."""
    if isinstance(spec, TrackerSpec):
        return tracker_faults
    return filter_faults if isinstance(spec, FilterSpec) else fault_campaign


class _FirstBatchPlot:
    """A plot that uses only the first batch of a run."""

    def __init__(self, draw: Callable[[Run], Figure]) -> None:
        self._draw, self._runs = draw, []

    def add(self, run: Run, exact: np.ndarray) -> None:
        self._runs = self._runs or [run]

    def save(self, path: Path) -> None:
        save_figure(self._draw(self._runs[0]), path)


def create_plot(spec: Spec, model: Model, X: ReadingsLike, path: Path) -> TrackPlot | _FirstBatchPlot:
    """Return a plot that receives each batch through `add`, and is then written by `save`."""
    row_count, is_animated = len(model.columns(X)[0]), path.suffix.lower() == ".gif"
    if not row_count:
        raise InputError("there are no readings to plot")
    if model.sequential and (is_animated or not (spec.has_posterior and isinstance(spec.bare, FilterSpec))):
        truth = X.truth if isinstance(X, Recording) else None
        return TrackPlot(model, make_restart_mask(row_count, get_lengths(X)), truth)
    if is_animated:
        raise InputError("a .gif needs a sequential model, but this one has neither transitions nor motion; use .png")
    return _FirstBatchPlot(partial(plot_llr if model.sequential else plot_posterior, X=X))
