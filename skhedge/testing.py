"""Check that a learner, built in or your own, keeps the promises of skhedge."""

import inspect
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

from skhedge._learners.bandit_hedge import BanditHedge
from skhedge._learners.continuum_hedge import ContinuumHedge
from skhedge._learners.cover_hedge import CoverHedge
from skhedge._learners.dual_averaging import DualAveraging
from skhedge._learners.ensemble import LearnerEnsemble
from skhedge._learners.gradient_descent import OnlineGradientDescent
from skhedge._learners.leader import FollowTheLeader
from skhedge._learners.newton_step import OnlineNewtonStep
from skhedge._learners.regularized_leader import FollowTheRegularizedLeader
from skhedge._numerics.arrays import Array, check_count, check_positive
from skhedge.losses import (
    Absolute,
    LinearLoss,
    Link,
    Logistic,
    LogWealth,
    Loss,
    NetWealth,
    PolynomialLoss,
    QuadraticLoss,
    Squared,
    TableLoss,
    function_takes_y,
)
from skhedge.portfolio import UniversalPortfolio
from skhedge.spaces import Simplex

__all__ = ["check_learner"]

_N_ROUNDS = 48  # enough for adaptive rates to move and for nodes to be renewed
_MIDWAY = 20  # the round at which a stream is changed or a learner is saved
_CUTS = 0, 1, 2, 9, 10, 31, _N_ROUNDS  # single rounds and batches, in turn
_N_FEATURES = 3  # of a learner with no space
_ROUNDING = 1e-12  # of an action, relative to the width of the space
_REGRET_ERROR = 1e-7  # relative: the best action comes from a search
_SCALED_REGRET_ERROR = 1e-5  # a shift of 1,000 costs that search some digits
_UNITS = {"scale": 1e-7}, {"scale": 3e5}, {"shift": -1e3}
_EARLY, _LATE = 1000, 6000  # the rounds at which work and memory are compared
_BATCH = 250  # rounds a call until then
_N_COUNTED = 15  # single rounds, of whose work the median is taken
_MOST_GROWTH = 1.5  # refinement may add this much; growth with t gives 6 times
_MOST_BATCH_GROWTH = 1.2  # less, since the first batch also pays for the start
_NAMED = {"log_wealth": LogWealth(), "squared": Squared(), "absolute": Absolute()}
_SCALE_FREE = (  # at their default rates
    BanditHedge,
    ContinuumHedge,
    CoverHedge,
    DualAveraging,
    FollowTheLeader,
    FollowTheRegularizedLeader,
    LearnerEnsemble,
    OnlineGradientDescent,
    OnlineNewtonStep,
)


