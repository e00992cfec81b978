"""When a portfolio is traded, and how many periods make a year.

A trade is made at the start of a period. Of n periods there are n + 1 starts, the last
being that of the coming period.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from pandas.tseries.frequencies import to_offset

from skhedge._numerics.arrays import Array, check_count
from skhedge._tables import as_dates

_DAY = pd.Timedelta(days=1)
_YEAR = pd.Timedelta(days=365.25)
_SATURDAY = 5
_TRADING_DAYS = 252
_USUAL_COUNTS = (365, _TRADING_DAYS, 52, 26, 12, 4, 2, 1)  # of periods in a year
_UNEVEN = 0.1  # by this share, months and holidays make periods differ in length


class Calendar(NamedTuple):
    """The rows of a market, as times to trade."""

    rows: pd.Index
    first_start: int  # that of the first row: 1 if it is a return, which ends a period

    @property
    def n_starts(self) -> int:
        """One more than there are periods."""
        return len(self.rows) + self.first_start

    def starts(self, labels: pd.Index, name: str) -> Array:
        """The first start at or after each label; `n_starts` if there is none.

        A date without a time stands for that day's last row, unless it is a row itself.
        """
        dates, times = as_dates(self.rows), as_dates(labels)
        if dates is None or times is None:
            if not self.rows.is_unique:
                raise ValueError(f"To place {name}, the market's rows must differ.")
            if (found := self.rows.get_indexer(labels)).min() < 0:
                raise ValueError(
                    f"The market has no row {labels[found.argmin()]!r}, which is in "
                    f"{name}. Give both dates, or the same labels."
                )
            return found + self.first_start
        # A period's last instant stands for its last day.
        clock = times.tz_localize(None)
        ends_day = (clock.ceil("s") == clock.ceil("D")) & (clock != clock.normalize())
        is_midnight = clock == clock.normalize()
        if times.tz is None:
            times = times.tz_localize(dates.tz, nonexistent="shift_forward")
        elif dates.tz is None:
            raise ValueError(
                f"The dates of {name} have a time zone, the market's none."
            )
        times = times.as_unit("ns")
        times = times.where(~ends_day, times - (clock - clock.normalize()))
        dates = dates.as_unit("ns")
        is_day = ends_day | (is_midnight & ~times.isin(dates))
        if self.first_start:  # the first period is taken to be as short as any
            dates = dates.insert(0, dates[0] - (1 - _UNEVEN) * _shortest_gap(dates))
        starts = dates.searchsorted(times)
        closes = dates.searchsorted(times + _DAY) - 1
        return np.where(is_day, np.maximum(starts, closes), starts)

    def is_due(self, rebalance: Any, opening: int) -> Array:
        """Whether each start from `opening` on has a trade. The first always has."""
        due: Array | slice
        if isinstance(rebalance, str | pd.offsets.BaseOffset):
            due = self._by_frequency(rebalance) + self.first_start
        elif is_list_like(rebalance):
            due = self._by_dates(pd.Index(list(rebalance)))
        elif isinstance(rebalance, int | np.integer):
            due = slice(opening, None, check_count(rebalance, "rebalance"))
        else:
            raise TypeError(
                'rebalance must be a number of periods, a frequency such as "ME", or a '
                f"list of dates, got {rebalance!r}."
            )
        is_due = np.zeros(self.n_starts, bool)
        is_due[due] = is_due[opening] = True
        return is_due[opening:]

    def _by_dates(self, labels: pd.Index) -> Array:
        if labels.empty:
            return np.empty(0, int)
        if labels.hasnans:
            raise ValueError("rebalance holds a missing date.")
        starts = self.starts(labels, "rebalance")
        if starts.min() == self.n_starts:
            raise ValueError(
                f"All dates of rebalance are after the market's last, {self.rows[-1]}."
            )
        return starts[starts < self.n_starts]

    def _by_frequency(self, frequency: Any) -> Array:
        """The last row of each month for "ME", the first for "MS", and so on."""
        if (dates := as_dates(self.rows)) is None:
            raise ValueError(
                f"rebalance={frequency!r} needs a market with dates as its index. "
                "Without them, give a number of periods."
            )
        if type(frequency) is pd.DateOffset:
            raise ValueError(
                f"rebalance={frequency!r} does not say on which day to trade. Give a "
                'frequency such as "ME" or "MS", or a list of dates.'
            )
        try:
            bins = pd.Grouper(freq=frequency)
        except ValueError as error:
            raise ValueError(
                f'rebalance={frequency!r} is not a pandas frequency such as "ME" or '
                f'"W". Dates go in a list. {error}'
            ) from None
        if to_offset(frequency).n < 1:
            raise ValueError(f"rebalance={frequency!r} must be a positive frequency.")
        # Whether the last row ends its month depends on when the next is to come.
        by_bin = pd.Series(range(len(dates) + 1), [*dates, _next_date(dates)]).groupby(
            bins
        )
        rows = (by_bin.max() if bins.closed == "right" else by_bin.min()).dropna()
        return rows[rows < len(dates)].to_numpy(int)


def periods_in_a_year(index: pd.Index) -> float:
    """The rows in a year of these dates, or the usual count if one is near."""
    if (dates := as_dates(index)) is None or dates[0] == dates[-1]:
        raise ValueError(
            "The length of a period cannot be told without two dates or more in the "
            "market's index. Give periods_per_year, such as 252 for trading days."
        )
    count = (len(dates) - 1) * (_YEAR / (dates[-1] - dates[0]))
    if _are_trading_days(dates):
        count = min(count, _TRADING_DAYS)  # a short table has too few weekends
    return next((n for n in _USUAL_COUNTS if abs(count / n - 1) < _UNEVEN), count)


def _shortest_gap(dates: pd.DatetimeIndex) -> pd.Timedelta:
    return (dates[1:] - dates[:-1]).min() if len(dates) > 1 else _DAY


def _are_trading_days(dates: pd.DatetimeIndex) -> bool:
    return _shortest_gap(dates) == _DAY and dates.day_of_week.max() < _SATURDAY


def _next_date(dates: pd.DatetimeIndex) -> pd.Timestamp:
    """When the row after the last is expected."""
    if _are_trading_days(dates):
        return dates[-1] + pd.offsets.BDay()
    frequency = pd.infer_freq(dates) if len(dates) > 2 else None
    return dates[-1] + to_offset(frequency or _shortest_gap(dates))
