"""Learning rates: what the parameters `theta` and `alpha` stand for.

=========  =========  ===================================================
theta      alpha      η in round t
=========  =========  ===================================================
number     number     θ t^(-α)
number     "auto"     θ t^(-1/2)
"auto"     number     θ t^(-α), with θ = √(8c) / (largest range of a loss)
"auto"     "auto"     c / (sum of the mixability gaps), as in AdaHedge
=========  =========  ===================================================

Here c = n + log(1/v) / 2, for a space of dimension n and fatness v. Under a
discount γ, t stands for 1 + γ + … + γ^(t-1), and the largest range and the sum
of the gaps fade by γ in each round; the latter not below a millionth of the
last loss's range.
"""

import math
from numbers import Real
from typing import Literal

import numpy as np

from skhedge._density.pace import FIXED, GAP, RANGE
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge.spaces import ContinuumSpace

__all__: list[str] = []

Auto = float | Literal["auto"]


def _is_auto(value: Auto, name: str, zero_allowed: bool) -> bool:
    if isinstance(value, str) and value == "auto":
        return True
    if not (
        isinstance(value, Real) and 0 <= value < math.inf and (value or zero_allowed)
    ):
        least = "at least" if zero_allowed else "above"
        raise ValueError(
            f'{name} must be "auto" or a finite number {least} 0, got {value!r}.'
        )
    return False


class HedgeRate:
    """The rate that `theta` and `alpha` ask for, as numerators over a scale."""

    def __init__(
        self, theta: Auto, alpha: Auto, discount: float, space: ContinuumSpace
    ) -> None:
        auto_theta = _is_auto(theta, "theta", zero_allowed=False)
        auto_alpha = _is_auto(alpha, "alpha", zero_allowed=True)
        if not auto_theta:
            self.rule, theta, alpha = FIXED, theta, 0.5 if auto_alpha else alpha
        else:
            complexity = max(space.intrinsic_dims, 1) - math.log(space.fatness or 1) / 2
            if auto_alpha:
                self.rule, theta, alpha = GAP, complexity, 0
            else:
                self.rule, theta = RANGE, math.sqrt(8 * complexity)
        self.first_scale = float(self.rule == FIXED)
        self._parameters = float(theta), float(alpha), discount

    def numerators(self, n_seen: int, count: int) -> Array:
        """θ t^(-α) for the `count` rounds that follow round `n_seen`."""
        return _power_law(*self._parameters, n_seen, count)


@kernel
def _power_law(
    theta: float, alpha: float, discount: float, n_seen: int, count: int
) -> Array:
    out = np.empty(count)
    for i in range(count):
        t = n_seen + i + 1.0
        if discount < 1:
            t = math.expm1(t * math.log(discount)) / (discount - 1)
        out[i] = theta * t**-alpha
    return out
