"""Importance sampling from a mixture, for spaces of four or more dimensions.

Uniform nodes stay for good. Each basin that holds mass has a proposal of its
own, which is refitted as the density moves. Every other known well is watched
by one node at its bottom, and gets a proposal as it comes near to having mass.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from skhedge._density.base import Setting
from skhedge._density.fitting import (
    Basin,
    Energy,
    follow,
    laplace,
    match,
    restart,
    separate,
)
from skhedge._density.nodes import Nodes
from skhedge._density.proposals import Proposal, Uniform
from skhedge._density.rejection import Candidates, reject
from skhedge._density.scouts import Scouts
from skhedge._density.sweep import weigh
from skhedge._density.wells import Well, armed, hopped, inspected, refreshed
from skhedge._hindsight.local import Search, Spot, distinct, together
from skhedge._numerics.arrays import Array
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.spaces._pieces import Piece

Method = Callable[[Energy, Basin], Search[Proposal | None]]

_N_NODES = 1024
_MOST_BASINS = 8
_TOKEN = -30.0  # the log of the weight of a well's node, relative to the well
_KEPT = 0.78  # the share of their effective number that nodes must keep


class Component(NamedTuple):
    """A proposal, and how many draws it made, counting those that missed the piece."""

    piece: Piece
    proposal: Proposal
    n_draws: float


class Mixture(Nodes):
    """Nodes are the components' draws, followed by the bottoms of the wells."""

    _components: list[Component]  # first a uniform one for each piece
    _owners: Array  # the component that drew each node
    _wells: list[Well]
    _candidates: Candidates | None = None

    def __init__(self, setting: Setting) -> None:
        self.setting, self.scouts, self._pieces = (
            setting,
            Scouts(),
            setting.space._domain._pieces,
        )
        self._n_nodes = int(_N_NODES * setting.accuracy)
        self._method: Method = follow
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
            softmax([p.log_volume for p in new._pieces])
            if len(new._pieces) > 1
            else [1]
        )
        drawn = [
            _draw(piece, Uniform(piece.body), max(16, int(share * new._n_nodes)), rng)
            for piece, share in zip(new._pieces, shares)
        ]
        new._components, new._wells = [], []
        new.points, new.totals, new._owners = (
            np.empty((0, drawn[0][1].shape[1])),
            np.empty(0),
            np.empty(0, int),
        )
        new = new._joined(drawn, total)
        new._size = len(new.points)
        if hints is not None:
            energy = Energy(setting, total, eta)
            spots = [
                Spot(p, s, v)
                for s, v in zip(hints, energy(hints))
                for p in new._pieces
                if p.contains(s[None])[0] and v < np.inf
            ]
            new = new._watching(
                [Well.around(spot) for spot in distinct(spots, setting.space, 0.05)],
                energy,
                0.0,
            )
        return new.renewed(total, eta)

    @property
    def is_one_gaussian(self) -> bool:
        """Whether each piece has at most one fitted proposal, and most of its nodes count."""
        pieces = [
            component.piece for component in self._components[len(self._pieces) :]
        ]
        return 0 < len(set(pieces)) == len(pieces) and self._size > 0.35 * self._n_nodes

    def log_proposal(
        self, piece: Piece, points: Array, own: tuple[Proposal, Array] | None = None
    ) -> Array:
        """The log of the expected number of nodes per volume; `own` is one known term."""
        terms = [
            np.log(c.n_draws)
            + (
                own[1]
                if own and c.proposal is own[0]
                else c.proposal.log_density(points)
            )
            for c in self._components
            if c.piece is piece
        ]
        # Where a proposal cannot reach, it reports +inf.
        return np.logaddexp.reduce(np.where(np.isposinf(terms), -np.inf, terms), axis=0)

    def _joined(
        self, drawn: list[tuple[Component, Array, Array]], total: CumulativeLoss
    ) -> Self:
        """These nodes, which have no wells, and those of more components."""
        new = self._with(
            _components=self._components + [c for c, _, _ in drawn],
            _candidates=None,
            born=total.n_rounds,
        )
        log_q = [
            new.log_proposal(c.piece, self.points[self._owners == i])
            for i, c in enumerate(self._components)
        ]
        log_q += [
            new.log_proposal(c.piece, points, (c.proposal, own))
            for c, points, own in drawn
        ]
        fresh = np.vstack([points for _, points, _ in drawn])
        new.points, new.totals = (
            np.vstack([self.points, fresh]),
            np.append(self.totals, total(fresh)),
        )
        new._owners = np.repeat(np.arange(len(log_q)), [len(q) for q in log_q])
        new.log_base = self.setting.log_measure(new.points) - np.concatenate(log_q)
        return new

    def _only(self, kept: Array | slice) -> Self:
        """Some of the components' nodes, and no wells."""
        return self._with(
            **{
                name: getattr(self, name)[: len(self._owners)][kept]
                for name in ("points", "totals", "log_base", "_owners")
            },
            _wells=[],
        )

    def _uniform(self, most: float) -> Self:
        """The uniform nodes, thinned to about `most`."""
        n_pieces = len(self._pieces)
        counts = np.bincount(self._owners, minlength=n_pieces)[:n_pieces]
        kept = np.minimum(
            counts, np.maximum(16, counts * min(most / counts.sum(), 1))
        ).astype(int)
        new = self._only(
            np.flatnonzero(
                np.concatenate([np.arange(n) < k for n, k in zip(counts, kept)])
            )
        )
        parts = zip(self._components, kept / np.maximum(counts, 1))
        new._components = [
            c._replace(n_draws=c.n_draws * (share or 1)) for c, share in parts
        ]
        return new

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Look at the wells, and draw new nodes if too few count or a well wakes."""
        energy, t, n = (
            Energy(self.setting, total, eta),
            total.n_rounds,
            len(self._owners),
        )
        nodes, values = self._only(slice(None)), energy.given(self.points, self.totals)
        log_mass, size = weigh(nodes.log_base, nodes.totals, eta, np.empty(n))
        wells = [
            w.at(value) for w, value in zip(self._wells, values[n:]) if value < np.inf
        ]

        grown, slack = self._youth(total)
        kept = slack if nodes.born and t < nodes.born + grown else _KEPT
        moved, scouting = size < kept * self._size, t >= self.scouts.due
        if scouting:
            nodes.scouts = self.scouts.sent(self.setting, total)
        if (found := nodes.scouts.found) and (scouting or moved):
            leaders = [basin.best for basin in nodes._basins(energy)]
            if scouting:
                wells = refreshed(energy, wells, found, leaders)
            if leaders and not total.convex:
                wells = hopped(energy, wells, leaders, found, log_mass)
        wells, woken = inspected(energy, wells, log_mass, nodes.log_proposal, moved)
        if self.setting.space.intrinsic_dims and (woken or moved):
            basins = nodes._basins(energy)
            wells += [Well.around(b.best) for b in basins[1:]]  # they may be dropped
            nodes, kept = nodes._rebuilt(energy, basins, woken[:_MOST_BASINS]), slack
            _, log_mass, nodes._size = nodes.weighed(eta)
        elif not size:
            nodes.weighed(eta)  # raises, since every action is ruled out
        nodes.least_size, nodes.due = max(kept * nodes._size, 0.5), nodes.scouts.due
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

    def _watching(self, wells: list[Well], energy: Energy, log_mass: float) -> Self:
        """Add a node for each well, which passes its ceiling when the alarm is due."""
        if not wells:
            return self._with(ceiling=np.full(len(self.points), np.inf))
        points = np.array([well.spot.point for well in wells])
        log_measure = self.setting.log_measure(points)
        totals = (log_measure + [well.spot.value for well in wells]) / energy.eta
        tokens = _TOKEN - np.maximum([well.log_share(log_mass) for well in wells], 0)
        alarms = np.exp(np.minimum(tokens + [well.alarm for well in wells], 0))
        return self._with(
            _wells=wells,
            points=np.vstack([self.points, points]),
            totals=np.append(self.totals, totals),
            log_base=np.append(
                self.log_base, log_measure + tokens + [w.log_volume for w in wells]
            ),
            ceiling=np.append(np.full(len(self.points), np.inf), alarms),
        )

    def _basins(self, energy: Energy) -> list[Basin]:
        """The components whose nodes hold mass, heaviest first."""
        log_weights = self.log_base - energy.eta * self.totals
        if not np.isfinite(log_weights).any():
            return []
        masses = np.bincount(self._owners, softmax(log_weights), len(self._components))
        masses[: len(self._pieces)] *= masses[: len(self._pieces)] > 0.3 / len(
            self._pieces
        )
        basins = []
        for i in np.argsort(-masses)[: min(_MOST_BASINS, np.sum(masses > 1e-4))]:
            (piece, proposal, _), own = (
                self._components[i],
                (self._owners == i) & (log_weights > -np.inf),
            )
            points, energies = (
                self.points[own],
                energy.given(self.points[own], self.totals[own]),
            )
            best = Spot(piece, points[energies.argmin()], energies.min())
            basins.append(Basin(best, proposal, points, energies, log_weights[own]))
        return basins

    def _affordable(self, total: CumulativeLoss) -> int:
        """How many nodes to give a basin. A black box is dear; a short history is cheap."""
        if not total.analytic:
            return self._n_nodes // 2
        spare = 30_000 / (total.memory * self.setting.space.intrinsic_dims + 1)
        cheap = (
            not total.closed_form
            and total.discount == 1
            and self.setting.space.intrinsic_dims <= 64
        )
        return self._n_nodes * 2 ** int(np.clip(np.log2(spare) + 1, 0, 2) * cheap)

    def _rebuilt(
        self,
        energy: Energy,
        basins: list[Basin],
        woken: list[tuple[Spot, Array, Array]],
    ) -> Self:
        """Try the method that worked last, then the others, until enough nodes count."""
        total, best, best_size = energy.total, self, 0.0
        rng = np.random.default_rng([self.setting.seed, total.n_rounds])
        n_nodes = self._affordable(total)
        base = self._uniform(
            self._n_nodes / (32 if total.convex and self.setting.space.is_convex else 2)
        )
        extra = [(spot, laplace(spot, *model)) for spot, *model in woken]
        enough = min(0.3 * n_nodes, 0.6 * self._standard)
        methods = [
            *dict.fromkeys([self._method, follow, restart, separate, match]),
            *[match] * 12,
        ]
        stalls = 0
        for i, method in enumerate(methods):
            # A product over the axes stands for all the basins of its piece.
            chosen = (
                [*{b.best.piece: b for b in basins[::-1]}.values()]
                if method is separate
                else basins
            )
            fits = together(energy, [method(energy, basin) for basin in chosen])
            if None in fits or not (fits or extra):
                continue
            new = base._drawn(
                [(b.best, fit) for b, fit in zip(chosen, fits) if fit] + extra,
                n_nodes,
                total,
                rng,
            )
            size = new.weighed(energy.eta)[2]
            stalls = 0 if size > 1.3 * best_size or size < 20 else stalls + 1
            if size > best_size:
                best, best_size, new._method = new, size, method
            if best_size >= enough:
                return best
            if i > 3 and stalls > 1:
                break
            if best is new or method is match:
                basins = new._basins(energy)
        return best._with(_standard=best_size, born=total.n_rounds)

    def _drawn(
        self,
        fits: list[tuple[Spot, Proposal]],
        n_nodes: int,
        total: CumulativeLoss,
        rng: np.random.Generator,
    ) -> Self:
        """Add nodes for each fit that no earlier one reaches; more where there is more mass."""
        points = np.array([spot.point for spot, _ in fits])
        kept: list[int] = []
        log_masses = []
        for i, (spot, proposal) in enumerate(fits):
            own = proposal.log_density(points[i : i + 1])[0] if len(fits) > 1 else 0.0
            others = (
                fits[k][1].log_density(points[i : i + 1])[0]
                for k in kept
                if fits[k][0].piece is spot.piece
            )
            if not any(own - 1.5 < other < np.inf for other in others):
                kept.append(i)
                log_masses.append(-spot.value - np.clip(own, -1e9, 1e9))
        powers = np.clip(
            np.round((log_masses - logsumexp(log_masses)) / np.log(4)), -3, 0
        )
        sizes = np.maximum(n_nodes * 2**powers, 64).astype(int)
        return self._joined(
            [_draw(fits[i][0].piece, fits[i][1], n, rng) for i, n in zip(kept, sizes)],
            total,
        )

    def leaders(self) -> Array:
        """The nodes with the least L, and the bottoms of the known wells."""
        return np.vstack([super().leaders(), self.points[len(self._owners) :]])

    def propose(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws from the mixture, and the `log_base` that each would have."""
        counts = np.array([c.n_draws for c in self._components])
        owners = rng.choice(len(counts), n, p=counts / counts.sum())
        points, log_base = np.empty((n, self.points.shape[1])), np.full(n, -np.inf)
        for i in np.flatnonzero(np.bincount(owners)):
            (piece, proposal, _), at = self._components[i], np.flatnonzero(owners == i)
            points[at], own = proposal.draw(len(at), rng, even=False)
            inside = piece.contains(points[at]) & (own < np.inf)
            found = points[at := at[inside]]
            log_base[at] = self.setting.log_measure(found) - self.log_proposal(
                piece, found, (proposal, own[inside])
            )
        return points, log_base

    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws by rejection from the mixture, with L evaluated on every candidate."""
        n_tried = sum(c.n_draws for c in self._components)
        points, candidates = reject(
            self, n_tried, total, eta, n_draws, call, self._candidates
        )
        return self._with(_candidates=candidates), points


def _draw(
    piece: Piece, proposal: Proposal, size: int, rng: np.random.Generator
) -> tuple[Component, Array, Array]:
    """About `size` nodes within the piece, with their log density."""
    n_draws = size
    while True:
        points, log_density = proposal.draw(n_draws, rng, even=True)
        inside = piece.contains(points) & (log_density < np.inf)
        if inside.sum() >= 0.6 * size or n_draws >= 2**16:
            return (
                Component(piece, proposal, n_draws),
                points[inside],
                log_density[inside],
            )
        n_draws = min(
            2**16,
            n_draws * 2 ** int(np.ceil(np.log2(0.65 * size / max(inside.sum(), 1)))),
        )
