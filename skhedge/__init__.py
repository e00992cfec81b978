"""Online decisions on continuous sets, in the style of scikit-learn."""

from skhedge import bounds, datasets, losses, metrics, spaces
from skhedge._continuum_hedge import ContinuumHedge
from skhedge.spaces import ContinuumSpace

__version__ = "0.1.0.dev0"

__all__ = [
    "ContinuumHedge",
    "ContinuumSpace",
    "bounds",
    "datasets",
    "losses",
    "metrics",
    "spaces",
]
