"""Sets of actions, and their geometry."""

from skhedge.spaces._ball import Ball
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._boxes import BoxUnion
from skhedge.spaces._combined import Difference, Union
from skhedge.spaces._euclidean import Euclidean
from skhedge.spaces._finite import FiniteSpace
from skhedge.spaces._implicit import ImplicitSpace
from skhedge.spaces._intersection import Intersection
from skhedge.spaces._mapped import MappedSpace
from skhedge.spaces._polytope import Polytope
from skhedge.spaces._product import Product
from skhedge.spaces._simplex import Simplex
from skhedge.spaces._sparse import SparseSimplex

# isort: split
from skhedge.spaces import _projected  # noqa: F401  (it registers an operation)

# For the other parts of skhedge, and not in its public interface.
# isort: split
from skhedge.spaces._convex import ConvexSpace  # noqa: F401
from skhedge.spaces._cover import covering_radius, is_proven  # noqa: F401
from skhedge.spaces._intersection import Preimage  # noqa: F401
from skhedge.spaces._pieces import Piece  # noqa: F401
from skhedge.spaces._product import ConvexProduct  # noqa: F401
from skhedge.spaces._supports import Found, Supports, with_limits  # noqa: F401
from skhedge.spaces._tradable import ROUNDING, Limits, traded_as_given  # noqa: F401
from skhedge.spaces._units import even_cover, in_units, natural_units  # noqa: F401

__all__ = [
    "Ball",
    "Box",
    "BoxUnion",
    "ContinuumSpace",
    "Difference",
    "Euclidean",
    "FiniteSpace",
    "ImplicitSpace",
    "Intersection",
    "MappedSpace",
    "Polytope",
    "Product",
    "Simplex",
    "SparseSimplex",
    "Union",
]
