"""Readings stored as one dense or sparse matrix, so that thousands of sensors need no Python loop."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np

from bm1gen.errors import InputError

type RowIndex = slice | np.ndarray


class Matrix(Sequence[np.ndarray]):
    """One column for each sensor. `values` is a numeric array, or a SciPy CSR array with no duplicate entries."""

    def __init__(self, values: Any) -> None:
        self.values, self.is_sparse = values, not isinstance(values, np.ndarray)

    @staticmethod
    def from_readings(X: Any, width: int, column_indices: np.ndarray | None) -> Matrix | None:
        """Return the columns at `column_indices` (default: all); None unless `X` is a numeric matrix `width` wide."""
        if hasattr(X, "tocsr"):
            from scipy import sparse

            if X.ndim != 2 or X.shape[1] != width:
                raise InputError(f"expected rows of {width} readings, not a sparse matrix of shape {X.shape}")
            if not (X := X.tocsr()).has_canonical_format:
                X = X.tocoo().tocsr()  # a copy, in which duplicate entries are summed
            return Matrix(sparse.csr_array(X if column_indices is None else X[:, column_indices]))
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == width and X.dtype.kind in "biuf"
        return Matrix(X if column_indices is None else X.take(column_indices, axis=1)) if is_matrix else None

    @cached_property
    def csc_array(self) -> Any:
        return self.values.tocsc()

    def compute_sparse_extrema(self) -> np.ndarray:
        """Return each column's minimum and maximum, shape (2, columns), without densifying a sparse matrix."""
        return np.vstack([self.csc_array.min(axis=0).toarray(), self.csc_array.max(axis=0).toarray()])

    def select_rows(self, rows: RowIndex) -> Matrix:
        return Matrix(self.values[rows])

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, index: Any) -> Any:
        if not self.is_sparse:
            return self.values.T[index]
        csc_array = self.csc_array
        index = range(len(self))[index]
        entries = slice(*csc_array.indptr[index : index + 2])
        column = np.zeros(csc_array.shape[0], csc_array.dtype)
        column[csc_array.indices[entries]] = csc_array.data[entries]
        return column


def is_sparse(columns: Sequence[np.ndarray]) -> TypeGuard[Matrix]:
    return isinstance(columns, Matrix) and columns.is_sparse


def count_rows(columns: Sequence[np.ndarray]) -> int:
    return columns.values.shape[0] if isinstance(columns, Matrix) else len(columns[0])


def select_rows(columns: Sequence[np.ndarray], rows: RowIndex) -> Sequence[np.ndarray]:
    return columns.select_rows(rows) if isinstance(columns, Matrix) else [column[rows] for column in columns]
