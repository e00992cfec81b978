"""Long tables, which hold many streams: a row for each key and date."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skhedge._numerics.arrays import Array
from skhedge._tables.batches import as_pandas
from skhedge._tables.dates import holds_dates

# The columns of Nixtla's libraries. Those of their intervals are no forecasts.
KEY, DATE, TARGET = "unique_id", "ds", "y"
_NOT_FEATURES = re.compile(r"cutoff|.*-(lo|hi)-\d+(\.\d+)?")
_KEY_NAMES = re.compile(
    r"(.*[_ ])?(id|key|group|series|store|sku|item|product|ticker|symbol|asset)s?",
    re.IGNORECASE,
)
_TIME_NAMES = re.compile(r"t|time|step|round|period|hour|day|week", re.IGNORECASE)
_FIX = (
    "For a learner each, wrap the estimator in skhedge.compose.ByGroup. If they are "
    "the assets of one market, unstack them into columns."
)


class LongTable(NamedTuple):
    """The parts of a long table."""

    X: Any
    y: Any
    keys: Any
    dates: Array | None  # as numbers
    index: Any  # of a pandas table


def check_one_stream(frame: pd.DataFrame, name: str) -> None:
    """Refuse a long table with several keys."""
    if KEY in frame.columns and frame[KEY].nunique() > 1:
        raise ValueError(f"{name} holds several streams, by its column {KEY!r}. {_FIX}")
    index = frame.index
    if KEY in index.names and index.get_level_values(KEY).nunique() > 1:
        raise ValueError(
            f"{name} holds several streams, by {KEY!r} in its index. {_FIX}"
        )
    if index.nlevels == 1 or (place := _date_level(index)) is None:
        return
    if index.get_level_values(place).is_unique:
        return
    for j in set(range(index.nlevels)) - {place}:
        level = index.get_level_values(j).unique()
        is_text = isinstance(level[0], str) and ":" not in level[0]  # not a time of day
        is_key = j < place or is_text or _KEY_NAMES.fullmatch(str(level.name))
        if len(level) > 1 and is_key and not holds_dates(level):
            raise ValueError(
                f"{name} holds several streams: its dates repeat for {level[0]!r}, "
                f"{level[1]!r} and so on. {_FIX} If it is one stream, drop its index."
            )


def _date_level(index: pd.Index) -> int | None:
    for j in reversed(range(index.nlevels)):
        values = index.levels[j] if index.nlevels > 1 else index
        if index.names[j] == DATE or (len(values) and holds_dates(values)):
            return j
    is_by_key = index.nlevels == 2 and _KEY_NAMES.fullmatch(str(index.names[0]))
    return 1 if is_by_key and _TIME_NAMES.fullmatch(str(index.names[1])) else None


def split_long(X: Any, y: Any, groups: Any, takes_y: bool, needs_y: bool) -> LongTable:
    """Take the keys, the dates and, if it has none, the target out of a table.

    The call `takes_y` or not. Outside Nixtla's layout, a column "y" is the target only
    if none is given and the estimator `needs_y`.
    """
    is_pandas = isinstance(X, pd.DataFrame | pd.Series)
    X = as_pandas(X)
    if not isinstance(X, pd.DataFrame | pd.Series):
        if groups is None or isinstance(groups, str):
            raise ValueError("Pass groups=, with a key for each row.")
        return LongTable(X, y, groups, None, None)
    X, index = pd.DataFrame(X), X.index
    place = _date_level(index)
    dropped = []
    is_nixtlas = bool({KEY, DATE} & {*X.columns, *index.names})
    if groups is None and KEY in (*X.columns, *index.names):
        groups = KEY
    if isinstance(groups, str) and groups in X.columns:
        dropped, groups = [groups], X[groups]
    elif isinstance(groups, str) and groups in index.names:
        groups = index.get_level_values(groups)
    elif groups is None and index.nlevels > 1 and place is not None:
        groups = index.droplevel(place).to_flat_index()
    elif groups is None or isinstance(groups, str):
        raise ValueError(
            "Pass groups=: a key for each row, or the name of a column or of a level "
            f"of the index, got {groups!r}."
        )
    elif _is_column_of(X, groups):
        dropped = [groups.name]
    dates = None if place is None else index.get_level_values(place)
    if DATE in X.columns:
        dates = pd.Index(X[DATE])
        dropped = [*dropped, DATE]
    if TARGET in X.columns and (is_nixtlas or (y is None and needs_y)):
        y = X[TARGET] if y is None and takes_y else y
        dropped.append(TARGET)
    if is_nixtlas or TARGET in dropped:
        dropped += [name for name in X.columns if _NOT_FEATURES.fullmatch(str(name))]
    numbers = None if dates is None else _as_numbers(dates)
    X = X.drop(columns=dropped) if dropped else X
    return LongTable(X, y, groups, numbers, index if is_pandas else None)


def _is_column_of(X: pd.DataFrame, values: Any) -> bool:
    """Whether `values` is a Series, of any library, that was taken from X."""
    name = getattr(values, "name", None)
    return name in X.columns and X[name].tolist() == values.to_list()


def _as_numbers(dates: pd.Index) -> Array:
    """Numbers that rise with the dates; NaN for a missing one."""
    if dates.dtype.kind in "iuf":
        return dates.to_numpy(float, na_value=np.nan)
    if isinstance(dates, pd.PeriodIndex):
        dates = dates.to_timestamp()
    times = pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce")
    if (is_unread := times.isna() & dates.notna()).any():
        row = is_unread.argmax()
        raise ValueError(
            f"{dates[row]!r}, in row {row}, is not a date of the form 2024-01-31. "
            "Others can be read in several ways, so parse them: "
            "pd.to_datetime(dates, format=...)."
        )
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds())


def first_out_of_order(dates: Array, starts: Array, last_dates: Array) -> int | None:
    """The first row whose date does not follow the one before it in its own stream."""
    before = np.roll(dates, 1)
    before[starts[:-1]] = last_dates
    is_wrong = ~(dates > before)
    return int(is_wrong.argmax()) if is_wrong.any() else None
