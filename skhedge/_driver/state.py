"""What a learner knows, and the record of a run that its bound is taken from."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.decisions import DECISIONS
from skhedge._integrators.sampled import NodeDensity
from skhedge._numerics.arrays import Array, Value, check_action, summed
from skhedge._rates.kernels import GAP
from skhedge._regret import Optimum, minimize
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge._tables import Labels
from skhedge.bounds import loss_constants
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_NOTHING = Wanted()


class State(Value):
    """All that a learner knows. A call builds a new state and swaps it in last.

    So a call that raises, or is interrupted, changes nothing.
    """

    fitted = False
    labels: Labels | None = None  # of the tables seen
    loss = offsets = 0.0  # the cumulative loss is their sum
    saved = 0.0  # by how much decisions have beaten the strategy's expected loss
    n_calls = 0  # of `sample` in this round
    optimum: Optimum | None = None  # kept once it has been asked for
    likeliest: Array | None = None  # likewise

    def __init__(
        self, parameters: tuple[Any, ...], strategy: Strategy, decision: str, seed: int
    ) -> None:
        self.parameters, self.strategy, self.decision = parameters, strategy, decision
        self.space, self.seed = strategy.space, seed

    def record(self) -> Record:
        """What is saved."""
        return {
            "space": self.space,
            "seed": self.seed,
            "is_fitted": self.fitted,
            "labels": self.labels and self.labels.record(),
            "loss": self.loss,
            "offsets": self.offsets,
            "gain_of_mean": self.saved,
            "n_calls": self.n_calls,
            "rule": self.strategy.record(),
        }

    def restored(self, record: Record) -> Self:
        """The state in `record`, given that this is the same learner's first one."""
        return self.replace(
            fitted=record["is_fitted"],
            labels=record["labels"] and Labels.restored(record["labels"]),
            loss=record["loss"],
            offsets=record["offsets"],
            saved=record["gain_of_mean"],
            n_calls=record["n_calls"],
            strategy=self.strategy.restored(record["rule"]),
        )

    def decide(self, n_samples: int, call: int) -> tuple[Self, Array]:
        """The actions of one call of `sample`, and the state after it."""
        strategy, actions = DECISIONS[self.decision].act(self.strategy, n_samples, call)
        return self.replace(strategy=strategy, n_calls=call + 1), actions

    def run(
        self, losses: list[Loss], wanted: Wanted
    ) -> Iterator[tuple[Self, Loss, Trace]]:
        """Yield, block by block, the new state, the rounds played and their trace."""
        state, decision = self, DECISIONS[self.decision]
        if losses and not self.strategy.n_rounds:
            state = self.replace(strategy=self.strategy.suited_to(losses[0]))
        for rest in losses:
            left = rest.n_rounds
            while left:
                strategy, trace, saved = decision.advance(state.strategy, rest, wanted)
                loss, left = rest, left - (n := len(trace.losses))
                if left:
                    loss, rest = rest.take(slice(n)), rest.take(slice(n, None))
                state = state.replace(
                    strategy=strategy,
                    loss=state.loss + summed(trace.losses),
                    offsets=state.offsets + summed(loss.offsets),
                    saved=state.saved + saved,
                    n_calls=0,
                    optimum=None,
                    likeliest=None,
                )
                yield state, loss, trace

    def after(self, losses: list[Loss]) -> Self:
        """The state after `losses`."""
        state = self
        for state, _, _ in self.run(losses, _NOTHING):  # noqa: B007
            pass
        return state

    def played(self, losses: list[Loss], wanted: Wanted) -> tuple[Self, Trace]:
        """The state after `losses`, and their whole trace."""
        state, traces = self, []
        for state, _, trace in self.run(losses, wanted):  # noqa: B007
            traces.append(trace)
        return state, Trace.joined(traces)

    def best(self) -> Optimum:
        """The best fixed action; its value is minus the strategy's regret."""
        if self.optimum is None:
            total, hints = self.strategy.total, self.strategy.hints()
            surveyed = self.strategy.surveys and total.discount == 1
            self.optimum = minimize(
                self.space,
                total.undiscounted(),
                hints,
                surveyed=surveyed and not total.analytic,
            )
        return self.optimum

    def mode(self) -> Array:
        """The likeliest action."""
        if self.likeliest is None:
            self.likeliest = self.strategy.mode()
        return self.likeliest

    def n_seen(self) -> int:
        """The number of rounds to average over."""
        if not self.strategy.n_rounds:
            raise ValueError("There is no average regret over zero rounds.")
        return self.strategy.n_rounds

    def regret(self, against: ArrayLike | None = None) -> float:
        """The regret of the decisions, against the best action or a given one."""
        if self.loss == np.inf:
            return np.inf
        if against is None:
            return float(0.0 - self.best().value - self.saved)
        action = check_action(against, self.space.n_dims)
        value = self.strategy.total.undiscounted().on_actions(action[None])[0]
        return float(0.0 - value - self.saved)


class Run(NamedTuple):
    """A learner's way through a stream."""

    last: Any  # the strategy at the end
    losses: list[Loss]
    rates: Array
    norms: Array  # of the gradients, where those were used
    against: Array | None  # the action that regret is taken against, if given
    decision: str

    @property
    def space(self) -> ContinuumSpace:
        """The actions."""
        return self.last.space

    @property
    def is_convex(self) -> bool:
        """Whether the space and every loss are known to be convex."""
        return self.space.is_convex and all(loss.all_convex for loss in self.losses)

    @property
    def is_numerical(self) -> bool:
        """Whether it rests on nodes, or on gradients of the user's functions."""
        return isinstance(self.last, NodeDensity) or (
            len(self.norms) > 0 and not all(loss.is_analytic for loss in self.losses)
        )

    def constants(self) -> Array:
        """The range and the Lipschitz constant of each round."""
        return np.hstack([loss_constants(loss, self.space) for loss in self.losses])

    def gaps(self, complexity: float) -> Array | None:
        """The mixability gaps, if the rate is `complexity` over their sum."""
        if self.last.setting.rate.rule != GAP:
            return None
        return np.maximum(np.diff(complexity / np.append(self.rates, self.last.eta)), 0)

    def exp_concavity(self) -> float:
        """An a for which every exp(-a loss) is concave."""
        return min(loss.exp_concavity_on(self.space).min() for loss in self.losses)
