"""Judge a learner by its regret, and forecasts of quantiles by their CRPS."""

from skhedge.metrics._crps import crps
from skhedge.metrics._curve import regret_curve
from skhedge.metrics._scorers import RegretScorer, make_regret_scorer, neg_regret_scorer

__all__ = [
    "RegretScorer",
    "crps",
    "make_regret_scorer",
    "neg_regret_scorer",
    "regret_curve",
]
