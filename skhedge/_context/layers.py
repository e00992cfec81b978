"""A small neural network, and its training by stochastic gradient descent.

The features' embeddings sum to the inputs of two hidden layers; the second also gets
the first's outputs. The action's embeddings sum to a *head*: the second layer's biases,
and the weights that read it out. So the features are passed through once for any number
of actions, and a threshold in the action that moves with them takes only a few units.

Every row of weights has two halves, one for each of those two parts.
"""

from typing import NamedTuple

import numpy as np

from skhedge._context.inputs import N_ENTRIES, Inputs, look_up
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import nan_safe_vector_kernel, vector_inline

WIDTH = 32  # units in a layer: so many fill two vector registers
BIAS, HEADS = WIDTH, WIDTH + 1  # the rows of `Weights.layers` after the dense layer's
CONSTANT_UNIT = 2.0  # the value of unit 0, whose weight is the action's own effect
LOG_SCALES = -7.0, 3.0  # the range of the log of a target's scale, standardised

single = np.float32  # twice as many fit a vector register
_LEAK = 0.05  # of the second layer; without it all units can die, and play gets stuck
# A step's length for each part, over the root mean square of that part's gradient.
_FEATURE_STEP, _ACTION_STEP, _DENSE_STEP, _HEAD_STEP = 0.015, 0.006, 0.02, 0.006
_SQUARES_RATE = 0.002  # those means are over about 500 steps
_HUBER = 2.0  # scales, beyond which an error pulls no harder on the location
_SCALE_WEIGHT = 0.25  # of the scale's gradient, so that it cannot spoil the location
_TINY = 1e-12


class Weights(NamedTuple):
    """All are float32, with 2 `WIDTH` columns."""

    features: Array  # with the rows of `Inputs`
    actions: Array
    layers: Array  # the dense layer in the first half, the biases, and a head an output


class Samples(NamedTuple):
    """Rounds to learn from."""

    X: Array
    actions: Array  # with no column if the targets do not depend on them
    y: Array  # of shape (n_rounds, n_targets)


@vector_inline
def _embed(weights: Array, rows: Array, shares: Array, out: Array) -> None:
    for i in range(2 * WIDTH):
        out[i] = 0
    for entry in range(len(rows)):
        share = shares[entry]
        if share != 0:
            row = np.uint64(rows[entry])
            for i in range(2 * WIDTH):
                out[i] += share * weights[row, i]


@vector_inline
def _hidden(layers: Array, units: Array) -> None:
    """From the features' embedding to the inputs of both layers, in place."""
    for i in range(2 * WIDTH):
        units[i] += layers[BIAS, i]
    for h in range(WIDTH):
        output = units[h]
        if output > 0:
            for g in range(WIDTH):
                units[WIDTH + g] += output * layers[h, g]


@vector_inline
def _activation(z: np.float32, unit: int) -> np.float32:
    return max(z, single(_LEAK) * z) if unit else single(CONSTANT_UNIT)


@vector_inline
def _output(units: Array, head: Array) -> np.float32:
    total = single(0)
    for g in range(WIDTH):
        total += head[WIDTH + g] * _activation(units[WIDTH + g] + head[g], g)
    return total


@nan_safe_vector_kernel
def predict(
    features: Inputs,
    actions: Inputs,
    weights: Weights,
    X: Array,
    points: Array,
    is_paired: bool,
    centre: Array,
    spread: Array,
    out: Array,
) -> None:
    """Fill `out[output, t, a]` for each row and point; if paired, for its own point.

    Outputs are in the targets' units. The locations come first, and then any scales.
    """
    n_outputs = len(weights.layers) - HEADS
    size = N_ENTRIES * max(len(features.columns), len(actions.columns))
    rows = np.empty(size, np.int64)
    shares = np.empty(size, single)
    heads = np.empty((len(points), n_outputs, 2 * WIDTH), single)
    units = np.empty(2 * WIDTH, single)
    n_used = N_ENTRIES * len(actions.columns)
    for a in range(len(points)):
        look_up(actions, points[a], rows, shares)
        _embed(weights.actions, rows[:n_used], shares, units)
        for output in range(n_outputs):
            for i in range(2 * WIDTH):
                heads[a, output, i] = units[i] + weights.layers[HEADS + output, i]
    n_used = N_ENTRIES * len(features.columns)
    for t in range(len(X)):
        look_up(features, X[t], rows, shares)
        _embed(weights.features, rows[:n_used], shares, units)
        _hidden(weights.layers, units)
        for output in range(n_outputs):
            k = output // 2
            for a in range(out.shape[2]):
                value = float(_output(units, heads[t if is_paired else a, output]))
                if output % 2:
                    value = min(max(value, LOG_SCALES[0]), LOG_SCALES[1])
                    out[len(centre) + k, t, a] = spread[k] * np.exp(value)
                else:
                    out[k, t, a] = centre[k] + spread[k] * value


@vector_inline
def _squared_norm(vector: Array) -> np.float32:
    total = single(0)
    for value in vector:
        total += value * value
    return total


