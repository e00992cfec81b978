"""Copy a function together with everything that it refers to.

A lambda in a loop reads its variables when it is called, not when it is made.
The copy has its own closure cells, defaults and globals, so it goes on giving
today's values. Modules, classes, spaces and losses are shared, and so are resources:
locks, files and whatever else cannot be pickled. An array or object that has not
changed since an earlier snapshot is shared with that snapshot.
"""

import io
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable, Hashable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NoReturn, Self
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np

from skhedge._numerics.arrays import Value
from skhedge._numerics.variables import usage_of

_ATOMS = (int, float, complex, str, bytes, type(None), np.number, np.bool_)
_SHARED = (ModuleType, type, np.ufunc, CodeType, Value)
_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,  # this package, even if run from a clone
    "<frozen",
)
_CONTAINERS = (dict, list, tuple, set, frozenset)
# What pickle, or an object's own __reduce__, raises to refuse.
_REFUSALS = (pickle.PickleError, TypeError, AttributeError, RuntimeError, ValueError)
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


def is_installed(function: FunctionType) -> bool:
    """Whether `function` is a library's, so that its globals are not the user's."""
    in_library = function.__code__.co_filename.startswith(_INSTALLED)
    return in_library and function.__module__ != "__main__"


def _is_importable(function: FunctionType) -> bool:
    home = sys.modules.get(function.__module__)
    with suppress(AttributeError):
        return attrgetter(function.__qualname__)(home) is function
    return False


