"""Losses that are given as Python functions."""

import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from inspect import Parameter, signature
from itertools import groupby, islice, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array
from skhedge._numerics.functions import UserFunction, VectorFunction
from skhedge._numerics.late_binding import check_late_binding
from skhedge._numerics.nesting import Evaluation, current_evaluation
from skhedge._numerics.snapshot import Snapshots
from skhedge._saving import Record
from skhedge.losses._base import Loss
from skhedge.losses._differences import gradient_within
from skhedge.spaces import ContinuumSpace


class _BlackBox(Loss):
    """Rows are (function, Lipschitz constant, fingerprint, gradient, *table)."""

    is_analytic = False
    _probes: Array | None = None  # where the fingerprints were taken

    def _set_functions(
        self,
        functions: list[UserFunction],
        gradients: list[VectorFunction] | None,
        lipschitz: ArrayLike | None,
        convex: bool,
        *table: Array,
    ) -> None:
        n = len(functions)
        constants = np.asarray(np.inf if lipschitz is None else lipschitz, float)
        if constants.shape not in ((), (n,)) or not (constants >= 0).all():
            raise ValueError(
                f"lipschitz must be at least 0, and a number or of shape ({n},)."
            )
        self._rows = (
            np.array(functions, object),
            np.full(n, constants),
            np.empty((n, 0)),
            np.array(gradients, object) if gradients else np.full(n, None),
            *table,
        )
        self.is_convex = bool(convex)

    @property
    def kind(self) -> Hashable:
        return type(self), self.is_convex, *(row.shape[1:] for row in self._rows[4:])

    def _record(self) -> Record:
        functions, lipschitz, fingerprints, gradients, *table = self._rows
        return super()._record() | {
            "functions": _runs_of(functions),
            "gradients": _runs_of(gradients),
            "lipschitz": lipschitz,
            "convex": self.is_convex,
            "table": table,
            "probes": self._probes,
            "fingerprints": fingerprints,
        }

    def _restore(self, record: Record) -> None:
        super()._restore(record)
        self.is_convex, self._probes = record["convex"], record["probes"]
        self._rows = (
            _from_runs(record["functions"], UserFunction, "loss"),
            record["lipschitz"],
            record["fingerprints"],
            _from_runs(record["gradients"], VectorFunction, "gradient"),
            *record["table"],
        )

    def _call(self, points: Array, call: Callable[..., Array]) -> Array:
        """The rounds' values, each from ``call(function, points, *table)``."""
        raise NotImplementedError

    def values_at(self, points: Array) -> Array:
        n, probes = len(points), self._probes
        if outer := current_evaluation():
            # The outer loss has probes. More would make new points at each depth.
            is_stored = probes is not None  # only a learner's rounds can recur
            call = outer.caller_at(points) if is_stored else operator.call
            values, probes = self._call(points, call), None
        else:
            if probes is not None:
                points = np.concatenate([points, probes])
            with Evaluation():
                values = self._call(points, operator.call)
        if not values.min(initial=0) > -np.inf:
            t, i = np.argwhere(~(values > -np.inf))[0]
            what = "NaN" if np.isnan(values[t, i]) else "-inf"
            raise ValueError(
                f"The loss function {self._rows[0][t]!r} returned {what} at "
                f"{points[i]}. To rule a point out, return +inf."
            )
        if probes is not None and not np.array_equal(
            values[:, n:], self._rows[2][:, 1:]
        ):
            self._compare(values[:, n:], self._rows[2][:, 1:], self._rows[2][:, 0])
        return values[:, :n]

    def _compare(self, now: Array, then: Array, times: Array) -> None:
        size = np.abs(then).max(axis=1, keepdims=True, where=then < np.inf, initial=0)
        level = then.min(axis=1, keepdims=True)
        spread = (
            then.max(axis=1, keepdims=True, where=then < np.inf, initial=-np.inf)
            - level
        )
        same = np.isclose(
            now,
            then,
            rtol=0,
            atol=1e-6 * np.minimum(size, 10 * np.maximum(spread, 0)) + 1e-12 * size,
        )
        if not same.all():
            raise RuntimeError(
                f"The loss of round {times[same.all(axis=1).argmin()]:.0f} now gives "
                "other values than it did at first. A loss function must treat each "
                "point by itself, and must not be random or read anything that "
                "changes and cannot be copied, such as a file or an attribute of a "
                "module or class. Bind such values: lambda s, c=config.value: ..."
            )

    def gradient_at(self, point: Array, space: ContinuumSpace) -> Array:
        if (given := self._rows[3][0]) is None:
            return gradient_within(space, lambda s: self.values_at(s)[0], point)
        gradient = given(point[None], *self._rows[4:]).ravel()
        if gradient.shape != point.shape or not np.isfinite(gradient).all():
            raise ValueError(
                f"The gradient at {point} must be {len(point)} finite numbers, "
                f"got {gradient}."
            )
        return gradient

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        return self._rows[1]

    def with_fingerprints(self, probes: Array, times: Array) -> Self:
        prints = np.column_stack([times, self.values_at(probes)])
        return self.replace(
            _rows=(*self._rows[:2], prints, *self._rows[3:]), _probes=probes
        )


def _runs_of(functions: Array) -> list[tuple[Any, int]]:
    """Each snapshot, or None, with the number of rounds in a row that have it."""
    return [(f and f.snapshot, len(list(run))) for f, run in groupby(functions)]


def _from_runs(
    runs: list[tuple[Any, int]], kind: type[UserFunction], role: str
) -> Array:
    functions = [None if f is None else kind.of_snapshot(f, role) for f, _ in runs]
    return np.array(functions, object).repeat([count for _, count in runs])


