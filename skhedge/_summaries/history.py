"""Rounds that have to be stored, because they do not sum in closed form."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge.losses import Loss


class Chunk(NamedTuple):
    """Rounds of one kind. Each has a number, a baseline, and the range of its loss."""

    loss: Loss
    times: Array
    baselines: Array
    ranges: Array

    def select(self, key: Array | slice) -> Chunk:
        """Some of the rounds."""
        return Chunk(self.loss.take(key), *(array[key] for array in self[1:]))

    def followed_by(self, others: Sequence[Chunk]) -> Chunk:
        """These rounds, and then those of `others`."""
        losses, *arrays = zip(self, *others)
        return Chunk(self.loss.followed_by(losses[1:]), *map(np.concatenate, arrays))


class History:
    """An immutable list of rounds, in few chunks of each kind."""

    def __init__(self, kinds: dict[Hashable, tuple[Chunk, ...]] | None = None) -> None:
        self.kinds = kinds or {}

    def __iter__(self) -> Iterator[Chunk]:
        return (chunk for chunks in self.kinds.values() for chunk in chunks)

    def appended(self, new: Chunk, most: float) -> History:
        """Chunks of up to `most` rounds merge, as a binary counter carries."""
        chunks = list(self.kinds.get(new.loss.kind, ()))
        while chunks and len(chunks[-1].times) <= min(2 * len(new.times), most):
            new = chunks.pop().followed_by([new])
        return self.replaced(new.loss.kind, *chunks, new)

    def replaced(self, kind: Hashable, *chunks: Chunk) -> History:
        """The history with other chunks for one kind."""
        return History(self.kinds | {kind: chunks})
