"""What the targets of a round may be: a forecast plus errors like those of the past.

The mean loss over a few such scenarios is the model of the loss. It has the true loss's
jumps and its dependence on the features, which need not be learnt.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point, kernel

N_SCENARIOS = 20  # the best price is about the tenth percentile, which fewer would miss
_LEVELS = (np.arange(N_SCENARIOS) + 0.5) / N_SCENARIOS
# The next error is forecast from two running means of the last ones, with these rates.
_TRACKING_RATES = 1.0, 0.1
_TRACKING_PRIOR = 30.0  # rounds without any such dependence, that each fit starts from
_MOST_ERROR = 6.0  # scales, so that an outlier does not move the next forecasts far
_MOST_GROUPS, _GROUP_SIZE = 6, 500  # errors are grouped by forecast, as shapes differ
_MOST_ERRORS, _LEAST_ERRORS = 4096, 8
_MARGIN = 0.25  # of the targets' range, by which a scenario may leave it


class Scenarios(NamedTuple):
    """Errors are targets less their forecast locations, over their forecast scales."""

    edges: Array  # between the groups, in the location of the first target
    errors: Array  # (n_groups, n_scenarios, n_targets), less the part that was tracked
    tracking: Array  # (n_targets, 2), the coefficients of the running means
    limits: Array  # (2, n_targets)
    is_whole: Array  # (n_targets,), whether all values have been whole numbers

    @classmethod
    def of(cls, y: Array, past: Array) -> "Scenarios":
        """For targets like `y`, from `past` rows as `forecast` fills them in."""
        n_targets, past = y.shape[1], past[-_MOST_ERRORS:]
        tracking, edges = np.zeros((n_targets, 2)), np.empty(0)
        errors = np.tile(ndtri(_LEVELS)[:, None], (1, 1, n_targets))
        if len(past) >= _LEAST_ERRORS:
            location, own, means = past[:, 0, 0], past[:, :, 1], past[:, :, 2:]
            by_target = means.transpose(1, 0, 2)
            gram = by_target.mT @ by_target
            gram += _TRACKING_PRIOR * np.eye(2) * (gram[:, :1, :1] / len(past) + 1e-12)
            bounded = np.clip(own, -_MOST_ERROR, _MOST_ERROR).T[:, :, None]
            tracking = np.linalg.solve(gram, by_target.mT @ bounded)[:, :, 0]
            own = own - np.vecdot(means, tracking)
            n_groups = min(max(len(past) // _GROUP_SIZE, 1), _MOST_GROUPS)
            edges = np.unique(
                np.sort(location)[np.arange(1, n_groups) * len(past) // n_groups]
            )
            edges = edges[edges > location.min()]
            groups = np.searchsorted(edges, location, "right")
            errors = np.array(
                [_spread(own[groups == g]) for g in range(len(edges) + 1)]
            )
        is_whole = (y == y.round()).all(axis=0)
        return cls(edges, errors, np.array(tracking), _limits(y, is_whole), is_whole)

    def forecast(
        self, locations: Array, scales: Array, y: Array, means: Array, past: Array
    ) -> Array:
        """The scenarios of each row, of shape (n_rows * n_scenarios, n_targets).

        `means` are the running means of the errors, of shape (n_targets, 2). If `y` has
        rows, these are rounds in order: `means` follow them in place, and `past[t, k]`
        receives the location, the error and the means before it.
        """
        out = np.empty((len(locations) * N_SCENARIOS, locations.shape[1]))
        arguments = self, locations, scales, y, means, past, out
        entry_point(_forecast, *arguments)(*arguments)
        return out


def _spread(errors: Array) -> Array:
    """Rows with the quantiles of each column, in the order of ranks of sampled rows."""
    n, n_targets = errors.shape
    quantiles = np.sort(errors, axis=0)[(_LEVELS * n).astype(int)]
    if n_targets == 1:
        return quantiles
    ranks = errors[(_LEVELS * n).astype(int)].argsort(axis=0).argsort(axis=0)
    return np.take_along_axis(quantiles, ranks, axis=0)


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
    scenarios: Scenarios,
    locations: Array,
    scales: Array,
    y: Array,
    means: Array,
    past: Array,
    out: Array,
) -> None:
    edges, errors, tracking, limits, is_whole = scenarios
    for t in range(len(locations)):
        group = 0
        for edge in edges:
            group += edge <= locations[t, 0]
        for k in range(locations.shape[1]):
            location, scale = locations[t, k], scales[t, k]
            tracked = tracking[k, 0] * means[k, 0] + tracking[k, 1] * means[k, 1]
            for i in range(N_SCENARIOS):
                value = location + scale * (tracked + errors[group, i, k])
                value = min(max(value, limits[0, k]), limits[1, k])
                out[t * N_SCENARIOS + i, k] = np.rint(value) if is_whole[k] else value
            if len(y):
                past[t, k, 0] = location
                past[t, k, 1] = error = (y[t, k] - location) / scale
                for j in range(2):
                    past[t, k, 2 + j] = means[k, j]
                    bounded = min(max(error, -_MOST_ERROR), _MOST_ERROR)
                    means[k, j] += _TRACKING_RATES[j] * (bounded - means[k, j])
