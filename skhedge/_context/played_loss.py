"""The policy of `ContextualBanditHedge`, and the estimate of its loss from a log."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from scipy.special import stdtrit

from skhedge._context.grid import Grid, Key
from skhedge._context.layers import Samples
from skhedge._context.policy import Outcome, Policy, Rounds
from skhedge._numerics.arrays import Array, summed
from skhedge._numerics.jit import entry_point, vector_kernel
from skhedge._rates.kernels import FIXED

# For a sharp density, a 95% interval holds 80% with none, and is twice too wide with 2.
_N_ADDED = 0.3
_N_ERRORS = 3.0  # by which the weights' mean must miss 1 to show a fault of the log


class PlayedLossPolicy(Policy):
    """The model is a regression of the played losses on the features and the action."""

    def forecast(self, X: Array, points: Array) -> Array:
        """The model of the loss, of shape (n_rows, n_points)."""
        if not self.replay.model.is_fitted:
            return np.zeros((len(X), len(points)))
        return self.replay.model.losses(X, points)

    def chances(self, losses: Array, grid: Grid) -> Array:
        """∝ volume (1 + η t gap)^-3, where the gap is to the least loss of the row.

        That is exp(-3 η t gap) near the best action. Hedge's own tails are too light
        for a bandit: an action that looked bad by chance would never be tried again.
        """
        out = np.empty(losses.shape)
        model = self.replay.model
        is_relative = self.rate.rule != FIXED and model.is_fitted
        sharpness = self.sharpness / (float(model.spread[0]) if is_relative else 1.0)
        arguments = losses, grid.volumes, sharpness, out
        entry_point(_inverse_gaps, *arguments)(*arguments)
        return out

    def draw(self, X: Array, subset: Grid | None, key: Key) -> Array:
        """An action for each row."""
        grid = subset or self.grid
        return grid.draw(self.chances(self.forecast(X, grid.points), grid), key)[1]

    def draw_with_density(self, X: Array, subset: Grid | None, key: Key) -> Array:
        """As `draw`, with the density of each action as a last column."""
        grid = subset or self.grid
        chances = self.chances(self.forecast(X, grid.points), grid)
        cells, actions = grid.draw(chances, key)
        return np.column_stack([actions, grid.densities(chances, cells, actions)])

    def _play(
        self, rounds: Rounds, subset: Grid | None, draws: bool
    ) -> tuple[Self, Outcome]:
        X, y, _ = rounds
        replay = self.replay
        assert self.loss is not None
        actions = self.draw(X, subset, (replay.seed, replay.n_rounds, 0, True))
        losses = self.loss.played(actions, X, y)
        values = y[:0] if self.totals is None else self.loss.means(self.cover, X, y)
        new = self.replace(replay=replay.plus(Samples(X, actions, losses[:, None])))
        return new, Outcome(actions, losses, values)

    def observed(self, rounds: Rounds, actions: Array) -> Self:
        """Learn that `actions` had the losses ``rounds.y``."""
        new = self.replace(totals=None)
        start = 0
        new.cumulative_loss += summed(rounds.y[:, 0])
        while start < len(actions):
            rows = slice(start, start := start + new.replay.room)
            new.replay = new.replay.plus(
                Samples(rounds.X[rows], actions[rows], rounds.y[rows])
            )
            new = new.refitted(rounds.is_category)
        return new

    def estimate(
        self,
        log: Samples,
        density: Array,
        confidence: float,
        blocks: Iterable[tuple[slice, Grid | None]],
    ) -> tuple[float, float, float]:
        """The doubly robust estimate of the mean loss, and the ends of its interval.

        `blocks` are the rows of the log, each with the cells of its subset if any.
        """
        y = log.y[:, 0]
        n = len(density)
        modelled, fitted, weights = np.empty((3, n))
        for rows, subset in blocks:
            grid = subset or self.grid
            losses = self.forecast(log.X[rows], grid.points)
            chances = self.chances(losses, grid)
            cells = grid.cells_of(log.actions[rows])
            modelled[rows] = np.vecdot(chances, losses)
            fitted[rows] = losses[np.arange(len(cells)), cells]
            own = grid.densities(chances, cells, log.actions[rows])
            weights[rows] = np.where(cells >= 0, own / density[rows], 0)
        # True weights have a mean of 1. It is less if the log lacks some actions, and
        # may be more if they were rounded, or if `density` is of another measure.
        mean_weight = weights.mean()
        large_weight = weights @ weights / (weights.sum() or 1)
        doubt = _N_ERRORS * (weights.std() / n**0.5 + large_weight / n)
        unexplained = 0.0
        if mean_weight < 1 - doubt:
            unexplained = 1 - mean_weight
        elif mean_weight > 1 + doubt:
            unexplained = 1 - 1 / mean_weight
            weights /= mean_weight
            large_weight /= mean_weight
        errors = y - fitted
        terms = modelled + weights * errors
        mean = terms.mean()

        # Few rounds have a large weight, and they may lack the rare large errors. So a
        # part of one is added to the variance, much as Agresti and Coull (1998) do.
        added = _N_ADDED * (large_weight * np.abs(errors).max()) ** 2
        deviation = np.sqrt(np.sum((terms - mean) ** 2) + added) / n
        reach = stdtrit(n - 1, (1 + confidence) / 2) * deviation
        reach += unexplained * np.ptp(y)  # nothing corrects the model on that share
        return float(mean), float(mean - reach), float(mean + reach)


@vector_kernel
def _inverse_gaps(losses: Array, volumes: Array, sharpness: float, out: Array) -> None:
    for t in range(len(losses)):
        least = losses[t].min()
        total = 0.0
        for i in range(len(volumes)):
            root = 1 / (1 + sharpness * (losses[t, i] - least))
            out[t, i] = volumes[i] * root * root * root
            total += out[t, i]
        for i in range(len(volumes)):
            out[t, i] /= total
