"""The interface of every loss."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import (
    Array,
    check_points,
    finite_array,
    is_finite_number,
    read_only,
)
from skhedge._numerics.pointers import FunctionPointer
from skhedge._numerics.snapshot import Snapshots
from skhedge._saving import Record, SavedValue
from skhedge._tables import Labels, read_table, read_target
from skhedge.losses._differences import gradient_within
from skhedge.losses._subclasses import comparable, guard_methods
from skhedge.spaces import ContinuumSpace

_BLOCK = 2**15  # values computed at a time, so that they stay in the cache
# What `Loss` itself keeps in an object. A subclass's other attributes are its settings.
_BOOKKEEPING = frozenset({"_rows", "_copies", "is_one_round", "labels"})


def _repeated_to(n: int, rows: list[Array]) -> list[Array]:
    return [
        row if len(row) == n else np.broadcast_to(row, (n, *row.shape[1:]))
        for row in rows
    ]


class Loss(SavedValue, ABC):
    """The loss of one round, or of many rounds along a leading axis.

    A loss owns copies of its arrays and never changes. Many rounds have
    ``shape``, ``len`` and NumPy-style indexing, so scikit-learn can split them.

    For a loss of your own, subclass this. Call `set_rows` in ``__init__`` with the
    parameters that differ between rounds, and give `values_at`. That is enough for
    every learner. Any other attribute holds for all the rounds of the object, and
    a learner keeps a copy of it. You may add `gradient_at`, which replaces finite
    differences, and `lipschitz_on` or ``is_convex = True``, which yield a proven
    ``optimality_gap_``. The methods must read nothing that changes later.

    Attributes
    ----------
    n_dims : int or None
        Number of coordinates of an action; None if the loss does not say.
    n_rounds : int
    rows : tuple of ndarray
        The parameters given to `set_rows`, each with a leading axis of rounds.
    is_convex : bool
        Whether every round is known to be convex. False by default.
    has_gradient : bool
        Whether the gradient is known, and not taken by finite differences.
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

    The distance to each round's customer:

    >>> import numpy as np
    >>> from skhedge import FollowTheLeader
    >>> from skhedge.losses import Loss
    >>> from skhedge.spaces import Box
    >>> class Distance(Loss):
    ...     is_convex = True
    ...
    ...     def __init__(self, customer):
    ...         self.set_rows(customer=(customer, 1))
    ...         self.n_dims = self.rows[0].shape[1]
    ...
    ...     def values_at(self, points):
    ...         (customers,) = self.rows
    ...         return np.linalg.norm(points - customers[:, None], axis=2)
    ...
    ...     def lipschitz_on(self, space):
    ...         return np.ones(self.n_rounds)
    >>> depot = FollowTheLeader(Box(0, 10)).fit(Distance([[1.0], [9.0]]))
    >>> depot.partial_fit(Distance([2.0])).best_action_.round(3)
    array([2.])
    """

    n_dims: int | None = None
    _rows: tuple[Array, ...]  # the parameters, each with a leading axis of rounds
    _row_names: tuple[str, ...] = ()  # theirs in the saved record
    is_one_round: bool
    labels: Labels | None = None  # of the frame that it was made from
    is_quadratic = False  # whether the loss is at most quadratic, and has `taylor_rows`
    is_summable = False  # whether it has `collapsed`
    is_convex = False  # whether it is known to be convex
    is_analytic = False  # whether it has `taylor_sum`; true if it has `taylor_rows`
    is_kinked = False  # whether `smoothed` changes it
    mixability = 0.0  # an a for which exp(-a loss) is concave on any set; 0 if none is

    _is_users = False  # whether the class is from outside this package
    _copies: Any = None  # what a `snapshot` holds, so that later ones can share it

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "taylor_rows" in vars(cls) and "is_analytic" not in vars(cls):
            cls.is_analytic = True
        cls._is_users = not cls.__module__.startswith("skhedge.")
        if cls._is_users:
            guard_methods(cls)

    def set_rows(self, **parameters: tuple[Any, int]) -> None:
        """Store the parameters that differ between rounds. Call it in ``__init__``.

        Parameters
        ----------
        **parameters : pairs (array-like, int)
            Each value with the number of axes that it has in one round: 0 for a
            number, 1 for a vector. With one axis more, it holds many rounds, and
            the others are repeated to match. They are copied to `rows` as floats.
        """
        rows = []
        counts = set()
        table = None
        for name, (values, n_axes) in parameters.items():
            if n_axes == 0 and is_finite_number(values):
                rows.append(np.array([float(values)]))
                continue
            if n_axes == 1 and hasattr(values, "columns"):
                table = read_table(values, False, name=name).finite(name)
                values = table.values
                self.labels = table.labels._replace(dates=None)
            elif table and not n_axes and np.ndim(values):
                values = read_target(values, table, name=name)
            array = finite_array(values, name)
            if array.ndim == n_axes + 1:
                counts.add(len(array))
            elif array.ndim > n_axes:
                raise ValueError(
                    f"{name} has shape {array.shape}, but takes {n_axes} axes for "
                    f"one round or {n_axes + 1} for many."
                )
            while array.ndim <= n_axes:
                array = array[None]
            rows.append(array)
        if len(counts) > 1:
            raise ValueError(
                f"{', '.join(parameters)} disagree on the number of rounds: their "
                f"shapes are {[np.shape(values) for values, _ in parameters.values()]}."
            )
        if counts:
            rows = _repeated_to(max(counts), rows)
        self._rows = tuple(rows)
        self.is_one_round = not counts

    @property
    def rows(self) -> tuple[Array, ...]:
        """The parameters, each with a leading axis of rounds. They are read-only."""
        return tuple(map(read_only, self._rows))

    @property
    def n_rounds(self) -> int:
        """Number of rounds held."""
        try:
            return len(self._rows[0])
        except AttributeError, IndexError:
            raise TypeError(
                f"{type(self).__name__}.__init__ must call set_rows with at least one "
                "parameter, as in self.set_rows(target=(target, 1))."
            ) from None

    @property
    def shape(self) -> tuple[int, ...]:
        """``(n_rounds,)``, or ``()`` for a single round."""
        n_rounds = self.n_rounds
        return () if self.is_one_round else (n_rounds,)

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
        rows: Record = dict(zip(self._row_names, self._rows))
        if self._is_users and not rows:
            rows = {"rows": list(self._rows)}
        return {
            **rows,
            "n_dims": self.n_dims,
            "is_one_round": self.is_one_round,
            "labels": self.labels and self.labels.record(),
        }

    def _restore(self, record: Record) -> None:
        if self._row_names:
            self._rows = tuple(record[name] for name in self._row_names)
        elif "rows" in record:
            self._rows = tuple(record["rows"])
        self.n_dims, self.is_one_round = record["n_dims"], record["is_one_round"]
        self.labels = record["labels"] and Labels.restored(record["labels"])

    def take(self, key: Any) -> Self:
        """The rounds that a slice or an array of indices selects."""
        return self.replace(
            _rows=tuple([row[key] for row in self._rows]), is_one_round=False
        )

    @property
    def is_builtin(self) -> bool:
        """Whether it runs no code of the user's, which may not be safe in threads."""
        return self.is_analytic and not self._is_users

    @property
    def kind(self) -> Hashable:
        """What losses must share to be held in one object."""
        if not self._is_users:
            return type(self), self.n_dims
        settings = [(k, comparable(v)) for k, v in self._settings().items()]
        return type(self), frozenset(settings), *[row.shape[1:] for row in self._rows]

    def _settings(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in _BOOKKEEPING}

    def followed_by(self, others: Sequence[Self]) -> Self:
        """These rounds, and then those of `others`, which are of the same `kind`."""
        if not others:
            return self.replace(is_one_round=False)
        rows = zip(self._rows, *[other._rows for other in others])
        return self.replace(_rows=tuple(map(np.concatenate, rows)), is_one_round=False)

    @property
    def offsets(self) -> Array:
        """Each round's constant. Leaving it out below preserves precision."""
        return np.zeros(self.n_rounds)

    @abstractmethod
    def values_at(self, points: Array) -> Array:
        """The loss of each round at each point; +inf rules a point out.

        Parameters
        ----------
        points : ndarray of shape (n_points, n_dims)

        Returns
        -------
        ndarray of shape (n_rounds, n_points)
            A new array.
        """

    def weighted_sum(self, points: Array, weights: Array, baselines: Array) -> Array:
        """The weighted sum over rounds of the values less their baselines."""
        total = np.zeros(len(points))
        size = max(1, _BLOCK // len(points))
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
        """A pointer from a point to its gradient, with a row of data a round."""

        def replace(point: Array, row: Array) -> None:
            t = int(row[0])
            point[:] = self.take(slice(t, t + 1)).gradient_at(point.copy(), space)

        return replace, np.arange(float(self.n_rounds))[:, None]

    def gradient_at(self, point: Array, space: ContinuumSpace) -> Array:
        """The gradient of a loss that holds a single round.

        Parameters
        ----------
        point : ndarray of shape (n_dims,)
        space : ContinuumSpace
            Finite differences, the default, stay within it.

        Returns
        -------
        ndarray of shape (n_dims,)
        """
        if not self.is_analytic:
            return gradient_within(space, lambda s: self.values_at(s)[0], point)
        return self.taylor_rows(point)[0, 1 : 1 + len(point)]

    @property
    def has_gradient(self) -> bool:
        """Whether the gradient is known, and not taken by finite differences."""
        is_given = self._is_users and type(self).gradient_at is not Loss.gradient_at
        return self.is_analytic or is_given

    @property
    def all_convex(self) -> bool:
        """Whether every round is convex, which may take work to find out."""
        return self.is_convex

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        """For each round, a Lipschitz constant on the space; inf if unknown.

        Parameters
        ----------
        space : ContinuumSpace

        Returns
        -------
        ndarray of shape (n_rounds,)
        """
        return np.full(self.n_rounds, np.inf)

    def ranges_on(self, space: ContinuumSpace) -> Array:
        """For each round, a bound on the maximum minus the minimum; inf if unknown."""
        if not space.diameter:
            return np.zeros(self.n_rounds)
        return self.lipschitz_on(space) * space.diameter

    def nonconvexity_on(self, space: ContinuumSpace) -> Array:
        """How far each round can lie above a convex function; inf if unknown."""
        return np.full(self.n_rounds, 0.0 if self.is_convex else np.inf)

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

    def snapshot(self) -> Self:
        """A loss that later changes to the attributes of a subclass do not reach."""
        if not self._is_users or self._copies is not None:
            return self
        snapshots = Snapshots()
        settings = {k: snapshots.take(v) for k, v in self._settings().items()}
        return self.replace(**settings, _copies=snapshots.copies)

    def record_fingerprints(self) -> None:
        """Evaluate at the probes now, if some round has not been evaluated yet."""
        return
