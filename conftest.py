import os
import zlib

import matplotlib.pyplot as plt
import numpy as np
import pytest

plt.switch_backend("agg")
# Workers of pytest-xdist inherit this. Their BLAS threads would fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def repeatable_seeds(request, monkeypatch):
    """Seed each `random_state=None` by the test's name and the variable SEED."""
    name = zlib.crc32(request.node.nodeid.encode())
    seeds = np.random.SeedSequence([int(os.environ.get("SEED", "0")), name])
    default_rng = np.random.default_rng

    def seeded_rng(seed=None):
        return default_rng(seeds.spawn(1)[0] if seed is None else seed)

    monkeypatch.setattr(np.random, "default_rng", seeded_rng)
    np.random.seed(seeds.generate_state(1))  # scikit-learn draws from this state
