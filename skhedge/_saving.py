"""Save objects as public classes, arrays and builtins, under a format number.

A saved object is ``{"format": 1, "python": (3, 11), "parts": [...]}``. Each part is a
list: its kind, and then its contents. There, a tuple ``(i,)`` stands for part i, and
anything else for itself. Part 0 is the object. The kind of a private class is its bare
name, so the class may move. If its name or its attributes change, raise `FORMAT` and
rewrite older parts in `_MIGRATIONS`.
"""

import pickle
import sys
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple, Self

import numpy as np

from skhedge._numerics import snapshot

FORMAT = 1
_MIGRATIONS: dict[int, Callable[[list[Any]], list[Any]]] = {}  # from each older format


class Codec(NamedTuple):
    """How instances of `classes` are taken apart, and put together again."""

    classes: Any
    split: Callable[[Any], Any]
    join: Callable[..., Any]


def _split_objects(array: np.ndarray) -> tuple[Any, ...]:
    ids = np.fromiter(map(id, array.flat), np.uint64, array.size)
    _, firsts, places = np.unique(ids, return_index=True, return_inverse=True)
    return places.reshape(array.shape), *array.ravel()[firsts]


def _split_method(method: MethodType) -> tuple[Any, Any]:
    """By name, unless the function is a snapshot or goes by another."""
    name, function = method.__name__, method.__func__
    by_name = getattr(type(method.__self__), name, None) is function
    return method.__self__, name if by_name else function


def _join_method(owner: Any, function: Any) -> Any:
    if isinstance(function, str):
        return getattr(owner, function)
    return MethodType(function, owner)


CODECS = {
    "tuple": Codec(tuple, tuple, lambda *items: items),
    "list": Codec(list, tuple, lambda *items: list(items)),
    "dict": Codec(
        dict,
        lambda pairs: [item for pair in pairs.items() for item in pair],
        lambda *items: dict(zip(items[::2], items[1::2])),
    ),
    "objects": Codec(
        np.ndarray,
        _split_objects,
        lambda places, *items: np.fromiter(items, object, len(items))[places],
    ),
    "masked": Codec(
        np.ma.MaskedArray, lambda array: (array.data, array.mask), np.ma.MaskedArray
    ),
    "method": Codec(MethodType, _split_method, _join_method),
    "function": Codec(
        (FunctionType, partial),
        lambda f: snapshot.dump(f, snapshot.is_plain_array),
        snapshot.load,
    ),
}


