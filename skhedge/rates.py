"""Learning rates: what the parameters `theta`, `alpha` and `rate` stand for.

=========  =========  ===================================================
theta      alpha      η in round t
=========  =========  ===================================================
number     number     θ t^(-α)
number     "auto"     θ t^(-1/2)
"auto"     number     θ t^(-α), with θ from the largest loss or gradient
"auto"     "auto"     the learner's own adaptive rate
=========  =========  ===================================================

In their place, `rate` takes a constant or any function of t. Under a discount γ, t
stands for 1 + γ + … + γ^(t-1), and what a rate has measured fades by γ in each round.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from skhedge._numerics.arrays import Array, check_count, check_positive
from skhedge._numerics.functions import FrozenFunction
from skhedge._numerics.jit import kernel
from skhedge._numerics.pace import FIXED, GAP, RANGE
from skhedge.bounds import _complexity
from skhedge.spaces import ContinuumSpace

__all__ = ["SqrtLogRate", "best_constant_rate"]

Auto = float | Literal["auto"]
Schedule = float | Callable[[float], float] | None


@dataclass(frozen=True)
class SqrtLogRate:
    """The rate ``theta * t**-alpha * sqrt(log(t))``, held at its peak until the peak.

    Theorems 1 and 2 of Krichene et al. (2015) use it. As printed, it rises until
    ``t = exp(1 / (2 * alpha))``, but the theorems need a rate that never rises.

    Parameters
    ----------
    theta : float, default=1.0
    alpha : float, default=0.5

    Examples
    --------
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.rates import SqrtLogRate
    >>> learner = ContinuumHedge(rate=SqrtLogRate(0.25)).fit([[0, 1]] * 99)
    >>> round(learner.learning_rate_, 4)
    0.0536
    """

    theta: float = 1.0
    alpha: float = 0.5

    def __post_init__(self) -> None:
        check_positive(self.theta, "theta")
        check_positive(self.alpha, "alpha")

    def __call__(self, t: float) -> float:
        """The rate of round `t`, counted from 1."""
        log_t = max(math.log(t), 0.5 / self.alpha)
        return self.theta * math.exp(-self.alpha * log_t) * math.sqrt(log_t)


def best_constant_rate(
    space: ContinuumSpace, horizon: int, *, loss_range: float
) -> float:
    """Hedge's constant rate with the smallest bound at a known horizon T.

    It is ``sqrt(8 (n log T + log(1/v)) / T) / M`` (Krichene et al., 2015,
    Corollaries 2 and 3). Pass it as `rate`.

    Parameters
    ----------
    space : ContinuumSpace
    horizon : int
        T, at least 2.
    loss_range : float
        M, a bound on the maximum minus the minimum of each loss.

    Returns
    -------
    float

    Examples
    --------
    >>> from skhedge.datasets import make_s_shape
    >>> from skhedge.rates import best_constant_rate
    >>> round(best_constant_rate(make_s_shape(), 10_000, loss_range=10), 4)
    0.0126
    """
    horizon = check_count(horizon, "horizon", least=2)
    loss_range = check_positive(loss_range, "loss_range")
    return math.sqrt(8 * _complexity(space, horizon) / horizon) / loss_range


class _Tuned(Protocol):
    theta: Auto
    alpha: Auto
    rate: Schedule
    discount: float


class _Law(NamedTuple):
    """θ t^(-α) over a scale that is measured by `rule`."""

    rule: int
    theta: float
    alpha: float = 0.0


class _Rate:
    """The rate that a learner's parameters ask for, as numerators over a scale.

    `adaptive` is the learner's own law, and `unit` its θ for losses of size 1.
    """

    def __init__(self, learner: _Tuned, adaptive: _Law, unit: float) -> None:
        theta = _number(learner.theta, "theta", zero_allowed=False)
        alpha = _number(learner.alpha, "alpha", zero_allowed=True)
        self._function, self._discount = None, float(learner.discount)
        if learner.rate is not None:
            if theta is not None or alpha is not None:
                raise ValueError('With a rate, theta and alpha must be left at "auto".')
            if callable(learner.rate):
                self._function = FrozenFunction(learner.rate, "rate")
                law = _Law(FIXED, 1.0, -1.0)  # that is, t
            else:
                law = _Law(FIXED, check_positive(learner.rate, "rate"))
        elif theta is not None:
            law = _Law(FIXED, theta, 0.5 if alpha is None else alpha)
        else:
            law = adaptive if alpha is None else _Law(RANGE, unit, alpha)
        self.rule, self._theta, self._alpha = law.rule, float(law.theta), law.alpha
        self.first_scale = float(self.rule == FIXED)
        self.is_formula = self._function is None
        self.is_default = law is adaptive

    @classmethod
    def for_hedge(cls, learner: _Tuned, complexity: float) -> "_Rate":
        """AdaHedge's c / (sum of the mixability gaps), or θ = √(8c) / range."""
        return cls(learner, _Law(GAP, complexity), math.sqrt(8 * complexity))

    @property
    def snapshots(self) -> dict[str, Any]:
        """The user's function, if there is one, under the name of its parameter."""
        return {} if self._function is None else {"rate": self._function.snapshot}

    def numerators(self, n_seen: int, count: int) -> Array:
        """The numerators of the `count` rounds that follow round `n_seen`."""
        values = _power_law(self._theta, self._alpha, self._discount, n_seen, count)
        if self._function is None:
            return values
        times = (values if self._discount < 1 else values.astype(int)).tolist()
        rates = [check_positive(self._function(t), f"rate({t})") for t in times]
        return np.array(rates)


def _number(value: Auto, name: str, zero_allowed: bool) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    least = 0 if zero_allowed else 1e-100
    if not (isinstance(value, Real) and least <= value <= 1e100):
        raise ValueError(
            f'{name} must be "auto" or a number from {least} to 1e100, got {value!r}.'
        )
    return float(value)


@kernel
def _power_law(
    theta: float, alpha: float, discount: float, n_seen: int, count: int
) -> Array:
    out = np.full(count, theta)
    for i in range(count * (alpha != 0)):
        t = n_seen + i + 1.0
        if discount < 1:
            t = math.expm1(t * math.log(discount)) / math.expm1(math.log(discount))
        out[i] *= t**-alpha
    return out


def _is_unit_free(learner: _Tuned) -> bool:
    """Whether the rate takes its scale from the losses, and none from the user."""
    return learner.rate is None and _number(learner.theta, "theta", False) is None
