"""A close, tractable stand-in for a Gaussian that is cut to a polyhedron.

Expectation propagation (Cunningham, Hennig and Lacoste-Julien, 2011) replaces
each slab by a Gaussian factor, its site. Coordinates are then drawn one at a
time, each with its true slab in place of its site (Genz, 1992). The result
stays inside the polyhedron and has a known density, so it serves as a proposal
for importance sampling.
"""

import numpy as np
from scipy.linalg import qr
from scipy.special import ndtr, ndtri

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._numerics.polyhedra import Slabs

_LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)


@kernel
def _standardise(factors: Array) -> Array:
    """Write exp(-precision y²/2 + shift y) on [low, high] as y = centre + scale w.

    Rows (low, high, precision, shift) become (centre, scale, first, last): w is a
    standard normal cut to [first, last], on the side where its distribution
    function is precise. A little curvature is added where the interval would be
    over 25 deviations out or under 0.01 wide.
    """
    out = np.empty_like(factors)
    for i in range(factors.shape[1]):
        low, high, shift = factors[0, i], factors[1, i], factors[3, i]
        precision = max(factors[2, i], 1e-4 / (high - low) ** 2)
        mode = min(max(shift / precision, low), high)
        slope = shift - precision * mode
        precision = max(precision, (0.04 * slope) ** 2)
        centre = mode + slope / precision
        root = np.copysign(np.sqrt(precision), 2 * centre - low - high)
        a, b = (low - centre) * root, (high - centre) * root
        out[0, i], out[1, i], out[2, i], out[3, i] = centre, 1 / root, min(a, b), max(a, b)
    return out


def _propagate(
    hessian: Array, gradient: Array, slabs: Slabs, sites: Array
) -> tuple[Array, float]:
    """One parallel update of the sites (precision, shift), and how far off they were."""
    normals, low, high = slabs
    spread = normals @ np.linalg.inv(hessian + (normals.T * sites[0]) @ normals)
    variance, mean = np.vecdot(spread, normals), spread @ (sites[1] @ normals - gradient)
    cavity = np.maximum(1 / variance - sites[0], 0), mean / variance - sites[1]
    centre, scale, first, last = _standardise(np.array([low, high, *cavity]))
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
        spread = normals @ np.linalg.cholesky(self.covariance)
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
        factors = np.empty((4, y.shape[1]))
        for k, mean in enumerate(self._to_y @ self.mean):
            expected, deviation = mean + self._root[k, :k] @ noise[:k], self._root[k, k]
            low, high, precision, shift = self._own[:, k]
            factors[:3] = [[low], [high], [deviation**-2 - precision]]
            factors[3] = expected * deviation**-2 - shift
            if k == len(y) - 1 and len(self._other_normals):
                log_density[self._close(factors, y[:k])] = np.inf
            centre, scale, first, last = _standardise(factors)
            below = ndtr(first) if (first > np.minimum(last, 0) - 8).any() else 0.0
            mass = ndtr(last) - below
            if cube is None:
                w = (y[k] - centre) / scale
            else:
                w = ndtri(below + mass * np.where(scale > 0, cube[k], 1 - cube[k]))
                y[k] = centre + scale * w
            log_density -= 0.5 * w * w + np.log(mass * np.abs(scale))
            noise[k] = (y[k] - expected) / deviation
        return log_density - len(y) * _LOG_SQRT_2PI

    def _close(self, factors: Array, y: Array) -> Array:
        """Put the remaining slabs on the last coordinate; say where they leave no room."""
        slope, at = self._other_normals[:, -1:], self._other_normals[:, :-1] @ y
        slope = np.where(np.abs(slope) < 1e-14, 1e-14, slope)
        ends = (self._others[:2] - at) / slope
        low = np.maximum(factors[0], ends.min(axis=0).max(axis=0))
        high = np.minimum(factors[1], ends.max(axis=0).min(axis=0))
        np.copyto(factors[:2], [low, high], where=low < high)
        factors[2] -= np.sum(self._others[2] * slope**2)
        factors[3] -= np.sum(slope * (self._others[3] - self._others[2] * at), axis=0)
        return low >= high
