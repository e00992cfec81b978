"""The interface of every loss."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_points, finite_array
from skhedge._numerics.pointers import FunctionPointer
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
    is_one_round: bool
    labels: Labels | None = None  # of the frame that it was made from
    is_quadratic = False  # whether the loss is at most quadratic, and has `taylor_rows`
    is_summable = False  # whether it has `collapsed`
    is_convex = False  # whether it is known to be convex
    is_analytic = True  # whether it has `taylor_sum`
    is_kinked = False  # whether `smoothed` changes it
    mixability = 0.0  # an a for which exp(-a loss) is concave on any set; 0 if none is
    # If the gradient's data start with x and y: what x is above, and what y holds.
    _plain_rows: tuple[float, int] | None = None

    def _set_rows(self, **parameters: tuple[Any, int]) -> None:
        """Store parameters, given with their number of axes in one round."""
        rows, counts, table = [], set(), None
        for name, (values, n_axes) in parameters.items():
            if n_axes == 1 and hasattr(values, "columns"):
                table = read_table(values, False, name=name).finite(name)
                values, self.labels = table.values, table.labels._replace(dates=None)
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
        self._rows, self.is_one_round = tuple(rows), not counts

    @property
    def n_rounds(self) -> int:
        """Number of rounds held."""
        return len(self._rows[0])

    @property
    def shape(self) -> tuple[int, ...]:
        """``(n_rounds,)``, or ``()`` for a single round."""
        return () if self.is_one_round else (self.n_rounds,)

    def __len__(self) -> int:
        if self.is_one_round:
            raise TypeError("The loss of a single round has no len() and no index.")
        return self.n_rounds

    def __getitem__(self, key: Any) -> Self:
        rounds = range(len(self))
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        if isinstance(key, int | np.integer):
            return self.take(slice(rounds[key], rounds[key] + 1)).replace(
                is_one_round=True
            )
        if isinstance(key, tuple) or np.ndim(key) > 1:
            raise IndexError("Losses have one axis, the rounds.")
        return self.take(key)

    def one_round(self, t: int) -> Self:
        """Round t as the loss of a single round."""
        return self.take(slice(t, t + 1)).replace(is_one_round=True)

    @property
    def table(self) -> Array | None:
        """The rows of the table that it was read from, if there was one."""
        record = self._record()
        return record.get(
            "X", record.get("coef", next(iter(record.get("table", [])), None))
        )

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
        values = self.values_at(points) + self.offsets[:, None]
        return values[0] if self.is_one_round else values

    def __repr__(self) -> str:
        rounds = "1 round" if self.n_rounds == 1 else f"{self.n_rounds} rounds"
        return f"<{type(self).__name__}: {rounds}, n_dims={self.n_dims}>"

    def _record(self) -> Record:
        return {
            **dict(zip(self._row_names, self._rows)),
            "n_dims": self.n_dims,
            "is_one_round": self.is_one_round,
            "labels": self.labels and self.labels.record(),
        }

    def _restore(self, record: Record) -> None:
        if self._row_names:
            self._rows = tuple(record[name] for name in self._row_names)
        self.n_dims, self.is_one_round = record["n_dims"], record["is_one_round"]
        self.labels = record["labels"] and Labels.restored(record["labels"])

    def take(self, key: Any) -> Self:
        return self.replace(
            _rows=tuple([row[key] for row in self._rows]), is_one_round=False
        )

    @property
    def is_builtin(self) -> bool:
        """Whether it runs no code of the user's, which may not be safe in threads."""
        return self.is_analytic

    @property
    def kind(self) -> Hashable:
        """What losses must share to be held in one object."""
        return type(self), self.n_dims

    def followed_by(self, others: Sequence[Self]) -> Self:
        if not others:
            return self.replace(is_one_round=False)
        rows = zip(self._rows, *(other._rows for other in others))
        return self.replace(_rows=tuple(map(np.concatenate, rows)), is_one_round=False)

    @property
    def offsets(self) -> Array:
        """Each round's constant. Leaving it out below preserves precision."""
        return np.zeros(self.n_rounds)

    @abstractmethod
    def values_at(self, points: Array) -> Array:
        """A new array of shape (n_rounds, n_points)."""

    def weighted_sum(self, points: Array, weights: Array, baselines: Array) -> Array:
        """The weighted sum over rounds of the values less their baselines."""
        total, size = np.zeros(len(points)), max(1, _BLOCK // len(points))
        for start in range(0, self.n_rounds, size):
            part = slice(start, start + size)
            values = self.take(part).values_at(points)
            values -= baselines[part, None]
            total += weights[part] @ values
        return total

    def values_played(self, points: Array) -> Array:
        """The loss of round t at points[t]."""
        rounds = (self.take(slice(t, t + 1)) for t in range(self.n_rounds))
        return np.array(
            [loss.values_at(s[None])[0, 0] for loss, s in zip(rounds, points)]
        )

    def taylor_rows(self, point: Array) -> Array:
        """A row a round: value, gradient and flat Hessian, left out if it is zero."""
        raise NotImplementedError

    def taylor_sum(self, point: Array, weights: Array) -> Array:
        """The weighted sum of the rows of `taylor_rows`."""
        return weights @ self.taylor_rows(point)

    def smoothed(self, radius: float) -> Self:
        """A convex lower bound with the kinks rounded off over about `radius`."""
        return self

    def collapsed(self, weights: Array) -> Self:
        """The weighted sum of the rounds, as one round."""
        raise NotImplementedError

    def gradient_pointer(self, space: ContinuumSpace) -> FunctionPointer:
        """The routine from a point to its gradient, with a row of data a round."""

        def replace(point: Array, row: Array) -> None:
            t = int(row[0])
            point[:] = self.take(slice(t, t + 1)).gradient_at(point.copy(), space)

        return replace, np.arange(float(self.n_rounds))[:, None]

    def gradient_at(self, point: Array, space: ContinuumSpace) -> Array:
        """The gradient of a single round."""
        return self.taylor_rows(point)[0, 1 : 1 + len(point)]

    @property
    def has_gradient(self) -> bool:
        """Whether the gradient is known, and not taken by finite differences."""
        return self.is_analytic

    @property
    def all_convex(self) -> bool:
        """Whether every round is convex, which may take work to find out."""
        return self.is_convex

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        """For each round, a Lipschitz constant on the space; inf if unknown."""
        return np.full(self.n_rounds, np.inf)

    def ranges_on(self, space: ContinuumSpace) -> Array:
        """For each round, a bound on the maximum minus the minimum; inf if unknown."""
        if not space.diameter:
            return np.zeros(self.n_rounds)
        return self.lipschitz_on(space) * space.diameter

    def exp_concavity_on(self, space: ContinuumSpace) -> Array:
        """For each round, an a for which exp(-a loss) is concave; 0 if unknown."""
        return np.zeros(self.n_rounds)

    def with_fingerprints(self, probes: Array, times: Array) -> Self:
        """The loss as a learner holds it, for rounds numbered `times`.

        A function's values at the `probes` are recorded when a round is first
        evaluated, here or in a slice, and are compared in each later evaluation. A
        loss that has probes already is returned as it is. Neither array is copied.
        """
        return self

    def record_fingerprints(self) -> None:
        """Evaluate at the probes now, if some round has not been evaluated yet."""
        return
