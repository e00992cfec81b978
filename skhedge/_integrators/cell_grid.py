"""The cells of a cubature rule: their nodes, how one is halved, and draws from them."""

from typing import NamedTuple, Self

import numpy as np

from skhedge._integrators import lattice
from skhedge._integrators.base import Setting
from skhedge._integrators.multistart import MultistartSearch
from skhedge._integrators.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point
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

_REACH = 0.55  # of a cell's width from its middle; over a half, as cells may be curved
_N_GRADED = 12  # halvings towards each end of a line, where a loss may be singular
_LEAST_RUNG_SIDE = {1: 11, 2: 3, 3: 1}  # cells along an axis of a rung, by dimension
_FEW_RUNGS = 30  # planes, which the usual nodes and tolerance still serve
_FACE = 1e-14  # nodes keep this far from a chart's faces, where a loss may be undefined
_MOST_DRAW_ATTEMPTS = 500  # then what is allowed is too thin for the interpolant
MODE_WEIGHT = 1e-12  # of a mode's node, relative to the cell that it watches
_MOST_AVERAGING = 3.0  # beyond it, a cell could hold all the mass unnoticed


class CellGrid(Nodes):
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
        if setting.space.parameter_space.has_rungs:
            self._allow_for_rungs()
        self._keys = np.empty((0, 1 + self._n))
        self._elements = np.empty(0)
        self._places = self.points = np.empty((0, setting.space.parameter_space.n_dims))
        self.totals = np.empty(0)
        self.min_ess = 0.5
        self.ceiling = np.empty(0)
        self._n_after_thinning = 0  # nodes
        self._error_left = 0.0  # by the last refinement
        self._tolerance = self._tuning.tolerance / setting.accuracy
        self.multistart = MultistartSearch()
        self.due = 1
        self._next_search, self._last_probe, self._is_young = 1, 0, False
        bodies = [piece.body for piece, _ in self.cubature_charts]
        self._is_masked = any(piece.masked for piece, _ in self.cubature_charts)
        self._is_boxes = not self._is_masked and all(
            isinstance(body, Box) and body.n_dims == self._n for body in bodies
        )

    def _allow_for_rungs(self) -> None:
        """A long ladder's rungs have like errors, which do not cancel. In place."""
        self._side = max(self._side, _LEAST_RUNG_SIDE[self._n])
        if self._n == 2 and (longer := len(self.cubature_charts) / _FEW_RUNGS) > 1:
            self._tuning = self._tuning._replace(
                most_nodes=int(self._tuning.most_nodes * longer),
                tolerance=self._tuning.tolerance / longer**0.5,
            )

    def _coarsest(self, total: CumulativeLoss) -> Self:
        n = self._n
        edges = np.arange(self._side + 1.0)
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
        n = self._n
        n_known = len(self._keys)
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
        # The errors at the last probe.
        self._earlier_errors = np.zeros((len(self._cells), self._n))
        self._modes = []
        if len(modes := np.flatnonzero(self._keys[:, 0] < 0)):
            low, high = self._extents()
            at = self._places[modes, None]
            within = np.all((low <= at) & (at <= high), axis=2)
            self._modes = list(zip(modes, map(np.flatnonzero, within)))
        for mode, around in self._modes:
            base[mode] = MODE_WEIGHT * self._volumes[around].max(initial=0)
        with np.errstate(divide="ignore"):
            self.log_base = np.log((base * self._elements)[self._elements > 0])
        return self

    def _extents(self) -> tuple[Array, Array]:
        """The lower and the upper corners of boxes around the cells."""
        places = self._places.T[:, self._index]
        low = places.min(axis=2).T
        high = places.max(axis=2).T
        middle = (low + high) / 2
        reach = _REACH * (high - low) + 1e-15 * np.abs(high)
        return middle - reach, middle + reach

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

    def _halved(self, axes: Array, total: CumulativeLoss) -> Self:
        """Halve each cell along the axes that are marked for it."""
        n = self._n
        chosen = axes.any(axis=1)
        cells, axes = self._cells[chosen], axes[chosen]
        for axis in range(n):
            cells[axes[:, axis], 1 + n + axis] /= 2
            upper = cells[axes[:, axis]]
            upper[:, 1 + axis] += upper[:, 1 + n + axis]
            cells = np.vstack([cells, upper])
            axes = np.vstack([axes, axes[axes[:, axis]]])
        return self._regrown(np.flatnonzero(~chosen), cells, total)

    def _levels(self, eta: float) -> Array:
        """η L on the lattice."""
        levels = np.full(len(self._keys), np.inf)
        levels[self._elements > 0] = max(eta, 1e-300) * self.totals
        return levels

    def _exponents(self, eta: float) -> Array:
        """Minus the log of the normalised density on the lattice, per unit of cell."""
        log_elements = np.log(np.where(self._elements > 0, self._elements, 1))
        return self._levels(eta) + self.weighed(eta)[1] - log_elements

    def _averaging(self, total: CumulativeLoss) -> float:
        """By how much passing errors shrink in the regret, as a discount forgets them.

        Only on a line are the first cells so fine that the errors are passing ones.
        """
        n_stretches = max(total.n_rounds, 1) / max(total.memory, 1)
        return min(n_stretches**0.5, _MOST_AVERAGING) if self._n == 1 else 1.0

    def _interpolated(
        self, weights: Array, n_draws: int, seed: int, n_seen: int, call: int
    ) -> tuple[Array, Array]:
        """For each row of `weights` on the lattice, the cells and places of draws."""
        n = len(weights) * n_draws
        chosen = np.empty(n, np.int64)
        places = np.empty((n, self._n))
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
        found = np.empty((0, self.points.shape[1]))
        attempt = 0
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
            found = np.vstack([found, points[kept]])
            attempt = attempt + 1
        return self, found[:n_draws]