def _frozen(
    functions: Iterable[Any],
    kind: type[UserFunction],
    role: str,
    snapshots: Snapshots | None,
) -> Iterator[Any]:
    """A snapshot of each function, taken before the next one is asked for."""
    if isinstance(functions, Collection):
        check_late_binding(functions, role)
    for function in functions:
        yield kind(function, role, snapshots=snapshots)


class FunctionLoss(_BlackBox):
    """Any loss, as a Python function for each round.

    Learners take plain functions too; use this class to say more about them.
    The function is copied with the variables that it refers to, so later
    changes to those have no effect.

    Parameters
    ----------
    function : callable or iterable of callables
        From points of shape (n_points, n_dims) to losses of shape (n_points,).
        A loss of +inf rules a point out for good. Those of a generator are
        copied as they are yielded.
    gradient : callable or iterable of callables, optional
        From the same points to shape (n_points, n_dims). Without it, learners
        that need gradients take finite differences within the space.
    lipschitz : float or array-like of shape (n_rounds,), optional
        A Lipschitz constant. In up to 3 dimensions it yields a proven
        ``optimality_gap_``.
    convex : bool, default=False
        A promise that the function is convex. It yields a proven gap too, and
        spares the search for other wells.

    Examples
    --------
    >>> from skhedge.losses import FunctionLoss
    >>> price = 1.0
    >>> loss = FunctionLoss(lambda s: abs(s[:, 0] - price), lipschitz=1)
    >>> price = 5.0
    >>> loss([[0.0], [3.0]])
    array([1., 2.])
    """

    def __init__(
        self,
        function: Callable[[Array], Any] | Iterable[Callable[[Array], Any]],
        *,
        gradient: Any = None,
        lipschitz: ArrayLike | None = None,
        convex: bool = False,
    ) -> None:
        self.is_one_round = callable(function)
        functions = [function] if callable(function) else function
        # A generator changes variables between its items, so each is a new instant.
        shared = Snapshots() if isinstance(functions, Collection) else None
        losses = _frozen(functions, UserFunction, "loss", shared)
        if gradient is None:
            self._set_functions(list(losses), None, lipschitz, convex)
            return
        given = repeat(gradient) if callable(gradient) else gradient
        if not (callable(gradient) or isinstance(gradient, Collection)):
            shared = None
        gradients = _frozen(given, VectorFunction, "gradient", shared)
        copies: list[UserFunction] = []
        slopes: list[VectorFunction] = []
        for loss in losses:  # in step, so that each gradient sees its own round
            copies.append(loss)
            slopes.extend(islice(gradients, 1))
        if not callable(gradient):
            slopes.extend(gradients)
        if len(slopes) != len(copies):
            raise ValueError(
                f"There are {len(copies)} functions, but {len(slopes)} gradients."
            )
        self._set_functions(copies, slopes, lipschitz, convex)

    def _call(self, points: Array, call: Callable[..., Array]) -> Array:
        values = np.empty((self.n_rounds, len(points)))
        points = np.asfortranarray(points)
        for t, function in enumerate(self._rows[0]):
            values[t] = call(function, points)
        return values


class TableLoss(_BlackBox):
    """Any loss, as one function of the points and the rows of a table.

    This is what a learner makes of ``loss=function``. It is the fast way to
    bring a loss, since one call evaluates many rounds.

    Parameters
    ----------
    function : callable
        ``function(points, X)`` or ``function(points, X, y)``, which returns shape
        (n_rounds, n_points) for any selection of the rows of `X` and `y`.
    X : array-like of shape (n_rounds, n_features)
    y : array-like of shape (n_rounds,), optional
        Ignored if the function does not take it.
    gradient : callable, optional
        From the same arguments to shape (n_rounds, n_points, n_dims).
    lipschitz, convex
        As for `FunctionLoss`.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge.losses import TableLoss
    >>> revenue = TableLoss(lambda s, X: np.where(s.T <= X, -s.T, 0), [[3.0], [1.0]])
    >>> revenue([[1.0], [2.0]])
    array([[-1., -2.],
           [-1.,  0.]])
    """

    def __init__(
        self,
        function: Callable[..., Any],
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        gradient: Any = None,
        lipschitz: ArrayLike | None = None,
        convex: bool = False,
    ) -> None:
        takes_y = function_takes_y(function, y is not None)
        if takes_y and y is None:
            raise ValueError(
                "The loss function requires y to be passed, but the target y is None."
            )
        self._set_rows(X=(X, 1), y=(y if takes_y else 0, 0))
        copy = UserFunction(function, "loss", n_arguments=2 + takes_y)
        table, n = self._rows[: 1 + takes_y], self.n_rounds
        if gradient is not None:
            gradient = n * [
                VectorFunction(gradient, "gradient", n_arguments=2 + takes_y)
            ]
        self._set_functions(n * [copy], gradient, lipschitz, convex, *table)

    def _call(self, points: Array, call: Callable[..., Array]) -> Array:
        values, start = np.empty((self.n_rounds, len(points))), 0
        for function, run in groupby(self._rows[0]):
            rounds = slice(start, start := start + len(list(run)))
            values[rounds] = call(
                function, points, *(row[rounds] for row in self._rows[4:])
            )
        return values


def function_takes_y(function: Callable[..., Any], given: bool) -> bool:
    """Whether a third argument is required, or else is offered and given."""
    parameters = [
        p
        for p in signature(function).parameters.values()
        if p.kind < Parameter.KEYWORD_ONLY
    ]
    if parameters and parameters[-1].kind == Parameter.VAR_POSITIONAL:
        return given
    if len(parameters) < 2:
        raise ValueError(
            "The parameter loss takes a function f(points, X) or f(points, X, y). "
            "Pass a function of the points alone to partial_fit."
        )
    return any(
        p.default is p.empty or (given and p.name == "y") for p in parameters[2:3]
    )
