"""Online decisions on continuous sets, in the style of scikit-learn."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skhedge._learners.bandit_hedge import BanditHedge as BanditHedge
    from skhedge._learners.continuum_hedge import ContinuumHedge as ContinuumHedge
    from skhedge._learners.cover_hedge import CoverHedge as CoverHedge
    from skhedge._learners.dual_averaging import DualAveraging as DualAveraging
    from skhedge._learners.ensemble import LearnerEnsemble as LearnerEnsemble
    from skhedge._learners.gradient_descent import (
        OnlineGradientDescent as OnlineGradientDescent,
    )
    from skhedge._learners.leader import FollowTheLeader as FollowTheLeader
    from skhedge._learners.newton_step import OnlineNewtonStep as OnlineNewtonStep
    from skhedge._learners.regularized_leader import (
        FollowTheRegularizedLeader as FollowTheRegularizedLeader,
    )
    from skhedge.spaces import ContinuumSpace as ContinuumSpace

__version__ = "0.1.0.dev0"

_HOMES = {
    "BanditHedge": "_learners.bandit_hedge",
    "ContinuumHedge": "_learners.continuum_hedge",
    "CoverHedge": "_learners.cover_hedge",
    "DualAveraging": "_learners.dual_averaging",
    "FollowTheLeader": "_learners.leader",
    "FollowTheRegularizedLeader": "_learners.regularized_leader",
    "LearnerEnsemble": "_learners.ensemble",
    "OnlineGradientDescent": "_learners.gradient_descent",
    "OnlineNewtonStep": "_learners.newton_step",
    "ContinuumSpace": "spaces",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Import a learner or a submodule when it is first used."""
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"skhedge.{_HOMES[name]}"), name)
        return globals()[name]
    if name.isidentifier() and find_spec(f"skhedge.{name}"):
        return import_module(f"skhedge.{name}")
    raise AttributeError(f"module 'skhedge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
