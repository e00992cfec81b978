"""The keys of `ByGroup`: which learner each row goes to, and how they are all held."""

from collections.abc import Hashable
from copy import copy
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skhedge._driver.parameters import same
from skhedge._groups.aggregators import Aggregators
from skhedge._groups.bandits import Bandits
from skhedge._groups.learners import Covers, GradientLearners
from skhedge._groups.members import Call, Members, rows_of
from skhedge._groups.separate import Separate, seed_names
from skhedge._groups.stacked import Stacked
from skhedge._numerics.arrays import Array, seed_of
from skhedge._saving import Record
from skhedge._tables import (
    DATE_FIX,
    Labels,
    LongTable,
    check_aligned,
    check_columns,
    first_out_of_order,
)

_PER_ROW = "actions", "density", "within", "sample_weight"  # if they are not one value
_LEARNING = "partial_fit", "play"
_NAMED_ERRORS = ValueError, TypeError, KeyError, IndexError
_MIXED = Labels(0)  # stands for the labels once tables have had different columns


def _first_members(estimator: Any, labels: Labels | None) -> Members:
    """The fastest way to hold the learners, for tables with these labels."""
    if Bandits.applies(estimator):
        return Bandits(estimator, labels)
    for rule in Aggregators, GradientLearners, Covers:
        if rule.applies(estimator, labels):
            return Stacked(rule(estimator, labels))  # type: ignore[arg-type]
    return Separate(estimator, [])


def _parameters(estimator: Any) -> tuple[Any, ...]:
    return estimator, *estimator.get_params().values()


