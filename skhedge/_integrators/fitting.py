"""Ways to fit a proposal to one basin of the density."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from skhedge._integrators.base import Setting
from skhedge._integrators.hedge import finite_rate
from skhedge._integrators.proposals import (
    Axes,
    Profile,
    Proposal,
    StudentProposal,
    TruncatedGaussianProposal,
)
from skhedge._numerics.arrays import Array, Value
from skhedge._numerics.regression import fit_quadratic
from skhedge._regret.local import Search, Spot, model, newton, values_in
from skhedge._summaries.cumulative import CumulativeLoss, Expansion

_TEMPERINGS = 0.7 ** np.arange(200)  # powers of the weights, tried in turn
_ESS_FOR_MEAN = 10  # where derivatives are known, the nodes give only a centre
_ESS_PER_TERM = 1.5  # of a fitted quadratic
_NODES_PER_TERM = 2  # with fewer, the quadratic comes from finite differences
_ESS_FOR_MOMENTS, _ESS_PER_DIM = 20, 6  # for a covariance
_MOST_EXPANSIONS = 12  # each is a pass over the history
_DAMPING = 0.6  # of the step to the next centre, which would otherwise oscillate
_RADIUS = 3e-3  # of finite differences at a mode, in the frame's units
_LEAST_GAIN = 1.0  # in nats: after a step that gains less, a mode counts as located
_LEAST_PRECISION = 3  # one over the deviation of a flat density, in the frame's units
_WIDEST = 0.3  # about that deviation
_N_TRIAL_DRAWS = 256  # enough to tell a share of `_ALLOWED_SHARE`
_MOST_STUDENT_DIMS = 24  # of a polyhedron; hardly a draw would pass more faces
_N_KNOTS = 32  # evenly spaced, along each axis
_QUANTILES = np.linspace(0.002, 0.998, 16)  # at which more are added
_FLATTENINGS = 0.05, 0.3  # powers of the density, by which knots are placed
_PROFILE_ERROR = 0.3  # summed over the axes; importance weights make up for this much
_N_TESTED = 8  # nodes at which the energy is compared with its sum over the axes
_MOST_COUPLING = 1.0  # in nats: a product density may miss by a factor of e
_MOST_BISECTIONS = 7  # each is a pass over the history
_N_BISECTED = 16  # intervals of each axis in a pass
_HIDDEN_DEPTH = 3.0  # in nats: how far below its ends an interval is taken to reach
_RIDGE, _LEAST_VARIANCE = 1e-10, 1e-28  # keep a covariance positive definite
_FLAT_SPREAD = 0.01  # of a Student t at a mode that shows neither slope nor curvature
_SPREADS = np.geomspace(_WIDEST, 1e-9, 30)  # tried in turn; each is about half the last
_HIGHEST_ENERGY = 1e3  # in nats: stands for infinity, whose slopes are undefined
_LOW_BARRIER = 1.0  # in nats: the density is within a factor e of a log-concave one
_ALLOWED_SHARE = 0.05  # of the draws: enough to fit a better proposal to


class Energy(Value):
    """Minus the log of the density, up to a constant: η L - log prior."""

    def __init__(self, setting: Setting, total: CumulativeLoss, eta: float) -> None:
        self.setting = setting
        self.total = total
        self.eta = finite_rate(eta)
        self.analytic = total.analytic and setting.is_even
        self.kinked = total.kinked

    def __call__(self, points: Array) -> Array:
        """The values."""
        return self.given(points, self.total(points))

    def is_one_basin(self) -> bool:
        """Whether η L is so near to convex that no mode can hide from the nodes."""
        space = self.setting.space
        if not space.is_convex:
            return False
        if self.total.convex:
            return True
        excess = self.total.nonconvexity(space)
        return excess < np.inf and self.eta * excess < _LOW_BARRIER

    def given(self, points: Array, totals: Array) -> Array:
        """The values, where L is known."""
        return self.eta * totals - self.setting.log_measure(points)

    def expand(self, point: Array) -> Expansion:
        """The value and derivatives."""
        value, gradient, hessian = self.total.expand(point)
        return Expansion(self.eta * value, self.eta * gradient, self.eta * hessian)

    def smoothed(self, radius: float) -> Self:
        """A lower bound without kinks."""
        return self.replace(total=self.total.smoothed(radius), kinked=False)


class Basin(NamedTuple):
    """The nodes that one proposal drew, and the best of them."""

    best: Spot
    proposal: Proposal
    points: Array
    energies: Array
    log_weights: Array

    def moments(self, least_ess: float) -> tuple[Array, Array, Array, bool]:
        """Weights, mean and covariance (of z), and whether they had to be flattened.

        Weights are raised to a power until the effective sample size is `least_ess`.
        """
        for power in _TEMPERINGS:
            weights = softmax(power * self.log_weights)
            if weights @ weights * min(least_ess, len(weights) / 2) <= 1:
                break
        mean = weights @ self.points
        z = (self.points - mean) @ self.best.piece.body.local_frame.inverse
        covariance = (z.T * weights) @ z
        ridge = _RIDGE * covariance.trace() + _LEAST_VARIANCE
        covariance += ridge * np.eye(len(covariance))
        return weights, mean, covariance, power < 1


def fit_gaussian(energy: Energy, basin: Basin) -> Search[Proposal | None]:
    """The quadratic that fits where the basin's nodes are."""
    piece, n = basin.best.piece, basin.best.piece.body.intrinsic_dims
    n_terms, frame = (n + 1) * (n + 2) // 2, piece.body.local_frame
    least_ess = _ESS_FOR_MEAN if energy.analytic else _ESS_PER_TERM * n_terms
    weights, mean, covariance, flattened = basin.moments(least_ess)
    if not energy.analytic and len(weights) >= _NODES_PER_TERM * n_terms:
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        w = (basin.points - mean) @ frame.inverse @ whiten.T
        gradient, hessian = _regress(w, basin.energies - basin.best.value, weights)
        gradient = gradient @ whiten
        hessian = whiten.T @ hessian @ whiten
        return TruncatedGaussianProposal(
            piece.body, mean, hessian, gradient, basin.proposal
        )
    if flattened and not energy.analytic:
        return None
    proposal = basin.proposal
    radius = np.sqrt(covariance.trace() / n)
    # Expand again until the centre is near the mean that it gives.
    for _ in range(_MOST_EXPANSIONS):
        gradient, hessian = yield from model(energy, piece, mean, radius)
        proposal = TruncatedGaussianProposal(
            piece.body, mean, hessian, gradient, proposal
        )
        step = proposal.gaussian.mean
        if energy.total.closed_form or not energy.analytic or step @ hessian @ step < 1:
            break
        moved = mean + _DAMPING * step @ frame.basis
        mean = piece.body.project_unchecked(moved[None])[0]
    return proposal


