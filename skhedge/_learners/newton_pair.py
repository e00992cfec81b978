"""Two Newton steps that share the wealth: the default on log-wealth.

The settings of Agarwal, Hazan, Kale and Schapire (2006) do best on stock markets, but
lean against past winners, so their regret can grow in proportion to t. A step with
δ = 1 has logarithmic regret. Each starts with half the wealth and keeps what it makes,
which is Hedge on the two at η = 1. So together they lose at most log 2 more than the
better one.
"""

from typing import Self

import numpy as np

from skhedge._integrators.hedge import weigh
from skhedge._learners.point import Point, ScaledPoint
from skhedge._learners.stepper import Stepper
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._numerics.pointers import Code, call, loop
from skhedge._numerics.vectors import add, assign, dot
from skhedge._saving import Record
from skhedge._strategy import NOTHING
from skhedge.losses import Loss

_LEAST_GROWTH = 1e-100  # of a member in one round, so that its loss is finite


class NewtonPair(ScaledPoint):
    """The mean of two `members`, weighted by their `shares` of the wealth."""

    def __init__(self, safe: Stepper, published: Stepper) -> None:
        super().__init__(safe.space, safe.discount, safe.point)
        published = published.copied()
        published.point = safe.point  # played before the kind of loss was known
        self.members = [safe, published]
        self.shares = np.full(2, 0.5)
        self.totals = np.zeros(2)  # the members' losses, less those of the mix
        self.scaling = safe.scaling

    @property
    def eta(self) -> float:
        """That of the member with δ = 1."""
        return self.members[0].eta

    def suited_to(self, loss: Loss) -> Point:
        """It is suited already."""
        return self

    def record(self) -> Record:
        """What is saved."""
        members = [member.record() for member in self.members]
        own = {"members": members, "shares": self.shares, "totals": self.totals}
        return super().record() | own

    def restored(self, record: Record) -> Self:
        """The pair in `record`."""
        members = [m.restored(own) for m, own in zip(self.members, record["members"])]
        new = super().restored(record).replace(members=members)
        return new.replace(shares=record["shares"], totals=record["totals"])

    def _move(self, loss: Loss, table: Array) -> None:
        (safe, played), (published, others) = (
            m.advance(loss, NOTHING) for m in self.members
        )
        self.members, self.shares = [safe, published], self.shares.copy()
        self.totals = self.totals.copy()
        gradient, rows = loss.gradient_pointer(self.space)
        table[:] = played.table
        loop(_mix, gradient)(
            gradient, rows, table, others.table, self.totals, self.shares
        )
        self.point = self.shares[0] * safe.point + self.shares[1] * published.point


@kernel
def _mix(
    gradient: Code,
    rows: Array,
    table: Array,
    others: Array,
    totals: Array,
    shares: Array,
) -> None:
    """Replace the first member's actions in `table` by the mix of both."""
    n = table.shape[1] - 2
    g = np.empty(n)
    mixed = np.empty(n)
    even = np.zeros(2)
    for t in range(len(rows)):
        assign(mixed, shares[0], table[t])
        add(mixed, shares[1], others[t])
        assign(g, 1.0, mixed)
        call(gradient, g, rows[t])
        for k, action in enumerate((table[t], others[t])):
            # With g = -x / (x·s), this is a member's growth over that of the mix.
            growth = 1 + dot(g, mixed) - dot(g, action)
            totals[k] -= np.log(max(growth, _LEAST_GROWTH))
        weigh(even, totals, 1.0, shares)
        assign(table[t, :n], 1.0, mixed)
