"""Draw from the density by rejection from the mixture that placed the nodes.

Each candidate needs L, and a pass over the history calls every stored round,
however few the points. So the candidates for the first draws of a block of rounds
are proposed together, share their passes, and are then kept up to date. They follow
from the seed and the block, and a round takes the first of its own that is accepted,
so the draw does not depend on when they were evaluated.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from skhedge._integrators.nodes import Nodes
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import larger, vector_kernel
from skhedge._summaries.cumulative import CumulativeLoss

_CUT_OFF = 1e-3  # the mass above the envelope, so that one outlier does not set it
_HEADROOM = 1.1  # the density peaks a little above its highest node
_SHORTEST_BLOCK = 8  # rounds
_MOST_CANDIDATES = 256  # of one round in a block; it proposes more by itself
_MOST_COORDINATES = 2**21  # of all the candidates of a block: 16 MB
_LARGEST_BATCH = 2**15  # candidates at a time, outside blocks
_SPARE_FACTOR, _SPARE_DRAWS = 1.2, 3  # so that one batch is usually enough
_MOST_EMPTY_BATCHES = 30  # then the density is thinner than rounding error


class _Effort(NamedTuple):
    """How much work is done ahead, which depends on what a pass costs."""

    longest_block: int  # rounds; each round evaluates the candidates of all later ones
    n_candidates: int  # of one round, over the number that new nodes need for a draw
    least_pass: int  # points that cost about as much as the calls of a pass
    safe_margin: float  # in nats: a candidate this far inside likely stays accepted


_ANALYTIC = _Effort(longest_block=256, n_candidates=10, least_pass=128, safe_margin=0.1)
_BLACK_BOX = _Effort(
    longest_block=2048, n_candidates=40, least_pass=1024, safe_margin=0.7
)


class _Blocks(NamedTuple):
    """The sizes of the blocks, which are fixed when the nodes are drawn."""

    shortest: int  # rounds
    longest: int
    n_each: int  # candidates of one round
    effort: _Effort


class Candidates(NamedTuple):
    """The candidates of a block of rounds, numbered by round and then by turn."""

    first: int  # the block's first round
    points: Array  # (n_rounds, n_each, n_dims)
    log_base: Array  # (n_rounds, n_each), less the log of a uniform number
    n_evaluated: Array  # how many of each round's have been evaluated


class Evaluated(NamedTuple):
    """The evaluated candidates of the rounds from `seen` on, in their order."""

    seen: int
    rounds: Array
    points: Array
    log_base: Array
    past: Array  # as `CumulativeLoss.resume` gave them in round `seen`
    totals: Array

    @classmethod
    def none(cls, seen: int, n_dims: int) -> Evaluated:
        """No candidates."""
        empty = np.empty(0)
        return cls(seen, np.empty(0, int), np.empty((0, n_dims)), empty, empty, empty)

    def updated(self, total: CumulativeLoss) -> Evaluated:
        """Those of the coming round and later ones, with L as it is now."""
        t = total.n_rounds
        start = self.rounds.searchsorted(t)
        points = self.points[start:]
        past, totals = self.past[start:], self.totals[start:]
        past, totals = total.resume(points, past, totals, self.seen)
        return Evaluated(
            t, self.rounds[start:], points, self.log_base[start:], past, totals
        )

    def joined(self, later: Evaluated) -> Evaluated:
        """These, with the `later` candidates of each round behind its own."""
        columns = [np.concatenate(pair) for pair in zip(self[1:], later[1:])]
        order = np.argsort(columns[0], kind="stable")
        return Evaluated(self.seen, *(column[order] for column in columns))


@vector_kernel
def envelope(weights: Array, proposed: Array, cut_off: float) -> float:
    """The c with Σ max(weight - c proposed, 0) = cut_off, by Newton's method.

    The sum is convex and piecewise linear in c, so the steps end at the root.
    """
    height = 0.0
    n_before = len(proposed) + 1
    while True:
        excess, slope, n_above = 0.0, 0.0, 0
        for i in range(len(proposed)):
            above = weights[i] - height * proposed[i]
            excess += larger(above, 0.0)
            slope += proposed[i] if above > 0 else 0.0
            n_above += above > 0
        if n_above >= n_before or n_above == 0:
            return height
        height, n_before = height + (excess - cut_off) / slope, n_above


class RejectionNodes(Nodes):
    """Nodes from a proposal that can also be drawn from independently."""

    _proposed: Array  # the chance that a proposal falls in each drawn node's volume
    _blocks: _Blocks
    _ahead: tuple[Candidates, Evaluated] | None = None

    @abstractmethod
    def propose(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent proposals, and the log of the prior over their density."""

    def _planned(self, total: CumulativeLoss, weights: Array, lifetime: int) -> Self:
        """New nodes, with the sizes of their blocks for about `lifetime` rounds."""
        effort = _ANALYTIC if total.analytic else _BLACK_BOX
        n_per_draw = self._height(weights)
        n_each = int(min(effort.n_candidates * n_per_draw, _MOST_CANDIDATES))
        fitting = max(_MOST_COORDINATES // (n_each * self.points.shape[1]), 1)
        longest = min(effort.longest_block, fitting)
        shortest = min(max(lifetime, _SHORTEST_BLOCK), longest)
        blocks = _Blocks(shortest, longest, n_each, effort)
        return self.replace(_blocks=blocks, _ahead=None)

    def _height(self, weights: Array) -> float:
        """The envelope over the proposal's density: the candidates for one draw."""
        cut_off = min(_CUT_OFF / self.setting.accuracy, 0.5)
        return max(_HEADROOM * envelope(weights, self._proposed, cut_off), 1.0)

    def draw(
        self, total: CumulativeLoss, eta: float, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws by rejection, with L evaluated on every candidate."""
        weights, log_density = self.tilted(eta)
        n_per_draw = self._height(weights)
        level = math.log(n_per_draw)

        def margins(log_base: Array, totals: Array) -> Array:
            """Positive for the candidates that are accepted."""
            return log_base + log_density(totals) - level

        nodes, found = self, self.points[:0]
        if n_draws == 1 and call == 0:
            nodes, found = self._first_draw(total, margins, n_per_draw)
            if len(found):
                return nodes, found
        rng = np.random.default_rng([self.setting.seed, total.n_rounds, 2, call])
        n_empty = 0
        while len(found) < n_draws:
            if n_empty == _MOST_EMPTY_BATCHES:
                return nodes, self.picked(eta, n_draws, rng)
            n_wanted = _SPARE_FACTOR * (n_draws - len(found)) + _SPARE_DRAWS
            n = int(min(n_wanted * n_per_draw + 1, _LARGEST_BATCH))
            points, log_base = self._candidates(n, rng)
            inside = log_base > -np.inf
            points = points[inside]
            accepted = margins(log_base[inside], total(points)) > 0
            found = np.vstack([found, points[accepted]])
            n_empty = 0 if accepted.any() else n_empty + 1
        return nodes, found[:n_draws]

    def _candidates(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Proposals, and their `log_base` less the log of a uniform number."""
        points, log_base = self.propose(n, rng)
        return points, log_base + rng.standard_exponential(n)

    def _first_draw(
        self,
        total: CumulativeLoss,
        margins: Callable[[Array, Array], Array],
        n_per_draw: float,
    ) -> tuple[Self, Array]:
        """The first of the round's candidates that is accepted, if there is one."""
        t = total.n_rounds
        if self._ahead and t < self._ahead[0].first + len(self._ahead[0].points):
            block = self._ahead[0]
            known = self._ahead[1].updated(total)
        else:
            block = self._block(total)
            known = Evaluated.none(t, self.points.shape[1])
        while True:
            n_own = known.rounds.searchsorted(t, "right")
            own = margins(known.log_base[:n_own], known.totals[:n_own])
            accepted = (own > 0).nonzero()[0][:1]
            exhausted = block.n_evaluated[t - block.first] == block.log_base.shape[1]
            if len(accepted) or exhausted:
                return self.replace(_ahead=(block, known)), known.points[accepted]
            effort = self._blocks.effort
            later = margins(known.log_base, known.totals)
            safe = known.rounds[later > effort.safe_margin]
            block, more = _evaluate_more(
                block, total, safe, n_per_draw, effort.least_pass
            )
            known = known.joined(more)

    def _block(self, total: CumulativeLoss) -> Candidates:
        """The block that holds the coming round. Blocks double as the nodes age."""
        shortest, longest, n_each, _ = self._blocks
        first, n_rounds = self.born, shortest
        while n_rounds < longest and first + n_rounds <= total.n_rounds:
            first = first + n_rounds
            n_rounds = min(2 * n_rounds, longest)
        first += (total.n_rounds - first) // n_rounds * n_rounds
        rng = np.random.default_rng([self.setting.seed, first, 3])
        points, log_base = self._candidates(n_rounds * n_each, rng)
        return Candidates(
            first,
            points.reshape(n_rounds, n_each, -1),
            log_base.reshape(n_rounds, n_each),
            np.zeros(n_rounds, int),
        )


def _evaluate_more(
    block: Candidates,
    total: CumulativeLoss,
    safe: Array,
    n_per_draw: float,
    least_pass: int,
) -> tuple[Candidates, Evaluated]:
    """One pass, for the next candidates of each round to come that is not `safe`."""
    t = total.n_rounds
    n_rounds, n_each = block.log_base.shape
    needy = block.first + np.arange(n_rounds) >= t
    needy[safe - block.first] = False
    n_more = max(n_per_draw, least_pass / needy.sum())
    n_evaluated = np.minimum(block.n_evaluated + needy * int(n_more + 1), n_each)
    turns = np.arange(n_each)
    chosen = (turns >= block.n_evaluated[:, None]) & (turns < n_evaluated[:, None])
    chosen &= block.log_base > -np.inf
    points = block.points[chosen]
    rounds = block.first + chosen.nonzero()[0]
    zeros = np.zeros(len(points))
    past, totals = total.resume(points, zeros, zeros, 0)
    more = Evaluated(t, rounds, points, block.log_base[chosen], past, totals)
    return block._replace(n_evaluated=n_evaluated), more
