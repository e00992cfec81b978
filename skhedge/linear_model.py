"""Linear models whose coefficients are a learner's action."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skhedge._driver.access import (
    current_state,
    given_loss,
    given_space,
    with_state,
)
from skhedge._driver.learner import OnlineLearner
from skhedge._estimator import Estimator, locked
from skhedge._learners.moments import Means, Moments
from skhedge._learners.newton_step import OnlineNewtonStep
from skhedge._learners.point_learner import steps_without_units
from skhedge._learners.regularized_leader import FollowTheRegularizedLeader
from skhedge._learners.scaling import Scaling
from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge._tables import (
    Labels,
    as_batch,
    check_aligned,
    is_empty,
    read_table,
    read_target,
    required_target,
)
from skhedge.losses import Logistic
from skhedge.spaces import Euclidean

__all__ = ["OnlineClassifier", "OnlineRegressor"]


class _LinearModel(Estimator):
    learner_: Any
    _loss: Any
    _scales_target: bool  # whether the target is a quantity, with a unit and an origin
    _seen: Labels | None = None
    _level = 0.0  # taken off the targets, so that the learner need not travel there
    _statistics: Means | Moments | None = None  # of the features, and last the target
    _costly = frozenset(["coef_", "intercept_"])  # the mode of a density takes a search

    def __init__(
        self,
        learner: OnlineLearner | None = None,
        *,
        fit_intercept: bool | Literal["auto"] = "auto",
    ) -> None:
        self.learner = learner
        self.fit_intercept = fit_intercept

    def _default(self) -> OnlineLearner:
        raise NotImplementedError

    def _new_learner(self, n_features: int) -> OnlineLearner:
        if self.fit_intercept not in (True, False, "auto"):
            raise ValueError(
                f'fit_intercept must be a bool or "auto", got {self.fit_intercept!r}.'
            )
        learner = self._default() if self.learner is None else clone(self.learner)
        if given_loss(learner) == "linear":
            learner.set_params(loss=self._loss)
        if (space := given_space(learner)) is None:
            has_intercept = bool(self.fit_intercept) and not self._is_ridge
            return learner.set_params(space=Euclidean(n_features + has_intercept))
        extra = (0, 1) if self.fit_intercept == "auto" else (self.fit_intercept,)
        if space.n_dims - n_features not in extra:
            raise ValueError(
                f"The space has {space.n_dims} coordinates, but X has {n_features} "
                f"features and fit_intercept is {self.fit_intercept!r}. An intercept "
                "is the last coordinate."
            )
        return learner

    @locked
    def _learn(self, X: Any, y: Any, afresh: bool, **attributes: Any) -> Self:
        table = read_table(X, not afresh, ordered=False).finite()
        seen = None if afresh else self._seen
        labels = table.labels.after(seen, type(self).__name__)
        X = table.values
        y = read_target(y, table)
        if seen:
            learner = copy(self.learner_)
            statistics = self._statistics
            level = self._level
        else:
            learner = self._new_learner(X.shape[1])
            statistics = self._new_statistics(learner, X.shape[1])
            is_centred = isinstance(statistics, Moments) and statistics.centred
            level = float(y[0]) if is_centred and self._scales_target else 0.0

        if isinstance(statistics, Means):
            statistics, rows = statistics.helmert(np.column_stack([X, y]))
            learner.partial_fit(rows[:, :-1], rows[:, -1])
        elif isinstance(statistics, Moments):
            learner, statistics = self._learn_standardised(
                learner, statistics, X, y - level
            )
        else:
            learner.partial_fit(
                _with_ones(X, current_state(learner).space.n_dims), y - level
            )
        self.learner_ = learner
        self._seen = labels
        self._level = level
        self._statistics = statistics
        self.__dict__.update(attributes)
        return self

    @property
    def _is_ridge(self) -> bool:
        return self.learner is None and self._scales_target

    def _new_statistics(
        self, learner: OnlineLearner, n_features: int
    ) -> Means | Moments | None:
        """What to keep of the columns. The user's own set or rate fixes the units."""
        if self._is_ridge:
            return Means(0, np.zeros(n_features + 1)) if self.fit_intercept else None
        if self.learner is None or (
            steps_without_units(learner)
            and given_space(self.learner) is None
            and getattr(learner, "start", None) is None
        ):
            return Moments.new(n_features + 1, centred=bool(self.fit_intercept))
        return None

    def _learn_standardised(
        self, learner: Any, moments: Moments, X: Array, y: Array
    ) -> tuple[Any, Moments]:
        """Learn as if the columns were standardised, and give their moments too."""
        start = 0
        n_dims = current_state(learner).space.n_dims
        for moments, rows, is_new in moments.blocks(np.column_stack([X, y])):  # noqa: B020
            if is_new:
                state: Any = current_state(learner)
                scaling = self._scaling(moments, n_dims)
                state = state.replace(strategy=state.strategy.rescaled(scaling))
                learner = with_state(learner, state)
            labels = y[start : start + len(rows)]
            start = start + len(rows)
            targets = rows[:, -1] if self._scales_target else labels
            learner.partial_fit(_with_ones(rows[:, :-1], n_dims), targets)
        return learner, moments

    def _scaling(self, moments: Moments, n_dims: int) -> Scaling:
        means, spreads = moments.used_means[:-1], moments.used_spreads[:-1]
        # A constant column gets no gradient, so any unit of about its size will do.
        spreads = np.where(spreads > 0, spreads, np.maximum(np.abs(means), 1))
        target = (self._scales_target and moments.used_spreads[-1]) or 1.0
        return Scaling(
            target / np.append(spreads, 1)[:n_dims], np.append(means, 0)[:n_dims]
        )

    def _record(self) -> Record:
        statistics = self._statistics
        return {
            "labels": self._seen and self._seen.record(),
            "target_origin": self._level,
            "means": statistics._asdict() if isinstance(statistics, Means) else None,
            "moments": statistics._asdict()
            if isinstance(statistics, Moments)
            else None,
        }

    def _restore(self, record: Record) -> None:
        self._seen = record["labels"] and Labels.restored(record["labels"])
        self._level = record["target_origin"]
        if record["means"]:
            self._statistics = Means(**record["means"])
        if record["moments"]:
            self._statistics = Moments(**record["moments"])

    def __sklearn_is_fitted__(self) -> bool:
        return self._seen is not None

    def _target(self, y: Any) -> Any:
        y = np.asarray(as_batch(required_target(y, self)))
        return column_or_1d(np.atleast_1d(y), warn=True)

    @locked
    def _parts(self) -> tuple[Array, float]:
        n_features = self._labels.n_features_in_
        state = current_state(self.learner_)
        action = state.strategy.mean() if state.decision == "mean" else state.mode()
        coef = action[:n_features].copy()
        intercept = action[n_features:].sum() + self._level
        if isinstance(self._statistics, Means):
            intercept = self._statistics.means[-1] - self._statistics.means[:-1] @ coef
        return coef, float(intercept)

    def _scores(self, X: Any) -> Array:
        coef, intercept = self._parts()
        is_dict = isinstance(X, Mapping)
        table = read_table(as_batch(X, self._seen), is_dict, ordered=False)
        table.finite().labels.after(self._labels, type(self).__name__)
        return table.values @ coef + intercept

    @property
    def _labels(self) -> Labels:
        if self._seen is None:
            raise NotFittedError(f"This {type(self).__name__} has not been fitted yet.")
        return self._seen

    @property
    def n_features_in_(self) -> int:
        """Number of features."""
        return self._labels.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """Their names, if they had any."""
        return self._labels.feature_names_in_


