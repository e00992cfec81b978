"""Planes under a convex function, from its rounded values alone."""

import math
from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge.losses import Loss, rounding_errors
from skhedge.spaces import Box, ContinuumSpace

_N_PROBES = 512  # random points from which the function's precision is judged
_STEPS = 1e-8, 0.05  # the least and the most, as shares of the set's width


class Plane(NamedTuple):
    """Within the radius, no value is under ``level + gradient @ (s - middle)``."""

    level: float
    gradient: Array


class Secants:
    """Central differences at random points, with their error taken off the plane.

    At a kink, differences need not be a subgradient, and iterates are drawn to kinks.
    A random point nearby is rarely within a step of one.
    """

    def __init__(self, loss: Loss, space: ContinuumSpace, radius: float) -> None:
        self._loss, self._space, self._radius = loss, space, radius
        self._rng = np.random.default_rng(0)
        middle = space.middle_point
        side = radius / math.sqrt(space.n_dims)
        self._region = space if space.is_bounded else Box(middle - side, middle + side)
        self.local_frame = self._region.disjoint_pieces[0].body.local_frame
        probes = self._region.draw_uniform(_N_PROBES, self._rng)
        values = self.values_at(probes)
        self._noise = max(
            rounding_errors(probes, values[None])[0], 2 * self._bulge(probes, values)
        )
        # This step balances rounding against curvature.
        ratio = self._noise / np.ptp(values) if np.ptp(values) else 1.0
        self._step = float(np.clip(math.sqrt(ratio), *_STEPS))

    def values_at(self, points: Array) -> Array:
        values = self._loss.values_at(points)[0]
        if values.max() == np.inf:
            raise ValueError(
                f"The function is infinite at {points[values.argmax()]}, so it has no "
                "Lipschitz constant. Leave such points out of the space."
            )
        return values

    def _bulge(self, points: Array, values: Array) -> float:
        """How far the function rises above a chord, which only noise can do."""
        lengths = np.geomspace(_STEPS[0], 0.5, len(points))[:, None]
        steps = lengths * (np.roll(points, 1, axis=0) - points)
        middles = self.values_at(points + steps)
        ends = self.values_at(points + 2 * steps)
        return np.max(middles - (values + ends) / 2)

    def near(self, point: Array, share: float) -> Plane:
        """A plane that touches about `share` of the way to a random inner point."""
        frame, middle, step = self.local_frame, self._space.middle_point, self._step
        inner = (middle + self._region.draw_uniform(1, self._rng)[0]) / 2
        ways = np.vstack([np.zeros(len(point)), frame.basis, -frame.basis])
        while True:
            centre = point + share * (inner - point)
            if self._space.contains(points := centre + step * ways).all():
                break
            share, step = (2 * share, step) if share < 0.5 else (1.0, step / 2)
        values = self.values_at(points)
        up, down = (values[1:] - values[0]).reshape(2, -1)
        gradient = frame.inverse @ (up - down) / (2 * step)
        # Each slope of a subgradient lies between a backward and a forward difference.
        doubts = (np.abs(up + down) / 2 + 2 * self._noise) / step
        error = doubts @ np.abs(frame.to_z(centre) - frame.to_z(middle))
        error += self._radius * np.linalg.norm(
            doubts * np.linalg.norm(frame.inverse, axis=0)
        )
        level = values[0] + gradient @ (middle - centre) - error - 2 * self._noise
        return Plane(level, gradient)
