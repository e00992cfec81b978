"""Refuse the rows and columns that saving a table adds to its data."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from skhedge._numerics.arrays import Array
from skhedge._tables.dates import FIRST_DAY, numbers_as_dates

_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}
_NO_HEADING = re.compile(r"(Unnamed: \d+(\.\d+)?)?\s*")  # as pandas and polars read it
_RESET_INDEX = ("index", "level_0")
_TOTALS = re.compile(r"(grand |sub)?totals?\b.*|sum|average|mean", re.IGNORECASE)
# A row may equal the sum of the others by chance, but not if it is so many times the
# largest of them, nor if they hold so many different fractions.
_TIMES_LARGEST, _N_FRACTIONS = 3, 10
INDEX_FIX = "Make it the index, as with read_csv(..., index_col=0), or drop it."


@lru_cache(maxsize=64)  # a stream asks this of every row
def has_plain_headings(labels: tuple[Any, ...]) -> bool:
    """Whether no heading is one that pandas makes up."""
    return not any(
        label in _RESET_INDEX or _NO_HEADING.fullmatch(label)
        for label in labels
        if isinstance(label, str)
    )


def check_columns(frame: pd.DataFrame, labels: tuple[Any, ...], name: str) -> None:
    """Refuse unsplit lines, saved row numbers, and what a trailing separator adds."""
    if len(labels) <= 1:
        _check_is_split(frame, name)
    if has_plain_headings(labels):
        return
    for j, label in enumerate(labels):
        if has_plain_headings((label,)):
            continue
        has_no_heading = label not in _RESET_INDEX
        column = frame.iloc[:, j]
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(
            float, na_value=np.nan
        )
        if has_no_heading and not any(str(x).strip() for x in column.dropna()):
            raise ValueError(
                f"Column {j} ({label!r}) of {name} has no heading and no values, as "
                "when a separator ends each line. Drop it."
            )
        is_first = not label or label.startswith("Unnamed: 0")
        is_saved_index = is_first and (np.round(numbers) == numbers).all()
        if len(labels) > 1 and (is_saved_index or counts_rows(numbers, least=3)):
            raise ValueError(
                f"Column {j} ({label!r}) of {name} holds saved row numbers. {INDEX_FIX}"
            )


def _check_is_split(frame: pd.DataFrame, name: str) -> None:
    heading = str(frame.columns[0] if frame.shape[1] else frame.index.name)
    advice = None if frame.shape[1] else "Is it read with the right separator?"
    for separator, plural in _SEPARATORS.items():
        if separator in heading:
            first_line = "".join(map(str, [frame.index[0], *frame.iloc[0]]))
            if separator in first_line:
                advice = (
                    f"Its lines are not split at their {plural}: use read_csv(..., "
                    f"sep={separator!r}), and decimal=',' for decimal commas."
                )
    if advice:
        raise ValueError(f"The table {name} has no columns of numbers. {advice}")


def counts_rows(numbers: Array, least: int) -> bool:
    """Whether there are at least `least` numbers, and they count up from 0 or 1."""
    is_long = len(numbers) >= least
    return is_long and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def check_no_date_column(values: Array, labels: tuple[Any, ...], name: str) -> None:
    """Refuse dates that have been left among the data as numbers, such as 20240131."""
    for j in np.flatnonzero(values[0] >= FIRST_DAY):
        column = values[:, j]
        varies = len(column) > 2 and column[0] != column[-1]
        is_named = "date" in str(labels[j]).lower()
        if (varies or is_named) and numbers_as_dates(column) is not None:
            raise ValueError(
                f"Column {j} ({labels[j]!r}) of {name} holds dates, such as "
                f"{column[0]:.0f}. {INDEX_FIX}"
            )


def check_no_totals(values: Array, index: pd.Index | None, name: str) -> None:
    """Refuse a last row that is labelled as a total, or is the sum of the others."""
    if len(values) < 3:
        return
    label = None if index is None else index[-1]
    is_labelled = isinstance(label, str) and _TOTALS.fullmatch(label.strip())
    if is_labelled or _ends_in_its_sum(values):
        raise ValueError(
            f"The last row of {name}, row {len(values) - 1}, holds totals of the other "
            "rows and is not a round. Drop it."
        )


def _ends_in_its_sum(values: Array) -> bool:
    if values.dtype.kind not in "iuf":
        return False
    others, last = values[:-1], values[-1]
    with np.errstate(over="ignore", invalid="ignore"):
        # One column mostly settles it, which saves a copy of the table.
        if values.ndim == 2 and values.shape[1] > 1:
            first = np.nansum(others[:, 0], dtype=float)
            if not abs(last[0] - first) <= 2e-6 * abs(first):
                return False
        sums = np.nansum(others, axis=0, dtype=float)
        # A spreadsheet saves the sum to about six digits.
        if not (np.isfinite(sums) & (np.abs(last - sums) <= 1e-6 * np.abs(sums))).all():
            return False
    others = np.nan_to_num(others)
    is_large = np.abs(sums) / _TIMES_LARGEST > np.abs(others).max(axis=0)
    n_fractions = len(np.unique(others % 1))
    return bool(is_large.any() or (sums.all() and n_fractions > _N_FRACTIONS))
