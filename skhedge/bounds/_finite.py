"""Bounds for Hedge on finitely many points: multiplicative weights."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, softmax

from skhedge._numerics.arrays import Array, check_count, finite_array
from skhedge.bounds._terms import (
    read_rates,
    step_costs,
)


def cover_bound(
    n_points: int, rates: ArrayLike, *, loss_range: ArrayLike, cell_range: ArrayLike
) -> Array:
    """Hedge on a finite cover, against the whole set (Krichene et al., section 5).

    ``R(t) <= Σ η M² / 8 + log(K) / η_t + t ε``

    Parameters
    ----------
    n_points : int
        K.
    rates, loss_range
        As for `hedge_bound`.
    cell_range : float or array-like of shape (n_rounds,)
        ε: by how much a loss may differ between a point and the nearest of the cover.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import cover_bound
    >>> cover_bound(21, [1.0], loss_range=1, cell_range=0.025).round(3)
    array([3.195])
    """
    rates, _, M, epsilon = read_rates(
        rates, loss_range=loss_range, cell_range=cell_range
    )
    choice = math.log(check_count(n_points, "n_points")) / rates
    return step_costs(rates, M / 2, 2) + choice + np.cumsum(epsilon)


def second_order_bound(losses: ArrayLike, rates: ArrayLike) -> Array:
    """Multiplicative weights on m experts, by the squared losses that it meets.

    ``R(t) <= Σ η E ℓ² + log(m) / η_t`` (Trevisan's notes), where E is the mean under
    the round's weights. It holds wherever η ℓ >= -1.

    Parameters
    ----------
    losses : array-like of shape (n_rounds, m)
        The loss of each expert.
    rates : array-like of shape (n_rounds,)
        Finite, positive and never rising. With `losses`, they determine the weights.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import second_order_bound
    >>> second_order_bound([[0, 0.5]], [1.0]).round(3)
    array([0.818])
    """
    table, rates, weights = _weights(losses, rates)
    if (rates[:, None] * table < -1).any():
        raise ValueError("The bound needs each loss times its rate to be at least -1.")
    squares = np.vecdot(weights, table**2)
    return np.cumsum(rates * squares) + math.log(table.shape[1]) / rates


def first_order_bound(
    losses: ArrayLike, rates: ArrayLike, *, against: ArrayLike | None = None
) -> Array:
    """Multiplicative weights on losses in [0, 1], by its own expected loss.

    ``R(t) <= Σ η E ℓ + (log m - H) / η_t`` (Trevisan's notes), where H is the entropy
    of the weights that are compared with.

    Parameters
    ----------
    losses, rates
        As for `second_order_bound`.
    against : array-like of shape (m,), optional
        Weights that sum to 1. By default the best expert, for which H is 0.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import first_order_bound
    >>> first_order_bound([[0, 0.5]], [1.0], against=[0.5, 0.5])
    array([0.25])
    """
    table, rates, weights = _weights(losses, rates)
    if table.min() < 0 or table.max() > 1:
        raise ValueError("The bound needs losses between 0 and 1.")
    m = table.shape[1]
    penalty = math.log(m)
    if against is not None:
        x = finite_array(against, "against")
        if x.shape != (m,) or x.min() < 0 or not np.isclose(x.sum(), 1):
            raise ValueError(f"against must be {m} weights >= 0 that sum to 1.")
        penalty -= entr(x).sum()
    return np.cumsum(rates * np.vecdot(weights, table)) + penalty / rates


def _weights(losses: ArrayLike, rates: ArrayLike) -> tuple[Array, Array, Array]:
    """The losses and rates, checked, and the weights of each round."""
    table = finite_array(losses, "losses")
    [rates, _] = read_rates(rates)
    if table.ndim != 2 or len(table) != len(rates) or not table.size:
        raise ValueError(
            f"losses must have a row for each of the {len(rates)} rates and a column "
            f"for each expert, got shape {table.shape}."
        )
    if rates[0] == np.inf:
        raise ValueError(
            "The bound needs finite rates: give the learner theta or rate."
        )
    past = np.cumsum(table, axis=0) - table
    return table, rates, softmax(-rates[:, None] * past, axis=1)
