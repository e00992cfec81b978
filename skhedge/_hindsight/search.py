"""The global minimum of a cumulative loss."""

from typing import NamedTuple

import numpy as np

from skhedge._hindsight.local import (
    Spot,
    distinct,
    newton,
    polish,
    scan,
    survey,
    together,
)
from skhedge._hindsight.proof import branch_and_bound, convex_minimum, secant_floor
from skhedge._numerics import plane
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.spaces import ContinuumSpace
from skhedge.spaces._pieces import Piece


class Optimum(NamedTuple):
    """The best point found. The true minimum is at least `value` - `gap`."""

    point: Array
    value: float
    gap: float


def minimize(
    space: ContinuumSpace,
    total: CumulativeLoss,
    hints: Array | None = None,
    *,
    prove: bool = True,
) -> Optimum:
    """Minimise `total` over `space`, looking near `hints` among other places."""
    if total.closed_form and (
        exact := _exact_minima(space, total.origin, total.row[None])
    ):
        return Optimum(space._project(exact[0])[0], exact[1][0], 0.0)
    convex, spots, floors = total.convex, [], {}
    unsolved = pieces = space._domain._loose_pieces
    if convex and total.analytic:
        for piece in pieces:
            spot, floors[piece] = convex_minimum(
                total, _inside(Piece(piece.body), total, hints)
            )
            if spot.value < np.inf and piece.keeps(spot.point[None])[0]:
                spots.append(spot._replace(piece=piece))
        unsolved = tuple(
            p for p in pieces if all(p is not spot.piece for spot in spots)
        )
    if unsolved:
        spots += _search(
            space, total, unsolved, hints, 1 if convex and space.is_convex else 8
        )
    if not spots:
        raise ValueError(
            "The losses rule out every action: their sum is +inf wherever it was evaluated."
        )
    best = min(spots, key=_value)
    if prove and unsolved:
        lipschitz = (
            total.lipschitz(space.bounds) if 1 <= space.intrinsic_dims <= 3 else np.inf
        )
        for piece in unsolved:
            own = min((s for s in spots if s.piece is piece), key=_value, default=None)
            if convex and own and piece not in floors and space.intrinsic_dims:
                floors[piece] = secant_floor(total, own)
            if lipschitz < np.inf:
                best, floor = branch_and_bound(total, piece, lipschitz, best)
                floors[piece] = max(floor, floors.get(piece, -np.inf))
    floor = (
        min(floors.get(piece, -np.inf) for piece in pieces)
        if space.intrinsic_dims
        else best.value
    )
    return Optimum(
        space._embed(best.point[None])[0].copy(),
        best.value,
        max(best.value - floor, 0.0),
    )


def _value(spot: Spot) -> float:
    return spot.value


def _inside(piece: Piece, total: CumulativeLoss, hints: Array | None) -> Spot:
    """A start for a convex search: the best hint, or the middle of the body."""
    points = piece.body._frame.origin[None]
    if hints is not None:
        points = np.vstack([points, hints[piece.contains(hints)]])
    values = total(points)
    return Spot(piece, points[values.argmin()], values.min())


def _search(
    space: ContinuumSpace,
    total: CumulativeLoss,
    pieces: tuple[Piece, ...],
    hints: Array | None,
    n_starts: int,
) -> list[Spot]:
    """Descend from many starts, hop along the axes to better wells, and polish."""
    rng = np.random.default_rng(0)
    starts = [
        s
        for found in together(total, survey(pieces, 2048, hints, n_starts, rng))
        for s in found
    ]
    spots: list[Spot] = []
    for _ in range(2 * space.intrinsic_dims + 1):
        if not starts:
            break
        least_gain = 1e-7 * abs(min(map(_value, starts)))
        spots += together(
            total, [newton(total, start, 1e-9, least_gain) for start in starts]
        )
        spots = distinct(sorted(spots, key=_value), space)
        if n_starts == 1 or not space.intrinsic_dims:
            break
        [hops] = together(total, [scan(spots[0], 64)])
        starts = [hop for hop in hops[:2] if hop.value < spots[0].value]
    if spots:
        close = [
            s
            for s in spots[:3]
            if s.value <= spots[0].value + 0.1 * abs(spots[0].value)
        ]
        spots += together(total, [polish(spot, least_gain, rng) for spot in close])
    return spots


def running_minima(space: ContinuumSpace, total: CumulativeLoss, rows: Array) -> Array:
    """The minima of Taylor `rows`, each a later state of `total`."""
    if exact := _exact_minima(space, total.origin, rows):
        return exact[1]
    minima, hint = np.empty(len(rows)), None
    for t, row in enumerate(rows):
        point, minima[t], _ = minimize(space, total._with(row=row), hint, prove=False)
        hint = point[None]
    return minima


def _exact_minima(
    space: ContinuumSpace, origin: Array, rows: Array
) -> tuple[Array, Array] | None:
    """Minimisers and minima of Taylor rows, where they have a formula."""
    n = space.n_dims
    if space._boxes is not None and n <= 2:
        found = _on_rectangles(rows, n, plane.as_rectangles(space._boxes - origin))
        return found[:, 1 : 1 + n] + origin, rows[:, 0] + found[:, 0]
    if rows[:, 1 + n :].any() or any(piece.masked for piece in space._loose_pieces):
        return None
    slopes = rows[:, 1 : 1 + n]
    points = np.array(
        [piece.body._argmin_linear(slopes) for piece in space._loose_pieces]
    )
    values = rows[:, 0] + np.vecdot(points - origin, slopes)
    return points[values.argmin(axis=0), np.arange(len(rows))], values.min(axis=0)


@kernel
def _on_rectangles(rows: Array, n_dims: int, rectangles: Array) -> Array:
    out = np.empty((len(rows), 3))
    for t in range(len(rows)):
        out[t, 0], out[t, 1], out[t, 2] = plane.lowest_of_all(
            plane.unpack(rows[t], n_dims), rectangles
        )
    return out
