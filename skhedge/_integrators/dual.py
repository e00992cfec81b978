"""The density max(0, φ(ν - η L)) of dual averaging, on the nodes of Hedge.

Nodes are placed for the Gibbs density with the same mean of L, the guide, which
covers this one and watches the same modes. They are weighted for this one.
"""

from typing import Self

import numpy as np
from scipy.optimize import brentq

from skhedge._integrators.base import Setting
from skhedge._integrators.hedge import (
    ALL_RULED_OUT,
    RESOLVED,
    STALE,
    RoundLog,
    add_round,
    expected_loss,
    is_stale,
    weigh,
)
from skhedge._integrators.nodes import Nodes
from skhedge._integrators.sampled import NodeDensity
from skhedge._integrators.shape import Shape, normalise
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._numerics.pointers import Code, loop
from skhedge._rates.kernels import rate, rescale
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.regularizers import Regularizer

_KEPT_SIZE = 0.6  # the share of their effective sample size that the nodes must keep
_GUIDE_SLACK = 1.5  # a guide whose rate is off by less than this factor is kept
_MOST_GUIDES = 8  # tried in one renewal; finer nodes may show that one was far off
_LOG_GUIDE_RATES = -5.0, 8.0  # the bracket of log(the guide's rate × the mean of L)
_LOG_GUIDE_TOLERANCE = 1e-9  # so that the units of the losses do not move the nodes
_GUIDE_GROWTH = 4  # of its rate, while one node has all the weight: half the width
_WEIGHT_GROWTH = 2  # a node's weight may grow so many times over...
_WEIGHT_ALLOWANCE = 0.5  # ...and by this share of a typical one, as it may start at 0


class DualDensity(NodeDensity):
    """Dual averaging with any regularizer."""

    longest_stride = 1
    can_share_nodes = False
    _least_share = 1e-3  # lower than Hedge's: `on_new_nodes` does not condition

    def __init__(
        self, setting: Setting, total: CumulativeLoss, regularizer: Regularizer
    ) -> None:
        super().__init__(setting, total)
        self._guide = 0.0
        self._adopt(self.nodes.replace(shape=Shape(regularizer, self.space.log_volume)))

    @property
    def _placing_rate(self) -> float:
        return self._guide

    def _adopt(self, nodes: Nodes) -> None:
        """Take these nodes, and say how far their weights may move."""
        assert nodes.shape is not None
        shape, weights = nodes.shape.fitted(nodes.log_base, nodes.totals)
        self.nodes = nodes.replace(shape=shape)
        self._weights = weights
        size = 1 / (weights @ weights)  # the effective sample size
        self._ceiling = _WEIGHT_GROWTH * weights + _WEIGHT_ALLOWANCE / size
        self._min_ess = _KEPT_SIZE * size

    def _on(self, nodes: Nodes) -> Self:
        new = self.replace(_is_stale=False)
        new._adopt(nodes.replace(shape=self.nodes.shape))
        return new

    def _at_scale(self, scale: float) -> Self:
        new = self.replace(scale=scale)
        nodes = self.nodes
        assert nodes.shape is not None
        shape = nodes.shape._replace(eta=new.eta)
        shape, new._weights = shape.fitted(nodes.log_base, nodes.totals)
        new.nodes = nodes.replace(shape=shape)
        new._is_stale |= is_stale(new._weights, self._ceiling, self._min_ess)
        return new

    def _play_values(
        self, values: Array, log: RoundLog, past_weights: Array
    ) -> tuple[int, int, bool]:
        nodes, shape = self.nodes, self.nodes.shape
        assert shape is not None
        code, data = shape.regularizer.profile_pointer()
        numerators = self.setting.rate.numerators(self.n_rounds, len(values) + 1)
        n, outcome, rules_out, self.scale, log_peak = loop(_play, code)(
            code,
            data,
            values,
            np.exp(nodes.log_base - shape.log_volume),
            (self._ceiling, self._min_ess),
            (nodes.log_base, self._guide, nodes.ceiling, nodes.min_ess),
            nodes.totals,
            self._weights,
            numerators,
            self.setting.rate.rule,
            self.scale,
            self.discount,
            shape.log_peak,
            log,
            past_weights,
        )
        eta = rate(numerators[n], self.scale)
        least = nodes.totals.min()
        nodes.shape = shape._replace(eta=eta, log_peak=log_peak, least=least)
        return n, outcome, rules_out

    def record(self) -> Record:
        """What is saved."""
        return super().record() | {"guide_rate": self._guide}

    def restored(self, record: Record) -> Self:
        """The density in `record`."""
        return NodeDensity.restored(self.replace(_guide=record["guide_rate"]), record)

    def on_new_nodes(self, modes: Array | None) -> Self:
        """The same rule on new nodes. On a subset, its level is set anew."""
        assert self.nodes.shape is not None
        shape = self.nodes.shape._replace(eta=self.eta)
        guide = self._guide
        new = self.replace(nodes=self._placed(guide, modes))
        new._adopt(new.nodes.replace(shape=shape))
        return new._renewed(guide)

    def _renewed(self, eta: float) -> Self:
        new = self
        for _ in range(_MOST_GUIDES):
            guide = min(_guide(new.nodes, new._guide), new._sharpest_rate())
            if (
                new is not self
                and new._guide / _GUIDE_SLACK <= guide <= _GUIDE_SLACK * new._guide
            ):
                break
            new = NodeDensity._renewed(new, guide)
            new._guide = guide
        return new


