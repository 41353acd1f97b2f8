"""An `ok` answer is never confidently wrong. Expected values are worked by hand, or come from a separate oracle."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace
from oracle import KINDS, Case, Normal, Poisson, evaluate_random_case
from oracle import Table as OracleTable
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import recall_score
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB
from support import run_cli, run_cli_json

import bm1gen
from bm1gen.compiler.validation import build_validation_suite
from bm1gen.engines.registry import get_engine

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def compute_tv(run, exact):
    return np.abs(run.proba - exact).sum(axis=1) / 2


def compute_wrong_fraction(run, exact):
    return np.mean(compute_tv(run, exact)[run.status == "ok"] > 0.5)


@pytest.mark.parametrize("seed", range(1000, 1030), ids=lambda seed: f"{KINDS[seed % 5]}-{seed}")
def test_random_models_keep_promise_by_default(seed):
    verdict = evaluate_random_case(seed)
    assert verdict.meets_goal
    assert verdict.wrong_fraction <= 1e-3
    assert verdict.wrong.get("enumerated", [0])[0] == 0
    assert verdict.recall_loss <= 0.01
    assert verdict.agreement >= 0.99 or KINDS[seed % 5] != "filters"


@pytest.mark.parametrize("seed", [seed for seed in range(1000, 1010) if KINDS[seed % 5] != "filters"])
@pytest.mark.parametrize("engine", ["bm1", "paper"])
def test_random_models_keep_promise_on_stochastic_engine(seed, engine):
    assert evaluate_random_case(seed, size=2000, engine=engine).wrong_fraction <= 1e-3


@pytest.mark.parametrize("engine", [None, "bm1"])
def test_rare_class_keeps_recall(engine):
    tests = [bm1gen.Table(f"t{index}", [[0.9, 0.1], [0.02, 0.98]]) for index in range(4)]
    design = bm1gen.compile(bm1gen.Model(["healthy", "ill"], tests, prior=[0.999, 0.001]), engine=engine)
    run = design.run([[1, 1, 1, 1]])
    healthy, ill = 0.999 * 0.1**4, 0.001 * 0.98**4
    assert (run.labels[0], run.status[0]) == ("ill", "ok")
    assert run.proba[0, 1] == pytest.approx(ill / (ill + healthy), abs=0.1 if engine else 0.02)
    (recall,) = [recall for recall in design.accuracy.recalls if recall.label == "ill"]
    assert recall.hardware == pytest.approx(0.98**4, abs=0.02)


def test_detector_recall_matches_scikit_learn():
    rng = np.random.default_rng(5)
    faulty = rng.random(100_000) < 0.001
    X = (rng.random((len(faulty), 4)) < np.where(faulty, 0.98, 0.1)[:, None]).astype(int)
    detector = BernoulliNB().fit(X, faulty)
    assert detector.predict(X[faulty]).mean() > 0.8
    assert (bm1gen.compile(detector, X).predict(X[faulty]) == detector.predict(X[faulty])).all()


@pytest.mark.parametrize("engine", ["bm1", "paper"])
@pytest.mark.parametrize("bits", [4, 8, None])
def test_products_below_table_floor_are_unresolved(engine, bits):
    tables = [[[1, 1], [0.0021, 1]], [[0.5, 0.0019], [1, 0.1]], [[1, 1], [0.3, 0.3]]]
    case = Case([OracleTable(np.array(table)) for table in tables], np.ones(2))
    X = np.array(list(itertools.product(range(2), repeat=3)))
    run = bm1gen.compile(case.model(), engine=engine, bits=bits).run(X)
    assert "ok" in run.status
    assert compute_wrong_fraction(run, case.posterior(X)) == 0


@pytest.mark.parametrize("grid", [8, 16])
def test_boat_keeps_promise_with_stuck_sensor(grid):
    model, rng = bm1gen.load("boat", grid=grid), np.random.default_rng(8)
    design, X = bm1gen.compile(model), model.sample(12_000, seed=8)[0]
    assert (design.engine, design.meets_goal) == ("bm1", True)
    for index, sensor in enumerate(model.sensors):
        X[index::6, index] = rng.choice(sensor.scale.values, 2000)
    run = design.run(X)
    assert compute_wrong_fraction(run, model.predict_proba(X)) <= 1e-3
    assert 0.2 < np.mean(run.status == "ok") < 0.9


def test_narrow_log_core_flags_saturation():
    model = bm1gen.Model(["a", "b"], [bm1gen.Gaussian(name, [0, 30], 1) for name in "xy"])
    design, X = bm1gen.compile(model, bits=5), [[0, 0.5], [30, 29], [0, 33], [-3, 30]]
    assert design.run(X).status.tolist() == ["ok", "ok", "unresolved", "unresolved"]
    design.check(X)
    wide = bm1gen.compile(model).run(X)
    assert (wide.labels.tolist(), set(wide.status)) == (["a", "b", "b", "a"], {"ok"})


@pytest.mark.parametrize("sigma", [0.05, 0.2])
def test_off_grid_positions_keep_promise(sigma):
    rng, axis, landmarks = np.random.default_rng(2), bm1gen.Levels(0, 1, 12), np.array([(0, 0), (11, 0), (0, 11)])
    grid = bm1gen.Grid(axis, axis)
    model = bm1gen.Model(grid, [grid.range_sensor(f"r{i}", position, sigma) for i, position in enumerate(landmarks)])

    def compute_ranges(positions):
        return np.linalg.norm(positions[:, None] - landmarks, axis=2)

    X = rng.normal(compute_ranges(rng.uniform(0, 11, (2000, 2))), sigma)
    squares = (((X[:, None] - compute_ranges(grid.points)) / sigma) ** 2).sum(axis=2)
    exact = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
    run = bm1gen.compile(model).run(X)
    tv = compute_tv(run, exact / exact.sum(axis=1, keepdims=True))
    assert set(run.status) == {"ok"}
    assert tv.mean() < 0.01 and np.mean(tv > 0.5) <= 1e-3


@pytest.mark.parametrize("options", [{}, {"engine": "bm1"}])
def test_small_reading_excludes_constant_zero_class(options):
    rng, running = np.random.default_rng(4), np.arange(600) % 2
    X = np.column_stack([running * rng.lognormal(2, 2, 600), rng.normal(running)])
    fitted, rows = GaussianNB().fit(X, running), [[0, 0.5], [0.2, 0.5], [0.9, -1], [30, 0]]
    assert fitted.predict(rows).tolist() == [0, 1, 1, 1]
    run = bm1gen.compile(fitted, **options).run(rows)
    assert (run.labels.tolist(), set(run.status)) == ([0, 1, 1, 1], {"ok"})


@pytest.mark.parametrize(("rows", "status"), [(999, "ok"), (1000, "clipped")])
def test_fraction_after_integer_data_is_resolved_or_flagged(rows, status):
    y = np.arange(1000) % 2
    X = (y * np.random.default_rng(0).integers(4, size=1000))[:, None].astype(float)
    run = bm1gen.compile(GaussianNB().fit(X, y), X[:rows]).run([[0.4], [2]])
    assert run.status.tolist() == [status, "ok"]
    assert (run.labels[run.status == "ok"] == 1).all()


def test_integer_count_core_flags_fractional_weights():
    rng, y = np.random.default_rng(1), np.arange(1200) % 3
    counts = rng.multinomial(20, rng.dirichlet(np.ones(40), 3)[y])
    design = bm1gen.compile(MultinomialNB().fit(counts, y), counts)
    assert set(design.run(counts).status) == {"ok"}
    assert set(design.run(TfidfTransformer().fit_transform(counts).toarray()).status) == {"clipped"}


@pytest.mark.parametrize("kind", [MultinomialNB, ComplementNB])
@pytest.mark.parametrize("with_data", [False, True])
def test_fractional_counts_keep_promise(kind, with_data):
    y = np.arange(800) % 2
    X = np.random.default_rng(3).dirichlet(np.ones(6), 800) / 2 + np.eye(6)[y] / 10
    fitted = kind().fit(X, y)
    design = bm1gen.compile(fitted, X if with_data else None)
    assert design.meets_goal
    assert np.mean(design.predict(X) == fitted.predict(X)) >= 0.995


@pytest.mark.parametrize(
    ("rates", "alpha", "beta"), [((0.02, 0.04), 1e-6, 0), ((0.02, 0.04), 1e-7, 1e-4), ((0.001, 0.01), 1e-7, 1e-4)]
)
def test_filter_detects_rare_state_from_weak_evidence(rates, alpha, beta):
    table = OracleTable(np.array([[1 - rate, rate] for rate in rates]))
    case = Case([table], np.array([1.0, 0]), np.array([[1 - alpha, alpha], [beta, 1 - beta]]))
    worn = np.repeat([0, 1], 8000)
    X = table.draw(worn, np.random.default_rng(6))[:, None]
    exact, run = case.posterior(X, [len(X)]), bm1gen.compile(case.model()).run(X)
    assert run.best[:8000].mean() < 0.01 and run.best[8000:].mean() > 0.5
    assert compute_tv(run, exact).max() < 0.01


@pytest.mark.parametrize(("transition", "turn"), [([[0.99, 0.01], [0, 1]], [0, 0]), ([[0, 1], [1, 0]], [0, 1])])
def test_filter_flags_answers_opposing_evidence_that_it_lost(transition, turn):
    case = Case([OracleTable(np.array([[0.9, 0.1], [0.1, 0.9]]))], np.array([0.5, 0.5]), np.array(transition))
    X = (np.repeat([1, 0], [200, 100]) ^ np.tile(turn, 150))[:, None]
    design = bm1gen.compile(case.model())
    run = design.run(np.vstack([X, X[200:]]), lengths=[300, 100])
    assert compute_wrong_fraction(run.part(slice(300)), case.posterior(X, [300])) == 0
    assert run.status[[199, 299, 399]].tolist() == ["ok", "unresolved", "ok"]
    design.check(X)


def test_filter_flags_evidence_lost_across_forced_change():
    sharp = Normal(np.array([0, 100.0]), np.ones(2))
    case = Case([sharp], np.array([0.5, 0.5]), np.array([[0, 1], [0.3, 0.7]]))
    design, rng = bm1gen.compile(case.model()), np.random.default_rng(0)
    stuck, sound = rng.normal(size=(400, 1)), rng.normal(np.tile([0, 100, 100], 100))[:, None]
    run = design.run(stuck)
    assert "unresolved" in run.status and compute_wrong_fraction(run, case.posterior(stuck, [400])) == 0
    assert set(design.run(sound).status) == {"ok"}
    design.check(np.vstack([stuck[:20], sound[:20]]))


@pytest.mark.parametrize("huge", [1e5, 1e9])
@pytest.mark.parametrize("transition", [None, np.array([[0.999, 0.001], [0.001, 0.999]])])
def test_outlier_count_does_not_affect_other_rows(huge, transition):
    rates = np.array([[1, 3], [3, 1]])
    case = Case([Poisson(np.log(rate / 4), rate) for rate in rates], np.array([0.6, 0.4]), transition)
    X = np.random.default_rng(0).poisson(rates[np.repeat([0, 1, 0], 300)]).astype(float)
    X[100, 0] = huge
    run = bm1gen.compile(case.model(), X).run(X)
    assert set(run.status) == {"ok"}
    assert compute_tv(run, case.posterior(X, [900])).max() < 0.1


def test_circular_constant_and_narrow_classes_are_resolved():
    vane = bm1gen.Model(["parked", "free"], [bm1gen.Gaussian("a", [90, 100], [1e-6, 20], period=360)])
    run = bm1gen.compile(vane).run([90, 450, 90.0001, -270.0001])
    assert (run.labels.tolist(), set(run.status)) == (["parked"] * 2 + ["free"] * 2, {"ok"})
    means = (np.arange(40)[:, None] * 1e6 + [0, 1]).ravel()
    pairs = bm1gen.compile(bm1gen.Model(list(range(80)), [bm1gen.Gaussian("a", means, 0.3)]))
    assert pairs.predict(means).tolist() == list(range(80))


def test_steps_affected_by_clipped_reading_are_flagged():
    weak = Normal(np.array([0, 0.2]), np.ones(2))
    case = Case([weak], np.array([0.999, 0.001]), np.array([[1 - 1e-4, 1e-4], [1e-4, 1 - 1e-4]]))
    X = np.zeros((12_000, 1))  # the proven hold is ln(10) / 2e-4 steps
    X[10] = 100  # worth 20 nats, which each later reading wears down by 0.02
    run = bm1gen.compile(case.model()).run(X)
    assert run.status[[9, 10, 200, -1]].tolist() == ["ok", "clipped", "clipped", "ok"]
    assert compute_wrong_fraction(run, case.posterior(X, [len(X)])) == 0


def test_goal_holds_on_training_rows(tmp_path):
    rng = np.random.default_rng(0)
    worn = rng.random(3000) < 0.25
    spikes = (rng.random(3000) < np.where(worn, 0.2, 0.04)) * rng.choice([900, 7500, 99999], 3000, p=[0.6, 0.35, 0.05])
    poor = rng.random((3, 3000)) < np.where(worn, 0.8, 0.25)
    pairs = np.repeat(poor, 2, axis=0) ^ (rng.random((6, 3000)) < 0.03)
    table = np.column_stack([spikes + (spikes > 0) * rng.integers(99, size=3000), pairs.T, worn])
    np.savetxt(tmp_path / "d.csv", table, "%d", ",", header="spikes,a,b,c,d,e,f,state", comments="")
    run_cli("fit", tmp_path / "d.csv", "--target", "state", "-o", tmp_path / "m.toml")
    result = run_cli_json("simulate", tmp_path / "m.toml", tmp_path / "d.csv")
    assert (result["shortfall"], result["statuses"]) == (None, {"ok": 3000})


@pytest.mark.parametrize(
    ("options", "advice"), [(["--engine", "bm1"], "--engine log"), (["--bits", 5], "without --bits"), ([], None)]
)
def test_simulate_reports_accuracy_violation_with_advice(options, advice, tmp_path):
    bm1gen.save(bm1gen.Model(["a", "b"], [bm1gen.Gaussian(name, [0, 30], 1) for name in "xy"]), tmp_path / "m.toml")
    (tmp_path / "d.csv").write_text("x,y\n" + "0,32\n" * 20)
    said = run_cli("simulate", tmp_path / "m.toml", tmp_path / "d.csv", *options).stderr
    assert ("missed on these rows" in said and advice in said) if advice else "missed" not in said


def test_accuracy_violation_names_failing_set():
    model = bm1gen.Model(["a", "b", "c"], [bm1gen.Gaussian(name, [0, 30, 70], 1) for name in "xy"])
    unflagged = replace(bm1gen.compile(model, bits=5).spec, ceiling=None)
    accuracy = build_validation_suite(model, None, seed=0).measure(unflagged)
    assert accuracy.mean_tv < 0.001
    assert accuracy.worst_set.name in ("one sensor contradicting", "one sensor stuck")
    assert "of ok answers have TV above 0.5, where 0.1% may, with one sensor" in accuracy.accuracy_violation(0.05)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["log", "filter"])
def test_error_is_within_datasheet_bound(kind, seed):
    rng, count = np.random.default_rng(seed), 2 if kind == "filter" else 300
    levels = bm1gen.Levels(0, 1, int(rng.choice([16, 2000])))
    sensors = [
        bm1gen.Gaussian(
            "g", rng.uniform(0, levels.count, count), rng.uniform(0.2, 1, count) * levels.count, scale=levels
        ),
        bm1gen.Count("c", rng.normal(0, 3 / levels.count, count), np.ones(count), scale=levels),
    ]
    model = bm1gen.Model(list(range(count)), sensors, rng.random(count))
    X = rng.integers(levels.count, size=(3000, 2))
    if kind == "filter":
        alpha, beta = 10 ** rng.uniform(-5, 0, 2)
        model, X = replace(model, transition=[[1 - alpha, alpha], [beta, 1 - beta]]), np.repeat(X[:30], 300, axis=0)
    design = bm1gen.compile(model)
    stated = get_engine(kind).describe_error_bound(model, design.spec)
    bound = float(stated.split("TV ")[1].split()[-1])
    assert 0 < compute_tv(design.run(X), model.predict_proba(X)).max() <= bound < 0.5


def test_recall_comes_from_user_rows():
    X, y = load_iris(return_X_y=True)
    design = bm1gen.compile(LinearDiscriminantAnalysis().fit(X, y), X)
    expected = recall_score(y, design.predict(X).astype(int), average=None)
    assert [recall.hardware for recall in design.accuracy.recalls] == pytest.approx(expected, abs=0.02)