def check_learner(
    learner: Any,
    *,
    promises: Iterable[int] | None = None,
    losses: Callable[..., Any] | None = None,
    n_features: int | None = None,
    tolerance: float = 1e-4,
) -> None:
    """Run the promises of :doc:`/guarantees` on clones of a learner.

    Every action that is played must also lie in the learner's space.

    Parameters
    ----------
    learner : estimator
        It has ``fit``, ``partial_fit``, ``play`` and ``sample``, and is not changed.
        Attributes such as ``mean_`` and ``regret_`` are compared where it has them.
    promises : iterable of int, optional
        Which of the promises 1 to 7 to run. By default all, but for two that have
        conditions. Promise 3 is run on built-in learners and their subclasses, at
        default rates: name it if your own rule is free of the losses' units. Promise 7
        is run where the losses are linear or polynomial, except on `BanditHedge`.
    losses : callable, optional
        Makes the stream, as ``X`` or as a tuple ``(X, y)``, from an array of shape
        (n_rounds, n_features) that is uniform on [0.5, 1.5]. Promise 3 passes it the
        keywords ``scale`` and ``shift``, as far as it has them, by which to multiply
        and raise every loss. By default the stream suits the learner's ``loss``.
    n_features : int, optional
        Columns of that array. By default one a coordinate, or 3 if there is no space.
    tolerance : float, default=1e-4
        By how much batching may move an action, as a share of the space's width. The
        default admits sampled integrals and searches; formulas reach 1e-9.

    Raises
    ------
    AssertionError
        It names the first promise that is broken.

    Notes
    -----
    Promise 3 is checked for the units of the losses, not for those of coordinates.
    For promise 7, memory is the size of a pickle and work is the number of function
    calls, so no clock is read. Loops inside one compiled call are not seen.

    Examples
    --------
    >>> from skhedge import OnlineGradientDescent
    >>> from skhedge.spaces import Box
    >>> from skhedge.testing import check_learner
    >>> check_learner(OnlineGradientDescent(Box(0, 1)))
    >>> class Peeking(OnlineGradientDescent):
    ...     def play(self, X, y=None):
    ...         return self.partial_fit(X).sample(len(X))
    >>> check_learner(Peeking(Box(0, 1)))
    Traceback (most recent call last):
    AssertionError: Peeking breaks promise 1: No decision depends on its own or a ...
    """
    for method in ("get_params", "fit", "partial_fit", "play", "sample"):
        if isinstance(learner, type) or not hasattr(learner, method):
            raise TypeError(
                f"learner must be an instance with a method {method}, got {learner!r}."
            )
    trial = _Trial(learner, losses, n_features, check_positive(tolerance, "tolerance"))
    numbers = _applicable(trial) if promises is None else list(promises)
    if not numbers or not set(numbers) <= _PROMISES.keys():
        raise ValueError(f"promises must be numbers from 1 to 7, got {numbers}.")
    if 3 in numbers and not trial.in_other_units()[1]:
        raise ValueError("For promise 3, losses must take the keyword scale or shift.")
    # A bad parameter, or a stream that does not suit, raises its own error.
    trial.fresh().fit(*trial.stream(n_rounds=2).arguments)
    for number in sorted(numbers):
        try:
            _PROMISES[number].check(trial)
        except _OtherPromiseError as error:
            raise AssertionError(f"{type(learner).__name__} breaks {error}") from None
        except Exception as error:
            raise AssertionError(
                f"{type(learner).__name__} breaks {_statement(number)}\n"
                f"{type(error).__name__}: {error}"
            ) from error


class _OtherPromiseError(Exception):
    """A check has come upon a fault that is not the one that it looks for."""


class _Stream(NamedTuple):
    """Rounds as a learner takes them."""

    X: Any
    y: Array | None = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (self.X,) if self.y is None else (self.X, self.y)

    def part(self, start: int, stop: int | None = None) -> "_Stream":
        return _Stream(*(rounds[start:stop] for rounds in self.arguments))


