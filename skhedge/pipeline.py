"""Transformers in front of a learner, with no look-ahead."""

from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if

from skhedge._driver.contextual import ContextualLearner
from skhedge._driver.learner import OnlineLearner
from skhedge._estimator import Estimator, locked
from skhedge._numerics.arrays import Array, check_count
from skhedge._saving import Record
from skhedge._tables import (
    Labels,
    Table,
    as_batch,
    check_aligned,
    in_order,
    indexed_by_dates,
    is_empty,
    per_row_options,
    read_columns,
    read_table,
    read_target,
)
from skhedge._transformers import Steps, dense, names_out, takes_nan, transformed_online

__all__ = ["OnlinePipeline", "make_online_pipeline"]


def _last_step_has(name: str) -> Callable[[OnlinePipeline], bool]:
    return lambda pipeline: hasattr(pipeline._last_step, name)


class OnlinePipeline(Estimator):
    """Transform each round's row, and pass it on to a learner.

    A transformer sees a round only once its action has been played. It then learns the
    row with ``partial_fit`` and transforms it. scikit-learn's ``Pipeline`` fits on all
    rows first, so that a scaler lets later rounds into earlier decisions.

    The pipeline has those of ``play``, ``sample``, ``estimate_loss`` and the methods of
    prediction that its last step has, and passes on their options, such as ``within``
    and ``actions``. Sparse output is made dense.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers, and last a learner, a linear model or an aggregator. They are
        cloned. A transformer without ``partial_fit`` must learn nothing from the data,
        or be frozen with ``sklearn.frozen.FrozenEstimator``, or have a `warm_up`.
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
        own = super().get_params(deep=False)
        nested = Pipeline(self.steps).get_params(deep)
        stock = Pipeline(self.steps).get_params(deep=False)
        return {k: v for k, v in nested.items() if k not in stock} | own

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, those of the steps as ``step__parameter``."""
        for name in parameters.keys() & {"steps", "warm_up"}:
            setattr(self, name, parameters.pop(name))
        if parameters:
            self.steps = Pipeline(self.steps).set_params(**parameters).steps
        return self

    def get_metadata_routing(self) -> Any:
        """A learner with features gets the metadata that it has requested."""
        if not _has_features(self._last_step):
            return super().get_metadata_routing()
        mapping = MethodMapping()
        for method in "fit", "partial_fit", "predict", "score":
            mapping.add(caller=method, callee=method)
        router = MetadataRouter(owner=self)
        return router.add(learner=self._last_step, method_mapping=mapping)

    @locked
    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Start afresh on the rows of `X`, of shape (n_rounds, n_features)."""
        self._call("fit", None, X, y, **options)
        return self

    @locked
    def partial_fit(
        self, X: Any, y: Any = None, classes: ArrayLike | None = None, **options: Any
    ) -> Self:
        """Go on learning from one row or many. `classes` is for a classifier."""
        options |= {} if classes is None else {"classes": classes}
        self._call("partial_fit", self._now, X, y, **options)
        return self

    @available_if(_last_step_has("play"))
    @locked
    def play(self, X: Any, y: Any = None, **options: Any) -> Array | pd.DataFrame:
        """Go on learning, and return the action taken before each round."""
        return self._call("play", self._now, X, y, **options)

    @available_if(_last_step_has("sample"))
    @locked
    def sample(self, *arguments: Any, **options: Any) -> Any:
        """The learner's ``sample``. If that takes features, they are transformed."""
        self._now = self._now or (clone(Pipeline(self.steps)).steps, None)
        last = self._now[0][-1][1]
        if _has_features(last):
            X, *others = arguments or [options.pop("X")]
            arguments = self._features_to_act_on(X), *others
        return last.sample(*arguments, **options)

    def _features_to_act_on(self, X: Any) -> Any:
        """X as `play` would transform it. Only copies of the transformers learn it."""
        if self.warm_up and not self.__sklearn_is_fitted__():
            raise NotFittedError("This OnlinePipeline has not had its warm_up yet.")
        return self._transformed(
            self._now, as_batch(X, self._now and self._now[1]), None, "play"
        )[1]

    @available_if(_last_step_has("predict"))
    def predict(self, X: Any, **options: Any) -> Array:
        """The last step's predictions, of shape (n_samples,). Nothing is learnt."""
        model, X = self._model_and_features(X)
        return model.predict(X, **options)

    @available_if(_last_step_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """The last step's chance of each class, of shape (n_samples, n_classes)."""
        model, X = self._model_and_features(X)
        return model.predict_proba(X)

    @available_if(_last_step_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """The last step's ``decision_function``."""
        model, X = self._model_and_features(X)
        return model.decision_function(X)

    @available_if(_last_step_has("predict_interval"))
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """The last step's ``predict_interval``."""
        model, X = self._model_and_features(X)
        return model.predict_interval(X, coverage)

    @available_if(_last_step_has("estimate_loss"))
    def estimate_loss(self, X: Any, y: Any, **options: Any) -> Any:
        """The last step's ``estimate_loss`` from a log."""
        model, X = self._model_and_features(X)
        return model.estimate_loss(X, y, **options)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        **options: Any,
    ) -> float:
        """The last step's ``score``.

        For a step that predicts, that is of its predictions, under `sample_weight`.
        For a learner, it is of a copy that goes on through `X`.
        """
        options |= {} if sample_weight is None else {"sample_weight": sample_weight}
        if hasattr(self._last_step, "predict"):
            model, X = self._model_and_features(X)
            return model.score(X, y, **options)
        (steps, _), X, y = self._transformed(self._now, X, y, "score")
        return steps[-1][1].score(X, y, **options)

    def _record(self) -> Record:
        if self._now is None:
            return {}
        steps, labels = self._now
        return {"steps": steps, "labels": labels and labels.record()}

    def _restore(self, record: Record) -> None:
        if record:
            labels = record["labels"] and Labels.restored(record["labels"])
            self._now = record["steps"], labels

    def _call(self, method: str, now: Any, X: Any, y: Any, **options: Any) -> Any:
        if is_empty(X := as_batch(X, now and now[1]), y):
            if method == "fit":
                raise ValueError("X holds no round, but fit needs at least one.")
            last = now[0][-1][1] if now else clone(self.steps[-1][1])
            return getattr(last, method)(X, y, **options)
        if self.warm_up and not (now and now[1]):
            per_row = per_row_options(options).items()
            options |= {name: value[self.warm_up :] for name, value in per_row}
        now, X, y = self._transformed(now, X, y, method)
        result = getattr(now[0][-1][1], method)(X, y, **options)
        self._now = now
        return result

    def _transformed(
        self, now: Any, X: Any, y: Any, method: str
    ) -> tuple[Any, Any, Any]:
        """Copies of the steps once they have seen X, and the rounds for the learner."""
        steps, seen = now or (clone(Pipeline(self.steps)).steps, None)
        if not (steps and hasattr(steps[-1][1], "partial_fit")):
            raise TypeError("The last step of an OnlinePipeline must be a learner.")
        name, last = steps[-1]
        # Our estimators swap in a new state; others change theirs in place.
        last = copy(last) if isinstance(last, Estimator) else deepcopy(last)
        steps = [*deepcopy(steps[:-1]), (name, last)]
        table = _read(
            X,
            steps,
            one_row=method in ("partial_fit", "play"),
            ordered=method != "score"
            and not (_takes_any_order(last) or _has_features(last)),
        )
        if seen and table.labels.places_of(seen):  # each step adds them, or refuses
            seen = seen.widened(table.labels)
        labels = table.labels.after(seen, type(self).__name__)
        X = table.values
        y = _target(y, table, last)
        skipped = 0 if seen else check_count(self.warm_up, "warm_up", least=0)
        if skipped >= len(X):
            raise ValueError(f"The first call needs more than warm_up={skipped} rows.")
        if method == "score" and table.index is not None:  # dates may be in any order
            X = X.reset_index(drop=True)
        for name, step in steps[:-1]:
            if step not in (None, "passthrough"):
                X = transformed_online(name, step, X, y, skipped, is_new=not seen)
        X = _labelled(X, table.index, steps, labels)
        if isinstance(y, pd.DataFrame) and isinstance(X, pd.DataFrame):
            y.index = X.index
        return (steps, labels), X[skipped:], None if y is None else y[skipped:]

    def _model_and_features(self, X: Any) -> tuple[Any, Any]:
        """The last step, and X as the transformers give it now."""
        steps, seen = self._now or (self.steps, None)
        if seen is None:
            raise NotFittedError("This OnlinePipeline has seen no round yet.")
        model = steps[-1][1]
        one_row = isinstance(X, Mapping) or not _takes_any_order(model)
        table = _read(as_batch(X, seen), steps, one_row=one_row, ordered=False)
        X = table.values
        labels = table.labels.after(seen, type(self).__name__)
        for name, step in steps[:-1]:
            if step not in (None, "passthrough"):
                X = dense(name, step.transform(X))
        return model, _labelled(X, table.index, steps, labels)

    @property
    def _last_step(self) -> Any:
        return self.steps[-1][1]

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self, "predict"):
            last = get_tags(self._last_step)
            tags.estimator_type = last.estimator_type
            tags.target_tags = last.target_tags
            tags.classifier_tags = last.classifier_tags
            tags.regressor_tags = last.regressor_tags
            tags.input_tags.allow_nan = all(
                get_tags(step).input_tags.allow_nan
                for _, step in self.steps
                if step not in (None, "passthrough")
            )
        return tags


