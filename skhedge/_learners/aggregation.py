"""The rounds that an `ExpertAggregator` has seen, and the quantiles around them."""

from typing import Any, NamedTuple

import numpy as np

from skhedge._learners.experts import N_NOTES, Bank, Settings, aggregate, levels
from skhedge._learners.quantiles import Tracker, track
from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge._tables import Labels, with_columns

_MOST_MERGED = 4096  # rounds in a block that is still copied to merge it


class Block(NamedTuple):
    """Consecutive rounds."""

    X: Array
    notes: Array  # as `aggregate` has them; of past rounds only the target and forecast
    weights: Array
    sample_weights: Array
    index: Any

    @classmethod
    def joined(cls, *blocks: Block) -> Block:
        """One after the other."""
        first, *others = indices = [block.index for block in blocks]
        index = None if any(own is None for own in indices) else first.append(others)
        X, notes, weights, sample_weights = map(np.concatenate, [*zip(*blocks)][:4])
        return cls(X, notes, weights, sample_weights, index)

    def record(self) -> Record:
        """What is saved."""
        return {
            "experts": self.X,
            "outcomes": self.notes,
            "weights": self.weights,
            "sample_weights": self.sample_weights,
            "index": self.index,
        }

    @classmethod
    def restored(cls, record: Record) -> Block:
        """Undo `record`. Without sample weights, all are 1."""
        X = record["experts"]
        ones = np.ones(len(record["experts"]))
        sample_weights = record.get("sample_weights", ones)
        return cls(
            X, record["outcomes"], record["weights"], sample_weights, record["index"]
        )

    def widened(self, places: list[int], n_experts: int) -> Block:
        """With the experts at `places`, and others that are absent."""
        X = with_columns(self.X, places, n_experts, np.nan)
        notes = self.notes.copy()
        notes[:, 2:] += levels(self.X) - levels(X)  # the columns may have moved
        weights = with_columns(self.weights, places, n_experts, 0.0)
        return Block(X, notes, weights, self.sample_weights, self.index)

    def rows(self, key: slice) -> Block:
        """Some of the rounds."""
        X, notes, weights, sample_weights = (part[key] for part in self[:4])
        return Block(X, notes, weights, sample_weights, None)


class Fan(NamedTuple):
    """Quantiles after `n_rounds`, and the rows of those that are not learnt yet."""

    tracker: Tracker
    waiting: Array
    n_rounds: int = 0

    @classmethod
    def new(cls, quantile_levels: tuple[float, ...], progress: Progress) -> Fan:
        """Before any round, for rising levels."""
        lag = progress.settings.delay + progress.settings.block - 1
        n_experts = progress.labels.n_features_in_
        tracker = Tracker.new(np.array(quantile_levels), n_experts, lag)
        return cls(tracker, np.empty((0, tracker.row_size)))

    def _quantiles(self, rows: Array) -> Array:
        return rows[:, -len(self.tracker.levels) :]

    def after(self, progress: Progress) -> tuple[Fan, Array]:
        """Once it has caught up, and the quantiles of the rounds that were new."""
        n_new = progress.n_rounds - self.n_rounds
        n_waiting = len(self.waiting)
        if not n_new:
            return self, self._quantiles(self.waiting[:0])
        block = progress.last_rounds(n_waiting + n_new)
        outcomes = np.column_stack([block.notes, block.sample_weights])
        rows = np.concatenate([self.waiting, np.empty((n_new, self.waiting.shape[1]))])
        due = progress.settings.due(self.n_rounds, n_waiting, n_new)
        tracker = self.tracker.copied()
        track(tracker, block.X, outcomes, due, rows)
        fan = Fan(tracker, rows[due[-1] :].copy(), progress.n_rounds)
        return fan, self._quantiles(rows[n_waiting:])

    def around(self, X: Array, forecasts: Array) -> Array:
        """The quantiles for rows with these forecasts. Nothing is learnt."""
        rows = np.empty((len(X), self.waiting.shape[1]))
        outcomes = np.zeros((len(X), 3))
        outcomes[:, 1] = forecasts
        track(self.tracker, X, outcomes, np.zeros(len(X) + 1, int), rows)
        return self._quantiles(rows)


