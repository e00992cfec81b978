"""Quadratics in the plane: their minima and sublevel sets on rectangles.

A quadratic is a tuple (a, b, c, d, e) for  a x²/2 + b x y + c y²/2 + d x + e y,
and a rectangle is (x0, x1, y0, y1). Intervals are rectangles of no height.
"""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel

Quadratic = tuple[float, float, float, float, float]
Rectangle = tuple[float, float, float, float]


def as_rectangles(boxes: Array) -> Array:
    """Boxes of shape (n_boxes, 2, 1 or 2) as rows (x0, x1, y0, y1)."""
    rectangles = np.zeros((len(boxes), 4))
    rectangles[:, : 2 * boxes.shape[2]] = boxes.swapaxes(1, 2).reshape(len(boxes), -1)
    return rectangles


@inline
def unpack(row: Array, n_dims: int) -> Quadratic:
    """Read a row (value, gradient, Hessian), whose Hessian may be left out."""
    curved = len(row) > 1 + n_dims
    if n_dims == 1:
        return row[2] if curved else 0.0, 0.0, 0.0, row[1], 0.0
    if curved:
        return row[3], row[4], row[6], row[1], row[2]
    return 0.0, 0.0, 0.0, row[1], row[2]


@inline
def value(q: Quadratic, x: float, y: float) -> float:
    """Evaluate q at (x, y)."""
    return x * (0.5 * q[0] * x + q[1] * y + q[3]) + y * (0.5 * q[2] * y + q[4])


@inline
def shifted(q: Quadratic, x: float, y: float) -> Quadratic:
    """Move the origin of q to (x, y), dropping the constant."""
    a, b, c, d, e = q
    return a, b, c, d + a * x + b * y, e + b * x + c * y


@inline
def scaled(q: Quadratic, factor: float) -> Quadratic:
    """Multiply q by a number."""
    return q[0] * factor, q[1] * factor, q[2] * factor, q[3] * factor, q[4] * factor


@inline
def rectangle(rectangles: Array, i: int, x: float, y: float) -> Rectangle:
    """Rectangle i, seen from (x, y)."""
    r = rectangles
    return r[i, 0] - x, r[i, 1] - x, r[i, 2] - y, r[i, 3] - y


@inline
def _argmin(a: float, d: float, low: float, high: float) -> float:
    """Minimise a x²/2 + d x on an interval."""
    if a > 0:
        return min(max(-d / a, low), high)
    return low if 0.5 * a * (low + high) + d >= 0 else high


@kernel
def lowest(q: Quadratic, r: Rectangle) -> tuple[float, float, float]:
    """The minimum of q on r and its place: a stationary point, or on an edge."""
    a, b, c, d, e = q
    if a > 0 and c > b * (b / a):
        y = (d * (b / a) - e) / (c - b * (b / a))
        x = -(d + b * y) / a
        if r[0] <= x <= r[1] and r[2] <= y <= r[3]:
            return value(q, x, y), x, y
    best = (np.inf, r[0], r[2])
    for edge in range(4):
        x = y = r[edge]
        if edge < 2:
            y = _argmin(c, e + b * x, r[2], r[3])
        else:
            x = _argmin(a, d + b * y, r[0], r[1])
        if value(q, x, y) < best[0]:
            best = (value(q, x, y), x, y)
    return best


@kernel
def lowest_of_all(q: Quadratic, rectangles: Array) -> tuple[float, float, float]:
    """The minimum of q on a union of rectangles, and its place."""
    best = (np.inf, 0.0, 0.0)
    for i in range(len(rectangles)):
        found = lowest(q, rectangle(rectangles, i, 0.0, 0.0))
        if found[0] < best[0]:
            best = found
    return best


@kernel
def _below_zero(
    a: float, d: float, k: float, low: float, high: float
) -> tuple[float, float]:
    """The first and last x in [low, high] with a x²/2 + d x + k <= 0."""
    root = np.sqrt(d * d - 2 * a * k)  # NaN without roots: comparisons then fail
    falling = -(d + root) / a if d > 0 else 2 * k / (root - d)
    rising = -2 * k / (d + root) if d > 0 else (root - d) / a
    first, last = np.inf, -np.inf
    for x in (falling, rising):
        if low <= x <= high:
            first, last = min(first, x), max(last, x)
    for x in (low, high):
        if low <= high and x * (0.5 * a * x + d) + k <= 0:
            first, last = min(first, x), max(last, x)
    return first, last


@kernel
def x_extent(q: Quadratic, r: Rectangle, level: float) -> tuple[float, float]:
    """The first and last x at which q <= level in r; first > last if there is none.

    For each x, q is least on the bottom edge, the top edge or where ∂q/∂y = 0.
    """
    a, b, c, d, e = q
    first, last = np.inf, -np.inf
    for y in (r[2], r[3]):
        span = _below_zero(a, d + b * y, value(q, 0.0, y) - level, r[0], r[1])
        first, last = min(first, span[0]), max(last, span[1])
    if c * (r[3] - r[2]) ** 2 > 1e-3:
        low, high = _below_zero(0.0, b, e + c * r[2], r[0], r[1])
        low, high = _below_zero(0.0, -b, -e - c * r[3], low, high)
        k = -0.5 * e * e / c - level
        span = _below_zero(a - b * b / c, d - b * e / c, k, low, high)
        first, last = min(first, span[0]), max(last, span[1])
    return first, last


@inline
def y_extent(q: Quadratic, r: Rectangle, level: float) -> tuple[float, float]:
    """The first and last y at which q <= level in r."""
    return x_extent((q[2], q[1], q[0], q[4], q[3]), (r[2], r[3], r[0], r[1]), level)
