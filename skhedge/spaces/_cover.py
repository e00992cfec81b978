"""Finite sets of points that come near every point of a space."""

import math
from typing import Any, Protocol

import numpy as np
from scipy.spatial import KDTree

from skhedge._numerics.arrays import Array
from skhedge._numerics.limits import check_size
from skhedge.spaces._pieces import Piece, Pieces, Region

_N_HALVINGS = 40  # of the bisection for a radius, in its logarithm
_MOST_PROVEN_DIMS = 6  # above, a lattice that fits in memory is too coarse to help
# A lattice that tests a cover is this much denser, within limits on time and memory.
_DENSER, _FEWEST_TESTED, _MOST_TESTED = 16, 2**14, 2**20


class Covered(Region, Protocol):
    """What covers need of a space; `ContinuumSpace` describes the members."""

    _stretch_limit: float
    _is_listed: bool
    finite_points: Array | None

    @property
    def n_dims(self) -> int: ...
    @property
    def intrinsic_dims(self) -> int: ...
    @property
    def bounds(self) -> Array: ...
    @property
    def diameter_bound(self) -> float: ...
    @property
    def sparse_supports(self) -> Any: ...
    @property
    def parameter_space(self) -> Covered: ...
    def to_actions(self, points: Array) -> Array: ...
    def even_points(self, n_nodes: int, rng: np.random.Generator) -> Array: ...


def _reach(piece: Piece, radius: float) -> float:
    """The radius of a body's lattice. Points in a hole move by as much again."""
    return radius / 2 if piece.masked else radius


def _lattice_size(domain: Covered, radius: float) -> int:
    return sum(p.body._lattice_size(_reach(p, radius)) for p in domain.disjoint_pieces)


def _lattice(domain: Covered, radius: float) -> Array:
    """Points within `radius` of all others: proven, except along holes."""
    parts = []
    for piece in domain.disjoint_pieces:
        reach = _reach(piece, radius)
        grid = piece.body._lattice(reach)
        points = grid
        outside = ~piece.body.contains_unchecked(grid)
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


def by_radius(space: Covered, radius: float) -> Array:
    """Points of the space within `radius` of all others."""
    radius /= space._stretch_limit
    check_size(_lattice_size(space.parameter_space, radius), space.n_dims, "This cover")
    return space.to_actions(_lattice(space.parameter_space, radius))


def finest_radius(space: Covered, n_points: int) -> float:
    """The radius of the finest lattice of at most `n_points`; inf if none is."""
    domain = space.parameter_space
    coarse = 2 * float(np.linalg.norm(np.ptp(domain.bounds, axis=0))) * domain.n_dims
    if not (coarse and domain._is_listed) or _lattice_size(domain, coarse) > n_points:
        return np.inf
    fine = coarse / (8 * domain.n_dims * n_points)
    for _ in range(_N_HALVINGS):
        middle = np.sqrt(fine) * np.sqrt(coarse)
        if _lattice_size(domain, middle) > n_points:
            fine = middle
        else:
            coarse = middle
    return coarse * space._stretch_limit


def by_count(space: Covered, n_points: int) -> Array:
    """The finest lattice that fits, and uniform points to make up the number."""
    check_size(n_points, space.n_dims, "This cover")
    radius = finest_radius(space, n_points)
    parts = [by_radius(space, radius)] if radius < np.inf else []
    if missing := n_points - sum(map(len, parts)):
        parts.append(space.even_points(missing, np.random.default_rng(0)))
    return np.vstack(parts)


def is_proven(space: Covered) -> bool:
    """Whether `by_radius` is proven to come as near as it is asked to."""
    return space.finite_points is not None or not any(
        piece.masked for piece in (*space.disjoint_pieces, *_all_pieces(space))
    )


def _all_pieces(space: Covered) -> Pieces:
    """Pieces that hold every point: for a sparse simplex, its faces, not its hull."""
    return space.disjoint_pieces if space.sparse_supports else space.covering_pieces


def covering_radius(space: Covered, points: Array) -> float:
    """A proven bound on the distance from a point of the space to the nearest given.

    It is taken over fine lattices of the whole bodies, less what is proven to lie
    in a hole, so that no thin part of the set escapes.
    """
    if space.finite_points is not None:
        return float(KDTree(points).query(space.finite_points)[0].max())
    farthest, most = 0.0, space.diameter_bound
    if space.intrinsic_dims > _MOST_PROVEN_DIMS or not space._is_listed:
        return most
    pieces = _all_pieces(space)
    tree = KDTree(points)
    n_points = min(max(_DENSER * len(points), _FEWEST_TESTED), _MOST_TESTED) // len(
        pieces
    )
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
