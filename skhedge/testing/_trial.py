"""A learner under test, and the streams that it is tried on."""

import inspect
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

from skhedge._numerics.arrays import Array, check_count
from skhedge.losses import (
    Absolute,
    LinearLoss,
    Link,
    Logistic,
    LogWealth,
    Loss,
    NetWealth,
    QuadraticLoss,
    Squared,
    TableLoss,
    function_takes_y,
)
from skhedge.portfolio import UniversalPortfolio
from skhedge.spaces import Simplex

N_ROUNDS = 48  # enough for adaptive rates to move and for nodes to be renewed
_N_FEATURES = 3  # of a learner with no space
_LOW, _HIGH = 0.5, 1.5  # of a table's values: about 1, so that they can be relatives
_NOISE_FREQUENCY = 100  # so high that the sine of a row's sum looks unrelated to it
_NOISE_SIZE = 0.25  # of the space's width, so that the best action is inside it
_ACTION_RTOL = 1e-14  # actions far from 0 round by more than a share of the width
# Far apart, and no powers of 2, by which floating point would scale exactly.
_UNITS = {"scale": 1e-7}, {"scale": 3e5}, {"shift": -1e3}
_NAMED = {"log_wealth": LogWealth(), "squared": Squared(), "absolute": Absolute()}


class OtherPromiseError(Exception):
    """A check has come upon a fault that is not the one that it looks for."""


class Stream(NamedTuple):
    """Rounds as a learner takes them."""

    X: Any
    y: Array | None = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (self.X,) if self.y is None else (self.X, self.y)

    def part(self, start: int, stop: int | None = None) -> Stream:
        return Stream(*(rounds[start:stop] for rounds in self.arguments))


class Trial:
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

    def table(self, seed: int = 0, n_rounds: int = N_ROUNDS) -> Array:
        rng = np.random.default_rng(seed)
        return rng.uniform(_LOW, _HIGH, (n_rounds, self.n_features))

    def stream(self, table: Array | None = None, n_rounds: int = N_ROUNDS) -> Stream:
        if table is None:
            table = self.table(n_rounds=n_rounds)
        return _as_stream((self.losses or self._rows)(table))

    def _points(self, table: Array) -> Array:
        """A point of the bounding box for each row."""
        low, high = self.bounds
        columns = np.arange(table.shape[1]) % self.n_dims
        return low[columns] + (table - _LOW) / (_HIGH - _LOW) * (high - low)[columns]

    def _rows(self, table: Array) -> Any:
        """What the learner's `loss` reads."""
        if self.is_wealth:
            return 1 + (table - 1) / 2  # milder, so that short positions survive
        features = table - 1  # of both signs, so that no learner rests in a corner
        if self.loss is None:  # as of a bandit, to which a table means actions
            return LinearLoss(features)
        if isinstance(self.loss, str):
            return features
        # The noise depends on its own round alone.
        noise = np.sin(_NOISE_FREQUENCY * table.sum(axis=1))
        if isinstance(self.loss, Logistic):
            return features, (noise > 0).astype(float)
        if isinstance(self.loss, Link):
            targets = (
                features @ self.bounds.mean(axis=0) + _NOISE_SIZE * self.width * noise
            )
            return (features, targets) if self.loss.needs_y else features
        points = self._points(table)
        takes_y = function_takes_y(self.loss, given=True)
        return (points, points[:, 0].copy()) if takes_y else points

    def as_losses(self, stream: Stream) -> Any:
        """A stream as a `Loss` or a list of losses, if it is a table."""
        if isinstance(stream.X, Loss) or callable(next(iter(stream.X))):
            return stream.X
        if self.loss is None or isinstance(self.loss, str):
            return LinearLoss(stream.X)
        if isinstance(self.loss, Link | NetWealth):
            return self.loss(*stream.arguments)
        return TableLoss(self.loss, *stream.arguments)

    def in_other_units(self) -> tuple[Stream, list[tuple[Stream, float]]]:
        """A stream, and the same in other units, each with its factor on the regret."""
        if self.losses is None and self.is_wealth:  # it has a unit, but no origin
            stream = self.stream()
            return stream, [(Stream(2 * stream.X), 1.0)]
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

    def play(self, learner: Any, stream: Stream) -> Array:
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
            raise OtherPromiseError(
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
        assert_allclose(
            one, other, rtol=_ACTION_RTOL, atol=share * self.width, err_msg=what
        )

    def assert_same_future(self, one: Any, other: Any, stream: Stream) -> None:
        assert_equal(self.summary(one), self.summary(other))
        assert_equal(self.play(one, stream), self.play(other, stream), "later actions")
        assert_equal(self.read(one, "regret_"), self.read(other, "regret_"), "regret_")


def _as_stream(made: Any) -> Stream:
    is_pair = isinstance(made, tuple) and not callable(made[0])
    return Stream(*made) if is_pair else Stream(made)


def saved(learner: Any) -> bytes:
    """The learner's pickle. Only cloudpickle can name a class made in a function."""
    kind = type(learner)
    is_local = (
        getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is not kind
    )
    return (cloudpickle if is_local else pickle).dumps(learner)
