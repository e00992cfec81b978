"""Limits on weights, given by ticker, as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linprog

from skhedge._numerics.arrays import Array, finite_array
from skhedge._tables import Labels
from skhedge.spaces import Simplex

_ROUNDING = 1e-9  # by so much a sum of limits may miss
_INFEASIBLE = 2  # the status of linprog


def read_limits(
    lower: Any, upper: Any, groups: Sequence[Any] | None, labels: Labels
) -> tuple[Array, Array, Array, Array]:
    """Limits on each weight, and on groups as ``A @ s <= b``, if they can all hold."""
    lower = _by_asset(lower, 0.0, "lower", labels)
    upper = _by_asset(upper, 1.0, "upper", labels)
    if (clash := lower > upper).any():
        j = int(clash.argmax())
        asset = labels.columns[j] if labels.columns else j
        raise ValueError(
            f"The limits on asset {asset!r} clash: lower is {lower[j]:g}, but upper is "
            f"{upper[j]:g}."
        )
    n = labels.n_features_in_
    simplex = Simplex(n, lower, upper)
    A = np.empty((0, n))
    b = np.empty(0)
    for group in groups or ():
        row, least, most = _read_group(group, labels)
        _check_reachable(group, row, simplex)
        A = np.vstack([A, -row, row])
        b = np.append(b, [-least, most])
    A, b = A[b != np.inf], b[b != np.inf]
    if len(b):
        result = linprog(np.zeros(n), A, b, np.ones((1, n)), 1, np.c_[lower, upper])
        if result.status == _INFEASIBLE:
            raise ValueError(
                f"The limits in groups clash: no weights that sum to 1 meet all of "
                f"{groups} along with lower and upper."
            )
    return lower, upper, A, b


def _by_asset(limit: Any, default: float, name: str, labels: Labels) -> Array:
    n = labels.n_features_in_
    if not isinstance(limit, Mapping | pd.Series):
        if (limits := finite_array(limit, name)).shape not in ((), (n,)):
            raise ValueError(
                f"{name} must be a number, a dict by ticker, or have shape ({n},) for "
                f"the {n} assets, got {limits.shape}."
            )
        return np.full(n, limits)
    limits = np.full(n, default)
    is_given = np.zeros(n, bool)
    for asset, value in limit.items():
        positions = _positions(asset, name, labels)
        if len(positions) > 1:
            raise ValueError(
                f"{name} limits {asset!r}, but that ticker is repeated, in the columns "
                f"{positions}. Drop or rename one, or limit their sum with groups."
            )
        if is_given[positions].any():
            raise ValueError(f"{name} limits the asset {asset!r} twice.")
        limits[positions] = finite_array(value, f"{name}[{asset!r}]")
        is_given[positions] = True
    return limits


def _read_group(group: Any, labels: Labels) -> tuple[Array, float, float]:
    """A 1 for each column of the group, and the limits on their sum."""
    if not (
        isinstance(group, Sequence | np.ndarray)
        and len(group) == 3
        and isinstance(group[0], Iterable)
        and not isinstance(group[0], str)
        and all(isinstance(x, Real) and not np.isnan(float(x)) for x in group[1:])
    ):
        raise ValueError(
            "groups must be a list of (assets, lower, upper), such as "
            f'[(["ibm", "hp"], 0, 0.3)], but holds {group!r}.'
        )
    row = np.zeros(labels.n_features_in_)
    for asset in group[0]:
        row[_positions(asset, "groups", labels)] = 1
    return row, group[1], group[2]


def _check_reachable(group: Any, row: Array, simplex: Simplex) -> None:
    assets, least, most = group
    if least > most:
        raise ValueError(
            f"The limits on the group {assets} clash: its lower is {least:g}, but its "
            f"upper is {most:g}."
        )
    lowest, highest = simplex.argmin_linear(np.array([row, -row])) @ row
    if least > highest + _ROUNDING or most < lowest - _ROUNDING:
        raise ValueError(
            f"The limits clash: groups asks that {assets} hold {least:g} to {most:g}, "
            f"but under lower and upper they hold {lowest:g} to {highest:g}."
        )


def _positions(asset: Any, name: str, labels: Labels) -> list[int]:
    """Every column that has this ticker, or else the one at this position."""
    columns = list(labels.columns or ())
    n = labels.n_features_in_
    if found := [j for j, column in enumerate(columns) if column == asset]:
        return found
    if isinstance(asset, int | np.integer) and 0 <= asset < n:
        return [int(asset)]
    if columns:
        raise ValueError(f"In {name}, there is no asset {asset!r} among {columns}.")
    raise ValueError(
        f"In {name}, there is no asset {asset!r}: the table has no column names. Pass "
        f"a DataFrame, or give positions from 0 to {n - 1}."
    )
