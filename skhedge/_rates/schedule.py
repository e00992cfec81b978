"""The rate that a learner's parameters ask for."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from skhedge._numerics.arrays import Array, check_positive
from skhedge._numerics.functions import FrozenFunction
from skhedge._numerics.jit import kernel
from skhedge._rates.adaptive import AdaptiveRate, UserRate
from skhedge._rates.kernels import FIXED, GAP, RANGE, power_law

Auto = float | Literal["auto"]
Schedule = float | Callable[[float], float] | AdaptiveRate | None


class _Tuned(Protocol):
    theta: Auto
    alpha: Auto
    rate: Schedule
    discount: Any  # a number, by the time that a rate is made


class RateLaw(NamedTuple):
    """θ t^(-α) over a scale that is measured by `rule`."""

    rule: int
    theta: float
    alpha: float = 0.0


class RateSchedule:
    """The rate that a learner's parameters ask for, as numerators over a scale.

    `adaptive` is the learner's own law, and `unit` its θ for losses of size 1.
    """

    def __init__(self, learner: _Tuned, adaptive: RateLaw, unit: float) -> None:
        theta = read_number(learner.theta, "theta", zero_allowed=False)
        alpha = read_number(learner.alpha, "alpha", zero_allowed=True)
        self._function = None
        self._discount = float(learner.discount)
        self.user_rate: UserRate | None = None
        if learner.rate is not None:
            if theta is not None or alpha is not None:
                raise ValueError('With a rate, theta and alpha must be left at "auto".')
            if isinstance(learner.rate, AdaptiveRate):
                self.user_rate = UserRate(learner.rate)
                law = RateLaw(GAP if adaptive.rule == GAP else FIXED, 1.0)
            elif callable(learner.rate):
                self._function = FrozenFunction(learner.rate, "rate")
                law = RateLaw(FIXED, 1.0, -1.0)  # that is, t
            else:
                law = RateLaw(FIXED, check_positive(learner.rate, "rate"))
        elif theta is not None:
            law = RateLaw(FIXED, theta, 0.5 if alpha is None else alpha)
        else:
            law = adaptive if alpha is None else RateLaw(RANGE, unit, alpha)
        self.rule = law.rule
        self.theta = float(law.theta)
        self.alpha = law.alpha
        self.first_scale = float(self.rule == FIXED)
        if self.user_rate:
            self.first_scale = 1 / self.user_rate.start()[1]
        self.is_formula = self._function is None
        self.is_constant = (
            self.rule == FIXED
            and self.is_formula
            and not (self.alpha or self.user_rate)
        )
        self.is_default = law is adaptive

    @classmethod
    def for_hedge(cls, learner: _Tuned, complexity: float) -> RateSchedule:
        """AdaHedge's c / (sum of the mixability gaps), or θ = √(8c) / range."""
        return cls(learner, RateLaw(GAP, complexity), math.sqrt(8 * complexity))

    @property
    def snapshots(self) -> dict[str, Any]:
        """The user's function, if there is one, under the name of its parameter."""
        if self.user_rate:
            return {"rate": self.user_rate.snapshot}
        return {} if self._function is None else {"rate": self._function.snapshot}

    def numerators(self, n_seen: int, count: int) -> Array:
        """The numerators of the `count` rounds that follow round `n_seen`."""
        values = np.empty(count)
        _power_law(self.theta, self.alpha, self._discount, n_seen, values)
        if self._function is None:
            return values
        times = (values if self._discount < 1 else values.astype(int)).tolist()
        rates = [check_positive(self._function(t), f"rate({t})") for t in times]
        return np.array(rates)


def read_number(value: Auto, name: str, zero_allowed: bool) -> float | None:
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
    theta: float, alpha: float, discount: float, n_seen: int, out: Array
) -> None:
    for i in range(len(out)):
        out[i] = power_law(theta, alpha, discount, n_seen + i)


def is_unit_free(learner: _Tuned) -> bool:
    """Whether the rate takes its scale from the losses, and none from the user."""
    return learner.rate is None and read_number(learner.theta, "theta", False) is None
