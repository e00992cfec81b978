"""Online decisions on continuous sets, in the style of scikit-learn."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from skhedge._learners.bandit_hedge import BanditHedge
from skhedge._learners.continuum_hedge import ContinuumHedge
from skhedge._learners.cover_hedge import CoverHedge
from skhedge._learners.dual_averaging import DualAveraging
from skhedge._learners.ensemble import LearnerEnsemble
from skhedge._learners.gradient_descent import OnlineGradientDescent
from skhedge._learners.leader import FollowTheLeader
from skhedge._learners.newton_step import OnlineNewtonStep
from skhedge._learners.regularized_leader import FollowTheRegularizedLeader
from skhedge._saving import publish
from skhedge.spaces import ContinuumSpace

__version__ = "0.1.0.dev0"

__all__ = [
    "BanditHedge",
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

publish(globals())


def __getattr__(name: str) -> Any:
    """Import a submodule when it is first used."""
    if name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
