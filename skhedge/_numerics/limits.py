"""Sizes past which input is refused at once, before memory runs out."""

from decimal import Decimal

LIMITS = {
    "coordinates": 3_000,  # sums of quadratics hold their square
    "dimensions for this learner": 1_000,
    "boxes": 1_000,
    "numbers in a finite set": 20_000_000,
    "pieces, one for each point of a finite set": 1_000,
    "members in a union that is not all boxes": 100,
    "features": 1_000,
    "runs": 1_000_000,
    "rounds times pieces of a path": 10_000_000,  # each is a pass over 1,000 points
}
MOST_NUMBERS = 50_000_000  # in a cover or a batch of draws: 400 MB


def within_limit(count: int, what: str) -> int:
    """`count`, once it is known to be within the limit on `what`."""
    if count > LIMITS[what]:
        raise ValueError(f"That takes {count:,} {what}. The limit is {LIMITS[what]:,}.")
    return count


def check_size(n_points: int, n_dims: int, what: str) -> None:
    """Refuse more points than memory should hold."""
    if n_points * (n_dims + 3) > MOST_NUMBERS:
        raise ValueError(
            f"{what} would take {Decimal(n_points):.3g} points, or "
            f"{Decimal(8 * n_points * (n_dims + 3)) / 10**9:.3g} GB. The limit in "
            f"{n_dims} coordinates is {MOST_NUMBERS // (n_dims + 3):,} points."
        )
