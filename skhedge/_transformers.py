"""Run scikit-learn's transformers on a stream, with no look-ahead."""

import warnings
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from skhedge._numerics.arrays import Array
from skhedge._numerics.limits import check_size
from skhedge._tables import Labels

Steps = list[tuple[str, Any]]


def dense(name: str, X: Any) -> Any:
    """The output of the step with this name, as a dense table."""
    if not issparse(X):
        return X
    n_rows, n_columns = X.shape
    check_size(
        n_rows, n_columns, f"As a dense table, the sparse output of step {name!r}"
    )
    return X.toarray()


def transformed_online(
    name: str, step: Any, X: Any, y: Any, warm_up: int, is_new: bool
) -> Any:
    """Transform X, each row with what the step knows once it has seen that row."""

    def rows(start: int, stop: int) -> tuple[Any, Any]:
        return X[start:stop], None if y is None else y[start:stop]

    if hasattr(step, "partial_fit_transform"):
        return step.partial_fit_transform(X)
    if isinstance(step, FrozenEstimator):
        return dense(name, step.transform(X))
    if is_new and (warm_up or not hasattr(step, "partial_fit")):
        if not warm_up and get_tags(step).requires_fit:
            _check_learns_nothing(name, step, *rows(0, 1))
        step.fit(*rows(0, warm_up or 1))
    if not hasattr(step, "partial_fit"):
        return dense(name, step.transform(X))
    parts = [step.transform(X[:warm_up])] if warm_up else []
    learn = _learn_known_cells if get_tags(step).input_tags.allow_nan else _learn
    for t in range(warm_up, len(X)):
        learn(step, *rows(t, t + 1))
        parts.append(step.transform(X[t : t + 1]))
    parts = [dense(name, part) for part in parts]
    return pd.concat(parts) if hasattr(parts[0], "iloc") else np.vstack(parts)


def _learn(step: Any, row: Any, y: Any) -> None:
    step.partial_fit(row, y)


def _learn_known_cells(step: Any, row: Any, y: Any) -> None:
    """Let a scaler learn a row that may have gaps.

    scikit-learn's scalers skip NaN, but a column that has no value at all in a call
    gets statistics of NaN, for good. So those of such columns are set right here.
    """
    is_missing = pd.isna(np.asarray(row)).ravel()
    before = _statistics(step, len(is_missing))
    is_unseen = np.isnan([np.zeros(len(is_missing)), *before.values()]).any(axis=0)
    if not (is_missing.any() or is_unseen.any()):
        return _learn(step, row, y)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        step.partial_fit(row, y)
        of_row = _statistics(clone(step).partial_fit(row, y), len(is_missing))
    for name, old in before.items():
        new = np.where(is_unseen, of_row[name], getattr(step, name))
        setattr(step, name, np.where(is_missing, old, new))


def _statistics(step: Any, n_columns: int) -> dict[str, Array]:
    """Copies of the fitted attributes that have a real number for each column."""
    return {
        name: value.copy()
        for name, value in vars(step).items()
        if name.endswith("_")
        and name != "n_samples_seen_"
        and isinstance(value, np.ndarray)
        and value.shape == (n_columns,)
        and value.dtype.kind == "f"
    }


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


def takes_nan(estimator: Any) -> bool:
    """Whether a step may have a use for NaN. A scaler only hands it on."""
    if estimator in (None, "passthrough"):
        return False
    if not hasattr(estimator, "partial_fit"):
        return True
    return get_tags(estimator).input_tags.allow_nan and not hasattr(
        estimator, "transform"
    )


def names_out(transformers: Steps, labels: Labels) -> Any:
    """The names of the columns that come out, if the transformers give them."""
    names = getattr(labels, "feature_names_in_", None)
    for _, step in transformers:
        if names is not None and hasattr(step, "get_feature_names_out"):
            names = step.get_feature_names_out(names)
        elif step not in (None, "passthrough"):
            return None
    return names
