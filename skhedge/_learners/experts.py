"""Follow the regularized leader over experts that come and go, at several rates.

With r_k the regret against expert k on a round's tangent plane, a learner keeps the
discounted sums R_k of r_k and Q_k of r_k², and the largest r², B. It plays::

    w_k ∝ u_k max(1 + θ u_k R_k, 0),    u_k = 1 / sqrt(Q_k + B)

So each expert has its own rate, as in Gaillard, Stoltz and van Erven (2014), and units
cancel. A few such learners differ in discount and θ. A last one, by the same rule,
weighs their forecasts. An absent expert has no weight and no regret.
A round with lone huge regrets, as one bad forecast or target makes, is clipped.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel, larger, vector_inline
from skhedge._numerics.vectors import add, dot, half_range
from skhedge._rates.clipping import COUNT, LARGEST, admit
from skhedge.losses import Envelope, envelope_slope

SETTINGS = np.array([[1, 1], [1, 4], [0.98, 2], [0.9, 2], [1, 2]], float)  # discount, θ
N_LEARNERS = len(SETTINGS) - 1
N_NOTES = 3 + 2 * N_LEARNERS  # in a row; see `aggregate`

LossShape = tuple[float, float, float, bool, bool]


class Settings(NamedTuple):
    """The parameters of an aggregator, checked."""

    link: Envelope
    is_relative: bool
    has_offset: bool
    delay: int
    block: int
    quantiles: tuple[float, ...] = ()  # if there are many, around the median

    @property
    def shape(self) -> LossShape:
        """The loss, as `aggregate` takes it."""
        low, high, width = map(float, self.link.kernel_parameters)
        return low, high, width, self.is_relative, self.has_offset

    def due(self, n_seen: int, n_waiting: int, n_new: int) -> Array:
        """`due` for `aggregate`, if the first of its rounds are waiting ones."""
        rounds = np.arange(n_seen - self.delay, n_seen - self.delay + n_new + 1)
        return np.maximum(rounds // self.block * self.block - n_seen + n_waiting, 0)


class Bank(NamedTuple):
    """What the learners remember; the last row is for the one that weighs them."""

    regrets: Array
    squares: Array
    scalars: Array  # B; the offset; and for its step Σ g², Σ |error| and Σ 1
    histories: Array  # for clipping: of a round's largest regret, and its largest error

    @classmethod
    def new(cls, n_experts: int) -> Bank:
        """Before any round."""
        sums = np.zeros((2, len(SETTINGS), max(n_experts, N_LEARNERS)))
        return cls(sums[0], sums[1], np.zeros((len(SETTINGS), 5)), np.zeros((2, 2)))

    def widened(self, places: list[int], n_experts: int) -> Bank:
        """With the old experts at `places`, and new ones that were absent so far.

        Those have no regret, and their Q has grown by the mean of the others'.
        """
        new = Bank.new(n_experts)
        M = N_LEARNERS
        n_old = len(places)
        new.squares[:M, :n_experts] = self.squares[:M, :n_old].mean(axis=1)[:, None]
        for wide, old in zip(new[:2], self[:2]):
            wide[:M, places], wide[M, :M] = old[:M, :n_old], old[M, :M]
        return self._replace(regrets=new.regrets, squares=new.squares)


@vector_inline
def _weigh(bank: Bank, m: int, awake: Array, weights: Array) -> None:
    regrets, squares = bank.regrets[m], bank.squares[m]
    largest, theta = bank.scalars[m, 0] + 1e-300, SETTINGS[m, 1]
    for k in range(len(awake)):
        unit = 1 / np.sqrt(squares[k] + largest)
        weights[k] = awake[k] * unit * larger(1 + theta * unit * regrets[k], 1e-12)
    total = dot(awake, weights)
    for k in range(len(awake)):
        weights[k] *= 1 / total


@vector_inline
def _learn(
    bank: Bank,
    m: int,
    awake: Array,
    x: Array,
    mix: float,
    slope: float,
    past_share: float,
) -> None:
    regrets, squares = bank.regrets[m], bank.squares[m]
    fade = SETTINGS[m, 0] * past_share
    fade_squares = fade * past_share
    largest = fade_squares * bank.scalars[m, 0]
    total = 0.0
    count = 0.0
    for k in range(len(awake)):
        regret = awake[k] * slope * (mix - x[k])
        regrets[k] = fade * regrets[k] + regret
        squares[k] = fade_squares * squares[k] + regret * regret
        largest = larger(largest, regret * regret)
        total, count = total + regret * regret, count + awake[k]
    if count < len(awake):  # the rate of an absent expert falls as the others' do
        for k in range(len(awake)):
            squares[k] += (1 - awake[k]) * total / count
    bank.scalars[m, 0] = largest


@inline
def _shift(own: Array, m: int, error: float, slope: float, moves: bool) -> None:
    """Move an offset by AdaGrad's step, in units of the usual error."""
    discount, theta = SETTINGS[m, 0], SETTINGS[m, 1]
    own[2] = discount * own[2] + slope * slope
    own[3], own[4] = discount * own[3] + abs(error), discount * own[4] + 1
    if moves:
        own[1] -= 0.25 * theta * own[3] / own[4] * slope / np.sqrt(own[2] + 1e-300)