def _with_ones(X: Array, n_dims: int) -> Array:
    """X with a column for the intercept, if the space has a coordinate for one."""
    return np.column_stack([X, np.ones(len(X))]) if n_dims > X.shape[1] else X


class OnlineRegressor(RegressorMixin, _LinearModel):
    """Linear regression in one pass, by any learner, on any set and under any loss.

    Parameters
    ----------
    learner : learner, optional
        Its space holds the coefficients, and is all of Rⁿ if not given. Its `loss`
        is "squared" if not given. The default equals scikit-learn's ``Ridge()``. A
        gradient learner with no space and no rate steps as if features and target were
        standardised, so their units and origins do not matter.
    fit_intercept : bool or "auto", default="auto"
        The intercept is the last coordinate of the space. "auto" fits one unless the
        space has no coordinate to spare.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The learner's likeliest action, or its mean under ``decision="mean"``.
    intercept_ : float
    learner_ : learner

    Examples
    --------
    A slope that is either 0 or at least 1:

    >>> from skhedge import ContinuumHedge
    >>> from skhedge.linear_model import OnlineRegressor
    >>> from skhedge.spaces import Box
    >>> learner = ContinuumHedge(Box(-1e-3, 1e-3) | Box(1, 5))
    >>> OnlineRegressor(learner).fit([[1], [2], [3]], [0.7, 1.4, 2.1]).predict([[10]])
    array([10.])
    """

    _loss, _scales_target = "squared", True

    def _default(self) -> OnlineLearner:
        return FollowTheRegularizedLeader(rate=0.5, linearize=False, random_state=0)

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh on `X`, of shape (n_samples, n_features), and a `y` a row."""
        check_aligned(X, y)
        return self._learn(X, self._target(y), afresh=True)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on learning from one row or many."""
        if is_empty(X := as_batch(X, self._seen), y):
            return self
        check_aligned(X, y)
        return self._learn(X, self._target(y), afresh=False)

    def predict(self, X: Any) -> Array:
        """The predictions, of shape (n_samples,)."""
        return self._scores(X)

    @property
    def coef_(self) -> Array:
        """The coefficients, of shape (n_features,)."""
        return self._parts()[0]

    @property
    def intercept_(self) -> float:
        """The intercept."""
        return self._parts()[1]


