"""How the columns of a table enter a network: each as a piecewise linear embedding.

A column has a row of weights for each of its knots, one for its linear trend, and one
for a missing value. Knots lie at quantiles, so neither units nor outliers matter.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline

N_ENTRIES = 3  # rows that a value refers to: two knots and the trend
_TAIL = 0.002  # the share of the values beyond each outer knot, which count as it
_MOST_KNOTS = 24  # enough for the hours of a day
_ROWS_PER_KNOT = 12  # under the square root: 4 knots at 200 rows, all at 7,000
_ROWS_PER_LEVEL = 4  # a column of few values has a knot at each, once they repeat so


class Inputs(NamedTuple):
    """Column ``columns[j]`` has the rows from ``starts[j]`` to ``starts[j + 1]``.

    The last two of those are for its trend and for a missing value.
    """

    columns: Array
    starts: Array
    knots: Array  # by row
    trends: Array  # by row, the standardised value at its knot; 0 for categories
    is_category: Array  # by column of the table

    @classmethod
    def of(cls, table: Array, columns: Array, is_category: Array) -> Inputs:
        """Knots that suit these `columns` of a table."""
        knots = [np.empty(0)]
        trends = [np.empty(0)]
        for j in columns:
            own, trend = _knots(table[:, j], is_category[j])
            knots.append(np.append(own, [0, 0]))
            trends.append(np.append(trend, [0, 0]))
        starts = np.cumsum([len(own) for own in knots])
        by_row = np.concatenate(knots), np.concatenate(trends)
        return cls(columns, starts, by_row[0], by_row[1], is_category)

    def rows_of(self, j: int) -> slice:
        """The rows of input j."""
        return slice(self.starts[j], self.starts[j + 1])

    def carried(self, weights: Array, j: int, new: Inputs, k: int) -> Array:
        """Weights for input k of `new` that embed values as these do for input j."""
        old = weights[self.rows_of(j)]
        knots = new.knots[new.rows_of(k)][:-2]
        if self.is_category[self.columns[j]]:  # a new category starts as a missing one
            unseen = old[-1:].repeat(max(len(knots) + 2 - len(old), 0), axis=0)
            return np.vstack([old[:-2][: len(knots)], unseen, old[-2:]])
        at = self.knots[self.rows_of(j)][:-2]
        trend = self.trends[self.rows_of(j)][:-2]
        values = old[:-2] + np.outer(trend, old[-2])
        hats = [np.interp(knots, at, peak) for peak in np.eye(len(at))]
        values = np.transpose(hats) @ values
        trend = new.trends[new.rows_of(k)][:-2]
        centred = trend - trend.mean()
        slope = centred @ values / (centred @ centred or 1)
        return np.vstack([values - np.outer(trend, slope), slope, old[-1]])


def _knots(values: Array, is_category: bool) -> tuple[Array, Array]:
    """The knots for a column, and the standardised value at each."""
    values = values[~np.isnan(values)]
    if not len(values):
        return np.zeros(1), np.zeros(1)
    if is_category:
        return np.arange(values.max() + 1), np.zeros(int(values.max()) + 1)
    knots = np.unique(values)
    if len(knots) > min(_MOST_KNOTS, len(values) / _ROWS_PER_LEVEL):
        n_knots = int(np.clip(np.sqrt(len(values) / _ROWS_PER_KNOT), 2, _MOST_KNOTS))
        levels = np.linspace(_TAIL, 1 - _TAIL, n_knots)
        knots = np.unique(np.quantile(values, levels, method="nearest"))
    size = np.ptp(knots) or 1.0  # so that squares neither overflow nor vanish
    values = (np.clip(values, knots[0], knots[-1]) - knots[0]) / size
    return knots, ((knots - knots[0]) / size - values.mean()) / (values.std() or 1)


@inline
def look_up(inputs: Inputs, row: Array, rows: Array, shares: Array) -> None:
    """Fill in the `rows` of weights that a table's row sums, and their `shares`."""
    knots, trends = inputs.knots, inputs.trends
    for j in range(len(inputs.columns)):
        value, at = row[inputs.columns[j]], N_ENTRIES * j
        first, last = inputs.starts[j], inputs.starts[j + 1] - 3
        below, share, trend = first, 0.0, 0.0
        if inputs.is_category[inputs.columns[j]]:
            below = first + int(value) if value <= last - first else last + 2
        elif value != value:
            below = last + 2
        elif last > first:
            for k in range(first + 1, last):
                below += knots[k] <= value
            share = (value - knots[below]) / (knots[below + 1] - knots[below])
            share = min(max(share, 0.0), 1.0)
            trend = trends[below] + share * (trends[below + 1] - trends[below])
        rows[at], shares[at] = below, 1 - share
        rows[at + 1] = min(below + 1, last + 2)
        shares[at + 1] = share
        rows[at + 2], shares[at + 2] = last + 1, trend
