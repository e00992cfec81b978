"""Follow the leader."""

from typing import Any, Self

import numpy as np

from skhedge._learners.gradient_loop import NORM, RATE
from skhedge._learners.point import Point, reach
from skhedge._learners.point_learner import PointLearner
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.vectors import running_sums
from skhedge._rates.schedule import Auto
from skhedge._regret import exact_minima, minimize
from skhedge._saving import Record
from skhedge._strategy import Wanted
from skhedge._summaries.cumulative import CumulativeLoss, padded
from skhedge.losses import LinearLoss, Loss
from skhedge.spaces import ContinuumSpace


class FollowTheLeader(PointLearner):
    """Play the action that has been best so far.

    ::

        s_t = argmin L_{t-1}(s)

    It is fast to learn steady or strongly convex losses, but an adversary can make
    its regret grow in proportion to t. The first action is the middle of the set.
    Where losses do not sum in closed form, each round searches the whole history.

    Parameters
    ----------
    space, loss, discount
        As for `ContinuumHedge`.
    linearize : bool, default=False
        Whether to replace each loss by its tangent plane at the action played.
    track_regret : bool, default=True
        As for `ContinuumHedge`.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the search for the leader, where the sum is not convex.

    Attributes
    ----------
    average_action_ : ndarray of shape (n_dims,)
        It also has the attributes of `ContinuumHedge`; `mean_` is the action.

    Examples
    --------
    >>> from skhedge import FollowTheLeader
    >>> FollowTheLeader().play([[0, 0.5], [1, 0], [0, 1], [1, 0]])[:, 0]
    array([0.5, 1. , 0. , 1. ])
    """

    _takes_unbounded = False

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        discount: Auto = 1.0,
        linearize: bool = False,
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.discount = discount
        self.linearize = linearize
        self.track_regret = track_regret
        self.random_state = random_state

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Point:
        leader = Leader(space, total.discount, space.middle_point)
        leader.lead(total, seed, bool(self.linearize))
        return leader


class Leader(Point):
    """The minimiser of `led`: the discounted sum of the losses or their tangents."""

    def lead(self, total: CumulativeLoss, seed: int, linearize: bool = False) -> None:
        """Give a first point the empty sum that it will minimise."""
        self.led = total
        self._seed = seed
        self._linearize = linearize

    @property
    def eta(self) -> float:
        """Nothing holds the leader back."""
        return np.inf

    def record(self) -> Record:
        """What is saved."""
        return super().record() | {"objective": self.led.record()}

    def restored(self, record: Record) -> Self:
        """The leader in `record`."""
        return (
            super().restored(record).replace(led=self.led.restored(record["objective"]))
        )

    def _block(self, loss: Loss, wanted: Wanted) -> Loss:
        """So many rounds that their sums fit in memory."""
        return super()._block(loss.take(slice(1 + 2**16 // self.n_dims**2)), wanted)

    def _move(self, loss: Loss, table: Array) -> None:
        actions, table[:, RATE], table[:, NORM] = table[:, :RATE], np.inf, np.nan
        if loss.is_quadratic and self.led.closed_form and not self._linearize:
            return self._move_by_formula(loss, actions)
        for t in range(len(actions)):
            actions[t], one = self.point, loss.take(slice(t, t + 1))
            if self._linearize:
                one = LinearLoss(one.gradient_at(self.point, self.space)[None])
            self._add(one)
            self.point = self._minimum(self.led)

    def _add(self, one: Loss) -> None:
        played = np.nan_to_num(one.values_played(self.point[None]), posinf=0)
        self.led = self.led.add(one, played).settled()

    def _move_by_formula(
        self, loss: Loss, actions: Array, penalties: Array | None = None
    ) -> None:
        """Sum in order, since rounding decides between leaders that tie.

        `penalties` are Taylor rows to add to each round's sum.
        """
        led, space = self.led, self.space
        rows = padded(loss.taylor_rows(led.origin), len(led.row))
        rows = np.vstack([padded(led.row, rows.shape[1]), rows])
        rows[:, 0] = 0
        rows = running_sums(rows, self.discount)[1:]
        self.led = led.with_row(rows[-1].copy(), len(rows))
        if penalties is not None:
            rows = padded(rows, penalties.shape[1]) + penalties
        if exact := exact_minima(space, led.origin, rows):
            points = np.vstack([self.point, space.project_unchecked(exact[0])])
            n = space.n_dims
            slopes, curvatures = rows[:, 1 : 1 + n], rows[:, 1 + n :]
            tilts = space.lengths_along(slopes) > 1e-12 * np.abs(slopes).max(axis=1)
            curved = curvatures.any(axis=1)
            moves = np.append(True, tilts | curved)  # where all tie, stay
            points = points[np.maximum.accumulate(moves * np.arange(len(points)))]
            if n == 2 and curved.any():  # along a flat valley, some tie
                a, b, _, c = curvatures.T
                for t in np.flatnonzero(
                    curved & (abs(a * c - b * b) <= 1e-12 * a * c)
                ).tolist():
                    self.point = points[t]
                    points[t + 1] = self._minimum(led.with_row(rows[t], t + 1))
            actions[:], self.point = points[:-1], points[-1].copy()
            return
        for t, row in enumerate(rows):
            actions[t] = self.point
            self.point = self._minimum(led.with_row(row, t + 1))

    def _minimum(self, objective: CumulativeLoss) -> Array:
        if objective.closed_form and not objective.row[1:].any():
            return self.point
        if objective.closed_form and objective.convex:
            # Of leaders that tie, take the nearest, or rounding would choose.
            _, g, H = objective.expand(self.point)
            size = H.trace() + np.linalg.norm(g) / reach(self.space)
            for ridge in (0, 1e-6 * size):
                tied = H + ridge * np.eye(len(g))
                if (
                    best := self.space.argmin_quadratic(self.point, g, tied)
                ) is not None:
                    return best
        hints = self.space.to_parameters(self.point[None])
        seed = self._seed + objective.n_rounds
        return minimize(
            self.space, objective, hints, surveyed=True, prove=False, seed=seed
        ).point
