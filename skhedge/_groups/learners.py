"""Many gradient learners, or many of `CoverHedge`, at once."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.base import clone

from skhedge._driver.access import (
    default_space,
    given_loss,
    given_space,
    seeded_state,
    with_state,
)
from skhedge._driver.rounds import row_reader, table_losses
from skhedge._driver.rows import row_format
from skhedge._groups.members import Call
from skhedge._groups.separate import seeded
from skhedge._groups.stacked import Rule
from skhedge._integrators.draws import pick
from skhedge._integrators.finite import FiniteDensity
from skhedge._integrators.hedge import gibbs_weights, hedge_step
from skhedge._learners.cover_hedge import CoverHedge
from skhedge._learners.gradient_loop import (
    GradientRule,
    RateFormula,
    follow_gradients,
)
from skhedge._learners.point_learner import GradientLearner
from skhedge._learners.scaling import Geometry
from skhedge._learners.stepper import Stepper
from skhedge._numerics.arrays import Array, seed_of
from skhedge._numerics.jit import kernel, larger, vector_kernel
from skhedge._rates.kernels import power_law, rate
from skhedge._regret.record import RegretRecord
from skhedge._tables import Labels, Table, check_market
from skhedge.losses import Link, Loss, NetWealth

# A state starts with the first two; the rest is the rule's.
N_ROUNDS, LOSS, OWN = range(3)
N_CALLS, SEED, SCALE, TOTALS = range(OWN, OWN + 4)  # which for a cover are these
_CACHED = 2**16  # values of a cover at a time


def _is_link(reader: Any) -> bool:
    """Whether a result of `row_reader` is a link; None is the linear one."""
    return reader is None or isinstance(reader, Link)


def _check_markets(call: Call, goes_on: Array) -> None:
    """Refuse prices in place of relatives, as each key's own learner would."""
    labels = Labels(call.X.shape[1])
    for k in np.flatnonzero(~goes_on | (np.diff(call.starts) > 1)):
        rows = call.X[call.starts[k] : call.starts[k + 1]]
        check_market(Table(rows, labels), "relatives", goes_on[k])


class _Learners(Rule):
    """A row of the history is the learner's loss, y and X."""

    methods = "partial_fit", "play", "sample"

    def __init__(self, estimator: Any, labels: Labels | None) -> None:
        super().__init__(estimator, labels)
        self.link = row_reader(given_loss(estimator))
        self.space = given_space(estimator) or default_space(estimator, labels)  # type: ignore[arg-type]
        self.strategy: Any = self._first_state(clone(estimator), 0).strategy

    def _first_state(self, learner: Any, seed: int | None) -> Any:
        state = seeded_state(learner, self.space, seed)
        if not _is_link(self.link):
            return state
        return state.replace(strategy=state.strategy.suited_to(self._example()))

    def _example(self) -> Loss:
        """A round of the kind that will come."""
        return self._losses(np.ones((1, self.space.n_dims)), np.ones(1))

    def _losses(self, X: Array, y: Array | None) -> Loss:
        loss = table_losses(Table(X, Labels(X.shape[1])).finite(), y, self.link)
        if loss.n_dims not in (None, self.space.n_dims):
            raise ValueError("The rows do not fit the space.")
        return loss

    @abstractmethod
    def _sample(self, states: Array, starts: Array) -> Array:
        """An action for each row."""

    @abstractmethod
    def _play(self, states: Array, call: Call, loss: Loss) -> tuple[Array, Array]:
        """Play in place, but for the counts. Give the actions and the losses."""

    @abstractmethod
    def _strategy(self, first: Any, state: Array) -> Any:
        """The strategy that has this state."""

    def run(self, states: Array, call: Call) -> tuple[Any, Array | None]:
        """Advance `states` in place. Give the actions, and rows for the history."""
        if call.method == "sample":
            return self._sample(states, call.starts), None
        loss = self._losses(call.X, call.y)
        if row_format(self.link.__class__).holds_relatives:
            _check_markets(call, states[:, N_ROUNDS] > 0)
        actions, losses = self._play(states, call, loss)
        states[:, N_ROUNDS] += np.diff(call.starts)
        states[:, LOSS] += np.add.reduceat(losses, call.starts[:-1])
        history = None
        if self.estimator.track_regret:
            y = np.full(len(losses), np.nan)
            if call.y is not None and row_format(self.link.__class__).takes_y(
                self.link
            ):
                y = np.asarray(call.y, float)
            history = np.column_stack([losses, y, call.X])
        return actions if call.method == "play" else None, history

    def learner(
        self, state: Array, history: Array | None, seed: int, labels: Labels | None
    ) -> Any:
        """The learner that has this state, and has had these rows."""
        learner = seeded(self.estimator, seed)
        first = self._first_state(learner, None)
        sums = first.sums._replace(loss=float(state[LOSS]))
        if history is not None:
            X, y = history[:, 2:].copy(), history[:, 1].copy()
            loss = self._losses(X, None if np.isnan(y).any() else y)
            sums = first.sums.plus(loss, history[:, 0])
        is_fitted = bool(state[N_ROUNDS])
        own = first.replace(
            strategy=self._strategy(first.strategy, state),
            regret_record=RegretRecord(sums),
            fitted=is_fitted,
            labels=labels if is_fitted else None,
            n_calls=0 if first.strategy.is_deterministic else int(state[N_CALLS]),
        )
        return with_state(learner, own)


