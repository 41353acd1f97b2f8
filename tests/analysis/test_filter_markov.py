"""The exact stationary metrics against simulation and closed forms, and the allocations that use them."""

import numpy as np
import pytest
from filter_models import chain_models, make_chain_model, tune_filter_spec
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import bm1gen
from bm1gen.analysis.filter_allocation import ALLOCATIONS, Allocator, compute_mean_energy
from bm1gen.analysis.filter_energy import EnergyLaw
from bm1gen.analysis.filter_faults import EvaluationStream
from bm1gen.analysis.filter_markov import WordChain
from bm1gen.analysis.filter_readings import (
    ObservationDistribution,
    compute_evidence_distribution,
    enumerate_reading_distribution,
)
from bm1gen.compiler.design import Design
from bm1gen.engines.options import Options
from bm1gen.errors import InputError, LimitError

NO_FLIPS = np.zeros((1, 1))


def simulate_filter(model, spec, steps=300_000):
    return EvaluationStream(Design("", model, spec, Options(), None), steps=steps).measure(spec)


def make_word_chain(model, bits=8):
    return WordChain(model, tune_filter_spec(model, bits=bits))


def test_error_matches_closed_form():
    # The paper's first setup always answers 0, and its second repeats the observation.
    assert make_word_chain(bm1gen.load("setup1")).error(NO_FLIPS) == pytest.approx(0.05 / 0.95, abs=1e-9)
    memoryless = make_word_chain(make_chain_model(0.5, 0.5))
    assert memoryless.error(NO_FLIPS) == pytest.approx(0.2, abs=1e-9)
    assert memoryless.error(np.array([[0] * 7 + [0.1]])) == pytest.approx(0.2 * 0.9 + 0.8 * 0.1, abs=1e-9)
    gaussian = make_word_chain(make_chain_model(0.5, 0.5, bm1gen.Gaussian("x", [-1, 1], 1)))
    assert gaussian.error(NO_FLIPS) == pytest.approx(norm.cdf(-1), abs=2e-4)


def test_small_error_with_many_sensors_is_accurate():
    # Nine readings, each 2 sigma from the boundary, combine to 6 sigma.
    sensors = [bm1gen.Gaussian(f"x{index}", [-2, 2], 1) for index in range(9)]
    assert make_word_chain(make_chain_model(0.5, 0.5, *sensors)).error(NO_FLIPS) == pytest.approx(
        norm.cdf(-6), rel=0.05
    )


@given(chain_models(continuous=False), st.integers(4, 10))
def test_convolution_matches_enumeration(model, bits):
    spec = tune_filter_spec(model, bits=bits)
    with np.errstate(invalid="ignore"):
        enumerated = enumerate_reading_distribution(model, spec)
    expected, actual = (
        ObservationDistribution.from_rows(enumerated.rows[:, :2], enumerated.probabilities),
        compute_evidence_distribution(model, spec),
    )
    np.testing.assert_array_equal(actual.rows, expected.rows)
    np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-12)


def test_sensor_with_very_large_llr_is_supported():
    sensors = bm1gen.Gaussian("sharp", [0, 0], [1e-4, 1]), bm1gen.Gaussian("dull", [0, 1], 1)
    assert 0 < make_word_chain(make_chain_model(0.1, 0.1, *sensors)).error(NO_FLIPS) < 0.01


def test_periodic_and_reducible_chains():
    uninformative = {"crossover": 0.5, "prior": [0.7, 0.3]}
    assert make_word_chain(make_chain_model(0, 0, **uninformative)).error(NO_FLIPS) == pytest.approx(0.3, abs=1e-9)
    assert make_word_chain(make_chain_model(1, 1, **uninformative)).error(NO_FLIPS) == pytest.approx(0.3, abs=1e-9)


@given(chain_models(corners=False), st.integers(4, 6), st.integers(1, 3), st.booleans())
def test_error_matches_simulation(model, bits, block, sign):
    rates = 0.2 * np.random.default_rng(block).random((block, bits - 1 + sign)) ** 2
    spec = tune_filter_spec(model, bits=bits, flip_rates=rates, flip_sign=sign)
    error = simulate_filter(model, spec, 60_000).error
    assert WordChain(model, spec).error(rates) == pytest.approx(error.mean, abs=2 * error.margin + 5e-4)


