"""`bm1gen fit`: a labelled data file to a model file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bm1gen.cli.common import (
    INPUT_FILE,
    OUTPUT_FILE,
    SeparatedList,
    check_sheet_option,
    group_option,
    json_option,
    print_result,
    sheet_option,
)
from bm1gen.errors import InputError, add_error_context, format_list

if TYPE_CHECKING:
    from bm1gen.data.columns import Hints
    from bm1gen.model.model import Model

_FitResult = tuple["Model", dict[str, Any], list[str]]  # the model, the JSON result and the text lines


@click.command("fit")
@click.argument("data", type=INPUT_FILE)
@click.option(
    "--target",
    required=True,
    metavar="COLUMN",
    help="The column to predict: its name, its number from 1, first or last. For a map, two: X,Y.",
)
@click.option("-o", "--output", required=True, type=OUTPUT_FILE, help="The model file to write.")
@click.option("--sequence", is_flag=True, help="Rows are time steps of a chain of states.")
@group_option
@sheet_option
@click.option("--grid", type=SeparatedList(int, "N[xM]", "x"), help="Fit a map with this many points a side.")
@click.option("--drift", type=float, metavar="SIGMA", help="Make the map track a target that drifts this far a step.")
@click.option("--ignore", multiple=True, metavar="COLUMNS", help="Leave these columns out.")
@click.option("--categorical", multiple=True, metavar="COLUMNS", help="Use these columns, as categories.")
@click.option("--numeric", multiple=True, metavar="COLUMNS", help="Use these columns, as measurements.")
@click.option("--not-missing", multiple=True, metavar="TEXT", help="A text such as NA that is a real category.")
@click.option("--header/--no-header", default=None, help="Whether the file has a header.  [default: detect]")
@click.option("--force", is_flag=True, help="Replace the model file even if it was typed or edited.")
@json_option
def command(
    data: Path,
    target: str,
    output: Path,
    sequence: bool,
    grid: tuple[int, ...] | None,
    drift: float | None,
    force: bool,
    as_json: bool,
    **hint_options: Any,
) -> None:
    """Fit a model to a CSV, Excel or ARFF file: naive Bayes, a chain of states, or a map over a grid.

    Identifier, timestamp, constant and too sparse columns are left out. Separate several COLUMNS with commas.
    """
    from bm1gen.data.columns import Hints
    from bm1gen.files import append_digest, has_user_content, protect_inputs, write_file
    from bm1gen.model.file import format_model

    hints = Hints(**hint_options)
    if grid is not None and (sequence or hints.group or hints.categorical):
        raise click.UsageError("a map takes no --sequence, --group or --categorical; --drift makes it track")
    if drift is not None and grid is None:
        raise click.UsageError("--drift is for a map; give --grid too")
    if hints.group is not None and not sequence:
        raise click.UsageError("--group splits time steps into sequences; give --sequence too")
    check_sheet_option(hints.sheet, data)
    protect_inputs([output], [data])
    if grid is None:
        model, result, lines = _fit_classes(data, target, hints, sequence, output.stem)
    else:
        model, result, lines = _fit_map(data, target, hints, grid, drift, output.stem)
    content = format_model(model).encode()
    if not force and has_user_content(output, content):
        raise InputError(
            f"{output} was edited, or lacks the mark that `fit` leaves on its own files, so it was kept; "
            "name another file, or add --force to replace it"
        )
    write_file(output, append_digest(content))
    print_result(as_json, {"model": str(output)} | result, "\n".join([*lines, f"wrote {output}"]))


def _fit_classes(data: Path, target: str, hints: Hints, sequence: bool, name: str) -> _FitResult:
    from bm1gen.data.columns import read_training_data
    from bm1gen.importers.fitting import FOLD_COUNT, Fitter
    from bm1gen.model.sensors import Gaussian

    training = read_training_data(data, target, hints)
    with add_error_context(data):
        fitter = Fitter(training, sequence)
        model, accuracy = fitter.fit_model(name), fitter.cross_validate()
    counts = training.labels.value_counts()
    result = {
        "target": training.target,
        "classes": list(fitter.classes),
        "rows": int(counts.sum()),
        "numeric": [sensor.name for sensor in model.sensors if isinstance(sensor, Gaussian)],
        "categorical": [sensor.name for sensor in model.sensors if not isinstance(sensor, Gaussian)],
        "left_out": training.left_out,
        "accuracy": accuracy,
    }
    lines = [
        f"target: {training.target}, {len(counts)} classes ({format_list(fitter.classes)}), {counts.sum():,} rows",
        *_format_columns(result),
        f"cross-validated accuracy: {accuracy:.1%} over {FOLD_COUNT} folds; "
        f"always answering {counts.idxmax()} gives {counts.max() / counts.sum():.1%}",
    ]
    return model, result, lines


def _fit_map(
    data: Path, target: str, hints: Hints, grid: tuple[int, ...], drift: float | None, name: str
) -> _FitResult:
    from bm1gen.data.columns import read_survey
    from bm1gen.importers.fitting import FOLD_COUNT
    from bm1gen.importers.mapping import fit_map

    shape = grid[0], grid[-1]
    if len(grid) > 2:
        raise click.UsageError(f"--grid is N or NxM, got {len(grid)} dimensions")
    survey = read_survey(data, target, hints)
    with add_error_context(data):
        fit = fit_map(survey, shape, drift, name)
    row_count = len(survey.positions)
    result = {
        "target": target,
        "rows": row_count,
        "places": fit.position_count,
        "numeric": [sensor.name for sensor in fit.model.sensors],
        "left_out": fit.left_out,
        "wild_readings": fit.outlier_count,
        "mean_error": fit.error,
    }
    lines = [
        f"target: {target}, {fit.position_count:,} places, {row_count:,} rows, a grid of {shape[0]} by {shape[1]}",
        *_format_columns(result),
        *([f"excluded as outliers: {fit.outlier_count:,} readings"] if fit.outlier_count else []),
        f"mean error of a single fix at places held out: {fit.error:.3g} over {FOLD_COUNT} folds; "
        f"always answering the middle gives {fit.baseline_error:.3g}",
    ]
    return fit.model, result, lines


def _format_columns(result: dict[str, Any]) -> list[str]:
    left_out = [f"{name} ({reason})" for name, reason in result["left_out"].items()]
    columns = {"numeric": result["numeric"], "categorical": result.get("categorical"), "left out": left_out}
    return [f"{kind}: {format_list(names, max_count=40)}" for kind, names in columns.items() if names]
