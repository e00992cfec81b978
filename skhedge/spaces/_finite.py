"""Sets of finitely many points."""

import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from skhedge._numerics.arrays import Array, finite_array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import FunctionPointer
from skhedge._saving import Record
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box, nearest_in_boxes
from skhedge.spaces._errors import EmptySetError
from skhedge.spaces._pieces import Piece

ROUNDING = 1e-12  # relative; np.arange(100, 200, 0.01) is off by a quarter of that
_HALF_CENT = 0.005  # float32 may not miss by more, or it gives another price or count
_MOST_PAIRED = 2048  # points whose distances are all computed for the diameter
_MOST_SCANNED = 4096  # coordinates, up to which a compiled scan beats a call of Python
_MOST_SHOWN = 12  # points in a repr


def _distinct(points: Array) -> Array:
    """The rows in lexical order, with those that differ only by rounding as one."""
    labels = np.empty(points.T.shape, int)
    for column, own in zip(points.T, labels):
        levels, where = np.unique(column, return_inverse=True)
        # Whole numbers stay apart, however large they are.
        is_new = np.diff(levels) > np.minimum(ROUNDING * np.abs(levels[1:]), 0.5)
        own[:] = np.append(0, np.cumsum(is_new))[where]
    order = np.lexsort(labels[::-1])
    return points[order[np.append(True, np.diff(labels[:, order]).any(axis=0))]]


