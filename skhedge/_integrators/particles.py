"""Sequential Monte Carlo, for choices of assets that are too many to list.

Uniform nodes stay for good. When the effective sample size (ESS) is low, particles are
resampled from the nodes, and moved by Metropolis-Hastings steps that also swap, add
and drop assets. Both kinds are then weighted as draws from their mixture.
"""

import sys
from collections.abc import Callable
from typing import Self

import numpy as np

from skhedge._integrators.base import Setting
from skhedge._integrators.hedge import finite_rate
from skhedge._integrators.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import CumulativeLoss

_N_NODES = 4096
_KEPT = 0.4  # the share of their first ESS that nodes must keep
_UNIFORM_SHARE = 1 / 4  # of `_N_NODES`, that stay uniform to show new supports
_MOST_TEMPERINGS = 100  # lower rates on the way to the true one
_RATE_PRECISION = 1.02  # the factor within which such a rate is sought
_LEAST_RATE = 1e-12  # over the true one, below which no rate is sought
_TEMPERED_ESS = 1 / 2  # over the ESS at which nodes are renewed: enough to resample
_LEAST_MOVES = 3  # of a particle, and one more for each dimension
_FIRST_STEP, _STEP_RANGE = 0.2, (1e-12, 0.5)  # in units of the whole wealth
_ACCEPTANCE = 0.45  # about the best rate for a random walk in few dimensions
_ADAPTATION = 3  # how fast the log of the step follows the rate's error
_DRAW_STEP = 0.1  # of the usual one, so that a draw nearly always leaves its node


class Particles(Nodes):
    """The uniform nodes come first."""

    def __init__(self, setting: Setting, total: CumulativeLoss) -> None:
        self.setting, self._step = setting, _FIRST_STEP
        self.due = sys.maxsize  # only a low ESS calls for a renewal
        self._n_nodes = n = int(_N_NODES * setting.accuracy)
        domain = setting.space.parameter_space
        self.points = domain.even_points(2 * n, np.random.default_rng([setting.seed]))
        self.totals = total(self.points)
        self.ceiling = np.full(2 * n, np.inf)
        self.log_base = (
            setting.log_measure(self.points) + domain.log_volume - np.log(2 * n)
        )
        self.min_ess = _KEPT * min(self.weighed(0.0)[2], n)

    @classmethod
    def start(cls, setting: Setting, total: CumulativeLoss, eta: float) -> Self:
        """The first nodes."""
        return cls(setting, total).renewed(total, eta)

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """New particles, by way of lower rates if the nodes have lost the density."""
        nodes, reached = self, 0.0
        rng = np.random.default_rng([self.setting.seed, total.n_rounds])
        for _ in range(_MOST_TEMPERINGS):
            if nodes.weighed(eta)[2] >= nodes.min_ess:
                break
            reached = nodes._next_rate(reached, eta)
            nodes = nodes._moved(total, reached, rng)
            if reached == eta:
                break
        return nodes

    def _next_rate(self, low: float, high: float) -> float:
        """About the highest rate in the range at which the nodes can be resampled."""
        least_ess = _TEMPERED_ESS * self.min_ess
        least_rate = _LEAST_RATE * high
        if self.weighed(high)[2] > least_ess:
            return high
        low = max(low, least_rate)
        while high > _RATE_PRECISION * low:
            middle = np.sqrt(low) * np.sqrt(high)
            if self.weighed(middle)[2] > least_ess:
                low = middle
            else:
                high = middle
        return low

    def _moved(
        self, total: CumulativeLoss, eta: float, rng: np.random.Generator
    ) -> Self:
        weights, log_mass, _ = self.weighed(eta)
        n = self._n_nodes
        marks = (np.arange(n) + rng.random()) / n  # systematic resampling
        below = np.cumsum(weights)
        chosen = np.searchsorted(below, marks * below[-1])
        points, totals, step = self.points[chosen], self.totals[chosen], self._step

        def log_density(totals: Array) -> Array:
            return -finite_rate(eta) * totals - log_mass

        domain = self.setting.space.parameter_space
        for _ in range(_LEAST_MOVES + domain.intrinsic_dims):
            self._metropolis_step(points, totals, total, log_density, None, rng)
            moved = self._metropolis_step(points, totals, total, log_density, step, rng)
            step = float(
                np.clip(
                    step * np.exp(_ADAPTATION * (moved - _ACCEPTANCE)), *_STEP_RANGE
                )
            )
        n_uniform = int(_UNIFORM_SHARE * n)
        points = np.vstack([self.points[:n_uniform], points])
        totals = np.append(self.totals[:n_uniform], totals)
        log_measure = self.setting.log_measure(points)
        log_proposal = np.logaddexp(
            np.log(n_uniform) - domain.log_volume,
            np.log(n) + log_measure + log_density(totals),
        )
        return self.replace(
            points=points,
            totals=totals,
            log_base=log_measure - log_proposal,
            ceiling=np.full(len(points), np.inf),
            min_ess=_KEPT * n,
            born=total.n_rounds,
            _step=step,
        )

    def _metropolis_step(
        self,
        points: Array,
        totals: Array,
        total: CumulativeLoss,
        log_density: Callable[[Array], Array],
        step: float | None,
        rng: np.random.Generator,
    ) -> float:
        """Take one step in place; give the share of the points that moved."""
        supports = self.setting.space.parameter_space.sparse_supports
        log_measure = self.setting.log_measure
        assert supports is not None
        proposals, ratios = supports.moved(points, step, rng)
        ratios += rng.standard_exponential(len(points))
        at = np.flatnonzero(ratios > -np.inf)
        values = total(proposals[at])
        ratios = ratios[at] + log_density(values) + log_measure(proposals[at])
        taken = ratios > log_density(totals[at]) + log_measure(points[at])
        points[at[taken]], totals[at[taken]] = proposals[at[taken]], values[taken]
        return taken.sum() / len(points)

    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Nodes by their weights, each moved by steps that keep the density."""
        rng = np.random.default_rng([self.setting.seed, total.n_rounds, 2, call])
        weights, log_density = self.tilted(eta)
        chosen = rng.choice(len(weights), n_draws, p=weights)
        points, totals = self.points[chosen], self.totals[chosen]
        for step in (None, _DRAW_STEP * self._step):
            self._metropolis_step(points, totals, total, log_density, step, rng)
        return self, points
