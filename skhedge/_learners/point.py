"""What learners that play one point a round share."""

from abc import abstractmethod
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from skhedge._learners.base import OnlineLearner
from skhedge._learners.lane import RowLane
from skhedge._numerics import pace
from skhedge._numerics.arrays import Array, check_action
from skhedge._numerics.routines import Code, Routine, call, subloop
from skhedge._numerics.vectors import along, assign, is_moderate
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge.losses import Loss
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.spaces import ContinuumSpace


class PointLearner(OnlineLearner):
    """A learner whose action is one point."""

    _takes_unbounded, _lane_class = True, RowLane

    @property
    def mean_(self) -> Array:
        """The action of the coming round, of shape (n_dims,)."""
        return self._now().strategy.mean()

    @property
    def average_action_(self) -> Array:
        """The mean of the actions played so far, of shape (n_dims,)."""
        return cast(Point, self._fitted().strategy).average()


def given_start(space: ContinuumSpace, start: ArrayLike) -> Array:
    """The parameter `start`, once it is known to be in the space."""
    point = check_action(start, space.n_dims, "start")
    if not space.contains(point)[0]:
        raise ValueError(f"start is {point}, which is not in the space.")
    return point


def reach(space: ContinuumSpace) -> float:
    """The diameter that default rates take."""
    return space.diameter if 0 < space.diameter < np.inf else 1.0


class Point(Strategy):
    """One action. A subclass says how it moves, in `_move`."""

    rate: pace.Rate
    scale = 0.0

    def __init__(
        self, space: ContinuumSpace, total: CumulativeLoss, point: Array
    ) -> None:
        self.space, self.point, self.discount = space, point, total.discount
        self.total, self._sum = total.undiscounted(), np.zeros(len(point))

    @property
    def eta(self) -> float:
        """The learning rate, as far as it is known before the round's gradient."""
        return pace.rate(self.rate.numerators(self.n_rounds, 1)[0], self.scale)

    @abstractmethod
    def _move(self, loss: Loss, actions: Array, record: Array) -> None:
        """Learn in place. Fill in `actions`, and the rates and norms in `record`."""

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Learn from a block of rounds."""
        n_dims = len(self.point)
        if loss.n_rounds > (size := 1 + 2**17 // (n_dims + wanted.n_runs)):
            loss = loss._take(slice(size))
        actions, record = (
            np.empty((loss.n_rounds, n_dims)),
            np.empty((2, loss.n_rounds)),
        )
        new = self._with(point=self.point.copy())
        new._move(loss, actions, record)
        if not is_moderate(new.point):
            raise ValueError(
                "The action has overflowed: the rate is too large for these losses."
            )
        losses = loss._at(actions)
        new._sum = self._sum + np.ones(len(actions)) @ actions
        new.total = self.total.add(loss, np.where(losses < np.inf, losses, 0))
        runs = losses[:, None].repeat(wanted.n_runs, axis=1)
        return new, Trace(losses, record[0], actions, actions, runs, record[1])

    def record(self) -> Record:
        """What is saved."""
        return {
            "losses": self.total.record(),
            "scale": self.scale,
            "functions": self.rate.snapshots if hasattr(self, "rate") else {},
            "action": self.point,
            "sum_of_actions": self._sum,
        }

    def restored(self, record: Record) -> Self:
        """The point in `record`."""
        return self._with(
            total=self.total.restored(record["losses"]),
            scale=record["scale"],
            point=record["action"],
            _sum=record["sum_of_actions"],
        )

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """The point, again and again."""
        return self, self.point[None].repeat(n_draws, axis=0)

    def mean(self) -> Array:
        """The point."""
        return self.point.copy()

    mode = mean

    def average(self) -> Array:
        """The mean of the points played."""
        return self._sum / self.n_rounds if self.n_rounds else self.mean()

    def hints(self) -> Array | None:
        """The point, and the mean of those played."""
        points = np.array([self.point, self.average()])
        return points if self.space._domain is self.space else None


class Stepper(Point):
    """A point that a kernel moves, from the gradients alone."""

    @property
    def looks_ahead(self) -> bool:
        """Whether the rates of rounds that may never come can be worked out."""
        return not getattr(self, "rate", None) or self.rate.is_formula

    @abstractmethod
    def bind(
        self, gradients: Routine, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        """The kernel that learns in place, and its arguments after the first three.

        Those are the scale, and the first and last row to play. It returns the
        scale, or NaN if the point has overflowed.
        """

    def _move(self, loss: Loss, actions: Array, record: Array) -> None:
        step, bound = self.bind(loss._gradients(self.space), actions, record)
        self.scale = step(self.scale, 0, len(actions), *bound)


@subloop
def observe(code: Code, row: Array, normals: Array, point: Array, g: Array) -> float:
    """Set g to the gradient at `point` along the set, and give its length."""
    assign(g, 1.0, point)
    call(code, g, row)
    return along(normals, g)
