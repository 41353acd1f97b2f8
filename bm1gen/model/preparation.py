"""Host-side preprocessing of an input's readings, ahead of its sensors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bm1gen.errors import InputError, add_error_context
from bm1gen.model.matrix import Matrix
from bm1gen.model.readings import extract_input_columns
from bm1gen.model.scales import Label, is_missing, to_float_readings
from bm1gen.model.text import Text
from bm1gen.structs import FrozenStruct


class Preparation(FrozenStruct, frozen=True, eq=True):
    """Maps the readings of input `name` through the piecewise-linear curve with points `x` and `y`.

    A missing reading then becomes `fill`. The curve and `fill` are both optional.
    """

    name: str
    fill: Label | None = None
    x: tuple[float, ...] = ()
    y: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for field in ("x", "y"):
            self._set_field(field, tuple(map(float, getattr(self, field))))
        if len(self.x) != len(self.y) or not np.isfinite(self.x + self.y).all() or (np.diff(self.x) <= 0).any():
            raise InputError(f"input {self.name!r}: x and y must be finite and of equal length, with x increasing")
        if isinstance(self.fill, np.generic):
            self._set_field("fill", self.fill.item())
        if not isinstance(self.fill, Label | None) or self.fill in (np.inf, -np.inf) or self.fill != self.fill:
            raise InputError(f"input {self.name!r}: fill must be a finite number or a category, not {self.fill!r}")

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.x), np.array(self.y)

    def apply_to(self, readings: np.ndarray) -> np.ndarray:
        if self.x:
            readings = to_float_readings(readings)
            if (outside := (readings < self.x[0]) | (readings > self.x[-1])).any():
                raise InputError(
                    f"the reading {readings[outside][0]:g} in row {outside.argmax() + 1} is off its curve, "
                    f"which runs from {self.x[0]:g} to {self.x[-1]:g}"
                )
            readings = np.interp(readings, *self._points)
        if self.fill is None:
            return readings
        if readings.dtype == object or isinstance(self.fill, str):
            return np.array([self.fill if is_missing(value) else value for value in readings.tolist()], dtype=object)
        return np.where(np.isnan(readings), self.fill, readings) if readings.dtype.kind == "f" else readings

    def invert_curve(self, values: np.ndarray) -> np.ndarray:
        """Return readings that the curve maps to `values`; approximate where the curve is not monotonic."""
        if not self.x:
            return values
        x, y = self._points
        order = np.argsort(y, kind="stable")
        if (np.diff(y) >= 0).all() or (np.diff(y) <= 0).all():
            return np.interp(to_float_readings(values), y[order], x[order])
        return x[order][y[order].searchsorted(to_float_readings(values)).clip(max=len(x) - 1)]

    def describe(self) -> str:
        curve = f"put x through the model's curve of {len(self.x)} points, then: " if self.x else ""
        return curve + ("" if self.fill is None else f"take a missing x as {self.fill!r}, then: ")


class PreparedReadings(dict[str, np.ndarray]):
    """Readings by name that are already preprocessed."""


class ColumnReader:
    """Extracts and preprocesses the columns `required_inputs`, a subset of `inputs`, from readings in any form."""

    def __init__(
        self,
        inputs: tuple[str, ...],
        required_inputs: Sequence[str],
        text: Text | None,
        preparations: Sequence[Preparation],
    ) -> None:
        self.inputs, self.required_inputs, self.text = inputs, required_inputs, text
        position = {name: index for index, name in enumerate(inputs)}
        by_name = {preparation.name: preparation for preparation in preparations}
        is_identity = tuple(required_inputs) == inputs
        self.column_indices = None if is_identity else np.array([position[name] for name in required_inputs])
        self.preparations = {index: by_name[name] for index, name in enumerate(required_inputs) if name in by_name}

    def columns(self, X: Any) -> Sequence[np.ndarray]:
        if isinstance(X, Matrix):
            return X
        if isinstance(X, PreparedReadings):
            return [X[name] for name in self.required_inputs]
        if self.text is not None:
            X = self.text.vectorize(X, self.inputs)
        elif hasattr(X, "iloc") and tuple(getattr(X, "columns", ())) == self.inputs and len(set(X.dtypes)) == 1:
            X = X.to_numpy() if isinstance(X.dtypes.iloc[0], np.dtype) and X.dtypes.iloc[0].kind in "biuf" else X
        if hasattr(X, "tocsr") and X.shape[-1] == len(self.required_inputs) != len(self.inputs):
            X = X.toarray()  # without the inputs that no sensor reads
        matrix = Matrix.from_readings(X, len(self.inputs), self.column_indices)
        columns = matrix or extract_input_columns(X, self.inputs, self.required_inputs)
        if self.preparations:
            columns = list(columns)
            for index, preparation in self.preparations.items():
                with add_error_context(f"input {preparation.name!r}"):
                    columns[index] = preparation.apply_to(columns[index])
        return columns
