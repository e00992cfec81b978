"""
Portfolios under constraints and fees
=====================================

Monthly prices of eight stocks from 1990 to 2022, from Yahoo Finance by way of
matplotlib's sample data. Three of them list late, and get no weight until then. The
second portfolio holds at most three stocks, each with at least 10% of the money. That
set is not convex, so it plays one draw and keeps it for as long as it can.
"""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.cbook import get_sample_data

from skhedge.plotting import DensityDisplay, WeightsDisplay
from skhedge.portfolio import UniversalPortfolio, backtest

path = get_sample_data("Stocks.csv", asfileobj=False)
prices = pd.read_csv(path, comment="#", index_col="Date", parse_dates=True)
prices = prices.drop(columns=["^GSPC", "^IXIC"]).dropna(how="all")
portfolios = {
    "all eight": UniversalPortfolio(fee=0.001, random_state=0),
    "three of eight": UniversalPortfolio(
        max_active=3, buy_in=0.1, fee=0.001, random_state=0
    ),
}

figure, (top, bottom) = plt.subplots(2, figsize=(8, 6), layout="constrained")
for name, portfolio in portfolios.items():
    result = backtest(portfolio, prices=prices)
    top.plot(result.wealth, label=name)
    print(name, result)
top.plot(result.best_wealth, ":", color="gray", label="best three in hindsight")
top.set(ylabel="wealth", yscale="log", xmargin=0)
top.legend()
WeightsDisplay(result.weights).plot(bottom)
print("Tomorrow:", result.next_weights[result.next_weights > 0].round(2).to_dict())

# %%
# Any other strategy runs under the same fees, as a table of weights. This one holds the
# three stocks that rose most over the last twelve months, and trades once a quarter.

is_top = (prices / prices.shift(12)).rank(axis=1, ascending=False, method="first") <= 3
momentum = backtest(is_top[12:] / 3, prices=prices, fee=0.001, rebalance="QE")
print(momentum.compare().round(2))

# %%
# With three stocks the density can be drawn. The portfolio played is its mean.

three = backtest(UniversalPortfolio(), prices=prices[["AAPL", "ADBE", "MSFT"]])
DensityDisplay.from_estimator(three.learner)
plt.show()