class FiniteSpace(ContinuumSpace):
    """Finitely many points: a ladder of prices, whole quantities, a list of designs.

    Parameters
    ----------
    points : array-like of shape (n_points,) or (n_points, n_dims)
        A vector gives points on a line. Duplicates count once, also those that
        differ by rounding.

    Attributes
    ----------
    points : ndarray of shape (n_points, n_dims)
        The distinct points, sorted.

    Notes
    -----
    The volume is the number of points, so a density is a chance. `contains` allows
    for rounding, and for points that float32 has moved by under 0.005. In several
    coordinates the diameter of over 2,048 points is an upper bound.

    Examples
    --------
    >>> from skhedge.spaces import Box, FiniteSpace
    >>> prices = FiniteSpace([4.99, 5.99, 6.99, 7.99])
    >>> prices.project([[6.2]])
    array([[5.99]])
    >>> prices & Box(0, 6)
    FiniteSpace([4.99, 5.99])
    >>> (prices * FiniteSpace(range(10))).volume
    40.0
    """

    finite_points: Array
    intrinsic_dims = 0
    has_rungs = True

    def __init__(self, points: ArrayLike) -> None:
        points = finite_array(
            list(points) if isinstance(points, set | frozenset) else points, "points"
        )
        if points.ndim not in (1, 2):
            raise ValueError(
                "points must have shape (n_points,) or (n_points, n_dims), got "
                f"{points.shape}."
            )
        if not points.size:
            raise EmptySetError(f"The set is empty: points has shape {points.shape}.")
        points = points.reshape(len(points), -1)
        within_limit(points.size, "numbers in a finite set")
        within_limit(points.shape[1], "coordinates")
        self._hold(_distinct(points + 0.0))  # which makes -0 into 0

    def _hold(self, points: Array) -> None:
        self.finite_points, self.is_convex = points, len(points) == 1

    def _subset(self, kept: Array) -> FiniteSpace:
        """The points that are `kept`, which need no sorting."""
        if not kept.any():
            raise EmptySetError("The set is empty: none of its points is left.")
        subset = object.__new__(FiniteSpace)
        subset._hold(self.finite_points[kept])
        return subset

    @property
    def points(self) -> Array:
        """The distinct points, sorted."""
        return read_only(self.finite_points)

    @cached_property
    def bounds(self) -> Array:
        """Lower and upper corner of the smallest box around the set."""
        return read_only(np.array([self.points.min(axis=0), self.points.max(axis=0)]))

    @cached_property
    def volume(self) -> float:
        """The number of points."""
        return float(len(self.points))

    @cached_property
    def fatness(self) -> float:
        """The share of one point."""
        return 1 / self.volume

    @property
    def estimated(self) -> frozenset[str]:
        """Which of "volume" and "diameter" are estimates."""
        is_exact = self.n_dims == 1 or len(self.points) <= _MOST_PAIRED
        return frozenset([] if is_exact else ["diameter"])

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two points of the set."""
        few = self.points if len(self.points) <= _MOST_PAIRED else self.bounds
        return float(pdist(few).max(initial=0))

    @property
    def diameter_bound(self) -> float:
        return self.diameter

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)

    def nearest_indices(self, points: Array) -> Array:
        """The row of `points` that is nearest to each of these."""
        if self.n_dims > 1:
            # From farther away, squared distances would overflow.
            return self._tree.query(np.clip(points, -1e150, 1e150))[1]
        ladder, x = self.finite_points[:, 0], points[:, 0]
        above = np.minimum(np.searchsorted(ladder, x), len(ladder) - 1)
        below = np.maximum(above - 1, 0)
        return np.where(x - ladder[below] <= ladder[above] - x, below, above)

    def project_unchecked(self, points: Array) -> Array:
        return self.finite_points[self.nearest_indices(points)]

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        if self.points.size > _MOST_SCANNED:
            return super().projection_pointer
        return nearest_in_boxes(np.tile(self.points, 2).ravel())

    def contains_unchecked(self, points: Array) -> Array:
        nearest = self.project_unchecked(points)
        misses = np.abs(points - nearest)
        is_close = misses <= ROUNDING * np.abs(self.bounds).max(axis=0)
        with np.errstate(over="ignore"):
            is_single = (points == nearest.astype(np.float32)) & (misses < _HALF_CENT)
        return (is_close | is_single).all(axis=1)

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        return self.finite_points[rng.integers(len(self.points), size=n_samples)]

    @cached_property
    def spatial_order(self) -> Array:
        """The rows in the order of a k-d tree, where a run of them lies together."""
        if self.n_dims == 1:
            return np.arange(len(self.points))
        widths = np.ptp(self.bounds, axis=0)
        return KDTree(self.points / np.where(widths, widths, 1), leafsize=1).indices

    def _cover_by_count(self, n_points: int) -> Array:
        n = len(self.points)
        steps = np.linspace(0, n - 1, min(n_points, n)).round().astype(int)
        return self.finite_points[np.sort(self.spatial_order[steps])]

    def _cover_by_radius(self, radius: float) -> Array:
        """One point from each cell of a grid whose diagonals are `radius`."""
        side = radius / math.sqrt(self.n_dims)
        with np.errstate(over="ignore"):
            cells = np.floor((self.points - self.bounds[0]) / side)
        if cells.max() > 1 / ROUNDING:
            return self.finite_points.copy()
        firsts = np.unique(cells, axis=0, return_index=True)[1]
        return self.finite_points[np.sort(firsts)]

    @cached_property
    def middle_point(self) -> Array:
        return self.project_unchecked(self.points.mean(axis=0, keepdims=True))[0]

    @cached_property
    def flat_directions(self) -> Array:
        return np.eye(self.n_dims)[np.ptp(self.bounds, axis=0) == 0]

    def linear_extent(self, directions: Array) -> Array:
        if self.points.size > _MOST_SCANNED:
            return Box(*self.bounds).linear_extent(directions)
        ends = np.empty((2, len(directions)))
        for start in range(0, len(directions), _MOST_PAIRED):
            values = directions[start : start + _MOST_PAIRED] @ self.points.T
            ends[:, start : start + len(values)] = values.min(1), values.max(1)
        return ends

    def argmin_quadratic(self, point: Array, gradient: Array, hessian: Array) -> Array:
        steps = self.points - point
        values = np.vecdot(gradient + steps @ hessian / 2, steps)
        return self.finite_points[values.argmin()].copy()

    def neighbours(self, point: Array) -> Array:
        """Each way along each axis, the nearest point that lies beyond `point`."""
        steps = (self.points - point) / np.where(w := np.ptp(self.bounds, axis=0), w, 1)
        distances = np.vecdot(steps, steps)
        ways = [np.flatnonzero(x > ROUNDING) for x in (*steps.T, *-steps.T)]
        found = {way[distances[way].argmin()] for way in ways if len(way)}
        return self.finite_points[sorted(found)]

    def piece_at(self, point: Array) -> Piece:
        return Piece(Box(point, point))

    @cached_property
    def disjoint_pieces(self) -> tuple[Piece, ...]:
        within_limit(len(self.points), "pieces, one for each point of a finite set")
        return tuple(map(self.piece_at, self.points))

    def _record(self) -> Record:
        return {"points": self.finite_points}

    def _restore(self, record: Record) -> None:
        self._hold(np.array(record["points"]))

    @cached_property
    def _content(self) -> Hashable:
        return self.n_dims, self.points.tobytes()

    def __repr__(self) -> str:
        rows = self.points[:, 0] if self.n_dims == 1 else self.points
        if len(rows) <= _MOST_SHOWN:
            return f"FiniteSpace({rows.tolist()})"
        first, second, last = rows[[0, 1, -1]].tolist()
        return f"FiniteSpace([{first}, {second}, ..., {last}], {len(rows):,} points)"


def as_finite(space: ContinuumSpace) -> FiniteSpace | None:
    """A set of no dimension, such as a box that is a point, as a `FiniteSpace`."""
    if isinstance(space, FiniteSpace):
        return space
    if space.intrinsic_dims or space.sparse_supports:
        return None
    points = np.array([piece.body.middle_point for piece in space.disjoint_pieces])
    return FiniteSpace(space.to_actions(points))


def lies_in(finite: FiniteSpace, other: ContinuumSpace) -> Array:
    """Which points are in `other`. Boxes have no slack of their own for rounding."""
    points = finite.finite_points
    if other.disjoint_boxes is None:
        return np.asarray(other.contains(points), bool)
    misses = np.abs(other.project_unchecked(points) - points)
    return (misses <= ROUNDING * np.abs(points)).all(axis=1)
