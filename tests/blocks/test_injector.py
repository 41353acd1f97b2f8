"""The injector's bit flips, and the performance gap that they cause."""

import numpy as np
import pytest
from filter_models import chain_models, make_chain_model, tune_filter_spec
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import bm1gen
from bm1gen.analysis.filter_bounds import Chain
from bm1gen.analysis.filter_faults import EvaluationStream, compute_gap_lower_bound, gap_bound
from bm1gen.blocks.injector.spec import InjectorSpec, MaskStream, step_xorshift32
from bm1gen.blocks.spec import Inputs
from bm1gen.compiler.design import Design
from bm1gen.engines.options import Options
from bm1gen.errors import InputError


def generate_flips(rates, steps, seed=0):
    flips = InjectorSpec.from_rates(rates, np.shape(rates)[-1], seed)
    masks = MaskStream(flips).draw_masks(np.zeros(steps, bool))
    return np.array([masks >> bit & 1 for bit in range(flips.width)], dtype=bool)


def assert_binomial(events, probability):
    low, high = binom.interval(1 - 1e-5, len(events), probability)
    assert low <= np.count_nonzero(events) <= high


def test_generator_matches_marsaglia_xorshift32():
    assert step_xorshift32(2463534242) == 723471715


def test_bits_flip_at_rates_down_to_1e_minus_6():
    rates = [1e-6, 1e-4, 0.03, 0.5, 0, 1]
    for bits, rate in zip(generate_flips(rates, 30_000_000), rates, strict=True):
        assert_binomial(bits, rate)
    assert InjectorSpec.from_rates(1e-6, 1, 0).rates[0, 0] == pytest.approx(1e-6, rel=0.005)


@pytest.mark.parametrize("rate", [0.5, 0.1, 1 / 128])
def test_flips_are_independent_between_bits_and_steps(rate):
    bits = generate_flips([rate] * 7, 2_000_000, seed=3)
    for first in range(7):
        for other in range(7):
            if first < other:
                assert_binomial(bits[first] & bits[other], rate**2)
            for lag in 1, 2, 3:
                assert_binomial(bits[other, lag:][bits[first, :-lag]], rate)
    assert_binomial(bits.sum(axis=0) >= 3, binom.sf(2, 7, rate))


def test_restart_resets_block_phase():
    bits = generate_flips([[0.3, 0], [0, 0.05], [1, 0.5]], 300_000)
    for step, row in enumerate([[0.3, 0], [0, 0.05], [1, 0.5]]):
        for bit, rate in enumerate(row):
            assert_binomial(bits[bit, step::3], rate)
    restart = np.array([1, 0, 0, 0, 1, 0, 1, 1, 0], bool)
    assert MaskStream(InjectorSpec.from_rates("1,0/0,1/0,0", 2, 0)).draw_masks(restart).tolist() == [
        1,
        2,
        0,
        1,
        1,
        2,
        1,
        1,
        2,
    ]


@pytest.mark.parametrize("sign", [False, True])
def test_flips_apply_to_stored_word(sign):
    # Each step restarts, so the word before the flips is known.
    clean, steps = tune_filter_spec(make_chain_model(0.01, 0.02), bits=6), 200_000
    rates = [0.4, 0.01, 0.2, 0.0, 0.05] + [0.3] * sign
    inputs = Inputs(np.arange(steps, dtype=np.int32)[:, None] % 2, np.ones(steps, bool))
    before, after = (spec.simulate(inputs).values[:, 0] for spec in (clean, clean.with_injector(rates, sign)))
    for bit in range(5):
        assert_binomial((abs(before) ^ abs(after)) >> bit & 1, rates[bit])
    assert_binomial((before * after < 0)[after != 0], 0.3 * sign)


def test_faults_differ_between_seeds_and_sequences():
    model, inputs = make_chain_model(0.1, 0.1), Inputs(np.zeros((200, 1), np.int32), np.arange(200) % 100 == 0)
    first, repeated, other = (
        tune_filter_spec(model, flip_rates=0.1, seed=seed).simulate(inputs).values for seed in (1, 1, 2)
    )
    assert (first == repeated).all() and (first != other).any() and (first[:100] != first[100:]).any()


def test_with_flip_rates_changes_only_settings():
    spec = tune_filter_spec(make_chain_model(0.1, 0.1), bits=4, flip_rates="0/0")
    changed = spec.with_flip_rates([0.5, 0.25, 1])
    assert changed.settings == (1 << 25, 1 << 24, 1 << 26) * 2 and changed.flips.seeds == spec.flips.seeds
    with pytest.raises(InputError, match="block has 2 steps"):
        spec.with_flip_rates("0/0/0")
    with pytest.raises(InputError, match="no fault injector"):
        tune_filter_spec(make_chain_model(0.1, 0.1)).with_flip_rates(0.1)


def test_per_bit_rates_set_word_width():
    assert tune_filter_spec(make_chain_model(0.1, 0.1), flip_rates=np.full(5, 0.1)).bits == 6
    assert tune_filter_spec(make_chain_model(0.1, 0.1), flip_rates=np.full(5, 0.1), flip_sign=True).bits == 5


@given(chain_models(), st.integers(4, 14), st.booleans(), st.sampled_from([0, 1e-3, 0.03, 0.5]))
def test_gap_is_within_bounds(model, bits, sign, scale):
    clean = tune_filter_spec(model, bits=bits)
    spec = clean.with_injector(scale * np.random.default_rng(bits).random((2, bits - 1 + sign)), sign)
    measured = EvaluationStream(Design("", model, clean, Options(), None), steps=20_000).measure(spec)
    gap = measured.gap
    assert compute_gap_lower_bound(model, spec, measured) <= gap.mean + 1e-9
    assert gap.mean - 2 * gap.margin <= gap_bound(model, spec)


def test_gap_bound_matches_corrected_formula_and_is_tight():
    model = make_chain_model(0.05, 0.9, crossover=0.1)
    spec = tune_filter_spec(model, bits=8, flip_rates=[0.01] * 6 + [0.1])
    noise = spec.step * (1 + 0.01 * 63 + 0.1 * 64)
    assert gap_bound(model, spec) == pytest.approx(Chain(0.05, 0.9).upper_bound(noise), rel=1e-5)
    measured = EvaluationStream(Design("", model, spec, Options(), None), steps=100_000).measure(spec)
    assert 0.7 * gap_bound(model, spec) < measured.gap.mean < gap_bound(model, spec)
    assert 0.85 * noise < measured.noise < noise


def test_gap_bound_covers_sign_flips():
    model = make_chain_model(0.05, 0.9, crossover=0.1)
    spec = tune_filter_spec(model, flip_rates=[0] * 7 + [0.1], flip_sign=True)
    gap = EvaluationStream(Design("", model, spec, Options(), None), steps=20_000).measure(spec).gap
    assert 0.5 * gap_bound(model, spec) < gap.mean < gap_bound(model, spec)


def test_gap_bound_covers_saturation():
    chain, model = Chain(0.1, 0.1), make_chain_model(0.1, 0.1, bm1gen.Gaussian("x", [0, 16], 1))
    spec = tune_filter_spec(model, bits=8)
    lost = np.log(9) - chain.propagate(spec.top * spec.step)
    assert gap_bound(model, spec) == pytest.approx(chain.upper_bound(spec.step + lost))
