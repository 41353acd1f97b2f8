"""Vectorized simulation of the log engine's scores."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bm1gen.blocks.beats import Beats
from bm1gen.engines.log.kernels import SIMD_LANES, add_deltas, add_tabulated
from bm1gen.engines.log.linear_terms import LinearTermAccumulator
from bm1gen.engines.log.spec import LogSpec
from bm1gen.evidence.linear import LinearTerm
from bm1gen.evidence.term import IMPOSSIBLE, Term

_MAX_TABLE_ENTRIES = 1 << 23  # over all terms; a term that exceeds an equal fraction is evaluated on each call
_CHUNK_ENTRIES = 1 << 15  # scores that stay in the cache while every term is added to them
_MIN_JIT_ADDITIONS = 1 << 22  # below this, loading Numba takes longer than NumPy does
_MAX_TABULATED_CODES, _MIN_LINEAR_TERMS = 256, 16  # products are computed where tables would overflow the cache


class ScoreAccumulator:
    """Sums a spec's terms. Small terms are tabulated, whether the hardware stores or computes them."""

    def __init__(self, spec: LogSpec) -> None:
        self.impossible_sum, self.excludes = spec.impossible_sum, spec.excludes
        self._delta_cache: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        dtype = np.int32 if spec.sum_width < 31 else np.int64
        terms = [(sensor, term) for sensor, term in spec.summation.addends if sensor is not None]
        large_linear = {s: t for s, t in terms if isinstance(t, LinearTerm) and t.count > _MAX_TABULATED_CODES}
        linear = {sensor: term for sensor, term in large_linear.items() if LinearTermAccumulator.supports_term(term)}
        self.linear_terms = None
        if len(linear) >= _MIN_LINEAR_TERMS and not spec.excludes:
            self.linear_terms = LinearTermAccumulator(linear, len(spec.terms), spec.hypothesis_count)
            terms = [(sensor, term) for sensor, term in terms if sensor not in linear]
        max_codes = _MAX_TABLE_ENTRIES // (spec.hypothesis_count * max(1, len(terms)))
        tabulated = [(sensor, term) for sensor, term in terms if term.count < max_codes]
        self.large_terms = [(sensor, term) for sensor, term in terms if term.count >= max_codes]
        self.sensors = np.array([sensor for sensor, _ in tabulated], dtype=np.int64)
        self.counts = np.array([term.count for _, term in tabulated], dtype=np.int64)
        self.starts = np.cumsum(self.counts + 1) - (self.counts + 1)
        self.table = np.empty((int((self.counts + 1).sum()), spec.hypothesis_count), dtype=dtype)
        for start, (_, term) in zip(self.starts, tabulated, strict=True):
            costs = term.compute_costs(np.arange(term.count + 1))
            self.table[start : start + len(costs)] = np.minimum(costs, self.impossible_sum)
        # Each sensor's first row and code count. A sensor that is not tabulated reads a row of zeros past the table.
        self.extents = np.tile(np.array([len(self.table), 0], dtype=np.int32), (len(spec.terms), 1))
        self.extents[self.sensors] = np.column_stack([self.starts, self.counts])
        self.prior = np.minimum(spec.prior.compute_costs(np.zeros(1, dtype=np.int64)), self.impossible_sum).astype(
            dtype
        )

    def sum_costs(self, codes: np.ndarray | Beats) -> np.ndarray:
        """Return the sum of the prior and every term for `codes`, of shape (observations, hypotheses)."""
        if isinstance(codes, Beats) and not (self.excludes or self.large_terms):
            scores = self._sum_sparse(codes)
        else:
            scores = self._sum_dense(np.ascontiguousarray(codes, dtype=np.int32))
        if self.linear_terms is not None:
            self.linear_terms.add_costs(scores, codes)
        return scores

    def _sum_dense(self, codes: np.ndarray) -> np.ndarray:
        scores = np.repeat(self.prior, len(codes), axis=0)
        impossible_sum = scores.dtype.type(self.impossible_sum)
        uses_jit = scores.size * len(self.sensors) >= _MIN_JIT_ADDITIONS
        if uses_jit and not self.excludes and scores.dtype == np.int32 and scores.shape[1] <= SIMD_LANES:
            from bm1gen.engines.log.vectors import add_rows

            add_rows(scores, codes, self.extents, self._aligned_table)
        elif uses_jit:
            add_tabulated(scores, codes, self.sensors, self.counts, self.starts, self.table, impossible_sum)
        else:
            for sensor, count, start in zip(self.sensors, self.counts, self.starts, strict=True):
                scores += self.table.take(start + np.minimum(codes[:, sensor], count), axis=0)
                np.minimum(scores, impossible_sum, out=scores)
        chunk_size = max(1, _CHUNK_ENTRIES // scores.shape[1])
        for start in range(0, len(codes) if self.large_terms else 0, chunk_size):
            rows = slice(start, start + chunk_size)
            scores[rows] = np.minimum(_add_terms(scores[rows], codes[rows], self.large_terms), self.impossible_sum)
        return scores

    def _sum_sparse(self, beats: Beats) -> np.ndarray:
        """Return the scores of the default codes, plus the delta of each beat."""
        if self._delta_cache is None or not np.array_equal(self._delta_cache[0], beats.defaults):
            defaults = self.table[self.starts + np.minimum(beats.defaults[self.sensors], self.counts)]
            deltas = np.vstack([self.table - defaults.repeat(self.counts + 1, axis=0), np.zeros_like(self.prior)])
            self._delta_cache = beats.defaults, self.prior + defaults.sum(axis=0, dtype=defaults.dtype), deltas.T.copy()
        _, default_scores, deltas = self._delta_cache
        scores = np.tile(default_scores, (len(beats), 1))
        add_deltas(scores, beats.arrays, self.extents, deltas)
        return scores

    @cached_property
    def _aligned_table(self) -> np.ndarray:
        """`table`, padded so that each row occupies exactly one cache line."""
        row_count = len(self.table) + 1
        buffer = np.zeros((row_count + 1) * SIMD_LANES, dtype=np.int32)
        offset = -buffer.ctypes.data // buffer.itemsize % SIMD_LANES
        table = buffer[offset : offset + row_count * SIMD_LANES].reshape(-1, SIMD_LANES)
        table[:-1, : self.table.shape[1]] = self.table
        return table


def _add_terms(scores: np.ndarray, codes: np.ndarray, terms: Sequence[tuple[int, Term]]) -> np.ndarray:
    total = scores.astype(np.int64)
    for sensor, term in terms:
        if term.excludes:
            np.minimum(total + term.compute_costs(codes[:, sensor]), IMPOSSIBLE, out=total)
        else:
            term.add_costs(total, codes[:, sensor])
    return total
