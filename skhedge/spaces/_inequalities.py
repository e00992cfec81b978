"""Find the extent and shape of ``A s <= b`` by linear programs, in any units.

The solver's tolerances are absolute, and it drops small coefficients. So the programs
are posed in coordinates in which the set is about as wide as 1 in every direction.
These are guessed from A and b, and then corrected by the solutions.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space, qr
from scipy.optimize import linprog

from skhedge._numerics.arrays import Array
from skhedge._numerics.polyhedra import Slabs
from skhedge.spaces._convex import Frame
from skhedge.spaces._errors import EmptySetError

_FLAT = 1e-10  # a width under this share of the bounding box is an equality
_ROUNDING = 1e-15  # relative error of each term of a dot product
_SOLVER_ERROR = 1e-7  # the default tolerance of HiGHS
_PARALLEL = 1e-13  # a ray that nears a face more slowly never meets it
_ASPECT = 1e3  # the ratio of widths up to which coordinates are good enough
_MOST_PASSES = 4  # each corrects the coordinates by about 1 / _FLAT
_TOLERANCES = {  # the tightest that HiGHS takes
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}
_INFEASIBLE = 2  # a status of linprog
_EMPTY = "The polytope is empty: no point satisfies A s <= b."
_UNBOUNDED = "The polytope is unbounded: A s <= b must limit every direction."
TOO_THIN = (
    "The polytope is too thin, or its faces too nearly parallel, to be told from "
    "rounding errors. Widen it, drop the rows that nearly repeat others, or state an "
    "equality as two exactly opposite rows."
)


class Shape(NamedTuple):
    """What the linear programs say of a polytope."""

    bounds: Array
    slack: Array  # by how much a point of the set may seem to violate each row
    frame: Frame


def with_unit_normals(A: Array, b: Array) -> tuple[Array, Array]:
    """The same inequalities, without those that always hold for lack of a normal."""
    lengths = np.linalg.norm(A, axis=1)
    rows = (lengths > 0) | (b < 0)
    lengths[lengths == 0] = 1
    return (A / lengths[:, None])[rows], (b / lengths)[rows]


def lowest(direction: Array, A: Array, b: Array) -> Array:
    """The point with A s <= b that minimises direction · s."""
    direction = direction / (np.abs(direction).max() or 1)
    # Presolve misjudges thin sets, and tight tolerances those with rounded equalities.
    for options in (_TOLERANCES, _TOLERANCES | {"presolve": False}, {}):
        result = linprog(direction, A, b, bounds=(None, None), options=options)
        if result.success:
            return result.x
    if linprog(0 * direction, A, b, bounds=(None, None)).status == _INFEASIBLE:
        raise EmptySetError(_EMPTY)
    ray = linprog(direction, A, 0 * b, bounds=(-1, 1))
    if ray.success and ray.fun < 0 and (A @ ray.x <= _PARALLEL).all():
        raise ValueError(_UNBOUNDED)
    raise ValueError(TOO_THIN)


def shape_of(A: Array, b: Array) -> Shape:
    """The shape of a polytope whose rows have unit length."""
    if not A.any(axis=1).all():
        raise EmptySetError(_EMPTY)
    if not len(A):
        raise ValueError(_UNBOUNDED)
    # A guess from a remote face, or from a rounding error in A or b, can make the set
    # seem empty, unbounded or flat. None makes it seem to have more dimensions.
    shapes, errors = [], []
    for from_inside, quantile in product((True, False), (0.5, 0.0, None)):
        try:
            units = _guess_units(A, b, quantile)
            point = units * lowest(0 * units, *with_unit_normals(A * units, b))
            if from_inside:  # as it takes for a small set far from the origin
                units = _guess_units(A, _room(A, b, point), quantile)
            shape = _refined(A, b, point, units)
        except ValueError as error:
            errors.append(error)
            continue
        shapes.append(shape)
        if _is_resolved(shape, units):
            break
    if not shapes:
        raise errors[0]
    return max(shapes, key=lambda shape: len(shape.frame.basis))


def _is_resolved(shape: Shape, units: Array) -> bool:
    """Whether no unit was so large that it could have hidden a coordinate's extent."""
    extents = np.ptp(shape.bounds, axis=0)
    seen = extents > units / _ASPECT
    return bool(seen.any() and (units[~seen] < _ASPECT * extents[seen].min()).all())


