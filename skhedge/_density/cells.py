"""Adaptive cells, for spaces of one to three dimensions.

Each chart of the space is cut into cells, which are halved where the density
is badly integrated or where mass could hide. Cells cover the whole space at
all times, so no region is ever forgotten. Halving reuses every node, so each
node meets each round's loss only once.
"""

from typing import Self

import numpy as np

from skhedge._density import lattice
from skhedge._density.base import Setting
from skhedge._density.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge.losses._cumulative import CumulativeLoss

# By dimension. Cells per side are odd, so that round periods do not alias.
_SIDE = {1: 63, 2: 9, 3: 5}
_TOLERANCE = {1: 2e-6, 2: 3e-3, 3: 5e-3}
_MOST_NODES = {1: 2500, 2: 4500, 3: 40_000}
_FINEST = 2.0**-42


class Cells(Nodes):
    """Boole's rule on cells. A cell is a row (chart, lower corner, sides).

    The lattice holds each distinct node as a key (chart, coordinates). Those
    in the space are the `points`.
    """

    _cells: Array
    _index: Array  # each cell's nodes, as rows of the lattice
    _keys: Array
    _elements: Array  # the volume element on the lattice, 0 outside the space

    def __init__(self, setting: Setting) -> None:
        self.setting, self._n = setting, setting.space.intrinsic_dims
        self._charts = [(p, chart) for p in setting.space._pieces for chart in p.body._charts]
        self._offsets, self._weights = lattice.rule(self._n)
        self._side = max(1, round(_SIDE[self._n] / len(self._charts) ** (1 / self._n))) | 1
        self._keys, self._elements = np.empty((0, 1 + self._n)), np.empty(0)
        self.points, self.totals = np.empty((0, setting.space.n_dims)), np.empty(0)
        self.least_size = 0.5
        self._settled = self._allowed = 0.0

    @classmethod
    def start(cls, setting: Setting, total: CumulativeLoss, eta: float) -> Self:
        """The first nodes."""
        return cls(setting)._coarsest(total).renewed(total, eta)

    def _coarsest(self, total: CumulativeLoss) -> Self:
        n, edges = self._n, np.arange(self._side + 1.0)
        if n == 1:  # closer towards the ends, where a loss may be singular
            graded = 0.5 ** np.arange(1, 13)
            edges = np.unique(np.concatenate([edges, graded, self._side - graded]))
        place = np.indices((len(self._charts), *[len(edges) - 1] * n)).reshape(1 + n, -1).T
        cells = np.hstack([place[:, :1], edges[place[:, 1:]], np.diff(edges)[place[:, 1:]]])
        return self._regrown(np.zeros(0, int), cells, total)

    def _embed(self, keys: Array) -> tuple[Array, Array]:
        """The points at `keys`, and the volume element there."""
        points, elements = np.empty((len(keys), self.points.shape[1])), np.empty(len(keys))
        for c in np.unique(keys[:, 0]):
            (body, keep), chart = self._charts[int(c)]
            own = keys[:, 0] == c
            # Just short of the faces, where a loss is often undefined.
            found, element = chart(np.clip(keys[own, 1:] / self._side, 1e-14, 1 - 1e-14))
            points[own] = found = body._project(found)
            elements[own] = element * keep(found) if keep else element
        return points, elements / self._side**self._n

    def _regrown(self, kept: Array, new: Array, total: CumulativeLoss) -> Self:
        """The cells at `kept` and the `new` ones, with L evaluated on unseen nodes."""
        n, n_known = self._n, len(self._keys)
        keys = np.repeat(new[:, None, : 1 + n], len(self._offsets), axis=1)
        keys[..., 1:] += new[:, None, 1 + n :] * self._offsets
        keys = np.concatenate([self._keys, keys.reshape(-1, 1 + n)])
        order = np.lexsort(keys.T)  # stable: a known node comes before its copies
        leads = np.append(True, np.diff(keys[order], axis=0).any(axis=1))
        first = np.empty_like(order)
        first[order] = order[leads][np.cumsum(leads) - 1]
        distinct = first == np.arange(len(keys))
        index = (np.cumsum(distinct) - 1)[first[n_known:]].reshape(len(new), -1)
        keys = keys[distinct]
        points, elements = self._embed(keys[n_known:])
        points = points[elements > 0]
        if len(kept):
            new, index = np.vstack([self._cells[kept], new]), np.vstack([self._index[kept], index])
        return self._with(
            _cells=new,
            _index=index,
            _keys=keys,
            _elements=np.append(self._elements, elements),
            points=np.vstack([self.points, points]),
            totals=np.append(self.totals, total(points)) if len(points) else self.totals,
            born=total.n_rounds,
        )._measured()

    def _measured(self) -> Self:
        """Work out the weights of the rule."""
        self._volumes = self._cells[:, 1 + self._n :].prod(axis=1)
        weights = np.outer(self._volumes, self._weights).ravel()
        base = np.bincount(self._index.ravel(), weights, len(self._keys)) * self._elements
        with np.errstate(divide="ignore"):
            self.log_base = np.log(base[self._elements > 0])
        return self

    def _without_spare_nodes(self) -> Self:
        used = np.bincount(self._index.ravel(), minlength=len(self._keys)) > 0
        inside = used[self._elements > 0]
        return self._with(
            _index=(np.cumsum(used) - 1)[self._index],
            _keys=self._keys[used],
            _elements=self._elements[used],
            points=self.points[inside],
            totals=self.totals[inside],
        )._measured()

    def _exponents(self, eta: float) -> Array:
        """Minus the log of the normalised density on the lattice, per unit of cell."""
        inside, exponents = self._elements > 0, np.full(len(self._keys), np.inf)
        exponents[inside] = max(eta, 1e-300) * self.totals + self.weighed(eta)[1]
        exponents[inside] -= np.log(self._elements[inside])
        return exponents

    def _errors(self, eta: float) -> Array:
        exponents = self._exponents(eta)
        errors = lattice.errors(exponents, self._index, self._volumes, self._weights, self._n)
        return errors * (self._cells[:, 1 + self._n :] > _FINEST)

    def _halved(self, axes: Array, total: CumulativeLoss) -> Self:
        """Halve each cell along the axes that are marked for it."""
        n, chosen = self._n, axes.any(axis=1)
        cells, axes = self._cells[chosen], axes[chosen]
        for axis in range(n):
            cells[axes[:, axis], 1 + n + axis] /= 2
            upper = cells[axes[:, axis]]
            upper[:, 1 + axis] += upper[:, 1 + n + axis]
            cells, axes = np.vstack([cells, upper]), np.vstack([axes, axes[axes[:, axis]]])
        return self._regrown(np.flatnonzero(~chosen), cells, total)

    def _refined(self, total: CumulativeLoss, eta: float, most: float) -> tuple[Self, float]:
        """Halve the worst cells until the error is well within tolerance.

        Errors of different cells have no common sign, so they add in squares.
        """
        cells, goal = self, _TOLERANCE[self._n] / 3
        while True:
            errors = cells._errors(eta)
            squares = np.sum(errors**2, axis=1)
            room = int(most - np.isfinite(cells.log_base).sum()) // 4**self._n
            if squares.sum() <= goal**2 or room < 1:
                return cells, np.sqrt(squares.sum())
            order = np.argsort(squares)
            order = order[np.cumsum(squares[order]) > goal**2 / 2][-max(1, room // 4) :]
            order = order[squares[order] > 1e-4 * squares.max()]
            axes = np.zeros(errors.shape, bool)
            axes[order] = errors[order] >= 0.25 * errors[order].max(axis=1, keepdims=True)
            cells = cells._halved(axes, total)

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Check the error, and refine if it has grown too large."""
        cells, tolerance = self, _TOLERANCE[self._n]
        if np.linalg.norm(self._errors(eta)) > max(tolerance, self._allowed):
            most = _MOST_NODES[self._n] + len(self._charts) * 5**self._n
            cells, error = self._refined(total, eta, max(most, 1.3 * self._settled))
            if error > tolerance / 3:  # out of room: free the nodes that the density has left
                cells, error = cells._coarsest(total)._refined(total, eta, most)
                cells = cells._without_spare_nodes()
                cells._settled = len(cells.points)
            cells._allowed = 3 * error
        weights = cells.weighed(eta)[0]
        return cells._with(ceiling=2 * weights + 0.01 * min(tolerance, 1e-3))

    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws from the density's piecewise quartic interpolant, without evaluating L."""
        n, density = self._n, np.exp(-self._exponents(eta))
        masses = np.cumsum(density[self._index] @ self._weights * self._volumes)
        found, attempt = np.empty((0, self.points.shape[1])), 0
        while len(found) < n_draws:
            key = self.setting.seed + attempt, total.n_rounds, call
            chosen, places = lattice.draw(density, self._index, masses, n, n_draws, key)
            keys = self._cells[chosen, : 1 + n]
            keys[:, 1:] += places * self._cells[chosen, 1 + n :]
            points, elements = self._embed(keys)
            found, attempt = np.vstack([found, points[elements > 0]]), attempt + 1
        return self, found[:n_draws]
