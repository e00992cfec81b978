"""Hedge on points that never change."""

from typing import Self

import numpy as np
from scipy.special import softmax

from skhedge._integrators.base import NOT_WANTED, Density, Setting, SharedNodes
from skhedge._integrators.draws import pick, pick_by_logs
from skhedge._integrators.hedge import (
    ALL_RULED_OUT,
    RoundLog,
    finite_rate,
    gibbs_weights,
    play_rounds,
)
from skhedge._integrators.nodes import N_LEADERS
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point, kernel
from skhedge._numerics.threads import ahead, each
from skhedge._numerics.vectors import running_sums
from skhedge._rates.kernels import FIXED
from skhedge._saving import Record
from skhedge._strategy import Trace, Wanted, Within
from skhedge.losses import Loss

_BLOCK = 1024  # rounds in one `advance`, and fewer if many runs are wanted
_RUNS = 64  # each further so many runs shorten a block, to bound its memory
_CACHED = 2**16  # values computed at a time, so that they stay in the cache
_SHARD = 8192  # points whose totals and weights stay in the cache
_EMPTY = np.empty(0)  # a cover has neither a prior nor ceilings
NO_DECISIONS = NOT_WANTED, NOT_WANTED, NOT_WANTED


class _AllRuledOutError(ValueError):
    """The losses leave no point, which a shard of the cover must survive."""


