"""The definition of a benchmark table, and its rendering as Markdown."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

type Cell = str | float | bool | None
type Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """One benchmark. Its rows are stored in sim/results/AREA.NAME.json.

    `measure` takes the directory of public data sets, and returns no rows if it lacks an input. Its docstring is the
    title and method on the page. The page omits `hidden_columns`. If `summary` is given, it replaces the table: it is a
    format string whose fields are column headings (see `_Column`) or `row_count`.
    """

    name: str
    measure: Callable[[Path | None], list[dict]]
    hidden_columns: Sequence[str] = ()
    summary: str | None = None

    def render_section(self, rows: list[Row], source: str) -> str:
        """Return the title, method and results as Markdown. `source` is cited after the method."""
        title, _, method = inspect.cleandoc(self.measure.__doc__ or self.name).partition("\n")
        return f"### {title}\n\n{method.strip()} ({source})\n\n{self._render_results(rows)}"

    def _render_results(self, rows: list[Row]) -> str:
        headings = dict.fromkeys(heading for row in rows for heading in row)
        if self.summary is not None:
            columns = {heading: _Column([row.get(heading) for row in rows]) for heading in headings}
            return self.summary.format_map(columns | {"row_count": len(rows)})
        visible_headings = [heading for heading in headings if heading not in self.hidden_columns]
        return format_markdown_table([{heading: row.get(heading) for heading in visible_headings} for row in rows])


class _Column:
    """A summary's field. It formats as the range of its cells, or by the specifier `min`, `max`, `sum` or `counts`."""

    def __init__(self, cells: list[Cell]) -> None:
        self.cells = [cell for cell in cells if cell is not None]

    def __format__(self, specifier: str) -> str:
        if specifier == "counts":
            return ", ".join(f"{count} {cell}" for cell, count in Counter(self.cells).items())
        if specifier == "sum":
            return format_cell(sum(map(_parse_number, self.cells)))
        minimum, maximum = (format_cell(select(self.cells, key=_parse_number)) for select in (min, max))
        if specifier:
            return {"min": minimum, "max": maximum}[specifier]
        return minimum if minimum == maximum else f"{minimum} to {maximum}"


def _parse_number(cell: str | float) -> float:
    return float(cell.removesuffix("%")) if isinstance(cell, str) else cell


def format_cell(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, str):
        return cell.replace("|", "\\|")
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 1000 else f"{cell:.4g}"


def format_markdown_table(rows: list[Row]) -> str:
    cells = [{heading: format_cell(cell) for heading, cell in row.items()} for row in rows]
    padded_table = tabulate(cells, "keys", "github", disable_numparse=True)
    return re.sub(r"-{4,}", "---", re.sub(" +", " ", padded_table))
