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
        }

    @classmethod
    def restored(cls, record: Record) -> "Labels":
        """Undo `record`."""
        return cls(record["n_features"], record["columns"], record["dates"])

    def follows(self, seen: "Labels") -> bool:
        """Whether both have dates, and these start after those `seen`."""
        if not (self.dates and seen.dates):
            return False
        return is_later(self.dates[0], seen.dates[1], self.dates_may_repeat)

    def after(self, seen: "Labels | None", owner: str) -> "Labels":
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
            if columns is seen.columns:
                return seen
        elif seen.dates and not self.follows(seen):
            raise ValueError(
                f"X starts on {self.dates[0]}, but the rounds up to {seen.dates[1]} "
                f"have been learnt already. {DATE_FIX}"
            )
        return Labels(self.n_features_in_, columns, self.dates or seen.dates)

    def _columns_after(self, seen: "Labels") -> tuple[Hashable, ...] | None:
        """Names prevail over the numbers 0, 1, ... that pandas gives by default."""
        old, new, plain = seen.columns, self.columns, tuple(range(self.n_features_in_))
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

    def finite(self, name: str = "X", missing: bool = False) -> "Table":
        """The table, if it has no infinity, nor NaN unless values may be `missing`."""
        values = self.values
        if (first := first_not_finite(values.ravel())) >= 0 and missing:
            first = first_not_finite(np.where(np.isnan(values), 0, values).reshape(-1))
        if first >= 0:
            what = "NaN" if np.isnan(values.flat[first]) else "infinity"
            raise ValueError(f"{name} contains {what} at {self.where(first)}.")
        return self