class Streams:
    """Keys and their learners. It changes in place, as the last step of a call."""

    members: Members | None = None  # from the first call on
    labels: Labels | None = None  # of the first table

    def __init__(self, estimator: Any) -> None:
        if not hasattr(estimator, "partial_fit"):
            raise TypeError(f"estimator must have partial_fit, got {estimator!r}.")
        self.estimator, self._parameters = clone(estimator), _parameters(estimator)
        given = [self.estimator.get_params()[name] for name in seed_names(estimator)]
        self.seed = seed_of(given[-1] if given else 0)
        self.slots: dict[Hashable, int] = {}
        self.seeds, self.last_dates = np.empty(0, np.int64), np.empty(0)
        self.is_fitted = False

    def are_of(self, estimator: Any) -> bool:
        """Whether the estimator is as it was at the start."""
        return same(self._parameters, _parameters(estimator))

    def _seed_of(self, key: Hashable) -> int:
        """The same in every process, and for keys that are equal, as 1 and 1.0 are."""
        parts = key if isinstance(key, tuple) else (key,)
        whole = [
            int(p) if isinstance(p, float | np.floating) and p.is_integer() else p
            for p in parts
        ]
        text = repr([self.seed, *map(str, whole)]).encode()
        return int.from_bytes(blake2b(text, digest_size=4).digest())

    def run(
        self, method: str, table: LongTable, options: Any, n_jobs: int | None
    ) -> Any:
        """Call a method of each key's learner on its rows, and join the results."""
        codes, keys = _factorized(table)
        if not keys:
            return np.empty(0)
        slots = np.array([self.slots.get(key, -1) for key in keys])
        new_keys = [keys[k] for k in np.flatnonzero(slots < 0)]
        slots[slots < 0] = len(self.slots) + np.arange(len(new_keys))
        seeds, last_dates = self.seeds, self.last_dates
        if new_keys:
            seeds = np.append(seeds, list(map(self._seed_of, new_keys)))
            last_dates = np.append(last_dates, np.full(len(new_keys), -np.inf))

        order = np.argsort(slots[codes], kind="stable")
        by_slot = np.argsort(slots)
        starts = np.append(0, np.bincount(codes)[by_slot].cumsum())
        slots, named = slots[by_slot], _Keys(keys, slots)
        dates = (
            table.dates[order]
            if table.dates is not None and method in _LEARNING
            else None
        )
        if (
            dates is not None
            and (row := first_out_of_order(dates, starts, last_dates[slots]))
            is not None
        ):
            key = named.of(slots[np.searchsorted(starts, row, "right") - 1])
            raise ValueError(
                f"For the key {key!r}: the date in row {order[row]} of X is missing, "
                f"or does not follow that key's last one. {DATE_FIX}"
            )
        X, labels = _plain(table.X)
        per_row = {
            name: rows_of(_per_row(value, table, len(order), name), order)
            for name, value in options.items()
            if name in _PER_ROW and hasattr(value, "__len__")
        }
        options = {
            name: value for name, value in options.items() if name not in per_row
        }
        y = None if table.y is None else _per_row(table.y, table, len(order), "y")
        call = Call(
            method,
            slots,
            starts,
            rows_of(X, order),
            rows_of(y, order),
            per_row,
            options,
            seeds[slots],
        )

        members, labels, call = self._members_for(call, labels)
        try:
            result, commit = members.run(call, n_jobs)
        except _NAMED_ERRORS as error:
            raise self._named(error, members, call, labels, named) from error
        if method in (*_LEARNING, "sample"):
            commit()
            self.slots.update(zip(new_keys, range(len(self.slots), len(seeds))))
            self.members, self.seeds, self.last_dates = members, seeds, last_dates
        if method in _LEARNING:
            self.labels, self.is_fitted = labels, True
            if dates is not None:
                last_dates[slots] = dates[starts[1:] - 1]
        return _in_order(result, order)

    def _members_for(
        self, call: Call, labels: Labels | None
    ) -> tuple[Members, Labels | None, Call]:
        """Members that take the call, the labels to remember, and the call for them."""
        members, seen = self.members, self.labels
        is_alike = not (labels and seen) or labels in (
            seen,
            Labels(seen.n_features_in_),
        )
        known = (seen or labels) if is_alike else _MIXED
        if members is None:
            members = _first_members(self.estimator, known)
        if is_alike and not isinstance(members, Separate) and members.takes(call):
            members.labels = known  # `sample` may have come before any table
            return members, known, call
        # Frames are slow, and learners that have seen these columns do not need them.
        have_seen = is_alike and seen and call.slots[-1] < len(self.seeds)
        return (
            self._separate(members),
            known,
            call if have_seen else _with_columns(call, labels),
        )

    def _separate(self, members: Members) -> Separate:
        if isinstance(members, Separate):
            return members
        return Separate(
            self.estimator,
            list(map(members.learner, range(len(self.seeds)), self.seeds.tolist())),
        )

    def _named(
        self,
        error: Exception,
        members: Members,
        call: Call,
        labels: Labels | None,
        keys: "_Keys",
    ) -> Exception:
        """The error of the first key that fails, as its own learner would raise it."""
        while len(call.slots) > 1 and not hasattr(error, "slot"):
            call, rest = call.parts(-(-len(call.slots) // 2))
            try:
                members.run(call, None)
                call = rest
            except _NAMED_ERRORS:
                pass
        if not hasattr(error, "slot"):
            slot = int(call.slots[0])
            own = (
                [members.learner(slot, self.seeds[slot])]
                if slot < len(self.seeds)
                else []
            )
            try:
                alone = _with_columns(call, labels)._replace(slots=np.zeros(1, int))
                Separate(self.estimator, own).run(alone, None)
            except _NAMED_ERRORS as its_own:
                error = its_own
            error.slot = slot  # type: ignore[attr-defined]
        kinds = NotFittedError, *_NAMED_ERRORS  # their subclasses may take no message
        kind = next(kind for kind in kinds if isinstance(error, kind))
        key = keys.of(error.slot)  # type: ignore[attr-defined]
        return kind(f"For the key {key!r}, with its rows counted from 0: {error}")

    def learner(self, key: Hashable) -> Any:
        """A copy of a key's learner."""
        assert self.members is not None
        return self.members.learner(self.slots[key], self.seeds[self.slots[key]])

    def without(self, dropped: list[Hashable]) -> Self:
        """A copy that lacks these keys."""
        new, gone = copy(self), set(dropped)
        kept = {key: slot for key, slot in self.slots.items() if key not in gone}
        slots = np.fromiter(kept.values(), int, len(kept))
        new.slots = dict(zip(kept, range(len(kept))))
        new.seeds, new.last_dates = self.seeds[slots], self.last_dates[slots]
        new.members = self.members and self.members.only(slots)
        return new

    def record(self) -> Record:
        """What is saved."""
        return {
            "estimator": self.estimator,
            "seed": self.seed,
            "keys": list(self.slots),
            "seeds": self.seeds,
            "last_dates": self.last_dates.copy(),
            "is_fitted": self.is_fitted,
            "labels": self.labels and self.labels.record(),
            "members": self.members and self.members.record(),
        }

    @classmethod
    def restored(cls, record: Record, estimator: Any) -> Self:
        """Undo `record`. `estimator` is the parameter, whose clone it holds."""
        new = cls(estimator)
        new.estimator, new.seed, new.seeds = (
            record["estimator"],
            record["seed"],
            record["seeds"],
        )
        new.slots = {key: slot for slot, key in enumerate(record["keys"])}
        new.last_dates, new.is_fitted = (
            np.array(record["last_dates"]),
            record["is_fitted"],
        )
        new.labels = record["labels"] and Labels.restored(record["labels"])
        if own := record["members"]:
            is_separate = "learners" in own
            new.members = (
                Separate(new.estimator, [])
                if is_separate
                else _first_members(new.estimator, new.labels)
            )
            new.members.restore(own)
        return new


class _Keys(NamedTuple):
    """The keys of a call, and their slots."""

    keys: list[Hashable]
    slots: Array

    def of(self, slot: int) -> Hashable:
        return self.keys[int(np.argmax(self.slots == slot))]


def _factorized(table: LongTable) -> tuple[Array, list[Hashable]]:
    """For each row the place of its key, and the keys."""
    keys = table.keys
    check_aligned(table, keys, "groups")
    if isinstance(keys, list | tuple | range):
        keys = pd.Index(keys, tupleize_cols=False)
    elif not isinstance(keys, pd.Series | pd.Index):
        keys = np.asarray(keys)
    if keys.ndim != 1:
        raise ValueError(f"groups must have shape (n_rows,), got {keys.shape}.")
    if table.X is not None and _n_rows(table.X) != len(keys):
        raise ValueError(f"X has {_n_rows(table.X)} rows, but groups has {len(keys)}.")
    codes, found = pd.factorize(keys)
    if len(codes) and codes.min() < 0:
        raise ValueError(f"The key of row {codes.argmin()} is missing.")
    return codes, found.tolist()


def _n_rows(X: Any) -> int:
    return X.shape[0] if issparse(X) else len(X)


def _plain(X: Any) -> tuple[Any, Labels | None]:
    """A table of numbers as an array of floats, with its labels; else X as it is."""
    if isinstance(X, pd.DataFrame):
        if not all(dtype.kind in "fiub" for dtype in X.dtypes):
            return X.reset_index(drop=True), None
        check_columns(X, columns := tuple(X.columns), "X")
        return X.to_numpy(float, na_value=np.nan), Labels(X.shape[1], columns)
    if issparse(X):
        return X.tocsr(), None
    if (
        X is None
        or callable(X)
        or not (len(X) and np.asarray(X[0]).dtype.kind in "fiub")
    ):
        return X, None
    values: Array = np.ma.filled(np.ma.asarray(X, float), np.nan).reshape(len(X), -1)
    return values, Labels(values.shape[1])


def _with_columns(call: Call, labels: Labels | None) -> Call:
    """With the names of the columns, for learners that read the table themselves."""
    if labels is None or labels.columns is None or isinstance(call.X, pd.DataFrame):
        return call
    return call._replace(X=pd.DataFrame(call.X, columns=list(labels.columns)))


def _per_row(values: Any, table: LongTable, n_rows: int, name: str) -> Any:
    """`values` as an array or a list, once it is known to fit the rows."""
    check_aligned(table, values, name)
    if isinstance(values, pd.Series) and values.dtype.kind == "f":
        values = values.to_numpy(float, na_value=np.nan)
    values = list(values) if name == "within" else np.atleast_1d(np.asarray(values))
    if len(values) != n_rows:
        raise ValueError(f"There are {n_rows} rows, but {name} has {len(values)}.")
    return values


def _in_order(result: Any, order: Array) -> Any:
    """Undo the sorting of the rows."""
    if result is None:
        return None
    if isinstance(result, tuple):
        return tuple(_in_order(part, order) for part in result)
    unsorted = np.empty_like(result)
    unsorted[order] = result
    return unsorted
