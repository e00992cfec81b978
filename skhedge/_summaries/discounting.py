"""The discounted sum."""

from skhedge._numerics.jit import inline


@inline
def discounted_sum(total: float, discount: float, term: float) -> float:
    """L_t = discount L_{t-1} + ℓ_t, for a value or a coefficient of L."""
    return discount * total + term
