"""Cover's universal portfolio, under constraints and fees."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import Tags

from skhedge._driver.decisions import Decision
from skhedge._driver.state import State
from skhedge._learners.continuum_hedge import ContinuumHedge
from skhedge._numerics.arrays import Seed
from skhedge._rates.schedule import Auto
from skhedge._tables import Labels
from skhedge.losses import NetWealth
from skhedge.portfolio._limits import read_limits
from skhedge.spaces import ContinuumSpace, Simplex, SparseSimplex, with_limits


class UniversalPortfolio(ContinuumHedge):
    """Spread the money over all constant mixes, and let it ride [1]_.

    This is `ContinuumHedge` on log-wealth at the rate 1. Its growth rate tends to that
    of the best mix that obeys the constraints, after fees [2]_. `X` holds price
    relatives; `backtest` and `PriceRelatives` also take prices and returns.

    NaN says that an asset has no price. It then gets no weight in the next period, by
    the rules of `skhedge.portfolio`; in the very first period, the first row itself
    says which assets have a price. A table with new named columns beside all the old
    ones adds those assets.

    Parameters
    ----------
    space : ContinuumSpace, optional
        Any set of portfolios, in place of the next five parameters.
    lower, upper : float, array-like of shape (n_assets,) or dict, default=0 and 1
        Limits on each weight; a dict or Series goes by ticker. A negative `lower`
        allows short positions, and then `upper` may be above 1.
    groups : list of (assets, lower, upper), optional
        Limits on the total weight of some assets, given by ticker or position.
    max_active : int, optional
        The most assets that may be held at once. `SparseSimplex` states the prior.
    buy_in : float, default=0
        A weight is zero, or at least this large in size.
    fee : float, callable or Fee, default=0
        Each mix is judged after paying this to restore its weights in every period.
    decision : {"auto", "mean", "sticky", "sample"}, default="auto"
        "auto" is the mean if the constraints are convex, and else "sticky".
    theta, alpha : float or "auto", default=1 and 0
    discount, accuracy, track_regret, random_state
        As for `ContinuumHedge`, whose attributes it has too.

    References
    ----------
    .. [1] Cover, "Universal Portfolios", Mathematical Finance 1, 1991.
    .. [2] Blum and Kalai, "Universal Portfolios With and Without Transaction Costs",
       Machine Learning 35, 1999.

    Examples
    --------
    >>> from skhedge.portfolio import UniversalPortfolio
    >>> relatives = [[1, 2, 0.9], [1, 0.5, 0.9]] * 100
    >>> portfolio = UniversalPortfolio(max_active=2, random_state=0).fit(relatives)
    >>> portfolio.best_action_.round(2)
    array([0.5, 0.5, 0. ])
    >>> portfolio.sample().nonzero()[1]
    array([0, 1])
    """

    rate = prior = None
    _takes_missing = True

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        lower: Any = 0.0,
        upper: Any = 1.0,
        groups: Sequence[tuple[Sequence[Any], float, float]] | None = None,
        max_active: int | None = None,
        buy_in: float = 0.0,
        fee: Any = 0.0,
        decision: Decision | Literal["auto"] = "auto",
        theta: Auto = 1.0,
        alpha: Auto = 0.0,
        discount: Auto = 1.0,
        accuracy: float = 1.0,
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.lower = lower
        self.upper = upper
        self.groups = groups
        self.max_active = max_active
        self.buy_in = buy_in
        self.fee = fee
        self.decision = decision
        self.theta = theta
        self.alpha = alpha
        self.discount = discount
        self.accuracy = accuracy
        self.track_regret = track_regret
        self.random_state = random_state

    def _widened(self, state: State, new: Labels, places: list[int]) -> State:
        if self.space is None and state.labels:
            limits = self.lower, self.upper, self.groups
            before = read_limits(*limits, state.labels)
            after = read_limits(*limits, new)
            pairs = zip(before[:3], after[:3])
            if not all(np.array_equal(old, wide[..., places]) for old, wide in pairs):
                raise ValueError(
                    "The new columns move assets that are limited by position. Put "
                    "them after the old ones."
                )
        return super()._widened(state, new, places)

    @property
    def _loss(self) -> NetWealth:
        return NetWealth(self.fee)

    def _set_loss(self, loss: Any) -> Self:
        return self.set_params(fee=loss.fee)

    @property
    def _space(self) -> ContinuumSpace | None:
        if self.space is not None and (
            not (np.array_equal(self.lower, 0) and np.array_equal(self.upper, 1))
            or any([self.groups, self.max_active is not None, self.buy_in])
        ):
            raise ValueError("Give either a space or constraints, not both.")
        return self.space

    def _decision(self, space: ContinuumSpace) -> str:
        if self.decision != "auto":
            return self.decision
        return "mean" if space.is_convex else "sticky"

    def _default_space(self, labels: Labels) -> ContinuumSpace:
        n = labels.n_features_in_
        lower, upper, A, b = read_limits(self.lower, self.upper, self.groups, labels)
        most = n if self.max_active is None else self.max_active
        if most < n or self.buy_in:
            return SparseSimplex(n, most, lower, upper, buy_in=self.buy_in, A=A, b=b)
        simplex = Simplex(n, lower, upper)
        return with_limits(simplex, A, b) if len(b) else simplex

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.positive_only = True
        return tags
