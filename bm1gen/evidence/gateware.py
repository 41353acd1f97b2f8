"""Gateware for the parallel summation and for the arg-min."""

from collections.abc import Callable, Sequence
from itertools import batched

from amaranth.hdl import Const, Module, Signal, Value

from bm1gen.blocks.dither.gateware import get_dither
from bm1gen.blocks.pipeline import register
from bm1gen.datapath.gateware import add_datapath
from bm1gen.evidence.parallel import ParallelSum
from bm1gen.evidence.term import Term


def add_parallel_sum(
    m: Module,
    summation: ParallelSum,
    codes: Sequence[Value],
    get_group: Callable[[Term, int], Value],
    phase: Value | None = None,
) -> list[tuple[Value, ...]]:
    """Return each lane's sum and impossible flag, `summation.latency` cycles after each sensor's `codes`.

    `get_group` takes a term and a delay, and returns that term's group, so many cycles after `codes`. `phase` is the
    dither counter, which must be held like the codes.
    """
    costs = []
    for (sensor, term), graph in zip(summation.addends, summation.term_graphs, strict=True):
        delay = summation.term_latency - graph.latency
        code = Const(0) if sensor is None else codes[sensor]
        code = code if summation.layout.holds_codes else register(m, code, f"code{sensor}", delay)
        dither = Const(1 << term.dither_width >> 1) if phase is None else get_dither(phase, term.dither_width)
        name = "prior" if sensor is None else f"term{sensor}"
        group = get_group(term, delay) if graph.inputs[1] in graph.live_nodes else Const(0)
        costs += add_datapath(m, name, graph, [code, group, dither])
    return list(batched(add_datapath(m, "adder_tree", summation.tree, costs), 2, strict=True))


def add_running_minimum(m: Module, score: Value, index: Value, first: Value, count: int) -> tuple[Value, Value]:
    """Return registers with the minimum `score` since `first` was set, and its earliest `index` below `count`."""
    min_score = Signal(len(score), reset_less=True)
    best = Signal(range(max(2, count)), reset_less=True)
    with m.If(first | (score < min_score)):
        m.d.sync += [min_score.eq(score), best.eq(index)]
    return min_score, best
