"""Batches that come as iterators or dicts, or that hold no round."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skhedge._tables.labels import Labels


def as_batch(X: Any, seen: Labels | None = None) -> Any:
    """An iterator as a list, dicts as a Series or a frame, and anything else as it is.

    The keys of a dict have no order, so they take that of the columns `seen`.
    """
    if isinstance(X, np.ndarray):
        return X
    if isinstance(X, Iterator):
        X = [copy(row) for row in X]  # it may fill one buffer again and again
    if isinstance(X, Mapping) and not issparse(X):  # one sparse format is a dict
        by_name = {name: X[name] for name in _in_order(list(X), seen)}
        is_row = all(np.ndim(value) == 0 for value in by_name.values())
        return pd.Series(by_name) if is_row else pd.DataFrame(by_name)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        frame = pd.DataFrame(X)
        return frame[_in_order(list(frame), seen)]
    return X


def _in_order(names: list[Any], seen: Labels | None) -> list[Any]:
    if seen and seen.columns and set(names) == set(seen.columns):
        return list(seen.columns)
    return names


def is_empty(X: Any, y: Any = None) -> bool:
    """Whether a result of `as_batch` holds no round, and comes with no target."""
    if isinstance(X, list | tuple):
        has_no_rows = all(callable(loss) and is_empty(loss) for loss in X)
    else:
        has_no_rows = getattr(X, "shape", ())[:1] == (0,)
    return has_no_rows and (y is None or np.size(as_batch(y)) == 0)
