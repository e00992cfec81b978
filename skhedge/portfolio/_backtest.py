"""What a learner would have made of a market."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from skhedge._driver.access import fitted_state, given_loss
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.rounds import Rounds, row_reader, table_losses
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._regret import minimize
from skhedge._saving import Record, Saved
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import read_table, survivable, to_relatives
from skhedge.losses import Fee, NetWealth, read_fee


class Backtest(Saved):
    """The result of `backtest`. Each row is a period, dated by its end.

    Attributes
    ----------
    weights : DataFrame of shape (n_periods, n_assets)
        The portfolio held during the period, chosen before it began.
    wealth : Series of shape (n_periods,)
        At the end of the period, from 1 and after fees. Ruin leaves it at 0.
    turnover : Series of shape (n_periods,)
        The shares of wealth bought plus those sold, at the start of the period.
    fees : Series of shape (n_periods,)
        What that cost, in units of the starting wealth.
    drawdown : Series of shape (n_periods,)
        The share of the highest wealth so far that has been lost.
    next_weights : Series of shape (n_assets,)
        The portfolio for the coming period.
    best_weights : Series of shape (n_assets,)
        The best constant mix in hindsight, under the same constraints and fees.
    best_wealth : Series of shape (n_periods,)
        The wealth of that mix.
    learner : learner
        The copy that played. It can go on with ``partial_fit`` on relatives.
    """

    _relatives: Any = None
    _fee = Fee()

    def __init__(
        self, learner: OnlineLearner, relatives: pd.DataFrame, weights: Array, fee: Fee
    ) -> None:
        self.learner, self._relatives, self._fee = learner, relatives, fee
        self.weights = pd.DataFrame(weights, relatives.index, relatives.columns)
        self.wealth, self.turnover, self.fees = self._ledger(weights)
        peaks = np.maximum(self.wealth.cummax(), 1)
        self.drawdown = (1 - self.wealth / peaks).rename("drawdown")
        self.next_weights = pd.Series(learner.sample()[0], relatives.columns)

    def _record(self) -> Record:
        return {"relatives": self._relatives, "fee": self._fee}

    def _restore(self, record: Record) -> None:
        self._relatives, self._fee = record["relatives"], record["fee"]

    def _ledger(self, weights: Array) -> list[pd.Series]:
        holdings = weights * self._relatives.to_numpy()
        growth = holdings.sum(axis=1)
        trades = weights.copy()  # the first one is from cash
        trades[1:] -= holdings[:-1] / np.where(growth > 0, growth, 1)[:-1, None]
        wealth, fees = _compound(growth, *self._fee.parts(trades))
        turnover = np.abs(trades).sum(axis=1) * (np.append(1, wealth[:-1]) > 0)
        columns = {"wealth": wealth, "turnover": turnover, "fees": fees}
        return [pd.Series(x, self._relatives.index, name=k) for k, x in columns.items()]

    @cached_property
    def best_weights(self) -> pd.Series:
        """The best constant mix in hindsight, under the same constraints and fees."""
        state, X = fitted_state(self.learner), survivable(self._relatives.to_numpy())
        total = CumulativeLoss.on(state.space).add(
            NetWealth(self._fee)(X), np.zeros(len(X))
        )
        best = minimize(state.space, total, state.strategy.hints())
        return pd.Series(best.point, self._relatives.columns)

    @cached_property
    def best_wealth(self) -> pd.Series:
        """The wealth of `best_weights`."""
        weights = np.tile(self.best_weights, (len(self.wealth), 1))
        return self._ledger(weights)[0].rename("best_wealth")

    def __repr__(self) -> str:
        wealth, worst = self.wealth.iloc[-1], self.drawdown.max()
        summary = f"wealth {wealth:.4g}, worst drawdown {worst:.1%}"
        return f"<Backtest: {len(self.wealth)} periods, {summary}>"


def backtest(
    learner: OnlineLearner,
    *,
    prices: Any = None,
    returns: Any = None,
    relatives: Any = None,
    fee: Any = None,
) -> Backtest:
    """Let a fresh clone of a learner trade through a market.

    At the start of each period the holdings are traded to the learner's weights, at
    first from cash. The fee comes out of the wealth, and the rest is invested.

    Parameters
    ----------
    learner : learner
        Its actions must be weights that sum to 1. If its `loss` is left at "linear",
        it is given log-wealth.
    prices, returns, relatives : array-like of shape (n_rows, n_assets)
        One of them. Returns and relatives give a period a row, and n prices give
        n - 1 periods. `skhedge.portfolio` states the rule for missing values.
    fee : float, callable or Fee, optional
        What is charged. By default, the fee in the learner's loss, or none. A learner
        takes account only of its own.

    Returns
    -------
    Backtest

    Examples
    --------
    >>> import pandas as pd
    >>> from skhedge.portfolio import UniversalPortfolio, backtest
    >>> prices = pd.DataFrame({"cash": 1, "stock": [1, 2] * 50 + [1]})
    >>> result = backtest(UniversalPortfolio(fee=0.001), prices=prices)
    >>> result
    <Backtest: 100 periods, wealth 130.5, worst drawdown 27.8%>
    >>> result.best_weights.round(2).to_dict()
    {'cash': 0.5, 'stock': 0.5}
    """
    tables = {"prices": prices, "returns": returns, "relatives": relatives}
    if len(given := [name for name, X in tables.items() if X is not None]) != 1:
        raise ValueError("Give exactly one of prices=, returns= and relatives=.")
    if not isinstance(learner, OnlineLearner):
        raise TypeError(f"backtest takes a learner of skhedge, got {learner!r}.")
    [holds], learner = given, clone(learner)
    X = tables[holds]
    table = read_table(
        X.to_frame() if isinstance(X, pd.Series) else X, False, name=holds
    )
    frame = pd.DataFrame(
        to_relatives(table, holds)[0], table.index, table.labels.columns
    )
    frame = frame.iloc[1:] if holds == "prices" else frame
    if frame.empty:
        raise ValueError("It takes two rows of prices to make a period.")
    if given_loss(learner) == "linear":
        learner.set_params(loss="log_wealth")
    fee = read_fee(getattr(given_loss(learner), "fee", 0.0) if fee is None else fee)
    periods = read_table(survivable(frame.to_numpy()), False).finite()
    losses = table_losses(periods, None, row_reader(given_loss(learner)))
    weights = np.asarray(learner.play(Rounds([losses], table.labels)))
    if (off := np.abs(weights.sum(axis=1) - 1)).max() > 1e-8:
        raise ValueError(
            f"Weights must sum to 1, but those of period {off.argmax()} sum to "
            f"{weights[off.argmax()].sum():g}. For cash, add a column that stays level."
        )
    return Backtest(learner, frame, weights, fee)


@kernel
def _compound(growth: Array, shares: Array, amounts: Array) -> tuple[Array, Array]:
    """The wealth after each period, and its fees: a share of wealth plus an amount."""
    wealth, fees, now = np.empty(len(growth)), np.empty(len(growth)), 1.0
    for t in range(len(growth)):
        fees[t] = min(now * shares[t] + amounts[t], now)
        wealth[t] = now = (now - fees[t]) * max(growth[t], 0.0)
    return wealth, fees
