"""Geometry of any set that is made of pieces; estimated where pieces are masked."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logsumexp, softmax

from skhedge._numerics.arrays import Array
from skhedge.spaces._errors import EmptySetError

_N_SURVEYED = 2**16  # Sobol points, on which a share is counted to about 0.1%
_N_LANDMARKS = 2048  # of those are kept, as starts for searches
_MOST_DRAWN = 2**18  # points at a time, which bounds the memory of rejection sampling
_N_HALVINGS = 30  # of a bisection for the boundary, down to 1e-9
_N_TRIALS = 16  # random steps that are tried at once along a boundary
_SHRINK_AFTER_GAIN, _SHRINK_AFTER_MISS = 0.95, 0.6  # factors on the length of those
_N_CHORDS, _N_CHORD_STEPS = 64, 30  # starts of the search for a diameter, and its steps
_N_CHORD_PROJECTIONS = 5  # which then take the ends of the best chord to the boundary

Body = Any  # a `ConvexSpace`, which is itself made of a piece and so is defined later


class Region(Protocol):
    """What pieces need of a space."""

    @property
    def disjoint_pieces(self) -> Pieces:
        """Parts that do not overlap."""

    @property
    def covering_pieces(self) -> Pieces:
        """Parts that hold every point."""

    @property
    def log_volume(self) -> float:
        """The log of the volume."""

    def contains(self, points: Array) -> Array:
        """Which points are in the set."""


@dataclass(frozen=True, eq=False)
class Piece:
    """The part of a convex body that is in none of `holes` and passes all `tests`."""

    body: Body
    holes: tuple[Region, ...] = ()
    tests: tuple[Callable[[Array], Array], ...] = ()

    @property
    def masked(self) -> bool:
        """Whether some of the body may be missing."""
        return bool(self.holes or self.tests)

    def keeps(self, points: Array) -> Array:
        """Which points of the body are in the piece."""
        kept = np.ones(len(points), bool)
        for hole in self.holes:
            kept &= ~hole.contains(points)
        for test in self.tests:
            if kept.any():
                kept[kept] = test(points[kept])
        return kept

    def contains(self, points: Array) -> Array:
        """Which points are in the piece."""
        inside = self.body.contains_unchecked(points)
        if self.masked and inside.any():
            inside[inside] = self.keeps(points[inside])
        return inside

    def without(self, hole: Region) -> Piece:
        """The piece with `hole` cut out."""
        if all(self.body._misses(part.body) for part in hole.covering_pieces):
            return self
        return Piece(self.body, (*self.holes, hole), self.tests)

    @cached_property
    def is_void(self) -> bool:
        """Whether a convex part of a hole is proven to hold the whole body."""
        return any(part._encloses(self.body) for part in self.convex_holes)

    @property
    def is_thin(self) -> bool:
        """Whether none of the surveyed points is in it. It need not be empty."""
        return self.masked and not len(self.landmarks)

    @property
    def convex_holes(self) -> list[Body]:
        """Convex bodies that are cut out whole."""
        parts = (part for hole in self.holes for part in hole.covering_pieces)
        return [part.body for part in parts if not part.masked]

    def in_a_hole(self, corners: Array) -> Array:
        """Which cells, given by their corners, lie within one of `convex_holes`."""
        inside = np.zeros(len(corners), bool)
        for hole in self.convex_holes:
            held = hole.contains_unchecked(corners.reshape(-1, corners.shape[2]))
            inside |= held.reshape(corners.shape[:2]).all(axis=1)
        return inside

    @cached_property
    def _survey(self) -> tuple[float, Array]:
        points = self.body.even_points(_N_SURVEYED, np.random.default_rng(0))
        kept = self.keeps(points)
        return kept.mean(), points[kept][:_N_LANDMARKS]

    @property
    def landmarks(self) -> Array:
        """Some points that are spread over the piece."""
        return self._survey[1]

    def edge(self, points: Array, reach: float) -> Array:
        """Points of the piece's edge within `reach` of `points`, which lie outside."""
        frame = self.body.local_frame
        rng = np.random.default_rng(0)
        axes = frame.basis / np.linalg.norm(frame.basis, axis=1, keepdims=True)
        found = points[:0]
        for way in rng.standard_normal((_N_TRIALS * len(axes), len(axes))) @ axes:
            trials = self.body.project_unchecked(
                points + reach * way / np.linalg.norm(way)
            )
            kept = self.keeps(trials)
            found = np.vstack([found, self.towards(trials[kept], points[kept])])
            points = points[~kept]
        return found

    def towards(self, inside: Array, outside: Array) -> Array:
        """The last points of the piece on the ways from `inside` to `outside`."""
        if not len(inside):
            return inside
        for _ in range(_N_HALVINGS):
            middle = (inside + outside) / 2
            good = self.keeps(middle)[:, None]
            inside = np.where(good, middle, inside)
            outside = np.where(good, outside, middle)
        return inside

    @cached_property
    def is_exact(self) -> bool:
        """Whether `share` is: all holes are convex, within the body and apart."""
        parts = [part for hole in self.holes for part in hole.disjoint_pieces]
        return not self.tests and all(
            not part.masked
            and self.body._encloses(part.body)
            and all(part.body._misses(other.body) for other in parts[:i])
            for i, part in enumerate(parts)
        )

    @cached_property
    def share(self) -> float:
        """How much of the body's volume the piece holds."""
        if not self.is_exact:
            return self._survey[0]
        lost = sum(
            np.exp(hole.log_volume - self.body.log_volume) for hole in self.holes
        )
        return 1 - lost if lost < 1 - 1e-12 else 0.0

    @property
    def log_volume(self) -> float:
        """The log of the piece's volume."""
        return self.body.log_volume + np.log(self.share)


