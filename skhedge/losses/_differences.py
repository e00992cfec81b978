"""Gradients by finite differences that never leave the space."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, first_not_finite
from skhedge.losses._rounding import is_single
from skhedge.spaces import ContinuumSpace

_STEP = 2.0**-17  # of the set's width: about the cube root of the rounding error
_SINGLE_STEP = 0.0049  # likewise for float32; no float32 itself, so a double shows


def checked_gradient(gradient: ArrayLike, point: Array) -> Array:
    """What a user gave as the gradient at `point`, once it is known to be one."""
    gradient = np.asarray(gradient, float).ravel()
    if gradient.shape != point.shape or first_not_finite(gradient) >= 0:
        raise ValueError(
            f"The gradient at {point} must be {len(point)} finite numbers, "
            f"got {gradient}."
        )
    return gradient


def gradient_within(
    space: ContinuumSpace, function: Callable[[Array], Array], point: Array
) -> Array:
    """The gradient along the space at `point`, with errors of second order.

    The step is longer if the function's values are all float32, at either step.
    """
    gradient, values = _differences(space, function, point, _STEP)
    if values.max() == np.inf:
        raise ValueError(
            f"The loss is infinite at or next to {point}, so it has no gradient "
            "there. Leave such points out of the space, or use ContinuumHedge."
        )
    if is_single(values):
        coarse, values = _differences(space, function, point, _SINGLE_STEP)
        gradient = coarse if is_single(values) and values.max() < np.inf else gradient
    return gradient + _across_rungs(space, function, point, gradient)


def _across_rungs(
    space: ContinuumSpace,
    function: Callable[[Array], Array],
    point: Array,
    along: Array,
) -> Array | float:
    """The slope that best fits the secants to a finite factor's neighbouring points."""
    if not len(others := space.neighbours(point)):
        return 0.0
    points = np.vstack([point, others[space.contains(others)]])
    steps = points[1:] - point
    values = function(points)
    rises = values[1:] - values[0] - steps @ along
    return np.linalg.lstsq(steps[rises < np.inf], rises[rises < np.inf])[0]


def _differences(
    space: ContinuumSpace, function: Callable[[Array], Array], point: Array, step: float
) -> tuple[Array, Array]:
    """The gradient at this step, and the values that it is from."""
    domain = space.parameter_space
    [u] = space.to_parameters(point[None])
    if not space.is_bounded:
        steps = np.diag(step * np.maximum(np.abs(u), 1))
        rises, values = _central(function, u, steps)
        return rises / steps.diagonal(), values
    piece = domain.piece_at(u)
    frame, n = piece.body.local_frame, piece.body.intrinsic_dims
    steps = step * frame.basis
    if not n:
        return 0 * point, np.zeros(1)
    if domain is space and piece.contains(u + np.vstack([steps, -steps])).all():
        rises, values = _central(function, u, steps)
        return frame.inverse @ rises / step, values

    # Near the edge, look one way only: along the axes, and in a cone that points in.
    ways = np.vstack([np.eye(n), -np.eye(n)])
    cone = piece.body.inner_radius * ways / 2 - frame.to_z(u)
    fan = np.random.default_rng(0).standard_normal((8 * n * piece.masked, n))
    ways = step * np.vstack([ways, cone, fan])
    ends = u + np.array([ways, 2 * ways]) @ frame.basis
    kept = piece.contains(ends[0]) & piece.contains(ends[1])
    points = space.to_actions(np.vstack([u, *ends[:, kept]]))
    values = function(points)
    rises = np.column_stack([_rises(values), points[1:] - points[0]])
    near, far = np.split(rises, 2)
    slopes = np.linalg.lstsq(ways[kept], 2 * near - far / 2)[0]
    inverse = frame.inverse if domain is space else np.linalg.pinv(slopes[:, 1:])
    return inverse @ slopes[:, 0], values


def _central(
    function: Callable[[Array], Array], point: Array, steps: Array
) -> tuple[Array, Array]:
    """The rise over each step, and the values that it is from."""
    values = function(np.vstack([point, point + steps, point - steps]))
    up, down = _rises(values).reshape(2, -1)
    return (up - down) / 2, values


def _rises(values: Array) -> Array:
    """The values less the first one; zero if they differ only by rounding."""
    if values.max() == np.inf:  # which `gradient_within` deals with
        return np.zeros(len(values) - 1)
    rises = values[1:] - values[0]
    return rises * (np.abs(rises).max(initial=0) > 1e-15 * abs(values[0]))
