"""The interface of every loss."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_points, finite_array
from skhedge._numerics.routines import Routine
from skhedge._saving import Record, SavedValue
from skhedge._tables import Labels, read_table, read_target
from skhedge.spaces import ContinuumSpace

_BLOCK = 2**15  # values computed at a time, so that they stay in the cache
NO_TARGETS, NUMBERS, LABELS = range(3)


class Loss(SavedValue, ABC):
    """The loss of one round, or of many rounds along a leading axis.

    A loss owns copies of its arrays and never changes. Many rounds have
    ``shape``, ``len`` and NumPy-style indexing, so scikit-learn can split them.

    Attributes
    ----------
    n_dims : int or None
        Number of coordinates of an action; None if the loss does not say.
    n_rounds : int
    shape : tuple
        ``(n_rounds,)``, or ``()`` for a single round.

    Examples
    --------
    >>> from skhedge.losses import LinearLoss
    >>> losses = LinearLoss([[1, 0], [0, 1], [1, 1]])
    >>> losses.shape, losses[1:].shape, losses[0].shape
    ((3,), (2,), ())
    >>> losses([[0.2, 0.5]]).ravel()
    array([0.2, 0.5, 0.7])
    """

    n_dims: int | None = None
    _rows: tuple[Array, ...]  # the parameters, each with a leading axis of rounds
    _row_names: tuple[str, ...] = ()  # theirs in the saved record
    _single: bool
    _labels: Labels | None = None  # of the frame that it was made from
    _closed_form = False  # whether the loss is at most quadratic, and has `_taylor`
    _sums = False  # whether it has `_collapsed`
    _convex = False  # whether it is known to be convex
    _analytic = True  # whether it has `_taylor_sum`
    _kinked = False  # whether `_smoothed` changes it
    _mixability = 0.0  # an a for which exp(-a loss) is concave on any set; 0 if none is
    # If the data of `_gradients` start with x and y: what x is above, and what y holds.
    _plain_rows: tuple[float, int] | None = None

    def _set_rows(self, **parameters: tuple[Any, int]) -> None:
        """Store parameters, given with their number of axes in one round."""
        rows, counts, table = [], set(), None
        for name, (values, n_axes) in parameters.items():
            if n_axes == 1 and hasattr(values, "columns"):
                table = read_table(values, False, name=name).finite(name)
                values, self._labels = table.values, table.labels._replace(dates=None)
            elif table and not n_axes and np.ndim(values):
                values = read_target(values, table, name=name)
            array = finite_array(values, name)
            if array.ndim <= n_axes:
                array = array[(None,) * (n_axes + 1 - array.ndim)]
            elif array.ndim == n_axes + 1:
                counts.add(len(array))
            else:
                raise ValueError(
                    f"{name} has shape {array.shape}, but takes {n_axes} axes for "
                    f"one round or {n_axes + 1} for many."
                )
            rows.append(array)
        if len(counts) > 1:
            raise ValueError(
                f"{', '.join(parameters)} disagree on the number of rounds: their "
                f"shapes are {[np.shape(values) for values, _ in parameters.values()]}."
            )
        for n in counts:
            rows = [
                row if len(row) == n else np.broadcast_to(row, (n, *row.shape[1:]))
                for row in rows
            ]
        self._rows, self._single = tuple(rows), not counts

    @property
    def n_rounds(self) -> int:
        """Number of rounds held."""
        return len(self._rows[0])

    @property
    def shape(self) -> tuple[int, ...]:
        """``(n_rounds,)``, or ``()`` for a single round."""
        return () if self._single else (self.n_rounds,)

    def __len__(self) -> int:
        if self._single:
            raise TypeError("The loss of a single round has no len() and no index.")
        return self.n_rounds

    def __getitem__(self, key: Any) -> Self:
        rounds = range(len(self))
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        if isinstance(key, int | np.integer):
            return self._take(slice(rounds[key], rounds[key] + 1))._with(_single=True)
        if isinstance(key, tuple) or np.ndim(key) > 1:
            raise IndexError("Losses have one axis, the rounds.")
        return self._take(key)

    def __call__(self, points: ArrayLike) -> Array:
        """Evaluate the loss.

        Parameters
        ----------
        points : array-like of shape (n_points, n_dims)

        Returns
        -------
        ndarray of shape (n_points,), or (n_rounds, n_points) for many rounds
        """
        points = check_points(points, self.n_dims or np.shape(points)[-1])
        values = self._values(points) + self._offsets[:, None]
        return values[0] if self._single else values

    def __repr__(self) -> str:
        rounds = "1 round" if self.n_rounds == 1 else f"{self.n_rounds} rounds"
        return f"<{type(self).__name__}: {rounds}, n_dims={self.n_dims}>"

    def _record(self) -> Record:
        return {
            **dict(zip(self._row_names, self._rows)),
            "n_dims": self.n_dims,
            "is_one_round": self._single,
            "labels": self._labels and self._labels.record(),
        }

    def _restore(self, record: Record) -> None:
        if self._row_names:
            self._rows = tuple(record[name] for name in self._row_names)
        self.n_dims, self._single = record["n_dims"], record["is_one_round"]
        self._labels = record["labels"] and Labels.restored(record["labels"])

    def _take(self, key: Any) -> Self:
        return self._with(_rows=tuple([row[key] for row in self._rows]), _single=False)

    @property
    def _is_ours(self) -> bool:
        """Whether it runs no code of the user's, which may not be safe in threads."""
        return self._analytic

    @property
    def _kind(self) -> Hashable:
        """What losses must share to be held in one object."""
        return type(self), self.n_dims

    def _followed_by(self, others: Sequence[Self]) -> Self:
        if not others:
            return self._with(_single=False)
        rows = zip(self._rows, *(other._rows for other in others))
        return self._with(_rows=tuple(map(np.concatenate, rows)), _single=False)

    @property
    def _offsets(self) -> Array:
        """Each round's constant. Leaving it out below preserves precision."""
        return np.zeros(self.n_rounds)

    @abstractmethod
    def _values(self, points: Array) -> Array:
        """A new array of shape (n_rounds, n_points)."""

    def _sum(self, points: Array, weights: Array, baselines: Array) -> Array:
        """The weighted sum over rounds of the values less their baselines."""
        total, size = np.zeros(len(points)), max(1, _BLOCK // len(points))
        for start in range(0, self.n_rounds, size):
            part = slice(start, start + size)
            values = self._take(part)._values(points)
            values -= baselines[part, None]
            total += weights[part] @ values
        return total

    def _at(self, points: Array) -> Array:
        """The loss of round t at points[t]."""
        rounds = (self._take(slice(t, t + 1)) for t in range(self.n_rounds))
        return np.array(
            [loss._values(s[None])[0, 0] for loss, s in zip(rounds, points)]
        )

    def _taylor(self, point: Array) -> Array:
        """A row a round: value, gradient and flat Hessian, left out if it is zero."""
        raise NotImplementedError

    def _taylor_sum(self, point: Array, weights: Array) -> Array:
        """The weighted sum of the rows of `_taylor`."""
        return weights @ self._taylor(point)

    def _smoothed(self, radius: float) -> Self:
        """A convex lower bound with the kinks rounded off over about `radius`."""
        return self

    def _collapsed(self, weights: Array) -> Self:
        """The weighted sum of the rounds, as one round."""
        raise NotImplementedError

    def _gradients(self, space: ContinuumSpace) -> Routine:
        """The routine from a point to its gradient, with a row of data a round."""

        def replace(point: Array, row: Array) -> None:
            t = int(row[0])
            point[:] = self._take(slice(t, t + 1))._gradient(point.copy(), space)

        return replace, np.arange(float(self.n_rounds))[:, None]

    def _gradient(self, point: Array, space: ContinuumSpace) -> Array:
        """The gradient of a single round."""
        return self._taylor(point)[0, 1 : 1 + len(point)]

    @property
    def _all_convex(self) -> bool:
        """Whether every round is convex, which may take work to find out."""
        return self._convex

    def _lipschitz(self, space: ContinuumSpace) -> Array:
        """For each round, a Lipschitz constant on the space; inf if unknown."""
        return np.full(self.n_rounds, np.inf)

    def _ranges(self, space: ContinuumSpace) -> Array:
        """For each round, a bound on the maximum minus the minimum; inf if unknown."""
        if not space.diameter:
            return np.zeros(self.n_rounds)
        return self._lipschitz(space) * space.diameter

    def _exp_concavity(self, space: ContinuumSpace) -> Array:
        """For each round, an a for which exp(-a loss) is concave; 0 if unknown."""
        return np.zeros(self.n_rounds)

    def _stamped(self, probes: Array, times: Array) -> Self:
        """The loss as it is to be stored, for rounds numbered `times`."""
        return self
