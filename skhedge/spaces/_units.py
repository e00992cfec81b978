"""A space in coordinates in which it is equally wide along every axis."""

from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._boxes import BoxUnion
from skhedge.spaces._combined import Difference, Union
from skhedge.spaces._finite import FiniteSpace
from skhedge.spaces._implicit import ImplicitSpace
from skhedge.spaces._intersection import Intersection
from skhedge.spaces._polytope import Polytope
from skhedge.spaces._product import Product


def natural_units(space: ContinuumSpace) -> Array:
    """The set's width along each axis over the largest, or ones if units are shared.

    In a product, the factors that share a unit keep it, and set the others' width.
    """
    is_free = _free_axes(space)
    if not is_free.any():
        return np.ones(space.n_dims)
    widths = np.ptp(space.bounds, axis=0)
    is_flat = widths <= 1e-12 * np.abs(space.bounds).max(axis=0)  # up to rounding
    reference = widths[~is_free].max(initial=0) or widths.max() or 1
    units = np.where(is_free & ~is_flat, widths / reference, 1.0)
    return np.ones(space.n_dims) if np.allclose(units, 1, rtol=1e-9) else units


def _free_axes(space: ContinuumSpace) -> Array:
    """Which coordinates may each have a unit of their own."""
    if isinstance(space, Product):
        return np.concatenate([*map(_free_axes, space.factors)])
    return np.full(space.n_dims, _may_mix_units(space))


def _may_mix_units(space: ContinuumSpace) -> bool:
    """A ball or a simplex has one unit, and a set's own `project` its own distance."""
    if type(space) is Union:
        return all(map(_may_mix_units, space._members))
    if type(space) is Difference:
        return _may_mix_units(space._whole)
    if type(space) is ImplicitSpace:
        return _may_mix_units(space._within)
    if type(space) is Intersection:
        return _may_mix_units(space._whole) and _may_mix_units(space._other)
    if isinstance(space, Product):
        return all(map(_may_mix_units, space.factors))
    if type(space) in (Box, BoxUnion, Polytope, FiniteSpace):
        return True
    kind = type(space)
    is_users = not kind.__module__.startswith("skhedge.")
    return is_users and (kind.project, kind.project_unchecked) == (
        ContinuumSpace.project,
        ContinuumSpace.project_unchecked,
    )


def in_units(space: ContinuumSpace, units: Array) -> ContinuumSpace:
    """The set of the points ``s / units``."""
    if (units == 1).all():
        return space
    if type(space) is Box:
        return Box(*(space.bounds / units))
    if type(space) is Polytope:
        return Polytope(space._given[0] * units, space._given[1])
    if type(space) is BoxUnion:
        return BoxUnion([Box(*(box.bounds / units)) for box in space._members])
    if type(space) is Union:
        return reduce(or_, [in_units(member, units) for member in space._members])
    if type(space) is FiniteSpace:
        return FiniteSpace(space.points / units)
    if isinstance(space, Product):
        first, second = space.factors
        n = first.n_dims
        return in_units(first, units[:n]) * in_units(second, units[n:])
    # On a ladder, membership alone would find no point.
    if type(space) is Intersection and space.has_rungs:
        return in_units(space._whole, units) & in_units(space._other, units)
    if type(space) is Difference and space.has_rungs:
        return in_units(space._whole, units) - in_units(space._hole, units)
    return _Rescaled(space, units)


def even_cover(space: ContinuumSpace, n_points: int) -> Array:
    """A cover that is as fine along each axis, whatever its unit."""
    scaled = in_units(space, units := natural_units(space))
    points = scaled.cover(n_points)
    return points if scaled is space else space.project(points * units)


class _Rescaled(ContinuumSpace):
    """Any other set, known by its membership."""

    def __init__(self, space: ContinuumSpace, units: Array) -> None:
        self._space, self._units, self.is_convex = space, units, space.is_convex

    @property
    def bounds(self) -> Array:
        return self._space.bounds / self._units

    def contains(self, points: ArrayLike) -> Array:
        return self._space.contains(np.multiply(points, self._units))