class Saved:
    """Pickles in a format that does not depend on the layout of private code."""

    _unsaved: tuple[str, ...] = ()

    def _at_rest(self) -> dict[str, Any]:
        """The attributes, once none of them changes in place."""
        return vars(self)

    def __getstate__(self) -> dict[str, Any]:
        parts = _Writer(self).parts
        return {"format": FORMAT, "python": sys.version_info[:2], "parts": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "format" not in state or "parts" not in state:  # a subclass's own way
            return vars(self).update(state)
        if (number := state["format"]) > FORMAT:
            raise pickle.UnpicklingError(
                f"This {type(self).__name__} was saved in format {number}, but this "
                f"version of skhedge reads formats up to {FORMAT}. Upgrade skhedge."
            )
        parts = state["parts"]
        for older in range(number, FORMAT):
            parts = _MIGRATIONS[older](parts)
        if state["python"] != sys.version_info[:2] and any(
            part[0] == "function" for part in parts
        ):
            raise pickle.UnpicklingError(
                f"This {type(self).__name__} holds functions that were saved with "
                "Python {}.{}, and loads only there.".format(*state["python"])
            )
        package = sys.modules["skhedge"]
        for learner in package.__all__:  # they are imported lazily, with their parts
            getattr(package, learner)
        _Reader(parts).fill(0, self)

    def __copy__(self) -> Self:
        new = object.__new__(type(self))
        vars(new).update(self._at_rest())
        return new


def publish(namespace: dict[str, Any]) -> None:
    """Make the classes in a package's ``__all__`` go by that package's name."""
    for name in namespace["__all__"]:
        if isinstance(cls := namespace.get(name), type) and "._" in cls.__module__:
            cls.__module__ = namespace["__name__"]


def _is_ours(cls: type) -> bool:
    """Users' subclasses count, since parts that they share must stay shared."""
    if issubclass(cls, Saved):
        return cls.__getstate__ is Saved.__getstate__
    return cls.__module__.partition(".")[0] == "skhedge"


def _holds_lambda(value: Any) -> bool:
    """Whether another library's object, such as a transformer, needs saving as code."""
    fields = {} if isinstance(value, type) else getattr(value, "__dict__", {})
    return any(
        type(f) is FunctionType and "<" in f.__qualname__ for f in fields.values()
    )


def _kind(cls: type) -> type | str:
    path = f"{cls.__module__}.{cls.__name__}"
    return cls.__name__ if path.startswith("skhedge.") and "._" in path else cls


@cache
def _class(kind: type | str) -> Any:
    if isinstance(kind, type):
        return kind
    for name, module in list(sys.modules.items()):
        found = vars(module).get(kind) if name.startswith("skhedge.") else None
        if isinstance(found, type) and found.__module__ == name:
            return found
    raise pickle.UnpicklingError(f"The saved object has an unknown part, {kind!r}.")


def _attributes(value: Any) -> dict[str, Any]:
    if hasattr(value, "_asdict"):
        return value._asdict()
    if not isinstance(value, Saved):
        return value.__getstate__() or {}
    return {k: v for k, v in value._at_rest().items() if k not in value._unsaved}


class _Writer:
    def __init__(self, root: Any) -> None:
        self.parts: list[Any] = [None]
        self._seen = {id(root): (0, root)}  # holds each, so that its id stays its own
        self._codecs = {
            cls: (kind, codec.split)
            for kind, codec in CODECS.items()
            for cls in np.ravel(codec.classes)
        }
        self.parts[0] = self._record("root", _attributes(root))

    def _record(self, kind: type | str, fields: dict[str, Any]) -> list[Any]:
        return [kind, {name: self._item(item) for name, item in fields.items()}]

    def _item(self, value: Any) -> Any:
        cls = type(value)
        ours = _is_ours(value if isinstance(value, type) else cls)
        is_split = ours or cls in self._codecs or _holds_lambda(value)
        if not is_split or snapshot.is_plain_array(value):
            return ([value],) if isinstance(value, tuple) else value
        if id(value) not in self._seen:
            self._seen[id(value)] = (at := len(self.parts)), value
            self.parts.append(None)
            self.parts[at] = self._part(value)
        return (self._seen[id(value)][0],)

    def _part(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            return ["class", _kind(value)]
        if type(value) in self._codecs or not _is_ours(type(value)):
            kind, split = self._codecs.get(type(value), self._codecs[FunctionType])
            return [kind, *map(self._item, split(value))]
        return self._record(_kind(type(value)), _attributes(value))


class _Reader:
    def __init__(self, parts: list[Any]) -> None:
        self._parts, self._made = parts, dict[int, Any]()

    def fill(self, at: int, value: Any) -> Any:
        self._made[at] = value
        vars(value).update(self._fields(at))
        return value

    def _fields(self, at: int) -> dict[str, Any]:
        return {name: self._item(item) for name, item in self._parts[at][1].items()}

    def _item(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):  # joblib may hand over a read-only map
            return np.require(item, None, ["W", "E"])
        if not isinstance(item, tuple):
            return item
        if isinstance(at := item[0], list):  # a tuple of the user's own class
            return at[0]
        if at not in self._made:
            self._made[at] = self._part(at, *self._parts[at])
        return self._made[at]

    def _part(self, at: int, kind: Any, *contents: Any) -> Any:
        if kind == "class":
            return _class(*contents)
        if kind in CODECS:
            return CODECS[kind].join(*map(self._item, contents))
        if issubclass(cls := _class(kind), tuple):
            return cls(**self._fields(at))
        return self.fill(at, object.__new__(cls))
