"""Summation of linear terms that have too many codes to tabulate, for dense and sparse observations."""

import numpy as np

from bm1gen.blocks.beats import Beats
from bm1gen.evidence.linear import LinearTerm
from bm1gen.jit import force_compilation, kernel

_MAX_OPERAND_WIDTH = 31  # of a code and of a slope, so that one SIMD instruction multiplies several pairs
_COUNT, _ORIGIN, _INVERSION_MASK, _ROUNDING_BIAS, _SHIFT, _MAX_COST = range(6)  # indices of a term's scalars


class LinearTermAccumulator:
    """Has an entry for every sensor, so that codes are read sequentially. Entries for other terms add 0."""

    def __init__(self, terms: dict[int, LinearTerm], sensor_count: int, hypothesis_count: int) -> None:
        self.sensors = np.array(list(terms))
        slopes = np.zeros((sensor_count, hypothesis_count), dtype=np.int32)
        scalars = np.zeros((sensor_count, 6), dtype=np.int64)
        slopes[self.sensors] = [term.slope for term in terms.values()]
        scalars[self.sensors] = [
            (term.count, term.origin, term.inversion_mask, 1 << term.shift >> 1, term.shift, term.max_cost)
            for term in terms.values()
        ]
        self._origins = scalars[self.sensors, _ORIGIN]
        self._sensor_major = slopes, scalars
        self._transposed = slopes.T.copy(), scalars.T.copy()

    @staticmethod
    def supports_term(term: LinearTerm) -> bool:
        return not term.excludes and max(term.count, term.inversion_mask).bit_length() <= _MAX_OPERAND_WIDTH

    def add_costs(self, sums: np.ndarray, codes: np.ndarray | Beats) -> None:
        if isinstance(codes, Beats) and np.array_equal(codes.defaults[self.sensors], self._origins):
            _add_sparse(sums, codes.arrays, *self._sensor_major)
        else:
            _add_dense(sums, np.ascontiguousarray(codes, dtype=np.int32), *self._transposed)


@kernel(force_compilation)
def _add_dense(sums: np.ndarray, codes: np.ndarray, slopes: np.ndarray, scalars: np.ndarray) -> None:
    """Add every sensor's `LinearTerm` costs to `sums`. `slopes` and `scalars` have one column per sensor."""
    count, origin, inversion_mask = scalars[_COUNT], scalars[_ORIGIN], scalars[_INVERSION_MASK]
    bias, shift, max_cost = scalars[_ROUNDING_BIAS], scalars[_SHIFT], scalars[_MAX_COST]
    distance, mask = np.empty(len(count), np.int32), np.empty(len(count), np.int32)
    for observation in range(len(codes)):
        for sensor in range(len(count)):
            code = codes[observation, sensor]
            distance[sensor] = abs(np.int32(code - origin[sensor])) * (code < count[sensor])
            mask[sensor] = inversion_mask[sensor] * (code < origin[sensor])
        for hypothesis in range(len(slopes)):
            total = 0
            for sensor in range(len(count)):
                product = np.int64(distance[sensor]) * np.int32(slopes[hypothesis, sensor] ^ mask[sensor])
                total += min((product + bias[sensor]) >> (shift[sensor] & 63), max_cost[sensor])
            sums[observation, hypothesis] += total


@kernel(force_compilation)
def _add_sparse(sums: np.ndarray, beats: tuple[np.ndarray, ...], slopes: np.ndarray, scalars: np.ndarray) -> None:
    """Like `_add_dense`, with one row per sensor in both arrays. A sensor with no beat is at its origin."""
    starts, sensors, codes = beats
    for observation in range(len(sums)):
        for beat in range(np.uint64(starts[observation]), np.uint64(starts[observation + 1])):
            sensor, code = np.uint32(sensors[beat]), codes[beat]
            distance = abs(code - scalars[sensor, _ORIGIN]) * (code < scalars[sensor, _COUNT])
            mask = scalars[sensor, _INVERSION_MASK] * (code < scalars[sensor, _ORIGIN])
            for hypothesis in range(sums.shape[1]):
                product = distance * (slopes[sensor, hypothesis] ^ mask) + scalars[sensor, _ROUNDING_BIAS]
                cost = product >> (scalars[sensor, _SHIFT] & 63)
                sums[observation, hypothesis] += min(cost, scalars[sensor, _MAX_COST])