class Progress(NamedTuple):
    """All that an aggregator knows."""

    settings: Settings
    labels: Labels
    bank: Bank
    # By their levels, as far as they have been asked for. They follow from the blocks.
    fans: dict[tuple[float, ...], Fan]
    waiting: Block | None = None  # the rounds whose targets are not yet due
    n_rounds: int = 0
    blocks: tuple[Block, ...] = ()

    def widened(self, new: Labels, places: list[int]) -> Progress:
        """As if the experts that are `new` had been absent from every round so far."""
        n = new.n_features_in_
        return self._replace(
            labels=self.labels.widened(new),
            bank=self.bank.widened(places, n),
            fans={},
            waiting=self.waiting and self.waiting.widened(places, n),
            blocks=tuple(block.widened(places, n) for block in self.blocks),
        )

    def last_rounds(self, n_rounds: int) -> Block:
        """The last so many, at least one."""
        parts: list[Block] = []
        for block in reversed(self.blocks):
            if n_rounds > 0:
                parts.append(block.rows(slice(-n_rounds, None)))
                n_rounds -= len(block.X)
        return Block.joined(*reversed(parts))

    def fan(self, quantile_levels: tuple[float, ...]) -> tuple[Fan, Array]:
        """As `Fan.after`, for these rising levels. The fan is remembered."""
        fan = self.fans.get(quantile_levels) or Fan.new(quantile_levels, self)
        self.fans[quantile_levels], quantiles = fan.after(self)
        return self.fans[quantile_levels], quantiles

    def after(
        self, X: Array, y: Array, sample_weights: Array, index: Any
    ) -> tuple[Progress, Array]:
        """The progress after these rounds, and their point forecasts."""
        n = len(X)
        n_waiting = len(self.waiting.X) if self.waiting else 0
        due = self.settings.due(self.n_rounds, n_waiting, n)
        bank, rounds = self._run(X, y, sample_weights, due)
        if not (np.isfinite(bank.squares).all() and np.isfinite(bank.regrets).all()):
            raise ValueError("The squares of the losses overflow: use larger units.")
        waiting = rounds.rows(slice(due[-1], None)) if due[-1] < len(rounds.X) else None
        new = Block(
            X, rounds.notes[-n:, :2].copy(), rounds.weights[-n:], sample_weights, index
        )
        blocks = list(self.blocks)
        forecasts = new.notes[:, 1].copy()
        while blocks and len(blocks[-1].X) <= min(len(new.X), _MOST_MERGED):
            new = Block.joined(blocks.pop(), new)
        known = self.settings, self.labels, bank, self.fans.copy()
        return Progress(*known, waiting, self.n_rounds + n, (*blocks, new)), forecasts

    def ahead(self, X: Array) -> tuple[Array, Array]:
        """Point forecasts and weights for the rows of X, with nothing learnt."""
        due = np.zeros(len(X) + 1, int)
        rounds = self._replace(waiting=None)._run(X, np.nan, np.ones(len(X)), due)[1]
        return rounds.notes[:, 1].copy(), rounds.weights

    def _run(
        self, X: Array, y: Any, sample_weights: Array, due: Array
    ) -> tuple[Bank, Block]:
        """What `aggregate` makes of the waiting rounds and these."""
        bank = Bank(*map(np.array, self.bank))
        notes = np.zeros((len(X), N_NOTES))
        notes[:, 0] = y
        rounds = Block(X, notes, np.zeros(X.shape), sample_weights, None)
        if self.waiting:
            rounds = Block.joined(self.waiting, rounds)
        loss = self.settings.shape
        weights = rounds.weights[-len(X) :]
        aggregate(
            bank, rounds.X, rounds.notes, rounds.sample_weights, due, loss, weights
        )
        return bank, rounds
