"""Worst-case regret bounds.

Each gives the most regret R(t) that is possible after each round, without a discount.
The space gives the dimension n, the diameter D and the fatness v. The range M and
the Lipschitz constant L are each one number, or one for each round; `loss_constants`
finds them. `skhedge.metrics.regret_curve` picks the bound that applies to a learner.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_count, check_positive
from skhedge._regret import exact_ranges
from skhedge.losses import Loss
from skhedge.regularizers import Regularizer, read_regularizer
from skhedge.spaces import ContinuumSpace

__all__ = [
    "adaptive_hedge_bound",
    "cover_bound",
    "dual_averaging_bound",
    "exp_concave_bound",
    "gradient_descent_bound",
    "hedge_bound",
    "horizon_bound",
    "loss_constants",
    "regularized_leader_bound",
    "stability_bound",
]


class LossConstants(NamedTuple):
    """M and L of each round."""

    loss_range: Array
    lipschitz: Array


def loss_constants(losses: Loss, space: ContinuumSpace) -> LossConstants:
    """Proven bounds on the range and the Lipschitz constant of each loss.

    Parameters
    ----------
    losses : Loss
    space : ContinuumSpace

    Returns
    -------
    loss_range, lipschitz : ndarray of shape (n_rounds,)
        Infinite where nothing is known, as for a function without `lipschitz`.

    Examples
    --------
    >>> from skhedge.bounds import loss_constants
    >>> from skhedge.losses import LinearLoss
    >>> from skhedge.spaces import Box
    >>> loss_constants(LinearLoss([3, 4]), Box([0, 0], [1, 1]))
    LossConstants(loss_range=array([7.]), lipschitz=array([5.]))
    """
    if space.parameter_space is not space or not space.is_bounded:
        return LossConstants(*np.full((2, losses.n_rounds), np.inf))
    ranges, L = exact_ranges(space, losses), losses.lipschitz_on(space)
    if ranges is None:
        ranges = losses.ranges_on(space)
        if 0 < space.diameter < (D := space.diameter_bound):
            # A range of L times the diameter must not rest on an estimate.
            ranges = np.where(ranges >= L * space.diameter, L * D, ranges)
    return LossConstants(ranges, L)


def log_covering_number(space: ContinuumSpace, t: ArrayLike) -> Array:
    """The term n log t + log(1/v)."""
    return space.intrinsic_dims * np.log(t) - math.log(_fatness(space))


def _fatness(space: ContinuumSpace) -> float:
    if not space.fatness:
        raise ValueError(f"No bound is known for {space!r}: its fatness is unknown.")
    return space.fatness


def never_rise(rates: Array) -> bool:
    return bool((rates > 0).all() and (rates[1:] <= rates[:-1] * (1 + 1e-14)).all())


def _read(rates: ArrayLike, **constants: ArrayLike) -> list[Array]:
    """The rates, the rounds 1, 2, …, and each constant for each round."""
    rates = np.asarray(rates, float)
    if rates.ndim != 1 or not never_rise(rates):
        raise ValueError(
            "The bound needs a sequence of positive rates that never rise."
        )
    for name, value in constants.items():
        if np.shape(value) not in ((), rates.shape) or not np.all(
            np.less_equal(0, value)
        ):
            raise ValueError(f"{name} must be at least 0: a number, or one a round.")
    spread = [np.full(len(rates), value, float) for value in constants.values()]
    return [rates, np.arange(1.0, len(rates) + 1), *spread]


def _steps(rates: Array, norms: Array, reach: float) -> Array:
    """Σ η ‖g‖² / 2. A round at an infinite rate costs at most `reach` ‖g‖ instead."""
    with np.errstate(invalid="ignore"):  # an infinite rate times no gradient
        costs = np.where(rates < np.inf, rates / 2 * norms, reach) * norms
    return np.cumsum(np.where(norms > 0, costs, 0))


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
    rates, _, M = _read(rates, loss_range=loss_range)
    gaps = np.diff(_steps(rates, M / 2, 2), prepend=0) if M.max() < np.inf else np.inf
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
    rates, t, gaps, L = _read(rates, gaps=gaps, lipschitz=lipschitz)
    near = np.cumsum(L) / t * space.diameter_bound
    return np.cumsum(gaps) + near + log_covering_number(space, t) / rates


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
    M, L = (
        check_positive(loss_range, "loss_range"),
        check_positive(lipschitz, "lipschitz"),
    )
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
    _check_convex(space)
    t = np.arange(1, check_count(n_rounds, "n_rounds") + 1)
    a = check_positive(exp_concavity, "exp_concavity")
    return space.intrinsic_dims * (1 + np.log(t + 1)) / a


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
    f = read_regularizer(regularizer)
    sigma = check_positive(f.strong_convexity, "The regularizer's strong_convexity")
    rates, _, M, L = _read(rates, loss_range=loss_range, lipschitz=lipschitz)
    d = 0.5 ** (np.arange(120) / 4)
    shares = _fatness(space) * d**space.intrinsic_dims
    d, shares = d[shares > 1e-100], shares[shares > 1e-100]
    nothing, uniform = f.value(np.array([0.0, 1.0]))
    penalties = shares * f.value(1 / shares) + (1 - shares) * nothing - uniform
    reach = np.cumsum(L) * space.diameter_bound if space.intrinsic_dims else 0.0
    best = np.full(len(rates), np.inf)
    for size, penalty in zip(d, penalties):
        np.minimum(best, reach * size + penalty / rates, out=best)
    return _steps(rates / sigma, M / 2, 2) + best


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
    rates, _, M, epsilon = _read(rates, loss_range=loss_range, cell_range=cell_range)
    choice = math.log(check_count(n_points, "n_points")) / rates
    return _steps(rates, M / 2, 2) + choice + np.cumsum(epsilon)


def _check_convex(space: ContinuumSpace) -> None:
    if not space.is_convex:
        raise ValueError(f"The bound needs a convex space, got {space!r}.")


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
    _check_convex(space)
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
    rates, _, L, penalties = _read(rates, lipschitz=lipschitz, penalty=penalty)
    return penalties / np.minimum(rates, 1e308) + _steps(rates, L, diameter)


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
