"""Compiler settings, and scalar functions that vectorise inside compiled loops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, float64, njit, typeof
from numba.extending import intrinsic

from skhedge._numerics.build import CACHE_FOLDER

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": True,  # or a kernel could not allocate if its first caller does not
}
_VECTOR = {"contract", "reassoc", "nsz", "nnan"}
# Helpers allocate nothing, so they can do without counting references to their arrays,
# which would take longer than their arithmetic.
_INLINE = {"forceinline": True, "_nrt": False}
_ENTRY_POINTS: dict[Any, Any] = {}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`function`, compiled on first use and cached in this build's folder."""
    # numba has no option for the folder. It reads this setting once, when decorating.
    settings = vars(config)
    users_folder = settings["CACHE_DIR"]
    settings["CACHE_DIR"] = str(CACHE_FOLDER)
    try:
        return njit(function, cache=CACHE_FOLDER is not None, **_OPTIONS | options)
    finally:
        settings["CACHE_DIR"] = users_folder


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile with IEEE arithmetic."""
    return compiled(function, fastmath=False)


def allocation_free_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a `kernel` that makes no array, and so need not count references."""
    return compiled(function, fastmath=False, _nrt=False)


def vector_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile so that sums vectorise. Infinities work; NaN must not occur."""
    return compiled(function, fastmath=_VECTOR)


def nan_safe_vector_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a `vector_kernel` that may test for NaN."""
    return compiled(function, fastmath=_VECTOR - {"nnan"})


def vector_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a short loop, as `vector_kernel` does, into the loops that call it."""
    return compiled(function, fastmath=_VECTOR, **_INLINE)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a scalar helper into the loops that call it."""
    return compiled(function, fastmath={"contract"}, **_INLINE)


def entry_point(function: Any, *arguments: Any) -> Any:
    """A kernel without numba's look at the types, which must always be as these are."""
    if (known := _ENTRY_POINTS.get(function)) is not None:
        return known
    if not hasattr(function, "compile"):  # an interpreted loop
        return function
    known = _ENTRY_POINTS[function] = function.compile(tuple(map(typeof, arguments)))
    return known


@intrinsic
def _maxnum(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        shape = ir.FunctionType(kind, [kind, kind])
        function = builder.module.declare_intrinsic("llvm.maxnum", [kind], shape)
        return builder.call(function, arguments, fastmath=("nnan", "nsz"))

    return float64(float64, float64), emit


@inline
def larger(a: float, b: float) -> float:
    """max(a, b) for numbers that are not NaN. A loop over the builtin stays scalar."""
    return _maxnum(a, b)  # type: ignore[call-arg]


_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # times an exponent, it is exact
_LN2_LOW = 1.9082149292705877e-10
_EXP = tuple(1 / math.factorial(k) for k in range(14))
_ATANH = tuple(2 / (2 * k + 1) for k in range(10))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TWO_52_BITS = int(np.float64(2.0**52).view(np.int64))


@inline
def exp(x: float) -> float:
    """e**x for x < 709, flushed to zero below -600, before subnormals slow things."""
    k = np.floor(x * (1 / math.log(2)) + 0.5)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    c, r2 = _EXP, r * r
    r4 = r2 * r2
    low = c[2] + c[3] * r + r2 * (c[4] + c[5] * r)
    middle = c[6] + c[7] * r + r2 * (c[8] + c[9] * r)
    high = c[10] + c[11] * r + r2 * (c[12] + c[13] * r)
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    bits = np.float64(k + (2.0**52 + 1023)).view(np.int64) << 52
    return series * np.int64(bits).view(np.float64) if x > -600.0 else 0.0


@inline
def log(x: float) -> float:
    """The logarithm of finite x; minus infinity unless x is a normal positive."""
    bits = np.float64(x).view(np.int64)
    biased = np.uint64(bits - _SQRT_HALF_BITS + (1023 << 52)) >> np.uint64(52)
    k = np.int64(np.int64(biased) | _TWO_52_BITS).view(np.float64) - (2.0**52 + 1023)
    mantissa = np.int64(bits - ((np.int64(biased) - 1023) << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    c, z = _ATANH, s * s
    z2 = z * z
    low = c[1] + c[2] * z + z2 * (c[3] + c[4] * z)
    high = c[5] + c[6] * z + z2 * (c[7] + c[8] * z + z2 * c[9])
    series = s * (2.0 + z * (low + z2 * z2 * high))
    return float(k * math.log(2) + series) if x > 2.3e-308 else -np.inf


@inline
def _scramble(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def stream(seed: int, round_index: int, call: int) -> np.uint64:
    """Start the random stream of one call in one round.

    Streams are addressed, not consumed, so draws do not depend on how rounds
    are batched.
    """
    key = _scramble(_scramble(np.uint64(seed)) + np.uint64(round_index))
    return _scramble(key + np.uint64(call))


@inline
def uniform(state: np.uint64) -> tuple[float, np.uint64]:
    """A number in [0, 1), and the stream's next state."""
    state += np.uint64(0x9E3779B97F4A7C15)
    return float(np.int64(_scramble(state) >> np.uint64(11))) * 2.0**-53, state
