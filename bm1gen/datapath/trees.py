"""Pipelined reduction trees."""

from collections.abc import Sequence
from functools import cache
from itertools import batched

from bm1gen.datapath.graph import Graph, Node


def build_sum_tree(values: Sequence[Node], flags: Sequence[Node]) -> tuple[Node, Node]:
    """Return the sum of `values` and the OR of `flags`, with one step of logic for each level of a binary tree."""
    while len(values) > 1:
        values = [sum(pair[1:], pair[0]).register("sum") for pair in batched(values, 2, strict=False)]
        flags = [(pair[0] | pair[1] if pair[1:] else pair[0]).register() for pair in batched(flags, 2, strict=False)]
    return values[0], flags[0]


@cache
def build_arg_min(width: int, lanes: int, logic_depth: int) -> Graph:
    """Return a graph from `lanes` unsigned scores to their minimum and its lane. Ties go to the lowest lane."""
    graph = Graph(logic_depth)
    candidates = [(graph.add_input(f"score{lane}", 0, (1 << width) - 1), graph.cast(lane)) for lane in range(lanes)]
    while len(candidates) > 1:
        winners = []
        for (score, lane), *rival in batched(candidates, 2, strict=False):
            for rival_score, rival_lane in rival:
                keeps_first = rival_score >= score
                score, lane = keeps_first.select(score, rival_score), keeps_first.select(lane, rival_lane)
            winners.append((score.register("min_score"), lane.register("lane")))
        candidates = winners
    graph.set_outputs(candidates[0])
    return graph
