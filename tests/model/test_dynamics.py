"""Chains of many states and grids with motion, against hmmlearn, quadrature and dense matrices."""

import numpy as np
import pytest
from hmmlearn import _hmmc
from scipy.integrate import quad
from scipy.special import logsumexp
from scipy.stats import norm

import bm1gen
from bm1gen import Gaussian, Grid, Levels, Model, Motion, Table
from bm1gen.errors import InputError
from bm1gen.structs import compute_content_hash

PLANE = Grid(Levels(0, 1, 5), Levels(1, 0.5, 4))
HEADING_GRID = Grid(Levels(0, 1, 4), Levels(1, 0.5, 3), heading=6)
ODOMETRY = Motion(0.3, 1e-3, forward="f", turn="t", turn_sigma=20)


def integrate_cell_mass(offset, shift, drift):
    """Return the fraction of a cell's mass that moves by `offset`, by quadrature over the starting position."""
    return quad(lambda at: np.diff(norm.cdf([offset - 0.5, offset + 0.5], at + shift, drift))[0], -0.5, 0.5)[0]


def make_axis_matrix(count, shift, drift, turns=(0,)):
    by_offset = {
        k: sum(integrate_cell_mass(k + count * turn, shift, drift) for turn in turns) for k in range(1 - count, count)
    }
    return np.array([[by_offset[target - source] for target in range(count)] for source in range(count)])


def make_dense_transition(grid, motion, first, second):
    def make_plane_matrix(dx, dy):
        return np.kron(
            *(make_axis_matrix(a.count, d / a.step, motion.sigma / a.step) for a, d in ((grid.x, dx), (grid.y, dy)))
        )

    if grid.heading:
        step = 360 / grid.heading
        turned = make_axis_matrix(grid.heading, second / step, motion.turn_sigma / step, range(-2, 3))
        planes = [
            make_plane_matrix(first * np.cos(a), first * np.sin(a)) for a in np.radians(step * np.arange(grid.heading))
        ]
        matrix = np.einsum("gh,hpq->pgqh", turned, np.array(planes)).reshape(len(grid), -1)
    else:
        matrix = make_plane_matrix(first, second)
    return (1 - motion.jump) * matrix + motion.jump / len(grid)


@pytest.mark.parametrize(("states", "band"), [(3, 3), (8, 2), (64, 64)])
def test_chain_matches_hmmlearn_forward_pass(states, band):
    rng = np.random.default_rng(states)
    transition = np.triu(np.tril(rng.random((states, states)), band), -band * (band == states))
    transition /= transition.sum(axis=1, keepdims=True)
    mean, prior = rng.normal(0, 3, states), rng.dirichlet(np.ones(states))
    model = Model(tuple(range(states)), (Gaussian("x", mean, 0.2),), prior, transition)
    x = rng.normal(0, 3, 120)  # far from the model's samples, so that beliefs exceed the range of a float
    parts = [
        _hmmc.forward_log(prior, transition, norm.logpdf(part[:, None], mean, 0.2))[1] for part in (x[:90], x[90:])
    ]
    expected = np.concatenate(parts)
    expected -= logsumexp(expected, axis=1, keepdims=True)
    assert model.predict_log_proba(x, [90, 30]) == pytest.approx(expected, abs=1e-9)


def test_zero_likelihood_step_is_skipped():
    model = Model(("a", "b", "c"), (Table("x", np.eye(3)),), [1, 0, 0], np.roll(np.eye(3), 1, axis=1))
    assert model.predict([0, 0, 2]).tolist() == ["a", None, "c"]


def test_chain_samples_match_transition_matrix():
    transition = np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.1, 0.2, 0.7]])
    states = Model((0, 1, 2), (Table("x", np.eye(3)),), None, transition).sample(30_000, seed=0)[1]
    counts = np.bincount(3 * states[:-1] + states[1:]).reshape(3, 3)
    assert counts / counts.sum(axis=1, keepdims=True) == pytest.approx(transition, abs=0.02)
    assert not counts[transition == 0].any()


@pytest.mark.parametrize(("grid", "motion"), [(PLANE, Motion(0.4, dx="f", dy="t")), (HEADING_GRID, ODOMETRY)])
def test_grid_filter_matches_dense_transition_matrix(grid, motion):
    model = Model(grid, (grid.range_sensor("r", (0, 0), 0.8),), motion=motion)
    X = np.array([[2, 9, 9], [2.5, 0.7, -0.3], [np.nan, np.nan, 0.2], [1, -1.2, 0.4]]) * [
        1,
        1,
        1 + 200 * bool(grid.heading),
    ]
    belief, distance = np.ones(len(grid)), np.hypot(*grid.points[:, :2].T)
    for step, (row, actual) in enumerate(zip(X, model.predict_proba(X), strict=True)):
        belief = belief @ make_dense_transition(grid, motion, *np.nan_to_num(row[1:])) if step else belief
        belief = belief * np.nan_to_num(norm.pdf(row[0], distance, 0.8), nan=1)
        assert actual == pytest.approx(belief / belief.sum(), abs=1e-9)


