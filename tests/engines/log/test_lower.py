"""Compiled log designs against exact inference."""

import numpy as np
import pytest
from engines.log.specs import make_mixed_spec, make_random_inputs

import bm1gen
from bm1gen.blocks import predictor
from bm1gen.blocks.beats import Beats
from bm1gen.engines.log import simulator
from bm1gen.engines.log.machine import LogMachine
from bm1gen.errors import Bm1genWarning, InputError
from bm1gen.evidence.lower import lower_computed_terms
from bm1gen.evidence.quantization import Quantization
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import IMPOSSIBLE
from bm1gen.limits import LIMITS
from bm1gen.model.model import Model
from bm1gen.model.sensors import Count, Gaussian, Table
from bm1gen.structs import from_builtins, to_builtins


def compute_mean_tv(design, X):
    return np.abs(design.predict_proba(X) - design.model.predict_proba(X)).sum(axis=1).mean() / 2


@pytest.mark.parametrize(("grid", "kbit"), [(32, 110), (64, 400)])
def test_large_grids_meet_accuracy_and_memory_limits(grid, kbit):
    design = compile_boat(grid)
    X, _ = design.model.sample(300, seed=77)
    assert compute_mean_tv(design, X) <= 0.03
    assert design.spec.estimate_resources().memory_bits <= kbit * 1000
    X[::2, 0] = X[::3, 3] = np.nan
    assert compute_mean_tv(design, X) <= 0.03


def compile_boat(grid, **options):
    return bm1gen.compile(bm1gen.load("boat", grid=grid), engine="log", **options)


def test_bits_limits_term_width_and_tighter_goal_is_met():
    X, _ = bm1gen.load("boat", grid=8).sample(500, seed=77)
    narrow = compile_boat(8, bits=5)
    assert {term.width for term in narrow.spec.terms} == {5}
    assert compute_mean_tv(narrow, X) <= 0.05
    assert compute_mean_tv(compile_boat(8, accuracy=0.001), X) <= 0.001


def test_large_costs_neither_saturate_nor_mask_small_costs():
    sensors = (Gaussian("a", [0, 0, 0], [1e-4, 1e-4, 3e-4]), Gaussian("b", [0, 1, 0], [1, 1, 1e-4]))
    X = np.tile([[2, 0], [2, 7], [1, 1], [0, 1], [5, 4]], (10, 1))
    design = bm1gen.compile(Model(("x", "y", "z"), sensors), X, engine="log")
    assert design.predict(X[:5]).tolist() == ["z", "y", "y", "y", "z"]
    assert compute_mean_tv(design, X) <= 0.005


def test_mixed_sigmas_increase_input_resolution():
    model = Model(("x", "y", "z"), (Gaussian("a", [0, 1, 1e5], [0.4, 0.4, 1e4]),))
    assert compute_mean_tv(bm1gen.compile(model, engine="log"), model.sample(500, seed=77)[0]) <= 0.01


def test_fractional_counts_are_accurate_without_data():
    model = Model(("x", "y"), (Count("a", [-1, -3], [1, 0.2]), Count("b", [-2, -0.5], [0.3, 2])))
    X = np.random.default_rng(0).exponential(1.5, (500, 2))
    assert compute_mean_tv(bm1gen.compile(model, engine="log"), X) <= 0.005


def test_missing_clipped_and_impossible_readings_set_status():
    table = Table("t", [[1, 0, 1], [1, 0, 3], [1, 0, 9]])
    design = bm1gen.compile(Model(("x", "y", "z"), (table, Gaussian("g", [0, 1, 0], [1])), [1, 1, 0]), engine="log")
    X = [[2, None], ["unseen", 0], [0, 1e9], [1, 0], [None, None]]
    with pytest.warns(Bm1genWarning, match="1 of 5 rows"):
        run = design.run(X)
    with pytest.warns(Bm1genWarning, match="1 of 5 rows"):
        assert design.predict(X).tolist() == ["y", "x", "y", None, "x"]
    assert run.status.tolist() == ["ok", "clipped", "clipped", "impossible", "ok"]
    np.testing.assert_allclose(run.proba[[0, 3, 4]], [[0.25, 0.75, 0], [np.nan] * 3, [0.5, 0.5, 0]], atol=0.005)
    assert run.proba[0, 2] == 0


def test_predict_is_independent_of_batch_size(monkeypatch):
    design = compile_boat(4)
    X, _ = design.model.sample(50, seed=1)
    expected = design.run(X).labels
    monkeypatch.setattr(predictor, "_BATCH_VALUES", 7 * 16)
    assert design.predict(X).tolist() == design.run(X).labels.tolist() == expected.tolist()
    assert design.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("entries", [0, 200, 1 << 20])
@pytest.mark.parametrize("seed", range(4))
def test_scores_are_sums_of_terms_whether_tabulated_or_not(seed, entries, monkeypatch):
    monkeypatch.setattr(simulator, "_MAX_TABLE_ENTRIES", entries)
    spec = from_builtins(to_builtins(make_mixed_spec(seed, 5, 2)), LogMachine)
    inputs = make_random_inputs(spec, 60)
    total = spec.prior.compute_costs(np.zeros(1, int)).astype(object)
    for term, codes in zip(spec.terms, inputs.codes.T, strict=True):
        total = total + term.compute_costs(codes).astype(object)
    expected = np.where(total >= IMPOSSIBLE, 2**spec.value_width - 1, total)
    assert spec.simulate(inputs).values.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("weather", {"lanes": 99}, "lanes must be at most"),
        ("weather", {"bits": 49}, "at most 48"),
        ("sticky", {}, "filter"),
    ],
)
def test_invalid_options_or_model_are_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        bm1gen.compile(bm1gen.load(name), engine="log", **options)


