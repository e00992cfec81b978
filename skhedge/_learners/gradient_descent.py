"""Online gradient descent."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.state import Run
from skhedge._learners.gradient_loop import (
    Feedback,
    RateFormula,
    limited_rate,
    scale_after,
)
from skhedge._learners.point import Point, limited, reach
from skhedge._learners.point_learner import (
    GradientLearner,
    bound_with_clipping,
    given_start,
)
from skhedge._learners.stepper import Stepper
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.pointers import Code, FunctionPointer, call
from skhedge._numerics.vectors import add
from skhedge._rates.kernels import NORM
from skhedge._rates.schedule import Auto, RateLaw, RateSchedule, Schedule, is_unit_free
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.bounds import gradient_descent_bound
from skhedge.spaces import ContinuumSpace, in_units


class OnlineGradientDescent(GradientLearner):
    """Step against the gradient, and project back onto the set [1]_.

    ::

        s_{t+1} = project(s_t - η_t ∇ℓ_t(s_t))

    Its regret is bounded for convex losses on a convex set. On other sets it projects
    to the nearest piece, and can stay on a bad one for good.

    Parameters
    ----------
    space, loss
        As for `ContinuumHedge`; the space may also be `Euclidean`. Gradients are
        exact, except for functions: see `skhedge.losses.FunctionLoss`.
    theta, alpha, rate
        As for `ContinuumHedge`. With `alpha` alone, θ is D over the longest gradient
        so far. The default is AdaGrad's ``D / sqrt(2 Σ ‖g‖²)``. Either way each
        coordinate is measured in the set's width along it, and a lone huge gradient is
        clipped: see :doc:`/learners`.
    discount : float in (0, 1] or "auto", default=1.0
        Below 1, the rate stops falling, so the action keeps following the losses.
    start : array-like of shape (n_dims,) or "random", optional
        The first action. By default, the middle of the set.
    track_regret : bool, default=True
        As for `ContinuumHedge`.
    random_state : int, Generator, RandomState or None, default=None
        Seeds a random start.

    Attributes
    ----------
    average_action_ : ndarray of shape (n_dims,)
        It also has the attributes of `ContinuumHedge`; `mean_` is the action.

    References
    ----------
    .. [1] Zinkevich, "Online Convex Programming and Generalized Infinitesimal
       Gradient Ascent", ICML 2003.

    Examples
    --------
    >>> from skhedge import OnlineGradientDescent
    >>> from skhedge.spaces import Box
    >>> OnlineGradientDescent(Box(0, 1), rate=0.4).play([[1], [1], [-1], [0]]).ravel()
    array([0.5, 0.1, 0. , 0.4])
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        theta: Auto = "auto",
        alpha: Auto = "auto",
        rate: Schedule = None,
        discount: Auto = 1.0,
        start: ArrayLike | Literal["random"] | None = None,
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.theta = theta
        self.alpha = alpha
        self.rate = rate
        self.discount = discount
        self.start = start
        self.track_regret = track_regret
        self.random_state = random_state

    @property
    def _is_unit_free(self) -> bool:
        return is_unit_free(self)

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Point:
        scaled = in_units(space, units := self._units_of(space))
        if self.start is None:
            start = space.project(units * scaled.middle_point[None])[0]
        elif isinstance(self.start, str) and self.start == "random":
            start = space.sample(1, seed)[0]
        else:
            start = given_start(space, self.start)
        descent = _Descent(space, total.discount, start)
        D = reach(scaled)
        descent.set_up(units, scaled, self._is_unit_free)
        descent.set_rate(RateSchedule(self, RateLaw(NORM, D / math.sqrt(2)), D))
        return descent

    def _bound(self, run: Run) -> Array | None:
        if not (run.is_convex and run.space.is_bounded):
            return None
        scaled = run.last.scaled_space
        return bound_with_clipping(
            run,
            scaled.diameter_bound,
            lambda rates, norms: gradient_descent_bound(scaled, rates, lipschitz=norms),
        )


class DescentRule(NamedTuple):
    """s ← project(s - η g)."""

    schedule: RateFormula
    project: FunctionPointer

    def step(
        self, point: Array, own: Array, scale: float, seen: Feedback
    ) -> tuple[float, float]:
        """As `GradientRule.step`."""
        scale = scale_after(self.schedule, scale, seen)
        eta = limited_rate(self.schedule, seen.numerator, scale)
        if seen.norm and eta < np.inf:
            add(point, -eta * seen.share, seen.gradient)
            call(self.project[0], point, self.project[1])
        return eta, scale


class _Descent(Stepper):
    @property
    def most_rate(self) -> float:
        return limited(reach(self.scaled_space) ** 2 / 2, self.least_penalty)

    def rule(self) -> tuple[DescentRule, Code]:
        project = self.scaled_space.projection_pointer
        return DescentRule(self.schedule, project), project[0]
