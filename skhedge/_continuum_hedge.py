"""The Hedge algorithm on a continuum."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from skhedge._density import Density, Setting, gibbs_density
from skhedge._learner import OnlineLearner
from skhedge._numerics.arrays import Array, Seed, check_points
from skhedge._numerics.functions import UserFunction
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.rates import Auto, HedgeRate
from skhedge.spaces import ContinuumSpace


class ContinuumHedge(OnlineLearner):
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
    discount : float in (0, 1], default=1.0
        Below 1, old rounds fade from the density, and t in the rate becomes
        ``1 + discount + … + discount**(t - 1)``. Regret is never discounted.
    decision : {"sample", "mean"}, default="sample"
        Play a draw from the density, or its mean. The mean needs a convex space.
    prior : callable, optional
        The first density x_0, up to a constant factor: from points of shape
        (n_points, n_dims) to shape (n_points,). Uniform by default.
    accuracy : float from 0.1 to 100, default=1.0
        Where integrals are numerical, this multiplies the number of nodes allowed
        and divides the error accepted.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the draws, and the nodes where integrals are sampled.

    Attributes
    ----------
    n_rounds_ : int
    mean_ : ndarray of shape (n_dims,)
    learning_rate_ : float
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
        discount: float = 1.0,
        decision: Literal["sample", "mean"] = "sample",
        prior: Callable[[Array], Array] | None = None,
        accuracy: float = 1.0,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.theta = theta
        self.alpha = alpha
        self.discount = discount
        self.decision = decision
        self.prior = prior
        self.accuracy = accuracy
        self.random_state = random_state

    def _first_density(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Density:
        rate = HedgeRate(self.theta, self.alpha, total.discount, space)
        if not (isinstance(self.accuracy, Real) and 0.1 <= self.accuracy <= 100):
            raise ValueError(
                f"accuracy must be from 0.1 to 100, got {self.accuracy!r}."
            )
        prior = None if self.prior is None else UserFunction(self.prior, "prior")
        return gibbs_density(Setting(space, rate, seed, prior, self.accuracy), total)

    def log_density(self, points: ArrayLike) -> Array:
        """The log of the coming round's density, with respect to volume.

        Parameters
        ----------
        points : array-like of shape (n_points, n_dims)

        Returns
        -------
        ndarray of shape (n_points,)
            Minus infinity outside the space.
        """
        density = self._now().density
        space = density.setting.space
        points = check_points(points, space.n_dims)
        inside, values = space.contains(points), np.full(len(points), -np.inf)
        if inside.any():
            values[inside] = density.log_density(points[inside])
        return values
