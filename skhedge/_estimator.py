"""What every estimator shares: its lock, copies, and what a notebook may read."""

import threading
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, ClassVar, Self, cast

from sklearn.base import BaseEstimator

from skhedge._numerics.pickling import CopiesItself, holds_resource
from skhedge._numerics.snapshot import Snapshots
from skhedge._saving import Saved

# Seconds: far longer than any change in place, which is that of a single round.
_SNAPSHOT_TIMEOUT = 0.2


class _Lock(type(threading.RLock())):  # type: ignore[misc]
    """A reentrant lock whose copy is a new one, for subclasses that pickle `vars`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class _OwnLock:
    """Gives an instance its lock on first use: constructors only store parameters."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.name, _Lock())  # one atomic step


def locked[F: Callable[..., Any]](method: F) -> F:
    """Run a method of an estimator while no other thread changes the estimator."""

    @wraps(method)
    def call(self: Estimator, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **options)

    return cast(F, call)


class Estimator(Saved, CopiesItself, BaseEstimator):
    """The base class of estimators. Whatever swaps in a new state holds `_lock`."""

    _lock = _OwnLock()
    # Attributes that are worked out from the whole stream, by a search that can fail.
    _costly: ClassVar[frozenset[str]] = frozenset()

    @locked
    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__()

    @locked
    def __copy__(self) -> Self:
        return self._sharing_attributes()

    def __sklearn_clone__(self) -> Self:
        """As usual, but a function that holds a lock or a file is copied around it."""
        functions = {
            name: Snapshots().take(value)
            for name, value in self.get_params(deep=False).items()
            if callable(value) and holds_resource(value)
        }
        rest = self._sharing_attributes()
        rest.__dict__.update(dict.fromkeys(functions))
        new = super(Estimator, rest).__sklearn_clone__()
        new.__dict__.update(functions)
        return new

    def _sharing_attributes(self) -> Self:
        new = object.__new__(type(self))
        new.__dict__.update(vars(self))
        new._lock = _Lock()
        return new

    def _snapshot(self, take: Callable[[Any], Any]) -> Self:
        """A copy for a function that refers to this estimator. It shares the state.

        The thread that holds the lock may be waiting for one that ours holds. A call
        that takes so long swaps in its state last, so the old one is safe to read.
        """
        if self._lock.acquire(timeout=_SNAPSHOT_TIMEOUT):
            try:
                new = copy(self)
            finally:
                self._lock.release()
        else:
            new = self._sharing_attributes()
        parameters = new.get_params(deep=False)  # the state knows these by identity
        for name, value in new._attributes().items():
            if name not in parameters:
                new.__dict__[name] = take(value)
        return new

    def __dir__(self) -> list[str]:
        """The attributes that are there and cheap. Notebooks read each one listed."""
        is_fitted = self.__sklearn_is_fitted__()

        def is_listed(name: str) -> bool:
            if isinstance(getattr(type(self), name, None), property):
                is_learnt = name.endswith("_") and not name.startswith("_")
                if name in self._costly or (is_learnt and not is_fitted):
                    return False
            try:
                return hasattr(self, name)
            except TypeError, ValueError:  # a bad parameter, which `fit` will name
                return False

        return list(filter(is_listed, object.__dir__(self)))

    def __sklearn_is_fitted__(self) -> bool:
        raise NotImplementedError
