"""Adaptive cells, for spaces of one to three dimensions.

Each chart of the space is cut into cells, which are halved where the density
is badly integrated or where mass could hide. Cells cover the whole space at
all times, so no region is ever forgotten. Halving reuses every node, so each
node meets each round's loss only once.

New nodes cost a pass over all stored rounds. So the first cells are fine enough for
most streams, and are halved for a small error only once the stream has doubled since
the last time. A large error, as of a density that has got too narrow, cannot wait.
"""

from typing import Self

import numpy as np

from skhedge._integrators import lattice
from skhedge._integrators.base import Setting
from skhedge._integrators.cell_grid import MODE_WEIGHT
from skhedge._integrators.cell_modes import WatchedCells
from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import CumulativeLoss

# When cells are halved.
_MATURITY = 2  # cells are young until the stream has grown by this factor
_N_EARLY = 32  # first rounds, when none are young: passes are short, regret grows fast
_WITH_MODES = 0.2  # of the tolerance, as an error in a narrow mode's mass persists
_CONDITIONAL_SLACK = 3.0  # on the tolerance within a subset, as for young cells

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
_FINEST = 2.0**-42  # of a first cell; below it, nodes would coincide in rounding


# The error is estimated again when a node has this many times the weight that it had
# at any check, and at least the floor. Between nodes the density may be far higher than
# on them, so a lesser node's ceiling is the root of its weight.
_CEILING_FACTOR, _CEILING_FLOOR = 2.0, 1e-5
_HARMLESS = 0.1  # of the tolerance: the floor on a line without narrow modes
_LEAST_WEIGHT = 1e-260  # about where `exp` flushes to zero


class Cells(WatchedCells):
    """Cells that are halved where the error is largest."""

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

    @property
    def covers_space(self) -> bool:
        """Whether there are enough everywhere for a density of another shape."""
        return not self.is_coarse

    def around(self, bounds: Array, eta: float) -> tuple[Self, float]:
        """The cells that reach between these corners, and their relative error.

        Their weights are taken in logs, so it does not matter how little mass they had.
        """
        if self.shape:  # it would be normalised anew, which is not conditioning
            return self, 0.0
        low, high = self._extents()
        is_near = ((low <= bounds[1]) & (high >= bounds[0])).all(axis=1)
        if not (self._levels(eta)[self._index[is_near]] < np.inf).any():
            return self, np.inf
        cells = self.replace(_cells=self._cells[is_near], _index=self._index[is_near])
        error = np.linalg.norm(cells._measured()._errors(eta))
        return cells, float(error / (_CONDITIONAL_SLACK * self._tolerance))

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
        cells = self
        errors = self._errors(eta)
        is_fine_line = self._n == 1 and not self.is_coarse
        if is_fine_line and not self._is_young and errors.sum() > _ROUGH:
            cells = self._evened(total, eta)
            errors = errors if cells is self else cells._errors(eta)
        lasting = errors
        averaging = self._averaging(total)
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
        floor[is_mode] = _CEILING_FLOOR * MODE_WEIGHT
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
