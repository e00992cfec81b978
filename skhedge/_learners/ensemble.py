"""Hedge over learners."""

import math
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from skhedge._driver.access import (
    default_space,
    first_state,
    given_loss,
    given_space,
    read_stream,
    resumed_state,
    set_loss,
    with_state,
)
from skhedge._driver.decisions import Decision
from skhedge._driver.discounts import Discounts, mixed_discounts
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.mixture import Mixture, hedge_over
from skhedge._driver.rounds import Rounds
from skhedge._driver.state import State
from skhedge._learners.continuum_hedge import ContinuumHedge
from skhedge._numerics.arrays import Array, Seed
from skhedge._rates.schedule import Auto, RateSchedule, Schedule
from skhedge._saving import Record
from skhedge._strategy import Strategy
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import Labels
from skhedge.losses import LogWealth, NetWealth
from skhedge.spaces import ContinuumSpace, Simplex

_GRID = [{"discount": [1.0, 0.999, 0.99, 0.9]}, {"alpha": [0.0, 0.5]}]
_APART = 2**32  # keeps the seeds of the weights from those of the learners
_NO_FEE = NetWealth(0.0)


class LearnerEnsemble(OnlineLearner):
    """Run several learners side by side, and follow those that have done best.

    Learner k is followed with a chance ∝ ``exp(-η_t * its cumulative loss)``. So rate
    and discount are tuned while the stream runs, and the ensemble loses at most
    about ``sqrt(t log K)`` times the range of a loss more than the best of K learners.

    Parameters
    ----------
    space, loss
        As for `ContinuumHedge`, given here or to the learners. They must agree.
        Portfolios share one fee, but each keeps its own constraints. If those differ,
        regret is taken over the least `Simplex` that holds them all.
    learners : learner or list of learners, default=ContinuumHedge()
    param_grid : dict or list of dicts, optional
        Each learner runs with each of these settings. A single learner by default
        runs with the discounts 1, 0.999, 0.99 and 0.9, and with `alpha` 0 and 0.5.
    theta, alpha, rate, discount
        Of the weights on the learners, as for `ContinuumHedge`.
    decision : {"sample", "mean", "sticky"}, default="sample"
        Play the action of a learner that is drawn, or the weighted mean of their means.
        "sticky" changes the learner as rarely as possible; make each learner sticky.
    track_regret : bool, default=True
        As for `ContinuumHedge`.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the choice of a learner, and the learners that have no seed.

    Attributes
    ----------
    learners_ : list of learners
        Copies of the learners as they stand.
    weights_ : ndarray of shape (n_learners,)
        It also has the attributes of `ContinuumHedge`.

    Examples
    --------
    >>> from skhedge import LearnerEnsemble
    >>> losses = [[0, 1]] * 300 + [[1, 0]] * 300
    >>> ensemble = LearnerEnsemble(random_state=0).fit(losses)
    >>> ensemble.learners_[ensemble.weights_.argmax()].discount
    0.9
    >>> ensemble.regret_ < -200
    True
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        learners: OnlineLearner | Sequence[OnlineLearner] | None = None,
        param_grid: Any = None,
        theta: Auto = "auto",
        alpha: Auto = "auto",
        rate: Schedule = None,
        discount: Auto = 1.0,
        decision: Decision = "sample",
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.learners = learners
        self.param_grid = param_grid
        self.theta = theta
        self.alpha = alpha
        self.rate = rate
        self.discount = discount
        self.decision = decision
        self.track_regret = track_regret
        self.random_state = random_state

    @property
    def _given(self) -> list[OnlineLearner]:
        if self.learners is None:
            return [ContinuumHedge(decision=self.decision)]
        given = (
            self.learners if isinstance(self.learners, Sequence) else [self.learners]
        )
        if not (given and all(isinstance(one, OnlineLearner) for one in given)):
            raise TypeError(f"learners must be learners of skhedge, got {given!r}.")
        return list(given)

    @property
    def _space(self) -> ContinuumSpace | None:
        spaces = [self.space, *(given_space(one) for one in self._given)]
        return _agreed("space", [space for space in spaces if space is not None], None)

    @property
    def _loss(self) -> Any:
        losses = [self.loss, *(given_loss(one) for one in self._given)]
        losses = [loss for loss in losses if loss != "linear"]
        if any(isinstance(loss, NetWealth) for loss in losses):
            # A portfolio that names no fee takes that of the others.
            if any(isinstance(x, NetWealth) and x != _NO_FEE for x in losses):
                losses = [x for x in losses if x != _NO_FEE]
            losses = [
                _NO_FEE if x in ("log_wealth", LogWealth()) else x for x in losses
            ]
            return _agreed("loss and fee", losses, _NO_FEE)
        return _agreed("loss", losses, "linear")

    @property
    def _takes_missing(self) -> bool:  # type: ignore[override]
        return any(one._takes_missing for one in self._given)

    @property
    def _takes_unbounded(self) -> bool:  # type: ignore[override]
        return all(one._takes_unbounded for one in self._given)

    def _read(
        self, X: Any, y: Any, one_row: bool = False, ordered: bool = True
    ) -> Rounds:
        for one in self._given if self._loss == "linear" else ():
            if getattr(one, "loss", "") is None:  # to a bandit, a table holds actions
                return read_stream(one, X, y, one_row=one_row, ordered=ordered)
        return super()._read(X, y, one_row, ordered)

    def _members(self) -> list[OnlineLearner]:
        """A new learner for each one given, with each setting."""
        given, grid = self._given, self.param_grid
        if grid is None and not isinstance(self.learners, Sequence):
            known = given[0].get_params().keys() - (
                {"alpha"} if getattr(given[0], "rate", None) else set()
            )
            grid = [part for part in _GRID if part.keys() <= known]
        settings = ParameterGrid(grid or {})
        if any(setting.keys() & {"space", "loss", "fee"} for setting in settings):
            raise ValueError("param_grid cannot vary the space, the loss or the fee.")
        space, loss = self._space, self._loss
        return [
            set_loss(clone(one), loss).set_params(space=space, **setting)
            for one in given
            for setting in settings
        ]

    def _start_on_columns(self, labels: Labels) -> State:
        spaces = [default_space(member, labels) for member in self._members()]
        if all(space == spaces[0] for space in spaces):
            return self._start(spaces[0])
        lower, upper = np.stack([space.bounds for space in spaces], axis=1)
        state = self._start(Simplex(spaces[0].n_dims, lower.min(0), upper.max(0)))
        mixture = cast(_Ensemble, state.strategy)
        states = [
            first_state(one, space) for one, space in zip(mixture.learners, spaces)
        ]
        return state.replace(strategy=mixture.replace(states=states))

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Strategy:
        learners = self._members()
        for k, learner in enumerate(learners, 1):
            if learner.random_state is None:
                learner.random_state = seed + k
            learner.track_regret = learner.track_regret and self.track_regret
        rate = RateSchedule.for_hedge(self, math.log(max(len(learners), 2)))
        hedge = hedge_over(len(learners), rate, total.discount, seed)
        return _Ensemble(space, learners, hedge, seed)

    def _first_drifting(
        self, space: ContinuumSpace, decision: str, seed: int
    ) -> Strategy:
        """Only the weights have several discounts. The learners run once."""

        def ensemble(discount: float, seed: int) -> Any:
            return self._first_discounted(space, discount, seed)

        hedge = mixed_discounts(
            lambda *own: ensemble(*own).hedge, decision, seed + _APART
        )
        return ensemble(1.0, seed).replace(hedge=hedge)

    @property
    def learners_(self) -> list[OnlineLearner]:
        """Copies of the learners as they stand."""
        state = self._now()
        mixture = cast(_Ensemble, state.strategy)
        copies = []
        for learner, own in zip(mixture.learners, mixture.states):
            own = own.replace(fitted=state.fitted, labels=state.labels)
            copies.append(with_state(clone(learner), own))
        return copies

    @property
    def weights_(self) -> Array:
        """The chance of each learner in the coming round."""
        return cast(_Ensemble, self._now().strategy).weights


def _agreed(name: str, values: list[Any], default: Any) -> Any:
    """The one value that has been given, if any."""
    if any(value != values[0] for value in values[1:]):
        raise ValueError(f"The learners must share one {name}, got {values}.")
    return values[0] if values else default


class _Ensemble(Mixture):
    """A mixture whose members are the states of `learners`."""

    def __init__(
        self,
        space: ContinuumSpace,
        learners: list[OnlineLearner],
        hedge: Strategy,
        seed: int,
    ) -> None:
        states = [first_state(one, space) for one in learners]
        super().__init__(space, states, hedge, seed)
        self.learners = learners

    @property
    def discount(self) -> float:
        """That of the weights."""
        return cast(Discounts, self.hedge).discount

    def record(self) -> Record:
        """What is saved."""
        members = zip(self.learners, self.states)
        weights = self.hedge.record()
        return {
            "functions": weights["functions"],
            "weights": weights,
            "members": [
                {"learner": one, "state": state.record()} for one, state in members
            ],
        }

    def restored(self, record: Record) -> Self:
        """The ensemble in `record`."""
        return self.replace(
            hedge=self.hedge.restored(record["weights"]),
            learners=[member["learner"] for member in record["members"]],
            states=[resumed_state(m["learner"], m["state"]) for m in record["members"]],
        )
