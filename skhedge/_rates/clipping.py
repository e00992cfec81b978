"""Keep one huge round from setting an adaptive rate for ever.

A round that is far larger than all before it counts only as much as the largest of
those (Cutkosky, 2019). Its true size is remembered, so the next such round counts in
full. What is cut off adds up to at most 1.5 times the largest size, and so costs
regret only an additive term. The first round has none before it: the second judges it.
"""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel

# How many times the largest earlier size makes an outlier: noise seldom sets such a
# record, so ordinary streams are left as they are. In the first rounds records are set
# by wider margins. The excess keeps rounding from deciding a ratio of whole numbers.
_OUTLIER, _EARLY_OUTLIER, _N_EARLY = 3 + 1e-6, 10 + 1e-6, 100

LARGEST, COUNT = range(2)  # a history: the largest size so far, and how many were not 0


def new_history(clips: bool = True) -> Array:
    """The history before any round. One that never clips has seen infinity."""
    return np.zeros(2) if clips else np.array([np.inf, 2.0])


@inline
def admit(history: Array, size: float) -> tuple[float, float]:
    """Note a round; give the share of it that counts, and that of all before it."""
    largest, share, past_share = history[LARGEST], 1.0, 1.0
    if size > 0:
        factor = _EARLY_OUTLIER if history[COUNT] < _N_EARLY else _OUTLIER
        if history[COUNT] >= 1 and size > factor * largest:
            share = largest / size
        if history[COUNT] == 1 and largest > factor * size:
            past_share = size / largest
        history[LARGEST] = max(largest, size)
        history[COUNT] += 1
    return share, past_share


@kernel
def counted_sizes(sizes: Array) -> tuple[Array, int]:
    """How large each round counts, and from which round on none is judged again."""
    history = np.zeros(2)
    counted = np.empty(len(sizes))
    settled = 0
    for t in range(len(sizes)):
        share, past_share = admit(history, sizes[t])
        counted[t] = share * sizes[t]
        if past_share < 1:
            settled = t + 1
    return counted, settled
