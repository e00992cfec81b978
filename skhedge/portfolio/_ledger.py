"""The accounts of a portfolio in a market where assets list, pause and delist."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._tables import Table, has_price, survivable, to_relatives, with_average
from skhedge.losses import Fee
from skhedge.spaces import ROUNDING

# From targets, which assets have a price, and the holdings kept, to the portfolios.
Trader = Callable[[Array, Array, Array], Array]


class Ledger(NamedTuple):
    """As the attributes of `Backtest`, with a last row for the coming period."""

    weights: Array
    wealth: Array
    turnover: Array
    fees: Array


class Market(NamedTuple):
    """The masks hold at the start of each period, and last of the coming one."""

    relatives: pd.DataFrame  # (n_periods, n_assets), of the last known prices
    is_priced: Array  # (n_periods + 1, n_assets)
    is_listed: Array  # priced, or in a pause that is still short

    @classmethod
    def of(cls, table: Table, holds: str, patience: int) -> Market:
        """The market in a table of prices, returns or relatives."""
        values = to_relatives(table, holds)[0]
        relatives = pd.DataFrame(values, table.index, table.labels.columns)
        is_priced = has_price(table, holds)
        if holds == "prices":
            relatives = relatives.iloc[1:]
        else:  # the assets of the first row with a return had a price before it
            if _is_base_row(table.values):
                is_priced[0] = False
            first = is_priced.any(axis=1).argmax()
            is_priced = np.insert(is_priced, first, is_priced[first], axis=0)
        if relatives.empty:
            raise ValueError("It takes two rows of prices to make a period.")
        rows = np.arange(len(is_priced))[:, None]
        last_priced = np.maximum.accumulate(np.where(is_priced, rows, -np.inf))
        return cls(relatives, is_priced, rows - last_priced < patience)

    @property
    def opening(self) -> int:
        """The first period at whose start anything has a price."""
        return int(self.is_priced[:-1].any(axis=1).argmax())

    def since(self, start: int) -> Market:
        """Without the periods before `start`."""
        return Market(
            self.relatives.iloc[start:], self.is_priced[start:], self.is_listed[start:]
        )

    def as_learnt(self) -> Array:
        """The relatives that a learner is shown."""
        return survivable(with_average(self.relatives.to_numpy(), ~self.is_listed[:-1]))

    def between_trades(self, is_due: Array) -> Array:
        """As `as_learnt`, but each row runs from one trade to the next."""
        trades = np.flatnonzero(is_due[:-1])
        is_listed = self.is_listed[:-1]
        moves = np.where(is_listed, self.relatives.to_numpy(), 1.0)
        relatives = np.multiply.reduceat(moves, trades)
        return survivable(with_average(relatives, ~is_listed[trades]))

    def ledger(self, targets: Array, is_due: Array, traded: Trader, fee: Fee) -> Ledger:
        """Where a trade is due, go as near to `targets` as the market allows."""
        n_periods, n_assets = targets.shape
        relatives = np.vstack([self.relatives.to_numpy(), np.ones(n_assets)])
        is_paused = self.is_listed & ~self.is_priced
        # A trade in a pause depends on the holdings, and is a block of its own. Any
        # other run of periods, all with a trade or all without, is one block.
        pauses = np.flatnonzero(is_paused.any(axis=1) & is_due)
        changes = np.flatnonzero(np.diff(is_due)) + 1
        edges = np.unique([0, *pauses, *(pauses + 1), *changes, n_periods])
        held = np.zeros(n_assets)
        now = 1.0
        blocks = []
        for start, stop in pairwise(edges):
            is_priced, moves = self.is_priced[start:stop], relatives[start:stop]
            if is_due[start]:
                kept = held * is_paused[start]
                weights = traded(targets[start:stop], is_priced, kept)
                growth, drifted = _grown(weights, moves)
                # What is cashed after a delisting is not a trade.
                trades = (weights - np.vstack([held, drifted[:-1]])) * is_priced
                shares, amounts = fee.parts(trades)
                if kept.any() and now > 0:
                    invested = _after_fee(weights, kept, shares[0] + amounts[0] / now)
                    growth, drifted = _grown(invested, moves)
            else:
                weights = _left_alone(held, moves, self.is_listed[start:stop])
                growth, drifted = _grown(weights, moves)
                trades = np.zeros_like(weights)
                shares = amounts = np.zeros(len(weights))
            wealth, fees = _compound(now, growth, shares, amounts)
            turnover = np.abs(trades).sum(axis=1) * (np.append(now, wealth[:-1]) > 0)
            blocks.append((weights, wealth, turnover, fees))
            held = drifted[-1]
            now = float(wealth[-1])
        return Ledger(*map(np.concatenate, zip(*blocks)))


def _is_base_row(values: Array) -> bool:
    """Whether the first row is that of ``pct_change``, beside cash at a fixed rate."""
    if len(values) < 2:
        return False
    first, second = values[:2]
    is_blank = np.isnan(first)
    is_steady = (first == second)[~is_blank].all()
    return bool(is_steady and not np.isnan(second[is_blank]).all())


def _grown(weights: Array, relatives: Array) -> tuple[Array, Array]:
    """The growth in each period, and the weights as prices have left them."""
    holdings = weights * relatives
    cash = 1 - weights.sum(axis=1)
    growth = holdings.sum(axis=1) + np.where(np.abs(cash) > ROUNDING, cash, 0)
    return growth, holdings / np.where(growth > 0, growth, 1)[:, None]


def _left_alone(held: Array, relatives: Array, is_listed: Array) -> Array:
    """The weights at the start of each period, if `held` is never traded."""
    is_held = np.logical_and.accumulate(is_listed)  # once cashed, it stays cash
    moves = np.where(is_held, relatives, 1)[:-1]
    so_far = np.vstack([np.ones_like(held), moves.cumprod(axis=0)])
    return _grown(np.broadcast_to(held, so_far.shape), so_far)[1] * is_held


def _after_fee(weights: Array, kept: Array, fee: float) -> Array:
    """The weights once all but the `kept` holdings have paid a share of the wealth."""
    if fee >= 1:
        return weights
    free = 1 - kept.sum()
    left = max(1 - fee / free, 0) if free > 0 else 1
    return (kept + left * (weights - kept)) / (1 - fee)


@kernel
def _compound(
    now: float, growth: Array, shares: Array, amounts: Array
) -> tuple[Array, Array]:
    """The wealth after each period, and its fees: a share of wealth plus an amount."""
    wealth, fees = np.empty(len(growth)), np.empty(len(growth))
    for t in range(len(growth)):
        fees[t] = min(now * shares[t] + amounts[t], now)
        wealth[t] = now = (now - fees[t]) * max(growth[t], 0.0)
    return wealth, fees
