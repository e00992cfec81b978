"""
Power control
=============

Two radio links share a channel, and each is noise to the other. Their total rate is
not concave in the two powers: it is best to let one link talk and keep the other
quiet. The gains fade at random, and after a while the other link becomes the better.
Gradient descent stays in its corner. Hedge has kept weight on the other one.
"""

import matplotlib.pyplot as plt
import numpy as np

from skhedge import ContinuumHedge, OnlineGradientDescent
from skhedge.plotting import DensityDisplay, RegretDisplay
from skhedge.spaces import Box

T, powers = 2000, Box([0, 0], [1, 1])
typical = np.where(np.arange(T)[:, None] < T / 5, [30, 15, 15, 15], [15, 40, 15, 15])
gains = np.random.default_rng(0).exponential(typical)  # direct, direct, cross, cross


def lost_rate(power, gains):
    (first, second), (a, b, to_first, to_second) = power.T, gains.T[:, :, None]
    rate = np.log2(1 + a * first / (1 + to_first * second))
    rate += np.log2(1 + b * second / (1 + to_second * first))
    return 0.5 * (first + second) - rate


hedge = ContinuumHedge(powers, loss=lost_rate, theta=1, random_state=0)
descent = OnlineGradientDescent(powers, loss=lost_rate, start=[1, 0], theta=0.02)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for learner in (hedge, descent):
    RegretDisplay.from_estimator(learner, gains, rounds=40, ax=axes[0], verbose=True)
for ax, t in zip(axes[1:], [300, 900]):
    DensityDisplay.from_estimator(hedge.fit(gains[:t]), ax=ax, norm="log", vmin=1e-12)
    ax.set(
        title=f"log density after {t} rounds",
        xlabel="first power",
        ylabel="second power",
    )
plt.show()
