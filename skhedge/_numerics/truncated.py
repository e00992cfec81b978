"""A close, tractable stand-in for a Gaussian that is cut to a polyhedron.

Expectation propagation (Cunningham, Hennig and Lacoste-Julien, 2011) replaces
each slab by a Gaussian factor, its site. Coordinates are then drawn one at a
time, each with its true slab in place of its site (Genz, 1992). The result
stays inside the polyhedron and has a known density, so it serves as a proposal
for importance sampling.
"""

import numpy as np
from scipy.linalg import cho_solve, cholesky, qr, solve_triangular
from scipy.special import ndtr, ndtri

from skhedge._numerics.arrays import Array
from skhedge._numerics.polyhedra import Slabs

_LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)


def _standardise(
    precision: Array | float, shift: Array, low: Array, high: Array
) -> tuple[Array, Array, Array, Array]:
    """Write exp(-precision y²/2 + shift y) on [low, high] as y = centre + scale w.

    w is a standard normal cut to [first, last], on the side where the normal
    distribution function is precise. A little curvature is added where the
    interval would be over 25 deviations out or under 0.01 wide.
    """
    precision = np.maximum(precision, 1e-4 / (high - low) ** 2)
    mode = np.minimum(np.maximum(shift / precision, low), high)
    slope = shift - precision * mode
    precision = np.maximum(precision, (slope / 25) ** 2)
    centre = mode + slope / precision
    scale = np.copysign(precision**-0.5, 2 * centre - low - high)
    ends = (low - centre) / scale, (high - centre) / scale
    return centre, scale, np.minimum(*ends), np.maximum(*ends)


def _propagate(
    hessian: Array, gradient: Array, slabs: Slabs, sites: Array
) -> tuple[Array, float]:
    """One parallel update of the sites (precision, shift), and how far off they were."""
    normals, low, high = slabs
    root = cholesky(hessian + (normals.T * sites[0]) @ normals, lower=True)
    whitened = solve_triangular(root, normals.T, lower=True, check_finite=False)
    variance = np.einsum("ij,ij->j", whitened, whitened)
    mean = normals @ cho_solve((root, True), sites[1] @ normals - gradient)
    cavity = np.maximum(1 / variance - sites[0], 0), mean / variance - sites[1]
    centre, scale, first, last = _standardise(*cavity, low, high)
    edges = np.exp(-0.5 * np.array([first, last]) ** 2 - _LOG_SQRT_2PI)
    edges /= ndtr(last) - ndtr(first)
    w = edges[0] - edges[1]
    new_variance = (1 + first * edges[0] - last * edges[1] - w * w) * scale**2
    new_mean = centre + scale * w
    precision = np.maximum(1 / new_variance - cavity[0], 0)
    new = np.array([precision, new_mean * (precision + cavity[0]) - cavity[1]])
    off = np.abs(new_mean - mean) / np.sqrt(variance) + abs(np.log(new_variance / variance))
    return sites + 0.7 * (new - sites), off.max()


def _find_sites(
    hessian: Array, gradient: Array, slabs: Slabs, sites: Array | None
) -> Array:
    """Iterate from `sites` if they are close, else bring in the quadratic by degrees."""
    if sites is not None:
        for _ in range(12):
            sites, off = _propagate(hessian, gradient, slabs, sites)
            if off < 0.05:
                return sites
            if off > 20:
                break
    precision = 12 / (slabs.high - slabs.low) ** 2
    sites = np.array([precision, precision * (slabs.low + slabs.high) / 2])
    strength = 1 / (1 + np.abs(hessian).sum(axis=1).max() + np.abs(gradient).max())
    for _ in range(400):
        sites, off = _propagate(strength * hessian, strength * gradient, slabs, sites)
        if strength == 1 and off < 0.05:
            break
        if off < 2:
            strength = min(1.0, 2.5 * strength)
    return sites


class TruncatedGaussian:
    """A proposal for exp(-z H z / 2 - g z) on `slabs`, H positive semi-definite.

    `sites` from a similar problem on the same slabs speed up the fit.
    """

    def __init__(
        self, hessian: Array, gradient: Array, slabs: Slabs, sites: Array | None = None
    ) -> None:
        self.sites = sites = _find_sites(hessian, gradient, slabs, sites)
        normals, n_dims = slabs.normals, len(gradient)
        self.covariance = np.linalg.inv(hessian + (normals.T * sites[0]) @ normals)
        self.mean = self.covariance @ (sites[1] @ normals - gradient)

        # The slabs that bind most become the coordinates y, in that order.
        spread = normals @ cholesky(self.covariance, lower=True)
        grip = np.sqrt(sites[0] + 1e-6 / np.sum(spread**2, axis=1))
        triangle, order = qr(spread.T * grip, mode="r", pivoting=True)
        axes, rest = order[:n_dims], order[n_dims:]
        self._root = (triangle[:, :n_dims] / grip[axes]).T  # y = mean + root @ noise
        self._to_y, self._to_z = normals[axes], np.linalg.inv(normals[axes])
        self._log_jacobian = np.linalg.slogdet(self._to_y)[1]
        self._own = np.vstack([slabs.low, slabs.high, sites])[:, axes]
        self._others = np.vstack([slabs.low, slabs.high, sites])[:, rest, None]
        self._other_normals = normals[rest] @ self._to_z

    def transform(self, cube: Array) -> tuple[Array, Array]:
        """Map points of the unit cube to draws z, and give their log density.

        A draw that ran out of room has log density +inf, and so no weight.
        """
        y = np.empty(cube.shape[::-1])
        log_density = self._walk(y, np.ascontiguousarray(cube.T))
        return (self._to_z @ y).T, log_density

    def log_density(self, z: Array) -> Array:
        """The log density at points z of the polyhedron."""
        return self._walk(self._to_y @ z.T, None)

    def _walk(self, y: Array, cube: Array | None) -> Array:
        """Go through the coordinates, drawing each if `cube` is given."""
        noise, log_density = np.empty_like(y), np.full(y.shape[1], self._log_jacobian)
        for k, mean in enumerate(self._to_y @ self.mean):
            expected = mean + self._root[k, :k] @ noise[:k]
            low, high, precision, shift = self._own[:, k]
            precision = self._root[k, k] ** -2 - precision
            shift = expected * self._root[k, k] ** -2 - shift
            if k == len(y) - 1 and len(self._other_normals):
                # The remaining slabs all bear on the last coordinate.
                slope, at = self._other_normals[:, k:], self._other_normals[:, :k] @ y[:k]
                slope = np.where(np.abs(slope) < 1e-14, 1e-14, slope)
                ends = (self._others[:2] - at) / slope
                low = np.maximum(low, ends.min(axis=0).max(axis=0))
                high = np.minimum(high, ends.max(axis=0).min(axis=0))
                precision -= np.sum(self._others[2] * slope**2)
                shift -= np.sum(slope * (self._others[3] - self._others[2] * at), axis=0)
                log_density[low >= high] = np.inf
                high = np.where(low >= high, low + 1, high)
            centre, scale, first, last = _standardise(precision, shift, low, high)
            below = ndtr(first)
            mass = ndtr(last) - below
            if cube is not None:
                share = np.where(scale > 0, cube[k], 1 - cube[k])
                w = np.minimum(np.maximum(ndtri(below + mass * share), first), last)
                y[k] = centre + scale * w
            w = (y[k] - centre) / scale
            log_density -= 0.5 * w * w + np.log(mass * np.abs(scale)) + _LOG_SQRT_2PI
            noise[k] = (y[k] - expected) / self._root[k, k]
        return log_density
