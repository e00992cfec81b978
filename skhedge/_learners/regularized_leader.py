"""Follow the regularized leader."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.state import Run
from skhedge._learners.leader import Leader
from skhedge._learners.mirror import Mirror
from skhedge._learners.point import (
    GradientLearner,
    Point,
    ScaledPoint,
    Stepper,
    bound_with_clipping,
    given_start,
    limited,
)
from skhedge._learners.scaling import Geometry, observe, to_action
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.jit import kernel
from skhedge._numerics.pointers import Code, FunctionPointer, call, loop
from skhedge._numerics.vectors import add, assign, half_range, is_moderate
from skhedge._rates.clipping import admit
from skhedge._rates.kernels import FIXED, NORM, rate, rescale
from skhedge._rates.schedule import Auto, RateLaw, RateSchedule, Schedule, is_unit_free
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.bounds import never_rise, regularized_leader_bound
from skhedge.losses import Loss
from skhedge.regularizers import Power, Regularizer, read_regularizer
from skhedge.spaces import ContinuumSpace, in_units


class FollowTheRegularizedLeader(GradientLearner):
    """Play the best action so far, held back by a penalty Ψ [1]_.

    ::

        s_t = argmin L_{t-1}(s) + Ψ(s) / η_t,    Ψ(s) = Σ f(s_i)

    On linearised losses, the entropy on a simplex gives multiplicative weights and
    exponentiated gradient, and L2 gives the lazy projection ``project(-η_t Σ g)``.

    Parameters
    ----------
    space, loss
        As for `OnlineGradientDescent`.
    regularizer : "auto", "entropy", "l2" or Regularizer, default="auto"
        f; see `skhedge.regularizers`. "auto" is the entropy on a simplex without
        short positions, and L2 elsewhere.
    theta, alpha, rate, discount
        As for `ContinuumHedge`. With `alpha` alone, θ follows the longest gradient
        so far. The default is AdaGrad's rate, ∝ ``1 / sqrt(Σ ‖g‖²)``. Either way each
        coordinate is measured in the set's width along it, and a lone huge gradient is
        clipped: see :doc:`/learners`.
    linearize : bool, default=True
        Whether to replace each loss by its tangent plane at the action played.
        If not, each round costs a minimisation, as for `FollowTheLeader`.
    start : array-like of shape (n_dims,), optional
        The first action: Ψ is tilted to be least there. By default it is left as it
        is if `theta` or `rate` is given, and else made least in the middle of the set.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the search for the leader of full losses, where their sum is not convex.

    Attributes
    ----------
    average_action_ : ndarray of shape (n_dims,)
        It also has the attributes of `ContinuumHedge`; `mean_` is the action.

    References
    ----------
    .. [1] Trevisan, "Online Optimization Post 3: Follow the Regularized Leader".

    Examples
    --------
    >>> from skhedge import FollowTheRegularizedLeader
    >>> learner = FollowTheRegularizedLeader(regularizer="entropy", rate=1)
    >>> learner.play([[0, 0.5], [1, 0], [0, 1], [1, 0]])[:, 0].round(2)
    array([0.5 , 0.62, 0.38, 0.62])
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        regularizer: str | Regularizer = "auto",
        theta: Auto = "auto",
        alpha: Auto = "auto",
        rate: Schedule = None,
        discount: float = 1.0,
        linearize: bool = True,
        start: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.regularizer = regularizer
        self.theta = theta
        self.alpha = alpha
        self.rate = rate
        self.discount = discount
        self.linearize = linearize
        self.start = start
        self.random_state = random_state

    @property
    def _is_unit_free(self) -> bool:
        return is_unit_free(self)

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Point:
        regularizer = self.regularizer
        if isinstance(regularizer, str) and regularizer == "auto":
            regularizer = "entropy" if space.softmax_pointer else "l2"
        scaled = in_units(space, units := self._units_of(space))
        centre = scaled.middle_point if self._is_unit_free else None
        if self.start is not None:
            centre = given_start(space, self.start) / units
        mirror = Mirror(read_regularizer(regularizer), scaled, centre)
        first = (
            mirror.first if scaled is space else space.project(mirror.first * units)[0]
        )
        point: _Lazy | _Full
        if self.linearize:
            point = _Lazy(space, total, first)
            point.gradients = np.zeros(space.n_dims)
        else:
            point = _Full(space, total, first, seed)
        point = point.in_units(units, scaled, self._is_unit_free)
        point.mirror, point.rate = (
            mirror,
            RateSchedule(self, RateLaw(NORM, mirror.unit), mirror.unit),
        )
        point.scale = point.rate.first_scale
        return point

    def _bound(self, run: Run) -> Array | None:
        mirror = run.last.mirror
        if not (run.is_convex and (mirror.by_range or mirror.f == Power(2))):
            return None
        penalty, diameter = mirror.penalty, mirror.diameter
        if run.space.is_bounded and not mirror.by_range:
            diameter = mirror.space.diameter_bound
        if not run.space.is_bounded:
            if run.against is None:
                return None
            penalty = np.sum((run.against - mirror.anchor) ** 2) / 2
            diameter = np.sqrt(2 * penalty)
        if np.isnan(run.norms).any():  # no gradient was needed
            run = run._replace(norms=run.constants()[1])

        def bound(rates: Array, norms: Array) -> Array:
            return regularized_leader_bound(
                rates, penalty=penalty, lipschitz=norms, diameter=diameter
            )

        if (
            not self.linearize
        ):  # the losses count in full, whatever the rate made of them
            return bound(run.rates, run.norms) if never_rise(run.rates) else None
        return bound_with_clipping(run, diameter, bound)


