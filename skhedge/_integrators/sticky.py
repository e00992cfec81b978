"""Keep an action for as long as the densities allow: their maximal coupling.

When the density goes from p to q, the action s stays with the chance
min(1, q(s) / p(s)). Otherwise the new one is drawn from the part of q above p. So it
has the density q, and changes with the least chance possible, the total variation
distance (Geulen, Vöcking and Winkler, 2010).
"""

from typing import TYPE_CHECKING

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel, stream, uniform
from skhedge._numerics.vectors import running_sums
from skhedge._strategy import Trace, Wanted
from skhedge.losses import Loss

if TYPE_CHECKING:
    from skhedge._integrators.base import Density

_CALLS = 2**40  # numbers of calls that no user reaches


def advance_held(
    density: "Density", loss: Loss, wanted: Wanted
) -> tuple["Density", Trace]:
    """Learn from rounds up to the next change of action."""
    density, held = density.draw_held(1)
    wanted, stride = Wanted(wanted.means, log_masses=True), density.stride
    after, trace = density.advance(loss.take(slice(stride)), wanted)
    n, seed = len(trace.losses), density.setting.seed
    with np.errstate(invalid="ignore"):
        path = _log_densities(density, after, loss.take(slice(n)), trace, held)
        stays = np.diff(path) >= _log_uniforms(seed, density.n_rounds, n)
    if stays.all():
        after = after.replace(held=held, stride=min(2 * stride, density.longest_stride))
    elif n == 1:
        after = after.replace(held=_risen(density, after, held), stride=1)
    else:  # a change needs the densities on both sides of its round
        n = int(stays.argmin())
        if not n:
            return advance_held(density.replace(stride=1), loss, wanted)
        after, trace = density.advance(loss.take(slice(n)), wanted)
        after = after.replace(held=held, stride=1)
    return after, trace._replace(actions=held.repeat(len(trace.losses), axis=0))


def _log_densities(
    before: "Density", after: "Density", loss: Loss, trace: Trace, point: Array
) -> Array:
    """The log density at a point before each of the rounds, and after the last."""
    path = np.repeat(before.log_density(point), loss.n_rounds + 1)
    if loss.n_rounds > 1:
        steps = np.append(before.totals_at(point), loss.values_at(point)[:-1, 0])
        steps[1:] -= trace.losses[:-1]
        totals = running_sums(steps[:, None], before.total.discount)[:, 0]
        rates = np.where(trace.rates < np.inf, trace.rates, 1e-300)
        energies = rates * totals + trace.log_masses
        path[:-1] -= energies - energies[0]
    path[-1:] = after.log_density(point)
    return path


def _risen(before: "Density", after: "Density", held: Array) -> Array:
    """A draw from the part of `after` that lies above `before`, by rejection."""
    rng = np.random.default_rng([after.setting.seed, after.n_rounds, 5])
    for attempt, size in enumerate([16, 128, 192, 256, 512, 1024, *[4096] * 8]):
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
