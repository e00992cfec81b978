"""How compiled loops follow a learning rate: η_t = numerator_t / scale_{t-1}.

Numerators are known in advance. The scale is measured from the losses, by one
of the rules below.
"""

import math
from typing import Any, Protocol

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline

FIXED = 0  # the scale stays 1
RANGE = 1  # the largest size so far: the range of a loss, or the norm of a gradient
GAP = 2  # the sum of the mixability gaps so far
NORM = 3  # the root of the sum of the squared sizes so far


class Rate(Protocol):
    """What a strategy needs of a learning rate."""

    rule: int
    first_scale: float
    is_formula: bool  # as opposed to a function of the user's
    is_constant: bool  # whether η never changes, without a discount
    user_rate: Any  # a `UserRate`, if the user's own object sets the scale
    is_default: bool  # whether no parameter has set it

    @property
    def snapshots(self) -> dict[str, Any]:
        """The user's function, if there is one, under the name of its parameter."""

    def numerators(self, n_seen: int, count: int) -> Array:
        """The numerators of the `count` rounds that follow round `n_seen`."""


@inline
def rate(numerator: float, scale: float) -> float:
    """η, infinite while every loss has been constant."""
    return numerator / scale if scale > 1e-290 else np.inf


@inline
def rescale(
    rule: int, scale: float, discount: float, gap: float, spread: float
) -> float:
    """The scale after a round with this mixability gap and this size."""
    if rule == NORM:
        return np.sqrt(discount * scale * scale + spread * spread)
    if rule == GAP:
        # On an easy stream, faded gaps would tend to zero and η would overflow.
        return max(discount * scale + gap, 1e-6 * spread if discount < 1 else 0.0)
    return max(discount * scale, spread) if rule == RANGE else scale


@inline
def power_law(theta: float, alpha: float, discount: float, n_seen: int) -> float:
    """θ t^(-α) for the round after `n_seen`; t counts rounds with their discounts."""
    if alpha == 0:
        return theta
    t = n_seen + 1.0
    if discount < 1:
        t = math.expm1(t * math.log(discount)) / math.expm1(math.log(discount))
    return theta * t**-alpha
