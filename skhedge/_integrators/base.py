"""The interface of a density."""

from abc import abstractmethod
from typing import NamedTuple, Self, cast

import numpy as np

from skhedge._integrators.draws import by_rejection, pick_by_logs
from skhedge._integrators.hedge import RoundLog
from skhedge._integrators.sticky import StickyStrategy
from skhedge._numerics.arrays import Array
from skhedge._numerics.functions import UserFunction
from skhedge._rates.kernels import GAP, Rate, rate
from skhedge._saving import Record
from skhedge._strategy import Trace, Wanted, Within
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace, even_cover

NOT_WANTED = np.empty((0, 0))  # stands in a trace for what was not asked for
_MOST_CELL_DIMS = 3  # above this, a cell has too many nodes
_N_COVER = 1000  # points a dimension, about as many as cells have for a function


class Setting(NamedTuple):
    """What stays the same in every round."""

    space: ContinuumSpace
    rate: Rate
    seed: int
    prior: UserFunction | None = None  # a density, up to a constant
    accuracy: float = 1.0

    @property
    def is_even(self) -> bool:
        """Whether the first density is uniform on the space's domain."""
        return self.prior is None and self.space.parameter_space is self.space

    @property
    def suits_cells(self) -> bool:
        """Whether nodes can cover the whole space."""
        is_sparse = self.space.parameter_space.sparse_supports
        return not is_sparse and self.space.intrinsic_dims <= _MOST_CELL_DIMS

    def log_prior(self, actions: Array) -> Array:
        """The log of the prior."""
        if self.prior is None or not len(actions):
            return np.zeros(len(actions))
        values = self.prior(actions)
        if not (valid := (values >= 0) & (values < np.inf)).all():
            at = valid.argmin()
            raise ValueError(
                f"The prior must be a finite density, never negative, but is "
                f"{values[at]} at {actions[at]}."
            )
        with np.errstate(divide="ignore"):
            return np.log(values)

    def log_measure(self, points: Array) -> Array:
        """The log of the prior, as a density on the space's domain."""
        if self.is_even or not len(points):
            return np.zeros(len(points))
        return self.log_prior(self.space.to_actions(points)) + self.space.log_stretch(
            points
        )


class SharedNodes(NamedTuple):
    """Weighted points all over the space, on which other densities can be held."""

    key: Array | None  # the `Density.nodes_key` that they belong to, if any
    points: Array  # actions
    log_base: Array  # as in `hedge.play`

    @classmethod
    def of_cover(cls, setting: Setting) -> SharedNodes:
        """Even points that belong to no density."""
        space = setting.space
        n_points = _N_COVER * max(space.intrinsic_dims, 1) * setting.accuracy
        points = np.asfortranarray(even_cover(space, int(n_points)))
        log_volume = space.log_volume - np.log(len(points))
        return cls(None, points, setting.log_prior(points) + log_volume)


