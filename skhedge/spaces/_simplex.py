"""Weights that sum to one, with optional limits on each."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
from numba import carray
from numpy.typing import ArrayLike
from scipy.linalg import helmert
from scipy.optimize import brentq
from scipy.special import exprel

from skhedge._numerics.arrays import Array, check_count, finite_array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import FunctionPointer, applied, function_pointer
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.sobol import sobol
from skhedge._numerics.vectors import allot
from skhedge._saving import Record
from skhedge.spaces._convex import Chart, ConvexSpace, Frame, hull_charts
from skhedge.spaces._errors import EmptySetError

_SLACK = 1e-12  # the rounding error that a weight may have
_MOST_PERMUTED = 7  # weights whose 7! orders are listed to find the vertices
_MOST_TERMS = 5000  # of the exact volume, whose fractions are slow
_N_VOLUME_DRAWS = 2**16  # which estimate it to about 1% otherwise


class Simplex(ConvexSpace):
    """Weights that sum to one: portfolios, mixtures of forecasts.

    Parameters
    ----------
    n_dims : int
        Number of weights.
    lower, upper : float or array-like of shape (n_dims,), default=0 and 1
        Limits on each weight. A negative `lower` allows short positions.

    Notes
    -----
    The geometry is exact, with two exceptions where limits differ between
    weights. The volume is an estimate, to about 1%, if the limits combine in
    over 5,000 ways. The diameter is an upper bound above 7 weights.

    Examples
    --------
    >>> from skhedge.spaces import Simplex
    >>> Simplex(3).project([[1.0, 0.5, -1.0]])
    array([[0.75, 0.25, 0.  ]])
    >>> weights = Simplex(36, upper=0.05).sample(1000, random_state=0)
    >>> bool(weights.max() <= 0.05)
    True
    """

    def __init__(self, n_dims: int, lower: ArrayLike = 0, upper: ArrayLike = 1) -> None:
        n_dims = within_limit(check_count(n_dims, "n_dims"), "coordinates")
        limits = [finite_array(lower, "lower"), finite_array(upper, "upper")]
        if any(limit.shape not in ((), (n_dims,)) for limit in limits):
            raise ValueError(
                f"lower and upper must be numbers or have shape ({n_dims},)."
            )
        self._limits = low, high = np.array([np.full(n_dims, x) for x in limits])
        if (clash := low > high).any():
            i = clash.argmax()
            raise EmptySetError(
                f"The simplex is empty: for weight {i}, lower is {low[i]:g} but upper "
                f"is {high[i]:g}."
            )
        if low.sum() > 1 + _SLACK or high.sum() < 1 - _SLACK:
            raise EmptySetError(
                "The limits leave the simplex empty: weights must sum to 1, but lower "
                f"sums to {low.sum():g} and upper to {high.sum():g}."
            )
        # The limits that can be reached, given the others.
        low, high = (
            np.maximum(low, 1 - high.sum() + high),
            np.minimum(high, 1 - low.sum() + low),
        )
        self._low = low
        self._high = np.where(high - low > _SLACK, high, low)
        self._free = np.flatnonzero(self._high > low)
        self._caps = (self._high - low)[self._free]
        self._budget = 1 - low.sum()
        self._is_capped = bool((self._caps < self._budget - _SLACK).any())

    @cached_property
    def bounds(self) -> Array:
        """The least and the greatest value of each weight."""
        return read_only(np.array([self._low, self._high]))

    @cached_property
    def log_volume(self) -> float:
        """The logarithm of `volume`."""
        m = len(self._free)
        if m == 0:
            return 0.0
        if self._terms is None:
            chances = self._propose(_N_VOLUME_DRAWS, np.random.default_rng(0))[1]
            return 0.5 * math.log(m) + self._log_envelope + math.log(chances.mean())
        total = sum(n * left ** (m - 1) for left, n in self._terms.items())
        log_total = math.log(total.numerator) - math.log(total.denominator)
        return 0.5 * math.log(m) + log_total - math.lgamma(m)

    @cached_property
    def intrinsic_dims(self) -> int:
        """One less than the number of weights that can vary."""
        return max(len(self._free) - 1, 0)

    @cached_property
    def _terms(self) -> Counter[Fraction] | None:
        """Inclusion and exclusion over exceeded caps: what is left, and how often."""
        terms = Counter({Fraction(self._budget): 1})
        for cap in map(Fraction, self._caps[self._caps < self._budget - _SLACK]):
            terms.subtract({left - cap: n for left, n in terms.items() if left > cap})
            if len(terms) > _MOST_TERMS:
                return None
        return terms

    @property
    def estimated(self) -> frozenset[str]:
        """Which of "volume" and "diameter" are estimates."""
        names = set()
        if self._terms is None:
            names.add("volume")
        if len(self._free) > _MOST_PERMUTED and np.ptp(self._caps) > _SLACK:
            names.add("diameter")
        return frozenset(names)

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two points of the set."""
        if not self._is_capped:
            return float(math.sqrt(2) * self._caps.max(initial=0))
        if len(self._free) <= _MOST_PERMUTED:
            return float(
                max(
                    np.linalg.norm(self._vertices - v, axis=1).max()
                    for v in self._vertices
                )
            )
        # With one common cap, the farthest vertices fill up in opposite orders.
        cap = self._caps.max()
        filled = np.clip(self._budget - cap * np.arange(len(self._free)), 0, cap)
        return float(
            min(np.linalg.norm(filled - filled[::-1]), np.linalg.norm(self._caps))
        )

    def contains_unchecked(self, points: Array) -> Array:
        within = (self._limits[0] - _SLACK <= points) & (
            points <= self._limits[1] + _SLACK
        )
        return within.all(axis=1) & (np.abs(points.sum(axis=1) - 1) <= 1e-9)

    def project_unchecked(self, points: Array) -> Array:
        return applied(self.projection_pointer, points)

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        return _nearest(self._clip_limits.ravel())

    @cached_property
    def softmax_pointer(self) -> FunctionPointer | None:
        return _softmax(self._clip_limits.ravel()) if self._low.min() >= 0 else None

    @cached_property
    def flat_directions(self) -> Array:
        fixed = self._high == self._low
        normals = np.vstack(
            [~fixed, np.flatnonzero(fixed)[:, None] == range(len(fixed))]
        )
        normals = normals[normals.any(axis=1)]
        return normals / np.sqrt(normals.sum(axis=1, keepdims=True))

    def argmin_separable(self, best: Callable[[float], Array]) -> Array:
        def excess(level: float) -> float:
            return np.clip(best(level), *self._clip_limits).sum() - 1

        reach = 1.0
        while excess(-reach) > 0 or excess(reach) < 0:
            if (reach := 16 * reach) == np.inf:  # the limits leave a single point
                return self.middle_point
        level = brentq(excess, -reach, reach, xtol=1e-300, maxiter=2000)
        return self.project_unchecked(np.clip(best(level), *self._clip_limits)[None])[0]

    def _lattice_steps(self, radius: float) -> int:
        """Into how many parts to divide the budget: rounding moves by the radius."""
        m = max(len(self._free), 1)
        reach = self._budget * math.sqrt(m // 2 * (m - m // 2) / m)
        return max(math.ceil(min(reach / radius, 1e300) * (1 - 1e-12)), 1)

    def _lattice_size(self, radius: float) -> int:
        return math.comb(
            self._lattice_steps(radius) + self.intrinsic_dims, self.intrinsic_dims
        )

    def _lattice(self, radius: float) -> Array:
        steps = self._lattice_steps(radius)
        points = self._low[None].copy()
        left = np.array([steps])
        for i in self._free:  # every way to spend some of what is left
            ways = left + 1 if i < self._free[-1] else np.ones_like(left)
            points = points.repeat(ways, axis=0)
            before = left.repeat(ways)
            left = np.cumsum(ways).repeat(ways) - 1 - np.arange(len(points))
            points[:, i] += self._budget * ((before - left) / steps)
        return points

    @cached_property
    def _clip_limits(self) -> Array:
        return np.clip(self.bounds, *self._limits)

    def _spend(self, amounts: Array) -> Array:
        """The points that hold `amounts` above the lower limits of the free weights."""
        points = np.tile(self._low, (len(amounts), 1))
        points[:, self._free] += amounts
        return np.clip(points, *self._clip_limits)

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        if not self._is_capped:
            gaps = rng.standard_exponential((n_samples, len(self._free)))
            return self._spend(gaps * self._budget / gaps.sum(axis=1, keepdims=True))
        kept: list[Array] = []
        while sum(map(len, kept)) < n_samples:
            amounts, chances = self._propose(min(16 * n_samples, 2**14), rng)
            kept.append(amounts[rng.random(len(chances)) < chances])
        return self._spend(np.concatenate(kept)[:n_samples])

    @cached_property
    def _tilt(self) -> float:
        """The λ at which amounts with density exp(-λ a) up to the caps add up."""

        def overspend(tilt: float) -> float:
            x = tilt * self._caps / 2
            langevin = np.divide(
                x - np.tanh(x), x * np.tanh(x), x / 3, where=abs(x) > 1e-3
            )
            return self._caps @ (1 - langevin) / 2 - self._budget

        reach = 2 * len(self._caps) / min(self._budget, self._caps.sum() - self._budget)
        return brentq(overspend, -reach, reach)

    def _propose(self, n_draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Amounts that spend the budget, and the chances that make them uniform.

        Independent amounts with density exp(-λ a) are uniform given their sum.
        The widest one takes what is left. A negative λ is a positive one,
        counted down from the caps.
        """
        tilt = abs(self._tilt)
        caps = self._caps
        widest = self._caps.argmax()
        u = rng.random((n_draws, len(caps)))
        amounts = -np.log1p(u * np.expm1(-tilt * caps)) / tilt if tilt else u * caps
        amounts[:, widest] += self._tilted_budget - amounts.sum(axis=1)
        left = amounts[:, widest]
        chances = np.exp(-tilt * abs(left)) * (left >= 0) * (left <= caps[widest])
        return amounts if self._tilt >= 0 else caps - amounts, chances

    @property
    def _tilted_budget(self) -> float:
        return self._budget if self._tilt >= 0 else self._caps.sum() - self._budget

    @property
    def _log_envelope(self) -> float:
        """The log of the volume that `_propose` would cover if every chance were 1."""
        tilt = abs(self._tilt)
        caps = np.sort(self._caps)[:-1]
        return tilt * self._tilted_budget + np.log(caps * exprel(-tilt * caps)).sum()

    def even_points(self, n_nodes: int, rng: np.random.Generator) -> Array:
        m = len(self._free)
        if self._is_capped or not 2 <= m <= n_nodes // 2:
            return self.draw_uniform(n_nodes, rng)
        nodes = -np.log(sobol(n_nodes, m, rng))
        nodes /= nodes.sum(axis=1, keepdims=True)
        # Matching the mean and covariance removes the leading errors for any smooth
        # loss. It pushes a few nodes just outside, so alternate with pulling them in.
        for _ in range(3):
            z = (nodes - nodes.mean(axis=0)) @ helmert(m).T
            spread, axes = np.linalg.eigh(z.T @ z * (m * (m + 1) / n_nodes))
            nodes = np.abs(1 / m + z @ ((axes / np.sqrt(spread)) @ axes.T @ helmert(m)))
            nodes /= nodes.sum(axis=1, keepdims=True)
        return self._spend(self._budget * nodes)

    @cached_property
    def local_frame(self) -> Frame:
        free = np.eye(self.n_dims)[self._free]
        axes = helmert(len(free)) @ free if len(free) else free
        inside = self._spend(self._caps[None] * self._budget / self._caps.sum())[0]
        slabs = Slabs(free, self._low[self._free], self._high[self._free])
        return Frame.build(
            inside, axes, np.full(len(axes), self._caps.max(initial=0)), slabs
        )

    @cached_property
    def _vertices(self) -> Array:
        orders = np.zeros((math.factorial(len(self._free)), self.n_dims))
        orders[:, self._free] = list(permutations(range(len(self._free))))
        vertices = self.argmin_linear(orders)
        return vertices[np.unique(vertices.round(12), axis=0, return_index=True)[1]]

    @cached_property
    def cubature_charts(self) -> list[Chart]:
        return hull_charts(self._vertices, self.local_frame)

    def argmin_linear(self, gradients: Array) -> Array:
        order = np.argsort(gradients[:, self._free], axis=1)
        caps = self._caps[order]
        amounts = np.empty_like(caps)
        spent = np.clip(self._budget - (np.cumsum(caps, axis=1) - caps), 0, caps)
        np.put_along_axis(amounts, order, spent, axis=1)
        return self._spend(amounts)

    def _record(self) -> Record:
        lower, upper = self._limits
        return {"n_dims": len(lower), "lower": lower, "upper": upper}

    def _restore(self, record: Record) -> None:
        Simplex.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return tuple(self._limits.flat)

    def __repr__(self) -> str:
        text = f"Simplex({self.n_dims}"
        for name, limit, default in zip(("lower", "upper"), self._limits, (0, 1)):
            if (limit != default).any():
                text += f", {name}={(limit if np.ptp(limit) else limit[0]).tolist()}"
        return text + ")"


@function_pointer
def _nearest(s: Any, n: int, limits: Any, size: int) -> None:
    allot(carray(s, n), carray(limits, size), False)


@function_pointer
def _softmax(s: Any, n: int, limits: Any, size: int) -> None:
    allot(carray(s, n), carray(limits, size), True)
