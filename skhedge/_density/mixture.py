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
from skhedge._density.fitting import Basin, Energy, follow, laplace, match, restart, separate, settle, widths
from skhedge._density.nodes import Nodes
from skhedge._density.proposals import Proposal, Uniform
from skhedge._density.rejection import Candidates, reject
from skhedge._density.scouts import Scouts
from skhedge._hindsight.local import Search, Spot, distinct, scan, together
from skhedge._numerics.arrays import Array
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.spaces._pieces import Piece

Method = Callable[[Energy, Basin], Search[Proposal | None]]

_N_NODES = 1024
_MOST_BASINS = 8
_MOST_WELLS = 12
_AWAKE = -10.0  # the log of the share of the mass at which a well gets nodes
_TOKEN = -30.0  # the log of the weight of a well's node, relative to the well
_EXPLAINED = np.log(0.02)  # a node that would weigh more is in no proposal's reach


class Component(NamedTuple):
    """A proposal, and how many draws it made, counting those that missed the piece."""

    piece: Piece
    proposal: Proposal
    n_draws: float


class Well(NamedTuple):
    """A local minimum that is being watched."""

    spot: Spot
    log_volume: float  # about its mass over its peak density
    alarm: float  # the log of the share of the mass at which to look at it again


class Mixture(Nodes):
    """Nodes are the components' draws, followed by the bottoms of the wells."""

    _components: list[Component]  # first a uniform one for each piece
    _owners: Array  # the component that drew each node
    _wells: list[Well]
    _candidates: Candidates | None = None

    def __init__(self, setting: Setting) -> None:
        self.setting, self.scouts, self._pieces = setting, Scouts(), setting.space._domain._pieces
        self._n_nodes = int(_N_NODES * setting.accuracy)
        self._method: Method = follow
        self._standard = np.inf  # the effective size when all methods were last tried

    @classmethod
    def start(cls, setting: Setting, total: CumulativeLoss, eta: float) -> Self:
        """The first nodes."""
        new, rng = cls(setting), np.random.default_rng([setting.seed])
        shares = softmax([p.log_volume for p in new._pieces]) if len(new._pieces) > 1 else [1]
        drawn = [
            _draw(piece, Uniform(piece.body), max(16, int(share * new._n_nodes)), rng)
            for piece, share in zip(new._pieces, shares)
        ]
        new._components, new._wells = [], []
        new.points, new.totals, new._owners = np.empty((0, drawn[0][1].shape[1])), np.empty(0), np.empty(0, int)
        new = new._joined(drawn, total)
        new._size = len(new.points)
        return new.renewed(total, eta)

    def log_proposal(self, piece: Piece, points: Array, own: tuple[Proposal, Array] | None = None) -> Array:
        """The log of the expected number of nodes per volume; `own` is one known term."""
        terms = [
            np.log(c.n_draws) + (own[1] if own and c.proposal is own[0] else c.proposal.log_density(points))
            for c in self._components
            if c.piece is piece
        ]
        # Where a proposal cannot reach, it reports +inf.
        return np.logaddexp.reduce(np.where(np.isposinf(terms), -np.inf, terms), axis=0)

    def _joined(self, drawn: list[tuple[Component, Array, Array]], total: CumulativeLoss) -> Self:
        """These nodes, which have no wells, and those of more components."""
        new = self._with(_components=self._components + [c for c, _, _ in drawn], _candidates=None, born=total.n_rounds)
        log_q = [new.log_proposal(c.piece, self.points[self._owners == i]) for i, c in enumerate(self._components)]
        log_q += [new.log_proposal(c.piece, points, (c.proposal, own)) for c, points, own in drawn]
        fresh = np.vstack([points for _, points, _ in drawn])
        new.points, new.totals = np.vstack([self.points, fresh]), np.append(self.totals, total(fresh))
        new._owners = np.repeat(np.arange(len(log_q)), [len(q) for q in log_q])
        new.log_base = self.setting.log_measure(new.points) - np.concatenate(log_q)
        return new

    def _only(self, kept: Array) -> Self:
        """Some of the components' nodes, and no wells."""
        return self._with(
            **{name: getattr(self, name)[: len(kept)][kept] for name in ("points", "totals", "log_base", "_owners")},
            _wells=[],
        )

    def _uniform(self, most: float) -> Self:
        """The uniform nodes, thinned to about `most`."""
        n_pieces = len(self._pieces)
        counts = np.bincount(self._owners, minlength=n_pieces)[:n_pieces]
        kept = np.minimum(counts, np.maximum(16, counts * min(most / counts.sum(), 1))).astype(int)
        new = self._only(np.concatenate([np.arange(n) < k for n, k in zip(counts, kept)]))
        parts = zip(self._components, kept / np.maximum(counts, 1))
        new._components = [c._replace(n_draws=c.n_draws * (share or 1)) for c, share in parts]
        return new

    def renewed(self, total: CumulativeLoss, eta: float) -> Self:
        """Look at the wells, and draw new nodes if too few count or a well wakes."""
        energy, t = Energy(self.setting, total, eta), total.n_rounds
        nodes = self._only(np.ones(len(self._owners), bool))
        alive = bool(np.isfinite(nodes.totals - nodes.log_base).any())
        _, log_mass, size = nodes.weighed(eta) if alive else (None, -np.inf, 0.0)
        nodes.scouts, wells, models = self._inspected(energy, log_mass)
        woken = [model for well, model in models if nodes._log_share(well, log_mass, True) > _EXPLAINED and nodes._log_share(well, log_mass) > _AWAKE]
        # Renewing costs a pass over the history, so young nodes are given more slack.
        n = self.setting.space.intrinsic_dims
        patience = int(total.memory / (40 if total.analytic and total.discount == 1 else 4) + n * n / 100) + 1
        young = t < nodes.born + patience and nodes.born > 0
        if n and (woken or size < (0.35 if young else 0.85) * self._size):
            nodes, young = nodes._rebuilt(energy, woken[:_MOST_BASINS]), True
            nodes._size = nodes.weighed(eta)[2]
        nodes.least_size = max((0.35 if young else 0.85) * nodes._size, 0.5)
        nodes.due = min(nodes.scouts.due, nodes.born + patience if young else nodes.scouts.due)
        return nodes._watching(wells, energy)

    def _log_share(self, well: Well, log_mass: float, as_node: bool = False) -> float:
        """The log of the share of the mass that a well holds, or a node at its bottom would."""
        piece, point, value = well.spot
        log_volume = -self.log_proposal(piece, point[None])[0] if as_node else well.log_volume
        return log_volume - value - log_mass

    def _inspected(self, energy: Energy, log_mass: float) -> tuple[Scouts, list[Well], list[tuple[Well, tuple[Spot, Array, Array]]]]:
        """Send scouts if they are due, and descend the wells that are new or closing in."""
        n, scouts, total = len(self._owners), self.scouts, energy.total
        values = energy.given(self.points, self.totals)
        wells = [w._replace(spot=w.spot._replace(value=v)) for w, v in zip(self._wells, values[n:]) if v < np.inf]
        starts: list[Spot] = []
        sent = total.n_rounds >= scouts.due
        if sent:
            scouts, starts = scouts.sent(self.setting, total)
        if starts:
            if values[best := values[:n].argmin()] < np.inf and not total.convex:
                spot = Spot(self._components[self._owners[best]].piece, self.points[best], values[best])
                starts += together(energy, [scan(spot, 24)])[0][:4]
            found = energy(np.array([spot.point for spot in starts]))
            starts = [spot._replace(value=v) for spot, v in zip(starts, found) if v < np.inf]
        calm = [w for w in wells if self._log_share(w, log_mass) < min(w.alarm, _AWAKE)]
        starts += [w.spot for w in wells if self._log_share(w, log_mass) >= min(w.alarm, _AWAKE)]
        starts = distinct(sorted(starts, key=lambda spot: spot.value), self.setting.space)
        models = {}
        for found_model in together(energy, [settle(energy, spot) for spot in starts]):
            spot, gradient, hessian = found_model
            log_volume = np.log(2.5 * widths(gradient, hessian)[0]).sum() + spot.piece.body._frame.log_jacobian
            models[id(spot)] = Well(spot, log_volume, 0.0), found_model
        by_spot = {id(w.spot): w for w in calm} | {key: well for key, (well, _) in models.items()}
        spots = distinct(sorted((w.spot for w in by_spot.values()), key=lambda s: s.value), self.setting.space, 1e-2)
        # The newest finds stay, however bad so far: they are the ones that may be rising.
        most = _MOST_WELLS * self.setting.accuracy + len(self._pieces)
        spots = [s for i, s in enumerate(spots) if i < most or id(s) in models or not sent]
        return scouts, [by_spot[id(s)] for s in spots], [models[id(s)] for s in spots if id(s) in models]

    def _watching(self, wells: list[Well], energy: Energy) -> Self:
        """Add a node for each well, whose ceiling is where its deficit has halved."""
        self.ceiling = np.full(len(self.points), np.inf)
        if not wells:
            return self
        log_mass = self.weighed(energy.eta)[1]
        shares = np.array([self._log_share(well, log_mass) for well in wells])
        as_nodes = np.array([self._log_share(well, log_mass, True) for well in wells])
        # A well that a proposal holds shows in the effective size instead.
        alarms = np.where(shares < _AWAKE, np.minimum(shares / 2, _AWAKE + 1), shares + np.maximum(3, _EXPLAINED + 1 - as_nodes))
        points = np.array([well.spot.point for well in wells])
        log_measure = self.setting.log_measure(points)
        totals = (np.array([well.spot.value for well in wells]) + log_measure) / energy.eta
        return self._with(
            _wells=[w._replace(alarm=min(w.alarm, a) if w.alarm and s < w.alarm else a) for w, a, s in zip(wells, alarms, shares)],
            points=np.vstack([self.points, points]),
            totals=np.append(self.totals, totals),
            log_base=np.append(self.log_base, log_measure + [w.log_volume + _TOKEN for w in wells]),
            ceiling=np.append(self.ceiling, np.exp(np.minimum(alarms + _TOKEN, 0))),
        )

    def _basins(self, energy: Energy) -> list[Basin]:
        """The components whose nodes hold mass, heaviest first."""
        log_weights = self.log_base - energy.eta * self.totals
        if not np.isfinite(log_weights).any():
            return []
        masses = np.bincount(self._owners, softmax(log_weights), len(self._components))
        masses[: len(self._pieces)] *= masses[: len(self._pieces)] > 0.3 / len(self._pieces)
        basins = []
        for i in np.argsort(-masses)[: min(_MOST_BASINS, np.sum(masses > 1e-4))]:
            (piece, proposal, _), own = self._components[i], (self._owners == i) & (log_weights > -np.inf)
            points, energies = self.points[own], energy.given(self.points[own], self.totals[own])
            best = Spot(piece, points[energies.argmin()], energies.min())
            basins.append(Basin(best, proposal, points, energies, log_weights[own]))
        return basins

    def _rebuilt(self, energy: Energy, woken: list[tuple[Spot, Array, Array]]) -> Self:
        """Try the method that worked last, then the others, until enough nodes count."""
        total, best, best_size = energy.total, self, 0.0
        rng = np.random.default_rng([self.setting.seed, total.n_rounds])
        base = self._uniform(128 if total.convex and self.setting.space.is_convex else np.inf)
        extra = [(spot, laplace(spot, *model)) for spot, *model in woken]
        enough = min(0.3 * self._n_nodes, 0.6 * self._standard)
        methods = [*dict.fromkeys([self._method, follow, restart, separate, match]), *[match] * 12]
        basins, stalls = self._basins(energy), 0
        for i, method in enumerate(methods):
            chosen = basins[:1] if method is separate else basins
            fits = together(energy, [method(energy, basin) for basin in chosen])
            if None in fits or not (fits or extra):
                continue
            new = base._drawn([(b.best, fit) for b, fit in zip(chosen, fits) if fit] + extra, total, rng)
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

    def _drawn(self, fits: list[tuple[Spot, Proposal]], total: CumulativeLoss, rng: np.random.Generator) -> Self:
        """Add nodes for each fit that no earlier one reaches; more where there is more mass."""
        points = np.array([spot.point for spot, _ in fits])
        kept: list[int] = []
        log_masses = []
        for i, (spot, proposal) in enumerate(fits):
            own = proposal.log_density(points[i : i + 1])[0] if len(fits) > 1 else 0.0
            others = (fits[k][1].log_density(points[i : i + 1])[0] for k in kept if fits[k][0].piece is spot.piece)
            if not any(own - 1.5 < other < np.inf for other in others):
                kept.append(i)
                log_masses.append(-spot.value - np.clip(own, -1e9, 1e9))
        powers = np.clip(np.round((log_masses - logsumexp(log_masses)) / np.log(4)), -3, 0)
        sizes = (self._n_nodes * 2**powers).astype(int)
        return self._joined([_draw(fits[i][0].piece, fits[i][1], n, rng) for i, n in zip(kept, sizes)], total)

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
            log_base[at] = self.setting.log_measure(found) - self.log_proposal(piece, found, (proposal, own[inside]))
        return points, log_base

    def draw(self, total: CumulativeLoss, eta: float, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws by rejection from the mixture, with L evaluated on every candidate."""
        n_tried = sum(c.n_draws for c in self._components)
        points, candidates = reject(self, n_tried, total, eta, n_draws, call, self._candidates)
        return self._with(_candidates=candidates), points


def _draw(piece: Piece, proposal: Proposal, size: int, rng: np.random.Generator) -> tuple[Component, Array, Array]:
    """About `size` nodes within the piece, with their log density."""
    n_draws = size
    while True:
        points, log_density = proposal.draw(n_draws, rng, even=True)
        inside = piece.contains(points) & (log_density < np.inf)
        if inside.sum() >= 0.6 * size or n_draws >= 2**16:
            return Component(piece, proposal, n_draws), points[inside], log_density[inside]
        n_draws = min(2**16, n_draws * 2 ** int(np.ceil(np.log2(0.65 * size / max(inside.sum(), 1)))))
