"""Combine forecasts as their targets come in."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags, column_or_1d

from skhedge._driver.parameters import ChangedParametersError
from skhedge._estimator import Estimator, locked
from skhedge._learners.aggregation import Block, Fan, Progress
from skhedge._learners.experts import Bank, Settings
from skhedge._numerics.arrays import Array, check_count
from skhedge._regret import minimize
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import (
    Labels,
    Table,
    as_batch,
    check_aligned,
    is_empty,
    read_table,
    read_target,
    required_target,
)
from skhedge.losses import Absolute, Envelope, Pinball, Squared
from skhedge.metrics import crps
from skhedge.spaces import Simplex

__all__ = ["ExpertAggregator"]

_NAMED = {"squared": Squared(), "absolute": Absolute(), "percentage": Absolute()}


class ExpertAggregator(RegressorMixin, Estimator):
    """Forecast with a weighted mean of experts, and learn the weights online.

    Each column of `X` holds an expert's forecasts. NaN says that it is absent from a
    round, and the others then share its weight; with no expert, the forecast is NaN.
    A NaN in `y` is a target that never came. Four learners differ in rate and
    forgetting, and a fifth weighs them, so nothing needs tuning, in any units.

    A table with new named columns beside all the old ones adds those experts, as if
    they had been absent so far: they start level with the aggregate.

    If targets come late, call `predict` when the forecasts are due and `partial_fit`
    when the targets are there. On past data, `delay` and `block` hold the targets back
    in the same way, and learn from the forecasts as they were issued.

    Parameters
    ----------
    loss : {"squared", "absolute", "percentage", "pinball"} or link, default="squared"
        "percentage" is the absolute error over ``abs(y)``. A link is one of
        `skhedge.losses.Pinball` and `skhedge.losses.Huber`.
    quantile : float in (0, 1) or list of them, default=0.5
        Of the "pinball" loss. With a list, forecasts have a column for each, and never
        cross. They lie around the median, which the attributes then describe.
    offset : bool, default=False
        Whether to learn a term that is added to the mean. It takes one to reach a
        quantile outside the experts' range, or to undo a bias that they share.
        Many quantiles always have one.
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
        Over the rounds that had a target; for many quantiles, over those too.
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

    _progress: Progress | None = None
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
        quantile: float | Sequence[float] = 0.5,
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh, on rounds as for `play`."""
        if is_empty(X := as_batch(X), y):
            raise ValueError("X holds no round, but fit needs at least one.")
        table = read_table(X, False).finite(missing=True)
        target = read_target(required_target(y, self), table, missing=True)
        column_or_1d(np.atleast_1d(np.asarray(y)), warn=True)
        if np.isnan(target).all():
            raise ValueError(
                "y contains NaN in every round: there is nothing to learn."
            )
        if not (weights := _sample_weights(sample_weight, table)).any():
            raise ValueError("sample_weight is zero in every round.")
        self._progress = self._learnt(None, table, target, weights)[0]
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on learning from one round or many."""
        self._play(X, y, sample_weight)
        return self

    def play(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Go on learning, and return the forecast made before each target was seen.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_experts) or (n_experts,)
        y : array-like of shape (n_rounds,), or float
        sample_weight : array-like of shape (n_rounds,) or float, optional
            Multiplies each round's loss. At 0, nothing is learnt from the round.

        Returns
        -------
        ndarray of shape (n_rounds,), or (n_rounds, n_quantiles)
            A Series or a DataFrame with the index of `X`, if `X` is a DataFrame.
        """
        forecasts, index = self._play(X, y, sample_weight)
        if index is None:
            return forecasts
        if forecasts.ndim == 1:
            return pd.Series(forecasts, index)
        return pd.DataFrame(forecasts, index, list(self._settings().quantiles))

    @locked
    def predict(self, X: Any) -> Array:
        """Forecast by the current weights, which are equal at first. Nothing is learnt.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_experts) or (n_experts,)

        Returns
        -------
        ndarray of shape (n_rounds,), or (n_rounds, n_quantiles)
        """
        return self._ahead(X, self._settings().quantiles)

    @locked
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """An interval around each forecast. Nothing is learnt.

        Its ends are tracked quantiles. So over the rounds that are learnt, it holds the
        target about so often, also if the errors shift.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_experts) or (n_experts,)
        coverage : float in (0, 1), default=0.9

        Returns
        -------
        ndarray of shape (n_rounds, 2)
            The lower and the upper ends.
        """
        tail = (1 - _level(coverage, "coverage")) / 2
        return self._ahead(X, (tail, 1 - tail))

    def _ahead(self, X: Any, quantiles: tuple[float, ...]) -> Array:
        """These quantiles, or else the forecasts."""
        table = read_table(as_batch(X, self._seen), True, ordered=False)
        X = table.finite(missing=True).values
        known = self._progress
        if known and not quantiles:  # then new columns need not widen the past
            known = known._replace(blocks=())
        progress = self._progress_for(known, table)
        forecasts = progress.ahead(X)[0]
        if not quantiles:
            return forecasts
        levels, places = _rising(quantiles)
        return progress.fan(levels)[0].around(X, forecasts)[:, places]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the forecasts; for many quantiles, minus their `metrics.crps`.

        Rounds that lack a target or a forecast are left out.
        """
        check_aligned(X, y)
        if quantiles := self._settings().quantiles:
            return -crps(y, self.predict(X), quantiles, sample_weight=sample_weight)
        X = as_batch(X, self._seen)
        table = read_table(X, True, ordered=False)
        y = read_target(required_target(y, self), table, missing=True)
        forecasts = self.predict(X)
        weights = _sample_weights(sample_weight, table)
        if not (counts := ~np.isnan(y - forecasts)).any():
            raise ValueError("No round has both a forecast and a target.")
        return r2_score(y[counts], forecasts[counts], sample_weight=weights[counts])

    @locked
    def _play(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Any]:
        if is_empty(X := as_batch(X, self._seen), y):
            quantiles = self._settings().quantiles
            shape = (0, len(quantiles)) if quantiles else 0
            return np.empty(shape), X.index if isinstance(X, pd.DataFrame) else None
        table = read_table(X, True).finite(missing=True)
        target = read_target(required_target(y, self), table, missing=True)
        weights = _sample_weights(sample_weight, table)
        self._progress, forecasts = self._learnt(self._progress, table, target, weights)
        return forecasts, table.index

    def _record(self) -> Record:
        if (progress := self._progress) is None:
            return {}
        return {
            "settings": tuple(progress.settings),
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
            self._progress = Progress(
                Settings(*record["settings"]),
                Labels.restored(record["labels"]),
                Bank(
                    record["regrets"],
                    record["squares"],
                    record["scalars"],
                    record["clipping"],
                ),
                {},
                record["waiting"] and Block.restored(record["waiting"]),
                record["n_rounds"],
                tuple(map(Block.restored, record["history"])),
            )

    def _link(self) -> Envelope:
        if self.loss == "pinball":
            return Pinball(
                0.5 if np.ndim(self.quantile) else _level(self.quantile, "quantile")
            )
        if np.ndim(self.quantile) or self.quantile != 0.5:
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
            bool(self.offset or np.ndim(self.quantile)),
            check_count(self.delay, "delay", least=0),
            check_count(self.block, "block"),
            self._quantiles(),
        )

    def _quantiles(self) -> tuple[float, ...]:
        """The levels, if there are many."""
        if not np.ndim(self.quantile):
            return ()
        if not len(levels := np.ravel(self.quantile).tolist()):
            raise ValueError("quantile holds no level.")
        return tuple(_level(level, "quantile") for level in levels)

    def _progress_for(self, progress: Progress | None, table: Table) -> Progress:
        """`progress`, or a first one, once parameters and table are known to fit."""
        parameters = self._settings()
        if progress is None:
            return Progress(
                parameters, table.labels, Bank.new(table.values.shape[1]), {}
            )
        if parameters != progress.settings:
            raise ChangedParametersError("A parameter")
        if places := table.labels.places_of(progress.labels):
            progress = progress.widened(table.labels, places)
        return progress._replace(
            labels=table.labels.after(progress.labels, type(self).__name__)
        )

    def _learnt(
        self, progress: Progress | None, table: Table, y: Array, sample_weights: Array
    ) -> tuple[Progress, Array]:
        """The progress after these rounds, and their forecasts."""
        progress = self._progress_for(progress, table)
        if progress.settings.is_relative and not y.all():
            raise ValueError(
                f"A percentage of y[{(y == 0).argmax()}] = 0 has no meaning."
            )
        index = pd.Index(table.index) if type(table.index) is list else table.index
        progress, forecasts = progress.after(table.values, y, sample_weights, index)
        if progress.settings.quantiles:
            levels, places = _rising(progress.settings.quantiles)
            forecasts = progress.fan(levels)[1][-len(y) :, places]
        return progress, forecasts

    @property
    def _seen(self) -> Labels | None:
        return None if self._progress is None else self._progress.labels

    def _fitted(self) -> Progress:
        if self._progress is None:
            raise NotFittedError("This ExpertAggregator has seen no round yet.")
        return self._progress

    @locked
    def _errors(self) -> tuple[Array, Array, Array]:
        """Where rounds count: errors, last the aggregate's; who forecast; weights."""
        X, notes, _, weights, _ = Block.joined(*self._fitted().blocks)
        if not (counts := np.isfinite(notes).all(axis=1) & (weights > 0)).any():
            raise ValueError("No round has had both a forecast and a target.")
        X, y, own = X[counts], notes[counts, :1], notes[counts, 1:2]
        relative = self._fitted().settings.is_relative
        errors = np.hstack([np.where(np.isnan(X), own, X), own]) - y
        weights = weights[counts] / weights[counts].mean()
        return errors / (np.abs(y) if relative else 1), ~np.isnan(X), weights

    def _average(self, errors: Array, weights: Array) -> Array:
        return (
            weights
            @ self._fitted().settings.link.value(errors, np.zeros(1))
            / len(weights)
        )

    @property
    @locked
    def weights_(self) -> Array:
        """The weights of the coming round, of shape (n_experts,)."""
        return self._fitted().ahead(np.zeros((1, self.n_features_in_)))[1][0]

    @property
    @locked
    def offset_(self) -> float:
        """What is added to the weighted mean in the coming round."""
        return float(self._fitted().ahead(np.zeros((1, self.n_features_in_)))[0][0])

    @property
    @locked
    def weights_history_(self) -> pd.DataFrame:
        """The weights of each round, of shape (n_rounds, n_experts)."""
        _, _, weights, _, index = Block.joined(*self._fitted().blocks)
        return pd.DataFrame(weights, index, self._fitted().labels.columns, copy=True)

    @property
    @locked
    def average_loss_(self) -> float:
        """The mean loss of the forecasts."""
        errors, _, weights = self._errors()
        if not (progress := self._fitted()).settings.quantiles:
            return float(self._average(errors[:, -1], weights))
        levels = _rising(progress.settings.quantiles)[0]
        rounds = Block.joined(*progress.blocks)
        forecasts = Fan.new(levels, progress).after(progress)[1]
        y = rounds.notes[:, 0]
        return crps(y, forecasts, levels, sample_weight=rounds.sample_weights) / 2

    @property
    @locked
    def expert_losses_(self) -> pd.Series:
        """The mean loss of each expert."""
        errors, spoke, weights = self._errors()
        losses = np.where(
            spoke.any(axis=0), self._average(errors[:, :-1], weights), np.nan
        )
        return pd.Series(losses, self._fitted().labels.columns)

    @property
    @locked
    def best_expert_(self) -> Any:
        """The expert that does best against each other one, where both forecast."""
        errors, spoke, weights = self._errors()
        progress = self._fitted()
        weighted = weights[:, None] * spoke
        losses = progress.settings.link.value(errors[:, :-1], np.zeros(1)) * weighted
        shared = losses.T @ spoke  # of expert i, in the rounds in which j forecast too
        deficits = (shared - shared.T) / np.maximum(spoke.T @ weighted, 1e-300)
        n_forecasts = weighted.sum(axis=0)
        worst = np.where(n_forecasts > 0, deficits.max(axis=1), np.inf)
        best = int(
            np.lexsort([losses.sum(axis=0) / np.maximum(n_forecasts, 1e-300), worst])[0]
        )
        return (
            best if progress.labels.columns is None else progress.labels.columns[best]
        )

    @property
    @locked
    def best_weights_(self) -> Array:
        """The best fixed convex mix in hindsight, of shape (n_experts,)."""
        errors, spoke, weights = self._errors()
        link = self._fitted().settings.link
        if np.ptp(weights):  # a weight can go into the errors of a homogeneous loss
            if not (link.is_quadratic or link.is_kinked):
                raise ValueError(f"Under sample_weight, {link} has no best_weights_.")
            errors *= weights[:, None] ** (0.5 if link.is_quadratic else 1)
        space = Simplex(spoke.shape[1], upper=spoke.any(axis=0))
        zeros = np.zeros(len(errors))
        losses = link(errors[:, :-1], zeros)
        return minimize(space, CumulativeLoss.on(space).add(losses, zeros)).point

    @property
    @locked
    def best_loss_(self) -> float:
        """The mean loss of `best_weights_`."""
        errors, _, weights = self._errors()
        return float(self._average(errors[:, :-1] @ self.best_weights_, weights))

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
        # scikit-learn's one way to let `predict` take a vector.
        tags.no_validation = True
        tags.regressor_tags.poor_score = True  # on features that are not forecasts
        return tags


def _level(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be between 0 and 1, got {value!r}.")
    return float(value)


def _rising(quantiles: tuple[float, ...]) -> tuple[tuple[float, ...], Array]:
    """The distinct levels in order, and the place of each given one among them."""
    levels, places = np.unique(quantiles, return_inverse=True)
    return tuple(levels.tolist()), places


def _sample_weights(sample_weight: Any, table: Table) -> Array:
    if sample_weight is None:
        return np.ones(len(table.values))
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(table.values), sample_weight)
    weights = read_target(sample_weight, table, name="sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()}.")
    return weights