class _Trial:
    """A learner under test, and streams that suit it."""

    def __init__(
        self,
        learner: Any,
        losses: Callable[..., Any] | None,
        n_features: int | None,
        tolerance: float,
    ) -> None:
        self.learner, self.losses, self.tolerance = learner, losses, tolerance
        self.space = space = getattr(learner, "space", None)
        self.has_space = space is not None
        if n_features is None:
            n_features = _N_FEATURES if space is None else space.n_dims
        self.n_features = check_count(n_features, "n_features")
        self.n_dims = self.n_features if space is None else space.n_dims
        if isinstance(learner, UniversalPortfolio):  # its limits are its default space
            self.loss: Any = NetWealth(learner.fee)
        else:
            loss = getattr(learner, "loss", "linear")
            self.loss = _NAMED.get(loss, loss) if isinstance(loss, str) else loss
            if space is None and hasattr(learner, "space"):
                self.space = Simplex(self.n_dims)
        self.bounds = np.array([[-1.0], [1.0]]).repeat(self.n_dims, axis=1)
        if self.space is not None and np.isfinite(self.space.bounds).all():
            self.bounds = np.asarray(self.space.bounds, float)
        self.width = float(np.ptp(self.bounds, axis=0).max()) or 1.0

    @property
    def is_wealth(self) -> bool:
        return isinstance(self.loss, LogWealth | NetWealth)

    def fresh(self, seed: int | None = 0) -> Any:
        learner = clone(self.learner)
        if "random_state" in learner.get_params(deep=False):
            learner.set_params(random_state=seed)
        return learner

    def table(self, seed: int = 0, n_rounds: int = _N_ROUNDS) -> Array:
        rng = np.random.default_rng(seed)
        return rng.uniform(0.5, 1.5, (n_rounds, self.n_features))

    def stream(self, table: Array | None = None, n_rounds: int = _N_ROUNDS) -> _Stream:
        if table is None:
            table = self.table(n_rounds=n_rounds)
        return _as_stream((self.losses or self._rows)(table))

    def _points(self, table: Array) -> Array:
        """A point of the bounding box for each row."""
        low, high = self.bounds
        columns = np.arange(table.shape[1]) % self.n_dims
        return low[columns] + (table - 0.5) * (high - low)[columns]

    def _rows(self, table: Array) -> Any:
        """What the learner's `loss` reads."""
        if self.is_wealth:
            return 1 + (table - 1) / 2  # milder, so that short positions survive
        features = table - 1  # of both signs, so that no learner rests in a corner
        if self.loss is None:  # as of a bandit, to which a table means actions
            return LinearLoss(features)
        if isinstance(self.loss, str):
            return features
        noise = np.sin(100 * table.sum(axis=1))  # depends on its own round alone
        if isinstance(self.loss, Logistic):
            return features, (noise > 0).astype(float)
        if isinstance(self.loss, Link):
            targets = features @ self.bounds.mean(axis=0) + noise * self.width / 4
            return (features, targets) if self.loss.needs_y else features
        points = self._points(table)
        takes_y = function_takes_y(self.loss, given=True)
        return (points, points[:, 0].copy()) if takes_y else points

    def as_losses(self, stream: _Stream) -> Any:
        """A stream as a `Loss` or a list of losses, if it is a table."""
        if isinstance(stream.X, Loss) or callable(next(iter(stream.X))):
            return stream.X
        if self.loss is None or isinstance(self.loss, str):
            return LinearLoss(stream.X)
        if isinstance(self.loss, Link | NetWealth):
            return self.loss(*stream.arguments)
        return TableLoss(self.loss, *stream.arguments)

    def in_other_units(self) -> tuple[_Stream, list[tuple[_Stream, float]]]:
        """A stream, and the same in other units, each with its factor on the regret."""
        if self.losses is None and self.is_wealth:  # it has a unit, but no origin
            stream = self.stream()
            return stream, [(_Stream(2 * stream.X), 1.0)]
        make = self.losses or self._quadratics
        keywords = inspect.signature(make).parameters.keys()
        return _as_stream(make(self.table())), [
            (_as_stream(make(self.table(), **units)), units.get("scale", 1.0))
            for units in _UNITS
            if units.keys() <= keywords
        ]

    def _quadratics(self, table: Array, scale: float = 1, shift: float = 0) -> Loss:
        centres = self._points(table[:, np.arange(self.n_dims) % table.shape[1]])
        return QuadraticLoss(
            scale * np.eye(self.n_dims) / self.width**2, centres, shift
        )

    def play(self, learner: Any, stream: _Stream) -> Array:
        return self._in_space(learner.play(*stream.arguments))

    def sample(self, learner: Any, n_samples: int = 1) -> Array:
        return self._in_space(learner.sample(n_samples))

    def _in_space(self, actions: Any) -> Array:
        actions = np.asarray(actions)
        if self.space is None:
            return actions
        inside = np.isfinite(actions).all(axis=1)
        if inside.all():
            inside = self.space.contains(actions)
        if not inside.all():
            raise _OtherPromiseError(
                "the promise that every action lies in its space.\n"
                f"{actions[~inside][0]} is outside {self.space!r}."
            )
        return actions

    def read(self, learner: Any, name: str) -> Any:
        """An attribute, or None if the learner does not have it."""
        try:
            return getattr(learner, name, None)
        except ValueError:
            if self.space is None or np.isfinite(self.space.bounds).all():
                raise
            return None  # on an unbounded space, the losses may have no minimum

    def summary(self, learner: Any) -> dict[str, Any]:
        names = "mean_", "learning_rate_", "cumulative_loss_", "n_rounds_"
        values = {name: self.read(learner, name) for name in names}
        return {name: value for name, value in values.items() if value is not None}

    def assert_near(self, one: Array, other: Array, share: float, what: str) -> None:
        """Assert that actions differ by at most a share of the space's width."""
        assert_allclose(one, other, rtol=1e-14, atol=share * self.width, err_msg=what)

    def assert_same_future(self, one: Any, other: Any, stream: _Stream) -> None:
        assert_equal(self.summary(one), self.summary(other))
        assert_equal(self.play(one, stream), self.play(other, stream), "later actions")
        assert_equal(self.read(one, "regret_"), self.read(other, "regret_"), "regret_")


