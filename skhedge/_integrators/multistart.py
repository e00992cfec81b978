"""Look for wells that the nodes cannot see.

A region that is bad now can win later, and exact Hedge then returns to it.
Before it wins, it must be good in recent rounds, which are cheap to search. So
whenever the stream has grown by a fifth, scouts search a few recent rounds from
fresh points. Node methods then watch the bottoms of the wells that they found.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skhedge._integrators.base import Setting
from skhedge._regret.local import Spot, distinct, newton, ranked, survey, together
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import Piece

_GROWTH = 0.2
_N_ROUNDS = 6
_N_POINTS = 4096
_N_STARTS = 6


class MultistartSearch(NamedTuple):
    """When scouts last went out, when they go next, and the wells that they found."""

    last: int = 0
    due: int = 1
    found: Sequence[Spot] = ()

    def rested(self, total: CumulativeLoss) -> "MultistartSearch":
        """Skip this turn."""
        t = total.n_rounds
        return MultistartSearch(t, t + max(int(_GROWTH * total.memory), min(t, 8), 1))

    def recent(self, total: CumulativeLoss) -> CumulativeLoss:
        """What scouts search when they go out now."""
        return total.lately(self.last, _N_ROUNDS)

    def sent(
        self, setting: Setting, total: CumulativeLoss, pieces: Sequence[Piece]
    ) -> "MultistartSearch":
        """Go out now. A convex problem has no wells to find."""
        space, recent = setting.space.parameter_space, self.recent(total)
        if not space.intrinsic_dims or (total.convex and space.is_convex):
            return self.rested(total)
        rng = np.random.default_rng([setting.seed, total.n_rounds, 1])
        # Analytic rounds are searched all at once, so many of them need a thin search.
        effort = max(64 / (1 + total.n_stored * total.analytic), 1 / 16)
        n_points = math.ceil(_N_POINTS * setting.accuracy * min(effort, 1))
        n_starts = math.ceil(_N_STARTS * setting.accuracy * min(4 * effort, 1))
        starts = survey(recent, pieces, n_points, n_starts, rng)
        wells = together(recent, [newton(recent, s, 1e-2, tries=1) for s in starts])
        return self.rested(total)._replace(found=distinct(ranked(wells), space))
