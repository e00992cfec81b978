"""Hedge on weighted nodes: the inner loop of every method but the exact one."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, larger, vector_kernel
from skhedge._rates.kernels import GAP, rate, rescale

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
def charge(values: Array, weights: Array) -> tuple[float, float, float, float]:
    """A round's expected loss, the weight behind it, its least value and its range.

    A round is charged where its loss is finite.
    """
    mass = loss = 0.0
    deepest = high = -np.inf
    for i in range(len(values)):
        finite = values[i] < 1e308
        value = values[i] if finite else 0.0
        mass += weights[i] if finite else 0.0
        loss += weights[i] * value
        deepest = larger(deepest, -values[i])
        high = larger(high, values[i] if finite else -np.inf)
    low = -deepest
    loss = loss / mass if mass > 0 else (low if low < np.inf else 0.0)
    # A loss that is constant up to rounding must not set the scale.
    flat = low == np.inf or high - low <= 4e-15 * max(abs(low), abs(high))
    return loss, mass, low, 0.0 if flat else high - low


@vector_kernel
def tilt(values: Array, weights: Array, eta: float, low: float) -> tuple[float, float]:
    """The weighted sums of exp(-η (ℓ - low)) and of its square."""
    first = second = 0.0
    for i in range(len(values) * (eta < np.inf)):
        factor = exp(larger(eta * (low - values[i]), -700.0))
        first += weights[i] * factor
        second += weights[i] * factor * factor if factor > 1e-100 else 0.0
    return first, second


@vector_kernel
def accumulate(
    totals: Array, discount: float, values: Array, loss: float, spread: float
) -> tuple[int, float]:
    """Add a round less its `loss`; give how many it rules out, and the least total."""
    ruled_out, deepest, flat = 0, -np.inf, spread == 0
    for i in range(len(values)):
        ruled_out += (values[i] > 1e308) & (totals[i] < 1e308)
        step = 0.0 if flat & (values[i] < 1e308) else values[i] - loss
        totals[i] = total = discount * totals[i] + step
        deepest = larger(deepest, -total)
    return ruled_out, -deepest


@vector_kernel
def passes(weights: Array, ceiling: Array) -> bool:
    """Whether a weight is above its ceiling."""
    over = 0
    for i in range(len(weights)):
        over += weights[i] > ceiling[i]
    return over > 0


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
    expected loss, rate and range (inf if it rules out a node), and the next one's
    log mass. Returns the number of rounds played, the state of the nodes, and the
    scale after them. A round that shakes the nodes is only played first, and alone.
    """
    for t in range(len(values)):
        loss, mass, low, spread = charge(values[t], weights[t])
        eta, gap, state = rate(numerators[t], scale), 0.0, FRESH
        if rule == GAP and spread:
            first, second = tilt(values[t], weights[t], eta, low)
            gap = max(loss - low, 0.0)
            if first > 1e-80:
                gap = max(gap + np.log(first / mass) / eta, 0.0)
            if first <= 1e-80 or second * mass > 20 * first * first:
                if t > 0:
                    return t, FRESH, scale
                state = SHAKEN
        scale = rescale(rule, scale, discount, gap, spread)
        ruled_out = accumulate(totals, discount, values[t], loss, spread)[0]
        record[0, t], record[1, t] = loss, eta
        record[2, t] = np.inf if ruled_out else spread
        now = weights[t + 1]
        eta = rate(numerators[t + 1], scale)
        record[3, t + 1], size = weigh(log_base, totals, eta, now)
        if passes(now, ceiling) or ruled_out or size < least_size or state == SHAKEN:
            return t + 1, max(state, STALE), scale
    return len(values), FRESH, scale
