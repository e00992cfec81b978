"""The recent rounds, and the models that are refitted to them as the stream grows."""

from typing import Any, Self

import numpy as np

from skhedge._context.layers import Samples
from skhedge._context.network import Network
from skhedge._context.regressor import Regressor
from skhedge._numerics.arrays import Array, Value
from skhedge._saving import Record
from skhedge._summaries.discounting import sum_of_weights

Model = Network | Regressor

AUTO_DISCOUNTS = 1.0, 0.998, 0.99
_ERROR_DISCOUNT = 0.998  # those models are judged on about 500 rounds
_AUTO_MEMORY = 640  # rounds; with a longer memory they would be refitted too seldom
# Rounds that are kept. The network remembers more than these, a regressor does not.
_CAPACITY, _REGRESSOR_CAPACITY = 8192, 32_768
# Without a discount, this share of them is a uniform sample of all earlier rounds. Else
# a table that is sorted by store would leave nothing of the first stores.
_RESERVOIR = 0.25
_LEAST_CAPACITY, _KEPT_MEMORIES = 512, 8  # under a discount; the rest has no weight
_BLOCK_SHARE, _LEAST_BLOCK, _MOST_BLOCK = 0.05, 8, 256  # rounds between refits
_REBUILDING_GROWTH = 0.3  # of the rounds that are kept, between new knots and columns
# So many targets at each end may be outliers. More could be what matters: rare sales.
_MOST_OUTLIERS = 3
_FENCE = 10.0  # ranges of the other targets, beyond which those are clipped


