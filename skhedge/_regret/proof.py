"""Lower bounds on a cumulative loss: proofs that no action does much better."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from skhedge._numerics.arrays import Array
from skhedge._regret.interior import piecewise_minimum
from skhedge._regret.local import Spot, newton, newton_step, stencil, together
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import ConvexSpace, Piece

_TOLERANCE = 1e-9  # the relative gap at which a proof is complete
_N_TANGENTS = 3  # Newton steps still flatten the plane when values no longer change
_MOST_EVALUATIONS = 20_000  # of branch and bound: under a second for most histories
_BATCH = 2000  # of those in one pass over the history
_SECANT_STEPS = 1e-3, 1e-5, 1e-7  # the longest suits float32, the shortest a kink
_N_PROBES = 16  # random points from which the losses' precision is judged
_PROBE_REACH = 10 * max(_SECANT_STEPS)  # of the way to them: the stencils' surroundings
_SMOOTHINGS = 0.1 ** np.arange(1, 12)  # of the diameter, down to below `_TOLERANCE`
_FULL_PRECISION = 1e-14  # of a descent; the bound is only as tight as the plane is flat
_SUM_ROUNDING = 1e-15  # relative: a few roundings in a difference of two sums


def convex_minimum(total: CumulativeLoss, start: Spot) -> tuple[Spot, float]:
    """The minimum of an analytic convex `total` on a whole body, and a lower bound.

    The bound is the least value of a tangent plane. Kinks that `piecewise_minimum`
    leaves are smoothed from below, less and less, so that the planes stay valid.
    """
    best = spot = start
    body, lower_bound = start.piece.body, -np.inf
    if total.kinked and (found := piecewise_minimum(total, body)):
        points, lower_bound = found
        values = total(found[0])
        for point, value in zip(points, values):
            spot = Spot(start.piece, point, value)
            if value - lower_bound <= _TOLERANCE * max(abs(value), start.value - value):
                return spot, lower_bound
        best = min(best, spot, key=lambda s: s.value)
    for radius in body.diameter * (_SMOOTHINGS if total.kinked else _SMOOTHINGS[:1]):
        smooth = total.smoothed(radius)
        spot = spot._replace(value=smooth(spot.point[None])[0])
        [spot] = together(smooth, [newton(smooth, spot, _FULL_PRECISION)])
        best = min(
            best, spot._replace(value=total(spot.point[None])[0]), key=lambda s: s.value
        )
        point, basis = spot.point, body.local_frame.basis
        for _ in range(_N_TANGENTS):
            value, gradient, hessian = smooth.expand(point)
            lower_bound = max(
                lower_bound,
                value + gradient @ (body.argmin_linear(gradient[None])[0] - point),
            )
            if (
                best.value - lower_bound <= _TOLERANCE * abs(best.value)
                or not (basis @ gradient).any()
            ):
                break
            step = newton_step(
                body, point, basis @ gradient, basis @ hessian @ basis.T
            )[0]
            point = body.project_unchecked(point + step[None] @ basis)[0]
        if best.value - lower_bound <= _TOLERANCE * abs(best.value):
            break
    return best, lower_bound


def secant_bound(total: CumulativeLoss, spot: Spot) -> float:
    """A lower bound on the body of `spot` for a convex `total`, from its values alone.

    Each slope of a subgradient lies between a backward and a forward difference.
    """
    body, frame = spot.piece.body, spot.piece.body.local_frame
    others = body.draw_uniform(_N_PROBES, np.random.default_rng(0))
    probes = spot.point + _PROBE_REACH * (others - spot.point)
    probes = probes[spot.piece.keeps(probes)]
    if len(probes) < 2:
        return -np.inf
    noise = total.rounding_error(probes)
    lower_bounds = []
    for centre, step, (value, slopes, hessian) in together(
        total, [stencil(spot.piece, spot.point, r) for r in _SECANT_STEPS]
    ):
        gradient = frame.inverse @ slopes
        doubt = (
            step * np.abs(hessian.diagonal()).sum()
            + (_SUM_ROUNDING * abs(value) + 2 * noise) * len(slopes) / step
        )
        lower_bounds.append(
            value + gradient @ (body.argmin_linear(gradient[None])[0] - centre) - doubt
        )
    return max(lower_bounds)


def enclosing_cell(body: ConvexSpace) -> tuple[Array, Array]:
    """The centre and half sides, each as one row, of a box in the body's frame."""
    frame = body.local_frame
    if not body.intrinsic_dims:
        return np.empty((1, 0)), np.empty((1, 0))
    tips = frame.to_z(body.argmin_linear(np.vstack([frame.basis, -frame.basis])))
    centre = (tips.max(axis=0) + tips.min(axis=0)) / 2
    return centre[None], np.ptp(tips, axis=0)[None] / 2


def nearest_points(
    body: ConvexSpace, centres: Array, radii: ArrayLike
) -> tuple[Array, Array]:
    """The body's nearest point to each cell's centre, and which cells may meet it.

    Projection brings a centre no farther from any point of the body.
    """
    middles = body.local_frame.to_points(centres)
    points = body.project_unchecked(middles)
    return points, np.linalg.norm(points - middles, axis=1) <= radii


def branch_and_bound(
    total: CumulativeLoss, piece: Piece, lipschitz: float, best: Spot
) -> tuple[Spot, float]:
    """Halve the cells where `best` could be beaten, and give a lower bound."""
    body, frame, n = piece.body, piece.body.local_frame, piece.body.intrinsic_dims
    signs = np.array(list(product((-1.0, 1.0), repeat=n)))
    centres, halves = enclosing_cell(body)
    lower_bounds = np.array([-np.inf])
    seen = best.point[None]
    seen_values = np.array([best.value])
    budget = _MOST_EVALUATIONS
    while budget > 0 and lower_bounds.min(
        initial=np.inf
    ) < best.value - _TOLERANCE * abs(best.value):
        worst = np.argsort(lower_bounds)[: max(1, min(budget, _BATCH) // len(signs))]
        worst = worst[lower_bounds[worst] < best.value]
        half = halves[worst].repeat(len(signs), axis=0) / 2
        new = centres[worst].repeat(len(signs), axis=0) + half * np.tile(
            signs, (len(worst), 1)
        )
        budget -= len(new)
        radii = np.linalg.norm(half @ frame.basis, axis=1)
        points, live = nearest_points(body, new, radii)
        live &= ~piece.in_a_hole(frame.to_points(new[:, None] + half[:, None] * signs))
        new, half, points, radii = new[live], half[live], points[live], radii[live]
        kept = piece.keeps(points)
        values = np.empty(len(points))
        values[kept] = total(points[kept])
        seen = np.vstack([seen, points[kept]])
        seen_values = np.append(seen_values, values[kept])
        if not kept.all():
            distances, nearest = KDTree(seen).query(points[~kept])
            values[~kept] = seen_values[nearest] - lipschitz * distances
        if np.isinf(values).any():  # then the constant does not hold
            return best, -np.inf
        if seen_values.min() < best.value:
            best = Spot(piece, seen[seen_values.argmin()], seen_values.min())
        centres, halves = (
            np.vstack([np.delete(a, worst, 0), b])
            for a, b in ((centres, new), (halves, half))
        )
        lower_bounds = np.append(
            np.delete(lower_bounds, worst), values - lipschitz * radii
        )
    return best, lower_bounds.min(initial=best.value)
