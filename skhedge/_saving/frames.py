"""pandas objects as arrays and builtins. Its own pickles change between versions."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from skhedge._numerics.arrays import Array


def split(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The key of `JOINS` and its arguments, or None for any other object."""
    kind = type(value)
    if kind in (pd.Timestamp, pd.Period):
        return "date", {"index": pd.Index([value])}
    if kind in (pd.Index, pd.RangeIndex, pd.DatetimeIndex, pd.PeriodIndex):
        return "index", _split_index(value)
    if kind is pd.MultiIndex:
        return "multi_index", {
            "levels": [*map(value.get_level_values, range(value.nlevels))]
        }
    if kind is pd.Series and value.dtype == float:
        return "series", {
            "data": value.to_numpy(),
            "index": value.index,
            "name": value.name,
        }
    if kind is pd.DataFrame and (value.dtypes == np.float64).all():
        return "frame", {
            "data": value.to_numpy(),
            "index": value.index,
            "columns": value.columns,
        }
    return None


def _split_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.DatetimeIndex):
        zone = getattr(index.tz, "key", None) or getattr(index.tz, "zone", index.tz)
        utc = index.tz_convert(None) if index.tz else index
        parts = {"values": utc.to_numpy(), "zone": zone, "freq": _frequency(index)}
    elif isinstance(index, pd.PeriodIndex):
        parts = {"values": index.asi8, "period": index.freqstr}
    elif isinstance(index.dtype, np.dtype):
        parts = {"values": np.asarray(index)}
    else:
        values = index.to_numpy(object, na_value=None)
        parts = {"values": values, "dtype": index.dtype.name}
    return parts | {"name": index.name}


def _frequency(index: pd.DatetimeIndex) -> str | None:
    """The name of the frequency, unless it says too little, as with holidays."""
    with suppress(ValueError):
        if to_offset(index.freqstr) == index.freq:
            return index.freqstr
    return None


def join_index(
    values: Array,
    name: Hashable,
    period: str | None = None,
    zone: Any = None,
    dtype: str | None = None,
    freq: str | None = None,
) -> pd.Index:
    """An index. The values are ordinals if there is a `period`; times are in UTC."""
    if period:
        return pd.PeriodIndex.from_ordinals(values, freq=period, name=name)
    index = pd.Index(values, dtype, name=name)
    if zone:
        index = index.tz_localize("UTC").tz_convert(zone)
    if freq:
        with suppress(ValueError):  # versions differ on a day across a change of clocks
            index = pd.DatetimeIndex(index, freq=freq)
    return index


JOINS: dict[str, Callable[..., Any]] = {
    "date": lambda index: index[0],
    "index": join_index,
    "multi_index": lambda levels: pd.MultiIndex.from_arrays(levels),
    "series": pd.Series,
    "frame": pd.DataFrame,
}
