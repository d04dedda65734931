"""What is kept between calls, so that a call for one user does no work as long as the catalogue."""

import inspect
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, cast

import numpy as np

from alsolike.kernels.jit import Array, Function, zeros_for_random_access

Scratch = Annotated[Any, "scratch"]
"""A parameter for which the caller gives a length. The kernel gets that many zeros, and must leave them zero."""

_idle_scratch: list[Array] = []
"""One array for each call that has run at the same time as others. `pop` and `append` are atomic."""


def with_scratch(dtype: type[np.int32 | np.float32]) -> Callable[[Function], Function]:
    """Lends a kernel its `Scratch`. The result can be called only from Python."""

    def decorate(compiled: Any) -> Any:
        parameters = inspect.signature(compiled.py_func).parameters.values()
        position = [parameter.annotation for parameter in parameters].index(Scratch)

        @wraps(compiled.py_func)
        def call(*arguments: Any) -> Any:
            length = arguments[position]
            zeros = _borrow(length)
            result = compiled(*arguments[:position], zeros[:length].view(dtype), *arguments[position + 1 :])
            _idle_scratch.append(zeros)  # not after an exception, which may have left it dirty
            return result

        return call

    return decorate


def _borrow(length: int) -> Array:
    try:
        if len(zeros := _idle_scratch.pop()) >= length:
            return zeros
    except IndexError:
        pass
    return zeros_for_random_access(length, np.int32)


def once_per_array(function: Function) -> Function:
    """Caches function(array, *hashable) for as long as that array lives. Neither it nor the result may be changed."""
    results: dict[tuple[Any, ...], Any] = {}

    @wraps(function)
    def cached(array: Array, *others: Any) -> Any:
        if (key := (id(array), *others)) not in results:
            weakref.finalize(array, results.pop, key, None)
            results[key] = function(array, *others)
        return results[key]

    return cast(Function, cached)


@once_per_array
def largest(values: Array) -> Any:
    """The maximum, or 0 if that is more."""
    return values.max(initial=0)
