"""Sums of absolute, pinball and Huber losses on a polyhedron, by interior points.

Such a loss is the maximum of ``u r - width u²/2`` over ``low <= u <= high``, where r is
the residual. So the minimum is a saddle point in the action s and the slopes u: a
linear program, or with widths a quadratic one. The method is Mehrotra's (1992)
predictor and corrector. The slopes are eliminated, so a step solves n_dims equations.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, orth

from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import CumulativeLoss, Expansion
from skhedge.losses import Envelope, LinkLoss
from skhedge.spaces import Box, ConvexSpace, Simplex

_MOST_STEPS = 60  # 10 to 25 are usual
_TO_BOUNDARY = 0.995  # the share of the way that a step may go
_PRECISION = 1e-12  # of the first gap; beyond it, rounding spoils the steps
_RIDGE = 1e-14  # of the diagonal, which rounding could leave indefinite


class _Terms(NamedTuple):
    """For each row x of X, the maximum of ``u (x·s - y) - width u²/2`` over a range."""

    X: Array
    y: Array
    low: Array
    high: Array
    width: Array


def piecewise_minimum(
    total: CumulativeLoss, body: ConvexSpace
) -> tuple[Array, float] | None:
    """Points at the minimum of a convex `total`, and a lower bound on its value.

    None unless the body is a polyhedron and the stored rounds are such losses.
    """
    if not (body.is_polyhedron and body.intrinsic_dims):
        return None
    parts, baseline = [], 0.0
    for loss, weights, baselines in total.terms():
        if not (isinstance(loss, LinkLoss) and loss.is_builtin):
            return None
        if not isinstance(loss.link, Envelope):
            return None
        X, y = loss.rows
        each = np.outer(loss.link.kernel_parameters, weights**0)
        low, high, width = each
        parts.append((X * weights[:, None], y * weights, low, high, width * weights))
        baseline += weights @ baselines
    if not parts:
        return None
    terms = _Terms(*map(np.concatenate, zip(*parts)))
    middle = body.middle_point
    terms = terms._replace(y=terms.y - terms.X @ middle)
    quadratic = total.expand_quadratic(middle)
    step, u, sides = _saddle_point(terms, quadratic, body)

    # Any slopes within their ranges give a plane that lies below the sum.
    u = np.clip(u, terms.low, terms.high)
    pull = quadratic.hessian @ step
    plane = quadratic.gradient + pull + u @ terms.X
    level = quadratic.value - step @ pull / 2 - u @ (terms.y + terms.width * u / 2)
    lowest = plane @ (body.argmin_linear(plane[None])[0] - middle)
    # The second point lies on the bounds that the first has only come near to.
    steps = np.array([step + sides * np.ptp(body.bounds, axis=0), step])
    return body.project_unchecked(middle + steps), level + lowest - baseline


def _saddle_point(
    terms: _Terms, quadratic: Expansion, body: ConvexSpace
) -> tuple[Array, Array, Array]:
    """The step from the body's middle, the slopes, and which bounds hold: -1, 0, 1."""
    bounds = body.bounds - body.middle_point
    free = np.flatnonzero(bounds[1] > bounds[0])
    units = np.ptp(bounds, axis=0)[free]
    flats = orth((body.flat_directions[:, free] * units).T).T
    faces, limits = np.empty((0, len(free))), np.empty((2, 0))
    if not isinstance(body, Box | Simplex):  # whose bounds are all their faces
        normals, low, high = body.polyhedral_faces  # type: ignore[misc]
        faces = normals[low < high][:, free] * units
        limits = np.array([low, high])[:, low < high]
    search = _Search(
        terms._replace(X=terms.X[:, free] * units),
        quadratic.gradient[free] * units,
        quadratic.hessian[np.ix_(free, free)] * np.outer(units, units),
        np.hstack([bounds[:, free] / units, limits]),
        faces,
        flats,
    )
    search.run()
    step, sides = np.zeros((2, body.n_dims))
    step[free], sides[free] = search.s * units, search.sides()
    return step, search.u, sides