def test_labels_match_exact_with_weak_evidence():
    rng = np.random.default_rng(0)
    sensors = [Count(f"c{index}", rng.normal(-1, 1e-4, 4), np.full(4, 3)) for index in range(20)]
    model, X = Model(tuple("wxyz"), sensors), rng.exponential(3, (2000, 20))
    assert np.mean(bm1gen.compile(model, engine="log").predict(X) == model.predict(X)) >= 0.995


def test_integer_counts_get_unit_step():
    model = Model(("x", "y"), (Count("a", [-1, -3], [1, 0.2]),))
    X = np.arange(1000.0)[:, None] % 7
    assert bm1gen.compile(model, X, engine="log").spec.scales[0].step == 1
    assert bm1gen.compile(model, X / 2, engine="log").spec.scales[0].step < 0.5


@pytest.mark.parametrize(
    ("mean", "sigma"), [([0, 1], [1e-200]), ([0, 1e200], [1e190]), ([1e15, 1e15 + 1], [1e-3]), ([0, 0], [1e-30, 1e30])]
)
@pytest.mark.filterwarnings("error::RuntimeWarning:bm1gen.engines.log")
@pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")
def test_extreme_gaussians_match_exact_at_their_means(mean, sigma):
    model = Model(("x", "y"), (Gaussian("g", mean, sigma),))
    X = np.array(mean, dtype=float)[:, None]
    assert bm1gen.compile(model, engine="log").predict(X).tolist() == model.predict(X).tolist()


def test_posterior_equals_prior_without_readings():
    model = Model(("x", "y", "z"), (Gaussian("g", [0, 1, 2], [1]),), [0.1, 0.6, 0.3])
    np.testing.assert_allclose(bm1gen.compile(model, engine="log").predict_proba([[None]]), [model.prior], atol=0.01)


def test_many_exclusions_do_not_overflow():
    scale = bm1gen.Levels(0, 1, 1 << 16)
    sensors = [Count(f"c{index}", [0, -np.inf], [1, 0], scale=scale) for index in range(70)]
    run = bm1gen.compile(Model(("x", "y"), sensors), engine="log").run(np.ones((1, 70)))
    assert run.proba.tolist() == [[1, 0]]


@pytest.mark.parametrize("sigma_scale", [1e-4, 0.7])
def test_jit_kernels_match_sum_of_terms(sigma_scale):
    """Narrow Gaussians need inputs too wide for tables. A large batch uses the JIT kernels."""
    rng = np.random.default_rng(0)
    model = Model(
        list(range(11)),
        [Gaussian(f"s{i}", rng.normal(0, 2, 11), rng.uniform(1, 2, 11) * sigma_scale) for i in range(20)],
    )
    spec = bm1gen.compile(model).spec
    codes = make_random_inputs(spec, 20_001).codes
    expected = spec.prior.cost + sum(
        term.compute_costs(column) for term, column in zip(spec.terms, codes.T, strict=True)
    )
    assert bool(spec.accumulator.large_terms) == (sigma_scale < 0.1)
    np.testing.assert_array_equal(spec.accumulator.sum_costs(codes), expected)


def test_gateware_over_pair_limit_is_rejected(monkeypatch):
    monkeypatch.setitem(LIMITS, "pairs of hypothesis and sensor in the log engine's gateware", 1)
    with pytest.raises(InputError, match="past the limit of 1"):
        bm1gen.compile("weather").verilog()


def test_wide_linear_terms_sum_for_dense_and_sparse_inputs():
    rng, step = np.random.default_rng(0), 1 / 64
    sensors = [bm1gen.Linear(f"s{i}", rng.normal(0, 1, 3)) for i in range(20)]
    scales = tuple(bm1gen.Levels(-(i % 2) / 8, 1 / 64, 15 if i < 2 else 1023) for i in range(20))
    terms = tuple(
        lower_computed_terms(sensor, scale, Quantization(step))[0]
        for sensor, scale in zip(sensors, scales, strict=True)
    )
    spec = LogMachine(scales, terms, TableTerm.from_logs(np.zeros((1, 3)), step), step, 1)
    origins = np.array([term.origin for term in terms], dtype=np.int32)
    codes = np.where(rng.random((500, 20)) < 0.5, origins, make_random_inputs(spec, 500).codes)
    expected = sum(term.compute_costs(column) for term, column in zip(terms, codes.T, strict=True))
    assert len(spec.accumulator.linear_terms.sensors) == 18
    for encoded in codes, Beats.from_codes(codes, origins), Beats.from_codes(codes, origins + 1):
        np.testing.assert_array_equal(spec.accumulator.sum_costs(encoded), expected)


def test_static_map_with_outliers_needs_no_table_per_cell():
    x, y = np.mgrid[0:12, 0:8].reshape(2, -1)
    means = [-40 - 22 * np.log10(1 + np.hypot(x - p, y - q)) for p, q in [(0, 0), (11, 0), (5, 7)]]
    grid = bm1gen.Grid(bm1gen.Levels(0, 1, 12), bm1gen.Levels(0, 1, 8))
    model = Model(grid, [Gaussian(f"s{i}", mean, [4.0], outliers=0.01) for i, mean in enumerate(means)])
    design = bm1gen.compile(model, board="icebreaker")
    X = model.sample(300, seed=1)[0]
    assert [term.description for term in design.spec.terms] == ["from curves over the distance"] * 3
    assert abs(design.predict_proba(X) - model.predict_proba(X)).sum(axis=1).max() / 2 < 0.05  # the default goal
