"""What learners that play one point a round share."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numba import typeof
from numpy.typing import ArrayLike

from skhedge._driver.discounts import Discounts
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.parameters import is_auto
from skhedge._driver.state import Run, State
from skhedge._learners.gradient_loop import (
    NO_NUMERATORS,
    NORM,
    RATE,
    GradientRule,
    RateFormula,
    follow_gradients,
    parts_of,
)
from skhedge._learners.scaling import Geometry, Scaling
from skhedge._numerics.arrays import Array, check_action
from skhedge._numerics.pointers import Code
from skhedge._numerics.vectors import is_moderate
from skhedge._rates import kernels
from skhedge._rates.clipping import LARGEST, counted_sizes, new_history
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge.bounds._terms import never_rise
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace, natural_units

_TABLE_SIZE = 2**17  # numbers in the table of a block: 1 MB
_OVERFLOW = "The action has overflowed: the rate is too large for these losses."
# On mixable losses, regret of n log t is to be had in n dimensions. A default rate is
# no larger than one whose penalty costs as much, with log t for a dozen years of days.
_LOG_HORIZON = 8.0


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


def reach(space: ContinuumSpace) -> float:
    """The diameter that default rates take."""
    return space.diameter if 0 < space.diameter < np.inf else 1.0


class Played:
    """What a point reports of a block: for each round its action, rate and norm.

    The losses are worked out when they are needed, which is cheaper for many blocks.
    """

    __slots__ = ("_losses", "loss", "n_rounds", "table")

    def __init__(self, loss: Loss, table: Array) -> None:
        self.loss = loss
        self.table = table
        self.n_rounds = len(table)
        # The user's code may raise, which it must do before the state is swapped.
        self._losses = None if loss.is_builtin else loss.values_played(table[:, :RATE])

    @staticmethod
    def charged(loss: Loss, blocks: list[Played]) -> Array:
        """The loss of each action of `blocks`."""
        if blocks[0]._losses is not None:
            return np.concatenate([block._losses for block in blocks])
        actions = np.concatenate([block.table[:, :RATE] for block in blocks])
        return loss.values_played(actions)

    def whole(self, wanted: Wanted) -> Trace:
        """The trace."""
        table, losses, actions = self.table, self._losses, self.table[:, :RATE]
        if losses is None:
            losses = self.loss.values_played(actions)
        runs = losses[:, None].repeat(wanted.n_runs, axis=1)
        return Trace(losses, table[:, RATE], actions, actions, runs, table[:, NORM])


class Point(Strategy):
    """One action. A subclass says how it moves, in `_move`.

    All that changes is in `memory`, which `parts_of` takes apart.
    """

    rate: kernels.Rate
    n_rounds, is_deterministic = 0, True

    def __init__(
        self, space: ContinuumSpace, discount: float, point: Array, n_own: int = 0
    ) -> None:
        self.space = space
        self.discount = discount
        self.n_dims = len(point)
        self.memory = np.zeros(2 * len(point) + 3 + n_own)
        self.point = point

    @property
    def parts(self) -> tuple[Array, Array, Array, Array, Array]:
        """As `parts_of`."""
        return parts_of(self.memory, self.n_dims)

    @property
    def point(self) -> Array:
        """The action."""
        return self.memory[: self.n_dims]

    @point.setter
    def point(self, point: Array) -> None:
        self.memory[: self.n_dims] = point

    @property
    def scale(self) -> float:
        """The denominator of the rate."""
        return float(self.parts[2][0])

    @scale.setter
    def scale(self, scale: float) -> None:
        self.parts[2][0] = scale

    def copied(self, **changes: Any) -> Self:
        """A copy whose memory may be changed in place."""
        return self.replace(memory=self.memory.copy(), **changes)

    @property
    def eta(self) -> float:
        """The learning rate, as far as it is known before the round's gradient."""
        return kernels.rate(self.rate.numerators(self.n_rounds, 1)[0], self.scale)

    def _move(self, loss: Loss, table: Array) -> None:
        """Learn in place, and fill in a row of `table` for each round."""
        raise NotImplementedError

    def _block(self, loss: Loss, wanted: Wanted) -> Loss:
        """The first rounds of `loss`: so many that their table stays in the cache."""
        size = 1 + _TABLE_SIZE // (self.n_dims + wanted.n_runs)
        return loss.take(slice(size)) if loss.n_rounds > size else loss

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Played]:
        """Learn from a block of rounds."""
        loss = self._block(loss, wanted)
        new = self.copied()
        new._move(loss, table := np.empty((loss.n_rounds, self.n_dims + 2)))
        if not is_moderate(new.point):
            raise ValueError(_OVERFLOW)
        new.parts[1][:] += table[:, :RATE].sum(axis=0)
        new.n_rounds += len(table)
        return new, Played(loss, table)

    def record(self) -> Record:
        """What is saved."""
        return {
            "n_rounds": self.n_rounds,
            "scale": self.scale,
            "functions": self.rate.snapshots if hasattr(self, "rate") else {},
            "action": self.point,
            "sum_of_actions": self.parts[1],
        }

    def restored(self, record: Record) -> Self:
        """The point in `record`."""
        new = self.copied(n_rounds=record["n_rounds"])
        new.point, new.scale = record["action"], record["scale"]
        new.parts[1][:] = record["sum_of_actions"]
        return new

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """The point, again and again."""
        point = self.memory[None, : self.n_dims]
        return self, point.copy() if n_draws == 1 else point.repeat(n_draws, axis=0)

    def mean(self) -> Array:
        """The point."""
        return self.point.copy()

    mode = mean

    def average(self) -> Array:
        """The mean of the points played."""
        return self.parts[1] / self.n_rounds if self.n_rounds else self.mean()

    def hints(self) -> Array | None:
        """The point, and the mean of those played."""
        points = np.array([self.point, self.average()])
        return points if self.space.parameter_space is self.space else None


