"""Remember draws until their feedback comes, and find them again if rounded.

A rounded action may fit several draws, and neither its step nor its direction is known.
So it can take another action's draw. That draw is therefore kept for a while, and may
be taken again by an action that would otherwise be refused.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from skhedge._numerics.arrays import Array, Value, for_kernels
from skhedge._numerics.jit import entry_point, inline, kernel
from skhedge._saving import Record

MOST_OPEN = 2**20  # draws that wait for their feedback
_NO_ROWS = np.empty((0, 0))
_SPARE_ROWS = 256  # so that a stream with prompt feedback seldom needs a copy
_NEAREST, _DOWN, _UP, _LOOSELY = range(4)  # how actions are taken to be rounded
REUSABLE = -np.inf  # the stamp of a sticky draw, which takes any number of losses
# A draw that was taken in doubt is kept for so many times as many rounds as there were
# open draws. Feedback in random order is later than that with a chance of e**-16.
_TURNOVERS = 16
_MOST_SEARCHED = 1024  # among more open draws, doubt is assumed, to save the search
# An action may have a coarser step than those before it, up to this share of the width.
# Beyond that, a number that happens to be round would pass for any draw.
_COARSER = 0.05
_CLEAR = 300  # a step is told from the error of storage once it is so many times that
_FINEST = 1e-9  # of the width; `tick` looks for no finer step


class Backlog(NamedTuple):
    """How much feedback is awaited, and so for how long answered draws are kept."""

    n_open: int = 0
    most_open: int = 0  # since there last was none
    forgotten: int = 0  # the last round whose draw is no longer kept


class Journal:
    """Rows that are added in place, by the one holder of the buffer's ticket.

    Any other holder first takes a copy, so that none ever sees a change.
    """

    __slots__ = ("_buffer", "_ticket", "size")

    def __init__(self, rows: Array, size: int) -> None:
        self._buffer, self.size, self._ticket = rows, size, [True]

    @classmethod
    def of(cls, rows: Array) -> Journal:
        """The journal of `rows`, which others may hold too."""
        journal = cls(rows, len(rows))
        journal._ticket.clear()
        return journal

    @property
    def rows(self) -> Array:
        """The rows so far."""
        return self._buffer[: self.size]

    def extended(self, rows: Array, kept: Callable[[Array], Array]) -> Journal:
        """The journal with more rows. A copy holds only what `kept` selects."""
        buffer = self._buffer
        size = self.size
        n_more = len(rows)
        try:
            fits = self._ticket.pop() and size + n_more <= len(buffer)
        except IndexError:
            fits = False
        if not fits:
            size = len(old := kept(self.rows))
            buffer = np.empty((2 * size + n_more + _SPARE_ROWS, buffer.shape[1]))
            buffer[:size] = old
        if n_more:
            buffer[size : size + n_more] = rows
        return Journal(buffer, size + n_more)


class PendingFeedback(Value):
    """Draws, as rows: a stamp, the propensity, z and the action.

    The stamp is 0 while a draw is open, and then the number of its feedback's round:
    negative, if that may have been another draw's. Or it is `REUSABLE` throughout.
    """

    n_rounds = 0
    n_missing = 0  # of the actions that were answered last
    _backlog = Backlog()

    def __init__(self, n_axes: int, widths: Array) -> None:
        self._journal = Journal(np.empty((0, 2 + n_axes + len(widths))), 0)
        # For each coordinate: its width, its step, and the divisor of its values.
        self.ticks = np.array([widths, 0 * widths, 0 * widths])
        self._behind = 0  # how many rows follow the one that was answered last
        self._way = _NEAREST

    def _live(self, rows: Array) -> Array:
        forgotten = self._backlog.forgotten
        return live_draws(for_kernels(rows), self.n_rounds, forgotten, self._behind, 0)

    def record(self) -> Record:
        """What is saved. The rows are copied, since feedback stamps them in place."""
        return {
            "draws": self._journal.rows.copy(),
            "n_answered": self.n_rounds,
            "n_after_last_answer": self._behind,
            "steps": self.ticks,
            "rounding": self._way,
            "backlog": self._backlog._asdict(),
        }

    def restored(self, record: Record) -> Self:
        """The pending feedback in `record`. Format 1 has no backlog."""
        n_open = int(np.count_nonzero(record["draws"][:, 0] == 0))
        return self.replace(
            _journal=Journal.of(record["draws"]),
            n_rounds=record["n_answered"],
            _behind=record["n_after_last_answer"],
            ticks=record["steps"],
            _way=record["rounding"],
            _backlog=Backlog(**record.get("backlog", {"n_open": n_open})),
        )

    def noting(self, draws: Array) -> Self:
        """The pending feedback with more open draws."""
        new = self.replace()
        new._journal = self._journal.extended(draws, self._live)
        new._behind += len(draws)
        n_open, most_open, forgotten = self._backlog
        new._backlog = Backlog(n_open + len(draws), most_open, forgotten)
        return new

    def keeping(self, draw: Array) -> Self:
        """The pending feedback with a draw that takes any number of losses."""
        draw = draw.copy()
        draw[:, 0] = REUSABLE
        return self.noting(draw).replace(_backlog=self._backlog)

    def answered(self, actions: Array, propensities: Array, found: Array) -> Self:
        """What is left open after `actions`. `propensities` may be empty.

        From its second column on, `found` receives the propensity and z of each
        action's draw, or NaN if there is no such draw, as for an action that is NaN.
        """
        journal = self._journal.extended(_NO_ROWS, self._live)
        new = self.replace()
        new._journal = journal
        new.ticks = self.ticks.copy()
        new.n_rounds += len(actions)
        arguments = (
            journal.rows,
            actions,
            propensities,
            new.ticks,
            self.n_rounds,
            self._behind,
            self._way,
            self._backlog,
            found,
        )
        matched = entry_point(match, *arguments)(*arguments)
        new.n_missing, new._behind, new._way, new._backlog = matched
        return new

    def latest(self, n_draws: int) -> Array:
        """The propensities of the last draws."""
        return np.abs(self._journal.rows[-n_draws:, 1])


@kernel
def live_draws(
    draws: Array, n_answered: int, forgotten: int, behind: int, n_spare: int
) -> Array:
    """A copy of the draws that can be taken and the last `behind`; then blank rows."""
    kept = np.empty((len(draws) + n_spare, draws.shape[1]))
    start = len(draws)
    n_waiting = 0
    for i in range(len(draws) - 1, -1, -1):
        stamp = draws[i, 0]
        if n_answered < abs(stamp) < np.inf:  # it is another holder's
            stamp = 0.0
        if stamp == 0 or stamp < -forgotten or i >= len(draws) - behind:
            start -= 1
            for j in range(draws.shape[1]):
                kept[start, j] = draws[i, j]
            kept[start, 0] = stamp
            n_waiting += stamp == 0 or stamp == REUSABLE
            if n_waiting == MOST_OPEN:
                break
    return kept[start:]


@inline
def _noise(value: float, width: float) -> float:
    """By how much storing a number may have changed it."""
    is_single = np.float32(value) == value
    return abs(value) * (6e-8 if is_single else 1e-14) + 1e-14 * width


@kernel
def tick(value: float, width: float, known: float) -> float:
    """The coarsest round step that divides `value` and a `known` step, or else 0."""
    power = 10.0 ** np.floor(np.log10(width + 1e-300))
    noise = _noise(value, width)
    for _ in range(10):
        for step in (5 * power, 2.5 * power, 2 * power, power):
            if abs(value / step - np.rint(value / step)) * step > noise:
                continue
            part = known / step
            fits = abs(part - np.rint(part)) <= 1e-9 * part
            if fits and _CLEAR * noise < step <= width / 4:
                return step
        power /= 10
    return 0.0


@kernel
def match(
    draws: Array,
    actions: Array,
    propensities: Array,
    ticks: Array,
    n_seen: int,
    behind: int,
    way: int,
    backlog: Backlog,
    found: Array,
) -> tuple[int, int, int, Backlog]:
    """Stamp the draw of each action, and learn the steps in `ticks` from them.

    Under the right way of rounding, no action takes another's draw. So each way is
    tried on the whole batch, from the one that worked last, before a loose match.
    """
    n, n_dims = actions.shape
    steps = np.zeros(n_dims)  # of this batch: 0 unless all its values are round
    for j in range(n_dims):
        divisor = ticks[2, j]
        for i in range(n):
            unit = tick(actions[i, j], ticks[0, j], divisor)
            if not unit:
                break
            counts = round(actions[i, j] / unit), round(divisor / unit)
            divisor = unit * math.gcd(counts[0], counts[1])
        else:
            ticks[1, j] = steps[j] = tick(divisor, ticks[0, j], 0.0)
            ticks[2, j] = divisor
    places = np.empty(n, np.int64)
    window = np.empty((2, n_dims))
    first = n_missing = n_open = 0
    kept = -float(backlog.forgotten)  # the draws in doubt have stamps below this
    for attempt in range(_LOOSELY if len(propensities) else 0, _LOOSELY + 1):
        now = (way + attempt) % _LOOSELY if attempt < _LOOSELY else attempt
        first = max(len(draws) - behind, 0)
        n_missing = 0
        n_open = backlog.n_open
        for i in range(n):
            # Skip the answered draws, so that it cannot matter when they are dropped.
            while first < len(draws) and draws[first, 0]:
                first += 1
            _frame(window, actions[i], ticks, steps, now)
            propensity = propensities[i] if len(propensities) else np.nan
            below = kept if now == _LOOSELY and n_open else REUSABLE
            at = _find(draws, first, window, propensity, now, below)
            places[i], n_missing = at, n_missing + (at < 0)
            for j in range(1, found.shape[1]):
                found[i, j] = draws[at, j] if at >= 0 else np.nan
            if at < 0 and now != _LOOSELY:
                for k in range(i):
                    if draws[places[k], 0] != REUSABLE:
                        draws[places[k], 0] = 0
                break
            if at >= 0 and draws[at, 0] != REUSABLE:
                n_open = max(n_open - 1, 0)
            if at >= 0 and draws[at, 0] == 0:
                draws[at, 0], first = n_seen + i + 1, at + 1
                if n_open and not _is_as_drawn(actions[i], draws[at], ticks):
                    _frame(window, actions[i], ticks, steps, _LOOSELY)
                    if (
                        n_open > _MOST_SEARCHED
                        or _find(draws, first, window, propensity, _NEAREST, kept) >= 0
                    ):
                        draws[at, 0] *= -1
        if not n_missing:
            way = way if now == _LOOSELY else now
            break
    most_open = max(backlog.most_open, backlog.n_open) if n_open else 0
    n_kept = min(_TURNOVERS * most_open, MOST_OPEN)
    forgotten = max(backlog.forgotten, n_seen + n - n_kept)
    return n_missing, len(draws) - first, way, Backlog(n_open, most_open, forgotten)


@inline
def _is_as_drawn(action: Array, draw: Array, ticks: Array) -> bool:
    """Whether nothing but storage has changed an action."""
    for j in range(len(action)):
        if abs(action[j] - draw[j - len(action)]) > _noise(action[j], ticks[0, j]):
            return False
    return True


@inline
def _frame(window: Array, action: Array, ticks: Array, steps: Array, way: int) -> None:
    """Set `window` to the corners of the box in which an action's draw lies."""
    for j in range(len(action)):
        width = ticks[0, j]
        noise = _noise(action[j], width)
        below = steps[j] * (0.5 if way == _NEAREST else 1.0 * (way == _UP))
        above = steps[j] - below
        if way == _LOOSELY:
            own = min(tick(action[j], width, 0.0), _COARSER * width)
            unseen = max(_CLEAR * noise, _FINEST * width)
            # At two steps lies the draw of an action that took this one's long ago.
            below = above = max(2 * ticks[1, j], own, unseen)
        window[0, j], window[1, j] = (
            action[j] - below - noise,
            action[j] + above + noise,
        )


@inline
def _find(
    draws: Array, first: int, window: Array, propensity: float, way: int, below: float
) -> int:
    """A draw in the window: row `first`, or the latest; if loose, the nearest.

    It is open or reusable, or else has a stamp under `below`.
    """
    n, best, least = window.shape[1], -1, np.inf
    for k in range(int(first >= len(draws)), len(draws) + 1):
        r = len(draws) - k if k else first
        off = 0.0
        stamp = draws[r, 0]
        fits = stamp == 0 or stamp == REUSABLE or stamp < below
        fits &= not abs(abs(draws[r, 1]) - propensity) > 1e-6 * propensity
        for j in range(n):
            if not fits:
                break
            fits &= window[0, j] <= draws[r, j - n] <= window[1, j]
            off += abs(2 * draws[r, j - n] - window[0, j] - window[1, j])
        if fits and (way != _LOOSELY or (not k and off < 1e-5 * abs(window[0, 0]))):
            return r
        if fits and off < least:
            best, least = r, off
    return best
