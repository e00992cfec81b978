"""Tell prices, returns and relatives apart by how their values behave.

Prices are a random walk: each is near the one before, at any level. Relatives scatter
about 1 with no memory, and returns about 0. A table is refused only if most of its
moving columns are plainly of another form. Constant columns, and those that seldom
change, say nothing: they may be cash, or a toy market.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array

_MOST_ROWS = 1000  # the last so many settle it
_FEW_ROWS = 5  # fewer show a level, but not how steady it is
ENOUGH_ROWS = 30  # to show whether values have a memory
_HUGE = 10.0  # no market grows so many times over in every asset and period
_FAR = np.log(1.5)  # a level that no relative keeps up...
_STEADY = 10.0  # ...at so many times its own step
_NEAR = 0.1  # relatives stay about this near to 1
_PEGGED = 1e-3  # a pegged currency's price stays nearer
_INTEREST = 0.03  # the relatives of a deposit have a memory too, but stay this near
# A step over the spread is √2 for independent values, and about 3 / √n for a walk.
_MEMORY, _NO_MEMORY = 0.8, 1.15
# Over 8 rows a walk moves √8 steps, noise about a shifting mean 1, a smooth curve 8.
_LAG, _WALK, _NO_WALK = 8, (1.7, 6.5), 1.3
# A walk turns round at 1/2 of its steps, and noise about a shifting mean at 2/3.
_MOST_TURNS = 0.56


class _Moves(NamedTuple):
    """Mean absolute values of logarithms, for each column that moves in most rows."""

    size: Array  # from 0, which is a value of 1
    spread: Array  # from the column's mean
    step: Array  # from the row before
    stride: Array  # from `_LAG` rows before


def look_like_prices(relatives: Array) -> bool:
    """Whether what is given as relatives, none of them negative, is prices."""
    if not (relatives <= _HUGE).any() and (relatives > _HUGE).sum() > 1:
        return True
    if len(relatives) < _FEW_ROWS:
        return False
    if (_mean(np.abs(_last_logs(relatives))) <= _INTEREST).all():
        return False  # both tests below need columns that lie further from 1
    size, spread, step, stride = _moves(relatives, _FEW_ROWS)
    if _most((size > _FAR) & (size > _STEADY * step)):
        return True
    size, spread, step, stride = _moves(relatives, ENOUGH_ROWS)
    return bool(
        _most(size > _INTEREST)
        and _most(step < _MEMORY * spread)
        and _WALK[0] < np.median(stride / step) < _WALK[1]
        and not _zigzag(relatives)
    )


def _zigzag(values: Array) -> bool:
    """Whether steps turn round more often than a walk's, by two standard errors."""
    directions = np.sign(np.diff(values[-_MOST_ROWS:], axis=0))
    pairs = directions[1:] * directions[:-1]
    n_pairs = (np.abs(pairs) == 1).sum()
    return bool((pairs < 0).sum() > _MOST_TURNS * n_pairs + np.sqrt(n_pairs))


def prices_look_like_relatives(prices: Array) -> bool:
    """Whether what is given as prices, none of them negative, is relatives."""
    if len(prices) < ENOUGH_ROWS:
        return False
    size, spread, step, stride = _moves(prices, ENOUGH_ROWS)
    about_one = (size < _NEAR) & (size < 2 * spread) & (size > _PEGGED)
    # Prices that bounce between a few levels are a toy market.
    has_many_levels = len(np.unique(prices[-ENOUGH_ROWS:])) > ENOUGH_ROWS / 2
    has_no_memory = (step > _NO_MEMORY * spread) & (stride < _NO_WALK * step)
    return has_many_levels and _most(about_one & has_no_memory)


def returns_look_like_gross(returns: Array) -> bool:
    """Whether what is given as returns is relatives or prices: none is a loss."""
    if (returns < 0).any():
        return False
    if len(returns) < _FEW_ROWS:
        known = returns[~np.isnan(returns)]
        return bool((known != 1).any() and (np.abs(known - 1) < _NEAR).all())
    return _most(_mean(returns) > np.expm1(_FAR))


def _moves(values: Array, least: int) -> _Moves:
    """Those of the columns with `least` values or more."""
    logs = _last_logs(values)
    steps = np.abs(np.diff(logs, axis=0))
    is_known = ~np.isnan(logs)
    moving = (steps > 0).sum(axis=0) > is_known.sum(axis=0) / 2
    judged = moving & (is_known.sum(axis=0) >= least)
    logs, steps = logs[:, judged], steps[:, judged]
    return _Moves(
        size=_mean(np.abs(logs)),
        spread=_mean(np.abs(logs - _mean(logs))),
        step=_mean(steps),
        stride=_mean(np.abs(logs[_LAG:] - logs[:-_LAG])),
    )


def _last_logs(values: Array) -> Array:
    """Of the rows that are judged, with NaN for a value that is 0 or missing."""
    values = values[-_MOST_ROWS:]
    return np.log(np.where(values > 0, values, np.nan))


def _mean(values: Array) -> Array:
    """Of each column without its NaN; 0 if nothing is left."""
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def _most(votes: Array) -> bool:
    return bool(2 * votes.sum() > len(votes))
