"""A table of weights, lined up with a market."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from skhedge._numerics.arrays import Array
from skhedge._tables import Table, as_dates, read_table
from skhedge.portfolio._ledger import Market
from skhedge.portfolio._schedule import Calendar

_EXCESS = 1e-3  # by so much rounded weights, or a solver's, may sum to more than 1


def read_weights(
    weights: Any, market: Market, calendar: Calendar
) -> tuple[Array, Array]:
    """The latest weights at each start from that of the first, and which are new."""
    if isinstance(weights, pd.Series) and as_dates(weights.index) is not None:
        weights = weights.to_frame()
    if isinstance(weights, Mapping | pd.Series):
        weights = pd.Series(weights).rename(None)
    if np.ndim(weights) == 1:  # a constant mix
        table = read_table(weights, True, name="weights")
        starts = np.zeros(1, int)
        is_new = np.ones(calendar.n_starts, bool)
    else:
        table = read_table(weights, False, name="weights")
        starts = _starts(table, calendar)
        is_new = np.zeros(calendar.n_starts, bool)
    starts = np.maximum(starts, market.opening)
    places = _places(table, market.relatives.columns)
    is_given = ~np.isnan(table.values).all(axis=1) & (starts < calendar.n_starts)
    if not (starts[is_given] < calendar.n_starts - 1).any():
        raise ValueError(
            "There are no weights from before the market's last row, "
            f"{calendar.rows[-1]}. Weights are held from their date on."
        )
    is_needed = np.zeros(table.values.shape, bool)
    is_needed[is_given] = market.is_priced[starts[is_given]][:, places]
    targets = np.zeros((is_given.sum(), market.relatives.shape[1]))
    targets[:, places] = _checked(table, is_needed)[is_given]
    starts = starts[is_given]
    is_new[starts] = True
    latest = starts.searchsorted(np.arange(starts[0], calendar.n_starts), "right") - 1
    return targets[latest], is_new[starts[0] :]


def _starts(table: Table, calendar: Calendar) -> Array:
    if table.index is not None:
        starts = calendar.starts(table.index, "weights")
        if (np.diff(starts) < 0).any():
            raise ValueError("The rows of weights must be in the market's order.")
        return starts
    if len(table.values) != len(calendar.rows):
        raise ValueError(
            f"weights has {len(table.values)} rows and no dates, but the market has "
            f"{len(calendar.rows)}. Give a row for each, or a DataFrame with dates."
        )
    return np.arange(calendar.first_start, calendar.n_starts)


def _places(table: Table, assets: pd.Index) -> Array:
    """The market's column for each one of the table."""
    names = pd.Index(table.labels.columns or ())
    n = table.labels.n_features_in_
    if names.empty or names.equals(assets):
        if n != len(assets):
            raise ValueError(
                f"weights has {n} columns and no names, but there are {len(assets)} "
                "assets."
            )
        return np.arange(n)
    if len(twice := [*names[names.duplicated()], *assets[assets.duplicated()]]):
        raise ValueError(f"Weights go by name, but two columns are named {twice[0]!r}.")
    if (places := assets.get_indexer(names)).min() < 0:
        raise ValueError(
            f"weights has the columns {names[places < 0].tolist()}, which are not "
            f"among the market's assets, {assets.tolist()}."
        )
    return places


def _checked(table: Table, is_needed: Array) -> Array:
    """The weights, with sums of at most 1, and 0 for a NaN that is not needed."""
    is_missing = np.isnan(table.finite("weights", missing=True).values)
    if (gaps := is_missing & is_needed).any():
        raise ValueError(
            f"weights contains NaN at {table.where(int(gaps.argmax()))}, where the "
            "asset has a price. To hold none of it, use fillna(0)."
        )
    values = np.where(is_missing, 0, table.values)
    if (sums := values.sum(axis=1)).max() > 1 + _EXCESS:
        row = int((sums > 1 + _EXCESS).argmax())
        at = "" if table.index is None else f" ({table.index[row]})"
        raise ValueError(
            f"Weights are shares of wealth and sum to at most 1, but those of row {row}"
            f"{at} sum to {sums[row]:g}. To borrow, add an asset that stays level, "
            "with a negative weight."
        )
    return values / np.maximum(sums, 1)[:, None]
