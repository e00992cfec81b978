"""Adaptive cells, for spaces of one to three dimensions.

Each chart of the space is cut into cells, which are halved where the density
is badly integrated or where mass could hide. Cells cover the whole space at
all times, so no region is ever forgotten. Halving reuses every node, so each
node meets each round's loss only once.

New nodes cost a pass over all stored rounds. So the first cells are fine enough for
most streams, and are halved for a small error only once the stream has doubled since
the last time. A large error, as of a density that has got too narrow, cannot wait.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from skhedge._integrators import lattice, probes
from skhedge._integrators.base import Setting
from skhedge._integrators.multistart import MultistartSearch
from skhedge._integrators.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point
from skhedge._regret.local import Spot, distinct, newton, ranked, together
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import Box


class _Tuning(NamedTuple):
    """What depends on the dimension. Errors are shares of the mass."""

    side: int  # cells along an axis; a prime, so that round numbers do not alias
    tolerance: float  # the error at which the regret is still good to well within 1%
    urgent: float  # the multiple of that at which young cells are halved too
    most_nodes: int  # beyond these, nodes are freed before more are added
    shape_weight: float  # of the error in dual averaging's own density, if L is smooth
    search_growth: int  # of the stream, between searches that no probe has asked for


_LINE = _Tuning(
    side=227,
    tolerance=2e-2,
    urgent=3,
    most_nodes=2500,
    shape_weight=200,
    search_growth=4,
)
_PLANE = _Tuning(
    side=11, tolerance=3e-2, urgent=3, most_nodes=3200, shape_weight=1, search_growth=4
)
_SOLID = _Tuning(
    side=5, tolerance=1e-2, urgent=1, most_nodes=30_000, shape_weight=1, search_growth=1
)
_TUNING = {1: _LINE, 2: _PLANE, 3: _SOLID}
# Built-in losses have no jumps and a cheap history, so their cells start coarser.
_ANALYTIC_TUNING = {
    1: _LINE._replace(side=61, tolerance=1e-4, shape_weight=1),
    2: _PLANE._replace(side=7, most_nodes=2200),
    3: _SOLID,
}

# When cells are halved.
_MATURITY = 2  # cells are young until the stream has grown by this factor
_N_EARLY = 32  # first rounds, when none are young: passes are short, regret grows fast
_MOST_AVERAGING = 3.0  # beyond it, a cell could hold all the mass unnoticed
_WITH_MODES = 0.2  # of the tolerance, as an error in a narrow mode's mass persists
_RIVAL = 5.0  # in nats; a mode that is farther behind holds under 1% of the mass

# How far they are halved.
_GOAL = 0.4  # the share of the tolerance that halving aims at, so that it lasts
_THINNING_GROWTH = 1.5  # of the nodes, between attempts to free some
_LAST_GOAL, _LAST_ROOM = 0.7, 4  # once the usual nodes fall short
_DRIFT_ROOM = 1.5  # times the usual nodes, for those ahead of a moving density
# On a line, the error in regret comes from the jumps to come, which fall anywhere.
# So if the density is rough, no cell may hold more than a share of the mass.
_ROUGH = 2e-3  # the sum of the cells' errors; a resolved smooth density has far less
_MOST_CELL_MASS = 0.06
_HALVED_MASS = 0.2  # cells above this share of that limit are halved, so that it lasts
_NEGLIGIBLE = 0.01  # of the worst cell's error; a cell with less waits a step
_AXIS_SHARE = 0.25  # of a cell's worst error; along an axis with less it stays whole
_LEAST_ROOM = 1 / 30  # of the nodes allowed; fewer are not worth a pass
_REACH = 0.55  # of a cell's width from its middle; over a half, as cells may be curved
_N_GRADED = 12  # halvings towards each end of a line, where a loss may be singular
_FINEST = 2.0**-42  # of a first cell; below it, nodes would coincide in rounding
_FACE = 1e-14  # nodes keep this far from a chart's faces, where a loss may be undefined
_ZOOM, _N_ZOOMS = np.linspace(-1, 1, 257), 4  # which find a minimiser to about 1e-12
_MOST_DRAW_ATTEMPTS = 500  # then what is allowed is too thin for the interpolant

_MOST_MODES = 128
_MODE_WEIGHT = 1e-12  # of a mode's node, relative to the cell that it watches
_MODE_DEPTH = 0.5  # in nats; a shallower mode changes the mass of its cell little
_PROBE_GROWTH = 0.2  # between probes, as a share of the rounds that are remembered
_LEAST_PROBE_INTERVAL = 32  # rounds; a probe costs as much as several
_N_PROBES = 4096  # fresh points, as many as the multistart search looks at
_MOST_DIPS = 4  # followed up after one probe
_PRECISION, _RADIUS = 1e-3, 1e-3  # of those descents: well within a first cell
_PROBE_STREAM = 6  # sets the probes' random numbers apart from others of the round

# The error is estimated again when a node has this many times the weight that it had
# at any check, and at least the floor. Between nodes the density may be far higher than
# on them, so a lesser node's ceiling is the root of its weight.
_CEILING_FACTOR, _CEILING_FLOOR = 2.0, 1e-5
_HARMLESS = 0.1  # of the tolerance: the floor on a line without narrow modes
_LEAST_WEIGHT = 1e-260  # about where `exp` flushes to zero


class Cells(Nodes):
    """Boole's rule on cells. A cell is a row (chart, lower corner, sides).

    The lattice holds each distinct node as a key (chart, coordinates). Those
    in the space are the `points`. The modes that the multistart search has found
    are on it too, with chart -1 and next to no weight.
    """

    _cells: Array
    _index: Array  # each cell's nodes, as rows of the lattice
    _keys: Array
    _places: Array  # where the keys are
    _elements: Array  # the volume element on the lattice, 0 outside the space
    _allows_all: bool  # whether neither the space, the prior nor a loss bars a place

    def __init__(self, setting: Setting, is_analytic: bool) -> None:
        self.setting, self._n = setting, setting.space.intrinsic_dims
        self._tuning = (_ANALYTIC_TUNING if is_analytic else _TUNING)[self._n]
        self.is_coarse = self._tuning != _TUNING[self._n]
        self.cubature_charts = [
            (p, chart)
            for p in setting.space.disjoint_pieces
            for chart in p.body.cubature_charts
        ]
        self._offsets, self._weights = lattice.rule(self._n)
        self._side = (
            round(
                self._tuning.side
                * (setting.accuracy / len(self.cubature_charts)) ** (1 / self._n)
            )
            | 1
        )
        self._keys, self._elements = np.empty((0, 1 + self._n)), np.empty(0)
        self._places = self.points = np.empty((0, setting.space.parameter_space.n_dims))
        self.totals = np.empty(0)
        self.min_ess = 0.5
        self.ceiling = np.empty(0)
        self._n_after_thinning = 0  # nodes
        self._error_left = 0.0  # by the last refinement
        self._tolerance = self._tuning.tolerance / setting.accuracy
        self.multistart, self.due = MultistartSearch(), 1
        self._next_search, self._last_probe, self._is_young = 1, 0, False
        bodies = [piece.body for piece, _ in self.cubature_charts]
        self._is_masked = any(piece.masked for piece, _ in self.cubature_charts)
        self._is_boxes = not self._is_masked and all(
            isinstance(body, Box) and body.n_dims == self._n for body in bodies
        )

    @classmethod
    def start(
        cls,
        setting: Setting,
        total: CumulativeLoss,
        eta: float,
        hints: Array | None = None,
    ) -> Self:
        """The first nodes; `hints` are places where there may be modes."""
        cells = cls(setting, total.analytic)._coarsest(total)
        if hints is not None:
            cells = cells._watching(hints, total)
        return cells.renewed(total, eta)

    def for_any_loss(self, total: CumulativeLoss, eta: float) -> Self:
        """Cells for the same density that are fine enough for a user's function."""
        cells = type(self)(self.setting, is_analytic=False)._coarsest(total)
        if not total.convex:
            cells = cells._watching(self._local_minima(eta), total)
            cells = cells._watching(self._places[self._keys[:, 0] < 0], total)
        return cells.renewed(total, eta)

    def _coarsest(self, total: CumulativeLoss) -> Self:
        n, edges = self._n, np.arange(self._side + 1.0)
        if n == 1:
            graded = 0.5 ** np.arange(1, _N_GRADED + 1)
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
            found, element = chart(
                np.clip(keys[own, 1:] / self._side, _FACE, 1 - _FACE)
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
            points=np.asfortranarray(np.vstack([self.points, points])),
            totals=np.append(self.totals, total(points)),
        )._measured()

    def _measured(self) -> Self:
        """Work out the weights of the rule, and which cells lie around each mode."""
        self._volumes = self._cells[:, 1 + self._n :].prod(axis=1)
        weights = np.outer(self._volumes, self._weights).ravel()
        base = np.bincount(self._index.ravel(), weights, len(self._keys))
        self._per_weight = np.divide(1, base, np.zeros(len(base)), where=base > 0)
        # The corners of the cells: on a box as points, and otherwise as keys.
        corners = self._places if self._is_boxes else self._keys[:, 1:]
        self._corners = np.ascontiguousarray(corners[self._index[:, [0, -1]]])
        self.ceiling = np.zeros(len(self.points))
        self._earlier_errors = np.zeros(
            (len(self._cells), self._n)
        )  # at the last probe
        self._modes = []
        if len(modes := np.flatnonzero(self._keys[:, 0] < 0)):
            places = self._places.T[:, self._index]
            low, high = places.min(axis=2), places.max(axis=2)
            middle, reach = (
                (low + high) / 2,
                _REACH * (high - low) + 1e-15 * np.abs(high),
            )
            at = self._places[modes, :, None]
            within = (np.abs(at - middle) <= reach).all(axis=1)
            self._modes = list(zip(modes, map(np.flatnonzero, within)))
        for mode, around in self._modes:
            base[mode] = _MODE_WEIGHT * self._volumes[around].max(initial=0)
        with np.errstate(divide="ignore"):
            self.log_base = np.log((base * self._elements)[self._elements > 0])
        return self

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
        fresh, known = np.full((n_cells, count), np.inf), np.full(n_cells, np.inf)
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
        cells, dips = self.replace(due=t + interval, _last_probe=t), self.points[:0]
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
            last, to_actions = (
                latest.take(slice(-1, None)),
                self.setting.space.to_actions,
            )
            dips = self._probed(lambda s: last.values_at(to_actions(s))[0], t)
        if len(dips) or (is_scheduled and self._n > 1):
            return cells._searched(total, eta, dips)
        return cells

    def _searched(self, total: CumulativeLoss, eta: float, dips: Array) -> Self:
        """Watch the modes between nodes, from a search and from the probe's `dips`."""
        pieces = self.setting.space.parameter_space.disjoint_pieces
        cells = self.replace(
            multistart=self.multistart.searched(self.setting, total, pieces)
        )
        spots, objective = [*cells.multistart.found], self.multistart.recent(total)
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
        (low,), (high,) = self.points.min(axis=0), self.points.max(axis=0)
        best, least = self.points[self.totals.argmin(), 0], self.totals.min()
        reach = (high - low) / (4 * self._side)
        for _ in range(_N_ZOOMS):
            trials = np.clip(best + reach * _ZOOM, low, high)
            values = total(trials[:, None])
            best, least = trials[values.argmin()], min(least, values.min())
            reach *= _ZOOM[1] - _ZOOM[0]
        return least

    def leaders(self) -> Array:
        """The nodes with the least L, and the known modes."""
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
            points=np.asfortranarray(self.points[inside]),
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
            is_cheap = errors.sum() < _ROUGH and not self._is_young
            weight = self._tuning.shape_weight if is_cheap else 1.0
            errors = np.maximum(errors, weight * lattice.errors(own, *rule))
        levels = self._levels(eta)
        for mode, around in self._modes:  # does it lie far below the cells around it?
            if levels[mode] + 1 < levels[self._index[around]].min(initial=np.inf):
                hidden = (
                    np.exp(min(-exponents[mode], 100)) * self._volumes[around, None] / 4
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

    def _drifts(self, total: CumulativeLoss) -> bool:
        """Whether the density is likely to leave its fine cells soon."""
        return self._n == 2 and total.discount < 1

    def _with_neighbours(self, axes: Array) -> Array:
        """Also mark the cells that touch a marked one, where they are no finer."""
        chosen = axes.any(axis=1)
        charts, lows, sides = np.split(self._cells, [1, 1 + self._n], axis=1)
        highs = lows + sides
        meets = (lows[:, None] <= highs[chosen]) & (highs[:, None] >= lows[chosen])
        touches = meets.all(axis=2) & (charts == charts[chosen].T)
        is_coarse = axes[chosen] & (sides[:, None] >= sides[chosen])
        return (touches[:, :, None] & is_coarse).any(axis=1)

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
            if squares.sum() <= 2 * goal**2 or room < _LEAST_ROOM * most / 4**self._n:
                return cells, np.sqrt(squares.sum())
            order = np.argsort(squares)
            order = order[np.cumsum(squares[order]) > goal**2 / 2][-max(1, room // 2) :]
            order = order[squares[order] > _NEGLIGIBLE**2 * squares.max()]
            axes = np.zeros(errors.shape, bool)
            axes[order] = errors[order] >= _AXIS_SHARE * errors[order].max(
                axis=1, keepdims=True
            )
            if self._drifts(total):
                axes = cells._with_neighbours(axes)
            cells = cells._halved(axes, total)

    def _thinned(
        self, total: CumulativeLoss, eta: float, error: float, most: float
    ) -> tuple[Self, float]:
        """Refine afresh, to free the nodes that the density has left behind.

        Every local minimum is watched first, or coarse cells could lose it.
        """
        new = self._watching(self._local_minima(eta), total)._coarsest(total)
        new, new_error = new._refined(total, eta, self._tolerance / 2, most)
        new = new._without_spare_nodes()
        if new.weighed(eta)[1] < self.weighed(eta)[1] - 2 * error:  # mass went missing
            new, new_error = self, error
        return new.replace(_n_after_thinning=len(new.points)), new_error

    def _averaging(self, total: CumulativeLoss) -> float:
        """By how much passing errors shrink in the regret, as a discount forgets them.

        Only on a line are the first cells so fine that the errors are passing ones.
        """
        n_stretches = max(total.n_rounds, 1) / max(total.memory, 1)
        return min(n_stretches**0.5, _MOST_AVERAGING) if self._n == 1 else 1.0

    def _evened(self, total: CumulativeLoss, eta: float) -> Self:
        """Halve the cells of a line that hold much mass, if any holds too much."""
        density = np.zeros(len(self._keys))
        density[self._elements > 0] = self.weighed(eta)[0]
        masses = (
            (density * self._per_weight)[self._index] @ self._weights * self._volumes
        )
        limit = _MOST_CELL_MASS * self._averaging(total) / self.setting.accuracy
        heavy = (masses > _HALVED_MASS * limit) & (self._volumes > _FINEST)
        has_room = len(self.points) < self._tuning.most_nodes * self.setting.accuracy
        if masses.max() > limit and heavy.any() and has_room:
            return self._halved(heavy[:, None], total)
        return self

    def _within_tolerance(self, total: CumulativeLoss, eta: float) -> Self:
        """Cells whose error is small enough, for their age. May change these."""
        t, tolerance, urgency = total.n_rounds, self._tolerance, self._tuning.urgent
        if self._n == 1 and self._modes and not self.is_coarse:
            tolerance, urgency = _WITH_MODES * tolerance, 1.0
        elif self._n == 2 and self._modes and t <= _N_EARLY:
            tolerance *= _WITH_MODES
        self._is_young = _N_EARLY < t < _MATURITY * self.born and t > self.born
        cells, errors = self, self._errors(eta)
        is_fine_line = self._n == 1 and not self.is_coarse
        if is_fine_line and not self._is_young and errors.sum() > _ROUGH:
            cells = self._evened(total, eta)
            errors = errors if cells is self else cells._errors(eta)
        lasting, averaging = errors, self._averaging(total)
        if averaging > 1:
            lasting = np.minimum(errors, cells._earlier_errors)
        if t == self._last_probe:
            cells._earlier_errors = errors
        tolerance_now = max(tolerance, 2 * self._error_left)
        urgent = max(urgency * averaging * tolerance, tolerance_now)
        if np.linalg.norm(errors) <= urgent:
            if np.linalg.norm(lasting) <= tolerance_now:
                return cells
            if self._is_young and (self._n == 1 or not cells._has_rival_modes(eta)):
                return cells

        n_most = self._tuning.most_nodes * self.setting.accuracy
        n_most *= _DRIFT_ROOM if self._drifts(total) else 1
        n_most += len(self.cubature_charts) * 5**self._n
        cells, error = cells._refined(total, eta, _GOAL * tolerance, n_most)
        has_grown = len(cells.points) > _THINNING_GROWTH * self._n_after_thinning
        if error > tolerance and has_grown:
            cells, error = cells._thinned(total, eta, error, n_most)
        shortfall = error / tolerance
        if error > tolerance:  # accuracy comes before cost
            goal, n_most = _LAST_GOAL * tolerance, _LAST_ROOM * n_most
            cells, error = cells._refined(total, eta, goal, n_most)
        return cells.replace(shortfall=shortfall, _error_left=error)

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Check the error, and refine if it has grown too large."""
        t = total.n_rounds
        cells = self._explored(total, eta) if t >= self.due else self
        cells = cells.replace(shortfall=0.0)._within_tolerance(total, eta)
        is_mode = cells._keys[cells._elements > 0, 0] < 0
        weights = cells.weighed(eta)[0]
        is_plain_line = self._n == 1 and not cells._modes
        harmless = _HARMLESS * self._tolerance if is_plain_line else _CEILING_FLOOR
        floor = np.minimum(np.sqrt(weights + _LEAST_WEIGHT), harmless)
        floor[is_mode] = _CEILING_FLOOR * _MODE_WEIGHT
        earlier = cells.ceiling
        if t >= self.due:  # where the density has left, it must be noticed returning
            earlier = np.where(weights > _CEILING_FLOOR, earlier, 0.0)
        cells.ceiling = np.maximum(_CEILING_FACTOR * weights + floor, earlier)
        cells._allows_all = bool(
            not self._is_masked
            and self.setting.prior is None
            and len(cells.points) == len(cells._keys)
            and cells.totals.max() < np.inf
        )
        return cells

    def _interpolated(
        self, weights: Array, n_draws: int, seed: int, n_seen: int, call: int
    ) -> tuple[Array, Array]:
        """For each row of `weights` on the lattice, the cells and places of draws."""
        n = len(weights) * n_draws
        chosen, places = np.empty(n, np.int64), np.empty((n, self._n))
        arguments = (
            weights,
            self._index,
            self._per_weight,
            self._volumes,
            self._weights,
            self._corners,
            seed,
            n_seen,
            call,
            chosen,
            places,
        )
        entry_point(lattice.draw, *arguments)(*arguments)
        return chosen, places

    def _located(self, chosen: Array, places: Array) -> tuple[Array, Array]:
        """The points at places between cells' corners, and which are in the space."""
        if self._is_boxes:
            return places, np.ones(len(places), bool)
        points, elements = self._embed(
            np.column_stack([self._cells[chosen, 0], places])
        )
        return points, elements > 0

    @property
    def draws_from_weights(self) -> bool:  # type: ignore[override]
        """Whether nothing is ruled out, so that no draw can fail."""
        return self._allows_all and self.shape is None

    def draw_by_weights(
        self, weights: Array, n_draws: int, n_seen: int, call: int
    ) -> Array:
        """`n_draws` for each row of `weights`, which are the rounds after `n_seen`."""
        seed = self.setting.seed
        chosen, places = self._interpolated(weights, n_draws, seed, n_seen, call)
        return places if self._is_boxes else self._located(chosen, places)[0]

    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws from the density's piecewise quartic interpolant."""
        weights, log_density = self.tilted(eta)
        on_lattice = np.zeros((1, len(self._keys)))
        on_lattice[0, self._elements > 0] = weights
        barred = np.isinf(self._levels(eta))
        if self.shape:
            barred[self._elements > 0] |= weights == 0
        found, attempt = np.empty((0, self.points.shape[1])), 0
        while len(found) < n_draws:
            if attempt == _MOST_DRAW_ATTEMPTS and not len(found):
                rng = np.random.default_rng([self.setting.seed, total.n_rounds, call])
                return self, self.picked(eta, n_draws, rng)
            key = self.setting.seed + attempt, total.n_rounds, call
            chosen, places = self._interpolated(on_lattice, n_draws, *key)
            points, kept = self._located(chosen, places)
            # Only next to what is ruled out can the interpolant not be trusted.
            doubtful = kept & barred[self._index[chosen]].any(axis=1)
            kept[doubtful] = self.setting.log_measure(points[doubtful]) > -np.inf
            if barred[self._elements > 0].any():
                kept[doubtful] &= log_density(total(points[doubtful])) > -np.inf
            found, attempt = np.vstack([found, points[kept]]), attempt + 1
        return self, found[:n_draws]
