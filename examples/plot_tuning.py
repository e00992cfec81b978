"""
Tuning the learning rate
========================

One pass over the stream for each θ and α of the rate ``θ t^(-α)``. A steady stream
rewards a rate that is as high as possible. One that is built to mislead punishes it.
The default rate needs no search, and avoids the worst of both.
"""

import matplotlib.pyplot as plt
import numpy as np

from skhedge import ContinuumHedge
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import LinearLoss
from skhedge.model_selection import RegretSearchCV
from skhedge.plotting import SearchDisplay

space, T = make_s_shape(), 5000
swings = np.where(np.arange(T) % 2, -1.0, 1.0)
swings[0] = 0.5  # so that the leader is wrong in every round
streams = {
    "steady": make_quadratic_losses(space, T, random_state=0),
    "misleading": LinearLoss(np.outer(swings, [1, 1])),
}
grid = {"theta": [0.01, 0.1, 1, 10, 100], "alpha": [0, 0.25, 0.5, 0.75, 1]}

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (name, losses) in zip(axes, streams.items()):
    search = RegretSearchCV(ContinuumHedge(space), grid, verbose=True).fit(losses)
    default = ContinuumHedge(space).fit(losses).average_regret_
    SearchDisplay.from_estimator(search, ax=ax)
    ax.set_title(f"{name}: regret per round (default rate: {default:.2g})")
    print(name, search.best_params_)
plt.show()
