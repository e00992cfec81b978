"""ExpertAggregator beside MLpol, on real series from river, statsmodels and others."""

import warnings

import numpy as np
import pandas as pd
from timing import timed

from skhedge.forecasting import ExpertAggregator
from skhedge.metrics import crps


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


LEVELS = np.arange(1, 20) / 20
N_CALIBRATION = 50  # rounds that MAPIE starts from; neither interval is judged on them


def quantile_series():
    """By name: the experts' forecasts, and the targets."""
    import statsmodels.datasets as sm
    from river import datasets

    def table(name):
        return getattr(sm, name).load_pandas().data

    polls = pd.DataFrame([x for x, _ in datasets.TrumpApproval()]).iloc[:, 1:]
    approval = np.array([y for _, y in datasets.TrumpApproval()])
    stocks = pd.DataFrame([x for x, _ in datasets.SP500Stocks()])
    return {
        "polls": (polls.to_numpy(), approval),
        "sunspots": experts(table("sunspots")["SUNACTIVITY"], season=11),
        "water flow": experts([y for _, y in datasets.WaterFlow()], season=24),
        "CO2": experts(table("co2")["co2"], season=52),
        "El Niño": experts(table("elnino").iloc[:, 1:].to_numpy().ravel(), season=12),
        "inflation": experts(table("macrodata")["infl"], season=4),
        "size of a stock's moves": experts(stocks["AAPL"].abs()),
    }


def mapie_intervals(forecasts, y, gamma=0.04):
    """Adaptive conformal inference at 90% around these forecasts."""
    from mapie.regression import TimeSeriesRegressor
    from sklearn.linear_model import LinearRegression

    X, n, ends = forecasts[:, None], N_CALIBRATION, []
    same = LinearRegression().fit([[0], [1]], [0, 1])
    mapie = TimeSeriesRegressor(same, method="aci", cv="prefit").fit(X[:n], y[:n])
    options = {"confidence_level": 0.9}
    with warnings.catch_warnings(action="ignore"):
        for t in range(n, len(y)):
            row = slice(t, t + 1)
            ends.append(
                mapie.predict(X[row], **options, allow_infinite_bounds=True)[1][0, :, 0]
            )
            mapie.adapt_conformal_inference(X[row], y[row], gamma, **options)
            mapie.update(X[row], y[row])
    return np.array(ends)


def own_intervals(X, y):
    aggregator, ends = ExpertAggregator(), []
    for row, target in zip(X, y):
        ends.append(aggregator.predict_interval(row)[0])
        aggregator.partial_fit(row, target)
    return np.array(ends[N_CALIBRATION:])


def quantiles():
    """19 quantiles beside 19 aggregators, and a 90% interval beside MAPIE's."""

    def separate(X, y):
        each = (ExpertAggregator("pinball", quantile=q, offset=True) for q in LEVELS)
        return np.sort(np.column_stack([one.play(X, y) for one in each]))

    def together(X, y):
        return ExpertAggregator("pinball", quantile=LEVELS).play(X, y)

    for name, (X, y) in quantile_series().items():
        (ours, fan), (theirs, sorted_fan) = timed(together, X, y), timed(separate, X, y)
        own, later = own_intervals(X, y), y[N_CALIBRATION:]
        peer = mapie_intervals(ExpertAggregator().play(X, y), y)
        is_finite = np.isfinite(peer).all(axis=1)
        yield {
            "series": name,
            "CRPS": crps(y, fan, LEVELS) / crps(y, sorted_fan, LEVELS),
            "time": ours / theirs,
            "worst level": np.abs(np.mean(y[:, None] <= fan, axis=0) - LEVELS).max(),
            "covers": np.mean((own[:, 0] <= later) & (later <= own[:, 1])),
            "MAPIE covers": np.mean((peer[:, 0] <= later) & (later <= peer[:, 1])),
            "MAPIE infinite": 1 - is_finite.mean(),
            "width": np.diff(own[is_finite]).mean() / np.diff(peer[is_finite]).mean(),
        }
