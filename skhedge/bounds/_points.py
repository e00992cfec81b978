"""Bounds for learners that play one point."""

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array
from skhedge.bounds._terms import (
    check_convex,
    read_rates,
    step_costs,
)
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace


def gradient_descent_bound(
    space: ContinuumSpace, rates: ArrayLike, *, lipschitz: ArrayLike
) -> Array:
    """Projected gradient descent on convex losses (Zinkevich, 2003).

    ``R(t) <= D² / (2 η_t) + Σ η L² / 2``

    Parameters
    ----------
    space : ContinuumSpace
        It must be convex.
    rates : array-like of shape (n_rounds,)
    lipschitz : float or array-like of shape (n_rounds,)
        L, or the norm of each gradient that was used.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import gradient_descent_bound
    >>> from skhedge.spaces import Box
    >>> gradient_descent_bound(Box(0, 2), [1.0, 0.5], lipschitz=1)
    array([2.5 , 4.75])
    """
    check_convex(space)
    return regularized_leader_bound(
        rates, penalty=space.diameter_bound**2 / 2, lipschitz=lipschitz
    )


def regularized_leader_bound(
    rates: ArrayLike, *, penalty: float, lipschitz: ArrayLike, diameter: float = np.inf
) -> Array:
    """Follow the regularized leader on convex losses, for a 1-strongly convex Ψ.

    ``R(t) <= penalty / η_t + Σ η L² / 2``. At a constant rate this is within the
    bounds in Trevisan's notes: ``2 sqrt(T log m)`` for multiplicative weights on
    losses in [0, 1], and ``B L sqrt(2 T)`` for lazy projection.

    Parameters
    ----------
    rates : array-like of shape (n_rounds,)
    penalty : float
        Ψ at the point compared with, less Ψ at the first action: at most log m for
        the entropy on m weights, and B² / 2 for L2 within a distance B.
    lipschitz : float or array-like of shape (n_rounds,)
        The dual norm of the gradients: for the entropy, half their range.
    diameter : float, optional
        In the norm of Ψ. It limits the cost of rounds at an infinite rate.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import regularized_leader_bound
    >>> regularized_leader_bound([0.25] * 8, penalty=0.5, lipschitz=1)[-1:]
    array([3.])
    """
    rates, _, L, penalties = read_rates(rates, lipschitz=lipschitz, penalty=penalty)
    return penalties / np.minimum(rates, 1e308) + step_costs(rates, L, diameter)


def stability_bound(losses: Loss, actions: ArrayLike, *, penalty: float = 0.0) -> Array:
    """Any leader, regularized at a constant rate or not, on any losses.

    ``R(t) <= Σ (ℓ_τ(s_τ) - ℓ_τ(s_{τ+1})) + (Ψ(s) - Ψ(s_1)) / η``

    Parameters
    ----------
    losses : Loss
    actions : array-like of shape (n_rounds + 1, n_dims)
        The exact leaders before each round, and after the last.
    penalty : float, default=0
        The last term above, for the point s that is compared with.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import stability_bound
    >>> from skhedge.losses import LinearLoss
    >>> stability_bound(LinearLoss([[0, 0.5], [1, 0]]), [[0.5, 0.5], [1, 0], [0, 1]])
    array([0.25, 1.25])
    """
    actions = np.array(actions, float)
    if actions.ndim != 2 or len(actions) != losses.n_rounds + 1:
        raise ValueError(
            f"actions must have shape ({losses.n_rounds + 1}, n_dims), one more row "
            f"than there are rounds, got {actions.shape}."
        )
    return (
        np.cumsum(
            losses.values_played(actions[:-1]) - losses.values_played(actions[1:])
        )
        + penalty
    )
