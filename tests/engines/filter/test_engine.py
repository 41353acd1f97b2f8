"""The float filter against hmmlearn, and the quantised one against the float one."""

import warnings

import numpy as np
import pytest
from filter_models import chain_models, make_chain_model, tune_filter_spec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import bm1gen
from bm1gen.analysis.filter_bounds import Chain
from bm1gen.engines.accuracy import compute_total_variation
from bm1gen.engines.filter.simulator import decode_all_words
from bm1gen.engines.validation import EvaluationSet
from bm1gen.errors import Bm1genWarning, InputError


def compile_filter(model, X=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Bm1genWarning)
        return bm1gen.compile(model, X, **options)


@given(st.integers(0, 10_000), st.booleans())
def test_exact_filter_matches_hmmlearn(seed, gaussian):
    hmm, rng = pytest.importorskip("hmmlearn.hmm"), np.random.default_rng(seed)
    if gaussian:
        theirs = hmm.GaussianHMM(2, "diag")
        theirs.means_, theirs.covars_ = rng.normal(0, 2, (2, 3)), (variance := rng.uniform(0.2, 3, (2, 3)))
        sensors = [bm1gen.Gaussian(f"x{i}", theirs.means_[:, i], variance[:, i] ** 0.5) for i in range(3)]
    else:
        theirs = hmm.CategoricalHMM(2)
        theirs.emissionprob_ = rng.dirichlet(np.ones(4), 2)
        sensors = [bm1gen.Table("x", theirs.emissionprob_)]
    theirs.startprob_, theirs.transmat_ = rng.dirichlet([1, 1]), rng.dirichlet([0.5, 0.5], 2)
    model = bm1gen.Model((0, 1), sensors, theirs.startprob_, theirs.transmat_)
    X = theirs.sample(30, random_state=seed)[0]
    # Smoothing a prefix gives the forward pass at its last step.
    expected = [theirs.predict_proba(X[: end + 1])[-1] for end in range(len(X))]
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=0, atol=1e-9)


@given(chain_models())
def test_wide_words_match_float_filter(model):
    trial = EvaluationSet(model, model.sample(400, seed=9)[0])
    spec = tune_filter_spec(model, bits=14)
    hardware = spec.compute_posterior(spec.simulate(trial.get_inputs(spec)))
    assert compute_total_variation(hardware, trial.exact).mean() < 0.003


@pytest.mark.parametrize(("bits", "limit"), [(8, 0.02), (12, 0.002), (16, 0.0002)])
def test_sticky_gap_without_faults(bits, limit):
    design = compile_filter("sticky", bits=bits)
    X = design.model.sample(50_000, seed=3)[0]
    exact = np.diff(design.model.predict_log_proba(X))
    assert np.abs(design.run(X).llr * design.spec.step - exact).mean() <= limit


@pytest.mark.parametrize("bits", range(4, 17))
def test_curve_approximates_h_at_every_word(bits):
    spec = tune_filter_spec(make_chain_model(0.01, 0.02), bits=bits)
    expected = Chain(0.01, 0.02).propagate(decode_all_words(bits) * spec.step) / spec.step
    assert np.abs(spec.curve.tabulate() - expected).max() <= (0.5 if bits <= 9 else 0.75)
    assert len(spec.curve.base) <= 512


@pytest.mark.parametrize(
    ("alpha", "beta"), [(0.9, 0.8), (0.5, 0.5), (1, 1), (0, 0.05), (0.05, 0), (0, 0), (0, 1), (1, 0.3), (1e-30, 1e-30)]
)
def test_default_design_for_corner_transitions(alpha, beta):
    model = make_chain_model(alpha, beta, prior=[0.3, 0.7])
    X = np.concatenate([model.sample(50, seed)[0] for seed in range(40)])
    distance = compute_total_variation(*(each.predict_proba(X, [50] * 40) for each in (compile_filter(model), model)))
    assert distance.mean() < 0.01 and distance.max() < 0.15


def test_zero_emission_overrides_any_belief():
    model = make_chain_model(0.001, 0.001, bm1gen.Table("x", [[0.9, 0.1, 0], [0.1, 0.8, 0.1]]))
    X = [0] * 30 + [2] + [0] * 5
    hardware = compile_filter(model).predict_proba(X)
    assert hardware[29, 0] > 0.999 and hardware[30].tolist() == [0, 1]
    np.testing.assert_allclose(hardware, model.predict_proba(X), atol=0.03)


def test_range_covers_step_after_certainty():
    # The other readings are too weak to lead anywhere near 99 to 1.
    model = make_chain_model(0.01, 0.01, bm1gen.Table("x", [[0.5, 0.5, 0], [0.495, 0.495, 0.01]]))
    assert compile_filter(model, bits=8).predict_proba([2, None])[1, 1] == pytest.approx(0.99, abs=0.001)


def test_certainty_persists_but_saturation_does_not():
    model = make_chain_model(0, 0, bm1gen.Table("x", [[0.8, 0.1, 0.1, 0], [0.1, 0.8, 0, 0.1]]))
    design = compile_filter(model)
    assert design.predict([0] * 99 + [3])[-2:].tolist() == [0, 1]
    assert design.predict_proba([2] + [1] * 99).tolist() == [[1, 0]] * 100