def _guide(nodes: Nodes, last: float) -> float:
    """The rate at which exp(-η L) gives L the mean that it has under `nodes.shape`."""
    excess = nodes.totals - nodes.totals.min()
    excess[excess == np.inf] = 0
    if not (mean := nodes.tilted(0.0)[0] @ excess):
        return _GUIDE_GROWTH * last or (1 / excess.max() if excess.any() else 0.0)

    def surplus(log_rate: float) -> float:
        return nodes.weighed(np.exp(log_rate) / mean)[0] @ excess / mean - 1

    low, high = _LOG_GUIDE_RATES
    if surplus(low) <= 0:
        return np.exp(low) / mean
    if surplus(high) >= 0:
        return np.exp(high) / mean
    return np.exp(brentq(surplus, low, high, xtol=_LOG_GUIDE_TOLERANCE)) / mean


@kernel
def _play(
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
    log: RoundLog,
    past_weights: Array,
) -> tuple[int, int, bool, float, float]:
    """As `hedge.play` with φ for exp. It stops if stale for either density."""
    log_base, guide_rate, ceiling, min_ess = guide
    for t in range(len(values)):
        if len(past_weights):
            for i in range(len(weights)):
                past_weights[t, i] = weights[i]
        loss, _, _, _, spread = expected_loss(values[t], weights)
        log.losses[t], log.ranges[t], log.gaps[t] = loss, spread, np.nan
        log.rates[t] = rate(numerators[t], scale)
        log.log_masses[t] = 0.0
        scale = rescale(rule, scale, discount, 0.0, spread)
        n_ruled_out, least = add_round(totals, discount, values[t], loss, spread)
        if least == np.inf:
            return t, ALL_RULED_OUT, True, scale, log_peak
        weigh(log_base, totals, guide_rate, weights)
        if n_ruled_out or is_stale(weights, ceiling, min_ess):
            return t + 1, STALE, n_ruled_out > 0, scale, log_peak
        eta = rate(numerators[t + 1], scale)
        log_peak, _ = normalise(code, data, base, totals, least, eta, log_peak, weights)
        if is_stale(weights, limits[0], limits[1]):
            return t + 1, STALE, False, scale, log_peak
    return len(values), RESOLVED, False, scale, log_peak
