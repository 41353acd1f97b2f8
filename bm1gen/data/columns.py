"""Reading a training file or a survey, and classifying each column as numeric, categorical or unusable."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bm1gen.data.cells import MISSING_CATEGORIES, get_category_key, is_missing, is_number, normalize_text, parse_numbers
from bm1gen.data.identifiers import MIN_PATTERN_ROWS, detect_by_text, detect_by_values
from bm1gen.data.sheet import Sheet, find_name, read_sheet
from bm1gen.errors import InputError, add_error_context, format_list
from bm1gen.report import log_info

type Features = dict[str, np.ndarray | pd.Categorical]  # A numeric column is floats, with NaN for missing.
type Reasons = dict[str, str]  # why each unused column is left out

_MAX_CODE_COUNT = 8  # Integers with no more distinct values are codes, not measurements.
_MIN_VALUE_COUNT = 10


@dataclass(frozen=True)
class Hints:
    """The options of `fit` that override detection."""

    ignore: Collection[str] = ()
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    not_missing: Collection[str] = ()
    header: bool | None = None
    group: str | None = None
    sheet: str | None = None


@dataclass
class TrainingData:
    inputs: list[str]
    target: str
    labels: pd.Categorical
    weights: np.ndarray  # of the rows
    features: Features
    left_out: Reasons
    lengths: list[int] | None  # of the sequences


@dataclass
class Survey:
    positions: np.ndarray  # x and y of each row
    readings: dict[str, np.ndarray]  # floats, with NaN for missing
    left_out: Reasons


def read_training_data(path: str | Path, target: str, hints: Hints = Hints()) -> TrainingData:
    """`target` and `hints` name columns as `Sheet.resolve_column` accepts them."""
    with add_error_context(path):
        sheet = read_sheet(path, target, hints.header, hints.sheet)
        target_index = sheet.resolve_column(target)
        features, left_out = _read_features(sheet, {target_index}, hints, detect_codes=True)
        labels = _read_classes(sheet, target_index, hints)
        require_features(features, left_out)
        weights = np.array(sheet.records.weights or np.ones(len(labels)))
        lengths = None if hints.group is None else sheet.get_run_lengths(sheet.resolve_column(hints.group))
        return TrainingData(sheet.names, sheet.names[target_index], labels, weights, features, left_out, lengths)


def read_survey(path: str | Path, target: str, hints: Hints) -> Survey:
    """`target` names the x and y columns, separated by a comma."""
    with add_error_context(path):
        sheet = read_sheet(path, target.split(",")[0].strip(), hints.header, hints.sheet)
        indices = [sheet.resolve_column(name.strip()) for name in target.split(",")]
        if len(indices) != 2 or indices[0] == indices[1]:
            raise InputError(f"a map's target is the two columns of a position, as in --target x,y, not {target!r}")
        features, left_out = _read_features(sheet, set(indices), hints, detect_codes=False)
        x, y = sheet.resolve_numbers({index: parse_numbers(sheet.columns[index]) for index in indices}).values()
    if not (has_position := ~np.isnan(x + y)).all():
        log_info(f"skipped {np.count_nonzero(~has_position):,} rows with no position")
    if set(sheet.records.weights) - {1}:
        log_info("a map ignores instance weights")
    readings = {}
    for name, column in features.items():
        if not isinstance(column, np.ndarray):
            left_out[name] = "not numbers"
            continue
        # A counter of the positions repeats in all rows of each.
        distinct = pd.DataFrame({"x": x, "y": y, "value": column}).dropna().drop_duplicates()
        is_per_position = len(distinct) > 1 and not hints.numeric and not distinct.duplicated(["x", "y"]).any()
        if is_per_position and (reason := detect_by_values(name, distinct["value"].to_numpy())):
            left_out[name] = reason
        else:
            readings[name] = column[has_position]
    return Survey(np.column_stack([x, y])[has_position], readings, left_out)


def require_features(names: Collection[str], left_out: Reasons) -> None:
    if not names:
        reasons = format_list(f"{name} ({reason})" for name, reason in left_out.items()) or "there is only the target"
        raise InputError(f"no column is left to fit: {reasons}; add data, or force one with --numeric or --categorical")


def _read_features(sheet: Sheet, targets: set[int], hints: Hints, detect_codes: bool) -> tuple[Features, Reasons]:
    """Load `sheet`, and return its usable columns and the reason why each other one is left out."""
    ignored, numeric = _resolve_columns(sheet, hints.ignore), _resolve_columns(sheet, hints.numeric)
    categorical = _resolve_columns(sheet, hints.categorical)
    group = set() if hints.group is None else {sheet.resolve_column(hints.group)}
    for index, role_count in Counter([*(ignored | group), *numeric, *(categorical | targets)]).items():
        if role_count > 1:
            raise InputError(f"column {sheet.names[index]!r} is given two roles; choose one")
    name_counts = Counter(sheet.names)
    for index, name in enumerate(sheet.names):
        if (count := name_counts[name]) > 1:
            if index not in ignored:
                raise InputError(f"{count} columns are named {name!r}; rename them, or ignore them by number")
            sheet.names[index] = f"{name} ({index + 1})"
    names, reasons = sheet.names, dict.fromkeys(ignored, "ignored") | dict.fromkeys(group, "the groups")
    candidates = set(range(len(names))) - reasons.keys() - targets
    detected = candidates - categorical - numeric
    categorical |= {index for index in detected if names[index] in sheet.records.categorical_names}
    sheet.load(categorical | targets | group | (detected if hints.not_missing else set()))

    for index in detected:
        if reason := detect_by_text(names[index], sheet.get_first_cells(index), sheet.columns[index]):
            reasons[index] = reason
    parsed = {index: parse_numbers(sheet.columns[index]) for index in sorted(candidates - categorical - reasons.keys())}
    parsed = {i: pair for i, pair in parsed.items() if i in numeric or _is_numeric(sheet.columns[i], pair, hints)}
    numbers = sheet.resolve_numbers(parsed, remedy=", or give the column to --categorical or --ignore")
    features: Features = {}
    for index in sorted(candidates - reasons.keys()):
        column = numbers[index] if index in numbers else _read_categories(sheet, index, hints)
        values = pd.Series(column).dropna()
        if values.nunique() < 2:
            reasons[index] = "constant" if len(values) else "empty"
        elif index not in detected:
            features[names[index]] = column
        elif len(values) < min(_MIN_VALUE_COUNT, len(column) / 10):
            reasons[index] = "too sparse"
        elif index == 0 and sheet.has_unnamed_first_column and values.is_unique and _is_integer(values):
            reasons[index] = "row names"
        elif reason := detect_by_values(names[index], column):
            reasons[index] = reason
        elif detect_codes and _is_integer(values) and _is_category_codes(values):
            features[names[index]] = pd.Categorical(pd.array(column, "Int64"))
        else:
            features[names[index]] = column
    return features, {names[index]: reasons[index] for index in sorted(reasons)}


def _resolve_columns(sheet: Sheet, arguments: Collection[str]) -> set[int]:
    """Each argument is one name, which may contain a comma, or else a comma-separated list."""
    lists = [[text] if find_name(text, sheet.names) else text.split(",") for text in arguments]
    return {sheet.resolve_column(name.strip()) for names in lists for name in names}


def _is_numeric(column: np.ndarray, parsed: np.ndarray, hints: Hints) -> bool:
    """Mostly numbers. The other cells are then errors, unless they recur among a few values, as in 1, 2, 3+."""
    is_word = np.isinf(parsed).all(axis=0) | pd.Series(column).isin(hints.not_missing).to_numpy()
    if not is_word.any():
        return True
    words_recur = pd.Series(column[is_word]).value_counts().min() > 1 and len(pd.unique(column)) <= _MAX_CODE_COUNT
    return bool(np.count_nonzero(~is_word & ~np.isnan(parsed[0])) >= is_word.sum() and not words_recur)


def _is_integer(values: pd.Series) -> bool:
    return values.dtype == float and bool(((values % 1 == 0) & (abs(values) < 2**53)).all())


def _is_category_codes(values: pd.Series) -> bool:
    return set(values.unique()) == {0, 1} or values.nunique() <= min(_MAX_CODE_COUNT, len(values) / _MIN_VALUE_COUNT)


def _read_categories(sheet: Sheet, index: int, hints: Hints) -> pd.Categorical:
    """Merge spellings of a word into the most frequent, except short ones (genotypes AA and Aa) and those of ARFF."""
    name, counts, is_arff = sheet.names[index], pd.Series(sheet.columns[index]).value_counts(), sheet.records.is_arff
    labels: dict[str, str | None] = {}
    spellings: dict[str, str] = {}
    for text in (normalize_text(str(cell)) for cell in counts.index):
        key = get_category_key(text)
        is_missing_token = text == "?" if is_arff else text.casefold() in MISSING_CATEGORIES
        if not text or (is_missing_token and text not in hints.not_missing):
            labels[text] = None
        else:
            labels[text] = text if is_arff or len(key) <= 2 else spellings.setdefault(key, text)
    if len(counts) < len(sheet.columns[index]) / 2 or len(counts) <= _MAX_CODE_COUNT:
        if merged := [f"{text!r} as {label!r}" for text, label in labels.items() if label not in (None, text)]:
            log_info(f"in {name}, read {format_list(merged)}")
        if missing := [repr(text) for text, label in labels.items() if label is None and text not in ("", "?")]:
            log_info(f"in {name}, read {format_list(missing)} as missing; --not-missing makes it a category")
    # 1 and 1.0 become one integer, but a code such as 007 stays a string.
    integer = r"0|-?[1-9][0-9]{0,17}" if is_arff else r"[+-]?(0|[1-9][0-9]{0,17})([.,]0{1,2})?"
    if all(re.fullmatch(integer, label) for label in labels.values() if label):
        return pd.Categorical(sheet.map_labels(index, lambda text: labels[text] and int(re.split("[.,]", text)[0])))
    return pd.Categorical(sheet.map_labels(index, labels.get))


def _read_classes(sheet: Sheet, index: int, hints: Hints) -> pd.Categorical:
    name, labels = sheet.names[index], _read_categories(sheet, index, hints)
    classes, row_count = [str(label) for label in labels.categories], np.count_nonzero(labels.codes >= 0)
    if len(classes) < 2:
        raise InputError(f"the target {name!r} needs two or more classes, but holds {format_list(classes) or 'none'}")
    is_continuous = all(is_number(text) or is_missing(text) for text in classes) and re.search("[.,]", "".join(classes))
    if len(classes) > max(MIN_PATTERN_ROWS, row_count / (10 if is_continuous else 2)):
        raise InputError(
            f"the target {name!r} has {len(classes):,} values in {row_count:,} rows, so it is no set of classes; "
            "name another column, or group its values"
        )
    if row_count < len(labels):
        log_info(f"skipped {len(labels) - row_count:,} rows with no {name}")
    return labels
