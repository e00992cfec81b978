"""Quantiles around a forecast, which are tracked so that they hold in the long run.

The quantile at level q is the forecast plus θ_q times a scale. After each round θ_q
takes a step along the pinball loss's gradient, q - 1[y <= quantile], as in the quantile
tracking of Angelopoulos, Candès and Tibshirani (2023). The steps add up to the distance
that θ_q has moved. So while it stays bounded, the share of the targets below the
quantile tends to q, on any stream.

The scale is the usual size of an error, times a learnt factor, and the forecast gets a
learnt shift. Both are linear in the same features: how the latest errors and the
experts' spread compare with their usual sizes, the latest errors' signs, and where each
expert stands. All levels share them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel

# Of `Tracker.sums`.
COUNT, USUAL, LATEST, PEAK, SPREAD, BIAS, LAST, WEIGHT, RMS_WEIGHT = range(9)
N_SUMS = 9
# Of a row that `track` fills in: the scale and the centre, the features, the quantiles.
SCALE, CENTRE, FEATURES = range(3)
N_OWN_FEATURES = 4  # two ratios, the bias and the last error; then each expert's

# The constants were chosen on the series of doc/benchmarks.rst.
_USUAL_RATE, _LATEST_RATE, _BIAS_RATE = 0.02, 0.25, 0.3  # of those running means
_FIRST_POWER = 0.15  # of each ratio in the scale
# Gradient steps for the centre and the log of the scale, over the features' squared
# norm plus the least one. They are longer at first, by 1 + 200 / (50 + n).
_CENTRE_STEP, _SCALE_STEP, _LEAST_NORM = 0.04, 0.015, 4.0
_EARLY, _EARLY_ROUNDS = 200.0, 50
_MOST_DEVIATION = 4.0  # of an expert, in usual errors
_MOST_LOG_SCALE = 2.5  # over the usual error
_MOST_LOG_RATIO = 1.5
_MOST_ERROR = 8.0  # times the usual one, so that an outlier does not widen all for long
# Or so many times the recent peak. Large errors that recur, as where demand is mostly
# zero, must count in full, or the scale would collapse.
_OVER_PEAK = 2.0
_MOST_WEIGHT = 100.0  # times the mean, so that one round does not silence all others
_LOGISTIC = 0.72  # the first θ are those of a logistic law with a mean size of 1
# A step is about 1 / n over the density, as for a sample quantile, but never less than
# on so many rounds: the quantiles must be able to follow a shift.
_FIRST_ROUNDS, _MOST_ROUNDS, _GAIN = 12, 250, 1.3
_MOST_BLIND = 0.3  # the sum of the steps within a lag; from about 1 on they oscillate
_SHARED, _NEIGHBOURS = 0.5, 0.5  # a step's share that goes to levels so near, in logits


class Tracker(NamedTuple):
    """What the quantiles remember."""

    levels: Array  # rising
    steps: Array  # (n_levels, n_levels), from the gradients to the steps
    thetas: Array
    sums: Array
    coefficients: Array  # (2, n_features), for the centre and the log of the scale
    lag: int  # the most rounds that are forecast while one's target is on its way

    @classmethod
    def new(cls, levels: Array, n_experts: int, lag: int) -> Tracker:
        """Before any round."""
        logits = logit(levels)
        sums = np.zeros(N_SUMS)
        near = np.exp(-np.abs(logits - logits[:, None]) / _NEIGHBOURS)
        near /= near.sum(axis=1, keepdims=True)
        mixed = (1 - _SHARED) * np.eye(len(levels)) + _SHARED * near
        coefficients = np.zeros((2, N_OWN_FEATURES + n_experts))
        coefficients[1, :2] = _FIRST_POWER
        steps = mixed * _LOGISTIC / (levels * (1 - levels))
        return cls(levels, steps, _LOGISTIC * logits, sums, coefficients, lag)

    def copied(self) -> Tracker:
        """A copy that `track` may change."""
        changing = "thetas", "sums", "coefficients"
        return self._replace(**{name: getattr(self, name).copy() for name in changing})

    @property
    def row_size(self) -> int:
        """That of the rows which `track` fills in."""
        return FEATURES + self.coefficients.shape[1] + len(self.levels)


@inline
def _spread(forecasts: Array) -> float:
    """The mean distance of the experts who are there from their mean."""
    total = count = distance = 0.0
    for value in forecasts:
        if not np.isnan(value):
            total, count = total + value, count + 1
    for value in forecasts:
        if not np.isnan(value):
            distance += abs(value - total / count)
    return distance / max(count, 1)


@inline
def _log_ratio(value: float, usual: float) -> float:
    if not usual > 0:
        return 0.0
    return min(max(np.log(value / usual), -_MOST_LOG_RATIO), _MOST_LOG_RATIO)


@inline
def _deviation(value: float, usual: float) -> float:
    """In usual errors; 0 if it is unknown."""
    if np.isnan(value) or not usual > 0:
        return 0.0
    return min(max(value / usual, -_MOST_DEVIATION), _MOST_DEVIATION)


@inline
def _issue(tracker: Tracker, experts: Array, forecast: float, row: Array) -> None:
    _, _, thetas, sums, coefficients, _ = tracker
    spread = _spread(experts)
    usual = sums[USUAL]
    features = row[FEATURES : -len(thetas)]
    features[0] = _log_ratio(sums[LATEST], usual)
    features[1] = _log_ratio(spread, sums[SPREAD])
    features[2], features[3] = (
        _deviation(sums[BIAS], usual),
        _deviation(sums[LAST], usual),
    )
    for k in range(len(experts)):
        features[N_OWN_FEATURES + k] = _deviation(experts[k] - forecast, usual)
    shift = log_scale = 0.0
    for i in range(len(features)):
        shift += coefficients[0, i] * features[i]
        log_scale += coefficients[1, i] * features[i]
    log_scale = min(max(log_scale, -_MOST_LOG_SCALE), _MOST_LOG_SCALE)
    row[SCALE] = usual * np.exp(log_scale) if sums[COUNT] else spread
    row[CENTRE] = forecast + min(usual, row[SCALE]) * shift
    for j in range(len(thetas)):
        row[j - len(thetas)] = row[CENTRE] + row[SCALE] * thetas[j]


@inline
def _damped(step: float, lag: int) -> float:
    """A step so short that `lag` of them, taken on old news, do not overshoot."""
    return step / (1 + step * lag / _MOST_BLIND)


@inline
def _relative_weight(sums: Array, weight: float) -> float:
    """Note a round's weight, and give it over the root mean square of the weights.

    So uneven weights make the steps no noisier than even ones.
    """
    if sums[WEIGHT] > 0:
        weight = min(weight, _MOST_WEIGHT * sums[WEIGHT])
    rate = max(1 / sums[COUNT], 1 / _MOST_ROUNDS)
    sums[WEIGHT] += rate * (weight - sums[WEIGHT])
    # The squares of weights that decay exponentially would underflow.
    earlier = np.sqrt(1 - rate) * sums[RMS_WEIGHT]
    sums[RMS_WEIGHT] = np.hypot(earlier, np.sqrt(rate) * weight)
    return weight / sums[RMS_WEIGHT]


@inline
def _note_error(sums: Array, error: float, spread: float) -> None:
    """Update the running means of the errors, and of the experts' spread."""
    size = abs(error)
    rate = max(1 / sums[COUNT], _USUAL_RATE)
    if sums[COUNT] > _FIRST_ROUNDS and sums[USUAL] > 0:
        usual = max(sums[USUAL], sums[LATEST])
        size = min(size, max(_MOST_ERROR * usual, _OVER_PEAK * sums[PEAK]))
        spread = min(spread, _MOST_ERROR * sums[SPREAD]) if sums[SPREAD] else spread
    sums[LAST] = np.copysign(size, error)
    sums[BIAS] += _BIAS_RATE * (sums[LAST] - sums[BIAS])
    sums[USUAL] += rate * (size - sums[USUAL])
    sums[LATEST] += max(rate, _LATEST_RATE) * (size - sums[LATEST])
    sums[SPREAD] += rate * (spread - sums[SPREAD])
    fade = 1 - 1 / _MOST_ROUNDS if sums[COUNT] > _FIRST_ROUNDS else 1.0
    sums[PEAK] = max(size, fade * sums[PEAK])
    if sums[COUNT] == _FIRST_ROUNDS:
        _forget_early_outlier(sums, spread)