def make_online_pipeline(*steps: Any, warm_up: int = 0) -> OnlinePipeline:
    """Make an `OnlinePipeline` whose steps are named after their classes.

    Parameters
    ----------
    *steps : transformers, and last a learner, a linear model or an aggregator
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


def _takes_any_order(last: Any) -> bool:
    """Whether the last step's rows are samples, as in scikit-learn, and not rounds."""
    return hasattr(last, "predict") and not hasattr(last, "play")


def _has_features(last: Any) -> bool:
    """Whether the last step's rows are features, of which many may share a date."""
    return isinstance(last, ContextualLearner)


def _read(X: Any, steps: Steps, *, one_row: bool, ordered: bool) -> Table:
    first = steps[0][1]
    learns_online = hasattr(first, "partial_fit") or hasattr(
        first, "partial_fit_transform"
    )
    if learns_online and not _has_features(first):  # then it has no use for dates
        X = indexed_by_dates(X)
    table = read_table(X, one_row, numeric=False, ordered=ordered)
    has_use_for_nan = any(takes_nan(step) for _, step in steps)
    if not has_use_for_nan and np.asarray(table.values).dtype.kind == "f":
        table._replace(values=np.array(table.values, float, order="C")).finite()
    return table


def _target(y: Any, table: Table, last: Any) -> Any:
    """`y` with a value for each row. Labels stay what they are."""
    if y is not None and _has_features(last):
        y, names = in_order(y, len(table.values), None, "y")
        columns = read_columns(y, table, "y")
        if names:  # the learner matches them
            return pd.DataFrame(columns, columns=names["y"])
        return columns[:, 0] if columns.shape[1] == 1 else columns
    if y is None or not _takes_any_order(last):
        return read_target(y, table, missing=takes_nan(last))
    check_aligned(table, y)
    y = np.atleast_1d(np.asarray(y))
    if len(y) != len(table.values):
        raise ValueError(f"X has {len(table.values)} rows, but y has {len(y)}.")
    return y


