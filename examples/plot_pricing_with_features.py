"""
Pricing diamonds by their features
==================================

Diamonds come up for sale one by one. A stone sells if the price asked is at most its
price in ggplot2's table of diamonds, which plotnine ships. The right price depends on
its weight and grades, so no fixed price does well.
"""

import matplotlib.pyplot as plt
import numpy as np
from plotnine.data import diamonds
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from skhedge import ContextualBanditHedge, ContextualHedge
from skhedge.pipeline import make_online_pipeline
from skhedge.spaces import Box

X = diamonds.sample(15_000, random_state=0).reset_index(drop=True)
worth, prices, WARM_UP = X.pop("price"), Box(0, 19_000), 100


def lost_revenue(price, X, worth):
    return np.where(worth[:, None] >= price.T, -price.T, 0)


# %%
# The learners would take the table as it is. A pipeline lets you add what you know:
# here, that weight acts on a log scale. Its encoder is fitted on the first rows.

columns = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["cut", "color", "clarity"]),
    (FunctionTransformer(np.log, feature_names_out="one-to-one"), ["carat"]),
)
learners = {
    "the worth is seen afterwards": ContextualHedge,
    "only the sale is seen": ContextualBanditHedge,
}
seen = worth[WARM_UP:]
figure, ax = plt.subplots(layout="constrained")
for name, kind in learners.items():
    learner = kind(prices, loss=lost_revenue, random_state=0)
    pipeline = make_online_pipeline(columns, learner, warm_up=WARM_UP)
    asked = pipeline.play(X, worth)[0]
    revenue = asked.where(asked <= seen, 0)
    ax.plot(revenue.rolling(1000).sum() / seen.rolling(1000).sum(), label=name)
    print(f"{name}: ${revenue.mean():,.0f} a stone")

fixed = pipeline.best_action_[0]
revenue = fixed * (fixed <= seen)
print(f"the best fixed price, ${fixed:,.0f}: ${revenue.mean():,.0f} a stone")
ax.plot(
    revenue.rolling(1000).sum() / seen.rolling(1000).sum(), label="best fixed price"
)
ax.set(
    xlabel="stone", ylabel="share of the worth earned, over 1,000 stones", ylim=(0, 1)
)
ax.legend()
plt.show()
