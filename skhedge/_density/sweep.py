"""Hedge on weighted nodes: the inner loop of every method but the exact one."""

import numpy as np

from skhedge._density.pace import GAP, rate, rescale
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, larger, vector_kernel

FRESH = 0  # the nodes still resolve the density
STALE = 1  # they may not
SHAKEN = 2  # and the last round's mixability gap lay beyond them too


@vector_kernel
def weigh(
    log_base: Array, totals: Array, eta: float, weights: Array
) -> tuple[float, float]:
    """Set `weights` ∝ exp(log_base - η totals); give log mass and effective size."""
    eta = max(eta, 1e-300) if eta < np.inf else 1e-300  # infinity still rules out
    top = -np.inf
    for i in range(len(totals)):
        weights[i] = exponent = log_base[i] - eta * totals[i]
        top = larger(top, exponent)
    if top == -np.inf:
        return top, 0.0
    mass = squares = 0.0
    for i in range(len(totals)):
        weights[i] = weight = exp(larger(weights[i] - top, -700.0))
        mass += weight
        squares += weight * weight if weight > 1e-100 else 0.0
    inverse = 1 / mass
    for i in range(len(totals)):
        weights[i] *= inverse
    return top + np.log(mass), mass * mass / squares


@vector_kernel
def sweep(
    values: Array,
    log_base: Array,
    ceiling: Array,
    least_size: float,
    totals: Array,
    weights: Array,
    numerators: Array,
    rule: int,
    scale: float,
    discount: float,
    record: Array,
) -> tuple[int, int, float]:
    """Play the rounds in `values` until a weight passes its ceiling or too few count.

    weights[0] holds the first round's weights, and weights[t + 1] receives those
    after round t. `totals` is updated in place. `record` receives each round's
    expected loss, rate and range (inf if it rules out a node). Returns the number
    of rounds played, the state of the nodes, and the scale after them. A round that
    shakes the nodes is only ever played first, and alone.
    """
    for t in range(len(values)):
        row, now = values[t], weights[t]
        mass = loss = 0.0
        deepest = high = -np.inf
        for i in range(len(row)):  # a round is charged where its loss is finite
            finite = row[i] < 1e308
            value = row[i] if finite else 0.0
            mass += now[i] if finite else 0.0
            loss += now[i] * value
            deepest = larger(deepest, -row[i])
            high = larger(high, row[i] if finite else -np.inf)
        low = -deepest
        loss = loss / mass if mass > 0 else (low if low < np.inf else 0.0)
        eta = rate(numerators[t], scale)
        # A loss that is constant up to rounding must not set the scale.
        flat = low == np.inf or high - low <= 4e-15 * max(abs(low), abs(high))
        spread, gap, state = 0.0 if flat else high - low, 0.0, FRESH
        record[0, t], record[1, t], record[2, t] = loss, eta, spread
        if rule == GAP and not flat:
            first = second = 0.0
            if eta < np.inf:
                for i in range(len(row)):
                    tilt = exp(larger(eta * (low - row[i]), -700.0))
                    first += now[i] * tilt
                    second += now[i] * tilt * tilt if tilt > 1e-100 else 0.0
            gap = max(loss - low, 0.0)
            if first > 1e-80:
                gap = max(gap + np.log(first / mass) / eta, 0.0)
            if first <= 1e-80 or second * mass > 20 * first * first:
                if t > 0:
                    return t, FRESH, scale
                state = SHAKEN
        scale = rescale(rule, scale, discount, gap, spread)
        ruled_out = 0
        for i in range(len(row)):
            ruled_out += (row[i] > 1e308) & (totals[i] < 1e308)
            step = 0.0 if flat & (row[i] < 1e308) else row[i] - loss
            totals[i] = discount * totals[i] + step
        if ruled_out:
            record[2, t] = np.inf
        now = weights[t + 1]
        size = weigh(log_base, totals, rate(numerators[t + 1], scale), now)[1]
        over = 0
        for i in range(len(row)):
            over += now[i] > ceiling[i]
        if over or ruled_out or size < least_size or state == SHAKEN:
            return t + 1, max(state, STALE), scale
    return len(values), FRESH, scale
