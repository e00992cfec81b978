"""Base classes that save an object as its public class, attributes and record."""

import pickle
from functools import cached_property
from itertools import takewhile
from typing import Any, ClassVar, SupportsIndex

from skhedge._numerics.arrays import Value
from skhedge._saving import format_1
from skhedge._saving.packing import SavesItself, pack, unpack
from skhedge.saving import FORMAT, blank

Record = dict[str, Any]


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "skhedge"


def _public_path(cls: type) -> type | str:
    """For our classes a path such as "skhedge.spaces.Box"; a user's class as it is."""
    if not _is_ours(cls):
        return cls
    packages = takewhile(lambda name: name[0] != "_", cls.__module__.split("."))
    return ".".join([*packages, cls.__name__])


def _our_private_names(cls: type) -> frozenset[str]:
    """The private names that the bases of `cls` in this package declare."""
    bases = filter(_is_ours, cls.__mro__)
    return frozenset(name for base in bases for name in vars(base) if name[0] == "_")


def _our_cached_names(cls: type) -> set[str]:
    """The names under which the bases of `cls` in this package keep results."""
    members = (
        item for base in filter(_is_ours, cls.__mro__) for item in vars(base).items()
    )
    return {name for name, member in members if isinstance(member, cached_property)}


class PubliclyNamed:
    """Pickles as usual, but names its class by the public path."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not _is_ours(type(self)):  # a user's class is found where it is defined
            return super().__reduce_ex__(2)
        return blank, (_public_path(type(self)),), self.__getstate__()


class Saved(PubliclyNamed, SavesItself):
    """Pickles in the documented format, whatever its private attributes are called.

    A subclass declares its private attributes in the class body, and says in `_record`
    what they hold. All other attributes, such as parameters, are saved by name.
    """

    def _record(self) -> Record:
        """What the private attributes hold, as plain data and public objects."""
        return {}

    def _restore(self, record: Record) -> None:
        """Undo `_record`. The other attributes are set already."""

    def _attributes(self) -> dict[str, Any]:
        private = _our_private_names(type(self))
        return {k: v for k, v in vars(self).copy().items() if k not in private}

    def __getstate__(self) -> dict[str, Any]:
        return pack({"attributes": self._attributes(), "record": self._record()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not ("format" in state and "python" in state):  # a subclass's own way
            vars(self).update(state)
        elif state["format"] > FORMAT:
            raise pickle.UnpicklingError(
                f"This {type(self).__name__} was saved in format {state['format']}, "
                f"but this version of skhedge reads formats up to {FORMAT}. Upgrade "
                "skhedge."
            )
        elif state["format"] == 1:
            _fill(self, format_1.read(state, type(self), rebuild))
        else:
            _fill(self, unpack(state, type(self)))


class SavedValue(Saved, Value):
    """An immutable object, whose record gives all that this package keeps in it."""

    _overridable: ClassVar[frozenset[str]] = frozenset()  # which a subclass may set

    def _attributes(self) -> dict[str, Any]:
        """Those that a user's subclass adds."""
        if _is_ours(type(self)):
            return {}
        bare = blank(type(self))
        bare._restore(self._record())
        ours = {*vars(bare), *_our_cached_names(type(self))} - self._overridable
        return {k: v for k, v in super()._attributes().items() if k not in ours}


def describe(value: Saved) -> Record:
    """An object as part of another's record, so that they share their functions."""
    return {
        "class": _public_path(type(value)),
        "attributes": value._attributes(),
        "record": value._record(),
    }


def rebuild(description: Record) -> Any:
    """Undo `describe`."""
    return _fill(blank(description["class"]), description)


def _fill(value: Saved, description: Record) -> Saved:
    vars(value).update(description["attributes"])
    value._restore(description["record"])
    vars(value).update(description["attributes"])  # a subclass's values prevail
    return value
