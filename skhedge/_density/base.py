"""The interface of a density."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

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
    prior: Callable[[Array], Array] | None = None  # a density, up to a constant
    accuracy: float = 1.0

    @property
    def is_even(self) -> bool:
        """Whether the first density is uniform on the space's domain."""
        return self.prior is None and self.space._domain is self.space

    def log_prior(self, actions: Array) -> Array:
        """The log of the prior."""
        if self.prior is None or not len(actions):
            return np.zeros(len(actions))
        values = self.prior(actions)
        if not (valid := (values >= 0) & (values < np.inf)).all():
            at = valid.argmin()
            raise ValueError(
                f"The prior must be a finite density, never negative, but is "
                f"{values[at]} at {actions[at]}."
            )
        with np.errstate(divide="ignore"):
            return np.log(values)

    def log_measure(self, points: Array) -> Array:
        """The log of the prior, as a density on the space's domain."""
        if self.is_even or not len(points):
            return np.zeros(len(points))
        return self.log_prior(self.space._embed(points)) + self.space._log_stretch(
            points
        )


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
        """Learn from the first rounds of `loss`; the trace says how many."""

    @abstractmethod
    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws that depend only on the seed, the round and the number of the call.

        The density that comes back is the same, but may remember more.
        """

    def hints(self) -> Array | None:
        """Points of the space's domain from which to search for the best action."""
        return None

    @abstractmethod
    def mean(self) -> Array:
        """The mean action."""

    @abstractmethod
    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