def _regress(w: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """The gradient and Hessian at 0 of the least-squares quadratic."""
    n = w.shape[1]
    fit = fit_quadratic(w, values, weights)[0]
    upper = np.zeros((n, n))
    upper[np.triu_indices(n)] = fit[1 + n :]
    return fit[1 : 1 + n], upper + upper.T


def widths(gradient: Array, hessian: Array) -> tuple[Array, Array]:
    """How far a density reaches from its mode along each axis, and the axes."""
    curvatures, axes = np.linalg.eigh(hessian)
    return 1 / (
        np.sqrt(np.abs(curvatures)) + np.abs(gradient @ axes) + _LEAST_PRECISION
    ), axes


def locate_mode(energy: Energy, spot: Spot) -> Search[tuple[Spot, Array, Array]]:
    """The nearest mode, with the gradient and Hessian there."""
    spot = yield from newton(energy, spot, 0.0, _LEAST_GAIN, _RADIUS, tries=1)
    gradient, hessian = yield from model(energy, spot.piece, spot.point, _RADIUS)
    return spot, gradient, hessian


def laplace(spot: Spot, gradient: Array, hessian: Array) -> Proposal:
    """The Gaussian at a mode, unless a curved boundary cuts it off."""
    body = spot.piece.body
    rng = np.random.default_rng(0)
    gaussian = TruncatedGaussianProposal(body, spot.point, hessian, gradient)
    knows_boundary = body.is_polyhedron and not spot.piece.masked
    if (hessian.any() or gradient.any()) and (
        knows_boundary
        or spot.piece.contains(gaussian.draw(_N_TRIAL_DRAWS, rng, True)[0]).mean()
        > _ALLOWED_SHARE
    ):
        return gaussian
    # A slope against a curved boundary spreads the mass along it by 1/sqrt(slope).
    steepness = np.abs(hessian).sum(axis=1).max() + np.linalg.norm(gradient)
    spread = 1 / np.sqrt(steepness) if steepness else _FLAT_SPREAD
    return StudentProposal(
        body, spot.point, min(spread, _WIDEST) ** 2 * np.eye(len(gradient))
    )


def allowed_around(energy: Energy, spot: Spot) -> Proposal:
    """The widest Student t around `spot` whose draws are often not ruled out."""
    body = spot.piece.body
    rng = np.random.default_rng(0)
    for spread in _SPREADS:
        student = StudentProposal(
            body, spot.point, spread**2 * np.eye(body.intrinsic_dims)
        )
        points = student.draw(_N_TRIAL_DRAWS, rng, True)[0]
        points = points[spot.piece.contains(points)]
        if np.sum(energy(points) < np.inf) >= _N_TRIAL_DRAWS * _ALLOWED_SHARE:
            break
    return student


def fit_at_mode(energy: Energy, basin: Basin) -> Search[Proposal | None]:
    """The Gaussian at the mode that is nearest to the best node."""
    return laplace(*(yield from locate_mode(energy, basin.best)))


def fit_student(energy: Energy, basin: Basin) -> Search[Proposal | None]:
    """The Student t with the moments of the basin's nodes."""
    body = basin.best.piece.body
    if (
        body.intrinsic_dims > _MOST_STUDENT_DIMS
        and body.is_polyhedron
        and not basin.best.piece.masked
    ):
        return None
    _, mean, covariance, _ = basin.moments(
        _ESS_FOR_MOMENTS + _ESS_PER_DIM * body.intrinsic_dims
    )
    yield basin.points[:0]  # a `Search` that needs no values
    return StudentProposal(body, mean, covariance)


def fit_product(energy: Energy, basin: Basin) -> Search[Proposal | None]:
    """The product of the densities along the axes through the best node."""
    piece, point, value = basin.best
    frame, n = piece.body.local_frame, piece.body.intrinsic_dims
    normals, low, high = frame.slabs
    if (np.count_nonzero(normals, axis=1) > 1).any() or len(normals) > n:
        return None
    here = frame.to_z(point)[:, None]

    def along_axes(places: Array) -> Search[Array]:
        lines = point + (places - here)[:, :, None] * frame.basis[:, None]
        lines = np.clip(lines.reshape(-1, len(point)), *piece.body.bounds)
        values = np.full(len(lines), np.inf)
        inside = piece.body.contains_unchecked(lines)
        values[inside] = yield from values_in(piece, lines[inside])
        return values.reshape(n, -1)

    knots = here
    energies = np.full((n, 1), value)
    new = np.linspace(low / normals.diagonal(), high / normals.diagonal(), _N_KNOTS).T
    for power in _FLATTENINGS:  # more knots where a flattened density has mass
        knots, energies = _merged(knots, energies, new, (yield from along_axes(new)))
        new = np.array(
            [
                Profile(k, power * e).quantile(_QUANTILES)
                for k, e in zip(knots, energies)
            ]
        )
    tested = frame.to_z(basin.points[:_N_TESTED]).T
    values = yield from along_axes(np.hstack([tested, new]))
    knots, energies = _merged(knots, energies, new, values[:, tested.shape[1] :])

    # Unless the density is a product, an edge moves with the other coordinates. A
    # sharp copy of it would cut off mass, and the nodes would not show that.
    sums = value + (values[:, : tested.shape[1]] - value).sum(axis=0)
    coupling = np.abs(sums - basin.energies[:_N_TESTED]).max()
    is_box = piece.body.is_polyhedron and not piece.masked
    if not is_box and _ends_with_mass(energies):
        return None  # the density goes on along the boundary, where no axis leads
    is_product = is_box and coupling < _MOST_COUPLING
    may_jump = not energy.analytic
    for _ in range(_MOST_BISECTIONS if is_product and may_jump else 0):
        errors = _interpolation_errors(knots, energies)
        if errors.sum() < _PROFILE_ERROR:
            break
        worst = np.argsort(-errors, axis=1)[:, :_N_BISECTED]
        new = np.take_along_axis((knots[:, 1:] + knots[:, :-1]) / 2, worst, axis=1)
        knots, energies = _merged(knots, energies, new, (yield from along_axes(new)))
    return Axes(piece.body, [Profile(k, e) for k, e in zip(knots, energies)])


def _ends_with_mass(energies: Array) -> bool:
    """Whether some axis leaves the set at a knot where the density is still high."""
    is_out = energies == np.inf
    last_inside = np.minimum(energies[:, 1:], energies[:, :-1])[np.diff(is_out)]
    return bool((last_inside < energies.min() + _HIDDEN_DEPTH).any())


def _merged(
    knots: Array, energies: Array, new: Array, new_energies: Array
) -> tuple[Array, Array]:
    """The old and the new knots of each axis in order, and their energies."""
    knots = np.hstack([knots, new])
    energies = np.hstack([energies, new_energies])
    order = np.argsort(knots, axis=1)
    return np.take_along_axis(knots, order, 1), np.take_along_axis(energies, order, 1)


def _interpolation_errors(knots: Array, energies: Array) -> Array:
    """For each interval, about the share of its axis' mass that `Profile` misplaces.

    The energy within it may follow the line through the two knots on either side,
    as it does up to a jump. So a peak shows even if it lies between the knots.
    """
    energies = np.minimum(
        energies - energies.min(axis=1, keepdims=True), _HIGHEST_ENERGY
    )
    widths = np.diff(knots)
    left = energies[:, :-1]
    right = energies[:, 1:]
    slopes = (right - left) / np.maximum(widths, 1e-300)
    slopes = np.pad(slopes, ((0, 0), (1, 1)), mode="edge")
    middle = (left + right) / 2
    guesses = left + slopes[:, :-2] * widths / 2, right - slopes[:, 2:] * widths / 2
    # A line through a jump is steep, and must not pass for a peak above all others.
    lowest = np.maximum(np.minimum(*guesses), np.minimum(left, right) - _HIDDEN_DEPTH)
    heights = np.exp(
        -np.array([middle, lowest, np.maximum(np.maximum(*guesses), lowest)])
    )
    return widths * np.ptp(heights, axis=0) / np.vecdot(widths, heights[0])[:, None]
