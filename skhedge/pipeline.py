"""Transformers in front of a learner, with no look-ahead."""

from copy import copy, deepcopy
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import Bunch, get_tags

from skhedge._estimator import Estimator, locked
from skhedge._learners.base import OnlineLearner
from skhedge._numerics.arrays import Array, check_count
from skhedge._saving import Record
from skhedge._tables import Labels, read_table, read_target

__all__ = ["OnlinePipeline", "make_online_pipeline"]

Steps = list[tuple[str, Any]]


class OnlinePipeline(Estimator):
    """Transform each round's row, and pass it on to a learner.

    A transformer sees a round only once its action has been played. It then learns the
    row with ``partial_fit`` and transforms it. scikit-learn's ``Pipeline`` fits on all
    rows first, so that a scaler lets later rounds into earlier decisions.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers, and last a learner. They are cloned. A transformer without
        ``partial_fit`` must learn nothing from the data, or be frozen with
        ``sklearn.frozen.FrozenEstimator``, or have a `warm_up`.
    warm_up : int, default=0
        The transformers are fitted on so many rows at the start of the first call.
        Those rows are not played.

    Attributes
    ----------
    named_steps : Bunch
        The steps by name, as fitted so far.
    learner_ : learner
        The last one. Its attributes, such as ``regret_``, are the pipeline's too.

    Examples
    --------
    >>> from sklearn.preprocessing import MaxAbsScaler
    >>> from skhedge import FollowTheLeader
    >>> from skhedge.pipeline import make_online_pipeline
    >>> pipeline = make_online_pipeline(MaxAbsScaler(), FollowTheLeader())
    >>> pipeline.play([[1, 500], [1, 100], [1, 100]])
    array([[0.5, 0.5],
           [0.5, 0.5],
           [0. , 1. ]])
    >>> pipeline.sample(), pipeline.n_rounds_
    (array([[0., 1.]]), 3)
    """

    _now: tuple[Steps, Labels | None] | None = None

    def __init__(self, steps: Steps, *, warm_up: int = 0) -> None:
        self.steps = steps
        self.warm_up = warm_up

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, with those of the steps as ``step__parameter``."""
        own, nested = (
            super().get_params(deep=False),
            Pipeline(self.steps).get_params(deep),
        )
        stock = Pipeline(self.steps).get_params(deep=False)
        return {k: v for k, v in nested.items() if k not in stock} | own

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, those of the steps as ``step__parameter``."""
        for name in parameters.keys() & {"steps", "warm_up"}:
            setattr(self, name, parameters.pop(name))
        if parameters:
            self.steps = Pipeline(self.steps).set_params(**parameters).steps
        return self

    @locked
    def fit(self, X: Any, y: Any = None) -> Self:
        """Start afresh on the rows of `X`, of shape (n_rounds, n_features)."""
        self._call("fit", None, X, y)
        return self

    @locked
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Go on learning from one row or many."""
        self._call("partial_fit", self._now, X, y)
        return self

    @locked
    def play(self, X: Any, y: Any = None) -> Array | pd.DataFrame:
        """Go on learning, and return the action taken before each round."""
        return self._call("play", self._now, X, y)

    @locked
    def sample(self, n_samples: int = 1) -> Array:
        """The learner's actions for the coming round, of shape (n_samples, n_dims)."""
        self._now = self._now or (clone(Pipeline(self.steps)).steps, None)
        return self._now[0][-1][1].sample(n_samples)

    def score(self, X: Any, y: Any = None) -> float:
        """The learner's ``score`` of a copy that goes on through `X`."""
        (steps, _), X, y = self._transformed(self._now, X, y, "score")
        return steps[-1][1].score(X, y)

    def _record(self) -> Record:
        if self._now is None:
            return {}
        steps, labels = self._now
        return {"steps": steps, "labels": labels and labels.record()}

    def _restore(self, record: Record) -> None:
        if record:
            labels = record["labels"] and Labels.restored(record["labels"])
            self._now = record["steps"], labels

    def _call(self, method: str, now: Any, X: Any, y: Any) -> Any:
        now, X, y = self._transformed(now, X, y, method)
        result = getattr(now[0][-1][1], method)(X, y)
        self._now = now
        return result

    def _transformed(
        self, now: Any, X: Any, y: Any, method: str
    ) -> tuple[Any, Any, Any]:
        """Copies of the steps once they have seen X, and the rounds for the learner."""
        steps, seen = now or (clone(Pipeline(self.steps)).steps, None)
        if not (steps and hasattr(steps[-1][1], "partial_fit")):
            raise TypeError("The last step of an OnlinePipeline must be a learner.")
        steps = [*deepcopy(steps[:-1]), (steps[-1][0], copy(steps[-1][1]))]
        table = read_table(
            X,
            method in ("partial_fit", "play"),
            numeric=False,
            ordered=method != "score",
        )
        labels = table.labels.after(seen, type(self).__name__)
        X, y = table.values, read_target(y, table)
        if (
            not any(_takes_nan(step) for _, step in steps)
            and np.asarray(X).dtype.kind == "f"
        ):
            table._replace(values=np.array(X, float, order="C")).finite()
        skipped = 0 if seen else check_count(self.warm_up, "warm_up", least=0)
        if skipped >= len(X):
            raise ValueError(f"The first call needs more than warm_up={skipped} rows.")
        if method == "score" and table.index is not None:  # dates may be in any order
            X = X.reset_index(drop=True)
        for name, step in steps[:-1]:
            if step not in (None, "passthrough"):
                X = _through(name, step, X, y, skipped, is_new=not seen)
        if table.index is not None and not hasattr(X, "iloc"):
            X = pd.DataFrame(X, table.index, _names(steps[:-1], labels))
        return (steps, labels), X[skipped:], None if y is None else y[skipped:]

    @property
    def named_steps(self) -> Bunch:
        """The steps by name."""
        return Bunch(**dict(self._now[0] if self._now else self.steps))

    @property
    def learner_(self) -> Any:
        """The last step."""
        if self._now is None:
            raise NotFittedError("This OnlinePipeline has seen no round yet.")
        return self._now[0][-1][1]

    def __getattr__(self, name: str) -> Any:
        if (
            not name.endswith("_")
            or name.startswith("_")
            or not self.__sklearn_is_fitted__()
        ):
            raise AttributeError(f"This OnlinePipeline has no attribute {name!r}.")
        own = name in ("n_features_in_", "feature_names_in_")
        return getattr(self._now[1] if own and self._now else self.learner_, name)

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._now and self._now[1])


