"""Hedge when only the loss of the played action is seen."""

from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skhedge._bandit.drift import DISCOUNTS
from skhedge._bandit.finite import FiniteBandit
from skhedge._bandit.pending import MOST_OPEN
from skhedge._bandit.policy import PLACE, PROPENSITY
from skhedge._bandit.strategy import Bandit, enter_losses
from skhedge._driver.rounds import Rounds, as_stream, is_losses
from skhedge._driver.state import State
from skhedge._estimator import locked
from skhedge._learners.density import DensityLearner
from skhedge._numerics.arrays import Array, Seed
from skhedge._rates.kernels import NORM
from skhedge._rates.schedule import Auto, RateLaw, RateSchedule
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import Table, is_empty, read_table, read_target, required_target
from skhedge.spaces import ContinuumSpace

_NONE = np.empty(0)
_ROUNDING = 1e-6  # of an action that was stored as float32
_UNIT_THETA = 0.3  # for losses of range 1; less than Hedge's, as estimates are noisy


class BanditHedge(DensityLearner):
    """Learn from one number a round: the loss of the action that was played.

    A fast learner estimates the mean loss over cells, which are halved where the data
    allow, and plays those whose lower confidence bound is least. Exp4 [1]_ mixes it
    with uniform play on coarse cells. So on any stream whose losses have a bounded
    variance, average regret tends to zero: see :doc:`/bandit`.

    Parameters
    ----------
    space : ContinuumSpace, optional
        The actions, in up to 10 dimensions; beyond about 5, learning is slow. By
        default, the simplex over the columns of `X`.
    loss : str, Link or callable, optional
        By default a table holds actions, and `y` their losses. Otherwise its rows are
        read as loss functions, as by `ContinuumHedge`. Given loss functions, the
        learner plays against them and is shown only the played values.
    theta, alpha : float or "auto", default="auto"
        If either is given, the fast learner has no confidence bounds: it is Hedge on
        the estimated losses, at ``η_t = theta * t**-alpha``. See `skhedge.rates`.
    discount : float in (0, 1] or "auto", default=1.0
        Below 1, old feedback fades, so that a moving optimum is followed. "auto" takes
        the discount under which the losses have been forecast best.
    decision : {"sample", "sticky"}, default="sample"
        Play a fresh draw at each call, or keep an action for about 2 √t / 3 rounds.
    track_regret : bool, default=True
        As for `ContinuumHedge`.
    random_state : int, Generator, RandomState or None, default=None

    Attributes
    ----------
    n_rounds_ : int
    mean_ : ndarray of shape (n_dims,)
    discount_ : float
    learning_rate_ : float
        That of Exp4, unless `theta` or `alpha` is given.
    cumulative_loss_ : float
        The sum of the losses of the actions played.
    best_action_ : ndarray of shape (n_dims,)
        From played values alone, an estimate: the middle of the best cell.
    regret_, average_regret_ : float
        Known only if every round came as a loss function.

    References
    ----------
    .. [1] Auer, Cesa-Bianchi, Freund and Schapire, "The Nonstochastic Multiarmed
       Bandit Problem", SIAM Journal on Computing, 2002.

    Examples
    --------
    >>> from skhedge import BanditHedge
    >>> from skhedge.spaces import Box
    >>> learner = BanditHedge(Box(0, 10), random_state=0)
    >>> for _ in range(1000):
    ...     price = learner.sample().round(2)
    ...     _ = learner.partial_fit(price, -price * (8 - price))
    >>> learner.best_action_.round()
    array([4.])
    """

    rate = None

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = None,
        theta: Auto = "auto",
        alpha: Auto = "auto",
        discount: Auto = 1.0,
        decision: Literal["sample", "sticky"] = "sample",
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.theta = theta
        self.alpha = alpha
        self.discount = discount
        self.decision = decision
        self.track_regret = track_regret
        self.random_state = random_state

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Bandit:
        rate = RateSchedule(self, RateLaw(NORM, 1.0), _UNIT_THETA)
        kind = Bandit if space.finite_points is None else FiniteBandit
        return kind(space, rate, total.discount, seed)

    def _first_drifting(
        self, space: ContinuumSpace, decision: str, seed: int
    ) -> Bandit:
        return cast(
            Bandit, self._first_discounted(space, DISCOUNTS[-1], seed)
        ).drifting()

    def _decision(self, space: ContinuumSpace) -> str:
        if self.decision == "mean":
            raise ValueError(
                'BanditHedge learns only where it plays, so decision="mean" would stop '
                'its learning. Use decision="sticky" or "sample".'
            )
        return self.decision

    def sample(
        self,
        n_samples: int = 1,
        *,
        return_density: bool = False,
        within: ContinuumSpace | None = None,
    ) -> Any:
        """Actions to play. The learner remembers them until their feedback comes.

        Parameters
        ----------
        n_samples : int, default=1
        return_density : bool, default=False
        within : ContinuumSpace, optional
            A set in which these actions must lie too. The round is planned for it.

        Returns
        -------
        actions : ndarray of shape (n_samples, n_dims)
        density : ndarray of shape (n_samples,)
            If asked for: the density of each, to store and to pass to `partial_fit`.
        """
        if not return_density:
            return super().sample(n_samples, within=within)
        with self._lock:
            actions = super().sample(n_samples, within=within)
            bandit = cast(Bandit, self._now().strategy)
        propensities = bandit.pending.latest(len(actions))
        return actions, propensities * np.exp(bandit.coordinates.log_uniform(actions))

    @locked
    def fit(self, X: Any, y: Any = None, density: ArrayLike | None = None) -> Self:
        """Start afresh, and learn from logged feedback or from loss functions.

        Parameters
        ----------
        X, y, density
            As for `partial_fit`. Actions need their `density`.

        Returns
        -------
        self
        """
        if is_empty(X := as_stream(X)):
            raise ValueError("X holds no round, but fit needs at least one.")
        self._state = self._learnt(None, X, y, density)
        return self

    def partial_fit(
        self, X: Any, y: Any = None, density: ArrayLike | None = None
    ) -> Self:
        """Learn the losses of actions: in batches, late or in any order.

        Parameters
        ----------
        X : array-like of shape (n_rounds, n_dims) or (n_dims,), or losses
            Actions. One that has been rounded counts for the draw that it came from.
        y : float or array-like of shape (n_rounds,)
            The loss of each: for a reward, its negative; for a trial that failed, +inf.
        density : float or array-like of shape (n_rounds,), optional
            The density with which each was drawn. It is needed unless the action is
            among the last 1,048,576 draws of this learner that await feedback.

        Returns
        -------
        self
        """
        if not is_empty(X := as_stream(X, self._seen), y):
            with self._lock:
                self._state = self._learnt(self._going(), X, y, density)
        return self

    @property
    def best_action_(self) -> Array:
        """The best fixed action in hindsight, or else the estimate of it."""
        state = self._fitted()
        if (total := state.sums.total) and total.n_rounds == state.strategy.n_rounds:
            return super().best_action_
        return state.strategy.mode()

    @property
    def _loss(self) -> Any:
        return "linear" if self.loss is None else self.loss

    def _read(
        self, X: Any, y: Any, one_row: bool = False, ordered: bool = True
    ) -> Rounds:
        if self.loss is None and not is_losses(X := as_stream(X)):
            raise ValueError(
                "This call runs BanditHedge against loss functions. Pass those, or say "
                "with the parameter loss how to read the table. Feedback on actions "
                "goes to the partial_fit of BanditHedge itself."
            )
        return super()._read(X, y, one_row, ordered)

    def _learnt(self, state: State | None, X: Any, y: Any, density: Any) -> State:
        if self.loss is not None or is_losses(X):
            if density is not None:
                raise ValueError("density goes with actions, but X holds losses.")
            return self._after(state, self._read(X, y, one_row=True))
        if getattr(X, "ndim", 0) != 2:
            space = state.space if state else self.space
            X = _column(X) if getattr(space, "n_dims", 0) == 1 else X
        table = read_table(X, True, ordered=False)
        losses = read_target(required_target(y, self), table, plus_infinity=True)
        if not (state and state.fitted and table.labels == state.labels):
            state = self._labelled(state, table.labels, table.labels.n_features_in_)
        bandit = cast("Bandit", state.strategy)
        propensities = _NONE
        if density is not None:
            propensities = read_density(bandit, table.finite(), density)
        observations = np.empty((len(losses), PLACE + bandit.coordinates.n_axes))
        total = enter_losses(losses, observations)
        pending = bandit.pending.answered(table.values, propensities, observations)
        if pending.n_missing:
            draws = observations[:, PROPENSITY:]
            place_unmatched(
                bandit, table.finite(), propensities, pending.ticks[1], draws
            )
        bandit = bandit.observed(observations)
        bandit.pending = pending
        record = state.regret_record.with_loss(total)
        return state.replace(strategy=bandit, regret_record=record, n_calls=0)


