"""Hedge on points that never change."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax

from skhedge._integrators.base import Density, Setting
from skhedge._integrators.hedge import accumulate, charge, tilt, weigh
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, kernel, larger, stream, uniform, vector_kernel
from skhedge._numerics.threads import ahead, each
from skhedge._numerics.vectors import first_reaching, running_sums
from skhedge._rates.kernels import FIXED, GAP, rate, rescale
from skhedge._saving import Record
from skhedge._strategy import Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss

_TILE = 8192


class FiniteDensity(Density):
    """Weights ∝ exp(-η L) on `points`, which are actions."""

    def __init__(self, setting: Setting, total: CumulativeLoss, points: Array) -> None:
        super().__init__(setting, total, setting.rate.first_scale)
        self.points = np.asfortranarray(points)  # the faster way for losses to read
        self._totals, self._weights = np.zeros(len(points)), np.ones(len(points))
        self._places: dict[bytes, int] = {}  # of the points; filled on first use

    @property
    def weights(self) -> Array:
        """The chance of each point."""
        return self._weights / self._weights.sum()

    def record(self) -> Record:
        """What is saved."""
        own = {"points": self.points, "totals": self._totals, "weights": self._weights}
        return super().record() | own

    def restored(self, record: Record) -> Self:
        """The density in `record`."""
        new = super().restored(record)
        new.points, new._places = np.asfortranarray(record["points"]), {}
        new._totals, new._weights = record["totals"], record["weights"]
        return new

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Learn from a block of rounds."""
        loss, rule = (
            loss.take(slice(max(1, 256 // (1 + wanted.n_runs // 256)))),
            self.setting.rate.rule,
        )
        new = self.replace(_totals=self._totals.copy())
        apart = rule == FIXED and len(self.points) > 2 * _TILE and not any(wanted)
        if not apart or (record := new._play_in_tiles(loss)) is None:
            record, seen = new._play(loss, wanted)
        else:
            seen = []
        if new.scale < 0:
            raise ValueError(
                "The losses rule out every action of the cover: their sum is +inf at "
                f"all its {len(self.points)} points. If other actions are allowed, "
                "give a finer cover, or one with points among them."
            )
        new.total = self.total.add(loss, record[0], record[2])
        wishes = [np.concatenate(p) for p in zip(*seen)] or [np.empty((0, 0))] * 3
        trace = Trace(record[0], record[1], *wishes)
        if wanted.log_masses:
            record[3, 0] = self._log_mass
            trace = trace._replace(log_masses=record[3])
        return new, trace

    def _play(self, loss: Loss, wanted: Wanted) -> tuple[Array, list[Any]]:
        """Learn in place. Give the record of `_sweep`, and what `_seen` made of it."""
        n, n_points, rate_schedule = loss.n_rounds, len(self.points), self.setting.rate
        size, keeps = min(max(1, 2**16 // n_points), n), any(wanted[:3])
        numerators, record = (
            rate_schedule.numerators(self.n_rounds, n + 1),
            np.zeros((4, n + 1)),
        )
        weights, seen = np.empty((1 + size * keeps, n_points)), []
        weights[0] = self._weights

        def block(start: int) -> Array:  # values that stay in the cache
            part = loss.take(slice(start, start + size))
            return np.ascontiguousarray(part.values_at(self.points))

        starts, is_long = range(0, n, size), loss.is_builtin and n_points > 4 * _TILE
        blocks = ahead(block, starts) if is_long else map(block, starts)
        for start, values in zip(starts, blocks):
            rates = numerators, rate_schedule.rule, self.total.discount
            self.scale = _sweep(
                values, self._totals, weights, rates, self.scale, record, start
            )
            if self.scale < 0:
                break
            if keeps:
                seen.append(self._seen(values, weights[: len(values)], start, wanted))
                weights[0] = weights[len(values)]
        self._weights = weights[0].copy()
        return record[:, :n], seen

    def _play_in_tiles(self, loss: Loss) -> Array | None:
        """At a fixed rate, each part of the points can play by itself, in the cache.

        Gives None, and learns nothing, if the rounds rule points out.
        """
        totals = self._totals - self._totals.min()
        tiles = [slice(i, i + _TILE) for i in range(0, len(totals), _TILE)]

        def play(at: slice) -> Any:
            tile = self.replace(
                points=np.asfortranarray(self.points[at]),
                _totals=totals[at],
                _weights=self._weights[at],
            )
            record = tile._play(loss, Wanted())[0]
            return None if tile.scale < 0 or record[2].max() == np.inf else record

        records = each(play, tiles) if loss.is_builtin else list(map(play, tiles))
        if any(record is None for record in records):
            return None
        losses, rates, ranges, log_masses = np.transpose(records, (1, 2, 0))
        # Each tile has taken its own expected losses off its totals.
        taken = running_sums(
            np.vstack([0 * losses[0], losses - losses[:, :1]]), self.total.discount
        )
        for at, amount in zip(tiles, taken[-1]):
            totals[at] += amount
        expected = np.vecdot(softmax(log_masses - rates * taken[:-1], axis=1), losses)
        eta = self.setting.rate.numerators(self.n_rounds + len(losses), 1)[0]
        self._totals, self._weights = totals, np.exp(eta * (totals.min() - totals))
        return np.array(
            [expected, rates[:, 0], ranges.max(axis=1) + np.ptp(losses, axis=1)]
        )

    def _seen(
        self, values: Array, weights: Array, start: int, wanted: Wanted
    ) -> tuple[Array, Array, Array]:
        """The means, actions and runs of rounds with these weights."""
        first = self.n_rounds + start
        some = weights[: len(weights) * wanted.means]
        chosen = self.pick(weights, int(wanted.actions), first, 0).ravel()
        runs = self.pick(weights, wanted.n_runs, first, -1)
        means = some @ self.points / some.sum(axis=1, keepdims=True)
        return means, self.points[chosen], np.take_along_axis(values, runs, axis=1)

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws among the points."""
        [chosen] = self.pick(self._weights[None], n_draws, self.n_rounds, call)
        return self, self.points[chosen]

    def pick(self, weights: Array, n_draws: int, n_seen: int, call: int) -> Array:
        """For the weights of each round after `n_seen`, the indices of draws."""
        if not n_draws:
            return np.empty((len(weights), 0), int)
        return _pick(weights, n_draws, (self.setting.seed, n_seen, call))

    def mode(self) -> Array:
        """The best of the points."""
        return self.points[self._totals.argmin()]

    def mean(self) -> Array:
        """The mean action."""
        return self.weights @ self.points

    def hints(self) -> Array | None:
        """The best points."""
        if self.space.parameter_space is not self.space:
            return None
        return self.points[np.argsort(self._totals)[:32]]

    def totals_at(self, points: Array) -> Array:
        """L at points of the cover."""
        if not self._places:
            self._places.update({s.tobytes(): i for i, s in enumerate(self.points)})
        return self._totals[[self._places[s.tobytes()] for s in points]]

    @property
    def _log_mass(self) -> float:
        eta = self.eta if self.eta < np.inf else 0.0
        return np.log(self._weights.sum()) - eta * self._totals.min()

    def log_density(self, points: Array) -> Array:
        """The log of the chance of points of the cover."""
        excess = self.totals_at(points) - self._totals.min()
        return -min(self.eta, 1e300) * excess - np.log(self._weights.sum())


@vector_kernel
def _sweep(
    values: Array,
    totals: Array,
    weights: Array,
    rates: tuple[Array, int, float],
    scale: float,
    record: Array,
    start: int,
) -> float:
    """As `sweep`, with weights that are not normalised and may share one row.

    The rounds are recorded from `start` on, and record[3] gains the log of each
    one's mass. Gives the scale, or -1 if every point is ruled out.
    """
    numerators, rule, discount = rates
    for k in range(len(values)):
        row, now, then = values[k], weights[k % len(weights)], (k + 1) % len(weights)
        t = start + k
        loss, mass, low, spread = charge(row, now)
        eta, gap = rate(numerators[t], scale), 0.0
        if rule == GAP and spread:
            gap, first = loss - low, tilt(row, now, eta, low)[0]
            if first > 1e-80:
                gap += np.log(first / mass) / eta
            elif eta < np.inf:  # the weights that now count have underflowed
                exponents = np.empty(len(row))
                before = weigh(np.zeros(len(row)), totals, eta, exponents)[0]
                for i in range(len(row)):
                    exponents[i] = -eta * totals[i]
                gap = loss + (weigh(exponents, row, eta, exponents)[0] - before) / eta
        scale = rescale(rule, scale, discount, max(gap, 0.0), spread)
        ruled_out, least = accumulate(totals, discount, row, loss, spread)
        record[0, t], record[1, t] = loss, eta
        record[2, t] = np.inf if ruled_out else spread
        record[3, t] += np.log(mass)
        if least == np.inf:
            return -1.0
        eta, now = min(rate(numerators[t + 1], scale), 1e300), weights[then]
        record[3, t + 1] = -eta * least
        for i in range(len(row)):
            now[i] = exp(larger(eta * (least - totals[i]), -700.0))
    return scale


@kernel
def _pick(weights: Array, n_draws: int, key: tuple[int, int, int]) -> Array:
    """For each round's weights, the indices of `n_draws` independent draws."""
    chosen, sums = (
        np.empty((len(weights), n_draws), np.int64),
        np.empty(weights.shape[1]),
    )
    for t in range(len(weights)):
        total, state = 0.0, stream(key[0], key[1] + t, key[2])
        for k in range(len(sums)):
            sums[k] = total = total + weights[t, k]
        for i in range(n_draws):
            u, state = uniform(state)
            chosen[t, i] = first_reaching(sums, (1 - u) * total)
    return chosen
