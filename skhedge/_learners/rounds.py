"""Read the `X` and `y` of a learner as losses."""

from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from skhedge._numerics.arrays import Array, finite_array
from skhedge.losses import (
    Absolute,
    FunctionLoss,
    LinearLoss,
    Link,
    LogWealth,
    Loss,
    Squared,
    TableLoss,
)

_NAMED = {
    "linear": lambda X, y: LinearLoss(finite_array(X, "X")),
    "log_wealth": LogWealth(),
    "squared": Squared(),
    "absolute": Absolute(),
}


class Rounds(NamedTuple):
    """Losses in order, and the labels of the table that they came from."""

    losses: list[Loss]  # each holds a run of rounds of one kind
    width: int | None = None  # the number of columns
    columns: tuple[Any, ...] | None = None
    index: Any = None


def row_reader(loss: Any) -> Any:
    """The function from (X, y) to losses that the parameter `loss` stands for."""
    if isinstance(loss, str) and loss in _NAMED:
        return _NAMED[loss]
    if isinstance(loss, Link):
        return loss
    if callable(loss) and not isinstance(loss, Loss | type):
        return partial(TableLoss, loss)
    raise ValueError(
        f"loss must be one of {list(_NAMED)}, a link such as Huber(), or a function "
        f"f(points, X), got {loss!r}."
    )


def read_rounds(X: Any, y: Any, loss: Any, *, one_row: bool) -> Rounds:
    """Read losses, or a table; `one_row` says whether a vector is a single round."""
    if isinstance(X, Loss):
        return Rounds([X])
    if callable(X):
        return Rounds([FunctionLoss(X)])
    if isinstance(X, list | tuple) and any(map(callable, X)):
        return Rounds(_runs(X))
    table, columns, index = _read_table(X, one_row)
    if y is not None and len(table) == 1:
        y = np.ravel(y)
    return Rounds([row_reader(loss)(table, y)], table.shape[1], columns, index)


def _runs(items: Any) -> list[Loss]:
    for i, item in enumerate(items):
        if not callable(item):
            raise TypeError(
                f"X[{i}] is a {type(item).__name__}, but others are losses."
            )
    runs = []
    for kind, group in groupby(
        items, lambda item: isinstance(item, Loss) and item._kind
    ):
        first, *others = group
        runs.append(
            first._followed_by(others) if kind else FunctionLoss([first, *others])
        )
    return runs


def _read_table(X: Any, one_row: bool) -> tuple[Array, tuple[Any, ...] | None, Any]:
    columns, index = getattr(X, "columns", ()), None
    if hasattr(X, "iloc"):
        index = X.index
    if type(X) is not np.ndarray or X.dtype != np.float64 or not X.size:
        X = check_array(X, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
    if X.ndim == 1 and one_row:
        X, columns, index = X[None], () if index is None else index, None
    if X.ndim != 2:
        raise ValueError(
            f"X must have shape (n_rounds, n_features), got {X.shape}. Reshape your "
            "data, or pass a single round to partial_fit."
        )
    named = len(columns) and all(isinstance(name, str) for name in columns)
    return X, tuple(columns) if named else None, index
