"""Least-squares quadratics."""

import numpy as np

from skhedge._numerics.arrays import Array


def fit_quadratic(z: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """The coefficients of 1, z_i and z_i z_j for i <= j, and the residuals.

    The columns of `z` must be of order one, and `weights` sum to one.
    """
    i, j = np.triu_indices(z.shape[1])
    terms = np.column_stack([np.ones(len(z)), z, z[:, i] * z[:, j]])
    weighted = terms.T * weights
    gram = weighted @ terms + 1e-10 * np.eye(terms.shape[1])
    fit = np.linalg.solve(gram, weighted @ values)
    return fit, values - terms @ fit
