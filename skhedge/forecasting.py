"""Combine forecasts as their targets come in."""

from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, column_or_1d

from skhedge._driver.parameters import ChangedParametersError
from skhedge._estimator import Estimator, locked
from skhedge._learners.experts import N_NOTES, Bank, Settings, aggregate, levels
from skhedge._numerics.arrays import Array, check_count
from skhedge._regret import minimize
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import (
    Labels,
    Table,
    as_batch,
    is_empty,
    read_table,
    read_target,
    required_target,
    with_columns,
)
from skhedge.losses import Absolute, Envelope, Pinball, Squared
from skhedge.spaces import Simplex

__all__ = ["ExpertAggregator"]

_NAMED = {"squared": Squared(), "absolute": Absolute(), "percentage": Absolute()}


class _Block(NamedTuple):
    X: Array
    notes: Array  # as `aggregate` has them; of past rounds only the target and forecast
    weights: Array
    index: Any

    def followed_by(self, other: "_Block") -> "_Block":
        dated = self.index is not None and other.index is not None
        index = self.index.append(other.index) if dated else None
        X, notes, weights = map(np.vstack, zip(self[:3], other[:3]))
        return _Block(X, notes, weights, index)

    def record(self) -> Record:
        return {
            "experts": self.X,
            "outcomes": self.notes,
            "weights": self.weights,
            "index": self.index,
        }

    @classmethod
    def restored(cls, record: Record) -> "_Block":
        return cls(
            record["experts"], record["outcomes"], record["weights"], record["index"]
        )

    def widened(self, places: list[int], n_experts: int) -> "_Block":
        X, notes = with_columns(self.X, places, n_experts, np.nan), self.notes.copy()
        notes[:, 2:] += levels(self.X) - levels(X)  # the columns may have moved
        weights = with_columns(self.weights, places, n_experts, 0.0)
        return _Block(X, notes, weights, self.index)

    def rows(self, key: slice) -> "_Block":
        return _Block(self.X[key], self.notes[key], self.weights[key], None)


class _Progress(NamedTuple):
    parameters: Settings
    labels: Labels
    bank: Bank
    waiting: _Block | None = None  # the rounds whose targets are not yet due
    n_rounds: int = 0
    blocks: tuple[_Block, ...] = ()

    def widened(self, new: Labels, places: list[int]) -> "_Progress":
        """As if the experts that are `new` had been absent from every round so far."""
        n = new.n_features_in_
        return self._replace(
            labels=self.labels.widened(new),
            bank=self.bank.widened(places, n),
            waiting=self.waiting and self.waiting.widened(places, n),
            blocks=tuple(block.widened(places, n) for block in self.blocks),
        )


