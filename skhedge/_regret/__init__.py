"""Find the best fixed action for a cumulative loss."""

from skhedge._regret.formulas import exact_minima, exact_ranges
from skhedge._regret.search import (
    RULED_OUT,
    Optimum,
    allowed_points,
    minimize,
    running_minima,
)

__all__ = [
    "RULED_OUT",
    "Optimum",
    "allowed_points",
    "exact_minima",
    "exact_ranges",
    "minimize",
    "running_minima",
]
