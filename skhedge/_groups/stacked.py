"""Learners whose state has a fixed shape, as the rows of one table."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from skhedge._groups.members import Call, Members, joined, shared_out
from skhedge._numerics.arrays import Array
from skhedge._numerics.threads import each
from skhedge._saving import Record
from skhedge._tables import Labels

_PART = 2**17  # numbers in the states of a part, which then stay in the cache
_LEAST_PART = 16  # keys; fewer would not repay a call
_TRAVELLING = 4  # times as many keys in a part that goes to another process
_MOST_BLOCKS = 32  # of the history, that a look at one key searches without merging


class Rule(ABC):
    """How one kind of estimator advances many states at once.

    A state is a vector like `first`. A rule is made from `estimator` and the table's
    `labels`, in each process anew: it may hold the addresses of compiled code.
    """

    first: Array
    methods: tuple[str, ...]  # that it takes
    is_thread_safe = True  # whether it runs no code of the user's

    def __init__(self, estimator: Any, labels: Labels | None) -> None:
        self.estimator, self.labels = estimator, labels

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.estimator, self.labels)

    def started(self, seeds: Array) -> Array:
        """The first states of keys with these seeds."""
        return np.tile(self.first, (len(seeds), 1))

    @abstractmethod
    def run(self, states: Array, call: Call) -> tuple[Any, Array | None]:
        """Advance `states` in place. Give the result, and any rows of history."""

    @abstractmethod
    def learner(
        self, state: Array, history: Array | None, seed: int, labels: Labels | None
    ) -> Any:
        """The estimator that has this state, and has had these rows."""


class _Block(NamedTuple):
    """Rows of the history, by slot and then by time."""

    slots: Array
    rows: Array


class Stacked(Members):
    """A `Rule`, a state for each slot, and the history that regret needs."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.labels, self.n_slots = rule, rule.labels, 0
        self.states = np.empty((0, len(rule.first)))  # with room to spare
        self.history: list[_Block] = []

    def takes(self, call: Call) -> bool:
        """Whether it is a plain call on numbers."""
        is_plain = call.X is None or (
            type(call.X) is np.ndarray and call.X.dtype == float
        )
        is_taken = call.method in self.rule.methods
        return is_plain and is_taken and not (call.per_row or call.options)

    def run(self, call: Call, n_jobs: int | None) -> tuple[Any, Callable[[], None]]:
        """The result for the rows, and a function that makes the changes."""
        n_known = np.searchsorted(call.slots, self.n_slots)
        rule = self.rule
        size = max(_PART // len(rule.first), _LEAST_PART)
        if n_jobs is not None:  # then states travel, and each part costs far more
            size *= _TRAVELLING
        states = np.empty((len(call.slots), len(rule.first)))
        states[n_known:] = rule.started(call.seeds[n_known:])
        parts = call.parts(size)
        tasks = [
            (rule, states[k * size :][:size], part) for k, part in enumerate(parts)
        ]

        def fetched(task: tuple[Rule, Array, Call]) -> tuple[Rule, Array, Call]:
            _, own, part = task
            known = part.slots[part.slots < self.n_slots]
            self.states.take(known, axis=0, out=own[: len(known)], mode="clip")
            return task

        each(fetched, tasks)
        after, results, rows = zip(
            *shared_out(_run, tasks, n_jobs, rule.is_thread_safe)
        )
        if n_jobs is not None:
            states = np.concatenate(after)
        history, table = self.history, self.states
        if rows[0] is not None:
            slots = call.slots.repeat(np.diff(call.starts))
            history = [*history, _Block(slots, np.concatenate(rows))]
        n_slots = max(call.slots[-1] + 1, self.n_slots)
        if len(states) == n_slots:
            table = states
        elif n_slots > len(table):
            table = np.resize(table, (max(n_slots, 2 * len(table)), table.shape[1]))

        def commit() -> None:
            if table is not states:
                table[call.slots] = states
            self.states, self.n_slots, self.history = table, int(n_slots), history

        return joined(list(results)), commit

    def _merged(self) -> _Block:
        slots, rows = map(np.concatenate, zip(*self.history))
        order = np.argsort(slots, kind="stable")
        return _Block(slots[order], rows[order])

    def learner(self, slot: int, seed: int) -> Any:
        """A copy of one key's learner."""
        if len(self.history) > _MOST_BLOCKS:
            self.history = [self._merged()]
        parts = [
            rows[slice(*slots.searchsorted([slot, slot + 1]))]
            for slots, rows in self.history
        ]
        rows = np.concatenate(parts) if any(map(len, parts)) else None
        return self.rule.learner(self.states[slot].copy(), rows, seed, self.labels)

    def only(self, slots: Array) -> Self:
        """A copy with just these slots."""
        new = copy(self)
        places = np.full(self.n_slots, -1)
        new.states = self.states[slots]
        new.n_slots = len(slots)
        if len(slots) < self.n_slots:
            places[slots] = np.arange(len(slots))
            blocks = ((places[old], rows) for old, rows in self.history)
            new.history = [
                _Block(own[own >= 0], rows[own >= 0]) for own, rows in blocks
            ]
        return new

    def record(self) -> Record:
        """What is saved."""
        history = self._merged()._asdict() if self.history else None
        return {"states": self.states[: self.n_slots].copy(), "history": history}

    def restore(self, record: Record) -> None:
        """Undo `record`."""
        self.states, self.n_slots = np.array(record["states"]), len(record["states"])
        self.history = [_Block(**record["history"])] if record["history"] else []


def _run(rule: Rule, states: Array, call: Call) -> tuple[Array, Any, Array | None]:
    # joblib may hand out a read-only map.
    states = np.require(states, requirements=["C", "W"])
    return states, *rule.run(states, call)
