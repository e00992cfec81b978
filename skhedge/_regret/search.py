"""The global minimum of a cumulative loss."""

from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._regret.annealing import anneal
from skhedge._regret.formulas import exact_minima
from skhedge._regret.jumps import has_slanted_jumps
from skhedge._regret.lines import coordinate_descent, edge_descent
from skhedge._regret.local import (
    Search,
    Spot,
    distinct,
    newton,
    polish,
    ranked,
    scan,
    together,
)
from skhedge._regret.proof import branch_and_bound, convex_minimum, secant_bound
from skhedge._regret.starts import survey
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import Box, ContinuumSpace, ConvexSpace, Found, Piece, Supports

RULED_OUT = (
    "No allowed action was found: the sum of the losses is +inf at every point that "
    "was tried. Either they rule out every action, or they allow too small a part of "
    "the space to be found. Then make the space a closer fit to that part, or return "
    "a finite penalty that grows with the distance from it."
)
_MOST_TRIALS = 2**18  # random points that are tried for one that is allowed
_MOST_TRIAL_VALUES = 2**26  # fewer if many rounds must be evaluated on each
_BLOCK = 2**12  # of those points at a time
_N_ALLOWED = 8  # enough to start from
_N_POINTS = 2048  # from which the starts of a search are chosen
_N_FURTHER_POINTS = 256  # the same, if the hints already come from such a search
_N_STARTS = 8  # of local searches, unless the problem is convex
_N_POLISHED, _CLOSE = 3, 0.05  # the best minima, if within this share of the least
_N_SCANNED, _N_RESTARTS = 64, 2  # points along each axis, and new starts among them
_LEAST_GAIN = 1e-6  # relative; far below the error of the expected loss
_PROOF_BUDGET, _SEARCH_BUDGET = 300, 30  # convex problems solved to choose assets
_MOST_BOXES = 14  # so many, each wider than the last, exhaust the precision
_SPARSE_PRECISION = 1e-4  # of a descent that only ranks a choice of assets
_DESCENT_PRECISION = 1e-9  # so fine that `_LEAST_GAIN` ends a descent
_DESCENT_RADIUS = 3e-3  # of its first differences, which must stay in a narrow basin
_RESTARTS_AN_AXIS = 2  # the most scans: each may mend only one coordinate
_STATIONARY = 1e-6  # the share of a gradient that solving a singular system may leave
_BOX_GROWTH = 10  # of a box on an unbounded space
_LEAST_BOX_GAIN = 1e-9  # relative; a wider box that gains less has only rounded
_ALL_ROUNDED = 1e30  # a radius of smoothing that reaches every kink
_N_POPULATIONS = 4  # each ends in one basin, which among slanted jumps is often wrong
_MOST_SLANTED_DIMS = 24  # with more, a population is too sparse and edges cost too much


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
    surveyed: bool = False,
    prove: bool = True,
    seed: int = 0,
) -> Optimum:
    """Minimise `total` over `space`.

    `hints` are places to start from; `surveyed` says that they come from a
    search of the whole space for this same sum.
    """
    if (points := space.finite_points) is not None:
        values = total(points)
        if values.min() == np.inf:
            raise ValueError(RULED_OUT)
        return Optimum(points[values.argmin()].copy(), values.min(), 0.0)
    if total.closed_form and (
        exact := exact_minima(space, total.origin, total.row[None])
    ):
        return Optimum(space.project_unchecked(exact[0])[0], exact[1][0], 0.0)
    if total.closed_form:
        point = space.argmin_quadratic(total.origin, *total.expand(total.origin)[1:])
        if point is not None and (space.is_bounded or _is_stationary(total, point)):
            return Optimum(point, total(point[None])[0], 0.0)
    if not space.is_bounded:
        return _unbounded(total, hints)
    if supports := space.parameter_space.sparse_supports:
        rng = np.random.default_rng(seed)
        nodes = space.parameter_space.even_points(
            _N_FURTHER_POINTS if surveyed else _N_POINTS, rng
        )
        point, value, gap = _sparse(
            supports, total, nodes, hints, _PROOF_BUDGET if prove else _SEARCH_BUDGET
        )
        if gap < np.inf:
            gap += total.concavity(space)
        return Optimum(space.to_actions(point[None])[0], value, gap)
    pieces = space.parameter_space.covering_pieces
    n_dims = space.intrinsic_dims
    convex = total.convex
    spots = []
    lower_bounds = dict.fromkeys(pieces, -np.inf)
    concavity = total.concavity(space) if convex else np.inf
    for piece in pieces if convex and total.analytic else ():
        spot, lower_bound = convex_minimum(
            total, _inside(Piece(piece.body), total, hints)
        )
        lower_bounds[piece] = lower_bound - concavity
        if spot.value < np.inf and piece.keeps(spot.point[None])[0]:
            spots.append(spot._replace(piece=piece))
    unsolved = [p for p in pieces if all(p is not spot.piece for spot in spots)]
    if unsolved:
        rng = np.random.default_rng(seed)
        n_starts = 1 if convex and space.is_convex else _N_STARTS
        starts = survey(
            total,
            unsolved,
            _N_FURTHER_POINTS if surveyed else _N_POINTS,
            n_starts,
            rng,
            hints,
        )
        if not (starts or spots):
            hints = allowed_points(space.parameter_space, total, rng)
            starts = survey(total, unsolved, _N_FURTHER_POINTS, n_starts, rng, hints)
        spots += _search(space, total, starts, rng)
    if not spots:
        raise ValueError(RULED_OUT)
    best = ranked(spots)[0]
    if prove and n_dims and not (convex or total.analytic):  # it may have jumps
        best = _search_among_jumps(total, ranked(spots), np.random.default_rng(seed))
    for piece in unsolved if prove and n_dims else ():
        own = ranked(spot for spot in spots if spot.piece is piece)
        if convex and own and not total.analytic:
            lower_bounds[piece] = secant_bound(total, own[0]) - concavity
        if n_dims <= 3 and (lipschitz := total.lipschitz(space)) < np.inf:
            best, lower_bound = branch_and_bound(total, piece, lipschitz, best)
            lower_bounds[piece] = max(lower_bound, lower_bounds[piece])
    gap = max(best.value - min(lower_bounds.values()), 0.0) if n_dims else 0.0
    return Optimum(space.to_actions(best.point[None])[0].copy(), best.value, gap)


