"""The density of `BanditHedge`, and how a block of feedback changes it."""

import math
from typing import Self

import numpy as np
from scipy.special import softmax

from skhedge._bandit.coordinates import Coordinates
from skhedge._bandit.model import Cells, Spread, evidence_of_change, fit_tree
from skhedge._bandit.optimism import optimistic_shares
from skhedge._bandit.safeguard import Experts, Safeguard, coarse_level
from skhedge._bandit.summary import FAILED, Scale, Summary
from skhedge._numerics.arrays import Array, Value
from skhedge._rates import kernels
from skhedge._saving import Record

LOSS, PROPENSITY, PLACE = range(3)  # the columns of an observation; z starts at PLACE

# A block is a share of the rounds that are remembered, so fits cost little a round.
_BLOCK_SHARE, _LEAST_BLOCK, _MOST_BLOCK = 0.07, 4, 512
# Play is uniform for so many rounds, and about as many more in all. Without them, a
# rare gain in a region that otherwise looks bad is often never seen.
_OPENING = 42.0
_LEAST_LEVEL = 5.0  # 32 cells, so that a narrow well stands out from its cell's mean
_LEAST_PLAYS = 2.0  # a short memory has no more cells than can be played so often
_N_PARTS = 8  # of a cell, whose feedback is kept apart for when it is halved
# A cell's best point is hoped to lie so many deviations below its mean. Without that,
# play in several dimensions settles in the first good cell.
_UNRESOLVED = 0.15
_SLIVER = 0.1  # of its piece's fill; a cell that fills less gets fewer draws
# The z-score at which the fast learner starts afresh. Its square doubles each time, so
# that seasons in the level of the losses cannot keep it from learning.
_ALARM = 4.5
_LEAST_VOLUME = 1e-300
_FIRST_SPREAD = Spread(noise=1 / 12, contrast=0.0)  # that of uniform losses


