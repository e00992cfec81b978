"""Bounds for Hedge on a continuum."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_count, check_positive
from skhedge.bounds._terms import (
    check_convex,
    log_covering_number,
    read_rates,
    step_costs,
)
from skhedge.spaces import ContinuumSpace


def hedge_bound(
    space: ContinuumSpace,
    rates: ArrayLike,
    *,
    loss_range: ArrayLike,
    lipschitz: ArrayLike,
) -> Array:
    """Hedge on a continuum, with a uniform prior (Krichene et al., 2015, Lemma 2).

    ``R(t) <= Σ η M² / 8 + L D + (n log t + log(1/v)) / η_t``

    Parameters
    ----------
    space : ContinuumSpace
    rates : array-like of shape (n_rounds,)
        η_1, η_2, …: positive and never rising.
    loss_range, lipschitz : float or array-like of shape (n_rounds,)
        M, a bound on the maximum minus the minimum of a loss, and L.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import hedge_bound
    >>> from skhedge.spaces import Box
    >>> hedge_bound(Box(0, 1), [1.0, 0.5], loss_range=1, lipschitz=1).round(3)
    array([1.125, 2.574])
    """
    rates, _, M = read_rates(rates, loss_range=loss_range)
    gaps = (
        np.diff(step_costs(rates, M / 2, 2), prepend=0) if M.max() < np.inf else np.inf
    )
    return adaptive_hedge_bound(space, rates, gaps=gaps, lipschitz=lipschitz)


def adaptive_hedge_bound(
    space: ContinuumSpace, rates: ArrayLike, *, gaps: ArrayLike, lipschitz: ArrayLike
) -> Array:
    """The same bound, with the mixability gaps in place of their worst case η M² / 8.

    Parameters
    ----------
    space, rates, lipschitz
        As for `hedge_bound`.
    gaps : array-like of shape (n_rounds,)
        ``E ℓ + log(E exp(-η ℓ)) / η`` of each round.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import adaptive_hedge_bound
    >>> from skhedge.spaces import Box
    >>> adaptive_hedge_bound(Box(0, 1), [float("inf")], gaps=[0.5], lipschitz=1)
    array([1.5])
    """
    rates, t, gaps, L = read_rates(rates, gaps=gaps, lipschitz=lipschitz)
    near = np.cumsum(L) / t * space.diameter_bound
    return np.cumsum(gaps) + near + log_covering_number(space, t) / rates


def prior_bound(
    rates: ArrayLike,
    *,
    loss_range: ArrayLike,
    lipschitz: ArrayLike,
    diameter: ArrayLike,
    mass: ArrayLike,
) -> Array:
    """Hedge with any prior, on any set (Krichene et al., 2015, Lemma 2).

    ``R(t) <= Σ η M² / 8 + t L D_t + log(1 / V_t) / η_t``, for any sets S_t that hold
    the best action after round t, or else the action that regret is taken against.

    Parameters
    ----------
    rates, loss_range, lipschitz
        As for `hedge_bound`.
    diameter : float or array-like of shape (n_rounds,)
        D_t, the diameter of S_t.
    mass : float or array-like of shape (n_rounds,)
        V_t, the probability of S_t under the prior. If the prior is at least c times
        the uniform density, there are sets with D_t = D / t and V_t = c v / t**n.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import prior_bound
    >>> prior_bound([1.0, 0.5], loss_range=1, lipschitz=1, diameter=0.1, mass=0.5)
    array([0.918..., 1.773...])
    """
    terms = sublinear_terms(
        rates, loss_range=loss_range, lipschitz=lipschitz, diameter=diameter, mass=mass
    )
    return np.sum(terms, axis=0) * np.arange(1, len(terms.rates) + 1)


class SublinearTerms(NamedTuple):
    """What the rates, the diameters and the masses each add to R(t) / t."""

    rates: Array
    diameter: Array
    mass: Array


def sublinear_terms(
    rates: ArrayLike,
    *,
    loss_range: ArrayLike,
    lipschitz: ArrayLike,
    diameter: ArrayLike,
    mass: ArrayLike,
) -> SublinearTerms:
    """The three terms of `prior_bound`, over t (Krichene et al., 2015, Corollary 1).

    Their sum bounds R(t) / t, so regret is sublinear if each tends to zero. One that
    levels off shows which of the corollary's conditions fails.

    Parameters
    ----------
    rates, loss_range, lipschitz, diameter, mass
        As for `prior_bound`.

    Returns
    -------
    rates, diameter, mass : ndarray of shape (n_rounds,)
        ``Σ η M² / (8 t)``, ``L D_t`` and ``log(1 / V_t) / (t η_t)``.

    Examples
    --------
    A rate of 1 / t falls too fast: the last term grows.

    >>> import numpy as np
    >>> from skhedge.bounds import sublinear_terms
    >>> d = 1 / np.arange(1, 1001)
    >>> terms = sublinear_terms(d, loss_range=1, lipschitz=1, diameter=d, mass=d)
    >>> np.round(terms, 2)[:, -1]
    array([0.  , 0.  , 6.91])
    """
    rates, t, M, L, D, V = read_rates(
        rates, loss_range=loss_range, lipschitz=lipschitz, diameter=diameter, mass=mass
    )
    if not ((V > 0) & (V <= 1)).all():
        raise ValueError("mass is a probability: it must be above 0 and at most 1.")
    near = np.where(D > 0, np.cumsum(L), 0) * D  # one point needs no finite L
    return SublinearTerms(
        step_costs(rates, M / 2, 2) / t, near / t, -np.log(V) / rates / t
    )


def mapped_bound(
    space: ContinuumSpace,
    rates: ArrayLike,
    *,
    loss_range: ArrayLike,
    lipschitz: ArrayLike,
    stretch: float,
    distortion: float,
) -> Array:
    """Hedge on the image of a fat set under a map (Krichene et al., 2015, Remark 1).

    ``R(t) <= Σ η M² / 8 + L K D + (n log t + log(κ / v)) / η_t``, with the n, D and v
    of the parameters. On those, a loss is L K-Lipschitz, and the uniform density of
    the image is at least 1 / κ times their own.

    Parameters
    ----------
    space : MappedSpace
    rates, loss_range, lipschitz
        As for `hedge_bound`, of the losses on the image.
    stretch : float
        K, a Lipschitz constant of the map.
    distortion : float
        κ, at least the map's mean factor on volume over its least. It is 1 for a
        curve of constant speed, and for an equal-area map.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge.bounds import mapped_bound
    >>> from skhedge.spaces import Box, MappedSpace
    >>> arc = MappedSpace(lambda a: 2 * np.c_[np.cos(a), np.sin(a)], Box(0, 3))
    >>> mapped_bound(arc, [1.0], loss_range=4, lipschitz=1, stretch=2, distortion=1)
    array([8.])
    """
    K = check_positive(stretch, "stretch")
    if check_positive(distortion, "distortion") < 1:
        raise ValueError(f"distortion must be at least 1, got {distortion}.")
    rates, _, L = read_rates(rates, lipschitz=lipschitz)
    parameters = space.parameter_space
    uniform = hedge_bound(parameters, rates, loss_range=loss_range, lipschitz=K * L)
    return uniform + math.log(distortion) / rates


def horizon_bound(
    space: ContinuumSpace, horizon: int, *, loss_range: float, lipschitz: float
) -> float:
    """Hedge at `skhedge.rates.best_constant_rate` (Corollaries 2 and 3).

    ``R(T) <= L D + M sqrt(T (n log T + log(1/v)) / 2)``

    Parameters
    ----------
    space : ContinuumSpace
    horizon : int
    loss_range, lipschitz : float

    Returns
    -------
    float

    Examples
    --------
    >>> from skhedge.bounds import horizon_bound
    >>> from skhedge.spaces import Box
    >>> round(horizon_bound(Box(0, 1), 100, loss_range=1, lipschitz=1), 2)
    16.17
    """
    T = check_count(horizon, "horizon")
    M = check_positive(loss_range, "loss_range")
    L = check_positive(lipschitz, "lipschitz")
    return L * space.diameter_bound + M * math.sqrt(
        T * log_covering_number(space, T) / 2
    )


def exp_concave_bound(
    space: ContinuumSpace, n_rounds: int, *, exp_concavity: float
) -> Array:
    """The mean of Hedge at the constant rate a, where each exp(-a ℓ) is concave.

    ``R(t) <= n (1 + log(t + 1)) / a`` (Hazan, Agarwal and Kale, 2007). With a = 1 it
    holds for Cover's universal portfolio.

    Parameters
    ----------
    space : ContinuumSpace
        It must be convex.
    n_rounds : int
    exp_concavity : float

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import exp_concave_bound
    >>> from skhedge.spaces import Simplex
    >>> exp_concave_bound(Simplex(3), 2, exp_concavity=1).round(2)
    array([3.39, 4.2 ])
    """
    check_convex(space)
    t = np.arange(1, check_count(n_rounds, "n_rounds") + 1)
    a = check_positive(exp_concavity, "exp_concavity")
    return space.intrinsic_dims * (1 + np.log(t + 1)) / a
