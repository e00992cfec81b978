"""Copy tables and targets to floats."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skhedge._numerics.arrays import FLOAT, Array, is_finite_number
from skhedge._tables.batches import as_batch, as_pandas
from skhedge._tables.dates import (
    FIRST_DAY,
    check_no_stray_row,
    date_range,
    holds_dates,
    is_spelled_as_date,
)
from skhedge._tables.labels import Labels, Table
from skhedge._tables.layout import (
    check_columns,
    check_no_date_column,
    check_no_totals,
    has_plain_headings,
)
from skhedge._tables.long import check_one_stream

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")  # which has only one reading
_NUMBERS = frozenset({float, int, np.float64, np.int64})
_unnamed = lru_cache(maxsize=64)(Labels)  # by width, so that a stream shares one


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
    if type(X) is list and one_row and numeric and X and type(X[0]) in _NUMBERS:
        row = np.array(X)
        X = row if row.dtype.kind in "fi" else X
    if type(X) is np.ndarray and X.size:
        is_real = X.dtype == FLOAT or (numeric and X.dtype.kind in "fiub")
        if is_real and (X.ndim == 2 or (one_row and X.ndim == 1)):
            values = np.array(X, FLOAT, order="C", ndmin=2)
            return Table(values, _unnamed(values.shape[1]))
    X = as_batch(X)
    may_repeat = False
    index = columns = dates = None
    if (
        one_row
        and numeric
        and type(X) is pd.Series
        and (table := _series_row(X, ordered))
    ):
        return table
    if isinstance(X, list | tuple) and X and isinstance(X[0], pd.Series):
        X = pd.DataFrame(X)
    if isinstance(X, pd.Series):
        if _is_dated(X):
            X = X.to_frame()
        elif one_row:
            X = pd.DataFrame(
                X.to_numpy()[None], None if X.name is None else [X.name], X.index
            )
    else:
        X = indexed_by_dates(X) if numeric else as_pandas(X)
    if isinstance(X, pd.DataFrame):
        index = X.index
        columns = tuple(X.columns.tolist())
        if len(index):
            check_columns(X, columns, name)
            check_no_stray_row(index, name)
            if ordered:
                check_one_stream(X, name)
                dates, may_repeat = date_range(index, name)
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
    if columns:
        check_no_totals(np.asarray(X), index, name)
        if numeric and ordered:
            check_no_date_column(X, columns, name)
    return Table(X, Labels(X.shape[1], columns, dates, may_repeat), index)


def indexed_by_dates(X: Any) -> Any:
    """As `as_pandas`. Other libraries have no index, so one column of dates is that."""
    if (frame := as_pandas(X)) is X:
        return X
    names = [name for name, column in frame.items() if holds_dates(pd.Index(column))]
    return frame.set_index(names) if len(names) == 1 < frame.shape[1] else frame


def _is_dated(series: pd.Series) -> bool:
    """Whether it is a column. Dates as text may also head a row, as maturities do."""
    if series.index.inferred_type != "string":
        return holds_dates(series.index)
    is_row = isinstance(series.name, int | np.integer) or is_spelled_as_date(
        series.name
    )
    return holds_dates(series.index) and not is_row


class _Headings(NamedTuple):
    """What the index of a row says."""

    source: pd.Index
    columns: tuple[Any, ...]
    are_plain: bool
    are_dates: bool


# Rows of one frame have views of one index, which need not be read again.
_last_headings = [_Headings(pd.Index([]), (), False, False)]


def _headings(index: pd.Index) -> _Headings:
    headings = _last_headings[0]
    if index is not headings.source and not index.is_(headings.source):
        columns = tuple(index.tolist())
        headings = _last_headings[0] = _Headings(
            index, columns, has_plain_headings(columns), holds_dates(index)
        )
    return headings


def _series_row(row: pd.Series, ordered: bool) -> Table | None:
    """A row of floats, without the cost of making a frame of it."""
    values, name = row.values, row.name
    if not _is_ready(values):
        return None
    date = name if isinstance(name, pd.Timestamp) else _iso_day(name)
    is_number = isinstance(name, (int, np.integer)) and name < FIRST_DAY
    if date is None and not is_number and name is not None:
        return None
    headings = _headings(row.index)
    if not headings.are_plain or (headings.are_dates and _is_dated(row)):
        return None
    dates = (date, date) if date is not None and ordered else None
    labels = Labels(len(values), headings.columns, dates)
    return Table(values[None].copy(), labels, [name or 0])


def _iso_day(name: Any) -> pd.Timestamp | None:
    if isinstance(name, str) and _ISO_DAY.fullmatch(name):
        try:
            return pd.Timestamp(name)
        except ValueError:  # as for a thirteenth month
            return None
    return None


def _is_ready(X: Any) -> bool:
    return type(X) is np.ndarray and X.dtype == np.float64 and X.size > 0


def _floats(frame: pd.DataFrame, name: str) -> Array:
    if (values := frame.to_numpy()).dtype.kind in "fiub":
        return values
    values = np.empty(frame.shape)
    for j, (label, column) in enumerate(frame.items()):
        if column.dtype.kind in "mMc" or holds_dates(pd.Index(column.dropna())):
            raise ValueError(
                f"Column {j} ({label!r}) of {name} holds values such as "
                f"{column.iloc[0]}, not real numbers. If these are the dates, make "
                "them the index, as with set_index or read_csv(..., index_col=0). In a "
                'long table for ByGroup, they may also be a column "ds".'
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


def read_target(
    y: Any,
    table: Table,
    *,
    missing: bool = False,
    plus_infinity: bool = False,
    name: str = "y",
) -> Any:
    """Copy `y` to floats of shape (n_rounds,). It must line up with the table.

    They must be finite, unless they may be `missing` or `plus_infinity`.
    """
    if y is None:
        return None
    n_rounds = len(table.values)
    if n_rounds == 1:
        if is_finite_number(y):
            return np.array([float(y)])
        is_numpy = isinstance(y, (np.integer, np.floating, np.bool_)) or _is_ready(y)
        if is_numpy and y.size == 1 and is_finite_number(number := y.item()):
            return np.array([float(number)])
    if isinstance(y, pd.Series | pd.DataFrame):
        check_aligned(table, y, name)
        y = _floats(pd.DataFrame(y), name)
    y = np.asanyarray(as_batch(y))
    if y.shape not in ((n_rounds,), (n_rounds, 1)) and not y.size == n_rounds == 1:
        raise ValueError(
            f"{name} must have shape ({n_rounds},), for the number of rounds in X, got "
            f"{y.shape}."
        )
    column = read_table(y.reshape(-1, 1), False, name=name)._replace(index=table.index)
    values = column.values
    if plus_infinity:
        column = column._replace(values=np.where(values == np.inf, 0, values))
    column.finite(name, missing)
    return values[:, 0]
