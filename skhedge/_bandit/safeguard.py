"""The safe learner: Exp4 (Auer, Cesa-Bianchi, Freund and Schapire, 2002).

Its experts are the fast learner, and uniform play on each of a few coarse cells. Their
losses are estimated without bias, by importance weights, and nothing is clipped. The
rate is free of scale (Orabona and Pál, 2018), so the losses need no bound.
doc/bandit.rst has the theorem, which holds whatever the fast learner does.

Densities here are over the uniform one, with an entry for each of the model's cells.
"""

import math
from typing import NamedTuple

import numpy as np

from skhedge._integrators.hedge import hedge_step, weigh
from skhedge._numerics.arrays import Array
from skhedge._rates.kernels import NORM, rate

# Any positive values keep the theorem. These give the cells half the weight only once
# they lead by about 3.5 times the noise of the estimates.
_PRIOR, _NUMERATOR = 1e-4, 2.5
_EXPLORATION = 0.05  # over √t, the share of the rounds that is played uniformly


def coarse_level(n_rounds: int) -> int:
    """The experts' cells hold at most 2**-level of the set: about 4 t^(1/8) of them."""
    return 2 + int(math.log2(max(n_rounds, 1))) // 8


class Experts(NamedTuple):
    """What the experts play in one block of rounds."""

    fast: Array  # the fast learner's density
    owners: Array  # for each cell, the coarse one that it lies in
    volumes: Array  # of the coarse cells, as shares of the set

    @property
    def log_prior(self) -> Array:
        """That of the fast learner, and then those of the coarse cells."""
        return np.log(np.append(1 - _PRIOR, _PRIOR * self.volumes))


class Safeguard(NamedTuple):
    """The experts' estimated cumulative losses, and the scale of the rate."""

    totals: Array
    scale: float = 0.0

    @property
    def eta(self) -> float:
        """The learning rate."""
        return rate(_NUMERATOR, self.scale)

    def _weights(self, log_prior: Array) -> Array:
        weights = np.empty(len(self.totals))
        weigh(log_prior, self.totals, self.eta, weights)
        return weights

    def density(self, experts: Experts, n_rounds: int) -> Array:
        """The experts' mix. Uniform play and the fast learner each keep a least share.

        That bounds the variance of every expert's estimate.
        """
        weights = self._weights(experts.log_prior)
        mix = (
            weights[0] * experts.fast + (weights[1:] / experts.volumes)[experts.owners]
        )
        least = _EXPLORATION / math.sqrt(max(n_rounds, 1))
        return (1 - 2 * least) * mix + least * (1 + experts.fast)

    def after(
        self, experts: Experts, where: Array, weighted: Array, fade: float
    ) -> "Safeguard":
        """After a block, with losses over their propensities, in the cells `where`."""
        coarse = np.bincount(experts.owners[where], weighted, len(experts.volumes))
        losses = np.append(weighted @ experts.fast[where], coarse / experts.volumes)
        log_prior, totals = experts.log_prior, self.totals.copy()
        weights = self._weights(log_prior)
        step = hedge_step(
            losses,
            log_prior,
            totals,
            weights,
            self.eta,
            _NUMERATOR,
            NORM,
            self.scale,
            fade,
        )
        return Safeguard(totals, step.scale)