def test_subcell_shift_preserves_mean():
    for sigma in (0, 0.01, 2):
        offsets, probabilities = Motion(sigma).kernel(PLANE, 0, shift=0.07, min_probability=1e-14)
        assert (probabilities.sum(), offsets @ probabilities) == pytest.approx((1, 0.07))


def test_control_off_map_restarts_filter():
    model = Model(PLANE, (PLANE.range_sensor("r", (0, 0), 0.8),), motion=Motion(0.1, dx="east"))
    assert model.predict_proba([[1, 0], [3, 1e300]])[1] == pytest.approx(model.predict_proba([[3, 0]])[0])


def test_sampled_odometry_matches_displacement():
    grid = Grid(Levels(0, 1, 30), Levels(0, 2, 15), heading=8)
    model = Model(grid, (grid.range_sensor("r", (0, 0), 1),), motion=Motion(0.05, forward="f", turn="t"))
    X, cells = model.sample(20_000, seed=1)
    points = grid.points[cells]
    heading_index = np.radians(points[1:, 2])
    for axis, along in enumerate((np.cos(heading_index), np.sin(heading_index))):
        assert np.polyfit(X[1:, 1] * along, np.diff(points[:, axis]), 1)[0] == pytest.approx(1, abs=0.05)
    assert np.polyfit(X[1:, 2], (np.diff(points[:, 2]) + 180) % 360 - 180, 1)[0] == pytest.approx(1, abs=0.05)


def test_relative_bearing_is_measured_from_heading():
    grid = Grid(Levels(0, 1, 1), Levels(0, 1, 1), heading=4)
    assert grid.bearing_sensor("b", (1, 1), 5, relative=True).mean == pytest.approx([45, -45, -135, 135])
    assert grid.mean(np.array([[0.5, 0, 0, 0.5]]))[0] == pytest.approx([0, 0, 315])


def test_outliers_add_uniform_density():
    sensor = Gaussian("x", [0, 4], 1, outliers=0.1, span=(-10, 30))
    x = np.array([0.5, 25, 1e200])
    expected = 0.9 * norm.pdf(x.clip(max=99)[:, None], [0, 4]) + 0.1 / 40
    assert np.exp(sensor.log_likelihood(x)) == pytest.approx(expected)
    assert (sensor.sample(np.zeros(20_000, int), np.random.default_rng(0)) > 10).mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("engine", ["log", "bm1", "filter"])
def test_every_engine_tolerates_one_outlier_of_three_sensors(engine):
    sensors = tuple(Gaussian(name, [0, 4], 1, outliers=0.05, span=(-20, 20)) for name in "abc")
    model = Model((0, 1), sensors, None, [[0.6, 0.4], [0.4, 0.6]] if engine == "filter" else None)
    assert bm1gen.compile(model, engine=engine).predict([[0, 0, 19], [4, -19, 4]]).tolist() == [0, 1]


def test_tracking_model_round_trips_through_file(tmp_path):
    sensors = (
        HEADING_GRID.range_sensor("r", (0, 0), 1, offset=0.1, outliers=0.05),
        HEADING_GRID.bearing_sensor("b", (9, 9), 5),
    )
    model = Model(HEADING_GRID, sensors, motion=ODOMETRY)
    bm1gen.save(model, tmp_path / "m.toml")
    assert compute_content_hash(bm1gen.load(tmp_path / "m.toml")) == compute_content_hash(model)
    assert model.inputs == ("r", "b", "f", "t")
    assert model.sensors[0].mean[0] == pytest.approx(1.1)


@pytest.mark.parametrize(
    ("grid", "keys", "message"),
    [
        (PLANE, {"forward": "f"}, "need a `heading`"),
        (HEADING_GRID, {"dx": "f"}, "in place of `dx`"),
        (PLANE, {"dx": "r"}, "both a sensor and a control"),
        (PLANE, {"dx": "f", "dy": "f"}, "must differ"),
        (PLANE, {"jump": 1}, "jump must be"),
    ],
)
def test_invalid_motion_is_rejected(grid, keys, message):
    with pytest.raises(InputError, match=message):
        Model(grid, (grid.range_sensor("r", (0, 0), 1),), motion=Motion(1, **keys))
