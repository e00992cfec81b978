"""Copy a function together with everything that it refers to.

A lambda in a loop reads its variables when it is called, not when it is made.
The copy has its own closure cells, defaults and globals, so it goes on giving
today's values. Modules, classes, spaces and losses are shared, and so are resources:
locks, files and whatever else cannot be pickled. An array or object that has not
changed since an earlier snapshot is shared with that snapshot.
"""

import os
import sys
import sysconfig
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any
from weakref import ref

import numpy as np

from skhedge._numerics.pickling import (
    ATOMS,
    REFUSALS,
    SHARED,
    SMALL_ARRAY_BYTES,
    CopiesItself,
    Resource,
    dump,
    is_plain_array,
    is_set_aside,
    load,
)
from skhedge._numerics.variables import usage_of

_KEPT_AS_IS = ATOMS + SHARED
# The commonest of those. Looking a type up is five times faster than isinstance.
_USUAL_ATOMS = frozenset({float, int, bool, str, np.float64, np.int64, ModuleType})
_INDEXED = (np.ndarray, list, tuple, dict)  # of which `data[t]` keeps one item
_MODULE_NAMES = ("__builtins__", "__name__", "__package__")  # what imports read
_MOST_REMEMBERED = 1024  # entries in a cache: more than a program uses in turn
_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,  # this package, even if run from a clone
    "<frozen",
)


def is_installed(function: FunctionType) -> bool:
    """Whether `function` is a library's, so that its globals are not the user's."""
    in_library = function.__code__.co_filename.startswith(_INSTALLED)
    return in_library and function.__module__ != "__main__"


def _is_importable(function: FunctionType) -> bool:
    home = sys.modules.get(function.__module__)
    with suppress(AttributeError):
        return attrgetter(function.__qualname__)(home) is function
    return False


class _ObjectCopy:
    """A copy, and the pickle and parts that its original was made of at the time."""

    __slots__ = ("__weakref__", "code", "parts", "value")

    def __init__(self, code: bytes, parts: list[Any]) -> None:
        self.value = load(code, parts)
        self.code = code
        self.parts = parts

    def is_made_of(self, code: bytes, parts: list[Any]) -> bool:
        return self.code == code and _ids(self.parts) == _ids(parts)


def _ids(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(id, values))


class _WeakCopies(dict[Hashable, ref[Any]]):
    """Weak references. Dead ones go in bulk, which is cheaper than a callback each."""

    _limit = _MOST_REMEMBERED

    def remember(self, key: Hashable, copy: Any) -> None:
        if len(self) >= self._limit:
            for old_key, known in self.copy().items():
                if known() is None:
                    self.pop(old_key, None)
            self._limit = max(2 * len(self), _MOST_REMEMBERED)
        self[key] = ref(copy)

    def recall(self, key: Hashable) -> Any:
        """The copy, or None if there is none or nothing holds it any more."""
        known = self.get(key)
        return known and known()


# Earlier copies, which later snapshots share. A learner may store a function a round,
# and each object that this keeps alive lengthens the garbage collector's passes.
_OBJECTS = _WeakCopies()
_ARRAYS = _WeakCopies()
_FUNCTIONS = _WeakCopies()


class _Plan:
    """How to copy the functions of one code object, worked out once."""

    def __init__(self, function: FunctionType, n_arguments: int | None) -> None:
        self.code = code = function.__code__
        usage = usage_of(code)
        self.is_installed = is_installed(function)
        self.global_names = () if self.is_installed else sorted(usage.global_names)
        self.free_names = code.co_freevars
        self.parameters = code.co_varnames[: code.co_argcount]
        given = self.parameters[:n_arguments] if n_arguments else code.co_varnames
        self.indices = {
            name: index
            for name, index in usage.indices.items()
            if name not in given and index not in given
        }

    def variables(self, function: FunctionType) -> dict[str, Any]:
        """The present values of the globals, closure cells and defaults."""
        values, scope = {}, function.__globals__
        for name in self.global_names:
            if name in scope:
                values[name] = scope[name]
        if closure := function.__closure__:
            for name, cell in zip(self.free_names, closure):
                try:
                    values[name] = cell.cell_contents
                except ValueError:  # not yet assigned
                    continue
        if defaults := function.__defaults__:
            for name, value in zip(self.parameters[-len(defaults) :], defaults):
                values[name] = value
        if function.__kwdefaults__:
            values.update(function.__kwdefaults__)
        return values

    def holds(
        self, copy: FunctionType, ids: tuple[int, ...], attributes: dict[str, Any]
    ) -> bool:
        """Whether a copy still has these values: running it may have rebound some."""
        if _ids(self.variables(copy).values()) != ids:
            return False
        return not attributes or _ids(vars(copy).values()) == _ids(attributes.values())

    def blank(self, function: FunctionType) -> FunctionType:
        """A function with the same code, whose variables are yet to be filled in."""
        scope = original = function.__globals__
        if not self.is_installed:
            scope = {}
            for name in _MODULE_NAMES:
                if name in original:
                    scope[name] = original[name]
        cells = tuple([CellType() for _ in self.free_names]) if self.free_names else ()
        return FunctionType(self.code, scope, function.__name__, None, cells)

    def fill(
        self, copy: FunctionType, function: FunctionType, values: dict[str, Any]
    ) -> None:
        """Give a result of `blank` these values of the `variables`."""
        scope = copy.__globals__
        for name in self.global_names:
            if name in values:
                scope[name] = values[name]
        if closure := copy.__closure__:
            for name, cell in zip(self.free_names, closure):
                if name in values:
                    cell.cell_contents = values[name]
        if defaults := function.__defaults__:
            names = self.parameters[-len(defaults) :]
            copy.__defaults__ = tuple([values[name] for name in names])
        if function.__kwdefaults__:
            copy.__kwdefaults__ = {k: values[k] for k in function.__kwdefaults__}


