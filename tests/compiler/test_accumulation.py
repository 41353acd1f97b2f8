"""Rounding errors do not accumulate into wrong `ok` answers. Expected values come from `temporal_oracle`."""

import numpy as np
import pytest
from oracle import Normal, Poisson
from scipy.special import softmax
from temporal_oracle import ChainCase, GridCase, draw_case, evaluate_design, filter_exactly

import bm1gen
from bm1gen.engines.tracker.engine import TrackerEngine
from bm1gen.errors import LimitError

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def make_sticky_chain(means, exit_probability):
    count = len(means)
    transition = np.where(np.eye(count), 1 - exit_probability, exit_probability / (count - 1))
    return ChainCase([Normal(np.array(means, float), np.ones(count))], transition)


def make_grid(side, drift, jump, sigma, headings=1):
    points = np.indices((side, side, headings)).reshape(3, -1).T[:, :2]
    anchors = np.array([(0, 0), (side - 1, 0), (0, side - 1)])
    sensors = [Normal(np.hypot(*(points - anchor).T), np.full(len(points), sigma)) for anchor in anchors]
    return GridCase(sensors, (side, side, headings), drift, 0.05, jump)


def make_readings(case, cells):
    """Return noiseless readings at each of `cells`, as one sequence."""
    return np.array([[[sensor.mean[cell] for sensor in case.sensors] for cell in cells]])


