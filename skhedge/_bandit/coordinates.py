"""A set as unit cubes, one around each of its pieces."""

from functools import cached_property, lru_cache

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.enclosing import count_within, shrink
from skhedge._numerics.jit import kernel
from skhedge._numerics.sobol import sobol
from skhedge.spaces import Box, ContinuumSpace

MOST_DIMS = 10
KEY_BITS = 40  # with the number of the piece, a key fits a float
_LEAST_FILL = 5e-4  # below it, rejection wastes too many draws
_LEAST_COUNTED = 256  # points within a cell, which give its volume to a few percent
_LEAST_POINTS, _MOST_POINTS = 2**9, 2**15
_POINTS_IN_SET = 2**11  # in a box that is as full as the piece's; more are not tried


class Coordinates:
    """Coordinates z in which cells are boxes.

    The cube of piece i starts at ``z[0] = 2 i``. Its point z stands for
    ``maps[i, 0] + (z - start) @ maps[i, 1:-2]``, clipped to ``maps[i, -2:]``: the
    corners of a box, which rounding must not leave.

    Cells halve a cube along each axis in turn. The key of a point is i plus a binary
    fraction that says which half it lies in each time (Morton's order). So a cell is
    an interval of keys.
    """

    n_points = 0  # of a finite set; see `FiniteCoordinates`

    def __init__(self, space: ContinuumSpace) -> None:
        if space.intrinsic_dims > MOST_DIMS:
            raise ValueError(
                f"BanditHedge takes at most {MOST_DIMS} dimensions, but the space has "
                f"{space.intrinsic_dims}."
            )
        self.space, self.pieces = space, space.parameter_space.disjoint_pieces
        self.n_axes = max(space.intrinsic_dims, 1)
        self.maps = np.zeros(
            (len(self.pieces), self.n_axes + 3, space.parameter_space.n_dims)
        )
        self.roots = np.zeros((len(self.pieces), 2, self.n_axes))
        self.dims = dims = np.array(
            [piece.body.intrinsic_dims for piece in self.pieces]
        )
        faces = []
        for i, (piece, n) in enumerate(zip(self.pieces, dims)):
            frame = piece.body.local_frame
            is_box = type(piece.body) is Box
            self.maps[i, -2:] = piece.body.bounds if is_box else [[-np.inf], [np.inf]]
            ways = np.vstack([frame.inverse.T, -frame.inverse.T])
            ends = frame.to_z(piece.body.argmin_linear(ways)) if n else ways[:, :0]
            low, high = ends[:n].diagonal(), ends[n:].diagonal()
            self.maps[i, 0] = frame.to_points(low)
            self.maps[i, 1 : 1 + n] = (high - low)[:, None] * frame.basis
            self.roots[i, 1, :n], self.roots[i, :, 0] = 1, (2 * i, 2 * i + (n > 0))
            faces.append(self._half_spaces(i, low, high))
        # Of each piece, as in `shrink`. Rows of zeros fill up.
        most = max(map(len, faces))
        self.faces = np.array([np.pad(f, ((0, most - len(f)), (0, 0))) for f in faces])
        self.is_polyhedral = all(
            p.body.is_polyhedron and not p.masked for p in self.pieces
        )
        self.is_solid = all(type(p.body) is Box and not p.masked for p in self.pieces)
        logs = np.array([piece.log_volume for piece in self.pieces])
        # Pieces of each dimension share an equal part of the uniform distribution.
        totals = {n: np.logaddexp.reduce(logs[dims == n]) for n in set(dims)}
        self.shares = np.exp(logs - [totals[n] for n in dims]) / len(totals)
        self.levels = -np.log2(self.shares).round(9)  # so that units cannot tip a tie
        self.is_mapped = space.parameter_space is not space
        sides = np.linalg.norm(self.maps[:, 1:-2], axis=2)
        self.fills = np.exp(logs - np.log(sides + (sides == 0)).sum(axis=1))
        if self.shares @ np.minimum(self.fills, 1) < _LEAST_FILL:
            raise ValueError(
                f"BanditHedge takes sets that fill at least {_LEAST_FILL} of a box "
                f"around them, as Simplex(7) does. This fills {self.fills.max():.1g}."
            )

    def _half_spaces(self, i: int, low: Array, high: Array) -> Array:
        """Those that hold piece i, whose cube has these corners in its frame."""
        body = self.pieces[i].body
        n = len(low)
        if type(body) is Box or not n:
            return np.empty((0, self.n_axes + 1))
        normals, *limits = body.local_frame.slabs.seen_from(low)
        normals = np.pad(normals * (high - low), ((0, 0), (0, self.n_axes - n)))
        below, above = limits + normals @ self.roots[i, 0]
        faces = np.vstack([np.c_[-normals, -below], np.c_[normals, above]])
        return faces[faces[:, -1] < np.inf]

    def points(self, z: Array) -> Array:
        """The points of the space's domain with coordinates z."""
        points = np.empty((len(z), self.maps.shape[2]))
        place(self.maps, np.ascontiguousarray(z), 0, points, 0)
        return points

    def holds(self, first: Array, points: Array) -> Array:
        """Which points belong to the piece that their `first` coordinate names."""
        if len(self.pieces) == 1:
            return self.pieces[0].contains(points)
        owners = first // 2
        inside = np.empty(len(points), bool)
        for i in np.unique(owners):
            inside[owners == i] = self.pieces[int(i)].contains(points[owners == i])
        return inside

    def keys(self, z: Array) -> Array:
        """The key of each row of z."""
        keys = np.empty(len(z))
        _fill_keys(np.array(z, order="C"), self.dims, keys)
        return keys

    def boxes(self, starts: Array, widths: Array) -> tuple[Array, Array, Array]:
        """The cells' corners, their boxes' volumes, and the share of each in the set.

        The corners have shape (n_cells, 2, n_axes). The set has a volume of 1.
        """
        corners = np.empty((len(starts), 2, self.n_axes))
        _fill_corners(starts, widths, self.dims, self.roots, corners)
        hulls = (self.shares / self.fills)[starts.astype(int)] * widths
        if self.is_solid:
            return corners, hulls, np.ones(len(starts))
        fills = [self._fill(tuple(low), tuple(high)) for low, high in corners.tolist()]
        return corners, hulls, np.array(fills)

    def tightened(self, corners: Array, hulls: Array) -> tuple[Array, Array]:
        """Those boxes and volumes, less what the faces of the set cut off all round."""
        if self.is_solid:
            return corners, hulls
        corners = corners.copy()
        return corners, hulls * _shrink_all(self.faces, corners)

    @lru_cache(maxsize=4096)  # noqa: B019
    def _fill(self, low: tuple[float, ...], high: tuple[float, ...]) -> float:
        """The share of a cell that lies in the set, by counting Sobol points."""
        i = int(low[0] // 2)
        n = _LEAST_POINTS
        box = np.array([low, high])
        share = shrink(self.faces[i], box)
        while share:
            even = even_points(n, len(low))
            if self.is_polyhedral:
                count = count_within(self.faces[i], box, even)
            else:
                points = self.points(box[0] + even * (box[1] - box[0]))
                count = int(np.count_nonzero(self.pieces[i].contains(points)))
            is_last = n >= min(_MOST_POINTS, _POINTS_IN_SET / self.fills[i])
            if count >= _LEAST_COUNTED or is_last:
                return share * count / n
            n *= 4
        return 0.0

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.pinv(self.maps[:, 1:-2])

    def around(self, bounds: Array) -> Array:
        """For each piece, corners in z around the box that has these corners."""
        offsets = bounds.mean(axis=0) - self.maps[:, :1]
        middles = self.roots[:, :1] + offsets @ self._inverses
        reach = np.ptp(bounds, axis=0)[None] / 2 @ np.abs(self._inverses)
        return np.concatenate([middles - reach, middles + reach], axis=1)

    def of_actions(self, actions: Array) -> Array:
        """The z of actions in the set."""
        points = self.space.to_parameters(actions)
        z = np.empty((len(points), self.n_axes))
        least = np.full(len(points), np.inf)
        for i, (piece, rows) in enumerate(zip(self.pieces, self.maps)):
            low, high = self.roots[i]
            steps = (points - rows[0]) @ self._inverses[i]
            steps = np.clip(steps, 0, high - low)
            miss = np.linalg.norm(rows[0] + steps @ rows[1:-2] - points, axis=1)
            miss[piece.contains(points)] = -1
            z[miss < least], least = low + steps[miss < least], np.minimum(miss, least)
        return z

    def log_uniform(self, actions: Array) -> Array:
        """The log of the density at which the propensity is 1."""
        stretch = self.space.log_stretch(self.space.to_parameters(actions))
        return -self.space.parameter_space.log_volume - stretch


@lru_cache(maxsize=32)
def even_points(n_points: int, n_axes: int) -> Array:
    """Sobol points in the unit cube, the same at each call."""
    return np.ascontiguousarray(sobol(n_points, n_axes, np.random.default_rng(0)))


@kernel
def place(maps: Array, z: Array, first: int, points: Array, start: int) -> None:
    """Fill `points` from column `start` on, for the z from column `first` on."""
    for i in range(len(z)):
        piece = int(z[i, first]) // 2
        for j in range(maps.shape[2]):
            s = maps[piece, 0, j]
            for a in range(maps.shape[1] - 3):
                s += (z[i, first + a] - 2 * piece * (a == 0)) * maps[piece, 1 + a, j]
            points[i, start + j] = min(max(s, maps[piece, -2, j]), maps[piece, -1, j])


@kernel
def _shrink_all(faces: Array, corners: Array) -> Array:
    shares = np.empty(len(corners))
    for c in range(len(corners)):
        shares[c] = shrink(faces[int(corners[c, 0, 0]) // 2], corners[c])
    return shares


@kernel
def _fill_keys(z: Array, dims: Array, keys: Array) -> None:
    """Interleave the binary digits of each row of `z`, which loses its piece."""
    for i in range(len(z)):
        piece = int(z[i, 0]) // 2
        z[i, 0] -= 2 * piece
        digits, n_dims = 0, dims[piece]
        for axis in range(n_dims):
            own = min(int(z[i, axis] * 2.0**KEY_BITS), 2**KEY_BITS - 1)
            place = KEY_BITS - 1 - axis  # of the coordinate's next digit in the key
            for digit in range(KEY_BITS - 1, -1, -1):
                if place < 0:
                    break
                digits |= (own >> digit & 1) << place
                place -= n_dims
        keys[i] = piece + digits * 2.0**-KEY_BITS


@kernel
def _fill_corners(
    starts: Array, widths: Array, dims: Array, roots: Array, corners: Array
) -> None:
    for c in range(len(starts)):
        piece = int(starts[c])
        for a in range(corners.shape[2]):
            corners[c, 0, a], corners[c, 1, a] = roots[piece, 0, a], roots[piece, 1, a]
        start = float(piece)
        width = 1.0
        axis = 0
        while width > widths[c]:
            width /= 2
            is_upper = starts[c] >= start + width
            start += width if is_upper else 0.0
            middle = (corners[c, 0, axis] + corners[c, 1, axis]) / 2
            corners[c, 0 if is_upper else 1, axis] = middle
            axis = (axis + 1) % dims[piece]
