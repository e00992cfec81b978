"""Affine and quadratic losses on unions of boxes in one and two dimensions."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from skhedge._integrators.base import Density, Setting
from skhedge._integrators.sampled import NodeDensity
from skhedge._numerics import panels, plane
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel, stream
from skhedge._numerics.pointers import call
from skhedge._numerics.threads import each
from skhedge._numerics.vectors import running_sums
from skhedge._rates.kernels import FIXED, GAP, rate, rescale
from skhedge._saving import Record
from skhedge._strategy import Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss, padded
from skhedge.losses import Loss

_PART = 1024  # rounds that a thread takes at a time
_NONE = np.empty(0)


class ExactDensity(Density):
    """A Gaussian, or its singular or indefinite kin, cut to the set.

    Its only state is the summed quadratic: every round is integrated afresh.
    """

    def __init__(self, setting: Setting, total: CumulativeLoss, scale: float) -> None:
        super().__init__(setting, total, scale)
        self._rectangles = self._rectangles_around(total.origin)
        self._n_dims = setting.space.n_dims

    def _rectangles_around(self, origin: Array) -> Array:
        assert self.space.disjoint_boxes is not None
        return plane.as_rectangles(self.space.disjoint_boxes - origin)

    def restored(self, record: Record) -> Any:
        """The density in `record`, which is on nodes if some rounds did not sum."""
        if record["losses"]["rounds"]:
            return NodeDensity(self.setting, self.total, self.scale).restored(record)
        new = super().restored(record)
        return new.replace(_rectangles=self._rectangles_around(new.total.origin))

    @staticmethod
    def applies(setting: Setting) -> bool:
        """Whether this method can start."""
        return (
            setting.is_even
            and setting.space.disjoint_boxes is not None
            and setting.space.n_dims <= 2
        )

    @property
    def keeps_plain_sum(self) -> bool:
        """Whether `total` is the undiscounted sum of all rounds."""
        return self.total.discount == 1

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Density, Trace]:
        """Learn from a block of rounds, or hand over to nodes if they do not sum."""
        setting, total = self.setting, self.total
        if not loss.is_quadratic:
            nodes = NodeDensity(setting, total, self.scale)
            successor, trace = nodes.advance(loss.take(slice(1)), wanted)
            if wanted.actions:  # a decision may not depend on the loss to come
                trace.actions[0] = self.draw(1, 0)[1]
            trace.means[:] = self.mean()
            return successor, trace
        if (n := loss.n_rounds) > (size := max(1, 2**19 // (32 + 2 * wanted.n_runs))):
            loss, n = loss.take(slice(size)), size
        rows, rate_schedule = loss.taylor_rows(total.origin), setting.rate
        step, bound = self.integrator(rows, rate_schedule.numerators(total.n_rounds, n))
        record, scale = bound[-1], self.scale
        if (
            rate_schedule.rule == FIXED and n > _PART
        ):  # no round waits for the one before
            self._in_parts(rows, lambda *part: step(scale, *part, *bound))
        else:
            scale = step(scale, 0, n, self.widened(rows), *bound)
        losses, etas, log_masses = record[0], record[1], record[2]
        density = self.replace(total=total.add_rows(rows, losses), scale=scale)
        means = actions = runs = record[:0].T
        if wanted.means:
            means = record[3:].T + total.origin
        if wanted.actions:
            actions = self._draws(rows, etas, 1, 0)[:, 0]
        if wanted.n_runs:
            draws = self._draws(rows, etas, wanted.n_runs, -1)
            runs = _evaluate(rows, draws, total.origin)
        if wanted.log_masses:  # the kernel leaves out L at the origin
            steps = np.append(total.row[0], (rows[:, 0] - losses)[:-1])
            levels = running_sums(steps[:, None], total.discount)[:, 0]
            log_masses -= np.where(etas < np.inf, etas, 0) * levels
        return density, Trace(losses, etas, means, actions, runs, _NONE, log_masses)

    def widened(self, rows: Array) -> Array:
        """A copy of the summed quadratic, at least as wide as `rows`."""
        return padded(self.total.row, rows.shape[1]).copy()

    def integrator(self, rows: Array, numerators: Array) -> tuple[Any, tuple[Any, ...]]:
        """`_integrate`, and its arguments from `rows` on."""
        rate_schedule = numerators, self.setting.rate.rule, self.total.discount
        record = np.empty((3 + self._n_dims, len(rows)))
        return _integrate, (rows, self._rectangles, *rate_schedule, record)

    def drawer(
        self, rows: Array, rates: Array, out: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        """`_draw`, and its arguments from `rows` on."""
        total, (project, boxes) = self.total, self.space.projection_pointer
        shape = self._rectangles, total.origin, project, boxes
        return _draw, (
            rows,
            *shape,
            rates,
            total.discount,
            self.setting.seed,
            total.n_rounds,
            out,
        )

    def _in_parts(
        self, rows: Array, work: Callable[[int, int, Array], Any], size: int = _PART
    ) -> None:
        """Call ``work(start, stop, sum before)`` for parts of the rounds, at once."""
        first, n = self.widened(rows), len(rows)
        stack = np.vstack([first, padded(rows, len(first))])
        sums = running_sums(stack, self.total.discount)
        each(lambda t: work(t, min(t + size, n), sums[t]), range(0, n, size))

    def _draws(self, rows: Array, rates: Array, n_draws: int, call: int) -> Array:
        """Draws of shape (n_rounds, n_draws, n_dims), each before its row."""
        out = np.empty((len(rows), n_draws, self._n_dims))
        draw, bound = self.drawer(rows, rates, out)
        if len(rows) > (size := 1 + 64 * _PART // (64 + n_draws)):
            self._in_parts(rows, lambda *part: draw(call, *part, *bound), size)
        else:
            draw(call, 0, len(rows), self.total.row, *bound)
        return out

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Exact draws."""
        rates = self.setting.rate.numerators(self.total.n_rounds, 1)
        rates[0] = rate(rates[0], self.scale)
        return self, self._draws(self.total.row[None], rates, n_draws, call)[0]

    def _summary(self) -> tuple[Array, Array, float]:
        """The mode, the mean and the log normaliser, all measured from the mode."""
        q = plane.unpack(self.total.row, self._n_dims)
        room = panels.workspace(self._rectangles)
        count, *mode = panels.cover(q, self.eta, self._rectangles, room)
        log_mass, *moments = panels.integrate(room, count)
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
    scale: float,
    start: int,
    stop: int,
    summed: Array,
    rows: Array,
    rectangles: Array,
    numerators: Array,
    rule: int,
    discount: float,
    record: Array,
) -> float:
    """Record each round's expected loss, rate, log mass and mean. Give the scale.

    The rows are added to `summed` in place.
    """
    n_dims, room = len(record) - 3, panels.workspace(rectangles)
    for t in range(start, stop):
        total, loss = plane.unpack(summed, n_dims), plane.unpack(rows[t], n_dims)
        record[1, t] = eta = rate(numerators[t], scale)
        count, x, y = panels.cover(total, eta, rectangles, room)
        log_mass, dx, dy, xx, xy, yy = panels.integrate(room, count)
        for i in range(n_dims):
            record[3 + i, t] = (x + dx, y + dy)[i]
        excess = 0.5 * (loss[0] * xx + loss[2] * yy) + loss[1] * xy
        expected = plane.value(loss, x + dx, y + dy) + excess
        record[0, t] = rows[t, 0] + expected
        record[2, t] = log_mass - (
            eta * plane.value(total, x, y) if eta < np.inf else 0
        )
        most = spread = 0.0
        if rule != FIXED:
            least = plane.lowest_of_all(loss, rectangles)[0]
            most = max(expected - least, 0.0)
            spread = (
                -plane.lowest_of_all(plane.scaled(loss, -1.0), rectangles)[0] - least
            )
        gap = most
        if rule == GAP and eta < np.inf:
            # The mixability gap is E ℓ + log(E exp(-η ℓ)) / η, a ratio of two masses.
            after = _sum(total, 1.0, loss)
            count, u, v = panels.cover(after, eta, rectangles, room)
            gap = plane.value(plane.shifted(loss, x, y), dx, dy) + excess
            gap -= plane.value(plane.shifted(after, x, y), u - x, v - y)
            gap += (panels.integrate(room, count)[0] - log_mass) / eta
            gap = min(max(gap, 0.0), most)
        scale = rescale(rule, scale, discount, gap, spread)
        for i in range(len(summed)):
            summed[i] = discount * summed[i] + (rows[t, i] if i < rows.shape[1] else 0)
    return scale


