"""Cells of the space, finer where play goes, on which a model of the loss is read."""

from typing import Self

import numpy as np

from skhedge._bandit.coordinates import KEY_BITS, Coordinates
from skhedge._bandit.finite import FiniteCoordinates
from skhedge._numerics.arrays import Array, Value
from skhedge._numerics.jit import entry_point, kernel, stream, uniform
from skhedge._numerics.sobol import sobol
from skhedge._numerics.vectors import first_reaching
from skhedge._saving import Record
from skhedge.spaces import ContinuumSpace

MOST_DIMS = 3
_N_CELLS = {1: 90, 2: 400, 3: 1200}  # by dimension; halving leaves up to twice as many
_CELLS_PER_PIECE = 4  # at least, as on the rungs of a ladder
_MOST_SINGLES = 256  # points of a finite set that each keep a cell of their own
_EVEN_SHARE = 0.35  # of the cells, which are spread evenly wherever play goes
_FINEST = 2.0**-20  # of a piece's side, which may be far longer than play needs
_LEAST_WIDTH = 2.0 ** (4 - KEY_BITS)  # of a cell's keys, which must stay apart
_N_TRIALS = 64  # points that are tried in a cell whose middle lies outside the set
_NONE = np.empty(0)


class Grid(Value):
    """Cells as in `Coordinates`, with a `point` in each and its share of the volume."""

    def __init__(
        self, space: ContinuumSpace, accuracy: float, finer: Grid | None = None
    ) -> None:
        is_finite = space.finite_points is not None
        self.coordinates = (FiniteCoordinates if is_finite else Coordinates)(space)  # type: ignore[arg-type]
        self.space, self.accuracy = space, accuracy
        wanted = (
            accuracy * _N_CELLS[space.intrinsic_dims or min(space.n_dims, MOST_DIMS)]
        )
        self._n_cells = max(wanted, _CELLS_PER_PIECE * len(self.coordinates.pieces))
        self._divide_evenly(finer)

    def as_fine_as(self, finer: Grid) -> Self:
        """The cells that the constructor would give, without its work on the set."""
        new = self.replace()
        new._divide_evenly(finer)
        return new

    def _divide_evenly(self, finer: Grid | None) -> None:
        """Even cells, halved where those of a larger set are finer. In place."""
        apart = _NONE
        # A mapped set may have no way back from an action to its parameters.
        if finer and self.space.parameter_space is self.space:
            points = finer.points  # on a finite set, each stands for the nearest point
            if self.space.finite_points is None:
                points = points[self.space.contains(points)]
            apart = np.unique(self._keys_of(points))
        ends = np.arange(len(self.coordinates.pieces) + 1.0)
        self._divide(ends, np.append(0, self.coordinates.shares.cumsum()), apart)

    def following(self, usage: Array) -> Self:
        """Cells that are finer where these have more `usage`, which sums to 1."""
        keys = np.column_stack([self.starts, self.starts + self.widths]).ravel()
        below = np.append(0, usage.cumsum()).repeat(2)[1:-1]
        new = self.replace()
        new._divide(keys, below, _NONE)
        return new

    def _divide(self, keys: Array, usage_below: Array, apart: Array) -> None:
        """Halve the pieces until no cell has much volume or usage, in place.

        Nor does any hold two of the rising keys in `apart`.
        """
        own = self.coordinates
        starts = np.arange(float(len(own.pieces)))
        widths = np.ones(len(own.pieces))
        while True:
            pieces = starts.astype(int)
            ends = np.array([starts, starts + widths])
            usage = np.diff(np.interp(ends, keys, usage_below), axis=0)[0]
            weights = (
                _EVEN_SHARE * own.shares[pieces] * widths + (1 - _EVEN_SHARE) * usage
            )
            n_apart = np.diff(apart.searchsorted(ends), axis=0)[0]
            is_halved = (weights * self._n_cells > 1) | (n_apart > 1)
            if own.n_points:
                counts = np.rint(own.boxes(starts, widths)[1] * own.n_points)
                is_halved = (is_halved | (own.n_points <= _MOST_SINGLES)) & (counts > 1)
            else:
                is_halved &= widths > np.maximum(
                    _FINEST ** own.dims[pieces], _LEAST_WIDTH
                )
            if not is_halved.any():
                break
            widths[is_halved] /= 2
            starts = np.append(starts, (starts + widths)[is_halved])
            widths = np.append(widths, widths[is_halved])
        order = np.argsort(starts)
        self._place(starts[order], widths[order])

    def _place(self, starts: Array, widths: Array) -> None:
        """Keep those of the cells that reach into the set, in place."""
        corners, hulls, fills = self.coordinates.boxes(starts, widths)
        z = corners.mean(axis=1)
        is_out = ~self._holds(z)
        if is_out.any():
            trials = sobol(_N_TRIALS, z.shape[1], np.random.default_rng(0))
            trials = trials[np.argsort(np.linalg.norm(trials - 0.5, axis=1))]
            trials = corners[is_out, :1] + trials * np.diff(corners[is_out], axis=1)
            inside = self._holds(trials.reshape(-1, z.shape[1])).reshape(
                len(trials), -1
            )
            z[is_out] = trials[np.arange(len(trials)), inside.argmax(axis=1)]
            is_out[is_out] = ~inside.any(axis=1)
        kept = ~is_out & (hulls * fills > 0)
        self.starts = starts[kept]
        self.widths = widths[kept]
        self.corners = corners[kept]
        self.volumes = (hulls * fills)[kept]
        self.points = self._actions(z[kept])

    def _holds(self, z: Array) -> Array:
        own = self.coordinates
        return (
            np.ones(len(z), bool) if own.is_solid else own.holds(z[:, 0], own.points(z))
        )

    def _actions(self, z: Array) -> Array:
        return np.ascontiguousarray(self.space.to_actions(self.coordinates.points(z)))

    def draw(self, chances: Array, key: Key) -> tuple[Array, Array]:
        """For each row of `chances`, a cell and a uniform point in it."""
        cells = choose(chances, key)
        z = np.empty((len(chances), self.corners.shape[2]))
        missing = np.arange(len(z))
        attempt = 0
        while len(missing):
            attempt += 1
            arguments = self.corners, cells, missing, *key, attempt, z
            entry_point(_scatter, *arguments)(*arguments)
            missing = (
                missing[:0]
                if self.coordinates.is_solid
                else missing[~self._holds(z[missing])]
            )
        return cells, self._actions(z)

    def densities(self, chances: Array, cells: Array, actions: Array) -> Array:
        """The density of each action, in its cell, under its row of `chances`."""
        over_uniform = chances[np.arange(len(cells)), cells] / self.volumes[cells]
        return over_uniform * np.exp(self.coordinates.log_uniform(actions))

    def _keys_of(self, actions: Array) -> Array:
        return self.coordinates.keys(self.coordinates.of_actions(actions))

    def cells_of(self, actions: Array) -> Array:
        """The cell of each action; -1 if it has none."""
        keys = self._keys_of(actions)
        cells = np.searchsorted(self.starts, keys, "right") - 1
        is_in = (keys < (self.starts + self.widths)[cells]) & self.space.contains(
            actions
        )
        return np.where(is_in, cells, -1)

    def record(self) -> Record:
        """What is saved."""
        return {"starts": self.starts, "widths": self.widths}

    def restored(self, record: Record) -> Self:
        """The cells in `record`."""
        new = self.replace()
        new._place(np.array(record["starts"]), np.array(record["widths"]))
        return new


