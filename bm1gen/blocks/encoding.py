"""Quantization of readings in physical units to a core's input codes."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bm1gen.blocks.beats import Beats
from bm1gen.errors import InputError, add_error_context
from bm1gen.jit import force_compilation, kernel, register_helper
from bm1gen.model.matrix import Matrix, count_rows
from bm1gen.model.scales import Levels, Scale

_BLOCK_READINGS, _MIN_BLOCK_ROWS = 100_000, 8000
_COMPILED_READINGS, _COMPILED_SENSORS = 1 << 17, 256  # below both, importing Numba costs more than it saves


class Encoder:
    """Each scale's `encode` defines the codes. Large inputs on uniform levels use an equivalent compiled kernel."""

    def __init__(self, scales: Sequence[Scale]) -> None:
        self.scales = scales

    def __call__(self, columns: Sequence[np.ndarray], names: Sequence[str]) -> tuple[Any, np.ndarray]:
        """Return the codes (`Beats` for sparse input) and a mask of the rows with an out-of-range reading."""
        if isinstance(columns, Matrix) and columns.is_sparse and not self._zero_row[1]:
            return self._encode_sparse(columns, names)
        if len(columns) >= _COMPILED_SENSORS or count_rows(columns) * len(columns) >= _COMPILED_READINGS:
            if self._levels is not None and (values := _to_float_matrix(columns)) is not None:
                codes, clipped = np.empty(values.shape, dtype=np.int32), np.empty(len(values), dtype=bool)
                _encode_rows(values, self._levels, codes, clipped)
                if not np.isinf(values[clipped]).any():
                    return codes, clipped
        return self._encode_by_sensor(columns, names)

    @cached_property
    def _levels(self) -> tuple[np.ndarray, ...] | None:
        """The kernel's parameters, or None unless all steps are powers of two, whose inverses are exact."""
        rows = [
            (scale.first, 1 / scale.step, scale.step, scale.count, getattr(scale, "exact", 0), scale.required)
            for scale in self.scales
            if isinstance(scale, Levels) and not scale.wrap and math.frexp(1 / scale.step)[0] == 0.5
        ]
        return tuple(np.array(rows, dtype=np.float64).T.copy()) if len(rows) == len(self.scales) else None

    @cached_property
    def _zero_row(self) -> tuple[np.ndarray, bool]:
        """The codes of an all-zero row, and whether it is out of range."""
        if self._levels is None:
            codes, clipped = self._encode_by_sensor(Matrix(np.zeros((1, len(self.scales)))), [""] * len(self.scales))
        else:
            codes, clipped = np.empty((1, len(self.scales)), dtype=np.int32), np.empty(1, dtype=bool)
            _encode_rows(np.zeros(codes.shape), self._levels, codes, clipped)
        return codes[0], bool(clipped[0])

    def _encode_sparse(self, columns: Matrix, names: Sequence[str]) -> tuple[Beats, np.ndarray]:
        values = columns.values
        starts, sensors = values.indptr.astype(np.int64), values.indices.astype(np.int32, copy=False)
        codes, out_of_range = np.empty(len(sensors), dtype=np.int32), np.empty(len(sensors), dtype=bool)
        if self._levels is not None:
            self._encode_nonzeros(values.data, sensors, codes, out_of_range)
        elif not np.isinf(values.data).any():
            order = np.argsort(sensors, kind="stable")
            unique_sensors, offsets = np.unique(sensors[order], return_index=True)
            for sensor, entries in zip(unique_sensors, np.split(order, offsets[1:]), strict=False):
                codes[entries], out_of_range[entries] = self.scales[sensor].encode(values.data[entries])
        else:
            out_of_range[:] = True
        if np.isinf(values.data[flagged := np.flatnonzero(out_of_range)]).any():
            return self._encode_by_sensor(columns, names)  # raises an error that names the input and row
        clipped = np.zeros(len(starts) - 1, dtype=bool)
        clipped[starts.searchsorted(flagged, "right") - 1] = True
        return Beats(starts, sensors, codes, self._zero_row[0]), clipped

    def _encode_nonzeros(
        self, values: np.ndarray, sensors: np.ndarray, codes: np.ndarray, out_of_range: np.ndarray
    ) -> None:
        """Fill `codes` and `out_of_range`. If scales differ only in length, try their common levels first."""
        values, (rows, shared) = values.astype(np.float64, copy=False), self._level_rows
        if shared is None:
            _encode_entries(values, sensors, rows, codes, out_of_range)
        elif _encode_shared(values, shared, codes, out_of_range):
            remaining = np.flatnonzero(out_of_range)
            outputs = codes[remaining], out_of_range[remaining]
            _encode_entries(values[remaining], sensors[remaining], rows, *outputs)
            codes[remaining], out_of_range[remaining] = outputs

    @cached_property
    def _level_rows(self) -> tuple[np.ndarray, Any]:
        rows = np.column_stack(self._levels or ())
        is_uniform = not np.ptp(rows[:, :3], axis=0).any()
        return rows, (*rows[0, :3], rows[:, 3].min(), rows[:, 4].max()) if is_uniform else None

    def _encode_by_sensor(self, columns: Sequence[np.ndarray], names: Sequence[str]) -> tuple[Any, np.ndarray]:
        clipped = np.zeros(count_rows(columns), dtype=bool)
        codes = np.empty((len(clipped), len(self.scales)), dtype=np.int32)
        # The columns are often views of one row-major array, so a block of rows stays cached across all of them.
        block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_READINGS // len(columns))
        for start in range(0, len(clipped), block_rows):
            rows = slice(start, start + block_rows)
            block = np.empty(codes[rows].shape[::-1], dtype=np.int32)
            for index, (scale, column, name) in enumerate(zip(self.scales, columns, names, strict=True)):
                try:
                    block[index], out_of_range = scale.encode(column[rows])
                except InputError:
                    with add_error_context(f"input {name!r}"):
                        scale.encode(column)  # raises again, with the absolute row index
                    raise
                clipped[rows] |= out_of_range
            codes[rows] = block.T
        return codes, clipped


