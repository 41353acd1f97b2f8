"""Exact posteriors for a long file, computed in batches of rows."""

import numpy as np

from bm1gen.model.model import Model, make_restart_mask
from bm1gen.model.readings import ReadingsLike, get_lengths


class ExactPosteriorStream:
    """Each call of `read` returns the exact log posteriors of the next `count` rows of `X`."""

    def __init__(self, model: Model, X: ReadingsLike) -> None:
        self.model = model
        self.columns = model.columns(X)
        self.position = 0
        self.restart = make_restart_mask(len(self.columns[0]), get_lengths(X))
        self._precomputed = model.predict_log_proba(X) if model.is_two_state_chain else None
        self._filter = model.create_exact_filter() if model.sequential and self._precomputed is None else None

    def read(self, count: int) -> np.ndarray:
        model = self.model
        rows = slice(self.position, self.position + count)
        self.position += count
        if self._precomputed is not None:
            return self._precomputed[rows]
        readings = model.get_readings_by_input(self.columns, rows)
        if self._filter is None:
            return model.predict_log_proba(readings)
        joint = model.log_likelihood([column[rows] for column in self.columns])
        return self._filter.run_forward(joint, self.restart[rows], readings)
