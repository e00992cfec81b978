"""The rounds of `BanditHedge`: draws, and feedback that is gathered into blocks."""

import math
from typing import Self

import numpy as np

from skhedge._bandit.coordinates import Coordinates, place
from skhedge._bandit.drift import DriftingPolicy
from skhedge._bandit.narrowing import N_TRIALS, Boxes, among_candidates
from skhedge._bandit.pending import Journal, PendingFeedback
from skhedge._bandit.policy import LOSS, PLACE, PROPENSITY, Policy
from skhedge._bandit.recommendation import best_cell
from skhedge._numerics.arrays import Array
from skhedge._numerics.enclosing import is_within
from skhedge._numerics.jit import (
    allocation_free_kernel,
    entry_point,
    kernel,
    stream,
    uniform,
)
from skhedge._numerics.sobol import sobol
from skhedge._numerics.vectors import first_reaching
from skhedge._rates import kernels
from skhedge._saving import Record
from skhedge._strategy import Strategy, Trace, Wanted, Within
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_LARGEST = 1e100  # squares of losses are summed
# A sticky action is drawn anew so many times √t in all. Fewer would learn too slowly.
_HOLDS = 3
_MOST_PROPOSALS = 2**17  # at a time
_N_SPREAD, _LEAST_SPREAD = 2**15, 32  # points for a mean on a curved set; in each cell


def enter_losses(losses: Array, observations: Array) -> float:
    """Check `losses`, put them in the `observations`, and give their sum.

    Both arrays must be contiguous.
    """
    total = entry_point(_enter, losses, observations)(losses, observations)
    if math.isnan(total):
        raise ValueError(
            "BanditHedge takes losses of a size below 1e100, or +inf if a trial failed."
        )
    return total


@kernel
def _enter(losses: Array, observations: Array) -> float:
    total = 0.0
    for i, loss in enumerate(losses):
        observations[i, LOSS] = loss
        total += loss if abs(loss) < _LARGEST or loss == np.inf else np.nan
    return total


def _marked(draws: Array) -> Array:
    """The draws, as those of a round that is narrowed to a subset."""
    draws = draws.copy()
    draws[:, PROPENSITY] = -np.abs(draws[:, PROPENSITY])
    return draws


