"""Portfolio selection under constraints and fees.

Missing values follow one rule. An asset without a price keeps its last one, so a
weight on it is cash before it lists and after it delists, and the move over a pause
counts when trading resumes. Likewise a missing return is 0, and a missing relative 1.
A price of zero is a total loss, after which the asset is cash. If the table has a
later price for the asset, the zero is a missing quote.
"""

from skhedge.losses import Fee
from skhedge.portfolio._backtest import Backtest, backtest
from skhedge.portfolio._relatives import PriceRelatives
from skhedge.portfolio._universal import UniversalPortfolio

__all__ = ["Backtest", "Fee", "PriceRelatives", "UniversalPortfolio", "backtest"]
