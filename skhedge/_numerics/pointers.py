"""Plug gradients, projections and regularizers into compiled loops.

A function pointer is a pair (code, data). ``call(code, x, data)`` overwrites the vector
x. The code is the address of a compiled function, or else a Python function. A loop
that calls pointers is written once: it runs compiled if they all are, and interpreted
if not. So such a loop leaves its work on vectors to other kernels.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import compiled, kernel

Code = int | Callable[[Array, Array], None]
FunctionPointer = tuple[Code, Array]

_SIGNATURE = types.void(*[types.CPointer(types.float64), types.intp] * 2)

# For a function that such a loop calls, and that calls pointers in its turn.
subloop = register_jitable(error_model="numpy")


def function_pointer(
    function: Callable[..., None],
) -> Callable[[Array], FunctionPointer]:
    """Compile ``function(x, len(x), data, len(data))``, of pointers, on first use."""
    dispatcher = compiled(function, no_cfunc_wrapper=False, nogil=False)

    @cache
    def address() -> int:
        result = dispatcher.get_compile_result(_SIGNATURE)
        return types.CompileResultWAP(result).__wrapper_address__()

    return lambda data: (address(), data)


def interpreted(function: Callable[[Array], Array]) -> FunctionPointer:
    """The pointer that replaces x by ``function(x)``."""
    return lambda x, _: np.copyto(x, function(x)), np.empty(0)


@intrinsic
def _jump(_: Any, address: Any, x: Any, data: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = []
        for kind, value in zip(signature.args[1:], arguments[1:]):
            array = context.make_array(kind)(context, builder, value)
            values += [array.data, array.nitems]
        shape = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], shape.as_pointer()), values)

    return (types.void(address, x, data), emit) if x.is_c_contig else None


def call(code: Code, x: Array, data: Array) -> None:
    """Run a function pointer on the contiguous float vector `x`."""
    if callable(code):
        code(x, data)
    else:
        _each(code, x[None], data)


@overload(call)
def _compiled_call(code, x, data):  # type: ignore[no-untyped-def]
    return lambda code, x, data: _jump(code, x, data)


@kernel
def _each(code: int, rows: Array, data: Array) -> None:
    for i in range(len(rows)):
        call(code, rows[i], data)


def applied(mapping: FunctionPointer, rows: Array) -> Array:
    """What a compiled function pointer makes of each row."""
    rows = np.array(rows, float, order="C")
    _each(mapping[0], rows, mapping[1])  # type: ignore[arg-type]
    return rows


def loop(function: Any, *codes: Code) -> Any:
    """The kernel `function`, in the form that can call these pointers."""
    return function.py_func if any(map(callable, codes)) else function