class Bandit(Strategy):
    """A `Policy`, and the feedback that it has yet to learn from.

    A draw is a row: a place for its loss, its propensity, its z, and the action. The
    propensity is negated if the round was narrowed to a subset.
    """

    n_rounds = 0
    held: Array | None = None  # the sticky draw
    stand_in: Array | None = None  # the one in its place, if a subset rules it out
    held_since = -1  # the number of the hold that those belong to
    narrowed: Array | None = None  # this round's first draw within a subset
    _make_coordinates: type[Coordinates] = Coordinates

    def __init__(
        self, space: ContinuumSpace, rate: kernels.Rate, discount: float, seed: int
    ) -> None:
        self.space, self._seed = space, seed
        self.coordinates = self._make_coordinates(space)
        self._first_action = PLACE + self.coordinates.n_axes  # a column of a draw
        self._set_policy(Policy(self.coordinates, rate, discount))
        self.pending = PendingFeedback(
            self.coordinates.n_axes, np.ptp(space.bounds, axis=0)
        )

    def _set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self._due = policy.n_rounds + policy.block_size
        self._block = Journal(np.empty((policy.block_size, self._first_action)), 0)
        # Where no draw is rejected, the first of each round costs far less in bulk.
        n_ahead = policy.block_size if self.coordinates.is_solid else 0
        self._ahead = self._proposed(policy.n_rounds, 1, 0, n_ahead)
        self._ahead = self._with_actions(self._ahead) if n_ahead else self._ahead

    def drifting(self) -> Self:
        """The first bandit, but one that chooses its discount."""
        new = self.replace()
        new._set_policy(DriftingPolicy(self.coordinates, self.policy.rate))
        return new

    @property
    def discount(self) -> float:
        """The discount in force."""
        return self.policy.discount

    def record(self) -> Record:
        """What is saved."""
        return {
            "policy": self.policy.record(),
            "observations": self._block.rows.copy(),
            "pending": self.pending.record(),
            "sticky_draw": self.held,
            "stand_in": self.stand_in,
            "sticky_hold": self.held_since,
            "narrowed_draw": self.narrowed,
        }

    def restored(self, record: Record) -> Self:
        """The bandit in `record`. Without a policy, it learns its log anew."""
        new = self.replace(
            pending=self.pending.restored(record["pending"]),
            held=record["sticky_draw"],
            stand_in=record.get("stand_in"),  # format 1 has none
            held_since=record["sticky_hold"],
        )
        if record["policy"] is None:
            n_forgotten = record["n_rounds"] - len(record["observations"])
            new._set_policy(self.policy.skipping(n_forgotten))
        else:
            new._set_policy(self.policy.restored(record["policy"]))
        new.n_rounds = new.policy.n_rounds
        new = new.observed(record["observations"])
        return new.replace(narrowed=record["narrowed_draw"])

    @property
    def eta(self) -> float:
        """The learning rate."""
        return self.policy.eta

    def observed(self, observations: Array) -> Self:
        """Learn from rows of a loss, the propensity of its draw, and its z."""
        new = self.replace(narrowed=None)
        while len(observations) >= (room := new._due - new.n_rounds):
            block = np.concatenate([new._block.rows, observations[:room]])
            new._set_policy(new.policy.after(block))
            new.n_rounds, observations = new.policy.n_rounds, observations[room:]
        new._block = new._block.extended(observations, np.asarray)
        new.n_rounds += len(observations)
        return new

    def _proposed(
        self, n_seen: int, step: int, first: int, n_draws: int, rejects: bool = False
    ) -> Array:
        """Draws in the cells' boxes; with `rejects`, within the pieces' faces too."""
        faces = self.coordinates.faces
        rows = np.empty((n_draws, self._first_action + self.coordinates.maps.shape[2]))
        policy = self.policy
        arguments = (
            policy.corners,
            policy.propensities,
            policy.cumulative_hulls,
            self.coordinates.maps,
            faces if rejects else np.empty((len(faces), 0, faces.shape[2])),
            self._seed,
            n_seen,
            step,
            first,
            rows,
        )
        entry_point(propose, *arguments)(*arguments)
        return rows

    def _drawn(self, n_seen: int, n_draws: int, call: int) -> Array:
        """Draws for one round, by rejection where cells reach out of the set."""
        first = call * 2**32
        if self.coordinates.is_polyhedral:
            return self._with_actions(self._proposed(n_seen, 0, first, n_draws, True))
        parts, missing = [], n_draws
        while missing:
            usual = self.policy.cumulative_hulls[-1] * (1.1 * missing + 3)
            rows = self._proposed(n_seen, 0, first, min(int(usual), _MOST_PROPOSALS))
            inside = self.coordinates.holds(
                rows[:, PLACE], rows[:, self._first_action :]
            )
            parts.append(rows[inside][:missing])
            first = first + len(rows)
            missing = missing - len(parts[-1])
        return self._with_actions(np.concatenate(parts))

    def _first_draws(self, n_rounds: int) -> Array:
        """The first draw of each of the coming rounds, within this block."""
        if len(self._ahead):
            return self._ahead[self._block.size :][:n_rounds]
        return np.vstack(
            [self._drawn(self.n_rounds + t, 1, 0) for t in range(n_rounds)]
        )

    def _with_actions(self, rows: Array) -> Array:
        if not self.coordinates.is_mapped:
            return rows
        actions = self.space.to_actions(rows[:, self._first_action :])
        return np.hstack([rows[:, : self._first_action], actions])

    def _noting(self, rows: Array) -> tuple[Self, Array]:
        new = self.replace()
        new.pending = self.pending.noting(rows)
        return new, rows[:, self._first_action :].copy()

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws, which the strategy that comes back remembers."""
        if n_draws == 1 and call == 0 and len(self._ahead):
            t = self._block.size
            return self._noting(self._ahead[t : t + 1])
        return self._noting(self._drawn(self.n_rounds, n_draws, call))

    def _drawn_within(self, within: Within, n_draws: int, call: int) -> Array:
        """Draws in a subset, each with its propensity there."""
        subset, space = within.subset, self.space
        is_like_space = subset.intrinsic_dims == space.intrinsic_dims > 0
        if is_like_space and not self.coordinates.is_mapped:
            boxes = Boxes.around(self.policy, subset)
            if (planned := boxes.propensities(self.policy, within)) is not None:
                return self._drawn_in(boxes, planned, within, n_draws, call)
        key = self._seed, self.n_rounds, call
        return among_candidates(self.policy, subset, n_draws, key)

    def _drawn_in(
        self, boxes: Boxes, planned: Array, within: Within, n_draws: int, call: int
    ) -> Array:
        """Draws by rejection, from boxes in which the density is as `planned`."""
        cumulative = np.cumsum(planned * boxes.hulls)
        policy = self.policy.replace(
            corners=boxes.corners, propensities=planned, cumulative_hulls=cumulative
        )
        near = self.replace(policy=policy)
        size = n_draws if boxes.is_exact else n_draws + N_TRIALS
        parts: list[Array] = []
        while sum(map(len, parts)) < n_draws:
            first = call * 2**32 + size * len(parts)
            rows = near._proposed(self.n_rounds, 0, first, size)
            actions = rows[:, self._first_action :]
            if boxes.is_exact:  # only rounding can have taken one out
                actions[:] = within.projected(actions)
            else:
                inside = self.coordinates.holds(rows[:, PLACE], actions)
                rows = rows[inside & within.contains(actions)]
            parts.append(rows)
        rows = np.concatenate(parts)
        rows[:, PROPENSITY] /= cumulative[-1] * len(rows) / (size * len(parts))
        return rows[:n_draws]

    def _noting_narrowed(self, rows: Array) -> tuple[Self, Array]:
        new, actions = self._noting(rows := _marked(rows))
        if self.narrowed is None:
            new.narrowed = rows[:1].copy()
        return new, actions

    def draw_within(
        self, within: Within, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws in a subset. Against a loss function, the first is the one played."""
        return self._noting_narrowed(self._drawn_within(within, n_draws, call))

    def draw_held_within(self, within: Within, n_draws: int) -> tuple[Self, Array]:
        """As `draw_held`; if that action is ruled out, one held in its place."""
        new = self._in_hold()
        for draw in new.held, new.stand_in:
            if draw is not None and within.contains(draw[:, self._first_action :])[0]:
                break
        else:
            draw = _marked(self._drawn_within(within, 1, 0))
            new = new.replace(stand_in=draw, pending=self.pending.keeping(draw))
        return new._noting_narrowed(draw.repeat(n_draws, axis=0))

    def _in_hold(self) -> Self:
        """Without the sticky draws of an earlier hold. Holds are fixed in advance."""
        hold = int(_HOLDS * math.sqrt(self.n_rounds))
        if hold == self.held_since:
            return self
        return self.replace(held=None, stand_in=None, held_since=hold)

    def _holding(self) -> tuple[Self, Array]:
        """The sticky draw."""
        new = self._in_hold()
        if new.held is not None:
            return new, new.held
        draw = self._drawn(self.n_rounds, 1, 0)
        return new.replace(held=draw, pending=self.pending.keeping(draw)), draw

    def draw_held(self, n_draws: int) -> tuple[Self, Array]:
        """The action that `advance_held` plays next, again and again."""
        new, draw = self._holding()
        return new._noting(draw.repeat(n_draws, axis=0))

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Play to the end of the block, and learn only the loss of each action."""
        if wanted.n_runs:
            raise ValueError(
                "n_runs draws many runs from one density, but each run of BanditHedge "
                "has its own. Use seeds, which runs it for several random_state values."
            )
        if self.narrowed is not None:
            return self._played(self.narrowed, loss, wanted)
        n_rounds = min(loss.n_rounds, self._due - self.n_rounds)
        return self._played(self._first_draws(n_rounds), loss, wanted)

    def advance_held(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """As `advance`, for as long as the sticky action holds."""
        if self.narrowed is not None:
            return self._played(self.narrowed, loss, wanted)
        new, draw = self._holding()
        end = min(math.ceil(((new.held_since + 1) / _HOLDS) ** 2), self._due)
        n_rounds = min(loss.n_rounds, end - self.n_rounds)
        return new._played(draw.repeat(n_rounds, axis=0), loss, wanted)

    def _played(self, draws: Array, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        n = len(draws)
        actions = draws[:, self._first_action :].copy()
        loss = loss.take(slice(n))
        losses = loss.values_played(actions)
        observations = draws[:, : self._first_action].copy()
        enter_losses(losses + loss.offsets, observations)
        means = np.tile(self.mean(), (n, 1)) if wanted.means else np.empty(0)
        trace = Trace(losses, np.full(n, self.eta), means, actions, np.empty((n, 0)))
        new = self.observed(observations)
        if self.narrowed is not None:  # it no longer awaits feedback
            new.pending = self.pending.answered(actions, np.empty(0), observations)
        return new, trace

    def _spread(self, corners: Array) -> tuple[Array, Array]:
        """Even points in these boxes that lie in the set, and the box of each."""
        coordinates, n = self.coordinates, self.coordinates.n_axes
        is_curved = coordinates.is_mapped or not coordinates.is_solid
        size = max(_N_SPREAD // len(corners), _LEAST_SPREAD) if is_curved else 1
        half = sobol(size, n, np.random.default_rng(0))
        low, high = corners[:, :1], corners[:, 1:]
        z = (low + np.vstack([half, 1 - half]) * (high - low)).reshape(-1, n)
        points = coordinates.points(z)
        inside = coordinates.holds(z[:, 0], points)
        return points[inside], np.arange(len(corners)).repeat(2 * size)[inside]

    def mean(self) -> Array:
        """The mean action."""
        points, cells = self._spread(self.policy.corners)
        weights = (self.policy.propensities * self.policy.hulls)[cells]
        return weights @ self.space.to_actions(points) / weights.sum()

    def mode(self) -> Array:
        """The middle of the best cell, by all feedback so far."""
        policy = self.policy
        if self._block.size:
            policy = policy.after(self._block.rows, may_restart=False)
        best = best_cell(policy.cells, policy.corners.mean(axis=1))
        points = self._spread(policy.corners[[best]])[0]
        if not len(points):
            return self._drawn(self.n_rounds, 1, 0)[0, self._first_action :]
        middle = points.mean(axis=0, keepdims=True)
        middle = self.space.parameter_space.project_unchecked(middle)
        return self.space.to_actions(middle)[0]

    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
        keys = self.coordinates.keys(self.coordinates.of_actions(points))
        propensities = self.policy.propensities[self.policy.cells_of(keys)]
        return np.log(propensities) + self.coordinates.log_uniform(points)


@allocation_free_kernel
def propose(
    corners: Array,
    propensities: Array,
    cumulative: Array,
    maps: Array,
    faces: Array,
    seed: int,
    n_seen: int,
    step: int,
    first: int,
    rows: Array,
) -> None:
    """Fill `rows` with draws in the cells' boxes that lie within their piece's `faces`.

    With a `step` of 0 they are for one round, numbered from `first`. With 1, each is
    for a round of its own.
    """
    n_axes = corners.shape[2]
    for i in range(len(rows)):
        state = stream(seed, n_seen + step * i, first + (1 - step) * i)
        z = rows[i, PLACE:]
        while True:
            chance, state = uniform(state)
            c = first_reaching(cumulative, (1 - chance) * cumulative[-1])
            for a in range(n_axes):
                chance, state = uniform(state)
                low, high = corners[c, 0, a], corners[c, 1, a]
                z[a] = low + chance * (high - low)
            if is_within(faces[int(corners[c, 0, 0]) // 2], z):
                break
        rows[i, LOSS], rows[i, PROPENSITY] = 0.0, propensities[c]
    place(maps, rows, PLACE, rows, PLACE + n_axes)
