"""Batches that come as iterators or dicts, or that hold no round."""

from collections.abc import Iterator, Mapping
from copy import copy
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skhedge._tables.labels import Labels

# The usual inputs, which are spared the slow tests against abstract classes.
READ_AS_IS = frozenset({np.ndarray, pd.Series, pd.DataFrame, FunctionType})
_PER_ROW = "actions", "density", "within", "sample_weight"


def as_batch(X: Any, seen: Labels | None = None) -> Any:
    """An iterator as a list, dicts as a Series or a frame, and anything else as it is.

    The keys of a dict have no order, so they take that of the columns `seen`.
    """
    if type(X) in READ_AS_IS:
        return X
    if isinstance(X, (list, tuple)):
        if X and not isinstance(X[0], float) and isinstance(X[0], Mapping):
            frame = pd.DataFrame(X)
            return frame[_in_order(list(frame), seen)]
    elif isinstance(X, Iterator):  # it may fill one buffer again and again
        return as_batch([copy(row) for row in X], seen)
    elif isinstance(X, Mapping) and not issparse(X):  # one sparse format is a dict
        by_name = {name: X[name] for name in _in_order(list(X), seen)}
        is_row = all(np.ndim(value) == 0 for value in by_name.values())
        return pd.Series(by_name) if is_row else pd.DataFrame(by_name)
    return X


def as_pandas(X: Any) -> Any:
    """Another library's data frame as one of pandas, and anything else as it is."""
    if hasattr(X, "columns") and not isinstance(X, pd.DataFrame | pd.Series):
        return pd.DataFrame({name: _as_column(X[name]) for name in X.columns})
    return X


def _as_column(column: Any) -> Any:
    """NumPy has no dtype for categories, which polars calls by these two names."""
    is_category = str(getattr(column, "dtype", "")).startswith(("Categorical", "Enum"))
    return pd.Categorical(np.asarray(column)) if is_category else np.asarray(column)


def _in_order(names: list[Any], seen: Labels | None) -> list[Any]:
    if seen and seen.columns and set(names) == set(seen.columns):
        return list(seen.columns)
    return names


def is_empty(X: Any, y: Any = None) -> bool:
    """Whether a result of `as_batch` holds no round, and comes with no target."""
    if isinstance(X, (list, tuple)):
        has_no_rows = all(map(callable, X)) and all(map(is_empty, X))
    else:
        shape = getattr(X, "shape", None)
        has_no_rows = bool(shape) and shape[0] == 0  # type: ignore[index]
    return has_no_rows and (y is None or np.size(as_batch(y)) == 0)


def per_row_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those options of a call that have an entry for each row, and not one for all."""
    return {
        name: value
        for name, value in options.items()
        if name in _PER_ROW and hasattr(value, "__len__")
    }


def by_name(values: Any, seen: Labels | None) -> Any:
    """An action or a path, in the order of the columns `seen` if it has their names."""
    if isinstance(values, pd.Series) and values.index.is_unique:
        return values.loc[_in_order(list(values.index), seen)]
    if isinstance(values, pd.DataFrame) and values.columns.is_unique:
        return values[_in_order(list(values), seen)]
    return values