def _is_set_aside(part: Any) -> bool:
    return (
        part.nbytes > 1024
        if is_plain_array(part)
        else isinstance(part, (FunctionType, CopiesItself, *_SHARED))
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
    if kind in _CONTAINERS or isinstance(part, _ATOMS):
        return False
    # The finalizer of a copy would close what it shares with the original.
    is_indivisible = hasattr(kind, "__del__") or (
        str(kind.__module__).partition(".")[0] in _CONCURRENCY
    )
    try:
        _dump(part, _is_set_aside if is_indivisible else lambda p: p is not part)
    except _REFUSALS:
        return True
    return False


def dump(value: Any, set_aside: Callable[[Any], bool]) -> tuple[bytes, list[Any]]:
    """Pickle `value` without resources and the parts `set_aside`, and list those."""
    try:
        return _dump(value, set_aside)
    except _REFUSALS:  # only now, since the test for resources pickles each part again
        code, parts = _dump(value, lambda part: set_aside(part) or _is_resource(part))
        return code, [part if set_aside(part) else Resource(part) for part in parts]


def holds_resource(value: Any) -> bool:
    """Whether `value` has a part that cannot be pickled, other than in a function."""
    return any(type(part) is Resource for part in dump(value, _is_set_aside)[1])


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


class _Copy:
    """A copy, and what its original was made of at the time."""

    def __init__(
        self, value: Any, code: Any = None, parts: list[Any] | None = None
    ) -> None:
        self.value, self.code, self.parts = value, code, parts or []


_COPIES: WeakValueDictionary[Hashable, _Copy] = WeakValueDictionary()


class Snapshots:
    """Takes snapshots at one instant, so that each object is inspected once."""

    def __init__(self) -> None:
        self._seen: dict[
            int, tuple[Any, Any]
        ] = {}  # holds originals, so ids stay theirs
        self.copies: list[_Copy] = []  # keep these, and later snapshots can share them
        # For each object being copied, how to point functions in it to the copy.
        self._unfinished: dict[int, list[Callable[[], None]]] = {}

    def take(self, value: Any, n_arguments: int | None = None) -> Any:
        """A copy of `value`; `n_arguments` is what a function will be called with."""
        if isinstance(value, _ATOMS + _SHARED):
            return value
        if n_arguments and isinstance(value, FunctionType):
            return self._function(value, n_arguments)  # a copy for such calls alone
        if id(value) not in self._seen:
            copy: Any
            if isinstance(value, FunctionType):
                copy = self._function(value, None)
            elif is_plain_array(value):
                copy = self._array(value)
            else:
                self._seen[id(value)] = value, value  # in case it refers to itself
                self._unfinished[id(value)] = []
                is_own = isinstance(value, CopiesItself)
                copy = value._snapshot(self.take) if is_own else self._object(value)
            self._seen[id(value)] = value, copy
            for bind in self._unfinished.pop(id(value), ()):
                bind()
        return self._seen[id(value)][1]

    def _keep(self, key: Hashable, copy: _Copy) -> Any:
        _COPIES[key] = copy
        self.copies.append(copy)
        return copy.value

    def _unchanged(self, key: Hashable, code: Any, parts: list[Any]) -> _Copy | None:
        old = _COPIES.get(key)
        same = (
            old
            and old.code == code
            and list(map(id, old.parts)) == list(map(id, parts))
        )
        return old if same else None

    def _array(self, array: np.ndarray) -> np.ndarray:
        key = array.ctypes.data, array.shape, array.strides, array.dtype
        old = _COPIES.get(key)
        bits = f"u{array.itemsize}" if array.itemsize in (1, 2, 4, 8) else array.dtype
        if old is None or not np.array_equal(old.value.view(bits), array.view(bits)):
            old = _Copy(array.copy(order="K"))
        return self._keep(key, old)

    def _function(
        self, function: FunctionType, n_arguments: int | None
    ) -> FunctionType:
        code, usage = function.__code__, usage_of(function.__code__)
        installed = is_installed(function)
        if installed and _is_importable(function):
            return function
        scope = function.__globals__
        own = (
            {}
            if installed
            else {k: scope[k] for k in sorted(usage.global_names) if k in scope}
        )
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # not yet assigned
                cells[name] = cell.cell_contents
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1]))
        keywords = function.__kwdefaults__ or {}
        values = own | cells | defaults | keywords
        given = positional[:n_arguments] if n_arguments else code.co_varnames
        rows = {}
        for name, index in usage.indices.items():  # of data[t], keep that row alone
            whole, at = values.get(name, ()), values.get(index)
            simple = type(whole) in (np.ndarray, list, tuple, dict) and isinstance(
                at, int | np.integer
            )
            if simple and name not in given and index not in given:
                with suppress(LookupError):
                    rows[name] = {at: self.take(whole[at])}

        closure = tuple(CellType() for _ in code.co_freevars)
        if not installed:
            scope = {
                k: scope[k]
                for k in ("__builtins__", "__name__", "__package__")
                if k in scope
            }
        copy = FunctionType(code, scope, function.__name__, None, closure)
        if not n_arguments:
            self._seen[id(function)] = function, copy  # it may call itself
        taken: dict[str, Any] = {}

        def bind() -> None:
            taken.update({k: rows.get(k) or self.take(v) for k, v in values.items()})
            scope.update({k: taken[k] for k in own})
            for name, cell in zip(code.co_freevars, closure):
                if name in cells:
                    cell.cell_contents = taken[name]
            copy.__defaults__ = tuple(taken[k] for k in reversed(defaults)) or None
            copy.__kwdefaults__ = {k: taken[k] for k in keywords} or None

        bind()
        vars(copy).update({k: self.take(v) for k, v in vars(function).items()})
        if self._unfinished and (
            owners := self._unfinished.keys() & map(id, values.values())
        ):
            for owner in owners:
                self._unfinished[owner].append(bind)
            return copy
        parts = [*taken.values(), *vars(copy).values()]
        key = (
            code,
            *vars(copy),
            *map(id, parts),
        )  # a copy holds its parts, so the ids stay theirs
        return self._keep(key, _COPIES.get(key) or _Copy(copy, code, parts))

    def _object(self, value: Any) -> Any:
        """Copy by pickling, with functions and arrays set aside for `take`."""
        try:
            code, parts = dump(value, _is_set_aside)
            parts = [p.value if type(p) is Resource else self.take(p) for p in parts]
            copy = self._unchanged(id(value), code, parts) or _Copy(
                load(code, parts), code, parts
            )
        except _REFUSALS:
            return value  # its class cannot rebuild it from a pickle
        return self._keep(id(value), copy)
