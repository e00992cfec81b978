"""A table that has been read, and the labels that later ones must agree with."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array, first_not_finite
from skhedge._saving import Record
from skhedge._tables.dates import DATE_FIX, is_later


class Labels(NamedTuple):
    """What later tables must agree with."""

    n_features_in_: int
    columns: tuple[Hashable, ...] | None = None
    dates: tuple[Any, Any] | None = None  # of the first and the last row
    dates_may_repeat: bool = False  # so that the first may be the last one seen
    unpriced: tuple[int, ...] = ()  # in a market, the columns that the last row lacks

    @property
    def feature_names_in_(self) -> Array:
        """The column names, if they are text."""
        if not (self.columns and all(isinstance(name, str) for name in self.columns)):
            raise AttributeError("No table with column names has been seen.")
        return np.array(self.columns, dtype=object)

    def record(self) -> Record:
        """What is saved."""
        return {
            "n_features": self.n_features_in_,
            "columns": self.columns,
            "dates": self.dates,
            "unpriced": self.unpriced,
        }

    @classmethod
    def restored(cls, record: Record) -> Labels:
        """Undo `record`."""
        labels = cls(record["n_features"], record["columns"], record["dates"])
        return labels._replace(unpriced=tuple(record.get("unpriced", ())))

    def places_of(self, seen: Labels | None) -> list[int] | None:
        """Where the columns `seen` are, if these are all of them and more, by name."""
        if seen is None or self.n_features_in_ <= seen.n_features_in_:
            return None
        if not (self._has_names and seen._has_names):
            return None
        places = {name: j for j, name in enumerate(self.columns or ())}
        found = [places[name] for name in seen.columns or () if name in places]
        return found if len(found) == seen.n_features_in_ else None

    @property
    def _has_names(self) -> bool:
        """Whether each column has its own, and not the number that pandas gives."""
        n, columns = self.n_features_in_, self.columns or ()
        return len(set(columns)) == n and columns != tuple(range(n))

    def widened(self, new: Labels) -> Labels:
        """These labels, had they had the columns of `new` all along."""
        return self._replace(n_features_in_=new.n_features_in_, columns=new.columns)

    def follows(self, seen: Labels) -> bool:
        """Whether both have dates, and these start after those `seen`."""
        if not (self.dates and seen.dates):
            return False
        return is_later(self.dates[0], seen.dates[1], self.dates_may_repeat)

    def after(self, seen: Labels | None, owner: str) -> Labels:
        """The labels to remember, once these are known to follow those `seen`."""
        if seen is None or (self is seen and not self.dates):
            return self
        if self.n_features_in_ != seen.n_features_in_:
            raise ValueError(
                f"X has {self.n_features_in_} features, but {owner} is expecting "
                f"{seen.n_features_in_} features as input."
            )
        columns = seen.columns
        if self.columns and self.columns != columns:
            columns = self._columns_after(seen)
        if not self.dates:
            if columns is seen.columns and self.unpriced == seen.unpriced:
                return seen
        elif seen.dates and not self.follows(seen):
            raise ValueError(
                f"X starts on {self.dates[0]}, but the rounds up to {seen.dates[1]} "
                f"have been learnt already. {DATE_FIX}"
            )
        dates = self.dates or seen.dates
        return Labels(self.n_features_in_, columns, dates, unpriced=self.unpriced)

    def _columns_after(self, seen: Labels) -> tuple[Hashable, ...] | None:
        """Names prevail over the numbers 0, 1, ... that pandas gives by default."""
        old = seen.columns
        new = self.columns
        plain = tuple(range(self.n_features_in_))
        if old == plain and hasattr(self, "feature_names_in_"):
            old = None
        if new == plain and hasattr(seen, "feature_names_in_"):
            new = None
        if old and new and old != new:
            at = [a == b for a, b in zip(old, new)].index(False)
            raise ValueError(
                "The feature names should match those that were passed during fit, in "
                f"the same order: column {at} is {new[at]!r}, but was {old[at]!r}."
            )
        return old or new


def with_columns(values: Array, places: list[int], n_columns: int, fill: Any) -> Array:
    """A wider array, with the columns of `values` at `places` and `fill` elsewhere."""
    wide = np.full((len(values), n_columns), fill, values.dtype)
    wide[:, places] = values
    return wide


class Table(NamedTuple):
    """One round a row."""

    values: Any
    labels: Labels
    index: Any = None

    def where(self, flat: int) -> str:
        """The place of an element, for an error message."""
        row, column = divmod(flat, self.labels.n_features_in_)
        at = "" if self.index is None else f" ({self.index[row]})"
        name = f" ({self.labels.columns[column]!r})" if self.labels.columns else ""
        return f"row {row}{at}, column {column}{name}"

    def finite(self, name: str = "X", missing: bool = False) -> Table:
        """The table, if it has no infinity, nor NaN unless values may be `missing`."""
        values = self.values
        if (first := first_not_finite(values.ravel())) >= 0 and missing:
            first = first_not_finite(np.where(np.isnan(values), 0, values).reshape(-1))
        if first >= 0:
            what = "NaN" if np.isnan(values.flat[first]) else "infinity"
            raise ValueError(f"{name} contains {what} at {self.where(first)}.")
        return self
