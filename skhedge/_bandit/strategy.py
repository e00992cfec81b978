"""The density of `BanditHedge`, and how feedback changes it."""

import math
from typing import Self

import numpy as np

from skhedge._bandit import cells as table
from skhedge._bandit.cells import DUE, HALVES, HULL, MEAN, PRIOR, VOLUME
from skhedge._bandit.coordinates import Coordinates
from skhedge._bandit.pending import Journal, PendingFeedback
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._numerics.sobol import sobol
from skhedge._rates import kernels
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_MOST_CELLS = 8192
_MOST_KEPT = 2**19  # observations from which a new cell is filled
_N_FIRST = 10  # observations that are held back, to find the losses' level and range
_LARGEST = 1e100  # squares of losses are summed
_TOO_LARGE = "BanditHedge takes finite losses, of a size below 1e100."


class Bandit(Strategy):
    """A density that is constant on each cell."""

    n_rounds = 0
    _clock = 0.0

    def __init__(
        self,
        space: ContinuumSpace,
        total: CumulativeLoss,
        rate: kernels.Rate,
        seed: int,
    ) -> None:
        self.space, self.coordinates, self._rate, self._seed = (
            space,
            Coordinates(space),
            rate,
            seed,
        )
        self._discount = total.discount
        horizon = 1 / (1 - total.discount) if total.discount < 1 else math.inf
        self._memory = int(min(12 * horizon + 1, _MOST_KEPT))
        self._period = int(min(max(2 * horizon, 64), 2**62))
        self._cells = self._roots()
        self._propensities = np.ones(self._cells.shape[1])
        self._log = Journal(np.empty((0, table.PLACE + self.coordinates.n_axes)), 0)
        self._first = np.empty((0, 2 + self.coordinates.n_axes))
        self._levels = np.zeros(3)  # the centre of the losses, the least and the most
        self.pending = PendingFeedback(
            self.coordinates.n_axes, np.ptp(space.bounds, axis=0)
        )

    def record(self) -> Record:
        """What is saved."""
        return {
            "n_rounds": self.n_rounds,
            "clock": self._clock,
            "levels": self._levels,
            "first_observations": self._first,
            "observations": self._log.rows,
            "cells": self._cells,
            "propensities": self._propensities,
            "pending": self.pending.record(),
        }

    def restored(self, record: Record) -> Self:
        """The bandit in `record`."""
        return self.replace(
            n_rounds=record["n_rounds"],
            _clock=record["clock"],
            _levels=record["levels"],
            _first=record["first_observations"],
            _log=Journal.of(record["observations"]),
            _cells=record["cells"],
            _propensities=record["propensities"],
            pending=self.pending.restored(record["pending"]),
        )

    def _roots(self) -> Array:
        coordinates = self.coordinates
        cells = np.zeros((HALVES + 4 * coordinates.n_axes, len(coordinates.roots)))
        cells[VOLUME], cells[HULL] = (
            coordinates.shares,
            coordinates.shares / coordinates.fills,
        )
        cells[-2 * coordinates.n_axes :] = coordinates.roots.reshape(
            len(coordinates.roots), -1
        ).T
        return cells

    def _rate_terms(self) -> tuple[float, float, int]:
        if (rule := self._rate.rule) == kernels.NORM:
            return self._clock, 1.0, rule
        numerator = self._rate.numerators(self.n_rounds, 1)[0]
        return self._clock, min(max(numerator, 1e-100), 1e100), rule

    def _leader(self) -> tuple[int, float]:
        """The cell with the least estimated loss, and its rate."""
        totals, u = table.estimates(self._cells, *self._rate_terms())
        c = table.leader(totals, u)
        return c, 2 * math.sqrt(self._cells[VOLUME, c] / u[c]) if u[c] else np.inf

    @property
    def eta(self) -> float:
        """The learning rate of the leading cell."""
        return self._leader()[1]

    def observed(self, losses: Array, draws: Array) -> Self:
        """Learn the losses of draws, which are rows of a propensity and z."""
        if self.n_rounds >= _N_FIRST:
            return self._observed(losses, draws)
        if not np.abs(losses).max() < _LARGEST:
            raise ValueError(_TOO_LARGE)
        first = np.vstack([self._first, np.column_stack([losses, draws])])
        if len(first) < _N_FIRST:
            return self.replace(_first=first, n_rounds=len(first))
        levels = np.sort(first[:_N_FIRST, 0])[[_N_FIRST // 2, 1, -2]]
        start = self.replace(_first=first[:0].copy(), _levels=levels, n_rounds=0)
        return start._observed(first[:, 0].copy(), first[:, 1:].copy())

    def _observed(self, losses: Array, draws: Array) -> Self:
        levels = self._levels.copy()
        rows = np.empty((len(losses), 2 + draws.shape[1]))
        clock = _enter(rows, losses, draws, levels, self._clock, self._discount)
        log = self._log.extended(rows, lambda rows: rows[-self._memory :])
        cells, n, done = self._cells.copy(), self.n_rounds, 0
        while done < len(rows):
            block = rows[done : done + self._period - n % self._period]
            count, c, axis = table.absorb(cells, block, self._discount)
            n, done = n + count, done + count
            if axis >= 0 or not n % self._period:
                past = log.rows[: log.size - len(rows) + done][-self._memory :]
                regrows = not n % self._period
                cells = (
                    self._regrown(past)
                    if regrows
                    else self._split(cells, c, axis, past)
                )
        new = self.replace(
            n_rounds=n,
            _cells=cells,
            _log=log,
            _levels=levels,
            _clock=clock,
        )
        new._propensities = table.propensities(
            cells, self._discount, *new._rate_terms()
        )
        return new

    def _split(self, cells: Array, c: int, axis: int, past: Array) -> Array:
        """The table with cell c halved, and the halves filled from the log."""
        if cells.shape[1] >= _MOST_CELLS + len(self.coordinates.roots):
            return cells
        n, halves = self.coordinates.n_axes, cells[:, c, None].repeat(2, axis=1)
        low, high = halves[-2 * n : -n], halves[-n:]
        high[axis, 0] = low[axis, 1] = (low[axis, 0] + high[axis, 0]) / 2
        halves[HULL] /= 2
        fills = [
            self.coordinates.fill(tuple(a), tuple(b)) for a, b in zip(low.T, high.T)
        ]
        halves[VOLUME], halves[PRIOR] = halves[HULL] * fills, cells[MEAN, c]
        halves[DUE : -2 * n] = 0
        table.recount(halves, past, self._discount)
        return np.concatenate([cells[:, :c], halves, cells[:, c + 1 :]], axis=1)

    def _regrown(self, past: Array) -> Array:
        """Cells grown anew, so that they are coarse again where play has left."""
        cells, c = self._roots(), 0
        table.recount(cells, past, self._discount)
        while c < (n_cells := cells.shape[1]):
            if (
                axis := table.splitting_axis(
                    cells, c, past[-1, table.CLOCK], self._discount
                )
            ) >= 0:
                cells = self._split(cells, c, axis, past)
            c += cells.shape[1] == n_cells
        return cells

    def _drawn(self, n_draws: int, call: int) -> Array:
        """Rows of draws, by rejection where cells reach out of the set."""
        coordinates, n = self.coordinates, self.coordinates.n_axes
        what = (
            self._cells,
            self._propensities,
            coordinates.maps,
            self._seed,
            self.n_rounds,
            call,
        )
        if coordinates.is_solid:
            rows = table.propose(*what, 0, n_draws)
        else:
            cost, start, missing = self._propensities @ self._cells[HULL], 0, n_draws
            parts = []
            while missing:
                size = min(int(cost * (1.1 * missing + 3)), 2**17)
                rows, start = table.propose(*what, start, size), start + size
                parts.append(
                    rows[coordinates.holds(rows[:, 2], rows[:, 2 + n :])][:missing]
                )
                missing -= len(parts[-1])
            rows = np.concatenate(parts)
        if self.space.parameter_space is self.space:
            return rows
        return np.hstack([rows[:, : 2 + n], self.space.to_actions(rows[:, 2 + n :])])

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws, which the strategy that comes back remembers."""
        rows = self._drawn(n_draws, call)
        actions = rows[:, 2 + self.coordinates.n_axes :].copy()
        return self.replace(pending=self.pending.noting(rows)), actions

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Play a block of rounds, and learn only the loss of each action played."""
        if wanted.n_runs:
            raise ValueError(
                "n_runs draws many runs from one density, but each run of BanditHedge "
                "has its own. Repeat the call with other values of random_state."
            )
        loss, new, n = loss.take(slice(1024)), self, 2 + self.coordinates.n_axes
        actions = np.empty((loss.n_rounds, self.space.n_dims))
        (losses, rates), means = np.empty((2, loss.n_rounds)), []
        for t, offset in enumerate(loss.offsets):
            rates[t], rows = new.eta, new._drawn(1, 0)
            means += [new.mean()] if wanted.means else []
            actions[t] = rows[0, n:]
            value = loss.take(slice(t, t + 1)).values_at(actions[t : t + 1])[0]
            new, losses[t] = new.observed(value + offset, rows[:, 1:n].copy()), value[0]
        runs = np.empty((len(losses), 0))
        return new, Trace(losses, rates, np.array(means), actions, runs)

    def _spread(self, cells: Array) -> tuple[Array, Array]:
        """Even points in these cells that lie in the set, and the cell of each."""
        coordinates, n = self.coordinates, self.coordinates.n_axes
        size = max(2**15 // len(cells), 32) if self._is_curved else 1
        half = sobol(size, n, np.random.default_rng(0))
        low, high = self._cells[-2 * n :, cells].T.reshape(-1, 2, 1, n).swapaxes(0, 1)
        z = (low + np.vstack([half, 1 - half]) * (high - low)).reshape(-1, n)
        points = coordinates.points(z)
        inside = coordinates.holds(z[:, 0], points)
        return points[inside], cells.repeat(2 * size)[inside]

    @property
    def _is_curved(self) -> bool:
        return (
            not self.coordinates.is_solid
            or self.space.parameter_space is not self.space
        )

    def mean(self) -> Array:
        """The mean action."""
        points, cells = self._spread(np.arange(len(self._propensities)))
        weights = (self._propensities * self._cells[HULL])[cells]
        return weights @ self.space.to_actions(points) / weights.sum()

    def mode(self) -> Array:
        """The middle of the cell with the least estimated loss."""
        points = self._spread(np.array([self._leader()[0]]))[0]
        if not len(points):
            return self._drawn(1, 0)[0, 2 + self.coordinates.n_axes :]
        middle = points.mean(axis=0, keepdims=True)
        return self.space.to_actions(
            self.space.parameter_space.project_unchecked(middle)
        )[0]

    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
        cells = table.locate(self._cells, self.coordinates.of_actions(points))
        return np.log(self._propensities[cells]) + self.coordinates.log_uniform(points)


@kernel
def _enter(
    rows: Array,
    losses: Array,
    draws: Array,
    levels: Array,
    clock: float,
    discount: float,
) -> float:
    """Fill in rows for the log, update `levels`, and give the clock.

    A loss counts as at most three ranges beyond those before it, or one outlier would
    pass for noise for ever. Losses that do recur widen the range fourfold each time.
    """
    for i in range(len(rows)):
        if not abs(losses[i]) < _LARGEST:
            raise ValueError(_TOO_LARGE)
        clock = discount * clock + 1
        reach = 3 * (levels[2] - levels[1]) if levels[2] > levels[1] else np.inf
        loss = min(max(losses[i], levels[1] - reach), levels[2] + reach)
        levels[1], levels[2] = min(levels[1], loss), max(levels[2], loss)
        rows[i, table.LOSS], rows[i, table.CLOCK] = loss - levels[0], clock
        rows[i, table.PROPENSITY] = draws[i, 0]
        for a in range(1, draws.shape[1]):
            rows[i, table.PLACE + a - 1] = draws[i, a]
    return clock
