"""Fast lanes, for learners that are given one round at a time.

Such a call has a few microseconds of arithmetic. So its kernels are bound to buffers
once, and each round moves only what the next action needs. The rounds are learnt in
full, as one batch, when the buffers are used up or anything else is asked for.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any

import numpy as np

from skhedge._driver.rounds import Rounds
from skhedge._driver.state import State
from skhedge._integrators.exact import ExactDensity
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point, kernel
from skhedge._rates.kernels import rate
from skhedge.losses import LABELS, NO_TARGETS, Loss

_FLOAT = np.dtype(np.float64)


class Lane(ABC):
    """A state, and up to `size` rounds that have come since, of the kind of `like`."""

    fitted, count = True, 0

    def __init__(self, state: State, like: Loss, size: int) -> None:
        self._state, self._size = (
            state,
            min(size, 1024, 1 + 2**15 // state.space.n_dims),
        )
        self.parameters: Any = state.parameters  # None once a step has failed

    @staticmethod
    @abstractmethod
    def suits(state: State, rounds: Rounds) -> bool:
        """Whether more such rounds can take this lane."""

    @abstractmethod
    def takes(self, X: Any, y: Any) -> bool:
        """Learn from X if it is one plain round. If not, the usual way must judge."""

    @abstractmethod
    def sample(self) -> Array:
        """One action, as the settled state would give it."""

    @abstractmethod
    def settled(self) -> State:
        """The state after the rounds."""

    def __reduce__(self) -> tuple[Any, ...]:
        return copy, (self.settled(),)


class QuadraticLane(Lane):
    """Affine or quadratic losses, for an exact density."""

    def __init__(self, state: State, like: Loss, size: int) -> None:
        super().__init__(state, like, size)
        density: Any = state.strategy
        self._origin, self._scale = density.total.origin, density.scale
        self._kind, self._losses, self._n_calls = like.kind, list[Loss](), 0
        self._rows = like.taylor_rows(self._origin).repeat(self._size + 1, axis=0)
        self._numerators = density.setting.rate.numerators(
            density.n_rounds, self._size + 1
        )
        self._rates, self._draws = (
            np.empty(len(self._rows)),
            np.empty((len(self._rows), 1, len(self._origin))),
        )
        total = density.widened(self._rows)
        step, bound = density.integrator(self._rows, self._numerators)
        self._for_step = total, *bound
        self._step = entry_point(step, 0.0, 0, 0, *self._for_step)
        draw, bound = density.drawer(self._rows, self._rates, self._draws)
        self._for_draw = total, *bound
        self._draw = entry_point(draw, 0, 0, 0, *self._for_draw)

    @staticmethod
    def suits(state: State, rounds: Rounds) -> bool:
        """Whether more such rounds can take this lane."""
        return (
            type(state.strategy) is ExactDensity
            and state.strategy.setting.rate.is_formula
            and state.decision == "sample"
            and rounds.labels is None
            and rounds.losses[0].is_one_round
        )

    def takes(self, X: Any, y: Any) -> bool:
        """Learn from X if it is one plain round. If not, the usual way must judge."""
        t = self.count
        if (
            not (
                getattr(X, "is_one_round", False)
                and X.kind == self._kind
                and not X.labels
            )
            or t == self._size
        ):
            return False
        self._rows[t] = X.taylor_rows(self._origin)
        self.parameters, parameters = None, self.parameters
        self._scale = self._step(self._scale, t, t + 1, *self._for_step)
        self._losses.append(X)
        self.count, self._n_calls, self.parameters = t + 1, 0, parameters
        return True

    def sample(self) -> Array:
        """One action, as the settled state would give it."""
        t = self.count
        self._rates[t] = rate(self._numerators[t], self._scale)
        self._draw(self._n_calls, t, t + 1, *self._for_draw)
        self._n_calls += 1
        return self._draws[t].copy()

    def settled(self) -> State:
        """The state after the rounds."""
        state, losses = self._state, self._losses[: self.count]
        if losses:
            state = state.after([losses[0].followed_by(losses[1:])])
        return state.replace(n_calls=self._n_calls)


class RowLane(Lane):
    """Rows of a table, for a point that follows gradients."""

    def __init__(self, state: State, like: Loss, size: int) -> None:
        super().__init__(state, like, size)
        n_dims, size = state.space.n_dims, self._size
        self._blank, self._shapes = (
            like.take(np.zeros(size, int)),
            ((n_dims,), (1, n_dims)),
        )
        self._least, self._targets = like._plain_rows  # type: ignore[misc]
        gradients = _, self._rows = self._blank.gradient_pointer(state.space)
        moving: Any = state.strategy.replace(point=state.strategy.mean())
        step, self._bound = moving.bind(
            gradients, np.empty((size, n_dims)), np.empty((2, size))
        )
        self._action, self._scale = moving.point[None], moving.scale
        self._step = entry_point(step, 0.0, 0, 0, *self._bound)

    @staticmethod
    def suits(state: State, rounds: Rounds) -> bool:
        """Whether more such rounds can take this lane."""
        loss, labels = rounds.losses[0], rounds.labels
        return (
            getattr(state.strategy, "looks_ahead", False)
            and labels is not None
            and labels.columns is None
            and loss.n_rounds == 1
            and loss._plain_rows is not None
        )

    def sample(self) -> Array:
        """One action, as the settled state would give it."""
        return self._action.copy()

    def takes(self, X: Any, y: Any) -> bool:
        """Learn from X if it is one plain round. If not, the usual way must judge."""
        if type(X) is list and X and type(X[0]) is float:
            X = np.array(X) if set(map(type, X)) == {float} else None
        t, targets = self.count, self._targets
        if not (
            type(X) is np.ndarray
            and X.dtype is _FLOAT
            and X.shape in self._shapes
            and t < self._size
        ):
            return False
        if targets == NO_TARGETS:
            y = 0.0
        elif not isinstance(y, (float, int, np.integer)):
            if not (type(y) is np.ndarray and y.shape == (1,) and y.dtype.kind in "fi"):
                return False
            y = y[0]
        if not _admit(self._rows, t, X.ravel(), float(y), self._least, targets):
            return False
        self.parameters, parameters = None, self.parameters
        self._scale = scale = self._step(self._scale, t, t + 1, *self._bound)
        if scale != scale:
            return False
        self.count, self.parameters = t + 1, parameters
        return True

    def settled(self) -> State:
        """The state after the rounds."""
        rows, n_dims = self._rows[: self.count], self._action.size
        y = np.zeros(len(rows)) if self._targets == NO_TARGETS else rows[:, n_dims]
        loss = self._blank.replace(_rows=(rows[:, :n_dims].copy(), y.copy()))
        return self._state.after([loss])


@kernel
def _admit(rows: Array, t: int, x: Array, y: float, least: float, targets: int) -> bool:
    """Copy a row in, and say whether it is beyond doubt."""
    n_sound = 0
    for i in range(len(x)):
        rows[t, i] = x[i]
        n_sound += (x[i] > least) & (abs(x[i]) < 1e50)
    if targets != NO_TARGETS:
        rows[t, len(x)] = y
    is_label = y == 0 or abs(y) == 1
    return n_sound == len(x) and (is_label if targets == LABELS else abs(y) < 1e50)
