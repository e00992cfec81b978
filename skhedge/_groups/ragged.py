"""Vectors of unequal lengths, in a list that kernels can read and change."""

from typing import Any

import numpy as np
from numba import float64
from numba.typed import List

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import allocation_free_kernel, kernel

_VECTOR = float64[::1]


class Ragged:
    """`vectors` holds vectors of floats. Those are replaced, and never changed.

    So a selection can share them. numba's own methods of the list would be compiled in
    every process, which is why only kernels touch it.
    """

    def __init__(self, vectors: Any) -> None:
        self.vectors = vectors

    @classmethod
    def of(cls, values: Array, ends: Array) -> Ragged:
        """Undo `flat`."""
        return cls(_split(np.array(values, float), np.array(ends, np.int64)))

    def flat(self) -> tuple[Array, Array]:
        """All values, and where each vector ends."""
        return _joined(self.vectors)

    def take(self, slots: Array, default: Array) -> Ragged:
        """The vectors in `slots`, and `default` for slots past the end."""
        return Ragged(_taken(self.vectors, slots, default))

    def put(self, slots: Array, new: Ragged) -> None:
        """Set the vectors in these `slots`."""
        _put(self.vectors, slots, new.vectors)

    def extend(self, length: int, default: Array) -> None:
        """Add `default` until there are so many vectors."""
        _extend(self.vectors, length, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged.of, self.flat()


@kernel
def _split(values: Array, ends: Array) -> Any:
    vectors = List()
    for i in range(len(ends)):
        vectors.append(values[ends[i - 1] if i else 0 : ends[i]].copy())
    return vectors


@kernel
def _joined(vectors: Any) -> tuple[Array, Array]:
    ends = np.empty(len(vectors), np.int64)
    size = 0
    for i in range(len(ends)):
        ends[i] = size = size + len(vectors[i])
    values = np.empty(size)
    for i in range(len(ends)):
        copy_to(values[ends[i - 1] if i else 0 :], vectors[i])
    return values, ends


@kernel
def _taken(vectors: Any, slots: Array, default: Array) -> Any:
    chosen = List.empty_list(_VECTOR, len(slots))
    length = len(vectors)
    for slot in slots:
        chosen.append(vectors.getitem_unchecked(slot) if slot < length else default)
    return chosen


@kernel
def _put(vectors: Any, slots: Array, new: Any) -> None:
    for i in range(len(slots)):
        vectors[slots[i]] = new.getitem_unchecked(i)


@kernel
def _extend(vectors: Any, length: int, default: Array) -> None:
    while len(vectors) < length:
        vectors.append(default)


@allocation_free_kernel
def copy_to(target: Array, values: Array) -> None:
    """Put `values` at the start of `target`."""
    for i in range(len(values)):
        target[i] = values[i]


@kernel
def packed(fields: tuple[Array, ...]) -> Array:
    """Several vectors as one: the places that bound them, and then their values."""
    size = place = len(fields) + 1
    for values in fields:
        size += len(values)
    vector = np.empty(size)
    for i, values in enumerate(fields):
        copy_to(vector[place:], values)
        vector[i], place = place, place + len(values)
    vector[len(fields)] = size
    return vector


@kernel
def field(vector: Array, i: int) -> Array:
    """A view of one of the vectors that were `packed`."""
    return vector[int(vector[i]) : int(vector[i + 1])]
