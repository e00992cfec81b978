"""Tell prices, returns and relatives apart by how their values behave.

Prices are a random walk: each is near the one before, at any level. Relatives scatter
about 1 with no memory, and returns about 0. A table is refused only if most of its
moving columns are plainly of another form. Constant columns, and those that seldom
change, say nothing: they may be cash, or a toy market.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel, log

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
_OFF_CENTRE = 2  # relatives lie within so many of their own spreads from 1
_FEWEST_LEVELS = ENOUGH_ROWS / 2  # prices that bounce between no more are a toy market
_LEAST_VALUE = 1e-300  # the compiled logarithm takes no subnormal number


class _Moves(NamedTuple):
    """Mean absolute values of logarithms, for each column that moves in most rows."""

    size: Array  # from 0, which is a value of 1
    spread: Array  # from the column's mean
    step: Array  # from the row before
    stride: Array  # from `_LAG` rows before
    n_known: Array  # the number of values
    n_steps: Array  # the number of changes

    def select(self, columns: Array) -> _Moves:
        return _Moves(*(field[columns] for field in self))


def look_like_prices(relatives: Array) -> bool:
    """Whether what is given as relatives, none of them negative, is prices."""
    # The first row mostly settles it, which saves a pass over the table.
    has_small = (relatives[:1] <= _HUGE).any() or (relatives <= _HUGE).any()
    if not has_small and (relatives > _HUGE).sum() > 1:
        return True
    if len(relatives) < _FEW_ROWS:
        return False
    moves = _moves(relatives)
    size, _, step, *_ = moves.select(moves.n_known >= _FEW_ROWS)
    if _most((size > _FAR) & (size > _STEADY * step)):
        return True
    size, spread, step, stride, *_ = moves.select(moves.n_known >= ENOUGH_ROWS)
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
    moves = _moves(prices)
    size, spread, step, stride, *_ = moves.select(moves.n_known >= ENOUGH_ROWS)
    about_one = (size < _NEAR) & (size < _OFF_CENTRE * spread) & (size > _PEGGED)
    has_many_levels = len(np.unique(prices[-ENOUGH_ROWS:])) > _FEWEST_LEVELS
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


def _moves(values: Array) -> _Moves:
    """Those of the last rows."""
    rows = np.ascontiguousarray(values[-_MOST_ROWS:])
    moves = _Moves(*_column_statistics(rows))
    return moves.select(moves.n_steps > moves.n_known / 2)


@kernel
def _column_statistics(values: Array) -> Array:
    """The fields of `_Moves` for every column. A 0 or a NaN is a missing value."""
    n_rows, n_columns = values.shape
    flat = values.ravel()
    logs = np.empty(len(flat))
    for i in range(len(flat)):
        logs[i] = log(max(flat[i], _LEAST_VALUE)) if flat[i] > 0 else np.nan
    logs_by_row = logs.reshape(n_rows, n_columns)
    zeros = np.zeros((1, n_columns))
    means = np.zeros((1, n_columns))
    size, n_known, _ = _distances(logs_by_row, zeros)
    for row in logs_by_row:
        for j in range(n_columns):
            means[0, j] += 0.0 if np.isnan(row[j]) else row[j]
    for j in range(n_columns):
        means[0, j] /= max(n_known[j], 1.0)
    spread, _, _ = _distances(logs_by_row, means)
    step, _, n_steps = _distances(logs_by_row[1:], logs_by_row)
    stride, _, _ = _distances(logs_by_row[_LAG:], logs_by_row)
    return np.stack((size, spread, step, stride, n_known, n_steps))


@kernel
def _distances(rows: Array, others: Array) -> tuple[Array, Array, Array]:
    """By column: the mean distance, how many are known, and how many are not 0.

    Each row is compared with that of `others`, or with the only one.
    """
    n = rows.shape[1]
    sums = np.zeros(n)
    n_known = np.zeros(n)
    n_positive = np.zeros(n)
    for t in range(len(rows)):
        other = min(t, len(others) - 1)
        for j in range(n):
            distance = abs(rows[t, j] - others[other, j])
            sums[j] += distance if distance > 0 else 0.0
            n_known[j] += 1.0 if distance >= 0 else 0.0
            n_positive[j] += 1.0 if distance > 0 else 0.0
    for j in range(n):
        sums[j] /= max(n_known[j], 1.0)
    return sums, n_known, n_positive


def _mean(values: Array) -> Array:
    """Of each column without its NaN; 0 if nothing is left."""
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def _most(votes: Array) -> bool:
    return bool(2 * votes.sum() > len(votes))
