"""The compile options, the same on every command and in Python."""

import operator
from collections.abc import Mapping
from typing import Any

import msgspec

from bm1gen.blocks.injector.rates import Rates, parse_flip_rates
from bm1gen.engines.input_levels import InputLevels, parse_input_levels
from bm1gen.errors import InputError, make_unknown_name_error
from bm1gen.limits import check_limit
from bm1gen.structs import FrozenStruct

_INTEGER_MINIMUMS = {"bits": 2, "cycles": 1, "lanes": 1, "streams": 1, "slice": 1, "seed": 0}
_ANSWERS = ("full", "summary")


class Options(FrozenStruct, frozen=True, eq=True, kw_only=True, omit_defaults=True):
    """Compile options. None lets the compiler choose. `Engine.options` lists those that an engine supports."""

    engine: str | None = None
    accuracy: float = 0.05
    rng: str | None = None
    cell: str | None = None
    counter: str | None = None
    bits: int | None = None
    cycles: int | None = None
    lanes: int | None = None
    streams: int | None = None
    slice: int | None = None
    seed: int = 0
    random_bits: bytes | None = None
    flip_rates: Rates | None = None
    flip_sign: bool | None = None
    fold: bool | None = None
    answer: str | None = None
    input_levels: InputLevels | None = None
    reloadable: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.accuracy, int | float) or not 0 < self.accuracy < 1:
            raise InputError(f"accuracy is a total variation distance between 0 and 1, not {self.accuracy!r}")
        for name, minimum in _INTEGER_MINIMUMS.items():
            value = getattr(self, name)
            if value is not None:
                if not hasattr(value, "__index__") or value < minimum:
                    raise InputError(f"{name} must be a whole number from {minimum} up, not {value!r}")
                self._set_field(name, operator.index(value))
        check_limit("cycles", self.cycles or 0)
        if self.answer not in (None, *_ANSWERS):
            raise make_unknown_name_error("answer", self.answer, _ANSWERS)
        self._set_field("answer", None if self.answer == "full" else self.answer)
        if self.input_levels is not None:
            self._set_field("input_levels", parse_input_levels(self.input_levels) or None)
        if self.flip_rates is not None:
            self._set_field("flip_rates", parse_flip_rates(self.flip_rates))
        for name in ("flip_sign", "fold", "reloadable"):
            if (value := getattr(self, name)) not in (None, False, True):
                raise InputError(f"{name} must be True or False, not {value!r}")
            self._set_field(name, True if value else None)

    @classmethod
    def from_keywords(cls, **user_options: Any) -> Options:
        """Build options from keywords, ignoring those that are None."""
        if unknown_names := user_options.keys() - set(cls.__struct_fields__):
            raise make_unknown_name_error("option", min(unknown_names), cls.__struct_fields__)
        return cls(**{name: value for name, value in user_options.items() if value is not None})

    @property
    def limits_precision(self) -> bool:
        """Whether an option fixes something that the compiler would otherwise refine until the promise holds."""
        return bool(set(msgspec.to_builtins(self)) - {"accuracy", "seed", "answer", "fold", "lanes", "reloadable"})

    @property
    def engine_specific(self) -> set[str]:
        """The names of the options that are set and that only some engines support."""
        return set(msgspec.to_builtins(self)) - {"engine", "accuracy", "seed", "answer", "input_levels"}


def format_flags(options: Mapping[str, Any]) -> list[str]:
    """Return `options` as command-line arguments."""
    arguments = []
    for name, value in options.items():
        for item in value if name == "input_levels" else [value]:
            arguments.append(f"--{name.replace('_', '-')}")
            if isinstance(item, tuple):
                arguments.append(("x" if name == "grid" else ",").join(map(str, item)))
            elif item is not True:
                arguments.append(str(item))
    return arguments
