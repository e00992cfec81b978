"""Online gradient descent."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.state import Run
from skhedge._learners.point import (
    GradientLearner,
    Point,
    Stepper,
    bound_with_clipping,
    given_start,
    limited,
    reach,
)
from skhedge._learners.scaling import Geometry, observe, scale_point, to_action
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.jit import kernel
from skhedge._numerics.pointers import Code, FunctionPointer, call, loop
from skhedge._numerics.vectors import add, assign, is_moderate
from skhedge._rates.clipping import admit
from skhedge._rates.kernels import NORM, rate, rescale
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
    discount : float in (0, 1], default=1.0
        Below 1, the rate stops falling, so the action keeps following the losses.
    start : array-like of shape (n_dims,) or "random", optional
        The first action. By default, the middle of the set.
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
        discount: float = 1.0,
        start: ArrayLike | Literal["random"] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.theta = theta
        self.alpha = alpha
        self.rate = rate
        self.discount = discount
        self.start = start
        self.random_state = random_state

    @property
    def _is_unit_free(self) -> bool:
        return is_unit_free(self)

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Point:
        scaled = in_units(space, units := self._units_of(space))
        if self.start is None:
            start = space.project(units * scaled.middle_point)[0]
        elif isinstance(self.start, str) and self.start == "random":
            start = space.sample(1, seed)[0]
        else:
            start = given_start(space, self.start)
        descent = _Descent(space, total, start).in_units(
            units, scaled, self._is_unit_free
        )
        D = reach(scaled)
        descent.rate = RateSchedule(self, RateLaw(NORM, D / math.sqrt(2)), D)
        descent.scale = descent.rate.first_scale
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


class _Descent(Stepper):
    @property
    def most_rate(self) -> float:
        return limited(reach(self.scaled_space) ** 2 / 2, self.least_penalty)

    def bind(
        self, gradients: FunctionPointer, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        projector, geometry = self.scaled_space.projection_pointer, self.geometry
        numerators = self.rate.numerators(self.n_rounds, len(actions))
        self.history = self.history.copy()
        return loop(_descend, gradients[0], projector[0], geometry.project[0]), (
            gradients,
            geometry,
            projector,
            (numerators, self.rate.rule, self.discount, self.most_rate, self.history),
            self.point,
            actions,
            record,
        )


@kernel
def _descend(
    scale: float,
    start: int,
    stop: int,
    gradients: tuple[Code, Array],
    geometry: Geometry,
    projector: tuple[Code, Array],
    pace: tuple[Array, int, float, float, Array],
    point: Array,
    actions: Array,
    record: Array,
) -> float:
    (gradient, rows), (numerators, rule, discount, most_rate, history) = gradients, pace
    g = np.empty(len(point))
    for t in range(start, stop):
        assign(actions[t], 1.0, point)
        record[1, t] = norm = observe(gradient, rows[t], geometry, point, g)
        share, past_share = admit(history, norm)
        scale = rescale(rule, past_share * scale, discount, 0.0, share * norm)
        record[0, t] = eta = min(rate(numerators[t], scale), most_rate)
        if norm and eta < np.inf:
            scale_point(geometry.scaling, point)
            add(point, -eta * share, g)
            call(projector[0], point, projector[1])
            to_action(geometry, point)
    return scale if is_moderate(point) else np.nan
