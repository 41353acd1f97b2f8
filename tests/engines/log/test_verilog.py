"""The emitted Verilog against the fast simulator."""

import pytest
from engines.log import specs
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from support import assert_gateware_equal, make_random_inputs, requires_icarus, requires_verilator

import bm1gen


@requires_icarus
@pytest.mark.parametrize(
    ("seed", "hypothesis_count", "lanes"), [(0, 1, 1), (1, 5, 1), (8, 7, 3), (9, 6, 6), (17, 12, 4)]
)
@pytest.mark.parametrize("stalls", [False, True])
def test_verilog_matches_simulator_for_every_term_type(seed, hypothesis_count, lanes, stalls):
    spec = specs.make_mixed_spec(seed, hypothesis_count, lanes)
    assert_gateware_equal(spec, specs.make_random_inputs(spec, 100), "icarus", stalls)


@requires_verilator
def test_verilog_matches_simulator_for_computed_grid():
    spec = bm1gen.compile(bm1gen.load("boat", grid=32), engine="log", lanes=2).spec
    assert_gateware_equal(spec, make_random_inputs(spec, 50), "verilator")


@requires_icarus
@pytest.mark.parametrize("estimator_type", [GaussianNB, MultinomialNB])
def test_verilog_matches_simulator_for_wide_scores(estimator_type):
    X, y = load_digits(return_X_y=True)
    design = bm1gen.compile(estimator_type().fit(X[::2], y[::2]), engine="log")
    assert_gateware_equal(design.spec, design.encode(X[1:40:2])[0], "icarus")
    assert_gateware_equal(design.spec, make_random_inputs(design.spec, 20), "icarus")


@requires_icarus
@pytest.mark.slow
def test_verilog_matches_simulator_for_1000_sensors():
    sensors = [bm1gen.Table(f"s{index}", [[1, 2 + index % 5], [3, 1]]) for index in range(1000)]
    spec = bm1gen.compile(bm1gen.Model(("a", "b"), sensors), engine="log").spec
    assert len(spec.summation.addends) == 1000
    assert_gateware_equal(spec, make_random_inputs(spec, 2), "icarus")
