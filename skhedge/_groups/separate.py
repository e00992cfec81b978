"""A learner of its own for each key, called in a loop."""

from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone

from skhedge._estimator import Estimator
from skhedge._groups.members import Call, Members, joined, shared_out
from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge.model_selection import RegretSearchCV

_PARTS_A_JOB = 4  # so that uneven keys even out, and a lost worker loses little


def seed_names(estimator: Any) -> list[str]:
    """The parameters that seed an estimator: its own, or else those of its steps."""
    names = [name for name in estimator.get_params() if name.endswith("random_state")]
    return ["random_state"] if "random_state" in names else names


def seeded(estimator: Any, seed: int) -> Any:
    """A new learner for the key that has this seed."""
    return clone(estimator).set_params(
        **dict.fromkeys(seed_names(estimator), int(seed))
    )


def copied(learner: Any) -> Any:
    """A copy that can go on by itself. Most estimators swap in a new state."""
    is_swapped = isinstance(learner, Estimator) and not isinstance(
        learner, RegretSearchCV
    )
    return (
        copy(learner)
        if is_swapped and not hasattr(learner, "steps")
        else deepcopy(learner)
    )


class Separate(Members):
    """A list of estimators."""

    def __init__(self, estimator: Any, learners: list[Any]) -> None:
        self.estimator, self.learners = estimator, learners

    def takes(self, call: Call) -> bool:
        """It takes any call."""
        return True

    def run(self, call: Call, n_jobs: int | None) -> tuple[Any, Callable[[], None]]:
        """The result for the rows, and a function that makes the changes."""
        known, n_parts = self.learners, _PARTS_A_JOB * effective_n_jobs(n_jobs)
        tasks = [
            (
                self.estimator,
                [known[s] if s < len(known) else None for s in part.slots],
                part,
            )
            for part in call.parts(-(-len(call.slots) // n_parts))
        ]
        learners, results = zip(*shared_out(_run, tasks, n_jobs, in_threads=False))

        def commit() -> None:
            new = known + [None] * (call.slots[-1] + 1 - len(known))
            for slot, learner in zip(
                call.slots, (one for part in learners for one in part)
            ):
                new[slot] = learner
            self.learners = new

        return joined(list(results)), commit

    def learner(self, slot: int, seed: int) -> Any:
        """A copy of one key's learner."""
        return copied(self.learners[slot])

    def only(self, slots: Array) -> Self:
        """A copy with just these slots."""
        return type(self)(self.estimator, [self.learners[slot] for slot in slots])

    def record(self) -> Record:
        """What is saved."""
        return {"learners": self.learners}

    def restore(self, record: Record) -> None:
        """Undo `record`."""
        self.learners = record["learners"]


def _run(estimator: Any, learners: list[Any], call: Call) -> tuple[list[Any], Any]:
    """Copies of the learners after the call, and its result. None is a new learner."""
    after, results = [], []
    for k, learner in enumerate(learners):
        learner = (
            seeded(estimator, call.seeds[k]) if learner is None else copied(learner)
        )
        try:
            results.append(_result(learner, call.of_keys(k, k + 1)))
        except Exception as error:
            error.slot = call.slots[k]  # type: ignore[attr-defined]
            raise
        after.append(learner)
    return after, joined(results)


def _result(learner: Any, call: Call) -> Any:
    method = getattr(learner, call.method)
    options = call.per_row | call.options
    if call.method in ("partial_fit", "play"):
        result = method(call.X, call.y, **options)
        if result is learner:
            return None
        played = np.asarray(result)  # a pipeline's warm-up has no actions
        warm_up = np.full((call.starts[1] - len(played), *played.shape[1:]), np.nan)
        return np.concatenate([warm_up, played]) if len(warm_up) else played
    if call.method == "score":
        return np.full(call.starts[1], method(call.X, call.y, **options))
    if call.X is not None:
        return method(call.X, **options)
    # One draw at a time, as for a key that is named again in a later call.
    each = [
        {name: own[t] for name, own in call.per_row.items()}
        for t in range(call.starts[1])
    ]
    return joined([method(**own | call.options) for own in each])
