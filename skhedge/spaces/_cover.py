"""Finite sets of points that come near every point of a space."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree

from skhedge._numerics.arrays import Array
from skhedge._numerics.limits import check_size

if TYPE_CHECKING:
    from skhedge.spaces._base import ContinuumSpace
    from skhedge.spaces._pieces import Pieces


def _lattice_size(domain: "ContinuumSpace", radius: float) -> int:
    return sum(
        p.body._lattice_size(radius / (1 + p.masked)) for p in domain.disjoint_pieces
    )


def _lattice(domain: "ContinuumSpace", radius: float) -> Array:
    """Points within `radius` of all others: proven, except along holes."""
    parts = []
    for piece in domain.disjoint_pieces:
        reach = radius / (1 + piece.masked)  # points in a hole move by as much again
        grid = piece.body._lattice(reach)
        points, outside = grid, ~piece.body.contains_unchecked(grid)
        if outside.any():
            # Projection brings a point no farther from any point of a convex body.
            points = grid.copy()
            points[outside] = piece.body.project_unchecked(grid[outside])
            points = points[np.linalg.norm(points - grid, axis=1) <= reach]
        if piece.masked:
            kept = piece.keeps(points)
            points = np.vstack([points[kept], piece.edge(points[~kept], reach)])
        parts.append(points)
    if len(parts) == 1 and points is grid:
        return grid
    points = np.vstack(parts)
    points = points[np.lexsort(points.T[::-1])]
    return points[np.append(True, np.diff(points, axis=0).any(axis=1))]


def by_radius(space: "ContinuumSpace", radius: float) -> Array:
    """Points of the space within `radius` of all others."""
    radius /= space._stretch_limit
    check_size(_lattice_size(space.parameter_space, radius), space.n_dims, "This cover")
    return space.to_actions(_lattice(space.parameter_space, radius))


def finest_radius(space: "ContinuumSpace", n_points: int) -> float:
    """The radius of the finest lattice of at most `n_points`; inf if none is."""
    domain = space.parameter_space
    coarse = 2 * float(np.linalg.norm(np.ptp(domain.bounds, axis=0))) * domain.n_dims
    if not (coarse and domain._is_listed) or _lattice_size(domain, coarse) > n_points:
        return np.inf
    fine = coarse / (8 * domain.n_dims * n_points)
    for _ in range(40):
        middle = np.sqrt(fine) * np.sqrt(coarse)
        if _lattice_size(domain, middle) > n_points:
            fine = middle
        else:
            coarse = middle
    return coarse * space._stretch_limit


def by_count(space: "ContinuumSpace", n_points: int) -> Array:
    """The finest lattice that fits, and uniform points to make up the number."""
    check_size(n_points, space.n_dims, "This cover")
    radius = finest_radius(space, n_points)
    parts = [by_radius(space, radius)] if radius < np.inf else []
    if missing := n_points - sum(map(len, parts)):
        parts.append(space.even_points(missing, np.random.default_rng(0)))
    return np.vstack(parts)


def is_proven(space: "ContinuumSpace") -> bool:
    """Whether `by_radius` is proven to come as near as it is asked to."""
    return not any(
        piece.masked for piece in (*space.disjoint_pieces, *_all_pieces(space))
    )


def _all_pieces(space: "ContinuumSpace") -> "Pieces":
    """Pieces that hold every point: for a sparse simplex, its faces, not its hull."""
    return space.disjoint_pieces if space.sparse_supports else space.covering_pieces


def covering_radius(space: "ContinuumSpace", points: Array) -> float:
    """A proven bound on the distance from a point of the space to the nearest given.

    It is taken over fine lattices of the whole bodies, less what is proven to lie
    in a hole, so that no thin part of the set escapes.
    """
    farthest, most = 0.0, space.diameter_bound
    if space.intrinsic_dims > 6 or not space._is_listed:
        return most
    pieces, tree = _all_pieces(space), KDTree(points)
    n_points = min(max(16 * len(points), 2**14), 2**20) // len(pieces)
    for piece in pieces:
        body = piece.body
        if not body.intrinsic_dims:
            radius, lattice = 0.0, body.middle_point[None]
        elif (radius := finest_radius(body, max(n_points, 1))) < most:
            lattice = by_radius(body, radius)
        else:
            return most
        if piece.holes:  # the hull of these corners holds the ball around each point
            steps = radius * math.sqrt(body.intrinsic_dims) * body._span[0]
            corners = lattice[:, None] + np.vstack([steps, -steps])
            lattice = lattice[~piece.in_a_hole(corners)]
        farthest = max(farthest, radius + tree.query(lattice)[0].max(initial=0))
    return min(farthest, most)
