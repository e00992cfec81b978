"""A regularizer on a space: the penalty Ψ on points, and how to minimise with it."""

import math

import numpy as np

from skhedge._learners.point import reach
from skhedge._numerics.arrays import Array
from skhedge._numerics.pointers import FunctionPointer, call, interpreted
from skhedge._regret import minimize
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss, QuadraticLoss
from skhedge.regularizers import Entropy, Power, Regularizer
from skhedge.spaces import ContinuumSpace


class Mirror:
    """Ψ(s) = Σ f(s_i) - anchor·s, which is least at `centre`, or has no anchor.

    Ψ varies by at most `penalty` on the set. Gradients of size 1 call for the rate
    `unit` / √t; their size is half their range if `by_range`, else their length.
    """

    def __init__(
        self, f: Regularizer, space: ContinuumSpace, centre: Array | None
    ) -> None:
        if not f.signed and space.bounds[0].min() < 0:
            raise ValueError(
                f'{f!r} needs a space without negative coordinates. Use "l2".'
            )
        self.f = f
        self.space = space
        self.anchor = np.zeros(space.n_dims)
        if centre is not None:
            self.anchor = f.derivative(
                centre if f.signed else np.maximum(centre, 1e-300)
            )
        self.by_range = f == Entropy() and space.softmax_pointer is not None
        self.first, (code, data) = self.anchor.copy(), self.leader
        call(code, self.first, data)
        if self.by_range:
            self.penalty = -math.log(self.first[space.bounds[1] > 0].min() or 1e-300)
            self.unit = math.sqrt(self.penalty) or 1.0
            self.diameter = 2.0
            return
        self.diameter = D = reach(space)
        ends = space.bounds
        if not space.is_bounded:
            ends = self.first[None] + D / math.sqrt(space.n_dims)
        steps = ends - self.first
        if f == Power(2):  # without the cancellation of the general formula
            rises = steps * (self.first - self.anchor + steps / 2)
        else:
            rises = f.value(ends) - f.value(self.first) - steps * self.anchor
        far = np.linalg.norm(np.abs(steps).max(axis=0))
        self.penalty = rises.max(axis=0).sum()
        self.unit = math.sqrt(2) * self.penalty / far * min(D / far, 1) if far else 1.0

    @property
    def leader(self) -> FunctionPointer:
        """From x to the point of the set that minimises Σ f(s_i) - x·s."""
        if self.f == Power(2):
            return self.space.projection_pointer
        return (self.by_range and self.space.softmax_pointer) or interpreted(
            self._solve
        )

    def _solve(self, x: Array) -> Array:
        def best(level: float) -> Array:
            with np.errstate(all="ignore"):
                return self.f.inverse(x + level)

        if not self.space.is_bounded:
            return best(0.0)
        if (point := self.space.argmin_separable(best)) is not None:
            return point
        total = CumulativeLoss.on(self.space).plus(
            _Penalty(self.f, x, 1.0, np.eye(len(x)))
        )
        return minimize(self.space, total, surveyed=True, prove=False).point

    def term(self, weight: float, inverse: Array) -> Loss:
        """`weight` Ψ(inverse @ s), up to a constant."""
        if self.f == Power(2):
            centre = np.linalg.solve(inverse, self.anchor)
            return QuadraticLoss(weight * inverse.T @ inverse, centre)
        return _Penalty(self.f, self.anchor, weight, inverse)


class _Penalty(Loss):
    """weight (Σ f(u_i) - anchor·u), where u is `inverse` @ s."""

    is_convex = True

    def __init__(
        self, f: Regularizer, anchor: Array, weight: float, inverse: Array
    ) -> None:
        self._f = f
        self._rows = (anchor[None], np.array([weight]))
        self.is_one_round = True
        self._inverse = inverse

    def _inside(self, points: Array) -> Array:
        return points if self._f.signed else np.maximum(points, 1e-30)

    def values_at(self, points: Array) -> Array:
        anchors, weights = self._rows
        points = points @ self._inverse.T
        sums = self._f.value(self._inside(points)).sum(axis=1)
        return weights[:, None] * (sums - anchors @ points.T)

    def taylor_rows(self, point: Array) -> Array:
        anchors, weights = self._rows
        f = self._f
        inverse = self._inverse
        u = inverse @ point
        u = u if f.signed else np.maximum(u, 1e-9 * np.abs(u).max() + 1e-30)
        step = 1e-5 * np.abs(u) + f.signed * (1e-9 * np.abs(u).max() + 1e-30)
        curvatures = (f.derivative(u + step) - f.derivative(u - step)) / (2 * step)
        gradient = (f.derivative(u) - anchors[0]) @ inverse
        row = np.append(gradient, (inverse.T * curvatures) @ inverse)
        return np.append(self.values_at(point[None]), weights[0] * row)[None]
