"""Sample and search among the choices of assets, which are too many to list."""

import heapq
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge.spaces._convex import ConvexSpace
from skhedge.spaces._polytope import Polytope
from skhedge.spaces._simplex import Simplex

_ZERO = 1e-12  # a weight up to this size is rounding error, and is not held
_PROJECTION_BUDGET = 40  # branchings for a projection, which may be needed every round


class Found(NamedTuple):
    """A point, its value, and a bound below which no value lies."""

    point: Array
    value: float
    lower_bound: float


Solver = Callable[[ConvexSpace, Array], Found]  # minimises on a body, from a start


class Rules(NamedTuple):
    """What a sparse portfolio must obey."""

    low: Array
    high: Array
    most: int
    buy_in: float
    A: Array
    b: Array

    def allow(self, points: Array) -> Array:
        """Which points obey them."""
        sizes = np.abs(points)
        held = sizes > _ZERO
        broken = (points < self.low - _ZERO) | (points > self.high + _ZERO)
        broken |= held & (sizes < self.buy_in - _ZERO)
        allowed = ~broken.any(axis=1) & (held.sum(axis=1) <= self.most)
        return allowed & (abs(points.sum(axis=1) - 1) <= 1e-9) & self.in_groups(points)

    def in_groups(self, points: Array) -> Array:
        """Which points obey ``A s <= b``."""
        return np.asarray((points @ self.A.T <= self.b + 1e-9).all(axis=-1))

    def face(self, point: Array) -> Branch:
        """The portfolios that hold what `point` holds, on the same sides."""
        held = np.abs(point) > _ZERO
        low, high = self.low * held, self.high * held
        if self.buy_in:
            low[point > _ZERO], high[point < -_ZERO] = self.buy_in, -self.buy_in
        return Branch(low, high, held)


class Branch(NamedTuple):
    """Limits on each weight, and the assets that count as held."""

    low: Array
    high: Array
    held: Array

    def body(self, rules: Rules, groups: bool = False) -> ConvexSpace | None:
        """The weights within these limits, and those of the groups; None if none."""
        n = len(self.low)
        room = self.held | (self.held.sum() < rules.most)
        try:
            simplex = Simplex(n, self.low * room, self.high * room)
            return with_limits(simplex, rules.A, rules.b) if groups else simplex
        except ValueError:
            return None

    def split(self, rules: Rules, i: int) -> list[Branch]:
        """Asset i is held long, or short, or not at all."""
        low, high, least = self.low[i], self.high[i], rules.buy_in
        sides = [(least, high), (low, -least)] if least else [(low, high)]
        branches = []
        for side in (*sides, (0.0, 0.0)):
            branches.append(new := Branch(*map(np.ndarray.copy, self)))
            (new.low[i], new.high[i]), new.held[i] = side, any(side)
        return branches


def with_limits(simplex: Simplex, A: Array, b: Array) -> Polytope:
    """The part of a simplex in which ``A @ s <= b``."""
    rows = np.vstack([np.eye(simplex.n_dims), np.ones(simplex.n_dims)])
    low, high = np.column_stack([simplex._limits, [1, 1]])
    return Polytope(np.vstack([rows, -rows, A]), np.concatenate([high, -low, b]))