def _as_stream(made: Any) -> _Stream:
    is_pair = isinstance(made, tuple) and not callable(made[0])
    return _Stream(*made) if is_pair else _Stream(made)


def _check_no_look_ahead(trial: _Trial) -> None:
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
            raise _OtherPromiseError(
                f"{_statement(6)}\nTwo runs with one seed on one stream differ."
            ) from None


def _check_batching(trial: _Trial) -> None:
    stream, tolerance = trial.stream(), trial.tolerance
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
    refitted = trial.fresh().fit(*stream.part(0, 5).arguments).fit(*stream.arguments)
    regret = trial.read(whole, "regret_")
    for learner, how in ((parts, "in parts"), (refitted, "after a second fit")):
        for name, expected in trial.summary(whole).items():
            found, what = getattr(learner, name), f"{name} {how}"
            if name == "mean_":
                trial.assert_near(found, expected, tolerance, what)
            else:
                assert_allclose(found, expected, tolerance, tolerance, err_msg=what)
        if regret is not None:
            error = max(tolerance, _REGRET_ERROR)
            assert_allclose(
                learner.regret_, regret, error, _ROUNDING, err_msg=f"regret_ {how}"
            )


def _check_units(trial: _Trial) -> None:
    stream, others = trial.in_other_units()
    plain = trial.fresh().fit(*stream.arguments)
    mean, regret = trial.read(plain, "mean_"), trial.read(plain, "regret_")
    draws, tolerance = trial.sample(plain, 5), 10 * trial.tolerance  # a shift rounds
    for other, factor in others:
        changed = trial.fresh().fit(*other.arguments)
        what = "The losses were " + ("shifted." if factor == 1 else f"x {factor:g}.")
        trial.assert_near(trial.sample(changed, 5), draws, tolerance, what)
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


def _bad_calls(trial: _Trial, stream: _Stream) -> Iterator[tuple[Any, ...]]:
    """Arguments whose last round is bad, each with the error that it should raise."""
    losses = trial.as_losses(stream)
    rounds = [losses[t] for t in range(len(losses))]
    for error in (KeyboardInterrupt, ZeroDivisionError):
        yield error, [*rounds, _raising(error)]
    if isinstance(stream.X, np.ndarray) and stream.X.dtype == float:
        table = stream.X.copy()
        table[-1] = np.inf
        yield None, *stream._replace(X=table).arguments


def _check_failed_calls(trial: _Trial) -> None:
    stream = trial.stream(n_rounds=12)
    before, after = stream.part(0, 6), stream.part(6)
    twin = trial.fresh().fit(*before.arguments)
    summary, actions = trial.summary(twin), trial.play(twin, after)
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


