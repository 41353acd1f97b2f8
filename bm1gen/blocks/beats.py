"""Sparse observations, which list only the codes that differ from each sensor's default."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

type BeatArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # starts, sensors and codes, for a compiled kernel


@dataclass(frozen=True, eq=False)
class Beats:
    """A CSR matrix of codes. Observation i has the beats `starts[i]:starts[i + 1]`.

    A sensor with no beat has its default code, `defaults[sensor]`. `numpy.asarray` returns the dense matrix.
    """

    starts: np.ndarray  # int64
    sensors: np.ndarray  # int32
    codes: np.ndarray  # int32
    defaults: np.ndarray

    @staticmethod
    def from_codes(codes: np.ndarray | Beats, default_codes: np.ndarray) -> Beats:
        if isinstance(codes, Beats) and np.array_equal(codes.defaults, default_codes):
            return codes
        dense = np.asarray(codes, dtype=np.int32)
        differs = dense != default_codes
        sensors = np.broadcast_to(np.arange(len(default_codes), dtype=np.int32), dense.shape)[differs]
        return Beats(_compute_starts(np.count_nonzero(differs, axis=1)), sensors, dense[differs], default_codes)

    @staticmethod
    def concatenate(parts: Sequence[Beats]) -> Beats:
        """Concatenate `parts`, which must have the same default codes."""
        columns = zip(*((part.lengths, part.sensors, part.codes) for part in parts), strict=True)
        lengths, sensors, codes = map(np.concatenate, columns)
        return Beats(_compute_starts(lengths), sensors, codes, parts[0].defaults)

    @property
    def arrays(self) -> BeatArrays:
        return self.starts, self.sensors, self.codes

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def rows(self) -> np.ndarray:
        """The observation index of each beat."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def pad_empty_rows(self) -> Beats:
        """Return a copy in which each empty observation has one beat, for a sensor index past the last."""
        empty = self.starts[:-1][self.lengths == 0]
        sensors, codes = np.insert(self.sensors, empty, len(self.defaults)), np.insert(self.codes, empty, 0)
        return Beats(_compute_starts(self.lengths.clip(min=1)), sensors, codes, self.defaults)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> Beats:
        offsets, lengths = self.starts[:-1][rows], self.starts[1:][rows] - self.starts[:-1][rows]
        starts = _compute_starts(lengths)
        if isinstance(rows, slice) and rows.step is None and len(offsets):
            indices = slice(offsets[0], offsets[0] + starts[-1])
        else:
            indices = np.arange(starts[-1]) + np.repeat(offsets - starts[:-1], lengths)
        return Beats(starts, self.sensors[indices], self.codes[indices], self.defaults)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        dense = np.tile(self.defaults.astype(dtype or np.int32), (len(self), 1))
        dense[self.rows, self.sensors] = self.codes
        return dense


def _compute_starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], lengths.cumsum()]).astype(np.int64)
