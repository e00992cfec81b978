"""Follow the regularized leader over experts that come and go, at several paces.

With r_k the regret against expert k on a round's tangent plane, a learner keeps the
discounted sums R_k of r_k and Q_k of r_k², and the largest r², B. It plays::

    w_k ∝ u_k max(1 + θ u_k R_k, 0),    u_k = 1 / sqrt(Q_k + B)

So each expert has its own rate, as in Gaillard, Stoltz and van Erven (2014), and units
cancel. A few such learners differ in discount and θ. A last one, by the same rule,
weighs their forecasts. An absent expert has no weight and no regret.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel, larger, vector_inline
from skhedge._numerics.vectors import add, dot
from skhedge.losses._regression import _envelope_slope

PACES = np.array([[1, 1], [1, 4], [0.98, 2], [0.9, 2], [1, 2]], float)  # discount, θ
N_LEARNERS = len(PACES) - 1


class Bank(NamedTuple):
    """What the learners remember; the last row is for the one that weighs them."""

    regrets: Array
    squares: Array
    scalars: Array  # B; the offset; and for its step Σ g², Σ |error| and Σ 1

    @classmethod
    def new(cls, n_experts: int) -> "Bank":
        """Before any round."""
        sums = np.zeros((2, len(PACES), max(n_experts, N_LEARNERS)))
        return cls(sums[0], sums[1], np.zeros((len(PACES), 5)))


@inline
def _weigh(bank: Bank, m: int, awake: Array, weights: Array) -> None:
    regrets, squares = bank.regrets[m], bank.squares[m]
    largest, theta = bank.scalars[m, 0] + 1e-300, PACES[m, 1]
    for k in range(len(awake)):
        unit = 1 / np.sqrt(squares[k] + largest)
        weights[k] = awake[k] * unit * larger(1 + theta * unit * regrets[k], 1e-12)
    total = dot(awake, weights)
    for k in range(len(awake)):
        weights[k] *= 1 / total


@vector_inline
def _learn(
    bank: Bank, m: int, awake: Array, x: Array, mix: float, slope: float
) -> None:
    regrets, squares, discount = bank.regrets[m], bank.squares[m], PACES[m, 0]
    largest, total, count = discount * bank.scalars[m, 0], 0.0, 0.0
    for k in range(len(awake)):
        regret = awake[k] * slope * (mix - x[k])
        regrets[k] = discount * regrets[k] + regret
        squares[k] = discount * squares[k] + regret * regret
        largest = larger(largest, regret * regret)
        total, count = total + regret * regret, count + awake[k]
    for k in range(len(awake) * (count < len(awake))):  # or it would return too bold
        squares[k] += (1 - awake[k]) * total / count
    bank.scalars[m, 0] = largest


@inline
def _shift(
    own: Array, discount: float, theta: float, error: float, slope: float
) -> None:
    """Move an offset by AdaGrad's step, in units of the usual error."""
    own[2] = discount * own[2] + slope * slope
    own[3], own[4] = discount * own[3] + abs(error), discount * own[4] + 1
    own[1] -= 0.25 * theta * own[3] / own[4] * slope / np.sqrt(own[2] + 1e-300)


@kernel
def _centre(row: Array, x: Array, awake: Array) -> float:
    """Take one forecast off the others, so that equal ones cancel; NaN if none is."""
    level = np.nan
    for k in range(len(row)):
        level = row[k] if np.isnan(level) else level
        awake[k] = not np.isnan(row[k])
        x[k] = row[k] - level if awake[k] else 0.0
    return level


@kernel
def aggregate(
    bank: Bank,
    X: Array,
    notes: Array,
    due: Array,
    loss: tuple[float, float, float, bool, bool],
    weights: Array,
) -> None:
    """Forecast the last rounds, one for each row of `weights`, and learn as is due.

    A row of `notes` holds the target and what is filled in here: the forecast, each
    learner's mix, and each one's forecast. The last two are less one expert's.
    `due[t]` rounds are learnt before the t-th new forecast, and `due[-1]` in all.
    `loss` is the link's shape, whether it is relative, and whether to fit offsets.
    """
    (n_new, n), M, learnt = weights.shape, N_LEARNERS, 0
    low, high, width, relative, offsets = loss
    x, awake, own = np.empty(n), np.empty(n), np.empty(n)
    everyone, shares, centred, level = np.ones(M), np.empty(M), -1, np.nan
    for t in range(n_new + 1):
        while learnt < due[t]:
            row = notes[learnt]
            if centred != learnt:
                centred, level = learnt, _centre(X[learnt], x, awake)
            learnt, y = learnt + 1, row[0] - level
            if np.isnan(y):
                continue
            mixes, said = row[2 : 2 + M], row[2 + M :]
            size = 1 / abs(row[0]) if relative else 1.0
            for m in range(M + 1):
                error = said[m] - y
                error *= abs(error) > 1e-13 * abs(row[0])  # rounding picks no side
                slope = size * _envelope_slope(error, low, high, width)
                if m == M:
                    _learn(bank, M, everyone, said, said[M], slope)
                    break
                _learn(bank, m, awake, x, mixes[m], slope)
                if offsets:
                    _shift(bank.scalars[m], PACES[m, 0], PACES[m, 1], error, slope)
        if t == n_new:
            return
        centred = len(X) - n_new + t
        row = notes[centred]
        level = _centre(X[centred], x, awake)
        if np.isnan(level):
            row[1] = np.nan
            continue
        mixes, said = row[2 : 2 + M], row[2 + M :]
        _weigh(bank, M, everyone, shares)
        said[M] = 0.0
        for m in range(M):
            _weigh(bank, m, awake, own)
            add(weights[t], shares[m], own)
            mixes[m] = dot(own, x)
            said[m] = mixes[m] + bank.scalars[m, 1]
            said[M] += shares[m] * (said[m] - said[0])
        said[M] += said[0]
        row[1] = level + said[M]
