"""Distributions on a convex body that can be both drawn from and evaluated."""

from typing import Protocol, Self

import numpy as np
from scipy.special import exprel, gammaincinv, gammaln, ndtr, ndtri

from skhedge._numerics.arrays import Array, Value
from skhedge._numerics.sobol import sobol
from skhedge._numerics.truncated import TruncatedGaussian
from skhedge.spaces import ConvexSpace

_EXTRA_FREEDOM = 6.0  # degrees over the dimension: heavy tails, yet few wasted draws
_DEEPEST = 40.0  # in nats: a profile stays positive, in case its knots miss something

# A density drifts if the product of its last two moves, in deviations, is this large.
_LEAST_DRIFT = 0.5
_DRIFT_PRECISION = 0.55  # the share kept along a drift; it costs a tenth of the ESS


class Proposal(Protocol):
    """One component of an importance sampler."""

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points, evenly spread or else independent, and their log density.

        Some may miss the body.
        """

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""


def _cube(n: int, n_dims: int, rng: np.random.Generator, even: bool) -> Array:
    return sobol(n, n_dims, rng) if even else rng.uniform(2.0**-53, 1, (n, n_dims))


class Uniform:
    """The uniform distribution."""

    def __init__(self, body: ConvexSpace) -> None:
        self._body = body

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density."""
        points = (
            self._body.even_points(n, rng) if even else self._body.draw_uniform(n, rng)
        )
        return points, self.log_density(points)

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""
        return np.full(len(points), -self._body.log_volume)


class TruncatedGaussianProposal(Value):
    """About exp(-z H z / 2 - g z), in the body's coordinates z around `centre`."""

    gaussian: TruncatedGaussian
    _move: Array | None = None  # of the mean, from that of the proposal before
    _tilt: Array | None = None  # the gradient of the log weights that a drift will give

    def __init__(
        self,
        body: ConvexSpace,
        centre: Array,
        hessian: Array,
        gradient: Array,
        like: Proposal | None = None,
    ) -> None:
        self.body, self.centre = body, centre
        self.frame = frame = body.local_frame.moved_to(centre)
        curvatures, axes = np.linalg.eigh(hessian)
        hessian = (axes * np.maximum(curvatures, 0)) @ axes.T
        sites = None
        if isinstance(like, TruncatedGaussianProposal):
            precision, shift = like.gaussian.sites
            moved = frame.slabs.normals @ frame.to_z(like.centre)
            sites = np.array([precision, shift + precision * moved])
        self.gaussian = TruncatedGaussian(hessian, gradient, frame.slabs, sites)
        self._hessian, self._gradient = hessian, gradient

    def after(self, before: TruncatedGaussianProposal) -> Self:
        """The same proposal, but wider along its move if `before` moved the same way.

        A drifting density runs into the tail of its nodes. They then lag behind it, so
        that the expected loss is too high in every round.
        """
        mean, frame = self.gaussian.mean, self.frame
        move = mean - frame.to_z(before.frame.to_points(before.gaussian.mean))
        tilt = self._hessian @ move
        if before._move is None or tilt @ before._move < _LEAST_DRIFT:
            return self.replace(_move=move)
        removed = (1 - _DRIFT_PRECISION) * np.outer(tilt, tilt) / (tilt @ move)
        hessian = self._hessian - removed
        gradient = self._gradient + removed @ mean
        wider = TruncatedGaussian(hessian, gradient, frame.slabs, self.gaussian.sites)
        return self.replace(gaussian=wider, _move=move, _tilt=tilt)

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density."""
        cube = _cube(n, self.body.intrinsic_dims, rng, even)
        if even and self._tilt is not None:
            cube = self._aligned(cube, self._tilt)
        z, log_density = self.gaussian.transform(cube)
        points = np.clip(self.frame.to_points(z), *self.body.bounds)
        return points, log_density - self.frame.log_jacobian

    def _aligned(self, cube: Array, tilt: Array) -> Array:
        """Uniform points, reflected so that `tilt @ z` follows one axis of `cube`.

        Sobol points are far more even along an axis than along other directions. A
        Householder reflection of their normal scores keeps their distribution.
        """
        steps = np.eye(len(tilt))
        ends = self.gaussian.transform(ndtr(np.vstack([steps, -steps])))[0] @ tilt
        slopes = ends[: len(tilt)] - ends[len(tilt) :]
        if not slopes.any():  # the proposal is thinner than rounding error
            return cube
        axis = np.abs(slopes).argmax()
        direction = slopes / slopes[axis]
        mirror = direction + np.linalg.norm(direction) * steps[axis]
        scores = ndtri(cube)
        return ndtr(scores - np.outer(scores @ mirror, 2 * mirror / (mirror @ mirror)))

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""
        return (
            self.gaussian.log_density(self.frame.to_z(points)) - self.frame.log_jacobian
        )


def successor(proposal: Proposal, before: Proposal) -> Proposal:
    """`proposal`, as the one that takes the place of `before`."""
    if isinstance(proposal, TruncatedGaussianProposal) and isinstance(
        before, TruncatedGaussianProposal
    ):
        return proposal.after(before)
    return proposal


class StudentProposal:
    """A Student t with about the given covariance in the body's coordinates.

    It knows nothing of the boundary, so it suits curved ones, masks and heavy tails.
    """

    def __init__(self, body: ConvexSpace, centre: Array, covariance: Array) -> None:
        self.local_frame = body.local_frame.moved_to(centre)
        self._n = body.intrinsic_dims
        self._freedom = nu = _EXTRA_FREEDOM + self._n
        self._root = np.linalg.cholesky(covariance)
        self._log_peak = (
            gammaln((nu + self._n) / 2)
            - gammaln(nu / 2)
            - self._n / 2 * np.log(nu * np.pi)
        )
        self._log_peak -= (
            np.log(self._root.diagonal()).sum() + self.local_frame.log_jacobian
        )

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density."""
        cube = _cube(n, self._n + 1, rng, even)
        half = self._freedom / 2
        z = ndtri(cube[:, 1:]) * np.sqrt(half / gammaincinv(half, cube[:, :1]))
        points = self.local_frame.to_points(z @ self._root.T)
        return points, self.log_density(points)

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""
        z = self.local_frame.to_z(points) @ np.linalg.inv(self._root).T
        return self._log_peak - (self._freedom + self._n) / 2 * np.log1p(
            np.vecdot(z, z) / self._freedom
        )


