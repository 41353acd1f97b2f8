"""Parsing and validation of user-supplied flip rates."""

from collections.abc import Iterable
from typing import Any

from bm1gen.errors import InputError
from bm1gen.limits import check_limit

Rates = tuple[tuple[float, ...], ...]
type RatesLike = float | str | Iterable[float | Iterable[float]]


def parse_flip_rates(rates: Any) -> Rates:
    """Return one row per step of a block. A row holds one rate for all bits, or one per bit, LSB first.

    `rates` is a number, a row, a sequence of rows, or text with commas between bits and slashes between steps.
    """
    rates = rates.tolist() if hasattr(rates, "tolist") else rates
    try:
        steps = [step.split(",") for step in rates.split("/")] if isinstance(rates, str) else rates
        items: list[Any] = list(steps) if isinstance(steps, Iterable) else [steps]
        is_nested = any(isinstance(item, Iterable) and not isinstance(item, str) for item in items)
        rows = tuple(tuple(float(rate) for rate in row) for row in (items if is_nested else [items]))
    except TypeError, ValueError:
        examples = "such as 0.01, or 0.1,0.01,0 with one per bit"
        raise InputError(f"flip rates must be numbers, {examples}; got {rates!r}") from None
    if len({len(row) for row in rows}) != 1 or not rows[0]:
        raise InputError(f"flip rates need the same nonzero count at every step, got counts {list(map(len, rows))}")
    if out_of_range := [rate for row in rows for rate in row if not 0 <= rate <= 1]:
        raise InputError(f"flip rates must be probabilities from 0 to 1, not {out_of_range[0]:g}")
    check_limit("steps in a block", len(rows))
    return rows