@given(chain_models(continuous=False))
def test_impossible_readings_match_float_filter(model):
    rng = np.random.default_rng(1)
    trial = EvaluationSet(
        model, np.stack([rng.integers(0, sensor.scale.count, 60) for sensor in model.sensors], axis=1)
    )
    spec = tune_filter_spec(model, bits=6)
    hardware = spec.compute_posterior(spec.simulate(trial.get_inputs(spec)))
    np.testing.assert_array_equal(np.isnan(hardware), np.isnan(trial.exact))
    np.testing.assert_array_equal(hardware == 0, np.isneginf(model.predict_log_proba(trial.X)))


def test_impossible_readings_count_as_missing_afterwards():
    tables = [[0.5, 0.5, 0], [0.2, 0.4, 0.4]], [[0.5, 0.3, 0.2], [0.1, 0.9, 0]]
    design = compile_filter(
        make_chain_model(0.1, 0.2, *(bm1gen.Table(f"s{i}", table) for i, table in enumerate(tables)))
    )
    with pytest.warns(Bm1genWarning, match="1 of 3 rows"):
        run = design.run([[0, 0], [2, 2], [1, 1]])
    assert run.status.tolist() == ["ok", "impossible", "ok"] and run.labels[1] is None
    assert run.llr.tolist() == design.run([[0, 0], [None, None], [1, 1]]).llr.tolist()


def test_restart_uses_prior():
    design = compile_filter(make_chain_model(0.01, 0.02, prior=[0.999, 0.001]))
    proba = design.predict_proba([1] * 40 + [0], lengths=[40, 1])[:, 1]
    assert proba[[0, -1]] == pytest.approx([0.0008 / (0.0008 + 0.1998), 0.0002 / (0.0002 + 0.7992)], rel=0.06)
    assert proba[-2] > 0.98


def test_opposing_strong_sensors_cancel():
    model = make_chain_model(0.1, 0.1, bm1gen.Gaussian("a", [0, 16], 1), bm1gen.Gaussian("b", [0, 16], 1))
    design, X = compile_filter(model), [[0, 16], [0, 16.125], [16, 16], [15.875, 0]]
    assert design.spec.step * design.spec.top < 12  # though one reading's LLR is 128
    np.testing.assert_allclose(design.predict_proba(X, [1] * 4), model.predict_proba(X, [1] * 4), atol=0.02)


def test_range_widens_for_unlikely_data():
    model, X = make_chain_model(0, 0), ([0] * 20 + [1] * 40 + [0] * 20) * 15
    usual, fitted = compile_filter(model, bits=10), compile_filter(model, X, bits=10)
    assert fitted.spec.step > 1.4 * usual.spec.step
    assert np.abs(fitted.predict_proba(X) - model.predict_proba(X)).max() < 0.1


def test_many_weak_sensors_are_not_rounded_away():
    model = make_chain_model(0.05, 0.05, *(bm1gen.Table(f"s{i}", [[0.502, 0.498], [0.498, 0.502]]) for i in range(200)))
    X = np.ones((20, 200))
    np.testing.assert_allclose(compile_filter(model, bits=8).predict_proba(X), model.predict_proba(X), atol=0.01)


def test_tighter_goal_widens_word():
    design = compile_filter("sticky", accuracy=1e-5)
    assert design.spec.bits > compile_filter("sticky").spec.bits > compile_filter("setup1").spec.bits == 8
    assert design.accuracy.mean_tv <= 1e-5


def test_tie_selects_first_state():
    assert compile_filter(make_chain_model(0.1, 0.1)).predict([None, 1]).tolist() == [0, 1]


def test_empty_input():
    assert compile_filter("sticky", flip_rates=0.1).predict_proba(np.empty((0, 1))).shape == (0, 2)


def test_design_round_trips_through_directory(tmp_path):
    design = compile_filter("sticky", bits=12, flip_rates="0.01/0.2", flip_sign=True)
    opened, X = bm1gen.load_design(design.write(tmp_path)), design.model.sample(200, seed=1)[0]
    assert (opened.fingerprint, opened.options) == (design.fingerprint, design.options)
    np.testing.assert_array_equal(opened.run(X).llr, design.run(X).llr)


@pytest.mark.parametrize("change", [{"bits": 9}, {"step": 0.0}, {"terms": ()}, {"guard": -1}])
def test_corrupted_spec_is_rejected(change):
    with pytest.raises(InputError):
        replace(tune_filter_spec(make_chain_model(0.1, 0.1), bits=8), **change).__post_init__()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 3}, "4 to 32 bits, not 3"),
        ({"bits": 33}, "4 to 32 bits, not 33"),
        ({"flip_rates": [0.1, 0.2]}, "which 2 flip rates would need"),
        ({"flip_rates": [0.1] * 8, "bits": 8}, "7 bits can flip, but there are 8"),
        ({"flip_rates": 1.5}, "from 0 to 1, not 1.5"),
        ({"flip_rates": float("nan")}, "from 0 to 1, not nan"),
        ({"flip_rates": "often"}, "must be numbers"),
        ({"flip_rates": []}, "same nonzero count.*0"),
        ({"flip_rates": "0.1,0.2/0.1"}, "same nonzero count.*2, 1"),
        ({"flip_rates": [[0.1]] * 65}, "past the limit"),
        ({"flip_sign": True}, "give flip_rates too"),
        ({"lanes": 2, "engine": "filter"}, "takes no option lanes"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        bm1gen.compile("sticky", **options)
