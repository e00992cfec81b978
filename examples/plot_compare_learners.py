"""
Every learner on a convex and a non-convex problem
==================================================

Table 1 of Krichene et al. (2015), measured. Gradient descent needs convex losses on
a convex set, and the Newton step exp-concave ones. Hedge needs neither. Following
the leader does well on these two streams, but has no bound: an adversary can fool it.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import skhedge
from skhedge.datasets import make_quadratic_losses
from skhedge.losses import QuadraticLoss
from skhedge.metrics import regret_curve
from skhedge.spaces import Box

T, rng = 5000, np.random.default_rng(0)
square = Box([0, 0], [4, 4])
# Two rooms. The losses are hills, so each corner is a local minimum. Their top
# moves after a fifth of the rounds, and the best corner is then in the other room.
rooms = Box([0, 0], [1.5, 4]) | Box([2.5, 0], [4, 4])
tops = np.where(np.arange(T)[:, None] < T / 5, [2.8, 2.5], [1.2, 1.5])
problems = {
    "convex": (square, make_quadratic_losses(square, T, random_state=0)),
    "not convex": (rooms, QuadraticLoss(-np.eye(2), tops + rng.normal(0, 0.2, (T, 2)))),
}
learners = {
    "ContinuumHedge": skhedge.ContinuumHedge(),
    "DualAveraging (L2)": skhedge.DualAveraging(regularizer="l2"),
    "CoverHedge": skhedge.CoverHedge(),
    "OnlineGradientDescent": skhedge.OnlineGradientDescent(),
    "FollowTheLeader": skhedge.FollowTheLeader(),
    "FollowTheRegularizedLeader": skhedge.FollowTheRegularizedLeader(),
    "OnlineNewtonStep": skhedge.OnlineNewtonStep(),
}

figure, axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
table = {}
for ax, (problem, (space, losses)) in zip(axes, problems.items()):
    for name, learner in learners.items():
        curve = regret_curve(learner.set_params(space=space, random_state=0), losses)
        ax.plot(curve["average_regret"], label=name)
        table.setdefault((problem, "regret"), {})[name] = curve["regret"].iloc[-1]
        table.setdefault((problem, "bound"), {})[name] = curve["bound"].iloc[-1]
    ax.set(title=problem, xlabel="round", xscale="log", ylabel="regret per round")
axes[0].set_yscale("log")
axes[0].legend()
print(pd.DataFrame(table).round(1).to_string(na_rep="none"))
plt.show()
