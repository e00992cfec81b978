"""Look for wells that the nodes cannot see.

A region that is bad now can win later, and exact Hedge then returns to it.
Before it wins, it must be good in recent rounds, which are cheap to search. So
whenever the stream has grown by a fifth, scouts search a few recent rounds from
fresh points. Node methods then watch the bottoms of the wells that they found.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skhedge._density.base import Setting
from skhedge._hindsight.local import Spot, distinct, newton, survey, together
from skhedge.losses._cumulative import CumulativeLoss

_GROWTH = 0.2
_N_ROUNDS = 6
_N_POINTS = 4096
_N_STARTS = 6


class Scouts(NamedTuple):
    """When scouts last went out, when they go next, and the wells that they found."""

    last: int = 0
    due: int = 1
    found: Sequence[Spot] = ()

    def sent(self, setting: Setting, total: CumulativeLoss) -> "Scouts":
        """Go out now. A convex problem has no wells to find."""
        t, space = total.n_rounds, setting.space._domain
        schedule = Scouts(t, t + max(int(_GROWTH * total.memory), min(t, 8), 1))
        if not space.intrinsic_dims or (total.convex and space.is_convex):
            return schedule
        recent, rng = (
            total.lately(self.last, _N_ROUNDS),
            np.random.default_rng([setting.seed, t, 1]),
        )
        n_points, n_starts = (
            int(np.ceil(n * setting.accuracy)) for n in (_N_POINTS, _N_STARTS)
        )
        starts = together(recent, survey(space._pieces, n_points, None, n_starts, rng))
        wells = together(
            recent,
            [
                newton(recent, s, precision=1e-2, tries=1)
                for found in starts
                for s in found
            ],
        )
        return schedule._replace(
            found=distinct(sorted(wells, key=lambda spot: spot.value), space)
        )
