"""Compiled designs against the exact posterior."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import assert_gateware_equal, make_random_model

import bm1gen
from bm1gen.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def compute_tv(design, X):
    return np.nan_to_num(np.abs(design.predict_proba(X) - design.model.predict_proba(X)).sum(axis=1) / 2, nan=1)


def test_paper_meets_published_kl_divergence():
    model = bm1gen.load("boat", grid=32)
    hardware = bm1gen.compile(model, engine="paper", cycles=10_000).predict_proba([model.example])[0]
    nonzero = hardware > 0
    assert hardware[nonzero] @ np.log(hardware[nonzero] / model.predict_proba([model.example])[0, nonzero]) <= 0.029


def test_paper_counts_151_ones_per_cycle():
    model = bm1gen.load("boat", grid=64)
    counts = bm1gen.compile(model, engine="paper", cycles=10_000).run([model.example]).counts
    assert counts.sum() / 10_000 == pytest.approx(151, rel=0.04)


@pytest.mark.parametrize("grid", [16, 32])
def test_default_meets_goal_on_unseen_observations(grid):
    design = bm1gen.compile(bm1gen.load("boat", grid=grid))
    tv = compute_tv(design, design.model.sample(500, seed=2027)[0])
    assert design.engine == "bm1"
    assert tv.mean() <= 0.05
    assert np.quantile(tv, 0.99) <= 0.3


def test_bm1_has_lower_error_than_paper_at_half_the_cycles():
    model = bm1gen.load("boat", grid=16)
    X, tuned = model.sample(1000, seed=3)[0], bm1gen.compile(model)
    paper = bm1gen.compile(model, engine="paper", cycles=int(2 * tuned.run(X).cycles.mean()))
    assert compute_tv(tuned, X).mean() < compute_tv(paper, X).mean()


def test_tighter_goal_gives_longer_runs():
    model = bm1gen.load("boat", grid=6)
    X = model.sample(500, seed=4)[0]
    loose, tight = (bm1gen.compile(model, engine="bm1", accuracy=goal) for goal in (0.1, 0.01))
    assert compute_tv(tight, X).mean() <= 0.01 < compute_tv(loose, X).mean() <= 0.1
    assert tight.run(X).cycles.mean() > 4 * loose.run(X).cycles.mean()


@pytest.mark.parametrize("spread", [0.1, 0.5])
def test_fixed_length_error_matches_binomial_distribution(spread):
    # Each row holds a 1 and a value p, and so fires at the rate p from a separate column. With counts of mean n p,
    # the first row's estimate has a standard deviation of sqrt((1 - p) / (8 n p)).
    # Its mean absolute error is sqrt(2 / pi) times that.
    probabilities = np.linspace(0.9, 1, 64) * spread
    tables = [[np.ones(64), probabilities], [probabilities, np.ones(64)]]
    model = bm1gen.Model(["a", "b"], [bm1gen.Table(name, table) for name, table in zip("st", tables, strict=True)])
    design, X = bm1gen.compile(model, engine="paper", cycles=1000), model.sample(20, seed=1)[0]
    errors = []
    for seed in range(100):
        source = design.spec.generator.from_seed(2, design.spec.bits, 1000, seed)
        errors.append(compute_tv(dataclasses.replace(design, spec=replace(design.spec, generator=source)), X).mean())
    assert np.mean(errors) == pytest.approx(np.sqrt(2 / np.pi * (1 - spread) / (8000 * spread)), rel=0.2)


@pytest.mark.parametrize("bits", [6, 8, 10])
def test_min_resolved_rate_is_a_few_lsbs(bits):
    # The second row fires at the rate in the table, and the first almost never.
    # A rate of 1 LSB must be unresolved, and 16 LSBs resolved.
    rates = np.array([1, 16]) / 2**bits
    tables = [[[1, 1, 1], [*rates, 1]], [[1e-9, 1e-9, 1], [1, 1, 1]]]
    model = bm1gen.Model(["a", "b"], [bm1gen.Table(name, table) for name, table in zip("st", tables, strict=True)])
    run = bm1gen.compile(model, engine="bm1", bits=bits).run([[0, 0], [1, 1]])
    assert run.status.tolist() == ["unresolved", "ok"]


def test_max_run_length_is_validated_on_fewer_samples():
    design = bm1gen.compile("weather", engine="bm1", cycles=1 << 21)
    assert design.accuracy.observations == 4000 >> 5
    assert design.run([["grey", 1002]]).counts.sum() > 1 << 19


def test_time_dilution_selects_log_engine_without_tuning(caplog):
    design = bm1gen.compile(bm1gen.load("boat", grid=8), accuracy=0.001)
    assert (design.engine, design.meets_goal) == ("log", True)
    assert "too few counts in 1,048,576 cycles" in caplog.text


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from(["paper", "bm1"]))
def test_long_runs_of_any_model_converge_to_exact_posterior(seed, rows, engine):
    model = make_random_model(seed, rows, sensors=2, zeros=0.3, continuous=True)
    design = bm1gen.compile(model, engine=engine, cycles=1 << 16, bits=12)
    X = model.sample(200, seed)[0]
    X[::3, 0] = np.nan
    assert np.median(compute_tv(design, X)) < 0.01


def test_impossible_status_differs_from_unresolved():
    rare, never = [[1, 1e-9], [1e-9, 1]], [[1, 0], [0, 1]]
    for table, status in ((rare, "unresolved"), (never, "impossible")):
        design = bm1gen.compile(
            bm1gen.Model("a b".split(), [bm1gen.Table("s", table), bm1gen.Table("t", table)]), engine="bm1"
        )
        with pytest.warns(bm1gen.Bm1genWarning, match="1 of 2 rows have no answer"):
            run = design.run([[0, 1], [1, 1]])
        assert run.status.tolist() == [status, "ok"]
        assert run.labels.tolist() == [None, "b"]
        assert run.best.tolist() == [-1, 1]
        assert np.isnan(run.proba[0]).all()


def test_zero_prior_contributes_to_impossible_status():
    model = bm1gen.Model(["a", "b"], [bm1gen.Table("s", [[1, 0], [0.5, 0.5]])], prior=[1, 0])
    assert bm1gen.compile(model, engine="bm1").run([0, 1]).status.tolist() == ["ok", "impossible"]


def test_recorded_bits_drive_cells():
    model = bm1gen.Model(["a", "b"], [bm1gen.Table("s", [[1.0], [0.5]])])
    recording = bytes([0, 127, 128, 255, 200] * 20)
    design = bm1gen.compile(model, engine="paper", rng="external", random_bits=recording, cycles=100)
    assert design.run([0]).counts.tolist() == [[100, 40]]
    assert_gateware_equal(design.spec, design.encode([0, 0])[0])
    with pytest.raises(InputError, match="last 100 cycles"):
        bm1gen.compile(model, engine="paper", rng="external", random_bits=recording, cycles=101)