@vector_inline
def _step_size(squares: Array, square: np.float32, length: float) -> np.float32:
    """RMSprop's, for a part of the network: `squares` has a mean and its weight."""
    squares[0] += _SQUARES_RATE * (square - squares[0])
    squares[1] += _SQUARES_RATE * (1 - squares[1])
    return single(length / np.sqrt(squares[0] / squares[1] + _TINY))


@vector_inline
def _descend(
    weights: Array,
    rows: Array,
    shares: Array,
    gradient: Array,
    step: np.float32,
    decay: float,
) -> None:
    """A step for the rows of an embedding. All but the trends decay."""
    for entry in range(len(rows)):
        share = shares[entry]
        if share != 0:
            row = np.uint64(rows[entry])
            is_trend = entry % N_ENTRIES == N_ENTRIES - 1
            kept = single(1 if is_trend else 1 - decay * share)
            length = single(step * share)
            for i in range(2 * WIDTH):
                weights[row, i] = kept * weights[row, i] - length * gradient[i]


@vector_inline
def _errors(outputs: Array, targets: Array, most_pulls: Array) -> None:
    """Replace the outputs by the derivatives of the training loss.

    That is the squared error of a lone output. Otherwise outputs are pairs of a
    location and a log scale, and it is about Laplace's likelihood with a rounded tip.
    """
    if len(outputs) == 1:
        outputs[0] -= targets[0]
        return
    for k in range(len(targets)):
        log_scale = min(max(outputs[2 * k + 1], LOG_SCALES[0]), LOG_SCALES[1])
        error = (outputs[2 * k] - targets[k]) * np.exp(-log_scale)
        outputs[2 * k] = min(max(error, -_HUBER), _HUBER)
        pull = max(1 - abs(error), -most_pulls[k])
        is_held = pull > 0 and log_scale == LOG_SCALES[0]
        outputs[2 * k + 1] = 0.0 if is_held else _SCALE_WEIGHT * pull


@nan_safe_vector_kernel
def train(
    features: Inputs,
    actions: Inputs,
    weights: Weights,
    squares: Array,
    samples: Samples,
    most_pulls: Array,
    order: Array,
    pace: float,
    decay: float,
) -> None:
    """Take a step, in place, for each of the `samples` in `order`.

    `pace` multiplies all steps. `squares` has a row for the features, the actions, the
    dense layer and each head. `most_pulls` limit the gradient of each target's scale.
    """
    layers = weights.layers
    n_outputs = len(weights.layers) - HEADS
    rows = np.empty(N_ENTRIES * len(features.columns), np.int64)
    action_rows = np.empty(N_ENTRIES * len(actions.columns), np.int64)
    shares = np.empty(len(rows), single)
    action_shares = np.empty(len(action_rows), single)
    units = np.empty(2 * WIDTH, single)
    action = np.empty(2 * WIDTH, single)
    by_units = np.empty(2 * WIDTH, single)
    by_head = np.empty(2 * WIDTH, single)
    heads = np.empty((n_outputs, 2 * WIDTH), single)
    errors = np.empty(n_outputs, single)
    for t in order:
        look_up(features, samples.X[t], rows, shares)
        look_up(actions, samples.actions[t], action_rows, action_shares)
        _embed(weights.features, rows, shares, units)
        _embed(weights.actions, action_rows, action_shares, action)
        _hidden(layers, units)
        for output in range(n_outputs):
            for i in range(2 * WIDTH):
                heads[output, i] = action[i] + layers[HEADS + output, i]
            errors[output] = _output(units, heads[output])
        _errors(errors, samples.y[t], most_pulls)

        # Back through the heads. `by_head` and `by_units` are gradients.
        for i in range(2 * WIDTH):
            by_units[i] = 0
        for output in range(n_outputs):
            error = errors[output]
            for g in range(WIDTH):
                z = units[WIDTH + g] + heads[output, g]
                slope = single(1 if z > 0 else _LEAK) if g else single(0)
                by_head[g] = error * heads[output, WIDTH + g] * slope
                by_head[WIDTH + g] = error * _activation(z, g)
                by_units[WIDTH + g] += by_head[g]
            square = _squared_norm(by_head)
            step = _step_size(squares[3 + output], square, pace * _HEAD_STEP)
            for i in range(2 * WIDTH):
                layers[HEADS + output, i] -= step * by_head[i]
        step = _step_size(squares[1], _squared_norm(by_head), pace * _ACTION_STEP)
        _descend(weights.actions, action_rows, action_shares, by_head, step, decay)

        # Back through the dense layer, to the features' embeddings.
        for h in range(WIDTH):
            units[h] = max(units[h], single(0))
        square = _squared_norm(units[:WIDTH]) * _squared_norm(by_units[WIDTH:])
        step = _step_size(squares[2], square, pace * _DENSE_STEP)
        for h in range(WIDTH):
            length = step * units[h]
            if length > 0:
                total = single(0)
                for g in range(WIDTH):
                    total += layers[h, g] * by_units[WIDTH + g]
                    layers[h, g] -= length * by_units[WIDTH + g]
                by_units[h] = total
        step = _step_size(squares[0], _squared_norm(by_units), pace * _FEATURE_STEP)
        _descend(weights.features, rows, shares, by_units, step, decay)
