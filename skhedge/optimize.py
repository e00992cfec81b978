"""Minimise one convex function with an online learner."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skhedge._learners.regularized_leader import FollowTheRegularizedLeader
from skhedge._learners.secants import Secants
from skhedge._numerics.arrays import Array, check_count, check_positive
from skhedge.losses import FunctionLoss, Loss
from skhedge.spaces import ContinuumSpace

__all__ = ["minimize_convex"]

# Over sqrt(n_steps), the share of the set's width by which differences are taken away
# from an iterate. That costs less than the quarter which the bound has to spare.
_JITTER = 0.05


class Minimum(NamedTuple):
    """A point `x`, its value `fun`, and the most by which that exceeds the minimum."""

    x: Array
    fun: float
    error_bound: float


def minimize_convex(
    function: Loss | Callable[[Array], Any],
    space: ContinuumSpace,
    *,
    lipschitz: float,
    n_steps: int = 1000,
    radius: float | None = None,
) -> Minimum:
    """Feed the gradients of a convex function to lazy projection, and average.

    After T steps the mean iterate is within ``B L sqrt(2 / T)`` of the minimum, in any
    dimension and whether or not the function is smooth (Trevisan, "Online
    Optimization Post 3: Follow the Regularized Leader").

    Parameters
    ----------
    function : callable or Loss of one round
        From points of shape (n_points, n_dims) to shape (n_points,). To give its
        gradient, wrap it in `skhedge.losses.FunctionLoss`.
    space : ContinuumSpace
        It must be convex.
    lipschitz : float
        L: no gradient is longer.
    n_steps : int, default=1000
    radius : float, optional
        B: a minimiser lies within it of the middle of the set. It is needed on
        `Euclidean`, whose middle is the origin.

    Returns
    -------
    x : ndarray of shape (n_dims,)
    fun : float
    error_bound : float
        The bound above. Without a gradient it is checked on the values seen, and is
        larger if they do not prove it, as where they are coarsely rounded.

    Examples
    --------
    >>> from skhedge.optimize import minimize_convex
    >>> from skhedge.spaces import Box
    >>> found = minimize_convex(lambda s: abs(s[:, 0] - 0.3), Box(-1, 1), lipschitz=1)
    >>> found.x.round(1), round(found.error_bound, 3)
    (array([0.3]), 0.045)
    """
    loss = function if isinstance(function, Loss) else FunctionLoss(function)
    if loss.n_rounds != 1 or not space.is_convex:
        raise ValueError("minimize_convex takes one function and a convex space.")
    T = check_count(n_steps, "n_steps")
    L = check_positive(lipschitz, "lipschitz")
    if radius is None and space.is_bounded:
        corner = np.abs(space.bounds - space.middle_point).max(axis=0)
        radius = min(float(np.linalg.norm(corner)), space.diameter_bound) or 1e-300
    B = check_positive(radius, "radius")
    learner = FollowTheRegularizedLeader(
        space,
        regularizer="l2",
        rate=B / (L * math.sqrt(2 * T)),
        start=space.middle_point,
    )
    bound = B * L * math.sqrt(2 / T)
    if loss.has_gradient:
        x = space.project(
            learner.fit(loss.take(np.zeros(T, int))).average_action_[None]
        )
        return Minimum(x[0], float(loss(x).item()), bound)

    # The mean of planes under the function is under it too, and so is its least value.
    secants = Secants(loss, space, B)
    level = 0.0
    slope = np.zeros(space.n_dims)
    for _ in range(T):
        plane = secants.near(learner.mean_, _JITTER / math.sqrt(T))
        learner.partial_fit(plane.gradient)
        level = level + plane.level / T
        slope = slope + plane.gradient / T
    fall = B * np.linalg.norm(slope)
    if space.is_bounded:
        fall = min(
            fall, slope @ space.middle_point - space.linear_extent(slope[None])[0, 0]
        )
    x = space.project(learner.average_action_[None])
    value = float(loss(x).item())
    error = min(
        value - (level - fall), L * (B + np.linalg.norm(x - space.middle_point))
    )
    return Minimum(x[0], value, max(bound, float(error)))
