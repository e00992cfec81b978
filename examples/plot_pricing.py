"""
Pricing under uncertain demand
==============================

A buyer takes the item if its price is at most what it is worth to them. So revenue
rises with the price and then drops to zero: a loss with a jump, whose gradient always
says to charge more. Two kinds of buyers give the expected revenue two peaks.
"""

import matplotlib.pyplot as plt
import numpy as np

from skhedge import BanditHedge, ContinuumHedge, OnlineGradientDescent
from skhedge.plotting import DensityDisplay
from skhedge.spaces import Box

T, prices, rng = 10_000, Box(1, 30), np.random.default_rng(0)
worth = np.where(rng.random(T) < 0.6, rng.normal(8, 1, T), rng.normal(22, 2, T))


def lost_revenue(price, worth):
    return np.where(worth >= price.T, -price.T, 0)


# %%
# If each buyer's limit is known afterwards, as in an auction, so is the whole loss.

hedge = ContinuumHedge(prices, loss=lost_revenue).fit(worth[:, None])
descent = OnlineGradientDescent(prices, loss=lost_revenue).fit(worth[:, None])

# %%
# A shop sees only whether it sold, at a price that it rounds to cents.

shop = BanditHedge(prices, random_state=0)
for limit in worth:
    price = round(shop.sample()[0, 0], 2)
    shop.partial_fit(price, -price * (price <= limit))

best = (hedge.regret_ - hedge.cumulative_loss_) / T
print(f"best fixed price {hedge.best_action_[0]:.2f}: {best:.2f} a buyer")
for name, learner in {"Hedge": hedge, "sales alone": shop, "descent": descent}.items():
    print(f"{name}: {-learner.cumulative_loss_ / T:.2f}")

figure, axes = plt.subplots(3, figsize=(7, 6), sharex=True, layout="constrained")
grid = prices.cover(300)
axes[0].plot(grid, -lost_revenue(grid, worth[:, None]).mean(axis=0))
axes[0].set(title="revenue per buyer")
for ax, learner in zip(axes[1:], [hedge, shop]):
    DensityDisplay.from_estimator(learner, ax=ax)
    ax.set(title=type(learner).__name__, xlabel="")
axes[2].set_xlabel("price")
plt.show()
