"""Hedge on weighted points: the nodes of a quadrature rule, or those of a cover.

`hedge_step` is one round of equation (1) of Krichene et al. (2015), and `play` is
the loop around it. Weights are proportional to the density; their sum is the mass.
"""

from typing import Any, NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import (
    entry_point,
    exp,
    inline,
    larger,
    vector_inline,
    vector_kernel,
)
from skhedge._rates.kernels import GAP, rate, rescale
from skhedge._strategy import Trace
from skhedge._summaries.discounting import discounted_sum

# How a block of rounds ends.
RESOLVED = 0  # the nodes still resolve the density
STALE = 1  # they may not
GAP_UNRESOLVED = 2  # nor did they resolve the last round's mixability gap
ALL_RULED_OUT = 3  # the next round is +inf on every point that was still allowed

_FINITE = 1e308  # vector kernels may not test for infinity itself
_LEAST_EXPONENT = -700.0  # exp gives 0 here, and must not be given -inf
_LEAST_RATE = 1e-300  # in place of 0, so that an infinite loss still rules out
_UNDERFLOW = 1e-80  # a smaller sum may lack terms that were flushed to zero
_LEAST_SQUARED = 1e-100  # smaller numbers are not squared: subnormals are slow
_ROUNDING = 4e-15  # a range below this share of the loss is rounding error
# The gap is an average of exp(-η ℓ). If that has a second moment above this many times
# its squared mean, a few nodes decide it.
_MOST_SECOND_MOMENT = 20.0
_NONE = np.empty(0)


class RoundLog(NamedTuple):
    """What a block of rounds gives, with one entry a round."""

    losses: Array  # expected
    rates: Array
    ranges: Array  # of the finite values of the loss
    gaps: Array  # mixability gaps, if the rate's rule is GAP
    log_masses: Array  # log ∫ exp(-η L), before the round

    @classmethod
    def empty(cls, n_rounds: int) -> RoundLog:
        """Room for `n_rounds`."""
        n, empty = n_rounds, np.empty
        return cls(empty(n), empty(n), empty(n), empty(n), empty(n))

    def head(self, n_rounds: int) -> RoundLog:
        """The first rounds."""
        return RoundLog(*[column[:n_rounds] for column in self])

    def trace(
        self, means: Array, actions: Array, runs: Array, values: Array = _NONE
    ) -> Trace:
        """The trace of these rounds."""
        losses, rates, _, _, log_masses = self
        return Trace(losses, rates, means, actions, runs, _NONE, log_masses, values)


class Step(NamedTuple):
    """What one round gives."""

    loss: float  # expected
    spread: float  # the range of the loss
    mass: float  # the sum of the weights before the round
    gap: float
    is_gap_resolved: bool
    rules_out: bool  # whether the loss is +inf at a point that was allowed
    scale: float  # of the next round's rate
    log_factor: float  # the log of what the new weights have been divided by


@vector_kernel
def hedge_step(
    values: Array,
    log_base: Array,
    totals: Array,
    weights: Array,
    eta: float,
    next_numerator: float,
    rule: int,
    scale: float,
    discount: float,
) -> Step:
    """Play a round whose loss ℓ has these `values`; update `totals` and `weights`."""
    loss, finite_mass, mass, low, spread = expected_loss(values, weights)

    # The rate is a numerator over a scale, which may grow by the gap or the range.
    gap, is_resolved = 0.0, True
    if rule == GAP and spread:
        gap, is_resolved = _gap(
            values, log_base, totals, weights, eta, loss, finite_mass, low
        )
    scale = rescale(rule, scale, discount, gap, spread)
    eta = rate(next_numerator, scale)

    # L ← discount L + ℓ
    n_ruled_out, least = add_round(totals, discount, values, loss, spread)

    # Equation (1): x(s) ∝ x_0(s) exp(-η L(s))
    log_factor = gibbs_weights(log_base, totals, least, eta, weights)
    return Step(
        loss, spread, mass, gap, is_resolved, n_ruled_out > 0, scale, log_factor
    )