def _to_float_matrix(columns: Sequence[np.ndarray]) -> np.ndarray | None:
    if isinstance(columns, Matrix):
        return np.ascontiguousarray(columns.values.toarray() if columns.is_sparse else columns.values, np.float64)
    return np.stack(columns, axis=1, dtype=np.float64) if all(c.dtype.kind in "biuf" for c in columns) else None


@register_helper
def _encode_level(
    x: Any, first: Any, inverse: Any, step: Any, count: Any, exact: Any, required: Any
) -> tuple[Any, Any]:
    """A branch-free `ExactLevels.encode`, so that it vectorizes."""
    nearest = np.floor((x - first) * inverse + 0.5)
    clamped = nearest if nearest > 0 else 0.0
    clamped = clamped if clamped < count - 1 else count - 1
    present = x == x
    rounded = (clamped < exact) & (x != first + step * clamped)
    return np.int32(clamped if present else count), ((clamped != nearest) | rounded) if present else required != 0


@kernel(force_compilation)
def _encode_rows(values: np.ndarray, levels: tuple[np.ndarray, ...], codes: np.ndarray, clipped: np.ndarray) -> None:
    first, inverse, step, count, exact, required = levels
    for row in range(len(values)):
        out_of_range = 0
        for sensor in range(values.shape[1]):
            code, is_out_of_range = _encode_level(
                values[row, sensor],
                first[sensor],
                inverse[sensor],
                step[sensor],
                count[sensor],
                exact[sensor],
                required[sensor],
            )
            codes[row, sensor] = code
            out_of_range += is_out_of_range
        clipped[row] = out_of_range > 0


@kernel(force_compilation)
def _encode_shared(values: np.ndarray, levels: tuple[float, ...], codes: np.ndarray, out_of_range: np.ndarray) -> int:
    """Encode `values` on common `levels`, and return how many are out of range or missing."""
    (first, inverse, step, count, exact), out_of_range_count = levels, 0
    for entry in range(len(values)):
        code, is_out_of_range = _encode_level(values[entry], first, inverse, step, count, exact, 1.0)
        codes[entry], out_of_range[entry] = code, is_out_of_range
        out_of_range_count += is_out_of_range
    return out_of_range_count


@kernel(force_compilation)
def _encode_entries(
    values: np.ndarray, sensors: np.ndarray, levels: np.ndarray, codes: np.ndarray, out_of_range: np.ndarray
) -> None:
    for entry in range(len(values)):
        sensor = np.uint32(sensors[entry])
        codes[entry], out_of_range[entry] = _encode_level(
            values[entry],
            levels[sensor, 0],
            levels[sensor, 1],
            levels[sensor, 2],
            levels[sensor, 3],
            levels[sensor, 4],
            levels[sensor, 5],
        )
