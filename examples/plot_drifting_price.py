"""
A drifting price on a ladder
============================

Prices end in .99, and what buyers will pay shifts three times. A learner that forgets
nothing stays at yesterday's price. Its regret against the best fixed price looks fine
all the same, but that against the best path with three switches does not.
"""

import matplotlib.pyplot as plt
import numpy as np

from skhedge import ContinuumHedge
from skhedge.metrics import regret_curve
from skhedge.spaces import Box, FiniteSpace

ladder = FiniteSpace(np.arange(30) + 0.99)
levels = np.repeat([12, 24, 8, 18], 300)
worth = np.random.default_rng(0).normal(levels, 1.5)[:, None]


def lost_revenue(price, worth):
    return np.where(worth >= price.T, -price.T, 0)


# %%
# For a hundred days, a promotion caps the price at 15.

caps = [Box(0, 15) if 450 <= day < 550 else None for day in range(len(worth))]

figure, (top, bottom) = plt.subplots(2, sharex=True, layout="constrained")
top.plot(worth, ".", color="lightgrey", markersize=3, label="what buyers would pay")
for discount in 1, "auto":
    learner = ContinuumHedge(ladder, loss=lost_revenue, discount=discount)
    curve = regret_curve(learner, worth, n_switches=3)
    bottom.plot(curve["regret"], label=f"discount={discount!r}")
    prices = learner.set_params(random_state=0).play(worth, within=caps)
    top.plot(prices, ".", markersize=2, label=f"discount={discount!r}")
    print(f"discount={discount!r}: {np.mean(prices * (prices <= worth)):.2f} a day")
top.set(ylabel="price")
top.legend(markerscale=3, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
bottom.set(xlabel="day", ylabel="regret with three switches")
plt.show()
