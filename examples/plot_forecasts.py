"""
Combining forecasts
===================

Five pollsters estimate a president's approval, and FiveThirtyEight's model is the
target: 1,001 days from the data sets of ``river``. The aggregate beats every pollster,
and with an offset it also learns a band around the target.
"""

import matplotlib.pyplot as plt
import pandas as pd
from river.datasets import TrumpApproval

from skhedge.forecasting import ExpertAggregator
from skhedge.plotting import WeightsDisplay

X = pd.read_csv(TrumpApproval().path)
X.index = pd.to_datetime(X.pop("ordinal_date").map(pd.Timestamp.fromordinal))
y = X.pop("five_thirty_eight")

aggregator = ExpertAggregator().fit(X, y)
print((aggregator.expert_losses_**0.5).round(2).to_string())
print(f"best fixed mix {aggregator.best_loss_**0.5:.2f}")
print(f"aggregate {aggregator.average_loss_**0.5:.2f}")
low, high = (
    ExpertAggregator("pinball", quantile=q, offset=True).play(X, y) for q in (0.1, 0.9)
)
print(f"{(y <= high)[500:].mean():.0%} of the later days are under the 90% quantile")

figure, (top, bottom) = plt.subplots(2, figsize=(8, 6), layout="constrained")
top.plot(y, color="black", linewidth=0.7, label="target")
top.fill_between(y.index, low, high, alpha=0.4, label="10% to 90%, a day ahead")
top.set(ylabel="approval, %", xmargin=0)
top.legend()
WeightsDisplay(aggregator.weights_history_).plot(bottom)
figure.autofmt_xdate()
plt.show()
