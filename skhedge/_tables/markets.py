"""Tables of prices, returns or relatives, with a column for each asset."""

import re
from typing import Any

import numpy as np
import pandas as pd

from skhedge._numerics.arrays import Array
from skhedge._tables import forms
from skhedge._tables.dates import _readings
from skhedge._tables.labels import Labels, Table
from skhedge._tables.layout import INDEX_FIX, check_no_totals, counts_rows

_HINTS = {
    "prices": "A price is at least 0. Are these returns?",
    "returns": "A return is at least -1, and 0.01 stands for 1%. Are these in percent?",
    "relatives": "A relative is a price over the one before. Are these returns?",
}
_CONVERT = "Say what they are, as in backtest(..., {0}=X) or PriceRelatives({0!r})."
# No ticker has one of the first names. OPEN, HIGH and LOW are all tickers.
_CLOSES = ("adj close", "close", "last", "price")
_QUOTES = (*_CLOSES, "open", "high", "low", "bid", "ask")
_TIMES = ("date", "datetime", "timestamp", "time", "year", "month", "week", "day")
_COUNTED_ROWS = 10  # a toy price may go 1, 2, 3, but not for so long
_ROWS_AN_ASSET = 2  # at least, if a level of the index names assets and not periods


def check_market(table: Table, holds: str, goes_on: bool = False) -> None:
    """Refuse columns that are not assets, and values of another form than `holds`.

    If the table `goes_on` from earlier ones, a few rows are not judged by themselves.
    """
    if holds not in _HINTS:
        raise ValueError(f"holds must be one of {list(_HINTS)}, got {holds!r}.")
    if goes_on and len(table.values) < forms.ENOUGH_ROWS:
        return
    if table.labels.columns:
        _check_headings(table.labels.columns)
        _check_no_counter(table.values, table.labels.columns)
    if isinstance(table.index, pd.Index):
        _check_index(table.index, table.labels.n_features_in_)
    else:
        check_no_totals(table.values, None, holds)
    _check_form(table.values, holds)


def _check_headings(columns: tuple[Any, ...]) -> None:
    by_ticker: dict[str, dict[str, Any]] = {}
    for j, column in enumerate(columns):
        words = " {} ".format(" ".join(re.findall(r"[^\W_]+", str(column).lower())))
        if " volume " in words or column in ("Vol", "Vol."):
            raise ValueError(
                f"Column {j} ({column!r}) holds the volume traded, not an asset. "
                "Keep one column for each asset, such as its closing price."
            )
        if quote := next((name for name in _QUOTES if f" {name} " in words), None):
            ticker = words.replace(f" {quote} ", " ", 1)
            by_ticker.setdefault(ticker, {})[quote] = column
    for quotes in by_ticker.values():
        if len(quotes) > 1 and quotes.keys() & _CLOSES:
            raise ValueError(
                f"The columns {list(quotes.values())} are quotes of one asset. Keep "
                "one column for each asset, such as its closing price."
            )


def _check_no_counter(values: Array, columns: tuple[Any, ...]) -> None:
    for j, column in enumerate(columns):
        name = str(column).strip()
        if name.lower() in _TIMES and (_is_whole(values[:, j]) or not name.isupper()):
            raise ValueError(
                f"Column {j} ({column!r}) is headed as a time, and is not an asset. "
                f"{INDEX_FIX} If a separator ends each line but the first, the "
                "headings have shifted: read the file with index_col=False."
            )
        if counts_rows(values[:, j], _COUNTED_ROWS) and not _is_whole(values):
            raise ValueError(
                f"Column {j} ({column!r}) holds row numbers, and is not an asset. "
                f"{INDEX_FIX}"
            )


def _is_whole(values: Array) -> bool:
    return bool((np.round(values) == values).all())


def _check_index(index: pd.Index, n_assets: int) -> None:
    if index.dtype.kind == "f" and not index.dropna().is_monotonic_increasing:
        raise ValueError(
            f"The index ({index.name!r}) holds numbers such as {index[0]}, which do "
            "not rise as times do. If it is an asset, read the file without index_col."
        )
    if isinstance(index, pd.MultiIndex) and n_assets == 1:
        names = [level for level in index.levels if level.inferred_type == "string"]
        if any(1 < len(level) <= len(index) / _ROWS_AN_ASSET for level in names):
            raise ValueError(
                "The table has one column, and its index seems to name the assets. "
                "Give each asset a column, as with unstack."
            )


