"""Choose the points from which local searches start."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from skhedge._numerics.arrays import Array
from skhedge._numerics.regression import fit_quadratic
from skhedge._regret.local import Objective, Search, Spot, together, values_in
from skhedge.spaces import ConvexSpace, Piece

_FEWEST_POINTS = 64  # of a piece, however many pieces share a survey
_MOST_EVEN_DIMS = 3  # with more, uniform points all lie far from the middle
_POINTS_A_TIP = 8  # for each extreme point; these may each cost a linear program
_POINTS_A_CANDIDATE = 8  # for each that is compared; the rest lie high in their basins
_ISOLATED_A_START = 2  # so many of the most isolated compete by their values
_POINTS_A_TERM = 4  # of a fitted quadratic, or its residuals would say little
_LEAST_RESIDUAL = 1e-7  # of the range of the values; less may be rounding
_INWARDS = 0.7  # the share of the way to the middle that surveyed points may move
_N_LANDMARKS = 64  # points of a masked piece, which may be too thin to hit
_N_COMPARED = 64, 256  # the best points among which starts are chosen: least and most
_ISOLATED = 1.5  # the distance of a start from any better point, over the median
_N_OUTLIERS = 2  # each costs a descent, and a narrow mode is seldom hit more often
_OUTLYING = 6  # times the median residual: 4 deviations, if they are Gaussian


def survey(
    objective: Objective,
    pieces: Sequence[Piece],
    n_points: int,
    n_starts: int,
    rng: np.random.Generator,
    hints: Array | None = None,
) -> list[Spot]:
    """Starts in each piece: good points that are far from any better one."""
    n_points = max(_FEWEST_POINTS, n_points // len(pieces))
    count = max(1, n_starts // len(pieces))

    def starts(piece: Piece) -> Search[list[Spot]]:
        body = piece.body
        parts = [] if hints is None else [hints[body.contains_unchecked(hints)]]
        nodes = body.even_points(n_points, rng)
        if body.intrinsic_dims > _MOST_EVEN_DIMS:
            inwards = rng.uniform(0, _INWARDS, (n_points // 2, 1))
            nodes[: len(inwards)] += inwards * (
                body.local_frame.origin - nodes[: len(inwards)]
            )
        parts.append(nodes)
        if piece.masked:
            parts.append(piece.landmarks[:_N_LANDMARKS])
        if not body.estimated:  # a concave loss is least at an extreme point
            tips = body.argmin_linear(
                rng.normal(size=(n_points // _POINTS_A_TIP, body.n_dims))
            )
            parts.append(np.unique(tips, axis=0))
        points = np.vstack(parts)
        values = yield from values_in(piece, points)
        best = np.argsort(values, kind="stable")[
            : np.clip(len(values) // _POINTS_A_CANDIDATE, *_N_COMPARED)
        ]
        best = best[values[best] < np.inf]
        z = body.local_frame.to_z(points[best])
        better = np.tri(len(best), k=-1, dtype=bool)
        apart = cdist(z, z).min(axis=1, where=better, initial=np.inf)
        # A point near a better one shares its basin. Take the best of the isolated.
        isolated = np.argsort(-apart, kind="stable")[: _ISOLATED_A_START * count]
        if len(best) > 2:
            isolated = isolated[apart[isolated] > _ISOLATED * np.median(apart)]
        chosen = [
            *best[np.sort(isolated)[:count]],
            *_low_outliers(body, points, values)[:count],
        ]
        return [Spot(piece, points[i], values[i]) for i in dict.fromkeys(chosen)]

    return [
        spot for some in together(objective, [*map(starts, pieces)]) for spot in some
    ]


def _low_outliers(body: ConvexSpace, points: Array, values: Array) -> Array:
    """Points far below a fitted quadratic: a narrow mode may show in no other way."""
    finite = np.flatnonzero(values < np.inf)
    n = body.intrinsic_dims
    if not n or len(finite) < _POINTS_A_TERM * (n + 1) * (n + 2) // 2:
        return finite[:0]
    z = body.local_frame.to_z(points[finite])
    values = values[finite] - values[finite].min()
    z = (z - z.mean(axis=0)) / z.std()
    residuals = fit_quadratic(z, values, np.full(len(z), 1 / len(z)))[1]
    deepest = np.argsort(residuals)[:_N_OUTLIERS]
    usual = np.median(np.abs(residuals)) + _LEAST_RESIDUAL * values.max()
    return finite[deepest[residuals[deepest] < -_OUTLYING * usual]]
