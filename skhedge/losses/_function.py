"""Losses that are given as Python functions."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import groupby, islice, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array
from skhedge._numerics.functions import UserFunction, VectorFunction
from skhedge._numerics.late_binding import check_late_binding
from skhedge._numerics.nesting import CURRENT, Evaluation
from skhedge._numerics.snapshot import Snapshots
from skhedge._saving import Record
from skhedge.losses._base import Loss
from skhedge.losses._differences import checked_gradient, gradient_within
from skhedge.losses._fingerprints import (
    NO_FINGERPRINTS,
    blank_fingerprints,
    check_unchanged,
    has_blanks,
    record_and_match,
    with_probes,
)
from skhedge.spaces import ContinuumSpace

# The attributes with an entry for each round, and the entry of a round that has none.
_OPTIONAL_ROWS = {"_gradients": None, "_lipschitz": np.inf}


class BlackBox(Loss):
    """A function for each round. `_rows` is the table that it is given, if any."""

    _rows: tuple[Array, ...] = ()
    _functions: Array  # of UserFunction
    _gradients: Array | None = None  # of VectorFunction or None
    _lipschitz: Array | None = None
    # Those of a loss that a learner holds:
    _probes: Array | None = None
    _times: Any = None  # the numbers of the rounds
    _fingerprints: Array = NO_FINGERPRINTS  # the only array that is written to

    def _set_functions(
        self,
        functions: Array,
        gradients: Array | None,
        lipschitz: ArrayLike | None,
        convex: bool,
    ) -> None:
        self._functions, self._gradients = functions, gradients
        self.is_convex = bool(convex)
        if lipschitz is not None:
            constants = np.asarray(lipschitz, float)
            n = len(functions)
            if constants.shape not in ((), (n,)) or not (constants >= 0).all():
                raise ValueError(
                    f"lipschitz must be at least 0, and a number or of shape ({n},)."
                )
            self._lipschitz = np.full(n, constants)

    @property
    def n_rounds(self) -> int:
        """Number of rounds held."""
        return len(self._functions)

    @property
    def has_gradient(self) -> bool:
        """Whether a gradient was given for every round."""
        return self._gradients is not None and all(self._gradients)

    def _filled(self, name: str) -> Array:
        """One of the `_OPTIONAL_ROWS`, whether or not it was given."""
        rows = getattr(self, name)
        return np.full(self.n_rounds, _OPTIONAL_ROWS[name]) if rows is None else rows

    def take(self, key: Any) -> Self:
        new = self.replace(_functions=self._functions[key], is_one_round=False)
        if self._rows:
            new._rows = tuple([row[key] for row in self._rows])
        if self._gradients is not None:
            new._gradients = self._gradients[key]
        if self._lipschitz is not None:
            new._lipschitz = self._lipschitz[key]
        if self._probes is not None:  # a slice is a view, so it records for both
            new._times, new._fingerprints = self._times[key], self._fingerprints[key]
        return new

    def followed_by(self, others: Sequence[Self]) -> Self:
        new = super().followed_by(others)
        parts = (self, *others)
        if not others:
            return new
        new._functions = np.concatenate([part._functions for part in parts])
        for name in _OPTIONAL_ROWS:
            if any(getattr(part, name) is not None for part in parts):
                setattr(new, name, np.concatenate([p._filled(name) for p in parts]))
        if self._probes is not None:
            new._times = np.concatenate([part._times for part in parts])
            new._fingerprints = np.concatenate(
                [part._fingerprints_at(self._probes) for part in parts]
            )
        return new

    def _fingerprints_at(self, probes: Array) -> Array:
        if self._probes is probes or np.array_equal(self._probes, probes):  # type: ignore[arg-type]
            return self._fingerprints
        return blank_fingerprints(self.n_rounds, len(probes))

    def _record(self) -> Record:
        fingerprints = np.empty((self.n_rounds, 0))
        if self._probes is not None:
            fingerprints = np.column_stack([self._times, self._fingerprints])
        return super()._record() | {
            "functions": _runs_of(self._functions),
            "gradients": _runs_of(self._filled("_gradients")),
            "lipschitz": self._filled("_lipschitz"),
            "convex": self.is_convex,
            "table": list(self._rows),
            "probes": self._probes,
            "fingerprints": fingerprints,
        }

    def _restore(self, record: Record) -> None:
        super()._restore(record)
        self.is_convex, self._probes = record["convex"], record["probes"]
        self._functions = _from_runs(record["functions"], UserFunction, "loss")
        self._gradients = _from_runs(record["gradients"], VectorFunction, "gradient")
        self._lipschitz = record["lipschitz"]
        self._rows = tuple(record["table"])
        if self._probes is not None:
            self._times = record["fingerprints"][:, 0].astype(int)
            self._fingerprints = np.array(record["fingerprints"][:, 1:], order="C")

    def _call(self, points: Array) -> Array:
        """The rounds' values, at points that a function may overwrite."""
        raise NotImplementedError

    def _call_through(self, call: Callable[..., Array], points: Array) -> Array:
        """The rounds' values, each from ``call(function, points, *table)``."""
        raise NotImplementedError

    def values_at(self, points: Array) -> Array:
        probes = self._probes
        outer = CURRENT.get()
        if outer is None:
            copy = points.copy("F") if probes is None else with_probes(points, probes)
            token = CURRENT.set(Evaluation())
            try:
                values = self._call(copy)
            finally:
                CURRENT.reset(token)
            fingerprints = self._fingerprints
        else:  # The outer loss has probes. More would make new points at each depth.
            if probes is None:
                values = self._call(points.copy("F"))
            else:  # only a learner's rounds can recur
                values = self._call_through(outer.caller_at(points), points)
            fingerprints = NO_FINGERPRINTS
        if not record_and_match(values, fingerprints):
            self._check(values, points)
        return values[:, : len(points)]

    def _check(self, values: Array, points: Array) -> None:
        """Raise the error for values that are invalid, or that have changed."""
        if not (is_valid := values > -np.inf).all():
            t, i = np.argwhere(~is_valid)[0]
            what = "NaN" if np.isnan(values[t, i]) else "-inf"
            if self._probes is not None:
                points = with_probes(points, self._probes)
            raise ValueError(
                f"The loss function {self._functions[t]!r} returned {what} at "
                f"{points[i]}. To rule a point out, return +inf."
            )
        check_unchanged(values[:, len(points) :], self._fingerprints, self._times)

    def gradient_at(self, point: Array, space: ContinuumSpace) -> Array:
        if self._gradients is None or (given := self._gradients[0]) is None:
            return gradient_within(space, lambda s: self.values_at(s)[0], point)
        self.record_fingerprints()
        return checked_gradient(given(point[None], *self._rows), point)

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        return self._filled("_lipschitz")

    def with_fingerprints(self, probes: Array, times: Array) -> Self:
        if self._probes is not None:
            return self
        blank = blank_fingerprints(len(times), len(probes))
        return self.replace(_probes=probes, _times=times, _fingerprints=blank)

    def record_fingerprints(self) -> None:
        if self._probes is not None and has_blanks(self._fingerprints):
            self.values_at(self._probes[:0])


