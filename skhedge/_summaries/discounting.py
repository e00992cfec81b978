"""The discounted sum."""

from skhedge._numerics.jit import inline


@inline
def discounted_sum(total: float, discount: float, term: float) -> float:
    """L_t = discount L_{t-1} + ℓ_t, for a value or a coefficient of L."""
    return discount * total + term


def sum_of_weights(discount: float, n_rounds: int) -> float:
    """1 + discount + … + discount**(n_rounds - 1)."""
    return n_rounds if discount == 1 else (1 - discount**n_rounds) / (1 - discount)
