"""A scikit-learn regressor as the model, refitted from scratch as the stream grows."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from skhedge._context.layers import Samples
from skhedge._numerics.arrays import Array, Value
from skhedge._saving import Record

# Columns for the levels of all categories together, which bounds the table's size. If
# there are more, the rarest get none.
_MOST_LEVELS = 2048
_MOST_PREDICTED = 2**22  # cells at a time
_LEAST_SAMPLES = 16  # enough for the default neighbours and folds of scikit-learn
_AMPLE_SAMPLES = 128  # below this, an estimator that fails may only need more rounds


class Regressor(Value):
    """As `Network`, but each target has its own copy of `estimator`, and one scale."""

    fits: tuple[Any, ...] = ()
    discount = 1.0
    is_category: Array
    levels: dict[int, Array]  # of each category, those that have a column
    has_gaps: Array  # of the numeric columns
    fills: Array | None  # for their gaps
    spread: Array  # of the targets

    def __init__(self, estimator: Any) -> None:
        if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise TypeError(
                f"estimator must be a scikit-learn regressor, got {estimator!r}."
            )
        self.estimator = clone(estimator)
        if is_classifier(self.estimator):
            raise TypeError(f"estimator must be a regressor, but {estimator!r} is not.")

    @property
    def is_fitted(self) -> bool:
        """Whether it can forecast."""
        return bool(self.fits)

    def support(self, n_features: int) -> Array:
        """Which columns it is given."""
        return np.full(n_features, self.is_fitted)

    def _design(self, X: Array) -> Array:
        """Categories one-hot; gaps filled and flagged, unless NaN is allowed."""
        numbers = X[:, ~self.is_category]
        parts = [X[:, j, None] == levels for j, levels in self.levels.items()]
        if self.fills is not None:
            is_missing = np.isnan(numbers)
            parts.append(is_missing[:, self.has_gaps])
            numbers = np.where(is_missing, self.fills, numbers)
        return np.hstack([numbers, *parts])

    def losses(self, X: Array, points: Array, is_paired: bool = False) -> Array:
        """The mean loss of each point for each row; if paired, of its own point."""
        design = self._design(X)
        predict = self.fits[0].predict
        if is_paired:
            return predict(np.hstack([design, points])).reshape(-1, 1)
        n_cells = len(points) * (design.shape[1] + points.shape[1])
        size, parts = 1 + _MOST_PREDICTED // n_cells, []
        for start in range(0, len(X), size):
            rows = design[start : start + size]
            pairs = rows.repeat(len(points), axis=0), np.tile(points, (len(rows), 1))
            parts.append(predict(np.hstack(pairs)).reshape(len(rows), -1))
        return np.vstack(parts, dtype=float)

    def targets(self, X: Array) -> Array:
        """Locations and scales, of shape (2, n_targets, n_rows)."""
        design = self._design(X)
        out = np.empty((2, len(self.fits), len(X)))
        out[0] = [np.ravel(fit.predict(design)) for fit in self.fits]
        out[1] = self.spread[:, None]
        return out

    def rebuilt(
        self, samples: Samples, is_category: Array, rng: np.random.Generator
    ) -> Self:
        """Fitted to `samples`, each with its discount."""
        X, actions, y = samples
        if len(y) < _LEAST_SAMPLES or not np.ptp(y, axis=0).any():
            return self
        new = self.replace(is_category=is_category, fills=None)
        new.levels = _commonest_levels(X, is_category)
        is_known = ~np.isnan(numbers := X[:, ~is_category])
        new.has_gaps = np.any(~is_known, axis=0)
        if not (
            get_tags(self.estimator).input_tags.allow_nan and is_known.any(0).all()
        ):
            new.fills = np.nansum(numbers, axis=0) / np.maximum(is_known.sum(axis=0), 1)
        design = np.hstack([new._design(X), actions])
        options = {}
        if self.discount < 1 and has_fit_parameter(self.estimator, "sample_weight"):
            options["sample_weight"] = self.discount ** np.arange(len(y))[::-1]
        elif self.discount < 1:  # a window with the same mean age
            n = max(int(2 / (1 - self.discount)), _LEAST_SAMPLES)
            design, y = design[-n:], y[-n:]
        estimator = clone(self.estimator)
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))
        try:
            new.fits = tuple(
                clone(estimator).fit(design, own, **options) for own in y.T
            )
            new.fits[0].predict(design[:1])  # too few neighbours show only here
        except ValueError as error:
            if len(samples.y) < _AMPLE_SAMPLES:
                return self
            raise ValueError(
                f"estimator failed on {len(y)} rounds. It is given an array of floats "
                "without column names: the numbers, then the categories one-hot, then "
                f"any actions. It said: {error}"
            ) from error
        spread = samples.y.std(axis=0)
        new.spread = np.where(spread > 0, spread, spread.max())
        return new

    def refitted(self, samples: Samples, n_new: int, rng: np.random.Generator) -> Self:
        """Itself: it learns only when it is rebuilt."""
        return self

    def record(self) -> Record:
        """What is saved. The fits are left to scikit-learn's own pickles."""
        names = "fits", "is_category", "levels", "fills", "has_gaps", "spread"
        return {name: getattr(self, name) for name in names if self.fits}

    def restored(self, record: Record) -> Self:
        """The regressor in `record`."""
        return self.replace(**record)


def _commonest_levels(X: Array, is_category: Array) -> dict[int, Array]:
    """For each category, the levels that get a column."""
    counted = {
        int(j): np.unique(X[~np.isnan(X[:, j]), j], return_counts=True)
        for j in np.flatnonzero(is_category)
    }
    counts = sorted((n for _, own in counted.values() for n in own), reverse=True)
    too_few = counts[_MOST_LEVELS] if len(counts) > _MOST_LEVELS else 0
    return {j: levels[own > too_few] for j, (levels, own) in counted.items()}