class OnlineClassifier(ClassifierMixin, _LinearModel):
    """Binary linear classification in one pass, by any learner and on any set.

    Parameters
    ----------
    learner : learner, optional
        As for `OnlineRegressor`. Its `loss` sees the classes as -1 and 1, and is the
        logistic loss if not given. The default is the online Newton step, for which
        the units and origins of the features do not matter.
    fit_intercept : bool or "auto", default="auto"
        As for `OnlineRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
    learner_ : learner

    Examples
    --------
    >>> from skhedge.linear_model import OnlineClassifier
    >>> model = OnlineClassifier().fit([[-1], [1], [-2], [2]], ["no", "yes"] * 2)
    >>> model.predict([[3]]).tolist()
    ['yes']
    """

    _loss = Logistic()
    _scales_target = False

    def _default(self) -> OnlineLearner:
        return OnlineNewtonStep(beta=0.5, epsilon=16.0, random_state=0)

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh on `X`, of shape (n_samples, n_features), and a `y` a row."""
        return self._classify(X, y, None, afresh=True)

    @locked
    def partial_fit(self, X: Any, y: Any, classes: ArrayLike | None = None) -> Self:
        """Go on learning. The first call needs `classes`, unless `y` holds both."""
        if is_empty(X := as_batch(X, self._seen), y):
            return self
        if self._seen is not None:
            if classes is not None and not np.array_equal(
                np.unique(classes), self.classes_
            ):
                raise ValueError(f"classes is {classes}, but was {self.classes_}.")
            classes = self.classes_
        return self._classify(X, y, classes, afresh=False)

    @locked
    def _classify(
        self, X: Any, y: Any, classes: ArrayLike | None, afresh: bool
    ) -> Self:
        check_aligned(X := as_batch(X), y)
        y = self._target(y)
        if y.dtype == object:
            if (is_missing := pd.isna(y)).any():
                raise ValueError(f"y has no label in row {is_missing.argmax()}.")
            y = pd.Series(y, dtype=object).infer_objects().to_numpy()
        if afresh or self._seen is None:
            read_table(X, not afresh, ordered=False)  # its errors come first
            assert_all_finite(y, input_name="y")
            check_classification_targets(y)
            classes = np.unique(y if classes is None else classes)
        assert isinstance(classes, np.ndarray)
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported. There are {len(classes)} "
                "classes: wrap the model in OneVsRestClassifier, or for 1 class, "
                "pass classes."
            )
        if not (known := (y == classes[0]) | (y == classes[1])).all():
            raise ValueError(
                f"y[{known.argmin()}] is {y[known.argmin()]!r}, not one of {classes}."
            )
        return self._learn(
            X, np.where(y == classes[1], 1.0, -1.0), afresh, classes_=classes
        )

    def decision_function(self, X: Any) -> Array:
        """The log odds of ``classes_[1]``, of shape (n_samples,)."""
        return self._scores(X)

    def predict_proba(self, X: Any) -> Array:
        """The chance of each class under the logistic link, of shape (n_samples, 2)."""
        return expit(np.outer(self._scores(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likelier class, of shape (n_samples,)."""
        chosen = (self._scores(X) > 0).astype(int)
        return self.classes_[chosen]

    @property
    def coef_(self) -> Array:
        """The coefficients, of shape (1, n_features)."""
        return self._parts()[0][None]

    @property
    def intercept_(self) -> Array:
        """The intercept, of shape (1,)."""
        return np.array([self._parts()[1]])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
