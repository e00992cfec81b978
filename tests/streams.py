"""Hard streams for Hedge, each with an exact reference for its regret.

References use no code of skhedge. Losses that are sums over coordinates need
only one-dimensional integrals, and so do round modes on a plateau.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from skhedge.spaces import Box, Polytope


class Stream(NamedTuple):
    space: object
    loss: object  # f(points, X)
    X: np.ndarray
    parts: list  # the set as disjoint products: lists of (nodes, log_weights, loss)


def exact_regret(stream, rates):
    """The regret of Hedge at the given rates."""
    loss, best = exact_losses(stream, rates)
    return loss - best


def exact_losses(stream, rates):
    """Hedge's cumulative loss and the best action's, by quadrature of each factor."""
    eta = np.where(np.isfinite(rates), rates, 0.0)[:, None]
    log_masses, expected, best = [], [], []
    for factors in stream.parts:
        log_mass, mean, least = np.zeros(len(eta)), np.zeros(len(eta)), 0.0
        for nodes, log_weights, losses in factors:
            total = np.zeros(len(log_weights))
            for start in range(0, len(eta), 200):
                block = slice(start, start + 200)
                values = losses(nodes, stream.X[block])
                before = total + np.cumsum(values, axis=0) - values
                exponents = log_weights - eta[block] * before
                top = exponents.max(axis=1, keepdims=True)
                weights = np.exp(np.maximum(exponents - top, -100))
                log_mass[block] += top[:, 0] + np.log(weights.sum(axis=1))
                mean[block] += np.vecdot(weights, values) / weights.sum(axis=1)
                total = before[-1] + values[-1]
            order = np.argsort(nodes)
            at = total[order].argmin()
            around = nodes[order][np.clip([at - 1, at + 1], 0, len(nodes) - 1)]
            closer = losses(np.linspace(*around, 201), stream.X).sum(axis=0)
            least += min(total.min(), closer.min())
        log_masses.append(log_mass)
        expected.append(mean)
        best.append(least)
    shares = np.exp(log_masses - logsumexp(log_masses, axis=0))
    return np.sum(shares * expected), min(best)


def exact_adaptive_rates(stream):
    """AdaHedge's rates, c over the sum of the mixability gaps, by quadrature."""
    c = stream.space.n_dims + np.log(1 / stream.space.fatness) / 2
    totals = [[np.zeros(len(nodes)) for nodes, _, _ in part] for part in stream.parts]
    rates, gaps = [], 0.0
    for row in stream.X:
        rates.append(c / gaps if gaps else np.inf)
        eta = rates[-1] if gaps else 0.0
        before, after, expected, least = np.zeros((4, len(stream.parts)))
        for k, factors in enumerate(stream.parts):
            for (nodes, log_weights, losses), total in zip(factors, totals[k]):
                values = losses(nodes, row[None])[0]
                weights, log_mass = _normalised(log_weights - eta * total)
                total += values
                before[k] += log_mass
                after[k] += _normalised(log_weights - eta * total)[1]
                expected[k] += weights @ values
                least[k] += values.min()
        shares, log_mass = _normalised(before)
        mix_loss = (log_mass - _normalised(after)[1]) / eta if gaps else least.min()
        gaps += shares @ expected - mix_loss
    return np.array(rates)


def _normalised(log_weights):
    """Weights that sum to 1, and the log of the sum that they had."""
    top = log_weights.max()
    weights = np.exp(np.maximum(log_weights - top, -100))
    return weights / weights.sum(), top + np.log(weights.sum())


def _panels(low, high, n=200):
    """Gauss-Legendre on n equal panels; those at the ends are halved repeatedly."""
    edges = np.linspace(low, high, n + 1)
    graded = (high - low) / n * 0.5 ** np.arange(1, 10)
    edges = np.sort(np.concatenate([edges, low + graded, high - graded]))
    nodes, weights = np.polynomial.legendre.leggauss(10)
    halves = np.diff(edges)[:, None] / 2
    grid = np.append(
        edges[:-1, None] + halves * (1 + nodes), edges
    )  # edges: for minima
    return grid, np.append(np.log(halves * weights), np.full(len(edges), -1e300))


