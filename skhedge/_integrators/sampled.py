"""Any loss on any space, through nodes that are renewed as the density moves."""

from typing import Self

import numpy as np

from skhedge._integrators.base import (
    NOT_WANTED,
    ContinuousDensity,
    Setting,
    SharedNodes,
)
from skhedge._integrators.cells import Cells
from skhedge._integrators.draws import by_rejection
from skhedge._integrators.fixed import FixedNodes
from skhedge._integrators.hedge import (
    ALL_RULED_OUT,
    GAP_UNRESOLVED,
    RESOLVED,
    RoundLog,
    is_stale,
    mixability_gap,
    play_rounds,
)
from skhedge._integrators.mixture import Mixture
from skhedge._integrators.nodes import Nodes
from skhedge._integrators.particles import Particles
from skhedge._numerics.arrays import Array
from skhedge._rates.kernels import GAP, rescale
from skhedge._regret import RULED_OUT, allowed_points
from skhedge._saving import Record, WorkingState
from skhedge._strategy import Trace, Wanted, Within
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace

_BLOCK = 2**17  # values computed at a time, so that they stay in the cache
_LEAST_BLOCK = 32  # rounds, so that many nodes still share the cost of a call
_LEAST_ALLOWED = 16  # fewer nodes cannot give the expected loss on what is allowed
# The largest η |L| for which nodes are placed: rounding then moves it by 1e-4. On a
# curved boundary it is about the ratio of the density's variances, of which a fitted
# covariance holds no more than 1e10.
_MOST_EXPONENT, _MOST_CURVED_EXPONENT = 4e11, 3e8
_RUNS_STREAM, _ALLOWED_STREAM = 4, 5  # set apart the random numbers of one round

# When importance sampling takes the place of cells; see `Nodes.shortfall`.
_TRIAL_SHORTFALL = 0.9  # it is tried once the cells run out
_TRIAL_GROWTH = 1.5  # and again when the stream has grown by this factor
_TRIAL_ACCURACY = 0.7  # a dimension, which makes it about as accurate as cells
_HOPELESS_SHORTFALL = 6.0  # beyond this, the cells' mass cannot check the mixture's
_LEAST_EFFICIENCY, _GOOD_EFFICIENCY = 0.1, 0.3  # asked for then, and otherwise
_MASS_AGREEMENT = 0.1  # the most by which the log masses may differ, per shortfall


def _finite(eta: float) -> float:
    """An infinite rate meets only a constant L, where the density is the prior."""
    return eta if eta < np.inf else 0.0