class Density(StickyStrategy):
    """The distribution of the coming round's action, a function of η and L.

    A subclass says how rounds are played, in `_play`.
    """

    def __init__(self, setting: Setting, discount: float) -> None:
        self.setting, self.space, self.seed = setting, setting.space, setting.seed
        self.discount = float(discount)
        self.scale = setting.rate.first_scale
        self._user_rate = setting.rate.user_rate
        self.rate_memory = self._user_rate and self._user_rate.start()[0]

    @property
    def eta(self) -> float:
        """The learning rate."""
        return rate(self.setting.rate.numerators(self.n_rounds, 1)[0], self.scale)

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Density, Trace]:
        """Learn from the first rounds of `loss`; the trace says how many."""
        if self._user_rate is None:
            density, log, trace = self._play(loss, wanted)
        else:
            density, log, trace = self._play(loss.take(slice(1)), wanted)
            gap = log.gaps[0] if self.setting.rate.rule == GAP else np.nan
            memory, eta = self._user_rate.after(self.rate_memory, log.ranges[0], gap)
            density = density.replace(rate_memory=memory)._at_scale(1 / eta)
        return density._resolved(), trace

    @abstractmethod
    def _play(self, loss: Loss, wanted: Wanted) -> tuple[Density, RoundLog, Trace]:
        """The density after the first rounds of `loss`, and what they gave."""

    def _at_scale(self, scale: float) -> Self:
        """The density of the same L, at the rate that has this scale."""
        return self.replace(scale=scale)

    def _resolved(self) -> Self:
        """The same density, on nodes that resolve it, if it has nodes."""
        return self

    @property
    def can_share_nodes(self) -> bool:
        """Whether `Memories` can stand for this rule under other discounts."""
        return self.setting.rate.is_default

    @property
    def nodes_key(self) -> Array | None:
        """An object that stays the same for as long as `shared_nodes` do."""
        return None

    def shared_nodes(self) -> SharedNodes | None:
        """The points on which it evaluates each loss, if they cover the space."""
        return None

    def suited_to(self, loss: Loss) -> Self:
        """On a mixable loss, the default rate starts at the largest safe one."""
        if not (loss.mixability and self.setting.rate.is_default):
            return self
        numerator = self.setting.rate.numerators(0, 1)[0]
        return self.replace(scale=numerator / loss.mixability)

    def record(self) -> Record:
        """What is saved."""
        prior = self.setting.prior
        return {
            "n_rounds": self.n_rounds,
            "scale": self.scale,
            "rate_memory": self.rate_memory,
            "functions": self.setting.rate.snapshots
            | ({"prior": prior.snapshot} if prior else {}),
            "sticky_action": self.held,
            "sticky_block": self.stride,
        }

    def restored(self, record: Record) -> Self:
        """The density in `record`."""
        return self.replace(
            n_rounds=record["n_rounds"],
            scale=record["scale"],
            rate_memory=record["rate_memory"],
            held=record["sticky_action"],
            stride=record["sticky_block"],
        )


class ContinuousDensity(Density):
    """A density on the whole space, which needs L as a function: `total`."""

    # A subset with less of the mass is integrated anew, rather than hit by chance.
    _least_share = 1 / 16

    def __init__(self, setting: Setting, total: CumulativeLoss) -> None:
        super().__init__(setting, total.discount)
        self.total, self.n_rounds = total, total.n_rounds

    @property
    def keeps_plain_sum(self) -> bool:
        """Whether `total` is the undiscounted sum of all rounds."""
        return self.discount == 1

    @property
    def can_share_nodes(self) -> bool:
        """Whether `Memories` can stand for this rule under other discounts."""
        return super().can_share_nodes and self.setting.suits_cells

    def hand_over[Heir: Density](
        self, successor: Heir, loss: Loss, wanted: Wanted
    ) -> tuple[Heir, RoundLog, Trace]:
        """Play one round by `successor`: this density, integrated to suit the loss."""
        after, log, trace = successor._play(loss.take(slice(1)), wanted)
        if wanted.actions:  # a decision may not depend on the loss to come
            trace.actions[0] = self.draw(1, 0)[1]
        if wanted.means:
            trace.means[0] = self.mean()
        return cast(Heir, after), log, trace._replace(values=NOT_WANTED)

    def settled(self) -> Self:
        """The same density, with all rounds folded into its sum."""
        return self.replace(total=self.total.settled())

    def record(self) -> Record:
        """What is saved."""
        return super().record() | {"losses": self.total.record()}

    def restored(self, record: Record) -> Self:
        """The density in `record`."""
        total = self.total.restored(record["losses"])
        return super().restored(record).replace(total=total)

    def totals_at(self, points: Array) -> Array:
        """L at points of the space."""
        return self.total.on_actions(points)

    def draw_within(
        self, within: Within, n_draws: int, call: int
    ) -> tuple[Self, Array]:
        """Draws from the density, conditioned on the subset."""
        actions = self._conditioned_as_it_is(within, n_draws, call)
        if actions is not None:
            return self, actions
        subset = within.subset
        if (points := subset.finite_points) is not None:
            logs = self.log_density(points)
            if logs.max() > -np.inf:
                key = self.seed, self.n_rounds, call
                return self, points[pick_by_logs(logs, n_draws, *key)]
        return self, self._on_subset(subset).draw(n_draws, call)[1]

    def _conditioned_as_it_is(
        self, within: Within, n_draws: int, call: int
    ) -> Array | None:
        """Conditional draws by rejection; None if the subset has too little mass."""
        return by_rejection(
            lambda count, call: self.draw(count, call)[1],
            within,
            n_draws,
            call,
            self._least_share,
        )

    @abstractmethod
    def _on_subset(self, subset: ContinuumSpace) -> Density:
        """The density of the same L and η on a subset, integrated anew."""
