"""Importance sampling from a mixture, for spaces of four or more dimensions.

Uniform nodes stay for good. Each basin that holds mass has a proposal of its
own, which is refitted as the density moves. Every other known well is watched
by one node at its bottom, and gets a proposal as it comes near to having mass.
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
    follow,
    laplace,
    match,
    restart,
    separate,
)
from skhedge._integrators.hedge import weigh
from skhedge._integrators.modes import Mode, Model, armed, hopped, inspected, refreshed
from skhedge._integrators.multistart import MultistartSearch
from skhedge._integrators.proposals import Proposal, Uniform
from skhedge._numerics.arrays import Array
from skhedge._regret.local import Search, Spot, distinct, together
from skhedge._summaries.cumulative import CumulativeLoss

Method = Callable[[Energy, Basin], Search[Proposal | None]]

_N_NODES = 1024
_LIFE = 1.6
_MOST_BOOST = 16
_TOKEN = -30.0  # the log of the weight of a well's node, relative to the well
_KEPT = 0.78  # the share of their effective number that nodes must keep


class Mixture(DrawnNodes):
    """Nodes are the components' draws, followed by the bottoms of the wells."""

    _wells: list[Mode]

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.scouts = MultistartSearch()
        self.disjoint_pieces = setting.space.parameter_space.disjoint_pieces
        # With hundreds of dimensions, fitting costs more than drawing.
        more = 2 ** int(np.clip(np.log2(setting.space.intrinsic_dims / 100 + 1), 0, 2))
        self._n_nodes = int(_N_NODES * setting.accuracy * more)
        self._method: Method = follow
        self._boost = 1  # how many times the usual number of nodes a basin gets
        self._standard = np.inf  # the effective size when all methods were last tried

    @classmethod
    def start(
        cls,
        setting: Setting,
        total: CumulativeLoss,
        eta: float,
        hints: Array | None = None,
    ) -> Self:
        """The first nodes; `hints` are places where there may be wells."""
        new, rng = cls(setting), np.random.default_rng([setting.seed])
        shares = (
            softmax([p.log_volume for p in new.disjoint_pieces])
            if len(new.disjoint_pieces) > 1
            else [1]
        )
        drawn = [
            draw_nodes(
                piece, Uniform(piece.body), max(16, int(share * new._n_nodes)), rng
            )
            for piece, share in zip(new.disjoint_pieces, shares)
        ]
        new._components, new._wells = [], []
        new.points = np.empty((0, drawn[0][1].shape[1]))
        new.totals = np.empty(0)
        new._owners = np.empty(0, int)
        new = new._joined(drawn, total)
        new = new._ready_to_draw(total, 0.0, 0).replace(_first_ess=len(new.points))
        if hints is not None:
            energy = Energy(setting, total, eta)
            spots = [
                Spot(p, s, v)
                for s, v in zip(hints, energy(hints))
                for p in new.disjoint_pieces
                if p.contains(s[None])[0] and v < np.inf
            ]
            new = new._watching(
                [Mode.around(spot) for spot in distinct(spots, setting.space, 0.05)],
                energy,
                0.0,
            )
        return new.renewed(total, eta)

    @property
    def efficiency(self) -> float:
        """The share of the nodes that counted when they were drawn."""
        return self._first_ess / len(self._owners)

    @property
    def is_unimodal(self) -> bool:
        """Whether each piece has at most one fitted proposal."""
        pieces = [c.piece for c in self._components[len(self.disjoint_pieces) :]]
        return len(set(pieces)) == len(pieces)

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Look at the wells, and draw new nodes if too few count or a well wakes."""
        energy = Energy(self.setting, total, eta)
        t = total.n_rounds
        n = len(self._owners)
        nodes, values = self._only(slice(None)), energy.given(self.points, self.totals)
        log_mass, size = weigh(nodes.log_base, nodes.totals, eta, np.empty(n))
        wells = [
            w.at(value) for w, value in zip(self._wells, values[n:]) if value < np.inf
        ]

        grown, slack = self._youth(total)
        kept = slack if nodes.born and t < nodes.born + grown else _KEPT
        moved, scouting = size < kept * self._first_ess, t >= self.scouts.due
        if scouting:
            nodes.scouts = self.scouts.sent(self.setting, total, self.disjoint_pieces)
        if (found := nodes.scouts.found) and (scouting or moved):
            leaders = [basin.best for basin in nodes._basins(energy)]
            if scouting:
                wells = refreshed(energy, wells, found, leaders)
            if leaders and not total.convex:
                wells = hopped(energy, wells, leaders, found, log_mass)
        wells, woken = inspected(energy, wells, log_mass, nodes.log_proposal, moved)
        if self.setting.space.intrinsic_dims and (woken or moved):
            basins = nodes._basins(energy)
            wells += [Mode.around(b.best) for b in basins[1:]]  # they may be dropped
            nodes, kept = nodes._rebuilt(energy, basins, woken[:MOST_BASINS]), slack
            nodes = nodes._ready_to_draw(total, eta, int(_LIFE * grown))
            log_mass = nodes.weighed(eta)[1]
        elif not size:
            nodes.weighed(eta)  # raises, since every action is ruled out
        nodes.least_size, nodes.due = (
            max(kept * nodes._first_ess, 0.5),
            nodes.scouts.due,
        )
        if kept < _KEPT:
            nodes.due = min(nodes.due, nodes.born + grown)
        wells = armed(wells, log_mass, nodes.log_proposal)
        return nodes._watching(wells, energy, log_mass)

    def _youth(self, total: CumulativeLoss) -> tuple[int, float]:
        """For how many rounds new nodes need keep only a smaller share, and that share.

        Renewing costs a pass over the history, which must be spread over some rounds.
        """
        fitting = 1 + self.setting.space.intrinsic_dims**2 // 200
        if total.analytic and total.discount == 1:
            return fitting + int(total.memory / 40), 0.6
        return fitting + int(total.memory / 3), 0.35

    def _watching(self, wells: list[Mode], energy: Energy, log_mass: float) -> Self:
        """Add a node for each well, which passes its ceiling when the alarm is due."""
        if not wells:
            return self.replace(_wells=[], ceiling=np.full(len(self.points), np.inf))
        points = np.array([well.spot.point for well in wells])
        log_measure = self.setting.log_measure(points)
        totals = (log_measure + [well.spot.value for well in wells]) / energy.eta
        tokens = _TOKEN - np.maximum([well.log_share(log_mass) for well in wells], 0)
        alarms = np.exp(np.minimum(tokens + [well.alarm for well in wells], 0))
        return self.replace(
            _wells=wells,
            points=np.vstack([self.points, points]),
            totals=np.append(self.totals, totals),
            log_base=np.append(
                self.log_base, log_measure + tokens + [w.log_volume for w in wells]
            ),
            ceiling=np.append(np.full(len(self.points), np.inf), alarms),
        )

    def _affordable(self, total: CumulativeLoss) -> int:
        """Nodes for a basin: a black box is dear, and a short history is cheap."""
        if not total.analytic:
            return self._n_nodes // 2
        spare = 30_000 / (total.memory * self.setting.space.intrinsic_dims + 1)
        cheap = (
            not total.closed_form
            and total.discount == 1
            and self.setting.space.intrinsic_dims <= 64
        )
        return self._n_nodes * 2 ** int(np.clip(np.log2(spare) + 1, 0, 2) * cheap)

    def _rebuilt(self, energy: Energy, basins: list[Basin], woken: list[Model]) -> Self:
        """Try the method that worked last, then others, until enough nodes count."""
        total, best, best_size, stalls = energy.total, self, 0.0, 0
        rng = np.random.default_rng([self.setting.seed, total.n_rounds])
        simple = total.convex and self.setting.space.is_convex
        base = self._uniform(self._n_nodes / (32 if simple else 2))
        extra = [
            (spot, laplace(spot, *model) if basins else allowed_around(energy, spot))
            for spot, *model in woken
        ]
        usual = self._affordable(total)
        enough = min(0.3 * usual, 0.6 * self._standard)
        methods = [*dict.fromkeys([self._method, follow, restart, separate, match])]
        for i, method in enumerate([*methods, follow, *[match] * 12]):
            chosen = basins
            if method is separate:  # it stands for all the basins of a piece
                chosen = [*{basin.best.piece: basin for basin in basins[::-1]}.values()]
            proposals = together(energy, [method(energy, basin) for basin in chosen])
            fits = [(basin.best, p) for basin, p in zip(chosen, proposals) if p]
            if len(fits) < len(chosen) or not (fits or extra):
                continue
            new = base._drawn(fits + extra, usual * self._boost, total, rng)
            if not np.isfinite(new.log_base - new.totals).any():
                continue  # all that it drew is ruled out
            size = new.weighed(energy.eta)[2]
            stalls = 0 if size > 1.3 * best_size else stalls + 1
            if size > best_size:
                best, best_size, new._method = new, size, method
            if best_size >= enough:
                break
            if i >= len(methods) and stalls > (2 if best_size > 20 else 6):
                break
            if best is new or method is match:
                basins = new._basins(energy)
        best = best.replace(born=total.n_rounds)
        if best_size < enough:
            best._standard = best_size
        few = (
            len(best._components) <= len(self.disjoint_pieces) + 3
        )  # cost grows as its square
        if 0 < best_size < 0.25 * usual and self._boost < _MOST_BOOST and few:
            # No shape fits, so make up for it in numbers.
            best._boost, best._standard = 4 * self._boost, 4 * best_size
            return best._rebuilt(energy, best._basins(energy), [])
        if self._boost > 1 and (best_size > 2 * usual or not few):
            best._boost, best._standard = self._boost // 4, np.inf
        return best

    def leaders(self) -> Array:
        """The nodes with the least L, and the bottoms of the known wells."""
        return np.vstack([super().leaders(), self.points[len(self._owners) :]])