class NodeDensity(ContinuousDensity):
    """Cells in up to three dimensions, importance sampling above, or particles."""

    surveys = True
    _last_trial = 0  # when importance sampling was last tried in place of cells
    _is_stale = False  # whether the nodes must be renewed before the next round

    def __init__(
        self, setting: Setting, total: CumulativeLoss, scale: float | None = None
    ) -> None:
        super().__init__(setting, total)
        if scale is not None:
            self.scale = scale
        self.nodes = self._placed(_finite(self.eta), None)
        # The weights are carried from round to round; see `hedge.play`.
        self._weights, self._log_factor, _ = self.nodes.weighed(self.eta)

    @property
    def _placing_rate(self) -> float:
        """The η for which the nodes are placed."""
        return _finite(self.eta)

    def _sharpest_rate(self) -> float:
        """The largest rate for which nodes can be placed.

        A sharper density has its weight on the best of the nodes for this rate.
        """
        if isinstance(self.nodes, FixedNodes):
            return np.inf
        size = abs(self.total.row[0]) + abs(self.nodes.totals.min())
        domain = self.space.parameter_space
        is_curved = not domain.sparse_supports and any(
            piece.masked or not piece.body.is_polyhedron
            for piece in domain.disjoint_pieces
        )
        most = _MOST_CURVED_EXPONENT if is_curved else _MOST_EXPONENT
        return most / size if size else np.inf

    def _placed(self, eta: float, modes: Array | None) -> Nodes:
        """New nodes for exp(-eta L), which may have narrow `modes`."""
        if self.space.parameter_space.sparse_supports:
            return Particles.start(self.setting, self.total, eta)
        if self.space.finite_points is not None:
            return FixedNodes(self.setting, self.total)
        has_cells = self.space.intrinsic_dims and self.setting.suits_cells
        method = Cells if has_cells else Mixture
        return method.start(self.setting, self.total, eta, modes)

    def record(self) -> Record:
        """What is saved. Any build can place new nodes from the sum and the modes."""
        working = WorkingState(self.replace(total=None))
        return super().record() | {"modes": self.hints(), "nodes": working}

    def restored(self, record: Record) -> Self:
        """The density in `record`, on its own nodes if this build placed them."""
        new = super().restored(record)
        if record["nodes"] is not None:
            return record["nodes"].replace(total=new.total)
        return new.on_new_nodes(record["modes"]) if new.n_rounds else new

    def on_new_nodes(self, modes: Array | None) -> Self:
        """The same density, which may have narrow `modes`, on new nodes."""
        eta = _finite(self.eta)
        return self.replace(nodes=self._placed(eta, modes))._renewed(eta)

    def _conditioned_as_it_is(
        self, within: Within, n_draws: int, call: int
    ) -> Array | None:
        if self.space.parameter_space is not self.space:
            return super()._conditioned_as_it_is(within, n_draws, call)
        eta = _finite(self.eta)
        nodes, least_share = self.nodes.around(within.region.bounds, eta)
        if least_share >= 1:
            return None
        return by_rejection(
            lambda count, call: nodes.draw(self.total, eta, count, call)[1],
            within,
            n_draws,
            call,
            max(least_share, self._least_share),
        )

    def _on_subset(self, subset: ContinuumSpace) -> Self:
        modes = self.hints()
        modes = modes[subset.parameter_space.contains_unchecked(modes)]
        new = self.replace(setting=self.setting._replace(space=subset), space=subset)
        return new.on_new_nodes(modes if len(modes) else None)

    @property
    def nodes_key(self) -> Array | None:
        """An object that stays the same for as long as `shared_nodes` do."""
        return self.nodes.points

    def shared_nodes(self) -> SharedNodes | None:
        """The nodes, if they cover the space finely."""
        if not (nodes := self.nodes).covers_space:
            return None
        actions = np.asfortranarray(self.space.to_actions(nodes.points))
        log_base = np.where(nodes.totals < np.inf, nodes.log_base, -np.inf)
        return SharedNodes(nodes.points, actions, log_base)

    def _play(self, loss: Loss, wanted: Wanted) -> tuple[Self, RoundLog, Trace]:
        """Learn from rounds up to the end of a block or the next renewal."""
        nodes, actions, n = self.nodes, NOT_WANTED, loss.n_rounds
        if nodes.is_coarse and not loss.is_analytic:
            finer = nodes.for_any_loss(self.total, self._placing_rate)
            return self.hand_over(self._on(finer), loss, wanted)
        if wanted.actions and not nodes.draws_from_weights:
            nodes, actions = nodes.draw(self.total, _finite(self.eta), 1, 0)
        if n > 1:
            n = 1 if len(actions) else min(n, self._block_size(loss))
            loss = loss.take(slice(n))
        points = self.space.to_actions(nodes.points)
        values = np.ascontiguousarray(loss.values_at(points))
        log = RoundLog.empty(n)
        past_weights = np.empty(values.shape) if wanted.needs_weights else NOT_WANTED

        new = self.replace()
        new.nodes = nodes.replace()
        new.nodes.totals = nodes.totals.copy()
        new._weights = self._weights.copy()
        n_played, outcome, rules_out = new._play_values(values, log, past_weights)
        # A round that needs other nodes is only played first, so stop before it.
        if rules_out or outcome == GAP_UNRESOLVED:
            allowed = nodes.points[new.nodes.totals < np.inf]
            too_few = len(allowed) < _LEAST_ALLOWED and isinstance(nodes, Cells)
            n_before = n_played if outcome == ALL_RULED_OUT else n_played - 1
            needs_nodes = outcome == ALL_RULED_OUT or (rules_out and too_few)
            if n_before and (needs_nodes or outcome == GAP_UNRESOLVED):
                return self._play(loss.take(slice(n_before)), wanted)
            if needs_nodes:
                return self._play_on_allowed_nodes(loss.take(slice(1)), wanted, allowed)
        if n_played < n:
            loss = loss.take(slice(n_played))
            log = log.head(n_played)
        if outcome == GAP_UNRESOLVED:
            log.gaps[0] = gap = self._gap(loss, values[0], log.losses)
            new.scale = rescale(GAP, self.scale, self.discount, gap, gap)

        # A round that rules out a node is the last one played, and must never fade.
        ranges = np.append(log.ranges[:-1], np.inf) if rules_out else log.ranges
        new.total = self.total.add(loss, log.losses, ranges)
        new.n_rounds += n_played
        new._is_stale = outcome != RESOLVED or new.n_rounds >= nodes.due

        means = runs = NOT_WANTED
        if wanted.needs_weights:
            weights = past_weights[:n_played]
            if wanted.means:
                means = weights @ points / weights.sum(axis=1, keepdims=True)
            if wanted.actions and not len(actions):
                actions = nodes.draw_by_weights(weights, 1, self.n_rounds, 0)
            if wanted.actions:
                actions = self.space.to_actions(actions)
            runs = self._runs(values[:n_played], weights, wanted.n_runs)
        values = values[:n_played] if wanted.values else NOT_WANTED
        return new, log, log.trace(means, actions, runs, values)

    def _block_size(self, loss: Loss) -> int:
        """How many rounds to evaluate at once. Those past a renewal are wasted."""
        nodes = self.nodes
        age = self.n_rounds - nodes.born  # young nodes are soon renewed again
        return min(
            nodes.due - self.n_rounds,
            max(_LEAST_BLOCK, _BLOCK // len(nodes.points)),
            2 + (age if loss.is_analytic else age // 4),
        )

    def _play_values(
        self, values: Array, log: RoundLog, past_weights: Array
    ) -> tuple[int, int, bool]:
        """Play rounds in place, as `hedge.play` does."""
        nodes, schedule = self.nodes, self.setting.rate
        arguments = (
            values,
            nodes.log_base,
            nodes.ceiling,
            nodes.min_ess,
            nodes.totals,
            self._weights,
            self._log_factor,
            schedule.numerators(self.n_rounds, len(values) + 1),
            schedule.rule,
            self.scale,
            self.discount,
            log,
            past_weights,
        )
        n, outcome, rules_out, self.scale, self._log_factor = play_rounds(arguments)
        return n, outcome, rules_out

    def _at_scale(self, scale: float) -> Self:
        nodes = self.nodes
        new = self.replace(scale=scale)._on(nodes)
        new._is_stale = self._is_stale or is_stale(
            new._weights, nodes.ceiling, nodes.min_ess
        )
        return new

    def _resolved(self) -> Self:
        return self._renewed(_finite(self.eta)) if self._is_stale else self

    def _play_on_allowed_nodes(
        self, loss: Loss, wanted: Wanted, allowed: Array
    ) -> tuple[Self, RoundLog, Trace]:
        """Learn from one round that rules out all nodes but the `allowed`, if any."""
        after = self.total.plus(loss)
        domain = self.space.parameter_space
        rng = np.random.default_rng([self.setting.seed, self.n_rounds, _ALLOWED_STREAM])
        if domain.sparse_supports:  # particles cannot start from given points
            raise ValueError(RULED_OUT)
        found = allowed if len(allowed) else allowed_points(domain, after, rng)
        nodes = self.replace(total=after)._placed(_finite(self.eta), found)
        totals = np.where(nodes.totals < np.inf, self.total(nodes.points), np.inf)
        nodes = nodes.replace(totals=totals, born=self.total.n_rounds)
        return self.hand_over(self._on(nodes), loss, wanted)

    def _on(self, nodes: Nodes) -> Self:
        """The same density on other nodes."""
        new = self.replace(nodes=nodes, _is_stale=False)
        new._weights, new._log_factor, _ = nodes.weighed(self.eta)
        return new

    def _runs(self, values: Array, weights: Array, n_runs: int) -> Array:
        """The losses of independent runs that each pick a node in every round."""
        runs = np.empty((len(values), n_runs))
        if not n_runs:
            return runs
        for t in range(len(values)):
            rng = np.random.default_rng([self.seed, self.n_rounds + t, _RUNS_STREAM])
            counts = rng.multinomial(n_runs, weights[t] / weights[t].sum())
            runs[t] = rng.permuted(values[t].repeat(counts))
        return runs

    def _renewed(self, eta: float) -> Self:
        eta = min(eta, self._sharpest_rate())
        nodes = self.nodes.renewed(self.total, eta)
        if (
            nodes.shortfall < _TRIAL_SHORTFALL
            or self.n_rounds < _TRIAL_GROWTH * self._last_trial
            or not nodes.is_valley(self.total, eta)
        ):
            return self._on(nodes)
        # A thin, slanted valley takes many cells, but only one Gaussian.
        accuracy = _TRIAL_ACCURACY * self.space.intrinsic_dims * self.setting.accuracy
        setting = self.setting._replace(accuracy=accuracy)
        mixture = Mixture.start(setting, self.total, eta, nodes.leaders())
        if nodes.shortfall > _HOPELESS_SHORTFALL:
            better = mixture.efficiency > _LEAST_EFFICIENCY
        else:
            difference = abs(mixture.weighed(eta)[1] - nodes.weighed(eta)[1])
            better = mixture.efficiency > _GOOD_EFFICIENCY and mixture.is_unimodal
            better &= difference < _MASS_AGREEMENT * nodes.shortfall
        return self._on(mixture if better else nodes).replace(_last_trial=self.n_rounds)

    def _gap(self, loss: Loss, values: Array, expected: Array) -> float:
        """The mixability gap of the coming round, where the nodes cannot resolve it.

        It is log(∫ exp(-η (L + ℓ - E ℓ)) / ∫ exp(-η L)) / η, which tends to
        E ℓ - min ℓ as η grows.
        """
        nodes, eta = self.nodes, self.eta
        after = self.total.unfaded().add(loss, expected)
        moved = nodes.replace(totals=nodes.totals + values - expected)
        if eta == np.inf:
            return max(-moved.minimum(after), 0.0)
        before = nodes.replace(totals=np.where(values < np.inf, nodes.totals, np.inf))
        ratio = moved.renewed(after, eta).weighed(eta)[1] - before.weighed(eta)[1]
        return mixability_gap(0.0, ratio, eta)

    def draw(self, n_draws: int, call: int) -> tuple[Self, Array]:
        """Draws from the continuous density, not from the nodes."""
        if self.nodes.draws_from_weights:
            weights = self._weights[None]
            points = self.nodes.draw_by_weights(weights, n_draws, self.n_rounds, call)
            return self, self.space.to_actions(points)
        nodes, points = self.nodes.draw(self.total, _finite(self.eta), n_draws, call)
        return self.replace(nodes=nodes), self.setting.space.to_actions(points)

    def mean(self) -> Array:
        """The mean action."""
        actions = self.space.to_actions(self.nodes.points)
        return self._weights @ actions / self._weights.sum()

    def hints(self) -> Array:
        """The most promising nodes."""
        return self.nodes.leaders()

    def log_density(self, points: Array) -> Array:
        """The log density at points of the space."""
        log_density = self.nodes.tilted(self.eta)[1](self.total.on_actions(points))
        return self.setting.log_prior(points) + log_density
