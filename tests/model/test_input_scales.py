"""Quantization of physical readings to input codes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bm1gen
from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError
from bm1gen.model.input_scales import Resolution, choose_input_scale
from bm1gen.model.scales import Bins, Categories, InterpolatedBins, Levels
from bm1gen.model.sensors import Count, Gaussian

NAN = np.nan


@pytest.mark.parametrize(
    ("scale", "readings", "codes", "flagged"),
    [
        (Levels(-1, 0.5, 4), [-1.3, -1.25, 0.24, 0.25, 0.75, NAN, 1e308], [0, 0, 2, 3, 3, 4, 3], [0, 4, 6]),
        (Levels(-180, 90, 4, wrap=True), [170, -226, 720, NAN], [0, 3, 2, 4], []),
        (Bins((0, 2), low=-1), [-2, -0.5, 0, 2, 1e9, NAN], [0, 0, 1, 2, 2, 3], [0]),
        (InterpolatedBins((2, 4), 0, 10, fraction_bits=2), [-1, 1.2, 1.3, 3, 5, 9, NAN], [0, 0, 1, 4, 6, 8, 9], [0]),
        (Categories(("red", 1)), ["red", " RED", "1.0", "blue", None], [0, 0, 1, 2, 2], [3]),
    ],
)
def test_codes_and_flags(scale, readings, codes, flagged):
    actual_codes, outside = scale.encode(np.array(readings, dtype=object))
    assert (actual_codes.tolist(), np.flatnonzero(outside).tolist()) == (codes, flagged)


@pytest.mark.parametrize(
    ("names", "readings", "codes", "flagged"),
    [
        ((0, 1, 2), [2, 0], [2, 0], []),
        ((0, 1, 2), [2, 0.5], [2, 3], [1]),
        ((0, 1, 2), [NAN, 1], [3, 1], []),
        ((0, 1, 2), [3, 1], [3, 1], [0]),
        ((0, 1, 2), [-1, 1], [3, 1], [0]),
        ((1, 0), [True, False], [0, 1], []),
    ],
)
def test_numbered_categories(names, readings, codes, flagged):
    actual_codes, outside = Categories(names).encode(np.array(readings))
    assert (actual_codes.tolist(), np.flatnonzero(outside).tolist()) == (codes, flagged)


def test_long_column_is_fully_encoded_and_error_names_row():
    spec, X = Spec((Levels(0, 1, 7), Levels(0, 2, 3))), np.arange(160_000.0).reshape(-1, 2) % 7
    before = X.copy()
    codes, clipped = spec.encode(list(X.T), ["a", "b"])
    assert (codes[:, 0] == X[:, 0]).all() and (codes[:, 1] == np.minimum((X[:, 1] + 1) // 2, 2)).all()
    assert (clipped == (X[:, 1] >= 5)).all() and (X == before).all()
    X[59_000, 1] = np.inf
    with pytest.raises(InputError, match="input 'b': the reading in row 59001 is infinite"):
        spec.encode(list(X.T), ["a", "b"])


@given(st.floats(-1e9, 1e9), st.floats(1e-12, 1e6), st.floats(-1e4, 1e4), st.integers(6, 16))
def test_scale_covers_five_sigmas_and_span(mean, sigma, reading, bits):
    sensor = Gaussian("g", [mean, mean + sigma], [sigma], span=(min(reading, 3), max(reading, 4)))
    scale = choose_input_scale(sensor, Resolution(8, 0.1, bits))
    assert scale.count < 1 << bits
    assert not scale.encode(np.array([mean - 5 * sigma, mean + 6 * sigma, reading, 3, 4]))[1].any()


@pytest.mark.parametrize("sensor", [Gaussian("g", [2, 5], [1.5]), Count("c", [-1, -4], [2, 30])])
def test_integer_levels_flag_fractions(sensor):
    integer_scale, real_scale = (
        choose_input_scale(sensor, Resolution(8, 0.5, 24), integer_scale) for integer_scale in (True, False)
    )
    assert (integer_scale.step, real_scale.step) == (1, 1 / 8)
    assert integer_scale.encode(np.array([0, 0.4, 3, 3 + 1e-9, NAN]))[1].tolist() == [False, True, False, True, False]


def test_small_excluding_count_is_distinct_from_zero():
    scale = choose_input_scale(Count("c", [-1, -np.inf], [2, 0]), Resolution(8, 0.1, 24))
    assert scale.encode(np.array([0, 1e-4, 0.3, 2]))[1].tolist() == [False, True, False, False]


@given(st.floats(1, 9), st.sampled_from([0, 1, np.pi]), st.integers(10, 16))
def test_narrow_hypothesis_is_resolved_beside_wide_one(decades, mean, bits):
    sensor = Gaussian("g", [mean, 10**decades], [1, 10**decades])
    scale, near = choose_input_scale(sensor, Resolution(8, 0.1, bits)), mean + np.linspace(-4, 4, 50)
    codes, clipped = scale.encode(np.r_[near, -3.99 * 10**decades, 5.99 * 10**decades])
    assert not clipped.any()
    if isinstance(scale, Bins):  # levels are too many to list
        assert abs(scale.values[codes[:-2]] - near).max() <= 0.3
    else:
        assert scale.step <= 1 / 8


@pytest.mark.parametrize("constant", [0, 5, 0.1])
def test_exact_constant_has_dedicated_code(constant):
    scale = choose_input_scale(Gaussian("g", [constant, 3], [1e-30, 2]), Resolution(8, 0.1, 12))
    constant_code, *adjacent_codes = scale.encode(constant + np.array([0, -1e-12, 1e-12]))[0]
    assert constant_code not in adjacent_codes
    assert abs(scale.values[constant_code] - constant) < 1e-30


@pytest.mark.parametrize("transition", [None, [[0.9, 0.1], [0.1, 0.9]]])
def test_heavy_tailed_readings_match_exact_labels_without_tuning_data(transition):
    sizes = np.random.default_rng(0).lognormal([0, 9], 3, (2000, 2))
    model = bm1gen.Model(["small", "large"], [Gaussian("size", sizes.mean(0), sizes.std(0))], transition=transition)
    X = sizes.T.reshape(-1, 1)
    assert np.mean(bm1gen.compile(model).predict(X) == model.predict(X)) >= 0.99


def test_count_resolution_matches_weights():
    scale = choose_input_scale(Count("c", [-1, -4], [2, 30]), Resolution(8, nats=0.1, max_bits=24))
    assert scale.first == 0 and 0.05 < 3 * scale.step <= 0.1
    assert scale.step * scale.count > 300
