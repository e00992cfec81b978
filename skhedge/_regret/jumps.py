"""Find the planes at which a black-box loss jumps, from its values alone.

Points and lengths are in the coordinates of the body's frame, which are of order one.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._regret.local import Search, Spot, values_within
from skhedge.spaces import Piece

_REACHES = 1.0, 0.1, 0.01, 0.001  # of segments; the short ones meet the nearest jumps
_ASIDE = 0.25  # of its reach: a segment is moved so far off the spot, and off the faces
_N_PARTS = 8  # of a segment in each pass; most of them must be free of the jump
_N_LOCATING = 8  # passes, which narrow a segment to 1e-7, far less than `_SHIFT`
_N_MEASURING = 10  # passes, for normals good to 1e-8: a long step must not cross a jump
_SHIFT = 1e-5  # of a segment, so that it meets the same jump again, and seldom another
_MOST_SLANT = 7.7  # the crossing moves by up to so many shifts; it falls on no knot
_LEAST_HEIGHT = 1e-5  # of a jump, over the range of the values; float32 rounds by less
_SAME_HEIGHT = 0.1  # heights that differ by a smaller share belong to one jump
_MOST_JUMPS = 24  # that are examined at a time, since each costs a segment an axis


class Planes(NamedTuple):
    """The planes ``normals @ z == levels``, with unit normals."""

    normals: Array
    levels: Array

    def distances(self, z: Array) -> Array:
        """From a point, or from each row of points, to each plane."""
        return np.abs(z @ self.normals.T - self.levels)


class _Jumps(NamedTuple):
    """Very short segments, and by how much the value rises along each."""

    starts: Array
    ends: Array
    rises: Array

    def select(self, rows: Array) -> _Jumps:
        return _Jumps(self.starts[rows], self.ends[rows], self.rises[rows])


def has_slanted_jumps(spot: Spot, rng: np.random.Generator) -> Search[bool]:
    """Whether some jump about `spot` lies across more than one axis."""
    axes = np.eye(len(spot.piece.body.local_frame.basis))
    jumps = yield from _locate(spot, axes, rng)
    if not len(jumps.rises):
        return False
    starts, ends, rises = jumps.select(rng.permutation(len(jumps.rises))[:_MOST_JUMPS])
    shifted = np.array([starts, ends])[:, :, None] + _SHIFT * axes
    before, after = yield from _values(spot.piece, shifted)
    is_lost = np.abs((after - before) / rises[:, None] - 1) > _SAME_HEIGHT
    return bool((is_lost.sum(axis=1) > 1).any())


def more_planes(
    spot: Spot, ways: Array, known: Planes, rng: np.random.Generator
) -> Search[Planes]:
    """The `known` planes, and those of the nearest other jumps along the `ways`."""
    jumps = yield from _locate(spot, ways, rng)
    to_known = known.distances(jumps.starts).min(axis=1, initial=np.inf)
    jumps = jumps.select(to_known > _SHIFT)
    if not len(jumps.rises):
        return known
    z = spot.piece.body.local_frame.to_z(spot.point)
    nearest = np.argsort(np.linalg.norm(jumps.starts - z, axis=1))[:_MOST_JUMPS]
    normals, levels = yield from _planes_of(spot.piece, jumps.select(nearest))
    return Planes(np.vstack([known.normals, normals]), np.append(known.levels, levels))


def _locate(spot: Spot, ways: Array, rng: np.random.Generator) -> Search[_Jumps]:
    """Jumps on segments that pass near `spot`, several along each of the `ways`."""
    body, frame = spot.piece.body, spot.piece.body.local_frame
    steps = np.vstack([reach * ways for reach in _REACHES])
    aside = _ASIDE * np.linalg.norm(steps, axis=1, keepdims=True)
    offsets = aside * rng.standard_normal(steps.shape) / np.sqrt(len(ways))
    middles = frame.to_z(spot.point) + offsets
    starts, ends = (
        (1 - aside) * frame.to_z(body.project_unchecked(frame.to_points(z)))
        for z in (middles - steps, middles + steps)
    )
    jumps = yield from _narrowed(spot.piece, starts, ends, _N_LOCATING)
    return jumps.select((jumps.rises != 0) & (jumps.starts != jumps.ends).any(axis=1))


def _planes_of(piece: Piece, jumps: _Jumps) -> Search[Planes]:
    """The plane of each jump, from where it cuts a segment shifted along each axis.

    A shift along an axis moves the crossing back in proportion to the normal's entry.
    """
    n_jumps, n = jumps.starts.shape
    ways = (jumps.ends - jumps.starts)[:, None]
    ways /= np.linalg.norm(ways, axis=2, keepdims=True)
    middles = jumps.starts[:, None] + _SHIFT * np.vstack([np.zeros(n), np.eye(n)])
    half = _MOST_SLANT * _SHIFT * ways
    starts = (middles - half).reshape(-1, n)
    ends = (middles + half).reshape(-1, n)
    found = yield from _narrowed(piece, starts, ends, _N_MEASURING)
    crossings = found.starts.reshape(n_jumps, n + 1, n)
    along = np.vecdot(crossings - middles, ways)
    normals = along[:, :1] - along[:, 1:]
    ratios = found.rises.reshape(n_jumps, n + 1) / jumps.rises[:, None]
    is_sound = (np.abs(ratios - 1) < _SAME_HEIGHT).all(axis=1) & normals.any(axis=1)
    normals = normals[is_sound]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return Planes(normals, np.vecdot(normals, crossings[is_sound, 0]))


def _narrowed(
    piece: Piece, starts: Array, ends: Array, n_passes: int
) -> Search[_Jumps]:
    """Narrow each segment to the part whose rise is least like those of the others.

    A jump keeps its height, while that of a bend or a kink shrinks. A segment with no
    jump is soon dropped, and gets a rise of 0.
    """
    starts, ends, rises = starts.copy(), ends.copy(), np.zeros(len(starts))
    live = np.arange(len(starts))
    least = None
    for _ in range(n_passes):
        knots = np.linspace(starts[live], ends[live], _N_PARTS + 1, axis=1)
        values = yield from _values(piece, knots)
        excess = np.nan_to_num(np.diff(values))
        if least is None:
            least = _LEAST_HEIGHT * np.abs(excess).sum(axis=1).max()
        excess -= np.median(excess, axis=1, keepdims=True)
        rows = np.arange(len(live))
        parts = np.abs(excess).argmax(axis=1)
        starts[live], ends[live] = knots[rows, parts], knots[rows, parts + 1]
        has_jump = np.abs(excess[rows, parts]) > least
        rises[live] = np.where(has_jump, excess[rows, parts], 0)
        live = live[has_jump]
        if not len(live):
            break
    return _Jumps(starts, ends, rises)


def _values(piece: Piece, z: Array) -> Search[Array]:
    """The values at coordinates z of any shape; NaN where no action is allowed."""
    points = piece.body.local_frame.to_points(z.reshape(-1, z.shape[-1]))
    values = yield from values_within(piece, points)
    return np.where(values < np.inf, values, np.nan).reshape(z.shape[:-1])
