"""The sum of the losses seen so far."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple, Self

import numpy as np

from skhedge._numerics.arrays import Array, Value
from skhedge.losses._base import Loss

_BLOCK = 2**16  # values computed at a time, so that they stay in the cache


class Expansion(NamedTuple):
    """A function to second order around a point."""

    value: float
    gradient: Array
    hessian: Array

    @classmethod
    def unpack(cls, row: Array, n_dims: int) -> "Expansion":
        """Read a row of `Loss._taylor`."""
        row = padded(row, 1 + n_dims + n_dims**2)
        return cls(row[0], row[1 : 1 + n_dims], row[1 + n_dims :].reshape(n_dims, -1))


def padded(rows: Array, width: int) -> Array:
    """Give Taylor rows a zero Hessian, if they need one to be `width` wide."""
    if rows.shape[-1] >= width:
        return rows
    zeros = np.zeros((*rows.shape[:-1], width - rows.shape[-1]))
    return np.concatenate([rows, zeros], axis=-1)


class _Chunk(NamedTuple):
    loss: Loss
    times: Array
    baselines: Array


class CumulativeLoss(Value):
    """L_t(s) = Σ discount^(t - τ) (ℓ_τ(s) - baseline_τ).

    The baseline of a round is what the learner expected to lose in it. That
    keeps the sum small, whatever the losses' level, and makes -L_t(s) the
    regret against s. Rounds that are at most quadratic are summed into one
    Taylor row around `origin`; the others are stored.
    """

    def __init__(self, origin: Array, discount: float) -> None:
        self.origin, self.discount = origin, discount
        self.n_rounds = 0
        self._magnified = (0, 1.0)
        self.row = self._plain_row = np.zeros(1 + len(origin))
        self._stored: dict[Hashable, tuple[_Chunk, ...]] = {}

    @property
    def closed_form(self) -> bool:
        """Whether `row` is the whole sum."""
        return not self._stored

    def undiscounted(self) -> Self:
        """The plain sum of the same rounds."""
        return self._with(discount=1.0, row=self._plain_row)

    def magnified(self, factor: float) -> Self:
        """The sum with the rounds so far, but not later ones, multiplied by `factor`."""
        return self._with(row=self.row * factor, _magnified=(self.n_rounds, factor))

    def add(self, loss: Loss, baselines: Array) -> Self:
        """The sum after the rounds of `loss`."""
        n = loss.n_rounds
        row, plain_row, stored = self.row, self._plain_row, self._stored
        if loss._closed_form:
            plain_row = self._added(plain_row, loss, baselines, np.ones(n))
        else:
            chunks = list(stored.get(loss._kind, ()))
            new = _Chunk(loss, self.n_rounds + np.arange(1, n + 1), baselines)
            # Merging as a binary counter carries keeps both chunks and copies few.
            while chunks and len(chunks[-1].times) <= 2 * len(new.times):
                old = chunks.pop()
                arrays = map(np.concatenate, zip(old[1:], new[1:]))
                new = _Chunk(old.loss._followed_by([new.loss]), *arrays)
            stored = stored | {loss._kind: (*chunks, new)}
        if self.discount == 1:
            row = plain_row
        else:
            row = row * self.discount**n
            if loss._closed_form:
                row = self._added(row, loss, baselines, self.discount ** np.arange(n)[::-1])
        return self._with(
            n_rounds=self.n_rounds + n, row=row, _plain_row=plain_row, _stored=stored
        )

    def _added(self, row: Array, loss: Loss, baselines: Array, weights: Array) -> Array:
        term = loss._taylor_sum(self.origin, weights)
        term[0] -= weights @ baselines
        return padded(row, len(term)) + padded(term, len(row))

    def _blocks(self, size: int, since: int = 0) -> Iterator[tuple[Loss, Array, Array]]:
        """Stored rounds after round `since`, with their weights and baselines."""
        for chunks in self._stored.values():
            for loss, times, baselines in chunks:
                for start in range(np.searchsorted(times, since, "right"), len(times), size):
                    part = slice(start, start + size)
                    weights = self.discount ** (self.n_rounds - times[part])
                    weights[times[part] <= self._magnified[0]] *= self._magnified[1]
                    yield loss._take(part), weights, baselines[part]

    def __call__(self, points: Array) -> Array:
        """L_t at points of shape (n_points, n_dims)."""
        return self.summed(points) + self.stored(points)

    def summed(self, points: Array) -> Array:
        """The part of L_t that has a closed form."""
        steps, n = points - self.origin, len(self.origin)
        values = self.row[0] + steps @ self.row[1 : 1 + n]
        if len(self.row) > 1 + n:
            values += 0.5 * np.vecdot(steps @ self.row[1 + n :].reshape(n, n), steps)
        return values

    def stored(self, points: Array, since: int = 0) -> Array:
        """The part of L_t that comes from stored rounds after round `since`."""
        values = np.zeros(len(points))
        size = max(32, _BLOCK // max(len(points), 1))
        for loss, weights, baselines in self._blocks(size, since):
            values += weights @ loss._values(points) - weights @ baselines
        return values

    def expand(self, point: Array) -> Expansion:
        """L_t to second order around `point`."""
        n = len(point)
        _, gradient, hessian = Expansion.unpack(self.row, n)
        gradient = gradient + hessian @ (point - self.origin)
        row = np.concatenate([self.summed(point[None]), gradient, hessian.ravel()])
        for loss, weights, baselines in self._blocks(4096):
            row += loss._taylor_sum(point, weights)
            row[0] -= weights @ baselines
        return Expansion.unpack(row, n)