def make_online_pipeline(*steps: Any, warm_up: int = 0) -> OnlinePipeline:
    """Make an `OnlinePipeline` whose steps are named after their classes.

    Parameters
    ----------
    *steps : transformers, and last a learner
    warm_up : int, default=0

    Returns
    -------
    OnlinePipeline

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.pipeline import make_online_pipeline
    >>> list(make_online_pipeline(StandardScaler(), ContinuumHedge()).named_steps)
    ['standardscaler', 'continuumhedge']
    """
    return OnlinePipeline(make_pipeline(*steps).steps, warm_up=warm_up)


def _through(name: str, step: Any, X: Any, y: Any, warm_up: int, is_new: bool) -> Any:
    """Transform X, each row with what the step knows once it has seen that row."""

    def rows(start: int, stop: int) -> tuple[Any, Any]:
        return X[start:stop], None if y is None else y[start:stop]

    if hasattr(step, "partial_fit_transform"):
        return step.partial_fit_transform(X)
    if is_new and (warm_up or not hasattr(step, "partial_fit")):
        if not warm_up and get_tags(step).requires_fit:
            _check_learns_nothing(name, step, *rows(0, 1))
        step.fit(*rows(0, warm_up or 1))
    if not hasattr(step, "partial_fit"):
        return step.transform(X)
    parts = [step.transform(X[:warm_up])] if warm_up else []
    for t in range(warm_up, len(X)):
        parts.append(step.partial_fit(*rows(t, t + 1)).transform(X[t : t + 1]))
    return pd.concat(parts) if hasattr(parts[0], "iloc") else np.vstack(parts)


def _check_learns_nothing(name: str, step: Any, row: Any, y: Any) -> None:
    message = (
        f"Step {name!r} learns from the data but has no partial_fit. Give the pipeline "
        "a warm_up, or fit the step on earlier data and wrap it in FrozenEstimator."
    )
    try:
        with np.errstate(all="ignore"):
            fits = {joblib.hash(clone(step).fit(x, y)) for x in (row, 2 * row + 1)}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{message} On one row it says: {error}") from error
    if len(fits) > 1:
        raise ValueError(message)


def _takes_nan(estimator: Any) -> bool:
    """Whether a step may have a use for NaN. A scaler only hands it on."""
    if estimator in (None, "passthrough"):
        return False
    if not hasattr(estimator, "partial_fit"):
        return True
    return get_tags(estimator).input_tags.allow_nan and not hasattr(
        estimator, "transform"
    )


def _names(transformers: Steps, labels: Labels) -> Any:
    """The names of the columns that come out, if the transformers give them."""
    names = getattr(labels, "feature_names_in_", None)
    for _, step in transformers:
        if names is not None and hasattr(step, "get_feature_names_out"):
            names = step.get_feature_names_out(names)
        elif step not in (None, "passthrough"):
            return None
    return names


def _online(estimator: Any) -> Any:
    """An unfitted learner or OnlinePipeline that stands for `estimator`."""
    return clone(
        OnlinePipeline(estimator.steps)
        if isinstance(estimator, Pipeline)
        else estimator
    )


def _learner_and_rows(estimator: Any, X: Any, y: Any) -> tuple[OnlineLearner, Any, Any]:
    """The learner at the end of an estimator, and the rounds that it would be given."""
    if isinstance(estimator, OnlineLearner):
        return estimator, X, y
    if isinstance(estimator, Pipeline):
        rows = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return _learner_and_rows(estimator[-1], rows, y)
    if isinstance(estimator, OnlinePipeline):
        (steps, _), X, y = estimator._transformed(estimator._now, X, y, "score")
        return _learner_and_rows(steps[-1][1], X, y)
    if hasattr(estimator, "best_estimator_"):
        return _learner_and_rows(estimator.best_estimator_, X, y)
    raise TypeError(
        f"Regret needs a learner, or a pipeline that ends in one: {estimator!r}."
    )
