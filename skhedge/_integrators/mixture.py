"""Importance sampling from a mixture, for spaces of four or more dimensions.

Uniform nodes stay for good. Each basin that holds mass has a proposal of its
own, which is refitted as the density moves. Every other known mode is watched
by one node, and gets a proposal as it comes near to having mass.

ESS is the effective sample size of the weighted nodes.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.special import softmax

from skhedge._integrators.base import Setting
from skhedge._integrators.components import MOST_BASINS, DrawnNodes, draw_nodes
from skhedge._integrators.fitting import (
    Basin,
    Energy,
    allowed_around,
    fit_at_mode,
    fit_gaussian,
    fit_product,
    fit_student,
    laplace,
)
from skhedge._integrators.hedge import weigh
from skhedge._integrators.modes import (
    Mode,
    Model,
    located,
    with_axis_minima,
    with_found,
    with_thresholds,
)
from skhedge._integrators.multistart import MultistartSearch
from skhedge._integrators.proposals import Proposal, Uniform, successor
from skhedge._numerics.arrays import Array
from skhedge._regret.local import Search, Spot, distinct, together
from skhedge._summaries.cumulative import CumulativeLoss

Method = Callable[[Energy, Basin], Search[Proposal | None]]

_METHODS: list[Method] = [fit_gaussian, fit_at_mode, fit_product, fit_student]
_MOST_REFITS = 32  # a very sharp density is reached in many small steps
# If no method is enough, each of these starts from the nodes of the one before.
_REFITS: list[Method] = [fit_gaussian, *[fit_student] * _MOST_REFITS]

_N_NODES = 1024
_LEAST_UNIFORM = 16  # nodes in each piece
_UNIFORM_SHARE = 1 / 2  # of `_N_NODES`, that stay uniform to show new modes
_CONVEX_UNIFORM_SHARE = 1 / 32  # there they only bound the weights
_CHEAP_PASS = 30_000  # rounds times dimensions, below which more nodes cost little
_EARLY_ROUNDS = 16  # get more nodes, since their gaps set an adaptive rate for long
_MOST_CHEAP_DIMS = 64  # above this, drawing the nodes costs more than the pass
_MANY_DIMS = 100  # from here on, fitting costs more than drawing twice the nodes
_MOST_DOUBLINGS = 2  # of the nodes for either reason; every round evaluates them all
_SAME_HINT = 0.05  # the distance, over the space's width, within which hints are one
_WATCH_WEIGHT = -30.0  # the log of a watching node's weight over its mode's: no bias

# When nodes are renewed.
_KEPT = 0.78  # the share of their first ESS that nodes must keep
_YOUNG_ANALYTIC = 1 / 40, 0.6  # for this share of the history's length, this will do
_YOUNG_BLACK_BOX = 1 / 3, 0.35  # the same, where a pass over the history costs more
_FIT_COST = 200  # a fit costs as much as n_dims² / 200 rounds
_LIFE = 1.6  # over the first youth, which grows with the history meanwhile

# When a fit is good enough.
_ENOUGH = 0.3  # the ESS, over the usual number of nodes
_NEAR_BEST = 0.6  # or over the best ESS when all methods were last tried
_PROGRESS = 1.3  # a refit that raises the ESS by less has stalled
_MOST_STALLS = 2  # in a row
_LEAST_TELLING_ESS = 20  # a smaller one cannot show progress, so refits go on

# When no proposal fits, more nodes are drawn.
_POOR = 0.25  # the ESS, over the usual number of nodes
_AMPLE = 2  # and from here on, fewer are drawn again
_BOOST = 4
_MOST_BOOST = 16
_MOST_BOOSTED = 3  # fitted components; the cost grows as the square of their number


class Mixture(DrawnNodes):
    """Nodes are the components' draws, followed by the watched modes."""

    _modes: list[Mode]

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.multistart = MultistartSearch()
        self.disjoint_pieces = setting.space.parameter_space.disjoint_pieces
        doublings = np.log2(setting.space.intrinsic_dims / _MANY_DIMS + 1)
        self._n_nodes = int(
            _N_NODES * setting.accuracy * 2 ** int(min(doublings, _MOST_DOUBLINGS))
        )
        self._method = _METHODS[0]
        self._boost = 1  # how many times the usual number of nodes a basin gets
        self._best_ess = np.inf  # when all methods were last tried

    @classmethod
    def start(
        cls,
        setting: Setting,
        total: CumulativeLoss,
        eta: float,
        hints: Array | None = None,
    ) -> Self:
        """The first nodes; `hints` are places where there may be modes."""
        new = cls(setting)
        rng = np.random.default_rng([setting.seed])
        pieces = new.disjoint_pieces
        shares = softmax([p.log_volume for p in pieces]) if len(pieces) > 1 else [1]
        sizes = [max(_LEAST_UNIFORM, int(share * new._n_nodes)) for share in shares]
        drawn = [draw_nodes(p, Uniform(p.body), n, rng) for p, n in zip(pieces, sizes)]
        new._components, new._modes = [], []
        new.points = np.empty((0, drawn[0][1].shape[1]))
        new.totals = np.empty(0)
        new._owners = np.empty(0, int)
        new = new._joined(drawn, total)
        even = np.full(len(new.points), 1 / len(new.points))
        new = new._ready_to_draw(total, even, 0)
        if hints is not None:
            energy = Energy(setting, total, eta)
            spots = [
                Spot(piece, point, value)
                for point, value in zip(hints, energy(hints))
                for piece in pieces
                if piece.contains(point[None])[0] and value < np.inf
            ]
            spots = distinct(spots, setting.space, _SAME_HINT)
            new = new._watching([Mode.around(spot) for spot in spots], energy, 0.0)
        return new.renewed(total, eta)

    @property
    def efficiency(self) -> float:
        """The ESS when the nodes were drawn, over their number."""
        return self._first_ess / len(self._owners)

    @property
    def is_unimodal(self) -> bool:
        """Whether each piece has at most one fitted proposal."""
        pieces = [c.piece for c in self._components[len(self.disjoint_pieces) :]]
        return len(set(pieces)) == len(pieces)

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Look for modes, and draw new nodes if the ESS is low or a mode needs them."""
        energy = Energy(self.setting, total, eta)
        t = total.n_rounds
        n = len(self._owners)
        nodes = self._only(slice(None))
        values = energy.given(self.points, self.totals)
        log_mass, ess = weigh(nodes.log_base, nodes.totals, eta, np.empty(n))
        modes = [m.at(v) for m, v in zip(self._modes, values[n:]) if v < np.inf]

        youth, kept_young = self._youth(total)
        kept = kept_young if nodes.born and t < nodes.born + youth else _KEPT
        moved, searching = ess < kept * self._first_ess, t >= self.multistart.due
        if searching:
            nodes.multistart = self.multistart.searched(
                self.setting, total, self.disjoint_pieces, energy.is_one_basin()
            )
        if (found := nodes.multistart.found) and (searching or moved):
            leaders = [basin.best for basin in nodes._basins(energy)]
            if searching:
                modes = with_found(energy, modes, found, leaders)
            if leaders and not total.convex:
                modes = with_axis_minima(energy, modes, leaders, found, log_mass)
        modes, uncovered = located(energy, modes, log_mass, nodes.log_proposal)
        if self.setting.space.intrinsic_dims and (uncovered or moved):
            basins = nodes._basins(energy)
            nodes = nodes._rebuilt(energy, basins, uncovered[:MOST_BASINS])
            weights, log_mass, _ = nodes.weighed(eta)
            nodes = nodes._ready_to_draw(total, weights, int(_LIFE * youth))
            kept = kept_young
        elif not ess:
            nodes.weighed(eta)  # raises, since every action is ruled out
        # An ESS is 0 or at least 1.
        nodes.min_ess = max(kept * nodes._first_ess, 0.5)
        nodes.due = nodes.multistart.due
        if kept < _KEPT:
            nodes.due = min(nodes.due, nodes.born + youth)
        modes = with_thresholds(modes, log_mass, nodes.log_proposal)
        return nodes._watching(modes, energy, log_mass)

    def _youth(self, total: CumulativeLoss) -> tuple[int, float]:
        """For how many rounds new nodes need keep only a smaller share, and that share.

        Renewing costs a pass over the history, which must be spread over some rounds.
        """
        fitting = 1 + self.setting.space.intrinsic_dims**2 // _FIT_COST
        is_cheap = total.analytic and total.discount == 1
        length, kept = _YOUNG_ANALYTIC if is_cheap else _YOUNG_BLACK_BOX
        return fitting + int(length * total.memory), kept

    def _watching(self, modes: list[Mode], energy: Energy, log_mass: float) -> Self:
        """Add a node for each mode, whose ceiling stands for the mode's threshold."""
        unlimited = np.full(len(self.points), np.inf)
        if not modes:
            return self.replace(_modes=[], ceiling=unlimited)
        points = np.array([mode.spot.point for mode in modes])
        log_measure = self.setting.log_measure(points)
        totals = (log_measure + [mode.spot.value for mode in modes]) / energy.eta
        scales = _WATCH_WEIGHT - np.maximum([m.log_share(log_mass) for m in modes], 0)
        log_base = log_measure + scales + [mode.log_volume for mode in modes]
        ceiling = np.exp(np.minimum(scales + [mode.threshold for mode in modes], 0))
        return self.replace(
            _modes=modes,
            points=np.vstack([self.points, points]),
            totals=np.append(self.totals, totals),
            log_base=np.append(self.log_base, log_base),
            ceiling=np.append(unlimited, ceiling),
        )

    def _affordable(self, total: CumulativeLoss) -> int:
        """Nodes for a basin: fewer for a black box, more for a short history."""
        n_dims = self.setting.space.intrinsic_dims
        if not total.analytic:
            is_early = total.n_rounds < _EARLY_ROUNDS and self._boost == 1
            return self._n_nodes * 2 if is_early else self._n_nodes // 2
        if total.closed_form or total.discount < 1 or n_dims > _MOST_CHEAP_DIMS:
            return self._n_nodes
        spare = _CHEAP_PASS / (total.memory * n_dims + 1)
        return self._n_nodes * 2 ** int(np.clip(np.log2(spare) + 1, 0, _MOST_DOUBLINGS))

    def _rebuilt(
        self, energy: Energy, basins: list[Basin], uncovered: list[Model]
    ) -> Self:
        """Try the method that worked last, then others, until the ESS is enough."""
        total, best, best_ess, n_stalls = energy.total, self, 0.0, 0
        rng = np.random.default_rng([self.setting.seed, total.n_rounds])
        share = _CONVEX_UNIFORM_SHARE if energy.is_one_basin() else _UNIFORM_SHARE
        base = self._uniform(share * self._n_nodes)
        extra = [
            (spot, laplace(spot, *model) if basins else allowed_around(energy, spot))
            for spot, *model in uncovered
        ]
        usual = self._affordable(total)
        enough = min(_ENOUGH * usual, _NEAR_BEST * self._best_ess)
        methods = [self._method, *(m for m in _METHODS if m is not self._method)]
        for i, method in enumerate(methods + _REFITS):
            chosen = basins
            if method is fit_product:  # it stands for all the basins of a piece
                chosen = [*{basin.best.piece: basin for basin in basins[::-1]}.values()]
            proposals = together(energy, [method(energy, basin) for basin in chosen])
            fits = [
                (basin.best, successor(proposal, basin.proposal))
                for basin, proposal in zip(chosen, proposals)
                if proposal
            ]
            if len(fits) < len(chosen) or not (fits or extra):
                continue
            new = base._drawn(fits + extra, usual * self._boost, total, rng)
            if not np.isfinite(new.log_base - new.totals).any():
                continue  # all that it drew is ruled out
            ess = new.weighed(energy.eta)[2]
            n_stalls = 0 if ess > _PROGRESS * best_ess else n_stalls + 1
            if ess > best_ess:
                best, best_ess, new._method = new, ess, method
            has_stalled = n_stalls > _MOST_STALLS and best_ess > _LEAST_TELLING_ESS
            if best_ess >= enough or (i >= len(methods) and has_stalled):
                break
            if best is new or method is fit_student:
                basins = new._basins(energy)
        best = best.replace(born=total.n_rounds)
        if best_ess < enough:
            best._best_ess = best_ess
        few = len(best._components) <= len(self.disjoint_pieces) + _MOST_BOOSTED
        if 0 < best_ess < _POOR * usual and self._boost < _MOST_BOOST and few:
            best._boost = _BOOST * self._boost
            best._best_ess = _BOOST * best_ess
            return best._rebuilt(energy, best._basins(energy), [])
        if self._boost > 1 and (best_ess > _AMPLE * usual or not few):
            best._boost, best._best_ess = self._boost // _BOOST, np.inf
        return best

    def leaders(self) -> Array:
        """The nodes with the least L, and the watched modes."""
        return np.vstack([super().leaders(), self.points[len(self._owners) :]])
