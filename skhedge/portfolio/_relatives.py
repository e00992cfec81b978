"""From prices or returns to price relatives."""

from typing import Any, Literal, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from skhedge._estimator import Estimator, locked
from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge._tables import (
    Labels,
    Table,
    as_batch,
    has_price,
    is_empty,
    read_table,
    to_relatives,
    with_columns,
)

Holds = Literal["prices", "returns", "relatives"]


class PriceRelatives(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Turn prices or returns into price relatives, row for row.

    The very first prices give relatives of 1, so no period is lost and no row moves.
    An `OnlinePipeline` carries the last prices from call to call, and there new named
    columns beside all the old ones add assets. `transform` goes on from the fitted
    prices only if the table's dates come after theirs.

    Parameters
    ----------
    holds : {"prices", "returns", "relatives"}
        What the table holds. A return of 0.01 is 1%.
    keep_missing : bool, default=False
        Whether an asset without a price gives NaN, and not 1. `UniversalPortfolio`,
        and an ensemble of those, then give it no weight. Other learners refuse NaN.

    Attributes
    ----------
    last_prices_ : ndarray of shape (n_assets,)

    Examples
    --------
    >>> from skhedge.portfolio import PriceRelatives
    >>> PriceRelatives("prices").fit_transform([[10, 4], [11, None], [11, 2]])
    array([[1. , 1. ],
           [1.1, 1. ],
           [1. , 0.5]])
    """

    _seen: Labels | None = None
    keep_missing = False  # for files that were saved without it

    def __init__(self, holds: Holds, *, keep_missing: bool = False) -> None:
        self.holds = holds
        self.keep_missing = keep_missing

    @locked
    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the columns and last prices of `X`, of shape (n_rounds, n_assets)."""
        self._learn(read_table(X, False), None, None)
        return self

    @locked
    def partial_fit_transform(self, X: Any) -> Array:
        """The relatives of rows that follow those seen so far, which they then join."""
        if is_empty(X := as_batch(X, self._seen)):
            n_assets = self._seen.n_features_in_ if self._seen else np.shape(X)[-1]
            return np.empty((0, n_assets))
        table = read_table(X, True)
        seen = self._seen
        last = self.last_prices_ if seen else None
        if seen and (places := table.labels.places_of(seen)):
            seen = seen.widened(table.labels)
            n_assets = table.labels.n_features_in_
            last = with_columns(self.last_prices_[None], places, n_assets, np.nan)[0]
        return self._learn(table, seen, last)

    @locked
    def transform(self, X: Any) -> Array:
        """The relatives, of shape (n_rounds, n_assets)."""
        seen = self._labels
        table = read_table(as_batch(X, self._seen), False)
        table.labels._replace(dates=None).after(seen, type(self).__name__)
        last = self.last_prices_ if table.labels.follows(seen) else None
        return self._marked(to_relatives(table, self.holds, last, True)[0], table)

    def _marked(self, relatives: Array, table: Table) -> Array:
        """With NaN for what has no price, if that is asked for. A total loss stays."""
        if self.keep_missing:
            relatives[~has_price(table, self.holds) & (relatives > 0)] = np.nan
        return relatives

    def _learn(self, table: Table, seen: Labels | None, last: Array | None) -> Array:
        labels = table.labels.after(seen, type(self).__name__)
        relatives, self.last_prices_ = to_relatives(
            table, self.holds, last, goes_on=seen is not None
        )
        self._seen = labels
        return self._marked(relatives, table)

    def _record(self) -> Record:
        return {"labels": self._seen and self._seen.record()}

    def _restore(self, record: Record) -> None:
        self._seen = record["labels"] and Labels.restored(record["labels"])

    def __sklearn_is_fitted__(self) -> bool:
        return self._seen is not None

    @property
    def _labels(self) -> Labels:
        if self._seen is None:
            raise NotFittedError("This PriceRelatives has not been fitted yet.")
        return self._seen

    @property
    def n_features_in_(self) -> int:
        """Number of assets."""
        return self._labels.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """Their names, if they had any."""
        return self._labels.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.positive_only = True
        # This is scikit-learn's one way to say that a row depends on the one before.
        tags.non_deterministic = self.holds == "prices"
        return tags
