"""A run's answers as columns, and as a CSV file."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from bm1gen.blocks.predictor import Run
from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError
from bm1gen.files import replace_atomically
from bm1gen.model.model import Model
from bm1gen.model.scales import Label
from bm1gen.report import iter_batches

_BATCH_VALUES = 1 << 18
# Any delimiter that a spreadsheet may be set to, since the text after it would start a cell.
_NEEDS_QUOTES = re.compile(r'[,;|"\s]')


def split_run(run: Run, description: str) -> Iterator[Run]:
    """Yield batches, so that the posteriors of a long file are never all in memory at once."""
    return map(run.part, iter_batches(description, len(run), _BATCH_VALUES // run.spec.hypothesis_count))


def get_answer_columns(run: Run) -> dict[str, np.ndarray]:
    """Return one value per observation in each column; on a grid, also the best point and the posterior mean."""
    grid, best = run.model.grid, run.answers.best
    columns = {"best": run.labels, "probability": run.probability}
    if grid is not None:
        points = np.where(run.answered[:, None], grid.points[best], np.nan)
        columns |= dict(zip(grid.axes, points.T, strict=True))
        columns |= {f"mean_{name}": values for name, values in zip(grid.axes, run.mean.T, strict=True)}
    return columns | {"status": run.status, "cycles": run.cycles}


def should_show_posterior(model: Model, spec: Spec, requested: bool | None) -> bool:
    """Return `requested`, or the default: False for a model with motion, whose runs are long and grids large."""
    if requested and not spec.has_posterior:
        raise InputError("--posterior needs a full answer, but this design has --answer summary")
    if requested is not None:
        return requested
    return model.motion is None and spec.has_posterior


@contextmanager
def open_csv_writer(model: Model, path: Path, posterior: bool) -> Iterator[Callable[[Run], None]]:
    """Yield a function that appends a batch: its answers, a filter's integer LLR and, if `posterior`, probabilities."""
    labels = model.classes_.tolist()
    label_fields = np.array([_quote_field(_escape_formula(label)) for label in labels], dtype=object)

    def write_batch(batch: Run) -> None:
        columns = get_answer_columns(batch) | {"best": np.where(batch.answered, label_fields[batch.answers.best], "")}
        if batch.spec.has_posterior and batch.spec.value_count < batch.spec.hypothesis_count:
            columns[batch.spec.value_name] = batch.values[:, 0]
        if not file.tell():
            header = [*columns, *(_quote_field(f"p_{label}") for label in labels if posterior)]
            file.write(",".join(header) + "\r\n")
        if len(batch):
            fields = [_format_rows(values) for values in columns.values()]
            if posterior:
                fields.append(_format_rows(batch.proba))
            file.write("".join(",".join(row) + "\r\n" for row in zip(*fields, strict=True)))

    with replace_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        yield write_batch


def _format_rows(values: np.ndarray) -> list[str]:
    """Return the CSV text of each row. A float gets the shortest digits that read back exactly; NaN gets none."""
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    # The JSON encoder formats floats several times faster than repr.
    text = msgspec.json.encode(values.reshape(len(values), -1).tolist()).decode()
    return text.replace("null", "").replace(".0,", ",").replace(".0]", "]")[2:-2].split("],[")


def _quote_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _escape_formula(label: Label) -> str:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    return f"'{label}" if isinstance(label, str) and label.lstrip().startswith(("=", "+", "-", "@")) else str(label)