def _check_ownership(trial: _Trial) -> None:
    learner, twin = trial.fresh(), trial.fresh()
    calls = ("fit", 0, 10), ("play", 10, 15), ("partial_fit", 15, _MIDWAY)
    for method, start, stop in calls:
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
            value[...] = 7


def _saved(learner: Any) -> bytes:
    """The learner's pickle. Only cloudpickle can name a class made in a function."""
    kind = type(learner)
    is_local = (
        getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is not kind
    )
    return (cloudpickle if is_local else pickle).dumps(learner)


def _global_random_state() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002


def _check_saving(trial: _Trial) -> None:
    state, stream = _global_random_state(), trial.stream()
    learner = trial.fresh(seed=None).fit(*stream.part(0, _MIDWAY).arguments)
    learner.sample()
    restored = pickle.loads(_saved(learner))
    draws = trial.sample(restored, 2), trial.sample(learner, 2)
    if _global_random_state() == state:
        assert_equal(*draws, "the next draws")
        trial.assert_same_future(restored, learner, stream.part(_MIDWAY))
    if _global_random_state() != state:
        raise AssertionError("The state of numpy.random or of random has moved.")


def _count_calls(work: Callable[[], Any]) -> int:
    """The number of calls of functions, in Python or compiled, that `work` makes."""
    count, profiler = 0, sys.getprofile()

    def note(frame: Any, event: str, argument: Any) -> None:
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(profiler)
    return count


def _one_round(learner: Any, stream: _Stream) -> None:
    learner.sample()
    learner.partial_fit(*stream.arguments)


def _costs(learner: Any, stream: _Stream, start: int, stop: int) -> Array:
    """Calls a round up to `stop`, calls of a single round after it, and bytes kept."""
    in_batches = sum(
        _count_calls(
            partial(learner.partial_fit, *stream.part(t, t + _BATCH).arguments)
        )
        for t in range(start, stop, _BATCH)
    )
    size = len(_saved(learner))
    learner = deepcopy(learner)  # since `sample` may keep a pool, of a size that varies
    singly = [
        _count_calls(partial(_one_round, learner, stream.part(t, t + 1)))
        for t in range(stop, stop + _N_COUNTED)
    ]
    return np.array([in_batches / (stop - start), np.median(singly), size])


def _check_flat_cost(trial: _Trial) -> None:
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


class _Promise(NamedTuple):
    check: Callable[[_Trial], None]
    text: str


_PROMISES = {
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
    7: _Promise(_check_flat_cost, "Time and memory per round do not grow."),
}


def _statement(number: int) -> str:
    return f"promise {number}: {_PROMISES[number].text}"


def _with_members(learner: Any) -> list[Any]:
    """The learner, and those that it is an ensemble of."""
    members: Any = learner.learners if isinstance(learner, LearnerEnsemble) else None
    if members is None:
        return [learner]
    if not isinstance(members, list | tuple):
        members = [members]
    return [learner, *(each for member in members for each in _with_members(member))]


def _has_default_rates(learner: Any) -> bool:
    """Whether it is a built-in learner, or a subclass, whose rates were left alone."""
    rates = (getattr(learner, name, "auto") for name in ("theta", "beta", "epsilon"))
    return (
        isinstance(learner, _SCALE_FREE)
        and getattr(learner, "rate", None) is None
        and all(rate == "auto" for rate in rates)
    )


def _applicable(trial: _Trial) -> list[int]:
    """The promises whose conditions hold."""
    numbers, learners = [1, 2, 4, 5, 6], _with_members(trial.learner)
    if all(map(_has_default_rates, learners)) and trial.in_other_units()[1]:
        numbers.append(3)
    losses = trial.as_losses(trial.stream(n_rounds=2))
    is_summed = isinstance(losses, PolynomialLoss) or (
        isinstance(losses, Loss) and losses.is_quadratic
    )
    if is_summed and not any(isinstance(each, BanditHedge) for each in learners):
        numbers.append(7)
    return numbers
