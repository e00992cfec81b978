"""Hedge under several discounts at once, on the same weighted points."""

from itertools import count
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from skhedge._integrators.base import Setting, SharedNodes
from skhedge._integrators.finite import FiniteDensity, decisions_of
from skhedge._integrators.hedge import (
    RoundLog,
    finite_rate,
    play,
    weigh,
)
from skhedge._numerics.arrays import Array, Value
from skhedge._numerics.jit import entry_point, vector_kernel
from skhedge._rates.kernels import GAP, rate
from skhedge._saving import Record
from skhedge._strategy import Wanted

# AdaHedge's constant is at least this. A short memory has few rounds in which to
# concentrate; at 1, as on a line, it loses up to 12% more on drifting streams.
_LEAST_COMPLEXITY = 4.0
_NO_WEIGHTS = np.empty((0, 0, 0))


class Memories(Value):
    """AdaHedge for each of `discounts`. They play the points themselves.

    Row k of `totals` and `weights` belongs to memory k, whose seed is that of the
    setting plus k + 1.
    """

    n_rounds = 0

    def __init__(self, setting: Setting, discounts: Array, nodes: SharedNodes) -> None:
        self.setting, self.discounts = setting, discounts
        complexity = setting.rate.numerators(0, 1)[0]
        self._numerator = max(complexity, _LEAST_COMPLEXITY)
        self._boldness = self._numerator / complexity  # over the rate of the setting
        self.scales = np.zeros(len(discounts))
        self._place(nodes, np.zeros((len(discounts), len(nodes.points))))
        self._view = FiniteDensity(setting, 1.0, self.nodes.points[:1])

    def _place(self, nodes: SharedNodes, totals: Array) -> None:
        self.nodes, self.totals = nodes, np.array(totals, order="C")
        self.weights = np.empty(totals.shape)
        for k, scale in enumerate(self.scales):
            eta = rate(self._numerator, scale)
            weigh(nodes.log_base, self.totals[k], eta, self.weights[k])

    def starting_at(self, eta: float) -> Self:
        """The first memories, at a rate that is known to be safe."""
        return self.replace(scales=np.full(len(self.scales), self._numerator / eta))

    def moved_to(self, nodes: SharedNodes) -> Self:
        """The memories on other nodes, without a pass over the past rounds.

        A new node takes the worst L of the old ones around it, so that it cannot look
        better than it is by much. That error fades with the discount.
        """
        old = self.nodes.points
        widths = np.ptp(self.setting.space.bounds, axis=0)
        units = np.where(widths > 0, widths, 1)
        n_near = min(2**self.setting.space.intrinsic_dims, len(old))
        distances, near = KDTree(old / units).query(
            nodes.points / units, range(1, n_near + 1)
        )
        near = np.where(distances[:, :1] == 0, near[:, :1], near)
        totals = self.totals[:, near].max(axis=2)
        finite = np.where(self.totals < np.inf, self.totals, 0)
        totals = np.minimum(totals, finite.max(axis=1, keepdims=True))
        new = self.replace()
        new._place(nodes, np.where(nodes.log_base > -np.inf, totals, np.inf))
        return new

    def after(self, values: Array, wanted: Wanted) -> tuple[Self, Array, Array]:
        """Learn from rounds that have these values at the points.

        Gives the memories' expected losses, of shape (n_rounds, n_memories), and, if
        they are needed, their weights before each round. The losses are +inf from a
        round that rules out every point.
        """
        new = self.replace()
        n = len(values)
        new.totals = self.totals.copy()
        new.weights = self.weights.copy()
        new.scales = self.scales.copy()
        new.n_rounds += n
        losses = np.empty((n, len(self.scales)))
        past = _NO_WEIGHTS
        if wanted.needs_weights:
            past = np.empty((len(self.scales), *values.shape))
        arguments = (
            values,
            self.nodes.log_base,
            new.totals,
            new.weights,
            self._numerator,
            new.scales,
            self.discounts,
            losses,
            past,
        )
        entry_point(_play_all, *arguments)(*arguments)
        return new, losses, past

    def decisions(
        self, values: Array, past: Array, wanted: Wanted
    ) -> list[tuple[Array, Array, Array]]:
        """For each memory, the means, actions and runs of the coming rounds."""
        points = self.nodes.points
        seeds = count(self.setting.seed + 1)
        return [
            decisions_of(weights, points, values, wanted, seed, self.n_rounds)
            for weights, seed in zip(past, seeds)
        ]

    def density(self, k: int) -> FiniteDensity:
        """The distribution of memory k, to draw from and to read."""
        return self._view.replace(
            points=self.nodes.points,
            seed=self.setting.seed + k + 1,
            n_rounds=self.n_rounds,
            log_base=self.nodes.log_base,
            scale=self.scales[k] / self._boldness,
            _totals=self.totals[k],
            _weights=self.weights[k],
        )

    def log_densities(self, actions: Array) -> Array:
        """The log densities that the weights stand for, as at the nearest points."""
        nearest = KDTree(self.nodes.points).query(actions)[1]
        found = np.empty((len(self.scales), len(actions)))
        for k, totals in enumerate(self.totals):
            eta = rate(self._numerator, self.scales[k])
            log_mass = weigh(self.nodes.log_base, totals, eta, np.empty(len(totals)))[0]
            found[k] = -finite_rate(eta) * totals[nearest] - log_mass
        return found + self.setting.log_prior(actions)

    def record(self) -> Record:
        """What is saved."""
        return {
            "points": self.nodes.points,
            "log_volumes": self.nodes.log_base,
            "totals": self.totals,
            "weights": self.weights,
            "scales": self.scales,
            "n_rounds": self.n_rounds,
        }

    def restored(self, record: Record) -> Self:
        """The memories in `record`."""
        points = np.asfortranarray(record["points"])
        log_base = record["log_volumes"]
        return self.replace(
            nodes=SharedNodes(None, points, np.array(log_base)),
            totals=record["totals"],
            weights=np.array(record["weights"]),
            scales=record["scales"],
            n_rounds=record["n_rounds"],
        )


@vector_kernel
def _play_all(
    values: Array,
    log_base: Array,
    totals: Array,
    weights: Array,
    numerator: float,
    scales: Array,
    discounts: Array,
    losses: Array,
    past_weights: Array,
) -> None:
    """`hedge.play` for each memory, in place."""
    n = len(values)
    no_ceiling = np.empty(0)
    no_weights = np.empty((0, 0))
    numerators = np.full(n + 1, numerator)
    columns = np.empty((5, n))
    log = RoundLog(columns[0], columns[1], columns[2], columns[3], columns[4])
    for k in range(len(scales)):
        n_played, _, _, scales[k], _ = play(
            values,
            log_base,
            no_ceiling,
            0.0,
            totals[k],
            weights[k],
            0.0,
            numerators,
            GAP,
            scales[k],
            discounts[k],
            log,
            past_weights[k] if len(past_weights) else no_weights,
        )
        for t in range(n):
            losses[t, k] = log.losses[t] if t < n_played else np.inf
