"""What the learners with features share: input, state and regret."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from copy import copy
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, TargetTags

from skhedge._context.grid import MOST_DIMS, Grid
from skhedge._context.losses import ContextLoss
from skhedge._context.policy import Outcome, Policy, Rounds
from skhedge._context.replay import AUTO_DISCOUNTS, Replay
from skhedge._driver.parameters import (
    changed_parameters,
    check_accuracy,
    check_shared_parameters,
    is_auto,
    parameter_getter,
    state_to_go_on,
)
from skhedge._driver.state import UnknownRegretError
from skhedge._estimator import Estimator, locked
from skhedge._numerics.arrays import Array, Seed, seed_of
from skhedge._rates.schedule import Auto, RateLaw, RateSchedule
from skhedge._saving import Record
from skhedge._strategy import Within, each_within
from skhedge._tables import (
    Features,
    Table,
    as_batch,
    in_order,
    is_empty,
    read_columns,
    read_features,
    required_target,
)
from skhedge.spaces import Box, ContinuumSpace

_BLOCK = 512  # rows that are decided at a time


class State(NamedTuple):
    """All that a learner knows. A call builds a new state and swaps it in last."""

    parameters: tuple[Any, ...]
    policy: Any
    features: Features | None = None
    n_targets: int = 0
    names: Any = None  # a dict, with those of the columns of "y" and "actions"
    n_calls: int = 0  # of `sample`, since the last round

    @property
    def fitted(self) -> bool:
        """Whether it has seen a round."""
        return self.features is not None


class ContextualLearner(Estimator, ABC):
    """The base class of learners that see a row of features before each round."""

    space: ContinuumSpace | None
    loss: Any
    estimator: Any
    theta: Auto
    alpha: Auto
    discount: Auto
    accuracy: float
    track_regret: bool
    random_state: Seed
    rate = None
    _state: State | None = None
    _policy_class: ClassVar[type[Policy]]
    _default_rate: ClassVar[RateLaw]
    # With metadata routing on, Pipeline.score asks about weights, even if it has none.
    __metadata_request__score: ClassVar = {"sample_weight": None}

    @abstractmethod
    def _context_loss(self, n_dims: int) -> ContextLoss | None:
        """The parameter `loss`, checked."""

    def play(
        self, X: Any, y: Any = None, *, within: Any = None
    ) -> Array | pd.DataFrame:
        """Go on learning, and return the action taken in each round.

        Each action depends on its own row of `X`, and on `X` and `y` of earlier rows.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_features), or one row
        y : array-like of shape (n_rounds,) or (n_rounds, n_targets)
        within : ContinuumSpace or list, optional
            A set in which the actions must lie too, or a set or None for each round.

        Returns
        -------
        ndarray or DataFrame of shape (n_rounds, n_dims)
            A DataFrame with the index of `X`, if `X` is one.
        """
        if is_empty(X := as_batch(X), y):
            space = self._state.policy.space if self._state else self.space
            actions = np.empty((0, space.n_dims if space else 1))
            index = X.index if isinstance(X, pd.DataFrame) else None
        else:
            with self._lock:
                state, rounds, index = self._read(self._going(), X, y)
                parts = []
                for state, outcome in _steps(state, rounds, within, draws=True):  # noqa: B007, B020
                    parts.append(outcome.actions)
                self._state, actions = state, np.concatenate(parts)
        return actions if index is None else pd.DataFrame(actions, index)

    def predict(self, X: Any, *, within: Any = None) -> Array:
        """The best guess for each row: the action with the least loss in the model.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or one row as a dict or Series
        within : ContinuumSpace or list, optional
            A set in which the actions must lie too, or a set or None for each row.

        Returns
        -------
        ndarray of shape (n_rows, n_dims)
        """
        state = self._fitted()
        X = read_features(X, state.features, type(self).__name__, False)[0].values
        parts = blocks(state.policy, len(X), within)
        guesses = [state.policy.best_guesses(X[rows], own) for rows, own in parts]
        return np.concatenate(guesses)

    @locked
    def _sample(self, X: Any, within: Any, draw: Any) -> Array:
        """``draw(policy, X, subset, key)`` for all rows. Nothing is learnt of X."""
        state: State = self._going() or self._start(self.space)
        X = read_features(X, state.features, type(self).__name__)[0].values
        replay = state.policy.replay
        drawn: list[Array] = []
        for rows, subset in blocks(state.policy, len(X), within):
            key = replay.seed, replay.n_rounds, state.n_calls + len(drawn), False
            drawn.append(draw(state.policy, X[rows], subset, key))
        self._state = State(*state[:-1], state.n_calls + len(drawn))
        return drawn[0] if len(drawn) == 1 else np.concatenate(drawn)

    def _learnt(self, state: State | None, X: Any, y: Any, one_row: bool) -> State:
        """The state after playing the rounds."""
        state, rounds, _ = self._read(state, X, y, one_row)
        return deque(_steps(state, rounds, None, draws=False), maxlen=1)[0][0]

    def _score(self, X: Any, y: Any) -> float:
        state = self._learnt(self._going(), X, y, one_row=False)
        return float(_totals(state).min()) / state.policy.replay.n_rounds

    def _read(
        self, state: State | None, X: Any, y: Any, one_row: bool = True
    ) -> tuple[State, Rounds, Any]:
        """`state` or a first one, once X and y are known to fit it; they; X's index."""
        table, features = self._table(state, X, one_row)
        if state is None and self.space is not None:
            state = self._start(self.space)
        if state and state.policy.loss is None:
            raise ValueError(
                f"{type(self).__name__} needs to know what was played: pass actions=. "
                "A search passes them to score only by metadata routing. To simulate "
                "it on targets y, give it a loss."
            )
        if state and not state.policy.loss.takes_y:
            y = np.zeros(len(table.values))
        y, names = in_order(y, len(table.values), state and state.names, "y")
        y = read_columns(required_target(y, self), table, "y")
        state = state or self._start(self._span(y, "y"))
        if state.n_targets not in (0, y.shape[1]):
            raise ValueError(
                f"y has {y.shape[1]} values for a row of X, but had {state.n_targets}."
            )
        state = State(state.parameters, state.policy, features, y.shape[1], names)
        return state, Rounds(table.values, y, features.is_category), table.index

    def _table(
        self, state: State | None, X: Any, one_row: bool
    ) -> tuple[Table, Features]:
        seen = state.features if state else None
        table, features = read_features(X, seen, type(self).__name__, one_row)
        if not len(table.values):
            raise ValueError("X holds 0 samples, but at least one is needed.")
        return table, features

    def _span(self, values: Array, name: str) -> Box:
        """The space of a learner that has been given none."""
        if not np.ptp(values, axis=0).all():
            raise ValueError(
                f"Without a space, the actions span the first {name}, but that does "
                f"not vary in {len(values)} sample(s). Give the learner a space."
            )
        return Box(values.min(axis=0), values.max(axis=0))

    def _start(self, space: ContinuumSpace | None, seed: int | None = None) -> State:
        if space is None:
            raise NotFittedError("Without a space, there is no action before a round.")
        check_shared_parameters(self, space)
        if (
            not space.is_bounded
            or space.intrinsic_dims > MOST_DIMS
            or space.sparse_supports
        ):
            raise ValueError(
                f"{type(self).__name__} takes bounded spaces of at most {MOST_DIMS} "
                f"dimensions, and no SparseSimplex, got {space!r}."
            )
        if seed is None:
            seed = seed_of(self.random_state)
        discounts = (
            AUTO_DISCOUNTS if is_auto(self.discount) else (float(self.discount),)
        )
        undiscounted = self._sharing_attributes()  # the policy counts rounds itself
        undiscounted.discount = 1.0
        policy = self._policy_class(
            Grid(space, check_accuracy(self.accuracy)),
            self._context_loss(space.n_dims),
            Replay(self.estimator, discounts, seed),
            RateSchedule(undiscounted, self._default_rate, self._default_rate.theta),
            self.track_regret,
        )
        return State(parameter_getter(type(self))(self), policy)

    _going = state_to_go_on

    def _fitted(self) -> State:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} has seen no round yet.")
        return self._going()

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._state and self._state.fitted)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        own = tags.input_tags
        own.allow_nan = own.sparse = own.categorical = own.string = True
        # Predictions always have a column for each coordinate.
        tags.target_tags = TargetTags(True, multi_output=True, single_output=False)
        return tags

    @property
    def n_rounds_(self) -> int:
        """Number of rounds learnt."""
        return self._fitted().policy.replay.n_rounds

    @property
    def cumulative_loss_(self) -> float:
        """The sum of the expected losses; for a bandit, of those played."""
        return self._fitted().policy.cumulative_loss

    @property
    def regret_(self) -> float:
        """`cumulative_loss_` minus that of `best_action_`; it can be negative."""
        return -float(_totals(self._fitted()).min())

    @property
    def average_regret_(self) -> float:
        """`regret_` per round."""
        return self.regret_ / self.n_rounds_

    @property
    def best_action_(self) -> Array:
        """The best fixed action in hindsight among a cover, of shape (n_dims,)."""
        state = self._fitted()
        return state.policy.cover[_totals(state).argmin()].copy()

    @property
    def learning_rate_(self) -> float:
        """η of the coming round; unless `theta` is given, for losses of size 1."""
        return self._fitted().policy.eta

    @property
    def discount_(self) -> float:
        """The discount; under ``discount="auto"``, the one that forecasts best."""
        return self._fitted().policy.replay.model.discount

    @property
    def support_(self) -> Array:
        """Which features the model uses so far, of shape (n_features,)."""
        return self._fitted().policy.replay.model.support(self.n_features_in_)

    @property
    def categories_(self) -> dict[int, list[Any]]:
        """The categories of each column that has them, in the order of their codes."""
        kinds = self._fitted().features.kinds  # type: ignore[union-attr]
        return {j: list(kind) for j, kind in enumerate(kinds) if isinstance(kind, dict)}

    @property
    def n_features_in_(self) -> int:
        """Number of columns of X."""
        return self._fitted().features.labels.n_features_in_  # type: ignore[union-attr]

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns, if they had any."""
        return self._fitted().features.labels.feature_names_in_  # type: ignore[union-attr]

    def _record(self) -> Record:
        if (state := self._state) is None:
            return {}
        return {
            "parameters_at_start": changed_parameters(self, state.parameters),
            "space": state.policy.space,
            "seed": state.policy.replay.seed,
            "features": state.features and state.features.record(),
            "n_targets": state.n_targets,
            "names": state.names,
            "n_calls": state.n_calls,
            "policy": state.policy.record(),
        }

    def _restore(self, record: Record) -> None:
        if record:
            at_start = copy(self)
            at_start.__dict__.update(record["parameters_at_start"])
            parameters, policy, *_ = at_start._start(record["space"], record["seed"])
            self._state = State(
                parameters,
                policy.restored(record["policy"]),
                record["features"] and Features.restored(record["features"]),
                record["n_targets"],
                record["names"],
                record["n_calls"],
            )


def blocks(
    policy: Policy, n_rows: int, within: Any
) -> Iterator[tuple[slice, Grid | None]]:
    """Blocks of rows that share a subset, and its cells."""
    last = cells = None
    for rows, subset in _runs(policy.space, n_rows, within):
        if subset is not last:
            last, cells = subset, _cells_of(subset, policy.grid)
        yield rows, cells


def _cells_of(subset: Within | None, grid: Grid) -> Grid | None:
    return Grid(subset.subset, grid.accuracy, grid) if subset else None


def _runs(
    space: ContinuumSpace, n_rows: int, within: Any
) -> Iterator[tuple[slice, Within | None]]:
    """Blocks of rows that share a subset."""
    if within is None and n_rows <= _BLOCK:
        yield slice(n_rows), None
        return
    stop = 0
    for subset, run in groupby(each_within(space, within, n_rows)):
        start = stop
        stop = stop + len(list(run))
        for first in range(start, stop, _BLOCK):
            yield slice(first, min(first + _BLOCK, stop)), subset


def _steps(
    state: State, rounds: Rounds, within: Any, draws: bool
) -> Iterator[tuple[State, Outcome]]:
    """Play the rounds. Yield, block by block, the new state and what they gave."""
    policy = state.policy
    last = grid = cells = None  # the subset and the grid that `cells` were made for
    for rows, subset in _runs(policy.space, len(rounds.X), within):
        rest = rounds.take(rows)
        while True:
            if subset is not last:
                cells = _cells_of(subset, policy.grid)
            elif cells and policy.grid is not grid:
                cells = cells.as_fine_as(policy.grid)
            last, grid = subset, policy.grid
            policy, outcome = policy.played(rest, cells, draws)
            yield State(state.parameters, policy, *state[2:]), outcome
            if (n_played := len(outcome.losses)) == len(rest.X):
                break
            rest = rest.take(slice(n_played, None))


def _totals(state: State) -> Array:
    if state.policy.totals is None:
        raise UnknownRegretError(
            "Regret needs the loss of every action, but this learner has seen only "
            "played values, or has track_regret=False."
        )
    return state.policy.totals


def progress(learner: ContextualLearner, X: Any, y: Any) -> pd.DataFrame:
    """The columns of `regret_curve`, for a learner that starts afresh."""
    before, rounds, _ = learner._read(None, X, y, one_row=False)
    parts = []
    for after, (_, losses, values) in _steps(before, rounds, None, draws=False):
        totals = _totals(before) + np.cumsum(values - losses[:, None], axis=0)
        columns = {
            "loss": losses,
            "learning_rate": before.policy.eta,
            "cumulative_loss": before.policy.cumulative_loss + losses.cumsum(),
            "regret": -totals.min(axis=1),
        }
        parts.append(pd.DataFrame(columns))
        before = after
    curve = pd.concat(parts).set_axis(pd.RangeIndex(1, len(rounds.X) + 1, name="round"))
    return curve.assign(average_regret=curve["regret"] / curve.index, bound=np.nan)
