"""State paths that oversample the rare transitions of a sequential model."""

import numpy as np

from bm1gen.model.model import Model

_MIN_DWELL_STEPS, _MAX_DWELL_STEPS, _MIN_SEGMENTS = 50, 10_000, 6
_VISITS_PER_STATE, _MAX_SEGMENTS = 4, 256  # so that a chain of many states is seen in most of them
_TRACK_SEGMENT_STEPS, _MIN_TRACK_STEPS = 20, 240  # steps


def draw_forced_chain(model: Model, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Draw segments of constant state, short and long, joined by any transition of nonzero probability.

    Return each step's state and segment index, and the sequence lengths. An absorbing state ends a sequence.
    """
    changes = model.transition * (1 - np.eye(model.hypothesis_count))
    min_probability = changes[changes > 0].min(initial=1) if changes.any() else 1 / _MAX_DWELL_STEPS
    dwell_limit = max(_MIN_DWELL_STEPS, min(_MAX_DWELL_STEPS, 4 * size))
    max_dwell = int(np.clip(2 / min_probability, _MIN_DWELL_STEPS, dwell_limit))
    states, dwells, lengths, steps, successors = [], [], [], 0, []
    required_steps = max(size, _MIN_SEGMENTS * max_dwell)
    required_segments = min(_MAX_SEGMENTS, _VISITS_PER_STATE * (len(changes) - 2))
    while steps < required_steps or len(dwells) < required_segments:
        max_dwell = max_dwell if steps < required_steps else _MIN_DWELL_STEPS
        if not len(successors):
            successors, lengths = np.flatnonzero(model.prior), [*lengths, 0]
        state = rng.choice(successors)
        dwell = int(max_dwell * 30 ** -rng.random()) if model.transition[state, state] else 1
        states.append(state)
        dwells.append(dwell)
        steps += dwell
        lengths[-1] += dwell
        successors = np.flatnonzero(changes[state])
    return np.repeat(states, dwells), np.repeat(np.arange(len(dwells)), dwells), lengths


def draw_forced_track(
    model: Model, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, list[int], dict[str, np.ndarray]]:
    """As `draw_forced_chain` on a grid, and also return the controls.

    Each segment starts in a cell drawn from the prior: by a jump, or by a restart if the model has no jumps.
    """
    assert model.motion is not None
    exact_filter = model.create_exact_filter()
    segment_count = max(size, _MIN_TRACK_STEPS) // _TRACK_SEGMENT_STEPS
    paths = [exact_filter.sample_trajectory(_TRACK_SEGMENT_STEPS, rng) for _ in range(segment_count)]
    controls = {name: np.concatenate([path.controls[name] for path in paths]) for name in paths[0].controls}
    lengths = [segment_count * _TRACK_SEGMENT_STEPS] if model.motion.jump else [_TRACK_SEGMENT_STEPS] * segment_count
    states = np.concatenate([path.states for path in paths])
    return states, np.arange(segment_count).repeat(_TRACK_SEGMENT_STEPS), lengths, controls
