"""The one way of mixing strategies: Hedge over them, by their losses."""

from typing import Any, Self

import numpy as np

from skhedge._driver.state import State
from skhedge._integrators import Setting
from skhedge._integrators.base import NOT_WANTED
from skhedge._integrators.draws import pick
from skhedge._integrators.finite import FiniteDensity
from skhedge._numerics.arrays import Array
from skhedge._rates.kernels import Rate
from skhedge._strategy import NOTHING, Strategy, Trace, Wanted, Within
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace, Simplex

_BLOCK = 2**16  # numbers that a member reports at a time


def hedge_over(n_members: int, rate: Rate, discount: float, seed: int) -> FiniteDensity:
    """Hedge on the vertices of a simplex, each of which stands for a member."""
    setting = Setting(Simplex(n_members), rate, seed)
    return FiniteDensity(setting, discount, np.eye(n_members))


class _Standings(Loss):
    """The loss of each member, which may be infinite, as a loss on the vertices."""

    is_quadratic = True

    def __init__(self, losses: Array) -> None:
        self._rows, self.is_one_round = (losses,), False

    def values_at(self, points: Array) -> Array:
        return self._rows[0].take(points.argmax(axis=1), axis=1)

    def taylor_rows(self, point: Array) -> Array:
        return np.zeros((self.n_rounds, 1 + len(point)))  # regret is never asked for


def _played(state: State, loss: Loss, wanted: Wanted) -> tuple[State, Trace]:
    """As `State.played`, without the copy that a single block does not need."""
    if loss.n_rounds > 1:
        return state.played([loss], wanted)
    state, _, trace, _ = state.step(loss, wanted)
    return state, trace.whole(wanted)


class Mixture(Strategy):
    """Follow a member that `hedge` draws. Each of the `states` is a member."""

    def __init__(
        self, space: ContinuumSpace, states: list[State], hedge: Strategy, seed: int
    ) -> None:
        self.space, self.states, self.hedge, self.seed = space, states, hedge, seed

    @property
    def n_rounds(self) -> int:
        """The number of rounds learnt."""
        return self.hedge.n_rounds

    @property
    def weights(self) -> Array:
        """The chance of each member."""
        return self.hedge.mean()

    @property
    def members(self) -> list[Any]:
        """The members' strategies."""
        return [state.strategy for state in self.states]

    @property
    def eta(self) -> float:
        """The rate of the weights on the members."""
        return self.hedge.eta

    def settled(self) -> Self:
        """The same mixture with no work put off."""
        states = [state.settled() for state in self.states]
        return self.replace(states=states, hedge=self.hedge.settled())

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Let every member play a block of rounds, and then weigh them."""
        return self._advance(loss, wanted, type(self.hedge).advance)

    def advance_held(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """As `advance`, and keep to one member for as long as the weights allow."""
        return self._advance(loss, wanted, type(self.hedge).advance_held)

    def _members_after(
        self, loss: Loss, wanted: Wanted
    ) -> tuple[Self, Array, list[tuple[Array, Array, Array]]]:
        """A copy whose members have played the first rounds of `loss`.

        Also their losses, of shape (n_rounds, n_members), and what is wanted of each
        one's means, actions and runs.
        """
        size = 1 + _BLOCK // (16 + self.space.n_dims + wanted.n_runs)
        loss = loss.take(slice(size)) if loss.n_rounds > size else loss
        states, traces = zip(*(_played(state, loss, wanted) for state in self.states))
        losses = np.array([trace.losses for trace in traces]).T
        decisions = [(trace.means, trace.actions, trace.runs) for trace in traces]
        return self.replace(states=list(states)), losses, decisions

    def _advance(self, loss: Loss, wanted: Wanted, weigh: Any) -> tuple[Self, Trace]:
        new, losses, decisions = self._members_after(loss, wanted)
        asked = NOTHING
        if wanted.needs_weights:
            asked = Wanted(wanted.means or wanted.n_runs > 0, wanted.actions)
        n_done, blocks = 0, []
        while n_done < len(losses):
            new.hedge, block = weigh(new.hedge, _Standings(losses[n_done:]), asked)
            blocks.append(block)
            n_done += block.n_rounds
        own = blocks[0] if len(blocks) == 1 else Trace.joined(blocks)
        if not wanted.needs_weights:
            return new, own
        each_mean, each_action, each_run = zip(*decisions)
        means = actions = runs = NOT_WANTED
        if wanted.means:
            means = np.einsum("tk,ktd->td", own.means, each_mean)
        if wanted.actions:
            chosen = own.actions.argmax(axis=1)
            actions = np.array(each_action)[chosen, np.arange(n_done)]
        if wanted.n_runs:
            picks = pick(own.means, wanted.n_runs, self.seed, self.n_rounds, -1)
            runs = np.take_along_axis(np.array(each_run), picks[None], 0)[0]
        return new, Trace(own.losses, own.rates, means, actions, runs)

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """The actions of members that are drawn by their weights."""
        return self._follow(self.hedge.draw(n_draws, call)[1], call, None)

    def draw_within(
        self, within: Within, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """As `draw`. The member that is drawn keeps to the subset in its own way."""
        return self._follow(self.hedge.draw(n_draws, call)[1], call, within)

    def draw_held(self, n_draws: int) -> tuple[Self, Array]:
        """The action of the member that is held."""
        new, action = self._follow(self.hedge.draw_held(1)[1], 0, None)
        return new, action.repeat(n_draws, axis=0)

    def draw_held_within(self, within: Within, n_draws: int) -> tuple[Self, Array]:
        """As `draw_held`. The member keeps to the subset in its own way."""
        new, action = self._follow(self.hedge.draw_held(1)[1], 0, within)
        return new, action.repeat(n_draws, axis=0)

    def _follow(
        self, vertices: Array, call: int, within: Within | None
    ) -> tuple[Self, Array]:
        if len(vertices) == 1:
            return self._decide(int(vertices.argmax()), 1, call, within)
        new = self
        chosen = vertices.argmax(axis=1)
        actions = np.empty((len(chosen), self.space.n_dims))
        for k, count in zip(*np.unique(chosen, return_counts=True)):
            new, actions[chosen == k] = new._decide(int(k), int(count), call, within)
        return new, actions

    def _decide(
        self, k: int, n_draws: int, call: int, within: Within | None
    ) -> tuple[Self, Array]:
        """The actions of member k."""
        states = self.states.copy()
        states[k], actions = states[k].decide(n_draws, call, within)
        return self.replace(states=states), actions

    def mean(self) -> Array:
        """The mean action."""
        return self.weights @ [member.mean() for member in self.members]

    def mode(self) -> Array:
        """The likeliest action of the likeliest member."""
        return self.members[self.weights.argmax()].mode()

    def hints(self) -> Array | None:
        """Those of all members."""
        each = [member.hints() for member in self.members]
        found = [hints for hints in each if hints is not None]
        return np.vstack(found) if found else None
