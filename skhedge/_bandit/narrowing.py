"""The draws of a bandit within a subset of the space.

To condition its density would not do. A cell that is never allowed is never played, so
its bound stays low and it takes the fast learner's mass. The policy therefore plans for
the cells that meet the subset, as in a sleeping bandit.
"""

from typing import NamedTuple, Self

import numpy as np

from skhedge._bandit.coordinates import Coordinates, even_points
from skhedge._bandit.policy import Policy
from skhedge._integrators.draws import pick_by_logs
from skhedge._numerics.arrays import Array
from skhedge._strategy import Within
from skhedge.spaces import Box, ContinuumSpace

N_TRIALS = 2048  # give the share of some boxes that a subset fills, to a few percent
_LEAST_TRIALS = 8  # in each box; with fewer, cells on the subset's edge would be missed
_LEAST_HITS = 128  # with fewer, the trials do not show which cells meet the subset
_N_CANDIDATES = 1024  # stand for a subset that is too thin for that


class Boxes(NamedTuple):
    """Boxes in z that cover a subset. Each lies within one cell."""

    cells: Array
    corners: Array
    hulls: Array  # their volumes, where the set has 1
    is_exact: bool  # whether they hold nothing but the subset

    @classmethod
    def around(cls, policy: Policy, subset: ContinuumSpace) -> Self:
        """The cells' boxes, cut to each box of a subset or else to one around it."""
        coordinates, pieces = policy.coordinates, subset.disjoint_pieces
        is_exact = (
            coordinates.is_solid
            and (coordinates.dims == subset.n_dims).all()
            and all(type(p.body) is Box and not p.masked for p in pieces)
        )
        each = [p.body.bounds for p in pieces] if is_exact else [subset.bounds]
        parts = zip(*(_clipped(policy, bounds) for bounds in each))
        cells, corners, hulls = map(np.concatenate, parts)
        return cls(cells, corners, hulls, bool(is_exact))

    def propensities(self, policy: Policy, within: Within) -> Array | None:
        """The density in each box, up to a constant; None if the subset is too thin."""
        fills = self._fills(policy.coordinates, within) if len(self.cells) else None
        if fills is None:
            return None
        n_cells = len(policy.hulls)
        volumes = np.bincount(self.cells, self.hulls * fills, n_cells)
        cell_fills = np.zeros(n_cells)
        cell_fills[self.cells] = fills
        return policy.planned_for(volumes, cell_fills)[self.cells]

    def _fills(self, coordinates: Coordinates, within: Within) -> Array | None:
        """The share of each box that lies in the subset."""
        if self.is_exact:
            return np.ones(len(self.cells))
        n_each = max(N_TRIALS >> (len(self.cells) - 1).bit_length(), _LEAST_TRIALS)
        low, high = self.corners[:, :1], self.corners[:, 1:]
        z = low + even_points(n_each, coordinates.n_axes) * (high - low)
        z = z.reshape(-1, coordinates.n_axes)
        points = coordinates.points(z)
        hits = coordinates.holds(z[:, 0], points) & within.contains(points)
        return hits.reshape(-1, n_each).mean(1) if hits.sum() >= _LEAST_HITS else None


def _clipped(policy: Policy, bounds: Array) -> tuple[Array, Array, Array]:
    """The cells that reach into a box, and the corners and volumes of those parts."""
    limits = policy.coordinates.around(bounds)[policy.cells.starts.astype(int)]
    corners = np.clip(limits, policy.corners[:, :1], policy.corners[:, 1:])
    sides = np.diff(corners, axis=1)[:, 0]
    whole = np.diff(policy.corners, axis=1)[:, 0]
    shares = np.divide(sides, whole, np.ones(sides.shape), where=whole > 0).prod(axis=1)
    cells = np.flatnonzero(hulls := policy.hulls * shares)
    return cells, corners[cells], hulls[cells]


def among_candidates(
    policy: Policy, subset: ContinuumSpace, n_draws: int, key: tuple[int, int, int]
) -> Array:
    """Draws among the points of a finite subset, or among random points of any other.

    `key` is the seed, the round and the call. Rows are as those of `Bandit`.
    """
    coordinates, actions = policy.coordinates, subset.finite_points
    if actions is None:
        rng = np.random.default_rng(key)
        actions = subset.draw_uniform(_N_CANDIDATES + n_draws, rng)
    z = coordinates.of_actions(actions)
    cells = policy.cells_of(coordinates.keys(z))
    counts = np.bincount(cells, minlength=len(policy.hulls))
    propensities = policy.planned_for(counts, 1.0 * (counts > 0))[cells]
    chosen = pick_by_logs(np.log(propensities), n_draws, *key)
    densities = propensities[chosen] / (propensities.mean() * subset.volume)
    own = densities * np.exp(-coordinates.log_uniform(actions[chosen]))
    return np.column_stack([np.zeros(n_draws), own, z[chosen], actions[chosen]])
