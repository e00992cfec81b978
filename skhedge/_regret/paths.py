"""Comparators that move: a given path, or the best one with a few switches.

Losses here are without their offsets, and `losses` are a stream's runs of rounds.
"""

from functools import cache
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_count, finite_array
from skhedge._numerics.jit import kernel
from skhedge._numerics.limits import within_limit
from skhedge._regret.search import minimize
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_N_COVER = 1024  # about as many points as Hedge's own nodes
# The best actions of short windows join them, as a cover is coarse in many dimensions.
_WINDOWS_PER_PIECE, _MOST_WINDOWS = 2, 32
# So do those of all windows between some evenly spaced rounds. There are fewer of these
# where each search goes through many stored rounds.
_N_CUTS, _N_COSTLY_CUTS, _SHORT_STREAM = 16, 4, 64
_N_HORIZONS = 4  # the path is refined for the whole stream, its first half, and so on
_MOST_PASSES = 8  # the switches mostly settle in two or three
_BLOCK = 2**17  # values computed at a time, so that they stay in the cache


def comparator_losses(
    space: ContinuumSpace,
    losses: list[Loss],
    path: ArrayLike | None,
    n_switches: int | None,
) -> Array:
    """What each round adds to the loss of `path`, or else of the best path so far."""
    n_rounds = sum(loss.n_rounds for loss in losses)
    if n_switches is None:
        actions = _checked_path(path, n_rounds, space.n_dims)
        parts = np.split(actions, np.cumsum([loss.n_rounds for loss in losses])[:-1])
        return np.concatenate([f.values_played(s) for f, s in zip(losses, parts)])
    n_pieces = min(n_switches + 1, n_rounds)
    within_limit(n_pieces * n_rounds, "rounds times pieces of a path")
    return np.diff(_least_losses(space, losses, n_rounds, n_pieces), prepend=0)


def check_comparator(against: ArrayLike | None, n_switches: int | None) -> None:
    """Refuse a bad `n_switches`, or one that comes with `against`."""
    if n_switches is not None:
        check_count(n_switches, "n_switches", least=0)
        if against is not None:
            raise ValueError("Give either against or n_switches, not both.")


def is_moving(against: ArrayLike | None, n_switches: int | None, n_dims: int) -> bool:
    """Whether these parameters ask for a comparator that moves."""
    is_path = against is not None and np.size(against) != n_dims
    return is_path or n_switches is not None


def _checked_path(path: ArrayLike | None, n_rounds: int, n_dims: int) -> Array:
    actions = finite_array(path, "against")
    is_column = n_dims == 1 and actions.shape == (n_rounds,)
    if not (actions.shape == (n_rounds, n_dims) or is_column):
        raise ValueError(
            f"against must have shape ({n_dims},) for a fixed action, or ({n_rounds}, "
            f"{n_dims}) for an action a round, got {actions.shape}."
        )
    return actions.reshape(n_rounds, n_dims)


def _least_losses(
    space: ContinuumSpace, losses: list[Loss], n_rounds: int, n_pieces: int
) -> Array:
    """After each round, the least loss of a path of at most `n_pieces` actions.

    Dynamic programming finds the best switches among candidate actions. The best action
    of each piece then becomes a candidate too, until the pieces no longer change.
    """

    @cache
    def best_action(start: int, stop: int) -> Array:
        total = CumulativeLoss.on(space)
        for loss in _between(losses, start, stop):
            total = total.add(loss, np.zeros(loss.n_rounds))
        return minimize(space, total.settled(), prove=False).point

    n_windows = min(_WINDOWS_PER_PIECE * n_pieces, _MOST_WINDOWS)
    is_cheap = n_rounds <= _SHORT_STREAM or all(loss.is_quadratic for loss in losses)
    cuts = _evenly(n_rounds, _N_CUTS if is_cheap else _N_COSTLY_CUTS)
    pieces = {*pairwise(_evenly(n_rounds, n_windows)), *combinations(cuts, 2)}
    horizons = {max(n_rounds >> k, 1) for k in range(_N_HORIZONS)}
    cover = [space.cover(_N_COVER)] if space.is_bounded else []
    for _ in range(_MOST_PASSES):
        points = np.vstack([*cover, *(best_action(*ends) for ends in sorted(pieces))])
        least, starts = _best_paths(losses, points, n_rounds, n_pieces)
        found = {ends for stop in horizons for ends in _pieces_of(starts, stop)}
        if found <= pieces:
            break
        pieces |= found
    return least


def _evenly(n_rounds: int, n_parts: int) -> list[int]:
    """The ends of so many parts of the stream, or of each round if there are fewer."""
    return sorted({n_rounds * k // n_parts for k in range(n_parts + 1)})


def _between(losses: list[Loss], start: int, stop: int) -> list[Loss]:
    runs = []
    for loss in losses:
        if start < loss.n_rounds and stop > 0:
            runs.append(loss.take(slice(max(start, 0), stop)))
        start, stop = start - loss.n_rounds, stop - loss.n_rounds
    return runs


def _best_paths(
    losses: list[Loss], points: Array, n_rounds: int, n_pieces: int
) -> tuple[Array, Array]:
    """The least loss after each round, and where the last pieces start.

    ``starts[t, j]`` is for the best path through round t with at most j switches.
    """
    costs = np.zeros((n_pieces, len(points)))
    began = np.zeros((n_pieces, len(points)), np.int32)
    least = np.empty(n_rounds)
    starts = np.empty((n_rounds, n_pieces), np.int32)
    t = 0
    size = 1 + _BLOCK // len(points)
    bests = np.zeros(n_pieces)
    for loss in losses:
        for first in range(0, loss.n_rounds, size):
            values = loss.take(slice(first, first + size)).values_at(points)
            _viterbi(
                np.ascontiguousarray(values), t, costs, began, bests, least, starts
            )
            t += len(values)
    return least, starts


@kernel
def _viterbi(
    values: Array,
    n_seen: int,
    costs: Array,
    began: Array,
    bests: Array,
    least: Array,
    starts: Array,
) -> None:
    """Go on through the rounds in `values`, in place.

    ``costs[j, i]`` is the least loss of a path that has at most j switches and ends at
    point i, where it has been since round ``began[j, i]``. `bests` are their minima.
    """
    for row in range(len(values)):
        t = n_seen + row
        for j in range(len(costs) - 1, -1, -1):  # so that bests[j - 1] is still the old
            switched, best = bests[j - 1] if j else np.inf, 0
            for i in range(costs.shape[1]):
                if switched < costs[j, i]:
                    costs[j, i], began[j, i] = switched, t
                costs[j, i] += values[row, i]
                if costs[j, i] < costs[j, best]:
                    best = i
            bests[j], starts[t, j] = costs[j, best], began[j, best]
        least[t] = bests[-1]


def _pieces_of(starts: Array, stop: int) -> list[tuple[int, int]]:
    """The first round and the end of each piece of the best path through `stop`."""
    pieces = []
    for j in range(starts.shape[1] - 1, -1, -1):
        if stop:
            pieces.append((int(starts[stop - 1, j]), stop))
            stop = pieces[-1][0]
    return pieces