# The seed, the number of rounds seen, the call, and whether each row is its own round.
Key = tuple[int, int, int, bool]


def choose(chances: Array, key: Key) -> Array:
    """The index of a draw from each row."""
    chosen = np.empty(len(chances), np.int64)
    entry_point(_choose, chances, *key, chosen)(chances, *key, chosen)
    return chosen


@kernel
def _stream_of(row: int, seed: int, n_seen: int, call: int, in_turn: bool) -> np.uint64:
    if in_turn:
        return stream(seed, n_seen + row, call)
    return stream(seed, n_seen, call + (row << 32))


@kernel
def _choose(
    chances: Array, seed: int, n_seen: int, call: int, in_turn: bool, chosen: Array
) -> None:
    for t in range(len(chances)):
        sums = np.cumsum(chances[t])
        u = uniform(_stream_of(t, seed, n_seen, call, in_turn))[0]
        chosen[t] = first_reaching(sums, (1 - u) * sums[-1])


@kernel
def _scatter(
    corners: Array,
    cells: Array,
    rows: Array,
    seed: int,
    n_seen: int,
    call: int,
    in_turn: bool,
    attempt: int,
    z: Array,
) -> None:
    """Fill these `rows` of z with uniform points in the boxes of their cells."""
    for t in rows:
        state = _stream_of(t, seed + attempt, n_seen, call, in_turn)
        for a in range(z.shape[1]):
            u, state = uniform(state)
            low, high = corners[cells[t], 0, a], corners[cells[t], 1, a]
            z[t, a] = low + u * (high - low)
