"""The keys of `ByGroup`: which learner each row goes to, and how they are all held."""

from collections.abc import Hashable
from copy import copy
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

from skhedge._driver.access import given_loss
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.parameters import same
from skhedge._driver.rounds import row_reader
from skhedge._driver.rows import row_format
from skhedge._estimator import Estimator
from skhedge._groups.aggregators import Aggregators
from skhedge._groups.bandits import Bandits
from skhedge._groups.learners import Covers, GradientLearners
from skhedge._groups.members import Call, Members, rows_of
from skhedge._groups.routes import Route
from skhedge._groups.separate import Separate, seed_names
from skhedge._groups.stacked import Stacked
from skhedge._numerics.arrays import Array, seed_of
from skhedge._saving import Record
from skhedge._tables import (
    Labels,
    LongTable,
    check_aligned,
    check_columns,
    in_order,
    per_row_options,
)
from skhedge.model_selection import RegretSearchCV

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


def _requires_y(estimator: Any) -> bool:
    """Whether the estimator, or the last of its steps, learns from a target."""
    if isinstance(estimator, RegretSearchCV):
        return _requires_y(estimator.estimator)
    if hasattr(estimator, "steps"):
        return _requires_y(estimator.steps[-1][1])
    if isinstance(estimator, OnlineLearner):
        link = row_reader(given_loss(estimator))
        if row_format(link.__class__).takes_y(link):
            return True
    return get_tags(estimator).target_tags.required


def _parameters(estimator: Any) -> tuple[Any, ...]:
    return estimator, *estimator.get_params().values()


class Streams:
    """Keys and their learners. It changes in place, as the last step of a call."""

    members: Members | None = None  # from the first call on
    labels: Labels | None = None  # of the first table
    names: Any = None  # a dict, with those of the columns of "y" and "actions"

    def __init__(self, estimator: Any) -> None:
        if not hasattr(estimator, "partial_fit"):
            raise TypeError(f"estimator must have partial_fit, got {estimator!r}.")
        self.estimator = clone(estimator)
        self._parameters = _parameters(estimator)
        given = [self.estimator.get_params()[name] for name in seed_names(estimator)]
        self.seed = seed_of(given[-1] if given else 0)
        self.slots: dict[Hashable, int] = {}
        self.seeds = np.empty(0, np.int64)
        self.last_dates = np.empty(0)
        self.is_fitted = False
        self._requires_y = _requires_y(estimator)
        has_steps = any(name.endswith("steps") for name in estimator.get_params())
        self._reads_names = has_steps or not isinstance(estimator, Estimator)

    @property
    def needs_y(self) -> bool:
        """Whether the learners need a target, and have no feature that is named "y"."""
        return self._requires_y and "y" not in (
            (self.labels and self.labels.columns) or ()
        )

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
        route = Route.of(table, self.slots)
        if not route.keys:
            return np.empty(0)
        seeds, last_dates, new_dates = self.seeds, self.last_dates, None
        if route.new_keys:
            seeds = np.append(seeds, list(map(self._seed_of, route.new_keys)))
            last_dates = np.append(last_dates, np.full(len(route.new_keys), -np.inf))
        if table.dates is not None and method in _LEARNING:
            new_dates = route.last_dates(table.dates, last_dates[route.slots])
        y, names = _in_order(table.y, self.names, "y")
        if "actions" in options:
            actions, names = _in_order(options["actions"], names, "actions")
            options = options | {"actions": actions}
        members, labels, call = self._members_for(
            *_call(method, table._replace(y=y), options, route, seeds)
        )
        try:
            result, commit = members.run(call, n_jobs)
        except _NAMED_ERRORS as error:
            raise self._named(error, members, call, labels, route) from error
        result = route.undone(result)
        if method in (*_LEARNING, "sample"):
            commit()
            self.slots.update(zip(route.new_keys, range(len(self.slots), len(seeds))))
            self.members, self.seeds, self.last_dates = members, seeds, last_dates
        if method in _LEARNING:
            self.labels, self.names, self.is_fitted = labels, names, True
        if new_dates is not None:
            last_dates[route.slots] = new_dates
        return result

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
        # Transformers and other libraries' estimators do.
        have_seen = is_alike and seen and call.slots[-1] < len(self.seeds)
        return (
            self._separate(members),
            known,
            call
            if have_seen and not self._reads_names
            else _with_columns(call, labels),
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
        route: Route,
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
        key = route.key_of(error.slot)  # type: ignore[attr-defined]
        return kind(f"For the key {key!r}, with its rows counted from 0: {error}")

    def learner(self, key: Hashable) -> Any:
        """A copy of a key's learner."""
        assert self.members is not None
        return self.members.learner(self.slots[key], self.seeds[self.slots[key]])

    def without(self, dropped: list[Hashable]) -> Self:
        """A copy that lacks these keys."""
        new = copy(self)
        gone = set(dropped)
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
            "names": self.names,
            "members": self.members and self.members.record(),
        }

    @classmethod
    def restored(cls, record: Record, estimator: Any) -> Self:
        """Undo `record`. `estimator` is the parameter, whose clone it holds."""
        new = cls(estimator)
        new.estimator = record["estimator"]
        new.seed = record["seed"]
        new.seeds = record["seeds"]
        new.slots = {key: slot for slot, key in enumerate(record["keys"])}
        new.last_dates = np.array(record["last_dates"])
        new.is_fitted = record["is_fitted"]
        new.labels = record["labels"] and Labels.restored(record["labels"])
        new.names = record["names"]
        if own := record["members"]:
            is_separate = "learners" in own
            new.members = (
                Separate(new.estimator, [])
                if is_separate
                else _first_members(new.estimator, new.labels)
            )
            new.members.restore(own)
        return new


def _in_order(values: Any, seen: Any, name: str) -> tuple[Any, Any]:
    """As `in_order`. The learners get arrays, so they cannot match columns by name."""
    if not hasattr(values, "columns"):
        return values, seen
    return in_order(values, len(values), seen, name)


def _call(
    method: str, table: LongTable, options: Any, route: Route, seeds: Array
) -> tuple[Call, Labels | None]:
    """The call with its rows in the order of their slots, and the table's labels."""
    X, labels = _plain(table.X)
    order = route.order
    per_row = {
        name: rows_of(_per_row(value, table, len(order), name), order)
        for name, value in per_row_options(options).items()
    }
    others = {name: value for name, value in options.items() if name not in per_row}
    y = None if table.y is None else _per_row(table.y, table, len(order), "y")
    rows = rows_of(X, order), rows_of(y, order), per_row
    return Call(
        method, route.slots, route.starts, *rows, others, seeds[route.slots]
    ), labels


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
    if isinstance(values, pd.Series) and values.hasnans and name != "within":
        values = values.to_numpy(na_value=np.nan)
    values = list(values) if name == "within" else np.atleast_1d(np.asarray(values))
    if len(values) != n_rows:
        raise ValueError(f"There are {n_rows} rows, but {name} has {len(values)}.")
    return values
