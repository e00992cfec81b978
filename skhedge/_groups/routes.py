"""Send the rows of a call to the slots of their keys."""

from collections.abc import Hashable
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skhedge._numerics.arrays import Array
from skhedge._tables import DATE_FIX, LongTable, check_aligned, first_out_of_order


class Route(NamedTuple):
    """In this `order` of the rows, ``slots[k]`` has those from ``starts[k]`` on."""

    order: Array
    slots: Array
    starts: Array
    keys: list[Hashable]  # by row
    new_keys: list[Hashable]  # which take the next slots

    @classmethod
    def of(cls, table: LongTable, known: dict[Hashable, int]) -> Route:
        """For a table, given the slots of the `known` keys."""
        keys = _keys(table)
        new_keys = []
        by_row = np.fromiter(map(known.get, keys, repeat(-1)), np.int64, len(keys))
        if len(rows := np.flatnonzero(by_row < 0)):
            unseen = pd.Index([keys[row] for row in rows], object, tupleize_cols=False)
            codes, found = pd.factorize(unseen)
            has_gap = np.array([*map(_has_gap, found), True])  # the last is for code -1
            if (is_missing := has_gap[codes]).any():
                raise ValueError(
                    f"The key of row {rows[is_missing.argmax()]} is missing."
                )
            by_row[rows], new_keys = len(known) + codes, found.tolist()
        order = np.argsort(by_row, kind="stable")
        by_row = by_row[order]
        firsts = np.flatnonzero(np.diff(by_row, prepend=-1))
        return cls(order, by_row[firsts], np.append(firsts, len(keys)), keys, new_keys)

    def key_of(self, slot: int) -> Hashable:
        """The key that has this slot."""
        return self.keys[self.order[self.starts[self.slots.searchsorted(slot)]]]

    def last_dates(self, dates: Array, before: Array) -> Array:
        """Each slot's last date, once its dates are known to follow that `before`."""
        dates = dates[self.order]
        if (place := first_out_of_order(dates, self.starts, before)) is not None:
            row = self.order[place]
            raise ValueError(
                f"For the key {self.keys[row]!r}: the date in row {row} of X is "
                f"missing, or does not follow that key's last one. {DATE_FIX}"
            )
        return dates[self.starts[1:] - 1]

    def undone(self, result: Any) -> Any:
        """A result of `Members.run`, in the rows' own order."""
        if result is None:
            return None
        if isinstance(result, tuple):
            return tuple(map(self.undone, result))
        unsorted = np.empty_like(result)
        unsorted[self.order] = result
        return unsorted


def _has_gap(key: Hashable) -> bool:
    return isinstance(key, tuple) and any(map(pd.isna, key))


def _keys(table: LongTable) -> list[Hashable]:
    keys, X = table.keys, table.X
    check_aligned(table, keys, "groups")
    if not isinstance(keys, list | tuple | range | pd.Index):
        keys = np.asarray(keys)
        if keys.ndim != 1:
            raise ValueError(f"groups must have shape (n_rows,), got {keys.shape}.")
        keys = pd.Index(keys) if keys.dtype.kind in "mM" else keys.tolist()
    n_rows = len(keys) if X is None else X.shape[0] if issparse(X) else len(X)
    if n_rows != len(keys):
        raise ValueError(f"X has {n_rows} rows, but groups has {len(keys)}.")
    return keys.tolist() if isinstance(keys, pd.Index) else list(keys)
