"""The interface of a density."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from skhedge._density.pace import Rate, rate
from skhedge._numerics.arrays import Array, Value
from skhedge.losses import Loss
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.spaces import ContinuumSpace


class Setting(NamedTuple):
    """What stays the same in every round."""

    space: ContinuumSpace
    rate: Rate
    seed: int


class Wanted(NamedTuple):
    """What to record of each round, beyond its expected loss and rate."""

    means: bool = False
    actions: bool = False
    n_runs: int = 0


class Trace(NamedTuple):
    """A record of consecutive rounds. Losses are without their offsets."""

    losses: Array  # expected, (n_rounds,)
    rates: Array  # (n_rounds,)
    means: Array  # (n_rounds, n_dims), if wanted
    actions: Array  # each round's first draw, (n_rounds, n_dims), if wanted
    runs: Array  # the losses of independent draws, (n_rounds, n_runs)


class Density(Value, ABC):
    """The density ∝ exp(-η total) of the coming round. Learning makes a new one."""

    def __init__(self, setting: Setting, total: CumulativeLoss, scale: float) -> None:
        self.setting, self.total, self.scale = setting, total, scale

    @property
    def eta(self) -> float:
        """The learning rate."""
        return rate(self.setting.rate.numerators(self.total.n_rounds, 1)[0], self.scale)

    @abstractmethod
    def advance(self, loss: Loss, wanted: Wanted) -> tuple["Density", Trace]:
        """Learn from the first rounds of `loss`, one at least; the trace says how many."""

    @abstractmethod
    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws that depend only on the seed, the round and the number of the call.

        The density that comes back is the same, but may remember more.
        """

    @abstractmethod
    def mean(self) -> Array:
        """The mean action."""

    @abstractmethod
    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
