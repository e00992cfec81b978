"""The coordinates in which a gradient learner takes its steps.

With default rates these are free of units: an action s has the scaled coordinates u
with ``s = units * u``. In a linear model the last coordinate is the intercept, and u
holds the coefficients of the standardised features. Then ``means @ s`` is also taken
off ``s[-1]``.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline
from skhedge._numerics.pointers import Code, FunctionPointer, call, subloop
from skhedge._numerics.vectors import along, assign, dot, half_range


class Scaling(NamedTuple):
    """Both have shape (n_dims,), or are empty where u is s. The last mean is 0."""

    units: Array = np.empty(0)
    means: Array = np.empty(0)

    @classmethod
    def of_units(cls, units: Array) -> Scaling:
        """Without an intercept."""
        return cls() if (units == 1).all() else cls(units, np.zeros(len(units)))

    def matrix(self, n_dims: int) -> Array:
        """The T with ``s = T @ u``."""
        if not len(self.units):
            return np.eye(n_dims)
        matrix = np.diag(self.units)
        matrix[-1] -= self.means * self.units
        return matrix


class Geometry(NamedTuple):
    """What a compiled loop needs of the set."""

    scaling: Scaling
    normals: Array  # of the scaled set: the directions in which it has no extent
    project: FunctionPointer  # onto the set itself, which here only undoes rounding
    by_range: bool  # whether a gradient's size is half its range, and not its length


@inline
def scale_point(scaling: Scaling, point: Array) -> None:
    """Replace s by u."""
    units, means = scaling
    if len(units):
        point[-1] += dot(means, point)
        for i in range(len(units)):
            point[i] /= units[i]


@inline
def unscale_point(scaling: Scaling, point: Array) -> None:
    """Replace u by s."""
    units, means = scaling
    if len(units):
        for i in range(len(units)):
            point[i] *= units[i]
        point[-1] -= dot(means, point)


@inline
def scale_gradient(scaling: Scaling, g: Array) -> None:
    """Replace a gradient with respect to s by that with respect to u."""
    units, means = scaling
    last = g[-1]
    for i in range(len(units)):
        g[i] = units[i] * (g[i] - means[i] * last)


@subloop
def observe(
    code: Code, row: Array, geometry: Geometry, point: Array, whole: Array, g: Array
) -> float:
    """Fill in the scaled gradient, `whole` and along the set, and give its size."""
    assign(whole, 1.0, point)
    call(code, whole, row)
    scale_gradient(geometry.scaling, whole)
    assign(g, 1.0, whole)
    length = along(geometry.normals, g)
    return half_range(g) if geometry.by_range else length


@subloop
def to_action(geometry: Geometry, point: Array) -> None:
    """Replace a point of the scaled set by its action."""
    if len(geometry.scaling.units):
        unscale_point(geometry.scaling, point)
        call(geometry.project[0], point, geometry.project[1])