def allowed_points(
    domain: ContinuumSpace, total: CumulativeLoss, rng: np.random.Generator
) -> Array:
    """A few random points at which `total` is finite; there must be one."""
    n_trials = min(_MOST_TRIALS, _MOST_TRIAL_VALUES // max(total.n_stored, 1))
    found = np.empty((0, domain.n_dims))
    for _ in range(0, n_trials, _BLOCK):
        points = domain.draw_uniform(_BLOCK, rng)
        found = np.vstack([found, points[total(points) < np.inf]])
        if len(found) >= _N_ALLOWED:
            break
    if not len(found):
        raise ValueError(RULED_OUT)
    return found[:_N_ALLOWED]


def _sparse(
    supports: Supports,
    total: CumulativeLoss,
    starts: Array,
    hints: Array | None,
    budget: int,
) -> Optimum:
    """Choose the assets by a search, with a proof if `total` is convex."""
    provable = total.convex and total.analytic
    rules = supports.rules

    def solve(body: ConvexSpace, start: Array) -> Found:
        spot = _inside(Piece(body), total, start[None])
        if provable and spot.value < np.inf:
            spot, lower_bound = convex_minimum(total, spot)
            return Found(spot.point.copy(), spot.value, lower_bound)
        [spot] = together(total, [newton(total, spot, _SPARSE_PRECISION)])
        return Found(spot.point.copy(), spot.value, -np.inf)

    if hints is not None:
        starts = np.vstack([hints[rules.allow(hints)], starts])
    point, value, lower_bound = supports.minimum(
        total, solve, starts, budget * provable
    )
    if value == np.inf:
        raise ValueError(RULED_OUT)
    if not provable and (body := rules.face(point).body(rules, bool(len(rules.b)))):
        point, value, _ = minimize(body, total, point[None], surveyed=True, prove=False)
    return Optimum(point, value, max(value - lower_bound, 0.0))


def _is_stationary(total: CumulativeLoss, point: Array) -> bool:
    """Whether a quadratic is convex and level at `point`, in each coordinate's unit."""
    _, gradient, hessian = total.expand(total.origin)
    step = point - total.origin
    if not total.convex or gradient[hessian.diagonal() == 0].any():
        return False
    scales = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    residual = (gradient + hessian @ step) / scales
    return bool(
        np.linalg.norm(residual) <= _STATIONARY * np.linalg.norm(gradient / scales)
    )


def _unbounded(total: CumulativeLoss, hints: Array | None) -> Optimum:
    """Search ever larger boxes until that gains nothing. There is then no proof."""
    centre = total.origin if hints is None else hints[0]
    units = _units_of_curvature(total, centre)
    best = Optimum(centre, np.inf, np.inf)
    reach = max(np.abs(centre / units).max(), 1)
    for _ in range(_MOST_BOXES):
        box = Box(centre - reach * units, centre + reach * units)
        found = minimize(box, total, best.point[None], prove=False)._replace(gap=np.inf)
        if found.value >= best.value - _LEAST_BOX_GAIN * abs(found.value):
            return best
        if total.convex and np.abs((found.point - centre) / units).max() < reach / 2:
            return found
        best, reach = found, _BOX_GROWTH * reach
    raise ValueError(
        "The losses have no minimum on an unbounded space. Compare with a point of "
        "your choice, as in regret_against(point), or use a bounded space."
    )


def _units_of_curvature(total: CumulativeLoss, point: Array) -> Array:
    """Steps along the axes that change `total` alike, the longest being 1."""
    if total.analytic:  # kinks are smoothed so widely that every round has curvature
        curvatures = np.abs(
            total.smoothed(_ALL_ROUNDED).expand(point).hessian.diagonal()
        )
        if (curved := curvatures > 0).any():
            least = curvatures[curved].min()
            return np.sqrt(least / np.where(curved, curvatures, least))
    return np.ones(len(point))


def _inside(piece: Piece, total: CumulativeLoss, hints: Array | None) -> Spot:
    """A start for a convex search: the best hint, or the middle of the body."""
    points = piece.body.local_frame.origin[None]
    if hints is not None:
        points = np.vstack([points, hints[piece.contains(hints)]])
    values = total(points)
    return Spot(piece, points[values.argmin()], values.min())


def _search(
    space: ContinuumSpace,
    total: CumulativeLoss,
    starts: list[Spot],
    rng: np.random.Generator,
) -> list[Spot]:
    """Descend from the starts, polish the best, and scan its axes for better minima."""
    spots: list[Spot] = []
    for _ in range(_RESTARTS_AN_AXIS * space.intrinsic_dims):
        if not starts:
            break
        least_gain = _LEAST_GAIN * abs(ranked(starts)[0].value)
        descents = [
            newton(total, s, _DESCENT_PRECISION, least_gain, _DESCENT_RADIUS, tries=1)
            for s in starts
        ]
        spots = distinct(ranked(spots + together(total, descents)), space)
        close = [
            s
            for s in spots[:_N_POLISHED]
            if s.value <= spots[0].value + _CLOSE * abs(spots[0].value)
        ]
        searches: list[Search[Any]] = [polish(spot, least_gain, rng) for spot in close]
        scanned, *polished = together(total, [scan(spots[0], _N_SCANNED), *searches])
        spots = ranked(spots + polished)
        starts = [s for s in scanned[:_N_RESTARTS] if s.value < spots[0].value]
    return spots + starts


def _search_among_jumps(
    total: CumulativeLoss, spots: list[Spot], rng: np.random.Generator
) -> Spot:
    """Improve on the first of the ranked `spots`, at which a jump may have stopped.

    Jumps that follow the axes need only a search along these. Slanted ones get a
    second global search, on the best pieces, and descents along their own edges.
    """
    n_dims = spots[0].piece.body.intrinsic_dims
    if not n_dims:
        return spots[0]
    least_gain = _LEAST_GAIN * abs(spots[0].value)
    [best] = together(total, [coordinate_descent(spots[0], np.eye(n_dims), least_gain)])
    if not 1 < n_dims <= _MOST_SLANTED_DIMS:
        return best
    [is_slanted] = together(total, [has_slanted_jumps(best, rng)])
    if not is_slanted:
        return best
    leaders: dict[Piece, Spot] = {}
    for spot in spots:
        if spot.piece.body.intrinsic_dims:
            leaders.setdefault(spot.piece, spot)
    chosen = islice(cycle(leaders.values()), _N_POPULATIONS)
    starts = [best, *together(total, [anneal(spot, rng) for spot in chosen])]
    descents = [edge_descent(spot, least_gain, rng) for spot in starts]
    return ranked(together(total, descents))[0]


def running_minima(
    space: ContinuumSpace, total: CumulativeLoss, rows: Array
) -> tuple[Array, Array]:
    """The minima of Taylor `rows`, each a later state of `total`, and their gaps."""
    minima = np.empty(len(rows))
    gaps = np.zeros(len(rows))
    hint = None
    if exact := exact_minima(space, total.origin, rows):
        return exact[1], gaps
    for t, row in enumerate(rows):
        later = total.with_row(row)
        point, minima[t], gaps[t] = minimize(space, later, hint, prove=False)
        hint = point[None]
    return minima, gaps
