"""Gradients by finite differences that never leave the space."""

from collections.abc import Callable

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge.spaces import ContinuumSpace

_STEP = 2.0**-17  # of the set's width: about the cube root of the rounding error


def gradient_within(
    space: ContinuumSpace, function: Callable[[Array], Array], point: Array
) -> Array:
    """The gradient along the space at `point`, with errors of second order."""
    domain, [u] = space._domain, space._unembed(point[None])
    if not space._is_bounded:
        steps = np.diag(_STEP * np.maximum(np.abs(u), 1))
        return _central(function, u, steps) / steps.diagonal()
    piece = domain._piece_at(u)
    frame, n = piece.body._frame, piece.body.intrinsic_dims
    steps = _STEP * frame.basis
    if not n:
        return 0 * point
    if domain is space and piece.contains(u + np.vstack([steps, -steps])).all():
        return frame.inverse @ _central(function, u, steps) / _STEP

    # Near the edge, look one way only: along the axes, and in a cone that points in.
    ways = np.vstack([np.eye(n), -np.eye(n)])
    cone = piece.body._inner_radius * ways / 2 - frame.to_z(u)
    fan = np.random.default_rng(0).standard_normal((8 * n * piece.masked, n))
    ways = _STEP * np.vstack([ways, cone, fan])
    ends = u + np.array([ways, 2 * ways]) @ frame.basis
    kept = piece.contains(ends[0]) & piece.contains(ends[1])
    points = space._embed(np.vstack([u, *ends[:, kept]]))
    rises = np.column_stack([_rises(function, points), points[1:] - points[0]])
    near, far = np.split(rises, 2)
    slopes = np.linalg.lstsq(ways[kept], 2 * near - far / 2)[0]
    inverse = frame.inverse if domain is space else np.linalg.pinv(slopes[:, 1:])
    return inverse @ slopes[:, 0]


def _central(function: Callable[[Array], Array], point: Array, steps: Array) -> Array:
    points = np.vstack([point, point + steps, point - steps])
    up, down = _rises(function, points).reshape(2, -1)
    return (up - down) / 2


def _rises(function: Callable[[Array], Array], points: Array) -> Array:
    """The values less the first one; zero if they differ only by rounding."""
    values = function(points)
    if values.max() == np.inf:
        raise ValueError(
            f"The loss is infinite at or next to {points[0]}, so it has no gradient "
            "there. Leave such points out of the space, or use ContinuumHedge."
        )
    rises = values[1:] - values[0]
    return rises * (np.abs(rises).max(initial=0) > 1e-15 * abs(values[0]))
