"""Building a model's validation suite: readings to tune designs on, and separate readings to validate them on."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from bm1gen.compiler.hard_sets import FRACTIONAL_COUNTS, draw_hard_sets, draw_typical_set
from bm1gen.compiler.long_runs import draw_long_runs
from bm1gen.engines.validation import EvaluationSet, ValidationSuite
from bm1gen.errors import InputError, add_error_context
from bm1gen.model.matrix import Matrix, is_sparse
from bm1gen.model.model import Model, make_restart_mask
from bm1gen.model.readings import ReadingsLike, compute_sequence_lengths, get_lengths
from bm1gen.model.scales import to_float_readings, wrap_to_range

_POSTERIOR_ENTRIES = 1 << 21
_HARD_SET_WORK = 1 << 21  # terms to evaluate in each
_LONG_RUN_WORK, _MAX_LONG_RUN_ROWS = 1 << 22, 1 << 16
_READING_WORK = 8  # of drawing and encoding a reading, in terms
_MIN_DRAWS, _MIN_HARD_DRAWS, _MAX_DRAWS = 200, 64, 4000
_MIN_SLOW_DRAWS = 8
_SENSORS_AT_FULL_SIZE, _PAIRS_AT_FULL_SIZE = 64, 1 << 19  # past these, a model with many hypotheses gets fewer rows
_MIN_SPLIT_ROWS = 1000  # to split into tuning and validation rows, or to infer that an input is an integer
_MAX_READINGS, _MAX_SEGMENTS, _MIN_SEGMENT_STEPS = 1 << 19, 16, 100  # of a recording in time
_MAX_REACH_FACTOR = 4  # of the default, so that one outlier control cannot inflate the hardware


def build_validation_suite(
    model: Model,
    X: ReadingsLike | None,
    seed: int,
    slowdown: float = 1,
    known_integer_inputs: frozenset[str] = frozenset(),
    long_run_slowdown: float = 1,
    headroom: bool = False,
) -> ValidationSuite:
    """Build the suite from readings `X`, or from samples if it is None. `slowdown` divides the sets' sizes.

    `known_integer_inputs` names inputs that are integers even if `X` is too short to show it.
    """
    hypothesis_count, sensors = model.hypothesis_count, len(model.sensors)

    slowdown *= max(1, hypothesis_count * sensors / _PAIRS_AT_FULL_SIZE)

    def limit_draws(draws: int, min_draws: int) -> int:
        return max(_MIN_SLOW_DRAWS, int(np.clip(draws, min_draws, _MAX_DRAWS) / slowdown))

    entries_per_row = max(hypothesis_count, sensors, hypothesis_count * sensors // _SENSORS_AT_FULL_SIZE)
    size = limit_draws(_POSTERIOR_ENTRIES // entries_per_row, _MIN_DRAWS)
    hard_size = limit_draws(_HARD_SET_WORK // (sensors * (hypothesis_count + _READING_WORK)), _MIN_HARD_DRAWS)
    # Distinct from any seed that a user would pass to `sample`, so that their draws are independent.
    seeds = np.random.SeedSequence([seed, 0xB31]).generate_state(4, np.uint64).tolist()
    columns = None if X is None else model.columns(X)
    full_model, model = model, model.without_preprocessing()
    reads_word_counts = full_model.text and full_model.text.gives_counts and not full_model.preparations
    count_inputs = known_integer_inputs.union(model.inputs if reads_word_counts else ())
    if columns is None:
        integer_inputs, extremes = count_inputs, []
        tuning, check = (draw_typical_set(model, integer_inputs, size, draw_seed) for draw_seed in seeds[:2])
    elif not len(columns[0]):
        raise InputError("the data to check the design on has no rows")
    elif is_sparse(columns):
        values = columns.values.copy()
        values.data = np.nan_to_num(to_float_readings(values.data))
        bounds = zip(model.input_sensor_pairs, Matrix(values).compute_sparse_extrema().T, strict=True)
        extrema = {name: ends for (name, sensor), ends in bounds if sensor.scale is None}
        is_integer = values.shape[0] >= _MIN_SPLIT_ROWS and (values.data == np.rint(values.data)).all()
        integer_inputs = frozenset(extrema) if is_integer else count_inputs
        model = _widen_spans(model, extrema)
        entries_per_row = max(hypothesis_count, values.nnz // values.shape[0] + 1, sensors // 8)
        row_count = limit_draws(_POSTERIOR_ENTRIES // entries_per_row, _MIN_DRAWS)
        tuning, check = _split_rows(model, columns, row_count, seeds[1])
        tuning = tuning or draw_typical_set(model, integer_inputs, size, seeds[0])
        # The rows with the most entries, and those with the largest readings.
        row_sizes = np.diff(values.indptr), abs(values).max(axis=1).toarray().ravel()
        rows = np.unique([np.argsort(sizes, kind="stable")[-hard_size // 2 :] for sizes in row_sizes])
        extremes = [EvaluationSet(model, columns.select_rows(rows), "the data's extreme rows", ordinary=False)]
    else:
        continuous = _get_continuous_readings(model, columns)
        model = _widen_reach(_widen_spans(model, continuous), continuous)
        integer_inputs = _find_integer_inputs(continuous) | known_integer_inputs
        if model.sequential:
            tuning, check = _split_recording(model, columns, size, make_restart_mask(len(columns[0]), get_lengths(X)))
        else:
            tuning, check = _split_rows(model, columns, size, seeds[1])
        tuning = tuning or draw_typical_set(model, integer_inputs, size, seeds[0])
        extremes = [] if model.sequential else _select_extreme_rows(model, columns, continuous, hard_size)
    check = dataclasses.replace(check, estimates_recall=columns is not None)
    hard = draw_hard_sets(model, integer_inputs, hard_size, seeds[2]) + extremes
    if X is None and not count_inputs:  # without data, the counts may be fractions or weights
        for evaluation_set in hard:
            evaluation_set.ordinary |= evaluation_set.name == FRACTIONAL_COUNTS
    draw_more = partial(draw_hard_sets, model, integer_inputs, hard_size, seeds[3])
    long_runs = []
    if model.sequential:
        row_count = min(_MAX_LONG_RUN_ROWS, _LONG_RUN_WORK // (hypothesis_count * (sensors + _READING_WORK)))
        long_runs = draw_long_runs(model, integer_inputs, int(row_count / slowdown / long_run_slowdown), seeds[3])
    if full_model.text or full_model.preparations:
        model = replace(model, text=full_model.text, preparations=full_model.preparations, example=full_model.example)
    return ValidationSuite(model, integer_inputs, tuning, check, hard, draw_more, long_runs, headroom)


def _split_rows(
    model: Model, columns: Sequence[np.ndarray], size: int, seed: int
) -> tuple[EvaluationSet | None, EvaluationSet]:
    """Return tuning rows (None if too few) and validation rows, shuffled because files are often sorted."""
    row_count, order = len(columns[0]), np.random.default_rng(seed).permutation(len(columns[0]))
    if row_count < _MIN_SPLIT_ROWS:
        return None, _select_rows(model, columns, np.sort(order[: max(size, _MIN_DRAWS) * 5]))
    size = min(size, row_count // 2)
    return _select_rows(model, columns, order[:size]), _select_rows(model, columns, order[-size:])


def _split_recording(
    model: Model, columns: Sequence[np.ndarray], size: int, restart: np.ndarray
) -> tuple[EvaluationSet | None, EvaluationSet]:
    """As `_split_rows`, in time order. Validation uses the full recording, or evenly spaced segments of a long one."""

    def select_segments(starts: np.ndarray, length: int) -> EvaluationSet:
        rows = (starts[:, None] + np.arange(length)).ravel()
        lengths = compute_sequence_lengths(restart[rows] | (np.arange(len(rows)) % length == 0))
        return _select_rows(model, columns, rows, lengths)

    row_count, max_rows = len(restart), max(size, _MAX_READINGS // (len(columns) * model.hypothesis_count // 2 + 1))
    tuning = select_segments(np.zeros(1, int), min(size, row_count // 2)) if row_count >= _MIN_SPLIT_ROWS else None
    count = 1 if row_count <= max_rows else int(np.clip(max_rows // _MIN_SEGMENT_STEPS, 1, _MAX_SEGMENTS))
    length = min(row_count, max_rows // count)
    return tuning, select_segments(np.linspace(0, row_count - length, count).astype(int), length)


def _select_rows(
    model: Model, columns: Sequence[np.ndarray], rows: np.ndarray, lengths: list[int] | None = None
) -> EvaluationSet:
    return EvaluationSet(model, model.get_readings_by_input(columns, rows), "rows of the data", lengths=lengths)


def _select_extreme_rows(
    model: Model, columns: Sequence[np.ndarray], continuous: dict[str, np.ndarray], max_rows: int
) -> list[EvaluationSet]:
    """Return a set of the rows with an input's minimum or maximum reading, which a sample would miss."""
    rows = [pick(values) for values in continuous.values() for pick in (np.nanargmin, np.nanargmax)]
    readings = model.get_readings_by_input(columns, np.unique(rows[:max_rows]).astype(int))
    return [EvaluationSet(model, readings, "the data's extreme rows", ordinary=False)] if rows else []