def _check_form(values: Array, holds: str) -> None:
    relatives = values + 1 if holds == "returns" else values
    if np.fmin.reduce(relatives, axis=None, initial=0) < 0:  # NaN is ignored
        return  # that has its own message, with the row
    if holds == "prices":
        if forms.prices_look_like_relatives(values):
            raise ValueError(
                "These prices look like relatives: they scatter about 1, with no "
                f"memory of the row before. {_CONVERT.format('relatives')} If they are "
                "prices, multiply them by 100."
            )
    elif holds == "returns" and forms.returns_look_like_gross(values):
        raise ValueError(
            "These returns look like relatives, prices or percentages: none is a loss, "
            "and most assets gain over 50% a period. A return of 0.01 stands for 1%. "
            "Say what they are, as in backtest(..., prices=X) or relatives=X."
        )
    elif forms.look_like_prices(relatives):
        raise ValueError(
            f"These {holds} look like prices, or percentages: they stay away from "
            f"{int(holds == 'relatives')} row after row. {_CONVERT.format('prices')} "
            f"If they are {holds}, compound them to prices."
        )


def to_relatives(
    table: Table, holds: str, last: Array | None = None, goes_on: bool = False
) -> tuple[Array, Array]:
    """A relative for each cell, and the last known prices, which go on from `last`."""
    check_market(table.finite(missing=True), holds, goes_on)
    values = table.values + (holds == "returns")
    if (negative := values < 0).any():
        at = int(negative.argmax())
        raise ValueError(
            f"Negative values in data: {table.values.flat[at]:g} at {table.where(at)}. "
            f"{_HINTS[holds]}"
        )
    last = np.full(values.shape[1], np.nan) if last is None else last
    if holds == "prices":
        prices = _known_prices(table, last)
        last = prices[-1].copy()
        values = prices[1:] / np.where(prices[:-1] > 0, prices[:-1], np.nan)
    return np.where(np.isnan(values), 1.0, values), last


def _known_prices(table: Table, last: Array) -> Array:
    """`last` and the table's rows, with each missing quote filled from before."""
    prices = np.vstack([last, table.values])
    if (is_zero := prices == 0).any():
        is_quoted = prices > 0
        if (revived := is_quoted[1:] & is_zero[0]).any():
            at = int(revived.argmax())
            raise ValueError(
                f"There is a price of {table.values.flat[at]:g} at {table.where(at)}, "
                "but that asset's earlier price of zero has been counted as a total "
                "loss. Give a missing quote as NaN, and fit again."
            )
        was_quoted = np.logical_or.accumulate(is_quoted)
        will_be_quoted = np.logical_or.accumulate(is_quoted[::-1])[::-1]
        is_missing = is_zero & (will_be_quoted | ~was_quoted)
        prices[1:][is_missing[1:]] = np.nan
    return pd.DataFrame(prices).ffill().to_numpy()


def as_dates(index: pd.Index) -> pd.DatetimeIndex | None:
    """The labels as times, if they are dates. A period stands for its end."""
    level = index.get_level_values(0)
    readings = [
        dates.to_timestamp(how="end")
        if isinstance(dates, pd.PeriodIndex)
        else pd.DatetimeIndex(dates)
        for dates in _readings(level).values()
        if dates.dtype.kind not in "iuf"
    ]
    readings = [d for d in readings if d.is_monotonic_increasing] or readings
    if not readings:
        return None
    if readings[0].hasnans:
        raise ValueError(f"{level[readings[0].isna().argmax()]!r} is not a date.")
    if not all(dates.equals(readings[0]) for dates in readings):
        raise ValueError(
            f"Dates such as {level[0]!r} can be read in several ways. Parse them: "
            "pd.to_datetime(dates, format=...)."
        )
    return readings[0]


def has_price(table: Table, holds: str) -> Array:
    """Which assets have a price at the end of each row."""
    return table.values > 0 if holds == "prices" else ~np.isnan(table.values)


def with_average(relatives: Array, is_absent: Array) -> Array:
    """The relatives, where an absent asset does as the others do on average.

    That is what a weight on it earns once it is spread evenly over them. So an asset
    neither gains nor loses favour by its absence.
    """
    n_present = (~is_absent).sum(axis=1, keepdims=True)
    sums = np.where(is_absent, 0, relatives).sum(axis=1, keepdims=True)
    average = np.where(n_present > 0, sums / np.maximum(n_present, 1), 1.0)
    return np.where(is_absent, average, relatives)


def ending_in(labels: Labels, is_unpriced: Array) -> Labels:
    """The labels of a market whose last row has no price for these assets."""
    return labels._replace(unpriced=tuple(np.flatnonzero(is_unpriced).tolist()))


def survivable(relatives: Array) -> Array:
    """A period in which every asset is lost tells no portfolio from another."""
    return np.where(relatives.any(axis=1, keepdims=True), relatives, 1.0)
