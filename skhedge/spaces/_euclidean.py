"""All of Rⁿ."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from skhedge._numerics.arrays import Array, check_count
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import FunctionPointer
from skhedge._numerics.polyhedra import Slabs
from skhedge._saving import Record
from skhedge.spaces._base import N_PROBES, ContinuumSpace
from skhedge.spaces._box import nearest_in_boxes


class Euclidean(ContinuumSpace):
    """All points with `n_dims` coordinates. Only learners that play one point take it.

    It has no uniform distribution and no cover, and default rates take its
    diameter as 1. Where the losses have no minimum, use ``regret_against(point)``.

    Parameters
    ----------
    n_dims : int

    Examples
    --------
    >>> from skhedge import FollowTheRegularizedLeader
    >>> from skhedge.spaces import Euclidean
    >>> learner = FollowTheRegularizedLeader(Euclidean(1), theta=1, alpha=0)
    >>> learner.fit([[1.0], [1.0]]).regret_against([-2.0])
    3.0
    """

    is_convex, is_bounded = True, False
    volume = diameter = np.inf

    def __init__(self, n_dims: int) -> None:
        self.n_dims = self.intrinsic_dims = n = within_limit(
            check_count(n_dims, "n_dims"), "coordinates"
        )
        self.middle_point = np.zeros(n)
        self.flat_directions = np.empty((0, n))
        self.probe_points = np.random.default_rng(0).standard_normal((N_PROBES, n))
        self.probe_points[0] = 0

    @property
    def bounds(self) -> Array:
        """Minus and plus infinity."""
        return np.full((2, self.n_dims), [[-np.inf], [np.inf]])

    @property
    def estimated(self) -> frozenset[str]:
        """Nothing is an estimate."""
        return frozenset()

    @property
    def disjoint_pieces(self) -> NoReturn:
        raise ValueError(
            f"{self!r} is unbounded, but this needs a bounded space, such as a Box."
        )

    def contains_unchecked(self, points: Array) -> Array:
        return np.ones(len(points), bool)

    def project_unchecked(self, points: Array) -> Array:
        return points

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        return nearest_in_boxes(np.empty(0))

    @property
    def polyhedral_faces(self) -> Slabs:
        return Slabs(self.flat_directions, np.empty(0), np.empty(0))

    def argmin_quadratic(self, point: Array, gradient: Array, hessian: Array) -> Any:
        curvatures, axes = np.linalg.eigh(hessian)
        slopes = gradient @ axes
        curved = curvatures > 1e-14 * curvatures[-1]
        sloping = np.abs(slopes[~curved]) > 1e-6 * np.linalg.norm(slopes)
        if sloping.any() or curvatures[0] < -1e-12 * curvatures[-1]:
            return None
        return point - axes[:, curved] @ (slopes[curved] / curvatures[curved])

    def _record(self) -> Record:
        return {"n_dims": self.n_dims}

    def _restore(self, record: Record) -> None:
        Euclidean.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return self.n_dims

    def __repr__(self) -> str:
        return f"Euclidean({self.n_dims})"
