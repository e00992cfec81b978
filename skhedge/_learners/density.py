"""The base class of learners that hold a continuous density."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.learner import OnlineLearner
from skhedge._driver.parameters import check_accuracy
from skhedge._driver.state import State
from skhedge._integrators import Density
from skhedge._numerics.arrays import Array, check_points
from skhedge._numerics.limits import within_limit
from skhedge.spaces import ContinuumSpace


class DensityLearner(OnlineLearner):
    """A learner whose action is drawn from a density on the space."""

    accuracy: float

    @property
    def _accuracy(self) -> float:
        return check_accuracy(self.accuracy)

    def _start(self, space: ContinuumSpace, seed: int | None = None) -> State:
        within_limit(getattr(space, "intrinsic_dims", 0), "dimensions for this learner")
        return super()._start(space, seed)

    def log_density(self, points: ArrayLike) -> Array:
        """The log of the coming round's density, with respect to volume.

        Parameters
        ----------
        points : array-like of shape (n_points, n_dims)

        Returns
        -------
        ndarray of shape (n_points,)
            Minus infinity outside the space.
        """
        density = cast(Density, self._now().strategy)
        points = check_points(points, density.space.n_dims)
        inside = density.space.contains(points)
        values = np.full(len(points), -np.inf)
        if inside.any():
            values[inside] = density.log_density(points[inside])
        return values
