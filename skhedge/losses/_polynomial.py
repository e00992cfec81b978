"""Polynomial losses."""

from collections.abc import Hashable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, finite_array
from skhedge._saving import Record
from skhedge.losses._base import Loss
from skhedge.spaces import ContinuumSpace


class PolynomialLoss(Loss):
    """The loss ``sum(coef[k] * prod(s ** powers[k]))``.

    Polynomials with the same `powers` are summed, not stored.

    Parameters
    ----------
    coef : array-like of shape (n_terms,) or (n_rounds, n_terms)
    powers : array-like of int, of shape (n_terms, n_dims), optional
        The exponents of each term, as in the ``powers_`` of scikit-learn's
        ``PolynomialFeatures``. By default 0, 1, 2, … of a single coordinate.

    Examples
    --------
    >>> from skhedge.losses import PolynomialLoss
    >>> PolynomialLoss([1, 0, -2, 0, 1])([[0.0], [1.0]])  # (s**2 - 1)**2
    array([1., 0.])
    >>> PolynomialLoss([3, 1], powers=[[1, 1], [0, 3]])([[1.0, 2.0]])
    array([14.])
    """

    is_summable = True
    _row_names = "coef", "constant"

    def __init__(self, coef: ArrayLike, powers: ArrayLike | None = None) -> None:
        self.set_rows(coef=(coef, 1))
        coef = self._rows[0]
        n_terms = coef.shape[1]
        powers = (
            np.arange(n_terms)[:, None]
            if powers is None
            else finite_array(powers, "powers")
        )
        if (
            powers.ndim != 2
            or len(powers) != n_terms
            or (powers % 1).any()
            or (powers < 0).any()
        ):
            raise ValueError(
                f"powers must be whole numbers from 0 up, of shape ({n_terms}, n_dims)."
            )
        degrees = powers.sum(axis=1)
        self._rows = coef[:, degrees > 0], coef[:, degrees == 0].sum(axis=1)
        self._powers = powers[degrees > 0].astype(int)
        self.n_dims = powers.shape[1]

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return bool(self._powers.sum(axis=1).max(initial=0) <= 2)

    def _record(self) -> Record:
        return super()._record() | {"powers": self._powers}

    def _restore(self, record: Record) -> None:
        super()._restore(record)
        self._powers = record["powers"]

    @property
    def kind(self) -> Hashable:
        return type(self), self.n_dims, self._powers.tobytes()

    @property
    def offsets(self) -> Array:
        return self._rows[1]

    def values_at(self, points: Array) -> Array:
        terms = np.ones((len(self._powers), len(points)))
        for coordinate, powers in zip(points.T, self._powers.T):
            terms *= np.vander(
                coordinate, powers.max(initial=0) + 1, increasing=True
            ).T[powers]
        return self._rows[0] @ terms

    def _slopes(self, point: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian of each term."""
        unit = np.eye(len(point), dtype=int)
        powers = self._powers
        once = powers[:, None] - unit
        twice = np.maximum(once[:, :, None] - unit, 0)
        gradients = powers * np.prod(point ** np.maximum(once, 0), axis=2)
        return gradients, powers[:, :, None] * once * np.prod(point**twice, axis=3)

    def taylor_rows(self, point: Array) -> Array:
        gradients, hessians = self._slopes(point)
        flat = hessians.reshape(len(gradients), len(point) ** 2)
        return self._rows[0] @ np.column_stack(
            [np.prod(point**self._powers, axis=1), gradients, flat]
        )

    def collapsed(self, weights: Array) -> Self:
        return self.replace(_rows=tuple(weights[None] @ row for row in self._rows))

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        steepest = self._slopes(np.abs(space.bounds).max(axis=0))[0]
        return np.linalg.norm(np.abs(self._rows[0]) @ steepest, axis=1)
