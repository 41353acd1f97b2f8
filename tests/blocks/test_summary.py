"""A summary's simulator matches its gateware, and approximates the floating-point summary of the full answer."""

from functools import cache

import numpy as np
import pytest
import tracker_models
from filter_models import make_chain_model
from hard_posteriors import compute_max_errors, compute_mean_error, generate_hard_posteriors
from support import assert_gateware_equal, make_random_inputs, make_random_model, requires_icarus

import bm1gen
from bm1gen import Grid, Levels, Model, Table
from bm1gen.blocks.summary.machine import Summary

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.Bm1genWarning")


def make_table_model(*shape, nats=30.0):
    """Return a grid model with a random posterior per reading. Some exclude cells, and the last excludes all."""
    grid, rng = Grid(Levels(-1, 0.5, shape[0]), Levels(2, 2, shape[1]), *shape[2:]), np.random.default_rng(1)
    logs = -rng.random((len(grid), 12)) * np.geomspace(0.1, nats, 12)
    logs[:, 8:][rng.random((len(grid), 4)) < [0.1, 0.5, 0.8, 1]] = -np.inf
    return Model(grid, [Table.from_logs("case", logs)])


_SHORT = {"engine": "bm1", "cycles": 32, "accuracy": 0.9}
_RECIPES = {
    "log, spare lanes": (lambda: make_random_model(1, 7, 3, zeros=0.4), {"engine": "log", "lanes": 3}),
    "log, one beat": (lambda: make_random_model(2, 3, 2, continuous=True), {"engine": "log", "lanes": 3}),
    "log, grid": (lambda: make_table_model(3, 5), {}),
    "log, lanes across rows": (lambda: make_table_model(3, 6), {"lanes": 4}),
    "log, headings": (lambda: make_table_model(2, 2, 4), {"lanes": 8}),
    "folded": (lambda: make_random_model(3, 2, 4, zeros=0.3, continuous=True), {"fold": True}),
    "filter": (lambda: make_chain_model(0.1, 0.2, *make_random_model(5, 2, 2, zeros=0.4).sensors), {}),
    "bm1, lanes across rows": (lambda: make_table_model(3, 3, nats=3), _SHORT | {"lanes": 6}),
    "bm1, headings": (lambda: make_table_model(2, 2, 3, nats=3), _SHORT),
    "bm1, sliced": (lambda: make_random_model(4, 3, 4), _SHORT | {"slice": 2}),
    "bm1, filter": (lambda: tracker_models.make_plane_model(3, 3), _SHORT),
    "paper, no counts": (lambda: bm1gen.load("boat", grid=2), {"engine": "paper", "cycles": 4, "accuracy": 0.99}),
    "tracker, chain": (tracker_models.make_uneven_chain, {"accuracy": 0.1, "fold": True}),
    "tracker, headings": (tracker_models.make_rover_model, {"accuracy": 0.1, "lanes": 2}),
}


@cache
def get_design(kind):
    model, options = _RECIPES[kind]
    return bm1gen.compile(model(), answer="summary", **options)


@requires_icarus
@pytest.mark.parametrize("kind", _RECIPES)
def test_verilog_matches_simulator_under_stalls(kind):
    spec = get_design(kind).spec
    assert spec.beats == 1
    assert_gateware_equal(spec, make_random_inputs(spec, 24 if spec.interval is None else 80), "icarus")


@pytest.mark.parametrize("kind", _RECIPES)
def test_summary_matches_full_answer(kind):
    spec, grid = get_design(kind).spec, get_design(kind).model.grid
    inputs = make_random_inputs(spec, 300)
    summary, full = spec.simulate(inputs), spec.inner.simulate(inputs)
    proba, answered = spec.inner.compute_posterior(full), spec.inner.get_answered_mask(full)
    assert np.array_equal(summary.best, full.best) and np.array_equal(summary.status, full.status)
    assert np.array_equal(spec.get_answered_mask(summary), answered) and not summary.values[~answered].any()
    np.testing.assert_allclose(spec.compute_probability(summary), proba.max(axis=1), atol=0.01)
    if grid:
        assert compute_mean_error(grid, spec.compute_mean(summary, grid)[answered], proba[answered]).max() < 0.1
        assert np.isnan(spec.compute_mean(summary, grid)[~answered]).all()


@pytest.mark.parametrize("shape", [(64, 64), (200, 3), (1, 7), (6, 5, 16)])
def test_worst_case_posteriors_are_within_error_bounds(shape):
    design, rng = (
        bm1gen.compile(make_table_model(*shape, nats=100), engine="log", answer="summary"),
        np.random.default_rng(0),
    )
    for name, nats in generate_hard_posteriors(design.model.hypothesis_count, 100, rng).items():
        probability, cells = compute_max_errors(design, nats, rng)
        assert probability < 0.01 and cells < 0.1, name


def test_all_log_odds_are_within_error_bound():
    for bits in (4, 8, 16):
        spec = bm1gen.compile("sticky", bits=bits, answer="summary").spec
        llrs = np.arange(-spec.inner.top, spec.inner.top + 1)
        probabilities = spec.probabilities.take(abs(llrs) >> spec.odds_shift, mode="clip") / spec.certainty
        assert abs(probabilities - 1 / (1 + np.exp(-abs(llrs) * spec.inner.step))).max() < 0.01


def test_run_has_all_outputs_except_posterior():
    design = get_design("tracker, headings")
    X = design.model.sample(30, seed=2)[0]
    full_run = design.run(X)
    parts = design.run(X[:11]), design.resume(X[11:])
    assert np.array_equal(np.vstack([part.mean for part in parts]), full_run.mean)
    assert np.array_equal(design.predict(X), full_run.labels) and full_run.probability.shape == (30,)
    for get_posterior in (lambda: design.predict_proba(X), lambda: full_run.proba):
        with pytest.raises(ValueError, match="summary, which has no posterior"):
            get_posterior()


def test_full_answer_has_probability():
    design = bm1gen.compile("weather")
    run = design.run(design.model.sample(20, seed=0)[0])
    assert np.array_equal(run.probability, run.proba.max(axis=1))
    assert bm1gen.compile("weather", answer="full").fingerprint == design.fingerprint


def test_invalid_summary_is_rejected():
    with pytest.raises(ValueError, match="did you mean 'summary'"):
        bm1gen.compile("weather", answer="sumary")
    inner = get_design("log, grid").spec.inner
    with pytest.raises(ValueError, match=r"15 cells in all, got shape \(4, 4\)"):
        Summary(inner.scales, inner, (4, 4))
    with pytest.raises(ValueError, match="too large for a summary"):
        bm1gen.compile(make_table_model(5000, 1), answer="summary")
