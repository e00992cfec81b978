"""Losses that are a function, the link, of x·s and a target y."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, locate
from skhedge._numerics.jit import kernel, log
from skhedge.losses._base import Loss


class Link(ABC):
    """A convex function of the prediction z = x·s and a target y.

    Pass one as a learner's `loss`, or call it on a table to get its losses.

    Examples
    --------
    >>> from skhedge.losses import LogWealth
    >>> LogWealth()([[2.0, 1.0], [0.5, 1.0]])
    <LinkLoss: 2 rounds, n_dims=2>
    """

    needs_y = True

    @abstractmethod
    def value(self, z: Array, y: Array) -> Array:
        """The loss at predictions `z`, which may be overwritten."""

    @abstractmethod
    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""

    def check(self, X: Array, y: Array) -> None:
        """Raise ValueError for rows that this link has no meaning for."""
        return

    def __call__(self, X: ArrayLike, y: ArrayLike | None = None) -> "LinkLoss":
        """The losses of the rows of `X`."""
        return LinkLoss(self, X, y)


@dataclass(frozen=True)
class LogWealth(Link):
    """``-log(x·s)``, for price relatives x: today's prices over yesterday's.

    Learners also know it as ``loss="log_wealth"``.

    Examples
    --------
    >>> from skhedge.losses import LogWealth
    >>> LogWealth()([1.5, 0.5])([[1.0, 0.0], [0.0, 1.0]]).round(3)
    array([-0.405,  0.693])
    """

    needs_y = False

    def value(self, z: Array, y: Array) -> Array:
        """The loss at portfolio relatives `z`."""
        _minus_log(z.reshape(-1))
        return z

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""
        return -1 / z, 1 / z**2

    def check(self, X: Array, y: Array) -> None:
        """Refuse negative relatives, and rounds in which every asset is lost."""
        if (X < 0).any():
            first = int((X < 0).argmax())
            raise ValueError(
                f"X has a negative price relative, {X.flat[first]:g}"
                f"{locate(first, X.shape)}. A relative is a price divided by the "
                "one before; add 1 to a return."
            )
        if not (alive := X.any(axis=1)).all():
            raise ValueError(
                f"All price relatives in row {alive.argmin()} are zero, so every "
                "portfolio loses everything."
            )


@kernel
def _minus_log(z: Array) -> None:
    for i in range(len(z)):
        z[i] = -log(z[i])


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

    _convex = True

    def __init__(self, link: Link, X: ArrayLike, y: ArrayLike | None = None) -> None:
        if link.needs_y and y is None:
            raise ValueError(f"{link} requires y to be passed, but the target y is None.")
        self._set_rows(X=(X, 1), y=(y if link.needs_y else 0, 0))
        link.check(*self._rows)
        self._link, self.n_dims = link, self._rows[0].shape[1]

    @property
    def _kind(self) -> Hashable:
        return self._link, self.n_dims

    def _values(self, points: Array) -> Array:
        X, y = self._rows
        return self._link.value(X @ points.T, y[:, None])

    def _at(self, points: Array) -> Array:
        X, y = self._rows
        return self._link.value(np.vecdot(X, points), y)

    def _taylor_sum(self, point: Array, weights: Array) -> Array:
        X, y = self._rows
        z = X @ point
        slope, curvature = self._link.derivatives(z, y)
        gradient, hessian = (weights * slope) @ X, (X.T * (weights * curvature)) @ X
        value = weights @ self._link.value(z, y)
        return np.concatenate([[value], gradient, hessian.ravel()])
