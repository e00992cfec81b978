"""Many of `ExpertAggregator` at once."""

from typing import Any

import numpy as np

from skhedge._groups.members import Call
from skhedge._groups.stacked import Rule
from skhedge._learners.experts import N_LEARNERS, N_NOTES, Bank, LossShape, aggregate
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._saving import describe, rebuild
from skhedge._tables import Labels, Table, read_target, required_target
from skhedge.forecasting import ExpertAggregator


class Aggregators(Rule):
    """A state is a flat `Bank`. A row of the history is y, forecast, X and weights."""

    methods = "partial_fit", "play", "predict"

    def __init__(self, estimator: ExpertAggregator, labels: Labels) -> None:
        super().__init__(estimator, labels)
        self.n_experts = labels.n_features_in_
        self.settings = estimator._settings()
        self.first = np.concatenate([part.ravel() for part in Bank.new(self.n_experts)])

    @staticmethod
    def applies(estimator: Any, labels: Labels | None) -> bool:
        """Whether the state has a fixed shape: one forecast, and no targets wait."""
        if type(estimator) is not ExpertAggregator or labels is None:
            return False
        return (estimator.delay, estimator.block, np.ndim(estimator.quantile)) == (
            0,
            1,
            0,
        )

    def run(self, states: Array, call: Call) -> tuple[Any, Array | None]:
        """Advance `states` in place. Give the forecasts, and rows for the history."""
        X, n, learns = call.X, self.n_experts, call.method != "predict"
        table = Table(X, Labels(n)).finite(missing=True)
        rows = np.zeros((len(X), 2 + 2 * n))
        if learns:
            y = required_target(call.y, self.estimator)
            rows[:, 0] = y = read_target(y, table, missing=True)
            if self.settings.is_relative and not y.all():
                raise ValueError("A percentage of y = 0 has no meaning.")
        if not _aggregate_all(
            states, call.starts, X, learns, self.settings.shape, rows
        ):
            raise ValueError("The squares of the losses overflow: use larger units.")
        forecasts = None if call.method == "partial_fit" else rows[:, 1]
        return forecasts, rows if learns else None

    def learner(
        self, state: Array, history: Array | None, seed: int, labels: Labels | None
    ) -> Any:
        """The aggregator that has this state, and has had these rows."""
        assert history is not None
        assert labels is not None
        bank = _bank_of(state, self.n_experts)
        n = self.n_experts
        rounds = {
            "outcomes": history[:, :2],
            "experts": history[:, 2 : 2 + n],
            "weights": history[:, 2 + n :],
            "index": None,
        }
        record = {
            "settings": tuple(self.settings),
            "labels": labels.record(),
            "n_rounds": len(history),
            "regrets": bank.regrets,
            "squares": bank.squares,
            "scalars": bank.scalars,
            "clipping": bank.histories,
            "waiting": None,
            "history": [rounds],
        }
        return rebuild(describe(self.estimator) | {"record": record})


@kernel
def _bank_of(state: Array, n_experts: int) -> Bank:
    """Views of the parts of a state."""
    n_rows = N_LEARNERS + 1
    size = (N_LEARNERS + 1) * max(n_experts, N_LEARNERS)
    return Bank(
        state[:size].reshape(n_rows, -1),
        state[size : 2 * size].reshape(n_rows, -1),
        state[2 * size : -4].reshape(n_rows, -1),
        state[-4:].reshape(2, 2),
    )


@kernel
def _aggregate_all(
    states: Array, starts: Array, X: Array, learns: bool, loss: LossShape, rows: Array
) -> bool:
    """`aggregate` for each key. `rows` hold y, and get the rest. False on overflow."""
    n = X.shape[1]
    notes = np.zeros((len(X), N_NOTES))
    weights = np.zeros(X.shape)
    ones = np.ones(len(X))
    due = np.arange(len(X) + 1) * learns
    is_finite = True
    for t in range(len(X)):
        notes[t, 0] = rows[t, 0]
    for k in range(len(states)):
        own = slice(starts[k], starts[k + 1])
        bank = _bank_of(states[k], n)
        n_rounds = starts[k + 1] - starts[k]
        aggregate(
            bank, X[own], notes[own], ones, due[: n_rounds + 1], loss, weights[own]
        )
        is_finite &= bank.squares.sum() < np.inf
    for t in range(len(X)):
        rows[t, 1] = notes[t, 1]
        for j in range(n):
            rows[t, 2 + j], rows[t, 2 + n + j] = X[t, j], weights[t, j]
    return is_finite
