"""Newton's method on a convex body."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.polyhedra import solve_qp
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.spaces._convex import ConvexSpace

_STEPS = 0.5 ** np.arange(24)


def descend(body: ConvexSpace, total: CumulativeLoss, point: Array) -> tuple[Array, float, float]:
    """A local minimiser, its value, and how far below it the tangent plane falls."""
    for _ in range(100):
        value, gradient, hessian = total.expand(point)
        gap = gradient @ (point - body._argmin_linear(gradient[None])[0])
        frame = body._frame.moved_to(point)
        g, h = frame.basis @ gradient, frame.basis @ hessian @ frame.basis.T
        if gap <= 1e-13 * (np.abs(g).sum() + np.abs(h).sum()):
            break
        h += (1e-6 * np.linalg.norm(g) + 1e-12 * np.abs(h).max()) * np.eye(len(g))
        step = solve_qp(h, g, frame.slabs)
        trials = body._project(frame.to_points(_STEPS[:, None] * step))
        values = total(trials)
        if not values.min() < value:
            break
        point = trials[values.argmin()]
    return point, value, max(gap, 0.0)
