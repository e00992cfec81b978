"""``discount="auto"`` beside the best rolling window, and the best fixed discount."""

from importlib import import_module

import numpy as np
from rounds import bowl, price, price_of_rows, streamed

import skhedge
from skhedge.losses import QuadraticLoss
from skhedge.spaces import Box

WINDOWS = 1, 3, 10, 30, 100, 300, np.inf
FIXED_DISCOUNTS = 1.0, 0.9995, 0.999, 0.998, 0.995, 0.99, 0.98


def stocking(s, X):
    """A unit short costs four times as much as one left over."""
    return np.maximum(0.8 * (X - s.T), 0.2 * (s.T - X))


def real_series():
    """By name: whether the method was chosen on it, and the series."""
    from river import datasets

    def table(name):
        return import_module(f"statsmodels.datasets.{name}").load().data

    def targets(stream):
        return [y for _, y in stream]

    return {
        "sunspots": (True, table("sunspots")["SUNACTIVITY"]),
        "CO2": (True, table("co2")["co2"].ffill()),
        "water flow": (True, targets(datasets.WaterFlow())),
        "El Nino": (True, table("elnino").iloc[:, 1:].to_numpy().ravel()),
        "inflation": (True, table("macrodata")["infl"]),
        "Nile": (False, table("nile")["volume"]),
        "electrical goods": (False, table("elec_equip").iloc[:, 0]),
        "passengers": (False, targets(datasets.AirlinePassengers())),
        "approval": (False, targets(datasets.TrumpApproval())),
        "a stock's moves": (
            False,
            np.abs([x["AAPL"] for x, _ in datasets.SP500Stocks()]),
        ),
    }


def made_series(n=3000):
    rng, t = np.random.default_rng(0), np.arange(n)
    noise = rng.standard_normal((8, n))
    return {
        "three shifts": (True, np.repeat([10, 22, 6, 16], n // 4) + 1.5 * noise[0]),
        "random walk": (True, 0.1 * noise[1].cumsum() + noise[2]),
        "season": (True, 3 * np.sin(t / 58) + noise[3]),
        "steady": (True, noise[4]),
        "trend": (False, t / 300 + noise[5]),
        "regimes": (False, 4 * (np.cumsum(rng.random(n) < 0.01) % 2) + noise[6]),
        "skewed shifts": (False, rng.gamma(3, np.repeat(rng.uniform(1, 4, 10), 300))),
        "steady, skewed": (False, rng.gamma(2, 1, n)),
    }


def streams():
    """Each series as a demand to stock, and as what a buyer would pay."""
    for name, (is_chosen, values) in (real_series() | made_series()).items():
        y = np.array(values, float)
        y = 0.2 + 0.75 * (y - y.min()) / np.ptp(y)
        yield f"{name}, stocking", is_chosen, stocking, y[:, None], 0 * y
        yield f"{name}, pricing", is_chosen, price_of_rows, y[:, None], -y


def window_loss(values, window):
    """That of the best point of the last rounds; ties are shared."""
    sums = np.vstack([0 * values[0], values.cumsum(axis=0)])
    t = np.arange(len(values))
    recent = sums[t] - sums[np.maximum(t - window, 0).astype(int)]
    is_best = recent <= recent.min(axis=1, keepdims=True) + 1e-9
    return ((values * is_best).sum(axis=1) / is_best.sum(axis=1)).sum()


def against_windows():
    """Loss above a clairvoyant's, over that of the best window on 1,001 points."""
    grid = np.linspace(0, 1, 1001)[:, None]
    for name, is_chosen, loss, X, clairvoyant in streams():
        values = loss(grid, X)
        windows = [window_loss(values, w) - clairvoyant.sum() for w in WINDOWS]
        auto, plain = (
            skhedge.ContinuumHedge(Box(0, 1), loss=loss, discount=discount).fit(X)
            for discount in ("auto", 1.0)
        )
        excess = auto.cumulative_loss_ - clairvoyant.sum()
        yield {
            "stream": name,
            "chosen on": is_chosen,
            "best window": WINDOWS[np.argmin(windows)],
            "discount_": auto.discount_,
            "over window": excess / min(windows),
            "over no discount": excess / (plain.cumulative_loss_ - clairvoyant.sum()),
        }


def cost(n_rounds=2000):
    """A streamed round with "auto" over one without, on a stream that shifts."""
    rng = np.random.default_rng(0)
    levels = np.repeat([0.3, 0.7, 0.2, 0.5], n_rounds // 4)[:, None]
    line, plane, five = (levels + rng.normal(0, 0.05, (n_rounds, n)) for n in (1, 2, 5))
    prices = [price(limit) for limit in line[:, 0].tolist()]

    def quadratics(centers):
        return [QuadraticLoss(np.eye(len(center)), center) for center in centers]

    hedge, rows = skhedge.ContinuumHedge, {"loss": price_of_rows}
    cases = {
        "1-D, lambda": (hedge, 1, {}, prices),
        "1-D, row": (hedge, 1, rows, line),
        "2-D, lambda": (hedge, 2, {}, list(map(bowl, plane))),
        "2-D, quadratic": (hedge, 2, {}, quadratics(plane)),
        "5-D, quadratic": (hedge, 5, {}, quadratics(five[::10])),
        "cover of 1,000": (skhedge.CoverHedge, 1, {"cover": 1000}, prices),
        "bandit": (skhedge.BanditHedge, 1, rows, line),
        "gradient descent": (skhedge.OnlineGradientDescent, 5, {}, five - 0.4),
    }
    for name, (kind, n_dims, options, rounds) in cases.items():
        learners = (
            kind(Box([0] * n_dims, 1), discount=discount, random_state=0, **options)
            for discount in ["auto", 1.0] * 2
        )
        times = [streamed(learner, rounds).mean() for learner in learners]
        auto, plain = min(times[::2]), min(times[1::2])
        yield {"case": name, "µs": 1e6 * auto, "ratio": auto / plain}