Pieces = tuple[Piece, ...]


def restricted(space: Region, cut: Callable[[Piece], Piece]) -> tuple[Pieces, Pieces]:
    """The disjoint and the covering pieces of what `cut` leaves of a space's."""
    left = {
        piece: cut(piece) for piece in {*space.disjoint_pieces, *space.covering_pieces}
    }
    loose = tuple(left[p] for p in space.covering_pieces if not left[p].is_void)
    return not_empty(left[p] for p in space.disjoint_pieces), loose


def not_empty(pieces: Iterable[Piece]) -> Pieces:
    """The pieces that have volume to integrate over; there must be one."""
    found = tuple(p for p in pieces if not p.is_thin)
    if not found:
        raise EmptySetError(
            f"The set is empty, or fills less than 1/{_N_SURVEYED} of the space "
            "that it is cut from."
        )
    return found


def estimated(pieces: Pieces) -> frozenset[str]:
    """Which of the quantities below are estimates."""
    exact = all(p.is_exact and "volume" not in p.body.estimated for p in pieces)
    return frozenset(["diameter"] if exact else ["diameter", "volume"])


def log_volume(pieces: Pieces) -> float:
    """The log of the total volume."""
    return logsumexp([piece.log_volume for piece in pieces])


def sample(pieces: Pieces, n_samples: int, rng: np.random.Generator) -> Array:
    """Uniform draws, by rejection where a piece is masked."""
    owners = rng.choice(
        len(pieces), n_samples, p=softmax([p.log_volume for p in pieces])
    )
    points = np.empty((n_samples, pieces[0].body.n_dims))
    for i, piece in enumerate(pieces):
        missing = np.flatnonzero(owners == i)
        while len(missing):
            found = piece.body.draw_uniform(
                min(int(len(missing) / piece.share), _MOST_DRAWN), rng
            )
            found = found[piece.keeps(found)][: len(missing)]
            points[missing[: len(found)]], missing = found, missing[len(found) :]
    return points


def project(pieces: Pieces, points: Array) -> Array:
    """The nearest point of the nearest piece."""
    return nearest_of([_project(piece, points) for piece in pieces], points)


def nearest_of(options: list[Array], points: Array) -> Array:
    """For each point, the nearest of its options."""
    choice = np.linalg.norm(np.array(options) - points, axis=2).argmin(axis=0)
    return np.array(options)[choice, np.arange(len(points))]


def _project(piece: Piece, points: Array) -> Array:
    nearest = piece.body.project_unchecked(points)
    if piece.masked and (lost := ~piece.keeps(nearest)).any():
        if piece.is_thin:  # there is no point to search from
            nearest[lost] = np.inf
        else:
            nearest[lost] = _search(piece, points[lost], nearest[lost])
    return nearest