class ScaledPoint(Point):
    """A point that moves in scaled coordinates, in which the set is `scaled_space`."""

    scaling = Scaling()
    least_penalty = 0.0  # the least that the rate may charge for crossing the set
    by_range = False
    rate_memory: Any = None  # that of a user's adaptive rate

    def __init__(
        self, space: ContinuumSpace, discount: float, point: Array, n_own: int = 0
    ) -> None:
        super().__init__(space, discount, point, n_own)
        self.scaled_space = space

    def set_up(self, units: Array, scaled_space: ContinuumSpace, clips: bool) -> None:
        """Say of a first point in which units it will move."""
        self.scaling = Scaling.of_units(units)
        self.scaled_space = scaled_space
        self.history[:] = new_history(clips)

    def set_rate(self, rate: kernels.Rate) -> None:
        """Give a first point its rate."""
        self.rate, self.scale = rate, rate.first_scale
        self.rate_memory = rate.user_rate and rate.user_rate.start()[0]

    def _at_users_rate(self, norm: float) -> None:
        """Let the user's adaptive rate see a round."""
        self.rate_memory, eta = self.rate.user_rate.after(
            self.rate_memory, norm, np.nan
        )
        self.scale = 1 / eta

    @property
    def history(self) -> Array:
        """That of the gradients' norms, for clipping."""
        return self.parts[3]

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
            self.by_range,
        )

    def rescaled(self, scaling: Scaling) -> Self:
        """The same action and memory in other coordinates, on an unbounded space."""
        n_dims = len(self.point)
        change = np.linalg.solve(self.scaling.matrix(n_dims), scaling.matrix(n_dims))
        new = self.copied(scaling=scaling)
        if not self.n_rounds:
            new.history[:] = new_history()
        new._change_gradients(change)
        return new

    def _change_gradients(self, change: Array) -> None:
        """Make the memory as if each gradient g had been ``g @ change``."""

    def suited_to(self, loss: Loss) -> Strategy:
        """On a mixable loss, a default rate is held down, or it would chase noise."""
        if not (loss.mixability and self.rate.is_default and self.space.is_bounded):
            return self
        return self.copied(least_penalty=logarithmic_regret(self.space, loss))

    def record(self) -> Record:
        """What is saved."""
        return (
            super().record()
            | self.scaling._asdict()
            | {
                "clipping": self.history,
                "least_penalty": self.least_penalty,
                "rate_memory": self.rate_memory,
            }
        )

    def restored(self, record: Record) -> Self:
        """The point in `record`."""
        new = super().restored(record)
        new.scaling = Scaling(record["units"], record["means"])
        new.least_penalty = record["least_penalty"]
        new.rate_memory = record["rate_memory"]
        new.history[:] = record["clipping"]
        return new


