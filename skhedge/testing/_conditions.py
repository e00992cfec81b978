"""Which promises a learner makes."""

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
from skhedge.losses import Loss, PolynomialLoss
from skhedge.testing._trial import Trial

_SCALE_FREE = (  # at their default rates
    BanditHedge,
    ContinuumHedge,
    CoverHedge,
    DualAveraging,
    FollowTheLeader,
    FollowTheRegularizedLeader,
    LearnerEnsemble,
    OnlineGradientDescent,
    OnlineNewtonStep,
)


def _with_members(learner: Any) -> list[Any]:
    """The learner, and those that it is an ensemble of."""
    members: Any = learner.learners if isinstance(learner, LearnerEnsemble) else None
    if members is None:
        return [learner]
    if not isinstance(members, list | tuple):
        members = [members]
    return [learner, *(each for member in members for each in _with_members(member))]


def _has_default_rates(learner: Any) -> bool:
    """Whether it is a built-in learner, or a subclass, whose rates were left alone."""
    rates = (getattr(learner, name, "auto") for name in ("theta", "beta", "epsilon"))
    return (
        isinstance(learner, _SCALE_FREE)
        and getattr(learner, "rate", None) is None
        and all(rate == "auto" for rate in rates)
    )


def applicable_promises(trial: Trial) -> list[int]:
    """The promises whose conditions hold."""
    numbers = [1, 2, 4, 5, 6]
    learners = _with_members(trial.learner)
    if all(map(_has_default_rates, learners)) and trial.in_other_units()[1]:
        numbers.append(3)
    losses = trial.as_losses(trial.stream(n_rounds=2))
    is_summed = isinstance(losses, PolynomialLoss) or (
        isinstance(losses, Loss) and losses.is_quadratic
    )
    if is_summed and not any(isinstance(each, BanditHedge) for each in learners):
        numbers.append(7)
    return numbers
