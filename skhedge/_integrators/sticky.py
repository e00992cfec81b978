"""Keep an action for as long as the densities allow: their maximal coupling.

When the density goes from p to q, the action s stays with the chance
min(1, q(s) / p(s)). Otherwise the new one is drawn from the part of q above p. So it
has the density q, and changes with the least chance possible, the total variation
distance (Geulen, Vöcking and Winkler, 2010).
"""

from abc import abstractmethod
from typing import Self, cast

import numpy as np

from skhedge._integrators.hedge import finite_rate
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel, stream, uniform
from skhedge._numerics.vectors import running_sums
from skhedge._strategy import Strategy, Trace, Wanted
from skhedge.losses import Loss

_CALLS = 2**40  # numbers of calls that no user reaches
_ACCEPTANCE_STREAM = 5  # sets these random numbers apart from others of the round
# Candidates for a new action. The last sizes find a rise of about 1e-4 of the mass.
_BATCH_SIZES = (16, 128, 192, 256, 512, 1024, *[4096] * 8)


class StickyStrategy(Strategy):
    """A strategy with a density ∝ exp(-η L), which can therefore hold an action."""

    seed: int
    discount: float
    n_rounds: int = 0
    held: Array | None = None  # the sticky action, of shape (1, n_dims)
    stride = 1  # how many rounds it is tried for at a time
    longest_stride = 256  # 1 if a trace has no `log_masses`

    @abstractmethod
    def totals_at(self, points: Array) -> Array:
        """L at points that can be drawn."""

    @abstractmethod
    def log_density(self, points: Array) -> Array:
        """The log density at points that can be drawn."""

    def draw_held(self, n_draws: int) -> tuple[Self, Array]:
        """The action that `advance_held` plays next, again and again."""
        new, held = self.draw(1, 0) if self.held is None else (self, self.held)
        return new.replace(held=held), held.repeat(n_draws, axis=0)

    def advance_held(self, loss: Loss, wanted: Wanted) -> tuple[Self, Trace]:
        """Learn from rounds up to the next change of action."""
        before, held = self.draw_held(1)
        wanted = Wanted(wanted.means, log_masses=True)

        def advanced(n_rounds: int) -> tuple[Self, Trace]:
            after, trace = before.advance(loss.take(slice(n_rounds)), wanted)
            return cast(Self, after), trace

        after: Self
        after, trace = advanced(self.stride)
        n = len(trace.losses)
        with np.errstate(invalid="ignore"):
            path = _log_densities(before, after, loss.take(slice(n)), trace, held)
            stays = np.diff(path) >= _log_uniforms(self.seed, self.n_rounds, n)
        if stays.all():
            stride = min(2 * self.stride, self.longest_stride)
            after = after.replace(held=held, stride=stride)
        elif n == 1:
            after = after.replace(held=_risen(before, after, held), stride=1)
        elif not stays[0]:  # a change needs the densities on both sides of its round
            return before.replace(stride=1).advance_held(loss, wanted)
        else:
            after, trace = advanced(int(stays.argmin()))
            after = after.replace(held=held, stride=1)
        return after, trace._replace(actions=held.repeat(len(trace.losses), axis=0))


def _log_densities(
    before: StickyStrategy,
    after: StickyStrategy,
    loss: Loss,
    trace: Trace,
    point: Array,
) -> Array:
    """The log density at a point before each of the rounds, and after the last."""
    path = np.repeat(before.log_density(point), loss.n_rounds + 1)
    if loss.n_rounds > 1:
        steps = np.append(before.totals_at(point), loss.values_at(point)[:-1, 0])
        steps[1:] -= trace.losses[:-1]
        totals = running_sums(steps[:, None], before.discount)[:, 0]
        rates = np.where(trace.rates < np.inf, trace.rates, finite_rate(np.inf))
        energies = rates * totals + trace.log_masses
        path[:-1] -= energies - energies[0]
    path[-1:] = after.log_density(point)
    return path


def _risen(before: StickyStrategy, after: StickyStrategy, held: Array) -> Array:
    """A draw from the part of `after` that lies above `before`, by rejection."""
    rng = np.random.default_rng([after.seed, after.n_rounds, _ACCEPTANCE_STREAM])
    for attempt, size in enumerate(_BATCH_SIZES):
        points = after.draw(size, _CALLS + attempt)[1]
        with np.errstate(invalid="ignore"):
            rises = after.log_density(points) - before.log_density(points)
        if (kept := rises > rng.standard_exponential(size)).any():
            return points[kept][:1]
    # The densities differ by less than their error.
    return held if after.log_density(held)[0] > -np.inf else points[:1]


@kernel
def _log_uniforms(seed: int, n_seen: int, count: int) -> Array:
    out = np.empty(count)
    for t in range(count):
        out[t] = np.log1p(-uniform(stream(seed, n_seen + t, _CALLS - 1))[0])
    return out
