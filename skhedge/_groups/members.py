"""What `ByGroup` asks of the learners of its keys, however they are held."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from skhedge._numerics.arrays import Array
from skhedge._numerics.threads import each
from skhedge._saving import Record
from skhedge._tables import Labels


class Call(NamedTuple):
    """One call of a method, with its rows in the order of their keys.

    The learner in ``slots[k]`` has the rows from ``starts[k]`` to ``starts[k + 1]``. A
    slot that is not there yet is for a new key. Slots rise.
    """

    method: str  # "partial_fit", "play", "sample", or one that only reads
    slots: Array
    starts: Array
    X: Any  # an array, a frame or a list of losses; None for `sample` without features
    y: Any
    per_row: dict[str, Any]  # options with an entry for each row, such as density
    options: dict[str, Any]  # the others
    seeds: Array  # for each slot, the `random_state` of its learner

    def of_keys(self, first: int, last: int) -> Call:
        """The part for ``slots[first:last]``."""
        starts = self.starts[first : last + 1]
        rows = slice(starts[0], starts[-1])
        return Call(
            self.method,
            self.slots[first:last],
            starts - starts[0],
            rows_of(self.X, rows),
            rows_of(self.y, rows),
            {name: rows_of(values, rows) for name, values in self.per_row.items()},
            self.options,
            self.seeds[first:last],
        )

    def parts(self, n_keys: int) -> list[Call]:
        """Parts of at most so many keys."""
        firsts = range(0, len(self.slots), n_keys)
        return [self.of_keys(first, first + n_keys) for first in firsts]


def rows_of(values: Any, rows: slice | Array) -> Any:
    """Some rows of None, a frame, a list, an array or a `Loss`."""
    if isinstance(values, list) and not isinstance(rows, slice):
        return [values[row] for row in rows]
    if type(values) is np.ndarray and not isinstance(rows, slice):
        return values.take(rows, axis=0)  # far faster than indexing
    return None if values is None else getattr(values, "iloc", values)[rows]


class Members(ABC):
    """The learners of all keys. Each has a slot, counted from 0."""

    labels: Labels | None = None  # of the tables, once they are known

    @abstractmethod
    def takes(self, call: Call) -> bool:
        """Whether it can do this. If not, `ByGroup` goes on with separate learners."""

    @abstractmethod
    def run(self, call: Call, n_jobs: int | None) -> tuple[Any, Callable[[], None]]:
        """The result for the rows, and a function that makes the changes.

        Nothing changes until that is called, and it cannot fail. The result is None, an
        array with an entry for each row, or a tuple of such.
        """

    @abstractmethod
    def learner(self, slot: int, seed: int) -> Any:
        """A copy of one key's learner, whose `random_state` is `seed`."""

    @abstractmethod
    def only(self, slots: Array) -> Self:
        """A copy with just these rising slots, numbered anew."""

    @abstractmethod
    def record(self) -> Record:
        """What is saved."""

    @abstractmethod
    def restore(self, record: Record) -> None:
        """Undo `record`, given that these are the same estimator's first members."""


def shared_out(
    function: Callable[..., Any],
    tasks: Sequence[tuple[Any, ...]],
    n_jobs: int | None,
    in_threads: bool,
) -> list[Any]:
    """``function(*task)`` for each: through joblib, or else here."""
    if n_jobs is not None and len(tasks) > 1:
        # Given as arguments, arrays would be scattered to Dask's workers, and be lost
        # with them. As part of the function, the scheduler can send them again.
        return Parallel(n_jobs)(delayed(partial(function, *task))() for task in tasks)
    if in_threads:
        return each(lambda task: function(*task), tasks)
    return [function(*task) for task in tasks]


def joined(results: list[Any]) -> Any:
    """The results of parts, one after the other."""
    if results[0] is None:
        return None
    if isinstance(results[0], tuple):
        return tuple(map(np.concatenate, zip(*results)))
    return np.concatenate(results)
