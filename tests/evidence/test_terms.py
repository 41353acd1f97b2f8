"""Terms against the float likelihood, and their gateware against the terms."""

import numpy as np
import pytest
from graph_simulation import simulate_graph

from bm1gen.engines.log.variants import generate_parallel_variants
from bm1gen.evidence.curve import CurveTerm
from bm1gen.evidence.linear import LinearTerm
from bm1gen.evidence.lower import lower_computed_terms
from bm1gen.evidence.quantization import Quantization
from bm1gen.evidence.square import SquareTerm
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import IMPOSSIBLE, Layout
from bm1gen.model.model import Model
from bm1gen.model.scales import Levels
from bm1gen.model.sensors import Count, Gaussian

RNG = np.random.default_rng(0)
COMPUTED_SENSORS = {
    "gaussian": Gaussian("g", RNG.uniform(-9, 30, 5), RNG.uniform(1, 6, 5), scale=Levels(-2, 0.7, 37)),
    "one sigma": Gaussian("g", RNG.uniform(0, 9, 5), [3.0], scale=Levels(0, 1, 16)),
    "one mean": Gaussian("g", [2.0] * 3, [1.0, 2, 5], scale=Levels(0, 1, 7)),
    "narrow": Gaussian("g", [0, 3.3, 0], [2e-4, 4, 0.1], scale=Levels(0, 1, 17)),
    "broad": Gaussian("g", [0, 3.3, 1], [900, 400, 500], scale=Levels(0, 1, 4)),
    "far away": Gaussian("g", [-70, -50, -90], [9, 14, 11], scale=Levels(0, 1, 9)),
    "angle": Gaussian("g", RNG.uniform(-400, 400, 7), [14.0], 360, scale=Levels(-180, 5.625, 64, wrap=True)),
    "degrees": Gaussian("g", [-179, 3, 898], [9, 20, 14], 360, scale=Levels(0, 10, 36, wrap=True)),
    "outliers": Gaussian("g", RNG.uniform(0, 90, 6), [4.0], outliers=0.01, scale=Levels(0, 1 / 32, 3000)),
    "rare outliers": Gaussian("g", [0, 7.3], [1.0], outliers=1e-60, scale=Levels(0, 1 / 8, 200)),
    "wide count": Count("c", [-1, -2.7, -9], [1, 1, 1], scale=Levels(0, 1e3, 1 << 16)),
    "count": Count("c", [-1, -np.inf, -3.3, -0.2], [1, 0, 1, 1], scale=Levels(0, 0.25, 50)),
    "whole count": Count("c", [0, -1, -2], [1, 1, 1], scale=Levels(0, 1, 8)),
    "one level": Count("c", [0, -np.inf], [1, 1], scale=Levels(0, 1, 1)),
}


