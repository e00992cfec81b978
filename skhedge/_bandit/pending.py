"""Remember draws until their feedback comes, and find them again if rounded."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from skhedge._numerics.arrays import Array, Value, for_kernels
from skhedge._numerics.jit import entry_point, inline, kernel
from skhedge._saving import Record

MOST_OPEN = 2**20  # draws that wait for their feedback
_NO_ROWS = np.empty((0, 0))
_SPARE_ROWS = 256  # so that a stream with prompt feedback seldom needs a copy
_NEAREST, _DOWN, _UP, _LOOSELY = range(4)  # how actions are taken to be rounded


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
        buffer, size, n_more = self._buffer, self.size, len(rows)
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

    The stamp is 0 while a draw is open, and then the number of its feedback's round.
    """

    n_rounds = 0
    n_missing = 0  # of the actions that were answered last

    def __init__(self, n_axes: int, widths: Array) -> None:
        self._journal = Journal(np.empty((0, 2 + n_axes + len(widths))), 0)
        # For each coordinate: its width, its step, and the divisor of its values.
        self.ticks = np.array([widths, 0 * widths, 0 * widths])
        self._behind = 0  # how many rows follow the one that was answered last
        self._way = _NEAREST

    def _live(self, rows: Array) -> Array:
        return live_draws(for_kernels(rows), self.n_rounds, self._behind, 0)

    def record(self) -> Record:
        """What is saved. The rows are copied, since feedback stamps them in place."""
        return {
            "draws": self._journal.rows.copy(),
            "n_answered": self.n_rounds,
            "n_after_last_answer": self._behind,
            "steps": self.ticks,
            "rounding": self._way,
        }

    def restored(self, record: Record) -> Self:
        """The pending feedback in `record`."""
        return self.replace(
            _journal=Journal.of(record["draws"]),
            n_rounds=record["n_answered"],
            _behind=record["n_after_last_answer"],
            ticks=record["steps"],
            _way=record["rounding"],
        )

    def noting(self, draws: Array) -> Self:
        """The pending feedback with more open draws."""
        new = self.replace()
        new._journal = self._journal.extended(draws, self._live)
        new._behind += len(draws)
        return new

    def answered(self, actions: Array, propensities: Array, found: Array) -> Self:
        """What is left open after `actions`. `propensities` may be empty.

        From its second column on, `found` receives the propensity and z of each
        action's draw, or NaN if there is no such draw, as for an action that is NaN.
        """
        journal, new = self._journal.extended(_NO_ROWS, self._live), self.replace()
        new._journal, new.ticks = journal, self.ticks.copy()
        new.n_rounds += len(actions)
        arguments = (
            journal.rows,
            actions,
            propensities,
            new.ticks,
            self.n_rounds,
            self._behind,
            self._way,
            found,
        )
        new.n_missing, new._behind, new._way = entry_point(match, *arguments)(
            *arguments
        )
        return new

    def latest(self, n_draws: int) -> Array:
        """The propensities of the last draws."""
        return self._journal.rows[-n_draws:, 1]


@kernel
def live_draws(draws: Array, n_answered: int, behind: int, n_spare: int) -> Array:
    """A copy of the open draws and the last `behind`, and then `n_spare` blank rows."""
    kept, n = np.empty((len(draws) + n_spare, draws.shape[1])), 0
    for i in range(len(draws)):
        is_open = not 0 < draws[i, 0] <= n_answered  # later stamps are another holder's
        if is_open or i >= len(draws) - behind:
            for j in range(draws.shape[1]):
                kept[n, j] = draws[i, j]
            kept[n, 0] *= not is_open
            n += 1
    return kept[max(n - MOST_OPEN, 0) : n + n_spare]


@inline
def _noise(value: float, width: float) -> float:
    """By how much storing a number may have changed it."""
    is_single = np.float32(value) == value
    return abs(value) * (6e-8 if is_single else 1e-14) + 1e-14 * width


@kernel
def tick(value: float, width: float, known: float) -> float:
    """The coarsest round step that divides `value` and a `known` step, or else 0."""
    power, noise = 10.0 ** np.floor(np.log10(width + 1e-300)), _noise(value, width)
    for _ in range(10):
        for step in (5 * power, 2.5 * power, 2 * power, power):
            if abs(value / step - np.rint(value / step)) * step > noise:
                continue
            part = known / step
            fits = abs(part - np.rint(part)) <= 1e-9 * part
            if fits and 300 * noise < step <= width / 4:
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
    found: Array,
) -> tuple[int, int, int]:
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
    places, window = np.empty(n, np.int64), np.empty((2, n_dims))
    first = n_missing = 0
    for attempt in range(_LOOSELY if len(propensities) else 0, _LOOSELY + 1):
        now = (way + attempt) % _LOOSELY if attempt < _LOOSELY else attempt
        first, n_missing = max(len(draws) - behind, 0), 0
        for i in range(n):
            # Skip the answered draws, so that it cannot matter when they are dropped.
            while first < len(draws) and draws[first, 0]:
                first += 1
            _frame(window, actions[i], ticks, steps, now)
            at = _find(
                draws,
                first,
                window,
                propensities[i] if len(propensities) else np.nan,
                now,
            )
            places[i], n_missing = at, n_missing + (at < 0)
            for j in range(1, found.shape[1]):
                found[i, j] = draws[at, j] if at >= 0 else np.nan
            if at >= 0:
                draws[at, 0], first = n_seen + i + 1, at + 1
            elif now != _LOOSELY:
                for k in range(i):
                    draws[places[k], 0] = 0
                break
        if not n_missing:
            way = way if now == _LOOSELY else now
            break
    return n_missing, len(draws) - first, way


@inline
def _frame(window: Array, action: Array, ticks: Array, steps: Array, way: int) -> None:
    """Set `window` to the corners of the box in which an action's draw lies."""
    for j in range(len(action)):
        noise = _noise(action[j], ticks[0, j])
        below = steps[j] * (0.5 if way == _NEAREST else 1.0 * (way == _UP))
        above = steps[j] - below
        if way == _LOOSELY:  # as for a number of digits, or a draw that was taken
            digit = 10.0 ** np.floor(
                np.log10(tick(action[j], ticks[0, j], 0.0) + 1e-300)
            )
            below = above = max(2 * ticks[1, j], 2 * noise, digit / 2)
        window[0, j], window[1, j] = (
            action[j] - below - noise,
            action[j] + above + noise,
        )


@inline
def _find(draws: Array, first: int, window: Array, propensity: float, way: int) -> int:
    """An open draw in the window: row `first`, or the latest; if loose, the nearest."""
    n, best, least = window.shape[1], -1, np.inf
    for k in range(int(first >= len(draws)), len(draws) + 1):
        r, off = len(draws) - k if k else first, 0.0
        fits = (
            draws[r, 0] == 0 and not abs(draws[r, 1] - propensity) > 1e-6 * propensity
        )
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
