"""The points of a finite set as nodes, on which every sum is exact."""

import sys
from typing import Self

import numpy as np

from skhedge._integrators.base import Setting
from skhedge._integrators.draws import pick
from skhedge._integrators.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import CumulativeLoss


class FixedNodes(Nodes):
    """Every point that the prior allows. They are never stale."""

    draws_from_weights = covers_space = True
    min_ess, due = 0.0, sys.maxsize

    def __init__(self, setting: Setting, total: CumulativeLoss) -> None:
        points = setting.space.finite_points
        assert points is not None
        log_prior = setting.log_prior(points)
        if not (allowed := log_prior > -np.inf).any():
            raise ValueError("The prior is 0 at every point of the space.")
        self.setting = setting
        self.ceiling = np.empty(0)
        self.points, self.log_base = points[allowed], log_prior[allowed]
        self.totals = total(self.points)

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """The same nodes."""
        return self

    def draw_by_weights(
        self, weights: Array, n_draws: int, n_seen: int, call: int
    ) -> Array:
        """`n_draws` for each row of `weights`, which are the rounds after `n_seen`."""
        chosen = pick(weights, n_draws, self.setting.seed, n_seen, call)
        return self.points[chosen.ravel()]

    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws among the points."""
        weights = self.tilted(eta)[0][None]
        return self, self.draw_by_weights(weights, n_draws, total.n_rounds, call)
