"""RegretSearchCV beside GridSearchCV, and on two cores."""

import numpy as np
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from timing import timed

from skhedge import ContinuumHedge, OnlineGradientDescent
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.model_selection import RegretSearchCV
from skhedge.spaces import Box

GRID = {"theta": [0.01, 0.1, 1, 10, 100], "alpha": [0, 0.25, 0.5, 0.75, 1]}


def search():
    space, rng = make_s_shape(), np.random.default_rng(0)
    wavy = ContinuumHedge(Box(0, 3), loss=lambda s, X: np.sin(4 * (s.T - X)))
    cases = {
        "quadratic, 1,000": (
            ContinuumHedge(space),
            make_quadratic_losses(space, 1000, random_state=0),
        ),
        "quadratic, 30,000": (
            ContinuumHedge(space),
            make_quadratic_losses(space, 30_000, random_state=1),
        ),
        "function, 2,000": (wavy, rng.normal(1, 0.5, (2000, 1))),
        "descent on log-wealth, 5,000": (
            OnlineGradientDescent(loss="log_wealth"),
            rng.lognormal(0, 0.1, (5000, 20)),
        ),
    }
    for name, (learner, X) in cases.items():
        ours, two = (
            timed(RegretSearchCV(learner, GRID, n_jobs=n).fit, X)[0] for n in (1, 2)
        )
        stock = GridSearchCV(learner, GRID, cv=TimeSeriesSplit(5))
        yield {
            "stream": name,
            "seconds": ours,
            "times faster": timed(stock.fit, X, repeats=2)[0] / ours,
            "two jobs gain": ours / two,
        }
