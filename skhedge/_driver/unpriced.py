"""Move a portfolio off the assets that the last row of a market has no price for."""

import numpy as np

from skhedge._driver.rounds import Rounds
from skhedge._numerics.arrays import Array
from skhedge._tables import Labels, with_columns
from skhedge.spaces import ContinuumSpace, Limits


def on_priced(
    weights: Array, space: ContinuumSpace, seen: Labels, is_mean: bool = False
) -> Array:
    """The portfolios nearest to `weights` that can be bought after the rows `seen`."""
    limits = Limits.of(space)
    if is_mean:  # that of sparse portfolios is not sparse
        limits = limits._replace(max_active=space.n_dims, buy_in=0.0)
    return limits.traded(weights, ~_unpriced(seen))


def played_on_priced(
    weights: Array, space: ContinuumSpace, seen: Labels | None, rounds: Rounds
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
    return Limits.of(space).traded(weights, ~is_unpriced)


def _unpriced(seen: Labels) -> Array:
    """Which assets the last row lacked, of shape (1, n_assets)."""
    is_unpriced = np.zeros((1, seen.n_features_in_), bool)
    is_unpriced[0, list(seen.unpriced)] = True
    return is_unpriced
