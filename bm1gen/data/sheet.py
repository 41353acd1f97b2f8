"""A data file as named columns: locating its header, and resolving the notation of its numbers."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from bm1gen.data.cells import get_category_key, get_name_key, is_missing, is_number, normalize_text
from bm1gen.data.records import Record, Records
from bm1gen.errors import InputError, format_list, make_unknown_name_error
from bm1gen.model.readings import compute_sequence_lengths
from bm1gen.model.scales import Label

_TOTAL_LABELS = {"total", "totals", "grand total", "sum"}


class Sheet:
    """The columns of a table whose first rows are `head`. Without a header they are named column1, column2..."""

    def __init__(self, records: Records, first: Record, has_header: bool, is_text: bool = False) -> None:
        """`first` is the header, or else a row of data. With `is_text`, fields may contain unquoted delimiters."""
        self.records, self.has_header, self.first_line = records, has_header, first.next_line_number
        if not has_header:  # Only a title, which fills one field, may precede the data.
            self.first_line = next(row.line_number for row in records.head if row is first or any(row.fields[1:]))
        self.head = [row for row in records.head if row.line_number >= self.first_line]
        if not self.head:
            raise InputError("there are no rows of data")
        names = trim_fields(first.fields) if has_header else []
        width = max((len(trim_fields(row.fields)) for row in self.head if len(row.fields) <= records.width), default=1)
        if not has_header or len(first.fields) == records.width:
            names += [""] * (width - len(names))
        elif len(first.fields) == records.width - 1 and self._has_row_names(first, width - len(names), is_text):
            names = ["", *names]
        self.names = [normalize_text(name) or f"column{index + 1}" for index, name in enumerate(names)]
        self.has_unnamed_first_column = self.has_header and not names[0]
        self.columns: list[np.ndarray] = []

    def _has_row_names(self, header: Record, surplus_count: int, is_text: bool) -> bool:
        """R writes no heading above row names, but an unquoted delimiter in every row also adds a field."""
        cells = self.get_first_cells(0)
        if surplus_count == 1 and all(map(self.records.starts_with_quote, (header, self.head[0]))):
            return True
        if is_text or len(set(cells)) < len(cells):
            return False
        is_counter = len(cells) > 2 and all(map(str.isdecimal, cells)) and (np.diff(np.array(cells, float)) == 1).all()
        if surplus_count == 0 and is_counter:
            raise InputError(
                "each row starts with a count and ends with an empty field, and one of the two has no "
                "heading; add a delimiter to the start or to the end of the header"
            )
        has_word_names = self.records.delimiter in "\t " and not any(map(is_number, cells))
        return surplus_count == 1 and bool(is_counter or has_word_names)

    def get_first_cells(self, index: int) -> list[str]:
        return [row.fields[index] for row in self.head if index < len(row.fields)]

    def load(self, text_indices: Collection[int | None]) -> None:
        """Read all rows into `columns`. Numbers become floats, which is faster, except in `text_indices`."""
        numeric = [i for i in range(len(self.names)) if any(map(is_number, self.get_first_cells(i)[:20]))]
        has_commas = any("," in text and is_number(text) for row in self.head for text in row.fields)
        if has_commas or self.records.delimiter == ";":  # 1.234 may then be an integer.
            numeric = []
        self.columns = self.records.read_columns(self.first_line, len(self.names), set(numeric) - set(text_indices))
        first_column = self.columns[0]
        if self.records.is_arff or len(self.columns) == 1:
            return
        if self.has_header and set(self.head[0].fields) == {"", "-"}:
            raise self.make_error(0, self.head[0].fields.index("-"), "looks like a unit; remove that row, or write NA")
        if first_column.dtype == object and get_category_key(first_column[-1]) in _TOTAL_LABELS:
            if (first_column == first_column[-1]).sum() == 1:
                raise self.make_error(len(first_column) - 1, 0, "starts a row of totals; remove that row")
        if all(column.dtype == object for column in self.columns):
            if (is_header := (np.column_stack(self.columns) == self.names).all(axis=1)).any():
                raise self.make_error(is_header.argmax(), 0, "repeats the header; remove that line")

    def make_error(self, row: int | np.integer, index: int, problem: str) -> InputError:
        line_number, _, fields = next(islice(self.records.iter_records(self.first_line), int(row), None))
        return InputError(f"line {line_number}, column {self.names[index]!r}: {fields[index][:60]!r} {problem}")

    def resolve_column(self, name: str) -> int:
        """Return the index for a heading, a number from 1, a negative number, "first" or "last"."""
        if len(indices := find_name(name, self.names)) > 1:
            numbers = format_list(index + 1 for index in indices)
            raise InputError(f"columns {numbers} are all named {name!r}; rename all but one")
        if indices:
            return indices[0]
        count = len(self.names)
        number = {"first": 1, "last": count}.get(name) or (int(name) if re.fullmatch(r"-?[0-9]{1,9}", name) else 0)
        if 0 < abs(number) <= count:
            return number - 1 if number > 0 else count + number
        if self.has_header:
            raise make_unknown_name_error("column", name, self.names)
        raise InputError(f"there is no column {name!r}, and no header; give a number from 1 to {count}, first or last")

    def resolve_numbers(self, parsed: dict[int, np.ndarray], remedy: str = "") -> dict[int, np.ndarray]:
        """Return each result of `parse_numbers` in the notation that it, or else the others, make unambiguous."""
        failures = (np.isinf(pair).any(axis=1) for pair in parsed.values())
        marks = {"," if point_fails else "." for point_fails, comma_fails in failures if point_fails != comma_fails}
        return {index: self._select_notation(index, pair, marks, remedy) for index, pair in parsed.items()}

    def _select_notation(self, index: int, pair: np.ndarray, marks: set[str], remedy: str) -> np.ndarray:
        (point, comma), is_invalid = pair, np.isinf(pair)
        if (is_text := is_invalid.all(axis=0)).any():
            problem = f"is not a finite number; correct it, or leave it empty if it is missing{remedy}"
            raise self.make_error(is_text.argmax(), index, problem)
        if is_invalid.any(axis=1).all():
            row = is_invalid.argmax(axis=1).max()
            raise self.make_error(row, index, "has another decimal mark than the rows above; use one throughout")
        if is_invalid.any():
            return comma if is_invalid[0].any() else point
        if not (differs := (point != comma) & ~np.isnan(point)).any():
            return point
        # Every mark here precedes three digits, so it may be a thousands separator.
        has_commas, has_points = (abs(comma) < abs(point)).any(), (abs(point) < abs(comma)).any()
        has_semicolons = self.records.delimiter == ";"
        if not has_points and (marks == {","} or (has_semicolons and not marks)):
            return comma
        if not has_commas and (marks == {"."} or not (marks or (has_semicolons and (point == comma).any()))):
            return point
        problem = "may hold a decimal mark or a thousands separator; save with decimal points and no separators"
        raise self.make_error(differs.argmax(), index, problem)

    def map_labels(self, index: int, convert: Callable[[str], Label | None]) -> np.ndarray:
        """Apply `convert` once to each distinct string of a column."""
        codes, texts = pd.factorize(self.columns[index])
        return np.array([convert(normalize_text(text)) for text in texts], dtype=object)[codes]

    def get_run_lengths(self, index: int) -> list[int]:
        """Return the lengths of the runs of equal strings in a column. An empty cell continues its run."""
        groups = pd.Series(self.map_labels(index, lambda text: text or None)).ffill().fillna("").to_numpy()
        return compute_sequence_lengths(groups != np.roll(groups, 1))


def read_sheet(path: str | Path, target: str = "", has_header: bool | None = None, name: str | None = None) -> Sheet:
    """Open a training file, or its sheet `name`, without loading it. A row that names `target` is the header."""
    records = Records(Path(path), [target], name, allow_single_column=False)
    first, *rest = rows = list(filter(records.is_table_row, records.head)) or records.head
    if records.is_arff or has_header is False:
        return Sheet(records, records.head[0] if records.is_arff else first, has_header=records.is_arff)
    for row_index, row in enumerate(rows if target and not is_number(target) else ()):
        if indices := find_name(target, row.fields):
            if not any(row.fields[indices[0]] in later.fields for later in rows[row_index + 1 :]):
                return Sheet(records, row, has_header=True)
            break
    return Sheet(records, first, has_header or _is_header(first, rest, records.width))


def _is_header(first: Record, rest: list[Record], width: int) -> bool:
    """A header has text above numeric columns or, if there are none, names that its columns never repeat."""
    if len(first.fields) < width or not rest:
        return True
    columns = zip(*(row.fields for row in rest if len(row.fields) == width), strict=False)
    named = [(name, cells) for name, cells in zip(first.fields, columns, strict=False) if not is_missing(name)]
    is_text = [not is_number(name) for name, cells in named if 2 * sum(map(is_number, cells[:20])) > len(cells[:20])]
    return 2 * sum(is_text) > len(is_text) if is_text else not any(name in cells for name, cells in named)


def find_name(name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the exact matches, or else of those with the same name key."""
    exact = [index for index, other in enumerate(names) if other == name]
    return exact or [index for index, other in enumerate(names) if get_name_key(other) == get_name_key(name)]


def trim_fields(fields: list[str]) -> list[str]:
    return fields[: max((index for index, field in enumerate(fields) if field), default=0) + 1]
