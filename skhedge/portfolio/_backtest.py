"""What a learner, or a table of weights, would have made of a market."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import clone

from skhedge._driver.access import fitted_state, given_loss
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.rounds import Rounds, row_reader, table_losses
from skhedge._numerics.arrays import Array, check_count, check_positive
from skhedge._regret import minimize
from skhedge._saving import Record, Saved
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import Labels, ending_in, read_table
from skhedge.losses import Fee, NetWealth, read_fee
from skhedge.portfolio._ledger import Ledger, Market, Trader
from skhedge.portfolio._schedule import Calendar, periods_in_a_year
from skhedge.portfolio._weights import read_weights
from skhedge.spaces import ContinuumSpace, Limits, Simplex, traded_as_given

_RISKLESS = 1e-14  # returns with a smaller deviation differ only by rounding


class Backtest(Saved):
    """The result of `backtest`. Each row is a period, dated by its end.

    Attributes
    ----------
    weights : DataFrame of shape (n_periods, n_assets)
        The portfolio held during the period, chosen before it began. What the weights
        lack of 1 is cash, which earns nothing.
    wealth : Series of shape (n_periods,)
        At the end of the period, from 1 and after fees. Ruin leaves it at 0.
    returns : Series of shape (n_periods,)
        The change of wealth, with 0.01 for 1%. After ruin it is 0.
    turnover : Series of shape (n_periods,)
        The shares of wealth bought plus those sold, at the start of the period.
    fees : Series of shape (n_periods,)
        What that cost, in units of the starting wealth.
    drawdown : Series of shape (n_periods,)
        The share of the highest wealth so far that has been lost.
    next_weights : Series of shape (n_assets,)
        The portfolio for the coming period.
    best_weights : Series of shape (n_assets,)
        The best constant mix in hindsight, under the same constraints, fees and
        schedule. It is judged with an unlisted asset earning the others' average.
        Beside a table of weights, it is the best with no short positions.
    best_wealth : Series of shape (n_periods,)
        The wealth of that mix, traded by the same rules.
    learner : learner or None
        The copy that played. It can go on with ``partial_fit`` on relatives.
    """

    _market: Any = None
    _is_due: Any = None
    _fee = Fee()

    def __init__(
        self,
        learner: OnlineLearner | None,
        market: Market,
        targets: Array,
        is_due: Array,
        fee: Fee,
    ) -> None:
        self.learner, self._market = learner, market
        self._is_due, self._fee = is_due, fee
        ledger = self._ledger(targets)
        index, columns = market.relatives.axes
        self.weights = pd.DataFrame(ledger.weights[:-1], index, columns)
        self.next_weights = pd.Series(ledger.weights[-1], columns)
        self.wealth = self._by_period(ledger.wealth, "wealth")
        self.turnover = self._by_period(ledger.turnover, "turnover")
        self.fees = self._by_period(ledger.fees, "fees")
        peaks = np.maximum(self.wealth.cummax(), 1)
        self.drawdown = (1 - self.wealth / peaks).rename("drawdown")

    def _record(self) -> Record:
        return self._market._asdict() | {"fee": self._fee, "is_due": self._is_due}

    def _restore(self, record: Record) -> None:
        relatives, self._fee = record["relatives"], record["fee"]
        always = np.ones((len(relatives) + 1, relatives.shape[1]), bool)
        self._market = Market(
            relatives, record.get("is_priced", always), record.get("is_listed", always)
        )
        self._is_due = record.get("is_due", always[:, 0])

    def _ledger(self, targets: Array) -> Ledger:
        traded: Trader = traded_as_given
        if self.learner is not None:
            traded = Limits.of(fitted_state(self.learner).space).traded
        return self._market.ledger(targets, self._is_due, traded, self._fee)

    def _of_mix(self, mix: Array, learner: OnlineLearner | None) -> Backtest:
        """A constant mix, within the limits of `learner`, traded by the same rules."""
        targets = np.tile(mix, (len(self._is_due), 1))
        return Backtest(learner, self._market, targets, self._is_due, self._fee)

    def _by_period(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values[:-1], self._market.relatives.index, name=name)

    @property
    def returns(self) -> pd.Series:
        """The change of wealth in each period, after fees."""
        before = self.wealth.shift(fill_value=1.0)
        return (self.wealth / before - 1).where(before > 0, 0.0).rename("returns")

    @cached_property
    def best_weights(self) -> pd.Series:
        """The best constant mix in hindsight, under the same rules."""
        if len(assets := self.weights.columns) == 1:
            return pd.Series(1.0, assets)
        space: ContinuumSpace
        if self.learner is None:
            space = Simplex(len(assets))
            hints = None
        else:
            state = fitted_state(self.learner)
            space = state.space
            hints = state.strategy.hints()
        # To a constant mix, all the periods from one trade to the next are one.
        X = self._market.between_trades(self._is_due)
        total = CumulativeLoss.on(space).add(NetWealth(self._fee)(X), np.zeros(len(X)))
        return pd.Series(minimize(space, total, hints).point, assets)

    @cached_property
    def best_wealth(self) -> pd.Series:
        """The wealth of `best_weights`."""
        best = self._of_mix(self.best_weights.to_numpy(), self.learner)
        return best.wealth.rename("best_wealth")

    def summary(self, periods_per_year: float | None = None) -> pd.Series:
        """The usual measures of performance, after fees.

        Parameters
        ----------
        periods_per_year : float, optional
            By default it is told from the dates, such as 252 for trading days.

        Returns
        -------
        Series of shape (6,)
            ``sharpe_ratio`` is the mean return of a year over ``annual_volatility``,
            with no risk-free rate. ``annual_return`` is compounded. ``max_drawdown`` is
            positive. ``turnover`` is that of an average year, and ``fees`` the total,
            in units of the starting wealth.

        Examples
        --------
        >>> from skhedge.portfolio import backtest
        >>> result = backtest({0: 1.0}, prices=[[100], [80], [121]])
        >>> result.summary(1)[["annual_return", "max_drawdown"]].round(2).tolist()
        [0.1, 0.2]
        """
        if periods_per_year is None:
            periods_per_year = periods_in_a_year(self.wealth.index)
        per_year = check_positive(periods_per_year, "periods_per_year")
        returns = self.returns
        years = len(self.wealth) / per_year
        deviation = returns.std(ddof=1)
        volatility = 0.0 if deviation < _RISKLESS else deviation * np.sqrt(per_year)
        sharpe = returns.mean() * per_year / volatility if volatility > 0 else np.nan
        with np.errstate(over="ignore"):  # a short run may compound to infinity
            annual_return = self.wealth.iloc[-1] ** (1 / years) - 1
        return pd.Series(
            {
                "sharpe_ratio": sharpe,
                "annual_return": annual_return,
                "annual_volatility": volatility,
                "max_drawdown": self.drawdown.max(),
                "turnover": self.turnover.sum() / years,
                "fees": self.fees.sum(),
            }
        )

    def compare(self, periods_per_year: float | None = None) -> pd.DataFrame:
        """The summary, beside those of equal weights and the best constant mix.

        All three trade on the same dates and pay the same fees. Equal weights are over
        all the market's assets that have a price, whatever the learner's constraints.

        Parameters
        ----------
        periods_per_year : float, optional
            As for `summary`.

        Returns
        -------
        DataFrame of shape (6, 3)

        Examples
        --------
        >>> from skhedge.portfolio import backtest
        >>> result = backtest({0: 1.0}, prices=[[10, 10], [10, 20], [10, 10]])
        >>> result.compare(2).loc["annual_return"].round(3).to_dict()
        {'strategy': 0.0, 'equal_weights': 0.125, 'best_constant_mix': 0.125}
        """
        n_assets = self.weights.shape[1]
        results = {
            "strategy": self,
            "equal_weights": self._of_mix(np.full(n_assets, 1 / n_assets), None),
            "best_constant_mix": self._of_mix(
                self.best_weights.to_numpy(), self.learner
            ),
        }
        return pd.DataFrame(
            {name: result.summary(periods_per_year) for name, result in results.items()}
        )

    def __repr__(self) -> str:
        wealth = self.wealth.iloc[-1]
        worst = self.drawdown.max()
        summary = f"wealth {wealth:.4g}, worst drawdown {worst:.1%}"
        return f"<Backtest: {len(self.wealth)} periods, {summary}>"


def backtest(
    learner: Any,
    *,
    prices: Any = None,
    returns: Any = None,
    relatives: Any = None,
    fee: Any = None,
    rebalance: Any = None,
    patience: int = 20,
) -> Backtest:
    """Trade through a market, by a fresh clone of a learner or a table of weights.

    At the start of a period the holdings are traded to the weights, at first from cash.
    The fee comes out of the wealth, and the rest is invested. Between trades the
    holdings drift with the prices.

    Parameters
    ----------
    learner : learner, DataFrame of shape (n_dates, n_assets), array-like or dict
        A learner's actions must be weights that sum to 1. If its `loss` is left at
        "linear", it is given log-wealth.

        A row of weights is dated by when it is known. It is traded at the market's
        first row on or after that date, and earns the returns after that row. The
        backtest starts with the first. Columns go by name, and an asset that has none
        is not held. What a row lacks of 1 is cash. An array has a row for each of the
        market's. A vector, or a dict or Series by ticker, is a constant mix.
    prices, returns, relatives : array-like of shape (n_rows, n_assets)
        One of them. Returns and relatives give a period a row, and n prices give
        n - 1 periods. Blank first rows, as from ``pct_change``, are no periods.
        `skhedge.portfolio` states the rule for other missing values.
    fee : float, callable or Fee, optional
        What is charged. By default, the fee in the learner's loss, or none. A learner
        takes account only of its own.
    rebalance : int, str or list of dates, optional
        When to trade to the latest weights, after the first purchase: every so many
        periods, by a pandas frequency such as "ME" or "W", or at the first row on or
        after each date. By default, whenever there are new weights. A learner still
        learns from every period.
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
    >>> backtest({"cash": 0.5, "stock": 0.5}, prices=prices, rebalance=2)
    <Backtest: 100 periods, wealth 1, worst drawdown 33.3%>
    """
    tables = {"prices": prices, "returns": returns, "relatives": relatives}
    if len(given := [name for name, X in tables.items() if X is not None]) != 1:
        raise ValueError("Give exactly one of prices=, returns= and relatives=.")
    is_table = is_list_like(learner) and not hasattr(learner, "fit")
    if not (is_table or isinstance(learner, OnlineLearner)):
        raise TypeError(
            "backtest takes a learner of skhedge or a table of weights, got "
            f"{learner!r}."
        )
    [holds] = given
    patience = check_count(patience, "patience")
    X = tables[holds]
    table = read_table(
        X.to_frame() if isinstance(X, pd.Series) else X, False, name=holds
    )
    market = Market.of(table, holds, patience)
    rows = pd.RangeIndex(len(table.values)) if table.index is None else table.index
    calendar = Calendar(rows, first_start=int(holds != "prices"))
    if is_table:
        targets, is_due = read_weights(learner, market, calendar)
        opening = calendar.n_starts - len(targets)
        if rebalance is not None:
            is_due = calendar.is_due(rebalance, opening)
        fee = read_fee(0.0 if fee is None else fee)
        return Backtest(None, market.since(opening), targets, is_due, fee)
    is_due = calendar.is_due(1 if rebalance is None else rebalance, market.opening)
    market = market.since(market.opening)
    learner = clone(learner)
    if given_loss(learner) == "linear":
        learner.set_params(loss="log_wealth")
    fee = read_fee(getattr(given_loss(learner), "fee", 0.0) if fee is None else fee)
    targets = _played(learner, market, table.labels)
    return Backtest(learner, market, targets, is_due, fee)


def _played(learner: OnlineLearner, market: Market, labels: Labels) -> Array:
    """The learner's weights for each period, and last for the coming one."""
    periods = read_table(market.as_learnt(), False).finite()
    losses = table_losses(periods, None, row_reader(given_loss(learner)))
    labels = ending_in(labels, ~market.is_priced[-1])
    weights = np.asarray(learner.play(Rounds([losses], labels)))
    if (off := np.abs(weights.sum(axis=1) - 1)).max() > 1e-8:
        raise ValueError(
            f"Weights must sum to 1, but those of period {off.argmax()} sum to "
            f"{weights[off.argmax()].sum():g}. For cash, add a column that stays level."
        )
    coming = fitted_state(learner).decide(1, 0)[1]  # like those, over all assets
    return np.vstack([weights, coming])
