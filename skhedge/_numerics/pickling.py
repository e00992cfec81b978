"""Pickle an object without the parts that are shared, or that cannot be pickled."""

import io
import pickle
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn, Self

import cloudpickle
import numpy as np

from skhedge._numerics.arrays import Value

ATOMS = (int, float, complex, str, bytes, type(None), np.number, np.bool_)
SHARED = (ModuleType, type, np.ufunc, CodeType, Value)
SMALL_ARRAY_BYTES = 1024  # up to here, a copy costs less than the call that makes it
_CONTAINERS = (dict, list, tuple, set, frozenset)
# What pickle, or an object's own __reduce__, raises to refuse.
REFUSALS = (pickle.PickleError, TypeError, AttributeError, RuntimeError, ValueError)
# A copy of a queue or a pool would wait for workers that serve only the original.
_CONCURRENCY = ("threading", "queue", "concurrent", "multiprocessing", "asyncio")


class CopiesItself:
    """An object that has a cheaper snapshot than a pickle of all that it holds."""

    def _snapshot(self, take: Callable[[Any], Any]) -> Self:
        """A copy that later changes do not reach; `take` makes one of any part."""
        raise NotImplementedError


class Resource:
    """A part that cannot be pickled. Deep copies share it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        kind = type(self.value)
        raise pickle.PicklingError(
            f"A function of yours refers to a {kind.__module__}.{kind.__qualname__}, "
            "which cannot be saved. Give the function only the values that it needs, "
            "as in lambda s, price=market.price: ..., or leave that part out in the "
            "__getstate__ of the object that holds it."
        )


def is_plain_array(value: Any) -> bool:
    """Whether `value` is an array that refers to nothing else."""
    return type(value) is np.ndarray and not value.dtype.hasobject


def is_set_aside(part: Any) -> bool:
    """Whether a snapshot shares `part`, or copies it in a way of its own."""
    return (
        part.nbytes > SMALL_ARRAY_BYTES
        if is_plain_array(part)
        else isinstance(part, (FunctionType, CopiesItself, *SHARED))
    )


class _Writer(cloudpickle.Pickler):
    set_aside: Callable[[Any], bool]
    parts: list[Any]

    def persistent_id(self, part: Any) -> int | None:
        if not self.set_aside(part):
            return None
        self.parts.append(part)
        return len(self.parts) - 1


class _Reader(pickle.Unpickler):
    parts: list[Any]

    def persistent_load(self, index: int) -> Any:
        part = self.parts[index]
        return part.value if isinstance(part, Resource) else part


def _is_resource(part: Any) -> bool:
    """Whether `part` cannot be pickled, and cannot be copied piece by piece either."""
    kind = type(part)
    if kind in _CONTAINERS or isinstance(part, ATOMS):
        return False
    # The finalizer of a copy would close what it shares with the original.
    is_indivisible = hasattr(kind, "__del__") or (
        str(kind.__module__).partition(".")[0] in _CONCURRENCY
    )
    try:
        _dump(part, is_set_aside if is_indivisible else lambda p: p is not part)
    except REFUSALS:
        return True
    return False


def dump(value: Any, set_aside: Callable[[Any], bool]) -> tuple[bytes, list[Any]]:
    """Pickle `value` without resources and the parts `set_aside`, and list those."""
    try:
        return _dump(value, set_aside)
    except REFUSALS:  # only now, since the test for resources pickles each part again
        code, parts = _dump(value, lambda part: set_aside(part) or _is_resource(part))
        return code, [part if set_aside(part) else Resource(part) for part in parts]


def holds_resource(value: Any) -> bool:
    """Whether `value` has a part that cannot be pickled, other than in a function."""
    return any(type(part) is Resource for part in dump(value, is_set_aside)[1])


def _dump(value: Any, set_aside: Callable[[Any], bool]) -> tuple[bytes, list[Any]]:
    writer = _Writer(file := io.BytesIO(), protocol=4)
    writer.set_aside, writer.parts = set_aside, []
    writer.dump(value)
    return file.getvalue(), writer.parts


def load(code: bytes, parts: list[Any]) -> Any:
    """Undo `dump`."""
    reader = _Reader(io.BytesIO(code))
    reader.parts = parts
    return reader.load()