def separable(term, X, boxes, scale=1.0, shift=0.0):
    """The loss Σ_i term(u_i, X[t, i]), in the units u = (s - shift) / scale."""

    def loss(points, X):
        u = (points - shift) / scale
        return sum(term(u[:, i], X[:, i, None]) for i in range(u.shape[1]))

    def factor(i, low, high):
        return *_panels(low, high), lambda u, X: term(u, X[:, i, None])

    members = [
        Box(shift + scale * np.array(a), shift + scale * np.array(b)) for a, b in boxes
    ]
    space = members[0]
    for member in members[1:]:
        space = space | member
    parts = [[factor(i, *ends) for i, ends in enumerate(zip(*box))] for box in boxes]
    return Stream(space, loss, X, parts)


def phases(n_rounds, n_switches):
    """0 or 1 for each round; each phase is long enough to take the lead."""
    ends = (
        n_rounds * (2 ** np.arange(1, n_switches + 1) - 1) / (2 ** (n_switches + 1) - 1)
    )
    return np.searchsorted(ends, np.arange(n_rounds), "right") % 2


def square(u, x):
    return (u - x) ** 2


def cube(n):
    return [([0.0] * n, [1.0] * n)]


def steady(n, n_rounds, rng, **units):
    X = rng.uniform(0.3, 0.7, n) + 0.2 * rng.standard_normal((n_rounds, n))
    return separable(square, X, cube(n), **units)


def tiny(n, n_rounds, rng):
    return steady(n, n_rounds, rng, scale=1e-6)


def huge(n, n_rounds, rng):
    return steady(n, n_rounds, rng, scale=1e6)


def remote(n, n_rounds, rng):
    return steady(n, n_rounds, rng, shift=1e6)


def corner(n, n_rounds, rng):
    X = rng.choice([-0.3, 1.4], n) + 0.2 * rng.standard_normal((n_rounds, n))
    return separable(square, X, cube(n))


def kinks(n, n_rounds, rng):
    X = rng.uniform(0.2, 0.8, n) + 0.01 * rng.standard_normal((n_rounds, n))
    return separable(lambda u, x: np.abs(u - x), X, cube(n))


def drift(n, n_rounds, rng):
    X = np.linspace(*rng.uniform([[0.1], [0.7]], [[0.3], [0.9]], (2, n)), n_rounds)
    return separable(square, X + 0.1 * rng.standard_normal(X.shape), cube(n))


def many_wells(n, n_rounds, rng):
    X = rng.uniform(0.2, 0.8, n) + 0.1 * rng.standard_normal((n_rounds, n))
    return separable(lambda u, x: (u - x) ** 2 + 0.1 * np.cos(30 * u), X, cube(n))


def other_piece(n, n_rounds, rng, n_switches=1):
    boxes = [*cube(n), ([2.0] + [0.0] * (n - 1), [3.0] + [1.0] * (n - 1))]
    targets = rng.uniform(0.2, 0.8, (2, n))
    targets[1, 0] += 2
    X = targets[phases(n_rounds, n_switches)] + 0.05 * rng.standard_normal(
        (n_rounds, n)
    )
    return separable(lambda u, x: -np.exp(-((u - x) ** 2) / 0.1), X, boxes)


def three_pieces(n, n_rounds, rng):
    return other_piece(n, n_rounds, rng, 3)


def far_corner(n, n_rounds, rng):
    """Every coordinate has two modes, and changes its mind at about the same time."""
    targets = rng.uniform([[0.1], [0.7]], [[0.3], [0.9]], (2, n))
    X = targets[phases(n_rounds, 1)] + 0.02 * rng.standard_normal((n_rounds, n))
    return separable(lambda u, x: -np.exp(-((u - x) ** 2) / 0.01) / n, X, cube(n))


def drifting_modes(n, n_rounds, rng):
    """The lead passes along a grid of modes."""
    X = drift(n, n_rounds, rng).X
    return separable(lambda u, x: (u - x) ** 2 + 0.1 * np.cos(30 * u), X, cube(n))


def turned(term, X, rng):
    """The loss Σ_i term(u_i, X[t, i]) on a cube, turned away from the axes."""
    n = X.shape[1]
    turn = np.linalg.qr(rng.standard_normal((n, n))).Q
    stream = separable(term, X, cube(n))
    space = Polytope(np.vstack([turn.T, -turn.T]), np.repeat([1.0, 0.0], n))
    return stream._replace(space=space, loss=lambda s, X: stream.loss(s @ turn, X))


