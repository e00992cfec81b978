"""What every learner shares: input, state and regret."""

from abc import ABC, abstractmethod
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skhedge._driver.decisions import checked_decision
from skhedge._driver.discounts import mixed_discounts
from skhedge._driver.new_assets import with_new_assets
from skhedge._driver.parameters import (
    changed_parameters,
    check_shared_parameters,
    is_auto,
    parameter_getter,
    state_to_go_on,
)
from skhedge._driver.rounds import Rounds, as_stream, read_loss, read_rounds, row_reader
from skhedge._driver.rows import RowReader, row_format
from skhedge._driver.state import Run, State
from skhedge._driver.unpriced import mean_on_priced, on_priced, played_on_priced
from skhedge._estimator import Estimator
from skhedge._numerics.arrays import Array, Seed, check_count, seed_of
from skhedge._numerics.limits import check_size
from skhedge._rates.schedule import Auto
from skhedge._saving import Record
from skhedge._strategy import Strategy, Wanted, Within
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import Labels, by_name, is_empty
from skhedge.spaces import ContinuumSpace, Simplex


class OnlineLearner(Estimator, ABC):
    """The base class of all learners. To write one, subclass `RuleLearner`.

    Examples
    --------
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.base import OnlineLearner
    >>> isinstance(ContinuumHedge(), OnlineLearner)
    True
    """

    space: ContinuumSpace | None
    loss: Any
    discount: Auto
    decision: Any = "sample"
    track_regret = True
    random_state: Seed
    _state: State | None = None
    _takes_unbounded = False
    _takes_missing = False  # whether a table may lack some relatives
    _costly = frozenset(
        ["best_action_", "regret_", "average_regret_", "optimality_gap_"]
    )
    # With metadata routing on, Pipeline.score asks about weights, even if it has none.
    __metadata_request__score: ClassVar = {"sample_weight": None}

    @abstractmethod
    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Strategy:
        """The strategy before any loss."""

    def _bound(self, run: Run) -> Array | None:
        """The most regret possible after each round of `run`, if that is known."""
        return None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Start afresh and learn from the rounds of `X` in order.

        Parameters
        ----------
        X : loss, iterable of losses, or array-like of shape (n_rounds, n_features)
            A loss is a `Loss` or a function from points of shape (n_points,
            n_dims) to shape (n_points,). The parameter `loss` reads a table's rows.
        y : array-like of shape (n_rounds,), optional
            Targets, for a `loss` that takes them.

        Returns
        -------
        self
        """
        rounds = self._read(X, y)
        if not any(loss.n_rounds for loss in rounds.losses):
            raise ValueError("X holds no round, but fit needs at least one.")
        with self._lock:
            self._state = self._after(None, rounds)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Go on learning from one round or many.

        Parameters
        ----------
        X : loss, iterable of losses, array-like or dict
            As for `fit`, or a single row of shape (n_features,). An empty batch
            changes nothing.
        y : float or array-like of shape (n_rounds,), optional

        Returns
        -------
        self
        """
        # Read without the lock: copying a learner that a loss refers to takes another.
        if (rounds := self._read_more(X, y)) is not None:
            with self._lock:
                self._state = self._ready(self._going(), rounds).after(rounds.losses)
        return self

    def play(
        self, X: Any, y: Any = None, *, within: Any = None
    ) -> Array | pd.DataFrame:
        """Go on learning, and return the action taken before each round.

        Parameters
        ----------
        X, y
            As for `partial_fit`.
        within : ContinuumSpace or list, optional
            As for `sample`: one set for all rounds, or a set or None for each.

        Returns
        -------
        ndarray or DataFrame of shape (n_rounds, n_dims)
            A DataFrame with the index of `X`, if `X` is one. Each row is what
            the round's first call of ``sample()`` would have given.
        """
        if (rounds := self._read_more(X, y)) is None:
            return self._no_actions(X)
        with self._lock:
            state = self._ready(self._going(), rounds)
            if within is None:
                state, trace = state.played(rounds.losses, Wanted(actions=True))
                actions = trace.actions.reshape(-1, state.space.n_dims)
            else:
                state, actions = state.played_within(rounds.losses, within)
            actions = played_on_priced(actions, state.space, self._seen, rounds, within)
            if rounds.labels and rounds.index is not None:
                columns = rounds.labels.columns if rounds.losses[0].n_dims else None
                actions = pd.DataFrame(actions, rounds.index, columns and list(columns))
            self._state = state
        return actions

    def _no_actions(self, X: Any) -> Array | pd.DataFrame:
        """What `play` gives for an empty batch."""
        if self._state is not None or self._space is not None:
            n_dims = copy(self)._now().space.n_dims
        else:
            n_dims = getattr(X, "n_dims", None) or getattr(X, "shape", (0,))[-1]
        actions = np.empty((0, n_dims))
        if not isinstance(X, pd.DataFrame):
            return actions
        form = row_format(row_reader(self._loss).__class__)
        has_names = form.has_coordinates and X.shape[1] == n_dims
        return pd.DataFrame(actions, X.index, X.columns if has_names else None)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the time-averaged regret of a copy that goes on through `X`.

        The regret is over all rounds that the copy has seen. Each round is
        scored before it is learnt. The learner itself does not change.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        float
        """
        state = self._after(self._going(), self._read(X, y, ordered=False))
        return -state.regret() / state.n_seen()

    def sample(
        self, n_samples: int = 1, *, within: ContinuumSpace | None = None
    ) -> Array:
        """Actions for the coming round.

        Draws are fresh at each call. Under ``decision="mean"`` or ``"sticky"``, and
        for a learner that plays one point, every row is this round's decision.

        Parameters
        ----------
        n_samples : int, default=1
        within : ContinuumSpace, optional
            A set in which these actions must lie too. A density is conditioned on it,
            and a point is projected. It changes nothing that is learnt.

        Returns
        -------
        ndarray of shape (n_samples, n_dims)
        """
        is_one = type(n_samples) is int and n_samples == 1
        with self._lock:
            state = self._going() or self._now()
            if not is_one:
                n_samples = check_count(n_samples, "n_samples")
                check_size(n_samples, state.space.n_dims, "This sample")
            subset = None if within is None else Within(state.space, within)
            state, actions = state.decide(n_samples, state.n_calls, subset)
            if state.labels and state.labels.unpriced:
                actions = on_priced(actions, state.space, state.labels, within)
            self._state = state
        return actions

    def regret_against(self, action: ArrayLike) -> float:
        """`cumulative_loss_` minus the cumulative loss of a fixed action.

        Parameters
        ----------
        action : array-like of shape (n_dims,)
            It need not lie in the space. A Series is matched to the columns by name.

        Returns
        -------
        float
        """
        return self._now().regret(by_name(action, self._seen))

    @property
    def n_rounds_(self) -> int:
        """Number of rounds seen."""
        return self._now().strategy.n_rounds

    @property
    def mean_(self) -> Array:
        """The mean action of the coming round, of shape (n_dims,)."""
        state = self._now()
        mean = state.strategy.mean()
        if state.labels and state.labels.unpriced:
            return mean_on_priced(mean, state.space, state.labels)
        return mean

    @property
    def learning_rate_(self) -> float:
        """η of the coming round. If adaptive, infinite until a loss has varied."""
        return self._now().strategy.eta

    @property
    def discount_(self) -> float:
        """The discount; under ``discount="auto"``, the one that is doing best."""
        strategy: Any = self._now().strategy
        return strategy.discount if is_auto(self.discount) else float(self.discount)

    @property
    def cumulative_loss_(self) -> float:
        """The sum of expected losses; of the mean's, under ``decision="mean"``."""
        sums = self._now().sums
        return float(sums.loss + sums.offsets)

    @property
    def best_action_(self) -> Array:
        """The best fixed action in hindsight, of shape (n_dims,)."""
        return self._fitted().best().point.copy()

    @property
    def regret_(self) -> float:
        """`cumulative_loss_` minus the cumulative loss of `best_action_`."""
        return self._now().regret()

    @property
    def average_regret_(self) -> float:
        """`regret_` per round."""
        state = self._fitted()
        return state.regret() / state.n_seen()

    @property
    def optimality_gap_(self) -> float:
        """By how much some action could beat `best_action_`; inf if there is no proof.

        The true regret lies between `regret_` and ``regret_ + optimality_gap_``.
        """
        return float(self._fitted().best().gap)

    @property
    def n_features_in_(self) -> int:
        """Number of columns of the tables seen, or else of coordinates of an action."""
        state = self._fitted()
        return state.labels.n_features_in_ if state.labels else state.space.n_dims

    @property
    def feature_names_in_(self) -> Array:
        """The column names of the tables seen, if they had any."""
        return (self._fitted().labels or Labels(0)).feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None and self._state.fitted

    @property
    def _space(self) -> ContinuumSpace | None:
        return self.space

    @property
    def _loss(self) -> Any:
        return self.loss

    @property
    def _seen(self) -> Labels | None:
        """The labels of the tables so far."""
        return getattr(self._state, "labels", None)

    def _set_loss(self, loss: Any) -> Self:
        return self.set_params(loss=loss)

    def _decision(self, space: ContinuumSpace) -> str:
        return self.decision

    def _default_space(self, labels: Labels) -> ContinuumSpace:
        return Simplex(labels.n_features_in_)

    def _read(
        self, X: Any, y: Any, one_row: bool = False, ordered: bool = True
    ) -> Rounds:
        afresh = ordered and not one_row  # as in fit, and unlike in play and score
        return read_rounds(
            as_stream(X, None if afresh else self._seen),
            y,
            self._loss,
            one_row=one_row,
            ordered=ordered,
            goes_on=not afresh and self.__sklearn_is_fitted__(),
            takes_missing=self._takes_missing,
        )

    def _read_more(self, X: Any, y: Any) -> Rounds | None:
        """The rounds of `partial_fit` or `play`; None for an empty batch."""
        if callable(X):
            rounds = read_loss(X)
            return rounds if rounds.losses[0].n_rounds else None
        state = self._state
        rows = state and not (state.labels and state.labels.unpriced) and state.rows
        if state and rows and (loss := rows.read(X, y)) is not None:
            return Rounds([loss], state.labels)
        X = as_stream(X, self._seen)
        return None if is_empty(X, y) else self._read(X, y, one_row=True)

    def _grid(self, rounds: Rounds) -> list[dict[str, list[Any]]]:
        """Settings to search: the default rate, and others scaled to the losses."""
        if "theta" not in (names := self.get_params(deep=False)):
            return [
                {"discount": [1.0, 0.999, 0.99, 0.9]} if "discount" in names else {}
            ]
        own: dict[str, Any] = {"theta": "auto", "alpha": "auto"}
        if getattr(self, "rate", None) is not None:
            own["rate"] = None
        grid = {name: [value] for name, value in own.items()}
        thetas = self._unit(rounds, **own | {"alpha": 0}) * 4.0 ** np.arange(-3, 4)
        return [
            grid,
            grid | {"theta": thetas.tolist(), "alpha": [0.0, 0.25, 0.5, 0.75]},
        ]

    def _unit(self, rounds: Rounds, **parameters: Any) -> float:
        """The learning rate that these parameters reach on a sample of the rounds."""
        step = 1 + sum(loss.n_rounds for loss in rounds.losses) // 50
        sample = [
            loss.take(slice(None, None, step))
            for loss in rounds.losses[:: 1 + len(rounds.losses) // 50]
        ]
        eta = clone(self).set_params(**parameters).fit(Rounds(sample)).learning_rate_
        return eta if eta < np.inf else 1.0

    def _parameters(self) -> tuple[Any, ...]:
        return parameter_getter(type(self))(self)

    def _record(self) -> Record:
        if self._state is None:
            return {}
        state = self._state = self._state.settled()
        changed = changed_parameters(self, state.parameters)
        return state.record() | {"parameters_at_start": changed}

    def _restore(self, record: Record) -> None:
        if record:
            at_start = copy(self)
            at_start.__dict__.update(record["parameters_at_start"])
            self._state = at_start._resumed(record)

    def _resumed(self, record: Record) -> State:
        """The state in a record that was saved under the present parameters."""
        frozen = copy(self)
        frozen.__dict__.update(record["rule"].get("functions", {}))
        state = frozen._start(record["space"], record["seed"]).restored(record)
        return state.replace(parameters=self._parameters())

    _going = state_to_go_on

    def _now(self) -> State:
        """The state of the coming round, which exists once the space is known."""
        if (state := self._going()) is not None:
            return state
        if (space := self._space) is None:
            raise NotFittedError(
                "Without a space, there is no action before the first loss."
            )
        with self._lock:
            state = self._state = self._going() or self._start(space)
        return state

    def _fitted(self) -> State:
        if (state := self._state) is None or not state.fitted:
            raise NotFittedError(f"This {type(self).__name__} has seen no loss yet.")
        return state

    def _start(self, space: ContinuumSpace, seed: int | None = None) -> State:
        check_shared_parameters(self, space)
        if not (space.is_bounded or self._takes_unbounded):
            raise ValueError(
                f"{type(self).__name__} needs a bounded space, such as a Box. Only "
                f"learners that follow gradients take {space!r}."
            )
        decision = checked_decision(self._decision(space), space)
        row_reader(self._loss)
        if seed is None:
            seed = seed_of(self.random_state)
        if is_auto(self.discount):
            strategy = self._first_drifting(space, decision, seed)
        else:
            strategy = self._first_discounted(space, float(self.discount), seed)
        return State(self._parameters(), strategy, decision, seed, self.track_regret)

    def _first_discounted(
        self, space: ContinuumSpace, discount: float, seed: int
    ) -> Strategy:
        """The first strategy, as if this were the parameter `discount`."""
        learner = self._sharing_attributes()
        learner.discount = discount
        return learner._first_strategy(space, CumulativeLoss.on(space, discount), seed)

    def _first_drifting(
        self, space: ContinuumSpace, decision: str, seed: int
    ) -> Strategy:
        """The first strategy under ``discount="auto"``."""
        return mixed_discounts(partial(self._first_discounted, space), decision, seed)

    def _start_on_columns(self, labels: Labels) -> State:
        """The first state of a learner that has been given no space."""
        return self._start(self._default_space(labels))

    def _ready(self, state: State | None, rounds: Rounds) -> State:
        """`state`, or a first one, once `rounds` are known to fit it."""
        labels = rounds.labels
        if not (state and state.fitted and (labels is None or labels is state.labels)):
            state = self._labelled(state, labels, rounds.losses[0].n_dims)
        for loss in rounds.losses:
            if loss.n_dims != state.space.n_dims and loss.n_dims is not None:
                raise ValueError(
                    f"The loss takes actions with {loss.n_dims} coordinates, but those "
                    f"of the space have {state.space.n_dims}."
                )
        return state

    def _labelled(
        self, state: State | None, new: Labels | None, n_dims: int | None
    ) -> State:
        """`state`, or a first one, for a table whose rounds take `n_dims` numbers."""
        if state is None:
            if (space := self._space) is None and n_dims is None:
                raise ValueError(
                    "A loss function needs a space: pass one to the learner."
                )
            if space is None:
                state = self._start_on_columns(new or Labels(n_dims or 0))
            else:
                state = self._start(space)
        elif new and (places := new.places_of(state.labels)):
            state = self._widened(state, new, places)
        labels = state.labels
        if new:
            if labels is None and n_dims:
                labels = Labels(state.space.n_dims)
            labels = new.after(labels, type(self).__name__)
        if state.fitted and labels is state.labels:
            return state
        return state.replace(
            fitted=True, labels=labels, rows=state.rows or self._row_reader(labels)
        )

    def _widened(self, state: State, new: Labels, places: list[int]) -> State:
        """`state` for a table with more columns, in which the old are at `places`."""
        return with_new_assets(self, state, new, places)

    def _row_reader(self, labels: Labels | None) -> RowReader | None:
        return labels and RowReader(row_reader(self._loss), labels.n_features_in_)

    def _after(self, state: State | None, rounds: Rounds) -> State:
        return self._ready(state, rounds).after(rounds.losses)
