"""Find the best fixed action for a cumulative loss."""

from skhedge._regret.formulas import exact_minima, exact_ranges
from skhedge._regret.paths import check_comparator, comparator_losses, is_moving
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
    "check_comparator",
    "comparator_losses",
    "exact_minima",
    "exact_ranges",
    "is_moving",
    "minimize",
    "running_minima",
]
