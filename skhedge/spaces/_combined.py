"""Unions and differences of spaces."""

from collections.abc import Hashable
from functools import cached_property, reduce
from typing import Any

import numpy as np

from skhedge._numerics.arrays import Array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._saving import Record
from skhedge.spaces import _operations
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._boxes import BoxUnion, subtract
from skhedge.spaces._errors import EmptySetError
from skhedge.spaces._finite import FiniteSpace, as_finite, lies_in
from skhedge.spaces._pieces import Piece, nearest_of, not_empty, restricted


def _check(a: ContinuumSpace, b: ContinuumSpace, dims_agree: bool) -> None:
    if a.n_dims != b.n_dims or not dims_agree:
        raise ValueError(
            f"Cannot combine a set of dimension {a.intrinsic_dims} in {a.n_dims} "
            f"coordinates with one of dimension {b.intrinsic_dims} in {b.n_dims}."
        )
    if a.sparse_supports or b.sparse_supports:
        raise ValueError("Cannot combine a SparseSimplex: give it limits A and b.")
    if a.parameter_space is not a or b.parameter_space is not b:
        raise ValueError("Cannot combine a MappedSpace: combine its parameter spaces.")


def _members(*spaces: ContinuumSpace) -> tuple[Any, ...]:
    return tuple(member for s in spaces for member in getattr(s, "_members", [s]))


@_operations.union.register
def _union(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace:
    """The points that are in `a` or in `b`."""
    _check(a, b, a.intrinsic_dims == b.intrinsic_dims)
    has_finite = isinstance(a, FiniteSpace) or isinstance(b, FiniteSpace)
    if has_finite and (first := as_finite(a)) and (second := as_finite(b)):
        return FiniteSpace(np.vstack([first.points, second.points]))
    if a.disjoint_boxes is None or b.disjoint_boxes is None:
        return Union(a, b)
    return BoxUnion(_members(a, b))


@_operations.difference.register
def _difference(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace:
    """The points of `a` that are not in `b`."""
    if isinstance(a, FiniteSpace) and a.n_dims == b.n_dims:
        if (removed := lies_in(a, b)).all():
            raise EmptySetError(f"The set is empty: {b!r} covers all of {a!r}.")
        return a._subset(~removed)
    _check(a, b, a.intrinsic_dims <= b.intrinsic_dims)
    if a.disjoint_boxes is None or b.disjoint_boxes is None:
        return Difference(a, b)
    if not len(boxes := subtract(a.disjoint_boxes, b.disjoint_boxes)):
        raise EmptySetError(f"The set is empty: {b!r} covers all of {a!r}.")
    return BoxUnion([Box(*box) for box in boxes])


class Union(ContinuumSpace):
    """What ``|`` makes of spaces that are not all boxes.

    Examples
    --------
    >>> from skhedge.spaces import Ball
    >>> (Ball([0, 0], 1) | Ball([5, 0], 1)).contains([[2, 0], [5, 0]])
    array([False,  True])
    """

    def __init__(self, a: ContinuumSpace, b: ContinuumSpace) -> None:
        self._members = _members(a, b)
        within_limit(len(self._members), "members in a union that is not all boxes")
        rest = [
            reduce(Piece.without, _members(a), piece) for piece in b.disjoint_pieces
        ]
        self.disjoint_pieces = not_empty([*a.disjoint_pieces, *rest])

    @property
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""
        corners = np.vstack([member.bounds for member in self._members])
        return read_only(np.array([corners.min(axis=0), corners.max(axis=0)]))

    @cached_property
    def fatness(self) -> float:
        """The least share of the whole that a member's own convex subsets hold."""
        if any(not m.fatness or "volume" in m.estimated for m in self._members):
            return 0.0
        sizes = np.exp([m.log_volume - self.log_volume for m in self._members])
        most = sizes.sum() if "volume" in self.estimated else 1.0
        return float(min(1, *(sizes * [m.fatness for m in self._members] / most)))

    @cached_property
    def covering_pieces(self) -> tuple[Piece, ...]:
        return tuple(
            piece for member in self._members for piece in member.covering_pieces
        )

    def contains_unchecked(self, points: Array) -> Array:
        return np.any([member.contains(points) for member in self._members], axis=0)

    def project_unchecked(self, points: Array) -> Array:
        return nearest_of([member.project(points) for member in self._members], points)

    @property
    def has_rungs(self) -> bool:
        return any(member.has_rungs for member in self._members)

    def neighbours(self, point: Array) -> Array:
        return np.vstack([member.neighbours(point) for member in self._members])

    def _record(self) -> Record:
        """With the pieces, which depend on the order in which members were joined."""
        pieces = [
            {"body": p.body, "holes": p.holes, "within": [t.__self__ for t in p.tests]}  # type: ignore[attr-defined]
            for p in self.disjoint_pieces
        ]
        return {"members": self._members, "pieces": pieces}

    def _restore(self, record: Record) -> None:
        self._members = record["members"]
        self.disjoint_pieces = tuple(
            Piece(p["body"], p["holes"], tuple(space.contains for space in p["within"]))
            for p in record["pieces"]
        )

    @property
    def _content(self) -> Hashable:
        return frozenset(self._members)

    def __repr__(self) -> str:
        return " | ".join(map(repr, self._members))


class Difference(ContinuumSpace):
    """What ``-`` makes of spaces that are not both boxes.

    Examples
    --------
    >>> from skhedge.spaces import Ball
    >>> round((Ball([0, 0], 2) - Ball([0, 0], 1)).volume, 4)
    9.4248
    """

    def __init__(self, whole: ContinuumSpace, hole: ContinuumSpace) -> None:
        self._whole, self._hole = whole, hole
        self.disjoint_pieces, self.covering_pieces = restricted(
            whole, lambda p: p.without(hole)
        )

    @property
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""
        return self._whole.bounds

    def contains_unchecked(self, points: Array) -> Array:
        return self._whole.contains(points) & ~self._hole.contains(points)

    @property
    def has_rungs(self) -> bool:
        return self._whole.has_rungs

    def neighbours(self, point: Array) -> Array:
        return self._whole.neighbours(point)

    def _record(self) -> Record:
        return {"whole": self._whole, "hole": self._hole}

    def _restore(self, record: Record) -> None:
        Difference.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return self._whole, self._hole

    def __repr__(self) -> str:
        return f"({self._whole!r}) - ({self._hole!r})"
