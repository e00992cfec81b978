"""Read the `X` and `y` of a learner as losses."""

from collections.abc import Callable, Iterator
from copy import copy
from itertools import groupby
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skhedge._driver.rows import row_format
from skhedge._numerics.late_binding import check_late_binding
from skhedge._tables import (
    READ_AS_IS,
    Labels,
    Table,
    as_batch,
    check_market,
    ending_in,
    read_table,
    read_target,
    survivable,
    to_relatives,
    with_average,
)
from skhedge.losses import (
    Absolute,
    FunctionLoss,
    LogWealth,
    Loss,
    Squared,
)

_NAMED = {
    "linear": None,
    "log_wealth": LogWealth(),
    "squared": Squared(),
    "absolute": Absolute(),
}


class Rounds(NamedTuple):
    """Losses in order, and the labels of the table that they came from."""

    losses: list[Loss]  # each holds a run of rounds of one kind
    labels: Labels | None = None
    index: Any = None
    missing: Any = None  # which relatives the table lacks, if it may lack some


def row_reader(loss: Any) -> Any:
    """The link or function that the parameter `loss` stands for; None if linear."""
    if isinstance(loss, str) and loss in _NAMED:
        return _NAMED[loss]
    is_loss = Loss in type(loss).__mro__  # isinstance is slow for an abstract class
    if callable(loss) and not (is_loss or isinstance(loss, type)):
        return loss
    raise ValueError(
        f"loss must be one of {list(_NAMED)}, a link such as Huber(), or a function "
        f"f(points, X), got {loss!r}."
    )


def as_stream(X: Any, seen: Labels | None = None) -> Any:
    """As `as_batch`. A function is copied as it is yielded: its variables move on."""
    if type(X) in READ_AS_IS or callable(X):
        return X
    if not isinstance(X, list) and isinstance(X, Iterator):
        X = [_as_yielded(item) for item in X]
    return as_batch(X, seen)


def _as_yielded(item: Any) -> Any:
    if isinstance(item, Loss):
        return item.snapshot()
    return FunctionLoss(item) if callable(item) else copy(item)


def read_rounds(
    X: Any,
    y: Any,
    loss: Any,
    *,
    one_row: bool,
    ordered: bool,
    goes_on: bool = False,
    takes_missing: bool = False,
) -> Rounds:
    """Read losses, or a table; `one_row` says whether a vector is a single round.

    A table `goes_on` if the learner has seen others. If the learner `takes_missing`
    relatives, they are read by the rule of `skhedge.portfolio`.
    """
    if callable(X):
        return read_loss(X)
    if is_losses(X):
        return X if isinstance(X, Rounds) else Rounds(_runs(X))
    table = read_table(X, one_row, ordered=ordered)
    link = row_reader(loss)
    missing = None
    if takes_missing:
        relatives = to_relatives(table, "relatives", goes_on=goes_on)[0]
        if (missing := np.isnan(table.values)).any():
            relatives = with_average(relatives, missing)
            table = table._replace(labels=ending_in(table.labels, missing[-1]))
        table = table._replace(values=survivable(relatives))
    else:
        table.finite()
        if row_format(link.__class__).holds_relatives:
            check_market(table, "relatives", goes_on)
    return Rounds([table_losses(table, y, link)], table.labels, table.index, missing)


def read_loss(X: Callable[..., Any]) -> Rounds:
    """Read one `Loss`, which may hold many rounds, or the function of one round."""
    if type(X) is not FunctionType and isinstance(X, Loss):
        return Rounds([X.snapshot()], X.labels)
    return Rounds([FunctionLoss(X)])


def table_losses(table: Table, y: Any, link: Any) -> Loss:
    """The losses of a finite table's rows, under a result of `row_reader`."""
    losses_of, takes_y, *_ = row_format(link.__class__)
    target = read_target(y, table) if y is not None and takes_y(link) else None
    return losses_of(link, table.values, target)


def is_losses(X: Any) -> bool:
    """Whether X holds loss functions, and is no table."""
    if isinstance(X, (np.ndarray, pd.Series)):
        return X.dtype.kind == "O" and X.ndim == 1 and any(map(callable, X))
    if isinstance(X, (list, tuple)):
        return isinstance(X, Rounds) or any(map(callable, X))
    return callable(X)


def _runs(items: Any) -> list[Loss]:
    for i, item in enumerate(items):
        if not callable(item):
            raise TypeError(
                f"X[{i}] is a {type(item).__name__}, but others are losses."
            )
    check_late_binding(items, "loss")
    items = [item.snapshot() if isinstance(item, Loss) else item for item in items]
    runs = []
    for kind, group in groupby(
        items, lambda item: isinstance(item, Loss) and item.kind
    ):
        first, *others = group
        runs.append(
            first.followed_by(others) if kind else FunctionLoss([first, *others])
        )
    return runs
