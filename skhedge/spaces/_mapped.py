"""Sets given by a map from a space of parameters."""

from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from skhedge._numerics.arrays import Array, finite_array, read_only
from skhedge._numerics.functions import VectorFunction
from skhedge._saving import Record
from skhedge.spaces._base import ContinuumSpace

_N_NODES = 2**14  # Sobol points of each piece, on which the volume is integrated
_N_LANDMARKS = 2048  # of those are kept, as starts for inverting the map
_MARGIN = 1.1  # on the largest stretch that is seen, for the points between nodes
_STEP = 1e-6  # of central differences, which balances truncation and rounding
_N_STARTS = 6  # nearest landmarks: enough for some to lie on each side of a seam
_MOST_STEPS = 40  # of Gauss-Newton; points off the set never reach the tolerance


class MappedSpace(ContinuumSpace):
    """The image of a parameter space under a map: a curve, a surface.

    Learners work on the parameters (Krichene et al., 2015, Remark 1), and take
    and give points of the image. Volume is length or area on the image, so
    "uniform" does not depend on the choice of parameters.

    Parameters
    ----------
    function : callable
        From parameters of shape (n_points, n_parameters) to points of shape
        (n_points, n_dims). Smooth, and one-to-one but for a set of no volume.
    parameters : ContinuumSpace

    Notes
    -----
    The volume, diameter and bounds are estimates. `project` and `contains`
    invert the map numerically.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge.spaces import Box, MappedSpace
    >>> circle = MappedSpace(lambda a: np.c_[np.cos(a), np.sin(a)], Box(0, 2 * np.pi))
    >>> circle.n_dims, circle.intrinsic_dims, round(circle.volume, 3)
    (2, 1, 6.283)
    >>> circle.project([[3, 4]]).round(6)
    array([[0.6, 0.8]])
    """

    def __init__(
        self, function: Callable[[Array], Array], parameters: ContinuumSpace
    ) -> None:
        if (
            not isinstance(parameters, ContinuumSpace)
            or parameters.parameter_space is not parameters
        ):
            raise TypeError(
                f"parameters must be a space that is not mapped, got {parameters!r}."
            )
        if parameters.finite_points is not None:
            raise TypeError(
                "parameters must not be finite: use FiniteSpace(function(points))."
            )
        self._function = VectorFunction(function, "map")
        self._parameters = parameters
        rng = np.random.default_rng(0)
        self.disjoint_pieces = parameters.disjoint_pieces
        nodes = [p.body.even_points(_N_NODES, rng) for p in self.disjoint_pieces]
        nodes = [u[p.keeps(u)] for p, u in zip(self.disjoint_pieces, nodes)]
        stretches = [np.exp(self.log_stretch(u)) for u in nodes]
        self.volume = float(
            sum(
                np.exp(p.log_volume) * s.mean()
                for p, s in zip(self.disjoint_pieces, stretches)
            )
        )
        self._most_stretch = _MARGIN * max(s.max() for s in stretches)
        self._marks = np.vstack([u[:_N_LANDMARKS] for u in nodes])
        self._images = self.to_actions(self._marks)
        if self.n_dims < self.intrinsic_dims or not self.volume > 0:
            raise ValueError(
                "The map must be one-to-one, but it flattens the parameter space."
            )

    @property
    def bounds(self) -> Array:
        """About the smallest box around the set."""
        return read_only(np.array([self._images.min(axis=0), self._images.max(axis=0)]))

    @cached_property
    def diameter(self) -> float:
        """About the largest distance between two points of the set."""
        return float(pdist(self._images[:: len(self.disjoint_pieces)]).max())

    @property
    def estimated(self) -> frozenset[str]:
        """Both the volume and the diameter are estimates."""
        return frozenset(["volume", "diameter"])

    @property
    def parameter_space(self) -> ContinuumSpace:
        return self._parameters

    def to_actions(self, points: Array) -> Array:
        return finite_array(self._function(points), "The map's result")

    def _jacobians(self, u: Array) -> tuple[Array, Array]:
        """Small steps, (n_points, n, n_parameters), and how each moves the image."""
        steps = np.empty((len(u), self.intrinsic_dims, u.shape[1]))
        centres = u.copy()
        for piece in self.disjoint_pieces:
            own = piece.body.contains_unchecked(u)
            frame = piece.body.local_frame
            # Towards the middle, so that the steps stay inside.
            centres[own] = u[own] + _STEP * (frame.origin - u[own])
            steps[own] = _STEP * piece.body.inner_radius * frame.basis
        ends = centres[:, None] + np.array([steps, -steps])
        moves = self.to_actions(ends.reshape(-1, u.shape[1])).reshape(
            *ends.shape[:3], -1
        )
        return steps, (moves[0] - moves[1]) / 2

    def log_stretch(self, points: Array) -> Array:
        before, after = (
            np.linalg.slogdet(x @ x.mT)[1] for x in self._jacobians(points)
        )
        return (after - before) / 2

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        found = np.empty((0, self._marks.shape[1]))
        while len(found) < n_samples:
            u = self._parameters.sample(2 * n_samples, rng)
            kept = rng.random(len(u)) * self._most_stretch < np.exp(self.log_stretch(u))
            found = np.vstack([found, u[kept]])
        return self.to_actions(found[:n_samples])

    @cached_property
    def _stretch_limit(self) -> float:  # type: ignore[override]
        steps, moves = self._jacobians(self._marks)
        return _MARGIN * np.linalg.norm(np.linalg.pinv(steps) @ moves, 2, (1, 2)).max()

    @cached_property
    def flat_directions(self) -> Array:
        return np.empty((0, self.n_dims))

    @cached_property
    def middle_point(self) -> Array:
        return self.to_actions(self._parameters.middle_point[None])[0]

    def linear_extent(self, directions: Array) -> Array:
        return np.full((2, len(directions)), [[-np.inf], [np.inf]])

    def project_unchecked(self, points: Array) -> Array:
        return self.to_actions(self.to_parameters(points))

    def to_parameters(self, points: Array) -> Array:
        """Damped Gauss-Newton from several landmarks, since a seam may lie between."""
        u = self._marks[KDTree(self._images).query(points, k=_N_STARTS)[1].ravel()]
        aims = points.repeat(_N_STARTS, axis=0)
        damping = np.ones((len(u), 1))
        misses = aims - self.to_actions(u)
        for _ in range(_MOST_STEPS):
            steps, moves = self._jacobians(u)
            step = (misses[:, None] @ np.linalg.pinv(moves) @ steps)[:, 0]
            trials = self._parameters.project(u + damping * step)
            new = aims - self.to_actions(trials)
            better = np.vecdot(new, new) < np.vecdot(misses, misses)
            u[better], misses[better] = trials[better], new[better]
            damping = np.where(better[:, None], damping, 0.4 * damping)
            if (
                np.abs(misses)
                .reshape(len(points), _N_STARTS, -1)
                .max(axis=2)
                .min(axis=1)
                .max()
                < self._slack
            ):
                break
        choice = np.vecdot(misses, misses).reshape(-1, _N_STARTS).argmin(axis=1)
        return u[_N_STARTS * np.arange(len(points)) + choice]

    @property
    def _slack(self) -> float:
        return (
            1e-9 * np.ptp(self.bounds, axis=0).max() + 1e-14 * np.abs(self.bounds).max()
        )

    def contains_unchecked(self, points: Array) -> Array:
        return (
            np.linalg.norm(self.project_unchecked(points) - points, axis=1)
            <= 100 * self._slack
        )

    def _record(self) -> Record:
        return {"function": self._function.snapshot, "parameters": self._parameters}

    def _restore(self, record: Record) -> None:
        MappedSpace.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return self._function, self._parameters

    def __repr__(self) -> str:
        return f"MappedSpace({self._function!r}, {self._parameters!r})"
