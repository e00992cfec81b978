"""Move a portfolio off the assets that the last row of a market has no price for."""

from typing import Any

import numpy as np

from skhedge._driver.rounds import Rounds
from skhedge._numerics.arrays import Array
from skhedge._strategy import Within, each_within
from skhedge._tables import Labels, with_columns
from skhedge.spaces import Box, ContinuumSpace, Limits


def on_priced(
    weights: Array, space: ContinuumSpace, seen: Labels, within: Any
) -> Array:
    """The portfolios nearest to `weights` that can be bought after the rows `seen`."""
    is_unpriced = _unpriced(seen).repeat(len(weights), axis=0)
    return _traded(weights, space, is_unpriced, within)


def mean_on_priced(mean: Array, space: ContinuumSpace, seen: Labels) -> Array:
    """As `on_priced`, for a mean. That of sparse portfolios is not sparse."""
    limits = Limits.of(space)._replace(max_active=space.n_dims, buy_in=0.0)
    return limits.traded(mean[None], ~_unpriced(seen))[0]


def played_on_priced(
    weights: Array,
    space: ContinuumSpace,
    seen: Labels | None,
    rounds: Rounds,
    within: Any,
) -> Array:
    """As `on_priced`, for the portfolios chosen before each of the `rounds`."""
    if (missing := rounds.missing) is None:
        if not (seen and seen.unpriced):
            return weights
        missing = np.zeros(weights.shape, bool)
    first = missing[:1] if seen is None else _unpriced(seen)
    if rounds.labels and (places := rounds.labels.places_of(seen)):
        first = with_columns(first, places, space.n_dims, True)
    if not (is_unpriced := np.vstack([first, missing[:-1]])).any():
        return weights
    return _traded(weights, space, is_unpriced, within)


def _traded(
    weights: Array, space: ContinuumSpace, is_unpriced: Array, within: Any
) -> Array:
    weights = Limits.of(space).traded(weights, ~is_unpriced)
    for t, subset in enumerate(each_within(space, within, len(weights))):
        if subset and is_unpriced[t].any() and not subset.contains(weights[t, None])[0]:
            weights[t] = _nearest_within(weights[t], subset, is_unpriced[t])
    return weights


def _nearest_within(weights: Array, within: Within, is_unpriced: Array) -> Array:
    without_those = Box(*np.where(is_unpriced, 0, within.space.bounds))
    try:
        allowed = within.subset & without_those
    except ValueError as error:
        raise ValueError(
            "within leaves no portfolio without the assets that have no price, which "
            f"are in the columns {np.flatnonzero(is_unpriced).tolist()}."
        ) from error
    return np.where(is_unpriced, 0, allowed.project(weights[None])[0])


def _unpriced(seen: Labels) -> Array:
    """Which assets the last row lacked, of shape (1, n_assets)."""
    is_unpriced = np.zeros((1, seen.n_features_in_), bool)
    is_unpriced[0, list(seen.unpriced)] = True
    return is_unpriced
