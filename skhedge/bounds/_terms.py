"""The constants, checks and terms that the bounds share."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array
from skhedge._regret import exact_ranges
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace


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
    ranges = exact_ranges(space, losses)
    L = losses.lipschitz_on(space)
    if ranges is None:
        ranges = losses.ranges_on(space)
        if 0 < space.diameter < (D := space.diameter_bound):
            # A range of L times the diameter must not rest on an estimate.
            ranges = np.where(ranges >= L * space.diameter, L * D, ranges)
    return LossConstants(ranges, L)


def log_covering_number(space: ContinuumSpace, t: ArrayLike) -> Array:
    """The term n log t + log(1/v)."""
    return space.intrinsic_dims * np.log(t) - math.log(fatness_of(space))


def fatness_of(space: ContinuumSpace) -> float:
    if not space.fatness:
        raise ValueError(f"No bound is known for {space!r}: its fatness is unknown.")
    return space.fatness


def check_convex(space: ContinuumSpace) -> None:
    if not space.is_convex:
        raise ValueError(f"The bound needs a convex space, got {space!r}.")


def never_rise(rates: Array) -> bool:
    return bool((rates > 0).all() and (rates[1:] <= rates[:-1] * (1 + 1e-14)).all())


def read_rates(rates: ArrayLike, **constants: ArrayLike) -> list[Array]:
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


def step_costs(rates: Array, norms: Array, reach: float) -> Array:
    """Σ η ‖g‖² / 2. A round at an infinite rate costs at most `reach` ‖g‖ instead."""
    with np.errstate(invalid="ignore"):  # an infinite rate times no gradient
        costs = np.where(rates < np.inf, rates / 2 * norms, reach) * norms
    return np.cumsum(np.where(norms > 0, costs, 0))