def turned_kinks(n, n_rounds, rng):
    X = np.tile(rng.uniform(0.2, 0.8, n).round(2), (n_rounds, 1))
    return turned(lambda u, x: np.abs(u - x), X, rng)


def turned_squares(n, n_rounds, rng):
    return turned(square, steady(n, n_rounds, rng).X, rng)


def turned_prices(n, n_rounds, rng):
    return turned(lambda u, x: -u * (u <= x), few_prices(n, n_rounds, rng).X, rng)


def prices(n, n_rounds, rng):
    X = np.round(rng.beta(4, 4, (n_rounds, n)), 2) + 1e-12
    return separable(lambda u, x: -u * (u <= x), X, cube(n))


def few_prices(n, n_rounds, rng):
    """Four kinds of buyer, so that jumps are tall and peaks compete."""
    X = rng.choice([0.2, 0.45, 0.7, 0.9], (n_rounds, n)) * rng.uniform(0.7, 1, n)
    return separable(lambda u, x: -u * (u <= x), np.round(X, 2) + 1e-12, cube(n))


def valley(n, n_rounds, rng):
    """A thin valley in a box, both turned away from the axes."""
    stiffness = np.append(3.0, np.full(n - 1, 1000.0))
    turn = np.linalg.qr(rng.standard_normal((n, n))).Q
    X = 0.1 * rng.standard_normal((n_rounds, n)) / np.sqrt(stiffness)

    def loss(points, X):
        u = points @ turn
        return sum(k * (u[:, i] - X[:, i, None]) ** 2 for i, k in enumerate(stiffness))

    def factor(i):
        return *_panels(-1, 1, 1000), lambda u, X: stiffness[i] * square(u, X[:, [i]])

    space = Polytope(np.vstack([turn.T, -turn.T]), np.ones(2 * n))
    return Stream(space, loss, X, [[factor(i) for i in range(n)]])


def narrow_wells(n, n_rounds, rng, n_switches=1):
    """Two round modes on a plateau, each a small part of the volume."""
    radius = {1: 0.01, 2: 0.04, 3: 0.1}.get(n, 0.45)
    centres = rng.uniform(radius, 1 - radius, (2, n))
    centres[1, 0] += 1
    X = np.eye(2)[phases(n_rounds, n_switches)] * rng.uniform(0.5, 1.5, (n_rounds, 1))

    def depth(r):  # exp(-36) at the rim
        return -np.exp(-((6 * r / radius) ** 2))

    def loss(points, X):
        return X @ depth(np.linalg.norm(points - centres[:, None], axis=2))

    r, log_weights = _panels(1e-9, radius)
    log_weights += (
        np.log(n) + n / 2 * np.log(np.pi) - gammaln(n / 2 + 1) + (n - 1) * np.log(r)
    )
    plateau = np.log([2 - 2 * np.exp(logsumexp(log_weights))])
    parts = [[(r, log_weights, lambda r, X, k=k: X[:, [k]] * depth(r))] for k in (0, 1)]
    parts.append([(np.zeros(1), plateau, lambda r, X: np.zeros((len(X), len(r))))])
    return Stream(Box([0] * n, [2] + [1] * (n - 1)), loss, X, parts)


def three_wells(n, n_rounds, rng):
    return narrow_wells(n, n_rounds, rng, 3)


HARD = [
    steady,
    tiny,
    huge,
    remote,
    corner,
    kinks,
    drift,
    many_wells,
    other_piece,
    three_pieces,
    far_corner,
    valley,
    narrow_wells,
    three_wells,
]


def fit_and_record_rates(learner, X):
    """Fit, and give the learner's own rate in every round."""
    rates = []
    for t in range(len(X)):
        rates.append(learner.learning_rate_)
        learner.partial_fit(X[t])
    return np.array(rates)


def volatile_markets():
    """Two tables of relatives; in the second, few assets are worth holding."""
    rng, sigma = np.random.default_rng(0), np.linspace(0.15, 0.3, 20)
    hard = np.exp(sigma * rng.standard_normal((5000, 20)))
    sparse = np.exp(
        sigma * rng.standard_normal((5000, 20)) + rng.normal(0, 0.02, 20) - sigma**2 / 2
    )
    hard[0] = sparse[0] = 1
    return hard, sparse
