"""The parts of the BIF format that pgmpy's reader gets wrong.

A `default` entry gives the distribution for every combination of parent states that has no entry of its own.
pgmpy takes it for a `table` entry, so it is removed before parsing and applied to the parsed tables.
"""

import re
from typing import NamedTuple

import numpy as np

from bm1gen.errors import InputError

_STRING_OR_COMMENT = re.compile(r'("[^"]*")|/\*.*?\*/|//[^\n]*', re.DOTALL)
_PROBABILITY_BLOCK = re.compile(r"(\bprobability\s*\([^{]*\{)([^}]*)\}")


class DefaultRow(NamedTuple):
    """The `default` entries of one probability block, and the number of its entries for given parent states."""

    entries: list[str]
    explicit_count: int


def preprocess_bif(text: str) -> tuple[str, list[DefaultRow | None]]:
    """Return `text` without its `default` entries, and those entries for each probability block in order."""
    default_rows: list[DefaultRow | None] = []

    def extract_defaults(block: re.Match[str]) -> str:
        entries = [entry.strip() for entry in block[2].split(";")]
        defaults = [entry for entry in entries if re.match(r"default\s", entry)]
        explicit_count = sum(entry.startswith("(") for entry in entries)
        default_rows.append(DefaultRow(defaults, explicit_count) if defaults else None)
        if not defaults:
            return block[0]
        return block[1] + "".join(f"\n{entry};" for entry in entries if entry and entry not in defaults) + "\n}"

    text = _STRING_OR_COMMENT.sub(lambda match: match[1] or "", text)
    text = _PROBABILITY_BLOCK.sub(extract_defaults, text)
    # pgmpy silently skips a block unless a line end comes straight after its brace.
    return "".join(line.rstrip() + "\n" for line in text.split("\n")), default_rows


def fill_default_rows(tables: dict[str, np.ndarray], default_rows: list[DefaultRow | None]) -> None:
    """Fill, in place, the columns of `tables` that had no entry. Each has shape (states, parent combinations)."""
    if len(tables) != len(default_rows):
        raise InputError(f"found {len(default_rows)} probability blocks for {len(tables)} variables")
    for (variable, table), default_row in zip(tables.items(), default_rows, strict=True):
        if default_row is None:
            continue
        if len(default_row.entries) > 1:
            raise InputError(f"{variable} has {len(default_row.entries)} default entries; keep one")
        probabilities = default_row.entries[0].replace(",", " ").split()[1:]
        if len(probabilities) != len(table):
            raise InputError(f"{variable} has {len(table)} states, but {len(probabilities)} default probabilities")
        is_specified = table.any(axis=0)
        if is_specified.sum() < default_row.explicit_count:
            raise InputError(f"{variable} has an entry that is repeated or all zero")
        table[:, ~is_specified] = np.array(probabilities, dtype=np.float64)[:, None]
