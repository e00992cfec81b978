"""Follow the minimum of u A u / 2 - b·u on a polyhedron while A and b change.

The method is Goldfarb's (1969). For the set of active faces N it keeps two
operators that split a residual b - A u into a step and multipliers:
r = A (P r) + Nᵀ (R r). Adding g gᵀ to A, adding a face and dropping one each
change them by rank one, so a round costs O(n²).

The faces are ``low <= normals @ u <= high``, with unit normals, and equalities first.
"""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import vector_kernel
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.vectors import add, assign, dot

_STEPS_PER_FACE = 20  # ends the cycling that rounding can cause at a degenerate vertex


class ActiveSet(NamedTuple):
    """Arrays that the functions below change in place."""

    u: Array
    operators: Array  # the n rows of P, then a row of R for each active face
    answer: Array  # the step that is left to take, then the multipliers after it
    levels: Array  # normals @ u
    sides: Array  # for each face: 1 or -1 if it is active at `high` or `low`, else 0
    active: Array  # the number of active faces, then the faces
    work: Array

    @classmethod
    def inside(cls, faces: Slabs) -> ActiveSet:
        """At the origin, which only the equalities touch. `refactor` must follow."""
        m, n = faces.normals.shape
        return cls(
            np.zeros(n),
            np.zeros((2 * n, n)),
            np.zeros(2 * n),
            np.zeros(m),
            (faces.low == faces.high).astype(float),
            np.zeros(n + 1, np.int64),
            np.zeros((2, max(2 * n, m))),
        )


@vector_kernel
def _add_rank_one(state: ActiveSet, a: Array, compliance: float) -> float:
    """Add a aᵀ / compliance to A. Leave the old operators times a in work[0]."""
    operators = state.operators
    image = state.work[0]
    n = len(a)
    size = n + state.active[0]
    for i in range(size):
        total = 0.0
        for j in range(n):
            total += operators[i, j] * a[j]
        image[i] = total
    inverse = 1 / (compliance + dot(a, image))
    for i in range(size):
        factor = image[i] * inverse
        for j in range(n):
            operators[i, j] -= factor * image[j]
    return inverse


@vector_kernel
def _activate(state: ActiveSet, faces: Slabs, face: int, side: float) -> None:
    n = len(state.u)
    k = state.active[0]
    normal = faces.normals[face]
    inverse = _add_rank_one(state, normal, 0.0)
    multiplier = dot(normal, state.answer) * inverse
    add(state.answer[: n + k], -multiplier, state.work[0])
    assign(state.operators[n + k], side * inverse, state.work[0])
    state.answer[n + k], state.sides[face] = side * multiplier, side
    state.active[0], state.active[k + 1] = k + 1, face


@vector_kernel
def _release(state: ActiveSet, S: Array, ridge: float, j: int) -> None:
    """Drop the j-th active face. A is S + ridge I."""
    operators = state.operators
    answer = state.answer
    n = len(state.u)
    way = state.work[0, :n]
    image = state.work[1, :n]
    last = state.active[0] - 1
    assign(way, 1.0, operators[n + j])
    for i in range(n):
        image[i] = dot(way, S[i]) + ridge * way[i]
    inverse = 1 / dot(way, image)
    multiplier = answer[n + j]
    assign(operators[n + j], 1.0, operators[n + last])
    answer[n + j], state.active[j + 1] = answer[n + last], state.active[last + 1]
    state.active[0] = last
    for i in range(n + last):
        factor = inverse * (way[i] if i < n else -dot(image, operators[i]))
        add(operators[i], factor, way)
        answer[i] += factor * multiplier


@vector_kernel
def update(state: ActiveSet, g: Array, pull: float) -> None:
    """From a minimum, add g gᵀ to A and pull times g to the residual."""
    inverse = _add_rank_one(state, g, 1.0)
    add(state.answer[: len(g) + state.active[0]], pull * inverse, state.work[0])


@vector_kernel
def refactor(state: ActiveSet, faces: Slabs, S: Array, ridge: float, b: Array) -> None:
    """Start from A = S + ridge I and b themselves, and keep only the active faces."""
    u = state.u
    n = len(b)
    for i in range(n):  # pin every coordinate, and release one after the other
        for j in range(n):
            state.operators[i, j], state.operators[n + i, j] = 0.0, i == j
        state.answer[i], state.answer[n + i] = 0.0, b[i] - dot(u, S[i]) - ridge * u[i]
    state.active[0] = n
    for j in range(n - 1, -1, -1):
        _release(state, S, ridge, j)
    for face in range(len(state.sides)):
        if state.sides[face]:
            _activate(state, faces, face, state.sides[face])
    for j in range(state.active[0]):  # undo the drift off the active faces
        face = state.active[j + 1]
        side = state.sides[face]
        bound = faces.high[face] if side > 0 else faces.low[face]
        add(u, side * (bound - dot(u, faces.normals[face])), state.operators[n + j])
    for face in range(len(state.sides)):
        state.levels[face] = dot(u, faces.normals[face])


@vector_kernel
def descend(state: ActiveSet, faces: Slabs, S: Array, ridge: float) -> None:
    """Take the step, turning at each face, until no multiplier is negative."""
    normals, low, high = faces
    n = len(state.u)
    step, levels, slopes = state.answer[:n], state.levels, state.work[1]
    # Indices are typed, since a literal would compile the callees twice.
    for _ in range(_STEPS_PER_FACE * (len(low) + 1)):
        share, free = 1.0, state.active[0] < n
        blocking: int = np.int64(-1)  # type: ignore[assignment]
        for i in range(len(low)):
            slopes[i] = slope = dot(step, normals[i]) if not state.sides[i] else 0.0
            room = high[i] - levels[i] if slope > 0 else levels[i] - low[i]
            room = max(room, 0.0)
            if free and share * abs(slope) > room + 1e-14 * (high[i] - low[i]):
                share = room / abs(slope)
                blocking = i
        if free:
            add(state.u, share, step)
            add(levels, share, slopes)
        assign(step, 1 - share, step)
        if blocking >= 0:
            _activate(state, faces, blocking, np.sign(slopes[blocking]))
            continue
        least = largest = 0.0
        weakest: int = np.int64(0)  # type: ignore[assignment]
        for j in range(state.active[0]):
            face, multiplier = state.active[j + 1], state.answer[n + j]
            if low[face] < high[face]:
                largest = max(largest, multiplier)
                if multiplier < least:
                    least, weakest = multiplier, j
        if least >= -1e-13 * largest:
            return
        state.sides[state.active[weakest + 1]] = 0.0
        _release(state, S, ridge, weakest)
