"""Learning rates: what the parameters `theta`, `alpha` and `rate` stand for.

=========  =========  ===================================================
theta      alpha      η in round t
=========  =========  ===================================================
number     number     θ t^(-α)
number     "auto"     θ t^(-1/2)
"auto"     number     θ t^(-α), with θ from the largest loss or gradient
"auto"     "auto"     the learner's own adaptive rate
=========  =========  ===================================================

In their place, `rate` takes a constant, any function of t, or an `AdaptiveRate`.
Under a discount γ, t stands for 1 + γ + … + γ^(t-1), and what a built-in rate has
measured fades by γ in each round.
"""

import math
from dataclasses import dataclass

from skhedge._numerics.arrays import check_count, check_positive
from skhedge._rates.adaptive import AdaptiveRate
from skhedge.bounds._terms import log_covering_number
from skhedge.spaces import ContinuumSpace

__all__ = ["AdaptiveRate", "SqrtLogRate", "best_constant_rate"]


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
    return math.sqrt(8 * log_covering_number(space, horizon) / horizon) / loss_range