@inline
def _forget_early_outlier(sums: Array, spread: float) -> None:
    """The first errors have none before them to be judged by, so judge them now."""
    others = sums[USUAL] * _FIRST_ROUNDS - sums[PEAK]  # the sum of all but the largest
    if sums[PEAK] > _MOST_ERROR * others > 0:
        sums[USUAL] = sums[LATEST] = sums[PEAK] = others / (_FIRST_ROUNDS - 1)
        sums[BIAS] = sums[LAST] = 0.0
        sums[SPREAD] = min(sums[SPREAD], _MOST_ERROR * spread)


@inline
def _learn(
    tracker: Tracker, experts: Array, error: float, y: float, weight: float, row: Array
) -> None:
    levels, steps, thetas, sums, coefficients, lag = tracker
    sums[COUNT] += 1
    weight = _relative_weight(sums, weight)
    if row[SCALE] > 0:
        pace = weight * _damped(
            _GAIN / min(sums[COUNT] + _FIRST_ROUNDS, _MOST_ROUNDS), lag
        )
        for k in range(len(levels)):
            gradient = pace * (levels[k] - (y <= row[k - len(levels)]))
            for j in range(len(levels)):
                thetas[j] += steps[j, k] * gradient
        for j in range(1, len(thetas)):  # an insertion sort: few are ever out of place
            while j and thetas[j] < thetas[j - 1]:
                thetas[j], thetas[j - 1] = thetas[j - 1], thetas[j]
                j -= 1
        miss = (y - row[CENTRE]) / row[SCALE]
        features = row[FEATURES : -len(levels)]
        pull = min(max(miss, -1.0), 1.0)
        most = max(_MOST_ERROR, sums[PEAK] / sums[USUAL] if sums[USUAL] else 0.0)
        surprise = min(abs(miss), most) - 1  # by Laplace's likelihood
        own_norm = experts_norm = _LEAST_NORM
        for i in range(len(features)):
            own_norm += features[i] ** 2 * (i < N_OWN_FEATURES)
            experts_norm += features[i] ** 2 * (i >= N_OWN_FEATURES)
        boost = 1 + _EARLY / (sums[COUNT] + _EARLY_ROUNDS)
        boost = weight * _damped(boost * _CENTRE_STEP, lag) / _CENTRE_STEP
        for i in range(len(features)):
            step = (
                boost * features[i] / (own_norm if i < N_OWN_FEATURES else experts_norm)
            )
            coefficients[0, i] += _CENTRE_STEP * pull * step
            coefficients[1, i] += _SCALE_STEP * surprise * step
    _note_error(sums, error, _spread(experts))


@kernel
def track(tracker: Tracker, X: Array, outcomes: Array, due: Array, rows: Array) -> None:
    """Fill in the last `rows`, one for each entry of `due` but its last, in place.

    A row of `outcomes` holds the target, the forecast and the weight. `due` is as for
    `aggregate`. The rows before the new ones are as they were filled in.
    """
    learnt = 0
    first = len(X) - len(due) + 1
    for t in range(len(due)):
        while learnt < due[t]:
            y = outcomes[learnt, 0]
            forecast = outcomes[learnt, 1]
            weight = outcomes[learnt, 2]
            if weight > 0 and not np.isnan(y - forecast):
                _learn(tracker, X[learnt], y - forecast, y, weight, rows[learnt])
            learnt += 1
        if first + t < len(X):
            _issue(tracker, X[first + t], outcomes[first + t, 1], rows[first + t])
