"""Online decisions on continuous sets, in the style of scikit-learn."""

from skhedge import (  # noqa: F401
    base,
    bounds,
    compose,
    datasets,
    forecasting,
    linear_model,
    losses,
    metrics,
    model_selection,
    optimize,
    pipeline,
    plotting,
    portfolio,
    rates,
    regularizers,
    spaces,
    testing,
)
from skhedge._learners.bandit_hedge import BanditHedge
from skhedge._learners.contextual_bandit import ContextualBanditHedge
from skhedge._learners.contextual_hedge import ContextualHedge
from skhedge._learners.continuum_hedge import ContinuumHedge
from skhedge._learners.cover_hedge import CoverHedge
from skhedge._learners.dual_averaging import DualAveraging
from skhedge._learners.ensemble import LearnerEnsemble
from skhedge._learners.gradient_descent import OnlineGradientDescent
from skhedge._learners.leader import FollowTheLeader
from skhedge._learners.newton_step import OnlineNewtonStep
from skhedge._learners.regularized_leader import FollowTheRegularizedLeader
from skhedge.spaces import ContinuumSpace

__version__ = "0.2.0.dev0"

__all__ = [
    "BanditHedge",
    "ContextualBanditHedge",
    "ContextualHedge",
    "ContinuumHedge",
    "ContinuumSpace",
    "CoverHedge",
    "DualAveraging",
    "FollowTheLeader",
    "FollowTheRegularizedLeader",
    "LearnerEnsemble",
    "OnlineGradientDescent",
    "OnlineNewtonStep",
]
