"""Worst-case regret bounds.

Each gives the most regret R(t) that is possible after each round, without a discount.
The space gives the dimension n, the diameter D and the fatness v. The range M and
the Lipschitz constant L are each one number, or one for each round; `loss_constants`
finds them. `skhedge.metrics.regret_curve` picks the bound that applies to a learner.
"""

from skhedge.bounds._dual import (
    continuous_loss_bound,
    density_bound,
    dual_averaging_bound,
)
from skhedge.bounds._finite import cover_bound, first_order_bound, second_order_bound
from skhedge.bounds._hedge import (
    adaptive_hedge_bound,
    exp_concave_bound,
    hedge_bound,
    horizon_bound,
    mapped_bound,
    prior_bound,
    sublinear_terms,
)
from skhedge.bounds._points import (
    gradient_descent_bound,
    regularized_leader_bound,
    stability_bound,
)
from skhedge.bounds._terms import loss_constants

__all__ = [
    "adaptive_hedge_bound",
    "continuous_loss_bound",
    "cover_bound",
    "density_bound",
    "dual_averaging_bound",
    "exp_concave_bound",
    "first_order_bound",
    "gradient_descent_bound",
    "hedge_bound",
    "horizon_bound",
    "loss_constants",
    "mapped_bound",
    "prior_bound",
    "regularized_leader_bound",
    "second_order_bound",
    "stability_bound",
    "sublinear_terms",
]
