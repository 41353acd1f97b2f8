"""Reading a model's inputs from a data file, for every command."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from bm1gen.data import cells
from bm1gen.data.records import Record, Records
from bm1gen.data.sheet import Sheet, find_name, trim_fields
from bm1gen.errors import InputError, add_error_context, format_list
from bm1gen.model.model import Model
from bm1gen.model.readings import Recording
from bm1gen.model.scales import Categories, Label, Scale
from bm1gen.report import log_info

type _Scales = dict[str, Scale | None]  # of each required input, in the model's order


def read_readings(path: str | Path, model: Model, group: str | None = None, sheet_name: str | None = None) -> Recording:
    """Return the columns that `model` reads: numbers as floats with NaN, categories as objects with None.

    A new sequence starts wherever the column `group` changes. With motion, columns x and y are the true positions.
    """
    if group is not None and not model.sequential:
        raise InputError(f"--group splits time steps into sequences, but model {model.name!r} has no transitions")
    with add_error_context(path):
        if model.text is not None:
            return Recording({model.text.column: _read_texts(Path(path), model.text.column, sheet_name)}, None)
        by_name = {name: sensor.scale for name, sensor in zip(model.sensor_inputs, model.sensors, strict=True)}
        scales = {name: by_name[name] for name in model.inputs if name in by_name}
        sheet, indices = _locate_columns(Records(Path(path), scales, sheet_name), model.inputs, scales)
        categorical = {indices[name]: scale for name, scale in scales.items() if isinstance(scale, Categories)}
        numeric = [index for index in indices.values() if index not in categorical]
        group_index = None if group is None else sheet.resolve_column(group)
        if group_index in indices.values():
            raise InputError(f"column {group!r} is one of the model's inputs, so it cannot be the --group")
        sheet.load({*categorical, group_index})
        parsed = {index: cells.parse_numbers(sheet.columns[index], allow_booleans=True) for index in numeric}
        values = sheet.resolve_numbers(parsed)
        for index, scale in categorical.items():
            values[index] = sheet.map_labels(index, _make_parser(scale, sheet.records.is_arff))
        columns = {name: values[index] for name, index in indices.items()}
        lengths = None if group_index is None else sheet.get_run_lengths(group_index)
        return Recording(columns, lengths, _read_true_positions(sheet, set(indices.values())) if model.motion else None)


def _read_texts(path: Path, name: str, sheet_name: str | None) -> np.ndarray:
    records = Records(path, [name], sheet_name)
    # Any row of a single column may be the text `name`, so only comments may precede that header.
    rows = (row for row in records.head if records.is_table_row(row) and not row.fields[0].startswith(("# ", "sep=")))
    header = records.head[0] if find_name(name, records.head[0].fields) else next(rows, records.head[0])
    if not find_name(name, header.fields):
        error = _make_missing_column_error([name], header)
        raise InputError(f"{error}. Rename the column of texts, or set `column` under [text] in the model file")
    sheet = Sheet(records, header, has_header=True, is_text=True)
    texts = records.read_columns(sheet.first_line, len(sheet.names))[sheet.resolve_column(name)]
    return np.where(texts == "?", "", texts) if records.is_arff else texts


def _read_true_positions(sheet: Sheet, input_indices: set[int]) -> np.ndarray | None:
    indices = [index for name in "xy" for index in find_name(name, sheet.names) if index not in input_indices]
    parsed = {index: cells.parse_numbers(sheet.columns[index]) for index in indices}
    if len(indices) != 2 or any(np.isinf(pair).all(axis=0).any() for pair in parsed.values()):
        return None
    return np.column_stack(list(sheet.resolve_numbers(parsed).values()))


def _make_parser(scale: Categories, is_arff: bool = False) -> Callable[[str], Label | None]:
    """The model's categories take precedence over missing-value tokens. An unseen string is returned unchanged."""
    by_text = {cells.normalize_text(str(name)): name for name in scale.names}
    keys = [cells.get_category_key(str(name)) for name in scale.names]
    key_counts = Counter(keys)
    by_key = {key: name for key, name in zip(keys, scale.names, strict=True) if key_counts[key] == 1}

    def parse_category(text: str) -> Label | None:
        if is_arff and text == "?":
            return None
        if text in by_text or not text:
            return by_text.get(text)
        if "," in text and (names := [name for name in scale.names if name in cells.parse_number(text)]):
            if len(names) > 1:
                raise InputError(f"{text!r} could be the category {names[0]} or {names[1]}; write it without a comma")
            return names[0]
        default = None if cells.is_missing(text) and not is_arff else by_text.get(text.replace(",", "."), text)
        return by_key.get(cells.get_category_key(text), default)

    return parse_category


