"""Worst-case regret bounds, and the rates that make them smallest."""

import math

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_count, finite_array
from skhedge.spaces import ContinuumSpace

__all__ = ["best_constant_rate", "hedge_bound"]


def _complexity(space: ContinuumSpace, t: ArrayLike) -> Array:
    """The term n log t + log(1/v)."""
    if not space.fatness:
        raise ValueError(f"No bound is known for {space!r}: its fatness is unknown.")
    return space.intrinsic_dims * np.log(t) - math.log(space.fatness)


def hedge_bound(
    space: ContinuumSpace, rates: ArrayLike, *, loss_range: float, lipschitz: float
) -> Array:
    """The most regret that Hedge on a continuum can have after each round.

    For a uniform prior and no discount (Krichene et al., 2015, Lemma 2)::

        R(t) <= M² Σ η_τ / 8 + L D + (n log t + log(1/v)) / η_t

    Parameters
    ----------
    space : ContinuumSpace
        Gives the dimension n, the diameter D and the fatness v.
    rates : array-like of shape (n_rounds,)
        η_1, η_2, …: positive, finite and never rising.
    loss_range : float
        M, a bound on the maximum minus the minimum of each loss.
    lipschitz : float
        L, a Lipschitz constant of each loss.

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
    rates = finite_array(rates, "rates")
    if rates.ndim != 1 or (rates <= 0).any() or (np.diff(rates) > 0).any():
        raise ValueError(
            "The bound needs a sequence of positive rates that never rise."
        )
    if not (loss_range >= 0 and lipschitz >= 0):
        raise ValueError("loss_range and lipschitz must be at least 0.")
    complexity = _complexity(space, np.arange(1, len(rates) + 1))
    return (
        loss_range**2 / 8 * np.cumsum(rates)
        + lipschitz * space.diameter
        + complexity / rates
    )


def best_constant_rate(
    space: ContinuumSpace, horizon: int, *, loss_range: float
) -> float:
    """The constant rate with the smallest bound at a known horizon T.

    It is ``sqrt(8 (n log T + log(1/v)) / T) / M`` (Krichene et al., 2015,
    Corollary 3). Pass it as `theta`, with ``alpha=0``.

    Parameters
    ----------
    space : ContinuumSpace
    horizon : int
        T, at least 2.
    loss_range : float
        M, a bound on the maximum minus the minimum of each loss.

    Returns
    -------
    float

    Examples
    --------
    >>> from skhedge.bounds import best_constant_rate
    >>> from skhedge.datasets import make_s_shape
    >>> round(best_constant_rate(make_s_shape(), 10_000, loss_range=10), 4)
    0.0126
    """
    horizon = check_count(horizon, "horizon", least=2)
    if not loss_range > 0:
        raise ValueError(f"loss_range must be above 0, got {loss_range}.")
    return math.sqrt(8 * _complexity(space, horizon) / horizon) / loss_range
