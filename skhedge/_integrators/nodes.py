"""Weighted nodes with the cumulative loss cached on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from skhedge._integrators.base import Setting
from skhedge._integrators.hedge import finite_rate, weigh
from skhedge._integrators.multistart import MultistartSearch
from skhedge._integrators.shape import Shape
from skhedge._numerics.arrays import Array, Value
from skhedge._regret import RULED_OUT, minimize
from skhedge._summaries.cumulative import CumulativeLoss

N_LEADERS = 32  # the best nodes that are handed to a search as its starts
_VALLEY_VARIANCE = 0.02  # a valley's least variance, over its largest
_VALLEY_RISE = 3.0  # in nats, the most that the density may fall along its floor


class Nodes(Value, ABC):
    """A quadrature rule for exp(-η L). Methods differ in how they place its nodes."""

    setting: Setting
    points: Array  # (n_nodes, n_dims), all in the space
    log_base: Array  # the log of the volume that each node stands for
    totals: Array  # L at each node
    ceiling: Array  # renew when a weight passes this
    min_ess: float  # or when the effective sample size falls below this
    due: int  # or in this round at the latest
    born = 0  # the round in which the nodes were placed
    shortfall = 0.0  # the estimated error over the one accepted, at the usual cost
    multistart: MultistartSearch
    shape: Shape | None = None  # the density, if exp(-η L) only guides the nodes
    is_coarse = False  # whether they suit only built-in losses; see `for_any_loss`
    draws_from_weights = False  # whether `draw_by_weights` is available

    def weighed(self, eta: float) -> tuple[Array, float, float]:
        """The weights at rate `eta`, the log mass and the effective sample size."""
        weights = np.empty(len(self.totals))
        log_mass, size = weigh(self.log_base, self.totals, eta, weights)
        if not size:
            raise ValueError(RULED_OUT)
        return weights, log_mass, size

    def tilted(self, eta: float) -> tuple[Array, Callable[[Array], Array]]:
        """The weights, and the log of the density over the prior as a function of L."""
        if self.shape:
            shape, weights = self.shape.fitted(self.log_base, self.totals)
            return weights, shape.__call__
        weights, log_mass, _ = self.weighed(eta)
        eta = finite_rate(eta)
        return weights, lambda totals: -eta * totals - log_mass

    def is_valley(self, total: CumulativeLoss, eta: float) -> bool:
        """Whether the density is far longer than it is wide, with mass all along."""
        weights = self.weighed(eta)[0]
        space = self.setting.space.parameter_space
        mean = weights @ self.points
        frame = space.disjoint_pieces[0].body.local_frame
        z = (self.points - mean) @ frame.inverse
        variances, axes = np.linalg.eigh((z.T * weights) @ z)
        if variances[0] >= _VALLEY_VARIANCE * variances[-1]:
            return False
        along = np.outer(
            [-0.5, 0, 0.5], np.sqrt(variances[-1]) * axes[:, -1] @ frame.basis
        )
        highest = total(space.project(mean + along)).max()
        return eta * (highest - weights @ np.minimum(self.totals, 1e200)) < _VALLEY_RISE

    def draw_by_weights(
        self, weights: Array, n_draws: int, n_seen: int, call: int
    ) -> Array:
        """`n_draws` for each row of `weights`, which are the rounds after `n_seen`."""
        raise NotImplementedError

    @property
    def covers_space(self) -> bool:
        """Whether there are enough everywhere for a density of another shape."""
        return False

    def around(self, bounds: Array, eta: float) -> tuple[Self, float]:
        """Nodes to draw from, for draws between these corners.

        Also the least share of their mass that a subset needs to be resolved by them.
        """
        return self, 0.0

    def picked(self, eta: float, n_draws: int, rng: np.random.Generator) -> Array:
        """Draws among the nodes, for a density that is thinner than rounding error."""
        return rng.choice(self.points, n_draws, p=self.tilted(eta)[0])

    def leaders(self) -> Array:
        """The nodes with the least L."""
        return self.points[np.argsort(self.totals)[:N_LEADERS]]

    def for_any_loss(self, total: CumulativeLoss, eta: float) -> Self:
        """Nodes for the same density that are fine enough for a user's function."""
        return self

    def minimum(self, total: CumulativeLoss) -> float:
        """The least value of L, which `totals` must hold on the nodes."""
        return minimize(self.setting.space, total, self.leaders(), prove=False).value

    @abstractmethod
    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Nodes that resolve exp(-eta total). `totals` must be up to date."""

    @abstractmethod
    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws from the continuous density, as in `Density.draw`."""
