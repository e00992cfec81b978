import os

import matplotlib.pyplot as plt
import pytest

plt.switch_backend("agg")
# Workers of pytest-xdist inherit this. Their BLAS threads would fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
