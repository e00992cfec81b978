"""`BanditHedge` on a finite set, whose points are laid out along one axis."""

import numpy as np

from skhedge._bandit.coordinates import Coordinates
from skhedge._bandit.line import line_boxes, line_keys, point_indices
from skhedge._bandit.policy import PLACE
from skhedge._bandit.strategy import Bandit
from skhedge._numerics.arrays import Array
from skhedge.spaces import Box, FiniteSpace


class FiniteCoordinates(Coordinates):
    """Of n points in the order of a k-d tree, point i owns z from i/n to (i + 1)/n.

    Its key is the middle of that. So a cell holds a run of neighbouring points, which
    share its feedback until there is enough to halve it.
    """

    space: FiniteSpace

    def __init__(self, space: FiniteSpace) -> None:
        super().__init__(Box(0, 1))
        self.space = space
        self.n_points = len(space.points)
        self._points = space.points[space.spatial_order]
        self._ranks = np.argsort(space.spatial_order)
        self._sums = np.cumsum(np.insert(self._points, 0, 0, axis=0), axis=0)

    def points(self, z: Array) -> Array:
        """The points with coordinates z."""
        return self._points[point_indices(z[:, 0].copy(), self.n_points)]

    def keys(self, z: Array) -> Array:
        """The key of each row of z."""
        return line_keys(z[:, 0].copy(), self.n_points)

    def boxes(self, starts: Array, widths: Array) -> tuple[Array, Array, Array]:
        """The ends of the z that each cell's points own, their share, and ones."""
        return line_boxes(starts, widths, self.n_points)

    def centroids(self, corners: Array) -> Array:
        """The mean of each cell's points."""
        first, last = np.rint(corners[:, :, 0].T * self.n_points).astype(int)
        return (self._sums[last] - self._sums[first]) / (last - first)[:, None]

    def of_actions(self, actions: Array) -> Array:
        """The z of actions in the set."""
        ranks = self._ranks[self.space.nearest_indices(actions)]
        return (ranks[:, None] + 0.5) / self.n_points


class FiniteBandit(Bandit):
    """A `Bandit` whose draws are points of a finite set."""

    coordinates: FiniteCoordinates
    _make_coordinates = FiniteCoordinates

    def _with_actions(self, rows: Array) -> Array:
        actions = self.coordinates.points(rows[:, PLACE:])
        return np.hstack([rows[:, : self._first_action], actions])

    def _spread(self, corners: Array) -> tuple[Array, Array]:
        return self.coordinates.centroids(corners), np.arange(len(corners))