# By the id of the code, which the plan keeps alive: equal code may be of another file.
_PLANS: dict[tuple[int, int | None], _Plan] = {}


def _new_plan(function: FunctionType, n_arguments: int | None) -> _Plan:
    if len(_PLANS) >= _MOST_REMEMBERED:
        _PLANS.clear()
    plan = _PLANS[id(function.__code__), n_arguments] = _Plan(function, n_arguments)
    return plan


class Snapshots:
    """Takes snapshots at one instant, so that each object is inspected once."""

    def __init__(self) -> None:
        # The original and its copy. While the original is held, its id stays its own.
        self._seen: dict[int, tuple[Any, Any]] = {}
        # Keep these, and later snapshots can share them.
        self.copies: list[_ObjectCopy] = []
        # For each object being copied, how to point functions in it to the copy.
        self._unfinished: dict[int, list[Callable[[], None]]] = {}

    def take(self, value: Any) -> Any:
        """A copy of `value`."""
        if (seen := self._seen.get(id(value))) is not None:
            return seen[1]
        copy: Any
        if is_plain_array(value):
            is_small = value.nbytes <= SMALL_ARRAY_BYTES
            copy = _small_array_copy(value) if is_small else _array_copy(value)
        elif type(value) is FunctionType:
            copy = self.take_function(value, None)
        elif isinstance(value, _KEPT_AS_IS):
            return value
        else:
            self._seen[id(value)] = value, value  # in case it refers to itself
            self._unfinished[id(value)] = []
            is_own = isinstance(value, CopiesItself)
            copy = value._snapshot(self.take) if is_own else self._object(value)
            self._seen[id(value)] = value, copy
            for bind in self._unfinished.pop(id(value)):
                bind()
        self._seen[id(value)] = value, copy
        return copy

    def take_function(
        self, function: FunctionType, n_arguments: int | None
    ) -> FunctionType:
        """A copy that serves calls with `n_arguments` alone, or any call if None."""
        plan = _PLANS.get((id(function.__code__), n_arguments))
        plan = plan or _new_plan(function, n_arguments)
        if plan.is_installed and _is_importable(function):
            return function
        copy = None
        if n_arguments is None:
            copy = plan.blank(function)
            self._seen[id(function)] = function, copy  # it may call itself
        values = plan.variables(function)
        taken = self._variables(values, plan)
        ids = _ids(taken.values())
        # Equal code shares its copies, so that a function equals its unpickled self.
        key: tuple[Any, ...] = (plan.code, *ids)
        if attributes := function.__dict__:
            attributes = dict(zip(attributes, map(self.take, attributes.values())))
            key += (*attributes, *_ids(attributes.values()))
        is_finished = not self._unfinished or self._unfinished.keys().isdisjoint(
            _ids(values.values())
        )
        old = _FUNCTIONS.recall(key) if is_finished else None
        if old and plan.holds(old, ids, attributes):
            return old

        copy = copy or plan.blank(function)
        plan.fill(copy, function, taken)
        if attributes:
            copy.__dict__.update(attributes)
        if is_finished:
            _FUNCTIONS.remember(key, copy)
        else:
            self._fill_later(plan, copy, function, values)
        return copy

    def _variables(self, values: dict[str, Any], plan: _Plan) -> dict[str, Any]:
        """Copies of a function's variables. Of ``data[t]``, that row alone is kept."""
        taken = values.copy()
        for name, value in values.items():
            if type(value) in _USUAL_ATOMS:
                continue
            if name in plan.indices and type(value) in _INDEXED:
                at = values.get(plan.indices[name])
                if isinstance(at, (int, np.integer)):
                    try:
                        taken[name] = {at: self.take(value[at])}
                        continue
                    except LookupError:  # the function may never get to that line
                        pass
            taken[name] = self.take(value)
        return taken

    def _fill_later(
        self,
        plan: _Plan,
        copy: FunctionType,
        function: FunctionType,
        values: dict[str, Any],
    ) -> None:
        """Point `copy` to the copies of the objects that hold it, once those exist."""
        for owner in self._unfinished.keys() & map(id, values.values()):
            self._unfinished[owner].append(
                lambda: plan.fill(copy, function, self._variables(values, plan))
            )

    def _object(self, value: Any) -> Any:
        """Copy by pickling, with functions and arrays set aside for `take`."""
        try:
            code, parts = dump(value, is_set_aside)
            parts = [p.value if type(p) is Resource else self.take(p) for p in parts]
            copy = _OBJECTS.recall(id(value))
            if copy is None or not copy.is_made_of(code, parts):
                _OBJECTS.remember(id(value), copy := _ObjectCopy(code, parts))
        except REFUSALS:
            return value  # its class cannot rebuild it from a pickle
        self.copies.append(copy)
        return copy.value


def _array_copy(array: np.ndarray) -> np.ndarray:
    key = array.ctypes.data, array.shape, array.strides, array.dtype
    copy = _ARRAYS.recall(key)
    bits = f"u{array.itemsize}" if array.itemsize in (1, 2, 4, 8) else array.dtype
    if copy is None or not np.array_equal(copy.view(bits), array.view(bits)):
        _ARRAYS.remember(key, copy := array.copy("K"))
    return copy


def _small_array_copy(array: np.ndarray) -> np.ndarray:
    copy = _ARRAYS.recall(id(array))
    if (
        copy is None
        or copy.tobytes() != array.tobytes()
        or copy.shape != array.shape
        or copy.dtype != array.dtype
    ):
        _ARRAYS.remember(id(array), copy := array.copy("K"))
    return copy
