"""Any loss on any space, through nodes that are renewed as the density moves."""

from typing import Self

import numpy as np

from skhedge._integrators.base import Density, Setting
from skhedge._integrators.cells import Cells
from skhedge._integrators.hedge import FRESH, SHAKEN, sweep
from skhedge._integrators.mixture import Mixture
from skhedge._integrators.nodes import Nodes
from skhedge._integrators.particles import Particles
from skhedge._numerics.arrays import Array
from skhedge._rates.kernels import GAP, rate, rescale
from skhedge._regret import RULED_OUT, allowed_points, minimize
from skhedge._saving import Record, WorkingState
from skhedge._strategy import Trace, Wanted
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss

_BLOCK = 2**17  # values computed at a time, so that they stay in the cache


def _finite(eta: float) -> float:
    """An infinite rate meets only a constant L, where the density is the prior."""
    return eta if eta < np.inf else 0.0


class NodeDensity(Density):
    """Cells in up to three dimensions, importance sampling above, walkers if sparse."""

    surveys = True
    _tried = 0  # when importance sampling was last tried in place of cells

    def __init__(self, setting: Setting, total: CumulativeLoss, scale: float) -> None:
        super().__init__(setting, total, scale)
        self.nodes = self._placed(_finite(self.eta), None)

    def _placed(self, eta: float, modes: Array | None) -> Nodes:
        """New nodes for exp(-eta L), which may have narrow `modes`."""
        if self.space.parameter_space.sparse_supports:
            return Particles.start(self.setting, self.total, eta)
        method = Cells if 1 <= self.space.intrinsic_dims <= 3 else Mixture
        return method.start(self.setting, self.total, eta, modes)

    def record(self) -> Record:
        """What is saved. Any build can place new nodes from the sum and the modes."""
        working = WorkingState(self.replace(total=None))
        return super().record() | {"modes": self.hints(), "nodes": working}

    def restored(self, record: Record) -> Self:
        """The density in `record`, on its own nodes if this build placed them."""
        new = super().restored(record)
        if record["nodes"] is not None:
            return record["nodes"].replace(total=new.total)
        return new._rebuilt(record) if new.n_rounds else new

    def _rebuilt(self, record: Record) -> Self:
        """The same density on new nodes."""
        eta = _finite(self.eta)
        return self.replace(nodes=self._placed(eta, record["modes"]))._renewed(eta)

    @property
    def keeps_plain_sum(self) -> bool:
        """Whether `total` is the undiscounted sum of all rounds."""
        return self.total.discount == 1

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Learn from rounds up to the end of a block or the next renewal."""
        setting, total, nodes = self.setting, self.total, self.nodes
        n, n_nodes = loss.n_rounds, len(nodes.points)
        # Values past a renewal are wasted, so young nodes take short blocks.
        n = min(n, nodes.due - total.n_rounds, max(32, _BLOCK // n_nodes))
        n = min(n, 2 + (total.n_rounds - nodes.born) // (1 if loss.is_analytic else 4))
        actions = np.empty((0, 0))
        if wanted.actions and not nodes.draws_from_weights:
            n, (nodes, actions) = 1, nodes.draw(total, _finite(self.eta), 1, 0)
        points = setting.space.to_actions(nodes.points)
        values = np.ascontiguousarray(loss.take(slice(n)).values_at(points))
        numerators = setting.rate.numerators(total.n_rounds, n + 1)
        weights, record = np.empty((n + 1, n_nodes)), np.zeros((4, n + 1))
        weights[0] = nodes.tilted(self.eta)[0]
        if wanted.log_masses:
            record[3, 0] = nodes.weighed(self.eta)[1]
        nodes = nodes.replace(totals=nodes.totals.copy())
        if values[:, nodes.totals.argmin()].max() == np.inf:
            allowed = np.logical_and.accumulate(values < np.inf) & (
                nodes.totals < np.inf
            )
            if not (n := int(allowed.any(axis=1).sum())):
                return self._advance_on_allowed_nodes(loss.take(slice(1)), wanted)
            values = values[:n]
        n, state, scale = self._sweep(nodes, values, weights, numerators, record)
        means = weights[: n * wanted.means] @ points
        if wanted.actions:
            if not len(actions):
                actions = nodes.first_draws(weights[:n], total.n_rounds)
            actions = setting.space.to_actions(actions)
        runs = self._runs(values[:n], weights, wanted.n_runs)
        losses, rates, ranges, log_masses = record[:, :n]
        trace = Trace(losses, rates, means, actions, runs, log_masses=log_masses)
        loss = loss.take(slice(n))
        total = total.add(loss, losses, ranges)
        if state == SHAKEN:
            gap = self._gap(loss, values[0], trace.losses)
            scale = rescale(GAP, self.scale, total.discount, gap, gap)
        density = self.replace(total=total, scale=scale, nodes=nodes)
        if state != FRESH or total.n_rounds == nodes.due:
            density = density._renewed(_finite(rate(numerators[n], scale)))
        return density, trace

    def _advance_on_allowed_nodes(
        self, loss: Loss, wanted: Wanted
    ) -> tuple[Self, Trace]:
        """Learn from one round that rules out every node, if it allows any point."""
        after, domain = (
            self.total.unfaded().add(loss, np.zeros(1)),
            self.space.parameter_space,
        )
        rng = np.random.default_rng([self.setting.seed, self.total.n_rounds, 5])
        if domain.sparse_supports:  # walkers cannot start from given points
            raise ValueError(RULED_OUT)
        found = allowed_points(domain, after, rng)
        nodes = self.replace(total=after)._placed(_finite(self.eta), found)
        totals = np.where(nodes.totals < np.inf, self.total(nodes.points), np.inf)
        nodes = nodes.replace(totals=totals, born=self.total.n_rounds)
        density, trace = self._on(nodes).advance(loss, wanted)
        if wanted.actions:  # a decision may not depend on the loss to come
            trace.actions[0] = self.draw(1, 0)[1]
        trace.means[:] = self.mean()
        return density, trace

    def _on(self, nodes: Nodes) -> Self:
        """The same density on other nodes."""
        return self.replace(nodes=nodes)

    def _sweep(
        self,
        nodes: Nodes,
        values: Array,
        weights: Array,
        numerators: Array,
        record: Array,
    ) -> tuple[int, int, float]:
        """Play rounds on `nodes`, which change in place."""
        return sweep(
            values,
            nodes.log_base,
            nodes.ceiling,
            nodes.least_size,
            nodes.totals,
            weights,
            numerators,
            self.setting.rate.rule,
            self.scale,
            self.total.discount,
            record,
        )

    def _runs(self, values: Array, weights: Array, n_runs: int) -> Array:
        """The losses of independent runs that each pick a node in every round."""
        runs = np.empty((len(values), n_runs))
        for t in range(len(values) if n_runs else 0):
            rng = np.random.default_rng([self.setting.seed, self.total.n_rounds + t, 4])
            runs[t] = rng.permuted(
                values[t].repeat(rng.multinomial(n_runs, weights[t]))
            )
        return runs

    def _renewed(self, eta: float) -> Self:
        nodes, t = self.nodes.renewed(self.total, eta), self.total.n_rounds
        if (
            nodes.shortfall < 0.9
            or t < 1.5 * self._tried
            or not nodes.is_valley(self.total, eta)
        ):
            return self.replace(nodes=nodes)
        # A thin, slanted valley takes many cells, but only one Gaussian.
        setting = self.setting._replace(
            accuracy=0.7 * self.setting.space.intrinsic_dims * self.setting.accuracy
        )
        mixture = Mixture.start(setting, self.total, eta, nodes.leaders())
        if nodes.shortfall > 6:  # the cells are past telling right from wrong
            better = mixture.efficiency > 0.1
        else:
            difference = abs(mixture.weighed(eta)[1] - nodes.weighed(eta)[1])
            better = mixture.efficiency > 0.3 and mixture.is_unimodal
            better &= difference < 0.1 * nodes.shortfall
        return self.replace(nodes=mixture if better else nodes, _tried=t)

    def _gap(self, loss: Loss, values: Array, expected: Array) -> float:
        """The mixability gap of the coming round, where the nodes cannot resolve it.

        It is log(∫ exp(-η (L + ℓ - E ℓ)) / ∫ exp(-η L)) / η, which tends to
        E ℓ - min ℓ as η grows.
        """
        nodes, eta = self.nodes, self.eta
        after = self.total.unfaded().add(loss, expected)
        moved = nodes.replace(totals=nodes.totals + values - expected)
        if eta == np.inf:
            return max(
                -minimize(
                    self.setting.space, after, moved.leaders(), prove=False
                ).value,
                0.0,
            )
        before = nodes.replace(totals=np.where(values < np.inf, nodes.totals, np.inf))
        ratio = moved.renewed(after, eta).weighed(eta)[1] - before.weighed(eta)[1]
        return max(ratio / eta, 0.0)

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws from the continuous density, not from the nodes."""
        nodes, points = self.nodes.draw(self.total, _finite(self.eta), n_draws, call)
        return self.replace(nodes=nodes), self.setting.space.to_actions(points)

    def mean(self) -> Array:
        """The mean action."""
        return self.nodes.tilted(self.eta)[0] @ self.space.to_actions(self.nodes.points)

    def hints(self) -> Array:
        """The most promising nodes."""
        return self.nodes.leaders()

    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
        log_density = self.nodes.tilted(self.eta)[1](self.total.on_actions(points))
        return self.setting.log_prior(points) + log_density
