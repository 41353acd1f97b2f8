"""Conversion of arrays, frames, mappings and lists of readings to one array for each input."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from bm1gen.errors import InputError, format_list


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> object: ...


type ReadingsLike = ArrayLike | Mapping[str, object] | Sequence[object] | SparseMatrix  # a data frame is array-like


class Recording(dict[str, np.ndarray]):
    """Readings by name, with optional sequence `lengths`, and `truth`: each row's true position or state."""

    def __init__(
        self, columns: Mapping[str, np.ndarray], lengths: Sequence[int] | None, truth: np.ndarray | None = None
    ) -> None:
        super().__init__(columns)
        self.lengths, self.truth = lengths, truth


def get_lengths(X: ReadingsLike | None, lengths: Sequence[int] | None = None) -> Sequence[int] | None:
    return X.lengths if lengths is None and isinstance(X, Recording) else lengths


def compute_sequence_lengths(restart: np.ndarray) -> list[int]:
    """Return the sequence lengths for the mask `restart`. The first step always starts a sequence."""
    return np.diff(np.flatnonzero(restart[1:]) + 1, prepend=0, append=len(restart)).tolist()


def extract_input_columns(X: Any, inputs: Sequence[str], required_inputs: Sequence[str]) -> list[np.ndarray]:
    """Return the columns `required_inputs` of `X`: by name if it has names, otherwise in the order of `inputs`."""
    X = _with_named_columns(X, inputs, required_inputs)
    if isinstance(X, Mapping) or hasattr(X, "columns"):
        names = list(X.keys() if isinstance(X, Mapping) else X.columns)
        name_by_string = {str(name): name for name in names}
        missing = [name for name in dict.fromkeys(required_inputs) if name not in name_by_string]
        if not missing:
            columns = [_to_array(X[name_by_string[name]]) for name in required_inputs]
            if any(column.shape != (len(columns[0]),) for column in columns):
                raise InputError("the readings need one column of each name, all of one length")
            return columns
        if isinstance(X, Mapping) or any(isinstance(name, str) for name in names):
            raise InputError(f"the readings have no column {format_list(missing)}; they have {format_list(names)}")
    table = _to_array(X)
    required_names = set(required_inputs)
    if table.shape[-1] == len(required_names) and (table.ndim == 2 or len(required_names) > 1):
        inputs = [name for name in inputs if name in required_names]  # `X` omits the inputs that no sensor reads
    if table.ndim == 1:
        table = table.reshape(-1, len(inputs)) if len(inputs) == 1 or not table.size else table[None]
    if table.ndim != 2 or table.shape[1] != len(inputs):
        raise InputError(
            f"expected rows of {len(inputs)} readings ({format_list(inputs)}), not an array of shape {table.shape}"
        )
    position = {name: index for index, name in enumerate(inputs)}
    return [table[:, position[name]] for name in required_inputs]


def _with_named_columns(X: Any, inputs: Sequence[str], required_inputs: Sequence[str]) -> Any:
    """Convert a Series, a list of Series or a record array to a frame or a mapping. Return any other `X` as it is."""
    if fields := getattr(getattr(X, "dtype", None), "names", None):
        return {name: X[name] for name in fields}
    if _is_named_row(X, inputs, required_inputs):
        return X.to_frame().T
    if isinstance(X, list | tuple) and X and all(_is_named_row(row, inputs, required_inputs) for row in X):
        import pandas as pd

        return pd.DataFrame(list(X))
    return X


def _is_named_row(X: Any, inputs: Sequence[str], required_inputs: Sequence[str]) -> bool:
    """Return whether `X` is a Series that holds one row, as opposed to the readings of a model's only input."""
    if not hasattr(X, "to_frame") or not hasattr(X, "index"):
        return False
    if len(set(required_inputs)) == 1:
        return X.index.inferred_type in ("string", "mixed", "mixed-integer") and required_inputs[0] in X.index
    if set(required_inputs) <= set(map(str, X.index)):
        return True
    has_default_names = all(re.fullmatch(r"x\d+", name) for name in inputs)
    return any(name in inputs or (isinstance(name, str) and not has_default_names) for name in X.index)


def _stack_rows(rows: Any) -> Any:
    """Stack a list of arrays of equal dtype and shape, preserving their dtype and masks."""
    if isinstance(rows, list | tuple) and all(isinstance(row, np.ndarray) for row in rows):
        if len({(row.dtype, row.shape) for row in rows}) == 1:
            return (np.ma.stack if any(map(np.ma.is_masked, rows)) else np.stack)(rows)
    return rows


def _to_array(values: Any) -> np.ndarray:
    values = _stack_rows(values)
    if np.ma.is_masked(values):
        missing_value = np.array(np.nan, values.dtype) if values.dtype.kind == "f" else np.array(None)
        return np.atleast_1d(np.where(values.mask, missing_value, values.data))
    if hasattr(values, "toarray"):  # SciPy's sparse matrices
        return values.toarray()
    array = np.atleast_1d(np.asarray(values, dtype=None if hasattr(values, "__array__") else object))
    if array.dtype == object and hasattr(values, "isna"):  # pandas.NA does not convert to float
        return np.where(values.isna(), np.array(None), array)
    return array
