"""What a learner knows, and the record of a run that its bound is taken from."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.decisions import DECISIONS
from skhedge._driver.rows import RowReader
from skhedge._driver.stand_in import StandIn
from skhedge._integrators.sampled import NodeDensity
from skhedge._numerics.arrays import Array, Value, check_action
from skhedge._rates.kernels import GAP
from skhedge._regret import Optimum, minimize
from skhedge._regret.record import RegretRecord, Sums
from skhedge._saving import Record
from skhedge._strategy import NOTHING, Strategy, Trace, Wanted, Within, each_within
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import Labels
from skhedge.bounds import loss_constants
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

# Where the best action's loss is under this share of the learner's, it is sought again.
_DWARFED = 1e-6


class UnknownRegretError(ValueError, AttributeError):
    """Regret was asked for, but the rounds that it needs were not kept or not seen."""


class State(Value):
    """All that a learner knows. A call builds a new state and swaps it in last.

    So a call that raises, or is interrupted, changes nothing.
    """

    fitted = False
    labels: Labels | None = None  # of the tables seen
    n_calls = 0  # of `sample` in this round
    rows: RowReader | None = None  # for more rows of those tables
    stand_in: StandIn | None = None  # the last, for a sticky action that was ruled out

    def __init__(
        self,
        parameters: tuple[Any, ...],
        strategy: Strategy,
        decision: str,
        seed: int,
        tracks_regret: bool,
    ) -> None:
        self.parameters, self.strategy, self.decision = parameters, strategy, decision
        self.space, self.seed, self.tracks_regret = strategy.space, seed, tracks_regret
        needs_sum = tracks_regret and not strategy.keeps_plain_sum
        total = CumulativeLoss.on(self.space) if needs_sum else None
        self.regret_record = RegretRecord(Sums(total))

    def decide(
        self, n_samples: int, call: int, within: Within | None = None
    ) -> tuple[Self, Array]:
        """The actions of one call of `sample`, and the state after it."""
        decision = DECISIONS[self.decision]
        if within is not None:
            strategy, stand_in, actions = decision.act_within(
                self.strategy, self.stand_in, within, n_samples, call
            )
            new = self.replace(strategy=strategy, stand_in=stand_in, n_calls=call + 1)
            return new, actions
        if self.strategy.is_deterministic:  # then all kinds of decision are the same
            return self, self.strategy.draw(n_samples, call)[1]
        strategy, actions = decision.act(self.strategy, n_samples, call)
        return self.replace(strategy=strategy, n_calls=call + 1), actions

    def step(self, loss: Loss, wanted: Wanted) -> tuple[Self, Loss, Any, Loss | None]:
        """Play the first rounds of `loss`, as many as the rule takes in one block.

        Gives the new state, those rounds, their trace, and the other rounds if any.
        """
        strategy, rest = self.strategy, None
        if not (n_seen := strategy.n_rounds):
            strategy = strategy.suited_to(loss)
        if not loss.is_analytic:
            times = np.arange(n_seen + 1, n_seen + 1 + loss.n_rounds)
            loss = loss.with_fingerprints(self.space.probe_points, times)
        strategy, trace, gain = DECISIONS[self.decision].advance(strategy, loss, wanted)
        if (n := trace.n_rounds) < loss.n_rounds:
            loss, rest = loss.take(slice(n)), loss.take(slice(n, None))
        record = self.regret_record.add(loss, n, trace)
        if gain and strategy.keeps_plain_sum:
            record = record.with_gain(gain)
        state = self.replace(strategy=strategy, regret_record=record, n_calls=0)
        return state, loss, trace, rest

    def after(self, losses: list[Loss]) -> Self:
        """The state after `losses`."""
        state = self
        rest: Loss | None
        for rest in losses:
            while rest is not None and rest.n_rounds:
                state, _, _, rest = state.step(rest, NOTHING)
        return state

    def run(
        self, losses: list[Loss], wanted: Wanted
    ) -> Iterator[tuple[Self, Loss, Trace]]:
        """Yield, block by block, the new state, the rounds played and their trace."""
        state = self
        rest: Loss | None
        for rest in losses:
            while rest is not None and rest.n_rounds:
                state, loss, trace, rest = state.step(rest, wanted)
                yield state, loss, trace.whole(wanted)

    def played(self, losses: list[Loss], wanted: Wanted) -> tuple[Self, Trace]:
        """The state after `losses`, and their whole trace."""
        state, traces = self, []
        for state, _, trace in self.run(losses, wanted):  # noqa: B007
            traces.append(trace)
        return state, Trace.joined(traces)

    def played_within(self, losses: list[Loss], within: Any) -> tuple[Self, Array]:
        """The state after `losses`, and actions in one set, or in one a round."""
        rounds = [
            loss.take(slice(t, t + 1)) for loss in losses for t in range(loss.n_rounds)
        ]
        subsets = each_within(self.space, within, len(rounds))
        state, actions = self, []
        for loss, subset in zip(rounds, subsets):
            state, action = state.decide(1, 0, subset)
            state = state.after([loss])
            actions.append(action)
        return state, np.concatenate(actions)

    @property
    def sums(self) -> Sums:
        """The learner's own cumulative loss, in its parts."""
        return self.regret_record.sums

    def plain_sum(self) -> CumulativeLoss:
        """The undiscounted sum of the losses, each less the learner's."""
        if not self.tracks_regret:
            raise UnknownRegretError(
                "Regret and the best action need every round, but this learner has "
                "track_regret=False."
            )
        total = self.sums.total or self.strategy.total
        if total.n_rounds < self.strategy.n_rounds:
            raise UnknownRegretError(
                "Regret needs the loss of every action, but only the played values "
                "were seen. To measure it, run the learner on loss functions."
            )
        return total

    def _remembered(self, name: str, work_out: Callable[[], Any]) -> Any:
        record = self.regret_record  # there is a new one after each round
        if name not in (results := record.results or {}):
            record.results = results = results | {name: work_out()}
        return results[name]

    def best(self) -> Optimum:
        """The best fixed action; its value is minus the strategy's regret."""
        return self._remembered("best", self._search)

    def _search(self) -> Optimum:
        total = self.plain_sum()
        strategy = self.strategy
        surveyed = strategy.surveys and strategy.keeps_plain_sum and not total.analytic
        best = minimize(self.space, total, strategy.hints(), surveyed=surveyed)
        baselines = total.sum_of_baselines
        if total.analytic or abs(best.value + baselines) >= _DWARFED * abs(baselines):
            return best
        # The learner has paid a huge penalty, beside which good actions look alike.
        hints = self.space.to_parameters(best.point[None])
        own = minimize(self.space, total.without_baselines(), hints)
        return own._replace(value=own.value - baselines)

    def mode(self) -> Array:
        """The likeliest action."""
        return self._remembered("mode", self.strategy.mode)

    def n_seen(self) -> int:
        """The number of rounds to average over."""
        if not self.strategy.n_rounds:
            raise ValueError("There is no average regret over zero rounds.")
        return self.strategy.n_rounds

    def regret(self, against: ArrayLike | None = None) -> float:
        """The regret of the decisions, against the best action or a given one."""
        total = self.plain_sum()
        if self.sums.loss == np.inf:
            return np.inf
        if against is None:
            value = self.best().value
        else:
            value = total.on_actions(check_action(against, self.space.n_dims)[None])[0]
        return float(0.0 - value - self.sums.gain)

    def settled(self) -> Self:
        """The same state with no work put off, so that a saved copy goes on alike."""
        record = self.regret_record.settled()
        record.results = self.regret_record.results
        return self.replace(
            strategy=self.strategy.settled(),
            regret_record=record,
            stand_in=self.stand_in and self.stand_in.settled(),
        )

    def record(self) -> Record:
        """What is saved."""
        return {
            "space": self.space,
            "seed": self.seed,
            "is_fitted": self.fitted,
            "labels": self.labels and self.labels.record(),
            "n_calls": self.n_calls,
            "regret": self.regret_record.record(),
            "rule": self.strategy.record(),
            "stand_in": self.stand_in and self.stand_in.record(),
        }

    def restored(self, record: Record) -> Self:
        """The state in `record`, given that this is the same learner's first one."""
        stand_in = record.get("stand_in")  # format 1 has none
        return self.replace(
            fitted=record["is_fitted"],
            labels=record["labels"] and Labels.restored(record["labels"]),
            n_calls=record["n_calls"],
            regret_record=self.regret_record.restored(record["regret"]),
            strategy=self.strategy.restored(record["rule"]),
            stand_in=stand_in and StandIn.restored(stand_in, self.strategy),
        )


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
        if (rate := self.last.setting.rate).rule != GAP or rate.user_rate:
            return None
        return np.maximum(np.diff(complexity / np.append(self.rates, self.last.eta)), 0)

    def exp_concavity(self) -> float:
        """An a for which every exp(-a loss) is concave."""
        return min(loss.exp_concavity_on(self.space).min() for loss in self.losses)
