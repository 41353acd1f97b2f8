"""Lazy Numba compilation: a loop is interpreted until its work justifies the 0.5 s that Numba takes to load."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import cast

import numpy as np

_MAX_INTERPRETED_ITERATIONS = 30_000  # summed over all kernels in the process
_iteration_count = 0
_pending_hooks: list[Callable[[], object]] = []


def force_compilation(*_: object) -> int:
    """Return an iteration count that compiles the kernel at once, for one that must never be interpreted."""
    return _MAX_INTERPRETED_ITERATIONS


def kernel[F: Callable[..., object]](
    count_iterations: Callable[..., int] = lambda first, *_: len(first),
) -> Callable[[F], F]:
    """Return a decorator that compiles a function lazily. It must give the same result compiled and interpreted.

    `count_iterations` takes the function's arguments and returns how often its loop body runs.
    """

    def decorate(function: F) -> F:
        compiled: list[Callable[..., object]] = []

        @wraps(function)
        def call(*arguments: object) -> object:
            global _iteration_count
            if not compiled:
                _iteration_count += count_iterations(*arguments)
                if _iteration_count < _MAX_INTERPRETED_ITERATIONS and "numba" not in sys.modules:
                    with np.errstate(all="ignore"):
                        return function(*arguments)
                compiled.append(_compile_function(function))
            return compiled[0](*arguments)

        return cast(F, call)

    return decorate


def register_helper[F: Callable[..., object]](function: F) -> F:
    """Make `function` callable from compiled kernels, and return it unchanged."""

    def register() -> None:
        from numba.extending import register_jitable

        register_jitable(inline="always", error_model="numpy")(function)

    register_compile_hook(register)
    return function


def register_compile_hook(hook: Callable[[], object]) -> None:
    _pending_hooks.append(hook)


def _compile_function(function: Callable[..., object]) -> Callable[..., object]:
    from numba import njit

    while _pending_hooks:
        _pending_hooks.pop()()
    return njit(cache=True, nogil=True, error_model="numpy")(function)