class Policy(Value):
    """A density that is constant on each cell, with all that it was learnt from.

    Its `propensities` are the density over the uniform one.
    """

    n_rounds = n_restarts = 0
    n_recent = 0  # rounds since the last restart
    clock = 0.0  # the same, each with its discount
    baseline = 0.0  # the median loss of the last block
    repeats = 1.0  # how often each action of that block was played
    summary, scale, spread = Summary(), Scale(), _FIRST_SPREAD
    safeguard = Safeguard(np.empty(0))

    def __init__(
        self, coordinates: Coordinates, rate: kernels.Rate, discount: float
    ) -> None:
        self.coordinates, self.rate, self.discount = coordinates, rate, discount
        self._fit()
        self._mix()

    @property
    def block_size(self) -> int:
        """The number of rounds for which the density holds."""
        return min(max(int(_BLOCK_SHARE * self.clock), _LEAST_BLOCK), _MOST_BLOCK)

    @property
    def eta(self) -> float:
        """The rate that the parameters give, or else the safe learner's."""
        if self.rate.is_default:
            return self.safeguard.eta
        scale = 1.0 if self.rate.rule == kernels.FIXED else self.scale.width
        return kernels.rate(self.rate.numerators(self.n_rounds, 1)[0], scale)

    def cells_of(self, keys: Array) -> Array:
        """The cell of each key."""
        return np.searchsorted(self.cells.starts, keys, "right") - 1

    def after(self, observations: Array, may_restart: bool = True) -> Self:
        """The policy after a block of rounds."""
        n, losses = len(observations), observations[:, LOSS]
        keys = self.coordinates.keys(observations[:, PLACE:])
        where, fade = self.cells_of(keys), self.discount**n
        new = self.replace(n_rounds=self.n_rounds + n)
        new.repeats = n / (1 + np.count_nonzero(np.diff(keys)))

        failed = self.scale.low + FAILED * self.scale.unit
        finite = np.where(losses < np.inf, losses, failed)
        new.baseline = float(np.sort(finite)[n // 2])
        if self.n_rounds:  # before that there is no baseline
            weighted = (finite - self.baseline) / observations[:, PROPENSITY]
            new.safeguard = self.safeguard.after(self.experts, where, weighted, fade)

        change = evidence_of_change(self.cells, where, self.scale.of(losses))
        alarm = _ALARM * 2 ** (self.n_restarts / 2)
        if may_restart and self.scale.width and change > alarm:
            new.n_restarts, new.n_recent, new.clock = self.n_restarts + 1, 0, 0.0
            new.summary = Summary()
        else:
            new._remember(keys, losses)
        new._fit()
        new._mix()
        return new

    def with_fit_to(self, keys: Array, losses: Array) -> Self:
        """A copy whose model has learnt more rounds, for its forecasts alone."""
        new = self.replace(n_rounds=self.n_rounds + len(keys))
        new._remember(keys, losses)
        new._fit()
        return new

    def _remember(self, keys: Array, losses: Array) -> None:
        """Add rounds to the summary, in place."""
        n, discount = len(keys), self.discount
        self.n_recent += n
        self.clock = discount**n * self.clock + (discount ** np.arange(n)).sum()
        self.summary = self.summary.plus(keys, losses, discount)

    def _fit(self) -> None:
        """Fit the model to the summary, in place."""
        scale, keys, sums = self.summary.running_sums()
        spread = _FIRST_SPREAD
        if scale.width and self.scale.width:
            ratio = self.scale.width / scale.width
            noise, contrast = self.spread
            # What widens the range is noise too, until it has been measured.
            least_noise = max(1 - ratio, 0.0) ** 2 / self.clock
            spread = Spread(max(noise * ratio**2, least_noise), contrast * ratio)
        affordable = math.log2(max(self.clock / _LEAST_PLAYS, 1))
        level = max(min(affordable, _LEAST_LEVEL), coarse_level(self.n_rounds))
        pieces = (
            self.coordinates.levels,
            self.coordinates.dims,
            self.coordinates.n_points,
        )
        table, *measured = fit_tree(keys, sums, *pieces, float(level), *spread)
        self.cells, self.scale, self.spread = Cells(*table), scale, Spread(*measured)
        self.summary = self.summary.merged(table[0], table[1], _N_PARTS)

    def _mix(self) -> None:
        """Set the density from the cells, in place."""
        starts, widths = self.cells[:2]
        corners, hulls, fills = self.coordinates.boxes(starts, widths)
        self.volumes = np.maximum(hulls * fills, _LEAST_VOLUME)
        self.corners, self.hulls = self.coordinates.tightened(corners, hulls)
        fast = self._fast_shares(fills) / self.volumes
        owners = self.coordinates.owners(starts, coarse_level(self.n_rounds))
        coarse_volumes = np.bincount(owners, self.volumes)
        self.experts = Experts(fast, owners, coarse_volumes)
        if len(self.safeguard.totals) != 1 + len(coarse_volumes):
            self.safeguard = Safeguard(np.zeros(1 + len(coarse_volumes)))
        density = self.safeguard.density(self.experts, self.n_rounds)
        self.propensities = density / (density @ self.volumes)
        self.cumulative_hulls = np.cumsum(self.propensities * self.hulls)

    def _fast_shares(self, fills: Array) -> Array:
        """The fast learner's chance of each cell."""
        uniform, cells = self.volumes / self.volumes.sum(), self.cells
        if not (self.scale.width or cells.means.any()):
            return uniform
        if not self.rate.is_default:  # equation (1), on the estimated cumulative loss
            sharpness = min(self.eta * self.scale.unit * self.clock, 1e100)
            excess = cells.estimates - cells.estimates[fills > 0].min()
            return softmax(
                np.log(uniform) - sharpness * np.where(fills, excess, np.inf)
            )
        inside = fills > 0
        own, shares = np.empty(inside.sum()), np.zeros(len(uniform))
        hopes = cells.estimates - _UNRESOLVED * np.sqrt(cells.unresolved)
        # A play tells of one point of a cell, however often it is repeated.
        variances = cells.variances + self.repeats * cells.unresolved
        known = hopes[inside], cells.errors[inside], variances[inside]
        optimistic_shares(*known, self.clock, own)
        usual_fills = self.coordinates.fills[cells.starts.astype(int)]
        shares[inside] = own * np.minimum(fills / (_SLIVER * usual_fills), 1)[inside]
        memory = 1 / (1 - self.discount) if self.discount < 1 else math.inf
        opening = min(min(_OPENING, memory) / self.n_recent, 1) ** 2
        return (1 - opening) / shares.sum() * shares + opening * uniform

    def record(self) -> Record:
        """What is saved."""
        return {
            "n_rounds": self.n_rounds,
            "n_restarts": self.n_restarts,
            "n_recent": self.n_recent,
            "clock": self.clock,
            "baseline": self.baseline,
            "repeats": self.repeats,
            "summary": self.summary._asdict(),
            "scale": self.scale._asdict(),
            "spread": self.spread._asdict(),
            "cells": self.cells._asdict(),
            "safeguard": self.safeguard._asdict(),
        }

    def restored(self, record: Record) -> Self:
        """The policy in `record`."""
        new = self.replace(**record)
        new.summary = Summary(**record["summary"])
        new.scale, new.spread = Scale(**record["scale"]), Spread(**record["spread"])
        new.cells = Cells(**{k: np.array(v) for k, v in record["cells"].items()})
        safeguard = record["safeguard"]
        new.safeguard = Safeguard(np.array(safeguard["totals"]), safeguard["scale"])
        new._mix()
        return new