class _Regularized(ScaledPoint):
    mirror: Mirror

    @property
    def most_rate(self) -> float:
        return limited(self.mirror.penalty, self.least_penalty)


class _Lazy(_Regularized, Stepper):
    gradients: Array  # their discounted sum

    def record(self) -> Record:
        return super().record() | {"sum_of_gradients": self.gradients}

    def restored(self, record: Record) -> Self:
        return super().restored(record).replace(gradients=record["sum_of_gradients"])

    def _with_gradients_times(self, change: Array) -> Self:
        return self.replace(gradients=self.gradients @ change)

    def bind(
        self, gradients: FunctionPointer, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        mirror, geometry = self.mirror, self.geometry
        self.gradients, self.history = self.gradients.copy(), self.history.copy()
        leader, limits = mirror.routine
        numerators = self.rate.numerators(self.n_rounds, len(actions) + 1)
        return loop(_follow, gradients[0], leader, geometry.project[0]), (
            gradients,
            geometry,
            (leader, limits, mirror.anchor, mirror.by_range),
            (numerators, self.rate.rule, self.discount, self.most_rate, self.history),
            self.point,
            self.gradients,
            actions,
            record,
        )


@kernel
def _follow(
    scale: float,
    start: int,
    stop: int,
    gradients: tuple[Code, Array],
    geometry: Geometry,
    mirror: tuple[Code, Array, Array, bool],
    pace: tuple[Array, int, float, float, Array],
    point: Array,
    total: Array,
    actions: Array,
    record: Array,
) -> float:
    (gradient, rows), (numerators, rule, discount, most_rate, history) = gradients, pace
    (leader, limits, anchor, by_range), g = mirror, np.empty(len(point))
    for t in range(start, stop):
        assign(actions[t], 1.0, point)
        norm = observe(gradient, rows[t], geometry, point, g)
        record[0, t] = min(rate(numerators[t], scale), most_rate)
        record[1, t] = norm = half_range(g) if by_range else norm
        share, past_share = admit(history, norm)
        scale = rescale(rule, past_share * scale, discount, 0.0, share * norm)
        assign(total, past_share * discount, total)
        add(total, share, g)
        eta = min(rate(numerators[t + 1], scale), most_rate)
        assign(point, -eta if eta < np.inf else 0.0, total)
        add(point, 1.0, anchor)
        call(leader, point, limits)
        to_action(geometry, point)
    return scale if is_moderate(point) else np.nan


class _Full(Leader, _Regularized):
    eta = ScaledPoint.eta

    def _move(self, loss: Loss, actions: Array, record: Array) -> None:
        numerators = self.rate.numerators(self.n_rounds, len(actions) + 1)
        inverse = np.linalg.inv(self.scaling.matrix(len(self.point)))
        term, self.history = self.mirror.term(1.0, inverse), self.history.copy()
        sums = loss.is_quadratic and self.led.closed_form and term.is_quadratic
        if sums and self.rate.rule == FIXED:
            record[0], record[1] = numerators[:-1], np.nan
            penalties = term.taylor_rows(self.led.origin) / numerators[1:, None]
            return self._move_by_formula(loss, actions, penalties)
        for t in range(len(actions)):
            actions[t], one, norm = self.point, loss.take(slice(t, t + 1)), np.nan
            if self.rate.rule != FIXED:
                (code, rows), g = (
                    one.gradient_pointer(self.space),
                    np.empty(len(self.point)),
                )
                norm = observe(code, rows[0], self.geometry, self.point, g)
                norm = half_range(g) if self.mirror.by_range else norm
            record[:, t] = min(rate(numerators[t], self.scale), self.most_rate), norm
            share, past_share = admit(self.history, norm)
            self.scale = rescale(
                self.rate.rule,
                past_share * self.scale,
                self.discount,
                0.0,
                share * norm,
            )
            self._add(one)
            if (
                eta := min(rate(numerators[t + 1], self.scale), self.most_rate)
            ) < np.inf:
                self.point = self._minimum(
                    self.led.plus(self.mirror.term(1 / eta, inverse))
                )
