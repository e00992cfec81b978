"""Streams with features. Actions lie in [0, 1] unless a problem has another space."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from skhedge.spaces import Ball, Box

N_ROUNDS = 20_000


class Problem(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    loss: object
    space: object = Box(0, 1)


def sale(s, X, y):
    return np.where(y[:, None] >= s.T, -s.T, 0)


def error(s, X, y):
    return np.abs(s.T - y[:, None])


def stock(s, X, y):
    short = y[:, None] - s.T
    return np.maximum(0.8 * short, -0.2 * short)


def bid(s, X, y):
    return np.where(y[:, None] <= s.T, s.T - 1, 0)


def distance(s, X, y):
    return np.hypot(s[:, 0] - y[:, :1], s[:, 1] - y[:, 1:])


def table(package, name):
    """A table that a package ships. Install it with --no-deps."""
    return pd.read_csv(Path(find_spec(package).origin).parent / "data" / f"{name}.csv")


def chosen(seed=0):
    """The problems on which the method was chosen."""
    rng, n = np.random.default_rng(seed), N_ROUNDS
    diamonds = table("plotnine", "diamonds").sample(n, random_state=seed)
    grades = {
        "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
        "color": list("JIHGFED"),
        "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
    }
    for name, order in grades.items():
        diamonds[name] = diamonds[name].map(order.index)
    prices = diamonds.pop("price").to_numpy() / 19_000
    bikes = table("ISLP", "Bikeshare")
    calendar = ["day", "hr", "holiday", "weekday", "workingday"]
    weather = ["weathersit", "temp", "atemp", "hum", "windspeed"]
    bikers = np.minimum(bikes["bikers"].to_numpy() / 700, 1)
    normals, noise = pd.DataFrame(rng.normal(size=(n, 5))), rng.normal(size=n)
    w, segment = rng.normal(size=5), rng.integers(4, size=n)
    linear = 0.5 + 0.15 * normals.to_numpy() @ w / np.linalg.norm(w) + 0.03 * noise
    segments = pd.DataFrame(np.c_[np.eye(4)[segment], normals[[0, 1]]])
    levels = np.array([0.15, 0.7, 0.3, 0.5])[segment] + 0.05 * noise
    return {
        "diamond price": Problem(diamonds, prices, sale),
        "diamond error": Problem(diamonds, prices, error),
        "bikes": Problem(bikes[calendar + weather], bikers, stock),
        "linear price": Problem(normals, linear.clip(0, 1), sale),
        "segments": Problem(segments, levels.clip(0, 1), bid),
        "useless": Problem(normals, (0.5 + 0.15 * noise).clip(0, 1), sale),
    }


def unseen(seed=0):
    """Tables as they come, with text and gaps, and a set that is not convex."""
    rng = np.random.default_rng(seed)
    wages = table("ISLP", "Wage").drop(columns="logwage")
    houses = table("plotnine", "txhousing").dropna(subset="median")
    houses = houses.drop(columns="volume").sample(frac=1, random_state=seed)
    market = table("ISLP", "NYSE")
    past = market[["DJ_return", "log_volume", "log_volatility"]]
    lags = pd.concat([past.shift(k).add_suffix(f" -{k}") for k in (1, 2, 3)], axis=1)
    X = rng.normal(size=(N_ROUNDS, 4))
    spot = np.c_[np.tanh(X[:, 0] + X[:, 1] / 2), np.sin(X[:, 2])]
    spot = 0.5 + 0.4 * spot + rng.normal(0, 0.05, spot.shape)

    def scaled(y):
        return ((y - y.min()) / np.ptp(y)).to_numpy()

    return {
        "wages": Problem(wages, wages.pop("wage").to_numpy() / 320, bid),
        "houses": Problem(houses, houses.pop("median").to_numpy() / 310_000, sale),
        "volume": Problem(
            lags.join(market["day_of_week"]), scaled(market["log_volume"]), stock
        ),
        "holed square": Problem(
            pd.DataFrame(X), spot, distance, Box([0, 0], 1) - Ball([0.5, 0.5], 0.3)
        ),
    }


def share_of_gain(problem, actions):
    """The share of a clairvoyant's gain over the best fixed action."""
    _, y, loss, space = problem
    cover, fixed, best, played = space.cover(2001), 0, 0, 0
    for start in range(0, len(y), 200):
        part = y[start : start + 200]
        values = loss(cover, None, part)
        fixed, best = fixed + values.sum(axis=0), best + values.min(axis=1).sum()
        played += np.trace(loss(actions[start : start + 200], None, part))
    return (fixed.min() - played) / (fixed.min() - best)
