"""Local search within the pieces of a space.

One evaluation of a black-box cumulative loss calls every stored round, however
few the points. So each search is a generator that yields points and is sent
their values, and `together` evaluates the points of all searches at once.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy.spatial.distance import cdist

from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import Expansion
from skhedge.spaces import ContinuumSpace, ConvexSpace, Piece

type Search[T] = Generator[Array, Array, T]

_FRACTIONS = 0.25 ** np.arange(24)  # of the Newton step
_N_BLACK_BOX_FRACTIONS = 8  # differences are too coarse for shorter steps
_LENGTHS = 3.0 ** np.arange(-7, 1)  # of steps that ignore the model, in the frame
_MOST_NEWTON_STEPS = 60  # each is two passes over the history
_MOST_SHRINKING, _LEAST_RADIUS = 16, 1e-6  # below that, differences are rounding
_FIRST_RADIUS = 1e-2  # of differences: wide enough to step over small jumps and noise
_STENCIL_REACH = 1.5  # in steps; its farthest point is √2 steps from its centre
# This times the gradient is added to curvatures, so that a flat way gets a finite step.
_DAMPING = 1e-6
_LEAST_CURVATURE = 1e-12  # relative; keeps the matrix definite where the gradient is 0
_CONCAVE = -1e-9  # a relative curvature below this is not rounding error
_PARALLEL = 1e-14  # a slab with a smaller slope along a line does not end it...
_FRAME_WIDTH = 2.0  # ...but no body reaches farther than this in its frame
_SAME_SPOT = 1e-3  # of the space's width: descents that end so near found one minimum

# The random search of `polish`.
_MOST_GENERATIONS = 100  # a bound on the work; most stall long before
_N_MOVES, _N_MOVES_AN_AXIS = 32, 8  # of each kind: in a corner, few directions gain
_FIRST_REACH = 0.1  # in the frame; farther minima are left to the other starts
_LOG10_LENGTHS = -2, 0.5  # of moves, over the reach, since the right length is unknown
_N_ELITE, _N_NEW_ELITE = 24, 16  # the best moves that are kept, and added at a time
_BLEND_SHRINKING = 3  # so that a random sum of those is about as long as one
_REACH_AHEAD = 4  # the reach tends to so many times the last move, so that it can grow
_REACH_SHRINKING = 30  # after a stall; the lengths then still overlap those just tried
# Stalls in a row, after a gain and before any. Newton's method stops about 1e-5 short
# of a kink, and only the third generation has moves as short as that.
_PATIENCE, _FIRST_PATIENCE = 3, 2
_MOST_SCANNED = 8  # minima that a scan returns


class Objective(Protocol):
    """What is minimised; see `CumulativeLoss`."""

    @property
    def analytic(self) -> bool:
        """Whether `expand` is available."""

    @property
    def kinked(self) -> bool:
        """Whether `smoothed` makes a difference."""

    def __call__(self, points: Array) -> Array:
        """The values."""

    def expand(self, point: Array) -> Expansion:
        """The value and derivatives."""

    def smoothed(self, radius: float) -> Self:
        """A lower bound without kinks."""


class Spot(NamedTuple):
    """A point of a piece, and its value."""

    piece: Piece
    point: Array
    value: float


def together[T](objective: Objective, searches: Sequence[Search[T]]) -> list[T]:
    """Run searches in step, and give their results."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while True:
        asked = {}
        for i, answer in answers.items():
            try:
                asked[i] = searches[i].send(answer)
            except StopIteration as stop:
                results[i] = stop.value
        if not asked:
            return [results[i] for i in range(len(searches))]
        values = objective(np.concatenate(list(asked.values())))
        answers = dict(
            zip(asked, np.split(values, np.cumsum([len(p) for p in asked.values()])))
        )


def values_in(piece: Piece, points: Array) -> Search[Array]:
    """The values at points of the body; inf, with no evaluation, outside the piece."""
    values = np.full(len(points), np.inf)
    kept = piece.keeps(points)
    values[kept] = yield points[kept]
    return values


def values_within(piece: Piece, points: Array) -> Search[Array]:
    """As `values_in`, for points that may also lie outside the body."""
    values = np.full(len(points), np.inf)
    inside = piece.body.contains_unchecked(points)
    values[inside] = yield from values_in(piece, points[inside])
    return values


