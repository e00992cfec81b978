"""Dual averaging on densities."""

import math
from typing import Any

import numpy as np

from skhedge._driver.decisions import Decision
from skhedge._driver.state import Run
from skhedge._integrators import Density, Setting, gibbs_density
from skhedge._integrators.dual import DualDensity
from skhedge._learners.continuum_hedge import complexity, gibbs_bound
from skhedge._learners.density import DensityLearner
from skhedge._numerics.arrays import Array, Seed
from skhedge._rates.kernels import RANGE
from skhedge._rates.schedule import Auto, RateLaw, RateSchedule, Schedule
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.bounds import dual_averaging_bound
from skhedge.regularizers import Entropy, Regularizer, read_regularizer
from skhedge.spaces import ContinuumSpace


class DualAveraging(DensityLearner):
    """Follow the regularized leader among the densities on a set, convex or not.

    With x a density relative to the uniform one, round t plays [1]_::

        x_t = argmin  E x(s) L_{t-1}(s) + E f(x(s)) / η_t
            = max(0, φ(ν - η_t L_{t-1}(s)))

    where φ is the inverse of f', and ν makes the mass 1. The entropy gives
    `ContinuumHedge`. L2 gives a density that is zero where the losses are high.

    Parameters
    ----------
    space, loss
        As for `ContinuumHedge`.
    regularizer : "entropy", "l2" or Regularizer, default="entropy"
        f; see `skhedge.regularizers`. In n dimensions, ``Power(p)`` needs
        ``p >= 1 - 1/n``, or the mass could collapse into a point.
    theta, alpha, rate
        As for `ContinuumHedge`. Where f grows as ``x**p`` with p above 1, the default
        is ``alpha = 1 / (2 + n * (p - 1))``, which makes the bound smallest, with
        `theta` from the range of the losses.
    discount, decision, accuracy, track_regret, random_state
        As for `ContinuumHedge`, whose attributes it has too.

    References
    ----------
    .. [1] Krichene, Balandat, Tomlin and Bayen, "The Hedge Algorithm on a
       Continuum", ICML 2015, section 3.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge import DualAveraging
    >>> from skhedge.spaces import Box
    >>> learner = DualAveraging(Box(0, 1), regularizer="l2", rate=8).fit([[1.0]])
    >>> np.exp(learner.log_density([[0], [0.25], [0.75]])).round(3)
    array([4., 2., 0.])
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        regularizer: str | Regularizer = "entropy",
        theta: Auto = "auto",
        alpha: Auto = "auto",
        rate: Schedule = None,
        discount: Auto = 1.0,
        decision: Decision = "sample",
        accuracy: float = 1.0,
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.regularizer = regularizer
        self.theta = theta
        self.alpha = alpha
        self.rate = rate
        self.discount = discount
        self.decision = decision
        self.accuracy = accuracy
        self.track_regret = track_regret
        self.random_state = random_state

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Density:
        f = read_regularizer(self.regularizer)
        c = complexity(space)
        setting = Setting(
            space, RateSchedule.for_hedge(self, c), seed, None, self._accuracy
        )
        if f == Entropy():
            return gibbs_density(setting, total)
        growth = space.intrinsic_dims * (_power(f) - 1)
        if growth < -1 - 1e-6:
            raise ValueError(
                f"In {space.intrinsic_dims} dimensions, {f!r} lets the mass collapse "
                "into a point. It must grow at least as fast as "
                f"Power({1 - 1 / space.intrinsic_dims:.3g})."
            )
        unit = math.sqrt(8 * c)
        rate = RateSchedule(self, RateLaw(RANGE, unit, 1 / (2 + max(growth, 0))), unit)
        finer = setting.accuracy * (2 if space.intrinsic_dims <= 2 else 1)  # for kinks
        return DualDensity(setting._replace(rate=rate, accuracy=finer), total, f)

    def _bound(self, run: Run) -> Array | None:
        f = read_regularizer(self.regularizer)
        if f == Entropy():
            return gibbs_bound(run)
        if not (f.strong_convexity and run.space.fatness):
            return None
        M, L = run.constants()
        return dual_averaging_bound(run.space, run.rates, f, loss_range=M, lipschitz=L)


def _power(f: Regularizer) -> float:
    """The p for which f grows as x**p."""
    rises = np.diff(f.derivative(np.array([64.0, 128.0, 256.0])))
    if not (rises > 0).all():
        raise ValueError(f"The derivative of {f!r} must rise: f must be convex.")
    return 1 + math.log2(rises[1] / rises[0])
