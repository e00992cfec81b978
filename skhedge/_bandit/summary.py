"""All feedback so far, in a table of bounded size.

A row stands for observations that lie close together. It holds their mean key (see
`Coordinates`), their count, mean loss and sum of squared deviations, and the count of
failed trials. Counts fade with the discount.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel

KEY, COUNT, MEAN, SQUARES, FAILURES = range(5)

FAILED = 1.25  # what a failed trial counts as, where finite losses run from 0 to 1
_N_EXTREMES = 4  # at each end; if that many are alike, they are no outliers
_OUTLIER_GAP = 10.0  # k losses are outliers if they lie 10**k ranges from the others
# Outlying costs are ignored, since play goes on there and would meet more. Outlying
# gains count up to so many ranges, or play might never return to see another.
_MOST_GAIN = 30.0
_FADED = 1e-3  # the count at which an extreme loss is forgotten
_ROUNDING = 1e-14  # a range below this share of the losses is rounding error


class Scale(NamedTuple):
    """The least loss and the range, outliers aside. The range is 0 if there is none."""

    low: float = 0.0
    width: float = 0.0

    def of(self, losses: Array) -> Array:
        """Losses on this scale, with failed trials as `FAILED`."""
        return np.where(losses < np.inf, (losses - self.low) / self.unit, FAILED)

    @property
    def unit(self) -> float:
        """The range, or 1 while all losses are equal."""
        return self.width or 1.0


class Summary(NamedTuple):
    """`groups` are in the order of their keys. `extremes` are single losses, rising.

    Those are kept apart, so that an outlier can count in full once others follow it.
    """

    groups: Array = np.empty((0, 5))
    extremes: Array = np.empty((0, 5))

    def plus(self, keys: Array, losses: Array, discount: float) -> "Summary":
        """The summary after more rounds."""
        n, failed = len(keys), losses == np.inf
        new, counts = np.zeros((n, 5)), discount ** np.arange(n - 1, -1, -1.0)
        new[:, KEY], new[:, MEAN] = keys, np.where(failed, 0, losses)
        new[:, COUNT], new[:, FAILURES] = counts * ~failed, counts * failed
        fades = np.array([1, discount**n, 1, discount**n, discount**n])
        extremes = self.extremes * fades
        single = np.vstack([extremes[extremes[:, COUNT] > _FADED], new[~failed]])
        single = single[np.argsort(single[:, MEAN], kind="stable")]
        middle = np.s_[_N_EXTREMES:-_N_EXTREMES]
        groups = _by_key(self.groups * fades, single[middle], new[failed])
        return Summary(groups, np.delete(single, middle, axis=0))

    def running_sums(self) -> tuple[Scale, Array, Array]:
        """The scale, the keys in order, and the sums of 1, ℓ and ℓ² before each key."""
        extremes, scale = self.extremes.copy(), Scale()
        if len(extremes):
            losses = extremes[:, MEAN] = _without_outliers(extremes[:, MEAN])
            low, high = float(losses[0]), float(losses[-1])
            varies = high - low > _ROUNDING * max(abs(low), abs(high))
            scale = Scale(low, high - low if varies else 0.0)
        rows = _by_key(self.groups, extremes)
        sums = np.zeros((len(rows) + 1, 3))
        _accumulate(rows, scale.low, 1 / scale.unit if scale.width else 0.0, sums)
        return scale, rows[:, KEY].copy(), sums

    def merged(self, starts: Array, widths: Array, n_parts: int) -> "Summary":
        """With one group in each of `n_parts` equal parts of each cell."""
        groups = self.groups.copy()
        n_groups = _merge(groups, starts, widths / n_parts)
        return Summary(groups[:n_groups], self.extremes)


def _by_key(*tables: Array) -> Array:
    rows = np.concatenate(tables)
    return rows.take(np.argsort(rows[:, KEY], kind="stable"), axis=0)


def _without_outliers(losses: Array) -> list[float]:
    """The rising extreme losses, with those that dwarf all others moved in."""
    values = losses.tolist()
    if len(values) < 2 * _N_EXTREMES:
        return values
    usual_low, usual_high = values[_N_EXTREMES - 1], values[-_N_EXTREMES]
    for k in range(_N_EXTREMES - 1, 0, -1):
        edge = values[-k - 1]
        if values[-k] - edge > _OUTLIER_GAP**k * (edge - usual_low) > 0:
            values[-k:] = [edge] * k
        edge = values[k]
        if edge - values[k - 1] > _OUTLIER_GAP**k * (usual_high - edge) > 0:
            least = edge - _MOST_GAIN * (usual_high - edge)
            values[:k] = [max(value, least) for value in values[:k]]
    return values


@kernel
def _accumulate(rows: Array, low: float, factor: float, sums: Array) -> None:
    for i in range(len(rows)):
        count, failures = rows[i, COUNT], rows[i, FAILURES]
        mean = (rows[i, MEAN] - low) * factor if count else 0.0
        squares = rows[i, SQUARES] * factor * factor + count * mean * mean
        sums[i + 1, 0] = sums[i, 0] + count + failures
        sums[i + 1, 1] = sums[i, 1] + count * mean + failures * FAILED
        sums[i + 1, 2] = sums[i, 2] + squares + failures * FAILED**2


@kernel
def _merge(groups: Array, starts: Array, steps: Array) -> int:
    """Merge in place, by the formula of Chan, Golub and LeVeque; give the count."""
    n = cell = 0
    end = -np.inf  # of the part that the last group lies in
    for i in range(len(groups)):
        key, count, mean, squares, failures = groups[i]
        if not count + failures > 0:
            continue
        if key >= end:
            while cell + 1 < len(starts) and starts[cell + 1] <= key:
                cell += 1
            end = (np.floor(key / steps[cell]) + 1) * steps[cell]
            for column in range(5):
                groups[n, column] = groups[i, column]
            n += 1
            continue
        last = groups[n - 1]
        last[COUNT] += count
        last[FAILURES] += failures
        share = (count + failures) / (last[COUNT] + last[FAILURES])
        last[KEY] = min(last[KEY] + share * (key - last[KEY]), key)
        if count:
            step, share = mean - last[MEAN], count / last[COUNT]
            last[MEAN] = mean if share == 1 else last[MEAN] + share * step
            last[SQUARES] += squares + count * (1 - share) * step * step
    return n
