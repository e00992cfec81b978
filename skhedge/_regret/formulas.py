"""Minima of linear and quadratic functions, where they have a formula."""

import numpy as np

from skhedge._numerics import plane
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel, vector_kernel
from skhedge._numerics.limits import MOST_NUMBERS
from skhedge._numerics.vectors import add, dot
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_LEAST_PIVOT = 1e-13  # of its diagonal entry; a smaller one is rounding error
_BLOCK = 2**20  # values computed at a time


def exact_ranges(space: ContinuumSpace, loss: Loss) -> Array | None:
    """The range of each round, for quadratics on boxes in one or two dimensions."""
    if not loss.is_quadratic or space.disjoint_boxes is None or space.n_dims > 2:
        return None
    origin = space.bounds.mean(axis=0)
    rows = loss.taylor_rows(origin)
    boxes = plane.as_rectangles(space.disjoint_boxes - origin)
    low, high = (_on_rectangles(r, space.n_dims, boxes)[:, 0] for r in (rows, -rows))
    return np.maximum(-high - low, 0)


def exact_minima(
    space: ContinuumSpace, origin: Array, rows: Array
) -> tuple[Array, Array] | None:
    """Minimisers and minima of Taylor rows, where they have a formula."""
    n = space.n_dims
    if space.finite_points is not None:
        return _on_points(space.finite_points, origin, rows)
    if space.disjoint_boxes is not None and n <= 2:
        found = _on_rectangles(
            rows, n, plane.as_rectangles(space.disjoint_boxes - origin)
        )
        return found[:, 1 : 1 + n] + origin, rows[:, 0] + found[:, 0]
    if rows[:, 1 + n :].any() or not space.is_bounded:
        return None if space.is_bounded else _unconstrained(origin, rows)
    if any(piece.masked for piece in space.covering_pieces):
        return None
    slopes = rows[:, 1 : 1 + n]
    points = np.array(
        [piece.body.argmin_linear(slopes) for piece in space.covering_pieces]
    )
    values = rows[:, 0] + np.vecdot(points - origin, slopes)
    return points[values.argmin(axis=0), np.arange(len(rows))], values.min(axis=0)


def _on_points(points: Array, origin: Array, rows: Array) -> tuple[Array, Array] | None:
    """By trying every point, unless the products of their coordinates are too many."""
    terms = points - origin
    if rows.shape[1] > 1 + len(origin):
        if terms.size * len(origin) > MOST_NUMBERS:
            return None
        squares = terms[:, :, None] * terms[:, None] / 2
        terms = np.hstack([terms, squares.reshape(len(points), -1)])
    blocks = np.array_split(rows[:, 1:], 1 + len(rows) * len(points) // _BLOCK)
    best = np.concatenate([(block @ terms.T).argmin(axis=1) for block in blocks])
    return points[best], rows[:, 0] + np.vecdot(rows[:, 1:], terms[best])


def _unconstrained(origin: Array, rows: Array) -> tuple[Array, Array] | None:
    n = len(origin)
    found = np.empty((len(rows), n))
    if rows.shape[1] == 1 + n or not _newton_steps(rows, found):
        return None
    return origin + found, rows[:, 0] + np.vecdot(rows[:, 1 : 1 + n], found) / 2


@vector_kernel
def _newton_steps(rows: Array, steps: Array) -> bool:
    """Solve H step = -g by Cholesky's method, and say whether each H is definite."""
    n = steps.shape[1]
    root = np.empty((n + 1, n))  # its last row solves the first triangular system
    for t in range(len(rows)):
        for i in range(n + 1):
            for j in range(min(i + 1, n)):
                given = rows[t, 1 + n + i * n + j] if i < n else -rows[t, 1 + j]
                left = given - dot(root[i, :j], root[j])
                if i == j and not left > _LEAST_PIVOT * abs(given):
                    return False
                root[i, j] = np.sqrt(left) if i == j else left / root[j, j]
        for i in range(n - 1, -1, -1):
            steps[t, i] = root[n, i] / root[i, i]
            add(root[n, :i], -steps[t, i], root[i])
    return True


@kernel
def _on_rectangles(rows: Array, n_dims: int, rectangles: Array) -> Array:
    out = np.empty((len(rows), 3))
    for t in range(len(rows)):
        out[t, 0], out[t, 1], out[t, 2] = plane.lowest_of_all(
            plane.unpack(rows[t], n_dims), rectangles
        )
    return out
