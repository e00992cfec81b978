"""Hedge on a model of the loss, given the features of the round."""

from typing import Any, Self

from skhedge._context.losses import ContextLoss
from skhedge._context.whole_loss import WholeLossPolicy
from skhedge._driver.contextual import ContextualLearner
from skhedge._estimator import locked
from skhedge._numerics.arrays import Array, Seed
from skhedge._rates.kernels import RANGE
from skhedge._rates.schedule import Auto, RateLaw
from skhedge._tables import as_batch, is_empty
from skhedge.spaces import ContinuumSpace


class ContextualHedge(ContextualLearner):
    """Actions that depend on features, when the whole loss is known after acting.

    A round's features x are known before acting, and its target y after. From past
    rounds the learner models the mean loss m(x, s), and in round t plays the density::

        x_t(s) ∝ exp(-η_t t m(x, s))

    Hedge mixes that with Hedge without features, so it never does much worse than the
    best fixed action. It needs no tuning and no scaling. See :doc:`/features`.

    Parameters
    ----------
    space : ContinuumSpace, optional
        The actions, in up to 3 dimensions. By default, the range of the first `y`.
    loss : callable, Link, "squared" or "absolute", default="squared"
        A function ``f(points, X, y)`` that returns shape (n_rounds, n_points), or a
        link between a 1-D action and y. The function is also given guesses of y. Its X
        is an array of floats, with codes for categories.
    estimator : scikit-learn regressor, optional
        Forecasts y in place of the built-in network, refitted as the stream grows.
    theta, alpha : float or "auto", default="auto"
        The rate ``η_t = theta * t**-alpha``. By default `alpha` is 0.5, and `theta` is
        2,000 over the range of the model's losses in the round.
    discount : float in (0, 1] or "auto", default=1.0
        Below 1, old rounds fade. "auto" takes the discount that has forecast best.
    accuracy : float from 0.1 to 100, default=1.0
        Multiplies the number of points among which it chooses.
    track_regret : bool, default=True
        If False, `regret_` and `best_action_` raise an error.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the draws and the model.

    Attributes
    ----------
    n_rounds_ : int
    cumulative_loss_ : float
    regret_, average_regret_ : float
        Against `best_action_`. They are negative where the features help.
    best_action_ : ndarray of shape (n_dims,)
    support_ : ndarray of shape (n_features,) and dtype bool
    categories_ : dict
        By the position of a column, its categories in the order of their codes.
    learning_rate_, discount_ : float

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skhedge import ContextualHedge
    >>> from skhedge.spaces import Box
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"buyer": rng.choice(["student", "firm"], 1000)})
    >>> worth = rng.normal(np.where(X["buyer"] == "firm", 25, 8), 0.5)
    >>> def lost_revenue(prices, X, worth):
    ...     return np.where(prices.T <= worth[:, None], -prices.T, 0)
    >>> learner = ContextualHedge(Box(0, 30), loss=lost_revenue, random_state=0)
    >>> learner.fit(X, worth).predict([{"buyer": "student"}, {"buyer": "firm"}]).round()
    array([[ 7.],
           [24.]])
    """

    _policy_class = WholeLossPolicy
    # Nothing is gained by exploring, so it is so high that draws cost next to nothing,
    # even where a space that is 100 times too wide sets the range.
    _default_rate = RateLaw(RANGE, 2000.0, 0.5)

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "squared",
        estimator: Any = None,
        theta: Auto = "auto",
        alpha: Auto = "auto",
        discount: Auto = 1.0,
        accuracy: float = 1.0,
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.estimator = estimator
        self.theta = theta
        self.alpha = alpha
        self.discount = discount
        self.accuracy = accuracy
        self.track_regret = track_regret
        self.random_state = random_state

    def _context_loss(self, n_dims: int) -> ContextLoss:
        return ContextLoss(self.loss, n_dims)

    @locked
    def fit(self, X: Any, y: Any = None) -> Self:
        """Start afresh and learn from the rounds in order.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_features)
            Numbers in any units, categories, dates and missing values.
        y : array-like of shape (n_rounds,) or (n_rounds, n_targets)

        Returns
        -------
        self
        """
        self._state = self._learnt(None, X, y, one_row=False)
        return self

    @locked
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Go on learning from one round or many.

        Parameters
        ----------
        X, y
            As for `fit`, or a single row as a vector, a dict or a Series.

        Returns
        -------
        self
        """
        if type(X) is dict or not is_empty(X := as_batch(X), y):
            self._state = self._learnt(self._going(), X, y, one_row=True)
        return self

    def sample(self, X: Any, *, within: Any = None) -> Array:
        """Draw an action for each row of features.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or one row
        within : ContinuumSpace or list, optional
            A set in which the actions must lie too, or a set or None for each row.

        Returns
        -------
        ndarray of shape (n_rows, n_dims)
        """
        return self._sample(X, within, WholeLossPolicy.draw)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the time-averaged regret of a copy that goes on through the rounds.

        Parameters
        ----------
        X, y
            As for `fit`. Each round is scored before it is learnt.

        Returns
        -------
        float
        """
        return self._score(X, y)
