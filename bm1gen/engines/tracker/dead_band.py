"""The dead band of the tracker's state: a belief stops moving once one step's change is below its rounding.

The compiler picks a step that resolves the slowest relaxation. Where that is too costly, the core counts steps with
no reading and flags those past a limit.
"""

import math

import numpy as np

from bm1gen.engines.tracker.spec import MAX_DROPOUT_LIMIT
from bm1gen.model.model import Model

# A grid's bounds are fitted to runs with no readings on 16 to 64 cells a side, which then stay within a TV of 0.4.
_GRID_STEP_FACTOR = 16  # times the drift's variance over the side squared
_GRID_SPACING_FACTOR = 2.8  # over the side
_CONTROL_STEP = 2e-3  # nats; a sixteenth of the mass that the least control row moves

_MAX_ERROR = 1.0  # nats, which is a TV of 0.25
_MAX_MOVED_MASS = 0.15


def derive_max_step(model: Model) -> float:
    """Return the largest unit of cost, in nats, that resolves how a belief relaxes with no readings."""
    if model.grid is None or model.motion is None:
        exits = 1 - np.diag(model.transition)
        return exits[exits > 0].min(initial=1) / np.count_nonzero(model.transition, axis=0).max() / 2
    rates = [model.motion.get_drift_variance(model.grid, axis) / side**2 for axis, side in enumerate(model.grid.shape)]
    steps = [max(_GRID_STEP_FACTOR * rate, model.motion.jump / 2) for rate in rates]
    return min(step for step in [*steps, _CONTROL_STEP if model.motion.controls else 1] if step)


def derive_max_spacing(model: Model) -> float:
    """Return the largest spacing of the log-sum's table, in nats, whose errors do not push a belief across a grid."""
    return _GRID_SPACING_FACTOR / max(model.grid.shape) if model.grid and model.motion else math.inf


def derive_dropout_limit(model: Model, step: float, spacing: float) -> int:
    """Return how many steps with no reading keep a belief near the exact one, or 0 if any number does."""
    if model.grid and model.motion:
        if step <= derive_max_step(model) and spacing <= derive_max_spacing(model):
            return 0
        variances = [model.motion.get_drift_variance(model.grid, axis) for axis in range(len(model.grid.shape))]
        exit_rate = 1 if model.motion.controls else sum(variances) + model.motion.jump
        step_error = step / 2
    else:
        exit_rate = float((1 - np.diag(model.transition)).max())
        step_error = (np.count_nonzero(model.transition, axis=0).max() + 1) * step / 2 + exit_rate * spacing / 2
        spectral_gap = 1 - np.sort(abs(np.linalg.eigvals(model.transition)))[-2]
        if not exit_rate or step_error <= _MAX_ERROR * spectral_gap:
            return 0
    # Neither filter can move much mass before the second of these, however coarse the step.
    limit = max(_MAX_ERROR / step_error, _MAX_MOVED_MASS / exit_rate if exit_rate else math.inf)
    return math.ceil(min(limit, MAX_DROPOUT_LIMIT))
