"""Find the modes that are too narrow for the cells, and watch them."""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from skhedge._integrators import probes
from skhedge._integrators.cell_grid import CellGrid
from skhedge._integrators.fitting import Energy
from skhedge._numerics.arrays import Array
from skhedge._regret.local import Spot, distinct, newton, ranked, together
from skhedge._summaries.cumulative import CumulativeLoss

_MOST_MODES = 128
_MODE_DEPTH = 0.5  # in nats; a shallower mode changes the mass of its cell little
_RIVAL = 5.0  # in nats; a mode that is farther behind holds under 1% of the mass
_PROBE_GROWTH = 0.2  # between probes, as a share of the rounds that are remembered
_LEAST_PROBE_INTERVAL = 32  # rounds; a probe costs as much as several
_N_PROBES = 4096  # fresh points, as many as the multistart search looks at
_MOST_DIPS = 4  # followed up after one probe
_PRECISION, _RADIUS = 1e-3, 1e-3  # of those descents: well within a first cell
_PROBE_STREAM = 6  # sets the probes' random numbers apart from others of the round
_ZOOM, _N_ZOOMS = np.linspace(-1, 1, 257), 4  # which find a minimiser to about 1e-12


class WatchedCells(CellGrid):
    """Cells, with a node of next to no weight at each narrow mode."""

    def _probed(self, recent: Callable[[Array], Array], n_seen: int) -> Array:
        """Points at which a `recent` loss shows signs of a narrow mode."""
        rng = np.random.default_rng([self.setting.seed, n_seen, _PROBE_STREAM])
        n_cells, n_points = len(self._cells), len(self.points)
        n_first = len(self.cubature_charts) * self._side**self._n
        count = max(1, int(_N_PROBES * self.setting.accuracy) // n_first)
        low, high = self._corners[:, :1], self._corners[:, 1:]
        places = low + rng.random((count, self._n)) * (high - low)
        places, inside = self._located(
            np.arange(n_cells).repeat(count), places.reshape(-1, self._n)
        )
        values = recent(np.vstack([self.points, places.compress(inside, axis=0)]))
        on_lattice = np.full(len(self._keys), np.inf)
        on_lattice[self._elements > 0] = values[:n_points]
        fresh = np.full((n_cells, count), np.inf)
        known = np.full(n_cells, np.inf)
        fresh.ravel()[inside] = values[n_points:]
        for mode, around in self._modes:
            known[around] = np.minimum(known[around], on_lattice[mode])
        depths = probes.dips(on_lattice, self._index, fresh, known)
        found = np.flatnonzero(depths)
        found = found[np.argsort(-depths[found])[:_MOST_DIPS]]
        nodes = self._index[found, on_lattice[self._index[found]].argmin(axis=1)]
        best = found * count + fresh[found].argmin(axis=1)
        is_fresh = fresh.ravel()[best] < on_lattice[nodes]
        return np.where(is_fresh[:, None], places[best], self._places[nodes])

    def _explored(self, total: CumulativeLoss, eta: float) -> Self:
        """Probe for modes that the nodes miss; search if there are signs of one."""
        t, latest = total.n_rounds, total.latest
        least = int(_LEAST_PROBE_INTERVAL * self._averaging(total))
        interval = max(int(_PROBE_GROWTH * total.memory), min(t, least))
        cells = self.replace(due=t + interval, _last_probe=t)
        dips = self.points[:0]
        is_scheduled = t >= self._next_search or latest is None
        if is_scheduled:
            cells._next_search = self._tuning.search_growth * t
            if total.convex:
                return cells
            if self._n == 1:  # on a line, the probes are as close as a search's starts
                dips = self._probed(self.multistart.recent(total), t)
                cells.multistart = (
                    self.multistart if len(dips) else self.multistart.skipped(total)
                )
        elif latest is not None and not latest.is_convex:
            last = latest.take(slice(-1, None))
            to_actions = self.setting.space.to_actions
            dips = self._probed(lambda s: last.values_at(to_actions(s))[0], t)
        if len(dips) or (is_scheduled and self._n > 1):
            return cells._searched(total, eta, dips)
        return cells

    def _searched(self, total: CumulativeLoss, eta: float, dips: Array) -> Self:
        """Watch the modes between nodes, from a search and from the probe's `dips`."""
        pieces = self.setting.space.parameter_space.disjoint_pieces
        cells = self.replace(
            multistart=self.multistart.searched(
                self.setting,
                total,
                pieces,
                Energy(self.setting, total, eta).is_one_basin(),
            )
        )
        spots = [*cells.multistart.found]
        objective = self.multistart.recent(total)
        if len(dips):  # the search's own steps are too long to end in so narrow a mode
            spots += [
                Spot(piece, point, value)
                for point, value in zip(dips, objective(dips))
                for piece in pieces
                if piece.contains(point[None])[0] and value < np.inf
            ]
            descents = [newton(objective, s, _PRECISION, 0.0, _RADIUS) for s in spots]
            spots = distinct(ranked(together(objective, descents)), self.setting.space)
        if not spots:
            return cells
        places = np.array([spot.point for spot in spots])
        k = min(4**self._n, len(self.points))
        near = KDTree(self.points).query(places, range(1, k + 1))[1]
        nearest = objective(self.points[near.ravel()]).reshape(near.shape)
        depths = nearest.min(axis=1) - [spot.value for spot in spots]
        # In nats, how far below its nearest nodes would a mode lie if it lasted?
        least_depth = _MODE_DEPTH / (eta * max(1, total.memory / 4)) if eta else 0
        return cells._watching(places[depths > least_depth], total)

    def _leading(self, levels: Array) -> tuple[Array, Array]:
        """Each cell's best node, and which nodes are the best of all their cells."""
        best = self._index[
            np.arange(len(self._index)), levels[self._index].argmin(axis=1)
        ]
        n_led = np.bincount(best, minlength=len(levels))
        return best, n_led == np.bincount(self._index.ravel(), minlength=len(levels))

    def _has_rival_modes(self, eta: float) -> bool:
        """Whether several modes share the mass, so that an error shifts it far."""
        levels = self._levels(eta)
        leads = self._leading(levels)[1] & (self._keys[:, 0] >= 0)
        return int(np.sum(levels[leads] < levels.min() + _RIVAL)) > 1

    def _local_minima(self, eta: float) -> Array:
        """The best nodes that lead all their cells, unless a mode stands for them."""
        levels = self._levels(eta)
        best, leads = self._leading(levels)
        for mode, around in self._modes:
            leads[best[around][levels[best[around]] > levels[mode] - 1]] = False
        found = np.flatnonzero(leads & (levels < np.inf) & (self._keys[:, 0] >= 0))
        return self._places[found[np.argsort(levels[found])[: _MOST_MODES // 2]]]

    def _watching(self, places: Array, total: CumulativeLoss) -> Self:
        """Put modes on the lattice, and drop the worst if there are too many."""
        if not len(places):
            return self
        modes = np.flatnonzero(self._keys[:, 0] < 0)
        spare = modes[np.argsort(self._levels(1.0)[modes])[_MOST_MODES:]]
        cells = self._only(~np.isin(np.arange(len(self._keys)), spare))
        keys = np.full((len(places), 1 + self._n), -1.0)
        keys[:, 1] = self._keys[modes, 1].max(initial=0) + 1 + np.arange(len(places))
        n_cells = len(self.cubature_charts) * self._side**self._n
        elements = np.full(
            len(places), self.setting.space.parameter_space.volume / n_cells
        )
        return cells._extended(keys, places, elements, total)

    def minimum(self, total: CumulativeLoss) -> float:
        """The least value of L. On a plain line it lies next to the best node."""
        is_line = self._n == 1 and self._is_boxes and len(self.cubature_charts) == 1
        if not is_line or len(self._probed(total, total.n_rounds)):
            return super().minimum(total)
        (low,) = self.points.min(axis=0)
        (high,) = self.points.max(axis=0)
        best = self.points[self.totals.argmin(), 0]
        least = self.totals.min()
        reach = (high - low) / (4 * self._side)
        for _ in range(_N_ZOOMS):
            trials = np.clip(best + reach * _ZOOM, low, high)
            values = total(trials[:, None])
            best = trials[values.argmin()]
            least = min(least, values.min())
            reach *= _ZOOM[1] - _ZOOM[0]
        return least

    def leaders(self) -> Array:
        """The nodes with the least L, and the known modes."""
        return np.vstack([super().leaders(), self._places[self._keys[:, 0] < 0]])
