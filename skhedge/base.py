"""The base classes of learners. Subclass `RuleLearner` to add one of your own."""

from abc import abstractmethod
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.access import with_state
from skhedge._driver.learner import OnlineLearner
from skhedge._numerics.arrays import Array, Seed, check_action
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

__all__ = ["OnlineLearner", "Round", "RuleLearner"]

_RUNS = 2**40  # the number of a call of `sample` that no user reaches


class Round:
    """What `RuleLearner.update` is told of a round that has been played.

    Attributes
    ----------
    number : int
        Counted from 1.
    action : ndarray of shape (n_dims,)
    space : ContinuumSpace
    loss : Loss
        From points of shape (n_points, n_dims) to shape (n_points,).
    x : ndarray of shape (n_features,) or None
        The round's row, if it came from a table: for a market, the price relatives.

    Examples
    --------
    >>> from skhedge.base import Round
    >>> from skhedge.losses import Squared
    >>> from skhedge.spaces import Box
    >>> played = Round(1, [0.5], Box(0, 1), Squared()([2.0], 3.0))
    >>> played.x, played.gradient(), played.loss([[1.0]])
    (array([2.]), array([-8.]), array([1.]))
    """

    def __init__(
        self, number: int, action: ArrayLike, space: ContinuumSpace, loss: Loss
    ) -> None:
        self.number = number
        self.action = np.array(action, float)
        self.space, self.loss = space, loss

    @property
    def x(self) -> Array | None:
        """The round's row of the table."""
        table = self.loss.table
        return None if table is None else table[0].copy()

    def gradient(self, point: ArrayLike | None = None) -> Array:
        """The gradient at `point`, by default the action, of shape (n_dims,)."""
        at = check_action(self.action if point is None else point, self.space.n_dims)
        return np.array(self.loss.gradient_at(at, self.space))


class RuleLearner(OnlineLearner):
    """A learner that is written as three methods: `start`, `decide` and `update`.

    It gets ``fit``, ``partial_fit``, ``play``, ``sample`` and the attributes of
    `skhedge.ContinuumHedge`, is safe in threads and can be saved. It works in
    ``regret_curve``, searches, ensembles, pipelines and ``backtest``, and
    `skhedge.testing.check_learner` tests it. Keep all that changes in the `memory`,
    which can be anything that pickles, and nothing on ``self``.

    A constructor of your own only stores its parameters, as in scikit-learn. Those
    below need not be among them, but ensembles and ``backtest`` set `space` and `loss`.

    Parameters
    ----------
    space, loss, track_regret
        As for `skhedge.ContinuumHedge`.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the `rng` of `decide`. A rule that uses it is charged for its first draw.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge.base import RuleLearner
    >>> class SignDescent(RuleLearner):
    ...     def start(self, space):
    ...         return space.project(space.bounds.mean(axis=0))[0]
    ...     def decide(self, memory, rng):
    ...         return memory
    ...     def update(self, memory, played):
    ...         step = 0.1 * np.sign(played.gradient())
    ...         return played.space.project(memory - step)[0]
    >>> learner = SignDescent().fit([[-1, 1]] * 3)
    >>> learner.mean_, round(learner.regret_, 1)
    (array([0.8, 0.2]), 2.4)
    """

    space, loss, random_state, discount = None, "linear", None, 1.0
    _takes_unbounded = True

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.track_regret = track_regret
        self.random_state = random_state

    @abstractmethod
    def start(self, space: ContinuumSpace) -> Any:
        """The memory before any round."""

    @abstractmethod
    def decide(self, memory: Any, rng: np.random.Generator) -> ArrayLike:
        """An action in the space, of shape (n_dims,). It must not change `memory`."""

    @abstractmethod
    def update(self, memory: Any, played: Round) -> Any:
        """The memory after a round. It may change `memory` in place, and return it."""

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Strategy:
        return _Rule(with_state(self, None), space, seed)


class _Rule(Strategy):
    n_rounds, eta = 0, np.nan

    def __init__(self, rule: RuleLearner, space: ContinuumSpace, seed: int) -> None:
        self.rule, self.space, self.seed = rule, space, seed
        self.memory = rule.start(space)

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        n = loss.n_rounds
        new = self.replace(memory=deepcopy(self.memory))
        actions = np.empty((n, self.space.n_dims))
        runs = np.empty((n, wanted.n_runs))
        for t in range(n):
            one = loss.one_round(t)
            actions[t] = new.draw(1, 0)[1]
            if wanted.n_runs:
                runs[t] = one.values_at(new.draw(wanted.n_runs, _RUNS)[1])
            new.n_rounds += 1
            new.memory = self.rule.update(
                new.memory, Round(new.n_rounds, actions[t], self.space, one)
            )
            if new.memory is None:
                raise TypeError(
                    f"{type(self.rule).__name__}.update must return the memory."
                )
        return new, Trace(
            loss.values_played(actions), np.full(n, np.nan), actions, actions, runs
        )

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        rng = np.random.default_rng([self.seed, self.n_rounds, call])
        space = self.space
        name = f"The action of {type(self.rule).__name__}"
        decisions = (self.rule.decide(self.memory, rng) for _ in range(n_draws))
        actions = np.array(
            [check_action(action, space.n_dims, name) for action in decisions]
        )
        if not (inside := space.contains(actions)).all():
            raise ValueError(
                f"{name} in round {self.n_rounds + 1}, {actions[inside.argmin()]}, is "
                "not in the space. Use space.project."
            )
        return self, actions

    def mean(self) -> Array:
        return self.draw(1, 0)[1][0]

    mode = mean

    def record(self) -> Record:
        return {"n_rounds": self.n_rounds, "memory": self.memory}

    def restored(self, record: Record) -> Self:
        return self.replace(n_rounds=record["n_rounds"], memory=record["memory"])
