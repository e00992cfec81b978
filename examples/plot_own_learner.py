"""
A learner of your own
=====================

OLMAR (Li and Hoi, 2012) bets that each price returns to its moving average. Here it is
written as a ``RuleLearner``, and then mixed with Cover's universal portfolio. At the
rate 1 the mix gives each half of the starting wealth, so it ends with at least half of
what the better one makes.

The prices are monthly, from Yahoo Finance by way of matplotlib's sample data.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.cbook import get_sample_data

from skhedge import LearnerEnsemble
from skhedge.base import RuleLearner
from skhedge.portfolio import UniversalPortfolio, backtest


class OLMAR(RuleLearner):
    """Move the weights as little as it takes to expect the growth `epsilon`."""

    def __init__(self, space=None, *, loss="log_wealth", window=5, epsilon=10.0):
        self.space = space
        self.loss = loss
        self.window = window
        self.epsilon = epsilon

    def start(self, space):
        weights = space.project(np.zeros(space.n_dims))[0]
        return weights, np.ones((self.window, space.n_dims))  # and the latest prices

    def decide(self, memory, rng):
        return memory[0]

    def update(self, memory, played):
        weights, prices = memory
        prices = np.vstack([prices[1:], prices[-1] * played.x])
        forecast = prices.mean(axis=0) / prices[-1]
        direction = forecast - forecast.mean()
        shortfall = self.epsilon - weights @ forecast
        if shortfall > 0 and direction.any():
            step = shortfall / (direction @ direction)
            weights = played.space.project(weights + step * direction)[0]
        return weights, prices


# %%
# It trades, and joins an ensemble, like any learner of the library.

path = get_sample_data("Stocks.csv", asfileobj=False)
prices = pd.read_csv(path, comment="#", index_col="Date", parse_dates=True)
prices = prices[["IBM", "AAPL", "MSFT", "XRX", "ADBE"]].dropna()
members = [OLMAR(), UniversalPortfolio(random_state=0)]
mix = LearnerEnsemble(learners=members, rate=1, decision="mean")

figure, axes = plt.subplots(layout="constrained")
for name, learner in zip(
    ["OLMAR", "universal portfolio", "their mix"], [*members, mix]
):
    axes.plot(backtest(learner, prices=prices).wealth, label=name)
axes.set(ylabel="wealth", yscale="log", xmargin=0)
axes.legend()
plt.show()