class GradientLearners(_Learners):
    """The rule's own part of a state is the `memory` of a `Stepper`."""

    def __init__(self, estimator: Any, labels: Labels | None) -> None:
        super().__init__(estimator, labels)
        self.first = np.append(np.zeros(OWN), self.strategy.memory)

    @classmethod
    def applies(cls, estimator: Any, labels: Labels | None) -> bool:
        """Whether all keys start alike, and nothing in a round needs Python."""
        if not isinstance(estimator, GradientLearner) or estimator.discount == "auto":
            return False
        if isinstance(getattr(estimator, "start", None), str) or not (
            labels or estimator.space
        ):
            return False
        if not _is_link(row_reader(given_loss(estimator))):
            return False
        rule = cls(estimator, labels)
        if not (
            isinstance(rule.strategy, Stepper) and rule.strategy.compiled_constants
        ):
            return False
        return not callable(rule._example().gradient_pointer(rule.space)[0])

    def _sample(self, states: Array, starts: Array) -> Array:
        return states[:, OWN : OWN + self.space.n_dims].repeat(np.diff(starts), axis=0)

    def _play(self, states: Array, call: Call, loss: Loss) -> tuple[Array, Array]:
        gradient, rows = loss.gradient_pointer(self.space)
        actions = np.empty((len(rows), self.space.n_dims))
        arguments = gradient, np.ascontiguousarray(rows), states, call.starts, actions
        if not _follow_all(*self.strategy.compiled_constants + arguments):
            raise ValueError("An action has overflowed.")
        return actions, loss.values_played(actions)

    def _strategy(self, first: Any, state: Array) -> Any:
        return first.copied(n_rounds=int(state[N_ROUNDS])).replace(memory=state[OWN:])


class Covers(_Learners):
    """A state ends in the totals, from which the weights follow."""

    def __init__(self, estimator: Any, labels: Labels | None) -> None:
        super().__init__(estimator, labels)
        density, schedule = self.strategy, self.strategy.setting.rate
        self.first = np.zeros(TOTALS + len(density.points))
        self.first[SCALE] = density.scale
        self.is_thread_safe = _is_link(self.link) and self._example().is_builtin
        self.formula = RateFormula(
            schedule.rule,
            schedule.theta,
            float(schedule.alpha),
            density.discount,
            np.inf,
        )

    @staticmethod
    def applies(estimator: Any, labels: Labels | None) -> bool:
        """Whether it draws afresh, at a rate that has a formula."""
        if type(estimator) is not CoverHedge or not (labels or estimator.space):
            return False
        has_formula = estimator.rate is None or isinstance(estimator.rate, float | int)
        is_row_by_row = not isinstance(estimator.loss, NetWealth)
        is_plain = estimator.decision == "sample" and estimator.discount != "auto"
        return has_formula and is_row_by_row and is_plain

    def started(self, seeds: Array) -> Array:
        """The first states of keys with these seeds."""
        states = super().started(seeds)
        states.view(np.int64)[:, SEED] = list(map(seed_of, seeds.tolist()))
        return states

    def _sample(self, states: Array, starts: Array) -> Array:
        chosen = np.empty(starts[-1], np.int64)
        _draw_all(self.formula, states, starts, chosen)
        return self.strategy.points[chosen]

    def _play(self, states: Array, call: Call, loss: Loss) -> tuple[Array, Array]:
        points = self.strategy.points
        counts = np.diff(call.starts)
        owners = np.arange(len(states)).repeat(counts)
        ages = np.arange(len(owners)) - call.starts[owners]  # in this call
        chosen = np.zeros(len(owners) if call.method == "play" else 0, np.int64)
        losses = np.empty(len(owners))
        size = 1 + _CACHED // len(points)
        for rows in (slice(t, t + size) for t in range(0, len(owners), size)):
            values = np.ascontiguousarray(loss.take(rows).values_at(points))
            own = owners[rows], ages[rows], values, losses[rows], chosen[rows]
            if not _hedge_all(self.formula, states, *own):
                raise ValueError("The losses rule out every action of the cover.")
        states[:, N_CALLS] = 0
        return points[chosen], losses

    def _strategy(self, first: FiniteDensity, state: Array) -> FiniteDensity:
        return first.with_totals(state[TOTALS:], int(state[N_ROUNDS]), state[SCALE])