def _locate_columns(records: Records, inputs: Sequence[str], scales: _Scales) -> tuple[Sheet, dict[str, int]]:
    """Return the sheet and the column index of each required input: by name, or by position if none is named."""
    keys = set(map(cells.get_name_key, scales))
    header, match_count = None, 0
    for record in records.head:
        count = len(keys & set(map(cells.get_name_key, record.fields)))
        if count > match_count and records.is_table_row(record):
            header, match_count = record, count
        if match_count == len(keys) or _is_data_row(record, inputs, scales):
            break
    if header and match_count == len(keys):
        sheet = Sheet(records, header, has_header=True)
        indices = {name: sheet.resolve_column(name) for name in scales}
        if len(set(indices.values())) < len(scales):
            raise _make_missing_column_error([name for name in scales if name not in header.fields], header)
        return sheet, indices

    rows = (row for row in records.head if records.is_table_row(row) or _is_data_row(row, inputs, scales))
    first = next(rows, records.head[0])
    is_data = _is_data_row(first, inputs, scales, allow_unseen=True) and not records.is_arff
    if is_data and len(first.fields) > 2 and first.fields == list(map(str, range(len(first.fields)))):
        raise InputError(f"line {first.line_number} may be column numbers or readings; add a header")
    # A first row with a number in it is data with a typo, whose own error is the more useful one.
    has_header = not is_data and not any(map(cells.is_number, first.fields))
    if (header and not is_data) or (has_header and not all(re.fullmatch(r"(x|column)\d+", name) for name in inputs)):
        header = header or first
        raise _make_missing_column_error([name for name in scales if not find_name(name, header.fields)], header)
    sheet = Sheet(records, first, has_header)
    order = list(inputs if len(sheet.names) == len(inputs) else scales)
    if len(sheet.names) != len(order):
        raise InputError(
            f"no line names the model's {len(scales)} inputs, and the file has {len(sheet.names)} columns; "
            f"add a header that names {format_list(scales)}"
        )
    if has_header:
        log_info(f"the model has no column names, so it reads {format_list(sheet.names)} in that order")
    else:
        sheet.names = order
    return sheet, {name: index for index, name in enumerate(order) if name in scales}


def _make_missing_column_error(names: list[str], header: Record) -> InputError:
    actual = f"line {header.line_number} has {format_list(header.fields)}"
    return InputError(f"there is no column {format_list(map(repr, names))}; {actual}")


def _is_data_row(record: Record, inputs: Sequence[str], scales: _Scales, allow_unseen: bool = False) -> bool:
    """Return whether `record` parses by position. With `allow_unseen`, half of its values may be unseen categories."""
    fields = record.fields if len(record.fields) in (len(inputs), len(scales)) else trim_fields(record.fields)
    if len(fields) not in (len(inputs), len(scales)):
        return False
    is_known = []
    for name, text in zip(inputs if len(fields) == len(inputs) else scales, fields, strict=True):
        if isinstance(scale := scales.get(name), Categories):
            if (label := _make_parser(scale)(cells.normalize_text(text))) is not None:
                is_known.append(not scale.encode(np.array([label], dtype=object))[1][0])
        elif name in scales and not cells.is_missing(text):
            if not cells.is_number(text) and text.lower() not in ("true", "false"):
                return False
            is_known.append(True)
    return 2 * sum(is_known) >= len(is_known) if allow_unseen else bool(is_known) and all(is_known)
