"""The policy of `ContextualHedge`: Hedge on a model, mixed with Hedge without one."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from skhedge._context.grid import Grid, Key, choose
from skhedge._context.layers import Samples
from skhedge._context.losses import ContextLoss
from skhedge._context.policy import Outcome, Policy, Rounds
from skhedge._context.replay import unlinked
from skhedge._context.scenarios import MEANS, N_COLUMNS, Scenarios, follow
from skhedge._integrators.hedge import expected_loss, hedge_step, weigh
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point, vector_kernel
from skhedge._numerics.vectors import dot
from skhedge._rates.kernels import FIXED, GAP, rate
from skhedge._saving import Record

_MIXING_COMPLEXITY = 2.0  # AdaHedge's constant for mixing the two; not tuned
# The errors of a young model are no guide to its next ones, so scenarios use only this
# share of the rounds, counted back over at most so many memories of a discount.
_RECENT_SHARE, _MOST_MEMORIES = 0.6, 4
_NO_TARGETS = np.empty((2, 0, 0))


class Hedges(NamedTuple):
    """AdaHedge on the cover, and then AdaHedge on two: that, and the model."""

    totals: Array  # of the cover's points, and last of the two
    weights: Array
    scales: Array


class WholeLossPolicy(Policy):
    """The model is the mean loss over scenarios of the targets."""

    loss: ContextLoss
    scenarios: Scenarios | None = None
    means = np.empty((0, 2))  # as in `follow`
    _drawn: Any = None  # the last row that was drawn for, and what that worked out
    _past: Any = None  # None, or a pair of such a list and more rows for `Scenarios.of`

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        size = len(self.cover) + 2
        self.hedges = Hedges(np.zeros(size), np.ones(size), np.zeros(2))

    def forecast(self, X: Array, points: Array) -> Array:
        """The model of the loss, of shape (n_rows, n_points)."""
        return self._losses(X, points, self._targets(X), self.means[None])

    def _targets(self, X: Array) -> Array:
        return self.replay.model.targets(X) if self.scenarios else _NO_TARGETS

    def _losses(self, X: Array, points: Array, targets: Array, means: Array) -> Array:
        if not self.loss.takes_y:  # then the loss is known beforehand
            return self.loss.means(points, X, np.empty((len(X), 0)))
        if self.replay.samples is None:
            return np.zeros((len(X), len(points)))
        if self.scenarios is None:  # the targets have not varied, or are still few
            return self.loss.means(points, X, self.replay.samples.y[[-1] * len(X)])
        return self.loss.means(points, X, *self.scenarios.forecast(targets, means))

    def chances(self, losses: Array, grid: Grid) -> Array:
        """Equation (1) on the model: ∝ volume exp(-η t loss)."""
        out = np.empty(losses.shape)
        is_relative = self.rate.rule != FIXED
        arguments = losses, grid.volumes, self.sharpness, is_relative, out
        entry_point(_gibbs, *arguments)(*arguments)
        return out

    def draw(self, X: Array, subset: Grid | None, key: Key) -> Array:
        """An action for each row. Within a subset it is the model's."""
        grid = subset or self.grid
        targets = self._targets(X)
        chances = self.chances(
            self._losses(X, grid.points, targets, self.means[None]), grid
        )
        if subset:
            return subset.points[choose(chances, key)]
        if len(X) == 1:
            self._drawn = X.tobytes(), targets, chances
        mixed = np.empty((len(X), len(self.points)))
        arguments = self.hedges.weights, chances, mixed
        entry_point(_mix_chances, *arguments)(*arguments)
        return self.points[choose(mixed, key)]

    def on_cells(self, grid: Grid) -> None:
        """Take these cells, in place."""
        self.grid, self.points = grid, np.concatenate([self.cover, grid.points])

    def best_guesses(self, X: Array, subset: Grid | None) -> Array:
        """The model's, unless it trails Hedge without features by that one's regret."""
        totals, _, scales = self.hedges
        is_sound = self.replay.samples and totals[-1] <= totals[-2] + scales[0]
        if subset or is_sound or not self.loss.takes_y:
            return super().best_guesses(X, subset)
        return np.tile(self.cover[totals[:-2].argmin()], (len(X), 1))

    def _play(
        self, rounds: Rounds, subset: Grid | None, draws: bool
    ) -> tuple[Self, Outcome]:
        X, y, _ = rounds
        grid = self.grid
        replay = self.replay
        key = replay.seed, replay.n_rounds, 0, True
        new = self.replace(hedges=Hedges(*map(np.array, self.hedges)), _drawn=None)
        drawn, chances, means = self._drawn, None, self.means[None]
        if drawn and len(X) == 1 and drawn[0] == X.tobytes():
            _, targets, chances = drawn
        else:
            targets = self._targets(X)
        if self.scenarios:
            new.means = self.means.copy()
            past = follow(targets, y, new.means)
            new._past = (self._past, past)
            means = past[:, :, MEANS:].copy()
        if chances is None:
            chances = self.chances(self._losses(X, grid.points, targets, means), grid)
        points = self.points
        losses = np.empty(len(X))
        values = self.loss.means(points, X, y)
        mixed = np.empty(values.shape if draws else (0, 0))
        arguments = values, chances, new.hedges, replay.model.discount, losses, mixed
        entry_point(_mix, *arguments)(*arguments)
        new.replay = replay.plus(Samples(X, np.empty((len(X), 0)), y))
        actions = points[:0]
        if draws and subset:
            narrowed = self.chances(
                self._losses(X, subset.points, targets, means), subset
            )
            actions = subset.points[choose(narrowed, key)]
        elif draws:
            actions = points[choose(mixed, key)]
        return new, Outcome(actions, losses, values[:, : len(self.cover)])

    def _past_rows(self) -> Array:
        return np.concatenate(unlinked(self._past))

    def _calibrate(self) -> None:
        replay = self.replay
        if not (replay.model.is_fitted and replay.samples):
            return
        y = replay.samples.y
        past = self._past_rows() if self._past else np.empty((0, y.shape[1], N_COLUMNS))
        n_recent = int(_RECENT_SHARE * min(len(y), _MOST_MEMORIES * replay.memory))
        past = past[-n_recent:]
        self.scenarios = Scenarios.of(y, past)
        self._past = (None, past)
        if not len(self.means):
            self.means = np.zeros((y.shape[1], 2))

    def record(self) -> Record:
        """What is saved."""
        return super().record() | {
            "hedges": self.hedges._asdict(),
            "scenarios": self.scenarios and self.scenarios._asdict(),
            "running_means": self.means,
            "errors": self._past and self._past_rows(),
        }

    def restored(self, record: Record) -> Self:
        """The policy in `record`, given that this is the same learner's first one."""
        new = super().restored(record)
        new.hedges = Hedges(**record["hedges"])
        new.means = np.array(record["running_means"])
        if record["scenarios"]:
            own = {name: np.array(part) for name, part in record["scenarios"].items()}
            new.scenarios = Scenarios(**own)
            new._past = (None, record["errors"])
        return new


