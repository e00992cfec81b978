"""Nodes that are drawn from a mixture of proposals, and their importance weights."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from skhedge._integrators.fitting import Basin, Energy
from skhedge._integrators.proposals import Proposal
from skhedge._integrators.rejection import RejectionNodes
from skhedge._numerics.arrays import Array
from skhedge._regret.local import Spot
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import Piece

MOST_BASINS = 8  # each has a proposal, whose density is evaluated on every node
_LEAST_MASS = 1e-4  # of a basin that keeps a proposal
_UNIFORM_MASS = 0.3  # uniform nodes with less are only the tails of the other basins
_LEAST_NODES = 64  # of a fitted component, so that the next fit has some to go by
_LEAST_THINNED = 16  # uniform nodes of a piece
_MOST_HALVINGS = 3  # of a light component's nodes, once for each quarter of the mass
_SAME_BASIN = 1.5  # in nats: a proposal this near another's peak covers it too
_INSIDE, _AIMED_INSIDE = 0.6, 0.65  # shares of the nodes asked for, after misses
_MOST_DRAWS = 2**15  # of one component, however many miss the piece
_DEFENSIVE = 0.2  # the share of the candidates for draws that are placed as nodes are


class Component(NamedTuple):
    """A proposal, and how many draws it made, counting those that missed the piece."""

    piece: Piece
    proposal: Proposal
    n_draws: float


class DrawnNodes(RejectionNodes):
    """Each node is weighted as a draw from the whole mixture."""

    disjoint_pieces: tuple[Piece, ...]
    _components: list[Component]  # first a uniform one for each piece
    _owners: Array  # the component that drew each node; other nodes may follow
    _first_ess: float  # the effective sample size when the nodes were drawn
    _for_draws: list[Component]  # the same components, whose `n_draws` sum to 1

    def log_proposal(
        self, piece: Piece, points: Array, own: tuple[Proposal, Array] | None = None
    ) -> Array:
        """The log of the number of nodes per volume; `own` is one known term."""
        terms = _log_terms(self._components, piece, points, own)
        return _log_mixture(self._components, terms)

    def _joined(
        self, drawn: list[tuple[Component, Array, Array]], total: CumulativeLoss
    ) -> Self:
        """These nodes and those of more components."""
        new = self.replace(
            _components=self._components + [c for c, _, _ in drawn],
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
        new.points = np.vstack([self.points, fresh])
        new.totals = np.append(self.totals, total(fresh))
        new._owners = np.repeat(np.arange(len(log_q)), [len(q) for q in log_q])
        new.log_base = self.setting.log_measure(new.points) - np.concatenate(log_q)
        return new

    def _only(self, kept: Array | slice) -> Self:
        """Some of the components' nodes, and no others."""
        n = len(self._owners)
        return self.replace(
            points=self.points[:n][kept],
            totals=self.totals[:n][kept],
            log_base=self.log_base[:n][kept],
            _owners=self._owners[kept],
        )

    def _uniform(self, most: float) -> Self:
        """The uniform nodes, thinned to about `most`."""
        n_pieces = len(self.disjoint_pieces)
        counts = np.bincount(self._owners, minlength=n_pieces)[:n_pieces]
        kept = np.minimum(
            counts, np.maximum(_LEAST_THINNED, counts * min(most / counts.sum(), 1))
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

    def _basins(self, energy: Energy) -> list[Basin]:
        """The components whose nodes hold mass, heaviest first."""
        log_weights = self.log_base - energy.eta * self.totals
        if not np.isfinite(log_weights).any():
            return []
        masses = np.bincount(self._owners, softmax(log_weights), len(self._components))
        uniform = masses[: len(self.disjoint_pieces)]
        uniform[uniform <= _UNIFORM_MASS / len(uniform)] = 0
        basins = []
        for i in np.argsort(-masses)[: min(MOST_BASINS, np.sum(masses > _LEAST_MASS))]:
            (piece, proposal, _) = self._components[i]
            own = (self._owners == i) & (log_weights > -np.inf)
            points = self.points[own]
            energies = energy.given(self.points[own], self.totals[own])
            best = Spot(piece, points[energies.argmin()], energies.min())
            basins.append(Basin(best, proposal, points, energies, log_weights[own]))
        return basins

    def _drawn(
        self,
        fits: list[tuple[Spot, Proposal]],
        n_nodes: int,
        total: CumulativeLoss,
        rng: np.random.Generator,
    ) -> Self:
        """Add nodes for each fit that no earlier one reaches, more for more mass."""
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
            if not any(own - _SAME_BASIN < other < np.inf for other in others):
                kept.append(i)
                log_masses.append(-spot.value - np.clip(own, -1e9, 1e9))
        powers = np.clip(
            np.round((log_masses - logsumexp(log_masses)) / np.log(4)),
            -_MOST_HALVINGS,
            0,
        )
        sizes = np.maximum(n_nodes * 2**powers, _LEAST_NODES).astype(int)
        return self._joined(
            [
                draw_nodes(fits[i][0].piece, fits[i][1], n, rng)
                for i, n in zip(kept, sizes)
            ],
            total,
        )

    def _ready_to_draw(
        self, total: CumulativeLoss, weights: Array, lifetime: int
    ) -> Self:
        """New nodes, whose components propose draws by the mass that they hold."""
        counts = np.array([c.n_draws for c in self._components])
        masses = np.bincount(self._owners, weights, len(counts))
        shares = (1 - _DEFENSIVE) * masses + _DEFENSIVE * counts / counts.sum()
        for_draws = [c._replace(n_draws=s) for c, s in zip(self._components, shares)]
        proposed = np.empty(len(weights))
        for piece in self.disjoint_pieces:
            own = np.array([c.piece is piece for c in self._components])[self._owners]
            terms = _log_terms(for_draws, piece, self.points[own])
            proposed[own] = np.exp(
                _log_mixture(for_draws, terms) - _log_mixture(self._components, terms)
            )
        new = self.replace(
            _first_ess=1 / (weights @ weights), _for_draws=for_draws, _proposed=proposed
        )
        return new._planned(total, weights, lifetime)

    def propose(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent proposals, and the log of the prior over their density."""
        shares = [c.n_draws for c in self._for_draws]
        owners = rng.choice(len(shares), n, p=shares)
        points = np.empty((n, self.points.shape[1]))
        log_base = np.full(n, -np.inf)
        for i in np.flatnonzero(np.bincount(owners)):
            piece, proposal, _ = self._components[i]
            at = np.flatnonzero(owners == i)
            points[at], own = proposal.draw(len(at), rng, even=False)
            inside = piece.contains(points[at]) & (own < np.inf)
            found = points[at := at[inside]]
            terms = _log_terms(self._for_draws, piece, found, (proposal, own[inside]))
            log_base[at] = self.setting.log_measure(found) - _log_mixture(
                self._for_draws, terms
            )
        return points, log_base


def _log_terms(
    components: list[Component],
    piece: Piece,
    points: Array,
    own: tuple[Proposal, Array] | None = None,
) -> Array:
    """The log density of each component, a row each; `own` is one known row."""
    terms = np.full((len(components), len(points)), -np.inf)
    for i, component in enumerate(components):
        if own and component.proposal is own[0]:
            terms[i] = own[1]
        elif component.piece is piece:
            terms[i] = component.proposal.log_density(points)
    terms[terms == np.inf] = -np.inf  # where a proposal cannot reach, it reports +inf
    return terms


def _log_mixture(components: list[Component], log_terms: Array) -> Array:
    """The log of the number of draws per volume."""
    log_counts = np.log([component.n_draws for component in components])
    return np.logaddexp.reduce(log_terms + log_counts[:, None], axis=0)


def draw_nodes(
    piece: Piece, proposal: Proposal, size: int, rng: np.random.Generator
) -> tuple[Component, Array, Array]:
    """About `size` nodes within the piece, with their log density."""
    n_draws = size
    while True:
        points, log_density = proposal.draw(n_draws, rng, even=True)
        inside = piece.contains(points) & (log_density < np.inf)
        if inside.sum() >= _INSIDE * size or n_draws >= _MOST_DRAWS:
            return (
                Component(piece, proposal, n_draws),
                points[inside],
                log_density[inside],
            )
        doublings = np.ceil(np.log2(_AIMED_INSIDE * size / max(int(inside.sum()), 1)))
        n_draws = min(n_draws * 2 ** int(doublings), _MOST_DRAWS)