def _column(X: Any) -> Any:
    """Numbers as a table of one column. A lone one under a name is a row already."""
    if not isinstance(X, pd.Series):
        return np.asanyarray(X).reshape(-1, 1) if np.ndim(X) < 2 else X
    if len(X) == 1 and isinstance(X.index[0], str):
        # If both are text, either the Series' name or its label may be the column's.
        return X.to_numpy()[None] if isinstance(X.name, str) else X
    return X.to_frame(X.name or 0)


def read_density(bandit: Bandit, table: Table, density: Any) -> Array:
    """Densities over the uniform one."""
    if np.ndim(density) == 0:
        density = np.full(len(table.values), density)
    density = read_target(density, table, name="density")
    if density.min() <= 0:
        raise ValueError(
            f"density must be above 0, but is {density.min()} in row "
            f"{density.argmin()}. Pass the density itself, not its logarithm."
        )
    return density * np.exp(-bandit.coordinates.log_uniform(table.values))


def place_unmatched(
    bandit: Bandit, table: Table, propensities: Array, steps: Array, draws: Array
) -> None:
    """Fill in the draws of the actions that are not among the open ones."""
    space = bandit.space
    rows = np.flatnonzero(np.isnan(draws[:, 0]))
    reach = np.linalg.norm(steps)
    if space.finite_points is not None:  # a rounded action stands for the nearest point
        reach /= 2
        steps = np.zeros_like(steps)
    actions = table.values[rows]
    gaps = np.linalg.norm(_inside(space, actions) - actions, axis=1)
    slack = reach + _ROUNDING * np.linalg.norm(actions, axis=1)
    if (outside := gaps > slack).any():
        i = outside.argmax()
        raise ValueError(
            f"The action in row {rows[i]}, {actions[i]}, is not in the space."
        )
    if not len(propensities):
        raise ValueError(
            f"The density of the action in row {rows[0]}, {actions[0]}, is unknown: it "
            f"is none of the last {MOST_OPEN:,} draws that await feedback, nor a "
            "rounding of one. fit and set_params forget those. Pass density=, as given "
            "by sample(return_density=True)."
        )
    # A rounded action stands for its whole step, so spread them evenly over it.
    turns = np.outer(bandit.n_rounds + rows, np.log(np.arange(len(steps)) + 1.855))
    actions = _inside(space, actions + ((turns + 0.5) % 1 - 0.5) * steps)
    draws[rows] = np.column_stack(
        [propensities[rows], bandit.coordinates.of_actions(actions)]
    )


def _inside(space: ContinuumSpace, points: Array) -> Array:
    points, outside = points.copy(), ~space.contains(points)
    if outside.any():
        points[outside] = space.project(points[outside])
    return points
