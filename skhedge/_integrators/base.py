"""The interface of a density."""

from abc import abstractmethod
from typing import NamedTuple, Self

import numpy as np

from skhedge._integrators import sticky
from skhedge._numerics.arrays import Array
from skhedge._numerics.functions import UserFunction
from skhedge._rates.kernels import Rate, rate
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace


class Setting(NamedTuple):
    """What stays the same in every round."""

    space: ContinuumSpace
    rate: Rate
    seed: int
    prior: UserFunction | None = None  # a density, up to a constant
    accuracy: float = 1.0

    @property
    def is_even(self) -> bool:
        """Whether the first density is uniform on the space's domain."""
        return self.prior is None and self.space.parameter_space is self.space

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
        return self.log_prior(self.space.to_actions(points)) + self.space.log_stretch(
            points
        )


class Density(Strategy):
    """The distribution of the coming round's action, a function of η and `total`."""

    held: Array | None = None  # the sticky action, of shape (1, n_dims)
    stride = 1  # how many rounds it is tried for at a time
    longest_stride = 256  # 1 if a trace has no `log_masses`

    def __init__(self, setting: Setting, total: CumulativeLoss, scale: float) -> None:
        self.setting, self.total, self.scale = setting, total, scale
        self.space = setting.space

    @property
    def eta(self) -> float:
        """The learning rate."""
        return rate(self.setting.rate.numerators(self.total.n_rounds, 1)[0], self.scale)

    @abstractmethod
    def advance(self, loss: Loss, wanted: Wanted) -> tuple["Density", Trace]:
        """Learn from the first rounds of `loss`; the trace says how many."""

    def suited_to(self, loss: Loss) -> Self:
        """On a mixable loss, the default rate starts at the largest safe one."""
        if not (loss.mixability and self.setting.rate.is_default):
            return self
        return self.replace(
            scale=self.setting.rate.numerators(0, 1)[0] / loss.mixability
        )

    def advance_held(self, loss: Loss, wanted: Wanted) -> tuple["Density", Trace]:
        """As `advance`, with actions that change as rarely as they can."""
        return sticky.advance_held(self, loss, wanted)

    def draw_held(self, n_draws: int) -> tuple[Self, Array]:
        """The action that `advance_held` plays next, again and again."""
        new, held = self.draw(1, 0) if self.held is None else (self, self.held)
        return new.replace(held=held), held.repeat(n_draws, axis=0)

    def record(self) -> Record:
        """What is saved."""
        prior = self.setting.prior
        return {
            "losses": self.total.record(),
            "scale": self.scale,
            "functions": self.setting.rate.snapshots
            | ({"prior": prior.snapshot} if prior else {}),
            "sticky_action": self.held,
            "sticky_block": self.stride,
        }

    def restored(self, record: Record) -> Self:
        """The density in `record`."""
        return self.replace(
            total=self.total.restored(record["losses"]),
            scale=record["scale"],
            held=record["sticky_action"],
            stride=record["sticky_block"],
        )

    def totals_at(self, points: Array) -> Array:
        """L at points that can be drawn."""
        return self.total.on_actions(points)

    @abstractmethod
    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