def _search(piece: Piece, points: Array, aims: Array) -> Array:
    """Walk along the boundary of a masked piece, from the nearest landmarks."""
    rng = np.random.default_rng(0)
    (n, n_dims) = points.shape
    each = np.arange(len(points))
    best = piece.landmarks[KDTree(piece.landmarks).query(points)[1]]
    reach = np.linalg.norm(best - aims, axis=1)[:, None, None]

    for _ in range(40 + 10 * n_dims):
        trials = best[:, None] + reach * rng.standard_normal((_N_TRIALS, n_dims))
        flat = piece.body.project_unchecked(trials.reshape(-1, n_dims))
        kept = piece.keeps(flat).reshape(n, -1, 1)
        trials = np.where(kept, flat.reshape(trials.shape), best[:, None])
        trials[:, 0] = best
        ends = piece.towards(trials.reshape(-1, n_dims), aims.repeat(_N_TRIALS, axis=0))
        trials = ends.reshape(trials.shape)
        choice = np.linalg.norm(trials - points[:, None], axis=2).argmin(axis=1)
        best = trials[each, choice]
        shrink = np.where(choice > 0, _SHRINK_AFTER_GAIN, _SHRINK_AFTER_MISS)
        reach = reach * shrink[:, None, None]
    return best


def normals(pieces: Pieces) -> Array:
    """Orthonormal rows for the directions in which no piece or gap extends."""
    frames = [piece.body.local_frame for piece in pieces]
    n_dims = len(frames[0].origin)
    if len(frames[0].basis) == n_dims:
        return np.empty((0, n_dims))
    axes = np.vstack([frame.basis for frame in frames])
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    gaps = np.array([frame.origin - frames[0].origin for frame in frames])
    spans = np.vstack([axes / lengths, gaps / (lengths.max(initial=0) or 1)])
    sizes, directions = np.linalg.eigh(spans.T @ spans)
    return directions.T[sizes <= 1e-13 * sizes[-1]].copy()


def extent(pieces: Pieces, directions: Array) -> Array:
    """For each row x, bounds on x·s over the bodies."""
    ends = []
    for body in (piece.body for piece in pieces):
        for signed in (directions, -directions):
            if body._solves_programs:  # the bounding box saves a program a row
                tips = np.where(signed < 0, body.bounds[1], body.bounds[0])
            else:
                tips = body.argmin_linear(signed)
            ends.append(np.vecdot(directions, tips))
    return np.array([np.min(ends, axis=0), np.max(ends, axis=0)])


def argmin_quadratic(
    pieces: Pieces, point: Array, gradient: Array, hessian: Array
) -> Array | None:
    """The minimiser of a quadratic, unless it is flat somewhere or least in a hole."""
    found = []
    for piece in pieces:
        body, frame = piece.body, piece.body.local_frame
        if not body._has_exact_steps:
            return None
        best = frame.origin
        inner = frame.basis @ hessian @ frame.basis.T
        if len(inner):
            curvatures = np.linalg.eigvalsh(inner)
            slopes = frame.basis @ (gradient + hessian @ (best - point))
            if not curvatures[0] > 1e-7 * (curvatures[-1] + np.abs(slopes).max()):
                return None
            step = body.newton_step(best, inner, slopes)
            best = body.project_unchecked(frame.to_points(step[None]))[0]
        value = (gradient + hessian @ (best - point) / 2) @ (best - point)
        found.append((value, best, piece))
    _, best, piece = min(found, key=lambda item: item[0])
    return best if piece.keeps(best[None])[0] else None


def diameter(pieces: Pieces) -> float:
    """The longest chord found by moving, in turn, each end as far as it goes."""
    marks = [piece.landmarks for piece in pieces if piece.masked]
    directions = np.random.default_rng(0).standard_normal(
        (_N_CHORDS, pieces[0].body.n_dims)
    )

    def farthest(directions: Array) -> Array:
        tips = [piece.body.argmin_linear(-directions) for piece in pieces]
        points = np.vstack([tip[p.keeps(tip)] for p, tip in zip(pieces, tips)] + marks)
        return points[(directions @ (points - points[0]).T).argmax(axis=1)]

    for _ in range(_N_CHORD_STEPS):
        near, far = farthest(-directions), farthest(directions)
        directions = far - near
    i = np.linalg.norm(directions, axis=1).argmax()
    ends = np.array([near[i], far[i]])
    if marks:  # landmarks stop short of the boundary
        for _ in range(_N_CHORD_PROJECTIONS):
            ends = project(pieces, 3 * ends - 2 * ends[::-1])
    return float(max(np.linalg.norm(ends[1] - ends[0]), np.linalg.norm(directions[i])))
