"""How many steps a model in time needs to forget a wrong belief."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.flags.hold import MAX_ROUNDS, MAX_WITNESS_COUNT, FlagHold
from bm1gen.model.input_scales import estimate_reading_range
from bm1gen.model.model import Model
from bm1gen.model.sensors import Gaussian

type PosteriorPair = tuple[np.ndarray, np.ndarray]

TV_THRESHOLD = 0.1  # two beliefs within this total variation count as merged

_MIN_MEASURED_ROUNDS = 32
_MAX_PROVEN_STEPS = 1024  # a longer bound would flag far more steps than the readings need
_MAX_PROVEN_STATES = 64
_HORIZONS = (32, 128, 512, 2048, 8192, 32768)
_MAX_PATHS, _MIN_PATHS = 12, 2
_POSTERIOR_ENTRIES = 1 << 23  # limits a horizon, and so the compile time
_OUTLIERS_PER_PATH = 2
_OUTLIER_RANGES = 100  # how far an outlier lies beyond the codes, in units of their range
_LINEAR_OUTLIER_RANGES = 1e9  # so that even a weak weight overturns any belief
_SAFETY_FACTOR = 2
_STUCK_SENSOR_FACTOR = 16  # the fraction of constant readings that outlast a hold is inversely proportional to it


@lru_cache(maxsize=1)
def derive_flag_hold(model: Model) -> FlagHold:
    """Return a hold that outlasts any wrong belief: by a proof where that is short, or else by measurement."""
    proven_steps = _prove_recovery_steps(model.transition)
    if proven_steps <= _MAX_PROVEN_STEPS:
        return FlagHold(int(proven_steps))
    crossing_steps = _count_crossing_steps(model)
    rounds = crossing_steps and _measure_recovery_rounds(model.without_preprocessing(), crossing_steps)
    if rounds is None and proven_steps <= MAX_ROUNDS:
        return FlagHold(int(proven_steps))
    return FlagHold(rounds, min(len(model.evidence), MAX_WITNESS_COUNT) if rounds else 0)


def derive_outlier_hold(model: Model) -> FlagHold:
    """Return the hold after a clipped reading. A chain's also outlasts all but the constant readings nearest a tie."""
    hold = derive_flag_hold(model)
    if model.motion or not (hold.rounds and hold.witness_count):  # a hold with no witness is proven or permanent
        return hold
    rounds = min(_STUCK_SENSOR_FACTOR * hold.rounds, MAX_ROUNDS)
    proven_steps = _prove_recovery_steps(model.transition)
    return FlagHold(int(proven_steps)) if proven_steps <= rounds else replace(hold, rounds=rounds)


def compute_projective_diameter(transition: np.ndarray) -> float:
    """Return the largest log cross-ratio of positive transitions, as in Birkhoff's contraction of Hilbert's metric."""
    logs = np.log(transition)
    return max(float(np.ptp(logs - row, axis=1).max()) for row in logs)


def _prove_recovery_steps(transition: np.ndarray) -> float:
    """Whatever is read, two beliefs are within `tanh(diameter / 4) ** steps` in total variation."""
    if not (0 < len(transition) <= _MAX_PROVEN_STATES and transition.all()):
        return math.inf
    contraction = math.tanh(compute_projective_diameter(transition) / 4)
    if contraction <= TV_THRESHOLD:
        return 1
    return math.ceil(math.log(TV_THRESHOLD) / math.log(contraction)) if contraction < 1 else math.inf


def _count_crossing_steps(model: Model) -> int | None:
    """Return the steps in which the filter can go from any state to any other; None if it never forgets its start."""
    if model.grid and model.motion:
        can_move = model.motion.jump or model.motion.get_drifts(model.grid).all()
        return max(model.grid.shape) if can_move else None
    reached, steps = (model.transition > 0).astype(np.float32), 1
    while not reached.all():
        if steps > model.hypothesis_count**2:  # Wielandt's bound on a primitive matrix's exponent
            return None
        reached, steps = np.sign(reached @ reached), 2 * steps
    return steps


