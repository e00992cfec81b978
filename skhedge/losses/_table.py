"""A loss that is one Python function of the points and the rows of a table."""

from collections.abc import Callable, Hashable
from inspect import Parameter, signature
from itertools import groupby
from types import CodeType, FunctionType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array
from skhedge._numerics.functions import UserFunction, VectorFunction
from skhedge.losses._function import BlackBox, repeated


class TableLoss(BlackBox):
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
        takes_y = _takes_target(function, y)
        self.set_rows(X=(X, 1), y=(y if takes_y else 0, 0))
        self._rows = self._rows[: 1 + takes_y]
        n = len(self._rows[0])
        n_arguments = 2 + takes_y
        functions = repeated(UserFunction(function, "loss", n_arguments), n)
        if gradient is not None:
            gradient = repeated(VectorFunction(gradient, "gradient", n_arguments), n)
        self._set_functions(functions, gradient, lipschitz, convex)

    @classmethod
    def from_checked(cls, function: Callable[..., Any], X: Array, y: Any) -> Self:
        """From finite rows that nobody else holds. `y` is None unless it is taken."""
        if y is None:
            _takes_target(function, None)
        new = cls.__new__(cls)
        new._rows = (X,) if y is None else (X, y)
        new.is_one_round = False
        copy = UserFunction(function, "loss", 1 + len(new._rows))
        new._functions = repeated(copy, len(X))
        return new

    @property
    def kind(self) -> Hashable:
        return type(self), self.is_convex, self._rows[0].shape[1], len(self._rows)

    def _call(self, points: Array) -> Array:
        if len(self._functions) == 1:
            return np.array(self._functions[0].on_copy(points, self._rows), order="C")
        return self._call_through(UserFunction.__call__, points)

    def _call_through(self, call: Callable[..., Array], points: Array) -> Array:
        values = np.empty((self.n_rounds, len(points)))
        start = 0
        for function, run in groupby(self._functions):
            rounds = slice(start, start + len(list(run)))
            values[rounds] = call(
                function, points, *[row[rounds] for row in self._rows]
            )
            start = rounds.stop
        return values


def _takes_target(function: Callable[..., Any], y: Any) -> bool:
    """As `function_takes_y`, but a `y` that is required must be there."""
    takes_y = function_takes_y(function, y is not None)
    if takes_y and y is None:
        raise ValueError(
            "The loss function requires y to be passed, but the target y is None."
        )
    return takes_y


_TAKES_Y: dict[tuple[CodeType, int, bool], bool] = {}


def function_takes_y(function: Callable[..., Any], given: bool) -> bool:
    """Whether a third argument is required, or else is offered and given."""
    if type(function) is not FunctionType or function.__dict__:  # as __wrapped__
        return _signature_takes_y(function, given)
    key = function.__code__, len(function.__defaults__ or ()), given
    if (takes_y := _TAKES_Y.get(key)) is None:
        takes_y = _TAKES_Y[key] = _signature_takes_y(function, given)
    return takes_y


def _signature_takes_y(function: Callable[..., Any], given: bool) -> bool:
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
