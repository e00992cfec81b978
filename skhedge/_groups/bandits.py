"""`BanditHedge` learners in one dimension, advanced together by compiled loops."""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self, cast

import numpy as np
from joblib import effective_n_jobs

from skhedge._bandit.pending import Backlog
from skhedge._bandit.policy import PROPENSITY, model_record
from skhedge._bandit.strategy import Bandit, enter_losses
from skhedge._driver.parameters import is_auto
from skhedge._groups.bandit_steps import (
    ACTION,
    COUNTERS,
    DRAWN,
    OBSERVED,
    Shared,
    draw_all,
    learn_all,
    match_all,
    model_of,
    policy_vector,
)
from skhedge._groups.members import Call, Members, joined, shared_out
from skhedge._groups.ragged import Ragged
from skhedge._groups.separate import seeded
from skhedge._learners.bandit_hedge import BanditHedge, place_unmatched, read_density
from skhedge._numerics.arrays import Array, for_kernels, seed_of
from skhedge._rates.schedule import RateSchedule
from skhedge._saving import Record
from skhedge._tables import Labels, read_table, read_target, required_target
from skhedge.spaces import Box, FiniteSpace

_PART = 2**10  # keys, which repay the calls from Python
_OPTIONS = {"sample": "return_density", "partial_fit": "density"}  # that it takes
_NONE = np.empty(0)


class _States(NamedTuple):
    """An entry for each bandit; see `bandit_steps`."""

    policies: Ragged
    draws: Ragged
    blocks: Ragged
    counters: Array
    ticks: Array  # as in `PendingFeedback`


