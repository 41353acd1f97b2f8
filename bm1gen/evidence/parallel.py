"""Parallel summation: a datapath for each term, and an adder tree for each lane."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import Resources, sum_resources
from bm1gen.datapath.estimate import estimate_graph
from bm1gen.datapath.graph import Graph
from bm1gen.datapath.trees import build_sum_tree
from bm1gen.evidence.term import Layout, Term

type Addend = tuple[int | None, Term]  # a sensor's index, or None for a prior, and its term


def select_addends[A: Addend](addends: Iterable[A]) -> list[A]:
    """Return those that can change a sum, the narrowest first, so that the tree pairs operands of similar width."""
    return sorted(
        (addend for addend in addends if addend[1].width or addend[1].excludes), key=lambda pair: pair[1].width
    )


def describe_terms(counts: Iterable[tuple[str, int]]) -> str:
    """Return the datasheet's summary of `counts`, each a term's `description` and a number of sensors."""
    totals = Counter[str]()
    for description, count in counts:
        totals[description] += count
    return ", ".join(f"{count:,} {description}" for description, count in sorted(totals.items())[::-1]) or "none"


@dataclass(frozen=True)
class ParallelSum:
    """The sum of `addends` for each lane. A term with fewer than `hypothesis_count` hypotheses serves all lanes."""

    addends: Sequence[Addend]
    hypothesis_count: int
    layout: Layout

    @cached_property
    def term_graphs(self) -> list[Graph]:
        shared_layout = self.layout._replace(lanes=1)
        return [
            term.get_graph(self.layout if term.hypothesis_count == self.hypothesis_count else shared_layout)
            for _, term in self.addends
        ]

    @cached_property
    def term_latency(self) -> int:
        return max((graph.latency for graph in self.term_graphs), default=0)

    @property
    def latency(self) -> int:
        return self.term_latency + count_tree_levels(len(self.addends)) // self.layout.logic_depth

    @cached_property
    def tree(self) -> Graph:
        """The graph from all outputs of `term_graphs` to each lane's sum and impossible flag."""
        tree, outputs = Graph(self.layout.logic_depth), []
        terms = [
            [tree.add_input(node.name, node.low, node.high) for node in graph.outputs] for graph in self.term_graphs
        ]
        terms = terms or [[tree.cast(0)] * 2]
        for lane in range(self.layout.lanes):
            values, flags = ([term[(2 * lane + field) % len(term)] for term in terms] for field in (0, 1))
            outputs += build_sum_tree(values, flags)
        tree.set_outputs(outputs)
        return tree

    def estimate_resources(self) -> Resources:
        # A term with less latency than the slowest is delayed at its inputs, which are narrower than its outputs.
        delays = [(self.term_latency - graph.latency, *graph.inputs[:2]) for graph in self.term_graphs]
        code_bits = sum(delay * code.width for delay, code, _ in delays)
        group_bits = max((delay * group.width for delay, _, group in delays), default=0)
        registers = Resources(0, 0 if self.layout.holds_codes else code_bits + group_bits, ())
        terms = map(estimate_graph, self.term_graphs)
        return sum_resources([registers, *terms, estimate_graph(self.tree, self.term_graphs)])
