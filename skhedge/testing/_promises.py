"""The promises, and a check of each."""

import pickle
import random
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_equal

from skhedge._numerics.arrays import Array
from skhedge.testing._costs import check_flat_cost
from skhedge.testing._trial import N_ROUNDS, OtherPromiseError, Stream, Trial, saved

_MIDWAY = 20  # the round at which a stream is changed or a learner is saved
_CUTS = 0, 1, 2, 9, 10, 31, N_ROUNDS  # single rounds and batches, in turn
_ROUNDING = 1e-12  # of an action, relative to the width of the space
_REGRET_ERROR = 1e-7  # relative: the best action comes from a search
_SCALED_REGRET_ERROR = 1e-5  # a shift of 1,000 costs that search some digits
_SHIFTED_SLACK = 10  # times the tolerance of an action, since a shift rounds the losses
_N_DRAWS = 5  # that are compared between units; one might agree by chance
_N_FORGOTTEN = 5  # rounds of a first fit, which a second must forget
_N_AROUND_FAILURE = 6  # rounds before and after a failed call; few, as it is repeated
_OWNED_CALLS = ("fit", 0, 10), ("play", 10, 15), ("partial_fit", 15, _MIDWAY)
_FOREIGN_VALUE = 7  # overwrites arrays; it is far from any value of a table


def _check_no_look_ahead(trial: Trial) -> None:
    actions = trial.play(trial.fresh(), trial.stream())
    for t in (0, _MIDWAY):
        table = trial.table()
        table[t:] = trial.table(seed=1)[t:]
        changed = trial.play(trial.fresh(), trial.stream(table))
        try:
            what = f"The losses from round {t} on changed an action up to that round."
            trial.assert_near(changed[: t + 1], actions[: t + 1], _ROUNDING, what)
        except AssertionError:
            if np.array_equal(trial.play(trial.fresh(), trial.stream()), actions):
                raise
            raise OtherPromiseError(
                f"{statement(6)}\nTwo runs with one seed on one stream differ."
            ) from None


def _check_batching(trial: Trial) -> None:
    stream = trial.stream()
    tolerance = trial.tolerance
    whole, parts = trial.fresh(), trial.fresh()
    actions = trial.play(whole, stream)
    for i, (start, stop) in enumerate(pairwise(_CUTS)):
        what = f"The stream in parts and in one call, from round {start}."
        if start or trial.has_space:
            trial.assert_near(trial.sample(parts)[0], actions[start], tolerance, what)
            trial.sample(parts, 3)
            trial.read(parts, "regret_")
            if hasattr(parts, "log_density"):
                parts.log_density(actions[:2])
        if i % 2:
            played = trial.play(parts, stream.part(start, stop))
            trial.assert_near(played, actions[start:stop], tolerance, what)
        else:
            parts.partial_fit(*stream.part(start, stop).arguments)
    refitted = trial.fresh().fit(*stream.part(0, _N_FORGOTTEN).arguments)
    refitted.fit(*stream.arguments)
    regret = trial.read(whole, "regret_")
    for learner, how in ((parts, "in parts"), (refitted, "after a second fit")):
        for name, expected in trial.summary(whole).items():
            found = getattr(learner, name)
            what = f"{name} {how}"
            if name == "mean_":
                trial.assert_near(found, expected, tolerance, what)
            else:
                assert_allclose(found, expected, tolerance, tolerance, err_msg=what)
        if regret is not None:
            error = max(tolerance, _REGRET_ERROR)
            assert_allclose(
                learner.regret_, regret, error, _ROUNDING, err_msg=f"regret_ {how}"
            )


def _check_units(trial: Trial) -> None:
    stream, others = trial.in_other_units()
    plain = trial.fresh().fit(*stream.arguments)
    mean = trial.read(plain, "mean_")
    regret = trial.read(plain, "regret_")
    draws = trial.sample(plain, _N_DRAWS)
    tolerance = _SHIFTED_SLACK * trial.tolerance
    for other, factor in others:
        changed = trial.fresh().fit(*other.arguments)
        what = "The losses were " + ("shifted." if factor == 1 else f"x {factor:g}.")
        trial.assert_near(trial.sample(changed, _N_DRAWS), draws, tolerance, what)
        if mean is not None:
            trial.assert_near(changed.mean_, mean, tolerance, what)
        if regret is not None:
            error = _SCALED_REGRET_ERROR + trial.tolerance
            assert_allclose(
                changed.regret_ / factor, regret, error, _ROUNDING, err_msg=what
            )


