"""Read features as people have them: numbers, categories, dates and gaps."""

import re
from datetime import date, timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skhedge._numerics.arrays import FLOAT, Array, first_not_finite, is_finite_number
from skhedge._numerics.limits import check_size, within_limit
from skhedge._saving import Record
from skhedge._tables.batches import as_batch, as_pandas
from skhedge._tables.labels import Labels, Table
from skhedge._tables.reading import check_aligned, read_table

# Categories of one column. Later ones, as of serial numbers, count as missing.
_MOST_CATEGORIES = 1000
_NUMBER, _UNKNOWN = "number", "unknown"  # kinds of a column, beside a dict of codes
_MOSTLY = 0.9  # a column with this share of numbers has typing errors, not categories
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
# Such as 1,234 or $5 or 12% or 01/02/2024, whose meaning depends on the country.
_FORMATTED = re.compile(
    r"[-+$€£\s]*\d+([,'\s]\d+|\.\d{3})*([.,]\d+)?\s?[%$€£]?"
    r"|\d\d?[./-]\d\d?[./-]\d{4}( .*)?|\d\d?/\d\d?/\d\d( .*)?"
)


class Features(NamedTuple):
    """What the columns have held. A category's code is its order of arrival."""

    labels: Labels
    kinds: tuple[Any, ...]
    is_category: Array
    are_numbers: bool  # whether all columns are known to hold numbers

    @classmethod
    def of(cls, labels: Labels, kinds: tuple[Any, ...]) -> Features:
        """From the kind of each column."""
        is_category = np.array([isinstance(kind, dict) for kind in kinds], bool)
        return cls(labels, kinds, is_category, all(kind == _NUMBER for kind in kinds))

    def record(self) -> Record:
        """What is saved."""
        kinds = [list(kind) if isinstance(kind, dict) else kind for kind in self.kinds]
        return {"labels": self.labels.record(), "kinds": kinds}

    @classmethod
    def restored(cls, record: Record) -> Features:
        """Undo `record`."""
        kinds = (
            kind if isinstance(kind, str) else {name: i for i, name in enumerate(kind)}
            for kind in record["kinds"]
        )
        return cls.of(Labels.restored(record["labels"]), tuple(kinds))


def read_features(
    X: Any, seen: Features | None, owner: str, one_row: bool = True
) -> tuple[Table, Features]:
    """X as floats, with NaN for a gap and codes for categories; what has been seen.

    With `one_row`, a vector is one round. A dict or a Series always is.
    """
    is_row = one_row and type(X) is np.ndarray and X.dtype == FLOAT and X.ndim == 1
    if is_row and seen and seen.are_numbers and len(X) == len(seen.kinds):
        return Table(X[None].copy(), seen.labels).finite(missing=True), seen
    cells, columns, index, declared = _cells(X, seen and seen.labels, one_row)
    if (
        seen
        and cells.shape[1] == len(seen.kinds)
        and columns in (None, seen.labels.columns)
    ):
        labels = seen.labels
    else:
        within_limit(cells.shape[1], "features")
        labels = Labels(cells.shape[1], columns).after(seen and seen.labels, owner)
    if seen and seen.are_numbers and cells.dtype.kind in "fiub":
        table = Table(np.array(cells, FLOAT, order="C"), labels, index)
        seen = seen if labels is seen.labels else seen._replace(labels=labels)
    else:
        table = Table(np.empty(cells.shape), labels, index)
        kinds = seen.kinds if seen else (_UNKNOWN,) * cells.shape[1]
        is_missing = pd.isna(cells)
        if cells.dtype.kind in "OU":
            is_missing[~is_missing] = cells[~is_missing] == ""
        found = tuple(
            _read_column(table, j, cells[:, j], is_missing[:, j], kind, j in declared)
            for j, kind in enumerate(kinds)
        )
        if not (seen and found == kinds and labels is seen.labels):
            seen = Features.of(labels, found)
    return table.finite(missing=True), seen


