"""The set and the losses of the paper's experiment."""

from functools import reduce
from operator import or_

import numpy as np

from skhedge._numerics.arrays import Seed, check_count
from skhedge.losses import QuadraticLoss
from skhedge.spaces import Box, ContinuumSpace

__all__ = ["make_quadratic_losses", "make_s_shape"]


def make_s_shape() -> ContinuumSpace:
    """The letter S of Krichene et al. (2015), section 6: five bars of area 3.

    Returns
    -------
    ContinuumSpace

    Examples
    --------
    >>> from skhedge.datasets import make_s_shape
    >>> space = make_s_shape()
    >>> space.volume, round(space.diameter, 2), round(space.fatness, 3)
    (11.0, 5.83, 0.273)
    """
    lows = [0, 0], [2, 1], [0, 2], [0, 3], [1, 4]
    highs = [3, 1], [3, 2], [3, 3], [1, 5], [3, 5]
    return reduce(or_, map(Box, lows, highs))


def make_quadratic_losses(
    space: ContinuumSpace,
    n_rounds: int = 10_000,
    *,
    loss_range: float = 10.0,
    lipschitz: float = 5.0,
    random_state: Seed = None,
) -> QuadraticLoss:
    """Random convex quadratics, as in Krichene et al. (2015), section 6.

    Each centre is uniform on the space. With r its distance to the farthest
    point, Q has a random orientation and eigenvalues uniform between 0 and
    ``min(lipschitz / r, 2 * loss_range / r**2)``. Unless the space is made of
    boxes, r is measured to its bounding box.

    Parameters
    ----------
    space : ContinuumSpace
    n_rounds : int, default=10000
    loss_range : float, default=10.0
        Every loss lies between 0 and this on the space.
    lipschitz : float, default=5.0
        No gradient on the space is longer than this.
    random_state : int, Generator, RandomState or None, default=None

    Returns
    -------
    QuadraticLoss of shape (n_rounds,)

    Examples
    --------
    >>> from skhedge.datasets import make_quadratic_losses, make_s_shape
    >>> make_quadratic_losses(make_s_shape(), 500, random_state=0)
    <QuadraticLoss: 500 rounds, n_dims=2>
    """
    if not (loss_range > 0 and lipschitz > 0):
        raise ValueError("loss_range and lipschitz must be above 0.")
    rng = np.random.default_rng(random_state)
    n = space.n_dims
    centers = space.sample(check_count(n_rounds, "n_rounds"), rng)
    boxes = (
        np.array([space.bounds])
        if space.disjoint_boxes is None
        else space.disjoint_boxes
    )
    corners = np.abs(centers[:, None, None] - boxes).max(axis=2)
    reach = np.linalg.norm(corners, axis=2).max(axis=1, keepdims=True)
    steepest = np.minimum(lipschitz / reach, 2 * loss_range / reach**2)
    eigenvalues = steepest * rng.random((n_rounds, n))
    axes = np.linalg.qr(rng.standard_normal((n_rounds, n, n))).Q
    return QuadraticLoss((axes * eigenvalues[:, None]) @ axes.mT, centers)