@vector_kernel
def _gibbs(
    losses: Array, volumes: Array, sharpness: float, is_relative: bool, out: Array
) -> None:
    """If `is_relative`, losses count as shares of their range in the row."""
    log_base = np.log(volumes)
    excess = np.empty(len(volumes))
    for t in range(len(losses)):
        _, _, _, least, spread = expected_loss(losses[t], volumes)
        for i in range(len(excess)):
            excess[i] = losses[t, i] - least
        weigh(log_base, excess, rate(sharpness, spread if is_relative else 1.0), out[t])


@vector_kernel
def _mix_chances(weights: Array, chances: Array, mixed: Array) -> None:
    """Fill `mixed` with the chances of the cover's points, and then of the cells."""
    n = len(weights) - 2
    on_cover = weights[n] / (weights[n] + weights[n + 1])
    factor = on_cover / weights[:n].sum()
    for t in range(len(chances)):
        for i in range(n):
            mixed[t, i] = factor * weights[i]
        for i in range(chances.shape[1]):
            mixed[t, n + i] = (1 - on_cover) * chances[t, i]


@vector_kernel
def _mix(
    values: Array,
    chances: Array,
    hedges: Hedges,
    discount: float,
    losses: Array,
    mixed: Array,
) -> None:
    """Play rounds with these `values` on the cover and the cells, in place.

    `losses` receives the expected ones, and `mixed`, if it has rows, the chances.
    """
    totals, weights, scales = hedges
    n = len(totals) - 2
    no_prior = np.empty(0)
    both = np.empty(2)
    complexities = math.log(max(n, 2)), _MIXING_COMPLEXITY
    for t in range(len(values)):
        if len(mixed):
            _mix_chances(weights, chances[t : t + 1], mixed[t : t + 1])
        both[1] = dot(chances[t], values[t, n:])
        for level in range(2):
            start, stop = (n, n + 2) if level else (0, n)
            step = hedge_step(
                both if level else values[t, :n],
                no_prior,
                totals[start:stop],
                weights[start:stop],
                rate(complexities[level], scales[level]),
                complexities[level],
                GAP,
                scales[level],
                discount,
            )
            both[0], losses[t], scales[level] = step.loss, step.loss, step.scale