@inline
def _error(forecast: float, y: float, level: float) -> float:
    """That of a forecast less `level`; 0 if it is only rounding."""
    error = forecast - (y - level)
    return error if abs(error) > 1e-13 * abs(y) else 0.0


@inline
def _learn_round(
    bank: Bank,
    row: Array,
    x: Array,
    awake: Array,
    level: float,
    weight: float,
    loss: LossShape,
    work: Array,
) -> None:
    """Learn from a row of notes. `level` has been taken off the forecasts `x`."""
    low, high, width, relative, offsets = loss
    M = N_LEARNERS
    everyone, errors, slopes = work[0, :M], work[1], work[2]
    mixes, said = row[2 : 2 + M], row[2 + M :]
    size = 1 / abs(row[0]) if relative else 1.0
    spread = 2 * half_range(x)
    largest_regret = largest_error = 0.0
    for m in range(M + 1):
        errors[m] = _error(said[m], row[0], level)
        slopes[m] = size * envelope_slope(errors[m], low, high, width)
        largest_regret = max(largest_regret, abs(slopes[m]) * spread)
        largest_error = max(largest_error, abs(errors[m]))

    share, past_share = admit(bank.histories[0], largest_regret)
    for m in range(M):
        _learn(bank, m, awake, x, mixes[m], weight * share * slopes[m], past_share)
    if not offsets:
        _learn(bank, M, everyone, said, said[M], weight * share * slopes[M], past_share)
        return
    error_share, past_error_share = admit(bank.histories[1], largest_error)
    share = min(share, error_share)  # offsets differ even where all experts agree
    _learn(bank, M, everyone, said, said[M], weight * share * slopes[M], past_share)
    is_judged = bank.histories[1, COUNT] > 1  # the first error may be the bad one
    is_of_format_1 = bank.histories[1, LARGEST] == np.inf  # so it keeps its old rule
    for m in range(M):
        if past_error_share < 1:
            bank.scalars[m, 2:] = 0.0
        # Of the offset as it is now. After a delay, the errors of earlier ones would
        # push it past its goal, and each step would be longer than the last.
        forecast = said[m] if is_of_format_1 else mixes[m] + bank.scalars[m, 1]
        error = error_share * _error(forecast, row[0], level)
        slope = weight * size * envelope_slope(error, low, high, width)
        _shift(bank.scalars[m], m, error, slope, is_judged)


def levels(X: Array) -> Array:
    """What `_centre` takes off each row, of shape (n_rounds, 1)."""
    return np.take_along_axis(X, np.isnan(X).argmin(axis=1)[:, None], axis=1)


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
    sample_weights: Array,
    due: Array,
    loss: LossShape,
    weights: Array,
) -> None:
    """Forecast the last rounds, one for each row of `weights`, and learn as is due.

    A row of `notes` holds the target and what is filled in here: the forecast, each
    learner's mix, and each one's forecast. The last two are less one expert's.
    `due[t]` rounds are learnt before the t-th new forecast, and `due[-1]` in all.
    `loss` is the link's shape, whether it is relative, and whether to fit offsets.
    """
    n_new, n = weights.shape
    M = N_LEARNERS
    learnt = 0
    x, awake, own = np.empty(n), np.empty(n), np.empty(n)
    work = np.ones((3, M + 1))
    shares = np.empty(M)
    centred = -1
    level = np.nan
    everyone = work[0, :M]
    for t in range(n_new + 1):
        while learnt < due[t]:
            row = notes[learnt]
            if centred != learnt:
                centred = learnt
                level = _centre(X[learnt], x, awake)
            weight = sample_weights[learnt]
            if weight > 0 and not np.isnan(row[0] - level):
                _learn_round(bank, row, x, awake, level, weight, loss, work)
            learnt += 1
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
