"""Compiled log-densities, and how they are called.

Each is a C function of a point and one packed vector, which holds the function's own address and
its data. A caller therefore compiles nothing of it, and stays valid in Numba's cache, which
notices edits only to the file of the function that it holds.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from lmchoice.decisions.data import Floats

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Sums may be reordered, so a loop that sums must not also copy from one array to another.

    Such a loop is vectorised or not by how near the arrays happen to lie. The last digit of its sum
    then varies from call to call, and a seed no longer fixes the draws.
    """
    options = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
    return cast(_Function, numba.njit(cache=True, **options)(function))


def pack(density: Callable[..., float], arrays: Iterable[NDArray[Any]]) -> Floats:
    """The address of `density`; then for each array three lengths, and its 8-byte numbers.

    `density` takes a point, room for its gradient, their size, this vector and its length.
    """
    parts = [np.array([_c_function(density).address], np.int64)]
    for array in arrays:
        parts += [np.array((*array.shape, 1, 1)[:3], np.int64), array.ravel()]
    return np.concatenate([part.view(np.float64) for part in parts])


@compiled
def take(packed: Floats) -> tuple[Floats, Floats]:
    """The next array of a packed vector, with three axes, and what follows it."""
    n = packed[:3].view(np.int64)
    end = 3 + n[0] * n[1] * n[2]
    return packed[3:end].reshape(n[0], n[1], n[2]), packed[end:]


@compiled
def take_matrix(packed: Floats) -> tuple[Floats, Floats]:
    array, rest = take(packed)
    return array.reshape(array.shape[0], array.shape[1]), rest


@compiled
def log_density(point: Floats, packed: Floats) -> tuple[float, Floats]:
    """The value and the gradient of the density that `pack` was given."""
    gradient, address = np.empty(len(point)), packed[:1].view(np.int64)[0]
    value = _call(
        address,
        np.int64(point.ctypes.data),
        np.int64(gradient.ctypes.data),
        len(point),
        np.int64(packed.ctypes.data),
        len(packed),
    )
    return value, gradient


@cache
def _c_function(density: Callable[..., float]) -> Any:
    doubles, length = numba.types.CPointer(numba.float64), numba.int64
    return numba.cfunc(numba.float64(doubles, doubles, length, doubles, length), cache=True)(
        density
    )


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * 5)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return numba.float64(*[numba.int64] * 6), generate
