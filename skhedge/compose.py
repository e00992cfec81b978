"""Many streams at once: a learner for each product, store or series."""

from collections.abc import Hashable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MetaEstimatorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from skhedge._driver.parameters import ChangedParametersError
from skhedge._estimator import Estimator, locked
from skhedge._groups.streams import Streams
from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge._tables import LongTable, as_batch, is_empty, split_long
from skhedge.model_selection import RegretSearchCV
from skhedge.pipeline import as_online

__all__ = ["ByGroup"]


def _estimator_has(name: str) -> Any:
    return lambda by_group: hasattr(by_group.estimator, name)


def _split(streams: Streams, method: str, X: Any, y: Any, groups: Any) -> LongTable:
    takes_y = method in ("partial_fit", "play", "score")
    return split_long(as_batch(X), y, groups, takes_y, streams.needs_y)


def _column_names(estimator: Any, table: LongTable) -> pd.Index | None:
    """Those that one learner's `play` gives, as a table without rows shows."""
    if isinstance(estimator, RegretSearchCV):
        estimator = estimator.estimator
    return getattr(as_online(estimator).play(table.X[:0], []), "columns", None)


class ByGroup(MetaEstimatorMixin, Estimator):
    """A copy of an estimator for each key, which starts when the key is first seen.

    Each key gets what a learner of its own would, whatever other keys there are and in
    whatever order they come. A call that raises changes no key. ``by_group[key]`` is a
    copy of a key's learner, and ``del by_group[key]`` drops it. See :doc:`/groups`.

    Every call takes `groups`: a key for each row, or the name of a column or of a level
    of the index. It can be left out for a long table that is indexed by (key, date), or
    that has Nixtla's columns "unique_id", "ds" and "y". Further options, such as
    ``within``, ``actions`` and ``density``, go to the learners.

    Parameters
    ----------
    estimator : estimator of skhedge
        It is cloned. Each key's seed is made from its `random_state` and the key.
    n_jobs : int, optional
        Split the keys through joblib, and so on any of its backends, Dask's too. By
        default, the compiled rules use all cores of this machine.

    Attributes
    ----------
    groups_ : Index
        The keys, in the order of their first sight.

    Examples
    --------
    >>> import pandas as pd
    >>> from skhedge.compose import ByGroup
    >>> from skhedge.forecasting import ExpertAggregator
    >>> table = pd.DataFrame(
    ...     {"unique_id": ["tea", "jam"] * 50, "y": [1, 4] * 50, "low": 1, "high": 5}
    ... )
    >>> by_product = ByGroup(ExpertAggregator()).fit(table)
    >>> by_product["tea"].weights_.round(2), by_product["jam"].weights_.round(2)
    (array([1., 0.]), array([0.25, 0.75]))
    """

    _streams: Streams | None = None

    def __init__(self, estimator: Any, *, n_jobs: int | None = None) -> None:
        self.estimator = estimator
        self.n_jobs = n_jobs

    @locked
    def fit(self, X: Any, y: Any = None, *, groups: Any = None, **options: Any) -> Self:
        """Start afresh, and learn from the rows. Those of a key must be in time order.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or a loss for each row
        y : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,) or str, optional

        Returns
        -------
        self
        """
        if is_empty(X := as_batch(X), y):
            raise ValueError("X holds no round, but fit needs at least one.")
        self._call(Streams(self.estimator), "partial_fit", X, y, groups, options)
        return self

    @locked
    def partial_fit(
        self, X: Any, y: Any = None, *, groups: Any = None, **options: Any
    ) -> Self:
        """Go on learning, from rows as for `fit`."""
        self._call(self._going(), "partial_fit", X, y, groups, options)
        return self

    @available_if(_estimator_has("play"))
    @locked
    def play(self, X: Any, y: Any = None, *, groups: Any = None, **options: Any) -> Any:
        """Go on learning, and return what each row's learner did before it saw the row.

        The result has the index of `X`, if that is a pandas table. The rows of a
        pipeline's warm-up are NaN.
        """
        streams = self._going()
        table = _split(streams, "play", X, y, groups)
        names = None if table.index is None else _column_names(self.estimator, table)
        result = self._run(streams, "play", table, options)
        if table.index is None:
            return result
        if result.ndim == 1:
            return pd.Series(result, table.index)
        has_names = names is not None and len(names) == result.shape[1]
        return pd.DataFrame(result, table.index, names if has_names else None)

    @available_if(_estimator_has("sample"))
    @locked
    def sample(self, X: Any = None, *, groups: Any = None, **options: Any) -> Any:
        """An action for each key in `groups`, of shape (n_rows, n_dims).

        `X` holds the features, for learners that take them.
        """
        if isinstance(X, int) or "n_samples" in options:
            raise TypeError(
                "ByGroup.sample gives one action for each key in groups. For more, "
                "repeat the key."
            )
        return self._call(self._going(), "sample", X, None, groups, options)

    @available_if(_estimator_has("predict"))
    @locked
    def predict(self, X: Any, *, groups: Any = None, **options: Any) -> Array:
        """The prediction of each row's learner. It adds no key."""
        return self._call(self._going(), "predict", X, None, groups, options)

    @available_if(_estimator_has("predict_proba"))
    @locked
    def predict_proba(self, X: Any, *, groups: Any = None) -> Array:
        """The chances of each row's classifier, in the order of its own classes."""
        return self._call(self._going(), "predict_proba", X, None, groups, {})

    @available_if(_estimator_has("predict_interval"))
    @locked
    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, groups: Any = None
    ) -> Array:
        """The interval of each row's aggregator, of shape (n_rows, 2)."""
        options = {"coverage": coverage}
        return self._call(self._going(), "predict_interval", X, None, groups, options)

    @locked
    def score(
        self, X: Any, y: Any = None, *, groups: Any = None, **options: Any
    ) -> float:
        """The keys' own scores on their rows, averaged over the rows.

        A key whose score is undefined, as R² is on one row, is left out.
        """
        scores = self._call(self._going(), "score", X, y, groups, options)
        given = options.get("sample_weight")
        weights = np.broadcast_to(1 if given is None else given, scores.shape)
        if not (is_defined := ~np.isnan(scores)).any():
            return np.nan
        return float(np.average(scores[is_defined], weights=weights[is_defined]))

    def _call(
        self, streams: Streams, method: str, X: Any, y: Any, groups: Any, options: Any
    ) -> Any:
        return self._run(
            streams, method, _split(streams, method, X, y, groups), options
        )

    def _run(
        self, streams: Streams, method: str, table: LongTable, options: Any
    ) -> Any:
        """The result, in the order of the rows."""
        result = streams.run(method, table, options, self.n_jobs)
        if method in ("partial_fit", "play", "sample"):
            self._streams = streams
        return result

    def _going(self) -> Streams:
        """The streams to go on from."""
        streams = self._streams
        if streams is not None and streams.are_of(self.estimator):
            return streams
        if streams is not None and streams.is_fitted:
            raise ChangedParametersError("estimator")
        return Streams(self.estimator)

    @property
    @locked
    def groups_(self) -> pd.Index:
        """The keys, in the order of their first sight."""
        if self._streams is None:
            raise NotFittedError("This ByGroup has seen no key yet.")
        return pd.Index(list(self._streams.slots), tupleize_cols=False)

    @locked
    def __getitem__(self, key: Hashable) -> Any:
        return self._with_key(key).learner(key)

    @locked
    def __delitem__(self, key: Hashable) -> None:
        self.drop([key])

    @locked
    def drop(self, groups: Any) -> Self:
        """Forget these keys. One that comes again starts afresh.

        Parameters
        ----------
        groups : list of keys

        Returns
        -------
        self
        """
        keys = list(groups) if pd.api.types.is_list_like(groups) else [groups]
        for key in keys:
            self._with_key(key)
        self._streams = self._streams and self._streams.without(keys)
        return self

    def _with_key(self, key: Hashable) -> Streams:
        if self._streams is None or key not in self._streams.slots:
            raise KeyError(f"The key {key!r} has not been seen.")
        return self._streams

    def __contains__(self, key: Hashable) -> bool:
        return self._streams is not None and key in self._streams.slots

    def __iter__(self) -> Iterator[Hashable]:
        return iter([] if self._streams is None else self.groups_)

    def __sklearn_is_fitted__(self) -> bool:
        return self._streams is not None and self._streams.is_fitted

    def _sharing_attributes(self) -> Self:
        new = super()._sharing_attributes()
        # Streams change in place, so they are copied.
        new._streams = self._streams and self._streams.without([])
        return new

    def _record(self) -> Record:
        return {} if self._streams is None else self._streams.record()

    def _restore(self, record: Record) -> None:
        if record:
            self._streams = Streams.restored(record, self.estimator)
