"""Promise 7: work and memory per round, counted without a clock."""

import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge.testing._trial import Stream, Trial, saved

_EARLY, _LATE = 1000, 6000  # the rounds at which work and memory are compared
_BATCH = 250  # rounds a call until then
_N_COUNTED = 15  # single rounds, of whose work the median is taken
_MOST_GROWTH = 1.5  # refinement may add this much; growth with t gives 6 times
_MOST_BATCH_GROWTH = 1.2  # less, since the first batch also pays for the start


def _count_calls(work: Callable[[], Any]) -> int:
    """The number of calls of functions, in Python or compiled, that `work` makes."""
    count = 0
    profiler = sys.getprofile()

    def note(frame: Any, event: str, argument: Any) -> None:
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(profiler)
    return count


def _one_round(learner: Any, stream: Stream) -> None:
    learner.sample()
    learner.partial_fit(*stream.arguments)


def _costs(learner: Any, stream: Stream, start: int, stop: int) -> Array:
    """Calls a round up to `stop`, calls of a single round after it, and bytes kept."""
    in_batches = sum(
        _count_calls(
            partial(learner.partial_fit, *stream.part(t, t + _BATCH).arguments)
        )
        for t in range(start, stop, _BATCH)
    )
    size = len(saved(learner))
    learner = deepcopy(learner)  # since `sample` may keep a pool, of a size that varies
    singly = [
        _count_calls(partial(_one_round, learner, stream.part(t, t + 1)))
        for t in range(stop, stop + _N_COUNTED)
    ]
    return np.array([in_batches / (stop - start), np.median(singly), size])


def check_flat_cost(trial: Trial) -> None:
    stream = trial.stream(n_rounds=_LATE + _N_COUNTED)
    names = "Calls a round in a batch", "Calls of a single round", "Bytes kept"
    limits = np.array([_MOST_BATCH_GROWTH, _MOST_GROWTH, _MOST_GROWTH])
    # Loading a kernel takes thousands of calls, once. So some rounds are rehearsed,
    # and a failure counts only if it comes twice.
    _costs(trial.fresh(), stream, 0, _BATCH)
    for _ in range(2):
        learner = trial.fresh()
        early = _costs(learner, stream, 0, _EARLY)
        late = _costs(learner, stream, _EARLY, _LATE)
        if (late <= limits * early).all():
            return
    i = (late / (limits * early)).argmax()
    raise AssertionError(
        f"{names[i]}: {early[i]:g} by round {_EARLY}, but {late[i]:g} by round {_LATE}."
    )