def logarithmic_regret(space: ContinuumSpace, loss: Loss) -> float:
    """About the regret of Hedge on a mixable loss, at the rate that is safe there."""
    return _LOG_HORIZON * space.intrinsic_dims / loss.mixability


def limited(penalty: float, least_penalty: float) -> float:
    """The largest rate at which a regularizer that varies by `penalty` costs enough."""
    return penalty / least_penalty if least_penalty else np.inf


class Stepper(ScaledPoint):
    """A point that `follow_gradients` moves by a compiled rule."""

    looks_ahead = False  # whether a step takes the rate of the round that follows

    @abstractmethod
    def rule(self) -> tuple[GradientRule, Code]:
        """The rule, and the code of the function pointer that its step calls."""

    @property
    def schedule(self) -> RateFormula:
        """The rate, as a compiled rule takes it."""
        rate: Any = self.rate
        return RateFormula(
            rate.rule, rate.theta, float(rate.alpha), self.discount, self.most_rate
        )

    @cached_property
    def _loop(self) -> _Loop:
        return _Loop(self)

    @property
    def compiled_constants(self) -> tuple[Any, ...]:
        """The first arguments of `follow_gradients`; none if a round needs Python."""
        loop = self._loop
        needs_python = loop.has_user_rate or loop.has_function or not loop.is_compiled
        return () if needs_python else loop.constants

    def copied(self, **changes: Any) -> Self:
        """A copy that may be set up anew."""
        new = super().copied(**changes)
        new.__dict__.pop("_loop", None)
        return new

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.copied())  # without the addresses of compiled code

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Played]:
        """Learn from a block of rounds."""
        loop, n_seen = self._loop, self.n_rounds
        if loss.n_rounds > 1:
            loss = self._block(loss, wanted)
            loss = loss.take(slice(1)) if loop.has_user_rate else loss
        gradient, rows = loss.gradient_pointer(self.space)
        n = len(rows)
        memory = self.memory.copy()
        table = np.empty((n + 2, self.n_dims + 2))
        numerators = (
            self.rate.numerators(n_seen, n + self.looks_ahead)
            if loop.has_function
            else NO_NUMERATORS
        )
        follow = loop.interpreted
        if loop.is_compiled and not callable(gradient):
            follow = loop.entry_point if n == 1 else follow_gradients
        if not follow(
            *loop.constants,
            gradient,
            np.ascontiguousarray(rows),
            numerators,
            n_seen,
            memory,
            table,
        ):
            raise ValueError(_OVERFLOW)
        new = self.replace(memory=memory, n_rounds=n_seen + n)
        if loop.has_user_rate:
            new._at_users_rate(table[0, NORM])
        return new, Played(loss, table[:n])


class _Loop:
    """`follow_gradients` for one learner, with the arguments that never change."""

    def __init__(self, point: Stepper) -> None:
        rule, code = point.rule()
        geometry = point.geometry
        self.constants = rule, point.schedule, geometry
        rate = getattr(point, "rate", None)
        self.has_user_rate = bool(rate and rate.user_rate)
        self.has_function = bool(rate and not rate.is_formula)
        self.interpreted = cast(Any, follow_gradients).py_func
        self.is_compiled = not (callable(code) or callable(geometry.project[0]))

    @cached_property
    def entry_point(self) -> Any:
        """The loop without numba's look at the types. Only a stream repays it."""
        vector, matrix = np.empty(0), np.empty((0, 0))
        example = *self.constants, 0, matrix, vector, 0, vector, matrix
        return cast(Any, follow_gradients).compile(tuple(map(typeof, example)))
