"""Check a bound against a run whose integrals or gradients were numerical.

The theorems hold for exact Hedge and exact gradients. Nodes can miss a mode and
differences a slope, so for such a run the bound is proven after the fact.
"""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._regret.proof import enclosing_cell, nearest_points
from skhedge.losses import Loss
from skhedge.spaces import ContinuumSpace, ConvexSpace

# The most cells of one size. Above 3 dimensions no number would settle a long run.
_MOST_CELLS, _MOST_CELLS_ABOVE_3D = 2**14, 2**9
_BLOCK = 2**18  # values computed at a time


def stays_above(
    space: ContinuumSpace, losses: list[Loss], lipschitz: Array, levels: Array
) -> Array:
    """For each round t, whether L_t is proven to be at least `levels[t]` everywhere.

    Losses are without their offsets, and `lipschitz` has a constant for each round.
    """
    if space.finite_points is not None:
        return ~_below(losses, space.finite_points, levels)[0]
    proven = np.isfinite(np.cumsum(lipschitz))
    for piece in space.covering_pieces:
        if piece.masked or not proven.any():
            return np.zeros(len(levels), bool)
        wanted = np.where(proven, levels, -np.inf)
        slopes = np.where(proven, np.cumsum(lipschitz), 0)
        proven &= _on_body(piece.body, losses, slopes, wanted)
    return proven


def _on_body(
    body: ConvexSpace, losses: list[Loss], slopes: Array, levels: Array
) -> Array:
    """Halve the cells in which some L_t could fall below its level."""
    centres, half = enclosing_cell(body)
    lengths = np.linalg.norm(body.local_frame.basis, axis=1)
    most = _MOST_CELLS if body.intrinsic_dims <= 3 else _MOST_CELLS_ABOVE_3D
    while True:
        radius = np.linalg.norm(half * lengths)
        points, live = nearest_points(body, centres, radius)
        rounds, cells = _below(losses, points[live], levels + slopes * radius)
        if not cells.any() or 2 * cells.sum() > most or radius <= 1e-9 * body.diameter:
            return ~rounds
        longest = np.arange(len(lengths)) == (half * lengths).argmax()
        half = np.where(longest, half / 2, half)
        centres = centres[live][cells]
        centres = np.vstack([centres - half * longest, centres + half * longest])


def _below(losses: list[Loss], points: Array, levels: Array) -> tuple[Array, Array]:
    """In which rounds, and at which points, L_t is under its level."""
    rounds = np.zeros(len(levels), bool)
    found = np.zeros(len(points), bool)
    if not len(points):
        return rounds, found
    total = np.zeros(len(points))
    t = 0
    size = max(1, _BLOCK // len(points))
    for loss in losses:
        for start in range(0, loss.n_rounds, size):
            values = loss.take(slice(start, start + size)).values_at(points)
            sums = total + np.cumsum(values, axis=0)
            block = slice(t, t + len(values))
            # An infinite value refutes the Lipschitz constant.
            below = (sums < levels[block, None]) | np.isinf(sums)
            rounds[block] = below.any(axis=1)
            found |= below.any(axis=0)
            total, t = sums[-1], block.stop
    return rounds, found
