"""Evenly spread random points of the unit cube."""

from functools import lru_cache

import numpy as np
lazy from scipy.stats import qmc  # slow to import, and often not needed

from skhedge._numerics.arrays import Array


@lru_cache(maxsize=16)
def _net(log2_size: int, n_dims: int) -> Array:
    engine = qmc.Sobol(n_dims, rng=0, bits=30)
    return (engine.random_base2(log2_size) * 2**30).astype(np.uint32)


def sobol(n_points: int, n_dims: int, rng: np.random.Generator) -> Array:
    """Scrambled Sobol points in the open cube, under a random digital shift."""
    net = _net(int(n_points - 1).bit_length(), n_dims)[:n_points]
    shift = rng.integers(2**30, size=n_dims, dtype=np.uint32)
    return ((net ^ shift) + 0.5) / 2**30
