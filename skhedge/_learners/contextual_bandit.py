"""Actions that depend on features, when only the loss of the played one is seen."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._context.layers import Samples
from skhedge._context.losses import LARGEST, ContextLoss
from skhedge._context.played_loss import PlayedLossPolicy
from skhedge._context.policy import Rounds
from skhedge._driver.contextual import ContextualLearner, State, blocks
from skhedge._estimator import locked
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.jit import kernel
from skhedge._rates.kernels import RANGE
from skhedge._rates.schedule import Auto, RateLaw
from skhedge._tables import (
    Table,
    as_batch,
    in_order,
    is_empty,
    read_columns,
    required_target,
)
from skhedge.spaces import ContinuumSpace

_ROUNDING = 0.05  # of the space's width, by which a rounded action may pass its bounds
_LOSS_BOUNDS = np.array([[-LARGEST], [LARGEST]])


class LossEstimate(NamedTuple):
    """A mean loss a round, and the ends of a confidence interval for it."""

    loss: float
    low: float
    high: float


class ContextualBanditHedge(ContextualLearner):
    """Actions that depend on features, when only the played loss is seen.

    The learner regresses the played losses on the features x and the action s. With
    gap(x, s) the amount by which that model m(x, s) exceeds its least value for x, it
    plays in round t the density, after [1]_::

        x_t(s) ∝ (1 + η_t t gap(x, s))**-3

    It needs no tuning and no scaling. See :doc:`/features`.

    Parameters
    ----------
    space : ContinuumSpace, optional
        The actions, in up to 3 dimensions. By default, the range of the first ones
        that are given, or else of the first `y`.
    loss : callable, Link or str, optional
        As for `ContextualHedge`. With it, calls without `actions` simulate: the learner
        plays against the targets `y`, and is shown only the played losses.
    estimator : scikit-learn regressor, optional
        The model in place of the built-in network, refitted as the stream grows. It
        must be able to learn how features and action interact, as trees can.
    theta, alpha : float or "auto", default="auto"
        The rate ``η_t = theta * t**-alpha``; a lower one explores more. By default
        `alpha` is 0.3, and `theta` is 0.23 over the deviation of the losses.
    discount, accuracy, track_regret, random_state
        As for `ContextualHedge`, whose attributes it has too. Regret is known only if
        every round was simulated.

    References
    ----------
    .. [1] Foster and Rakhlin, "Beyond UCB: Optimal and Efficient Contextual Bandits
       with Regression Oracles", ICML 2020.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge import ContextualBanditHedge
    >>> from skhedge.spaces import Box
    >>> rng = np.random.default_rng(0)
    >>> learner = ContextualBanditHedge(Box(0, 10), random_state=0)
    >>> for _ in range(60):
    ...     X = rng.uniform(4, 16, (50, 1))  # a day's markets, by their size
    ...     prices = learner.sample(X)
    ...     revenue = prices * (X - prices)
    ...     _ = learner.partial_fit(X, -revenue, actions=prices)
    >>> learner.predict([[6], [14]]).round()
    array([[3.],
           [7.]])
    """

    _policy_class = PlayedLossPolicy
    _default_rate = RateLaw(RANGE, 0.23, 0.3)  # fitted with the network's constants

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = None,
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

    def _context_loss(self, n_dims: int) -> ContextLoss | None:
        return None if self.loss is None else ContextLoss(self.loss, n_dims)

    @locked
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        actions: ArrayLike | None = None,
        density: ArrayLike | None = None,
    ) -> Self:
        """Start afresh, and learn from a log or from a simulation.

        Parameters
        ----------
        X, y, actions, density
            As for `partial_fit`.

        Returns
        -------
        self
        """
        self._state = self._after(None, X, y, actions, density, one_row=False)
        return self

    @locked
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        *,
        actions: ArrayLike | None = None,
        density: ArrayLike | None = None,
    ) -> Self:
        """Learn the losses of actions: late, in batches, or from another policy's log.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_features), or one row
            Numbers in any units, categories, dates and missing values.
        y : float or array-like of shape (n_rounds,)
            The loss of each action; for a reward, its negative. Without `actions`, the
            targets that `loss` takes.
        actions : array-like of shape (n_rounds, n_dims), optional
            As they were played. Rounding may pass the bounds by 5% of their width.
        density : float or array-like of shape (n_rounds,), optional
            That with which each was drawn. It is only checked: a regression does not
            need it, as long as the actions depended on nothing but X and chance.

        Returns
        -------
        self
        """
        if type(X) is dict or not is_empty(X := as_batch(X), y):
            self._state = self._after(
                self._going(), X, y, actions, density, one_row=True
            )
        return self

    def sample(
        self, X: Any, return_density: bool = False, *, within: Any = None
    ) -> Any:
        """Draw an action for each row of features.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or one row
        return_density : bool, default=False
        within : ContinuumSpace or list, optional
            A set in which the actions must lie too, or a set or None for each row.

        Returns
        -------
        actions : ndarray of shape (n_rows, n_dims)
        density : ndarray of shape (n_rows,)
            If asked for: the density of each, to store for `estimate_loss`.
        """
        if not return_density:
            return self._sample(X, within, PlayedLossPolicy.draw)
        drawn = self._sample(X, within, PlayedLossPolicy.draw_with_density)
        return drawn[:, :-1].copy(), drawn[:, -1].copy()

    def estimate_loss(
        self,
        X: Any,
        y: Any,
        *,
        actions: ArrayLike,
        density: ArrayLike | None = None,
        confidence: float = 0.95,
        within: Any = None,
    ) -> LossEstimate:
        """What `sample` would lose a round, from a log that has not been learnt.

        The estimate is doubly robust: the model's own, corrected by its errors on the
        log under importance weights. The learner does not change.

        Parameters
        ----------
        X, y, actions, density
            As for `partial_fit`. Here the density is needed.
        confidence : float, default=0.95
        within : ContinuumSpace or list, optional
            As for `sample`, whose loss in these sets is then estimated.

        Returns
        -------
        loss, low, high : float
            A named tuple of the estimate and the ends of its interval.
        """
        if density is None:
            raise ValueError(
                "An estimate from a log needs the density with which each action was "
                "drawn. Pass density=, as given by sample(X, return_density=True)."
            )
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must be between 0 and 1, got {confidence!r}.")
        state = self._fitted()
        table, _ = self._table(state, X, one_row=False)
        if len(table.values) < 2:
            raise ValueError("An estimate from a log needs at least two rounds.")
        actions, _ = in_order(actions, len(table.values), state.names, "actions")
        log = self._log(table, y, actions)
        _check_actions(log.actions, state.policy.space)
        density = _density(density, table)
        parts = blocks(state.policy, len(density), within)
        return LossEstimate(*state.policy.estimate(log, density, confidence, parts))

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        actions: ArrayLike | None = None,
        density: ArrayLike | None = None,
        within: Any = None,
    ) -> float:
        """Minus `estimate_loss`; without `actions`, as `ContextualHedge.score`.

        Parameters
        ----------
        X, y, actions, density, within
            As for `estimate_loss`.

        Returns
        -------
        float
        """
        if actions is None and density is None:
            if within is not None:
                raise ValueError("within is for a log: pass actions and density too.")
            return self._score(X, y)
        log: dict[str, Any] = {"actions": actions, "density": density, "within": within}
        return -self.estimate_loss(X, y, **log).loss

    def _log(self, table: Table, y: Any, actions: Any) -> Samples:
        if actions is None:
            raise ValueError("density goes with actions, but none were given.")
        losses = read_columns(required_target(y, self), table, "y")
        if losses.shape[1] > 1:
            raise ValueError(f"y must hold one loss a row, but has {losses.shape[1]}.")
        if _first_outside(losses, _LOSS_BOUNDS, 0.0) >= 0:
            raise ValueError("y must hold losses of a size below 1e100.")
        return Samples(table.values, read_columns(actions, table, "actions"), losses)

    def _after(
        self,
        state: State | None,
        X: Any,
        y: Any,
        actions: Any,
        density: Any,
        one_row: bool,
    ) -> State:
        if actions is None and density is None:
            return self._learnt(state, X, y, one_row)
        table, features = self._table(state, X, one_row)
        actions, names = in_order(
            actions, len(table.values), state and state.names, "actions"
        )
        X, actions, losses = self._log(table, y, actions)
        if density is not None:
            _density(density, table)
        state = state or self._start(self.space or self._span(actions, "actions"))
        _check_actions(actions, state.policy.space)
        policy = state.policy.observed(Rounds(X, losses, features.is_category), actions)
        return State(state.parameters, policy, features, state.n_targets, names)


def _check_actions(actions: Array, space: ContinuumSpace) -> None:
    if actions.shape[1] != space.n_dims:
        raise ValueError(
            f"actions must have shape (n_rounds, {space.n_dims}), got {actions.shape}."
        )
    if (row := _first_outside(actions, space.bounds, _ROUNDING)) >= 0:
        raise ValueError(
            f"The action in row {row}, {actions[row]}, is not in the space."
        )


@kernel
def _first_outside(rows: Array, bounds: Array, margin: float) -> int:
    """The first row that passes the bounds by over a `margin` of their width, or -1."""
    for t in range(len(rows)):
        for j in range(rows.shape[1]):
            low, high = bounds[0, j], bounds[1, j]
            slack = margin * (high - low) + 1e-6 * abs(high)  # as for a float32
            if not low - slack <= rows[t, j] <= high + slack:
                return t
    return -1


def _density(density: Any, table: Table) -> Array:
    if np.ndim(density) == 0:
        density = np.full(len(table.values), density)
    density = read_columns(density, table, "density")
    if density.shape[1] > 1 or density.min() <= 0:
        raise ValueError(
            "density must be one number above 0 for each row. Pass the density itself, "
            "not its logarithm."
        )
    return density[:, 0]
