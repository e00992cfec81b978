"""The parameter `loss` of a learner with features, on many points and rows."""

from typing import Any

import numpy as np

from skhedge._numerics.arrays import Array, for_kernels
from skhedge._numerics.functions import UserFunction
from skhedge._numerics.jit import entry_point, kernel
from skhedge.losses import Absolute, Link, Loss, Squared, function_takes_y

_NAMED = {"squared": Squared(), "absolute": Absolute()}
_MOST_VALUES = 2**14  # in one call, so that NumPy's temporaries stay in the cache
LARGEST = 1e100  # squares of losses are summed
_CERTAIN = np.empty((0, 1))  # the chances where each row has one y
_DIAGONAL = 48  # rows at a time, each with its own action


class ContextLoss:
    """A function f(points, X, y) or f(points, X), or a link between an action and y."""

    def __init__(self, loss: Any, n_dims: int) -> None:
        loss = _NAMED.get(loss, loss) if isinstance(loss, str) else loss
        if not callable(loss) or isinstance(loss, Loss | type):
            raise ValueError(
                f"loss must be a function f(points, X, y), one of {list(_NAMED)} or a "
                f"link such as Pinball(0.9), got {loss!r}."
            )
        self._link = loss if isinstance(loss, Link) else None
        if self._link and (n_dims > 1 or not self._link.needs_y):
            raise ValueError(
                f"A link must compare a 1-D action with y, but this is {loss!r} on "
                f"{n_dims} coordinates. Give a function f(points, X, y)."
            )
        self.takes_y = bool(self._link) or function_takes_y(loss, given=True)
        self._function = UserFunction.of_snapshot(loss, "loss")

    def values(self, points: Array, X: Array, y: Array) -> Array:
        """Of shape (n_rows, n_points). `y` has a column for each target."""
        if self._link and y.shape[1] > 1:
            raise ValueError(
                f"{self._link!r} takes one target, but y has {y.shape[1]}."
            )
        if self._link:
            return self._link.value(points.T.repeat(len(y), axis=0), y).astype(float)
        if not self.takes_y:
            return self._function(points, X)
        return self._function(points, X, y[:, 0] if y.shape[1] == 1 else y)

    def means(
        self, points: Array, X: Array, y: Array, chances: Array = _CERTAIN
    ) -> Array:
        """The mean for each row of X over its rows of `y`, checked.

        `chances` has a column for each of those, and a row for each row of X or none.
        """
        out = np.empty((len(X), len(points)))
        n_repeats = chances.shape[1]
        size = max(_MOST_VALUES // (n_repeats * len(points)), 1)
        for start in range(0, len(X), size):
            rows, part = X[start : start + size], out[start : start + size]
            own = y[start * n_repeats : (start + size) * n_repeats]
            values = self.values(points, rows.repeat(n_repeats, axis=0), own)
            arguments = for_kernels(values), chances[start : start + size], part
            if not entry_point(_average, *arguments)(*arguments):
                t, i = np.argwhere(~(np.abs(part) < LARGEST))[0]
                guessed = " and a y that the model thinks possible" * (n_repeats > 1)
                raise ValueError(
                    f"The loss is {part[t, i]} at the action {points[i]}, for the "
                    f"features {rows[t]}{guessed}. It must be finite, and below 1e100. "
                    "To rule out actions, pass within=."
                )
        return out

    def played(self, actions: Array, X: Array, y: Array) -> Array:
        """The loss of each row's own action."""
        parts = (slice(t, t + _DIAGONAL) for t in range(0, len(X), _DIAGONAL))
        return np.concatenate(
            [self.means(actions[at], X[at], y[at]).diagonal() for at in parts]
        )


@kernel
def _average(values: Array, chances: Array, out: Array) -> bool:
    """Average the same number of rows into each of `out`; say if all are moderate."""
    n_repeats, n_bad = chances.shape[1], 0
    for t in range(len(out)):
        out[t] = 0.0
        for k in range(n_repeats):
            chance = chances[t, k] if len(chances) else 1.0
            for i in range(out.shape[1]):
                out[t, i] += chance * values[t * n_repeats + k, i]
        for i in range(out.shape[1]):
            n_bad += not abs(out[t, i]) < LARGEST
    return n_bad == 0
