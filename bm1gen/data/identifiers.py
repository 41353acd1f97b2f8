"""Detecting columns that identify rows instead of classes. Each detector returns the reason, or None."""

import re

import numpy as np
import pandas as pd

from bm1gen.data.cells import is_missing, is_number

MIN_PATTERN_ROWS = 20  # In fewer rows, a weak pattern can be accidental.
IDENTIFIER, TIMESTAMP = "an identifier", "a timestamp"

_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(?i:id|uuid)$|[a-z](Id|ID)$|^(?i:id[\W_])")
_COUNTER_NAME = re.compile(r"(index|idx|serial|no|nr|row|sample|step|frame|#|unnamed: 0)\.?", re.I)  # NO is also a gas
_TIME_NAME = re.compile(r"(^|[\W_])(t|ts|time|timestamp|date|datetime|epoch|millis|seconds)($|[\W_])", re.I)
_DATE_NAME = re.compile(r"(^|[\W_])(date|day|datetime|timestamp)($|[\W_])", re.I)
_SPREADSHEET_DAYS = 25_569, 73_051  # the serial numbers of 1970 and 2100
_CODE = re.compile(r"[A-Z][A-Za-z\d ./_-]*\d[A-Z]?")  # RX 77; a mistyped number, such as 6O, starts with a digit
_DATETIME = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?:\d\d|\d\d?[ -][a-z]{3,9}[ -]\d\d|[a-z]{3,9} \d\d?, \d{4}", re.I
)


def detect_by_text(name: str, first_cells: list[str], column: np.ndarray) -> str | None:
    """Decide from `name` and `first_cells`, which avoids parsing a million distinct strings."""
    if _IDENTIFIER_NAME.search(name):
        return IDENTIFIER
    texts = [text for text in first_cells if not is_missing(text)]
    if sum(bool(_DATETIME.match(text)) for text in texts) > 0.8 * len(texts):
        return TIMESTAMP
    non_digits = [text for text in texts if not text.isdecimal()]
    has_codes = sum(bool(_CODE.fullmatch(text)) for text in non_digits) > 0.8 * len(non_digits)
    if len(set(texts)) > 1 and (has_codes or not any(map(is_number, texts))):
        return _detect_by_cardinality(pd.Series(column[column != ""]))
    return None


def detect_by_values(name: str, column: np.ndarray | pd.Categorical) -> str | None:
    values = pd.Series(column).dropna()
    if isinstance(column, pd.Categorical):
        return _detect_by_cardinality(values)
    if _DATE_NAME.search(name) and values.between(*_SPREADSHEET_DAYS).all():
        return TIMESTAMP
    steps = np.diff(values)
    if _TIME_NAME.search(name) and ((steps >= 0).all() or (steps <= 0).all() or values.min() > 1e9):
        return TIMESTAMP
    if (values % 1 != 0).any():
        return None
    has_unit_steps = len(values) >= 5 and np.mean(abs(steps) == 1) >= 0.8
    if _COUNTER_NAME.fullmatch(name) and (values.is_unique or has_unit_steps):  # It may restart for each recording.
        return IDENTIFIER
    is_shuffled_range = len(values) >= 10 and np.ptp(values) == len(values) - 1
    is_increasing = len(values) >= MIN_PATTERN_ROWS and (steps > 0).all()
    return IDENTIFIER if values.is_unique and (has_unit_steps or is_shuffled_range or is_increasing) else None


def _detect_by_cardinality(values: pd.Series) -> str | None:
    return IDENTIFIER if values.nunique() > min(0.9 * len(values), max(MIN_PATTERN_ROWS, len(values) / 2)) else None