def repeated(function: UserFunction, n: int) -> Array:
    """One function for each of n rounds."""
    functions = np.empty(n, object)
    functions.fill(function)
    return functions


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
    if isinstance(functions, Collection) and len(functions) > 1:
        check_late_binding(functions, role)
    for function in functions:
        yield kind(function, role, 1, snapshots)


def _frozen_in_step(function: Any, gradient: Any) -> tuple[Array, Array | None]:
    """Snapshots of the functions and gradients that `FunctionLoss` is given.

    They are taken in turn, so that each gradient sees the variables of its own round.
    """
    functions = [function] if callable(function) else function
    # A generator changes variables between its items, so each is a new instant.
    shared = Snapshots() if isinstance(functions, Collection) else None
    losses = _frozen(functions, UserFunction, "loss", shared)
    if gradient is None:
        return np.fromiter(losses, object), None
    given = repeat(gradient) if callable(gradient) else gradient
    if not (callable(gradient) or isinstance(gradient, Collection)):
        shared = None
    gradients = _frozen(given, VectorFunction, "gradient", shared)
    copies: list[UserFunction] = []
    slopes: list[VectorFunction] = []
    for loss in losses:
        copies.append(loss)
        slopes.extend(islice(gradients, 1))
    if not callable(gradient):
        slopes.extend(gradients)
    if len(slopes) != len(copies):
        raise ValueError(
            f"There are {len(copies)} functions, but {len(slopes)} gradients."
        )
    return np.fromiter(copies, object), np.fromiter(slopes, object)


class FunctionLoss(BlackBox):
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
        spares the search for other modes.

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
        if callable(function) and gradient is None:
            functions = repeated(UserFunction(function, "loss"), 1)
            gradients = None
        else:
            functions, gradients = _frozen_in_step(function, gradient)
        self.is_one_round = callable(function)
        self._set_functions(functions, gradients, lipschitz, convex)

    @property
    def kind(self) -> Hashable:
        return type(self), self.is_convex

    def _call(self, points: Array) -> Array:
        if len(self._functions) == 1:
            return np.array(self._functions[0].on_copy(points), ndmin=2)
        values = np.empty((len(self._functions), len(points)))
        for t, function in enumerate(self._functions):
            values[t] = function.on_copy(points.copy("F"))
        return values

    def _call_through(self, call: Callable[..., Array], points: Array) -> Array:
        values = np.empty((self.n_rounds, len(points)))
        for t, function in enumerate(self._functions):
            values[t] = call(function, points)
        return values
