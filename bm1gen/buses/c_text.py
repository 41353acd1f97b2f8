"""Formatting of user-supplied names and numbers as C."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

_MAX_NAME_LENGTH = 40


def format_c_string(text: object) -> str:
    """Return a UTF-8 literal. Octal escapes end after three digits, and escaping `?` prevents trigraphs."""
    content = str(text).encode(errors="surrogatepass")
    return '"' + re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], content).decode() + '"'


def make_c_names(texts: Iterable[object]) -> list[str]:
    """Return distinct macro suffixes. If two would collide or one is empty, all end in their index."""
    ascii_texts = (unicodedata.normalize("NFKD", str(text)).encode("ascii", "ignore").decode() for text in texts)
    names = [
        re.sub(r"[^A-Z0-9]+", "_", re.sub(r"^-(?=\d)", "MINUS_", text.upper()))[:_MAX_NAME_LENGTH]
        for text in ascii_texts
    ]
    names = [name.strip("_") for name in names]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"{name}_{index}".lstrip("_") for index, name in enumerate(names)]


def format_c_double(value: float) -> str:
    """An infinite bound becomes the largest double, which no reading exceeds."""
    return repr(min(max(float(value), -sys.float_info.max), sys.float_info.max))


def choose_c_unsigned(values: Sequence[int]) -> str:
    """Return the narrowest unsigned C type that holds `values`."""
    return next(f"uint{bits}_t" for bits in (8, 16, 32) if max(values, default=0) >> bits == 0)
