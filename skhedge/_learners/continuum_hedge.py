"""The Hedge algorithm on a continuum."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from skhedge._driver.decisions import Decision
from skhedge._driver.state import Run
from skhedge._integrators import Density, Setting, gibbs_density
from skhedge._learners.density import DensityLearner
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.functions import UserFunction
from skhedge._rates.schedule import Auto, RateSchedule, Schedule
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.bounds import (
    adaptive_hedge_bound,
    cover_bound,
    exp_concave_bound,
    hedge_bound,
)
from skhedge.spaces import ContinuumSpace


class ContinuumHedge(DensityLearner):
    """Exponential weights on a continuous set of actions, convex or not.

    In round t the learner holds the density (equation 1 of [1]_)::

        x_t(s) ∝ x_0(s) exp(-η_t L_{t-1}(s)),    L_t = discount L_{t-1} + ℓ_t

    On a uniformly fat set its time-averaged regret tends to zero for any
    sequence of Lipschitz losses.

    Parameters
    ----------
    space : ContinuumSpace, optional
        The actions. By default, the simplex over the columns of `X`.
    loss : str, Link or callable, default="linear"
        How a row x of a table is read: "linear" is ``x·s``, "log_wealth" is
        ``-log(x·s)``, and "squared" and "absolute" compare ``x·s`` with `y`.
        `skhedge.losses` has more links. A function ``f(points, X)`` or
        ``f(points, X, y)`` returns shape (n_rounds, n_points).
    theta, alpha : float or "auto", default="auto"
        The rate ``η_t = theta * t**-alpha``. `theta` alone takes ``alpha=0.5``.
        `alpha` alone takes `theta` from the range of the losses. With neither,
        the rate adapts to the stream as in [2]_. See `skhedge.rates`.
    rate : float or callable, optional
        In their place, a constant η, or η as a function of the round t = 1, 2, ….
    discount : float in (0, 1] or "auto", default=1.0
        Below 1, old rounds fade from the density, and t in the rate becomes
        ``1 + discount + … + discount**(t - 1)``. Regret is never discounted.
        "auto" follows the one that has been doing best: see :doc:`/drift`.
    decision : {"sample", "mean", "sticky"}, default="sample"
        Play a fresh draw from the density; its mean, which needs a convex space; or
        a draw that has the same distribution but changes as rarely as possible.
    prior : callable, optional
        The first density x_0, up to a constant factor: from points of shape
        (n_points, n_dims) to shape (n_points,). Uniform by default.
    accuracy : float from 0.1 to 100, default=1.0
        Where integrals are numerical, this multiplies the number of nodes allowed
        and divides the error accepted.
    track_regret : bool, default=True
        If False, only what decisions need is kept, and `regret_` and `best_action_`
        raise an error. With a discount, memory then stays flat on any loss.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the draws, and the nodes where integrals are sampled.

    Attributes
    ----------
    n_rounds_ : int
    mean_ : ndarray of shape (n_dims,)
    learning_rate_, discount_ : float
    cumulative_loss_ : float
    best_action_ : ndarray of shape (n_dims,)
    regret_, average_regret_ : float
    optimality_gap_ : float

    References
    ----------
    .. [1] Krichene, Balandat, Tomlin and Bayen, "The Hedge Algorithm on a
       Continuum", ICML 2015.
    .. [2] de Rooij, van Erven, Grünwald and Koolen, "Follow the Leader If You
       Can, Hedge If You Must", JMLR 2014.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.losses import QuadraticLoss
    >>> from skhedge.spaces import Box
    >>> space = Box([0, 0], [3, 1]) | Box([2, 0], [3, 3])
    >>> learner = ContinuumHedge(space, random_state=0)
    >>> for _ in range(100):
    ...     action = learner.sample()[0]
    ...     _ = learner.partial_fit(QuadraticLoss(np.eye(2), center=[1, 2.5]))
    >>> learner.best_action_
    array([2. , 2.5])
    >>> learner.average_regret_ < 0.1
    True
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        theta: Auto = "auto",
        alpha: Auto = "auto",
        rate: Schedule = None,
        discount: Auto = 1.0,
        decision: Decision = "sample",
        prior: Callable[[Array], Array] | None = None,
        accuracy: float = 1.0,
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.theta = theta
        self.alpha = alpha
        self.rate = rate
        self.discount = discount
        self.decision = decision
        self.prior = prior
        self.accuracy = accuracy
        self.track_regret = track_regret
        self.random_state = random_state

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Density:
        rate = RateSchedule.for_hedge(self, complexity(space))
        prior = None if self.prior is None else UserFunction(self.prior, "prior")
        return gibbs_density(Setting(space, rate, seed, prior, self._accuracy), total)

    def _bound(self, run: Run) -> Array | None:
        return gibbs_bound(run) if self.prior is None else None


def complexity(space: ContinuumSpace) -> float:
    """The constant c = n + log(1/v) / 2 of the default rates; log K on K points."""
    if space.finite_points is not None:
        return math.log(max(space.volume, 2))
    return max(space.intrinsic_dims, 1) - math.log(space.fatness or 1) / 2


def finite_bound(run: Run, K: int, ranges: Array, missed: Array) -> Array | None:
    """The bound of Hedge on K points, which miss the best action by so much a round."""
    if (gaps := run.gaps(math.log(max(K, 2)))) is not None:  # in place of η M² / 8
        return cover_bound(K, run.rates, loss_range=0, cell_range=missed + gaps)
    return cover_bound(K, run.rates, loss_range=ranges, cell_range=missed)


def gibbs_bound(run: Run) -> Array | None:
    """The least of the bounds that hold for Hedge with a uniform prior."""
    space, rates = run.space, run.rates
    if not space.fatness:
        return None
    M, L = run.constants()
    if space.finite_points is not None:
        return finite_bound(run, len(space.finite_points), M, np.zeros(len(rates)))
    if (gaps := run.gaps(complexity(space))) is not None:
        return adaptive_hedge_bound(space, rates, gaps=gaps, lipschitz=L)
    bound = hedge_bound(space, rates, loss_range=M, lipschitz=L)
    if run.decision == "mean" and rates[0] == rates[-1] <= run.exp_concavity():
        fast = exp_concave_bound(space, len(rates), exp_concavity=rates[0])
        return np.minimum(bound, fast)
    return bound
