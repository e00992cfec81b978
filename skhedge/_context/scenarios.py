"""What the targets of a round may be: a forecast plus errors like those of the past.

The mean loss over a few such scenarios, each with its chance, is the model of the
loss. It has the true loss's jumps and its dependence on the features, which need not be
learnt.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skhedge._context.replay import without_outliers
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point, kernel

LOCATION, SCALE, ERROR, MEANS, N_COLUMNS = 0, 1, 2, 3, 5  # see `follow`

N_SCENARIOS = 20  # the best price is about the tenth percentile, which fewer would miss
_LEVELS = (np.arange(N_SCENARIOS) + 0.5) / N_SCENARIOS
_BY_COUNT = 0.25  # the share of the scenarios that is spread evenly over the errors
# The next error is forecast from two running means of the last ones, with these rates.
_TRACKING_RATES = 1.0, 0.1
_TRACKING_PRIOR = 30.0  # rounds without any such dependence, that each fit starts from
_MOST_ERROR = 6.0  # scales, so that an outlier does not move the next forecasts far
# Errors are grouped by forecast, as their shapes differ: n make √(n / 50) groups.
_MOST_GROUPS, _GROUP_SIZE = 8, 50
_MOST_ERRORS, _LEAST_ERRORS = 4096, 8
_LEAST_SPACING = 0.05  # of their mean, so that a few ties do not decide an entropy
_PLAIN_MARGIN = 0.1  # in nats; plain values cannot follow the features within a group
_PLAIN_MISS = 1.15  # so their mean error must be under this multiple of the others'
_MARGIN = 0.25  # of the targets' range, by which a scenario may leave it


class Scenarios(NamedTuple):
    """Errors are targets less their forecast locations, over their forecast scales."""

    edges: Array  # between the groups, in the forecast mean of the first target
    mean_error: Array  # (1,), the scales from its location to that mean
    chances: Array  # (n_groups, n_scenarios)
    errors: Array  # (n_groups, n_scenarios, n_targets), less the part that was tracked
    is_plain: Array  # (n_groups, n_targets), where those are the targets themselves
    tracking: Array  # (n_targets, 2), the coefficients of the running means
    limits: Array  # (2, n_targets)
    is_whole: Array  # (n_targets,), whether all values have been whole numbers

    @classmethod
    def of(cls, y: Array, past: Array) -> Scenarios:
        """For targets like `y`, from `past` rows as `follow` gives them."""
        n_targets, past = y.shape[1], past[-_MOST_ERRORS:]
        tracking = np.zeros((n_targets, 2))
        edges = np.empty(0)
        mean_error = np.zeros(1)
        is_plain = np.zeros((1, n_targets), bool)
        chances = np.full((1, N_SCENARIOS), 1 / N_SCENARIOS)
        errors = np.tile(ndtri(_LEVELS)[:, None], (1, 1, n_targets))
        if len(past) >= _LEAST_ERRORS:
            targets = past[:, :, LOCATION] + past[:, :, SCALE] * past[:, :, ERROR]
            past = past[(without_outliers(targets) == targets).all(axis=1)]
            tracking = _tracking(past)
            locations, scales, first_errors = past[:, 0, :MEANS].T
            mean_error[0] = scales @ first_errors / scales.sum()
            mean = locations + mean_error * scales
            n_groups = int(np.clip(np.sqrt(len(past) / _GROUP_SIZE), 1, _MOST_GROUPS))
            edges = np.sort(mean)[np.arange(1, n_groups) * len(past) // n_groups]
            edges = np.unique(edges[edges > mean.min()])
            groups = np.searchsorted(edges, mean, "right")
            parts = [
                _of_group(past[groups == g], tracking, len(past))
                for g in range(len(edges) + 1)
            ]
            chances, errors, is_plain = map(np.array, zip(*parts))
        is_whole = (y == y.round()).all(axis=0)
        limits = _limits(y, is_whole)
        return cls(
            edges, mean_error, chances, errors, is_plain, tracking, limits, is_whole
        )

    def forecast(self, targets: Array, means: Array) -> tuple[Array, Array]:
        """The scenarios of each row, and their chances.

        Their shapes are (n_rows * n_scenarios, n_targets) and (n_rows, n_scenarios).
        `targets` are a model's locations and scales. `means` are the running means of
        the errors, of shape (n_targets, 2) with one more axis in front: of length 1, or
        for each row.
        """
        _, n_targets, n_rows = targets.shape
        out = np.empty((n_rows * N_SCENARIOS, n_targets))
        chances = np.empty((n_rows, N_SCENARIOS))
        arguments = self, targets, means, out, chances
        entry_point(_forecast, *arguments)(*arguments)
        return out, chances


def follow(targets: Array, y: Array, means: Array) -> Array:
    """Let the running `means` follow rounds, in place, and give a row for each.

    `past[t, k]` has the location, scale and error of target k, and the means before it.
    """
    past = np.empty((*y.shape, N_COLUMNS))
    entry_point(_follow, targets, y, means, past)(targets, y, means, past)
    return past


def _tracking(past: Array) -> Array:
    """For each target, the ridge regression of its errors on their running means."""
    means = past[:, :, MEANS:].transpose(1, 0, 2)
    gram = means.mT @ means
    gram += _TRACKING_PRIOR * np.eye(2) * (gram[:, :1, :1] / len(past) + 1e-12)
    errors = np.clip(past[:, :, ERROR], -_MOST_ERROR, _MOST_ERROR).T[:, :, None]
    return np.linalg.solve(gram, means.mT @ errors)[:, :, 0].copy()


def _of_group(past: Array, tracking: Array, n_all: int) -> tuple[Array, Array, Array]:
    """A group's chances and scenarios, and for which targets those are past values.

    Those serve better where the targets fall on a few fixed levels, as for two kinds of
    buyers: shifts would blur them. So the kind with less entropy is taken, as estimated
    from the spacings of its quantiles (Vasicek, 1976).
    """
    locations, scales, errors = past[:, :, :MEANS].transpose(2, 0, 1)
    both = np.array(
        [errors - np.vecdot(past[:, :, MEANS:], tracking), locations + scales * errors]
    )
    picks = (_LEVELS * len(past)).astype(int)
    rising = np.sort(both, axis=1)
    quantiles = rising[:, picks]
    spacings = np.diff(quantiles, axis=1)
    spacings[0] *= np.exp(np.log(scales).mean(axis=0))
    least = _LEAST_SPACING * spacings[1].mean(axis=0) + 1e-300
    entropies = np.log(np.maximum(spacings, least)).mean(axis=1)
    misses = np.abs(both - quantiles[:, None, N_SCENARIOS // 2])
    is_plain = entropies[1] < entropies[0] - _PLAIN_MARGIN
    is_plain &= misses[1].mean(axis=0) < _PLAIN_MISS * (scales * misses[0]).mean(axis=0)
    is_plain &= len(past) < n_all  # one group alone would ignore the features
    if len(is_plain) == 1:
        chances, values = _quantized(rising[int(is_plain[0]), :, 0].copy())
        return chances, values[:, None], is_plain
    # Several targets have equally likely values, ranked as in some of the rounds.
    chosen = np.where(is_plain, quantiles[1], quantiles[0])
    chances = np.full(N_SCENARIOS, 1 / N_SCENARIOS)
    ranks = both[0, picks].argsort(axis=0).argsort(axis=0)
    return chances, np.take_along_axis(chosen, ranks, axis=0), is_plain


@kernel
def _quantized(rising: Array) -> tuple[Array, Array]:
    """Cut rising values into runs, and give each one's share and median.

    Runs are as dense as the root of the values' density, which makes the mean absolute
    error least (Panter and Dite, 1951). So a value that most rounds have takes few
    scenarios, and rare sales or a far tail get their own.
    """
    n = len(rising)
    lengths = np.zeros(len(rising))
    total = capped = 0.0
    for i in range(1, n):
        lengths[i] = np.sqrt(rising[i] - rising[i - 1])
        total += lengths[i]
    for i in range(1, n):  # one wide gap needs only one cut
        lengths[i] = min(lengths[i], 2 * total / N_SCENARIOS)
        capped += lengths[i]
    shares = np.zeros(N_SCENARIOS)
    medians = np.zeros(N_SCENARIOS)
    start, so_far = 0, 0.0
    for k in range(N_SCENARIOS):
        stop = start
        while stop < n:
            step = _BY_COUNT / n + (1 - _BY_COUNT) * (
                lengths[stop] / capped if capped else 1 / n
            )
            if k < N_SCENARIOS - 1 and so_far + step > (k + 1) / N_SCENARIOS:
                break
            stop, so_far = stop + 1, so_far + step
        shares[k], medians[k] = (
            (stop - start) / n,
            rising[min((start + stop) // 2, n - 1)],
        )
        start = stop
    return shares, medians


def _limits(y: Array, is_whole: Array) -> Array:
    """Limits within which the loss should be defined.

    Whole numbers may be labels, so they keep to their range. Others may leave it a
    little, but not past 0 or 1, as they may be amounts or chances.
    """
    low, high = y.min(axis=0), y.max(axis=0)
    margin = np.where(is_whole, 0, _MARGIN * (high - low))
    least = np.maximum(low - margin, np.where(low >= 0, low / 2, -np.inf))
    is_chance = (low >= 0) & (high <= 1)
    return np.array(
        [least, np.minimum(high + margin, np.where(is_chance, (high + 1) / 2, np.inf))]
    )


@kernel
def _forecast(
    scenarios: Scenarios, targets: Array, means: Array, out: Array, out_chances: Array
) -> None:
    edges, mean_error, chances, errors, is_plain, tracking, limits, is_whole = scenarios
    for t in range(targets.shape[2]):
        group = 0
        own = means[min(t, len(means) - 1)]
        for edge in edges:
            group += edge <= targets[0, 0, t] + mean_error[0] * targets[1, 0, t]
        for i in range(N_SCENARIOS):
            out_chances[t, i] = chances[group, i]
        for k in range(targets.shape[1]):
            location, scale = targets[0, k, t], targets[1, k, t]
            tracked = tracking[k, 0] * own[k, 0] + tracking[k, 1] * own[k, 1]
            for i in range(N_SCENARIOS):
                value = errors[group, i, k]
                if not is_plain[group, k]:
                    value = location + scale * (tracked + value)
                value = min(max(value, limits[0, k]), limits[1, k])
                out[t * N_SCENARIOS + i, k] = np.rint(value) if is_whole[k] else value


@kernel
def _follow(targets: Array, y: Array, means: Array, past: Array) -> None:
    for t in range(len(y)):
        for k in range(y.shape[1]):
            location, scale = targets[0, k, t], targets[1, k, t]
            past[t, k, LOCATION], past[t, k, SCALE] = location, scale
            past[t, k, ERROR] = error = (y[t, k] - location) / scale
            bounded = min(max(error, -_MOST_ERROR), _MOST_ERROR)
            for j in range(2):
                past[t, k, MEANS + j] = means[k, j]
                means[k, j] += _TRACKING_RATES[j] * (bounded - means[k, j])
