"""Numba kernels for motion on a grid, separable by axis. Distances are in cells."""

import math

import numpy as np
from numba import njit

MIN_LOG_MASS = -340.0  # the product of two numbers with logarithms above this does not underflow
MIN_ACCURATE_SUM = 1e-130  # a sum above this is unaffected by omitting terms below `MIN_LOG_MASS`
_TAIL_SIGMAS = 37  # beyond this, a normal density underflows
_MAX_ATTEMPTS = 64


@njit(cache=True)
def _compute_overshoot(distance: float, drift: float) -> float:
    """Return the expected excess over `abs(distance)` of normal noise with standard deviation `drift`."""
    if abs(distance) >= _TAIL_SIGMAS * drift:
        return 0.0
    z = abs(distance) / drift
    return drift * (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * math.erfc(z / math.sqrt(2)) / 2)


@njit(cache=True)
def compute_shift_probabilities(offsets: np.ndarray, shift: float, drift: float) -> np.ndarray:
    """Return the probability of each of `offsets`, for mass uniform in a cell, moved by `shift`, blurred by `drift`."""
    probabilities = np.empty(len(offsets))
    for index in range(len(offsets)):
        distance = offsets[index] - shift
        blur = (
            _compute_overshoot(distance - 1, drift)
            - 2 * _compute_overshoot(distance, drift)
            + _compute_overshoot(distance + 1, drift)
        )
        probabilities[index] = max(max(1 - abs(distance), 0.0) + blur, 0.0)
    return probabilities


@njit(cache=True)
def compute_turn_probabilities(count: int, shift: float, drift: float) -> np.ndarray:
    """Return the probabilities of the offsets from 0 to `count - 1` on a circle of `count` cells."""
    turns = int(_TAIL_SIGMAS * drift / count) + 2
    offsets = np.arange(-turns * count, (turns + 1) * count)
    return compute_shift_probabilities(offsets, shift % count, drift).reshape(-1, count).sum(axis=0)


@njit(cache=True)
def _convolve_rows(rows: np.ndarray, probabilities: np.ndarray) -> None:
    """Convolve `rows` of log masses in place with `probabilities`, for offsets from `1 - count` to `count - 1`."""
    count = rows.shape[1]
    logs = np.log(probabilities)
    significant = np.where(logs > MIN_LOG_MASS, probabilities, 0.0)
    original, sums = np.empty(count), np.empty(count)
    for row in rows:
        original[:], sums[:] = row, 0.0
        max_log = original.max()
        if max_log == -np.inf:
            continue
        for source in range(count):
            if original[source] - max_log > MIN_LOG_MASS:
                mass, taps = math.exp(original[source] - max_log), significant[count - 1 - source :]
                for target in range(count):
                    sums[target] += mass * taps[target]
        for target in range(count):
            if sums[target] > MIN_ACCURATE_SUM:
                row[target] = math.log(sums[target]) + max_log
            else:
                row[target] = compute_log_dot(original, logs[target : target + count][::-1])


@njit(cache=True)
def compute_log_dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return `log(exp(left) @ exp(right))` without underflow."""
    max_log, total = -np.inf, 0.0
    for index in range(len(left)):
        max_log = max(max_log, left[index] + right[index])
    if max_log == -np.inf:
        return max_log
    for index in range(len(left)):
        if left[index] + right[index] - max_log > -40:
            total += math.exp(left[index] + right[index] - max_log)
    return max_log + math.log(total)


@njit(cache=True)
def predict_belief(belief: np.ndarray, shifts: np.ndarray, drifts: np.ndarray, jump: float) -> np.ndarray:
    """Return the normalised log `belief`, shape (x, y, heading), advanced one step. Mass leaving the map is dropped.

    `shifts` has the shape (axes, headings).
    """
    belief = belief.copy()
    width, depth, headings = belief.shape
    if headings > 1:
        turning = compute_turn_probabilities(headings, shifts[2, 0], drifts[2])
        _convolve_rows(belief.reshape(-1, headings), np.concatenate((turning[1:], turning)))
    for heading in range(headings):
        plane = belief[:, :, heading]
        _convolve_rows(plane, compute_shift_probabilities(np.arange(1 - depth, depth), shifts[1, heading], drifts[1]))
        _convolve_rows(plane.T, compute_shift_probabilities(np.arange(1 - width, width), shifts[0, heading], drifts[0]))
    if jump:
        return np.logaddexp(belief + math.log1p(-jump), math.log(jump) - math.log(belief.size))
    return belief


@njit(cache=True)
def sample_path(
    shape: np.ndarray,
    jump_targets: np.ndarray,
    controls: np.ndarray,
    gains: np.ndarray,
    drifts: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a path of cell indices. It jumps to each non-negative entry of `jump_targets`; the first must be one.

    `controls`, of shape (steps, axes), are reversed in place where they would lead off the map.
    """
    path, position = np.empty(len(jump_targets), np.int64), np.zeros(3, np.int64)
    direction = np.ones(2)
    for step in range(len(path)):
        if shape[2] > 1:
            turned = controls[step, 2] * gains[2, 0] + rng.uniform(-0.5, 0.5) + drifts[2] * rng.normal()
            position[2] = (position[2] + round(turned)) % shape[2]
        for axis in range(2):
            ahead = position[axis] + 2 * controls[step, axis] * direction[axis] * gains[axis, position[2]]
            if not 0 <= ahead <= shape[axis] - 1:
                direction[axis] *= -1
                if shape[2] > 1:  # one control drives both axes, and in a corner neither sign is valid
                    direction[1 - axis] *= -1
                    controls[step, :2] = 0
        for axis in range(2):
            controls[step, axis] *= direction[axis]
            for _ in range(_MAX_ATTEMPTS):
                shift = controls[step, axis] * gains[axis, position[2]]
                target = position[axis] + round(shift + rng.uniform(-0.5, 0.5) + drifts[axis] * rng.normal())
                if 0 <= target < shape[axis]:
                    position[axis] = target
                    break
        if jump_targets[step] >= 0:
            rest, position[2] = divmod(jump_targets[step], shape[2])
            position[0], position[1] = divmod(rest, shape[1])
        path[step] = (position[0] * shape[1] + position[1]) * shape[2] + position[2]
    return path
