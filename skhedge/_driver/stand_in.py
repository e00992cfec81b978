"""Keep an action in place of a sticky one that a subset rules out.

Let it have the density p, and let the next round ask for q; both are conditioned on
their subsets. Take a fresh draw x from q, and swap it with the old action s by the rule
of Metropolis, with the chance min(1, p(x) q(s) / (p(s) q(x))). The swap leaves the law
of the pair as it is, so what ends up in the place of x has the density q. Neither
density needs its normalising constant, and the action changes at most twice as often as
under their maximal coupling.
"""

from typing import NamedTuple, Self, cast

import numpy as np

from skhedge._integrators.finite import FiniteDensity
from skhedge._integrators.sticky import StickyStrategy
from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge._strategy import Strategy, Within
from skhedge.spaces import ContinuumSpace

_SWAP_STREAM = 6  # sets these random numbers apart from others of the round


class StandIn(NamedTuple):
    """An action of shape (1, n_dims), drawn from `strategy` within `region`."""

    action: Array
    strategy: StickyStrategy
    region: ContinuumSpace

    def gives_way_to(self, fresh: StandIn) -> bool:
        """Whether an action for a later round, or another region, takes its place."""
        if not fresh.region.contains_unchecked(self.action)[0]:
            return True
        actions = np.vstack([self.action, fresh.action])
        now = fresh.strategy
        before = self._log_density(actions)
        after = fresh._log_density(actions)
        if (after == -np.inf).all():  # there is no density to go by
            return bool(np.any(self.strategy.held != now.held))
        rng = np.random.default_rng([now.seed, now.n_rounds, _SWAP_STREAM])
        with np.errstate(invalid="ignore"):
            rises = after - before
            return not rises[1] - rises[0] <= rng.standard_exponential()

    def _log_density(self, actions: Array) -> Array:
        """That of the strategy within the region, up to a constant."""
        inside = self.region.contains_unchecked(actions)
        if isinstance(self.strategy, FiniteDensity):  # a projection is off the cover
            points = self.strategy.points
            inside = inside & [(points == s).all(axis=1).any() for s in actions]
        logs = np.full(len(actions), -np.inf)
        if inside.any():
            logs[inside] = self.strategy.log_density(actions[inside])
        return logs

    def settled(self) -> Self:
        """The same, as it is to be saved."""
        return self._replace(strategy=self.strategy.settled())

    def record(self) -> Record:
        """What is saved."""
        rule = self.strategy.record()
        return {"action": self.action, "rule": rule, "within": self.region}

    @classmethod
    def restored(cls, record: Record, first: Strategy) -> Self:
        """The stand-in in `record`, given the same learner's first strategy."""
        strategy = cast(StickyStrategy, first.restored(record["rule"]))
        return cls(record["action"], strategy, record["within"])


def held_within(
    strategy: StickyStrategy, within: Within, last: StandIn | None
) -> tuple[StickyStrategy, StandIn | None, Array]:
    """The sticky action or else a stand-in, after what is to be kept for next time."""
    strategy, held = strategy.draw_held(1)
    if within.contains(held)[0]:
        return strategy, last, held
    fresh = StandIn(strategy.draw_within(within, 1, 0)[1], strategy, within.region)
    if last and not last.gives_way_to(fresh):
        fresh = fresh._replace(action=last.action)
    return strategy, fresh, fresh.action
