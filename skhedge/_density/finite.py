"""Hedge on points that never change."""

from typing import Self

import numpy as np

from skhedge._density.base import Density, Setting
from skhedge._density.sweep import accumulate, charge, tilt, weigh
from skhedge._hindsight import RULED_OUT
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, kernel, larger, stream, uniform, vector_kernel
from skhedge._numerics.pace import GAP, rate, rescale
from skhedge._strategy import Trace, Wanted
from skhedge.losses import Loss
from skhedge.losses._cumulative import CumulativeLoss


class FiniteDensity(Density):
    """Weights ∝ exp(-η L) on `points`, which are actions."""

    def __init__(self, setting: Setting, total: CumulativeLoss, points: Array) -> None:
        super().__init__(setting, total, setting.rate.first_scale)
        self.points = np.asfortranarray(points)  # the faster way for losses to read
        self._totals, self._weights = np.zeros(len(points)), np.ones(len(points))

    @property
    def weights(self) -> Array:
        """The chance of each point."""
        return self._weights / self._weights.sum()

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Learn from a block of rounds."""
        setting, total, n_points = self.setting, self.total, len(self.points)
        size = max(1, 2**16 // (n_points + wanted.n_runs))
        loss = loss._take(slice(16 * size))
        n, totals = loss.n_rounds, self._totals.copy()
        numerators, scale = setting.rate.numerators(total.n_rounds, n + 1), self.scale
        weights, record = np.empty((1 + size * any(wanted), n_points)), np.empty((3, n))
        weights[0], parts = self._weights, []
        for start in range(0, n, size):  # values that stay in the cache
            part = loss._take(slice(start, start + size))
            values, t = np.ascontiguousarray(part._values(self.points)), part.n_rounds
            scale = _sweep(
                values,
                totals,
                weights,
                numerators[start:],
                setting.rate.rule,
                scale,
                total.discount,
                record,
                start,
            )
            if scale < 0:
                raise ValueError(RULED_OUT)
            if any(wanted):
                parts.append(self._seen(values, weights[:t], start, wanted))
                weights[0] = weights[t]
        wishes = [np.concatenate(p) for p in zip(*parts)] or [np.empty((n, 0))] * 3
        new = self._with(
            total=total.add(loss, record[0], record[2]),
            scale=scale,
            _totals=totals,
            _weights=weights[0].copy() if any(wanted) else weights[0],
        )
        return new, Trace(record[0], record[1], *wishes)

    def _seen(
        self, values: Array, weights: Array, start: int, wanted: Wanted
    ) -> tuple[Array, Array, Array]:
        """The means, actions and runs of rounds with these weights."""
        seed, first = self.setting.seed, self.n_rounds + start
        some = weights[: len(weights) * wanted.means]
        chosen = _pick(weights, int(wanted.actions), (seed, first, 0)).ravel()
        runs = _pick(weights, wanted.n_runs, (seed, first, -1))
        means = some @ self.points / some.sum(axis=1, keepdims=True)
        return means, self.points[chosen], np.take_along_axis(values, runs, axis=1)

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws among the points."""
        key = self.setting.seed, self.n_rounds, call
        return self, self.points[_pick(self._weights[None], n_draws, key)[0]]

    def mean(self) -> Array:
        """The mean action."""
        return self.weights @ self.points

    def hints(self) -> Array | None:
        """The best points."""
        if self.space._domain is not self.space:
            return None
        return self.points[np.argsort(self._totals)[:32]]

    def log_density(self, points: Array) -> Array:
        """The log of the chance of points of the cover."""
        found = [self.weights[(self.points == s).all(axis=1)].sum() for s in points]
        return np.log(np.maximum(found, 1e-300))


@vector_kernel
def _sweep(
    values: Array,
    totals: Array,
    weights: Array,
    numerators: Array,
    rule: int,
    scale: float,
    discount: float,
    record: Array,
    start: int,
) -> float:
    """As `sweep`, with weights that are not normalised and may share one row.

    Gives the scale, or -1 if every point is ruled out.
    """
    for t in range(len(values)):
        row, now, then = values[t], weights[t % len(weights)], (t + 1) % len(weights)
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
        record[0, start + t], record[1, start + t] = loss, eta
        record[2, start + t] = np.inf if ruled_out else spread
        if least == np.inf:
            return -1.0
        eta, now = min(rate(numerators[t + 1], scale), 1e300), weights[then]
        for i in range(len(row)):
            now[i] = exp(larger(eta * (least - totals[i]), -700.0))
    return scale


@kernel
def _pick(weights: Array, n_draws: int, key: tuple[int, int, int]) -> Array:
    """For each round's weights, the indices of `n_draws` independent draws."""
    chosen = np.empty((len(weights), n_draws), np.int64)
    for t in range(len(weights) * (n_draws > 0)):
        below, state = np.cumsum(weights[t]), stream(key[0], key[1] + t, key[2])
        for i in range(n_draws):
            u, state = uniform(state)
            chosen[t, i] = np.searchsorted(below, (1 - u) * below[-1])
    return chosen