@kernel
def _follow_all(
    rule: GradientRule,
    schedule: RateFormula,
    geometry: Geometry,
    gradient: int,
    rows: Array,
    states: Array,
    starts: Array,
    actions: Array,
) -> bool:
    """`follow_gradients` for each key. Say whether all points stay finite."""
    n = actions.shape[1]
    table = np.empty((np.diff(starts).max() + 2, n + 2))
    no_numerators = np.empty(0)
    for k in range(len(states)):
        start = starts[k]
        stop = starts[k + 1]
        n_seen = int(states[k, N_ROUNDS])
        if not follow_gradients(
            rule,
            schedule,
            geometry,
            gradient,
            rows[start:stop],
            no_numerators,
            n_seen,
            states[k][OWN:],
            table,
        ):
            return False
        for t in range(stop - start):
            for i in range(n):
                actions[start + t, i] = table[t, i]
    return True


@vector_kernel
def _weigh(formula: RateFormula, state: Array, n_seen: int, weights: Array) -> float:
    """Fill in the weights of a cover after `n_seen` rounds, and give their rate."""
    numerator = power_law(formula.theta, formula.alpha, formula.discount, n_seen)
    eta = rate(numerator, state[SCALE])
    totals = state[TOTALS:]
    minus_least = -np.inf
    for i in range(len(totals)):
        minus_least = larger(minus_least, -totals[i])
    gibbs_weights(weights[:0], totals, -minus_least, eta, weights)
    return eta


@kernel
def _draw_all(
    formula: RateFormula, states: Array, starts: Array, chosen: Array
) -> None:
    weights = np.empty((1, states.shape[1] - TOTALS))
    seeds = states.view(np.int64)
    for k in range(len(states)):
        n_seen = int(states[k, N_ROUNDS])
        _weigh(formula, states[k], n_seen, weights[0])
        for t in range(starts[k], starts[k + 1]):
            call = int(states[k, N_CALLS])
            chosen[t] = pick(weights, 1, seeds[k, SEED], n_seen, call)[0, 0]
            states[k, N_CALLS] += 1


@kernel
def _hedge_all(
    formula: RateFormula,
    states: Array,
    owners: Array,
    ages: Array,
    values: Array,
    losses: Array,
    chosen: Array,
) -> bool:
    """`hedge_step` for each row, with a draw if wanted. Say if points are left."""
    rule, theta, alpha, discount, _ = formula
    weights = np.empty((1, values.shape[1]))
    seeds = states.view(np.int64)
    for t in range(len(values)):
        state = states[owners[t]]
        n_seen = int(state[N_ROUNDS]) + ages[t]
        eta = _weigh(formula, state, n_seen, weights[0])
        if len(chosen):
            chosen[t] = pick(weights, 1, seeds[owners[t], SEED], n_seen, 0)[0, 0]
        step = hedge_step(
            values[t],
            weights[0][:0],
            state[TOTALS:],
            weights[0],
            eta,
            power_law(theta, alpha, discount, n_seen + 1),
            rule,
            state[SCALE],
            discount,
        )
        if step.log_factor == -np.inf:
            return False
        losses[t], state[SCALE] = step.loss, step.scale
    return True
