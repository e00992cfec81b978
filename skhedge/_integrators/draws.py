"""Draws among weighted points, and draws that are conditioned by rejection."""

from collections.abc import Callable

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel, stream, uniform
from skhedge._numerics.vectors import first_reaching
from skhedge._strategy import Within

_FIRST_TRIALS = 32  # they cost little more than one
_GROWTH = 8  # of a batch of trials
_MOST_TRIALS = 2**17  # at a time
_LEAST_EXPECTED = 4  # hits, before their lack shows that a share is too small
_ATTEMPTS = 2**41  # numbers of calls that neither a user nor a sticky decision reaches


@kernel
def pick(weights: Array, n_draws: int, seed: int, n_seen: int, call: int) -> Array:
    """For the weights of each round after `n_seen`, the indices of `n_draws` draws."""
    chosen = np.empty((len(weights), n_draws), np.int64)
    sums = np.empty(weights.shape[1])
    for t in range(len(weights)):
        total = 0.0
        state = stream(seed, n_seen + t, call)
        for k in range(len(sums)):
            sums[k] = total = total + weights[t, k]
        for i in range(n_draws):
            u, state = uniform(state)
            chosen[t, i] = first_reaching(sums, (1 - u) * total)
    return chosen


def pick_by_logs(
    log_weights: Array, n_draws: int, seed: int, n_seen: int, call: int
) -> Array:
    """The indices of draws in one round, from weights that may be far too small."""
    weights = np.exp(log_weights - log_weights.max())
    return pick(weights[None], n_draws, seed, n_seen, call)[0]


def by_rejection(
    draw: Callable[[int, int], Array],
    within: Within,
    n_draws: int,
    call: int,
    least_share: float,
) -> Array | None:
    """Those of ``draw(count, call)`` that lie in the subset; None if too few do."""
    found: list[Array] = []
    n_tried = 0
    n_found = 0
    size = min(max(n_draws, _FIRST_TRIALS), _MOST_TRIALS)
    while n_found < n_draws:
        expected = least_share * n_tried
        if expected >= _LEAST_EXPECTED and n_found < expected:
            return None
        trials = draw(size, call + len(found) * _ATTEMPTS)
        found.append(trials[within.contains(trials)])
        n_tried = n_tried + size
        n_found = n_found + len(found[-1])
        size = min(_GROWTH * size, _MOST_TRIALS)
    return np.concatenate(found)[:n_draws]