def _labelled(X: Any, index: Any, steps: Steps, labels: Labels) -> Any:
    """The transformed rows, as a frame if they came as one."""
    if index is None or hasattr(X, "iloc"):
        return X
    return pd.DataFrame(X, index, names_out(steps[:-1], labels))


def as_online(estimator: Any) -> Any:
    """An unfitted learner or OnlinePipeline that stands for `estimator`."""
    return clone(
        OnlinePipeline(estimator.steps)
        if isinstance(estimator, Pipeline)
        else estimator
    )


def learner_and_rows(estimator: Any, X: Any, y: Any) -> tuple[Any, Any, Any]:
    """The learner at the end of an estimator, and the rounds that it would be given."""
    if isinstance(estimator, OnlineLearner | ContextualLearner):
        return estimator, X, y
    if isinstance(estimator, Pipeline):
        rows = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return learner_and_rows(estimator[-1], rows, y)
    if isinstance(estimator, OnlinePipeline):
        (steps, _), X, y = estimator._transformed(estimator._now, X, y, "score")
        return learner_and_rows(steps[-1][1], X, y)
    if hasattr(estimator, "best_estimator_"):
        return learner_and_rows(estimator.best_estimator_, X, y)
    raise TypeError(
        f"Regret needs a learner, or a pipeline that ends in one: {estimator!r}."
    )
