"""Take out of a record what not every reader can load: code and working state."""

import pickle
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from skhedge._numerics import pickling
from skhedge._numerics.build import BUILD, PYTHON
from skhedge._saving import frames
from skhedge.saving import FORMAT

_TAG = "$type"  # the key of a dict that stands for something else
_PLAIN = (type(None), int, float, str, bytes, np.generic, type)


class SavesItself:
    """An object that packs its own record, and so is left to the caller's pickler."""


class WorkingState(NamedTuple):
    """A part of a record that only this build reads. Any other finds None there."""

    value: Any


def _is_left_to_pickle(value: Any) -> bool:
    return isinstance(value, SavesItself) or pickling.is_plain_array(value)


def holds_bytecode(pickled: bytes) -> bool:
    """Whether a pickle has a function in it, and not only the name of one.

    cloudpickle, and the copy of it in numba, write each code object as a call of this.
    """
    return b"CodeType" in pickled


def is_code(value: Any) -> bool:
    """Whether `value` is or holds a function that cannot be saved by name."""
    if isinstance(value, _PLAIN) or _is_left_to_pickle(value):
        return False
    if callable(value) and pickling.holds_resource(value):
        return True

    def is_set_aside(part: Any) -> bool:
        is_class = isinstance(part, type) and part is not CodeType  # saved by name
        return is_class or _is_left_to_pickle(part)

    return holds_bytecode(pickling.dump(value, is_set_aside)[0])


def require_python(saved_with: tuple[int, int], cls: type) -> None:
    """Refuse bytecode from another version of Python, which could crash this one."""
    if tuple(saved_with) != PYTHON:
        raise pickle.UnpicklingError(
            f"This {cls.__name__} holds functions that were saved with "
            "Python {}.{}, and loads only there.".format(*saved_with)
        )


def pack(contents: dict[str, Any]) -> dict[str, Any]:
    """The state to pickle. Functions and working state each become one inner pickle."""
    apart: dict[str, list[Any]] = {"functions": [], "working_state": []}

    def set_apart(kind: str, value: Any) -> dict[str, Any]:
        apart[kind].append(value)
        return {_TAG: kind, "position": len(apart[kind]) - 1}

    def packed(value: Any) -> Any:
        if type(value) is dict:
            return {key: packed(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(packed, value))
        if isinstance(value, WorkingState):
            return set_apart("working_state", value.value)
        if pandas_parts := frames.split(value):
            return {_TAG: pandas_parts[0], **packed(pandas_parts[1])}
        if isinstance(value, FunctionType) or is_code(value):
            return set_apart("functions", value)
        return value

    state = {"format": FORMAT, "python": PYTHON, "build": BUILD, **packed(contents)}
    for kind, values in apart.items():
        state[kind] = pickling.dump(values, _is_left_to_pickle) if values else None
    return state


def unpack(state: dict[str, Any], cls: type) -> dict[str, Any]:
    """Undo `pack`, for an instance of `cls`."""

    def loaded(pickled: bytes, parts: list[Any]) -> list[Any]:
        return pickling.load(pickled, [*map(in_memory, parts)])

    apart = {}
    if state["functions"]:
        if holds_bytecode(state["functions"][0]):
            require_python(state["python"], cls)
        apart["functions"] = loaded(*state["functions"])
    if state["working_state"] and state["build"] == BUILD:
        apart["working_state"] = loaded(*state["working_state"])

    def unpacked(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(unpacked, value))
        if type(value) is not dict:
            return in_memory(value)
        fields = {key: unpacked(item) for key, item in value.items() if key != _TAG}
        if (kind := value.get(_TAG)) is None:
            return fields
        if kind in frames.JOINS:
            return frames.JOINS[kind](**fields)
        return apart[kind][fields["position"]] if kind in apart else None

    return {key: unpacked(state[key]) for key in ("attributes", "record")}


def in_memory(value: Any) -> Any:
    """`value`, or a copy if it is a read-only or mapped array, as joblib may give."""
    if type(value) in (np.ndarray, np.memmap):
        return np.require(value, None, ["W", "E"])
    return value
