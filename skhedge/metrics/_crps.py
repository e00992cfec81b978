"""Score forecasts of many quantiles."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, finite_array
from skhedge._tables import check_aligned


def crps(
    y: ArrayLike,
    forecasts: ArrayLike,
    quantiles: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The continuous ranked probability score, from forecasts of quantiles.

    It is twice the mean pinball loss, which tends to the CRPS as evenly spaced levels
    get denser. Less is better. Rounds without a target or a forecast are left out.

    Parameters
    ----------
    y : array-like of shape (n_rounds,)
    forecasts : array-like of shape (n_rounds, n_quantiles)
    quantiles : array-like of shape (n_quantiles,)
        The level of each column.
    sample_weight : array-like of shape (n_rounds,), optional

    Returns
    -------
    float

    Examples
    --------
    >>> from skhedge.metrics import crps
    >>> crps([3.0], [[1.0, 5.0]], [0.25, 0.75])
    1.0
    """
    levels = np.atleast_1d(finite_array(quantiles, "quantiles"))
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"quantiles must lie between 0 and 1, got {levels}.")
    _check_labels(y, forecasts, levels, sample_weight)
    y = np.asarray(y, float).ravel()
    forecasts = np.asarray(forecasts, float)
    if forecasts.shape != (len(y), len(levels)):
        raise ValueError(
            f"forecasts must have shape {(len(y), len(levels))}, for the rounds and "
            f"the quantiles, got {forecasts.shape}."
        )
    errors = y[:, None] - forecasts
    losses = np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1)
    weights = finite_array(
        1 if sample_weight is None else sample_weight, "sample_weight"
    )
    if weights.shape not in ((), y.shape) or (weights < 0).any():
        raise ValueError(
            f"sample_weight must be at least 0, and a number or of shape {y.shape}."
        )
    weights = np.broadcast_to(weights, y.shape)
    counts = ~np.isnan(losses)
    if not weights[counts].any():
        raise ValueError("No round has a forecast, a target and a weight.")
    return 2 * float(np.average(losses[counts], weights=weights[counts]))


def _check_labels(y: Any, forecasts: Any, levels: Array, sample_weight: Any) -> None:
    """Refuse pandas objects whose labels say that they do not belong together."""
    if not isinstance(forecasts, pd.DataFrame):
        return
    check_aligned(forecasts, y)
    check_aligned(forecasts, sample_weight, "sample_weight")
    names = forecasts.columns
    are_levels = names.dtype.kind == "f" and len(names) == len(levels)
    if are_levels and not np.allclose(names, levels):
        raise ValueError(
            f"The columns of forecasts are the quantiles {names.tolist()}, but "
            f"quantiles is {levels.tolist()}."
        )
