"""The sum of the losses seen so far."""

from collections.abc import Callable, Hashable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from skhedge._numerics.arrays import Array, Value
from skhedge._numerics.definite import is_semidefinite
from skhedge._numerics.jit import entry_point, kernel
from skhedge._saving import Record, describe, rebuild
from skhedge._summaries.discounting import discounted_sum, sum_of_weights
from skhedge._summaries.history import Chunk, History
from skhedge.losses import Loss, rounding_errors
from skhedge.spaces import ContinuumSpace

_FORGOTTEN = 1e-6  # the share of L below which discounted rounds are left out
_SUMMING_ERROR = 1e-12  # what rounding does to a singular Hessian over a long stream
_LEAST_WEIGHT = 1e-200  # not 0, so that what a faded round ruled out stays so
_MOST_PENDING = 64  # rounds, which share the cost of a fold without stalling a stream
_MOST_MERGED = 1024  # analytic rounds in a chunk that is still copied to merge it

# A block of rounds that is not folded in yet: (the one before, loss, baselines, ranges)
_Pending = tuple[Any, Loss, Array, Array | None]


class Expansion(NamedTuple):
    """A function to second order around a point."""

    value: float
    gradient: Array
    hessian: Array

    @classmethod
    def unpack(cls, row: Array, n_dims: int) -> Expansion:
        """Read a row of `Loss.taylor_rows`."""
        row = padded(row, 1 + n_dims + n_dims**2)
        return cls(row[0], row[1 : 1 + n_dims], row[1 + n_dims :].reshape(n_dims, -1))


def padded(rows: Array, width: int) -> Array:
    """Give Taylor rows a zero Hessian, if they need one to be `width` wide."""
    if rows.shape[-1] >= width:
        return rows
    zeros = np.zeros((*rows.shape[:-1], width - rows.shape[-1]))
    return np.concatenate([rows, zeros], axis=-1)


@kernel
def _add_rows(
    start: Array, rows: Array, baselines: Array, discount: float, out: Array
) -> None:
    """The discounted sum of `start` and the rows, which are summed by themselves."""
    fade = discount ** float(len(rows))
    for i in range(len(out)):
        part = 0.0
        if i < rows.shape[1]:
            for t in range(len(rows)):
                term = rows[t, i] - baselines[t] if i == 0 else rows[t, i]
                part = discounted_sum(part, discount, term)
        out[i] = discounted_sum(start[i] if i < len(start) else 0.0, fade, part)