class _Search:
    """Follows the central path, in place.

    Three things have two-sided limits: s, ``faces @ s`` and u. `slacks` and `prices`
    have a column for each of their entries, and rows for the lower and upper limit.
    """

    def __init__(
        self,
        terms: _Terms,
        gradient: Array,
        hessian: Array,
        limits: Array,
        faces: Array,
        flats: Array,
    ) -> None:
        self.terms, self.gradient, self.hessian = terms, gradient, hessian
        self.faces, self.flats = faces, flats
        self.cuts = len(gradient), len(gradient) + len(faces)
        self.s = np.zeros(len(gradient))
        self.u = (terms.low + terms.high) / 2
        ranges = np.array([terms.low, terms.high]) - self.u
        self.slacks = np.abs(np.hstack([limits, ranges]))
        # The products of slacks and prices start alike, at a round's usual loss.
        sizes = (np.abs(terms.y) + np.linalg.norm(terms.X, axis=1)) * ranges[1]
        self.first_gap = sizes.mean() + np.abs(gradient).mean() or 1.0
        self.prices = self.first_gap / self.slacks

    def sides(self) -> Array:
        """For each coordinate, -1 or 1 if a bound holds it, and else 0."""
        holds = (self.prices > self.first_gap * self.slacks)[:, : len(self.s)]
        return holds[1] * 1.0 - holds[0]

    def run(self) -> None:
        """Step until the products of slacks and prices are next to nothing."""
        for _ in range(_MOST_STEPS):
            products = self.slacks * self.prices
            if (gap := products.mean()) < _PRECISION * self.first_gap:
                return
            try:
                self._factorise()
            except np.linalg.LinAlgError:
                return
            _, _, slacks, prices = self._direction(0 * products)
            share = self._reach(slacks, prices)
            ahead = (self.slacks + share * slacks) * (self.prices + share * prices)
            target = gap * (ahead.mean() / gap) ** 3 - slacks * prices
            s, u, slacks, prices = self._direction(target)
            share = _TO_BOUNDARY * self._reach(slacks, prices)
            self.s += share * s
            self.u += share * u
            self.slacks += share * slacks
            self.prices += share * prices

    def _factorise(self) -> None:
        own, of_faces, of_u = np.split((self.prices / self.slacks).sum(0), self.cuts)
        self.compliance = 1 / (of_u + self.terms.width)
        rows = self.terms.X * np.sqrt(self.compliance)[:, None]
        matrix = rows.T @ rows
        matrix += self.hessian
        if len(self.faces):
            matrix += (self.faces.T * of_faces) @ self.faces
        if len(self.flats):  # changes no step, but without it a vertex is singular
            matrix += (matrix.diagonal().mean() * self.flats.T) @ self.flats
        np.fill_diagonal(matrix, (1 + _RIDGE) * matrix.diagonal() + own)
        self.root = np.linalg.cholesky(matrix).T
        self.across = np.reshape([*map(self._solve, self.flats)], self.flats.shape)

    def _solve(self, vector: Array) -> Array:
        return cho_solve((self.root, False), vector, check_finite=False)

    def _direction(self, target: Array) -> tuple[Array, Array, Array, Array]:
        """Newton's step in s, u, slacks and prices, to products that equal `target`."""
        X, y, _, _, width = self.terms
        barrier = target / self.slacks
        own, of_faces, of_u = np.split(barrier[0] - barrier[1], self.cuts)
        rise = X @ self.s - y - width * self.u + of_u
        slope = self.gradient + self.hessian @ self.s - own - of_faces @ self.faces
        s = -self._solve(slope + (self.u + self.compliance * rise) @ X)
        off = self.flats @ (self.s + s)
        s -= np.linalg.solve(self.flats @ self.across.T, off) @ self.across
        u = self.compliance * (rise + X @ s)
        slacks = np.outer([1, -1], np.concatenate([s, self.faces @ s, u]))
        return s, u, slacks, barrier - self.prices * (1 + slacks / self.slacks)

    def _reach(self, slacks: Array, prices: Array) -> float:
        """The largest share of a step, up to 1, that leaves nothing negative."""
        return 1 / max(1, -(slacks / self.slacks).min(), -(prices / self.prices).min())
