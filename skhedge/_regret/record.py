"""What is kept of the rounds in order to report regret, apart from any rule."""

from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss

# Blocks wait until so many rounds can be summed at once, which is far cheaper a round.
_MOST_WAITING = 256
_MOST_WAITING_NUMBERS = 2**20  # fewer wait where each may hold a large Hessian


class Charge(Protocol):
    """What a rule reports of a block of rounds."""

    @staticmethod
    def charged(loss: Any, blocks: list[Any]) -> Array:
        """The learner's loss in each round of `loss`, which `blocks` make up."""


class Sums(NamedTuple):
    """The learner's cumulative loss is `loss` plus `offsets`, the losses' constants."""

    total: CumulativeLoss | None  # of the losses less the learner's, if it is kept here
    loss: float = 0.0
    offsets: float = 0.0
    gain: float = 0.0  # by how much the decisions have beaten the baselines of the sum

    def plus(self, loss: Loss, charged: Array) -> Sums:
        """The sums after more rounds."""
        baselines = np.where(charged < np.inf, charged, 0)
        total = self.total and self.total.add(loss, baselines).settled()
        offsets = self.offsets + float(loss.offsets.sum())
        return Sums(total, self.loss + float(charged.sum()), offsets, self.gain)


class RegretRecord:
    """`Sums`, and the latest blocks of rounds, which have yet to be added to them.

    It never changes, but for what it remembers of results.
    """

    __slots__ = ("_earlier", "_room", "_sums", "_waiting", "results")

    def __init__(self, sums: Sums, waiting: Any = None, room: int = 0) -> None:
        # `waiting` is None, or a triple of such a list, a loss and its `Charge`.
        self._earlier, self._waiting, self._room = sums, waiting, room
        self._sums: Sums | None = None
        self.results: Any = None  # for the driver: what has been worked out from it

    def add(self, loss: Loss, n_rounds: int, charge: Charge) -> RegretRecord:
        """The record after a block of rounds."""
        room = self._room - n_rounds
        new = RegretRecord(self._earlier, (self._waiting, loss, charge), room)
        if room > 0:
            return new
        most = _MOST_WAITING_NUMBERS // (loss.n_dims or 1) ** 2
        return RegretRecord(new.sums, None, min(most, _MOST_WAITING))

    def settled(self) -> RegretRecord:
        """The record with no block waiting."""
        return RegretRecord(self.sums)

    def with_loss(self, loss: float) -> RegretRecord:
        """The record after rounds of which only the learner's own loss is known."""
        total, so_far, offsets, gain = self.sums if self._waiting else self._earlier
        return RegretRecord(Sums(total, so_far + loss, offsets, gain))

    def with_gain(self, gain: float) -> RegretRecord:
        """The record once the decisions have gained more on the baselines."""
        earlier = self._earlier._replace(gain=self._earlier.gain + gain)
        return RegretRecord(earlier, self._waiting, self._room)

    @property
    def sums(self) -> Sums:
        """The sums over all rounds."""
        if self._sums is None:
            blocks, waiting, sums = [], self._waiting, self._earlier
            while waiting:
                blocks.append(waiting)
                waiting = waiting[0]
            for _, run in groupby(reversed(blocks), _kind):
                _, losses, charges = map(list, zip(*run))
                loss = losses[0].followed_by(losses[1:])
                sums = sums.plus(loss, charges[0].charged(loss, charges))
            self._sums = sums
        return self._sums

    def record(self) -> Record:
        """What is saved."""
        total, loss, offsets, gain = self.sums
        losses = total and total.record()
        return {
            "losses": losses,
            "loss": loss,
            "offsets": offsets,
            "gain_of_mean": gain,
        }

    def restored(self, record: Record) -> RegretRecord:
        """The one in `record`, given that this is the same learner's first."""
        total = self._earlier.total and self._earlier.total.restored(record["losses"])
        sums = record["loss"], record["offsets"], record["gain_of_mean"]
        return RegretRecord(Sums(total, *sums))

    def __reduce__(self) -> tuple[Any, ...]:
        return RegretRecord, (self.sums,)


def _kind(block: tuple[Any, Loss, Charge]) -> Any:
    return block[1].kind, type(block[2])
