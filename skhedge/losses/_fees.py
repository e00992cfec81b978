"""Log-wealth after trading costs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, for_kernels
from skhedge._numerics.functions import UserFunction
from skhedge._numerics.jit import log, vector_inline, vector_kernel
from skhedge._saving import Record, SavedValue
from skhedge.losses._base import Loss
from skhedge.losses._link import LinkLoss
from skhedge.losses._wealth import RUIN, LogWealth

_ROUNDING = 1e-12  # a smaller trade is none
_BLOCK_ROUNDS = 512  # at a time, so that their prices stay in the cache
# Vector instructions run along the rounds, unless those are fewer than this and the
# assets held are not.
_FEW_ROUNDS = 48


@dataclass(frozen=True)
class Fee(SavedValue):
    """What trading costs. The parts add up.

    A trade is a change of weight, from the holdings as prices have left them to the
    new portfolio. Wherever a fee is asked for, a number stands for
    ``Fee(proportional=...)`` and a function for ``Fee(function=...)``.

    Parameters
    ----------
    proportional : float in [0, 1), default=0
        The share of each amount bought or sold.
    fixed : float, default=0
        For each asset that is traded, in units of the starting wealth. A learner sees
        it as that share of its wealth, since a loss cannot depend on earlier actions.
    function : callable, optional
        From trades of shape (n, n_assets) to costs as shares of wealth, of shape (n,).

    Examples
    --------
    >>> from skhedge.losses import Fee
    >>> Fee(0.01, fixed=0.001)([[0.25, -0.25, 0.0]])
    array([0.007])
    """

    proportional: float = 0.0
    fixed: float = 0.0
    function: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        for name in ("proportional", "fixed"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < 1):
                raise ValueError(
                    f"A {name} fee must be a share from 0 to below 1, such as 0.001 "
                    f"for 0.1%, got {value!r}."
                )
        if not isinstance(self.function, UserFunction | None):
            object.__setattr__(self, "function", UserFunction(self.function, "fee"))

    def __call__(self, trades: ArrayLike) -> Array:
        """The cost of each row of `trades`, at a wealth of 1."""
        return sum(self.parts(np.atleast_2d(np.asarray(trades, float))), np.zeros(1))

    def _record(self) -> Record:
        function = (
            self.function.snapshot if isinstance(self.function, UserFunction) else None
        )
        return {
            "proportional": self.proportional,
            "fixed": self.fixed,
            "function": function,
        }

    def _restore(self, record: Record) -> None:
        Fee.__init__(self, **record)

    def _attributes(self) -> dict[str, Any]:
        return {k: v for k, v in super()._attributes().items() if k != "function"}

    def parts(self, trades: Array) -> tuple[Array, Array]:
        """The cost that grows with wealth, and the one that does not.

        Parameters
        ----------
        trades : ndarray of shape (n, n_assets)

        Returns
        -------
        shares, fixed : ndarray of shape (n,)
            As shares of the wealth at the time, and of the starting wealth.
        """
        sizes = np.abs(trades)
        shares = self.proportional * sizes.sum(axis=1)
        if self.function is not None:
            if not np.isfinite(own := self.function(trades)).all():
                at = np.isfinite(own).argmin()
                raise ValueError(f"The fee is {own[at]} for the trade {trades[at]}.")
            shares += own
        return shares, self.fixed * (sizes > _ROUNDING).sum(axis=1)


_FREE = Fee()
_GROSS = LogWealth()


def read_fee(fee: Any) -> Fee:
    """What a parameter `fee` stands for."""
    if isinstance(fee, Fee):
        return fee
    return Fee(function=fee) if callable(fee) else Fee(fee)


@dataclass(frozen=True)
class NetWealth(SavedValue):
    """Minus the log of a period's growth, after the fee for restoring the weights.

    Prices move the weights s to ``s * x / (x @ s)``, and the fee is charged on the
    trade back to s (Blum and Kalai, 1999). The loss is not convex. Pass it as a
    learner's `loss`, or call it on price relatives to get their losses.

    Parameters
    ----------
    fee : float, callable or Fee

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge.losses import NetWealth
    >>> np.exp(-NetWealth(0.01)([1.5, 0.5])([[0.5, 0.5], [1, 0]]))
    array([0.995, 1.5  ])
    """

    fee: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "fee", read_fee(self.fee))

    def _record(self) -> Record:
        return {"fee": self.fee}

    def _restore(self, record: Record) -> None:
        NetWealth.__init__(self, **record)

    def __call__(self, X: ArrayLike) -> Loss:
        """The losses of the rows of `X`."""
        return self._net_of(_GROSS(X))

    def from_checked(self, X: Array) -> Loss:
        """The same, for finite rows that nobody else holds, with no copy."""
        return self._net_of(LinkLoss.from_checked(_GROSS, X, None))

    def _net_of(self, gross: Loss) -> Loss:
        return gross if self.fee == _FREE else NetWealthLoss(gross, self.fee)


class NetWealthLoss(Loss):
    """The losses that `NetWealth` makes of price relatives, if it has a fee.

    Parameters
    ----------
    gross : LinkLoss
        The log-wealth of the same rounds, with relatives of shape (n_rounds, n_assets).
    fee : Fee

    Examples
    --------
    >>> from skhedge.losses import NetWealth
    >>> NetWealth(0.01)([[1.5, 0.5], [0.9, 1.1]])
    <NetWealthLoss: 2 rounds, n_dims=2>
    """

    _row_names = ("X",)
    mixability = 1.0  # but for the fee, which is near enough for setting a rate

    def __init__(self, gross: Loss, fee: Fee) -> None:
        self._rows, self.is_one_round = gross._rows[:1], gross.is_one_round
        self.n_dims = gross.n_dims
        self._fee = fee

    @property
    def is_analytic(self) -> bool:  # type: ignore[override]
        return self._fee.function is None

    def _record(self) -> Record:
        return super()._record() | {"fee": self._fee}

    def _restore(self, record: Record) -> None:
        super()._restore(record)
        self._fee = record["fee"]

    @property
    def kind(self) -> Hashable:
        return type(self), self._fee, self.n_dims

    def values_at(self, points: Array) -> Array:
        if self.is_analytic:
            return self._compiled(points, np.empty(0))
        return np.array([self._net(x[None], points) for x in self._rows[0]]).reshape(
            self.n_rounds, len(points)
        )

    def weighted_sum(self, points: Array, weights: Array, baselines: Array) -> Array:
        if not self.is_analytic:
            return super().weighted_sum(points, weights, baselines)
        return self._compiled(points, weights)[0] - weights @ baselines

    def _compiled(self, points: Array, weights: Array) -> Array:
        fees = float(self._fee.proportional), float(self._fee.fixed)
        points = for_kernels(points)
        if self.n_rounds < _FEW_ROUNDS <= np.count_nonzero(points[:1]):
            X = for_kernels(self._rows[0])
            values = _net_losses_by_round(X, points, X @ points.T, *fees)
            return weights[None] @ values if len(weights) else values
        return _net_losses(self._rows[0].T.copy(), points, *fees, weights)

    def values_played(self, points: Array) -> Array:
        return self._net(self._rows[0], points)

    def _net(self, X: Array, points: Array) -> Array:
        gross = np.vecdot(X, points)
        drifted = points * X / np.where(gross > 0, gross, 1)[:, None]
        kept = np.maximum(gross, 0) * np.maximum(1 - self._fee(points - drifted), 0)
        with np.errstate(divide="ignore"):
            return -np.log(kept)

    def nonconvexity_on(self, space: Any) -> Array:
        """The most that the fee can add to minus the log-wealth, which is convex."""
        X, fee = self._rows[0], self._fee
        if fee.function is not None or space.bounds[0].min() < 0:
            return super().nonconvexity_on(space)
        sums = space.linear_extent(np.ones((1, X.shape[1])))
        # Turnover is greatest on a mix of the period's best and worst asset.
        low, high = np.sqrt(X.min(axis=1)), np.sqrt(X.max(axis=1))
        turnover = 2 * (high - low) / (high + low) + np.abs(sums - 1).max()
        most = fee.proportional * turnover + fee.fixed * X.shape[1]
        with np.errstate(divide="ignore"):
            return -np.log1p(-np.minimum(most, 1))

    def _slopes(self, point: Array) -> Array:
        """Each round's gradient, as if the number of trades stayed the same."""
        X, fee = self._rows[0], self._fee
        moves = np.maximum(X @ point, RUIN)[:, None] - X
        costs = fee.proportional * np.abs(moves)
        sides = np.where(point < 0, -1, 1)
        gross = moves[:, 0] + X[:, 0]
        sizes = np.abs(point)
        left = 1 - fee.fixed * (np.abs(moves) * sizes > _ROUNDING).sum(axis=1)
        pull = left - fee.proportional * np.sign(moves) @ sizes
        kept = np.maximum(left * gross - costs @ sizes, RUIN)
        return (costs * sides - pull[:, None] * X) / kept[:, None]

    def gradient_at(self, point: Array, space: Any) -> Array:
        if self.is_analytic:
            return self._slopes(point)[0]
        return super().gradient_at(point, space)

    def taylor_sum(self, point: Array, weights: Array) -> Array:
        """With the Gauss-Newton Hessian: the fee only takes curvature away."""
        slopes = self._slopes(point)
        value = self._compiled(point[None], weights)
        hessian = (slopes.T * weights) @ slopes
        return np.concatenate([value[0], weights @ slopes, hessian.ravel()])


