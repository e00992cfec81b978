"""Sets of actions, and their geometry."""

from skhedge.spaces._ball import Ball
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._boxes import BoxUnion
from skhedge.spaces._combined import Difference, Union
from skhedge.spaces._euclidean import Euclidean
from skhedge.spaces._implicit import ImplicitSpace
from skhedge.spaces._mapped import MappedSpace
from skhedge.spaces._polytope import Polytope
from skhedge.spaces._simplex import Simplex
from skhedge.spaces._sparse import SparseSimplex

__all__ = [
    "Ball",
    "Box",
    "BoxUnion",
    "ContinuumSpace",
    "Difference",
    "Euclidean",
    "ImplicitSpace",
    "MappedSpace",
    "Polytope",
    "Simplex",
    "SparseSimplex",
    "Union",
]
