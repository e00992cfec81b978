"""What a learner holds for the coming round: a density, a point, a mixture."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from skhedge._numerics.arrays import Array, Value
from skhedge._regret import minimize
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace


class Wanted(NamedTuple):
    """What to record of each round, beyond its expected loss and rate."""

    means: bool = False
    actions: bool = False
    n_runs: int = 0
    log_masses: bool = False
    values: bool = False

    @property
    def needs_weights(self) -> bool:
        """Whether it takes the distribution of each round."""
        return self.means or self.actions or self.n_runs > 0


NOTHING = Wanted()


class Trace(NamedTuple):
    """A record of consecutive rounds. Losses are without their offsets."""

    losses: Array  # expected, (n_rounds,)
    rates: Array  # (n_rounds,)
    means: Array  # (n_rounds, n_dims), if wanted
    actions: Array  # each round's first draw, (n_rounds, n_dims), if wanted
    runs: Array  # the losses of independent draws, (n_rounds, n_runs)
    norms: Array = np.empty(0)  # of the gradients, where those are used
    log_masses: Array = np.empty(0)  # log ∫ exp(-η L), if wanted and known
    values: Array = np.empty(0)  # of the losses on `Density.shared_nodes`, if wanted

    def whole(self, wanted: Wanted) -> Trace:
        """Itself. What a point reports works out its fields only here."""
        return self

    @staticmethod
    def charged(loss: Loss, blocks: list[Trace]) -> Array:
        """The learner's loss in each round of `blocks`."""
        return np.concatenate([block.losses for block in blocks])

    @property
    def n_rounds(self) -> int:
        """The number of rounds."""
        return len(self.losses)

    @classmethod
    def joined(cls, traces: list[Trace]) -> Trace:
        """The traces, one after the other, in new arrays."""
        parts = ([part for part in parts if len(part)] for parts in zip(_NONE, *traces))
        return cls(*(np.concatenate(some or [np.empty(0)]) for some in parts))


_NONE = Trace(*[np.empty(0)] * 5)


class Within:
    """A set that narrows the space for one round."""

    def __init__(self, space: ContinuumSpace, region: ContinuumSpace) -> None:
        if not isinstance(region, ContinuumSpace):
            raise TypeError(
                f"within must be a ContinuumSpace, such as a Box, got {region!r}."
            )
        if region.n_dims != space.n_dims:
            raise ValueError(
                f"within has {region.n_dims} coordinates, but the actions have "
                f"{space.n_dims}."
            )
        self.space, self.region = space, region

    @cached_property
    def subset(self) -> ContinuumSpace:
        """The actions that are left. There must be some."""
        return self.space & self.region

    def contains(self, actions: Array) -> Array:
        """Which actions are left."""
        return self.region.contains_unchecked(actions)

    def projected(self, actions: Array) -> Array:
        """For each action, the nearest that is left."""
        actions, outside = actions.copy(), ~self.contains(actions)
        if outside.any():
            actions[outside] = self.subset.project(actions[outside])
        return actions


def each_within(
    space: ContinuumSpace, within: Any, n_rounds: int
) -> list[Within | None]:
    """The parameter `within`, which is for all rounds or a list, round by round."""
    if within is None or not isinstance(within, Iterable):
        return [None if within is None else Within(space, within)] * n_rounds
    subsets = [None if one is None else Within(space, one) for one in within]
    if len(subsets) != n_rounds:
        raise ValueError(
            f"within holds {len(subsets)} sets, but there are {n_rounds} rounds."
        )
    return subsets


class Strategy(Value, ABC):
    """A way to act in the coming round. Learning makes a new one."""

    space: ContinuumSpace
    total: CumulativeLoss  # if the rule needs it; with the expected losses as baselines
    surveys = False  # whether `hints` come from a search of the whole space
    is_deterministic = False  # whether all draws of a round are the same

    @property
    def n_rounds(self) -> int:
        """The number of rounds learnt."""
        return self.total.n_rounds

    @property
    def keeps_plain_sum(self) -> bool:
        """Whether `total` is the undiscounted sum of all rounds, which regret needs."""
        return False

    def settled(self) -> Self:
        """The same strategy with no work put off, as it is to be saved."""
        return self

    @property
    @abstractmethod
    def eta(self) -> float:
        """The learning rate."""

    @abstractmethod
    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Strategy, Any]:
        """Learn from the first rounds of `loss`; the trace says how many."""

    def suited_to(self, loss: Loss) -> Strategy:
        """The first strategy, with defaults that follow from the kind of loss."""
        return self

    def advance_held(self, loss: Loss, wanted: Wanted) -> tuple[Strategy, Any]:
        """As `advance`, with actions that change as rarely as they can."""
        return self.advance(loss, wanted)

    def draw_held(self, n_draws: int) -> tuple[Self, Array]:
        """The action that `advance_held` plays next, again and again."""
        return self.draw(n_draws, 0)

    @abstractmethod
    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws that depend only on the seed, the round and the number of the call.

        The strategy that comes back is the same, but may remember more.
        """

    def draw_within(
        self, within: Within, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """As `draw`, for a round in which the space is narrowed."""
        new, actions = self.draw(n_draws, call)
        return new, within.projected(actions)

    def draw_held_within(self, within: Within, n_draws: int) -> tuple[Self, Array]:
        """As `draw_held`, for a round in which the space is narrowed."""
        new, actions = self.draw_held(n_draws)
        return new, within.projected(actions)

    @abstractmethod
    def mean(self) -> Array:
        """The mean action."""

    @abstractmethod
    def record(self) -> Record:
        """What is saved. Under "functions", snapshots of parameters by their names."""

    @abstractmethod
    def restored(self, record: Record) -> Strategy:
        """The strategy in `record`, given that this is the same learner's first one."""

    def mode(self) -> Array:
        """The likeliest action."""
        return minimize(self.space, self.total, self.hints(), prove=False).point

    def hints(self) -> Array | None:
        """Points of the space's domain from which to search for the best action."""
        return None