def assert_gateware_matches_term(term, layout):
    graph, rng = term.get_graph(layout), np.random.default_rng(1)
    codes = np.r_[0, term.count - 1, term.count, rng.integers(1 << term.count.bit_length(), size=150)]
    groups = rng.integers(-(-term.hypothesis_count // layout.lanes), size=len(codes))
    dither = rng.integers(1 << term.dither_width, size=len(codes))
    outputs = simulate_graph(graph, [codes, groups, dither])
    costs = term.compute_costs(codes, dither)
    if not term.excludes:  # the simulator's kernel shares no code with the graph
        sums = np.zeros_like(costs)
        term.add_costs(sums, codes, dither)
        assert sums.tolist() == costs.tolist()
    rows = (groups[:, None] * layout.lanes + np.arange(layout.lanes)).clip(max=term.hypothesis_count - 1)
    actual = np.where(outputs[:, 1::2], IMPOSSIBLE, outputs[:, ::2])
    assert actual.tolist() == np.take_along_axis(costs, rows, axis=1).tolist()


@pytest.mark.parametrize("name", COMPUTED_SENSORS)
@pytest.mark.parametrize(
    ("step", "bits", "lanes", "logic_depth"), [(1 / 16, None, 1, 1), (0.037, None, 2, 3), (0.3, 5, 7, 1), (1, 2, 1, 20)]
)
def test_computed_gateware_matches_term(name, step, bits, lanes, logic_depth):
    sensor = COMPUTED_SENSORS[name]
    terms = lower_computed_terms(sensor, sensor.scale, Quantization(step, bits))
    assert terms
    for term in terms:
        assert_gateware_matches_term(term, Layout(min(lanes, sensor.hypothesis_count), logic_depth))


@pytest.mark.parametrize(("name", "latencies"), [("gaussian", [11, 6, 2]), ("count", [6, 4, 2])])
def test_latency_falls_with_logic_depth(name, latencies):
    sensor = COMPUTED_SENSORS[name]
    (term,) = lower_computed_terms(sensor, sensor.scale, Quantization(0.1))
    assert [term.get_graph(Layout(logic_depth=depth)).latency for depth in (1, 2, 20)] == latencies


@pytest.mark.parametrize(("codes", "rows", "lanes"), [(2, 2, 2), (5, 7, 2), (8, 5, 1), (3, 9, 3), (1, 4, 1), (1, 2, 2)])
def test_table_gateware_matches_term(codes, rows, lanes):
    table = np.random.default_rng(2).normal(0, 5, (codes, rows))
    table[0, 1] = -np.inf
    assert_gateware_matches_term(TableTerm.from_logs(table, 0.1), Layout(lanes))


@pytest.mark.parametrize("name", COMPUTED_SENSORS)
def test_error_is_within_bound(name):
    sensor, step = COMPUTED_SENSORS[name], 0.05
    exact = -sensor.compute_log_table(sensor.scale)
    for term in lower_computed_terms(sensor, sensor.scale, Quantization(step)):
        costs = np.ma.masked_equal(term.compute_costs(np.arange(sensor.scale.count)), IMPOSSIBLE)
        assert np.ma.ptp(costs * step - exact, axis=1).max() <= 2 * term.bound_error(sensor, sensor.scale, step) + 1e-9


@pytest.mark.parametrize("name", [name for name in COMPUTED_SENSORS if "outliers" not in name])
def test_computed_costs_match_log_density(name):
    sensor, step = COMPUTED_SENSORS[name], 0.01
    costs = lower_computed_terms(sensor, sensor.scale, Quantization(step, is_shared=True))[0].compute_costs(
        np.arange(sensor.scale.count)
    )
    exact = -sensor.compute_log_table(sensor.scale)
    assert ((costs == IMPOSSIBLE) == np.isinf(exact)).all()
    if isinstance(sensor, Gaussian):
        exact -= np.log(sensor.sigma.min() * np.sqrt(2 * np.pi))
    else:
        exact -= exact.min(axis=1, keepdims=True)
    possible = np.isfinite(exact)
    np.testing.assert_allclose(costs[possible] * step, exact[possible], rtol=0.01, atol=3 * step)


def test_table_costs_are_rounded_relative_and_saturated():
    with np.errstate(divide="ignore"):
        term = TableTerm.from_logs(np.log([[0.5, 0.25, 0], [0, 0, 0], [1e-9, 0.1, 0.1]]), 0.1, bits=7)
    impossible = IMPOSSIBLE
    assert term.compute_costs(np.arange(4)).tolist() == [[0, 7, impossible], [impossible] * 3, [127, 0, 0], [0, 0, 0]]


def test_computed_term_is_chosen_if_smaller_than_table():
    def get_term_type(sensor, code_count):
        model = Model(tuple(range(sensor.hypothesis_count)), [sensor])
        return type(
            next(
                generate_parallel_variants(model, (Levels(0, 64 / code_count, code_count),), Quantization(1 / 16), 1)
            ).terms[0]
        )

    assert get_term_type(Gaussian("g", np.arange(3), [5, 6, 7]), 64) is TableTerm
    assert get_term_type(Gaussian("g", np.arange(1024) / 16, np.linspace(5, 6, 1024)), 64) is SquareTerm
    assert get_term_type(Gaussian("g", np.arange(1024) / 16, [5], outliers=0.01), 64) is CurveTerm
    assert get_term_type(Count("c", [-1, -2], [1, 1]), 16) is TableTerm
    assert get_term_type(Count("c", [-1, -2], [1, 1]), 1 << 14) is LinearTerm
