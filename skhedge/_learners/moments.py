"""Running means and spreads of the columns of a stream, for linear models."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._numerics.vectors import running_sums
from skhedge._rates.clipping import admit

# Features are standardised anew once the stream has grown by an eighth, or at the
# latest after so many rows. Each time costs the Newton step a factorisation.
_GROWTH, _LONGEST_WAIT = 1 / 8, 1024


class Means(NamedTuple):
    """The number of rows so far, and their mean."""

    n_rows: int
    means: Array

    def helmert(self, rows: Array) -> tuple[Self, Array]:
        """The means after `rows`, and those rows in Helmert's transformation.

        Row t becomes ``sqrt((t - 1) / t) * (row - mean of the rows before)``. The outer
        products of these add up to the scatter matrix about the final mean, so least
        squares on them has the slopes of least squares with a free intercept.
        """
        origin = self.means if self.n_rows else rows[0]
        steps = rows - origin
        t = self.n_rows + np.arange(1.0, len(rows) + 1)[:, None]
        sums = running_sums(steps.copy(), 1.0)
        after = self._replace(
            n_rows=self.n_rows + len(rows), means=origin + sums[-1] / t[-1]
        )
        sums /= t
        steps[1:] -= sums[:-1]
        steps *= np.sqrt((t - 1) / t)
        return after, steps


class Moments(NamedTuple):
    """Welford's sums for each column, and the standardisation that is in use.

    Unless they are `centred`, columns keep the mean 0, and a spread is a root mean
    square. A lone huge value is clipped, as `skhedge._rates.clipping` says.
    """

    n_rows: int
    centred: bool
    means: Array
    squares: Array  # of the deviations
    histories: Array  # of their sizes, one row a column
    due: int  # the number of the row with which to standardise anew
    used_means: Array
    used_spreads: Array

    @classmethod
    def new(cls, n_columns: int, centred: bool) -> Self:
        """Before any row."""
        zeros = np.zeros(n_columns)
        return cls(0, centred, zeros, zeros, np.zeros((n_columns, 2)), 1, zeros, zeros)

    def blocks(self, rows: Array) -> Iterator[tuple[Self, Array, bool]]:
        """Cut `rows` where a new standardisation is due.

        Yields the moments after each block, its rows, and whether it starts with one.
        A column that had not varied by then has no known unit, and is held constant.
        """
        moments = self
        while len(rows):
            is_new, before = moments.n_rows + 1 == moments.due, moments.n_rows
            if is_new:
                moments = moments._after(rows[:1])._standardised()
            n = min(moments.due - 1 - before, len(rows))
            moments = moments._after(rows[is_new:n])
            block = np.where(moments.used_spreads > 0, rows[:n], moments.used_means)
            yield moments, block, is_new
            rows = rows[n:]

    def _after(self, rows: Array) -> Self:
        means, squares, histories = map(
            np.copy, (self.means, self.squares, self.histories)
        )
        _accumulate(rows, self.n_rows, self.centred, means, squares, histories)
        n_rows = self.n_rows + len(rows)
        return self._replace(
            n_rows=n_rows, means=means, squares=squares, histories=histories
        )

    def _standardised(self) -> Self:
        wait = min(int(_GROWTH * self.n_rows), _LONGEST_WAIT)
        spreads = np.sqrt(self.squares / self.n_rows)
        return self._replace(
            due=self.n_rows + 1 + wait, used_means=self.means, used_spreads=spreads
        )


@kernel
def _accumulate(
    rows: Array,
    n_seen: int,
    centred: bool,
    means: Array,
    squares: Array,
    histories: Array,
) -> None:
    for t in range(len(rows)):
        n = n_seen + t + 1
        for j in range(len(means)):
            if centred and n == 1:
                means[j] = rows[t, j]
                continue
            deviation = rows[t, j] - means[j]
            deviation *= admit(histories[j], abs(deviation))[0]
            if centred:
                means[j] += deviation / n
            squares[j] += deviation**2 * ((n - 1) / n if centred else 1.0)
