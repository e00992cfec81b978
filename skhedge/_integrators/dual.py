"""The density max(0, φ(ν - η L)) of dual averaging, on the nodes of Hedge.

Nodes are placed for the Gibbs density with the same mean of L, the guide, which
covers this one and watches the same wells. They are weighted for this one.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from skhedge._integrators.base import Setting
from skhedge._integrators.hedge import FRESH, STALE, accumulate, charge, passes, weigh
from skhedge._integrators.nodes import Nodes
from skhedge._integrators.sampled import NodeDensity
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel, vector_kernel
from skhedge._numerics.pointers import Code, call, loop, subloop
from skhedge._numerics.vectors import dot
from skhedge._rates.kernels import rate, rescale
from skhedge._regret import RULED_OUT
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.regularizers import Regularizer


class Shape(NamedTuple):
    """The density as a function of L. It is exp(log_peak) times uniform at `least`."""

    regularizer: Regularizer
    log_volume: float
    eta: float = 0.0
    log_peak: float = 0.0
    least: float = 0.0

    def fitted(self, log_base: Array, totals: Array) -> tuple["Shape", Array]:
        """The shape that integrates to 1 on these nodes, and their weights."""
        if (least := totals.min()) == np.inf:
            raise ValueError(RULED_OUT)
        (code, data), weights = (
            self.regularizer.profile_pointer(),
            np.empty(len(totals)),
        )
        base, start = np.exp(log_base - self.log_volume), self.log_peak
        log_peak, _ = _normalise(
            code, data, base, totals, least, self.eta, start, weights
        )
        if not np.isfinite(weights.sum()):
            raise ValueError(
                f"The learning rate, {self.eta:.3g}, is too large for these losses: "
                "the density is thinner than rounding error."
            )
        return self._replace(log_peak=log_peak, least=least), weights

    def __call__(self, totals: Array) -> Array:
        """The log density with respect to volume, where L is `totals`."""
        code, data = self.regularizer.profile_pointer()
        data[0], x = np.exp(self.log_peak), np.empty(len(totals))
        _drops(totals, self.least, self.eta, x)
        call(code, x, data)
        with np.errstate(divide="ignore"):
            return np.minimum(np.log(x), 700) - self.log_volume


class DualDensity(NodeDensity):
    """Dual averaging with any regularizer."""

    longest_stride = 1

    def __init__(
        self, setting: Setting, total: CumulativeLoss, regularizer: Regularizer
    ) -> None:
        super().__init__(setting, total, setting.rate.first_scale)
        self._guide = 0.0
        self._adopt(self.nodes.replace(shape=Shape(regularizer, self.space.log_volume)))

    def _adopt(self, nodes: Nodes) -> None:
        """Take these nodes, and say how far their weights may move."""
        assert nodes.shape is not None
        shape, weights = nodes.shape.fitted(nodes.log_base, nodes.totals)
        self.nodes, size = nodes.replace(shape=shape), 1 / (weights @ weights)
        self._ceiling, self._least_size = 2 * weights + 0.5 / size, 0.6 * size

    def _on(self, nodes: Nodes) -> Self:
        new = self.replace()
        new._adopt(nodes.replace(shape=self.nodes.shape))
        return new

    def _sweep(
        self,
        nodes: Nodes,
        values: Array,
        weights: Array,
        numerators: Array,
        record: Array,
    ) -> tuple[int, int, float]:
        shape = nodes.shape
        assert shape is not None
        code, data = shape.regularizer.profile_pointer()
        n, state, scale, log_peak = loop(_sweep, code)(
            code,
            data,
            values,
            np.exp(nodes.log_base - shape.log_volume),
            (self._ceiling, self._least_size),
            (nodes.log_base, self._guide, nodes.ceiling, nodes.least_size),
            nodes.totals,
            weights,
            numerators,
            self.setting.rate.rule,
            self.scale,
            self.total.discount,
            shape.log_peak,
            record,
        )
        eta, least = rate(numerators[n], scale), nodes.totals.min()
        nodes.shape = shape._replace(eta=eta, log_peak=log_peak, least=least)
        return n, state, scale

    def record(self) -> Record:
        """What is saved."""
        return super().record() | {"guide_rate": self._guide}

    def _rebuilt(self, record: Record) -> Self:
        assert self.nodes.shape is not None
        shape, guide = self.nodes.shape._replace(eta=self.eta), record["guide_rate"]
        new = self.replace(nodes=self._placed(guide, record["modes"]), _guide=guide)
        new._adopt(new.nodes.replace(shape=shape))
        return new._renewed(guide)

    def _renewed(self, eta: float) -> Self:
        new = self
        for _ in range(8):  # finer nodes may show that the guide was far off
            guide = _guide(new.nodes, new._guide)
            if new is not self and new._guide / 1.5 <= guide <= 1.5 * new._guide:
                break
            new = NodeDensity._renewed(new, guide)
            new._guide = guide
            new._adopt(new.nodes.replace(shape=self.nodes.shape))
        return new


def _guide(nodes: Nodes, last: float) -> float:
    """The rate at which exp(-η L) gives L the mean that it has under `nodes.shape`."""
    excess = nodes.totals - nodes.totals.min()
    excess[excess == np.inf] = 0
    if not (mean := nodes.tilted(0.0)[0] @ excess):
        return 4 * last or (1 / excess.max() if excess.any() else 0.0)

    def surplus(log_rate: float) -> float:
        return nodes.weighed(np.exp(log_rate) / mean)[0] @ excess / mean - 1

    if surplus(-5) <= 0 or surplus(8) >= 0:
        return np.exp(-5 if surplus(-5) <= 0 else 8) / mean
    return np.exp(brentq(surplus, -5, 8, xtol=1e-9)) / mean


@vector_kernel
def _drops(totals: Array, least: float, eta: float, out: Array) -> None:
    eta = max(eta, 1e-300) if eta < np.inf else 1e-300  # infinity still rules out
    for i in range(len(totals)):
        out[i] = eta * (totals[i] - least)


@vector_kernel
def _scaled(x: Array, base: Array, factor: float) -> float:
    """Multiply x by `base` and `factor`, and give the sum of its squares."""
    squares = 0.0
    for i in range(len(x)):
        x[i] = weight = x[i] * base[i] * factor
        squares += weight * weight
    return squares


@subloop
def _normalise(
    code: Code,
    data: Array,
    base: Array,
    totals: Array,
    least: float,
    eta: float,
    log_peak: float,
    weights: Array,
) -> tuple[float, float]:
    """Find the peak at which the mass is 1; give its log, and the effective size.

    The log of the mass is nearly linear in the log of the peak, so this is the
    secant method, from last round's value and within a bracket.
    """
    low, high, slope, last, before, mass = -30.0, 700.0, 1.5, np.nan, 0.0, 1.0
    for _ in range(100):
        data[0] = np.exp(log_peak)
        _drops(totals, least, eta, weights)
        call(code, weights, data)
        mass = max(dot(weights, base), 1e-300)
        error = np.log(mass)
        if abs(error) < 1e-11 or high - low < 1e-11:
            break
        low, high = (low, log_peak) if error > 0 else (log_peak, high)
        if (error - before) * (log_peak - last) > 0:
            slope = (error - before) / (log_peak - last)
        last, before = log_peak, error
        log_peak -= error / slope
        if not low < log_peak < high:
            log_peak = (low + high) / 2
    return log_peak, 1 / _scaled(weights, base, 1 / mass)


@kernel
def _sweep(
    code: Code,
    data: Array,
    values: Array,
    base: Array,
    limits: tuple[Array, float],
    guide: tuple[Array, float, Array, float],
    totals: Array,
    weights: Array,
    numerators: Array,
    rule: int,
    scale: float,
    discount: float,
    log_peak: float,
    record: Array,
) -> tuple[int, int, float, float]:
    """As `sweep`, until these weights or the guide's pass their limits."""
    log_base, guide_rate, ceiling, least_size = guide
    for t in range(len(values)):
        loss, _, _, spread = charge(values[t], weights[t])
        record[0, t], record[1, t] = loss, rate(numerators[t], scale)
        scale = rescale(rule, scale, discount, 0.0, spread)
        ruled_out, least = accumulate(totals, discount, values[t], loss, spread)
        record[2, t], now = np.inf if ruled_out else spread, weights[t + 1]
        size = weigh(log_base, totals, guide_rate, now)[1]
        if ruled_out or size < least_size or passes(now, ceiling):
            return t + 1, STALE, scale, log_peak
        eta = rate(numerators[t + 1], scale)
        log_peak, size = _normalise(code, data, base, totals, least, eta, log_peak, now)
        if size < limits[1] or passes(now, limits[0]):
            return t + 1, STALE, scale, log_peak
    return len(values), FRESH, scale, log_peak
