"""Splitting delimited text into records and fields."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile, islice, pairwise
from operator import not_
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bm1gen.data.arff import parse_arff
from bm1gen.data.cells import get_name_key, is_number
from bm1gen.data.formats import get_extension, is_workbook, read_bytes, read_text, reject_foreign_format
from bm1gen.errors import InputError
from bm1gen.report import log_info

_HEAD_SIZE = 200
_DELIMITERS = "\t;|,"  # The comma is last, so that it loses a tie to the delimiter of a decimal-comma file.
_NO_DELIMITER = "\x1f"  # for a single column: the unit separator, which text does not contain
_QUOTED_LINES = re.compile(r'(?<![^\t\n])"(?:[^"\n]++|"")*+\n(?:[^"]++|"")*+"(?![^\t\n])')
_QUOTED_FIELD = re.compile(r'(?<![^\t;|, \n])"(?:[^"]++|"")++"(?![^\t;|, \n])')
_QUOTED_ROW_NAME = re.compile(r'"[^"]*"[\t;|, ]("|\S+$)')
csv.field_size_limit(1 << 30)


class Record(NamedTuple):
    line_number: int
    next_line_number: int
    fields: list[str]


class Records:
    """`head` holds the first non-empty records, stripped, and `width` is their typical field count."""

    def __init__(self, path: Path, names: Collection[str], sheet: str | None, allow_single_column: bool = True) -> None:
        """`names` are the required columns. A workbook's `sheet` or an ARFF file is converted to CSV first."""
        reject_foreign_format(path)
        self.is_arff, self.delimiter = get_extension(path) == ".arff", ","
        self.categorical_names, self.weights = [], []  # which only ARFF declares
        if is_workbook(path):
            from bm1gen.data.workbook import read_workbook

            text = _format_csv(read_workbook(read_bytes(path), names, sheet))
        elif self.is_arff:
            rows, self.categorical_names, self.weights = parse_arff(read_text(path))
            text = _format_csv(rows)
        else:
            text = read_text(path)
            self.delimiter = _detect_delimiter(text, names if allow_single_column else ())
        if self.delimiter in ("\t", _NO_DELIMITER) and '"' in text:
            text = _escape_stray_quotes(text, self.delimiter, get_extension(path) == ".tsv")
        self._content, self._skips_spaces = text.rstrip("\n").encode(), self.delimiter != _NO_DELIMITER
        self.head = list(islice(self.iter_records(), _HEAD_SIZE))
        if not self.head:
            raise InputError("the file is empty")
        self.width = _get_typical_width(len(record.fields) for record in self.head)

    def iter_records(self, first_line: int = 1) -> Iterator[Record]:
        """Yield the non-empty records from `first_line` on, with stripped fields."""
        for record in self._parse(first_line, strict=False):
            if not self._is_empty(record.fields):
                yield record._replace(fields=[field.strip() for field in record.fields])

    def starts_with_quote(self, record: Record) -> bool:
        return self._content.split(b"\n", record.line_number - 1)[-1].startswith(b'"')

    def is_table_row(self, record: Record) -> bool:
        """Return whether `record` is a header or data, as opposed to a title or export metadata."""
        filled_count = sum(map(bool, record.fields))
        if is_number(record.fields[0]):
            return True
        if self.width == 2 and filled_count == 1:  # a title, unless it heads a column beside row names
            return not record.fields[0] or (len(record.fields) == 1 and self.starts_with_quote(record))
        max_filled_count = max(sum(map(bool, row.fields)) for row in self.head[-20:])
        return len(record.fields) >= self.width - 1 and 2 * filled_count > max_filled_count

    def read_columns(self, first_line: int, width: int, numeric: Collection[int] = ()) -> list[np.ndarray]:
        """Return the columns without empty rows: as floats if in `numeric` and pandas parses them, else as strings."""
        content, numeric = self._content.split(b"\n", first_line - 1)[-1], set(numeric)
        max_width = max(width, *(len(record.fields) for record in self.head if record.line_number >= first_line))
        try:
            frame = pd.read_csv(
                io.BytesIO(content),
                sep=self.delimiter,
                names=list(range(max_width)),
                dtype={index: object for index in range(max_width) if index not in numeric},
                na_values={index: ["", "NA", "NaN", "nan", "?"] for index in numeric},
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=self._skips_spaces,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            self._validate_rows(first_line, width, max_width)
            raise InputError(f"is not a table: {error}") from None
        parsed = [index for index, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"]
        if len(parsed) < len(numeric):
            return self.read_columns(first_line, width, parsed)
        columns = [frame[index].to_numpy(float if index in numeric else object) for index in range(width)]
        # pandas pads a short row and tolerates a stray quote, so any sign of either starts a strict pass.
        is_padded = np.isnan(columns[-1]).any() if width - 1 in numeric else not all(map(str.strip, columns[-1]))
        if is_padded or max_width > width or len(frame) != content.count(b"\n") + 1:
            is_filled = self._validate_rows(first_line, width, max_width)
            return [column[is_filled] for column in columns]
        return columns

    def _validate_rows(self, first_line: int, width: int, max_width: int) -> np.ndarray:
        """Check that every row has `width` fields, and return a mask of the non-empty rows."""
        is_filled = []
        for line_number, _, fields in self._parse(first_line, strict=True):
            is_filled.append(not self._is_empty(fields))
            if len(fields) > max_width or (is_filled[-1] and len(fields) < width) or "".join(fields[width:]).strip():
                raise InputError(
                    f"line {line_number} has {len(fields)} fields where the table has {width}: "
                    f"{self.delimiter.join(fields)[:60]!r}; complete or remove it, and quote any value with a delimiter"
                )
        if count := is_filled.count(False):
            log_info(f"skipped {count:,} empty row{'s' if count > 1 else ''}; write NA in a row that is an observation")
        return np.array(is_filled)

    def _is_empty(self, fields: list[str]) -> bool:
        """CSV writers mark the empty value of a single column as "", which is not an empty row."""
        return not "".join(fields).strip() and (self._skips_spaces or fields != [""])

    def _parse(self, first_line: int, strict: bool) -> Iterator[Record]:
        lines = islice(io.TextIOWrapper(io.BytesIO(self._content), "utf-8"), first_line - 1, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self._skips_spaces, strict=strict)
        line_number = first_line
        try:
            for fields in reader:
                yield Record(line_number, line_number := first_line + reader.line_num, fields)
        except csv.Error as error:
            raise InputError(f"line {line_number}: a quotation mark is unbalanced ({error})") from None


def _format_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO(newline=None)
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _detect_delimiter(text: str, required_names: Collection[str]) -> str:
    lines = text.split("\n", 10 * _HEAD_SIZE)[: 10 * _HEAD_SIZE]
    keys = [get_name_key(name) for name in required_names]
    for line, next_line in pairwise([*lines, ""]) if len(keys) == 1 else ():
        # A header that is just the required name declares a single column, unless R put row names beside it.
        is_r_table = line.startswith('"') and _QUOTED_ROW_NAME.match(next_line)
        if "\t" not in line and get_name_key(line.strip('" ')) in keys and not is_r_table:
            return _NO_DELIMITER
        if any(get_name_key(field.strip('" ')) in keys for field in re.split(f"[{_DELIMITERS}]", line)):
            break
    lines = [line for line in _QUOTED_FIELD.sub("x", "\n".join(lines)).split("\n") if line.strip()][:_HEAD_SIZE]

    def count_consistent_lines(delimiter: str | None) -> int:
        widths = [len(line.split(delimiter)) for line in lines]
        return widths.count(width) if (width := _get_typical_width(widths)) > 1 else 0

    if count_consistent_lines(delimiter := max(_DELIMITERS, key=count_consistent_lines)):
        return delimiter
    # Spaces are common inside values, so they delimit only where nothing else does.
    return " " if count_consistent_lines(None) > len(lines) / 2 else _NO_DELIMITER


def _escape_stray_quotes(text: str, delimiter: str, is_tsv: bool) -> str:
    """Quote each field that only starts with a quotation mark: TSV and plain lists of texts often have no quoting."""
    tab_counts = list(dropwhile(not_, (line.count("\t") for line in text.split("\n") if line.strip())))
    # If every line has the tabs of a complete row, no field spans lines.
    excluded = '"\n' if delimiter == "\t" and min(tab_counts) == tab_counts[0] else '"'
    content = f"[^{delimiter}\n]"
    field = re.compile(rf'(?<!{content}) *(?:("(?:[^{excluded}]++|"")*+")(?!{content})|"{content}*)')
    if delimiter == _NO_DELIMITER and (is_tsv or '"' in field.sub(lambda match: "" if match[1] else '"', text)):
        if multiline := next((match for match in field.finditer(text) if "\n" in match[0]), None):
            line_number = text.count("\n", 0, multiline.start()) + 1
            raise InputError(f"line {line_number} starts a quoted text that may be several rows; save the file as CSV")
    if excluded != '"' and (multiline := _QUOTED_LINES.search(text)):
        line_number = text.count("\n", 0, multiline.start()) + 1
        log_info(
            f"every line has a full row's tabs, so the quotation mark on line {line_number} is read as text; "
            "if it starts a text of several lines, save the file as CSV"
        )
    return field.sub(lambda match: match[0] if match[1] else '"' + match[0].replace('"', '""') + '"', text)


def _get_typical_width(widths: Iterable[int]) -> int:
    """Return the width that covers the most fields, so that a few short title lines cannot outvote a small table."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (width * counts[width], width), default=0)
