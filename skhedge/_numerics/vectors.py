"""Work on short vectors. Array expressions would allocate, and compile slowly."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, kernel, larger, vector_inline, vector_kernel


@vector_inline
def dot(x: Array, y: Array) -> float:
    """x·y, over the length of x."""
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@vector_inline
def assign(out: Array, a: float, x: Array) -> None:
    """Set `out` to a x."""
    for i in range(len(out)):
        out[i] = a * x[i]


@vector_inline
def add(out: Array, a: float, x: Array) -> None:
    """Add a x to `out`."""
    for i in range(len(out)):
        out[i] += a * x[i]


@vector_inline
def half_range(x: Array) -> float:
    """The largest entry in size, once the entries are centred."""
    high = minus_low = -np.inf
    for i in range(len(x)):
        high = larger(high, x[i])
        minus_low = larger(minus_low, -x[i])
    return (high + minus_low) / 2


@vector_inline
def along(normals: Array, x: Array) -> float:
    """Take from x its part along the orthonormal rows `normals`; give its length."""
    whole = squares = dot(x, x)
    for i in range(len(normals)):
        add(x, -dot(x, normals[i]), normals[i])
        squares = dot(x, x)
    if squares <= 1e-29 * whole < np.inf:  # rounding must not set a scale
        assign(x, 0.0, x)
        return 0.0
    return np.sqrt(squares)


@kernel
def running_sums(rows: Array, discount: float) -> Array:
    """Replace each row by the discounted sum of the rows up to it."""
    for t in range(1, len(rows)):
        for i in range(rows.shape[1]):
            rows[t, i] += discount * rows[t - 1, i]
    return rows


@vector_kernel
def allot(x: Array, limits: Array, geometric: bool) -> None:
    """Replace x by x + c, or by c exp(x), clipped to limits so that it sums to 1.

    `limits` holds the lower limits and then the upper. Entries are fixed at the
    side that is passed by more, until none passes (Bitran and Hax, 1981).
    """
    n = len(x)
    budget = 1.0
    scores = np.empty(n)  # -inf once an entry is fixed
    for i in range(n):
        scores[i] = larger(x[i], -1e300)
    for _ in range(n):
        top, total, spent, count, under, over = -np.inf, 0.0, 0.0, 0, 0, 0
        for i in range(n):
            top = larger(top, scores[i])
        if top == -np.inf:
            return
        for i in range(n):
            free, share = scores[i] > -np.inf, scores[i] - top
            share = exp(larger(share, -700.0)) if geometric else share
            x[i] = share if free else x[i]
            total += share if free else 0.0
            count += free
        factor = budget / total if geometric else 1.0
        shift = 0.0 if geometric else (budget - total) / count
        for i in range(n):
            free, wish = scores[i] > -np.inf, factor * x[i] + shift
            granted = -larger(-larger(wish, limits[i]), -limits[n + i])
            x[i] = granted if free else x[i]
            spent += granted if free else 0.0
            under += free & (wish < granted)
            over += free & (wish > granted)
        if not under + over:
            return
        fixes_upper = spent < budget if under and over else over > 0
        side = n if fixes_upper else 0
        for i in range(n):
            if scores[i] > -np.inf and x[i] == limits[side + i]:
                scores[i], budget = -np.inf, budget - x[i]


@vector_inline
def first_reaching(sums: Array, value: float) -> int:
    """The first of rising `sums` that is at least `value`, or else the last."""
    at = 0
    span = len(sums)
    while span > 1:
        half = span // 2
        at += half * (sums[at + half - 1] < value)  # a branch would be mispredicted
        span -= half
    return at


@kernel
def stable_order(values: Array) -> Array:
    """As a stable argsort. This is Shell's sort, which compiles far faster."""
    order = np.arange(len(values))
    gap = len(values)
    while gap > 1:
        gap = gap // 3 if gap > 15 else 1
        for last in range(gap, len(values)):
            at, i = last, order[last]
            while at >= gap:
                j = order[at - gap]
                if values[j] < values[i] or (values[j] == values[i] and j < i):
                    break
                order[at], at = j, at - gap
            order[at] = i
    return order


@kernel
def is_moderate(x: Array) -> bool:
    """Whether no entry is NaN, or so large that sums of its powers might overflow."""
    count = 0
    for i in range(len(x)):
        count += abs(x[i]) < 1e100
    return count == len(x)
