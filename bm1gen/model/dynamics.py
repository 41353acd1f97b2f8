"""Exact filtering and sampling in time, for a chain of any size and for a grid with motion."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numba import njit

from bm1gen.model.grid import Grid
from bm1gen.model.kernels import MIN_ACCURATE_SUM, MIN_LOG_MASS, compute_log_dot, predict_belief, sample_path
from bm1gen.model.motion import Motion
from bm1gen.model.scales import to_float_readings

_MANOEUVRE_STEPS = 12  # steps for which sampled controls stay constant
_MAX_CONTROL = 1e15  # controls are clamped to this magnitude, so that shifts stay finite


class Trajectory(NamedTuple):
    states: np.ndarray
    controls: dict[str, np.ndarray]


class ExactChainFilter:
    """`run_forward` converts log-likelihoods to log posteriors in place, and keeps state between calls.

    A step with zero likelihood in every state gives NaN, and filtering continues as if its readings were missing.
    """

    def __init__(self, prior: np.ndarray, transition: np.ndarray) -> None:
        self.prior, self.transition = prior, transition
        self._predicted = _compute_logs(prior)

    def run_forward(self, joint: np.ndarray, restart: np.ndarray, readings: Mapping[str, np.ndarray]) -> np.ndarray:
        log_prior, log_transposed = _compute_logs(self.prior), _compute_logs(self.transition.T)
        _run_forward_pass(joint, restart, self._predicted, log_prior, self.transition, log_transposed)
        return joint

    def sample_trajectory(self, steps: int, rng: np.random.Generator) -> Trajectory:
        return Trajectory(_sample_states(rng.random(steps), self.prior.cumsum(), self.transition.cumsum(axis=1)), {})


class ExactGridFilter:
    """Like `ExactChainFilter`, on a grid. If a control moves all mass off the map, it restarts from the prior."""

    def __init__(self, prior: np.ndarray, grid: Grid, motion: Motion) -> None:
        self.prior, self.grid, self.motion = prior, grid, motion
        self._shape = (*grid.shape, 1)[:3]
        self._columns = [column for column, _ in motion.get_control_gains(grid)]
        self._gains = np.array([gain for _, gain in motion.get_control_gains(grid)])
        self._belief: np.ndarray | None = None

    def run_forward(self, joint: np.ndarray, restart: np.ndarray, readings: Mapping[str, np.ndarray]) -> np.ndarray:
        controls = np.zeros((len(joint), len(self._columns), 1))
        for axis, column in enumerate(self._columns):
            if column is not None:
                values = np.nan_to_num(to_float_readings(readings[column]))
                controls[:, axis, 0] = values.clip(-_MAX_CONTROL, _MAX_CONTROL)
        log_prior, drifts = _compute_logs(self.prior), self.motion.get_drifts(self.grid)
        for step, row in enumerate(joint):
            predicted = log_prior
            if self._belief is not None and not restart[step]:
                shifts = controls[step] * self._gains
                predicted = predict_belief(self._belief.reshape(self._shape), shifts, drifts, self.motion.jump).ravel()
            self._belief = (predicted if predicted.max() > -np.inf else log_prior).copy()
            _update_belief(self._belief, row)
        return joint

    def sample_trajectory(self, steps: int, rng: np.random.Generator) -> Trajectory:
        """Sample a trajectory with random controls that stays on the map."""
        grid, motion = self.grid, self.motion
        jumps = rng.random(steps) < motion.jump
        jump_targets = np.where(jumps, rng.integers(len(grid), size=steps), -1)
        jump_targets[:1] = rng.choice(len(grid), p=self.prior)
        reach, turn_reach = (motion.get_reach(key, grid) for key in ("forward", "turn"))
        unit_controls = rng.uniform(-1, 1, (steps // _MANOEUVRE_STEPS + 1, 3)).repeat(_MANOEUVRE_STEPS, axis=0)[:steps]
        controls = np.column_stack([abs(unit_controls[:, :2]) * reach, unit_controls[:, 2] ** 3 * turn_reach])
        if grid.heading:
            controls[:, 1] = controls[:, 0]
        controls *= [column is not None for column in (*self._columns, None)[:3]]
        states = sample_path(np.array(self._shape), jump_targets, controls, self._gains, motion.get_drifts(grid), rng)
        controls_by_name = {name: controls[:, axis] for axis, name in enumerate(self._columns) if name is not None}
        return Trajectory(states, controls_by_name)


def _compute_logs(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.ascontiguousarray(probabilities))


@njit(cache=True)
def _normalize_logs(logs: np.ndarray) -> None:
    logs -= logs.max()
    total = 0.0
    for value in logs:
        if value > -40:
            total += math.exp(value)
    logs -= math.log(total)


@njit(cache=True)
def _update_belief(belief: np.ndarray, row: np.ndarray) -> None:
    """Overwrite the log prediction `belief` and the log-likelihoods `row` with the log posterior."""
    row += belief
    if row.max() > -np.inf:
        _normalize_logs(row)
        belief[:] = row
    else:
        _normalize_logs(belief)
        row[:] = np.nan


@njit(cache=True)
def _run_forward_pass(
    joint: np.ndarray,
    restart: np.ndarray,
    belief: np.ndarray,
    log_prior: np.ndarray,
    transition: np.ndarray,
    log_transposed: np.ndarray,
) -> None:
    posterior, sums = np.empty(len(log_prior)), np.empty(len(log_prior))
    for step in range(len(joint)):
        if restart[step]:
            belief[:] = log_prior
        _update_belief(belief, joint[step])
        posterior[:], sums[:] = belief, 0.0
        for source in range(len(log_prior)):
            if posterior[source] > MIN_LOG_MASS:
                mass = math.exp(posterior[source])
                for target in range(len(log_prior)):
                    sums[target] += mass * transition[source, target]
        for target in range(len(log_prior)):
            belief[target] = (
                math.log(sums[target])
                if sums[target] > MIN_ACCURATE_SUM
                else compute_log_dot(posterior, log_transposed[target])
            )


@njit(cache=True)
def _sample_states(uniform: np.ndarray, prior_cdf: np.ndarray, transition_cdfs: np.ndarray) -> np.ndarray:
    """Return a state for each draw in `uniform`. `transition_cdfs` has one cumulative row for each source state."""
    states, cdf = np.empty(len(uniform), np.int64), prior_cdf
    for step in range(len(uniform)):
        states[step] = np.searchsorted(cdf, uniform[step] * cdf[-1], side="right")
        cdf = transition_cdfs[states[step]]
    return states
