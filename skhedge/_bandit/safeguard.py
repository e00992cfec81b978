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
from skhedge._numerics.jit import inline, kernel
from skhedge._rates.kernels import NORM, rate

# Any positive values keep the theorem. These give the cells half the weight only once
# they lead by about 3.5 times the noise of the estimates.
_PRIOR, _NUMERATOR = 1e-4, 2.5
_EXPLORATION = 0.05  # over √t, the share of the rounds that is played uniformly


@inline
def coarse_level(n_rounds: int) -> int:
    """The experts' cells hold at most 2**-level of the set: about 4 t^(1/8) of them."""
    return 2 + int(np.log2(max(n_rounds, 1))) // 8


class Experts(NamedTuple):
    """What the experts play in one block of rounds."""

    fast: Array  # the fast learner's density
    owners: Array  # for each cell, the coarse one that it lies in
    volumes: Array  # of the coarse cells, as shares of the set


class Safeguard(NamedTuple):
    """The experts' estimated cumulative losses, and the scale of the rate."""

    totals: Array
    scale: float = 0.0


@inline
def safe_rate(safeguard: Safeguard) -> float:
    """The learning rate."""
    return rate(_NUMERATOR, safeguard.scale)


@kernel
def experts_of(
    fast: Array, starts: Array, volumes: Array, levels: Array, n_rounds: int
) -> Experts:
    """The experts on cells with these first keys and volumes.

    `fast` has the fast learner's chances. Piece i holds 2**-levels[i] of the set.
    """
    densities = np.empty(len(starts))
    owners = np.empty(len(starts), np.int64)
    coarse = np.zeros(len(starts))
    level = coarse_level(n_rounds)
    n_coarse = 0
    for c, start in enumerate(starts):
        depth = math.ceil(max(level - levels[int(start)], 0.0))
        place = start * (1 << depth)
        n_coarse += place == np.floor(place)  # if so, a coarse cell starts here
        densities[c], owners[c] = fast[c] / volumes[c], n_coarse - 1
        coarse[n_coarse - 1] += volumes[c]
    return Experts(densities, owners, coarse[:n_coarse])


@kernel
def _weights(safeguard: Safeguard, experts: Experts) -> tuple[Array, Array]:
    """The log prior and the weights: of the fast learner, then of the coarse cells."""
    log_prior = np.empty(len(safeguard.totals))
    weights = np.empty(len(safeguard.totals))
    log_prior[0] = np.log(1 - _PRIOR)
    for i, volume in enumerate(experts.volumes):
        log_prior[1 + i] = np.log(_PRIOR * volume)
    weigh(log_prior, safeguard.totals, safe_rate(safeguard), weights)
    return log_prior, weights


@kernel
def safe_density(safeguard: Safeguard, experts: Experts, n_rounds: int) -> Array:
    """The experts' mix. Uniform play and the fast learner each keep a least share.

    That bounds the variance of every expert's estimate.
    """
    weights = _weights(safeguard, experts)[1]
    density = np.empty(len(experts.fast))
    least = _EXPLORATION / math.sqrt(max(n_rounds, 1))
    for c, owner in enumerate(experts.owners):
        mix = weights[0] * experts.fast[c] + weights[1 + owner] / experts.volumes[owner]
        density[c] = (1 - 2 * least) * mix + least * (1 + experts.fast[c])
    return density


@kernel
def safeguard_after(
    safeguard: Safeguard, experts: Experts, where: Array, weighted: Array, fade: float
) -> Safeguard:
    """After a block, with losses over their propensities, in the cells `where`."""
    losses = np.zeros(len(safeguard.totals))
    totals = safeguard.totals.copy()
    for i, c in enumerate(where):
        losses[0] += weighted[i] * experts.fast[c]
        losses[1 + experts.owners[c]] += (
            weighted[i] / experts.volumes[experts.owners[c]]
        )
    log_prior, weights = _weights(safeguard, experts)
    eta = safe_rate(safeguard)
    scale = safeguard.scale
    step = hedge_step(
        losses, log_prior, totals, weights, eta, _NUMERATOR, NORM, scale, fade
    )
    return Safeguard(totals, step.scale)
