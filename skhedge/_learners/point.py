"""What learners that play one point a round share."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.lane import RowLane
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.state import Run, State
from skhedge._learners.scaling import Geometry, Scaling
from skhedge._numerics.arrays import Array, check_action
from skhedge._numerics.pointers import FunctionPointer
from skhedge._numerics.vectors import is_moderate
from skhedge._rates import kernels
from skhedge._rates.clipping import LARGEST, counted_sizes, new_history
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.bounds import never_rise
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace, natural_units

# On mixable losses, regret of n log t is to be had in n dimensions. A default rate is
# no larger than one whose penalty costs as much, with log t for a dozen years of days.
_LOG_HORIZON = 8.0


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


class GradientLearner(PointLearner):
    """A learner that follows gradients. Its default rates are free of units."""

    _units: Array | None = None  # those of a saved learner, while it is resumed

    @property
    @abstractmethod
    def _is_unit_free(self) -> bool:
        """Whether no parameter ties it to the units of the coordinates."""

    def _units_of(self, space: ContinuumSpace) -> Array:
        if self._units is not None:
            return self._units
        return natural_units(space) if self._is_unit_free else np.ones(space.n_dims)

    def _resumed(self, record: Record) -> State:
        saved, space, units = copy(self), record["space"], record["rule"]["units"]
        saved._units = (
            units if len(units) and space.is_bounded else np.ones(space.n_dims)
        )
        return OnlineLearner._resumed(saved, record)


def bound_with_clipping(
    run: Run, diameter: float, bound: Callable[[Array, Array], Array]
) -> Array | None:
    """`bound(rates, norms)` on the gradients as they counted, plus what was cut off.

    If the first gradient was cut down afterwards, the bound starts anew from there.
    """
    counted, start = counted_sizes(run.norms) if run.last.clips else (run.norms, 0)
    in_full = np.arange(len(counted)) < start
    cut_off = diameter * np.cumsum(np.where(in_full, run.norms, run.norms - counted))
    if not never_rise(run.rates[start:]):
        return None
    if 0 < start < len(counted):  # what is remembered of those rounds is charged too
        counted[start] = np.hypot(counted[start], 2 * counted[start - 1])
    return cut_off + np.append(
        np.zeros(start), bound(run.rates[start:], counted[start:])
    )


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

    rate: kernels.Rate
    scale = 0.0

    def __init__(
        self, space: ContinuumSpace, total: CumulativeLoss, point: Array
    ) -> None:
        self.space, self.point, self.discount = space, point, total.discount
        self.total, self._sum = total.undiscounted(), np.zeros(len(point))

    @property
    def eta(self) -> float:
        """The learning rate, as far as it is known before the round's gradient."""
        return kernels.rate(self.rate.numerators(self.n_rounds, 1)[0], self.scale)

    @abstractmethod
    def _move(self, loss: Loss, actions: Array, record: Array) -> None:
        """Learn in place. Fill in `actions`, and the rates and norms in `record`."""

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Learn from a block of rounds."""
        n_dims = len(self.point)
        if loss.n_rounds > (size := 1 + 2**17 // (n_dims + wanted.n_runs)):
            loss = loss.take(slice(size))
        actions, record = (
            np.empty((loss.n_rounds, n_dims)),
            np.empty((2, loss.n_rounds)),
        )
        new = self.replace(point=self.point.copy())
        new._move(loss, actions, record)
        if not is_moderate(new.point):
            raise ValueError(
                "The action has overflowed: the rate is too large for these losses."
            )
        losses = loss.values_played(actions)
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
        return self.replace(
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
        return points if self.space.parameter_space is self.space else None


class ScaledPoint(Point):
    """A point that moves in scaled coordinates, in which the set is `scaled_space`."""

    scaling = Scaling()
    history = new_history(clips=False)  # of the gradients' norms
    least_penalty = 0.0  # the least that the rate may charge for crossing the set

    def __init__(
        self, space: ContinuumSpace, total: CumulativeLoss, point: Array
    ) -> None:
        super().__init__(space, total, point)
        self.scaled_space = space

    def in_units(self, units: Array, scaled_space: ContinuumSpace, clips: bool) -> Self:
        """The same first point, which will move in these units."""
        return self.replace(
            scaling=Scaling.of_units(units),
            scaled_space=scaled_space,
            history=new_history(clips),
        )

    @property
    def clips(self) -> bool:
        """Whether a lone huge gradient is cut down."""
        return bool(self.history[LARGEST] < np.inf)

    @property
    def most_rate(self) -> float:
        """The limit on the rate that follows from `least_penalty`."""
        return np.inf

    @property
    def eta(self) -> float:
        """The learning rate, as far as it is known before the round's gradient."""
        return min(super().eta, self.most_rate)

    @property
    def geometry(self) -> Geometry:
        """What a compiled loop needs of the set."""
        return Geometry(
            self.scaling,
            self.scaled_space.flat_directions,
            self.space.projection_pointer,
        )

    def rescaled(self, scaling: Scaling) -> Self:
        """The same action and memory in other coordinates, on an unbounded space."""
        n_dims = len(self.point)
        change = np.linalg.solve(self.scaling.matrix(n_dims), scaling.matrix(n_dims))
        history = self.history if self.n_rounds else new_history()
        return self.replace(scaling=scaling, history=history)._with_gradients_times(
            change
        )

    def _with_gradients_times(self, change: Array) -> Self:
        """The memory as if each gradient g had been ``g @ change``."""
        return self

    def suited_to(self, loss: Loss) -> Strategy:
        """On a mixable loss, a default rate is held down, or it would chase noise."""
        if not (loss.mixability and self.rate.is_default and self.space.is_bounded):
            return self
        return self.replace(least_penalty=logarithmic_regret(self.space, loss))

    def record(self) -> Record:
        """What is saved."""
        own = {"clipping": self.history, "least_penalty": self.least_penalty}
        return super().record() | self.scaling._asdict() | own

    def restored(self, record: Record) -> Self:
        """The point in `record`."""
        return (
            super()
            .restored(record)
            .replace(
                scaling=Scaling(record["units"], record["means"]),
                history=record["clipping"],
                least_penalty=record["least_penalty"],
            )
        )


def logarithmic_regret(space: ContinuumSpace, loss: Loss) -> float:
    """About the regret of Hedge on a mixable loss, at the rate that is safe there."""
    return _LOG_HORIZON * space.intrinsic_dims / loss.mixability


def limited(penalty: float, least_penalty: float) -> float:
    """The largest rate at which a regularizer that varies by `penalty` costs enough."""
    return penalty / least_penalty if least_penalty else np.inf


class Stepper(ScaledPoint):
    """A point that a kernel moves, from the gradients alone."""

    @property
    def looks_ahead(self) -> bool:
        """Whether the rates of rounds that may never come can be worked out."""
        return not getattr(self, "rate", None) or self.rate.is_formula

    @abstractmethod
    def bind(
        self, gradients: FunctionPointer, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        """The kernel that learns in place, and its arguments after the first three.

        Those are the scale, and the first and last row to play. It returns the
        scale, or NaN if the point has overflowed.
        """

    def _move(self, loss: Loss, actions: Array, record: Array) -> None:
        step, bound = self.bind(loss.gradient_pointer(self.space), actions, record)
        self.scale = step(self.scale, 0, len(actions), *bound)
