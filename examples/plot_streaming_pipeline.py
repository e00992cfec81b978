"""
A streaming pipeline
====================

Prices come in a day at a time. A transformer turns them into price relatives, and a
learner holds a portfolio. No step sees a day before its portfolio has been chosen, so
the live loop ends where a backtest of the whole table does.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import clone
from tqdm import tqdm

from skhedge import OnlineNewtonStep
from skhedge.pipeline import make_online_pipeline
from skhedge.plotting import WeightsDisplay
from skhedge.portfolio import PriceRelatives

days = pd.bdate_range("2020", periods=1000)
moves = np.random.default_rng(0).normal(0, [0.001, 0.03, 0.05], (len(days), 3))
prices = pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), days, ["bond", "oil", "coin"])

pipeline = make_online_pipeline(
    PriceRelatives("prices"), OnlineNewtonStep(loss="log_wealth")
)
replayed = clone(pipeline).play(prices)

held = {}
pipeline.partial_fit(prices.iloc[0])
for day, row in tqdm(prices[1:].iterrows(), total=len(days) - 1, unit=" days"):
    held[day] = pipeline.sample()[0]
    pipeline.partial_fit(row)
held = pd.DataFrame(held, prices.columns).T

print("The same as a replay:", np.allclose(held, replayed[1:]))
print(f"Wealth: {np.exp(-pipeline.cumulative_loss_):.2f}")
WeightsDisplay(held).plot().figure_.autofmt_xdate()
plt.show()
