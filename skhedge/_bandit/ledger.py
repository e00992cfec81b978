"""Remember draws until their feedback comes, and find them again if rounded."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from skhedge._numerics.arrays import Array, Value
from skhedge._numerics.jit import inline, kernel

MOST_OPEN = 2**20  # draws that wait for their feedback
_RECENT = 256  # rounds for which a draw is kept after its feedback


class Journal(Value):
    """Rows that are added in place, by the one holder of the buffer's ticket.

    Any other holder first takes a copy, so that none ever sees a change.
    """

    def __init__(self, rows: Array, size: int) -> None:
        self._buffer, self.size, self._ticket = rows, size, [True]

    @property
    def rows(self) -> Array:
        """The rows so far."""
        return self._buffer[: self.size]

    def extended(self, rows: Array, kept: Callable[[Array], Array]) -> "Journal":
        """The journal with more rows. A copy holds only what `kept` selects."""
        buffer, size = self._buffer, self.size
        try:
            fits = self._ticket.pop() and size + len(rows) <= len(buffer)
        except IndexError:
            fits = False
        if not fits:
            size = len(old := kept(self.rows))
            buffer = np.empty((2 * size + len(rows) + 64, rows.shape[1]))
            buffer[:size] = old
        buffer[size : size + len(rows)] = rows
        return Journal(buffer, size + len(rows))

    def __getstate__(self) -> dict[str, Any]:
        return {"_buffer": self.rows, "size": self.size, "_ticket": []}


class Ledger(Value):
    """Draws, as rows: a stamp, the height, z and the action.

    The stamp is 0 while a draw is open. Then it is the number of the round of its
    feedback, negated if the action came back rounded.
    """

    n_rounds = 0

    def __init__(self, n_axes: int, widths: Array) -> None:
        self._journal = Journal(np.empty((0, 2 + n_axes + len(widths))), 0)
        self._ticks = np.array([widths, np.full(len(widths), np.inf)])
        self._behind = 0  # how many rows follow the one that was answered last

    def _live(self, rows: Array) -> Array:
        stamps, old = np.abs(rows[:, 0]), self.n_rounds - _RECENT
        kept = (stamps == 0) | (stamps > old)
        kept[len(rows) - min(self._behind, MOST_OPEN) :] = True
        rows = rows[kept][-MOST_OPEN:]
        rows[np.abs(rows[:, 0]) > self.n_rounds, 0] = 0  # another holder's stamps
        return rows

    def noting(self, draws: Array) -> Self:
        """The ledger with more open draws."""
        journal = self._journal.extended(draws, self._live)
        return self._with(_journal=journal, _behind=self._behind + len(draws))

    def answered(self, actions: Array, heights: Array) -> tuple[Self, Array, int]:
        """The ledger without the draws of `actions`; their heights and z; the misses.

        A row is NaN if there is no such draw. `heights` may be empty.
        """
        journal = self._journal.extended(self._journal._buffer[:0], self._live)
        ticks, n = self._ticks.copy(), self.n_rounds
        found, n_missing, behind = _match(
            journal.rows, actions, heights, ticks, n, self._behind
        )
        new = self._with(
            _journal=journal, _ticks=ticks, _behind=behind, n_rounds=n + len(actions)
        )
        return new, found, n_missing

    def latest(self, n_draws: int) -> Array:
        """The heights of the last draws."""
        return self._journal.rows[-n_draws:, 1]


@kernel
def tick(value: float, width: float) -> float:
    """The coarsest step that `value` may have been rounded to."""
    power = 10.0 ** np.floor(np.log10(width + 1e-300))
    for _ in range(10):
        for step in (5 * power, 2.5 * power, 2 * power, power):
            steps = value / step
            if 4 * step <= width and abs(steps - np.rint(steps)) * step <= 1e-13 * abs(
                value
            ) + 1.2e-7 * abs(value) * (np.float32(value) == value and steps < 1e5):
                return step
        power /= 10
    return 1.2e-7 * abs(value) if np.float32(value) == value else 1e-14 * abs(value)


@inline
def _is_near(draws: Array, r: int, action: Array, reach: Array, height: float) -> bool:
    n = len(action)
    for j in range(n):
        if abs(draws[r, j - n] - action[j]) > reach[j]:
            return False
    return not abs(draws[r, 1] - height) > 1e-6 * height


@kernel
def _match(
    draws: Array, actions: Array, heights: Array, ticks: Array, n_seen: int, behind: int
) -> tuple[Array, int, int]:
    """Stamp the draw of each action. `ticks` has the widths and the finest steps seen.

    The draw after the last one answered is tried first, and then the latest. They are
    sought at the action, within half the finest step, within its own step, and last
    among rounded ones, since another action may have taken this one's draw.
    """
    n, n_dims = actions.shape
    found = np.full((n, draws.shape[1] - 1 - n_dims), np.nan)
    reach, n_missing = np.zeros(n_dims), n
    for i in range(n):
        action, height = actions[i], heights[i] if len(heights) else np.nan
        at, first = -1, max(len(draws) - behind, 0)
        for attempt in range(4):
            for j in range(n_dims):
                own = tick(action[j], ticks[0, j]) if attempt else 0.0
                ticks[1, j] = min(ticks[1, j], own) if own else ticks[1, j]
                reach[j] = 1.001 * (min(own, ticks[1, j]) / 2 if attempt == 1 else own)
            is_open = False
            for k in range(len(draws) + 1):
                r = len(draws) - k if k else first
                if r < len(draws):
                    stamp = draws[r, 0]
                    is_open |= stamp == 0
                    recent = stamp < min(_RECENT - n_seen - i, 0)
                    if (recent if attempt == 3 else stamp == 0) and _is_near(
                        draws, r, action, reach, height
                    ):
                        at = r
                        break
            if at >= 0 or not is_open:
                break
        if at >= 0:
            n_missing -= 1
            if attempt < 3:
                draws[at, 0] = (n_seen + i + 1) * (-1 if attempt else 1)
                behind = len(draws) - 1 - at
            for j in range(found.shape[1]):
                found[i, j] = draws[at, 1 + j]
    return found, n_missing, behind
