"""The parameter `loss` of a learner with features, on many points and rows."""

from typing import Any

import numpy as np

from skhedge._numerics.arrays import Array, first_not_finite
from skhedge._numerics.functions import UserFunction
from skhedge.losses import Absolute, Link, Loss, Squared, function_takes_y

_NAMED = {"squared": Squared(), "absolute": Absolute()}
_MOST_VALUES = 2**14  # in one call, so that NumPy's temporaries stay in the cache
_LARGEST = 1e100  # squares of losses are summed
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
            return self._link.value(np.tile(points.T, (len(y), 1)), y)
        if not self.takes_y:
            return self._function(points, X)
        return self._function(points, X, y[:, 0] if y.shape[1] == 1 else y)

    def means(self, points: Array, X: Array, y: Array, n_repeats: int = 1) -> Array:
        """The mean for each row of X over its `n_repeats` rows of `y`, checked."""
        out = np.empty((len(X), len(points)))
        size = max(_MOST_VALUES // (n_repeats * len(points)), 1)
        shares = np.full(n_repeats, 1 / n_repeats)
        for start in range(0, len(X), size):
            rows, own = (
                X[start : start + size],
                y[start * n_repeats :][: size * n_repeats],
            )
            if n_repeats == 1:
                out[start : start + size] = self.values(points, rows, own)
                continue
            values = self.values(points, rows.repeat(n_repeats, axis=0), own)
            with np.errstate(invalid="ignore"):
                out[start : start + size] = shares @ values.reshape(
                    len(rows), n_repeats, -1
                )
        if not (out.min() > -_LARGEST and out.max() < _LARGEST):
            at = max(
                first_not_finite(np.where(abs(out) < _LARGEST, 0, np.nan).ravel()), 0
            )
            guessed = " and a y that the model thinks possible" * (n_repeats > 1)
            raise ValueError(
                f"The loss is {out.flat[at]} at the action {points[at % len(points)]}, "
                f"for the features {X[at // len(points)]}{guessed}. It must be finite, "
                "and below 1e100. To rule out actions, pass within=."
            )
        return out

    def played(self, actions: Array, X: Array, y: Array) -> Array:
        """The loss of each row's own action."""
        parts = (slice(t, t + _DIAGONAL) for t in range(0, len(X), _DIAGONAL))
        return np.concatenate(
            [self.means(actions[at], X[at], y[at]).diagonal() for at in parts]
        )
