"""Look for modes that the nodes cannot see.

A region that is bad now can win later, and exact Hedge then returns to it.
Before it wins, it must be good in recent rounds, which are cheap to search. So
whenever the stream has grown by a fifth, local searches on a few recent rounds
start from fresh points. Node methods then watch the modes that they found.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skhedge._integrators.base import Setting
from skhedge._regret.local import Spot, distinct, newton, ranked, together
from skhedge._regret.starts import survey
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import Piece

_GROWTH = 0.2  # a mode that is as good as the leader needs longer to overtake it
_LEAST_INTERVAL = 8  # rounds; a search costs as much as dozens of them
_N_ROUNDS = 6  # that are searched: enough to average out some of the noise
_N_POINTS = 4096  # from which the starts are chosen
_N_STARTS = 6
_PRECISION = 1e-2  # of a local search; a mode is located again on the whole sum
_FULL_EFFORT = 64  # analytic rounds are searched all at once, so more get less effort
_LEAST_EFFORT = 1 / 16
_EFFORT_FOR_STARTS = 1 / 4  # points are saved first, and starts only below this


class MultistartSearch(NamedTuple):
    """The rounds of the last search and of the next, and the modes that it found."""

    last: int = 0
    due: int = 1
    found: Sequence[Spot] = ()

    def skipped(self, total: CumulativeLoss) -> MultistartSearch:
        """Skip this turn."""
        t = total.n_rounds
        return MultistartSearch(
            t, t + max(int(_GROWTH * total.memory), min(t, _LEAST_INTERVAL), 1)
        )

    def recent(self, total: CumulativeLoss) -> CumulativeLoss:
        """What a search in this round minimises."""
        return total.lately(self.last, _N_ROUNDS)

    def searched(
        self,
        setting: Setting,
        total: CumulativeLoss,
        pieces: Sequence[Piece],
        is_one_basin: bool,
    ) -> MultistartSearch:
        """Search now. If the density is one basin, there is no other to find."""
        space = setting.space.parameter_space
        recent = self.recent(total)
        if not space.intrinsic_dims or is_one_basin:
            return self.skipped(total)
        rng = np.random.default_rng([setting.seed, total.n_rounds, 1])
        n_analytic = total.n_stored if total.analytic else 0
        effort = max(_FULL_EFFORT / (1 + n_analytic), _LEAST_EFFORT)
        n_points = math.ceil(_N_POINTS * setting.accuracy * min(effort, 1))
        n_starts = math.ceil(
            _N_STARTS * setting.accuracy * min(effort / _EFFORT_FOR_STARTS, 1)
        )
        starts = survey(recent, pieces, n_points, n_starts, rng)
        modes = together(
            recent, [newton(recent, s, _PRECISION, tries=1) for s in starts]
        )
        return self.skipped(total)._replace(found=distinct(ranked(modes), space))
