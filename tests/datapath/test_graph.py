"""Random graphs against the same arithmetic on Python integers."""

import random

import numpy as np
import pytest
from graph_simulation import simulate_graph

from bm1gen.datapath.estimate import estimate_graph
from bm1gen.datapath.evaluate import evaluate_graph
from bm1gen.datapath.graph import Graph
from bm1gen.datapath.trees import build_arg_min

# Each operation on nodes, and on integers. `k` is a small constant.
OPERATIONS = [
    (lambda a, b, k: a + b, lambda a, b, k: a + b),
    (lambda a, b, k: a - b, lambda a, b, k: a - b),
    (lambda a, b, k: a * b, lambda a, b, k: a * b),
    (lambda a, b, k: abs(a).multiply(abs(b), "product"), lambda a, b, k: abs(a * b)),
    (lambda a, b, k: a.scale(k), lambda a, b, k: a * k),
    (lambda a, b, k: a << k, lambda a, b, k: a * 2**k),
    (lambda a, b, k: a >> k, lambda a, b, k: a // 2**k),
    (lambda a, b, k: a.wrap(k), lambda a, b, k: a % 2**k),
    (lambda a, b, k: a.wrap(k + 1, signed=True), lambda a, b, k: (a + 2**k) % 2 ** (k + 1) - 2**k),
    (lambda a, b, k: a.saturate(k), lambda a, b, k: max(-(2**k), min(a, 2**k - 1))),
    (lambda a, b, k: abs(a) & abs(b), lambda a, b, k: abs(a) & abs(b)),
    (lambda a, b, k: abs(a) ^ abs(b) | k, lambda a, b, k: abs(a) ^ abs(b) | k),
    (lambda a, b, k: (a < b).select(a, b), lambda a, b, k: min(a, b)),
    (lambda a, b, k: (a >= k - 2).select(b, k), lambda a, b, k: b if a >= k - 2 else k),
    (lambda a, b, k: ~a.any(), lambda a, b, k: int(a == 0)),
]


@pytest.mark.parametrize("seed", range(60))
def test_evaluation_and_gateware_match_integers(seed):
    rng, graph = random.Random(seed), Graph(logic_depth=1 + seed % 3)
    ranges = [sorted(rng.choices([-(1 << 19), -9, -1, 0, 0, 1, 6, 1 << 20], k=2)) for _ in range(3)]
    inputs = [[rng.choice([low, high, rng.randint(low, high)]) for _ in range(20)] for low, high in ranges]
    pairs = [(graph.add_input("operand", *ends), values) for ends, values in zip(ranges, inputs, strict=True)]
    while len(pairs) < 25:
        (a, a_values), (b, b_values), k = rng.choice(pairs), rng.choice(pairs), rng.randrange(6)
        build, compute = rng.choice(OPERATIONS)
        node = build(a, b, k).register(steps=rng.randrange(2))
        if node.width < 60:
            pairs.append((node, [compute(x, y, k) for x, y in zip(a_values, b_values, strict=True)]))
    graph.set_outputs([node for node, _ in pairs])
    expected = [values for _, values in pairs]
    assert all(node.low <= min(values) and max(values) <= node.high for node, values in pairs)
    assert [np.broadcast_to(output, 20).tolist() for output in evaluate_graph(graph, np.array(inputs))] == expected
    assert simulate_graph(graph, inputs).T.tolist() == expected


def test_earlier_operand_is_delayed_and_counted():
    graph = Graph()
    a, b = graph.add_input("a", 0, 15), graph.add_input("b", 0, 7)
    graph.set_outputs([(a.register(steps=2) + b).register()])
    assert (graph.latency, estimate_graph(graph).flip_flops) == (3, 2 * 4 + 2 * 3 + 5)


@pytest.mark.parametrize("lanes", [1, 2, 5, 8])
def test_arg_min_prefers_first_lane(lanes):
    scores = np.random.default_rng(lanes).integers(4, size=(lanes, 50))
    outputs = simulate_graph(build_arg_min(2, lanes, 1), list(scores))
    assert outputs.T.tolist() == [scores.min(axis=0).tolist(), scores.argmin(axis=0).tolist()]
