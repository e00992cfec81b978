"""The density of a bandit, conditioned on a subset of the space."""

import numpy as np

from skhedge._bandit.policy import Policy
from skhedge._integrators.draws import pick_by_logs
from skhedge._numerics.arrays import Array
from skhedge.spaces import ContinuumSpace

_N_CANDIDATES = 1024  # stand for a subset that cannot be hit by chance


def clipped(policy: Policy, bounds: Array) -> Policy:
    """The policy with its cells' boxes cut to a box around these corners.

    The last of its `cumulative_hulls` is the chance that those boxes had.
    """
    limits = policy.coordinates.around(bounds)[policy.cells.starts.astype(int)]
    corners = np.clip(limits, policy.corners[:, :1], policy.corners[:, 1:])
    sides, whole = np.diff(corners, axis=1)[:, 0], np.diff(policy.corners, axis=1)[:, 0]
    shares = np.divide(sides, whole, np.ones(sides.shape), where=whole > 0).prod(axis=1)
    cumulative = np.cumsum(policy.propensities * policy.hulls * shares)
    return policy.replace(corners=corners, cumulative_hulls=cumulative)


def among_candidates(
    policy: Policy, subset: ContinuumSpace, n_draws: int, key: tuple[int, int, int]
) -> Array:
    """Draws among the points of a finite subset, or among random points of any other.

    `key` is the seed, the round and the call. Rows are as those of `Bandit`.
    """
    coordinates, actions = policy.coordinates, subset.finite_points
    if actions is None:
        actions = subset.draw_uniform(_N_CANDIDATES, np.random.default_rng(key))
    z = coordinates.of_actions(actions)
    propensities = policy.propensities[policy.cells_of(coordinates.keys(z))]
    chosen = pick_by_logs(np.log(propensities), n_draws, *key)
    densities = propensities[chosen] / (propensities.mean() * subset.volume)
    own = densities * np.exp(-coordinates.log_uniform(actions[chosen]))
    return np.column_stack([np.zeros(n_draws), own, z[chosen], actions[chosen]])