class Bandits(Members):
    """The states of the bandits. They take draws, and feedback on actions."""

    def __init__(self, estimator: BanditHedge, labels: Labels | None) -> None:
        self.estimator, self.labels = estimator, labels
        self._first = seeded(estimator, 0)
        bandit = _bandit_of(self._first)
        policy = bandit.policy
        self._policy = policy_vector(policy.model, policy.mix, policy.corners)
        vectors = [Ragged.of(_NONE, _NONE) for _ in range(3)]
        ticks = np.empty((0, *bandit.pending.ticks.shape))
        self.states = _States._make([*vectors, np.zeros(0, COUNTERS), ticks])

    @staticmethod
    def applies(estimator: Any) -> bool:
        """Whether it is a plain bandit on an interval, or on points of one."""
        if type(estimator) is not BanditHedge:
            return False
        space = estimator.space
        is_interval = type(space) is Box and space.intrinsic_dims == space.n_dims == 1
        return (
            (is_interval or (type(space) is FiniteSpace and space.n_dims == 1))
            and estimator.loss is None
            and estimator.decision == "sample"
            and not is_auto(estimator.discount)
        )

    def takes(self, call: Call) -> bool:
        """Whether it is a plain draw, or feedback on actions."""
        given = {k for k, v in (call.per_row | call.options).items() if v is not None}
        if call.method not in _OPTIONS or given - {_OPTIONS[call.method]}:
            return False
        if call.method == "sample":
            return call.X is None
        return type(call.X) is np.ndarray and call.X.dtype == float

    def _counters(self, slots: Array, seeds: Array) -> tuple[Array, Array]:
        """Copies of the counters and ticks; first ones, for slots that are new."""
        own = self.states
        bandit = _bandit_of(self._first)
        known = slots[: np.searchsorted(slots, len(own.counters))]
        counters = own.counters.take(known)
        ticks = own.ticks.take(known, axis=0)
        if len(known) == len(slots):
            return counters, ticks
        new = np.zeros(len(slots) - len(known), COUNTERS)
        new["seed"] = list(map(seed_of, seeds[len(known) :]))
        new["due"] = bandit.policy.block_size
        first_ticks = np.tile(bandit.pending.ticks, (len(new), 1, 1))
        return np.append(counters, new), np.append(ticks, first_ticks, axis=0)

    def _taken(self, slots: Array) -> _States:
        """A copy of the states in these slots."""
        vectors = [part.take(slots, _NONE) for part in self.states[:3]]
        return _States._make([*vectors, *self._counters(slots, _NONE)])

    def _needed(self, call: Call) -> tuple[_States, Array]:
        """The states without what the call will not read, and the slots it refits."""
        own, slots = self.states, call.slots
        counters, ticks = self._counters(slots, call.seeds)
        if call.method == "sample":
            read, filled, refitted = slots, slots[:0], slots[:0]
        else:
            is_due = counters["n_rounds"] + np.diff(call.starts) >= counters["due"]
            read, filled, refitted = slots[is_due], slots, slots[is_due]
        vectors = (
            own.policies.take(read, self._policy),
            own.draws.take(slots, _NONE),
            own.blocks.take(filled, _NONE),
        )
        return _States(*vectors, counters, ticks), refitted

    def run(self, call: Call, n_jobs: int | None) -> tuple[Any, Callable[[], None]]:
        """The result for the rows, and a function that makes the changes."""
        parts = call.parts(min(_PART, -(-len(call.slots) // effective_n_jobs(n_jobs))))
        before, refitted = zip(*map(self._needed, parts))
        tasks = [(self._first, states, part) for states, part in zip(before, parts)]
        step = _sampled if call.method == "sample" else _learnt
        after, results = zip(*shared_out(step, tasks, n_jobs, in_threads=True))
        own = self.states
        if (n_new := call.slots[-1] + 1 - len(own.counters)) > 0:
            own = own._replace(
                counters=np.append(own.counters, np.zeros(n_new, COUNTERS)),
                ticks=np.append(own.ticks, np.zeros((n_new, 3, 1)), axis=0),
            )

        def commit() -> None:
            for vectors, first in zip(own[:3], (self._policy, _NONE, _NONE)):
                vectors.extend(len(own.counters), first)
            for part, new, slots in zip(parts, after, refitted):
                own.policies.put(slots, new.policies)
                own.draws.put(part.slots, new.draws)
                if call.method != "sample":
                    own.blocks.put(part.slots, new.blocks)
                own.counters.put(part.slots, new.counters)
                own.ticks[part.slots] = new.ticks
            self.states = own

        return joined(list(results)), commit

    def learner(self, slot: int, seed: int) -> BanditHedge:
        """A copy of one key's learner."""
        one = self._taken(np.array([slot]))
        policy, draws, block = (part.flat()[0] for part in one[:3])
        own = dict(zip(COUNTERS.names or (), one.counters[0].item()))
        is_fitted = own["n_rounds"] > 0
        record = self._first._record()
        record |= {
            "seed": own["seed"],
            "is_fitted": is_fitted,
            "labels": (self.labels or Labels(1)).record() if is_fitted else None,
            "n_calls": own["n_calls"],
        }
        record["regret"]["loss"] = own["loss"]
        record["rule"]["policy"] = model_record(model_of(policy))
        record["rule"]["observations"] = block.reshape(-1, OBSERVED)
        record["rule"]["pending"] = {
            "draws": draws.reshape(-1, DRAWN),
            "n_answered": own["n_rounds"],
            "n_after_last_answer": own["behind"],
            "steps": one.ticks[0],
            "rounding": own["rounding"],
            "backlog": {name: own[name] for name in Backlog._fields},
        }
        learner = seeded(self.estimator, seed)
        learner._restore(record)
        return learner

    def only(self, slots: Array) -> Self:
        """A copy with just these slots."""
        new = copy(self)
        new.states = self._taken(slots)
        return new

    def record(self) -> Record:
        """What is saved."""
        own = self.states
        record: Record = {
            name: dict(zip(("values", "ends"), part.flat()))
            for name, part in zip(own._fields, own[:3])
        }
        counters = {name: own.counters[name].copy() for name in COUNTERS.names or ()}
        return record | {"counters": counters, "steps": own.ticks.copy()}

    def restore(self, record: Record) -> None:
        """Undo `record`."""
        counters = np.zeros(len(record["steps"]), COUNTERS)
        for name, values in record["counters"].items():
            counters[name] = values
        vectors = [Ragged.of(**record[name]) for name in _States._fields[:3]]
        self.states = _States._make([*vectors, counters, np.array(record["steps"])])


def _bandit_of(learner: BanditHedge) -> Bandit:
    return cast(Bandit, learner._now().strategy)


def _sampled(first: BanditHedge, states: _States, call: Call) -> tuple[_States, Any]:
    """The states after the draws, and what `sample` gives."""
    bandit = _bandit_of(first)
    policies, draws, _, counters, _ = states
    coordinates = bandit.coordinates
    counters = for_kernels(counters)
    z = (np.arange(coordinates.n_points)[:, None] + 0.5) / max(coordinates.n_points, 1)
    points = coordinates.points(z)[:, 0].copy()
    rows = draw_all(
        policies.vectors,
        draws.vectors,
        counters,
        for_kernels(call.starts),
        coordinates.maps,
        coordinates.faces,
        points,
    )
    states = states._replace(counters=counters)
    actions = rows[:, ACTION:]
    if not call.options.get("return_density"):
        return states, actions
    return states, (
        actions,
        rows[:, PROPENSITY] * np.exp(coordinates.log_uniform(actions)),
    )


def _learnt(first: BanditHedge, states: _States, call: Call) -> tuple[_States, None]:
    """The states after the feedback."""
    bandit = _bandit_of(first)
    table = read_table(call.X, False, ordered=False).finite()
    table.labels.after(Labels(1), "BanditHedge")
    losses = read_target(required_target(call.y, first), table, plus_infinity=True)
    density = (call.per_row | call.options).get("density")
    given = _NONE if density is None else read_density(bandit, table, density)
    observations = np.empty((len(losses), OBSERVED))
    enter_losses(losses, observations)

    # joblib may hand out read-only maps of these.
    counters, ticks, starts = map(
        for_kernels, (states.counters, states.ticks, call.starts)
    )
    match_all(
        states.draws.vectors, counters, ticks, starts, table.values, given, observations
    )
    for k in np.flatnonzero(counters["n_missing"]):
        rows = slice(starts[k], starts[k + 1])
        place_unmatched(
            bandit.replace(n_rounds=counters["n_rounds"][k]),
            table._replace(values=table.values[rows]),
            given[rows],
            ticks[k, 1],
            observations[rows, PROPENSITY:],
        )
    policy = bandit.policy
    rate = cast(RateSchedule, bandit.policy.rate)
    shared = Shared(policy.setting, policy.discount, rate.theta, rate.alpha)
    learn_all(
        states.policies.vectors,
        states.blocks.vectors,
        counters,
        starts,
        observations,
        shared,
    )
    return states._replace(counters=counters, ticks=ticks), None