def stencil(
    piece: Piece, point: Array, radius: float
) -> Search[tuple[Array, float, Expansion]]:
    """Differences in the frame's coordinates: their centre, step and result."""
    body, frame = piece.body, piece.body.local_frame
    n = body.intrinsic_dims
    unit = np.eye(n)
    i, j = np.triu_indices(n, 1)
    step = min(radius, body.inner_radius / _STENCIL_REACH)
    offsets = (
        step * np.vstack([np.zeros(n), unit, -unit, unit[i] + unit[j]]) @ frame.basis
    )
    if not body.contains_unchecked(point + offsets).all():
        point = point + _STENCIL_REACH * step / body.inner_radius * (
            frame.origin - point
        )
    values = yield from values_in(piece, point + offsets)
    if not np.isfinite(values).all():
        return point, step, Expansion(-np.inf, np.zeros(n), np.zeros((n, n)))
    up, down, both = np.split(values[1:] - values[0], [n, 2 * n])
    hessian = np.diag(up + down)
    hessian[i, j] = hessian[j, i] = both - up[i] - up[j]
    return (
        point,
        step,
        Expansion(values[0], (up - down) / (2 * step), hessian / step**2),
    )


def model(
    objective: Objective, piece: Piece, point: Array, radius: float
) -> Search[tuple[Array, Array]]:
    """The gradient and Hessian in the frame's coordinates, at scale `radius`."""
    frame = piece.body.local_frame
    if objective.analytic:
        if objective.kinked:
            objective = objective.smoothed(radius * np.abs(frame.basis).max())
        _, gradient, hessian = objective.expand(point)
        return frame.basis @ gradient, frame.basis @ hessian @ frame.basis.T
    centre, _, (_, gradient, hessian) = yield from stencil(piece, point, radius)
    return gradient + hessian @ ((point - centre) @ frame.inverse), hessian


def newton_step(
    body: ConvexSpace, point: Array, gradient: Array, hessian: Array
) -> tuple[Array, float, Array]:
    """The step with curvatures made positive; the least curvature, and its axis."""
    size = np.abs(gradient).max() + np.abs(hessian).max()
    curvatures, axes = np.linalg.eigh(hessian / size)
    damped = (
        np.abs(curvatures) + _DAMPING * np.abs(gradient).max() / size + _LEAST_CURVATURE
    )
    step = body.newton_step(point, (axes * damped) @ axes.T, gradient / size)
    return step, curvatures[0], axes[:, 0]


def newton(
    objective: Objective,
    start: Spot,
    precision: float,
    least_gain: float = 0.0,
    radius: float = _FIRST_RADIUS,
    tries: int = 2,
) -> Search[Spot]:
    """Descend until a step gains under `least_gain`, or `precision` of the gain so far.

    Where the model is by differences, that must happen `tries` times in a row.
    """
    piece, point, value = start
    n_stalls = 0
    body = piece.body
    frame = piece.body.local_frame
    smooth = objective.analytic and not objective.kinked
    if not body.intrinsic_dims:
        return start
    for _ in range(_MOST_NEWTON_STEPS):
        gradient, hessian = yield from model(objective, piece, point, radius)
        gain = moved = 0.0
        if gradient.any() or hessian.any():
            step, least, axis = newton_step(body, point, gradient, hessian)
            steps = [
                _FRACTIONS[
                    : None if objective.analytic else _N_BLACK_BOX_FRACTIONS, None
                ]
                * step
            ]
            if not smooth or least < _CONCAVE:  # the model cannot tell how far to go
                for way in (step, axis * np.copysign(1, -gradient @ axis)):
                    steps.append(_LENGTHS[:, None] * way / (np.abs(way).max() or 1))
            trials = body.project_unchecked(point + np.vstack(steps) @ frame.basis)
            values = yield from values_in(piece, trials)
            if values[best := values.argmin()] < value:
                gain = value - values[best]
                moved = np.abs((trials[best] - point) @ frame.inverse).max()
                point, value = trials[best], values[best]
        n_stalls = (
            n_stalls + 1
            if gain <= max(least_gain, precision * (start.value - value))
            else 0
        )
        if n_stalls >= (1 if smooth else tries):
            break
        radius = max(min(radius, moved / 2), radius / _MOST_SHRINKING, _LEAST_RADIUS)
    return Spot(piece, point, value)


