"""The choice between kinds of term, and reloadable templates for all of a model's terms."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bm1gen.blocks.resources import Resources, Rom
from bm1gen.datapath.estimate import estimate_graph
from bm1gen.errors import add_error_context
from bm1gen.evidence import curve, linear, square  # noqa: F401  # defining a `Term` makes it a candidate
from bm1gen.evidence.headroom import Headroom
from bm1gen.evidence.quantization import Quantization
from bm1gen.evidence.table import count_table_words
from bm1gen.evidence.term import Layout, Term
from bm1gen.model.scales import Scale
from bm1gen.model.sensors import Sensor

_MAX_ESTIMATED_LANES = 8  # beyond this a term's size is proportional to its lanes, and its graph is slow to build


class Choice(NamedTuple):
    term: Term
    gain: float  # the size of an equivalent table over that of `term`


def lower_computed_terms(sensor: Sensor, scale: Scale, quantization: Quantization) -> list[Term]:
    """Return a term of each kind that can compute the costs of `sensor`."""
    if sensor.intercept is not None:  # only a table can store one
        return []
    terms = [term for kind in Term.__subclasses__() if (term := kind.lower(sensor, scale, quantization))]
    if quantization.max_error == math.inf:
        return terms
    return [term for term in terms if term.bound_error(sensor, scale, quantization.step) <= quantization.max_error]


def choose_computed_term(
    sensor: Sensor,
    scale: Scale,
    quantization: Quantization,
    layout: Layout,
    get_size: Callable[[Resources], float],
    table_code_count: int | None = None,
) -> Choice | None:
    """Return the smallest computed term, if there is one. A table would have `table_code_count` codes, if given."""
    terms = lower_computed_terms(sensor, scale, quantization)
    if not terms:
        return None
    sample = layout._replace(lanes=min(layout.lanes, _MAX_ESTIMATED_LANES))
    sizes = [get_size(estimate_graph(term.get_graph(sample))) * layout.lanes / sample.lanes for term in terms]
    size, term = min(zip(sizes, terms, strict=True), key=lambda pair: pair[0])
    # A table's size follows from its shape, so an oversized table is never built.
    width = term.width + 1 if layout.is_relative else term.width * layout.lanes
    table = Rom(width, count_table_words(table_code_count or scale.count, term.hypothesis_count, layout.lanes))
    return Choice(term, get_size(Resources(0, width, (table,))) / size if size else math.inf)


def reserve_term_widths(
    terms: Sequence[Term], sources: Sequence[tuple[Sensor, Scale]], step: float, bits: int, saturation_bits: int
) -> tuple[Term, ...]:
    """Return a reloadable template for each of `terms`, at most `bits` wide."""
    sources, max_widths = sources[: len(terms)], {}
    for term, (sensor, _) in zip(terms, sources, strict=True):
        max_widths[type(sensor)] = max(max_widths.get(type(sensor), 0), term.width)
    headroom = Headroom(sources, step, bits, saturation_bits, any(term.excludes for term in terms), max_widths)
    return tuple(term.reserve_widths([source], headroom) for term, source in zip(terms, sources, strict=True))


def fill_terms(
    templates: Sequence[Term], sources: Sequence[tuple[Sensor, Scale]], step: float, bits: int | None
) -> tuple[Term, ...]:
    """Quantize `sources` into `templates`. Costs saturate at `bits`; raise `InputError` if one still overflows."""
    terms = []
    for template, (sensor, scale) in zip(templates, sources, strict=False):
        with add_error_context(f"sensor {sensor.name!r}"):
            terms.append(template.fill(sensor, scale, step, bits))
    return tuple(terms)