@inline
def finite_rate(eta: float) -> float:
    """η for use in exp(-η L). It is infinite only while L is constant."""
    return max(eta, _LEAST_RATE) if eta < np.inf else _LEAST_RATE


@vector_inline
def gibbs_weights(
    log_base: Array, totals: Array, least: float, eta: float, weights: Array
) -> float:
    """Set `weights` to x_0 exp(-η L) over its largest value, and give the log of that.

    An empty `log_base` stands for x_0 = 1, and then `least` is the minimum of L.
    """
    eta = finite_rate(eta)
    if least > _FINITE:
        return -np.inf
    if not len(log_base):
        for i in range(len(totals)):
            weights[i] = exp(larger(eta * (least - totals[i]), _LEAST_EXPONENT))
        return -eta * least
    top = -np.inf
    for i in range(len(totals)):
        weights[i] = exponent = log_base[i] - eta * totals[i]
        top = larger(top, exponent)
    if top > -np.inf:
        for i in range(len(totals)):
            weights[i] = exp(larger(weights[i] - top, _LEAST_EXPONENT))
    return top


@vector_inline
def expected_loss(
    values: Array, weights: Array
) -> tuple[float, float, float, float, float]:
    """E ℓ where ℓ is finite, the mass there and in all, and ℓ's minimum and range."""
    finite_mass = mass = loss = 0.0
    minus_low = high = -np.inf
    for i in range(len(values)):
        value, weight = values[i], weights[i]
        is_finite = value < _FINITE
        finite_weight = weight if is_finite else 0.0
        finite_value = value if is_finite else 0.0
        mass += weight
        finite_mass += finite_weight
        loss += weight * finite_value
        minus_low = larger(minus_low, -value)
        # With -inf for -_FINITE, the compiler leaves this loop scalar.
        high = larger(high, value if is_finite else -_FINITE)
    low = -minus_low
    if low > _FINITE:
        return 0.0, 0.0, mass, low, 0.0
    # A loss that is constant up to rounding must not set the scale.
    is_constant = high - low <= _ROUNDING * max(abs(low), abs(high))
    loss = loss / finite_mass if finite_mass > 0 else low
    return loss, finite_mass, mass, low, 0.0 if is_constant else high - low


@inline
def mixability_gap(loss: float, log_mass_ratio: float, eta: float) -> float:
    """E ℓ + log(E exp(-η ℓ)) / η, from E ℓ and the log of that second expectation."""
    return max(loss + log_mass_ratio / eta, 0.0)


@vector_kernel
def _gap(
    values: Array,
    log_base: Array,
    totals: Array,
    weights: Array,
    eta: float,
    loss: float,
    mass: float,
    low: float,
) -> tuple[float, bool]:
    """The mixability gap on the points, and whether many of them share in it."""
    if eta == np.inf:
        return max(loss - low, 0.0), False
    first = second = 0.0
    for i in range(len(values)):
        factor = exp(larger(eta * (low - values[i]), _LEAST_EXPONENT))
        first += weights[i] * factor
        second += weights[i] * factor * factor if factor > _LEAST_SQUARED else 0.0
    if first > _UNDERFLOW:
        gap = mixability_gap(loss - low, np.log(first / mass), eta)
        return gap, second * mass <= _MOST_SECOND_MOMENT * first * first
    # The weights that now count have underflowed, so take both masses in logs.
    exponents = np.empty(len(values))
    scratch = np.empty(len(values))
    for i in range(len(values)):
        base = log_base[i] if len(log_base) else 0.0
        exponents[i] = base - finite_rate(eta) * totals[i]
    before = weigh(exponents, np.zeros(len(values)), eta, scratch)[0]
    after = weigh(exponents, values, eta, scratch)[0]
    return mixability_gap(loss, after - before, eta), False