@vector_inline
def _cost(traded: float, gross: float, proportional: float, fixed: float) -> float:
    """The fee for one asset, where wealth has grown from 1 to `gross`."""
    if not fixed:
        return proportional * traded
    return proportional * traded + (fixed * gross if traded > _ROUNDING * gross else 0)


@vector_kernel
def _net_losses_by_round(
    X: Array, points: Array, wealth: Array, proportional: float, fixed: float
) -> Array:
    """Overwrite the gross `wealth`, of each round and point, with the loss."""
    for p in range(len(points)):
        for t in range(len(X)):
            gross, cost = wealth[t, p], 0.0
            for j in range(X.shape[1]):
                traded = abs(points[p, j] * (gross - X[t, j]))
                cost += _cost(traded, gross, proportional, fixed)
            wealth[t, p] = -log(gross - cost if gross > 0 else 0.0)
    return wealth


@vector_kernel
def _net_losses(
    prices: Array, points: Array, proportional: float, fixed: float, weights: Array
) -> Array:
    """The loss of each round, a column of `prices`, or their weighted sum."""
    n_assets, n_rounds = prices.shape
    size = _BLOCK_ROUNDS
    out = np.zeros((1 if len(weights) else n_rounds, len(points)))
    gross = np.empty(size)
    cost = np.empty(size)
    held = np.empty(n_assets + 1, np.int64)
    for start in range(0, n_rounds, size):
        n = min(size, n_rounds - start)
        for p in range(len(points)):
            k = 0
            for j in range(n_assets):
                held[k] = j
                k += points[p, j] != 0
            for t in range(n):
                gross[t] = cost[t] = 0.0
            for i in range(k):
                s, x = points[p, held[i]], prices[held[i], start:]
                for t in range(n):
                    gross[t] += s * x[t]
            for i in range(k):
                s = abs(points[p, held[i]])
                x = prices[held[i], start:]
                for t in range(n):
                    traded = s * abs(gross[t] - x[t])
                    cost[t] += _cost(traded, gross[t], proportional, fixed)
            for t in range(n):
                cost[t] = -log(gross[t] - cost[t] if gross[t] > 0 else 0.0)
            if len(weights):
                total = 0.0
                for t in range(n):
                    total += weights[start + t] * cost[t]
                out[0, p] += total
            else:
                for t in range(n):
                    out[start + t, p] = cost[t]
    return out
