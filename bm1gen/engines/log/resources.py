"""The resources of a log core on an ECP5, without synthesis."""

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import Resources, estimate_comparator_luts, estimate_counter_luts, sum_resources
from bm1gen.datapath.estimate import estimate_graph
from bm1gen.engines.log.spec import ScoreSpec


def estimate_core(spec: ScoreSpec, summation: Resources) -> Resources:
    """Return the resources of `summation`, the scores' registers and the arg-min."""
    width, lanes, index_bits = spec.value_width, spec.lanes, count_tree_levels(spec.hypothesis_count)
    score_bits = lanes * width
    luts = 2 + 3 * score_bits * bool(spec.window)
    if spec.beats == 1 and lanes > 1 and not (spec.ceiling is not None or spec.can_underflow or spec.excludes):
        luts -= width  # the minimum is unused, so the arg-min's last multiplexer is removed
    parts = [Resources(luts, score_bits * (spec.search_latency + spec.score_latency), ()), estimate_graph(spec.arg_min)]
    if spec.beats > 1:
        luts = estimate_comparator_luts(width) + 3 * index_bits * (lanes.bit_count() > 1)
        parts.append(Resources(luts, width + index_bits, (), compared_bits=width, carry_chains=1))
    return sum_resources([summation, *parts])


def estimate_sequencer(spec: ScoreSpec) -> Resources:
    """Return a parallel core's input register and group counter, and the delay lines of its control signals."""
    group_bits, stages = count_tree_levels(spec.beats), spec.sum_latency + spec.search_latency
    if spec.beats == 1:
        return Resources(0, sum(spec.code_widths) + stages, ())
    flip_flops = sum(spec.code_widths) + (group_bits + 3) * stages
    return Resources(2 + estimate_counter_luts(group_bits), flip_flops, (), carry_chains=1)
