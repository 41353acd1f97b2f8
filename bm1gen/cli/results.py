"""A run's answers as a summary or JSON."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from bm1gen.blocks.predictor import Run
from bm1gen.blocks.spec import Status, mark_clipped
from bm1gen.cli.answers import get_answer_columns, open_csv_writer, should_show_posterior, split_run
from bm1gen.cli.common import format_table, get_design_metadata, print_result
from bm1gen.compiler.design import Design
from bm1gen.engines.accuracy import UNRESOLVED_FACTOR, Accuracy, Errors
from bm1gen.engines.registry import list_default_engines
from bm1gen.model.grid import Grid
from bm1gen.model.matrix import select_rows
from bm1gen.model.posterior_stream import ExactPosteriorStream
from bm1gen.model.readings import ReadingsLike, Recording
from bm1gen.model.scales import Categories, ExactLevels
from bm1gen.report import warn

_MAX_DISPLAYED_ROWS = 10


class Report:
    """Accumulates the results of a run on `X`, batch by batch. All answers are retained only if `as_json`.

    Each of `callbacks` receives every batch with its exact posteriors.
    """

    def __init__(self, design: Design, X: ReadingsLike, as_json: bool, posterior: bool | None = None) -> None:
        self.design, self.as_json, self.X = design, as_json, X
        self.posterior = should_show_posterior(design.model, design.spec, posterior)
        self.exact, self.truth = ExactPosteriorStream(design.model, X), X.truth if isinstance(X, Recording) else None
        self.callbacks: list[Callable[[Run, np.ndarray], None]] = []
        self._errors: list[Errors] = []
        self._rows: list[dict[str, np.ndarray]] = []  # a few scalars per observation
        self._answers: list[dict[str, np.ndarray]] = []
        self._output: Path | None = None

    def gather(self, runs: Iterable[Run], output: Path | None) -> None:
        """Consume `runs`, and write them to the CSV file `output` if given."""
        self._output = output
        with open_csv_writer(self.design.model, output, self.posterior) if output else nullcontext() as write:
            for batch in (batch for run in runs for batch in split_run(run, "checking")):
                if write:
                    write(batch)
                self._add_batch(batch)

    def _add_batch(self, batch: Run) -> None:
        start = self.exact.position
        if self.as_json:
            posterior = {batch.spec.value_name: batch.values, "proba": batch.proba} if self.posterior else {}
            self._answers.append(get_answer_columns(batch) | posterior)
        elif start < _MAX_DISPLAYED_ROWS:
            self._answers.append(get_answer_columns(batch.part(slice(_MAX_DISPLAYED_ROWS))))
        if not len(batch):
            return
        exact, grid = np.exp(self.exact.read(len(batch))), batch.model.grid
        status = mark_clipped(batch.answers.status, batch.clipped)
        if batch.spec.has_posterior:
            self._errors.append(Errors.from_posterior(batch.proba, batch.answers.best, status, exact))
        else:
            self._errors.append(Errors.from_best(batch.probability, batch.answers.best, status, exact))
        clipped = batch.clipped | (status == Status.CLIPPED)
        self._rows.append({"status": batch.status, "cycles": batch.cycles, "clipped": clipped})
        if grid is not None and self.truth is not None:
            for name, mean in (("hardware", batch.mean), ("exact", grid.mean(exact))):
                self._rows[-1][name] = np.hypot(*(mean[:, :2] - self.truth[start : self.exact.position]).T)
        for callback in self.callbacks:
            callback(batch, exact)

    def show(self, is_user_data: bool = True) -> None:
        design, row_count = self.design, self.exact.position
        answers = _concatenate_batches(self._answers)
        result = get_design_metadata(design) | {"observations": row_count, "statuses": {}}
        lines, warning = [], None
        if row_count:
            rows = _concatenate_batches(self._rows)
            accuracy = Errors.concatenate(self._errors).summarize(design.model.grid is None)
            violation, cycles = accuracy.accuracy_violation(design.options.accuracy), rows["cycles"]
            if violation and is_user_data:
                suggestion = _suggest_options(design, rows["clipped"], accuracy)
                warning = f"the accuracy goal is missed on these rows: {violation}; {suggestion}"
            result["statuses"] = statuses = dict(Counter(rows["status"].tolist()))
            result |= {"against_exact": accuracy, "shortfall": violation, "mean_cycles": cycles.mean()}
            displayed = {} if self.as_json else {name: column[:_MAX_DISPLAYED_ROWS] for name, column in answers.items()}
            if displayed and design.model.grid is not None:
                displayed |= _format_coordinates(displayed, design.model.grid)
            status_counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
            comparison_note = "" if design.spec.has_posterior else ", of the best hypothesis beside all others"
            lines = [
                format_table([dict(zip(displayed, row, strict=True)) for row in zip(*displayed.values(), strict=True)]),
                *([f"... and {row_count - _MAX_DISPLAYED_ROWS:,} more"] if row_count > _MAX_DISPLAYED_ROWS else []),
                "",
                f"{row_count:,} observation{'s' if row_count > 1 else ''}: {status_counts}",
                *_describe_clipped_inputs(design, rows["clipped"], self.X),
                f"against exact inference{comparison_note}: {accuracy}",
                f"cycles for an answer: mean {cycles.mean():,.0f}, most {cycles.max():,}",
            ]
            if "hardware" in rows and np.isfinite(rows["hardware"] + rows["exact"]).any():
                hardware, exact = (float(np.nanmean(rows[name])) for name in ("hardware", "exact"))
                result["mean_error"] = {"hardware": hardware, "exact": exact}
                lines.append(
                    f"mean distance from the true position: {hardware:.3g}, and {exact:.3g} by exact inference"
                )
        if self._output is not None:
            lines.append(f"wrote {self._output}")
        if self.as_json:
            result |= {"classes": design.classes_} | answers
        print_result(self.as_json, result, "\n".join(lines) or "there are no readings")
        if warning:
            warn(warning)


def _concatenate_batches(batches: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _format_coordinates(columns: dict[str, np.ndarray], grid: Grid) -> dict[str, np.ndarray]:
    """Return the coordinate columns as text that resolves a hundredth of a cell, however far the origin is."""
    formatted = {}
    for axis, levels in grid.axes.items():
        decimals = max(0, 2 - int(np.floor(np.log10(abs(levels.step)))))
        for name in (axis, f"mean_{axis}"):
            texts = [np.format_float_positional(value, decimals, trim="-") for value in columns[name].astype(float)]
            formatted[name] = np.array(texts)
    return formatted


def _suggest_options(design: Design, clipped: np.ndarray, accuracy: Accuracy) -> str:
    """Return advice for a run that misses the accuracy goal."""
    if design.options.flip_rates:
        return "the design flips bits on purpose; compile without --flip-rates to compare"
    if design.options.input_levels and clipped.any():
        return "check that --input-levels cover these readings, and compile with --check-on and this file"
    default_engines = list_default_engines(design.model)
    if default_engines and design.engine not in default_engines:
        return f"compile with --engine {default_engines[0]}, which needs no rare products to fire"
    if design.options.bits:
        return "compile without --bits, or with more"
    if not clipped.any() and accuracy.unresolved > UNRESOLVED_FACTOR * design.options.accuracy:
        if design.model.motion and design.model.motion.controls:
            return "a control is missing or beyond `reach`, or the target jumped; see the model's [motion]"
        return "these readings have zero probability under the model; use a small probability instead of 0"
    return "compile with --check-on and this file, so that the inputs' ranges and precision follow it"


def _describe_clipped_inputs(design: Design, clipped: np.ndarray, X: ReadingsLike) -> list[str]:
    """Return a line per input with out-of-range or unseen values, which often indicate a typo or a wrong unit."""
    rows = np.flatnonzero(clipped)
    if not len(rows):
        return []
    # A reading must be within both the engine's range and the converter's.
    stages = [(design.spec.bare.scales, design.model)]
    if design.spec.converted_sensors:
        stages.append((design.spec.scales, design.host_model))
    lines = {}
    for scales, model in stages:
        for name, scale, column in zip(model.sensor_inputs, scales, select_rows(model.columns(X), rows), strict=True):
            if len(indices := np.flatnonzero(scale.encode(column)[1])):
                reason = "of an unseen category" if isinstance(scale, Categories) else "out of range"
                if isinstance(scale, ExactLevels):
                    reason += " or between its levels"
                value, row_number = column[indices[:1]].tolist()[0], rows[indices[0]] + 1
                lines[name] = f"  {name!r}: {len(indices):,} {reason}, first {value!r} in observation {row_number:,}"
    displayed = list(lines.values())[:_MAX_DISPLAYED_ROWS]
    if len(lines) > len(displayed):
        displayed.append(f"  ... and {len(lines) - len(displayed):,} more inputs")
    return displayed
