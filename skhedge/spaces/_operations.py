"""Operations that every space has, but whose results are particular kinds of space.

`ContinuumSpace` calls them, and cannot import its own subclasses. So they are declared
here, and the modules that define their results register them.
"""

from functools import singledispatch
from typing import Any


@singledispatch
def union(a: Any, b: Any) -> Any:
    """The points that are in `a` or in `b`; see `_combined`."""
    raise NotImplementedError


@singledispatch
def difference(a: Any, b: Any) -> Any:
    """The points of `a` that are not in `b`; see `_combined`."""
    raise NotImplementedError


@singledispatch
def intersection(a: Any, b: Any) -> Any:
    """The points that are in both `a` and `b`; see `_intersection`."""
    raise NotImplementedError


@singledispatch
def product(a: Any, b: Any) -> Any:
    """The points of `a` joined to those of `b`; see `_product`."""
    raise NotImplementedError


@singledispatch
def bounding_box(space: Any) -> Any:
    """The `Box` with the bounds of a space; see `_box`."""
    raise NotImplementedError


@singledispatch
def projected_body(space: Any) -> Any:
    """A convex set with its own `project`, as a convex body; see `_projected`."""
    raise NotImplementedError