def _raising(error: type[BaseException]) -> Callable[[Array], Array]:
    def loss(points: Array) -> Array:
        raise error

    return loss


def _bad_calls(trial: Trial, stream: Stream) -> Iterator[tuple[Any, ...]]:
    """Arguments whose last round is bad, each with the error that it should raise."""
    losses = trial.as_losses(stream)
    rounds = [losses[t] for t in range(len(losses))]
    for error in (KeyboardInterrupt, ZeroDivisionError):
        yield error, [*rounds, _raising(error)]
    if isinstance(stream.X, np.ndarray) and stream.X.dtype == float:
        table = stream.X.copy()
        table[-1] = np.inf
        yield None, *stream._replace(X=table).arguments


def _check_failed_calls(trial: Trial) -> None:
    stream = trial.stream(n_rounds=2 * _N_AROUND_FAILURE)
    before = stream.part(0, _N_AROUND_FAILURE)
    after = stream.part(_N_AROUND_FAILURE)
    twin = trial.fresh().fit(*before.arguments)
    summary = trial.summary(twin)
    actions = trial.play(twin, after)
    for method in ("fit", "partial_fit", "play"):
        for error, *arguments in _bad_calls(trial, after):
            learner = trial.fresh().fit(*before.arguments)
            try:
                getattr(learner, method)(*arguments)
            except BaseException as raised:  # of any kind: it may refuse functions
                if not (isinstance(raised, Exception) or type(raised) is error):
                    raise
                what = f"after a failed {method}"
                assert_equal(trial.summary(learner), summary, what)
                assert_equal(trial.play(learner, after), actions, what)
            else:
                if error:
                    raise AssertionError(f"{method} hid a loss's {error.__name__}.")


def _check_ownership(trial: Trial) -> None:
    learner, twin = trial.fresh(), trial.fresh()
    for method, start, stop in _OWNED_CALLS:
        table = trial.table()[start:stop]
        getattr(twin, method)(*trial.stream(table.copy()).arguments)
        stream = trial.stream(table)
        result = getattr(learner, method)(*stream.arguments)
        _overwrite(table, *stream.arguments, result)
    twin.sample()
    _overwrite(
        learner.sample(), *(trial.read(learner, n) for n in ("mean_", "best_action_"))
    )
    best = trial.read(twin, "best_action_")
    assert_equal(trial.read(learner, "best_action_"), best, "best_action_")
    trial.assert_same_future(learner, twin, trial.stream().part(_MIDWAY))


def _overwrite(*values: Any) -> None:
    for value in values:
        if isinstance(value, np.ndarray) and value.flags.writeable:
            value[...] = _FOREIGN_VALUE


def _global_random_state() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002


def _check_saving(trial: Trial) -> None:
    state = _global_random_state()
    stream = trial.stream()
    learner = trial.fresh(seed=None).fit(*stream.part(0, _MIDWAY).arguments)
    learner.sample()
    restored = pickle.loads(saved(learner))
    draws = trial.sample(restored, 2), trial.sample(learner, 2)
    if _global_random_state() == state:
        assert_equal(*draws, "the next draws")
        trial.assert_same_future(restored, learner, stream.part(_MIDWAY))
    if _global_random_state() != state:
        raise AssertionError("The state of numpy.random or of random has moved.")


class _Promise(NamedTuple):
    check: Callable[[Trial], None]
    text: str


PROMISES = {
    1: _Promise(
        _check_no_look_ahead, "No decision depends on its own or a later round."
    ),
    2: _Promise(
        _check_batching, "Any way of cutting a stream into calls gives the same result."
    ),
    3: _Promise(_check_units, "Scaling or shifting all losses changes no decision."),
    4: _Promise(
        _check_failed_calls,
        "A call that raises or is interrupted leaves the learner as it was.",
    ),
    5: _Promise(
        _check_ownership, "Later changes to your arrays change nothing in the learner."
    ),
    6: _Promise(
        _check_saving,
        "A saved learner resumes exactly. No global random state is used.",
    ),
    7: _Promise(check_flat_cost, "Time and memory per round do not grow."),
}


def statement(number: int) -> str:
    return f"promise {number}: {PROMISES[number].text}"
