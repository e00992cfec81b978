"""Two Newton steps that share the wealth: the default on log-wealth.

The settings of Agarwal, Hazan, Kale and Schapire (2006) do best on stock markets, but
lean against past winners, so their regret can grow in proportion to t. A step with
δ = 1 has logarithmic regret. Each starts with half the wealth and keeps what it makes,
so together they lose at most log 2 more than the better one.
"""

from typing import Any, Self

import numpy as np

from skhedge._learners.point import Stepper
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import entry_point, kernel
from skhedge._numerics.pointers import Code, FunctionPointer, call, loop
from skhedge._numerics.vectors import add, assign, dot
from skhedge._saving import Record
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss

_LEAST_GROWTH = (
    1e-100  # of a share in one round, so that a ruined one cannot go below 0
)


class NewtonPair(Stepper):
    """The mean of two `members`, weighted by their `shares` of the wealth."""

    def __init__(self, safe: Stepper, published: Stepper) -> None:
        super().__init__(safe.space, safe.total, safe.point)
        # The first action was fixed before the kind of loss was known.
        self.members = [safe, published.replace(point=safe.point)]
        self.shares, self.scaling = np.full(2, 0.5), safe.scaling

    @property
    def eta(self) -> float:
        """That of the member with δ = 1."""
        return self.members[0].eta

    def suited_to(self, loss: Loss) -> Self:
        """It is suited already."""
        return self

    def record(self) -> Record:
        """What is saved."""
        empty = CumulativeLoss.on(
            self.space
        )  # the rounds are saved once, as the pair's
        members = [member.replace(total=empty).record() for member in self.members]
        return super().record() | {"members": members, "shares": self.shares}

    def restored(self, record: Record) -> Self:
        """The pair in `record`."""
        members = [m.restored(own) for m, own in zip(self.members, record["members"])]
        return (
            super().restored(record).replace(members=members, shares=record["shares"])
        )

    def bind(
        self, gradients: FunctionPointer, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        """Each member's kernel, and then the one that mixes them."""
        points = np.array([member.point for member in self.members])
        self.members = members = [
            m.replace(point=s, total=self.total) for m, s in zip(self.members, points)
        ]
        self.shares, played = self.shares.copy(), np.empty((2, *actions.shape))
        steps = []
        for member, own, notes in zip(members, played, [record, record.copy()]):
            step, bound = member.bind(gradients, own, notes)
            steps.append((member, entry_point(step, 0.0, 0, 0, *bound), bound))
        for_mix = *gradients, played, points, self.shares, self.point, actions
        mix = entry_point(loop(_mix, gradients[0]), 0, 0, *for_mix)

        def both(scale: float, start: int, stop: int) -> float:
            for member, step, bound in steps:
                member.scale = step(member.scale, start, stop, *bound)
            mix(start, stop, *for_mix)
            return members[0].scale + members[1].scale

        return both, ()


@kernel
def _mix(
    start: int,
    stop: int,
    gradient: Code,
    rows: Array,
    played: Array,
    points: Array,
    shares: Array,
    point: Array,
    actions: Array,
) -> None:
    """Weigh the members' actions in each round, and last their next `points`."""
    g = np.empty(len(point))
    for t in range(start, stop):
        assign(actions[t], shares[0], played[0, t])
        add(actions[t], shares[1], played[1, t])
        assign(g, 1.0, actions[t])
        call(gradient, g, rows[t])
        # With g = -x / (x·s), this is a member's growth over that of the mix.
        for k in range(2):
            shares[k] *= max(
                1 + dot(g, actions[t]) - dot(g, played[k, t]), _LEAST_GROWTH
            )
        assign(shares, 1 / (shares[0] + shares[1]), shares)
    assign(point, shares[0], points[0])
    add(point, shares[1], points[1])
