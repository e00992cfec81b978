"""Online gradient descent."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from skhedge._learners.point import (
    Point,
    PointLearner,
    Stepper,
    given_start,
    observe,
    reach,
)
from skhedge._learners.state import Run
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.jit import kernel
from skhedge._numerics.pace import NORM, rate, rescale
from skhedge._numerics.routines import Code, Routine, call, loop
from skhedge._numerics.vectors import add, assign, is_moderate
from skhedge.bounds import gradient_descent_bound
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.rates import Auto, Schedule, _Law, _Rate
from skhedge.spaces import ContinuumSpace


class OnlineGradientDescent(PointLearner):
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
        so far. The default is AdaGrad's ``D / sqrt(2 Σ ‖g‖²)``.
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

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Point:
        if isinstance(self.start, str) and self.start == "random":
            start = space.sample(1, seed)[0]
        else:
            start = (
                space._middle if self.start is None else given_start(space, self.start)
            )
        descent, D = _Descent(space, total, start), reach(space)
        descent.rate = _Rate(self, _Law(NORM, D / math.sqrt(2)), D)
        descent.scale = descent.rate.first_scale
        return descent

    def _bound(self, run: Run) -> Array | None:
        if not (run.is_convex and run.space._is_bounded):
            return None
        return gradient_descent_bound(run.space, run.rates, lipschitz=run.norms)


class _Descent(Stepper):
    def bind(
        self, gradients: Routine, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        projector = self.space._projector
        numerators = self.rate.numerators(self.n_rounds, len(actions))
        return loop(_descend, gradients[0], projector[0]), (
            (*gradients, self.space._normals),
            projector,
            (numerators, self.rate.rule, self.discount),
            self.point,
            actions,
            record,
        )


@kernel
def _descend(
    scale: float,
    start: int,
    stop: int,
    gradients: tuple[Code, Array, Array],
    projector: tuple[Code, Array],
    pace: tuple[Array, int, float],
    point: Array,
    actions: Array,
    record: Array,
) -> float:
    (gradient, rows, normals), (numerators, rule, discount) = gradients, pace
    g = np.empty(len(point))
    for t in range(start, stop):
        assign(actions[t], 1.0, point)
        record[1, t] = norm = observe(gradient, rows[t], normals, point, g)
        scale = rescale(rule, scale, discount, 0.0, norm)
        record[0, t] = eta = rate(numerators[t], scale)
        if norm and eta < np.inf:
            add(point, -eta, g)
            call(projector[0], point, projector[1])
    return scale if is_moderate(point) else np.nan
