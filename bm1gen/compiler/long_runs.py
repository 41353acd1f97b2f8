"""Hard sets for a model in time, on which rounding errors have the same sign at every step and so accumulate."""

import numpy as np

from bm1gen.engines.accuracy import MAX_WRONG_FRACTION
from bm1gen.engines.bias import SWEEP_SIGMAS, draw_stuck_readings
from bm1gen.engines.validation import EvaluationSet
from bm1gen.model.input_scales import estimate_reading_range
from bm1gen.model.model import Model
from bm1gen.model.sensors import Gaussian

_SETTLING_STEPS = 8  # of ordinary readings, at the start of each sequence
_CONSTANT_STEPS = 128
_MAX_DROPOUT_STEPS = 2048
_MIN_SEQUENCES = 2
_TIE_STEPS, _MAX_SWEEPS = 256, 8
_MIN_CONTROL_SPEED, _MAX_CONTROL_SPEED = 1e-3, 3e-2  # cells a step


def draw_long_runs(model: Model, integer_inputs: frozenset[str], row_count: int, seed: int) -> list[EvaluationSet]:
    """Return sets of about `row_count` rows, with the readings of `integer_inputs` rounded."""
    rng = np.random.default_rng(seed)
    names = model.sensor_inputs[: len(model.evidence)]
    control_steps = _get_control_steps(model)

    def build_set(
        name: str, states: np.ndarray, constants: list[np.ndarray], length: int, speed: float
    ) -> EvaluationSet:
        is_settling = np.tile(np.arange(length) < _SETTLING_STEPS, len(states))
        readings = {}
        for input_name, sensor, constant in zip(names, model.evidence, constants, strict=True):
            column = np.where(is_settling, sensor.sample(states.repeat(length), rng), constant.repeat(length))
            readings[input_name] = np.rint(column.astype(float)) if input_name in integer_inputs else column
        for input_name, step in control_steps.items():
            cells = np.geomspace(_MIN_CONTROL_SPEED, _MAX_CONTROL_SPEED, len(states)) * rng.choice([-1, 1], len(states))
            readings[input_name] = (speed * step * cells).repeat(length)
        return EvaluationSet(model, readings, name, ordinary=False, lengths=[length] * len(states))

    def draw_states(count: int) -> np.ndarray:
        return rng.integers(model.hypothesis_count, size=max(_MIN_SEQUENCES, count))

    states = draw_states(row_count // _CONSTANT_STEPS)
    evaluation_sets = [
        build_set("constant readings", states, draw_stuck_readings(model, states, rng), _CONSTANT_STEPS, 0)
    ]
    if model.grid is None and (ties := _find_near_ties(model, integer_inputs)[: row_count // 4 // _TIE_STEPS]):
        X = {name: np.repeat([tie.get(name, np.nan) for tie in ties], _TIE_STEPS) for name in names}
        lengths = [_TIE_STEPS] * len(ties)
        evaluation_sets.append(EvaluationSet(model, X, "constants near a tie", ordinary=False, lengths=lengths))
    length = int(np.clip(row_count // 8, _CONSTANT_STEPS, _MAX_DROPOUT_STEPS))
    states = draw_states(row_count // 8 // length)
    missing = [np.full(len(states), np.nan)] * len(names)
    name = "slow controls and no readings" if control_steps else "long dropouts"
    return [*evaluation_sets, build_set(name, states, missing, length, 1)]


def _find_near_ties(model: Model, integer_inputs: frozenset[str]) -> list[dict[str, float]]:
    """Sweep the narrowest Gaussian classes, and return one input's reading on each side of each tie between states.

    Random constants rarely come this close. A reading is 0.5 to 1 times `MAX_WRONG_FRACTION` of the sweep from its tie,
    so a design that is wrong there is wrong on at least that fraction of the sweep.
    """
    sweeps = [
        (sigma / np.ptp(estimate_reading_range(sensor)), name, sensor, mean, sigma)
        for name, sensor in zip(model.sensor_inputs, model.evidence, strict=True)
        if isinstance(sensor, Gaussian) and sensor.scale is None and name not in integer_inputs
        for mean, sigma in zip(sensor.mean, sensor.sigma, strict=True)
    ]
    ties = []
    for _, name, sensor, mean, sigma in sorted(sweeps, key=lambda sweep: sweep[0])[:_MAX_SWEEPS]:
        readings = mean + sigma * SWEEP_SIGMAS * np.linspace(-1, 1, round(2 / MAX_WRONG_FRACTION))
        has_tie = np.diff(sensor.log_likelihood(readings).argmax(axis=1)) != 0  # between adjacent readings
        is_near = (has_tie[:-3] | has_tie[3:]) & ~has_tie[1:-2] & ~has_tie[2:-1]
        ties += [{name: reading} for reading in readings[2:-2][is_near]]
    return ties


def _get_control_steps(model: Model) -> dict[str, float]:
    """Return the value of each control that moves the target by one cell."""
    if model.motion is None or model.grid is None:
        return {}
    return {name: model.motion.get_cell_size(key, model.grid) for key, name in model.motion.controls.items()}
