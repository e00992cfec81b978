"""The nearest portfolio that trades only assets with a price."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog, minimize

from skhedge._numerics.arrays import Array
from skhedge._numerics.vectors import allot
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._polytope import Polytope
from skhedge.spaces._simplex import Simplex
from skhedge.spaces._sparse import SparseSimplex

ROUNDING = 1e-8  # by so much a sum of weights may miss
_RESIDUE = 1e-6  # a solver leaves such weights where it means none
_TOLERANCE = 1e-13  # of a squared distance, which rounding still lets a search reach
# The cost of a unit by which a limit on a group is missed, and of one of cash. To hold
# cash is better than to exceed a limit.
_BREACH_COST, _CASH_COST = 1000.0, 1.0


class Limits(NamedTuple):
    """What a portfolio must obey, as in `SparseSimplex`."""

    lower: Array
    upper: Array
    max_active: int
    buy_in: float
    A: Array
    b: Array

    @classmethod
    def of(cls, space: ContinuumSpace) -> Limits:
        """Those of a space. Of other kinds than these three, only the bounds."""
        if isinstance(space, SparseSimplex):
            return cls(*space._rules)
        n = space.n_dims
        lower, upper = space._limits if isinstance(space, Simplex) else space.bounds
        A, b = np.empty((0, n)), np.empty(0)
        if isinstance(space, Polytope):
            A, b = space._given
            is_bound = np.count_nonzero(A, axis=1) == 1
            is_group = ~is_bound & (np.ptp(A, axis=1) > 0)  # and not the sum of all
            A, b = A[is_group], b[is_group]
        return cls(lower, upper, n, 0.0, A, b)

    def traded(
        self, targets: Array, is_priced: Array, kept: Array | None = None
    ) -> Array:
        """The portfolios nearest to `targets`, with `kept` where there is no price.

        `targets` has shape (n, n_assets), which `is_priced` broadcasts to, and `kept`
        (n_assets,). What the limits leave no room for is cash.
        """
        kept = np.zeros(targets.shape[1]) if kept is None else kept
        weights = np.array(targets)
        is_priced = np.broadcast_to(is_priced, targets.shape)
        for t in np.flatnonzero(((targets != kept) & ~is_priced).any(axis=1)):
            weights[t] = self._nearest(targets[t], is_priced[t], kept)
        return weights

    def _nearest(self, target: Array, is_priced: Array, kept: Array) -> Array:
        """Keep to the assets of `target`, and bring in others only where needed."""
        is_open = is_priced & ((self.upper > 0) | (self.lower < 0))
        order = np.lexsort([-self.upper, -np.abs(target)])
        order = order[is_open[order]]
        room = max(self.max_active - int(np.count_nonzero(kept)), 0)
        n_held = min(int(np.sum(np.abs(target[order]) > _RESIDUE)), room)
        held, others = order[:n_held], order[n_held:]
        can_help = self.A[:, order].any(axis=1)  # no trade changes the other groups
        limits = self._replace(A=self.A[can_help], b=self.b[can_help])
        best, least = limits._on(held, target, kept)
        while least > ROUNDING:
            if not self.buy_in and room >= len(order):
                choices = [order] if len(held) < len(order) else []
            else:  # drop the smallest, add an asset, or swap one
                choices = [held[:-1]] if len(held) else []
                rest = [np.delete(held, k) for k in range(len(held))]
                rest = [held] if len(held) < room else rest[::-1]
                choices += [np.append(some, j) for some in rest for j in others]
            for choice in choices:
                weights, cost = limits._on(choice, target, kept)
                if cost < least - ROUNDING:
                    best, least, held = weights, cost, choice
                    others = order[~np.isin(order, held)]
                    break
            else:
                break
        return best

    def _on(self, assets: Array, target: Array, kept: Array) -> tuple[Array, float]:
        """The nearest portfolio of just `assets`, and the cost of its faults."""
        weights = kept.copy()
        budget = 1 - kept.sum()
        if len(assets):
            wish, low, high = target[assets], self.lower[assets], self.upper[assets]
            if self.buy_in:
                is_short = (wish < 0) | (high <= 0)
                low = np.where(is_short, low, self.buy_in)
                high = np.where(is_short, -self.buy_in, high)
            elif low.sum() > budget:  # kept holdings leave too little for the floors
                low = np.minimum(low, 0)
            own = _shifted(wish, low, high, budget)
            A, b = self.A[:, assets], self.b - self.A @ kept
            if (A @ own > b + ROUNDING)[A.any(axis=1)].any() and low.sum() <= budget:
                own = _within_groups(wish, np.c_[low, high], budget, A, b)
            weights[assets] = own
        cash = 1 - weights.sum()
        breach = np.maximum(self.A @ weights - self.b - ROUNDING, 0).sum()
        debt = max(-cash - ROUNDING, 0)
        # No limit on a group is worth a debt.
        breach += _BREACH_COST * debt
        return weights, _BREACH_COST * breach + _CASH_COST * max(cash, 0)


def traded_as_given(targets: Array, is_priced: Array, kept: Array) -> Array:
    """As `Limits.traded`, where each row keeps to its own assets, signs and sum."""
    weights = np.where(is_priced, targets, kept)
    for t in np.flatnonzero((weights != targets).any(axis=1)):
        if (is_held := is_priced[t] & (np.abs(targets[t]) > _RESIDUE)).any():
            wish = targets[t, is_held]
            far = np.sign(wish) * (np.abs(targets[t]).sum() + np.abs(kept).sum())
            budget = targets[t].sum() - weights[t, ~is_held].sum()
            weights[t, is_held] = _shifted(
                wish, np.minimum(far, 0), np.maximum(far, 0), budget
            )
    return weights


def _shifted(wish: Array, low: Array, high: Array, budget: float) -> Array:
    """`wish` plus a constant, within its limits, with the sum nearest to `budget`."""
    rest = [1 - budget]  # as one more weight, which is fixed, so that all sum to 1
    weights = np.concatenate([wish, rest])
    allot(weights, np.concatenate([low, rest, high, rest]), False)
    return weights[:-1]


def _within_groups(
    wish: Array, bounds: Array, budget: float, A: Array, b: Array
) -> Array:
    """The nearest weights to `wish` among those with the least breach and cash."""
    n, m = len(wish), len(b)
    # The variables are the weights, and by how much each limit is missed.
    start = linprog(
        np.append(np.full(n, -_CASH_COST), np.full(m, _BREACH_COST)),
        np.block([[A, -np.eye(m)], [np.ones(n), np.zeros(m)]]),
        np.append(b, budget),
        bounds=[*bounds, *[(0, None)] * m],
    ).x[:n]
    b = np.maximum(b, A @ start)
    total = start.sum()
    nearest = minimize(
        lambda s: ((s - wish) @ (s - wish) / 2, s - wish),
        start,
        jac=True,
        method="SLSQP",
        bounds=bounds,
        constraints=[
            {"type": "ineq", "fun": lambda s: b - A @ s, "jac": lambda s: -A},
            {"type": "eq", "fun": lambda s: s.sum() - total, "jac": np.ones_like},
        ],
        tol=_TOLERANCE,
    )
    return np.clip(nearest.x if nearest.success else start, *bounds.T)
