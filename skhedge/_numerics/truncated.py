"""A close, tractable stand-in for a Gaussian that is cut to a polyhedron.

Expectation propagation (Cunningham, Hennig and Lacoste-Julien, 2011) replaces
each slab by a Gaussian factor, its site. Coordinates are then drawn one at a
time, each with its true slab in place of its site (Genz, 1992). The result
stays inside the polyhedron and has a known density, so it serves as a proposal
for importance sampling.
"""

import numpy as np
from scipy.linalg import qr
from scipy.special import ndtr

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel, log
from skhedge._numerics.normal import cdf, quantile
from skhedge._numerics.polyhedra import Slabs

_LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)
_DAMPING = 0.7  # of parallel updates of the sites, which overshoot if taken in full
_CONVERGED = 0.05  # a misfit, in deviations, that is close enough for a proposal
_CLOSE, _LOST = 2, 20  # misfits at which to temper further, and to drop a warm start
_TEMPERING = 2.5  # the factor by which the quadratic then grows
_MOST_WARM_STEPS, _MOST_STEPS = 12, 400  # from given sites, and from uniform ones
_NARROWEST = 0.01  # deviations: the moments on a shorter interval cancel to noise
_FARTHEST = 25  # deviations: not much farther out, the normal's tail underflows
_LEAST_BINDING = 1e-6  # for a slab with a flat site, so that it can still be an axis
_TIE_BREAK = 0.99  # the last slab's weight over the first's: rounding settles no tie
_LEAST_SLOPE = 1e-14  # of a slab along the last coordinate, which is divided by


@kernel
def _standardise(factors: Array) -> Array:
    """Write exp(-precision y²/2 + shift y) on [low, high] as y = centre + scale w.

    Rows (low, high, precision, shift) become (centre, scale, first, last): w is a
    standard normal cut to [first, last], on the side where its distribution
    function is precise. A little curvature is added where the interval would be
    too far out or too narrow.
    """
    out = np.empty(factors.shape)
    for i in range(factors.shape[1]):
        low, high, shift = factors[0, i], factors[1, i], factors[3, i]
        precision = max(factors[2, i], _NARROWEST**2 / (high - low) ** 2)
        mode = min(max(shift / precision, low), high)
        slope = shift - precision * mode
        precision = max(precision, (1 / _FARTHEST * slope) ** 2)
        centre = mode + slope / precision
        root = np.copysign(np.sqrt(precision), 2 * centre - low - high)
        a, b = (low - centre) * root, (high - centre) * root
        out[0, i] = centre
        out[1, i] = 1 / root
        out[2, i] = min(a, b)
        out[3, i] = max(a, b)
    return out


def _propagate(
    hessian: Array, gradient: Array, slabs: Slabs, sites: Array
) -> tuple[Array, float]:
    """One parallel update of the sites (precision, shift), and their misfit."""
    normals, low, high = slabs
    spread = normals @ np.linalg.inv(hessian + (normals.T * sites[0]) @ normals)
    variance = np.vecdot(spread, normals)
    mean = spread @ (sites[1] @ normals - gradient)
    cavity = np.maximum(1 / variance - sites[0], 0), mean / variance - sites[1]
    centre, scale, first, last = _standardise(np.array([low, high, *cavity]))
    edges = np.exp(-0.5 * np.array([first, last]) ** 2 - _LOG_SQRT_2PI)
    edges /= ndtr(last) - ndtr(first)
    w = edges[0] - edges[1]
    new_variance = (1 + first * edges[0] - last * edges[1] - w * w) * scale**2
    new_mean = centre + scale * w
    precision = np.maximum(1 / new_variance - cavity[0], 0)
    new = np.array([precision, new_mean * (precision + cavity[0]) - cavity[1]])
    misfit = np.abs(new_mean - mean) / np.sqrt(variance) + abs(
        np.log(new_variance / variance)
    )
    return sites + _DAMPING * (new - sites), misfit.max()


def _find_sites(
    hessian: Array, gradient: Array, slabs: Slabs, sites: Array | None
) -> Array:
    """Iterate from `sites` if they are close, else temper the quadratic."""
    if sites is not None:
        for _ in range(_MOST_WARM_STEPS):
            sites, misfit = _propagate(hessian, gradient, slabs, sites)
            if misfit < _CONVERGED:
                return sites
            if misfit > _LOST:
                break
    precision = 12 / (slabs.high - slabs.low) ** 2  # of a uniform distribution
    sites = np.array([precision, precision * (slabs.low + slabs.high) / 2])
    strength = 1 / (1 + np.abs(hessian).sum(axis=1).max() + np.abs(gradient).max())
    for _ in range(_MOST_STEPS):
        sites, misfit = _propagate(
            strength * hessian, strength * gradient, slabs, sites
        )
        if strength == 1 and misfit < _CONVERGED:
            break
        if misfit < _CLOSE:
            strength = min(1.0, _TEMPERING * strength)
    return sites


