"""Weka's ARFF. liac-arff parses a subset of it, to which each line is rewritten first."""

import re
from collections.abc import Sequence

import arff

from bm1gen.errors import InputError

_QUOTED = r"""('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")"""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?P<type>.*)", re.I)
_WEIGHT = re.compile(r"(?<=[^,\s])[,\s]*\{\s*(\d*\.?\d+(?:[eE][+-]?\d\d?)?|\d+\.)\s*\}$")
_NUMERIC_TYPE = re.compile(r"^(integer|real|numeric)\b.*", re.I)


def parse_arff(text: str) -> tuple[list[Sequence[object]], list[str], list[float]]:
    """Return the rows from the header on, the names of the non-numeric attributes, and the instance weights."""
    lines = [line.strip() for line in re.sub(f"{_QUOTED}|%.*", r"\1", text).split("\n")]
    data_index = next((index for index, line in enumerate(lines) if line.lower() == "@data"), len(lines))
    weights = []
    for index, line in enumerate(lines):
        if attribute := _ATTRIBUTE.match(line):
            # liac-arff has no dates, and would truncate the fraction of an `integer`, which Weka keeps.
            kind = re.sub(r"(?i)^date\b.*", "string", _NUMERIC_TYPE.sub("numeric", attribute["type"]))
            line = f"@attribute {attribute[1]} {kind}"
        elif index > data_index and line:
            weight = _WEIGHT.search(line)
            weights.append(float(weight[1]) if weight else 1.0)
            line = line[: weight.start()] if weight else line
        lines[index] = _replace_tabs(line, "," if index > data_index and not line.startswith("{") else " ")
    try:
        table = arff.load(lines)
    except (arff.ArffException, ValueError, IndexError) as error:
        raise InputError(f"this cannot be read as ARFF: {error}") from None
    types = dict(table["attributes"])
    rows = [["?" if cell is None else cell for cell in row] for row in table["data"]]
    # Empty rows replace the declarations, so that line numbers in messages are those of the file.
    return [*[()] * data_index, list(types), *rows], [name for name in types if types[name] != "NUMERIC"], weights


def _replace_tabs(line: str, delimiter: str) -> str:
    return re.sub(rf"{_QUOTED}|\s*(,)\s*|\s*\t\s*", lambda match: match[1] or match[2] or delimiter, line)