class ExpertAggregator(RegressorMixin, Estimator):
    """Forecast with a weighted mean of experts, and learn the weights online.

    Each column of `X` holds an expert's forecasts. NaN says that it is absent from a
    round, and the others then share its weight; with no expert, the forecast is NaN.
    A NaN in `y` is a target that never came. Four learners differ in rate and
    forgetting, and a fifth weighs them, so nothing needs tuning, in any units.

    A table with new named columns beside all the old ones adds those experts, as if
    they had been absent so far: they start level with the aggregate.

    If targets come late, call `predict` when the forecasts are due and `partial_fit`
    when the targets are there. `delay` and `block` replay that on past data.

    Parameters
    ----------
    loss : {"squared", "absolute", "percentage", "pinball"} or link, default="squared"
        "percentage" is the absolute error over ``abs(y)``. A link is one of
        `skhedge.losses.Pinball` and `skhedge.losses.Huber`.
    quantile : float in (0, 1), default=0.5
        Of the "pinball" loss.
    offset : bool, default=False
        Whether to learn a term that is added to the mean. It takes one to reach a
        quantile outside the experts' range, or to undo a bias that they share.
    delay : int, default=0
        A target is used only after so many further rounds have been forecast.
    block : int, default=1
        Targets are used so many at a time, as when a day of hours is forecast at once.

    Attributes
    ----------
    weights_ : ndarray of shape (n_experts,)
        For the coming round, if all experts are there.
    offset_ : float
    weights_history_ : DataFrame of shape (n_rounds, n_experts)
    average_loss_ : float
        Over the rounds that had a target.
    expert_losses_ : Series of shape (n_experts,)
        The same for each expert. In its absence, the aggregate stands in for it. NaN
        for one that never forecast.
    best_expert_ : column name or position
        Each pair of experts is compared on the rounds in which both forecast. This is
        the one whose worst comparison is best.
    best_weights_ : ndarray of shape (n_experts,)
        The best fixed convex mix in hindsight, with no offset.
    best_loss_ : float
        Its average loss.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge.forecasting import ExpertAggregator
    >>> y = np.sin(np.arange(200))
    >>> X = np.column_stack([y - 1, y + 3])
    >>> aggregator = ExpertAggregator()
    >>> errors = aggregator.play(X, y) - y
    >>> errors[[0, -1]].round(1) + 0, aggregator.best_weights_.round(2)
    (array([1., 0.]), array([0.75, 0.25]))
    """

    _progress: _Progress | None = None
    _costly = frozenset(
        [
            "average_loss_",
            "best_expert_",
            "best_loss_",
            "best_weights_",
            "expert_losses_",
            "weights_history_",
        ]
    )

    def __init__(
        self,
        loss: Any = "squared",
        *,
        quantile: float = 0.5,
        offset: bool = False,
        delay: int = 0,
        block: int = 1,
    ) -> None:
        self.loss = loss
        self.quantile = quantile
        self.offset = offset
        self.delay = delay
        self.block = block

    @locked
    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh on `X`, of shape (n_rounds, n_experts), and a `y` a round."""
        if is_empty(X := as_batch(X), y):
            raise ValueError("X holds no round, but fit needs at least one.")
        table = read_table(X, False).finite(missing=True)
        target = read_target(required_target(y, self), table, missing=True)
        column_or_1d(np.atleast_1d(np.asarray(y)), warn=True)
        if np.isnan(target).all():
            raise ValueError(
                "y contains NaN in every round: there is nothing to learn."
            )
        self._progress = self._learnt(None, table, target)[0]
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on learning from one round or many."""
        self._play(X, y)
        return self

    def play(self, X: Any, y: Any) -> Array | pd.Series:
        """Go on learning, and return the forecast made before each target was seen.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_experts) or (n_experts,)
        y : array-like of shape (n_rounds,), or float

        Returns
        -------
        ndarray or Series of shape (n_rounds,)
            A Series with the index of `X`, if `X` is a DataFrame.
        """
        forecasts, index = self._play(X, y)
        return forecasts if index is None else pd.Series(forecasts, index)

    @locked
    def predict(self, X: Any) -> Array:
        """Forecast by the current weights, which are equal at first. Nothing is learnt.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_experts) or (n_experts,)

        Returns
        -------
        ndarray of shape (n_rounds,)
        """
        table = read_table(as_batch(X, self._seen), True, ordered=False).finite(
            missing=True
        )
        progress = self._progress and self._progress._replace(blocks=())  # not needed
        return _ahead(self._progress_for(progress, table), table.values)[0]

    @locked
    def _play(self, X: Any, y: Any) -> tuple[Array, Any]:
        if is_empty(X := as_batch(X, self._seen), y):
            return np.empty(0), X.index if isinstance(X, pd.DataFrame) else None
        table = read_table(X, True).finite(missing=True)
        target = read_target(required_target(y, self), table, missing=True)
        self._progress, forecasts = self._learnt(self._progress, table, target)
        return forecasts, table.index

    def _record(self) -> Record:
        if (progress := self._progress) is None:
            return {}
        return {
            "settings": tuple(progress.parameters),
            "labels": progress.labels.record(),
            "n_rounds": progress.n_rounds,
            "regrets": progress.bank.regrets,
            "squares": progress.bank.squares,
            "scalars": progress.bank.scalars,
            "clipping": progress.bank.histories,
            "waiting": progress.waiting and progress.waiting.record(),
            "history": [block.record() for block in progress.blocks],
        }

    def _restore(self, record: Record) -> None:
        if record:
            self._progress = _Progress(
                Settings(*record["settings"]),
                Labels.restored(record["labels"]),
                Bank(
                    record["regrets"],
                    record["squares"],
                    record["scalars"],
                    record["clipping"],
                ),
                record["waiting"] and _Block.restored(record["waiting"]),
                record["n_rounds"],
                tuple(map(_Block.restored, record["history"])),
            )

    def _link(self) -> Envelope:
        if self.loss == "pinball":
            return Pinball(self.quantile)
        if self.quantile != 0.5:
            raise ValueError('quantile needs loss="pinball".')
        link = _NAMED.get(self.loss) if isinstance(self.loss, str) else self.loss
        if not isinstance(link, Envelope):
            raise ValueError(
                f"loss must be one of {[*_NAMED, 'pinball']}, Pinball(quantile) or "
                f"Huber(delta), got {self.loss!r}."
            )
        return link

    def _settings(self) -> Settings:
        return Settings(
            self._link(),
            self.loss == "percentage",
            bool(self.offset),
            check_count(self.delay, "delay", least=0),
            check_count(self.block, "block"),
        )

    def _progress_for(self, progress: _Progress | None, table: Table) -> _Progress:
        """`progress`, or a first one, once parameters and table are known to fit."""
        parameters = self._settings()
        if progress is None:
            return _Progress(parameters, table.labels, Bank.new(table.values.shape[1]))
        if parameters != progress.parameters:
            raise ChangedParametersError("A parameter")
        if places := table.labels.places_of(progress.labels):
            progress = progress.widened(table.labels, places)
        return progress._replace(
            labels=table.labels.after(progress.labels, type(self).__name__)
        )

    def _learnt(
        self, progress: _Progress | None, table: Table, y: Array
    ) -> tuple[_Progress, Array]:
        """The progress after these rounds, and their forecasts."""
        progress, n = self._progress_for(progress, table), len(table.values)
        _, relative, _, delay, block = parameters = progress.parameters
        if relative and not y.all():
            raise ValueError(
                f"A percentage of y[{(y == 0).argmax()}] = 0 has no meaning."
            )

        seen, waiting = progress.n_rounds, progress.waiting
        due = np.arange(seen - delay, seen - delay + n + 1) // block * block
        due = np.maximum(due - seen + (len(waiting.X) if waiting else 0), 0)
        bank, rounds = _run(progress, table.values, y, due)
        if not (np.isfinite(bank.squares).all() and np.isfinite(bank.regrets).all()):
            raise ValueError("The squares of the losses overflow: use larger units.")
        waiting = rounds.rows(slice(due[-1], None)) if due[-1] < len(rounds.X) else None
        index = pd.Index(table.index) if type(table.index) is list else table.index
        new = _Block(
            table.values, rounds.notes[-n:, :2].copy(), rounds.weights[-n:], index
        )
        blocks, forecasts = list(progress.blocks), new.notes[:, 1].copy()
        while blocks and len(blocks[-1].X) <= min(len(new.X), 4096):
            new = blocks.pop().followed_by(new)
        kept, labels = (*blocks, new), progress.labels
        return _Progress(parameters, labels, bank, waiting, seen + n, kept), forecasts

    @property
    def _seen(self) -> Labels | None:
        return None if self._progress is None else self._progress.labels

    def _fitted(self) -> _Progress:
        if self._progress is None:
            raise NotFittedError("This ExpertAggregator has seen no round yet.")
        return self._progress

    @locked
    def _errors(self) -> tuple[Array, Array]:
        """In the rounds that count: errors, last the aggregate's; and who forecast."""
        X, notes, *_ = reduce(_Block.followed_by, self._fitted().blocks)
        if not (counts := np.isfinite(notes[:, :2]).all(axis=1)).any():
            raise ValueError("No round has had both a forecast and a target.")
        X, y, own = X[counts], notes[counts, :1], notes[counts, 1:2]
        relative = self._fitted().parameters[1]
        errors = np.hstack([np.where(np.isnan(X), own, X), own]) - y
        return errors / (np.abs(y) if relative else 1), ~np.isnan(X)

    def _average(self, errors: Array) -> Array:
        return self._fitted().parameters[0].value(errors, np.zeros(1)).mean(axis=0)

    @property
    @locked
    def weights_(self) -> Array:
        """The weights of the coming round, of shape (n_experts,)."""
        return _ahead(self._fitted(), np.zeros((1, self.n_features_in_)))[1][0]

    @property
    @locked
    def offset_(self) -> float:
        """What is added to the weighted mean in the coming round."""
        return float(_ahead(self._fitted(), np.zeros((1, self.n_features_in_)))[0][0])

    @property
    @locked
    def weights_history_(self) -> pd.DataFrame:
        """The weights of each round, of shape (n_rounds, n_experts)."""
        *_, weights, index = reduce(_Block.followed_by, self._fitted().blocks)
        return pd.DataFrame(weights, index, self._fitted().labels.columns, copy=True)

    @property
    def average_loss_(self) -> float:
        """The mean loss of the forecasts."""
        return float(self._average(self._errors()[0][:, -1]))

    @property
    @locked
    def expert_losses_(self) -> pd.Series:
        """The mean loss of each expert."""
        errors, spoke = self._errors()
        losses = np.where(spoke.any(axis=0), self._average(errors[:, :-1]), np.nan)
        return pd.Series(losses, self._fitted().labels.columns)

    @property
    @locked
    def best_expert_(self) -> Any:
        """The expert that does best against each other one, where both forecast."""
        (errors, spoke), progress = self._errors(), self._fitted()
        losses = progress.parameters[0].value(errors[:, :-1], np.zeros(1)) * spoke
        shared = losses.T @ spoke  # of expert i, in the rounds in which j forecast too
        deficits = (shared - shared.T) / np.maximum(spoke.T @ (1.0 * spoke), 1)
        n_forecasts = spoke.sum(axis=0)
        worst = np.where(n_forecasts > 0, deficits.max(axis=1), np.inf)
        best = int(
            np.lexsort([losses.sum(axis=0) / np.maximum(n_forecasts, 1), worst])[0]
        )
        return (
            best if progress.labels.columns is None else progress.labels.columns[best]
        )

    @property
    @locked
    def best_weights_(self) -> Array:
        """The best fixed convex mix in hindsight, of shape (n_experts,)."""
        errors, spoke = self._errors()
        space, zeros = (
            Simplex(spoke.shape[1], upper=spoke.any(axis=0)),
            np.zeros(len(errors)),
        )
        losses = self._fitted().parameters[0](errors[:, :-1], zeros)
        return minimize(space, CumulativeLoss.on(space).add(losses, zeros)).point

    @property
    @locked
    def best_loss_(self) -> float:
        """The mean loss of `best_weights_`."""
        return float(self._average(self._errors()[0][:, :-1] @ self.best_weights_))

    @property
    def n_features_in_(self) -> int:
        """Number of experts."""
        return self._fitted().labels.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """Their names, if they had any."""
        return self._fitted().labels.feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        return self._progress is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.requires_fit = True, False
        tags.no_validation = (
            True  # scikit-learn's one way to let `predict` take a vector
        )
        tags.regressor_tags.poor_score = True  # on features that are not forecasts
        return tags


def _run(progress: _Progress, X: Array, y: Any, due: Array) -> tuple[Bank, _Block]:
    """What `aggregate` makes of the waiting rounds and these."""
    bank, notes = Bank(*map(np.array, progress.bank)), np.zeros((len(X), N_NOTES))
    notes[:, 0], rounds = y, _Block(X, notes, np.zeros(X.shape), None)
    if progress.waiting:
        rounds = progress.waiting.followed_by(rounds)
    weights = rounds.weights[-len(X) :]
    aggregate(bank, *rounds[:2], due, progress.parameters.shape, weights)
    return bank, rounds


def _ahead(progress: _Progress, X: Array) -> tuple[Array, Array]:
    """Forecasts and weights for the rows of X, with nothing learnt."""
    rounds = _run(
        progress._replace(waiting=None), X, np.nan, np.zeros(len(X) + 1, int)
    )[1]
    return rounds.notes[:, 1].copy(), rounds.weights
