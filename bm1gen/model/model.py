"""A model, and exact inference on it in floating point."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from bm1gen.errors import InputError, add_error_context, format_list, make_unknown_name_error
from bm1gen.limits import check_limit
from bm1gen.model.grid import Grid
from bm1gen.model.matrix import Matrix, RowIndex, count_rows, is_sparse
from bm1gen.model.motion import Motion
from bm1gen.model.preparation import ColumnReader, Preparation, PreparedReadings
from bm1gen.model.readings import ReadingsLike, get_lengths
from bm1gen.model.scales import Label, make_label_array, to_float_readings, validate_labels
from bm1gen.model.sensors import Control, Count, Linear, Sensor, rescale_for_summation, validate_weights
from bm1gen.model.text import Text
from bm1gen.report import split_range
from bm1gen.structs import FrozenStruct

if TYPE_CHECKING:
    from bm1gen.model.dynamics import ExactChainFilter, ExactGridFilter

_BATCH_ENTRIES = 1 << 18
_MIN_MATMUL_SENSORS = 256
_ALL_ROWS = slice(None)


class Model(FrozenStruct, frozen=True):
    """Hypotheses, and sensors that are independent given the hypothesis.

    With a `transition` matrix (row: from, column: to) the rows of `X` are time steps, and `prior` is the
    distribution at the first step; by default, a uniform one advanced by one transition.
    A grid takes a `motion` instead, and then starts by default from a uniform prior.
    `inputs` names the columns of `X`, by default those that the sensors read.
    `example` is one row of readings to show when the user gives none.
    `engine` names the engine for the compiler to try first.
    With `text`, the rows of `X` are texts and the inputs are words. `preparations` transform or impute readings.
    `encoder_inputs` is the order of the readings in the C header, where a retrained model keeps an earlier design's.
    """

    hypotheses: Grid | tuple[Label, ...]
    sensors: tuple[Sensor, ...]
    prior: np.ndarray = None  # pyright: ignore[reportAssignmentType]  # filled in below
    transition: np.ndarray = None  # pyright: ignore[reportAssignmentType]  # empty where there is none
    name: str = "model"
    inputs: tuple[str, ...] = ()
    example: tuple[Label, ...] = ()
    engine: str = ""
    motion: Motion | None = None
    text: Text | None = None
    preparations: tuple[Preparation, ...] = ()
    encoder_inputs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.hypotheses, Grid):
            check_limit("hypotheses", len(self.hypotheses))
            self._set_field("hypotheses", validate_labels(self.hypotheses, "hypotheses"))
        self._set_field("sensors", tuple(self.sensors))
        self._check_sensors()
        self._set_field("sensors", self._with_controls())
        vars(self).pop("sensor_inputs")  # it was cached without the controls
        self._set_field("inputs", validate_labels(self.inputs or dict.fromkeys(self.sensor_inputs), "inputs"))
        if unknown_names := set(self.sensor_inputs) - set(self.inputs):
            raise make_unknown_name_error("input", min(unknown_names), self.inputs)
        if self.encoder_inputs:
            self._set_field("encoder_inputs", validate_labels(self.encoder_inputs, "encoder_inputs"))
            if missing := sorted(set(self.sensor_inputs) - set(self.encoder_inputs)):
                raise InputError(f"encoder_inputs lacks inputs that sensors read: {format_list(map(repr, missing))}")
        self._set_field("transition", self._validate_transition())
        self._check_preprocessing()
        default = self.transition.sum(axis=0) if self.transition.size else np.ones(self.hypothesis_count)
        prior = validate_weights(default if self.prior is None else self.prior, "prior", 1)
        if len(prior) != self.hypothesis_count:
            raise InputError(f"prior has {len(prior)} values, but there are {self.hypothesis_count} hypotheses")
        self._set_field("prior", _normalize_rows(rescale_for_summation(prior)))
        if np.count_nonzero(self.prior) < np.count_nonzero(prior):
            raise InputError("prior has a weight below 1e-308 of the others, which a float would hold as zero")
        self._set_field("example", tuple(self.example))
        if self.example:
            with add_error_context("example"):
                self.log_likelihood(self.columns([self.example]))

    def _check_sensors(self) -> None:
        check_limit("sensors", len(self.sensors))
        check_limit("pairs of hypothesis and sensor", len(self.sensors) * self.hypothesis_count)
        if not self.sensors or not all(isinstance(sensor, Sensor) for sensor in self.sensors):
            raise InputError("a model needs one or more sensors, each a Table, a Gaussian, a Count or a Linear")
        validate_labels([sensor.name for sensor in self.sensors], "sensor names")
        clips: dict[str, tuple[float, float] | None] = {}
        for name, sensor in self.input_sensor_pairs:
            if clips.setdefault(name, sensor.clip) != sensor.clip:
                raise InputError(f"the sensors that read {name!r} must have the same clip")
        for sensor in self.sensors:
            if sensor.hypothesis_count != self.hypothesis_count:
                raise InputError(
                    f"sensor {sensor.name!r} has values for {sensor.hypothesis_count} hypotheses, "
                    f"but there are {self.hypothesis_count}"
                )

    def _check_preprocessing(self) -> None:
        self._set_field("preparations", tuple(self.preparations))
        if names := [preparation.name for preparation in self.preparations]:
            if unknown_names := set(validate_labels(names, "prepared inputs")) - set(self.inputs):
                raise make_unknown_name_error("input", min(unknown_names), self.inputs)
        if self.text is not None and self.sequential:
            raise InputError("a model of text cannot have transitions or motion")
        if self.text is not None and len(self.text.idf) not in (0, len(self.inputs)):
            raise InputError(f"idf has {len(self.text.idf)} values, but there are {len(self.inputs)} words")

    def _with_controls(self) -> tuple[Sensor, ...]:
        existing_controls = {sensor.name: sensor for sensor in self.sensors if isinstance(sensor, Control)}
        sensors = self.evidence
        if self.motion is None:
            return sensors
        if not isinstance(self.motion, Motion) or self.grid is None:
            raise InputError("motion must be a Motion, and needs a grid; labelled states take a `transition`")
        self.motion.check_grid(self.grid)
        names = self.motion.controls.values()
        if conflicts := set(names) & {name for sensor in sensors for name in (sensor.name, sensor.column)}:
            raise InputError(f"{conflicts.pop()!r} cannot be both a sensor and a control of the motion")
        return sensors + tuple(existing_controls.get(name) or Control(name, self.hypothesis_count) for name in names)

    def _validate_transition(self) -> np.ndarray:
        if self.transition is None or len(self.transition) == 0:
            return np.empty((0, 0))
        if self.motion is not None:
            raise InputError("give either a `transition` or a motion")
        count = self.hypothesis_count
        if count < 2:
            raise InputError(f"a model with transitions must have two states or more, not {count}")
        check_limit("states with a transition matrix", count)
        matrix = validate_weights(self.transition, "transition", 2)
        requirement = f"transition must be {count} by {count} with rows that add up to 1"
        if matrix.shape != (count, count):
            raise InputError(f"{requirement}, not {len(matrix)} by {matrix.shape[1]}")
        if not (is_normalized := np.isclose(matrix.sum(axis=1), 1, atol=1e-3)).all():
            row = is_normalized.argmin()
            raise InputError(f"{requirement}, but row {row + 1} adds up to {matrix[row].sum():g}")
        return _normalize_rows(matrix)

    def __repr__(self) -> str:
        return f"<Model {self.name!r}: {self.hypothesis_count} hypotheses, {len(self.evidence)} sensors>"

    @property
    def hypothesis_count(self) -> int:
        return len(self.hypotheses)

    @property
    def sequential(self) -> bool:
        """Whether rows are time steps."""
        return self.transition.size > 0 or self.motion is not None

    @property
    def is_two_state_chain(self) -> bool:
        return len(self.transition) == 2

    @property
    def evidence(self) -> tuple[Sensor, ...]:
        """The sensors without the controls, which follow them in `sensors`."""
        return tuple(sensor for sensor in self.sensors if not isinstance(sensor, Control))

    def create_exact_filter(self) -> ExactChainFilter | ExactGridFilter:
        """Return a new exact filter for a sequential model. It can also sample trajectories."""
        from bm1gen.model.dynamics import ExactChainFilter, ExactGridFilter

        if self.motion is not None and self.grid is not None:
            return ExactGridFilter(self.prior, self.grid, self.motion)
        return ExactChainFilter(self.prior, self.transition)

    @property
    def grid(self) -> Grid | None:
        return self.hypotheses if isinstance(self.hypotheses, Grid) else None

    @property
    def classes_(self) -> np.ndarray:
        """The label of each column of a posterior; on a grid, its index into `grid.points`."""
        hypotheses = self.hypotheses
        return np.arange(len(hypotheses)) if isinstance(hypotheses, Grid) else make_label_array(hypotheses)

    @cached_property
    def sensor_inputs(self) -> list[str]:
        """The input that each sensor reads."""
        return [sensor.name if sensor.column is None else sensor.column for sensor in self.sensors]

    @property
    def input_sensor_pairs(self) -> Iterator[tuple[str, Sensor]]:
        return zip(self.sensor_inputs, self.sensors, strict=True)

    @property
    def encoder_order(self) -> tuple[str, ...]:
        """The name of each element of the C header's array of readings."""
        return self.encoder_inputs or self.inputs

    @cached_property
    def _reader(self) -> ColumnReader:
        return ColumnReader(self.inputs, self.sensor_inputs, self.text, self.preparations)

    @cached_property
    def _clips(self) -> dict[int, tuple[float, float]]:
        return {index: sensor.clip for index, sensor in enumerate(self.sensors) if sensor.clip is not None}

    def without_preprocessing(self) -> Model:
        """Return the model without `text` and `preparations`, which takes its sensors' readings directly.

        A static model's intercepts are folded into its prior.
        """
        model = self._folded_intercept_model or self
        return replace(model, text=None, preparations=(), example=()) if self.text or self.preparations else model

    @cached_property
    def _folded_intercept_model(self) -> Model | None:
        """The static model with its intercepts in the prior, where they need no hardware and apply to every row."""
        intercepts = [sensor.intercept for sensor in self.sensors if sensor.intercept is not None]
        if self.sequential or not intercepts:
            return None
        sensors = tuple(s if s.intercept is None else replace(s, intercept=None) for s in self.sensors)
        return replace(self, sensors=sensors, prior=fold_into_prior(self.prior, np.sum(intercepts, axis=0)))

    def columns(self, X: ReadingsLike) -> Sequence[np.ndarray]:
        """Return each sensor's readings from `X`, preprocessed and clamped to its `clip`."""
        columns = self._reader.columns(X)
        if self._clips or self.sequential:
            columns = list(columns)
            for index, (low, high) in self._clips.items():
                with add_error_context(f"sensor {self.sensors[index].name!r}"):
                    columns[index] = to_float_readings(columns[index]).clip(low, high)
        return columns

    def get_readings_by_input(self, columns: Sequence[np.ndarray], rows: RowIndex = _ALL_ROWS) -> Any:
        """Return `rows` of `columns`, keyed by input name. Sparse readings stay a matrix."""
        if is_sparse(columns):
            return columns.select_rows(rows)
        return PreparedReadings({name: column[rows] for name, column in zip(self.sensor_inputs, columns, strict=True)})

    @cached_property
    def _weights(self) -> np.ndarray | None:
        """The weights, shape (sensors, hypotheses), if every log-likelihood is a reading times a finite weight."""
        sensors = [s for s in self.sensors if isinstance(s, Count) or (isinstance(s, Linear) and not s.centre)]
        if len(sensors) < len(self.sensors) or any(s.scale is not None or s.intercept is not None for s in sensors):
            return None
        table = np.array([sensor.weight for sensor in sensors])
        return table if np.isfinite(table).all() else None

    def log_likelihood(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Return the log-likelihood summed over the sensors, shape (samples, hypotheses)."""
        if self._weights is not None and (isinstance(columns, Matrix) or len(columns) >= _MIN_MATMUL_SENSORS):
            values = columns.values if isinstance(columns, Matrix) else np.array(columns).T
            entries: Any = values.data if is_sparse(columns) else values
            if entries.dtype.kind in "biuf" and entries.min(initial=0) >= 0 and entries.max(initial=0) < np.inf:
                return values @ self._weights
        total = np.zeros((count_rows(columns), self.hypothesis_count))
        batches = split_range(len(total), _BATCH_ENTRIES // self.hypothesis_count) if len(total) else []
        for sensor, column in zip(self.sensors, columns, strict=True):
            with add_error_context(f"sensor {sensor.name!r}"):
                for rows in batches:
                    total[rows] += sensor.log_likelihood(column[rows])
        return total

    def predict_log_proba(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> np.ndarray:
        """Return the exact log posterior; NaN where the readings have zero likelihood under every hypothesis."""
        if self._folded_intercept_model is not None:
            return self._folded_intercept_model.predict_log_proba(X, lengths)
        columns, lengths = self.columns(X), get_lengths(X, lengths)
        joint = self.log_likelihood(columns)
        if self.is_two_state_chain:
            from bm1gen.model.chain import run_forward_pass

            return run_forward_pass(joint, self.prior, self.transition, make_restart_mask(len(joint), lengths))
        if self.sequential:
            restart = make_restart_mask(len(joint), lengths)
            return self.create_exact_filter().run_forward(joint, restart, self.get_readings_by_input(columns))
        with np.errstate(divide="ignore", invalid="ignore"):
            joint += np.log(self.prior)
            joint -= joint.max(axis=1, keepdims=True)
            joint -= np.log(np.exp(joint).sum(axis=1, keepdims=True))
        return joint

    def predict_proba(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> np.ndarray:
        """Return the exact posterior, shape (samples, hypotheses). `lengths` splits time steps into sequences."""
        log_posterior = self.predict_log_proba(X, lengths)
        return np.exp(log_posterior, out=log_posterior)

    def predict(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> np.ndarray:
        """Return the most probable label for each row; ties go to the first."""
        log_posterior = self.predict_log_proba(X, lengths)
        return self.get_labels(log_posterior.argmax(axis=1), ~np.isnan(log_posterior[:, 0]))

    def get_labels(self, best: np.ndarray, answered: np.ndarray) -> np.ndarray:
        """Return the labels at the indices `best`, with None where `answered` is false."""
        labels = self.classes_[best]
        return labels if answered.all() else np.where(answered, labels.astype(object), np.array(None))

    def sample(self, count: int, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` rows of readings drawn from the model, and the true label of each row."""
        rng = np.random.default_rng(seed)
        controls = {}
        if self.is_two_state_chain:
            from bm1gen.model.chain import sample_states

            truth = sample_states(rng.random(count), self.prior, self.transition)
        elif self.sequential:
            truth, controls = self.create_exact_filter().sample_trajectory(count, rng)
        else:
            truth = rng.choice(self.hypothesis_count, size=count, p=self.prior)
        columns = {name: sensor.sample(truth, rng) for name, sensor in self.input_sensor_pairs} | controls
        for step in self.preparations:
            if step.name in columns:
                columns[step.name] = step.invert_curve(columns[step.name])
        numeric = all(column.dtype != object for column in columns.values())
        X = np.full((count, len(self.inputs)), np.nan, dtype=np.float64 if numeric else object)
        for index, name in enumerate(self.inputs):
            X[:, index] = columns.get(name, np.nan)
        return X, self.classes_[truth]


def make_restart_mask(steps: int, lengths: Sequence[int] | None = None) -> np.ndarray:
    """Return a mask that is true at the first step of each sequence."""
    sizes = np.asarray([steps] if lengths is None else lengths, dtype=np.int64)
    if sizes.sum() != steps or (sizes < 0).any():
        raise InputError(f"lengths must add up to the {steps} rows of readings, not to {sizes.sum()}")
    flags = np.zeros(steps, dtype=bool)
    flags[(sizes.cumsum() - sizes)[sizes > 0]] = True
    return flags


def fold_into_prior(prior: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Return the normalised `prior * exp(intercept)`."""
    with np.errstate(divide="ignore"):
        logs = np.log(prior) + intercept
    folded = np.exp(logs - np.logaddexp.reduce(logs))
    if (np.isfinite(logs) & (folded == 0)).any():
        raise InputError("the intercept puts a hypothesis's prior below 1e-308; centre the features")
    return folded


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` scaled to sum to 1. Normalised rows are unchanged, so that a stored model loads bit for bit."""
    totals = rows.sum(axis=-1, keepdims=True)
    return rows if np.allclose(totals, 1, rtol=0, atol=1e-12) else rows / totals