class CumulativeLoss(Value):
    """L_t(s) = Σ discount^(t - τ) (ℓ_τ(s) - baseline_τ).

    The baseline of a round is what the learner expected to lose in it. That
    keeps the sum small, whatever the losses' level, and makes -L_t(s) the
    regret against s. Rounds that are at most quadratic are summed into one
    Taylor row around the first of the `probes`; the others are stored, with their
    values on the probes. If `embed` is given, it maps arguments to actions.

    `add` only links its rounds to the sum. They are folded in when there are enough
    of them, or into a copy when the sum is read. So reading never changes how later
    sums are rounded.
    """

    def __init__(
        self,
        probes: Array,
        discount: float,
        embed: Callable[[Array], Array] | None = None,
    ) -> None:
        self.origin = probes[0]
        self.discount = float(discount)
        self.n_rounds = 0
        self._probes, self._embed = probes, embed
        self._row = np.zeros(1 + len(self.origin))
        self._stored = History()
        self._size = 0.0  # the discounted sum of the ranges of the stored rounds
        self._boost = 0  # rounds up to this one are discounted once less
        self._pending: _Pending | None = None
        self._n_folded = 0
        self._settled: Self | None = None  # the copy with `_pending` folded in
        self.latest: Loss | None = None  # the block of rounds that `add` took last

    @classmethod
    def on(cls, space: ContinuumSpace, discount: float = 1.0) -> Self:
        """The empty sum, as a function on the space's domain."""
        return cls(
            space.probe_points,
            discount,
            None if space.parameter_space is space else space.to_actions,
        )

    def record(self) -> Record:
        """What is saved."""
        return {
            "n_rounds": self.n_rounds,
            "probes": self._probes,
            "quadratic": self.row,
            "rounds": [
                {
                    "loss": describe(loss),
                    "times": times,
                    "baselines": baselines,
                    "ranges": ranges,
                }
                for loss, times, baselines, ranges in self._history
            ],
            "sum_of_ranges": self.settled()._size,
        }

    def restored(self, record: Record) -> Self:
        """The sum in `record`, on the same space and with the same discount."""
        kinds: dict[Hashable, tuple[Chunk, ...]] = {}
        for part in record["rounds"]:
            loss = rebuild(part["loss"])
            chunk = Chunk(loss, part["times"], part["baselines"], part["ranges"])
            kinds[loss.kind] = (*kinds.get(loss.kind, ()), chunk)
        return self.replace(
            n_rounds=record["n_rounds"],
            origin=record["probes"][0],
            _probes=record["probes"],
            _row=record["quadratic"],
            _stored=History(kinds),
            _pending=None,
            _n_folded=record["n_rounds"],
            _settled=None,
            _size=record["sum_of_ranges"],
        )

    @property
    def row(self) -> Array:
        """The sum of the rounds that are at most quadratic, as a Taylor row."""
        return self.settled()._row

    @property
    def _history(self) -> History:
        return self.settled()._stored

    @property
    def closed_form(self) -> bool:
        """Whether `row` is the whole sum."""
        return not self._history.kinds and not self._embed

    @property
    def analytic(self) -> bool:
        """Whether `expand` is available."""
        return not self._embed and all(
            chunk.loss.is_analytic for chunk in self._history
        )

    @property
    def kinked(self) -> bool:
        """Whether `smoothed` makes a difference."""
        return any(chunk.loss.is_kinked for chunk in self._history)

    @property
    def convex(self) -> bool:
        """Whether the sum is known to be convex, but for its `concavity`."""
        if self._embed or not all(chunk.loss.is_convex for chunk in self._history):
            return False
        return self._has_convex_row

    @property
    def _has_convex_row(self) -> bool:
        if len(self.row) == 1 + len(self.origin):
            return True
        hessian = Expansion.unpack(self.row, len(self.origin)).hessian
        return is_semidefinite(hessian, _SUMMING_ERROR)

    def nonconvexity(self, space: ContinuumSpace) -> float:
        """How far the sum can lie above a convex function; inf if that is unknown."""
        if self._embed or not self._has_convex_row:
            return np.inf
        return sum(
            float(w @ loss.nonconvexity_on(space)) for loss, w, _ in self.terms()
        )

    def concavity(self, space: ContinuumSpace) -> float:
        """How far a `convex` sum can fall below a tangent plane within the space."""
        if len(self.row) == 1 + len(self.origin):
            return 0.0
        hessian = Expansion.unpack(self.row, len(self.origin)).hessian
        widths = np.ptp(space.bounds, axis=0)
        least = np.linalg.eigvalsh(hessian * np.outer(widths, widths))[0]
        return max(-least, 0.0) * len(widths) / 2

    def rounding_error(self, points: Array) -> float:
        """A bound on the error of the values among random `points`."""
        error = 4 * np.finfo(float).eps * np.abs(self._summed(points)).max()
        for loss, weights, _ in self.terms():
            error += weights @ rounding_errors(points, loss.values_at(points))
        return error

    @property
    def n_stored(self) -> int:
        """The number of rounds that are evaluated one by one."""
        return sum(len(chunk.times) for chunk in self._history)

    @property
    def stored_losses(self) -> list[Loss]:
        """Those rounds, kind by kind, and in order within a kind."""
        return [chunk.loss for chunk in self._history]

    @property
    def memory(self) -> float:
        """The sum of the rounds' weights."""
        return sum_of_weights(self.discount, self.n_rounds)

    def unfaded(self) -> Self:
        """The same sum, but the next round will be added without discounting it."""
        return self.settled().replace(
            _row=self.row / self.discount, _boost=self.n_rounds
        )

    def plus(self, loss: Loss) -> Self:
        """The sum with one more term, and no further discount."""
        return self.unfaded().add(loss, np.zeros(1))

    def add(self, loss: Loss, baselines: Array, ranges: Array | None = None) -> Self:
        """The sum after the rounds of `loss`.

        `ranges` decide when discounted rounds stop mattering; inf means never.
        """
        loss.record_fingerprints()
        new = self.replace()
        new.n_rounds += len(baselines)
        new._pending = self._pending, loss, baselines, ranges
        new._settled, new.latest = None, loss
        return new if new.n_rounds - new._n_folded < _MOST_PENDING else new.settled()

    def add_rows(self, rows: Array, baselines: Array) -> Self:
        """The sum after rounds that are given as Taylor rows around the origin."""
        new = self.settled().replace()
        n = len(rows)
        row = np.empty(max(len(new._row), rows.shape[1]))
        contiguous = np.ascontiguousarray
        arguments = new._row, contiguous(rows), contiguous(baselines), new.discount, row
        entry_point(_add_rows, *arguments)(*arguments)
        new._row, new._size = row, new._size * new.discount**n
        new.n_rounds = new._n_folded = new.n_rounds + n
        return new

    def with_row(self, row: Array, n_more: int = 0) -> Self:
        """The sum with another Taylor row, which holds `n_more` further rounds."""
        n_rounds = self.n_rounds + n_more
        return self.settled().replace(_row=row, n_rounds=n_rounds, _n_folded=n_rounds)

    def settled(self) -> Self:
        """The same sum, with all its rounds folded in."""
        if self._pending is None:
            return self
        if self._settled is None:
            blocks, link = [], self._pending
            while link is not None:
                link, loss, baselines, ranges = link
                blocks.append((loss, baselines, ranges))
            total = self.replace(n_rounds=self._n_folded, _pending=None)
            for _, run in groupby(reversed(blocks), lambda block: block[0].kind):
                losses, all_baselines, all_ranges = zip(*run)
                known_ranges = [
                    np.zeros(len(baselines)) if ranges is None else ranges
                    for baselines, ranges in zip(all_baselines, all_ranges)
                ]
                total = total._folded(
                    losses[0].followed_by(losses[1:]),
                    np.concatenate(all_baselines),
                    np.concatenate(known_ranges),
                )
            self._settled = total
        return self._settled

    def _folded(self, loss: Loss, baselines: Array, ranges: Array) -> Self:
        """The sum, which must be settled, with more rounds folded in."""
        n, gamma = loss.n_rounds, self.discount
        if n == 1 and loss.is_quadratic:
            return self.add_rows(loss.taylor_rows(self.origin), baselines)
        weights = gamma ** np.arange(n - 1, -1, -1.0)
        new = self.replace(
            n_rounds=self.n_rounds + n,
            _n_folded=self.n_rounds + n,
            _row=self._row * gamma**n,
            _size=self._size * gamma**n,
        )
        if loss.is_quadratic:
            term = loss.taylor_sum(self.origin, weights)
            term[0] -= weights @ baselines
            new._row = padded(new._row, len(term)) + padded(term, len(new._row))
            return new
        times = self.n_rounds + np.arange(1, n + 1)
        chunk = Chunk(loss, times, baselines, ranges)
        new._size += weights @ np.where(ranges < np.inf, ranges, 0)
        new._stored = self._stored.appended(
            chunk, _MOST_MERGED if gamma == 1 and loss.is_analytic else np.inf
        )
        oldest, *others = new._stored.kinds[loss.kind]
        if loss.is_summable:  # then there is one chunk
            weights = new._weights(oldest)
            summed = (
                oldest.loss.collapsed(weights),
                chunk.times[-1:],
                weights[None] @ oldest.baselines,
            )
            new._stored = new._stored.replaced(
                loss.kind, Chunk(*summed, np.full(1, np.inf))
            )
        elif gamma < 1 and not others:
            new._stored = new._stored.replaced(
                loss.kind, oldest.select(new._matters(oldest))
            )
        return new

    def _weights(self, chunk: Chunk) -> Array:
        if self.discount == 1:
            return np.ones(len(chunk.times))
        ages = self.n_rounds - chunk.times - (chunk.times <= self._boost)
        return np.maximum(self.discount**ages, _LEAST_WEIGHT)

    def _matters(self, chunk: Chunk) -> Array:
        weights = self._weights(chunk)
        least = _FORGOTTEN * (1 - self.discount) * self.settled()._size
        return (weights > _FORGOTTEN) | (weights * chunk.ranges > least)

    def terms(self, since: int = 0) -> Iterator[tuple[Loss, Array, Array]]:
        """Sums, and rounds after `since` that matter, with weights and baselines."""
        for chunk in self._history:
            if since and not chunk.loss.is_summable:
                chunk = chunk.select(
                    slice(np.searchsorted(chunk.times, since, "right"), None)
                )
            if self.discount < 1:
                chunk = chunk.select(self._matters(chunk))
            if len(chunk.times):
                yield chunk.loss, self._weights(chunk), chunk.baselines

    def __call__(self, points: Array) -> Array:
        """L_t at points of shape (n_points, n_dims)."""
        if not len(points):
            return np.zeros(0)
        return self.on_actions(self._embed(points) if self._embed else points)

    def on_actions(self, actions: Array) -> Array:
        """L_t at points that are already embedded."""
        values = self._summed(actions)
        for loss, weights, baselines in self.terms():
            values += loss.weighted_sum(actions, weights, baselines)
        return values

    def resume(
        self, points: Array, past: Array, totals: Array, since: int
    ) -> tuple[Array, Array]:
        """The part of L_t that is stored round by round, and all of L_t.

        `past` and `totals` are those two as they were after round `since`.
        """
        if not len(points):
            return past, totals
        actions = self._embed(points) if self._embed else points
        fade = max(self.discount ** (self.n_rounds - since), _LEAST_WEIGHT)
        if since and since == self.n_rounds - 1 and self._pending is not None:
            _, loss, baselines, _ = self._pending
            if len(baselines) == 1:  # the one new round is at hand: fold nothing in
                step = loss.values_at(actions)[0] - baselines[0]
                is_stored = not (loss.is_quadratic or loss.is_summable)
                past = fade * past + (step if is_stored else 0.0)
                return past, fade * totals + step
        past = past * fade
        rest = self._summed(actions)
        for loss, weights, baselines in self.terms(since):
            (rest if loss.is_summable else past)[:] += loss.weighted_sum(
                actions, weights, baselines
            )
        return past, past + rest

    def _summed(self, actions: Array) -> Array:
        steps = actions - self.origin
        n = len(self.origin)
        values = self.row[0] + steps @ self.row[1 : 1 + n]
        if len(self.row) > 1 + n:
            values += 0.5 * np.vecdot(steps @ self.row[1 + n :].reshape(n, n), steps)
        return values

    def expand_quadratic(self, point: Array) -> Expansion:
        """The part of L_t that is in `row`, around `point`."""
        _, gradient, hessian = Expansion.unpack(self.row, len(point))
        gradient = gradient + hessian @ (point - self.origin)
        return Expansion(self._summed(point[None])[0], gradient, hessian)

    def expand(self, point: Array) -> Expansion:
        """L_t to second order around `point`."""
        n = len(point)
        value, gradient, hessian = self.expand_quadratic(point)
        row = np.concatenate([[value], gradient, hessian.ravel()])
        for loss, weights, baselines in self.terms():
            row += loss.taylor_sum(point, weights)
            row[0] -= weights @ baselines
        return Expansion.unpack(row, n)

    def smoothed(self, radius: float) -> Self:
        """A lower bound with kinks rounded off over about `radius`."""
        history = self._history
        for kind, chunks in self._history.kinds.items():
            if chunks[0].loss.is_kinked:  # as one chunk, so that all get the same width
                chunk = chunks[0].followed_by(chunks[1:])
                chunk = chunk.select(self._matters(chunk))
                history = history.replaced(
                    kind,
                    *[chunk._replace(loss=chunk.loss.smoothed(radius))]
                    if len(chunk.times)
                    else [],
                )
        return self.settled().replace(_stored=history)

    @property
    def sum_of_baselines(self) -> float:
        """What has been taken off the stored rounds."""
        return sum(float(weights @ baselines) for _, weights, baselines in self.terms())

    def without_baselines(self) -> Self:
        """The sum up to a constant, with the stored rounds at their own values."""
        kinds = {
            kind: tuple(c._replace(baselines=np.zeros(len(c.times))) for c in chunks)
            for kind, chunks in self._history.kinds.items()
        }
        return self.settled().replace(_stored=History(kinds))

    def lately(self, since: int, n_rounds: int) -> Self:
        """A few black-box rounds after round `since`; if there are none, all."""
        chunks = [
            c for c in self._history if not c.loss.is_analytic and c.times[-1] > since
        ]
        if not chunks:
            return self
        times = np.sort(np.concatenate([c.times[c.times > since] for c in chunks]))
        chosen = np.random.default_rng(since).permutation(times)[: n_rounds - 1]
        picked = (c.select(np.isin(c.times, [*chosen, times[-1]])) for c in chunks)
        history = History(dict(enumerate((c,) for c in picked if len(c.times))))
        return self.settled().replace(_stored=history, _row=0 * self.row, discount=1.0)

    def lipschitz(self, space: ContinuumSpace) -> float:
        """A Lipschitz constant on the space; inf if none is known."""
        if self._embed:
            return np.inf
        _, gradient, hessian = Expansion.unpack(self.row, len(self.origin))
        reach = np.abs(space.bounds - self.origin).max(axis=0)
        constant = np.linalg.norm(np.abs(gradient) + np.abs(hessian) @ reach)
        return constant + sum(
            weights @ loss.lipschitz_on(space) for loss, weights, _ in self.terms()
        )
