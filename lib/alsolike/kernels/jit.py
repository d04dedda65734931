"""How kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from alsolike.folders import cache_folder

Array = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_HUGE_PAGE = 2 << 20


def kernel(function: Function) -> Function:
    return _compile(function)


def simd_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered into vector lanes. The order is fixed for one kind of CPU."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _cache_folder()
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # No folder is writable, so each process compiles for itself.
    finally:
        numba.config.CACHE_DIR = usual_folder
    # Pickle by name. Numba would send a task's kernels as source, and every worker would recompile them on every run.
    compiled.__reduce_ex__ = lambda _protocol: function.__name__
    return cast(Function, compiled)


@cache
def _cache_folder() -> str:
    """Named after a hash of all kernels' source, because Numba's cache misses an edit to a callee in another file."""
    sources = sorted(file.read_bytes() for file in files("alsolike.kernels").iterdir() if file.name.endswith(".py"))
    digest = hashlib.sha256(b"".join(sources)).hexdigest()[:16]
    return os.path.join(os.environ.get("NUMBA_CACHE_DIR") or cache_folder(), f"kernels-{digest}")


def zeros_for_random_access(size: int, dtype: type) -> Array:
    """A large array is aligned to huge pages, to avoid TLB misses. NumPy asks for them from 4 MiB; Numba never does."""
    length = size * np.dtype(dtype).itemsize
    if length < _HUGE_PAGE // 8:
        return np.zeros(size, dtype)
    room = np.zeros(length + 2 * _HUGE_PAGE, np.uint8)
    start = -room.ctypes.data % _HUGE_PAGE
    return room[start : start + length].view(dtype)


def _prefetch(_typing: Any, array: Any, _index: Any) -> Any:
    """prefetch(array, flat index) starts loading that element's cache line. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        byte_pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        llvm_type = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), byte_pointer)
        hint = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], llvm_type)
        builder.call(hint, [address, int32(0), int32(3), int32(1)])

    return numba.void(array, numba.int64), emit


prefetch: Callable[[Array, Any], None] = intrinsic(_prefetch)