def _measure_recovery_rounds(model: Model, min_steps: int) -> int | None:
    """Return twice the exact filter's maximum recovery time on sampled readings, or None if a run does not recover."""
    horizons = [steps for steps in _HORIZONS if steps * model.hypothesis_count <= _POSTERIOR_ENTRIES]
    path_count = int(np.clip(_POSTERIOR_ENTRIES // 256 // model.hypothesis_count, _MIN_PATHS, _MAX_PATHS))
    scenarios = [partial(_simulate_wrong_prior, model, seed, is_moving=True) for seed in range(path_count)]
    if model.motion and not model.motion.jump:  # with no jump, the drawn controls may be all that spreads a belief
        scenarios += [partial(_simulate_wrong_prior, model, seed, is_moving=False) for seed in range(_MIN_PATHS)]
    scenarios += list(islice(_generate_outlier_scenarios(model), _OUTLIERS_PER_PATH * path_count))
    max_steps = min_steps
    for scenario in scenarios:
        for horizon in horizons:
            distance = np.nan_to_num(np.abs(np.subtract(*scenario(horizon))).sum(axis=1) / 2, nan=1)
            steps = int(np.flatnonzero(distance > TV_THRESHOLD).max(initial=-1)) + 1
            if steps <= horizon // 2:
                break
        else:
            return None
        max_steps = max(max_steps, steps)
    return int(np.clip(_SAFETY_FACTOR * max_steps, _MIN_MEASURED_ROUNDS, MAX_ROUNDS))


def _simulate_wrong_prior(model: Model, seed: int, step_count: int, is_moving: bool) -> PosteriorPair:
    """Return the posteriors from the model's prior, and from certainty of the least likely state."""
    if is_moving:
        X, _ = model.sample(step_count, seed=seed)
    else:
        X = _draw_stationary(model, np.random.default_rng(seed).choice(np.flatnonzero(model.prior)), step_count)
    log_posterior = model.predict_log_proba(X)
    if model.prior.all():
        worst_state = np.where(np.isfinite(log_posterior[0]), log_posterior[0], np.inf).argmin()
    else:
        worst_state = log_posterior[-1].argmin()
    return np.exp(log_posterior), _start_in_state(model, worst_state).predict_proba(X)


def _generate_outlier_scenarios(model: Model) -> Iterator[Callable[[int], PosteriorPair]]:
    """Yield a scenario for each end of each continuous sensor and each state, the likeliest at that end first.

    A clamped outlier only partly overturns a state that is similar to the one it favours, and their difference is slow
    to show in later readings.
    """
    ends = []
    for index, sensor in enumerate(model.evidence):
        is_gaussian = isinstance(sensor, Gaussian)
        if sensor.scale is not None or (is_gaussian and (sensor.outliers or sensor.period)):
            continue
        low, high = estimate_reading_range(sensor)
        distance = (high - low) * (_OUTLIER_RANGES if is_gaussian else _LINEAR_OUTLIER_RANGES)
        for end, outlier in (low, low - distance), (high, high + distance):
            ends.append((index, end, outlier, np.argsort(-sensor.compute_log_density(np.array([end]))[0])))
    for rank in range(1, model.hypothesis_count):
        for index, end, outlier, states in ends:
            yield partial(_clamp_outlier, model, states[rank], model.sensor_inputs[index], (outlier, end))


def _clamp_outlier(
    model: Model, state: int, name: str, readings: tuple[float, float], step_count: int
) -> PosteriorPair:
    """Return the posteriors in a stay in `state` whose second reading of input `name` is each of `readings`."""
    X, model, posteriors = _draw_stationary(model, state, step_count), _start_in_state(model, state), []
    for reading in readings:
        X[name] = X[name].astype(np.float64)
        X[name][1] = reading
        posteriors.append(model.predict_proba(X))
    return posteriors[0], posteriors[1]


def _draw_stationary(model: Model, state: int | np.integer, step_count: int) -> dict[str, np.ndarray]:
    rng, states = np.random.default_rng(state), np.full(step_count, state)
    return {name: sensor.sample(states, rng) for name, sensor in model.input_sensor_pairs}


def _start_in_state(model: Model, state: int | np.integer) -> Model:
    return replace(model, prior=np.arange(model.hypothesis_count) == state, example=())
