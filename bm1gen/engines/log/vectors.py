"""SIMD summation of table rows. This module loads Numba, so it is imported only for large batches."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from bm1gen.engines.log.kernels import SIMD_LANES


@intrinsic
def _sum_rows(_: Any, total: Any, table: Any, rows: Any) -> Any:
    """Compute `total[:] = table[rows].sum(axis=0)` in registers, for int32 rows of length `SIMD_LANES`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        total, table, rows = (
            context.make_array(array_type)(context, builder, array)
            for array_type, array in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(ir.IntType(32), SIMD_LANES)
        accumulator = cgutils.alloca_once_value(builder, vector(None))
        vectors = builder.bitcast(table.data, vector.as_pointer())
        with cgutils.for_range(builder, rows.nitems) as loop:
            row = builder.load(builder.gep(rows.data, [loop.index]))
            addend = builder.load(builder.gep(vectors, [row]), align=4)
            builder.store(builder.add(builder.load(accumulator), addend), accumulator)
        builder.store(builder.load(accumulator), builder.bitcast(total.data, vector.as_pointer()), align=4)

    return numba.void(total, table, rows), generate_code


@numba.njit(cache=True, nogil=True)
def add_rows(scores: np.ndarray, codes: np.ndarray, extents: np.ndarray, table: np.ndarray) -> None:
    """Like `add_tabulated`, without impossible costs. `table` has `SIMD_LANES` columns, and `scores` at most as many.

    `extents` has each sensor's first row and code count.
    """
    starts, counts = extents[:, 0].copy(), extents[:, 1].astype(np.uint32)
    total, rows = np.empty(SIMD_LANES, np.int32), np.empty(len(starts), np.int32)
    for observation in range(len(codes)):
        for sensor in range(len(rows)):
            rows[sensor] = starts[sensor] + min(np.uint32(codes[observation, sensor]), counts[sensor])
        _sum_rows(total, table, rows)  # pyright: ignore[reportCallIssue]
        for hypothesis in range(scores.shape[1]):
            scores[observation, hypothesis] += total[hypothesis]
