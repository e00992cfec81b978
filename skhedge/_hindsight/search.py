"""The global minimum of a cumulative loss."""

from typing import NamedTuple

import numpy as np

from skhedge._hindsight.newton import descend
from skhedge._numerics import plane
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.spaces import ContinuumSpace


class Optimum(NamedTuple):
    """The best point found. The true minimum is at least `value` - `gap`."""

    point: Array
    value: float
    gap: float


def minimize(space: ContinuumSpace, total: CumulativeLoss) -> Optimum:
    """Minimise `total` over `space`."""
    if total.closed_form and (exact := _exact_minima(space, total.origin, total.row[None])):
        return Optimum(space._project(exact[0])[0], exact[1][0], 0.0)
    found = [descend(p.body, total, p.body._frame.origin) for p in space._pieces]
    return Optimum(*min(found, key=lambda optimum: optimum[1]))


def running_minima(space: ContinuumSpace, total: CumulativeLoss, rows: Array) -> Array:
    """The minima of Taylor `rows`, each a later state of `total`."""
    if exact := _exact_minima(space, total.origin, rows):
        return exact[1]
    return np.array([minimize(space, total._with(row=row)).value for row in rows])


def _exact_minima(space: ContinuumSpace, origin: Array, rows: Array) -> tuple[Array, Array] | None:
    """Minimisers and minima of Taylor rows, where they have a formula."""
    n = space.n_dims
    if space._boxes is not None and n <= 2:
        found = _on_rectangles(rows, n, plane.as_rectangles(space._boxes - origin))
        return found[:, 1 : 1 + n] + origin, rows[:, 0] + found[:, 0]
    if rows[:, 1 + n :].any() or any(piece.keep for piece in space._pieces):
        return None
    slopes = rows[:, 1 : 1 + n]
    points = np.array([piece.body._argmin_linear(slopes) for piece in space._pieces])
    values = rows[:, 0] + np.vecdot(points - origin, slopes)
    return points[values.argmin(axis=0), np.arange(len(rows))], values.min(axis=0)


@kernel
def _on_rectangles(rows: Array, n_dims: int, rectangles: Array) -> Array:
    out = np.empty((len(rows), 3))
    for t in range(len(rows)):
        out[t, 0], out[t, 1], out[t, 2] = plane.lowest_of_all(plane.unpack(rows[t], n_dims), rectangles)
    return out