def _cells(X: Any, seen: Labels | None, one_row: bool) -> tuple[Array, Any, Any, Any]:
    """The cells, the columns' names, the index, and the columns of dtype category."""
    columns, index, declared = None, None, ()
    if type(X) is dict and all(
        isinstance(v, str | float | int | None) for v in X.values()
    ):
        is_known = seen and seen.columns and X.keys() == set(seen.columns)
        columns = seen.columns if seen and is_known else tuple(X)
        X = np.array([[X[name] for name in columns or ()]], object)
    elif issparse(X):
        check_size(X.shape[0], X.shape[1], "As a dense table, X")
        X = X.toarray()
    elif type(X) is not np.ndarray:
        X = as_batch(X, seen)
        if isinstance(X, pd.Series):
            X, columns = X.to_numpy()[None], tuple(X.index)
        else:
            X = as_pandas(X)
        if isinstance(X, pd.DataFrame):
            columns = tuple(X.columns.tolist())
            index = X.index
            declared = [
                j
                for j, own in enumerate(X.dtypes)
                if isinstance(own, pd.CategoricalDtype)
            ]  # type: ignore[assignment]
            X = X.to_numpy(object if declared else None)  # floats would merge long ids
        elif np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(float), np.nan)
        else:
            X = np.array(X, object if isinstance(X, list | tuple) else None)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    if one_row and X.ndim == 1:
        X = X[None]
    if X.ndim != 2:
        raise ValueError(
            f"X must have shape (n_rounds, n_features), got {X.shape}. Reshape your "
            "data: a single feature is one column."
        )
    if not X.shape[1]:
        raise ValueError(
            f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    return X, columns, index, declared


def _read_column(
    table: Table, j: int, cells: Array, is_missing: Array, kind: Any, is_declared: bool
) -> Any:
    """Fill in column j of the table, and give its kind."""
    out, known = table.values[:, j], cells[~is_missing]
    out[:] = np.nan
    if not len(known):
        return kind
    values = known.tolist()

    def place(value: Any) -> str:
        row = np.flatnonzero(~is_missing)[values.index(value)]
        return table.where(row * table.values.shape[1] + j)

    if not (isinstance(kind, dict) or (is_declared and kind == _UNKNOWN)):
        try:
            out[~is_missing] = _numbers(known)
            return _NUMBER
        except TypeError, ValueError:
            looks = {value: _looks_numeric(value) for value in values}
        # By rows, and by distinct values, since a mark for a gap may fill many rows.
        shares = np.mean([looks[v] for v in values]), np.mean([*looks.values()])
        if kind == _NUMBER or max(shares) >= _MOSTLY:
            text = next((v for v in looks if not _is_number(v)), values[0])
            raise ValueError(
                f"X holds {text!r} among numbers, at {place(text)}. Make it a number, "
                'a date or NaN, or give the column the dtype "category" from the start.'
            )
    codes = kind if isinstance(kind, dict) else {}
    names = [_category(value) for value in values]
    new = [name for name in dict.fromkeys(names) if name not in codes]
    if new and len(codes) < _MOST_CATEGORIES:
        is_numeric = not any(isinstance(v, str) for v in values) and _is_number(new[0])
        if codes and is_numeric and not (is_declared or any(map(_is_number, codes))):
            raise ValueError(
                f"X holds the number {values[0]!r} at {place(values[0])}, which has "
                f"held only text, such as {next(iter(codes))!r}. Give categories by "
                "their names, as text, and gaps among numbers as NaN."
            )
        codes = codes | dict(zip(new, range(len(codes), _MOST_CATEGORIES)))
    out[~is_missing] = [codes.get(name, np.nan) for name in names]
    return codes


def _category(value: Any) -> Any:
    """One name for 7, 7.0 and "7", as readers of the same file differ in that."""
    if isinstance(value, str | bool) or not isinstance(value, Real):
        return value
    return str(value).removesuffix(".0")


def _is_number(value: Any) -> bool:
    try:
        _numbers(np.array([value], object))
    except TypeError, ValueError:
        return False
    return True


def _looks_numeric(value: Any) -> bool:
    return bool(_FORMATTED.fullmatch(str(value))) or _is_number(value)


def _numbers(cells: Array) -> Array:
    """Dates and durations are in days."""
    if isinstance(cells[0], pd.Period):
        cells = pd.PeriodIndex(cells).to_timestamp().to_numpy()
    is_iso = isinstance(cells[0], str) and _ISO_DATE.fullmatch(cells[0])
    if is_iso or isinstance(cells[0], date | np.datetime64):
        dates = pd.to_datetime(cells, utc=True, format="ISO8601")
        cells = dates - pd.Timestamp(0, tz="UTC")
    if isinstance(cells[0], timedelta | np.timedelta64):
        return np.asarray(pd.to_timedelta(cells) / pd.Timedelta(days=1))
    return cells.astype(float)


def in_order(values: Any, n_rows: int, seen: Any, name: str) -> tuple[Any, Any]:
    """Named columns in the order `seen` under `name`, and what has been seen then."""
    if isinstance(values, float | np.ndarray):
        return values, seen
    values = as_pandas(as_batch(values))
    if isinstance(values, pd.Series) and n_rows == 1:
        values = values.to_frame().T
    if not isinstance(values, pd.DataFrame) or values.shape[1] < 2:
        return values, seen
    names = values.columns.tolist()
    seen = seen or {}
    if not all(isinstance(own, str) for own in names) or names == seen.get(name):
        return values, seen
    if name not in seen:
        return values, seen | {name: names}
    if sorted(names) != sorted(seen[name]):
        raise ValueError(f"{name} has the columns {names}, but had {seen[name]}.")
    return values[seen[name]], seen


def read_columns(values: Any, table: Table, name: str) -> Array:
    """Copy finite `values` to floats, with a row for each row of the table."""
    n_rounds = len(table.values)
    if n_rounds == 1 and is_finite_number(values):
        return np.array([[float(values)]])
    is_plain = type(values) is np.ndarray and values.dtype == FLOAT and values.ndim == 2
    if (
        is_plain
        and len(values) == n_rounds
        and values.size
        and first_not_finite(values.ravel()) < 0
    ):
        return values.copy()
    if not isinstance(values, pd.Series | pd.DataFrame):
        values = np.asanyarray(as_batch(values))
    elif n_rounds > 1:
        check_aligned(table, values, name)
    if values.ndim < 2:
        values = np.asanyarray(values).reshape((1, -1) if n_rounds == 1 else (-1, 1))
    if len(values) != n_rounds:
        raise ValueError(f"X has {n_rounds} rows, but {name} has {len(values)}.")
    values = values.to_numpy() if isinstance(values, pd.DataFrame) else values
    if values.dtype == object:
        values = np.where(pd.isna(values), np.nan, values)
    read = read_table(values, False, name=name)._replace(index=table.index)
    return read.finite(name).values
