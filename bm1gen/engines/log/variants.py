"""Variants of a log spec at a fixed precision, which differ in which terms are tabulated or computed."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bm1gen.engines.log.machine import LogMachine
from bm1gen.errors import LimitError
from bm1gen.evidence.lower import choose_computed_term
from bm1gen.evidence.quantization import Quantization
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import Layout, Term
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import estimate_size
from bm1gen.limits import check_limit
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale

_SPLIT_COUNT = 8  # intervals between tabulating all terms and computing all


def generate_parallel_variants(
    model: Model, scales: tuple[Scale, ...], quantization: Quantization, lanes: int, board: Board | None = None
) -> Iterator[LogMachine]:
    """Yield the spec in which each term has its smallest form on `board`, then ones with more or fewer tables."""
    choices = {
        index: choice
        for index, source in enumerate(zip(model.sensors, scales, strict=True))
        if (choice := choose_computed_term(*source, quantization, Layout(lanes), partial(estimate_size, board=board)))
    }
    ranked = sorted(choices, key=lambda index: -choices[index].gain)
    best_count = sum(choice.gain > 1 for choice in choices.values())  # of computed terms
    other_counts = set(np.linspace(0, len(ranked), _SPLIT_COUNT + 1).round().astype(int).tolist()) - {best_count}
    for count in [best_count, *sorted(other_counts, key=lambda count: abs(count - best_count))]:
        computed = {index: choices[index].term for index in ranked[:count]}
        try:
            yield _build_spec(model, scales, computed, quantization, lanes)
        except LimitError:
            if count == best_count:
                raise


def _build_spec(
    model: Model, scales: tuple[Scale, ...], computed: dict[int, Term], quantization: Quantization, lanes: int
) -> LogMachine:
    step, max_width = quantization.step, quantization.max_width
    table_scales = [scale for index, scale in enumerate(scales) if index not in computed]
    check_limit("table entries", model.hypothesis_count * sum(scale.count for scale in table_scales))
    terms = tuple(
        computed.get(index) or TableTerm.from_logs(sensor.compute_log_table(scale), step, max_width)
        for index, (sensor, scale) in enumerate(zip(model.sensors, scales, strict=True))
    )
    with np.errstate(divide="ignore"):
        prior = TableTerm.from_logs(np.log(model.prior)[None], step)
    saturates = any(term.width == max_width for term in terms)
    ceiling = compute_ceiling(model, step, max_width) if saturates else None
    return LogMachine(scales, terms, prior, step, lanes, ceiling)


def compute_ceiling(model: Model, step: float, bits: int) -> int:
    """Return the best score from which an answer is unresolved, for costs that saturate at `bits`.

    Saturation overweights a hypothesis, but leaves its score at least `2 ** bits - 1`. While the best score is below
    the ceiling, all such hypotheses together have at most a third of the posterior.
    """
    margin = math.log(2 * max(1, model.hypothesis_count - 1))
    return max(0, (1 << bits) - math.ceil(margin / step))
