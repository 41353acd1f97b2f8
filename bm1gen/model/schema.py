"""The keys of a model file, and the model that they describe."""

from typing import Any, ClassVar

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from bm1gen.errors import InputError, add_error_context, format_list, make_unknown_name_error
from bm1gen.limits import check_limit
from bm1gen.model.grid import Grid
from bm1gen.model.model import Model
from bm1gen.model.motion import Motion
from bm1gen.model.preparation import Preparation
from bm1gen.model.scales import Bins, Categories, Label, Levels, Scale, validate_labels
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor, Table, validate_weights
from bm1gen.model.text import Text

FORMAT = 1

Hypotheses = Grid | tuple[Label, ...]
Numbers = list[float] | dict[str, float]  # one for each hypothesis, in order or by label
Rows = list[list[float]] | dict[str, list[float]]


class Spacing(Struct, forbid_unknown_fields=True):
    first: float
    count: int
    step: float | None = None
    last: float | None = None
    wrap: bool = False

    def build_levels(self, count: int | None = None) -> Levels:
        """Return the levels. A different `count` subdivides the same range."""
        count = self.count if count is None else count
        if (self.step is None) == (self.last is None):
            raise InputError("give either `step` or `last`")
        if self.last is not None:
            step = (self.last - self.first) / (count - 1) if count > 1 else 1.0
        else:
            step = (self.step or 0.0) * (self.count / max(count, 1))
        return Levels(self.first, step, count, self.wrap)


class GridKeys(Struct, forbid_unknown_fields=True):
    x: Spacing
    y: Spacing
    heading: int = 0


class _SensorKeys(Struct, forbid_unknown_fields=True, tag_field="kind"):
    name: str


class _NumericKeys(_SensorKeys, kw_only=True):
    """Keys that are passed to `sensor_type` under the same names, except for `levels`, which becomes its `scale`."""

    sensor_type: ClassVar[type[Gaussian | Count | Linear]]

    clip: tuple[float, float] | None = None
    span: tuple[float, float] | None = None
    intercept: Numbers | None = None
    column: str | None = None

    def build_sensor(self, hypotheses: Hypotheses) -> Sensor:
        with add_error_context(f"sensor {self.name!r}"):
            fields = {key: _order_by_hypothesis(value, hypotheses, key) for key, value in asdict(self).items()}
            scale = _make_levels(fields.pop("levels", None))
        return self.sensor_type(scale=scale, **fields)


class TableKeys(_SensorKeys, tag="table"):
    probabilities: Rows | None = None
    likelihoods: Rows | None = None
    log_likelihoods: Rows | None = None
    categories: list[Label] | None = None
    levels: Spacing | None = None
    cuts: list[float] | None = None
    float32_cuts: tuple[float, ...] = ()
    low: float | None = None
    high: float | None = None
    circular: bool = False
    intercept: Numbers | None = None
    column: str | None = None

    def build_sensor(self, hypotheses: Hypotheses) -> Sensor:
        with add_error_context(f"sensor {self.name!r}"):
            names = "probabilities", "likelihoods", "log_likelihoods"
            table_keys = [key for key in names if getattr(self, key) is not None]
            if len(table_keys) != 1:
                raise InputError("give either `probabilities` or `likelihoods` or `log_likelihoods`")
            key = table_keys[0]
            rows = _order_by_hypothesis(getattr(self, key), hypotheses, key)
            scale = self._build_scale()
            intercept = _order_by_hypothesis(self.intercept, hypotheses, "intercept")
            if self.log_likelihoods is None:
                rows = validate_weights(rows, key, 2)
            if self.probabilities is not None and (sum_errors := np.abs(rows.sum(axis=1) - 1)).max() > 0.02:
                row = sum_errors.argmax()
                raise InputError(
                    f"row {row + 1} of probabilities adds up to {rows[row].sum():g}, not 1; "
                    "a row is one hypothesis, and rows on another scale go under `likelihoods`"
                )
        make_table = Table if self.log_likelihoods is None else Table.from_logs
        return make_table(self.name, rows, scale=scale, column=self.column, intercept=intercept)

    def _build_scale(self) -> Scale | None:
        if sum(value is not None for value in (self.categories, self.levels, self.cuts)) > 1:
            raise InputError("give only one of `categories`, `levels` and `cuts`")
        if self.cuts is not None:
            return Bins(tuple(self.cuts), self.low, self.high, self.float32_cuts, self.circular)
        if self.low is not None or self.high is not None or self.float32_cuts or self.circular:
            raise InputError("`float32_cuts`, `circular`, `low` and `high` go with `cuts`")
        return _make_levels(self.levels) if self.categories is None else Categories(tuple(self.categories))


