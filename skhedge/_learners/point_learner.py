"""The base classes of learners that play one point a round."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.discounts import Discounts
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.parameters import is_auto
from skhedge._driver.state import Run, State
from skhedge._learners.point import Point
from skhedge._numerics.arrays import Array, check_action
from skhedge._rates.clipping import counted_sizes
from skhedge._saving import Record
from skhedge._strategy import Strategy
from skhedge.bounds._terms import never_rise
from skhedge.spaces import ContinuumSpace, natural_units


class PointLearner(OnlineLearner):
    """A learner whose action is one point."""

    _takes_unbounded = True

    @property
    def average_action_(self) -> Array:
        """The mean of the actions played so far, of shape (n_dims,).

        Under ``discount="auto"``, that of each discount, by their present weights.
        """
        strategy = self._fitted().strategy
        if isinstance(strategy, Discounts):
            return strategy.weights @ [member.average() for member in strategy.members]
        return cast(Point, strategy).average()

    def _decision(self, space: ContinuumSpace) -> str:
        """The points of several discounts make one point, if the space allows."""
        return "mean" if is_auto(self.discount) and space.is_convex else "sample"

    def _first_drifting(
        self, space: ContinuumSpace, decision: str, seed: int
    ) -> Strategy:
        return super()._first_drifting(space, "sample", seed)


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
        saved = copy(self)
        space = record["space"]
        units = record["rule"]["units"]
        saved._units = (
            units if len(units) and space.is_bounded else np.ones(space.n_dims)
        )
        return super(GradientLearner, saved)._resumed(record)


def steps_without_units(learner: OnlineLearner) -> bool:
    """Whether it follows gradients, and no parameter ties it to units."""
    return isinstance(learner, GradientLearner) and learner._is_unit_free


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
    if not space.contains(point[None])[0]:
        raise ValueError(f"start is {point}, which is not in the space.")
    return point
