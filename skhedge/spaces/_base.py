"""The interface of every set of actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import (
    Array,
    Seed,
    check_count,
    check_points,
    check_positive,
)
from skhedge._numerics.limits import check_size
from skhedge._numerics.pointers import FunctionPointer, interpreted
from skhedge._numerics.polyhedra import Slabs
from skhedge._saving import SavedValue
from skhedge.spaces import _cover, _operations
from skhedge.spaces import _pieces as generic
from skhedge.spaces._pieces import Piece

N_PROBES = 9  # points at which a function is told from others


class ContinuumSpace(SavedValue, ABC):
    """A compact set of actions, convex or not.

    Spaces are immutable and equal by content. ``a | b`` is their union, ``a - b``
    their difference, ``a & b`` their intersection and ``a * b`` their product.

    To add a space, subclass this and give `bounds` and `contains`. The rest is
    then estimated; override whatever has a formula.

    To add a convex set, also set ``is_convex = True`` and give `project`. If you give
    ``argmin_linear(gradients)`` too, which returns for each row g a point of the set
    that minimises g·s, then ``optimality_gap_`` is as small as on built-in sets. All
    take and return one row a point, and read a vector as one row. The set may be flat,
    as one of portfolios is.

    Attributes
    ----------
    n_dims : int
        Number of coordinates of an action.
    intrinsic_dims : int
        The set's own dimension: ``n_dims - 1`` for a simplex.
    bounds : ndarray of shape (2, n_dims)
        Lower and upper corner of a box around the set.
    volume, log_volume : float
        Its measure in its own dimension. The logarithm does not underflow.
    diameter : float
        The largest distance between two of its points.
    fatness : float
        A proven lower bound on v: every point lies in a convex subset that
        holds the share v of the volume. 0 if none is known.
    is_convex : bool
        Whether the set is known to be convex.
    estimated : frozenset of str
        Which of ``"volume"`` and ``"diameter"`` are estimates, not exact.

    Examples
    --------
    >>> from skhedge.spaces import Box
    >>> space = Box([0, 0], [3, 1]) | Box([2, 0], [3, 3])
    >>> space.volume, space.fatness, space.is_convex
    (5.0, 0.6, False)
    >>> space.project([[0, 3]])
    array([[0., 1.]])
    >>> Box(0, 1).cover(radius=0.125).ravel()
    array([0.  , 0.25, 0.5 , 0.75, 1.  ])

    An L1 ball, with the projection of Duchi et al. (2008):

    >>> import numpy as np
    >>> from skhedge import ContinuumSpace, OnlineGradientDescent
    >>> class L1Ball(ContinuumSpace):
    ...     is_convex = True
    ...     bounds = np.array([[-1.0] * 20, [1.0] * 20])
    ...     def contains(self, points):
    ...         return np.abs(np.atleast_2d(points)).sum(axis=1) <= 1
    ...     def project(self, points):
    ...         sizes = np.abs(np.atleast_2d(points))
    ...         sums = np.sort(sizes)[:, ::-1].cumsum(axis=1)
    ...         cut = ((sums - 1) / np.arange(1, 21)).max(axis=1, initial=0)
    ...         return np.sign(points) * np.maximum(sizes - cut[:, None], 0)
    ...     def argmin_linear(self, gradients):
    ...         steepest = np.abs(gradients).argmax(axis=1)
    ...         return -np.sign(gradients) * np.eye(20)[steepest]
    >>> X = np.eye(20)
    >>> learner = OnlineGradientDescent(L1Ball(), loss="squared")
    >>> learner.fit(X, X[0] + X[1] / 2).best_action_[:3].round(6) + 0
    array([0.75, 0.25, 0.  ])
    >>> learner.optimality_gap_ < 1e-8
    True
    """

    is_convex = False
    _overridable = frozenset(
        ["diameter", "fatness", "intrinsic_dims", "is_convex", "n_dims", "volume"]
    )

    @property
    @abstractmethod
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""

    @cached_property
    def n_dims(self) -> int:
        """Number of coordinates of an action."""
        return np.shape(self.bounds)[1]

    @cached_property
    def intrinsic_dims(self) -> int:
        """The set's own dimension."""
        return (self._body or self.disjoint_pieces[0].body).intrinsic_dims

    @cached_property
    def volume(self) -> float:
        """The measure of the set in its own dimension."""
        return float(np.exp(generic.log_volume(self.disjoint_pieces)))

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`."""
        if self.volume:
            return float(np.log(self.volume))
        return float(generic.log_volume(self.disjoint_pieces))

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two points of the set."""
        if self._body:
            return self._body.longest_chord()
        return generic.diameter(self.disjoint_pieces)

    @property
    def estimated(self) -> frozenset[str]:
        """Which of "volume" and "diameter" are estimates."""
        if self._body:
            return self._body.estimated
        return generic.estimated(self.disjoint_pieces)

    @cached_property
    def fatness(self) -> float:
        """A proven lower bound on the uniform fatness v, or 0."""
        return float(self.is_convex)

    def contains(self, points: ArrayLike) -> Array:
        """Say which points are in the set.

        Parameters
        ----------
        points : array-like of shape (n_points, n_dims)

        Returns
        -------
        ndarray of shape (n_points,) and dtype bool
        """
        return self.contains_unchecked(check_points(points, self.n_dims))

    def project(self, points: ArrayLike) -> Array:
        """Find the nearest point of the set to each point.

        Parameters
        ----------
        points : array-like of shape (n_points, n_dims)

        Returns
        -------
        ndarray of shape (n_points, n_dims)
        """
        points = check_points(points, self.n_dims)
        if self._is_projected:  # called through super(), so it must not call back
            box = _operations.bounding_box(self)
            return generic.project((Piece(box, tests=(self.contains,)),), points)
        return self.project_unchecked(points)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw points uniformly from the set.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, Generator, RandomState or None, default=None

        Returns
        -------
        ndarray of shape (n_samples, n_dims)
        """
        n_samples = check_count(n_samples, "n_samples")
        check_size(n_samples, self.n_dims, "This sample")
        return self.draw_uniform(n_samples, np.random.default_rng(random_state))

    def cover(
        self, n_points: int | None = None, *, radius: float | None = None
    ) -> Array:
        """Spread points over the set, its corners and edges included.

        Parameters
        ----------
        n_points : int, optional
            So many points: the finest lattice that fits, and then uniform ones.
            A finite set with fewer gives all that it has.
        radius : float, optional
            Or a lattice that comes this near to every point of the set. Next to
            holes, which may leave thin parts, and on a `MappedSpace` that is an
            estimate.

        Returns
        -------
        ndarray of shape (n_points, n_dims)
        """
        if (n_points is None) == (radius is None):
            raise ValueError("A cover takes either n_points or radius.")
        if radius is None:
            return self._cover_by_count(check_count(n_points, "n_points"))
        return self._cover_by_radius(check_positive(radius, "radius"))

    # ---------------------------------------------------------------------------------
    # The internal protocol: what the other packages of skhedge ask of a space. It is
    # not in the manual and may change, so a user's subclass need not know of it.
    # ---------------------------------------------------------------------------------

    is_bounded = True
    # If the set is made of boxes: disjoint ones, of shape (n_boxes, 2, n_dims).
    disjoint_boxes: Array | None = None
    # If it is a `FiniteSpace`: its points, of shape (n_points, n_dims).
    finite_points: Array | None = None

    @property
    def diameter_bound(self) -> float:
        """A proven upper bound on `diameter`, whose estimate may fall short."""
        if "diameter" not in self.estimated:
            return self.diameter
        if len(pieces := self.covering_pieces) == 1:
            return pieces[0].body.diameter
        return float(np.linalg.norm(np.ptp(self.bounds, axis=0)))

    def contains_unchecked(self, points: Array) -> Array:
        """`contains`, for a finite float array of shape (n_points, n_dims)."""
        if type(self).contains is ContinuumSpace.contains:
            raise NotImplementedError(f"{type(self).__name__} must define contains.")
        return self.contains(points)

    def project_unchecked(self, points: Array) -> Array:
        """`project`, for a finite float array of shape (n_points, n_dims)."""
        if self._body:
            return self._body.project_unchecked(points)
        thin = [piece for piece in self.covering_pieces if piece.is_thin]
        return generic.project((*self.disjoint_pieces, *thin), points)

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        """`sample`, for a valid count and a generator."""
        return generic.sample(self.disjoint_pieces, n_samples, rng)

    def even_points(self, n_nodes: int, rng: np.random.Generator) -> Array:
        """Points of equal weight that integrate the uniform distribution well."""
        return self.draw_uniform(n_nodes, rng)

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        """`project`, for compiled loops."""
        if self._body:
            return self._body.projection_pointer
        return interpreted(lambda point: self.project(point[None])[0])

    @cached_property
    def softmax_pointer(self) -> FunctionPointer | None:
        """From x to the point that maximises x·s + entropy, if that has a formula."""
        return None

    @cached_property
    def middle_point(self) -> Array:
        """A point of the set near its centre."""
        if self._body:
            return self.project_unchecked(self._body.outer.middle_point[None])[0]
        pieces = self.covering_pieces
        pieces = generic.not_empty(pieces) if len(pieces) > 1 else pieces
        centres = [piece.body.local_frame.origin for piece in pieces]
        return self.project(np.mean(centres, axis=0))[0]

    @cached_property
    def probe_points(self) -> Array:
        """A few fixed points of the set."""
        return (self._body or self).sample(N_PROBES, random_state=0)

    @cached_property
    def flat_directions(self) -> Array:
        """Orthonormal rows for the directions in which the set has no extent."""
        return generic.normals(self.covering_pieces)

    def lengths_along(self, vectors: Array) -> Array:
        """The length along the set of each row."""
        vectors = vectors - vectors @ self.flat_directions.T @ self.flat_directions
        return np.sqrt(np.vecdot(vectors, vectors))

    @property
    def polyhedral_faces(self) -> Slabs | None:
        """For a convex polyhedron: its faces, as seen from `middle_point`."""
        return None

    def linear_extent(self, directions: Array) -> Array:
        """For each row x, bounds on x·s over the set, of shape (2, n_directions)."""
        return generic.extent(self.covering_pieces, directions)

    def argmin_quadratic(
        self, point: Array, gradient: Array, hessian: Array
    ) -> Array | None:
        """The minimiser of a strictly convex quadratic, if it has a formula."""
        if self.parameter_space is not self:
            return None
        return generic.argmin_quadratic(self.covering_pieces, point, gradient, hessian)

    def argmin_separable(self, best: Callable[[float], Array]) -> Array | None:
        """The minimiser of Σ f_i(s_i), if it follows from the solutions of f_i' = ν."""
        return None

    @cached_property
    def disjoint_pieces(self) -> tuple[Piece, ...]:
        """Disjoint parts to integrate over. Those too thin to sample are left out."""
        outer = self._body.outer if self._body else _operations.bounding_box(self)
        return generic.not_empty([Piece(outer, tests=(self.contains,))])

    @cached_property
    def covering_pieces(self) -> tuple[Piece, ...]:
        """Parts for search and proofs: they hold every point, and may overlap."""
        return (self._body.piece,) if self._body else self.disjoint_pieces

    def piece_at(self, point: Array) -> Piece:
        """A piece that holds the point."""
        pieces = self.covering_pieces
        return next((p for p in pieces if p.contains(point[None])[0]), pieces[0])

    @property
    def has_rungs(self) -> bool:
        """Whether the set is finite, or is made from a product with a finite set."""
        return False

    def neighbours(self, point: Array) -> Array:
        """Nearby points that only a jump reaches, such as a ladder's next rungs."""
        return np.empty((0, self.n_dims))

    @property
    def sparse_supports(self) -> Any:
        """For choices of assets, the `Supports` that search among them; else None."""
        return None

    @property
    def parameter_space(self) -> ContinuumSpace:
        """The set in which to integrate and search, which `to_actions` maps here."""
        return self

    def to_actions(self, points: Array) -> Array:
        """The actions that points of `parameter_space` stand for."""
        return points

    def to_parameters(self, points: Array) -> Array:
        """The points of `parameter_space` whose actions are nearest to `points`."""
        return points

    def log_stretch(self, points: Array) -> Array:
        """The log of the factor by which `to_actions` multiplies volume."""
        return np.zeros(len(points))

    # ---------------------------------------------------------------------------------
    # Private to this package.
    # ---------------------------------------------------------------------------------

    _stretch_limit = 1.0  # the most by which `to_actions` multiplies a distance
    _is_listed = True  # whether `disjoint_pieces` are few enough to be listed

    def _cover_by_count(self, n_points: int) -> Array:
        return _cover.by_count(self, n_points)

    def _cover_by_radius(self, radius: float) -> Array:
        return _cover.by_radius(self, radius)

    @property
    def _is_projected(self) -> bool:
        """Whether this is a user's convex set that has its own `project`."""
        kind = type(self)
        has_projection = kind.project is not ContinuumSpace.project
        has_pieces = kind.disjoint_pieces is not ContinuumSpace.disjoint_pieces
        return self.is_convex and has_projection and not has_pieces

    @cached_property
    def _body(self) -> Any:
        """The `ProjectedBody` of such a set; None for any other."""
        return _operations.projected_body(self) if self._is_projected else None

    @property
    def _content(self) -> Hashable:
        """What two spaces of one class must share to be equal."""
        return id(self)

    def __or__(self, other: ContinuumSpace) -> ContinuumSpace:
        if not isinstance(other, ContinuumSpace):
            return NotImplemented
        return _operations.union(self, other)

    def __sub__(self, other: ContinuumSpace) -> ContinuumSpace:
        if not isinstance(other, ContinuumSpace):
            return NotImplemented
        return _operations.difference(self, other)

    def __and__(self, other: ContinuumSpace) -> ContinuumSpace:
        if not isinstance(other, ContinuumSpace):
            return NotImplemented
        return _operations.intersection(self, other)

    def __mul__(self, other: ContinuumSpace) -> ContinuumSpace:
        if not isinstance(other, ContinuumSpace):
            return NotImplemented
        return _operations.product(self, other)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __deepcopy__(self, memo: Any) -> Self:
        return self