@kernel
def _draw(
    number: int,
    start: int,
    stop: int,
    summed: Array,
    rows: Array,
    rectangles: Array,
    origin: Array,
    project: int,
    boxes: Array,
    rates: Array,
    discount: float,
    seed: int,
    n_seen: int,
    out: Array,
) -> None:
    """Fill `out` with the draws of call `number`, each before its row."""
    n_dims, steps = len(origin), np.empty((out.shape[1], 2))
    total, room = plane.unpack(summed, n_dims), panels.workspace(rectangles)
    for t in range(start, stop):
        count, x, y = panels.cover(total, rates[t], rectangles, room)
        panels.draw(room, count, x, y, stream(seed, n_seen + t, number), steps)
        for i in range(len(steps)):
            for j in range(n_dims):
                out[t, i, j] = origin[j] + steps[i, j]
            if number >= 0:  # an action, which rounding must not move out of the set
                call(project, out[t, i], boxes)
        total = _sum(total, discount, plane.unpack(rows[t], n_dims))


@kernel
def _evaluate(rows: Array, points: Array, origin: Array) -> Array:
    out, n_dims = np.empty(points.shape[:2]), len(origin)
    for t in range(len(rows)):
        loss = plane.unpack(rows[t], n_dims)
        for i in range(points.shape[1]):
            x, y = points[t, i, 0] - origin[0], points[t, i, -1] - origin[-1]
            out[t, i] = rows[t, 0] + plane.value(loss, x, y * (n_dims - 1))
    return out
