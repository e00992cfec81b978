"""Affine and quadratic losses on unions of boxes in one and two dimensions."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from skhedge._integrators.base import NOT_WANTED, ContinuousDensity, Density, Setting
from skhedge._integrators.hedge import RoundLog, mixability_gap
from skhedge._integrators.sampled import NodeDensity
from skhedge._numerics import panels, plane
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point, inline, kernel, stream
from skhedge._numerics.pointers import call
from skhedge._numerics.threads import each
from skhedge._numerics.vectors import running_sums
from skhedge._rates.kernels import FIXED, GAP, rate, rescale
from skhedge._saving import Record
from skhedge._strategy import Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss, padded
from skhedge._summaries.discounting import discounted_sum
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_PART = 1024  # rounds that a thread takes at a time
_BLOCK = 2**14  # rounds in one `advance`, and fewer if many runs are wanted
_DRAWS_PER_COVER = 64  # draws that take as long as placing a round's panels


class ExactDensity(ContinuousDensity):
    """A Gaussian, or its singular or indefinite kin, cut to the set.

    Its only state is the summed quadratic: every round is integrated afresh.
    """

    def __init__(self, setting: Setting, total: CumulativeLoss) -> None:
        super().__init__(setting, total)
        self._rectangles = self._rectangles_around(total.origin)
        self._n_dims = setting.space.n_dims

    def _rectangles_around(self, origin: Array) -> Array:
        assert self.space.disjoint_boxes is not None
        return np.ascontiguousarray(
            plane.as_rectangles(self.space.disjoint_boxes - origin)
        )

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

    def _play(self, loss: Loss, wanted: Wanted) -> tuple[Density, RoundLog, Trace]:
        """Learn from a block of rounds, or hand over to nodes if they do not sum."""
        if not loss.is_quadratic:
            on_nodes = NodeDensity(self.setting, self.total, self.scale)
            on_nodes.rate_memory = self.rate_memory
            return self.hand_over(on_nodes, loss, wanted)
        total, schedule = self.total, self.setting.rate
        n = loss.n_rounds
        most = max(1, 16 * _BLOCK // (16 + wanted.n_runs))
        if n > most:
            loss = loss.take(slice(most))
            n = most
        rows = np.ascontiguousarray(loss.taylor_rows(total.origin))
        log, means = RoundLog.empty(n), np.empty((n, self._n_dims))
        shared = (
            rows,
            self._rectangles,
            schedule.numerators(self.n_rounds, n),
            schedule.rule,
            self.scale,
            self.discount,
            log,
            means,
        )
        arguments = 0, n, total.row, *shared
        integrate = entry_point(_integrate, *arguments)
        new = self.replace()
        if schedule.rule == FIXED and n > _PART:  # no round waits for the one before
            self._in_parts(rows, lambda *part: integrate(*part, *shared))
        else:
            new.scale = integrate(*arguments)
        new.total = total.add_rows(rows, log.losses)
        new.n_rounds += n

        actions = runs = NOT_WANTED
        means = means + total.origin if wanted.means else NOT_WANTED
        if wanted.actions:
            actions = self._draws(rows, log.rates, 1.0, 1, 0)[:, 0]
        if wanted.n_runs:
            draws = self._draws(rows, log.rates, 1.0, wanted.n_runs, -1)
            runs = _evaluate(rows, draws, total.origin)
        if wanted.log_masses:  # the kernel leaves out L at the origin
            steps = np.append(total.row[0], (rows[:, 0] - log.losses)[:-1])
            levels = running_sums(steps[:, None], self.discount)[:, 0]
            log.log_masses[:] -= np.where(log.rates < np.inf, log.rates, 0) * levels
        return new, log, log.trace(means, actions, runs)

    def _in_parts(
        self, rows: Array, work: Callable[[int, int, Array], Any], size: int = _PART
    ) -> None:
        """Call ``work(start, stop, sum before)`` for parts of the rounds, at once."""
        first = padded(self.total.row, rows.shape[1])
        n = len(rows)
        stack = np.vstack([first, padded(rows, len(first))])
        sums = running_sums(stack, self.discount)
        each(lambda t: work(t, min(t + size, n), sums[t]), range(0, n, size))

    def _draws(
        self, rows: Array, numerators: Array, scale: float, n_draws: int, call: int
    ) -> Array:
        """Draws of shape (n_rounds, n_draws, n_dims), each before its row."""
        n = len(rows)
        total = self.total
        out = np.empty((n, n_draws, self._n_dims))
        shared = (
            rows,
            self._rectangles,
            total.origin,
            *self.space.projection_pointer,
            numerators,
            scale,
            self.discount,
            self.seed,
            self.n_rounds,
            call,
            out,
        )
        arguments = 0, n, total.row, *shared
        draw = entry_point(_draw, *arguments)
        size = 1 + _PART * _DRAWS_PER_COVER // (_DRAWS_PER_COVER + n_draws)
        if n > size:
            self._in_parts(rows, lambda *part: draw(*part, *shared), size)
        else:
            draw(*arguments)
        return out

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Exact draws."""
        numerators = self.setting.rate.numerators(self.n_rounds, 1)
        rows = self.total.row[None]  # added only after the draws, so any row will do
        return self, self._draws(rows, numerators, self.scale, n_draws, call)[0]

    def _on_subset(self, subset: ContinuumSpace) -> Density:
        setting = self.setting._replace(space=subset)
        if self.applies(setting):
            return ExactDensity(setting, self.total).replace(scale=self.scale)
        return NodeDensity(setting, self.total, self.scale).on_new_nodes(None)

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
    return (
        discounted_sum(p[0], weight, q[0]),
        discounted_sum(p[1], weight, q[1]),
        discounted_sum(p[2], weight, q[2]),
        discounted_sum(p[3], weight, q[3]),
        discounted_sum(p[4], weight, q[4]),
    )


