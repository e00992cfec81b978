"""Sets given by linear inequalities."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import HalfspaceIntersection, QhullError
from scipy.spatial.distance import pdist
from scipy.special import logsumexp, softmax

from skhedge._numerics.arrays import Array, finite_array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.sobol import sobol
from skhedge._numerics.truncated import TruncatedGaussian
from skhedge._saving import Record
from skhedge.spaces._convex import Chart, ConvexSpace, Frame, hull_charts, triangulate
from skhedge.spaces._inequalities import TOO_THIN, lowest, shape_of, with_unit_normals

_MOST_NEWTON_STEPS = 100  # towards the centre; a few dozen are the most that it takes
_MOST_EXACT = 5  # dimensions in which the vertices are listed
_N_WEIGHTED = 2**14  # importance draws, for the volume and as starts of chains
_N_SPARE = 1024  # further starts, whose differences are the chains' directions
_STEPS_PER_DIM = 4  # of hit-and-run: the starts are nearly uniform already


def _intersections(normals: Array) -> Array:
    """The vertices of ``normals @ z <= 1``, some of them more than once."""
    faces = np.column_stack([normals, -np.ones(len(normals))])
    inside = np.zeros(normals.shape[1])
    with suppress(QhullError):
        return HalfspaceIntersection(faces, inside).intersections
    try:  # joggling parts faces that nearly coincide, at the cost of some digits
        z = HalfspaceIntersection(faces, inside, qhull_options="QJ").intersections
    except QhullError as error:
        raise ValueError(TOO_THIN) from error
    return z / np.max(z @ normals.T, axis=1, initial=1)[:, None]


def _analytic_centre(frame: Frame) -> Array:
    """The point with the largest product of slacks, which is the same in any units."""
    normals, _, high = frame.slabs
    z = np.zeros(len(frame.basis))
    if not len(z):
        return frame.to_points(z)
    for _ in range(_MOST_NEWTON_STEPS):
        rows = normals / (high - normals @ z)[:, None]
        step = np.linalg.lstsq(rows, -np.ones(len(rows)))[0]
        decrement = np.linalg.norm(rows @ step)
        z += step / (1 + decrement)  # so damped, it stays inside
        if decrement < 1e-7:
            break
    return frame.to_points(z)


class Polytope(ConvexSpace):
    """The points with ``A @ s <= b``.

    Parameters
    ----------
    A : array-like of shape (n_constraints, n_dims)
    b : array-like of shape (n_constraints,)
        The set must be bounded. Two opposite rows state an equality.

    Notes
    -----
    Up to dimension 5 the geometry is exact. Above, the volume is an estimate,
    the diameter is an upper bound, and `sample` runs a hit-and-run chain for
    each draw, started from an importance sample.

    Examples
    --------
    >>> from skhedge.spaces import Polytope
    >>> triangle = Polytope([[-1, 0], [0, -1], [3, 4]], [0, 0, 12])
    >>> round(triangle.volume, 9), round(triangle.diameter, 9)
    (6.0, 5.0)
    """

    def __init__(self, A: ArrayLike, b: ArrayLike) -> None:
        self._given = A, b = finite_array(A, "A"), finite_array(b, "b")
        if A.ndim != 2 or b.shape != A.shape[:1] or not A.size:
            raise ValueError(
                "A must have shape (n_constraints, n_dims) and b (n_constraints,), "
                f"got {A.shape} and {b.shape}."
            )
        within_limit(A.shape[1], "coordinates")
        self._A, self._b = with_unit_normals(A, b)
        self._bounds, self._slack, frame = shape_of(self._A, self._b)
        self._own_frame = frame.moved_to(_analytic_centre(frame))

    @property
    def bounds(self) -> Array:
        """Lower and upper corner of the smallest box around the set."""
        return read_only(self._bounds)

    @property
    def local_frame(self) -> Frame:
        return self._own_frame

    @cached_property
    def _vertices(self) -> Array:
        normals, _, high = self.local_frame.slabs
        if self.intrinsic_dims == 0:
            return self.local_frame.origin[None]
        if self.intrinsic_dims == 1:
            axis = self.local_frame.basis
            return np.unique(self._solve(np.vstack([axis, -axis])), axis=0)
        z = _intersections(normals / high[:, None])
        return self.local_frame.to_points(
            z[np.unique(z.round(10), axis=0, return_index=True)[1]]
        )

    @cached_property
    def _simplices(self) -> tuple[Array, Array]:
        return triangulate(self._vertices, self.local_frame)

    @cached_property
    def _weighted_draws(self) -> tuple[Array, Array]:
        """Importance draws z for the uniform distribution, and their log weights."""
        n = self.intrinsic_dims
        rng = np.random.default_rng(0)
        proposal = TruncatedGaussian(
            np.zeros((n, n)), np.zeros(n), self.local_frame.slabs
        )
        z, log_density = proposal.transform(sobol(_N_WEIGHTED, n, rng))
        return z, -log_density - np.log(len(z))

    @property
    def estimated(self) -> frozenset[str]:
        """Which of "volume" and "diameter" are estimates."""
        if self.intrinsic_dims > _MOST_EXACT:
            return frozenset(["volume", "diameter"])
        return frozenset()

    @cached_property
    def log_volume(self) -> float:
        """The logarithm of `volume`."""
        if self.estimated:
            return float(
                logsumexp(self._weighted_draws[1]) + self.local_frame.log_jacobian
            )
        return float(np.log(self._simplices[1].sum()))

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two points of the set."""
        return float(
            pdist(self._bounds if self.estimated else self._vertices).max(initial=0)
        )

    def contains_unchecked(self, points: Array) -> Array:
        return np.all(points @ self._A.T <= self._b + self._slack, axis=1)

    def project_unchecked(self, points: Array) -> Array:
        frame = self.local_frame
        nearest = points.copy()
        metric = frame.basis @ frame.basis.T
        for i in np.flatnonzero(~self.contains_unchecked(points)):
            pull = frame.basis @ (frame.origin - points[i])
            z = self.newton_step(frame.origin, metric, pull) if len(pull) else pull
            excess = np.max(frame.slabs.normals @ z / frame.slabs.high, initial=1)
            nearest[i] = frame.to_points(z / excess)
        return nearest

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        if not self.estimated:
            simplices, volumes = self._simplices
            chosen = simplices[
                rng.choice(len(volumes), n_samples, p=volumes / volumes.sum())
            ]
            mix = rng.dirichlet(np.ones(chosen.shape[1]), n_samples)
            return np.einsum("ij,ijk->ik", mix, chosen)
        draws, log_weights = self._weighted_draws
        pool = draws[
            rng.choice(len(draws), n_samples + _N_SPARE, p=softmax(log_weights))
        ]
        z = pool[:n_samples]
        normals, low, high = self.local_frame.slabs
        for _ in range(_STEPS_PER_DIM * self.intrinsic_dims):
            # Chords along differences of draws suit the polytope's shape.
            step = np.subtract(
                *pool[rng.integers(n_samples, len(pool), (2, n_samples))]
            )
            step += 1e-6 * rng.standard_normal(z.shape)
            ends = (np.array([low, high])[:, None] - z @ normals.T) / (step @ normals.T)
            first = ends.min(axis=0).max(axis=1)
            last = ends.max(axis=0).min(axis=1)
            z = z + step * (first + (last - first) * rng.random(n_samples))[:, None]
        return self.local_frame.to_points(z)

    @cached_property
    def cubature_charts(self) -> list[Chart]:
        return hull_charts(self._vertices, self.local_frame)

    @property
    def _solves_programs(self) -> bool:  # type: ignore[override]
        return bool(self.estimated)

    def _solve(self, gradients: Array) -> Array:
        frame = self.local_frame
        A = frame.slabs.normals / frame.slabs.high[:, None]
        b = np.ones(len(frame.slabs.high))
        return frame.to_points(
            np.array([lowest(frame.basis @ g, A, b) for g in gradients])
        )

    def _lattice(self, radius: float) -> Array:
        points = super()._lattice(radius)
        return points[(points @ self._A.T <= self._b + radius).all(axis=1)]

    def argmin_linear(self, gradients: Array) -> Array:
        if self._solves_programs:
            return self._solve(gradients)
        return self._vertices[
            (gradients @ (self._vertices - self.local_frame.origin).T).argmin(axis=1)
        ]

    def _record(self) -> Record:
        """With what the linear programs gave, on which solvers may differ."""
        frame = self._own_frame
        return {
            "A": self._given[0],
            "b": self._given[1],
            "bounds": self._bounds,
            "tolerance": self._slack,
            "origin": frame.origin,
            "basis": frame.basis,
            "inverse": frame.inverse,
            "log_jacobian": frame.log_jacobian,
            "slabs": tuple(frame.slabs),
        }

    def _restore(self, record: Record) -> None:
        self._given = record["A"], record["b"]
        self._A, self._b = with_unit_normals(*self._given)
        self._bounds, self._slack = record["bounds"], record["tolerance"]
        axes = record["basis"], record["inverse"], record["log_jacobian"]
        self._own_frame = Frame(record["origin"], *axes, Slabs(*record["slabs"]))

    @property
    def _content(self) -> Hashable:
        return frozenset(map(tuple, np.column_stack(self._given)))

    def __repr__(self) -> str:
        return "Polytope({}, {})".format(*(part.tolist() for part in self._given))
