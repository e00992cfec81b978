"""Portfolio selection under constraints and fees.

An asset that has no price at the start of a period, which is NaN in the row before,
cannot be traded. The weight meant for it goes to the rest of the portfolio, within the
limits. `backtest` keeps a holding through a pause, and the move over the pause counts
when trading resumes. After `patience` periods it is cashed at its last price.
A price of zero is a total loss. If the table has a later price for the asset, the zero
is a missing quote.
"""

from skhedge.losses import Fee
from skhedge.portfolio._backtest import Backtest, backtest
from skhedge.portfolio._relatives import PriceRelatives
from skhedge.portfolio._universal import UniversalPortfolio

__all__ = ["Backtest", "Fee", "PriceRelatives", "UniversalPortfolio", "backtest"]