class GaussianKeys(_NumericKeys, tag="gaussian"):
    sensor_type = Gaussian

    mean: Numbers
    sigma: float | Numbers
    period: float | None = None
    outliers: float = 0.0
    outlier_range: tuple[float, float] | None = None
    levels: Spacing | None = None


class CountKeys(_NumericKeys, tag="count"):
    sensor_type = Count

    weight: Numbers
    rate: Numbers
    levels: Spacing | None = None


class LinearKeys(_NumericKeys, tag="linear"):
    sensor_type = Linear

    weight: Numbers
    mean: float = 0.0
    sigma: float = 1.0
    centre: float = 0.0


class _LandmarkKeys(_SensorKeys):
    landmark: tuple[float, float]
    sigma: float
    offset: float = 0.0
    outliers: float = 0.0

    def _require_grid(self, hypotheses: Hypotheses) -> Grid:
        if not isinstance(hypotheses, Grid):
            raise InputError(f"sensor {self.name!r}: a landmark needs a [grid] of hypotheses")
        if not np.isfinite(self.landmark).all():
            raise InputError(f"sensor {self.name!r}: landmark must be finite, not {self.landmark}")
        return hypotheses


class RangeKeys(_LandmarkKeys, tag="range"):
    sigma_per_distance: float = 0.0
    outlier_range: tuple[float, float] | None = None
    levels: Spacing | None = None

    def build_sensor(self, hypotheses: Hypotheses) -> Sensor:
        grid, keys = self._require_grid(hypotheses), asdict(self)
        with add_error_context(f"sensor {self.name!r}"):
            scale = _make_levels(keys.pop("levels"))
        return grid.range_sensor(scale=scale, **keys)


class BearingKeys(_LandmarkKeys, tag="bearing"):
    levels: int | None = None
    relative: bool = False

    def build_sensor(self, hypotheses: Hypotheses) -> Sensor:
        return self._require_grid(hypotheses).bearing_sensor(**asdict(self))


SensorKeys = TableKeys | GaussianKeys | CountKeys | LinearKeys | RangeKeys | BearingKeys


class ModelKeys(Struct, forbid_unknown_fields=True):
    sensor: list[SensorKeys]
    format: int = 1
    name: str | None = None
    hypotheses: list[Label] | None = None
    grid: GridKeys | None = None
    motion: Motion | None = None
    prior: Numbers | None = None
    transition: Rows | None = None
    inputs: tuple[str, ...] = ()
    encoder_inputs: tuple[str, ...] = ()
    example: tuple[Label, ...] = ()
    engine: str = ""
    text: Text | None = None
    prepare: tuple[Preparation, ...] = ()

    def build_model(self, default_name: str, grid_size: tuple[int, int] | None) -> Model:
        hypotheses = self._build_hypotheses(grid_size)
        check_limit("sensors", len(self.sensor))
        check_limit("pairs of hypothesis and sensor", len(self.sensor) * len(hypotheses))
        return Model(
            hypotheses,
            tuple(keys.build_sensor(hypotheses) for keys in self.sensor),
            _order_by_hypothesis(self.prior, hypotheses, "prior"),
            _order_by_hypothesis(self.transition, hypotheses, "transition"),
            self.name or default_name,
            self.inputs,
            self.example,
            self.engine,
            self.motion,
            self.text,
            self.prepare,
            self.encoder_inputs,
        )

    def _build_hypotheses(self, grid_size: tuple[int, int] | None) -> Hypotheses:
        if (self.hypotheses is None) == (self.grid is None):
            raise InputError("give either `hypotheses` or a [grid]")
        if self.grid is None:
            if grid_size is not None:
                raise InputError("a grid size was given, but this model's hypotheses are labels")
            return validate_labels(self.hypotheses, "hypotheses")
        with add_error_context("grid"):
            x_count, y_count = grid_size or (None, None)
            return Grid(self.grid.x.build_levels(x_count), self.grid.y.build_levels(y_count), self.grid.heading)


def _make_levels(spacing: Spacing | None) -> Levels | None:
    with add_error_context("levels"):
        return None if spacing is None else spacing.build_levels()


def _order_by_hypothesis(values: object, hypotheses: Hypotheses, key: str) -> Any:
    """Convert a dict of `values` by label to a list in the order of `hypotheses`. Return other values unchanged."""
    if not isinstance(values, dict):
        return values
    if isinstance(hypotheses, Grid):
        raise InputError(f"{key} must be a list, since a grid's points have no labels")
    labels = [str(label).lower() if isinstance(label, bool) else str(label) for label in hypotheses]
    with add_error_context(key):
        if unknown_labels := values.keys() - set(labels):
            raise make_unknown_name_error("hypothesis", min(unknown_labels), labels)
        if missing := [label for label in labels if label not in values]:
            raise InputError(f"there is nothing for {format_list(missing)}")
    return [values[label] for label in labels]