class Profile:
    """A density on an interval whose logarithm is linear between knots."""

    def __init__(self, knots: Array, energies: Array) -> None:
        energies = np.minimum(energies - energies.min(), _DEEPEST)
        self._knots = knots
        self._rises = -np.diff(energies)
        masses = np.diff(knots) * np.exp(-energies[:-1]) * exprel(self._rises)
        self._levels = -energies - np.log(masses.sum())
        self._below = np.append(0, np.cumsum(masses)) / masses.sum()

    def quantile(self, shares: Array) -> Array:
        """The inverse of the distribution function."""
        i = np.clip(np.searchsorted(self._below, shares) - 1, 0, len(self._rises) - 1)
        part = np.clip(
            (shares - self._below[i]) / np.diff(self._below)[i], 0, 1 - 1e-16
        )
        rises = self._rises[i]
        part = np.divide(
            np.log1p(part * np.expm1(rises)), rises, part, where=rises != 0
        )
        return self._knots[i] + part * np.diff(self._knots)[i]

    def log_density(self, places: Array) -> Array:
        """The log density."""
        return np.interp(places, self._knots, self._levels)


class Axes:
    """Independent coordinates: the one proposal that holds a grid of many modes."""

    def __init__(self, body: ConvexSpace, profiles: list[Profile]) -> None:
        self._body, self.local_frame, self._profiles = body, body.local_frame, profiles

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density."""
        cube = _cube(n, len(self._profiles), rng, even)
        z = np.column_stack([p.quantile(u) for p, u in zip(self._profiles, cube.T)])
        points = self.local_frame.to_points(z)
        return points, self.log_density(points)

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""
        z = self.local_frame.to_z(points)
        return (
            np.sum([p.log_density(x) for p, x in zip(self._profiles, z.T)], axis=0)
            - self.local_frame.log_jacobian
        )
