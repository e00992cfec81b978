"""Judge a learner by its regret."""

from skhedge.metrics._curve import regret_curve
from skhedge.metrics._scorers import RegretScorer, make_regret_scorer, neg_regret_scorer

__all__ = ["RegretScorer", "make_regret_scorer", "neg_regret_scorer", "regret_curve"]