def compare_with_oracle(design, case, readings, controls=(0, 0)):
    """Return the run and each row's total variation from the oracle."""
    sequence_count, step_count, _ = readings.shape
    controls = np.tile(controls[: case.control_count], (sequence_count, 1))
    X = np.c_[readings.reshape(-1, len(case.sensors)), controls.repeat(step_count, axis=0)]
    run = design.run(X, [step_count] * sequence_count)
    expected = np.stack(list(filter_exactly(case, readings, controls)), axis=1).reshape(len(X), -1)
    return run, abs(run.proba - expected).sum(axis=1) / 2


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_random_model_keeps_promise(seed):
    case = draw_case(seed)
    design = bm1gen.compile(case.build_model())
    tallies = evaluate_design(design, case, step_budget=400_000 // max(case.state_count, 8), max_dropout_steps=20_000)
    assert {name: tally for name, tally in tallies.items() if tally.wrong_fraction > 1e-3} == {}
    for name in tallies.keys() & {"one sensor stuck", "stuck near a narrow state", "slow odometry"}:
        assert tallies[name].flagged_fraction <= 0.05


@pytest.mark.parametrize("options", [{}, {"fold": True}])
@pytest.mark.parametrize("means", [(0, 2), (0, 2, 4)], ids=["filter", "tracker"])
def test_sensor_stuck_beside_boundary_is_followed(means, options):
    case = make_sticky_chain(means, 1e-3)
    readings = np.linspace(0.9, 1.1, 201)[:, None, None].repeat(1000, axis=1)
    run, errors = compare_with_oracle(bm1gen.compile(case.build_model(), **options), case, readings)
    assert set(run.status) == {"ok"}
    assert errors.max() < 0.2


@pytest.mark.parametrize("fold", [False, True])
def test_table_term_is_dithered(fold):
    sensor = bm1gen.Gaussian("v", [0, 2, 4], [1, 1.3, 0.8], outliers=0.01)
    design = bm1gen.compile(bm1gen.Model(list("abc"), [sensor], transition=np.eye(3) * 0.997 + 0.001), fold=fold)
    X, lengths = np.linspace(0.9, 1.2, 101).repeat(1000), [1000] * 101
    assert design.spec.requantizers
    assert abs(design.predict_proba(X, lengths) - design.model.predict_proba(X, lengths)).sum(axis=1).max() / 2 < 0.2


def make_narrow_state_case(state_count, sigma):
    """Return a chain whose first state has `sigma`, and constants within 5 sigma of its mean."""
    sensor = Normal(np.array([0.0, 0, 50])[:state_count], np.array([sigma, 10, 3])[:state_count])
    case = ChainCase([sensor], make_sticky_chain(range(state_count), 1e-3).transition)
    return case, sigma * np.linspace(-5, 5, 1000)[:, None, None].repeat(200, axis=1)


@pytest.mark.parametrize("sigma", [0.1, 0.01, 0.001])
@pytest.mark.parametrize(("state_count", "options"), [(2, {}), (3, {}), (3, {"fold": True})])
def test_sensor_stuck_near_narrow_state_is_followed(state_count, options, sigma):
    case, readings = make_narrow_state_case(state_count, sigma)
    run, errors = compare_with_oracle(bm1gen.compile(case.build_model(), **options), case, readings)
    assert set(run.status) == {"ok"}
    assert errors.max() < 0.2


@pytest.mark.parametrize("state_count", [2, 3])
def test_validation_detects_bias_of_undithered_bins(state_count, monkeypatch):
    for module in ("filter.lower", "tracker.evidence"):
        monkeypatch.setattr(f"bm1gen.engines.{module}.derive_fraction_bits", lambda *_: 0)
    case, readings = make_narrow_state_case(state_count, 0.01)
    _, errors = compare_with_oracle(bm1gen.compile(case.build_model()), case, readings)
    assert np.mean(errors > 0.5) <= 1e-3


def test_stuck_counts_in_bins_are_followed_and_exclude_state():
    weights, rates = np.array([[-np.inf, -2, -0.2], [0, -0.15, -1.7]]), np.array([[0, 1, 4], [5, 4, 1]])
    case = ChainCase(list(map(Poisson, weights, rates, strict=True)), make_sticky_chain(range(3), 1e-3).transition)
    readings = np.random.default_rng(0).uniform(0, 5, (1000, 1, 2)).repeat(200, axis=1)
    readings[0] = 1e-9, 1
    run, errors = compare_with_oracle(bm1gen.compile(case.build_model()), case, readings)
    assert set(run.status) == {"ok"}
    assert errors.max() < 0.05


def test_sticky_relaxes_to_stationary_distribution():
    run = bm1gen.compile("sticky").run(np.r_[np.ones(20), np.full(1000, np.nan)])
    assert run.proba[-1, 1] == pytest.approx(0.01 / (0.01 + 0.02), abs=0.02)
    assert set(run.status) == {"ok"}


@pytest.mark.parametrize("jump", [1e-6, 0])
def test_slow_odometry_moves_belief(jump):
    case = make_grid(16, drift=0.008, jump=jump, sigma=0.4)
    readings = make_readings(case, [4 * 16 + 8] * 505)
    readings[:, 5:] = np.nan
    run, errors = compare_with_oracle(bm1gen.compile(case.build_model()), case, readings, controls=(0.008, 0))
    assert run.mean[-1, 0] == pytest.approx(4 + 500 * 0.008, abs=0.2)
    assert set(run.status) == {"ok"}
    assert errors.max() < 0.1


def test_long_dropout_is_flagged_until_readings_return():
    case = make_sticky_chain(np.arange(5) * 4, 1e-6)
    design = bm1gen.compile(case.build_model())
    run = design.run(np.r_[np.zeros(50), np.full(400_000, np.nan), np.zeros(100)])
    expected = 0.2 + 0.8 * (1 - 1.25e-6) ** np.arange(400_000)
    is_ok = run.status[50:-100] == "ok"
    assert abs(run.proba[50:-100, 0] - expected)[is_ok].max() < 0.25
    assert (is_ok[10_000], is_ok[-1], run.status[-100], run.status[-1]) == (True, False, "unresolved", "ok")


def test_large_grid_spreads_in_dropout():
    case = make_grid(32, drift=0.3, jump=1e-7, sigma=1)
    readings = make_readings(case, [8 * 32 + 8] * 1500)
    readings[:, 3:] = np.nan
    model = case.build_model()
    design = bm1gen.compile(bm1gen.Model(model.hypotheses, model.evidence, motion=bm1gen.Motion(0.3, 1e-7)))
    *_, expected = filter_exactly(case, readings, np.zeros((1, 2)))
    run = design.run(readings[0])
    assert set(run.status) == {"ok"}
    assert abs(run.proba[-1] - expected[0]).sum() / 2 < 0.3


@pytest.mark.parametrize("live_sensors", [0, 1])
def test_flag_after_jump_lasts_until_every_sensor_reads(live_sensors):
    case = make_grid(16, drift=0.3, jump=0, sigma=0.2)
    readings = make_readings(case, [3 * 16 + 3] * 20 + [12 * 16 + 12] * 600)
    readings[:, 22:300, live_sensors:] = np.nan
    run, errors = compare_with_oracle(bm1gen.compile(case.build_model()), case, readings)
    assert set(run.status[20:300]) == {"unresolved"}
    assert run.status[-1] == "ok"
    assert errors[run.status == "ok"].max() < 0.1


def test_guarded_floor_does_not_outweigh_target_that_leaves_map():
    case = make_grid(8, drift=0.01, jump=0, sigma=0.4)
    readings = make_readings(case, [3 * 8 + 4] * 400)
    readings[:, 3:] = np.nan
    run, errors = compare_with_oracle(bm1gen.compile(case.build_model()), case, readings, controls=(0.6, -0.3))
    assert set(run.status) == {"ok"}
    assert errors.max() < 0.1


def test_stuck_sensor_on_grid_without_jump_is_rarely_flagged():
    case, rng = make_grid(10, drift=0.08, jump=0, sigma=0.4), np.random.default_rng(0)
    case.sensors = case.sensors[:1]
    readings = rng.choice(case.sensors[0].mean, (200, 2, 1)).repeat([10, 40], axis=1)
    run, errors = compare_with_oracle(bm1gen.compile(case.build_model()), case, readings)
    assert np.mean(run.status != "ok") <= 0.05
    assert errors[run.status == "ok"].max() < 0.5


def test_turn_wraps():
    case = make_grid(4, drift=0.1, jump=1e-4, sigma=0.5, headings=8)
    design, readings = bm1gen.compile(case.build_model()), make_readings(case, [5 * 8] * 10)
    runs = [compare_with_oracle(design, case, readings, controls=(0.1, turn))[0] for turn in (6, -354, 366)]
    assert {status for run in runs for status in run.status} == {"ok"}
    assert np.array_equal(runs[0].values, runs[1].values) and np.array_equal(runs[0].values, runs[2].values)
    assert compare_with_oracle(design, case, readings, controls=(0.1, 170))[0].status[-1] == "unresolved"


def test_slow_chain_of_close_states_keeps_promise():
    rng = np.random.default_rng(1)
    case = make_sticky_chain(rng.normal(0, 2, 9), 1.2e-4)
    design = bm1gen.compile(case.build_model())
    readings = rng.normal(rng.choice(case.sensors[0].mean, (50, 1, 1)), 1, (50, 2000, 1))
    run, errors = compare_with_oracle(design, case, readings)
    assert design.accuracy.keeps_promise
    assert errors[run.status == "ok"].max() < 0.5


@pytest.fixture
def wrong_tracker(monkeypatch):
    """Make the tracker's best effort a design that breaks the promise."""
    model = make_sticky_chain([0, 0.3, 0.6], 1e-4).build_model()
    spec = bm1gen.compile(make_sticky_chain([0, 0.6, 0.3], 1e-4).build_model()).spec
    monkeypatch.setattr(TrackerEngine, "tune", lambda *_: spec)
    return model


@pytest.mark.parametrize("options", [{}, {"accuracy": 0.5}, {"lanes": 1}])
def test_default_design_that_breaks_promise_is_refused(wrong_tracker, options):
    with pytest.raises(LimitError, match=r"keeps the promise about ok answers: [\d.]+% of ok answers have TV above"):
        bm1gen.compile(wrong_tracker, **options)


def test_named_engine_may_break_promise_and_warns_on_load(wrong_tracker, tmp_path):
    with pytest.warns(bm1gen.Bm1genWarning, match="ok answers have TV above 0.5"):
        bm1gen.compile(wrong_tracker, engine="tracker").write(tmp_path)
    with pytest.warns(bm1gen.Bm1genWarning, match="does not keep the promise"):
        bm1gen.load_design(tmp_path)


def test_flag_after_linear_outlier_outlasts_wrong_belief():
    likelihood, transition = np.array([[0.45, 0.55], [0.001, 0.999]]), np.array([[1 - 1e-9, 1e-9], [0.2, 0.8]])
    sensors = [bm1gen.Linear("x", [0, -0.02]), bm1gen.Table("t", likelihood)]
    X = np.c_[np.zeros(3000), np.ones(3000)]
    X[5, 0] = 1e6
    belief, expected = np.full(2, 0.5), []
    for x in X[:, 0]:
        belief = belief * likelihood[:, 1] * [1, np.exp(-0.02 * x)]
        expected.append(belief[1] / belief.sum())
        belief = belief / belief.sum() @ transition
    run = bm1gen.compile(bm1gen.Model(["a", "b"], sensors, [0.5, 0.5], transition)).run(X)
    assert run.status[-1] == "ok"
    assert abs(run.proba[:, 1] - expected)[run.status == "ok"].max() < 0.05


def test_flag_after_outlier_outlasts_sensor_stuck_near_tie():
    means, transition = np.array([0, 2, 2.3]), np.eye(3) * (1 - 3e-8) + 1e-8
    design = bm1gen.compile(bm1gen.Model(range(3), [bm1gen.Gaussian("v", means, [1])], transition=transition))
    X = np.tile(np.linspace(-4, 5, 101)[:, None], 2 * design.clip_hold.rounds)
    X[:, 1] = 1e3
    belief, expected = np.full((len(X), 3), 1 / 3), []
    for readings in X.T:
        expected.append(softmax(np.log(belief) - (readings[:, None] - means) ** 2 / 2, axis=1))
        belief = expected[-1] @ transition
    run = design.run(X.reshape(-1, 1), [X.shape[1]] * len(X))
    distances = abs(run.proba - np.stack(expected, axis=1).reshape(-1, 3)).sum(axis=1) / 2
    assert np.mean(distances[run.status == "ok"] > 0.5) <= 1e-3
