"""Sets given by a membership function."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.functions import UserFunction
from skhedge._saving import Record
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._finite import FiniteSpace
from skhedge.spaces._pieces import Piece, restricted


def _as_booleans(answers: Array) -> Array:
    if not ((answers == 0) | (answers == 1)).all():
        raise ValueError(
            "The membership function must return booleans, such as g(s) <= 0."
        )
    return answers.astype(np.bool_)


class ImplicitSpace(ContinuumSpace):
    """The points of a bounding space for which a function is true.

    Parameters
    ----------
    membership : callable
        From points of shape (n_points, n_dims) to booleans of shape (n_points,).
        It is called only on points of `within`.
    within : ContinuumSpace
        A space around the set. The tighter it is, the faster and more exact.
        If it is a `FiniteSpace`, so is the result.

    Notes
    -----
    The volume and diameter are estimates, and `project` is a local search.

    Examples
    --------
    >>> from skhedge.spaces import Box, ImplicitSpace
    >>> below = ImplicitSpace(lambda s: s[:, 1] <= s[:, 0] ** 2, Box([0, 0], [1, 1]))
    >>> round(below.volume, 3), sorted(below.estimated)
    (0.333, ['diameter', 'volume'])
    """

    def __new__(
        cls, membership: Any = None, within: Any = None, *_: Any, **__: Any
    ) -> Any:
        """The points of a finite set are all tested at once."""
        if cls is ImplicitSpace and isinstance(within, FiniteSpace):
            function = UserFunction(membership, "membership")
            return within._subset(_as_booleans(function(within.points)))
        return super().__new__(cls)

    def __init__(
        self, membership: Callable[[Array], Array], within: ContinuumSpace
    ) -> None:
        if (
            not isinstance(within, ContinuumSpace)
            or within.parameter_space is not within
        ):
            raise TypeError(
                f"within must be a space that is not mapped, got {within!r}."
            )
        self._membership = UserFunction(membership, "membership")
        self._within = within
        self.disjoint_pieces, self.covering_pieces = restricted(
            within, lambda p: Piece(p.body, p.holes, (*p.tests, self._test))
        )

    @property
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""
        return self._within.bounds

    def _test(self, points: Array) -> Array:
        return _as_booleans(self._membership(points))

    def contains_unchecked(self, points: Array) -> Array:
        inside = self._within.contains(points)
        if inside.any():
            inside[inside] = self._test(points[inside])
        return inside

    @property
    def has_rungs(self) -> bool:
        return self._within.has_rungs

    def neighbours(self, point: Array) -> Array:
        return self._within.neighbours(point)

    def _record(self) -> Record:
        return {"membership": self._membership.snapshot, "within": self._within}

    def _restore(self, record: Record) -> None:
        ImplicitSpace.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return self._membership, self._within

    def __repr__(self) -> str:
        return f"ImplicitSpace({self._membership!r}, {self._within!r})"