@vector_inline
def add_round(
    totals: Array, discount: float, values: Array, loss: float, spread: float
) -> tuple[int, float]:
    """Add a round less its `loss`; give how many it rules out, and the least total."""
    n_ruled_out, minus_least, is_constant = 0, -np.inf, spread == 0
    for i in range(len(values)):
        n_ruled_out += (values[i] > _FINITE) & (totals[i] < _FINITE)
        step = 0.0 if is_constant & (values[i] < _FINITE) else values[i] - loss
        totals[i] = total = discounted_sum(totals[i], discount, step)
        minus_least = larger(minus_least, -total)
    return n_ruled_out, -minus_least


@vector_inline
def mass_and_effective_size(weights: Array) -> tuple[float, float]:
    """The sum of the weights, and their effective sample size."""
    mass = squares = 0.0
    for i in range(len(weights)):
        mass += weights[i]
        squares += weights[i] * weights[i] if weights[i] > _LEAST_SQUARED else 0.0
    return mass, mass * mass / squares


@vector_kernel
def weigh(
    log_base: Array, totals: Array, eta: float, weights: Array
) -> tuple[float, float]:
    """Set `weights` ∝ exp(log_base - η totals), with a sum of 1.

    Gives the log of the mass and the effective sample size.
    """
    log_factor = gibbs_weights(log_base, totals, 0.0, eta, weights)
    if log_factor == -np.inf or not len(totals):
        return -np.inf, 0.0
    mass, effective_size = mass_and_effective_size(weights)
    inverse = 1 / mass
    for i in range(len(totals)):
        weights[i] *= inverse
    return log_factor + np.log(mass), effective_size


@vector_kernel
def is_stale(weights: Array, ceiling: Array, least_effective_size: float) -> bool:
    """Whether a node's share of the mass is above its ceiling, or too few count."""
    mass, effective_size = mass_and_effective_size(weights)
    n_above = 0
    for i in range(len(ceiling)):
        n_above += weights[i] > ceiling[i] * mass
    return n_above > 0 or effective_size < least_effective_size


@vector_kernel
def play(
    values: Array,
    log_base: Array,
    ceiling: Array,
    least_effective_size: float,
    totals: Array,
    weights: Array,
    log_factor: float,
    numerators: Array,
    rule: int,
    scale: float,
    discount: float,
    log: RoundLog,
    past_weights: Array,
) -> tuple[int, int, bool, float, float]:
    """Play the rounds in `values`, and update `totals` and `weights` in place.

    The weights are x_0 exp(-η L) over exp(`log_factor`). Nodes stop once they are
    stale; a cover, whose `ceiling` is empty, does not. Unless `past_weights` is empty,
    it receives the weights before each round.

    Gives the number of rounds played, how they ended, whether any ruled out a point,
    and the scale and the log factor after them.
    """
    rules_out = False
    for t in range(len(values)):
        if len(past_weights):
            for i in range(len(weights)):
                past_weights[t, i] = weights[i]
        log.rates[t] = eta = rate(numerators[t], scale)
        step = hedge_step(
            values[t],
            log_base,
            totals,
            weights,
            eta,
            numerators[t + 1],
            rule,
            scale,
            discount,
        )
        if step.log_factor == -np.inf:
            return t, ALL_RULED_OUT, True, scale, log_factor
        log.losses[t], log.ranges[t], log.gaps[t] = step.loss, step.spread, step.gap
        log.log_masses[t] = log_factor + np.log(step.mass)
        scale, log_factor = step.scale, step.log_factor
        rules_out |= step.rules_out
        if len(ceiling) and not step.is_gap_resolved:
            return t + 1, GAP_UNRESOLVED, rules_out, scale, log_factor
        if len(ceiling) and (
            rules_out or is_stale(weights, ceiling, least_effective_size)
        ):
            return t + 1, STALE, rules_out, scale, log_factor
    return len(values), RESOLVED, rules_out, scale, log_factor


def play_rounds(arguments: tuple[Any, ...]) -> tuple[int, int, bool, float, float]:
    """`play`, without numba's look at the types. All arrays must be contiguous."""
    return entry_point(play, *arguments)(*arguments)
