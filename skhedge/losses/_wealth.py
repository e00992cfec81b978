"""The link of portfolio selection."""

from dataclasses import dataclass

import numpy as np

from skhedge._numerics.arrays import Array, locate
from skhedge._numerics.jit import kernel, log
from skhedge.losses._link import Link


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
        z = np.maximum(z, 1e-100)
        return -1 / z, 1 / z**2

    def total(self, z: Array, y: Array, weights: Array) -> Array:
        """The weighted sum of `value`; equal weights let eight rounds share a logarithm."""
        if weights[0] != weights[-1]:
            return super().total(z, y, weights)
        return weights[0] * _minus_log_product(z)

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


@kernel
def _minus_log_product(z: Array) -> Array:
    total, product = np.zeros(z.shape[1]), np.ones(z.shape[1])
    for t in range(len(z)):
        for i in range(len(total)):
            product[i] *= z[t, i] if z[t, i] > 0 else 0.0
        if t % 8 == 7 or t == len(z) - 1:
            for i in range(len(total)):
                total[i] -= log(product[i])
                product[i] = 1.0
    return total