class FiniteDensity(Density):
    """Weights ∝ exp(-η L) on `points`, which are actions. L is kept only there."""

    log_base = _EMPTY  # as in `hedge.play`; only the densities of `Memories` have one

    def __init__(self, setting: Setting, discount: float, points: Array) -> None:
        super().__init__(setting, discount)
        self._set_points(points)
        self._totals = np.zeros(len(points))
        self._weights = np.ones(len(points))
        self._log_factor = 0.0  # see `hedge.play`

    def _set_points(self, points: Array) -> None:
        self.points = np.asfortranarray(points, float)  # the faster way to read them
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
        new._set_points(record["points"])
        new._totals, new._weights = record["totals"], record["weights"]
        new._log_factor = -finite_rate(new.eta) * new._totals.min()
        return new

    def with_totals(self, totals: Array, n_rounds: int, scale: float) -> Self:
        """The density that has this L on the points, after so many rounds."""
        return self.replace(_totals=totals, n_rounds=n_rounds)._at_scale(float(scale))

    def _at_scale(self, scale: float) -> Self:
        new = self.replace(scale=scale, _weights=np.empty(len(self.points)))
        new._log_factor = gibbs_weights(
            _EMPTY, self._totals, self._totals.min(), new.eta, new._weights
        )
        return new

    def _play(self, loss: Loss, wanted: Wanted) -> tuple[Self, RoundLog, Trace]:
        """Learn from a block of rounds."""
        n = loss.n_rounds
        most = max(1, _BLOCK // (1 + wanted.n_runs // _RUNS))
        if n > most:
            loss = loss.take(slice(most))
            n = most
        if (
            len(self.points) > 2 * _SHARD
            and self.setting.rate.rule == FIXED
            and not any(wanted)
            and (played := self._play_in_shards(loss))
        ):
            return played
        new = self.replace()
        new._totals = self._totals.copy()
        new._weights = self._weights.copy()
        size = _CACHED // len(self.points) or 1
        if n <= size:
            log, trace = new._play_values(loss.values_at(self.points), wanted)
            return new, log, trace

        def values(start: int) -> Array:
            return loss.take(slice(start, start + size)).values_at(self.points)

        in_thread = loss.is_builtin and len(self.points) > 4 * _SHARD
        parts = (ahead if in_thread else map)(values, range(0, n, size))
        logs, traces = zip(*[new._play_values(part, wanted) for part in parts])
        return new, RoundLog(*map(np.concatenate, zip(*logs))), Trace.joined([*traces])

    def _play_values(self, values: Array, wanted: Wanted) -> tuple[RoundLog, Trace]:
        """Learn in place from rounds that have these values at the points."""
        n = len(values)
        n_seen = self.n_rounds
        schedule = self.setting.rate
        log = RoundLog.empty(n)
        weights = np.empty(values.shape) if wanted.needs_weights else NOT_WANTED
        arguments = (
            np.ascontiguousarray(values),
            _EMPTY,
            _EMPTY,
            0.0,
            self._totals,
            self._weights,
            self._log_factor,
            schedule.numerators(n_seen, n + 1),
            schedule.rule,
            self.scale,
            self.discount,
            log,
            weights,
        )
        _, outcome, _, self.scale, self._log_factor = play_rounds(arguments)
        if outcome == ALL_RULED_OUT:
            raise _AllRuledOutError(
                "The losses rule out every action of the cover: their sum is +inf at "
                f"all its {len(self.points)} points. If other actions are allowed, "
                "give a finer cover, or one with points among them."
            )
        self.n_rounds += n
        decisions = NO_DECISIONS
        if wanted.needs_weights:
            decisions = decisions_of(
                weights, self.points, values, wanted, self.seed, n_seen
            )
        return log, log.trace(*decisions, arguments[0] if wanted.values else NOT_WANTED)

    def _play_in_shards(self, loss: Loss) -> tuple[Self, RoundLog, Trace] | None:
        """At a fixed rate, each part of the points can play by itself, in the cache.

        Gives None if the rounds rule points out.
        """
        totals = self._totals - self._totals.min()
        shards = [slice(i, i + _SHARD) for i in range(0, len(totals), _SHARD)]

        def play(at: slice) -> RoundLog | None:
            shard = self.replace(
                points=np.asfortranarray(self.points[at]),
                _totals=totals[at],
                _weights=self._weights[at],
                _log_factor=0.0,
            )
            try:
                after, log, _ = shard._play(loss, Wanted())
            except _AllRuledOutError:
                return None
            rules_out = (np.isinf(after._totals) != np.isinf(totals[at])).any()
            totals[at] = after._totals
            return None if rules_out else log

        logs = each(play, shards) if loss.is_builtin else list(map(play, shards))
        if any(log is None for log in logs):
            return None
        losses, rates, ranges, gaps, log_masses = np.array(logs).transpose(1, 2, 0)
        # Each shard has taken its own expected losses off its totals.
        steps = np.vstack([np.zeros(len(shards)), losses - losses[:, :1]])
        taken = running_sums(steps, self.discount)
        for at, amount in zip(shards, taken[-1]):
            totals[at] += amount
        log_masses = log_masses - rates * taken[:-1]
        log = RoundLog(
            np.vecdot(softmax(log_masses, axis=1), losses),
            rates[:, 0],
            ranges.max(axis=1) + np.ptp(losses, axis=1),
            gaps[:, 0],
            _EMPTY,
        )
        new = self.replace(_totals=totals, n_rounds=self.n_rounds + len(losses))
        trace = log.trace(*NO_DECISIONS)
        return new._at_scale(self.scale), log, trace

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws among the points."""
        out = np.empty((n_draws, self.points.shape[1]))
        arguments = self._weights, self.points.T, self.seed, self.n_rounds, call, out
        entry_point(_draw, *arguments)(*arguments)
        return self, out

    def draw_within(
        self, within: Within, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws among the points in the subset, or else projections onto it."""
        inside = np.flatnonzero(within.contains(self.points))
        logs = -finite_rate(self.eta) * self._totals[inside]
        if len(self.log_base):
            logs += self.log_base[inside]
        if not (logs > -np.inf).any():
            return super().draw_within(within, n_draws, call)
        chosen = pick_by_logs(logs, n_draws, self.seed, self.n_rounds, call)
        return self, self.points[inside[chosen]]

    @property
    def nodes_key(self) -> Array:
        """The points, which never change."""
        return self.points

    def shared_nodes(self) -> SharedNodes:
        """The points."""
        return SharedNodes(self.points, self.points, _EMPTY)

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
        return self.points[np.argsort(self._totals)[:N_LEADERS]]

    def totals_at(self, points: Array) -> Array:
        """L at points of the cover."""
        if not self._places:
            self._places.update({s.tobytes(): i for i, s in enumerate(self.points)})
        return self._totals[[self._places[s.tobytes()] for s in points]]

    def log_density(self, points: Array) -> Array:
        """The log of the chance of points of the cover."""
        excess = self.totals_at(points) - self._totals.min()
        return -finite_rate(self.eta) * excess - np.log(self._weights.sum())


def decisions_of(
    weights: Array, points: Array, values: Array, wanted: Wanted, seed: int, n_seen: int
) -> tuple[Array, Array, Array]:
    """The means, actions and runs of rounds with these weights, as far as wanted."""
    means = actions = runs = NOT_WANTED
    if wanted.means:
        means = weights @ points / weights.sum(axis=1, keepdims=True)
    if wanted.actions:
        actions = points[pick(weights, 1, seed, n_seen, 0)[:, 0]]
    if wanted.n_runs:
        chosen = pick(weights, wanted.n_runs, seed, n_seen, -1)
        runs = np.take_along_axis(values, chosen, axis=1)
    return means, actions, runs


@kernel
def _draw(
    weights: Array, coordinates: Array, seed: int, n_seen: int, call: int, out: Array
) -> None:
    """Fill `out` with draws among the columns of `coordinates`."""
    chosen = pick(weights.reshape(1, -1), len(out), seed, n_seen, call)
    for i in range(len(out)):
        for j in range(len(coordinates)):
            out[i, j] = coordinates[j, chosen[0, i]]
