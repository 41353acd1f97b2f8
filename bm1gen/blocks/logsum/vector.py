"""A 16-lane log-sum for compiled simulators. Numba does not vectorize the table gather by itself."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from bm1gen.blocks.logsum.spec import compute_log_sum

WIDTH = 16


def add_vector(
    sums: np.ndarray,
    sum_offset: int,
    parts: np.ndarray,
    start: int,
    cost: int,
    max_cost: int,
    table: np.ndarray,
    shift: int,
) -> None:
    """Add `cost` to `WIDTH` parts, clamp to `max_cost`, and log-sum them into `sums`. Arrays are flat int32."""
    added = np.minimum(parts[start : start + WIDTH] + cost, max_cost)
    sums[sum_offset : sum_offset + WIDTH] = compute_log_sum(sums[sum_offset : sum_offset + WIDTH], added, table, shift)


@type_callable(add_vector)
def _type_add_vector(context: object) -> Callable[..., object]:
    return lambda sums, sum_offset, parts, start, cost, max_cost, table, shift: types.void


@lower_builtin(add_vector, *[types.Array, types.Integer] * 2, types.Integer, types.Integer, types.Array, types.Integer)
def _emit_add_vector(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    word = ir.IntType(32)
    vector = ir.VectorType(word, WIDTH)

    def get_array(argument: int) -> Any:
        return context.make_array(signature.args[argument])(context, builder, args[argument])

    def get_pointer(argument: int) -> Any:
        index = context.cast(builder, args[argument + 1], signature.args[argument + 1], types.int64)
        return builder.bitcast(builder.gep(get_array(argument).data, [index]), vector.as_pointer())

    def make_splat(value: Any) -> Any:
        single = builder.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, word(0))
        return builder.shuffle_vector(single, single, vector(None))

    def make_argument_splat(argument: int) -> Any:
        return make_splat(context.cast(builder, args[argument], signature.args[argument], types.int32))

    def select_min(left: Any, right: Any) -> Any:
        return builder.select(builder.icmp_signed("<", left, right), left, right)

    destination, table = get_pointer(0), get_array(6)
    a = builder.load(destination, align=4)
    b = select_min(builder.add(builder.load(get_pointer(2), align=4), make_argument_splat(4)), make_argument_splat(5))
    difference = builder.sub(a, b)
    magnitude = builder.xor(difference, builder.ashr(difference, make_splat(word(31))))
    index = builder.lshr(magnitude, make_argument_splat(7))
    index = select_min(index, make_splat(builder.sub(builder.trunc(table.nitems, word), word(1))))
    wide = ir.IntType(64)  # llvmlite's `gep` takes no vector of indices
    offsets = builder.mul(builder.zext(index, ir.VectorType(wide, WIDTH)), make_splat(wide(4)))
    addresses = builder.add(make_splat(builder.ptrtoint(table.data, wide)), offsets)
    pointers = builder.inttoptr(addresses, ir.VectorType(table.data.type, WIDTH))
    mask = ir.VectorType(ir.IntType(1), WIDTH)([1] * WIDTH)
    gather_type = ir.FunctionType(vector, [pointers.type, word, mask.type, vector])
    intrinsic_name = f"llvm.masked.gather.v{WIDTH}i32.v{WIDTH}p0i32"
    gather = cgutils.get_or_insert_function(builder.module, gather_type, intrinsic_name)
    corrections = builder.call(gather, [pointers, word(4), mask, vector(None)])
    builder.store(builder.sub(select_min(a, b), corrections), destination, align=4)
    return context.get_dummy_value()
