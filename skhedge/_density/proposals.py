"""Distributions on a convex body that can be both drawn from and evaluated."""

from typing import Protocol

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.sobol import sobol
from skhedge._numerics.truncated import TruncatedGaussian
from skhedge.spaces._convex import ConvexSpace


class Proposal(Protocol):
    """One component of an importance sampler."""

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density: evenly spread, or else independent."""

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""


class Uniform:
    """The uniform distribution."""

    def __init__(self, body: ConvexSpace) -> None:
        self._body = body

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density."""
        points = self._body._nodes(n, rng) if even else self._body._sample(n, rng)
        return points, self.log_density(points)

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""
        return np.full(len(points), -self._body.log_volume)


class Bump:
    """About exp(-z H z / 2 - g z), in the body's coordinates z around `centre`."""

    def __init__(
        self,
        body: ConvexSpace,
        centre: Array,
        hessian: Array,
        gradient: Array,
        like: "Bump | None" = None,
    ) -> None:
        self.body, self.centre = body, centre
        self.frame = frame = body._frame.moved_to(centre)
        curvatures, axes = np.linalg.eigh(hessian)
        self.hessian = (axes * np.maximum(curvatures, 0)) @ axes.T
        self.gradient = gradient
        sites = None
        if like is not None:
            precision, shift = like.gaussian.sites
            moved = frame.slabs.normals @ frame.to_z(like.centre)
            sites = np.array([precision, shift + precision * moved])
        self.gaussian = TruncatedGaussian(self.hessian, gradient, frame.slabs, sites)

    @property
    def mean(self) -> Array:
        """About the mean."""
        return self.body._project(self.frame.to_points(self.gaussian.mean[None]))[0]

    def draw(self, n: int, rng: np.random.Generator, even: bool) -> tuple[Array, Array]:
        """Points and their log density, +inf for those that miss the body."""
        n_dims = len(self.gradient)
        cube = sobol(n, n_dims, rng) if even else rng.random((n, n_dims))
        z, log_density = self.gaussian.transform(cube)
        points = np.clip(self.frame.to_points(z), *self.body.bounds)
        log_density[~self.body._contains(points)] = np.inf
        return points, log_density - self.frame.log_jacobian

    def log_density(self, points: Array) -> Array:
        """The log density at points of the body."""
        return self.gaussian.log_density(self.frame.to_z(points)) - self.frame.log_jacobian