class TruncatedGaussian:
    """A proposal for exp(-z H z / 2 - g z) on `slabs`, H positive semi-definite.

    `sites` from a similar problem on the same slabs speed up the fit.
    """

    def __init__(
        self, hessian: Array, gradient: Array, slabs: Slabs, sites: Array | None = None
    ) -> None:
        self.sites = sites = _find_sites(hessian, gradient, slabs, sites)
        normals = slabs.normals
        n_dims = len(gradient)
        self.covariance = np.linalg.inv(hessian + (normals.T * sites[0]) @ normals)
        self.mean = self.covariance @ (sites[1] @ normals - gradient)

        # The slabs that bind most become the coordinates y, in that order.
        spread = normals @ np.linalg.cholesky(self.covariance)
        binding = np.sqrt(sites[0] + _LEAST_BINDING / np.sum(spread**2, axis=1))
        binding *= np.linspace(1, _TIE_BREAK, len(binding))
        triangle, order = qr(spread.T * binding, mode="r", pivoting=True)
        axes, rest = order[:n_dims], order[n_dims:]
        root = (triangle[:, :n_dims] / binding[axes]).T  # y = mean + root @ noise
        self._to_y = normals[axes]
        self._to_z = np.linalg.inv(normals[axes])
        self._log_jacobian = np.linalg.slogdet(self._to_y)[1]
        table = np.column_stack([slabs.low, slabs.high, sites.T])
        others = np.hstack([table[rest], normals[rest] @ self._to_z])
        self._steps = (
            self._to_y @ self.mean,
            root.copy(),
            table[axes].copy(),
            others.copy(),
        )

    def transform(self, cube: Array) -> tuple[Array, Array]:
        """Map points of the unit cube to draws z, and give their log density.

        A draw that ran out of room has log density +inf, and so no weight.
        """
        y = cube.T.copy()
        log_density = _condition_in_turn(y, True, *self._steps) + self._log_jacobian
        return (self._to_z @ y).T, log_density

    def log_density(self, z: Array) -> Array:
        """The log density at points z of the polyhedron."""
        return (
            _condition_in_turn(self._to_y @ z.T, False, *self._steps)
            + self._log_jacobian
        )


@kernel
def _condition_in_turn(
    y: Array, draws: bool, mean: Array, root: Array, own: Array, others: Array
) -> Array:
    """The log density of the columns of y; if it `draws`, they come in uniform.

    Rows of `own` and `others` are slabs (low, high, site), the latter with normals.
    """
    n_dims, n = y.shape
    noise, factors = np.empty((n_dims, n)), np.empty((4, n))
    log_density = np.zeros(n)
    expected = np.empty(n)
    mass = np.empty(n)
    for k in range(n_dims):
        expected[:] = mean[k]
        for j in range(k):
            weight = root[k, j]
            for i in range(n):
                expected[i] += weight * noise[j, i]
        inverse, shift, row = 1 / root[k, k], own[k, 3], y[k]
        factors[0] = own[k, 0]
        factors[1] = own[k, 1]
        factors[2] = inverse**2 - own[k, 2]
        for i in range(n):
            factors[3, i] = expected[i] * inverse * inverse - shift
        if k == n_dims - 1:
            _add_other_slabs(factors, y, others, log_density)
        cut = _standardise(factors)
        centre, scale, first, last = cut[0], cut[1], cut[2], cut[3]
        below = factors[0]
        for i in range(n):
            below[i] = cdf(first[i])
        for i in range(n):
            mass[i] = cdf(last[i]) - below[i]
        if draws:
            for i in range(n):
                below[i] += mass[i] * (row[i] if scale[i] > 0 else 1 - row[i])
            for i in range(n):
                w = min(max(quantile(below[i]), first[i]), last[i])
                row[i] = centre[i] + scale[i] * w
        for i in range(n):
            w = (row[i] - centre[i]) / scale[i]
            log_density[i] -= 0.5 * w * w + log(mass[i] * abs(scale[i])) + _LOG_SQRT_2PI
        for i in range(n):
            noise[k, i] = (row[i] - expected[i]) * inverse
    return log_density


@kernel
def _add_other_slabs(
    factors: Array, y: Array, others: Array, log_density: Array
) -> None:
    """Put the remaining slabs on the last coordinate, in place of their sites."""
    at = np.empty(y.shape[1])
    for slab in others:
        at[:] = 0.0
        for j in range(len(y) - 1):
            weight = slab[4 + j]
            for i in range(len(at)):
                at[i] += weight * y[j, i]
        slope = slab[-1] if abs(slab[-1]) > _LEAST_SLOPE else _LEAST_SLOPE
        for i in range(len(at)):
            a, b = (slab[0] - at[i]) / slope, (slab[1] - at[i]) / slope
            low = max(factors[0, i], min(a, b))
            high = min(factors[1, i], max(a, b))
            if low < high:
                factors[0, i], factors[1, i] = low, high
            else:
                log_density[i] = np.inf
            factors[2, i] -= slab[2] * slope * slope
            factors[3, i] -= slope * (slab[3] - slab[2] * at[i])
