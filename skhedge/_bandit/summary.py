"""All feedback so far, in a table of bounded size.

A row stands for observations that lie close together. It holds their mean key (see
`Coordinates`), their count, mean loss and sum of squared deviations, and the count of
failed trials. Counts fade with the discount.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import allocation_free_kernel, inline, kernel
from skhedge._numerics.vectors import stable_order

KEY, COUNT, MEAN, SQUARES, FAILURES = range(5)

FAILED = 1.25  # what a failed trial counts as, where finite losses run from 0 to 1
_N_EXTREMES = 4  # at each end; if that many are alike, they are no outliers
_OUTLIER_GAP = 10.0  # k losses are outliers if they lie 10**k ranges from the others
# Outlying costs are ignored, since play goes on there and would meet more. Outlying
# gains count up to so many ranges, or play might never return to see another: a gain
# of g ranges draws play for about g rounds. With many more, a false one would do harm.
_MOST_GAIN = 100.0
_FADED = 1e-3  # the count at which an extreme loss is forgotten
_ROUNDING = 1e-14  # a range below this share of the losses is rounding error


class Scale(NamedTuple):
    """The least loss and the range, outliers aside. The range is 0 if there is none."""

    low: float = 0.0
    width: float = 0.0


@inline
def unit(scale: Scale) -> float:
    """The range, or 1 while all losses are equal."""
    return scale.width if scale.width else 1.0


@kernel
def on_scale(losses: Array, scale: Scale) -> Array:
    """Losses on this scale, with failed trials as `FAILED`."""
    scaled = np.empty(len(losses))
    for i, loss in enumerate(losses):
        scaled[i] = (loss - scale.low) / unit(scale) if loss < np.inf else FAILED
    return scaled


class Summary(NamedTuple):
    """`groups` are in the order of their keys. `extremes` are single losses, rising.

    Those are kept apart, so that an outlier can count in full once others follow it.
    """

    groups: Array = np.empty((0, 5))
    extremes: Array = np.empty((0, 5))


@kernel
def with_rounds(
    summary: Summary, keys: Array, losses: Array, discount: float
) -> Summary:
    """The summary after more rounds."""
    n = len(keys)
    old = summary.extremes
    rows = np.zeros((len(old) + n, 5))
    fade = discount**n
    n_single = 0
    for i in range(len(old)):
        if fade * old[i, COUNT] > _FADED:
            _copy_row(old, i, rows, n_single, fade)
            n_single += 1
    for i in range(n):
        is_failed = losses[i] == np.inf
        rows[n_single + i, KEY], rows[n_single + i, MEAN] = keys[i], losses[i]
        rows[n_single + i, FAILURES if is_failed else COUNT] = discount ** (n - 1 - i)
    order = stable_order(rows[: n_single + n, MEAN].copy())  # failed trials come last
    for i in range(n_single, n_single + n):
        if rows[i, MEAN] == np.inf:
            rows[i, MEAN] = 0.0
        else:
            n_single += 1
    extremes = np.empty((min(n_single, 2 * _N_EXTREMES), 5))
    others = np.empty((len(order) - len(extremes), 5))
    n_extremes = 0
    for rank, i in enumerate(order):
        if rank < n_single and not _N_EXTREMES <= rank < n_single - _N_EXTREMES:
            _copy_row(rows, i, extremes, n_extremes, 1.0)
            n_extremes += 1
        else:
            _copy_row(rows, i, others, rank - n_extremes, 1.0)
    return Summary(_by_key(summary.groups, fade, others), extremes)


@kernel
def running_sums(summary: Summary) -> tuple[Scale, Array, Array]:
    """The scale, the keys in order, and the sums of 1, ℓ and ℓ² before each key."""
    extremes = summary.extremes.copy()
    scale = Scale(0.0, 0.0)
    if len(extremes):
        _move_in_outliers(extremes[:, MEAN])
        low, high = extremes[0, MEAN], extremes[-1, MEAN]
        varies = high - low > _ROUNDING * max(abs(low), abs(high))
        scale = Scale(low, high - low if varies else 0.0)
    rows = _by_key(summary.groups, 1.0, extremes)
    sums = np.zeros((len(rows) + 1, 3))
    _accumulate(rows, scale.low, 1 / scale.width if scale.width else 0.0, sums)
    return scale, rows[:, KEY].copy(), sums


@kernel
def merged(summary: Summary, starts: Array, widths: Array, n_parts: int) -> Summary:
    """With one group in each of `n_parts` equal parts of each cell."""
    groups = summary.groups.copy()
    return Summary(groups[: _merge(groups, starts, widths, n_parts)], summary.extremes)


@inline
def _copy_row(source: Array, i: int, target: Array, j: int, fade: float) -> None:
    target[j, KEY], target[j, MEAN] = source[i, KEY], source[i, MEAN]
    for column in (COUNT, SQUARES, FAILURES):
        target[j, column] = fade * source[i, column]


@kernel
def _by_key(groups: Array, fade: float, others: Array) -> Array:
    """The `groups`, faded, with `others` in their places among them."""
    rows = np.empty((len(groups) + len(others), 5))
    order = stable_order(others[:, KEY].copy())
    i = 0
    for j in range(len(others) + 1):
        key = others[order[j], KEY] if j < len(others) else np.inf
        while i < len(groups) and groups[i, KEY] <= key:
            _copy_row(groups, i, rows, i + j, fade)
            i += 1
        if j < len(others):
            _copy_row(others, order[j], rows, i + j, 1.0)
    return rows


@inline
def _move_in_outliers(losses: Array) -> None:
    """Of the rising extreme losses, move in those that dwarf all others."""
    if len(losses) < 2 * _N_EXTREMES:
        return
    usual_low, usual_high = losses[_N_EXTREMES - 1], losses[-_N_EXTREMES]
    for k in range(_N_EXTREMES - 1, 0, -1):
        edge = losses[-k - 1]
        if losses[-k] - edge > _OUTLIER_GAP**k * (edge - usual_low) > 0:
            for i in range(k):
                losses[-1 - i] = edge
        edge = losses[k]
        if edge - losses[k - 1] > _OUTLIER_GAP**k * (usual_high - edge) > 0:
            for i in range(k):
                losses[i] = max(losses[i], edge - _MOST_GAIN * (usual_high - edge))


@allocation_free_kernel
def _accumulate(rows: Array, low: float, factor: float, sums: Array) -> None:
    for i in range(len(rows)):
        count, failures = rows[i, COUNT], rows[i, FAILURES]
        mean = (rows[i, MEAN] - low) * factor if count else 0.0
        squares = rows[i, SQUARES] * factor * factor + count * mean * mean
        sums[i + 1, 0] = sums[i, 0] + count + failures
        sums[i + 1, 1] = sums[i, 1] + count * mean + failures * FAILED
        sums[i + 1, 2] = sums[i, 2] + squares + failures * FAILED**2


@allocation_free_kernel
def _merge(groups: Array, starts: Array, widths: Array, n_parts: int) -> int:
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
            part = widths[cell] / n_parts
            end = (np.floor(key / part) + 1) * part
            _copy_row(groups, i, groups, n, 1.0)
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
