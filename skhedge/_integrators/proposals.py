"""Distributions on a convex body that can be both drawn from and evaluated."""

from typing import Protocol

import numpy as np
from scipy.special import exprel, gammaincinv, gammaln, ndtri

from skhedge._numerics.arrays import Array
from skhedge._numerics.sobol import sobol
from skhedge._numerics.truncated import TruncatedGaussian
from skhedge.spaces import ConvexSpace

_EXTRA_FREEDOM = 6.0  # degrees over the dimension: heavy tails, yet few wasted draws
_DEEPEST = 40.0  # in nats: a profile stays positive, in case its knots miss something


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


class TruncatedGaussianProposal:
    """About exp(-z H z / 2 - g z), in the body's coordinates z around `centre`."""

    gaussian: TruncatedGaussian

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

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density."""
        z, log_density = self.gaussian.transform(
            _cube(n, self.body.intrinsic_dims, rng, even)
        )
        return np.clip(
            self.frame.to_points(z), *self.body.bounds
        ), log_density - self.frame.log_jacobian

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""
        return (
            self.gaussian.log_density(self.frame.to_z(points)) - self.frame.log_jacobian
        )


class StudentProposal:
    """A Student t with about the given covariance in the body's coordinates.

    It knows nothing of the boundary, so it suits curved ones, masks and heavy tails.
    """

    def __init__(self, body: ConvexSpace, centre: Array, covariance: Array) -> None:
        self.local_frame, self._n = (
            body.local_frame.moved_to(centre),
            body.intrinsic_dims,
        )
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
        cube, half = _cube(n, self._n + 1, rng, even), self._freedom / 2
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
        self._knots, self._rises = knots, -np.diff(energies)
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
