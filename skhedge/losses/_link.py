"""Losses that are a function, the link, of x·s and a target y."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, for_kernels
from skhedge._numerics.jit import kernel
from skhedge._numerics.pointers import FunctionPointer
from skhedge._numerics.threads import each
from skhedge._saving import PubliclyNamed, Record
from skhedge.losses._base import Loss
from skhedge.spaces import ContinuumSpace

_TILE_ROUNDS, _TILE_POINTS = 256, 120  # a tile of values that stays in the cache
# The least work that repays a thread, and the least points that fill its tiles.
_THREAD_VALUES, _THREAD_POINTS = 2**21, 352
# Infinite predictions are clipped to the first. A slope that grows with them then
# exceeds the second, and counts as infinite.
_FAR, _STEEPEST = 1e100, 1e90
_SHORTCUTS = {
    "_compiled_gradient",
    "exp_concavity_on",
    "is_quadratic",
    "total",
}


class Link(PubliclyNamed, ABC):
    """A convex function of the prediction z = x·s and a target y.

    Pass one as a learner's `loss`, or call it on a table to get its losses. For your
    own, subclass this and give `value` and `derivatives`.

    Attributes
    ----------
    needs_y : bool
        True by default. If not, y is zero.
    is_quadratic : bool
        Whether the link is a quadratic in z, so that rounds can be summed.
    is_kinked : bool
        Whether it has kinks, which `smoothed` rounds off.

    Examples
    --------
    >>> from skhedge.losses import LogWealth
    >>> LogWealth()([[2.0, 1.0], [0.5, 1.0]])
    <LinkLoss: 2 rounds, n_dims=2>
    """

    needs_y = True
    is_quadratic = False
    is_kinked = False
    # A compiled gradient, whose data are x, y and `kernel_parameters`.
    _compiled_gradient: Callable[[Array], FunctionPointer] | None = None

    def __init_subclass__(cls) -> None:
        """Whoever changes a built-in link loses the shortcuts that were made for it."""
        if cls._compiled_gradient and not cls.__module__.startswith("skhedge."):
            changed = vars(cls).keys() & {"value", "derivatives", "check"}
            for name in _SHORTCUTS - vars(cls).keys() if changed else ():
                setattr(cls, name, getattr(Link, name))

    @property
    def kernel_parameters(self) -> tuple[float, ...]:
        return ()

    def _takes(self, y: Any) -> bool:
        """Whether `y` is needed, in which case it must be there."""
        if self.needs_y and y is None:
            raise ValueError(
                f"{self} requires y to be passed, but the target y is None."
            )
        return self.needs_y

    def exp_concavity_on(self, steepest: Array) -> Array:
        """An a for which exp(-a loss) is concave, as far as it is no steeper."""
        return np.zeros(len(steepest))

    @abstractmethod
    def value(self, z: Array, y: Array) -> Array:
        """The loss at predictions `z`, which may be overwritten."""

    @abstractmethod
    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""

    def total(self, X: Array, y: Array, points: Array, weights: Array) -> Array:
        """The weighted sum over the rows of `X` of the loss at each point."""
        total = np.zeros(len(points))
        starts = range(0, len(X), _TILE_ROUNDS), range(0, len(points), _TILE_POINTS)
        for t, i in product(*starts):
            rounds = slice(t, t + _TILE_ROUNDS)
            some = slice(i, i + _TILE_POINTS)
            total[some] += weights[rounds] @ self.value(
                X[rounds] @ points[some].T, y[rounds, None]
            )
        return total

    def smoothed(self, width: float) -> Link:
        """A smooth lower bound that differs only within about `width` of a kink."""
        return self

    def check(self, X: Array, y: Array) -> None:
        """Raise ValueError for rows that this link has no meaning for."""
        return

    def __call__(self, X: ArrayLike, y: ArrayLike | None = None) -> LinkLoss:
        """The losses of the rows of `X`."""
        return LinkLoss(self, X, y)


class LinkLoss(Loss):
    """The loss ``link(x·s, y)``, with a row x of `X` for each round.

    Parameters
    ----------
    link : Link
    X : array-like of shape (n_dims,) or (n_rounds, n_dims)
    y : float or array-like of shape (n_rounds,), optional
        Ignored by a link that takes no target.

    Examples
    --------
    >>> from skhedge.losses import LinkLoss, LogWealth
    >>> LinkLoss(LogWealth(), [2.0, 2.0])([[0.5, 0.5]]).round(3)
    array([-0.693])
    """

    is_convex = True
    _row_names = "X", "y"

    def __init__(self, link: Link, X: ArrayLike, y: ArrayLike | None = None) -> None:
        self.set_rows(X=(X, 1), y=(y if link._takes(y) else 0, 0))
        self._set_link(link)

    @classmethod
    def from_checked(cls, link: Link, X: Array, y: Any) -> Self:
        """From finite rows that nobody else holds, with no copy."""
        new = cls.__new__(cls)
        new._rows = X, (y if link._takes(y) else np.zeros(len(X)))
        new.is_one_round = False
        new._set_link(link)
        return new

    def _set_link(self, link: Link) -> None:
        link.check(*self._rows)
        self._link, self.n_dims = link, self._rows[0].shape[1]
        self.is_quadratic, self.is_kinked = link.is_quadratic, link.is_kinked

    def _record(self) -> Record:
        return super()._record() | {"link": self._link}

    def _restore(self, record: Record) -> None:
        super()._restore(record)
        self._set_link(record["link"])

    @property
    def link(self) -> Link:
        """The function of x·s and y."""
        return self._link

    @property
    def mixability(self) -> float:  # type: ignore[override]
        return float(self._link.exp_concavity_on(np.full(1, np.inf))[0])

    @property
    def is_builtin(self) -> bool:
        return self._link._compiled_gradient is not None

    @property
    def kind(self) -> Hashable:
        return self._link, self.n_dims

    def values_at(self, points: Array) -> Array:
        X, y = self._rows
        return self._link.value(X @ points.T, y[:, None])

    def weighted_sum(self, points: Array, weights: Array, baselines: Array) -> Array:
        X, y = self._rows
        size = max(_THREAD_VALUES // len(X), _THREAD_POINTS)
        if len(points) <= size or not self.is_builtin:
            return self._link.total(X, y, points, weights) - weights @ baselines
        parts = [points[i : i + size] for i in range(0, len(points), size)]
        totals = each(lambda part: self._link.total(X, y, part, weights), parts)
        return np.concatenate(totals) - weights @ baselines

    def values_played(self, points: Array) -> Array:
        X, y = self._rows
        return self._link.value(np.vecdot(X, points), y)

    def taylor_rows(self, point: Array) -> Array:
        X, y = self._rows
        slope, curvature = self._link.derivatives(X @ point, y)
        hessians = curvature[:, None, None] * X[:, :, None] * X[:, None]
        parts = (
            self._link.value(X @ point, y),
            slope[:, None] * X,
            hessians.reshape(len(X), -1),
        )
        return np.column_stack(parts)

    def taylor_sum(self, point: Array, weights: Array) -> Array:
        X, y = self._rows
        z = X @ point
        slope, curvature = self._link.derivatives(z, y)
        gradient, scales = (weights * slope) @ X, weights * curvature
        if scales.min(initial=0) < 0:
            hessian = (X.T * scales) @ X
        else:  # NumPy works out only half of a product with its own transpose
            rows = X * np.sqrt(scales)[..., None]
            hessian = rows.T @ rows
        value = weights @ self._link.value(z, y)
        return np.concatenate([[value], gradient, hessian.ravel()])

    def smoothed(self, radius: float) -> Self:
        if not self.is_kinked:
            return self
        width = radius * np.linalg.norm(self._rows[0], axis=1).mean()
        return self.replace(_link=self._link.smoothed(width or 1.0), is_kinked=False)

    def gradient_pointer(self, space: ContinuumSpace) -> FunctionPointer:
        if (compiled := self._link._compiled_gradient) is None:
            return super().gradient_pointer(space)
        X, y = self._rows
        parameters = self._link.kernel_parameters
        if not (self._link.needs_y or parameters):
            return compiled(for_kernels(X))
        data = np.empty((len(X), X.shape[1] + 1 + len(parameters)))
        _fill_rows(X, y, parameters or (0.0,), data)  # numba cannot index ()
        return compiled(data)

    def _steepest(self, space: ContinuumSpace) -> tuple[Array, Array]:
        """The largest slope of the link on the space, and the extent of x·s there."""
        X, y = self._rows
        z = np.clip(space.linear_extent(X), -_FAR, _FAR)
        slopes = np.abs(self._link.derivatives(z, y)[0]).max(axis=0)
        return np.where(slopes < _STEEPEST, slopes, np.inf), np.ptp(z, axis=0)

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        slopes = self._steepest(space)[0]
        lengths = space.lengths_along(self._rows[0])
        return np.where(lengths > 0, slopes, 0) * lengths

    def ranges_on(self, space: ContinuumSpace) -> Array:
        slopes, widths = self._steepest(space)
        return np.where(widths > 0, slopes, 0) * widths

    def exp_concavity_on(self, space: ContinuumSpace) -> Array:
        return self._link.exp_concavity_on(self._steepest(space)[0])


@kernel
def _fill_rows(X: Array, y: Array, parameters: tuple[float, ...], data: Array) -> None:
    """A row for each round: x, y and the link's parameters."""
    n_rounds, n = X.shape
    for t in range(n_rounds):
        for i in range(n):
            data[t, i] = X[t, i]
        data[t, n] = y[t]
        for i in range(data.shape[1] - n - 1):
            data[t, n + 1 + i] = parameters[i]
