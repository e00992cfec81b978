"""``discount="auto"``: the same rule under several discounts, mixed by Hedge."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from skhedge._driver.mixture import Mixture, hedge_over
from skhedge._driver.state import State
from skhedge._integrators import Density
from skhedge._integrators.base import SharedNodes
from skhedge._integrators.memories import Memories
from skhedge._numerics.arrays import Array
from skhedge._rates.schedule import RateSchedule
from skhedge._saving import Record
from skhedge._strategy import Strategy, Wanted, Within
from skhedge.losses import Loss

# Memories of all rounds, and of about 200, 30, 10, 4, 2 and 1. On real series, one that
# is off by half such a step costs up to 10%.
DISCOUNTS = 1.0, 0.995, 0.97, 0.9, 0.75, 0.5, 0.1
# The memories are judged on about 500 rounds. With 50, luck costs 1% on steady streams.
_MIXING_DISCOUNT = 0.998
_MIXING_COMPLEXITY = 4.0  # AdaHedge's constant; 2 was tried too
_BLOCK = 2**15  # values at a time, so that all memories' weights stay in the cache
_DEFAULT_RATE: Any = SimpleNamespace(
    theta="auto", alpha="auto", rate=None, discount=_MIXING_DISCOUNT
)


def mixed_discounts(
    first_strategy: Callable[[float, int], Strategy], decision: str, seed: int
) -> Discounts:
    """The mixture of ``first_strategy(discount, seed)`` over `DISCOUNTS`."""

    def member(k: int) -> State:
        own_seed = seed + k + 1
        return State((), first_strategy(DISCOUNTS[k], own_seed), decision, 0, False)

    rate = RateSchedule.for_hedge(_DEFAULT_RATE, _MIXING_COMPLEXITY)
    hedge = hedge_over(len(DISCOUNTS), rate, _MIXING_DISCOUNT, seed)
    first = member(0)
    can_share = isinstance(first.strategy, Density) and first.strategy.can_share_nodes
    if can_share and decision != "sticky":
        return SharedDiscounts(first.replace(decision="sample"), hedge, seed)
    others = map(member, range(1, len(DISCOUNTS)))
    return Discounts(first.space, [first, *others], hedge, seed)


class Discounts(Mixture):
    """A member for each of `DISCOUNTS`."""

    @property
    def discount(self) -> float:
        """That of the member with the most weight."""
        return DISCOUNTS[self.weights.argmax()]

    @property
    def eta(self) -> float:
        """The rate of that member."""
        return self.members[self.weights.argmax()].eta

    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
        return logsumexp(self._log_densities(points), 0, self.weights[:, None])

    def _log_densities(self, points: Array) -> Array:
        return np.array([member.log_density(points) for member in self.members])

    def rescaled(self, scaling: Any) -> Self:
        """As `ScaledPoint.rescaled`, for each member."""
        pairs = zip(self.states, self.members)
        return self.replace(
            states=[state.replace(strategy=m.rescaled(scaling)) for state, m in pairs]
        )

    def record(self) -> Record:
        """What is saved. Members agree on the entries that start a learner."""
        members = [state.record() for state in self.states]
        first = members[0]["rule"]
        shared = {name: first[name] for name in ("functions", "units") if name in first}
        return shared | {"weights": self.hedge.record(), "members": members}

    def restored(self, record: Record) -> Self:
        """The mixture in `record`."""
        return self.replace(
            hedge=self.hedge.restored(record["weights"]),
            states=list(map(State.restored, self.states, record["members"])),
        )


class SharedDiscounts(Discounts):
    """The density without a discount, and shorter `memories` on its nodes.

    So one evaluation of a loss serves all. While the density has no nodes that cover
    the space, as on the built-in losses, the others have a cover of their own.
    """

    def __init__(self, first: State, hedge: Strategy, seed: int) -> None:
        super().__init__(first.space, [first], hedge, seed)
        density = self._density
        nodes = density.shared_nodes() or SharedNodes.of_cover(density.setting)
        self.memories = Memories(density.setting, np.array(DISCOUNTS[1:]), nodes)

    @property
    def _density(self) -> Any:
        return self.states[0].strategy

    @property
    def members(self) -> list[Any]:
        """The members' strategies."""
        return [self._density, *map(self.memories.density, range(len(DISCOUNTS) - 1))]

    def suited_to(self, loss: Loss) -> Self:
        """On a mixable loss, the rates start at the largest safe one."""
        if not loss.mixability:
            return self
        first = self.states[0].replace(strategy=self._density.suited_to(loss))
        memories = self.memories.starting_at(loss.mixability)
        return self.replace(states=[first], memories=memories)

    def _members_after(
        self, loss: Loss, wanted: Wanted
    ) -> tuple[Self, Array, list[tuple[Array, Array, Array]]]:
        before, nodes = self.memories, self.memories.nodes
        if loss.n_rounds > 1:
            loss = loss.take(slice(1 + _BLOCK // (len(nodes.points) + wanted.n_runs)))
        density, trace = self._density.advance(loss, Wanted(*wanted[:3], values=True))
        values = trace.values
        if not (len(values) and nodes.key is self._density.nodes_key):
            played = loss.take(slice(trace.n_rounds))
            values = np.ascontiguousarray(played.values_at(nodes.points))
        memories, losses, past = before.after(values, wanted)
        if density.nodes_key is not nodes.key and (moved := density.shared_nodes()):
            memories = memories.moved_to(moved)  # even if all the old were ruled out
            losses = np.where(losses < np.inf, losses, trace.losses[:, None])
        first = self.states[0].replace(strategy=density)
        losses = np.concatenate([trace.losses[:, None], losses], axis=1)
        own = trace.means, trace.actions, trace.runs
        new = self.replace(states=[first], memories=memories)
        return new, losses, [own, *before.decisions(values, past, wanted)]

    def _decide(
        self, k: int, n_draws: int, call: int, within: Within | None
    ) -> tuple[Self, Array]:
        if k == 0:
            return super()._decide(k, n_draws, call, within)
        density = self.memories.density(k - 1)
        if within is None:
            return self, density.draw(n_draws, call)[1]
        return self, density.draw_within(within, n_draws, call)[1]

    def _log_densities(self, points: Array) -> Array:
        first = self._density.log_density(points)
        return np.vstack([first, self.memories.log_densities(points)])

    def hints(self) -> Array | None:
        """Those of the density without a discount."""
        return self._density.hints()

    def record(self) -> Record:
        """What is saved."""
        return super().record() | {"memories": self.memories.record()}

    def restored(self, record: Record) -> Self:
        """The mixture in `record`."""
        new = super().restored(record)
        new.memories = self.memories.restored(record["memories"])
        nodes = new._density.shared_nodes()
        if nodes and np.array_equal(nodes.points, new.memories.nodes.points):
            new.memories.nodes = nodes
        return new
