"""Search along lines, for losses with many jumps, such as posted prices."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._regret.jumps import Planes, more_planes
from skhedge._regret.local import Search, Spot, chords, values_in

_N_KNOTS = 64  # along each axis at first; a later pass adds as many
_N_KEPT = 16  # the best knots of an axis, around which the next pass looks
_REFINEMENT = 3  # each pass is so many times as fine, with knots at these steps:
_NEIGHBOURS = -2, -1, 1, 2
_N_PASSES = 10  # so that the last resolves 1e-6 of an axis
_MOST_SWEEPS = 3  # one solves a sum over coordinates; others are left to `polish`
_MOST_SETS_OF_EDGES = 8  # a bound on the work; most descents stall after 3 or 4
_MOST_STALLS = 2  # sets in a row that gain nothing: the first may have missed a jump
_ON_FACE = 1e-3  # a face that is nearer holds the spot as a jump does
_INDEPENDENT = 0.05  # a normal nearer to the span of others makes edges nearly parallel


def edge_descent(
    spot: Spot, least_gain: float, rng: np.random.Generator
) -> Search[Spot]:
    """Coordinate descent along the edges in which the nearest jumps and faces meet.

    A minimum lies in a corner of such planes, and a step in any other direction
    crosses several of them. For a sum over turned coordinates, the edges are its axes.
    """
    n = spot.piece.body.intrinsic_dims
    ways = np.eye(n)
    planes = Planes(np.empty((0, n)), np.empty(0))
    n_stalls = 0
    for _ in range(_MOST_SETS_OF_EDGES):
        planes = yield from more_planes(spot, ways, planes, rng)
        ways = _edges(spot, planes)
        before = spot.value
        spot = yield from coordinate_descent(spot, ways, least_gain)
        n_stalls = 0 if before - spot.value > least_gain else n_stalls + 1
        if n_stalls == _MOST_STALLS:
            break
    return spot


def _edges(spot: Spot, planes: Planes) -> Array:
    """Directions that each leave one of the nearest planes, and follow the others."""
    frame = spot.piece.body.local_frame
    z = frame.to_z(spot.point)
    faces, low, high = frame.slabs.seen_from(z)
    lengths = np.linalg.norm(faces, axis=1)
    to_faces = np.minimum(-low, high)
    is_on = to_faces < _ON_FACE * lengths
    distances = np.append(planes.distances(z), to_faces[is_on] / lengths[is_on])
    normals = np.vstack([planes.normals, faces[is_on] / lengths[is_on, None]])
    normals = np.vstack([normals[np.argsort(distances)], np.eye(len(z))])
    # Gram-Schmidt takes the first that are independent; the axes make up for any lack.
    chosen = []
    rest = normals.copy()
    for _ in range(len(z)):
        sizes = np.linalg.norm(rest, axis=1)
        first = (sizes >= _INDEPENDENT * sizes.max()).argmax()
        chosen.append(normals[first])
        rest -= np.outer(rest @ rest[first], rest[first]) / sizes[first] ** 2
    edges = np.linalg.inv(chosen).T
    return edges / np.linalg.norm(edges, axis=1, keepdims=True)


def coordinate_descent(spot: Spot, ways: Array, least_gain: float) -> Search[Spot]:
    """Move to the global minima along axes, while that gains `least_gain`.

    The axes are the rows of `ways`, in the frame's coordinates.
    """
    for _ in range(_MOST_SWEEPS):
        piece, point, value = spot
        places, minima = yield from _axis_minima(spot, ways)
        order = np.argsort(minima)
        order = order[minima[order] < value - least_gain]
        if not len(order):
            break
        # The best move, the best two, and so on: all at once if they do not interact.
        moves = places[order, None] * ways[order] @ piece.body.local_frame.basis
        trials = piece.body.project_unchecked(point + np.cumsum(moves, axis=0))
        values = yield from values_in(piece, trials)
        if values.min() < value:
            spot = Spot(piece, trials[values.argmin()], values.min())
    return spot


def _axis_minima(spot: Spot, ways: Array) -> Search[tuple[Array, Array]]:
    """For each axis, the best step from `spot` and its value, on ever finer grids."""
    piece, point, value = spot
    basis = ways @ piece.body.local_frame.basis
    low, high = chords(spot, ways)
    new = np.linspace(low, high, _N_KNOTS, axis=1)
    spacing = (high - low) / (_N_KNOTS - 1)
    places = np.zeros((len(basis), 1))
    values = np.full((len(basis), 1), value)
    for _ in range(_N_PASSES):
        lines = (point + new[:, :, None] * basis[:, None]).reshape(new.size, -1)
        found = yield from values_in(piece, piece.body.project_unchecked(lines))
        places = np.hstack([places, new])
        values = np.hstack([values, found.reshape(new.shape)])
        best = np.argsort(values, axis=1, kind="stable")[:, :_N_KEPT]
        places = np.take_along_axis(places, best, axis=1)
        values = np.take_along_axis(values, best, axis=1)
        spacing = spacing / _REFINEMENT
        new = np.hstack([places + k * spacing[:, None] for k in _NEIGHBOURS])
    return places[:, 0], values[:, 0]
