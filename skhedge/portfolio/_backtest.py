"""What a learner would have made of a market."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from skhedge._driver.access import fitted_state, given_loss
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.rounds import Rounds, row_reader, table_losses
from skhedge._numerics.arrays import Array, check_count
from skhedge._regret import minimize
from skhedge._saving import Record, Saved
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import ending_in, read_table
from skhedge.losses import Fee, NetWealth, read_fee
from skhedge.portfolio._ledger import Ledger, Market
from skhedge.portfolio._tradable import Limits


class Backtest(Saved):
    """The result of `backtest`. Each row is a period, dated by its end.

    Attributes
    ----------
    weights : DataFrame of shape (n_periods, n_assets)
        The portfolio held during the period, chosen before it began. What the weights
        lack of 1 is cash, for which the assets with a price had no room.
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
        The best constant mix in hindsight, under the same constraints and fees. It is
        judged as the learner is, with an unlisted asset earning the others' average.
    best_wealth : Series of shape (n_periods,)
        The wealth of that mix, traded by the same rules.
    learner : learner
        The copy that played. It can go on with ``partial_fit`` on relatives.
    """

    _market: Any = None
    _fee = Fee()

    def __init__(
        self, learner: OnlineLearner, market: Market, targets: Array, fee: Fee
    ) -> None:
        self.learner, self._market, self._fee = learner, market, fee
        ledger, (index, columns) = self._ledger(targets), market.relatives.axes
        self.weights = pd.DataFrame(ledger.weights[:-1], index, columns)
        self.next_weights = pd.Series(ledger.weights[-1], columns)
        self.wealth = self._by_period(ledger.wealth, "wealth")
        self.turnover = self._by_period(ledger.turnover, "turnover")
        self.fees = self._by_period(ledger.fees, "fees")
        peaks = np.maximum(self.wealth.cummax(), 1)
        self.drawdown = (1 - self.wealth / peaks).rename("drawdown")

    def _record(self) -> Record:
        return self._market._asdict() | {"fee": self._fee}

    def _restore(self, record: Record) -> None:
        relatives, self._fee = record["relatives"], record["fee"]
        always = np.ones((len(relatives) + 1, relatives.shape[1]), bool)
        self._market = Market(
            relatives, record.get("is_priced", always), record.get("is_listed", always)
        )

    def _ledger(self, targets: Array) -> Ledger:
        limits = Limits.of(fitted_state(self.learner).space)
        return self._market.ledger(targets, limits, self._fee)

    def _by_period(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values[:-1], self._market.relatives.index, name=name)

    @cached_property
    def best_weights(self) -> pd.Series:
        """The best constant mix in hindsight, under the same constraints and fees."""
        state, X = fitted_state(self.learner), self._market.as_learnt()
        total = CumulativeLoss.on(state.space).add(
            NetWealth(self._fee)(X), np.zeros(len(X))
        )
        best = minimize(state.space, total, state.strategy.hints())
        return pd.Series(best.point, self.weights.columns)

    @cached_property
    def best_wealth(self) -> pd.Series:
        """The wealth of `best_weights`."""
        targets = np.tile(self.best_weights, (len(self.wealth) + 1, 1))
        return self._by_period(self._ledger(targets).wealth, "best_wealth")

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
    patience: int = 20,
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
    patience : int, default=20
        A holding that has had no price for so many periods is cashed at its last one.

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
    patience = check_count(patience, "patience")
    X = tables[holds]
    table = read_table(
        X.to_frame() if isinstance(X, pd.Series) else X, False, name=holds
    )
    market = Market.of(table, holds, patience)
    if given_loss(learner) == "linear":
        learner.set_params(loss="log_wealth")
    fee = read_fee(getattr(given_loss(learner), "fee", 0.0) if fee is None else fee)
    periods = read_table(market.as_learnt(), False).finite()
    losses = table_losses(periods, None, row_reader(given_loss(learner)))
    labels = ending_in(table.labels, ~market.is_priced[-1])
    weights = np.asarray(learner.play(Rounds([losses], labels)))
    if (off := np.abs(weights.sum(axis=1) - 1)).max() > 1e-8:
        raise ValueError(
            f"Weights must sum to 1, but those of period {off.argmax()} sum to "
            f"{weights[off.argmax()].sum():g}. For cash, add a column that stays level."
        )
    coming = fitted_state(learner).decide(1, 0)[1]  # like those, over all assets
    return Backtest(learner, market, np.vstack([weights, coming]), fee)
