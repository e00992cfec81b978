import matplotlib.pyplot as plt
import pytest

import skhedge

plt.switch_backend("agg")
for name in skhedge.__all__:  # load them, so that doctest finds their examples
    getattr(skhedge, name)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