def _room(A: Array, b: Array, point: Array) -> Array:
    """``b - A @ point``, with 0 for rounding errors."""
    room = b - A @ point
    noise = _ROUNDING * len(point) * (np.abs(A) @ np.abs(point))
    return np.where(np.abs(room) > noise, room, 0)


def _guess_units(A: Array, room: Array, quantile: float | None) -> Array:
    """For each coordinate, a quantile of the distances along it to the faces' planes.

    With no quantile, all get one unit: the median distance to the planes.
    """
    if quantile is None:
        distances = np.abs(room[room != 0])
        return np.full(A.shape[1], np.median(distances) if len(distances) else 1.0)
    sizes = np.abs(A)
    reach = np.abs(room)
    units = np.zeros(A.shape[1])
    while len(columns := np.flatnonzero((units == 0) & sizes[reach > 0].any(axis=0))):
        for j in columns:
            rows = (reach > 0) & (sizes[:, j] > 0)
            units[j] = np.quantile(
                reach[rows] / sizes[rows, j], quantile, method="lower"
            )
        reach = sizes @ units  # rows without room pass units on to their other columns
    return np.where(units > 0, units, units.max() or 1.0)


def _refined(A: Array, b: Array, origin: Array, units: Array) -> Shape:
    """The shape, from first coordinates that are corrected until they fit it."""
    n = len(units)
    basis = np.diag(units)
    directions = np.vstack([np.eye(n), -np.eye(n), A])
    for _ in range(_MOST_PASSES):
        rows, limits = with_unit_normals(A @ basis.T, _room(A, b, origin))
        z = np.array([lowest(basis @ d, rows, limits) for d in directions])
        tips = origin + z @ basis
        origin = origin + z.mean(axis=0) @ basis
        extents = np.ptp(tips, axis=0)
        noise = _ROUNDING * n * np.abs(tips).max(axis=0)
        varies = extents > noise + _ROUNDING * n * units
        units = np.where(varies, extents, units)
        slack = np.abs(A) @ (_FLAT * units + noise)
        low = np.vecdot(A, tips[2 * n :])
        flat = b - low <= slack

        # In units of the bounding box: the directions along the set, and its faces.
        scaled = A * units
        lengths = np.linalg.norm(scaled, axis=1)
        scaled /= lengths[:, None]
        along = null_space(scaled[flat], _FLAT).T if flat.any() else np.eye(n)
        bears = ~flat & (np.linalg.norm(scaled @ along.T, axis=1) > _FLAT)
        widths = (b - low)[bears] / lengths[bears]
        if bears.sum() < len(along) or (varies.any() and not len(along)):
            raise ValueError(TOO_THIN)
        # Each face's slab is 1 wide along these edges, so they are the principal axes.
        _, thinness, turn = np.linalg.svd(
            scaled[bears] @ along.T / widths[:, None], full_matrices=False
        )
        edges = (turn / thinness[:, None]) @ along * units
        spans = np.ptp(z @ rows[bears].T, axis=0)
        if np.all((spans > 1 / _ASPECT) & (spans < _ASPECT)):
            break
        across = null_space(along).T if len(along) else np.eye(n)
        basis = np.vstack([edges, across * units])

    sizes = np.abs(A) @ (extents + np.abs(origin))
    if (A @ origin - b > _SOLVER_ERROR * sizes + _ROUNDING * n * extents.max()).any():
        # The units were so large that the solver took the gap for an equality.
        raise EmptySetError(_EMPTY)
    is_round = thinness.max(initial=0) < _ASPECT
    if is_round and not flat.any():
        axes = np.eye(n)
        scales = extents
    elif is_round and units.max() < _ASPECT * units.min():
        axes = null_space(A[flat], _FLAT).T
        scales = np.maximum(np.ptp(tips @ axes.T, axis=0), units.min() / _ASPECT)
    else:
        axes, scales = _orthogonal(edges)
    slabs = Slabs(A[bears], low[bears], b[bears])
    bounds = np.array([tips.min(axis=0), tips.max(axis=0)])
    return Shape(bounds, slack, Frame.build(origin, axes, scales, slabs))


def _orthogonal(edges: Array) -> tuple[Array, Array]:
    """Orthonormal axes for the span of `edges`, and how far these reach along each.

    With sorted rows and pivoted columns, QR keeps the digits of small coordinates.
    """
    if not len(edges):
        return edges, np.zeros(0)
    order = np.argsort(-np.abs(edges).max(axis=0))
    axes, triangle, _ = qr(edges.T[order], mode="economic", pivoting=True)
    return axes[np.argsort(order)].T, np.abs(np.diag(triangle))
