"""Read tables as users have them, or say in which row and column that fails."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skhedge._numerics.arrays import Array, first_not_finite
from skhedge._saving import Record

_DATES = ("datetime64", "datetime", "date", "period")


class Labels(NamedTuple):
    """What later tables must agree with."""

    n_features_in_: int
    columns: tuple[Hashable, ...] | None = None
    dates: tuple[Any, Any] | None = None  # of the first and the last row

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

    def after(self, seen: "Labels | None", owner: str) -> "Labels":
        """The labels to remember, once these are known to follow those `seen`."""
        if seen is None or self == (seen[0], seen[1], None):
            return seen or self
        if self.n_features_in_ != seen.n_features_in_:
            raise ValueError(
                f"X has {self.n_features_in_} features, but {owner} is expecting "
                f"{seen.n_features_in_} features as input."
            )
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
        if self.dates and seen.dates and not _is_later(self.dates[0], seen.dates[1]):
            raise ValueError(
                f"X starts on {self.dates[0]}, but the rounds up to {seen.dates[1]} "
                f"have been learnt already. {_DATE_FIX}"
            )
        return Labels(self.n_features_in_, old or new, self.dates or seen.dates)


_DATE_FIX = (
    "Each row is a round, so dates must rise. Sort the table and drop what repeats, "
    "or use reset_index(drop=True) if this order is meant."
)


def _is_later(date: Any, other: Any) -> bool:
    try:
        return bool(date > other)
    except TypeError as error:
        raise ValueError(
            f"The date {date!r} cannot follow {other!r}: {error}"
        ) from None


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


def read_table(
    X: Any,
    one_row: bool,
    *,
    numeric: bool = True,
    ordered: bool = True,
    name: str = "X",
) -> Table:
    """Copy a table to floats, or if it need not be `numeric`, to a frame or an array.

    With `one_row`, a vector is one round, unless it is indexed by dates. If the table
    must be `ordered`, dates in its index must rise.
    """
    if _is_ready(X) and 2 - one_row <= X.ndim <= 2:
        values = X.copy() if X.ndim == 2 else X[None].copy()
        return Table(values, Labels(values.shape[1]))
    index = columns = dates = None
    if one_row and numeric and type(X) is pd.Series and (row := _plain_row(X, ordered)):
        return row
    if isinstance(X, list | tuple) and X and isinstance(X[0], pd.Series):
        X = pd.DataFrame(X)
    if isinstance(X, pd.Series):
        if _holds_dates(X.index):
            X = X.to_frame()
        elif one_row:
            X = pd.DataFrame(
                X.to_numpy()[None], None if X.name is None else [X.name], X.index
            )
    elif hasattr(X, "columns") and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({column: np.asarray(X[column]) for column in X.columns})
    if isinstance(X, pd.DataFrame):
        index, columns = X.index, tuple(X.columns.tolist())
        dates = _dates(index, name) if ordered and len(index) else None
        if numeric:
            X = _floats(X, name)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if numeric or index is None:
        if getattr(getattr(X, "dtype", None), "kind", "") in ("m", "M"):
            raise ValueError(f"{name} must hold numbers, but holds dates or durations.")
        if not _is_ready(X):
            X = check_array(
                X,
                dtype=np.float64 if numeric else "numeric",
                ensure_2d=False,
                ensure_all_finite=False,
                input_name=name,
            )
        X = np.array(X, order="C", ndmin=1 + one_row)
    if X.ndim != 2:
        raise ValueError(
            f"{name} must have shape (n_rounds, n_features), got {X.shape}. Reshape "
            "your data, or pass a single round to partial_fit."
        )
    return Table(X, Labels(X.shape[1], columns, dates), index)


def _plain_row(row: pd.Series, ordered: bool) -> Table | None:
    """A row of floats, without the cost of making a frame of it."""
    values, name = row.to_numpy(), row.name
    is_date = isinstance(name, pd.Timestamp)
    plain = is_date or name is None or isinstance(name, int | np.integer)
    if not (plain and _is_ready(values)) or _holds_dates(row.index):
        return None
    dates = (name, name) if is_date and ordered else None
    labels = Labels(len(values), tuple(row.index.tolist()), dates)
    return Table(values[None].copy(), labels, [name or 0])


def _is_ready(X: Any) -> bool:
    return type(X) is np.ndarray and X.dtype == np.float64 and X.size > 0


def _floats(frame: pd.DataFrame, name: str) -> Array:
    if (values := frame.to_numpy()).dtype.kind in "fiub":
        return values
    values = np.empty(frame.shape)
    for j, (label, column) in enumerate(frame.items()):
        if column.dtype.kind in "mMc" or _holds_dates(pd.Index(column)):
            raise ValueError(
                f"Column {j} ({label!r}) of {name} holds {column.dtype}, not real "
                "numbers. If these are the dates, make them the index, as with "
                "set_index."
            )
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if (lost := (numbers.isna() & column.notna()).to_numpy()).any():
            row = lost.argmax()
            raise ValueError(
                f"{name} holds {column.iloc[row]!r}, which is not a number, at row "
                f"{row} ({frame.index[row]}), column {j} ({label!r})."
            )
        values[:, j] = numbers.to_numpy(float, na_value=np.nan)
    return values


def _holds_dates(index: pd.Index) -> bool:
    return index.inferred_type in _DATES


def _dates(index: pd.Index, name: str) -> tuple[Any, Any] | None:
    """The first and last date, once the dates are known to rise."""
    if index.nlevels == 1:
        index = index.get_level_values(0)
    if index.inferred_type == "string" and index.str.match(r"\d{4}-\d\d-\d\d").all():
        index = pd.to_datetime(index, format="ISO8601", utc=True).tz_localize(None)
    if not _holds_dates(index):
        return None
    if not (index.is_monotonic_increasing and index.is_unique) or index.hasnans:
        row = (
            1 + np.argmin(np.append(index[1:] > index[:-1], False))
            if len(index) > 1
            else 0
        )
        raise ValueError(
            f"Row {row} of {name} is dated {index[row]}, after {index[row - 1]}. "
            f"{_DATE_FIX}"
        )
    return index[0], index[-1]


def check_aligned(X: Any, y: Any, name: str = "y") -> None:
    """Refuse a `y` whose index differs from that of X."""
    index = getattr(X, "index", None)
    if not (isinstance(y, pd.Series | pd.DataFrame) and isinstance(index, pd.Index)):
        return
    if len(y) == len(index) > 1 and not y.index.equals(index):
        row = np.argmax(y.index.astype(object) != index.astype(object))
        raise ValueError(
            f"The index of {name} differs from that of X: row {row} is {y.index[row]} "
            f"in {name}, but {index[row]} in X. Align them: {name}.loc[X.index]."
        )


def required_target(y: Any, owner: object) -> Any:
    """`y`, once it is known to be given."""
    if y is None:
        name = type(owner).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    return y


def read_target(y: Any, table: Table, *, missing: bool = False, name: str = "y") -> Any:
    """Copy `y` to floats of shape (n_rounds,). It must line up with the table."""
    if y is None:
        return None
    n_rounds = len(table.values)
    if n_rounds == 1:
        number = y.item() if _is_ready(y) and y.size == 1 else y
        if isinstance(number, (float, int)) and abs(number) < np.inf:
            return np.array([float(number)])
    if isinstance(y, pd.Series | pd.DataFrame):
        check_aligned(table, y, name)
        y = _floats(pd.DataFrame(y), name)
    y = np.asanyarray(y)
    if y.shape not in ((n_rounds,), (n_rounds, 1)) and not y.size == n_rounds == 1:
        raise ValueError(
            f"{name} must have shape ({n_rounds},), for the number of rounds in X, got "
            f"{y.shape}."
        )
    column = read_table(y.reshape(-1, 1), False, name=name)._replace(index=table.index)
    return column.finite(name, missing).values[:, 0]