@kernel
def _integrate(
    start: int,
    stop: int,
    summed: Array,
    rows: Array,
    rectangles: Array,
    numerators: Array,
    rule: int,
    scale: float,
    discount: float,
    log: RoundLog,
    means: Array,
) -> float:
    """Fill `log` and `means` for the rounds from `start` to `stop`; give the scale."""
    n_dims = means.shape[1]
    room = panels.workspace(rectangles)
    total = plane.unpack(summed, n_dims)
    for t in range(start, stop):
        loss = plane.unpack(rows[t], n_dims)
        log.rates[t] = eta = rate(numerators[t], scale)
        count, x, y = panels.cover(total, eta, rectangles, room)
        log_mass, dx, dy, xx, xy, yy = panels.integrate(room, count)
        for i in range(n_dims):
            means[t, i] = (x + dx, y + dy)[i]
        excess = 0.5 * (loss[0] * xx + loss[2] * yy) + loss[1] * xy
        expected = plane.value(loss, x + dx, y + dy) + excess
        log.losses[t] = rows[t, 0] + expected
        log.log_masses[t] = log_mass - (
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
            # E exp(-η ℓ) is a ratio of two masses, each measured from its mode.
            after = _sum(total, 1.0, loss)
            count, u, v = panels.cover(after, eta, rectangles, room)
            centred = plane.value(plane.shifted(loss, x, y), dx, dy) + excess
            centred -= plane.value(plane.shifted(after, x, y), u - x, v - y)
            log_mass_ratio = panels.integrate(room, count)[0] - log_mass
            gap = min(mixability_gap(centred, log_mass_ratio, eta), most)
        log.ranges[t], log.gaps[t] = spread, gap
        scale = rescale(rule, scale, discount, gap, spread)
        total = _sum(total, discount, loss)
    return scale


@kernel
def _draw(
    start: int,
    stop: int,
    summed: Array,
    rows: Array,
    rectangles: Array,
    origin: Array,
    project: int,
    boxes: Array,
    numerators: Array,
    scale: float,
    discount: float,
    seed: int,
    n_seen: int,
    number: int,
    out: Array,
) -> None:
    """Fill `out` with the draws of call `number`, each before its row."""
    n_dims = len(origin)
    steps = np.empty((out.shape[1], 2))
    total = plane.unpack(summed, n_dims)
    room = panels.workspace(rectangles)
    for t in range(start, stop):
        eta = rate(numerators[t], scale)
        count, x, y = panels.cover(total, eta, rectangles, room)
        panels.draw(room, count, x, y, stream(seed, n_seen + t, number), steps)
        for i in range(len(steps)):
            for j in range(n_dims):
                out[t, i, j] = origin[j] + steps[i, j]
            if number >= 0:  # an action, which rounding must not move out of the set
                call(project, out[t, i], boxes)
        total = _sum(total, discount, plane.unpack(rows[t], n_dims))


@kernel
def _evaluate(rows: Array, points: Array, origin: Array) -> Array:
    out = np.empty(points.shape[:2])
    n_dims = len(origin)
    for t in range(len(rows)):
        loss = plane.unpack(rows[t], n_dims)
        for i in range(points.shape[1]):
            x = points[t, i, 0] - origin[0]
            y = points[t, i, -1] - origin[-1]
            out[t, i] = rows[t, 0] + plane.value(loss, x, y * (n_dims - 1))
    return out
