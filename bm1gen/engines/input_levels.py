"""Parsing of the `input_levels` option, which describes each input's ADC."""

import math
from collections.abc import Mapping
from typing import Any

from bm1gen.errors import InputError, add_error_context
from bm1gen.limits import check_limit
from bm1gen.model.scales import Levels

InputLevels = tuple[tuple[str, float, float, int], ...]  # each input's name, first reading, step and count

_SYNTAX = "NAME=FIRST:STEP:COUNT"
_MIN_STEP_ULPS = 64  # at the reading of largest magnitude


def parse_input_levels(value: object) -> InputLevels:
    """Normalize `value`: a mapping of names to `Levels`, NAME=FIRST:STEP:COUNT strings, or an earlier result."""
    with add_error_context("input_levels"):
        if isinstance(value, Mapping):
            entries = [_unpack_levels(name, levels) for name, levels in value.items()]
        elif isinstance(value, str | list | tuple):
            entries = [_parse_entry(entry) for entry in ([value] if isinstance(value, str) else value)]
        else:
            raise InputError(f"expected a dict from each input's name to its Levels, not {value!r}")
        by_name = {}
        for name, first, step, count in entries:
            with add_error_context(repr(name)):
                if name in by_name:
                    raise InputError("it is given twice")
                by_name[name] = _validate_levels(first, step, count)
    return tuple((name, *by_name[name]) for name in sorted(by_name))


def _unpack_levels(name: object, levels: object) -> tuple[str, float, float, int]:
    if not isinstance(levels, Levels):
        raise InputError(f"{name!r} needs a Levels(first, step, count), not {levels!r}")
    return str(name), levels.first, levels.step, levels.count


def _parse_entry(entry: Any) -> tuple[str, float, float, int]:
    try:
        name, *numbers = entry
        if isinstance(entry, str):
            name, text = entry.rsplit("=", 1)
            numbers = text.split(":")
        first, step, count = numbers
        return name, float(first), float(step), int(count)
    except TypeError, ValueError:
        raise InputError(f"{entry!r} is not of the form {_SYNTAX}, with an integer COUNT; try x=0:0.001:4096") from None


def _validate_levels(first: float, step: float, count: int) -> tuple[float, float, int]:
    check_limit("codes of a converter", count, "COUNT is the number of codes, such as 4096 for 12 bits")
    if count < 2:
        raise InputError(f"a converter has 2 codes or more, not {count}")
    if not step > 0:
        raise InputError(f"the step must be above 0, not {step:g}; invert the bits of a converter that counts down")
    max_magnitude = max(abs(first), abs(first + step * count))
    if not (math.isfinite(first + step * count) and step > _MIN_STEP_ULPS * math.ulp(max_magnitude)):
        raise InputError(f"{count:,} steps of {step:g} from {first:g} are not distinct, finite readings")
    return first, step, count
