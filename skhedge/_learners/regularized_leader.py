"""Follow the regularized leader."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.state import Run
from skhedge._learners import gradient_loop
from skhedge._learners.gradient_loop import (
    RATE,
    Feedback,
    RateFormula,
    limited_rate,
    scale_after,
)
from skhedge._learners.leader import Leader
from skhedge._learners.least_squares import least_squares_path
from skhedge._learners.mirror import Mirror
from skhedge._learners.point import Point, ScaledPoint, limited
from skhedge._learners.point_learner import (
    GradientLearner,
    bound_with_clipping,
    given_start,
)
from skhedge._learners.scaling import observe, to_action
from skhedge._learners.stepper import Stepper
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.pointers import Code, FunctionPointer, call, subloop
from skhedge._numerics.vectors import add, assign
from skhedge._rates.clipping import admit
from skhedge._rates.kernels import FIXED, NORM, rate, rescale
from skhedge._rates.schedule import Auto, RateLaw, RateSchedule, Schedule, is_unit_free
from skhedge._saving import Record
from skhedge._strategy import Wanted
from skhedge._summaries.cumulative import CumulativeLoss, Expansion
from skhedge.bounds import regularized_leader_bound
from skhedge.bounds._terms import never_rise
from skhedge.losses import LinkLoss, Loss, Squared
from skhedge.regularizers import Power, Regularizer, read_regularizer
from skhedge.spaces import ContinuumSpace, Euclidean, in_units

_MANY_DIMS = 12  # with fewer, it is as fast to solve each round's equations anew
_MOST_ENTRIES = 2**22  # of a block's table of features: 32 MB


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
    track_regret : bool, default=True
        As for `ContinuumHedge`.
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
        discount: Auto = 1.0,
        linearize: bool = True,
        start: ArrayLike | None = None,
        track_regret: bool = True,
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
        self.track_regret = track_regret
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
            mirror.first
            if scaled is space
            else space.project(mirror.first[None] * units)[0]
        )
        point: _Lazy | _Full
        if self.linearize:
            point = _Lazy(space, total.discount, first, n_own=space.n_dims)
        else:
            point = _Full(space, total.discount, first)
            point.lead(total, seed)
        point.mirror, point.by_range = mirror, mirror.by_range
        point.set_up(units, scaled, self._is_unit_free)
        point.set_rate(RateSchedule(self, RateLaw(NORM, mirror.unit), mirror.unit))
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


class LeaderRule(NamedTuple):
    """s ← argmin η (Σ g)·s + Ψ(s). Its own memory is the discounted Σ g."""

    schedule: RateFormula
    leader: FunctionPointer  # from x to the point that minimises Σ f(s_i) - x·s
    anchor: Array

    def step(
        self, point: Array, own: Array, scale: float, seen: Feedback
    ) -> tuple[float, float]:
        """As `GradientRule.step`."""
        played_rate = limited_rate(self.schedule, seen.numerator, scale)
        scale = scale_after(self.schedule, scale, seen)
        assign(own, seen.past_share * self.schedule.discount, own)
        add(own, seen.share, seen.gradient)
        _lead(self, point, own, limited_rate(self.schedule, seen.next_numerator, scale))
        return played_rate, scale


@subloop
def _lead(rule: LeaderRule, point: Array, gradients: Array, eta: float) -> None:
    assign(point, -eta if eta < np.inf else 0.0, gradients)
    add(point, 1.0, rule.anchor)
    call(rule.leader[0], point, rule.leader[1])


class _Lazy(_Regularized, Stepper):
    looks_ahead = True

    def rule(self) -> tuple[LeaderRule, Code]:
        leader = self.mirror.leader
        return LeaderRule(self.schedule, leader, self.mirror.anchor), leader[0]

    def _at_users_rate(self, norm: float) -> None:
        super()._at_users_rate(norm)
        _lead(self.rule()[0], self.point, self.parts[-1], self.eta)
        to_action(self.geometry, self.point)

    def _change_gradients(self, change: Array) -> None:
        self.parts[-1][:] = self.parts[-1] @ change

    def record(self) -> Record:
        return super().record() | {"sum_of_gradients": self.parts[-1]}

    def restored(self, record: Record) -> Self:
        new = super().restored(record)
        new.parts[-1][:] = record["sum_of_gradients"]
        return new


class _Full(Leader, _Regularized):
    eta = ScaledPoint.eta

    def _is_ridge_regression(self, loss: Loss) -> bool:
        """Whether each round only adds a square to a quadratic in many dimensions."""
        return (
            self.n_dims >= _MANY_DIMS
            and isinstance(loss, LinkLoss)
            and loss.link == Squared()
            and isinstance(self.space, Euclidean)
            and self.led.closed_form
            and self.discount == 1
            and self.mirror.f == Power(2)
            and not len(self.scaling.units)
            and self.rate.is_constant
        )

    def _block(self, loss: Loss, wanted: Wanted) -> Loss:
        if self._is_ridge_regression(loss):
            return loss.take(slice(1 + _MOST_ENTRIES // (self.n_dims + wanted.n_runs)))
        return super()._block(loss, wanted)

    def _move_by_least_squares(self, loss: Loss, table: Array) -> bool:
        """As `_move`, and say whether that could be done."""
        X, y = loss.rows
        origin = self.led.origin
        eta = self.eta
        _, gradient, hessian = Expansion.unpack(self.led.row, self.n_dims)
        path = least_squares_path(  # of half the sum
            gradient / 2,
            hessian / 2,
            0.5 / eta,
            self.mirror.anchor - origin,
            X,
            y - np.vecdot(X, origin),
        )
        if path is None:
            return False
        steps, gradient, hessian = path
        table[0, :RATE] = self.point
        np.add(origin, steps[:-1], out=table[1:, :RATE])
        table[:, RATE], table[:, gradient_loop.NORM] = eta, np.nan
        row = 2 * np.concatenate([[0], gradient, hessian.ravel()])
        self.point, self.led = origin + steps[-1], self.led.with_row(row, len(X))
        return True

    def _move(self, loss: Loss, table: Array) -> None:
        is_ridge = self._is_ridge_regression(loss)
        if is_ridge and self._move_by_least_squares(loss, table):
            return None
        numerators = self.rate.numerators(self.n_rounds, len(table) + 1)
        inverse = np.linalg.inv(self.scaling.matrix(self.n_dims))
        term = self.mirror.term(1.0, inverse)
        is_measured = self.rate.rule != FIXED or self.rate.user_rate
        sums = loss.is_quadratic and self.led.closed_form and term.is_quadratic
        if sums and not (is_measured or is_ridge):  # whose blocks are too long for it
            table[:, RATE], table[:, gradient_loop.NORM] = numerators[:-1], np.nan
            penalties = term.taylor_rows(self.led.origin) / numerators[1:, None]
            return self._move_by_formula(loss, table[:, :RATE], penalties)
        for t, row in enumerate(table):
            one = loss.take(slice(t, t + 1))
            norm = np.nan
            if is_measured:
                code, rows = one.gradient_pointer(self.space)
                work = np.empty((2, self.n_dims))
                norm = observe(code, rows[0], self.geometry, self.point, *work)
            row[:] = (
                *self.point,
                min(rate(numerators[t], self.scale), self.most_rate),
                norm,
            )
            share, past_share = admit(self.history, norm)
            self.scale = rescale(
                self.rate.rule,
                past_share * self.scale,
                self.discount,
                0.0,
                share * norm,
            )
            if self.rate.user_rate:
                self._at_users_rate(norm)
            self._add(one)
            if (
                eta := min(rate(numerators[t + 1], self.scale), self.most_rate)
            ) < np.inf:
                self.point = self._minimum(
                    self.led.plus(self.mirror.term(1 / eta, inverse))
                )
