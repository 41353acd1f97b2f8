"""Parsing the text of a cell: a number in either notation, a name, or a missing value."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pandas as pd

MISSING_CATEGORIES = frozenset({"", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "#n/a", "<na>", "\\n"})
# These further tokens are missing where a number belongs, but can be categories: "none, mild, severe".
MISSING_NUMBERS = MISSING_CATEGORIES | {"none", "nil", "missing", "-", "--", "–", "—", "."}

_NUMBER = r"[+-]?((\d+|[1-9]\d{0,2}([GROUP ']\d{3})+)([MARK]\d*)?|[MARK]\d+)([eE][+-]?\d+)?"
_POINT_NUMBER = re.compile(_NUMBER.replace("MARK", ".").replace("GROUP", ","), re.ASCII)
_COMMA_NUMBER = re.compile(_NUMBER.replace("MARK", ",").replace("GROUP", "."), re.ASCII)
_FROM_POINT, _FROM_COMMA = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")


def normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def get_category_key(text: str) -> str:
    """Return a key that ignores case, spacing and a final period."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


@lru_cache(maxsize=1 << 14)
def get_name_key(text: str) -> str:
    """Return a key that is equal for "Länge cm", "lange_cm" and "Lange.cm"."""
    return re.sub(r"[\s_.#\u0300-\u036f-]", "", unicodedata.normalize("NFKD", text).casefold()) or text


def is_missing(text: str) -> bool:
    return text.strip().casefold() in MISSING_NUMBERS


def parse_number(text: str) -> tuple[float, float]:
    """Return the value with a decimal point and with a decimal comma: NaN if missing, infinite if invalid."""
    text = text.strip() if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if is_missing(text):
        return np.nan, np.nan
    return (
        float(text.translate(_FROM_POINT)) if _POINT_NUMBER.fullmatch(text) else np.inf,
        float(text.translate(_FROM_COMMA)) if _COMMA_NUMBER.fullmatch(text) else np.inf,
    )


def is_number(text: str) -> bool:
    return bool(np.isfinite(parse_number(text)).any())


def parse_numbers(column: np.ndarray, allow_booleans: bool = False) -> np.ndarray:
    """Return `parse_number` of each cell, with shape (2, rows). A `column` of floats had decimal points."""
    if column.dtype != object:
        return np.array([column, np.where(column > np.floor(column), np.inf, column)])
    codes, texts = pd.factorize(column)
    booleans = {"true": "1", "false": "0"} if allow_booleans else {}
    return np.array([parse_number(booleans.get(text.strip().lower()) or text) for text in texts]).T[:, codes]
