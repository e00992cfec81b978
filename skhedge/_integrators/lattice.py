"""Compiled work on cells that each hold five equally spaced nodes per axis."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, inline, kernel, stream, uniform
from skhedge._numerics.vectors import first_reaching

BOOLE = np.array([7, 32, 12, 32, 7]) / 90
_OVERSHOOT = 1.2  # how far the interpolant may rise above its largest node
_MOST_TRIES = 100_000  # none passes if rounding has emptied the cell
_MOST_EXPONENT = 300.0  # so that a sum of densities cannot overflow
_JUMP_SHARE = 0.7  # a fourth difference above this share of the rise marks a jump
_STEEP = 2.0  # in nats, the rise within a cell whose walls could hide a valley


def rule(n_dims: int) -> tuple[Array, Array]:
    """The nodes of a unit cell, last axis fastest, and their weights (Boole's rule)."""
    digits = np.indices((5,) * n_dims).reshape(n_dims, -1).T
    return digits / 4, BOOLE[digits].prod(axis=1)


@inline
def _lower_bound(f: Array) -> float:
    """How low a valley between five finite values could go, judged by its walls."""
    bound = np.inf
    for i in range(4):
        left = right = -np.inf
        if i >= 1:  # the gentler of two slopes, so that a jump is not taken for a wall
            left = f[i] - min(
                f[i - 1] - f[i], f[i - 2] - f[i - 1] if i >= 2 else np.inf
            )
        if i <= 2:
            slope = min(f[i + 2] - f[i + 1], f[i + 3] - f[i + 2] if i <= 1 else np.inf)
            right = f[i + 1] - slope
        bound = min(bound, max(left, right))
    return bound


@kernel
def errors(
    exponents: Array, index: Array, volumes: Array, weights: Array, n_dims: int
) -> Array:
    """For each cell and axis, the mass that halving the cell might add or remove.

    The density at node i is exp(-exponents[i]). The estimate is the fourth
    difference of the density, or the mass that could hide between the nodes.
    """
    out = np.zeros((len(index), n_dims))
    line = np.empty(5)
    density = np.empty(len(exponents))
    for i in range(len(exponents)):
        density[i] = exp(min(-exponents[i], _MOST_EXPONENT))
    # Along each axis: the step between a line's nodes, and each line's first node.
    steps = np.empty(n_dims, np.int64)
    firsts = np.empty((n_dims, index.shape[1] // 5), np.int64)
    for axis in range(n_dims):
        steps[axis] = step = 5 ** (n_dims - 1 - axis)
        for k in range(firsts.shape[1]):
            firsts[axis, k] = k // step * 5 * step + k % step
    for c in range(len(index)):
        for axis in range(n_dims):
            step = steps[axis]
            for j in range(firsts.shape[1]):
                first = firsts[axis, j]
                difference, least, most = 0.0, np.inf, -np.inf
                for k in range(5):
                    node = index[c, first + k * step]
                    line[k] = exponents[node]
                    difference += (1.0, -4.0, 6.0, -4.0, 1.0)[k] * density[node]
                    least, most = min(least, line[k]), max(most, line[k])
                error = abs(difference) / 12
                rise = exp(-max(least, -_MOST_EXPONENT)) - exp(
                    -max(most, -_MOST_EXPONENT)
                )
                if n_dims > 1 and abs(difference) > _JUMP_SHARE * rise:
                    error *= 12  # a jump goes on through the neighbours: errors add up
                bound = _lower_bound(line) if least + _STEEP < most < np.inf else least
                if bound < least - 1:
                    error = max(error, exp(min(-bound, _MOST_EXPONENT)) / 4)
                out[c, axis] += error * volumes[c] * weights[first] / BOOLE[0]
    return out


@inline
def _quartic(f: Array, k: int, x: float) -> float:
    """The polynomial through f[k], …, f[k + 4] at k + x, by forward differences."""
    a, b, c, d, e = f[k], f[k + 1], f[k + 2], f[k + 3], f[k + 4]
    third = d - 3 * (c - b) - a + (x - 3) / 4 * (e - 4 * (d + b) + 6 * c + a)
    return a + x * (b - a + (x - 1) / 2 * (c - 2 * b + a + (x - 2) / 3 * third))


@kernel
def draw(
    weights: Array,
    index: Array,
    per_weight: Array,
    volumes: Array,
    rule_weights: Array,
    corners: Array,
    seed: int,
    n_seen: int,
    call: int,
    cells: Array,
    out: Array,
) -> None:
    """For each round's weights in turn, pick cells and a place in each interpolant.

    A node's weight times `per_weight` is the density there. `out` receives the places,
    between the lower and upper `corners` of their cells, and `cells` those cells.
    """
    n_draws = len(out) // len(weights)
    n_dims = out.shape[1]
    n_nodes = index.shape[1]
    masses, partial = np.empty(len(index)), np.empty(n_nodes)
    density = np.empty(weights.shape[1])
    for t in range(len(weights)):
        state = stream(seed, n_seen + t, call)
        below = 0.0
        for node in range(len(density)):
            density[node] = weights[t, node] * per_weight[node]
        for c in range(len(index)):
            mass = 0.0
            for k in range(n_nodes):
                mass += rule_weights[k] * density[np.uint64(index[c, k])]
            masses[c] = below = below + mass * volumes[c]
        for i in range(t * n_draws, (t + 1) * n_draws):
            u, state = uniform(state)
            cells[i] = c = first_reaching(masses, (1 - u) * below)
            top = 0.0
            for node in index[c]:
                top = max(top, density[node])
            for _ in range(_MOST_TRIES):
                size = len(partial)
                for k in range(size):
                    partial[k] = density[index[c, k]]
                for axis in range(n_dims - 1, -1, -1):
                    u, state = uniform(state)
                    low, high = corners[c, 0, axis], corners[c, 1, axis]
                    out[i, axis] = min(low + u * (high - low), high)
                    size //= 5
                    for k in range(size):
                        partial[k] = _quartic(partial, 5 * k, 4 * u)
                u, state = uniform(state)
                if _OVERSHOOT * top * u < partial[0]:
                    break
