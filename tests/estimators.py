"""One small instance of every public estimator, and one way to run them all."""

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import skhedge
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineClassifier, OnlineRegressor
from skhedge.losses import Huber
from skhedge.model_selection import RegretSearchCV
from skhedge.pipeline import make_online_pipeline
from skhedge.portfolio import PriceRelatives, UniversalPortfolio
from skhedge.regularizers import Power
from skhedge.spaces import Ball, Box, Polytope

SQUARES = Box([0, 0], [2, 1]) | Box([1, 0], [2, 2])
TRIANGLE = Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 2])
ESTIMATORS = {
    "exact": skhedge.ContinuumHedge(SQUARES, loss="squared"),
    "cells": skhedge.ContinuumHedge(loss=Huber(0.5), decision="sticky"),
    "dual": skhedge.DualAveraging(regularizer=Power(1.5), loss="squared"),
    "cover": skhedge.CoverHedge(Ball([1, 1], 1), cover=40, loss="absolute"),
    "descent": skhedge.OnlineGradientDescent(SQUARES, loss="squared", discount=0.9),
    "leader": skhedge.FollowTheLeader(TRIANGLE, loss="squared"),
    "regularized": skhedge.FollowTheRegularizedLeader(loss="log_wealth"),
    "newton": skhedge.OnlineNewtonStep(loss="log_wealth"),
    "ensemble": skhedge.LearnerEnsemble(learners=skhedge.OnlineGradientDescent()),
    "bandit": skhedge.BanditHedge(SQUARES, loss="squared"),
    "search": RegretSearchCV(skhedge.OnlineGradientDescent(), {"theta": [0.1, 1]}),
    "pipeline": make_online_pipeline(
        PriceRelatives("prices"), skhedge.OnlineNewtonStep(random_state=0)
    ),
    "regressor": OnlineRegressor(),
    "classifier": OnlineClassifier(),
    "aggregator": ExpertAggregator(delay=2),
    "portfolio": UniversalPortfolio(fee=0.01),
    "relatives": PriceRelatives("prices"),
}

# Whole numbers, so that every dtype holds them exactly.
X = 1.0 + np.arange(48).reshape(24, 2) ** 2 % 7
Y = np.arange(24.0) ** 3 % 5 % 2
DATES = pd.date_range("2024-01-01", periods=24, tz="UTC")
FRAME, TARGET = pd.DataFrame(X, DATES, ["a", "b"]), pd.Series(Y, DATES)


def fresh(name):
    model = clone(ESTIMATORS[name])
    seeded = "random_state" in model.get_params()
    return model.set_params(random_state=0) if seeded else model


def go_on(model, X, y):
    """Learn from more rounds, and give what the estimator makes of them."""
    if isinstance(model, PriceRelatives):
        return model.partial_fit_transform(X)
    if hasattr(model, "play"):
        return np.asarray(model.play(X, y))
    model.partial_fit(X, y)
    return model.decision_function(X) if is_classifier(model) else model.predict(X)
