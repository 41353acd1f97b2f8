"""The bounds, the float recursion and the allocations, against reference values computed to 50 digits."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from filter_models import make_chain_model
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import minimize

import bm1gen
from bm1gen.analysis.filter_bounds import Chain, compute_word_noise
from bm1gen.analysis.filter_energy import EnergyLaw, allocate_energy, over_bits, over_time
from bm1gen.analysis.filter_noise import compute_noisy_llr, noisy_gap
from bm1gen.engines.filter.word_range import compute_max_llr
from bm1gen.errors import InputError

REFERENCE = json.loads((Path(__file__).parent / "filter_reference.json").read_text())
parametrize_chains = pytest.mark.parametrize("reference", REFERENCE["chains"].values(), ids=REFERENCE["chains"])


def approx(value):
    return pytest.approx(value, abs=1e-10, rel=0)


def make_model(reference):
    return make_chain_model(reference["alpha"], reference["beta"], crossover=reference["crossover"])


@parametrize_chains
def test_closed_forms(reference):
    chain = Chain(reference["alpha"], reference["beta"])
    assert chain.contraction == approx(reference["lambda"])
    assert chain.spread(math.inf) == approx(reference["S_inf"])
    functions = {
        "h": chain.propagate,
        "S": chain.spread,
        "A_star": chain.upper_bound,
        "linear_bound": chain.linear_bound,
    }
    for name, function in functions.items():
        assert {x: float(function(float(x))) for x in reference[name]} == approx(reference[name]), name


@parametrize_chains
def test_step_bounds_converge_to_fixed_point(reference):
    bounds = Chain(reference["alpha"], reference["beta"]).step_bounds([0.5] * 2000)
    assert bounds[:2] == approx([0.5, 0.5 + reference["S"]["0.5"]])
    assert (np.diff(bounds) > -1e-14).all()
    assert bounds[-1] == approx(reference["A_star"]["0.5"])


@parametrize_chains
def test_float_filters_match_reference(reference):
    model, (x, expected) = make_model(reference), (reference["forward_llr"][key] for key in "xL")
    assert np.diff(model.predict_log_proba(x))[:, 0] == approx(expected)
    evidence = (2 * np.array(x) - 1) * math.log(1 / reference["crossover"] - 1)
    assert compute_noisy_llr(model, evidence, np.zeros((len(x), 1)))[:, 0] == approx(expected)


@pytest.mark.parametrize("name", ["setup1", "setup2", "sticky"])
def test_range_and_bounds_of_the_built_in_models(name):
    reference, model = REFERENCE["chains"][name], bm1gen.load(name)
    assert compute_max_llr(model, [model.sensors[0].scale]) == approx(
        max(map(abs, reference["invariant_llr_interval"]))
    )
    for case in reference["water_filling_bounds"]:
        rates = EnergyLaw().rate(over_bits(case["E"], case["q"] - 1, EnergyLaw())[0])
        noise = compute_word_noise(case["step"], rates, rounding=0.25)
        assert (noise, Chain.of(model).upper_bound(noise)) == approx((case["Bbar"], case["A_star"]))


@pytest.mark.parametrize("case", REFERENCE["water_filling"], ids=lambda case: f"{case['q']}-{case['E']}")
def test_water_filling(case):
    law, bits = EnergyLaw(exponent=case["exponent"]), case["q"] - 1
    energies = over_bits(case["E"], bits, law)[0]
    assert energies == approx(case["energies"])
    assert compute_word_noise(1, law.rate(energies), 0.25) == approx(case["Bbar_over_step"])
    assert compute_word_noise(1, law.rate([case["E"] / bits] * bits), 0.25) == approx(case["Bbar_over_step_uniform"])


def test_uniform_over_time_is_optimal_only_up_to_exponent_one():
    for exponent in 0.5, 1:
        assert over_time(6, 4, EnergyLaw(exponent=exponent)) == approx([1.5] * 4)
    law = EnergyLaw(exponent=2)
    assert over_time(1, 2, law) == approx([1, 0])
    assert law.rate([1, 0]).sum() == pytest.approx(0.684, abs=1e-3)
    assert over_time(8, 2, law) == approx([4, 4])


@given(st.integers(0, 10_000), st.sampled_from([0.3, 0.9, 1, 1.1, 1.5, 2, 4]))
@example(2, 0.9)
def test_allocation_is_no_worse_than_local_search(seed, exponent):
    rng = np.random.default_rng(seed)
    weights, budget = 2.0 ** rng.integers(0, 5, rng.integers(1, 6)), 10 ** rng.uniform(-1, 0.8)
    law = EnergyLaw(0.5, rng.uniform(0.3, 2), exponent)

    def compute_cost(roots):
        return np.log(weights @ law.rate(budget * roots**2 / (roots**2).sum()) + 1e-300)

    energies = allocate_energy(weights, budget, law)
    assert energies.sum() == approx(budget) and energies.min() >= 0
    local_minima = [minimize(compute_cost, rng.random(len(weights))).fun for _ in range(5)]
    assert compute_cost(np.sqrt(energies)) <= min(local_minima) + 1e-9


def test_block_bounds_are_the_limit_of_the_linear_recursion():
    chain, noise, bounds = Chain(0.1, 0.2), [0.3, 0.0, 0.1], [0.0]
    for step_noise in noise * 200:
        bounds.append(5 / 7 * bounds[-1] + step_noise)
    assert chain.block_bounds(noise) == approx(bounds[-3:])


def test_bounds_at_contraction_zero_and_one():
    for chain in Chain(0, 0.3), Chain(0.3, 0), Chain(0, 0), Chain(1, 1):
        assert (chain.contraction, chain.spread(50)) == (1, 50)
        assert chain.upper_bound(0.1) == chain.linear_bound(0.1) == math.inf
        assert chain.upper_bound(0) == chain.linear_bound(0) == 0
    for chain in Chain(0.25, 0.75), Chain(0, 1):
        assert chain.upper_bound(0.1) == approx(0.1)
    assert Chain(0.01, 0.02).upper_bound(1e4) == approx(1e4 + REFERENCE["chains"]["sticky"]["S_inf"])


def test_move_at_extreme_llrs():
    assert Chain(0.1, 0.2).propagate([-np.inf, -900, 900, np.inf]) == approx(np.log([1 / 9, 1 / 9, 4, 4]))
    assert Chain(0, 0.2).propagate([-np.inf, -900]).tolist() == [-np.inf, approx(-900 + math.log(0.8))]
    assert Chain(0, 1).propagate([-np.inf, 0, 900]).tolist() == [-np.inf] * 3


@pytest.mark.parametrize(
    ("name", "noise", "gap"),
    [("setup1", 0.1, 0.1004), ("setup2", 2, 2.027), ("sticky", 0.1, 0.1409), ("sticky", 1, 1.516)],
)
def test_laplacian_gap(name, noise, gap):
    actual = noisy_gap(bm1gen.load(name), noise, trials=10)
    assert actual.mean == pytest.approx(gap, rel=0.008)
    assert 0 < actual.margin < 0.01 * gap


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_gap_equals_noise_for_memoryless_chain(kind):
    model = make_chain_model(0.3, 0.7, bm1gen.Gaussian("x", [0, 1], 1))
    assert noisy_gap(model, 0.4, 20_000, 10, kind).mean == pytest.approx(0.4, rel=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Chain(1.2, 0), "between 0 and 1"),
        (lambda: Chain.of(bm1gen.load("weather")), "no transitions"),
        (lambda: Chain(0.1, 0.1).upper_bound(-1), "at least 0, got -1"),
        (lambda: Chain(0.1, 0.1).upper_bound(math.nan), "at least 0, got nan"),
        (lambda: EnergyLaw(idle_rate=2), "idle rate"),
        (lambda: EnergyLaw(decay=0), "decay"),
        (lambda: EnergyLaw(exponent=math.nan), "exponent"),
        (lambda: over_time(-1, 2, EnergyLaw()), "got budget=-1"),
        (lambda: noisy_gap(bm1gen.load("sticky"), 1, kind="laplacian"), "did you mean 'laplace'"),
        (lambda: noisy_gap(bm1gen.load("sticky"), 1, trials=1), "trials"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()