class Replay(Value):
    """A model for each of `discounts`, of which the most accurate forecasts.

    Models change only at the end of a block, so batching changes nothing.
    """

    n_rounds = n_fitted = next_rebuild = 0
    samples: Samples | None = None
    was_rebuilt = False  # at the end of the last block
    _block: Any = None  # None, or a pair of such a list and the rounds that followed

    def __init__(self, estimator: Any, discounts: tuple[float, ...], seed: int) -> None:
        model = Network() if estimator is None else Regressor(estimator)
        self.models = [model.replace(discount=discount) for discount in discounts]
        self.errors = np.zeros(len(discounts))
        self.seed = seed
        self.capacity = _CAPACITY if estimator is None else _REGRESSOR_CAPACITY
        self._reservoir_size = int(_RESERVOIR * self.capacity)
        if max(discounts) < 1:
            self._reservoir_size = 0
            wanted = int(_KEPT_MEMORIES / (1 - max(discounts)))
            self.capacity = min(max(wanted, _LEAST_CAPACITY), self.capacity)
        self._set_leader()

    def _set_leader(self) -> None:
        """Set `model`, the sum of its weights `memory`, and when it is next `due`."""
        self.model: Model = self.models[self.errors.argmin()]
        t = self.n_fitted
        self.memory = sum_of_weights(self.model.discount, t)
        judged = (
            self.memory if len(self.models) == 1 else min(self.memory, _AUTO_MEMORY)
        )
        self.due = t + min(max(int(_BLOCK_SHARE * judged), _LEAST_BLOCK), _MOST_BLOCK)

    @property
    def room(self) -> int:
        """The number of rounds up to the end of the block."""
        return self.due - self.n_rounds

    def block(self) -> list[Samples]:
        """The rounds that the models have not learnt yet."""
        return unlinked(self._block)

    def plus(self, rounds: Samples) -> Self:
        """With more rounds, which fit into the block."""
        n_rounds = self.n_rounds + len(rounds.y)
        return self.replace(_block=(self._block, rounds), n_rounds=n_rounds)

    def refitted(self, is_category: Array) -> Self:
        """Once the models have learnt the block, which is full."""
        block = joined(self.block())
        t = self.n_rounds
        rng = np.random.default_rng([self.seed, t])
        samples = block
        if self.samples is not None:
            samples = joined([*self._kept(self.samples, len(block.y), rng), block])
        new = self.replace(samples=samples, _block=None, n_fitted=t)
        samples = samples._replace(y=without_outliers(samples.y))
        block = block._replace(y=samples.y[-len(block.y) :])
        if len(self.models) > 1 and all(model.is_fitted for model in self.models):
            errors = [_squared_error(model, block, samples) for model in self.models]
            new.errors = _ERROR_DISCOUNT ** len(block.y) * self.errors + errors
        new.was_rebuilt = t >= self.next_rebuild or not self.model.is_fitted
        if new.was_rebuilt:
            new.next_rebuild = t + int(_REBUILDING_GROWTH * len(samples.y))
            new.models = [one.rebuilt(samples, is_category, rng) for one in new.models]
        new.models = [one.refitted(samples, len(block.y), rng) for one in new.models]
        new._set_leader()
        return new

    def _kept(
        self, samples: Samples, n_new: int, rng: np.random.Generator
    ) -> list[Samples]:
        """The parts of `samples` that leave room for more. The reservoir comes first.

        A round that leaves the recent ones may take a place there (Vitter, 1985).
        """
        if (n_leaving := len(samples.y) + n_new - self.capacity) <= 0:
            return [samples]
        size = self._reservoir_size
        n_left = self.n_fitted - len(samples.y) + size  # so far, the reservoir's too
        places = rng.integers(n_left + np.arange(1, n_leaving + 1))
        rows = np.arange(size)
        stays = places < size
        rows[places[stays]] = size + np.flatnonzero(stays)
        # Wild targets would blur the model for good, so they give way at once.
        low, high = _fences(samples.y[size:])
        is_wild = ((samples.y[rows] < low) | (samples.y[rows] > high)).any(axis=1)
        rows[is_wild] = size + np.arange(is_wild.sum()) % n_leaving
        return [
            Samples(*(part.take(rows, axis=0) for part in samples)),
            Samples(*(part[size + n_leaving :] for part in samples)),
        ]

    def record(self) -> Record:
        """What is saved."""
        return {
            "n_rounds": self.n_rounds,
            "n_fitted": self.n_fitted,
            "next_rebuild": self.next_rebuild,
            "errors": self.errors,
            "models": [model.record() for model in self.models],
            "samples": self.samples and self.samples._asdict(),
            "block": self._block and joined(self.block())._asdict(),
        }

    def restored(self, record: Record) -> Self:
        """The rounds and the models in `record`."""
        counts = "n_rounds", "n_fitted", "next_rebuild", "errors"
        new = self.replace(**{name: record[name] for name in counts})
        new.models = [m.restored(own) for m, own in zip(self.models, record["models"])]
        new.samples = record["samples"] and Samples(**record["samples"])
        new._block = record["block"] and (None, Samples(**record["block"]))
        new._set_leader()
        return new


def unlinked(link: Any) -> list[Any]:
    """The items, oldest first, of a linked list: None, or (such a list, an item)."""
    items = []
    while link:
        link, item = link
        items.append(item)
    return items[::-1]


def joined(parts: list[Samples]) -> Samples:
    """The rounds, one after the other."""
    return Samples(*map(np.concatenate, zip(*parts)))


def without_outliers(y: Array) -> Array:
    """Clip a few wild targets, which would set the units for all the others."""
    return np.clip(y, *_fences(y))


def _fences(y: Array) -> tuple[Array, Array]:
    """For each target, the limits beyond which a value is wild."""
    n_outliers = min(_MOST_OUTLIERS, len(y) // _LEAST_BLOCK)
    ends = [n_outliers, len(y) - 1 - n_outliers]
    low, high = np.partition(y, ends, axis=0)[ends]
    margin = np.where(high > low, _FENCE * (high - low), np.inf)
    return low - margin, high + margin


def _squared_error(model: Model, block: Samples, samples: Samples) -> float:
    """That of the forecasts of a block, over the variance of `samples`."""
    X, actions, y = block
    fitted = (
        model.losses(X, actions, True) if actions.shape[1] else model.targets(X)[0].T
    )
    return float(np.sum(((y - fitted) / (samples.y.std(axis=0).max() or 1)) ** 2))
