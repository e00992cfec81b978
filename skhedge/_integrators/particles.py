"""Sequential Monte Carlo, for choices of assets that are too many to list.

Uniform nodes stay for good. When too few nodes count, walkers are drawn from them by
weight, and moved by Metropolis-Hastings steps that also swap, add and drop assets.
Both kinds are then weighted as draws from their mixture.
"""

from collections.abc import Callable
from typing import Self

import numpy as np

from skhedge._integrators.base import Setting
from skhedge._integrators.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import CumulativeLoss

_N_NODES = 4096
_KEPT = 0.4  # the share of their effective number that nodes must keep


class Particles(Nodes):
    """The uniform nodes come first."""

    def __init__(self, setting: Setting, total: CumulativeLoss) -> None:
        self.setting, self.due, self._step = setting, 2**62, 0.2
        self._n_nodes = n = int(_N_NODES * setting.accuracy)
        domain = setting.space.parameter_space
        self.points = domain.even_points(2 * n, np.random.default_rng([setting.seed]))
        self.totals, self.ceiling = total(self.points), np.full(2 * n, np.inf)
        self.log_base = (
            setting.log_measure(self.points) + domain.log_volume - np.log(2 * n)
        )
        self.least_size = _KEPT * min(self.weighed(0.0)[2], n)

    @classmethod
    def start(cls, setting: Setting, total: CumulativeLoss, eta: float) -> Self:
        """The first nodes."""
        return cls(setting, total).renewed(total, eta)

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """New walkers, by way of lower rates if the nodes have lost the density."""
        nodes, reached = self, 0.0
        rng = np.random.default_rng([self.setting.seed, total.n_rounds])
        for _ in range(100):
            if (size := nodes.weighed(eta)[2]) >= nodes.least_size:
                break
            low, high = (eta, eta) if size > nodes.least_size / 2 else (reached, eta)
            while high > 1.02 * low > 0 or (not low and high > 1e-12 * eta):
                middle = np.sqrt(low * high) or high / 4
                enough = nodes.weighed(middle)[2] > nodes.least_size / 2
                low, high = (middle, high) if enough else (low, middle)
            nodes = nodes._moved(total, reached := low or high, rng)
            if reached == eta:
                break
        return nodes.replace(
            least_size=min(nodes.least_size, 0.9 * nodes.weighed(eta)[2])
        )

    def _moved(
        self, total: CumulativeLoss, eta: float, rng: np.random.Generator
    ) -> Self:
        (weights, log_mass, _), n = self.weighed(eta), self._n_nodes
        marks = (np.arange(n) + rng.random()) / n  # systematic resampling
        chosen = np.searchsorted(np.cumsum(weights), marks * (1 - 1e-12))
        points, totals, step = self.points[chosen], self.totals[chosen], self._step

        def log_density(totals: Array) -> Array:
            return -max(eta, 1e-300) * totals - log_mass

        domain = self.setting.space.parameter_space
        for _ in range(3 + domain.intrinsic_dims):
            self._walk(points, totals, total, log_density, None, rng)
            moved = self._walk(points, totals, total, log_density, step, rng)
            step = float(np.clip(step * np.exp(3 * (moved - 0.45)), 1e-12, 0.5))
        points = np.vstack([self.points[: n // 4], points])
        totals = np.append(self.totals[: n // 4], totals)
        log_measure = self.setting.log_measure(points)
        log_proposal = np.logaddexp(
            np.log(n // 4) - domain.log_volume,
            np.log(n) + log_measure + log_density(totals),
        )
        return self.replace(
            points=points,
            totals=totals,
            log_base=log_measure - log_proposal,
            ceiling=np.full(len(points), np.inf),
            least_size=_KEPT * n,
            born=total.n_rounds,
            _step=step,
        )

    def _walk(
        self,
        points: Array,
        totals: Array,
        total: CumulativeLoss,
        log_density: Callable[[Array], Array],
        step: float | None,
        rng: np.random.Generator,
    ) -> float:
        """Take one step in place; give the share of the points that moved."""
        supports, log_measure = (
            self.setting.space.parameter_space.sparse_supports,
            self.setting.log_measure,
        )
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
        for step in (None, self._step / 10):
            self._walk(points, totals, total, log_density, step, rng)
        return self, points
