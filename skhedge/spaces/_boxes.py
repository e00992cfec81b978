"""Sets made of boxes, whose geometry is exact."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from skhedge._numerics.arrays import Array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import FunctionPointer, applied
from skhedge._saving import Record
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box, nearest_in_boxes
from skhedge.spaces._pieces import Piece


def _overlap(boxes: Array, box: Array) -> Array:
    """Per box and axis: do they share width, or are both flat at the same place."""
    shared = np.minimum(boxes[:, 1], box[1]) - np.maximum(boxes[:, 0], box[0])
    return np.where(boxes[:, 1] > boxes[:, 0], shared > 0, shared >= 0)


def subtract(boxes: Array, holes: Array) -> Array:
    """Cut `holes` out of disjoint `boxes`; all have shape (n_boxes, 2, n_dims)."""
    if len(boxes) == 1:  # then the holes that miss it are found all at once
        holes = holes[_overlap(holes, boxes[0]).all(axis=1)]
    for hole in holes:
        hit = _overlap(boxes, hole).all(axis=1)
        parts, cores = [boxes[~hit]], boxes[hit]
        for axis in range(boxes.shape[2]):
            for side, sign in enumerate((1, -1)):
                beyond = sign * cores[:, side, axis] < sign * hole[side, axis]
                parts.append(cores[beyond])
                parts[-1][:, 1 - side, axis] = hole[side, axis]
                cores[beyond, side, axis] = hole[side, axis]
        boxes = np.concatenate(parts)
        within_limit(len(boxes), "boxes")
    return boxes


class BoxUnion(ContinuumSpace):
    """A union of boxes, overlapping or not: what ``|`` and ``-`` make of `Box`.

    Examples
    --------
    >>> from skhedge.spaces import Box
    >>> Box(0, 3) - Box(1, 2)
    Box([0.0], [1.0]) | Box([2.0], [3.0])
    """

    disjoint_boxes: Array

    def __init__(self, members: Sequence[Box]) -> None:
        within_limit(len(members), "boxes")
        self._members = tuple(members)
        self._given = np.array([box.bounds for box in members])
        self.disjoint_boxes = np.concatenate(
            [subtract(box[None], self._given[:i]) for i, box in enumerate(self._given)]
        )
        self._parts = [Box(*box) for box in self.disjoint_boxes]
        self.is_convex = len(self._gaps) == 0

    @cached_property
    def bounds(self) -> Array:
        """Lower and upper corner of the smallest box around the set."""
        return read_only(np.array([self._given.min((0, 1)), self._given.max((0, 1))]))

    @cached_property
    def _gaps(self) -> Array:
        """Boxes that fill the rest of the bounding box."""
        return subtract(self.bounds[None], self._given)

    @property
    def estimated(self) -> frozenset[str]:
        """Nothing is an estimate."""
        return frozenset()

    @cached_property
    def volume(self) -> float:
        """The measure of the set, counting overlaps once."""
        return sum(part.volume for part in self._parts)

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two points of the set."""
        low, high = self._given.swapaxes(0, 1)
        spans = np.maximum(high[:, None] - low, high - low[:, None])
        return float(np.linalg.norm(spans, axis=2).max())

    @cached_property
    def fatness(self) -> float:
        """The least share that a box holds once it is grown to fill the set."""
        sizes = [
            max(self._grown(box, axis).volume for axis in range(self.n_dims))
            for box in self._given
        ]
        return min(1.0, min(sizes) / self.volume)

    def _grown(self, box: Array, first: int) -> Box:
        """Push out the faces of `box`, axis by axis from `first`, up to the gaps."""
        box = box.copy()
        if self.intrinsic_dims < np.count_nonzero(np.diff(self.bounds, axis=0)):
            return Box(*box)  # gaps of full dimension say nothing of a flat box
        for axis in np.roll(np.arange(self.n_dims), -first):
            ahead = np.delete(_overlap(self._gaps, box), axis, axis=1).all(axis=1)
            starts, ends = self._gaps[ahead, :, axis].T
            box[0, axis] = ends[ends <= box[0, axis]].max(initial=self.bounds[0, axis])
            box[1, axis] = starts[starts >= box[1, axis]].min(
                initial=self.bounds[1, axis]
            )
        return Box(*box)

    def contains_unchecked(self, points: Array) -> Array:
        return np.any([box.contains_unchecked(points) for box in self._members], axis=0)

    def project_unchecked(self, points: Array) -> Array:
        return applied(self.projection_pointer, points)

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        return nearest_in_boxes(self._given.ravel())

    @cached_property
    def disjoint_pieces(self) -> tuple[Piece, ...]:
        return tuple(Piece(part) for part in self._parts)

    def _record(self) -> Record:
        return {"members": list(self._members)}

    def _restore(self, record: Record) -> None:
        BoxUnion.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return frozenset(self._members)

    def __repr__(self) -> str:
        return " | ".join(map(repr, self._members))