class Supports:
    """`levels[j]` is the log of the uniform density at portfolios of j assets."""

    def __init__(self, rules: Rules, levels: Array) -> None:
        self.rules, self._levels = rules, levels
        self._open = rules.high > rules.low

    def moved(
        self, points: Array, step: float | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Metropolis-Hastings proposals, and their log ratios under the uniform law.

        Each moves weight from one asset to another: about `step` between two that are
        held, or without a step, so that an asset is swapped, added or dropped.
        """
        n, n_dims = points.shape
        rows = np.arange(len(points))
        held = points != 0
        j = held.sum(axis=1)
        keys = 1 - rng.random((n, n_dims), np.float32)
        kind = rng.random(n) * (1.6 if self.rules.buy_in else 1.0) * (step is None)
        adds, drops = (kind > 1) & (kind <= 1.3), kind > 1.3
        source = (keys * held).argmax(axis=1)
        within = np.logical_or(drops, step is not None)
        others = (held == within[:, None]) & self._open
        others[rows, source] = False
        target = (keys * others).argmax(axis=1)
        amounts = size = points[rows, source]
        if step is not None:
            amounts = step * rng.standard_normal(n) * 10 ** rng.uniform(-1, 0.5, n)
        amounts = np.where(adds, amounts * rng.random(n), amounts)
        new = points.copy()
        new[rows, source] -= amounts
        new[rows, target] += amounts
        valid = others.any(axis=1) & self.rules.allow(new)
        valid &= ~drops | (size * points[rows, target] > 0)
        valid &= ~(adds | drops) | (self._levels[j] > -np.inf)
        # Adding and dropping undo each other (Green, 1995).
        ratios = np.where(valid, 0.0, -np.inf)
        n_open = self._open.sum()
        for at, sign, fewer, whole in (
            (adds & valid, 1, j, size),
            (drops & valid, -1, j - 1, new[rows, target]),
        ):
            k = fewer[at]
            ratios[at] = sign * np.log((n_open - k) * abs(whole[at]) / (k + 1))
            ratios[at] += self._levels[j[at] + sign] - self._levels[j[at]]
        return new, ratios

    def minimum(
        self,
        objective: Callable[[Array], Array],
        solve: Solver,
        starts: Array,
        budget: int,
    ) -> Found:
        """Search from the best starts, then branch and bound `budget` times at most."""
        rules = self.rules
        root = Branch(rules.low, rules.high, np.zeros(len(rules.low), bool))
        relaxed = self._solved(root, solve, starts[0]) if budget else None
        if relaxed and rules.allow(relaxed.point[None])[0]:
            return relaxed
        best = self._climbed(objective, solve, starts)
        if not relaxed:
            return best._replace(lower_bound=-np.inf)
        order = count()
        slack = 1e-9 * abs(best.value)
        queue = [(relaxed.lower_bound, next(order), root, relaxed.point)]
        lower_bound = best.value
        for _ in range(budget):
            if not queue or queue[0][0] >= best.value - slack:
                break
            _, _, branch, point = heapq.heappop(queue)
            for child in branch.split(rules, int((abs(point) * ~branch.held).argmax())):
                if not (found := self._solved(child, solve, point)):
                    continue
                if rules.allow(found.point[None])[0]:
                    best = min(best, found, key=_value)
                    lower_bound = min(lower_bound, found.lower_bound)
                else:
                    heapq.heappush(
                        queue, (found.lower_bound, next(order), child, found.point)
                    )
        return best._replace(
            lower_bound=min([lower_bound, *(entry[0] for entry in queue[:1])])
        )

    def nearest(self, point: Array, starts: Array) -> Array:
        """The nearest portfolio that a search finds."""

        def distances(points: Array) -> Array:
            return np.vecdot(points - point, points - point)

        def solve(body: ConvexSpace, start: Array) -> Found:
            near = body.project_unchecked(point[None])
            return Found(near[0], *distances(near).repeat(2))

        if self.rules.allow(point[None])[0]:
            return point
        return self.minimum(distances, solve, starts, _PROJECTION_BUDGET).point

    def _solved(self, branch: Branch, solve: Solver, start: Array) -> Found | None:
        """The minimum on a branch. Limits on groups are slow, so they come last."""
        found = None
        for groups in (False, True):
            if (body := branch.body(self.rules, groups)) is None:
                return None
            found = solve(body, body.project_unchecked(start[None])[0])
            found.point[np.abs(found.point) <= _ZERO] = 0
            if found.point[~branch.held].any() or self.rules.in_groups(found.point):
                break
        return found if found and found.value < np.inf else None

    def _climbed(
        self, objective: Callable[[Array], Array], solve: Solver, starts: Array
    ) -> Found:
        """Solve on the best choices of assets, then on those next to the winner."""
        best = Found(starts[0], np.inf, -np.inf)
        tried = set[bytes]()
        width = 8
        while len(starts):
            values = objective(starts)
            last = best
            n_tried = len(tried)
            for i in np.argsort(values)[: np.sum(values < np.inf)]:
                best = min(best, Found(starts[i], values[i], -np.inf), key=_value)
                if len(tried) == n_tried + width:
                    break
                if (key := np.sign(starts[i]).astype(np.int8).tobytes()) not in tried:
                    tried.add(key)
                    found = self._solved(self.rules.face(starts[i]), solve, starts[i])
                    best = min(best, found or best, key=_value)
            if best.value >= last.value - 1e-9 * abs(best.value):
                break
            starts = self._neighbours(best.point)
            width = 4
        return best

    def _neighbours(self, point: Array) -> Array:
        """The portfolios in which some or all of one holding goes to another asset."""
        unit = np.eye(len(point))
        parts = []
        for i in np.flatnonzero(point):
            for amount in (point[i], point[i] / 3, self.rules.buy_in or point[i] / 50):
                near = point + amount * (unit - unit[i])
                parts.append(near[self.rules.allow(near)])
        return np.vstack(parts)


def _value(found: Found) -> float:
    return found.value
