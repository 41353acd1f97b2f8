"""Two intrinsics that Numba does not generate itself, each with a pure Python fallback."""

from typing import Any

import numpy as np

from bm1gen.jit import register_compile_hook

STRIDE = 16  # words in a vector


def popcount(word: int | np.integer) -> int:
    return int(word).bit_count()


def and_into(target: np.ndarray, target_vector: int, source: np.ndarray, source_vector: int) -> None:
    """AND one vector of `source` into one of `target`. Both arrays are contiguous and indexed in vectors."""
    target.reshape(-1, STRIDE)[target_vector] &= source.reshape(-1, STRIDE)[source_vector]


@register_compile_hook
def _register_intrinsics() -> None:
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, type_callable

    type_callable(popcount)(lambda _: lambda word: types.int64)
    lower_builtin(popcount, types.uint64)(lambda context, builder, signature, args: builder.ctpop(args[0]))
    type_callable(and_into)(lambda _: lambda target, target_vector, source, source_vector: types.void)

    # A loop is not vectorized, and runs at under half the speed, because the compiler cannot rule out aliasing.
    @lower_builtin(and_into, types.Array, types.int64, types.Array, types.int64)
    def emit_and_into(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(64), STRIDE)

        def get_pointer(argument: int) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, args[argument])
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [args[argument + 1]])

        target_pointer, source_pointer = get_pointer(0), get_pointer(2)
        result = builder.and_(builder.load(target_pointer, align=8), builder.load(source_pointer, align=8))
        builder.store(result, target_pointer, align=8)
        return context.get_dummy_value()
