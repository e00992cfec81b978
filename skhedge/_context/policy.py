"""What the two learners with features hold: a model, cells, and the regret's sums."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from skhedge._context.grid import MOST_DIMS, Grid, Key
from skhedge._context.losses import ContextLoss
from skhedge._context.replay import Replay
from skhedge._numerics.arrays import Array, Value, summed
from skhedge._rates import kernels
from skhedge._saving import Record
from skhedge.spaces import even_cover

_N_COVER = {1: 513, 2: 2048, 3: 4096}  # by dimension
_N_USAGE = 128  # recent rounds, whose densities say where the cells should be fine
# The rate stops growing here. A model forgets too, so its errors no longer shrink.
_MOST_MEMORY = 30_000


class Rounds(NamedTuple):
    """Rows of features, and their targets with a column each."""

    X: Array
    y: Array
    is_category: Array

    def take(self, rows: slice) -> Rounds:
        """Some of them."""
        return Rounds(self.X[rows], self.y[rows], self.is_category)


class Outcome(NamedTuple):
    """What each of some rounds gave."""

    actions: Array  # if they were asked for
    losses: Array
    values: Array  # of the loss on the cover, if regret is tracked


class Policy(Value, ABC):
    """A density on the space for any features."""

    cumulative_loss = 0.0

    def __init__(
        self,
        grid: Grid,
        loss: ContextLoss | None,
        replay: Replay,
        rate: kernels.Rate,
        tracks_regret: bool,
    ) -> None:
        self.loss, self.replay, self.rate = loss, replay, rate
        self.space = space = grid.space
        n_points = _N_COVER[space.intrinsic_dims or MOST_DIMS] * grid.accuracy
        self.cover = even_cover(space, int(n_points))
        # Each point's cumulative loss less the learner's, while those are known.
        self.totals = np.zeros(len(self.cover)) if tracks_regret else None
        self.on_cells(grid)
        self._set_rate()

    def on_cells(self, grid: Grid) -> None:
        """Take these cells, in place."""
        self.grid = grid

    def _set_rate(self) -> None:
        """Set `eta`, and η t, which multiplies the model of one round's loss."""
        memory = min(self.replay.memory, _MOST_MEMORY)
        self.eta = float(self.rate.numerators(int(memory), 1)[0])
        self.sharpness = self.eta * memory

    @abstractmethod
    def forecast(self, X: Array, points: Array) -> Array:
        """The model of the loss, of shape (n_rows, n_points)."""

    @abstractmethod
    def chances(self, losses: Array, grid: Grid) -> Array:
        """The chance of each cell, for each row of the model's `losses` on them."""

    @abstractmethod
    def draw(self, X: Array, subset: Grid | None, key: Key) -> Array:
        """An action for each row, in the cells of a `subset` if there is one."""

    @abstractmethod
    def _play(
        self, rounds: Rounds, subset: Grid | None, draws: bool
    ) -> tuple[Self, Outcome]:
        """Play rounds that fit into the block."""

    def best_guesses(self, X: Array, subset: Grid | None) -> Array:
        """For each row, the point of a cell with the least loss in the model."""
        points = (subset or self.grid).points
        losses = self.forecast(X, points)
        is_best = losses == losses.min(axis=1, keepdims=True)
        ranks = is_best.cumsum(axis=1)  # of several, the one in the middle
        return points[(2 * ranks >= ranks[:, -1:]).argmax(axis=1)]

    def played(
        self, rounds: Rounds, subset: Grid | None, draws: bool
    ) -> tuple[Self, Outcome]:
        """Play the first of the `rounds`, up to the end of the block."""
        if len(rounds.X) > self.replay.room:
            rounds = rounds.take(slice(self.replay.room))
        new, outcome = self._play(rounds, subset, draws)
        paid = summed(outcome.losses)
        new.cumulative_loss += paid
        if self.totals is not None:
            new.totals = self.totals + (np.add.reduce(outcome.values) - paid)
        return new.refitted(rounds.is_category), outcome

    def refitted(self, is_category: Array) -> Self:
        """The policy for the next block, if this one is full."""
        if self.replay.room:
            return self
        new = self.replace(replay=self.replay.refitted(is_category))
        new._set_rate()
        new._calibrate()
        if new.replay.was_rebuilt and new.replay.samples:
            losses = new.forecast(new.replay.samples.X[-_N_USAGE:], self.grid.points)
            usage = new.chances(losses, self.grid).mean(axis=0)
            new.on_cells(self.grid.following(usage))
        return new

    def _calibrate(self) -> None:
        """Follow up a refit, in place."""

    def record(self) -> Record:
        """What is saved."""
        return {
            "cumulative_loss": self.cumulative_loss,
            "cover": self.cover,
            "totals": self.totals,
            "cells": self.grid.record(),
            "replay": self.replay.record(),
        }

    def restored(self, record: Record) -> Self:
        """The policy in `record`, given that this is the same learner's first one."""
        new = self.replace(
            cumulative_loss=record["cumulative_loss"],
            cover=record["cover"],
            totals=record["totals"],
            replay=self.replay.restored(record["replay"]),
        )
        new.on_cells(self.grid.restored(record["cells"]))
        new._set_rate()
        return new
