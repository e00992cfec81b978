"""Adaptive cells, for spaces of one to three dimensions.

Each chart of the space is cut into cells, which are halved where the density
is badly integrated or where mass could hide. Cells cover the whole space at
all times, so no region is ever forgotten. Halving reuses every node, so each
node meets each round's loss only once.
"""

from typing import Self

import numpy as np
from scipy.spatial import KDTree

from skhedge._integrators import lattice
from skhedge._integrators.base import Setting
from skhedge._integrators.multistart import MultistartSearch
from skhedge._integrators.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import CumulativeLoss

# By dimension. Cells per side are odd, so that round periods do not alias.
_SIDE = {1: 63, 2: 7, 3: 5}
_TOLERANCE = {1: 2e-6, 2: 3e-2, 3: 1e-2}
_MOST_NODES = {1: 2500, 2: 2200, 3: 30_000}
_SHAPE = {1: 0.02, 2: 1.0, 3: 1.0}
_FINEST = 2.0**-42
_MOST_WELLS = 128
_TOKEN = 1e-12  # the weight of a well's node, relative to the cell that it watches


class Cells(Nodes):
    """Boole's rule on cells. A cell is a row (chart, lower corner, sides).

    The lattice holds each distinct node as a key (chart, coordinates). Those
    in the space are the `points`. The bottoms of the wells that scouts have found
    are on it too, with chart -1 and next to no weight.
    """

    _cells: Array
    _index: Array  # each cell's nodes, as rows of the lattice
    _keys: Array
    _places: Array  # where the keys are
    _elements: Array  # the volume element on the lattice, 0 outside the space

    def __init__(self, setting: Setting) -> None:
        self.setting, self._n = setting, setting.space.intrinsic_dims
        self.cubature_charts = [
            (p, chart)
            for p in setting.space.disjoint_pieces
            for chart in p.body.cubature_charts
        ]
        self._offsets, self._weights = lattice.rule(self._n)
        self._side = (
            round(
                _SIDE[self._n]
                * (setting.accuracy / len(self.cubature_charts)) ** (1 / self._n)
            )
            | 1
        )
        self._keys, self._elements = np.empty((0, 1 + self._n)), np.empty(0)
        self._places = self.points = np.empty((0, setting.space.parameter_space.n_dims))
        self.totals = np.empty(0)
        self.least_size = 0.5
        self._settled = self._allowed = 0.0
        self.scouts, self._tolerance = (
            MultistartSearch(),
            _TOLERANCE[self._n] / setting.accuracy,
        )

    @classmethod
    def start(
        cls,
        setting: Setting,
        total: CumulativeLoss,
        eta: float,
        hints: Array | None = None,
    ) -> Self:
        """The first nodes; `hints` are places where there may be wells."""
        cells = cls(setting)._coarsest(total)
        if hints is not None:
            cells = cells._watching(hints, total)
        return cells.renewed(total, eta)

    def _coarsest(self, total: CumulativeLoss) -> Self:
        n, edges = self._n, np.arange(self._side + 1.0)
        if n == 1:  # closer towards the ends, where a loss may be singular
            graded = 0.5 ** np.arange(1, 13)
            edges = np.unique(np.concatenate([edges, graded, self._side - graded]))
        place = (
            np.indices((len(self.cubature_charts), *[len(edges) - 1] * n))
            .reshape(1 + n, -1)
            .T
        )
        cells = np.hstack(
            [place[:, :1], edges[place[:, 1:]], np.diff(edges)[place[:, 1:]]]
        )
        return self._regrown(np.zeros(0, int), cells, total)

    def _embed(self, keys: Array) -> tuple[Array, Array]:
        """The points at `keys`, and the volume element there."""
        points = np.empty((len(keys), self.points.shape[1]))
        elements = np.empty(len(keys))
        for c in np.unique(keys[:, 0]):
            piece, chart = self.cubature_charts[int(c)]
            own = keys[:, 0] == c
            # Just short of the faces, where a loss is often undefined.
            found, element = chart(
                np.clip(keys[own, 1:] / self._side, 1e-14, 1 - 1e-14)
            )
            points[own] = found = piece.body.project_unchecked(found)
            elements[own] = element * piece.keeps(found)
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
        if len(kept):
            new = np.vstack([self._cells[kept], new])
            index = np.vstack([self._index[kept], index])
        cells = self.replace(_cells=new, _index=index, born=total.n_rounds)
        return cells._extended(keys[n_known:], points, elements, total)

    def _extended(
        self, keys: Array, places: Array, elements: Array, total: CumulativeLoss
    ) -> Self:
        """The lattice with more nodes."""
        inside = elements > 0
        elements[inside] *= np.exp(self.setting.log_measure(places[inside]))
        points = places[elements > 0]
        return self.replace(
            _keys=np.vstack([self._keys, keys]),
            _places=np.vstack([self._places, places]),
            _elements=np.append(self._elements, elements),
            points=np.vstack([self.points, points]),
            totals=np.append(self.totals, total(points)),
        )._measured()

    def _measured(self) -> Self:
        """Work out the weights of the rule, and which cells lie around each well."""
        self._volumes = self._cells[:, 1 + self._n :].prod(axis=1)
        weights = np.outer(self._volumes, self._weights).ravel()
        base = np.bincount(self._index.ravel(), weights, len(self._keys))
        self._per_weight = np.divide(1, base, np.zeros(len(base)), where=base > 0)
        self._wells = []
        if len(wells := np.flatnonzero(self._keys[:, 0] < 0)):
            places = self._places.T[:, self._index]
            low, high = places.min(axis=2), places.max(axis=2)
            middle, reach = (low + high) / 2, 0.55 * (high - low) + 1e-15 * np.abs(high)
            at = self._places[wells, :, None]
            within = (np.abs(at - middle) <= reach).all(axis=1)
            self._wells = list(zip(wells, map(np.flatnonzero, within)))
        for well, around in self._wells:
            base[well] = _TOKEN * self._volumes[around].max(initial=0)
        with np.errstate(divide="ignore"):
            self.log_base = np.log((base * self._elements)[self._elements > 0])
        return self

    def _scouted(self, total: CumulativeLoss, eta: float) -> Self:
        """Add the wells that scouts find and the lattice misses; drop the worst."""
        if total.convex:
            return self.replace(scouts=self.scouts.rested(total))
        pieces = self.setting.space.parameter_space.disjoint_pieces
        cells = self.replace(scouts=self.scouts.sent(self.setting, total, pieces))
        if not (found := cells.scouts.found):
            return cells
        places = np.array([spot.point for spot in found])
        k = min(4**self._n, len(self.points))
        near = KDTree(self.points).query(places, range(1, k + 1))[1]
        recent = self.scouts.recent(total)(self.points[near.ravel()]).reshape(
            near.shape
        )
        depths = recent.min(axis=1) - [spot.value for spot in found]
        # In nats, how far below its nearest nodes would a well lie if it lasted?
        places = places[depths > (0.5 / (eta * max(1, total.memory / 4)) if eta else 0)]
        return cells._watching(places, total)

    def _bottoms(self, eta: float) -> Array:
        """The best nodes that lead all their cells, unless a well stands for them."""
        levels, size = self._levels(eta), len(self._keys)
        best = self._index[
            np.arange(len(self._index)), levels[self._index].argmin(axis=1)
        ]
        leads = np.bincount(best, minlength=size) == np.bincount(
            self._index.ravel(), minlength=size
        )
        for well, around in self._wells:
            leads[best[around][levels[best[around]] > levels[well] - 1]] = False
        found = np.flatnonzero(leads & (levels < np.inf) & (self._keys[:, 0] >= 0))
        return self._places[found[np.argsort(levels[found])[: _MOST_WELLS // 2]]]

    def _watching(self, places: Array, total: CumulativeLoss) -> Self:
        """Put wells on the lattice, and drop the worst if there are too many."""
        if not len(places):
            return self
        wells = np.flatnonzero(self._keys[:, 0] < 0)
        spare = wells[np.argsort(self._levels(1.0)[wells])[_MOST_WELLS:]]
        cells = self._only(~np.isin(np.arange(len(self._keys)), spare))
        keys = np.full((len(places), 1 + self._n), -1.0)
        keys[:, 1] = self._keys[wells, 1].max(initial=0) + 1 + np.arange(len(places))
        n_cells = len(self.cubature_charts) * self._side**self._n
        elements = np.full(
            len(places), self.setting.space.parameter_space.volume / n_cells
        )
        return cells._extended(keys, places, elements, total)

    def leaders(self) -> Array:
        """The nodes with the least L, and the bottoms of the known wells."""
        return np.vstack([super().leaders(), self._places[self._keys[:, 0] < 0]])

    def _without_spare_nodes(self) -> Self:
        used = np.bincount(self._index.ravel(), minlength=len(self._keys)) > 0
        used |= self._keys[:, 0] < 0
        return self._only(used)

    def _only(self, used: Array) -> Self:
        inside = used[self._elements > 0]
        return self.replace(
            _index=(np.cumsum(used) - 1)[self._index],
            _keys=self._keys[used],
            _elements=self._elements[used],
            _places=self._places[used],
            points=self.points[inside],
            totals=self.totals[inside],
        )._measured()

    def _levels(self, eta: float) -> Array:
        """η L on the lattice."""
        levels = np.full(len(self._keys), np.inf)
        levels[self._elements > 0] = max(eta, 1e-300) * self.totals
        return levels

    def _exponents(self, eta: float) -> Array:
        """Minus the log of the normalised density on the lattice, per unit of cell."""
        log_elements = np.log(np.where(self._elements > 0, self._elements, 1))
        return self._levels(eta) + self.weighed(eta)[1] - log_elements

    def _errors(self, eta: float) -> Array:
        exponents = self._exponents(eta)
        errors = lattice.errors(
            exponents, self._index, self._volumes, self._weights, self._n
        )
        if self.shape:  # a kink where the density ends soon moves, so it counts less
            own = np.full(len(self._keys), np.inf)
            log_density = self.tilted(eta)[1](self.totals)
            own[self._elements > 0] = -log_density - np.log(
                self._elements[self._elements > 0]
            )
            rule = self._index, self._volumes, self._weights, self._n
            errors = np.maximum(errors, _SHAPE[self._n] * lattice.errors(own, *rule))
        levels = self._levels(eta)
        for well, around in self._wells:  # does it lie far below the cells around it?
            if levels[well] + 1 < levels[self._index[around]].min(initial=np.inf):
                hidden = (
                    np.exp(min(-exponents[well], 100)) * self._volumes[around, None] / 4
                )
                errors[around] = np.maximum(errors[around], hidden)
        return errors * (self._cells[:, 1 + self._n :] > _FINEST)

    def _halved(self, axes: Array, total: CumulativeLoss) -> Self:
        """Halve each cell along the axes that are marked for it."""
        n, chosen = self._n, axes.any(axis=1)
        cells, axes = self._cells[chosen], axes[chosen]
        for axis in range(n):
            cells[axes[:, axis], 1 + n + axis] /= 2
            upper = cells[axes[:, axis]]
            upper[:, 1 + axis] += upper[:, 1 + n + axis]
            cells = np.vstack([cells, upper])
            axes = np.vstack([axes, axes[axes[:, axis]]])
        return self._regrown(np.flatnonzero(~chosen), cells, total)

    def _refined(
        self, total: CumulativeLoss, eta: float, goal: float, most: float
    ) -> tuple[Self, float]:
        """Halve the worst cells down to an error of `goal`, or up to `most` nodes.

        Errors of different cells have no common sign, so they add in squares.
        """
        cells = self
        while True:
            errors = cells._errors(eta)
            squares = np.sum(errors**2, axis=1)
            room = int(most - np.isfinite(cells.log_base).sum()) // 4**self._n
            # Each further step costs a pass over the history, so near enough will do.
            if squares.sum() <= 2 * goal**2 or room < most / 30 / 4**self._n:
                return cells, np.sqrt(squares.sum())
            order = np.argsort(squares)
            order = order[np.cumsum(squares[order]) > goal**2 / 2][-max(1, room // 2) :]
            order = order[squares[order] > 1e-4 * squares.max()]
            axes = np.zeros(errors.shape, bool)
            axes[order] = errors[order] >= 0.25 * errors[order].max(
                axis=1, keepdims=True
            )
            cells = cells._halved(axes, total)

    def _thinned(
        self, total: CumulativeLoss, eta: float, error: float, most: float
    ) -> tuple[Self, float]:
        """Refine afresh, to free the nodes that the density has left behind.

        The bottom of every well is watched first, or coarse cells could lose it.
        """
        new = self._watching(self._bottoms(eta), total)._coarsest(total)
        new, new_error = new._refined(total, eta, self._tolerance / 2, most)
        new = new._without_spare_nodes()
        if new.weighed(eta)[1] < self.weighed(eta)[1] - 2 * error:  # mass went missing
            new, new_error = self, error
        return new.replace(_settled=len(new.points)), new_error

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Check the error, and refine if it has grown too large."""
        cells = self._scouted(total, eta) if total.n_rounds >= self.scouts.due else self
        cells, tolerance = cells.replace(shortfall=0.0), self._tolerance
        if np.linalg.norm(cells._errors(eta)) > max(tolerance, self._allowed):
            most = (
                _MOST_NODES[self._n] * self.setting.accuracy
                + len(self.cubature_charts) * 5**self._n
            )
            cells, error = cells._refined(total, eta, tolerance / 2.5, most)
            if error > tolerance and len(cells.points) > 1.5 * self._settled:
                cells, error = cells._thinned(total, eta, error, most)
            cells.shortfall = error / tolerance
            if error > tolerance:  # accuracy comes before cost
                cells, error = cells._refined(total, eta, 0.7 * tolerance, 4 * most)
            cells._allowed = 2 * error
        tokens = np.where(cells._keys[cells._elements > 0, 0] < 0, _TOKEN, 1.0)
        ceiling = 2 * cells.weighed(eta)[0] + 0.01 * min(tolerance, 1e-3) * tokens
        return cells.replace(ceiling=ceiling, due=cells.scouts.due)

    def _interpolated(
        self, weights: Array, n_draws: int, key: tuple[int, int, int]
    ) -> tuple[Array, Array]:
        """The keys of draws for each row of `weights`, and their cells."""
        n, densities = self._n, np.zeros((len(weights), len(self._keys)))
        densities[:, self._elements > 0] = weights
        densities *= self._per_weight
        rule = self._index, self._volumes, self._weights
        chosen, places = lattice.draw(densities, *rule, n, n_draws, key)
        keys = self._cells[chosen, : 1 + n]
        keys[:, 1:] += places * self._cells[chosen, 1 + n :]
        return keys, chosen

    @property
    def draws_from_weights(self) -> bool:
        """Whether nothing is ruled out, so that no draw can fail."""
        whole = (
            not any(piece.masked for piece, _ in self.cubature_charts)
            and self.setting.prior is None
        )
        return whole and not self.shape and bool(np.isfinite(self.totals).all())

    def first_draws(self, weights: Array, n_seen: int) -> Array:
        """Each round's first draw, for the rounds after `n_seen` with these weights."""
        return self._embed(
            self._interpolated(weights, 1, (self.setting.seed, n_seen, 0))[0]
        )[0]

    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws from the density's piecewise quartic interpolant."""
        weights, log_density = self.tilted(eta)
        barred = np.isinf(self._levels(eta))
        if self.shape:
            barred[self._elements > 0] |= weights == 0
        found, attempt = np.empty((0, self.points.shape[1])), 0
        while len(found) < n_draws:
            if attempt == 500 and not len(found):
                rng = np.random.default_rng([self.setting.seed, total.n_rounds, call])
                return self, self.picked(eta, n_draws, rng)
            key = self.setting.seed + attempt, total.n_rounds, call
            keys, chosen = self._interpolated(weights[None], n_draws, key)
            points, elements = self._embed(keys)
            kept = elements > 0
            # Only next to what is ruled out can the interpolant not be trusted.
            doubtful = kept & barred[self._index[chosen]].any(axis=1)
            kept[doubtful] = self.setting.log_measure(points[doubtful]) > -np.inf
            if barred[self._elements > 0].any():
                kept[doubtful] &= log_density(total(points[doubtful])) > -np.inf
            found, attempt = np.vstack([found, points[kept]]), attempt + 1
        return self, found[:n_draws]
