"""The strategy that is one point, and what it reports of its rounds."""

from typing import Any, Self

import numpy as np

from skhedge._learners.gradient_loop import NORM, RATE, parts_of
from skhedge._learners.scaling import Geometry, Scaling
from skhedge._numerics.arrays import Array
from skhedge._numerics.vectors import is_moderate
from skhedge._rates import kernels
from skhedge._rates.clipping import LARGEST, new_history
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_TABLE_SIZE = 2**17  # numbers in the table of a block: 1 MB
OVERFLOW = "The action has overflowed: the rate is too large for these losses."
# On mixable losses, regret of n log t is to be had in n dimensions. A default rate is
# no larger than one whose penalty costs as much, with log t for a dozen years of days.
_LOG_HORIZON = 8.0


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
            raise ValueError(OVERFLOW)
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
