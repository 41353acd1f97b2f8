"""Random models in time, inputs on which rounding errors accumulate, and a float filter independent of bm1gen.

Readings have the shape (sequences, steps, sensors). Controls are constant within a sequence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from oracle import Normal, Table
from scipy.stats import norm

import bm1gen

SETTLING_STEPS = 12  # ordinary readings at the start of each sequence
COMPARISON_STRIDE = 5  # coprime with the periods of the periodic patterns
PERIODS = (2, 3, 4, 8)


def compute_kernel(gaps, drift):
    """Return the mass that a uniform cell, blurred by `drift`, puts in a cell `gaps` away."""
    gaps = -abs(gaps)
    ramps = [(gaps + k) * norm.cdf((gaps + k) / drift) + drift * norm.pdf((gaps + k) / drift) for k in (1, 0, -1)]
    return (ramps[0] - 2 * ramps[1] + ramps[2]).clip(min=0)


@dataclass
class ChainCase:
    sensors: list
    transition: np.ndarray
    control_count = 0

    @property
    def state_count(self):
        return len(self.transition)

    @property
    def has_floor(self):
        return self.transition.all()

    def build_model(self):
        sensors = [sensor.build_sensor(f"s{index}") for index, sensor in enumerate(self.sensors)]
        return bm1gen.Model(list(range(self.state_count)), sensors, np.ones(self.state_count), self.transition)

    def build_predictor(self, controls):
        return lambda belief: belief @ self.transition


@dataclass
class GridCase:
    """Cells are one unit apart. The controls are (dx, dy), or with headings (forward, turn in degrees)."""

    sensors: list
    shape: tuple[int, int, int]  # headings last
    drift: float
    turn_drift: float  # in headings
    jump: float
    control_count = 2

    @property
    def state_count(self):
        return int(np.prod(self.shape))

    @property
    def has_floor(self):
        return self.jump > 0

    def build_model(self):
        width, depth, headings = self.shape
        grid = bm1gen.Grid(bm1gen.Levels(0, 1, width), bm1gen.Levels(0, 1, depth), headings if headings > 1 else 0)
        motion = bm1gen.Motion(self.drift, self.jump, dx="dx", dy="dy")
        if headings > 1:
            motion = bm1gen.Motion(self.drift, self.jump, "forward", "turn", self.turn_drift * 360 / headings)
        sensors = [sensor.build_sensor(f"s{index}") for index, sensor in enumerate(self.sensors)]
        return bm1gen.Model(grid, sensors, motion=motion)

    def build_predictor(self, controls):
        width, depth, headings = self.shape
        x_shifts, y_shifts, turning = controls[:, :1], controls[:, 1:], np.ones((1, 1, 1))
        if headings > 1:
            angles = 2 * np.pi * np.arange(headings) / headings
            x_shifts, y_shifts = controls[:, :1] * np.cos(angles), controls[:, :1] * np.sin(angles)
            gaps = np.arange(headings) - np.arange(headings)[:, None] - controls[:, 1, None, None] * headings / 360
            turning = sum(compute_kernel(gaps + laps * headings, self.turn_drift) for laps in range(-3, 4))
        x_kernel, y_kernel = (
            compute_kernel(np.arange(count) - np.arange(count)[:, None] - shifts[..., None, None], self.drift)
            for count, shifts in ((width, x_shifts), (depth, y_shifts))
        )

        def predict(belief):
            turned = belief.reshape(len(belief), -1, headings) @ turning
            planes = turned.reshape(-1, *self.shape).transpose(0, 3, 1, 2)
            moved = (x_kernel.swapaxes(2, 3) @ planes @ y_kernel).transpose(0, 2, 3, 1).reshape(len(belief), -1)
            return (1 - self.jump) * moved + self.jump / self.state_count

        return predict


def draw_chain(rng):
    count = int(rng.choice([2, rng.integers(3, 9), rng.integers(3, 31)]))
    exits = 10 ** (rng.uniform(-5.5, -1) + rng.choice([0, 1]) * rng.uniform(-0.5, 0.5, count) - rng.choice([0, 0.5]))
    targets = [np.ones((count, count)), rng.exponential(size=(count, count)), np.roll(np.eye(count), 1, axis=1)]
    onward = targets[rng.choice(3, p=[0.45, 0.4, 0.15])] * (1 - np.eye(count))
    exits = exits.clip(min=1e-6)
    transition = np.diag(1 - exits) + exits[:, None] * onward / onward.sum(axis=1, keepdims=True)
    sensors = []
    for _ in range(rng.choice([1, 1, 2, 3])):
        if rng.random() < 0.25:
            sensors.append(Table(rng.dirichlet(np.full(rng.integers(2, 6), 2.0), count)))
            continue
        unit, spread = 10 ** rng.uniform(-2, 2), rng.choice([0, 0.3])
        sensors.append(Normal(unit * rng.normal(0, rng.uniform(1, 5), count), unit * rng.lognormal(0, spread, count)))
    return ChainCase(sensors, transition)


def draw_grid(rng):
    headings = int(rng.choice([1, 1, 1, 8]))
    width, depth = rng.integers(4, 7 if headings > 1 else 13, 2).tolist()
    points = np.indices((width, depth, headings)).reshape(3, -1).T[:, :2]
    corners = np.array([(0, 0), (width, 0), (width / 2, depth)]) + rng.uniform(-1, 1, (3, 2))
    sigma = 10 ** rng.uniform(-0.5, 0.3)
    sensors = [Normal(np.hypot(*(points - corner).T), np.full(len(points), sigma)) for corner in corners]
    jump = rng.choice([0, 1, 1, 1]) * 10 ** rng.uniform(-6, -2)
    return GridCase(sensors, (width, depth, headings), 10 ** rng.uniform(-2.5, -0.3), 10 ** rng.uniform(-2, -0.7), jump)


def draw_case(seed):
    rng = np.random.default_rng([seed, 19])
    case = draw_grid(rng) if seed % 4 == 3 else draw_chain(rng)
    if seed % 8 == 4 and isinstance(sensor := case.sensors[0], Normal):
        sensor.sigma[0] /= 10 ** rng.uniform(2, 4)
    return case


def filter_exactly(case, readings, controls):
    """Yield the posterior of every sequence after each step."""
    predict = case.build_predictor(controls)
    # With no floor under them, probabilities can fall far below a double's range and still come back.
    belief = np.ones((len(readings), case.state_count), np.float64 if case.has_floor else np.longdouble)
    for step, row in enumerate(readings.swapaxes(0, 1)):
        if step == 0 or not np.array_equal(row, readings[:, step - 1], equal_nan=True):
            logs = sum(
                s.log(np.nan_to_num(x)) * ~np.isnan(x)[:, None] for s, x in zip(case.sensors, row.T, strict=True)
            )
            likelihood = np.exp(logs - logs.max(axis=1, keepdims=True), dtype=belief.dtype)
        belief = (predict(belief) if step else belief) * likelihood
        belief /= belief.sum(axis=1, keepdims=True)
        yield belief


def draw_readings(case, states, rng):
    readings = [sensor.draw(states.ravel(), rng) for sensor in case.sensors]
    return np.stack(readings, axis=1).reshape(*states.shape, -1)


def generate_inputs(case, step_budget, rng):
    """Yield the name, readings and controls of each kind of input but the long dropout."""

    def draw_stationary(step_count, state=None):
        states = rng.integers(case.state_count, size=(max(4, step_budget // step_count), 1))
        states = states if state is None else np.full_like(states, state)
        readings = draw_readings(case, states.repeat(step_count, axis=1), rng)
        return readings, readings[:, SETTLING_STEPS:], np.zeros((len(readings), case.control_count))

    for step_count in (200, 2000):
        for name in ("constants", "one sensor stuck"):
            readings, tail, controls = draw_stationary(step_count)
            if name == "constants":
                tail[:] = tail[:, :1]
            for index, sensor in enumerate(case.sensors):
                stuck = tail[index :: len(case.sensors), :, index]
                stuck[:] = sensor.draw_uniform(len(stuck), rng)[:, None]
            yield name, readings, controls

    if isinstance(sensor := case.sensors[0], Normal) and sensor.sigma[0] < sensor.sigma.max() / 50:
        readings, tail, controls = draw_stationary(200)
        tail[:, :, 0] = sensor.mean[0] + sensor.sigma[0] * rng.uniform(-5, 5, (len(tail), 1))
        yield "stuck near a narrow state", readings, controls

    readings, tail, controls = draw_stationary(2000)
    for sequence, sensor_index in zip(tail, rng.integers(len(case.sensors), size=len(tail)), strict=True):
        ramp = np.linspace(*case.sensors[sensor_index].draw_uniform(2, rng), len(sequence))
        sequence[:] = sequence[0]
        sequence[:, sensor_index] = ramp.round() if isinstance(case.sensors[sensor_index], Table) else ramp
    yield "ramps", readings, controls

    readings, tail, controls = draw_stationary(500)
    for sequence in tail:
        pattern = draw_readings(case, rng.integers(case.state_count, size=2).repeat(4), rng)
        sequence[:] = np.resize(rng.permutation(pattern)[: rng.choice(PERIODS)], sequence.shape)
    yield "periodic", readings, controls

    readings, tail, controls = draw_stationary(1000)
    np.copyto(tail, np.nan, where=rng.random((len(tail), 1, len(case.sensors))) < 0.6)
    yield "partial dropouts", readings, controls

    if case.control_count:
        centre = np.ravel_multi_index(np.array(case.shape) // 2, case.shape)
        readings, tail, controls = draw_stationary(1000, centre)
        tail[:] = np.nan
        max_speed = max(1.2e-3, min(case.shape[:2]) / 3000)  # so that the target stays on the map
        controls[:] = rng.choice([-1, 1], controls.shape) * rng.uniform(1e-3, max_speed, controls.shape)
        controls[:, 1] *= 360 / case.shape[2] if case.shape[2] > 1 else 1
        yield "slow odometry", readings, controls
        readings, tail, controls = draw_stationary(60)
        tail[::2] = np.nan
        controls[:] = rng.choice([-1, 1], controls.shape) * 10 ** rng.uniform(-2, 0, controls.shape)
        controls[:, 1] *= 360 / case.shape[2] if case.shape[2] > 1 else 1
        yield "fast odometry", readings, controls


class Tally(NamedTuple):
    """Of the compared steps. A wrong answer is `ok` and has a total variation above 0.5."""

    wrong: int
    ok: int
    total: int

    @property
    def wrong_fraction(self):
        return self.wrong / max(1, self.ok)

    @property
    def flagged_fraction(self):
        return 1 - self.ok / self.total


def count_errors(posterior, status, expected):
    is_ok = status == "ok"
    is_right = abs(posterior - expected).sum(axis=1) / 2 <= 0.5
    return np.array([np.sum(is_ok & ~is_right), is_ok.sum(), len(is_ok)])


def compare_sequences(design, case, readings, controls):
    sequence_count, step_count, _ = readings.shape
    X = np.concatenate([readings, controls[:, None].repeat(step_count, axis=1)], axis=2)
    run, counts = design.run(X.reshape(-1, X.shape[2]), [step_count] * sequence_count), 0
    for step, expected in enumerate(filter_exactly(case, readings, controls)):
        if step % COMPARISON_STRIDE == 0:
            part = run.part(slice(step, None, step_count))
            counts += count_errors(part.proba, part.status, expected)
    return counts


def compare_dropout(design, case, max_step_count, rng):
    """After ordinary readings, none for ten mixing times or for `max_step_count` steps; compared at 200 points."""
    controls = np.zeros((1, case.control_count))
    transition = case.build_predictor(controls)(np.eye(case.state_count))
    second, first = np.sort(abs(np.linalg.eigvals(transition)))[-2:]
    stride = int(np.clip(10 / max(1 - second / first, 1e-12), 200, max_step_count)) // 200
    readings = draw_readings(case, np.full((1, SETTLING_STEPS), rng.integers(case.state_count)), rng)
    *_, expected = filter_exactly(case, readings, controls)
    design.run(np.c_[readings[0], controls.repeat(SETTLING_STEPS, axis=0)])
    missing = np.tile(np.r_[np.full(len(case.sensors), np.nan), controls[0]], (stride, 1))
    transition, counts = np.linalg.matrix_power(transition, stride), 0
    for _ in range(200):
        expected = expected @ transition / (expected @ transition).sum()
        last = design.resume(missing).part(slice(-1, None))
        counts += count_errors(last.proba, last.status, expected)
    return counts


def evaluate_design(design, case, step_budget, max_dropout_steps, seed=0):
    """Return a `Tally` for each kind of input. `step_budget` is the number of steps in each set of sequences."""
    rng = np.random.default_rng([seed, 20])
    counts = {"dropout": compare_dropout(design, case, max_dropout_steps, rng)}
    for name, readings, controls in generate_inputs(case, step_budget, rng):
        counts[name] = counts.get(name, 0) + compare_sequences(design, case, readings, controls)
    return {name: Tally(*values.tolist()) for name, values in counts.items()}