def _get_continuous_readings(model: Model, columns: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the readings of each input that has no fixed scale and is not entirely missing."""
    readings = {}
    for (name, sensor), column in zip(model.input_sensor_pairs, columns, strict=True):
        if sensor.scale is None:
            with add_error_context(f"sensor {sensor.name!r}"):
                readings[name] = to_float_readings(column)
    return {name: values for name, values in readings.items() if not np.isnan(values).all()}


def _find_integer_inputs(continuous: dict[str, np.ndarray]) -> frozenset[str]:
    """Return the inputs with integer readings. A constant column counts only if all the others are integers too."""
    present = {name: values[~np.isnan(values)] for name, values in continuous.items()}
    integer_inputs = {name for name, x in present.items() if len(x) >= _MIN_SPLIT_ROWS and (x == np.rint(x)).all()}
    varying = {name for name in integer_inputs if np.ptp(present[name])}
    return frozenset(integer_inputs if varying and len(integer_inputs) == len(present) else varying)


def _widen_spans(model: Model, continuous: dict[str, np.ndarray]) -> Model:
    sensors = []
    for name, sensor in model.input_sensor_pairs:
        if sensor.scale is None and name in continuous:
            ends = [np.nanmin(continuous[name]), np.nanmax(continuous[name]), *(sensor.span or ())]
            sensor = replace(sensor, span=(float(min(ends)), float(max(ends))))
        sensors.append(sensor)
    return replace(model, sensors=tuple(sensors))


def _widen_reach(model: Model, continuous: dict[str, np.ndarray]) -> Model:
    """Return `model` with each unspecified motion reach extended to cover the controls' readings."""
    if model.motion is None or model.grid is None:
        return model
    motion, reaches = model.motion, {}
    for key, column in motion.controls.items():
        name, default_reach = "turn_reach" if key == "turn" else "reach", motion.get_reach(key, model.grid)
        if getattr(motion, name) is None and column in continuous:
            values = wrap_to_range(continuous[column], -180, 180) if key == "turn" else continuous[column]
            required_reach = np.clip(np.nanmax(abs(values)), default_reach, _MAX_REACH_FACTOR * default_reach)
            reaches[name] = max(reaches.get(name, 0), float(required_reach))
    return replace(model, motion=replace(motion, **reaches))
