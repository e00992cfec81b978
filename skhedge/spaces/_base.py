"""The interface of every set of actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, Seed, check_count, check_points

if TYPE_CHECKING:
    from skhedge.spaces._convex import ConvexSpace


class Piece(NamedTuple):
    """A convex body, or the part of it where `keep` is true."""

    body: "ConvexSpace"
    keep: Callable[[Array], Array] | None = None


class ContinuumSpace(ABC):
    """A compact set of actions, convex or not.

    Spaces are immutable and equal by content. ``a | b`` is their union.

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

    Examples
    --------
    >>> from skhedge.spaces import Box
    >>> space = Box([0, 0], [3, 1]) | Box([2, 0], [3, 3])
    >>> space.volume, space.fatness, space.is_convex
    (5.0, 0.6, False)
    >>> space.project([[0, 3]])
    array([[0., 1.]])
    """

    is_convex = False
    _boxes: Array | None = None  # disjoint boxes, (n_boxes, 2, n_dims), that make it up

    @property
    @abstractmethod
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""

    @cached_property
    def n_dims(self) -> int:
        """Number of coordinates of an action."""
        return np.shape(self.bounds)[1]

    @property
    @abstractmethod
    def intrinsic_dims(self) -> int:
        """The set's own dimension."""

    @property
    @abstractmethod
    def volume(self) -> float:
        """The measure of the set in its own dimension."""

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`."""
        return float(np.log(self.volume))

    @property
    @abstractmethod
    def diameter(self) -> float:
        """The largest distance between two points of the set."""

    @property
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
        return self._contains(check_points(points, self.n_dims))

    def project(self, points: ArrayLike) -> Array:
        """Find the nearest point of the set to each point.

        Parameters
        ----------
        points : array-like of shape (n_points, n_dims)

        Returns
        -------
        ndarray of shape (n_points, n_dims)
        """
        return self._project(check_points(points, self.n_dims))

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
        return self._sample(n_samples, np.random.default_rng(random_state))

    @abstractmethod
    def _contains(self, points: Array) -> Array: ...

    @abstractmethod
    def _project(self, points: Array) -> Array: ...

    @abstractmethod
    def _sample(self, n_samples: int, rng: np.random.Generator) -> Array: ...

    @property
    @abstractmethod
    def _pieces(self) -> tuple[Piece, ...]:
        """Disjoint parts that make up the set: what integration and search work on."""

    @property
    @abstractmethod
    def _content(self) -> Hashable:
        """What two spaces of one class must share to be equal."""

    def __or__(self, other: "ContinuumSpace") -> "ContinuumSpace":
        from skhedge.spaces._union import union

        if not isinstance(other, ContinuumSpace):
            return NotImplemented
        return union(self, other)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __deepcopy__(self, memo: Any) -> Self:
        return self
