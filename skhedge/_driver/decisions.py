"""How a strategy becomes an action: the values of the parameter `decision`."""

from typing import Literal

import numpy as np

from skhedge._driver.stand_in import StandIn, held_within
from skhedge._integrators.sticky import StickyStrategy
from skhedge._numerics.arrays import Array, summed
from skhedge._strategy import Strategy, Trace, Wanted, Within
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

Decision = Literal["sample", "mean", "sticky"]


class Sampled:
    """A fresh draw at each call."""

    def act(self, strategy: Strategy, n: int, call: int) -> tuple[Strategy, Array]:
        """The actions of one call of `sample`."""
        return strategy.draw(n, call)

    def act_within(
        self,
        strategy: Strategy,
        last: StandIn | None,
        within: Within,
        n: int,
        call: int,
    ) -> tuple[Strategy, StandIn | None, Array]:
        """As `act`, in a round with a narrower space; also the stand-in to keep."""
        strategy, actions = strategy.draw_within(within, n, call)
        return strategy, None, actions

    def advance(
        self, strategy: Strategy, loss: Loss, wanted: Wanted
    ) -> tuple[Strategy, Trace, float]:
        """As `Strategy.advance`, and by how much the actions beat the expected loss."""
        strategy, trace = strategy.advance(loss, wanted)
        return strategy, trace, 0.0


class Averaged(Sampled):
    """The mean."""

    def act(self, strategy: Strategy, n: int, call: int) -> tuple[Strategy, Array]:
        """The actions of one call of `sample`."""
        return strategy, _within_bounds(strategy, strategy.mean())[None].repeat(n, 0)

    def act_within(
        self,
        strategy: Strategy,
        last: StandIn | None,
        within: Within,
        n: int,
        call: int,
    ) -> tuple[Strategy, StandIn | None, Array]:
        """As `act`, in a round with a narrower space; also the stand-in to keep."""
        action = within.projected(self.act(strategy, 1, call)[1])
        return strategy, None, action.repeat(n, axis=0)

    def advance(
        self, strategy: Strategy, loss: Loss, wanted: Wanted
    ) -> tuple[Strategy, Trace, float]:
        """As `Strategy.advance`, and by how much the actions beat the expected loss."""
        strategy, trace = strategy.advance(loss, Wanted(means=True))
        trace = trace.whole(wanted)
        if trace.n_rounds < loss.n_rounds:
            loss = loss.take(slice(trace.n_rounds))
        own = loss.values_played(trace.means)
        played = trace._replace(losses=own)
        if wanted.actions or wanted.n_runs:
            played = played._replace(
                actions=_within_bounds(strategy, trace.means),
                runs=own[:, None].repeat(wanted.n_runs, axis=1),
            )
        return strategy, played, summed(trace.losses - own)


def _within_bounds(strategy: Strategy, means: Array) -> Array:
    """Rounding may take a mean just past a bound."""
    bounds = strategy.space.bounds
    return np.minimum(np.maximum(means, bounds[0]), bounds[1])


class Sticky(Sampled):
    """One draw that is kept for as long as the distributions allow."""

    def act(self, strategy: Strategy, n: int, call: int) -> tuple[Strategy, Array]:
        """The actions of one call of `sample`."""
        return strategy.draw_held(n)

    def act_within(
        self,
        strategy: Strategy,
        last: StandIn | None,
        within: Within,
        n: int,
        call: int,
    ) -> tuple[Strategy, StandIn | None, Array]:
        """As `act`, in a round with a narrower space; also the stand-in to keep."""
        if isinstance(strategy, StickyStrategy):
            strategy, stand_in, action = held_within(strategy, within, last)
            return strategy, stand_in, action.repeat(n, axis=0)
        strategy, actions = strategy.draw_held_within(within, n)
        return strategy, None, actions

    def advance(
        self, strategy: Strategy, loss: Loss, wanted: Wanted
    ) -> tuple[Strategy, Trace, float]:
        """As `Strategy.advance`, and by how much the actions beat the expected loss."""
        if wanted.n_runs:
            raise ValueError(
                'n_runs simulates fresh draws in each round: use decision="sample", '
                "which has the same expected regret."
            )
        return *strategy.advance_held(loss, wanted), 0.0


DECISIONS = {"sample": Sampled(), "mean": Averaged(), "sticky": Sticky()}


def checked_decision(name: str, space: ContinuumSpace) -> str:
    """`name`, once it is known to suit the space."""
    if not (isinstance(name, str) and name in DECISIONS):
        raise ValueError(f"decision must be one of {list(DECISIONS)}, got {name!r}.")
    if name == "mean" and not space.is_convex:
        raise ValueError(
            'decision="mean" needs a convex space, or the mean may lie outside it. '
            'Use decision="sticky" or "sample".'
        )
    return name
