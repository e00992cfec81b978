"""Find the dates in an index, however they are spelled, and see that they rise."""

import re
from typing import Any

import numpy as np
import pandas as pd

from skhedge._numerics.arrays import Array

DATE_FIX = (
    "Each row is a round, so dates must rise. Sort the table by its parsed dates and "
    "drop what repeats, or use reset_index(drop=True) if this order is meant."
)
FIRST_DAY, LAST_DAY = 1800_01_01, 2199_12_31  # numbers beyond these are not dates
_FIRST_UNIX_TIME = 1e8  # 1973, in seconds
_DATE_TYPES = ("datetime64", "datetime", "date", "period")
# Under these names plain numbers are dates: years, spreadsheet serials, Unix times.
_DATE_NAMES = ("date", "datetime", "timestamp", "year")

# pandas would also make a date of "May", "7" or "T1", so it is given only these.
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_SPELLING = re.compile(
    rf"""(?:[a-z]{{3,9}},?\ )?                          # a weekday
    (?: \d{{4}}[-/.]\d\d?[-/.]\d\d?                     # 2024-01-31
      | \d\d?[-/.]\d\d?[-/.]\d\d                        # 31/01/2024, 1/31/24
      | \d\d?[-/.\ ]*[^\W\d]{{3,9}}[-/.,\ ]*\d\d        # 31 Jan 2024
      | (?:{_MONTH})[a-z]*[-/.\ ]+\d\d?\w*,?[-/\ ]\d\d  # January 31, 2024
      | (?:18|19|20|21)\d\d[01]\d[0-3]\d(?:$|[T\ ])     # 20240131
      | (?:{_MONTH})[a-z]*(?:-\d\d|[-\ ]\d{{4}})$       # Jan-24, January 2024
      | (?:18|19|20|21)\d\d(?:[-/]\d\d|-?Q[1-4])$       # 2024-01, 2024Q1
      | \d\d?/\d{{4}}$                                  # 1/2024
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_QUARTER = re.compile(r"^(\d{4})-?[Qq]([1-4])$")
# pandas reads few names of time zones, so of such a time only the day is compared.
_TIME_WITH_ZONE = re.compile(r" \d\d?:[\d:]+(?: ?[AP]M)? (?![AP]M|UTC|GMT)[A-Z]{2,4}\b")
# Spellings that can be read in several ways, and how each way puts the year first.
_WEEKDAY = r"^(?:[A-Za-z]+,? )?"
_THREE_NUMBERS = _WEEKDAY + r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_YEAR_LAST = _WEEKDAY + r"\d\d?[-/.]\d\d?[-/.]\d{4}"
_MONTH_AND_NUMBER = r"^([A-Za-z]+)-(\d\d)$"
_NAMED_MONTH = _WEEKDAY + r"(\d\d?)[-/. ]*([A-Za-z]+)[-/., ]*(\d\d)\b"
_AMBIGUOUS = _THREE_NUMBERS, _MONTH_AND_NUMBER, _NAMED_MONTH
_CONVENTIONS = {
    "month first": (r"\3-\1-\2", r"2000-\1-\2", r"\3-\2-\1"),
    "day first": (r"\3-\2-\1", r"\2-\1-01", r"\3-\2-\1"),
    "year first": (r"\1-\2-\3", r"\2-\1-01", r"\3-\2-\1"),
}


def holds_dates(index: pd.Index) -> bool:
    """Whether the labels are dates, as objects or as text."""
    if index.inferred_type == "string":
        return len(index) > 0 and all(map(is_spelled_as_date, index))
    return index.inferred_type in _DATE_TYPES


def is_spelled_as_date(label: Any) -> bool:
    """Whether the label, as text, has the look of a date."""
    return _SPELLING.match(str(label).strip()) is not None


def check_no_stray_row(index: pd.Index, name: str) -> None:
    """Refuse a row among dated ones whose label is other text, such as "Total"."""
    for level in _levels(index):
        if _is_text(level) and (is_date := _spelled_as_dates(level)).mean() >= 0.5:
            if (stray := ~is_date & level.notna()).any():
                raise _no_date(level, int(stray.argmax()), name)
            return


def date_range(index: pd.Index, name: str) -> tuple[tuple[Any, Any] | None, bool]:
    """The first and last date, once dates are known to rise; and if they may repeat.

    They may where they give only a part of the time: in a MultiIndex, or as a number
    such as the year. A date that can be read in several ways is returned as text.
    """
    for level in _levels(index):
        if readings := _readings(level):
            if level.hasnans:
                raise _no_date(level, int(level.isna().argmax()), name)
            is_number = next(iter(readings.values())).dtype.kind in "iuf"
            has_zone = isinstance(level[0], str) and _TIME_WITH_ZONE.search(level[0])
            may_repeat = is_number or bool(has_zone) or index.nlevels > 1
            return _ends(level, list(readings.values()), may_repeat, name), may_repeat
    return None, False


def is_later(date: Any, other: Any, may_repeat: bool = False) -> bool:
    """Whether one result of `date_range` follows another, under some convention."""
    if isinstance(date, str) or isinstance(other, str):
        new, old = _by_convention(date), _by_convention(other)
        pairs = [(new[way], old[way]) for way in new.keys() & old.keys()]
        return any(is_later(*pair, may_repeat) for pair in pairs)
    try:
        return bool(date >= other if may_repeat else date > other)
    except TypeError as error:
        raise ValueError(
            f"The date {date!r} cannot follow {other!r}: {error}"
        ) from None


def numbers_as_dates(numbers: Array) -> pd.Index | None:
    """The dates, if every number is one, such as 20240131."""
    in_range = (numbers >= FIRST_DAY) & (numbers <= LAST_DAY)
    if not in_range.all() or (numbers % 1).any():
        return None
    text = numbers.astype(np.int64).astype(str)
    dates = pd.to_datetime(text, format="%Y%m%d", errors="coerce")
    return None if dates.hasnans else dates


def _levels(index: pd.Index) -> list[pd.Index]:
    levels = [index.get_level_values(i) for i in range(index.nlevels)]
    return [
        level.astype(level.categories.dtype if not level.hasnans else object)
        if isinstance(level, pd.CategoricalIndex)
        else level
        for level in levels
    ]


def _is_text(level: pd.Index) -> bool:
    return level.inferred_type in ("string", "mixed", "mixed-integer")


def _spelled_as_dates(level: pd.Index) -> Array:
    return np.array([is_spelled_as_date(label) for label in level.tolist()])


def _no_date(level: pd.Index, row: int, name: str) -> ValueError:
    return ValueError(
        f"Row {row} of {name} is labelled {level[row]!r}, which is not a date as the "
        "other labels are. If it holds totals, a heading, a note or nothing, drop it."
    )


def _readings(level: pd.Index) -> dict[str, pd.Index]:
    """The dates under each convention that fits best; none if they are not dates."""
    dates = None
    if level.inferred_type in _DATE_TYPES:
        dates = level
    elif _is_text(level):
        if _spelled_as_dates(level).mean() >= 0.5:
            return _parsed([str(label).strip() for label in level.tolist()])
    elif level.dtype.kind in "iuf" and not isinstance(level, pd.RangeIndex):
        numbers = level.dropna().to_numpy(float)
        dates = numbers_as_dates(numbers) if len(numbers) else None
        is_named = str(level.name).lower() in _DATE_NAMES
        if dates is None and (is_named or _are_months_or_unix_times(numbers)):
            dates = level
    return {} if dates is None else dict.fromkeys(_CONVENTIONS, dates)


def _are_months_or_unix_times(numbers: Array) -> bool:
    if len(numbers) < 3:  # so few could well be row numbers
        return False
    are_whole_minutes = (numbers > _FIRST_UNIX_TIME).all() and not (numbers % 60).any()
    return are_whole_minutes or numbers_as_dates(100 * numbers + 1) is not None


def _parsed(texts: list[str]) -> dict[str, pd.Index]:
    parsed: dict[tuple[str, ...], pd.Index] = {}
    readings = {}
    if _QUARTER.match(texts[0]):
        texts = [_QUARTER.sub(_first_month, text) for text in texts]
    if _TIME_WITH_ZONE.search(texts[0]):
        texts = [_TIME_WITH_ZONE.sub("", text) for text in texts]
    for convention, rules in _CONVENTIONS.items():
        if convention == "year first" and re.match(_YEAR_LAST, texts[0]):
            continue
        spelled = texts
        for pattern, year_first in zip(_AMBIGUOUS, rules):
            if re.match(pattern, texts[0]):
                spelled = [re.sub(pattern, year_first, text) for text in texts]
        if (key := tuple(spelled)) not in parsed:
            parsed[key] = pd.to_datetime(
                spelled, format="mixed", yearfirst=True, utc=True, errors="coerce"
            ).tz_localize(None)
        readings[convention] = parsed[key]
    counts = {way: dates.notna().sum() for way, dates in readings.items()}
    most = max(counts.values())
    return {way: readings[way] for way in readings if counts[way] == most > 0}


def _first_month(quarter: re.Match[str]) -> str:
    return f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}"


def _by_convention(date: Any) -> dict[str, Any]:
    if isinstance(date, str):
        return {way: dates[0] for way, dates in _parsed([date]).items()}
    return dict.fromkeys(_CONVENTIONS, date)


def _ends(
    level: pd.Index, readings: list[pd.Index], may_repeat: bool, name: str
) -> tuple[Any, Any]:
    """The first and last date, by the readings under which the dates rise."""
    readings = list({id(dates): dates for dates in readings}.values())
    faults = [_rows_out_of_order(dates, may_repeat) for dates in readings]
    rising = [dates.dropna() for dates, rows in zip(readings, faults) if not len(rows)]
    if not rising:
        before, row = min(faults, key=len)[0]
        raise ValueError(
            f"Row {row} of {name} is dated {level[row]}, after {level[before]}. "
            f"{DATE_FIX}"
        )
    if any(len(rows) == len(level) - 1 > 0 for rows in faults):
        raise ValueError(
            f"The dates of {name}, from {level[0]} to {level[-1]}, rise or fall "
            "depending on whether the day or the month comes first. Parse them: "
            "pd.to_datetime(index, format=...)."
        )
    ends = {(dates[0], dates[-1]) for dates in rising}
    return ends.pop() if len(ends) == 1 else (level[0].strip(), level[-1].strip())


def _rows_out_of_order(dates: pd.Index, may_repeat: bool) -> Array:
    """Pairs of neighbouring rows. Dates that pandas could not read are passed over."""
    if dates.is_monotonic_increasing and (may_repeat or dates.is_unique):
        return np.empty((0, 2), int)
    rows = np.flatnonzero(dates.notna())
    earlier, later = dates[rows[:-1]], dates[rows[1:]]
    is_wrong = later < earlier if may_repeat else later <= earlier
    return np.column_stack([rows[:-1], rows[1:]])[is_wrong]