@pytest.mark.parametrize(
    "sensors",
    [
        [bm1gen.Table("x", [[0.7, 0.3, 0], [0.3, 0.6, 0.1]])],
        [bm1gen.Gaussian("x", [170, -120], 70, period=360)],
        [bm1gen.Count("x", np.log([1, 3]), [1, 3]), bm1gen.Count("y", np.log([3, 1]), [3, 1])],
        [bm1gen.Gaussian(name, [0, 0.5], 1) for name in "abcd"],
    ],
    ids=["zero", "angle", "counts", "four Gaussians"],
)
def test_error_matches_simulation_for_each_sensor_type(sensors):
    model = make_chain_model(0.1, 0.2, *sensors)
    spec = tune_filter_spec(model, bits=6, flip_rates=0.02)
    chain, error = WordChain(model, spec), simulate_filter(model, spec).error
    assert chain.error(spec.flip_rates) == pytest.approx(error.mean, abs=2 * error.margin)


@pytest.mark.parametrize(("alpha", "beta", "rates"), [(0.01, 0.02, 0), (0.01, 0.02, 0.03), (0.9, 0.8, "0.1/0")])
def test_gap_matches_simulation(alpha, beta, rates):
    model = make_chain_model(alpha, beta)
    spec = tune_filter_spec(model, bits=7, flip_rates=rates)
    gap = simulate_filter(model, spec).gap
    tolerance = 2 * gap.margin + 0.02 * spec.step
    assert WordChain(model, spec).compute_gap(spec.flip_rates) == pytest.approx(gap.mean, abs=tolerance)


@pytest.mark.parametrize(("alpha", "beta"), [(0.01, 0.02), (0, 0), (1, 1)])
def test_gradient_matches_finite_differences(alpha, beta):
    chain, rates = (
        make_word_chain(make_chain_model(alpha, beta), bits=5),
        np.random.default_rng(0).uniform(0.02, 0.2, (3, 5)),
    )
    perturbations = 1e-5 * np.eye(rates.size).reshape(-1, *rates.shape)
    expected = [
        (chain.error(rates + perturbation) - chain.error(rates - perturbation)) / 2e-5 for perturbation in perturbations
    ]
    np.testing.assert_allclose(chain.compute_error_gradient(rates)[1].ravel(), expected, atol=1e-5)


def test_oversized_chain_is_rejected():
    with pytest.raises(LimitError, match="use fewer bits"):
        make_word_chain(make_chain_model(0.1, 0.1), bits=12).compute_gap(NO_FLIPS)
    with pytest.raises(LimitError, match="use fewer bits"):
        make_word_chain(make_chain_model(0.1, 0.1, bm1gen.Gaussian("x", [0, 1], 1)), bits=16)


def test_savings_on_the_sticky_chain():
    design, law = bm1gen.compile("sticky", bits=8), EnergyLaw()
    allocator = Allocator(WordChain(design.model, design.spec), law)
    error = allocator.compute_error(np.full((1, 7), 3.0))
    stream = EvaluationStream(design)
    uniform = stream.measure(design.spec.with_injector(0.5 * np.exp(-3))).error.mean
    for name, saving in zip(ALLOCATIONS, (-1e-4, 0.5, 0.65), strict=True):
        energies = allocator.meet(name, error)
        assert compute_mean_energy(energies) <= 21 * (1 - saving)
        assert error * (1 - 1e-4) < allocator.compute_error(energies) <= error
        faulty = design.spec.with_injector(law.rate(energies))
        assert stream.measure(faulty).error.mean == pytest.approx(uniform, abs=5e-4)


@pytest.mark.parametrize("exponent", [0.5, 1, 2])
def test_optimised_allocation_is_no_worse_than_grid_search(exponent):
    allocator = Allocator(make_word_chain(make_chain_model(0.02, 0.05), bits=4), EnergyLaw(exponent=exponent))
    best = allocator.allocate_budget("optimised", 3)
    grid = [np.array([[a, b, 12 - a - b]]) / 4 for a in range(13) for b in range(13 - a)]
    assert compute_mean_energy(best) == pytest.approx(3) and best.min() >= 0
    assert allocator.compute_error(best) <= min(map(allocator.compute_error, grid)) + 1e-9


def test_meet_with_trivial_and_unreachable_errors():
    allocator = Allocator(make_word_chain(bm1gen.load("sticky")), EnergyLaw())
    assert compute_mean_energy(allocator.meet("optimised", 0.45)) == 0
    with pytest.raises(InputError, match=r"fault-free error is 0\.055"):
        allocator.meet("optimised", 0.05)
