"""ExpertAggregator beside MLpol, on real series from river, statsmodels and others."""

import numpy as np
import pandas as pd
from timing import timed

from skhedge.forecasting import ExpertAggregator


def mlpol(X, y):
    """MLpol on gradients of the squared loss (Gaillard, Stoltz and van Erven, 2014)."""
    regrets, squares = np.zeros((2, X.shape[1]))
    largest, forecasts = 1e-300, np.empty(len(y))
    for t, x in enumerate(X):
        weights = np.maximum(regrets, 0) / (squares + largest)
        total = weights.sum()
        forecasts[t] = forecast = weights @ x / total if total else x.mean()
        step = 2 * (forecast - y[t]) * (forecast - x)
        regrets += step
        step *= step
        squares += step
        largest = max(largest, step.max())
    return forecasts


def experts(values, lags=(1, 2), spans=(3, 10, 40), season=None):
    """Simple forecasts of a series from its own past, and the series."""
    y = pd.Series(np.asarray(values, float)).ffill()
    past = y.shift()
    columns = [y.shift(lag) for lag in lags] + [past.ewm(span=s).mean() for s in spans]
    columns += [past + past.diff(), past.rolling(7).median()]
    if season:
        columns += [y.shift(season), y.shift(season) + past.diff(season)]
    table = pd.concat([*columns, y], axis=1).dropna().to_numpy()
    return table[:, :-1].copy(), table[:, -1].copy()


def series(load):
    """By name: whether the defaults were chosen on it, the forecasts, the targets."""
    import statsmodels.datasets as sm
    from river import datasets
    from universal.tools import dataset

    def targets(stream):
        return [y for _, y in stream]

    def table(name):
        return getattr(sm, name).load_pandas().data

    def variance(name, column):
        return np.log(dataset(name).iloc[:, column]).diff().dropna() ** 2

    polls = pd.DataFrame([x for x, _ in datasets.TrumpApproval()]).iloc[:, 1:]
    wide = {"lags": range(1, 31), "spans": np.geomspace(2, 500, 30)}
    chosen = {
        "polls": (polls.to_numpy(), np.array(targets(datasets.TrumpApproval()))),
        "sunspots": experts(table("sunspots")["SUNACTIVITY"], season=11),
        "water flow": experts(targets(datasets.WaterFlow()), season=24),
        "CO2": experts(table("co2")["co2"], season=52),
        "variance of a TSE stock (spikes)": experts(variance("tse", 0)),
        "size of MSCI returns": experts(variance("msci", 0) ** 0.5, **wide),
    }
    if load.exists():
        values = pd.read_csv(load).to_numpy()
        chosen = {"weekly load": (values[:, :3], values[:, 3])} | chosen
    held_out = {
        "airline": experts(targets(datasets.AirlinePassengers()), season=12),
        "El Niño": experts(table("elnino").iloc[:, 1:].to_numpy().ravel(), season=12),
        "inflation": experts(table("macrodata")["infl"], season=4),
        "variance of a NYSE stock (spikes)": experts(variance("nyse_n", 3)),
        "size of NYSE returns": experts(variance("nyse_o", 7) ** 0.5, **wide),
    }
    return {k: (k in chosen, *v) for k, v in (chosen | held_out).items()}


def forecasts(load):
    for name, (chosen, X, y) in series(load).items():
        ours, played = timed(
            lambda X, y: ExpertAggregator().play(X, y), X, y, repeats=9
        )
        theirs, peers = timed(mlpol, X, y)
        errors = np.sqrt(np.mean(([played, peers] - y) ** 2, axis=1))
        yield {
            "series": name,
            "shape": X.shape,
            "held out": not chosen,
            "RMSE": f"{errors[0]:.5g}",
            "MLpol's": f"{errors[1]:.5g}",
            "ratio": errors[0] / errors[1],
            "times faster": theirs / ours,
        }