def polish(start: Spot, least_gain: float, rng: np.random.Generator) -> Search[Spot]:
    """Random search, for what Newton's method stops at: jumps, kinks, curved masks."""
    piece, point, value = start
    reach = _FIRST_REACH
    n_stalls = 0
    body, frame, n = piece.body, piece.body.local_frame, piece.body.intrinsic_dims
    size = _N_MOVES + _N_MOVES_AN_AXIS * n
    elite = np.zeros((1, n))
    if not n:
        return start
    for _ in range(_MOST_GENERATIONS):
        ways = np.vstack(
            [
                rng.standard_normal((size, n)) / np.sqrt(n),
                np.eye(n)[rng.integers(n, size=size)],
            ]
        )
        ways *= (
            reach
            * 10 ** rng.uniform(*_LOG10_LENGTHS, (2 * size, 1))
            * rng.choice([-1, 1], (2 * size, 1))
        )
        blends = (
            rng.standard_normal((2 * size, len(elite)))
            @ elite
            * rng.random((2 * size, 1))
            / _BLEND_SHRINKING
        )
        steps = np.vstack([ways, blends[blends.any(axis=1)]])
        trials = body.project_unchecked(point + steps @ frame.basis)
        values = yield from values_in(piece, trials)
        order = np.argsort(values)
        gain = value - values[order[0]]
        if gain > 0:  # the moves that gain most show the shape of the valley
            better = order[:_N_NEW_ELITE][values[order[:_N_NEW_ELITE]] < value]
            elite = np.vstack([(trials[better] - point) @ frame.inverse, elite])[
                :_N_ELITE
            ]
            point, value = trials[order[0]], values[order[0]]
        n_stalls = 0 if gain > least_gain else n_stalls + 1
        has_gained = start.value - value > least_gain
        if n_stalls > (_PATIENCE if has_gained else _FIRST_PATIENCE):
            break
        if n_stalls:
            reach /= _REACH_SHRINKING
        else:
            reach = np.sqrt(reach * _REACH_AHEAD * np.linalg.norm(elite[0]))
    return Spot(piece, point, value)


def chords(spot: Spot, ways: Array) -> tuple[Array, Array]:
    """How far back and ahead the frame's slabs reach from `spot`, along each way."""
    normals, low, high = spot.piece.body.local_frame.moved_to(spot.point).slabs
    normals = normals @ ways.T
    is_parallel = np.abs(normals) < _PARALLEL
    ends = np.array([low, high])[:, :, None] / np.where(is_parallel, 1, normals)
    ends = np.where(is_parallel, [[[-_FRAME_WIDTH]], [[_FRAME_WIDTH]]], ends)
    return ends.min(axis=0).max(axis=0), ends.max(axis=0).min(axis=0)


def scan(spot: Spot, n_points: int, extra: Array | None = None) -> Search[list[Spot]]:
    """The other local minima along the lines through `spot`, one line for each axis.

    The best come first. `extra` points of the body follow, minima or not.
    """
    piece, point, _ = spot
    frame, n = piece.body.local_frame, piece.body.intrinsic_dims
    places = np.linspace(*chords(spot, np.eye(n)), n_points).T
    lines = (point + places[:, :, None] * frame.basis[:, None]).reshape(
        n * n_points, -1
    )
    lines = np.vstack(
        [piece.body.project_unchecked(lines), *([] if extra is None else [extra])]
    )
    values = yield from values_in(piece, lines)
    padded = np.pad(
        values[: places.size].reshape(n, -1), ((0, 0), (1, 1)), constant_values=np.inf
    )
    lowest = (padded[:, 1:-1] < padded[:, :-2]) & (padded[:, 1:-1] < padded[:, 2:])
    found = np.flatnonzero(lowest & (np.abs(places) > places[:, 1:2] - places[:, :1]))
    chosen = [
        *found[np.argsort(values[found])][:_MOST_SCANNED],
        *range(places.size, len(lines)),
    ]
    return [Spot(piece, lines[i], values[i]) for i in chosen if values[i] < np.inf]


def ranked(spots: Iterable[Spot]) -> list[Spot]:
    """The spots, best first."""
    return sorted(spots, key=lambda spot: spot.value)


def distinct(
    spots: Sequence[Spot], space: ContinuumSpace, nearness: float = _SAME_SPOT
) -> list[Spot]:
    """The spots that do not repeat an earlier one of their piece."""
    if not spots:
        return []
    low, high = space.parameter_space.bounds
    z = (np.array([spot.point for spot in spots]) - low) / np.where(
        high > low, high - low, 1
    )
    owners = np.array([id(spot.piece) for spot in spots])
    same = (cdist(z, z, "chebyshev") <= nearness) & (owners == owners[:, None])
    return [
        spot
        for spot, repeats in zip(spots, np.tril(same, -1).any(axis=1))
        if not repeats
    ]
