"""Bounds for dual averaging on densities."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_positive, finite_array
from skhedge.bounds._terms import (
    fatness_of,
    read_rates,
    step_costs,
)
from skhedge.regularizers import Regularizer, read_regularizer
from skhedge.spaces import ContinuumSpace


def density_bound(
    rates: ArrayLike,
    regularizer: str | Regularizer,
    *,
    loss_range: ArrayLike,
    density: ArrayLike,
) -> Array:
    """Dual averaging against a fixed density x (Krichene et al., 2015, Lemma 5).

    ``Σ (E_{x_τ} ℓ_τ - E_x ℓ_τ) <= Σ η M² / (8 σ) + ψ(x) / η_t``. The losses need only
    be bounded.

    Parameters
    ----------
    rates, regularizer, loss_range
        As for `dual_averaging_bound`.
    density : array-like of shape (n_cells,)
        x, up to a factor, on cells of equal volume that make up the space.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import density_bound
    >>> density_bound([2.0, 1.0], "l2", loss_range=1, density=[1, 0])
    array([0.5  , 0.875])
    """
    f, rates, steps = _read_rule(rates, regularizer, loss_range)
    x = finite_array(density, "density")
    if x.ndim != 1 or not x.any() or x.min() < 0:
        raise ValueError("density must be a vector of numbers >= 0, not all of them 0.")
    return steps + (f.value(x / x.mean()).mean() - f.value(np.ones(1))) / rates


def dual_averaging_bound(
    space: ContinuumSpace,
    rates: ArrayLike,
    regularizer: str | Regularizer,
    *,
    loss_range: ArrayLike,
    lipschitz: ArrayLike,
) -> Array:
    """Dual averaging on densities (Krichene et al., 2015, Theorem 3), at its best d.

    ``R(t) <= Σ η M² / (8 σ) + t L D d + ψ_d / η_t``, where ψ_d is the penalty of a
    density that is uniform on the share ``v * d**n`` of the space.

    Parameters
    ----------
    space, rates, loss_range, lipschitz
        As for `hedge_bound`.
    regularizer : "entropy", "l2" or Regularizer
        Its `strong_convexity` σ must be above 0.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.bounds import dual_averaging_bound
    >>> from skhedge.spaces import Box
    >>> dual_averaging_bound(Box(0, 1), [2.0], "l2", loss_range=1, lipschitz=1)
    array([1.])
    """
    rates, _, L = read_rates(rates, lipschitz=lipschitz)
    total = np.cumsum(L)
    return _best_radius(space, rates, regularizer, loss_range, lambda r: total * r)


def continuous_loss_bound(
    space: ContinuumSpace,
    rates: ArrayLike,
    regularizer: str | Regularizer,
    *,
    loss_range: ArrayLike,
    modulus: Callable[[float], ArrayLike] | None = None,
) -> Array:
    """Dual averaging on losses that are merely continuous (from Lemma 5).

    The paper's bound is ``R(t) <= Σ η M² / (8 σ) + sup ψ / η_t``. That supremum is
    finite only on a finite set. Elsewhere the losses must share a modulus of
    continuity ω, and ``t ω(D d)`` replaces ``t L D d`` in `dual_averaging_bound`.

    Parameters
    ----------
    space, rates, regularizer, loss_range
        As for `dual_averaging_bound`.
    modulus : callable, optional
        ω(r): the most by which a loss differs between points within a distance r, as
        one number or one for each round. A finite set needs none.

    Returns
    -------
    ndarray of shape (n_rounds,)

    Examples
    --------
    >>> from math import sqrt
    >>> from skhedge.bounds import continuous_loss_bound
    >>> from skhedge.spaces import Box
    >>> continuous_loss_bound(
    ...     Box(0, 1), [0.2] * 1000, "entropy", loss_range=1, modulus=sqrt
    ... )[-1:].round()
    array([81.])
    """
    [rates, _] = read_rates(rates)

    def variation(radius: float) -> Array:
        if modulus is None:
            raise ValueError(
                f"On {space!r} the regularizer is unbounded, and continuity alone "
                "allows linear regret. Give the losses' modulus of continuity."
            )
        return np.cumsum(read_rates(rates, modulus=modulus(radius))[2])

    return _best_radius(space, rates, regularizer, loss_range, variation)


def _read_rule(
    rates: ArrayLike, regularizer: str | Regularizer, loss_range: ArrayLike
) -> tuple[Regularizer, Array, Array]:
    """The regularizer, the rates, and the term Σ η M² / (8 σ)."""
    f = read_regularizer(regularizer)
    sigma = check_positive(f.strong_convexity, "The regularizer's strong_convexity")
    rates, _, M = read_rates(rates, loss_range=loss_range)
    return f, rates, step_costs(rates / sigma, M / 2, 2)


def _best_radius(
    space: ContinuumSpace,
    rates: Array,
    regularizer: str | Regularizer,
    loss_range: ArrayLike,
    variation: Callable[[float], Array],
) -> Array:
    """Lemma 5 against densities that are uniform near the best action, at its least.

    `variation` bounds how much each cumulative loss differs within a distance.
    """
    f, rates, steps = _read_rule(rates, regularizer, loss_range)
    d = 0.5 ** (np.arange(120) / 4)
    shares = fatness_of(space) * d**space.intrinsic_dims
    d, shares = d[shares > 1e-100], shares[shares > 1e-100]
    nothing, uniform = f.value(np.array([0.0, 1.0]))
    penalties = shares * f.value(1 / shares) + (1 - shares) * nothing - uniform
    best = np.full(len(rates), np.inf)
    for size, penalty in zip(d, penalties):
        near = variation(size * space.diameter_bound) if space.intrinsic_dims else 0.0
        np.minimum(best, near + penalty / rates, out=best)
    return steps + best
