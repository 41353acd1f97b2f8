"""The engines, by name."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

from bm1gen.engines.engine import Engine
from bm1gen.errors import make_unknown_name_error
from bm1gen.model.model import Model


class Entry(NamedTuple):
    """A lazily imported engine. `is_default_for` needs no import, since Numba is slow to load."""

    load: Callable[[], Engine]
    is_default_for: Callable[[Model], bool] = lambda model: False  # tried when no option or model file names it


def _make_loader(relative_name: str) -> Callable[[], Engine]:
    return partial(resolve_name, f"bm1gen.engines.{relative_name}")


ENGINES = {
    "bm1": Entry(_make_loader("stochastic.engine:BM1")),
    "paper": Entry(_make_loader("stochastic.engine:PAPER")),
    "log": Entry(_make_loader("log.engine:LOG"), lambda model: not model.sequential),
    "filter": Entry(_make_loader("filter.engine:FILTER"), lambda model: model.is_two_state_chain),
    "tracker": Entry(
        _make_loader("tracker.engine:TRACKER"), lambda model: model.sequential and not model.is_two_state_chain
    ),
}


def get_engine(name: str | None) -> Engine:
    if name not in ENGINES:
        raise make_unknown_name_error("engine", name, ENGINES)
    return ENGINES[name].load()


def list_default_engines(model: Model) -> list[str]:
    return [name for name, entry in ENGINES.items() if entry.is_default_for(model)]
