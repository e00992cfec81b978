"""Unions of spaces."""

from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._boxes import BoxUnion


def union(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace:
    """The points that are in `a` or in `b`."""
    if (a.n_dims, a.intrinsic_dims) != (b.n_dims, b.intrinsic_dims):
        raise ValueError(
            f"Cannot join a set of dimension {a.intrinsic_dims} in {a.n_dims} "
            f"coordinates to one of dimension {b.intrinsic_dims} in {b.n_dims}."
        )
    if a._boxes is None or b._boxes is None:
        raise TypeError("Only boxes can be joined.")
    return BoxUnion([m for s in (a, b) for m in getattr(s, "_members", (s,))])
