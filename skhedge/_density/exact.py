"""Affine and quadratic losses on unions of boxes in one and two dimensions."""

from typing import Self

import numpy as np

from skhedge._density.base import Density, Setting
from skhedge._density.sampled import NodeDensity
from skhedge._numerics import plane, tiles
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel, stream
from skhedge._numerics.pace import FIXED, GAP, rate, rescale
from skhedge._numerics.vectors import running_sums
from skhedge._strategy import Trace, Wanted
from skhedge.losses import Loss
from skhedge.losses._cumulative import CumulativeLoss


class ExactDensity(Density):
    """A Gaussian, or its singular or indefinite kin, cut to the set.

    Its only state is the summed quadratic: every round is integrated afresh.
    """

    def __init__(self, setting: Setting, total: CumulativeLoss, scale: float) -> None:
        super().__init__(setting, total, scale)
        assert setting.space._boxes is not None
        self._rectangles = plane.as_rectangles(setting.space._boxes - total.origin)
        self._n_dims = setting.space.n_dims

    @staticmethod
    def applies(setting: Setting) -> bool:
        """Whether this method can start."""
        return (
            setting.is_even
            and setting.space._boxes is not None
            and setting.space.n_dims <= 2
        )

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Density, Trace]:
        """Learn from a block of rounds, or hand over to nodes if they do not sum."""
        setting, total = self.setting, self.total
        if not loss._closed_form:
            nodes = NodeDensity(setting, total, self.scale)
            successor, trace = nodes.advance(loss._take(slice(1)), wanted)
            if wanted.actions:  # a decision may not depend on the loss to come
                trace.actions[0] = self.draw(1, 0)[1]
            trace.means[:] = self.mean()
            return successor, trace
        if loss.n_rounds > (size := max(1, 2**18 // (32 + wanted.n_runs))):
            loss = loss._take(slice(size))
        rows, n = loss._taylor(total.origin), loss.n_rounds
        means, (rates, excess, log_masses), scale = _integrate(
            total.row,
            rows,
            self._rectangles,
            self._n_dims,
            setting.rate.numerators(total.n_rounds, n),
            setting.rate.rule,
            self.scale,
            total.discount,
        )
        means += total.origin
        actions = runs = np.empty((n, 0))
        if wanted.actions:
            actions = self._place(self._draws(rows, rates, 1, 0)[:, 0])
        if wanted.n_runs:
            runs = _evaluate(
                rows, self._draws(rows, rates, wanted.n_runs, -1), self._n_dims
            )
        losses = loss._at(means) + excess
        density = self._with(total=total.add(loss, losses), scale=scale)
        if wanted.log_masses:  # the kernel leaves out L at the origin
            steps = np.append(total.row[0], (rows[:, 0] - losses)[:-1])
            levels = running_sums(steps[:, None], total.discount)[:, 0]
            log_masses -= np.where(rates < np.inf, rates, 0) * levels
        trace = Trace(losses, rates, means, actions, runs, log_masses=log_masses)
        return density, trace

    def _draws(self, rows: Array, rates: Array, n_draws: int, call: int) -> Array:
        total, key = self.total, (self.setting.seed, self.total.n_rounds, call)
        shape = self._rectangles, self._n_dims
        return _draw(total.row, rows, *shape, rates, total.discount, n_draws, key)

    def _place(self, steps: Array) -> Array:
        """The points that lie `steps` from the origin, with rounding undone."""
        return self.space._project(steps[:, : self._n_dims] + self.total.origin)

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Exact draws."""
        steps = self._draws(self.total.row[None], np.array([self.eta]), n_draws, call)
        return self, self._place(steps[0])

    def _summary(self) -> tuple[Array, Array, float]:
        """The mode, the mean and the log normaliser, all measured from the mode."""
        q = plane.unpack(self.total.row, self._n_dims)
        room = tiles.workspace(self._rectangles)
        count, *mode = tiles.cover(q, self.eta, self._rectangles, room)
        log_mass, *moments = tiles.integrate(room, count)
        return (
            np.array(mode[: self._n_dims]),
            np.array(moments[: self._n_dims]),
            log_mass,
        )

    def mean(self) -> Array:
        """The mean action."""
        mode, mean, _ = self._summary()
        return mode + mean + self.total.origin

    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
        mode, _, log_mass = self._summary()
        mode += self.total.origin
        _, gradient, hessian = self.total.expand(mode)
        excess = np.vecdot(gradient + 0.5 * (points - mode) @ hessian, points - mode)
        return -(self.eta if self.eta < np.inf else 0.0) * excess - log_mass


@inline
def _sum(p: plane.Quadratic, weight: float, q: plane.Quadratic) -> plane.Quadratic:
    a, b, c, d, e = plane.scaled(p, weight)
    return a + q[0], b + q[1], c + q[2], d + q[3], e + q[4]


@kernel
def _integrate(
    start: Array,
    rows: Array,
    rectangles: Array,
    n_dims: int,
    numerators: Array,
    rule: int,
    scale: float,
    discount: float,
) -> tuple[Array, Array, float]:
    """Each round's mean; its rate, E ℓ - ℓ(mean) and log mass; and the last scale."""
    means, record = np.empty((len(rows), n_dims)), np.empty((3, len(rows)))
    rates, excess = record[0], record[1]
    total, room = plane.unpack(start, n_dims), tiles.workspace(rectangles)
    for t in range(len(rows)):
        loss = plane.unpack(rows[t], n_dims)
        rates[t] = eta = rate(numerators[t], scale)
        count, x, y = tiles.cover(total, eta, rectangles, room)
        log_mass, dx, dy, xx, xy, yy = tiles.integrate(room, count)
        for i in range(n_dims):
            means[t, i] = (x + dx, y + dy)[i]
        excess[t] = 0.5 * (loss[0] * xx + loss[2] * yy) + loss[1] * xy
        record[2, t] = log_mass - (
            eta * plane.value(total, x, y) if eta < np.inf else 0
        )
        most = spread = 0.0
        if rule != FIXED:
            least = plane.lowest_of_all(loss, rectangles)[0]
            most = max(plane.value(loss, x + dx, y + dy) + excess[t] - least, 0.0)
            spread = (
                -plane.lowest_of_all(plane.scaled(loss, -1.0), rectangles)[0] - least
            )
        gap = most
        if rule == GAP and eta < np.inf:
            # The mixability gap is E ℓ + log(E exp(-η ℓ)) / η, a ratio of two masses.
            after = _sum(total, 1.0, loss)
            count, u, v = tiles.cover(after, eta, rectangles, room)
            gap = plane.value(plane.shifted(loss, x, y), dx, dy) + excess[t]
            gap -= plane.value(plane.shifted(after, x, y), u - x, v - y)
            gap += (tiles.integrate(room, count)[0] - log_mass) / eta
            gap = min(max(gap, 0.0), most)
        scale = rescale(rule, scale, discount, gap, spread)
        total = _sum(total, discount, loss)
    return means, record, scale


@kernel
def _draw(
    start: Array,
    rows: Array,
    rectangles: Array,
    n_dims: int,
    rates: Array,
    discount: float,
    n_draws: int,
    key: tuple[int, int, int],
) -> Array:
    """Draws of shape (n_rounds, n_draws, 2) from the density before each of `rows`."""
    out = np.empty((len(rows), n_draws, 2))
    total, room = plane.unpack(start, n_dims), tiles.workspace(rectangles)
    for t in range(len(rows)):
        count, x, y = tiles.cover(total, rates[t], rectangles, room)
        tiles.draw(room, count, x, y, stream(key[0], key[1] + t, key[2]), out[t])
        total = _sum(total, discount, plane.unpack(rows[t], n_dims))
    return out


@kernel
def _evaluate(rows: Array, steps: Array, n_dims: int) -> Array:
    out = np.empty(steps.shape[:2])
    for t in range(len(rows)):
        loss = plane.unpack(rows[t], n_dims)
        for i in range(steps.shape[1]):
            out[t, i] = rows[t, 0] + plane.value(loss, steps[t, i, 0], steps[t, i, 1])
    return out
