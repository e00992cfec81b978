"""Sets of actions, and their geometry."""

from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._simplex import Simplex

__all__ = ["Box", "ContinuumSpace", "Simplex"]
