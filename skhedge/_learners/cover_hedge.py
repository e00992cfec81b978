"""Hedge on a finite cover of a continuous set."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.decisions import Decision
from skhedge._driver.discounts import Discounts
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.state import Run
from skhedge._integrators import Setting
from skhedge._integrators.finite import FiniteDensity
from skhedge._learners.continuum_hedge import finite_bound, gibbs_bound
from skhedge._numerics.arrays import (
    Array,
    Seed,
    check_count,
    check_points,
    check_positive,
)
from skhedge._rates.schedule import Auto, RateSchedule, Schedule
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import (
    ContinuumSpace,
    covering_radius,
    even_cover,
    is_proven,
)


class CoverHedge(OnlineLearner):
    """Exponential weights on finitely many points that cover the set.

    Point k is played with a chance ∝ ``exp(-η_t L_{t-1}(s_k))`` (section 5 of [1]_).
    Regret is against the whole set, so it includes what the cover misses.

    Parameters
    ----------
    space, loss
        As for `ContinuumHedge`.
    cover : int or array-like of shape (n_points, n_dims), optional
        How many points, or which. If no cover is asked for, it has 4,096,
        or on a `~skhedge.spaces.FiniteSpace` all of its points.
    radius : float, optional
        Or a cover that comes this near to every action.
    horizon : int, optional
    lipschitz : float, optional
        Or, with both, cells within which a loss varies by ``1 / sqrt(horizon)``.
    theta, alpha, rate, discount, decision, track_regret, random_state
        As for `ContinuumHedge`, whose attributes it has too.

    Attributes
    ----------
    cover_ : ndarray of shape (n_points, n_dims)
    weights_ : ndarray of shape (n_points,)
        The chance of each point in the coming round.

    References
    ----------
    .. [1] Krichene, Balandat, Tomlin and Bayen, "The Hedge Algorithm on a
       Continuum", ICML 2015.

    Examples
    --------
    >>> from skhedge import CoverHedge
    >>> from skhedge.spaces import Box
    >>> learner = CoverHedge(Box(0, 1), cover=3, rate=1)
    >>> learner = learner.partial_fit(lambda s: abs(s[:, 0] - 0.4))
    >>> learner.cover_.ravel(), learner.weights_.round(2)
    (array([0. , 0.5, 1. ]), array([0.32, 0.43, 0.26]))
    >>> learner.best_action_.round(3)
    array([0.4])
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        cover: int | ArrayLike | None = None,
        radius: float | None = None,
        horizon: int | None = None,
        lipschitz: float | None = None,
        theta: Auto = "auto",
        alpha: Auto = "auto",
        rate: Schedule = None,
        discount: Auto = 1.0,
        decision: Decision = "sample",
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.cover = cover
        self.radius = radius
        self.horizon = horizon
        self.lipschitz = lipschitz
        self.theta = theta
        self.alpha = alpha
        self.rate = rate
        self.discount = discount
        self.decision = decision
        self.track_regret = track_regret
        self.random_state = random_state

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> FiniteDensity:
        points = self._points(space)
        rate = RateSchedule.for_hedge(self, math.log(max(len(points), 2)))
        return FiniteDensity(Setting(space, rate, seed), total.discount, points)

    @property
    def _radius(self) -> float | None:
        if self.horizon is None and self.lipschitz is None:
            return self.radius
        horizon = check_count(self.horizon, "With lipschitz, horizon")
        lipschitz = check_positive(self.lipschitz, "With horizon, lipschitz")
        return 1 / (2 * lipschitz * math.sqrt(horizon))

    def _points(self, space: ContinuumSpace) -> Array:
        if sum(way is not None for way in (self.cover, self.radius, self.horizon)) > 1:
            raise ValueError("Give only one of cover, radius, and horizon.")
        if (radius := self._radius) is not None:
            return space.cover(radius=radius)
        if self.cover is None and space.finite_points is not None:
            return space.finite_points
        if self.cover is None:
            return even_cover(space, 4096 if space.intrinsic_dims else 1)
        if np.ndim(self.cover) == 0:
            return even_cover(space, check_count(self.cover, "cover"))
        given = np.reshape(self.cover, (-1, 1)) if space.n_dims == 1 else self.cover
        points = check_points(given, space.n_dims)
        if not len(points):
            raise ValueError("cover holds no point.")
        if not (inside := space.contains(points)).all():
            at = inside.argmin()
            raise ValueError(f"cover[{at}] is {points[at]}, which is not in the space.")
        return points

    @property
    def cover_(self) -> Array:
        """The points, of shape (n_points, n_dims)."""
        return self._densities()[1][0].points.copy()

    @property
    def weights_(self) -> Array:
        """The chance of each point in the coming round, of shape (n_points,)."""
        chances, densities = self._densities()
        return chances @ [density.weights for density in densities]

    def _densities(self) -> tuple[Array, list[Any]]:
        """The chance of each discount, and its distribution."""
        strategy = self._now().strategy
        if isinstance(strategy, Discounts):
            return strategy.weights, strategy.members
        return np.ones(1), [strategy]

    def _bound(self, run: Run) -> Array | None:
        M, L = run.constants()
        points = run.last.points
        if (every := run.space.finite_points) is not None and np.array_equal(
            points, every
        ):
            return gibbs_bound(run)
        if L.max() == np.inf:
            return None
        radius = self._radius
        if radius is None or not is_proven(run.space):
            radius = covering_radius(run.space, points)
        return finite_bound(run, len(points), M, np.minimum(L * radius, M))
