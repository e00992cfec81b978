"""What a block of feedback changes: first the model, and then the density.

These kernels serve one bandit, through `Policy`, and many at once, under `ByGroup`.
"""

from typing import NamedTuple

import numpy as np

from skhedge._bandit.model import Cells, Spread, cells_of, evidence_of_change, fit_tree
from skhedge._bandit.optimism import optimistic_shares, planned_rounds
from skhedge._bandit.safeguard import (
    Experts,
    Safeguard,
    coarse_level,
    experts_of,
    safe_density,
    safeguard_after,
)
from skhedge._bandit.summary import (
    FAILED,
    Scale,
    Summary,
    merged,
    on_scale,
    running_sums,
    unit,
    with_rounds,
)
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel
from skhedge._numerics.vectors import stable_order
from skhedge._rates.kernels import FIXED, rate

LOSS, PROPENSITY, PLACE = range(3)  # the columns of an observation; z starts at PLACE

# A block is a share of the rounds that are remembered, so fits cost little a round.
_BLOCK_SHARE, _LEAST_BLOCK, _MOST_BLOCK = 0.07, 4, 512
# Play is uniform for so many rounds, and about as many more in all. Without them, a
# rare gain in a region that otherwise looks bad is often never seen.
_OPENING = 42.0
# Later, uniform play tops up the regret that has been paid to that of so many times
# t^(2/3) uniform rounds. If a rare gain of size G makes up for the regret of the
# actions that have it, it is seen once for each G of that regret, and no sooner. Where
# losses are noisy, the bounds pay more than this anyway.
_LEAST_EXPLORED = 0.5
_LEAST_LEVEL = 5.0  # 32 cells, so that a narrow well stands out from its cell's mean
_LEAST_PLAYS = 2.0  # a short memory has no more cells than can be played so often
_N_PARTS = 8  # of a cell, whose feedback is kept apart for when it is halved
# A cell's best point is hoped to lie so many deviations below its mean. Without that,
# play in several dimensions settles in the first good cell.
_UNRESOLVED = 0.15
_SLIVER = 0.1  # of its piece's fill; a cell that fills less gets fewer draws
# The z-score at which the fast learner starts afresh. Its square doubles each time, so
# that seasons in the level of the losses cannot keep it from learning.
_ALARM = 4.5
_LEAST_VOLUME = 1e-300
_FIRST_NOISE = 1 / 12  # that of uniform losses


class Setting(NamedTuple):
    """What never changes. Arrays have an entry for each piece of `Coordinates`."""

    levels: Array
    dims: Array
    fills: Array
    n_points: int
    is_optimistic: bool  # or else the fast learner is Hedge, at a rate that is given
    rule: int  # of that rate


class Fit(NamedTuple):
    """What the fast learner remembers since its last restart, and makes of it."""

    n_recent: int  # rounds
    clock: float  # the same, each with its discount
    summary: Summary
    scale: Scale
    spread: Spread
    cells: Cells


class Model(NamedTuple):
    """All that has been learnt."""

    n_rounds: int
    n_restarts: int
    baseline: float  # the median loss of the last block
    repeats: float  # how often each action of that block was played
    fit: Fit
    safeguard: Safeguard


class Mix(NamedTuple):
    """The density on the cells, and the experts that it mixes."""

    experts: Experts
    propensities: Array  # the density over the uniform one
    cumulative_hulls: Array  # the running sum of its mass in the cells' boxes


def first_model(setting: Setting) -> Model:
    """The model before any feedback."""
    none = np.empty(0)
    blank = Fit(0, 0.0, Summary(), Scale(), Spread(0.0, 0.0), Cells(*[none] * 8))
    fit = refitted(blank, none, none, 0, 1.0, setting)
    return Model(0, 0, 0.0, 1.0, fit, Safeguard(none))


@inline
def block_size(clock: float) -> int:
    """The number of rounds for which a density holds."""
    return min(max(int(_BLOCK_SHARE * clock), _LEAST_BLOCK), _MOST_BLOCK)


@inline
def given_rate(numerator: float, rule: int, scale: Scale) -> float:
    """The fast learner's rate, if parameters set it."""
    return rate(numerator, 1.0 if rule == FIXED else scale.width)


@kernel
def after_block(
    model: Model,
    experts: Experts,
    keys: Array,
    observations: Array,
    discount: float,
    may_restart: bool,
    setting: Setting,
) -> Model:
    """The model after a block of rounds, in which these `experts` were mixed."""
    n = len(keys)
    fit = model.fit
    safeguard = model.safeguard
    losses = observations[:, LOSS].copy()
    finite = np.empty(n)
    where = cells_of(fit.cells.starts, keys)
    n_runs = 0
    failed = fit.scale.low + FAILED * unit(fit.scale)
    for i in range(n):
        finite[i] = losses[i] if losses[i] < np.inf else failed
        n_runs += i == 0 or keys[i] != keys[i - 1]
    baseline = finite[stable_order(finite)[n // 2]]
    if model.n_rounds:  # before that there is no baseline
        weighted = np.zeros(n)
        for i in range(n):
            # A narrowed round, whose propensity is negated, has no unbiased estimate
            # for an expert that plays outside the subset.
            if observations[i, PROPENSITY] > 0:
                weighted[i] = (finite[i] - model.baseline) / observations[i, PROPENSITY]
        safeguard = safeguard_after(safeguard, experts, where, weighted, discount**n)

    n_rounds, n_restarts = model.n_rounds + n, model.n_restarts
    change = evidence_of_change(fit.cells, keys, where, on_scale(losses, fit.scale))
    if may_restart and fit.scale.width and change > _ALARM * 2 ** (n_restarts / 2):
        nothing = Summary(np.empty((0, 5)), np.empty((0, 5)))
        fit = Fit(0, 0.0, nothing, fit.scale, fit.spread, fit.cells)
        keys, losses, n_restarts = keys[:0], losses[:0], n_restarts + 1
    fit = refitted(fit, keys, losses, n_rounds, discount, setting)
    return Model(n_rounds, n_restarts, baseline, n / n_runs, fit, safeguard)


@kernel
def refitted(
    fit: Fit,
    keys: Array,
    losses: Array,
    n_rounds: int,
    discount: float,
    setting: Setting,
) -> Fit:
    """The fit with more rounds. `n_rounds` counts all, these too."""
    summary = with_rounds(fit.summary, keys, losses, discount)
    clock = fit.clock
    for _ in range(len(keys)):
        clock = discount * clock + 1
    scale, places, sums = running_sums(summary)
    noise, contrast = _FIRST_NOISE, 0.0
    if scale.width and fit.scale.width:
        ratio = fit.scale.width / scale.width
        # What widens the range is noise too, until it has been measured.
        noise = max(fit.spread.noise * ratio**2, max(1 - ratio, 0.0) ** 2 / clock)
        contrast = fit.spread.contrast * ratio
    affordable = np.log2(max(clock / _LEAST_PLAYS, 1.0))
    level = max(min(affordable, _LEAST_LEVEL), float(coarse_level(n_rounds)))
    cells, spread = fit_tree(
        places,
        sums,
        setting.levels,
        setting.dims,
        setting.n_points,
        level,
        noise,
        contrast,
    )
    summary = merged(summary, cells.starts, cells.widths, _N_PARTS)
    return Fit(fit.n_recent + len(keys), clock, summary, scale, spread, cells)


@kernel
def volumes_of(hulls: Array, fills: Array) -> Array:
    """The cells' shares of the set, from what `Coordinates.boxes` gives."""
    volumes = np.empty(len(hulls))
    for c in range(len(hulls)):
        volumes[c] = max(hulls[c] * fills[c], _LEAST_VOLUME)
    return volumes


@inline
def _normalize(values: Array) -> None:
    total = 0.0
    for c in range(len(values)):
        total += values[c]
    for c in range(len(values)):
        values[c] /= total


@kernel
def fast_shares(
    fit: Fit,
    repeats: float,
    volumes: Array,
    fills: Array,
    numerator: float,
    discount: float,
    setting: Setting,
) -> Array:
    """The fast learner's chance of each cell.

    `numerator` is that of the rate, if parameters set it.
    """
    cells = fit.cells
    uniform = volumes.copy()
    shares = np.zeros(len(volumes))
    _normalize(uniform)
    inside: Array = np.empty(len(volumes), np.int64)
    n_inside, has_learnt, least = 0, fit.scale.width != 0, np.inf
    for c in range(len(volumes)):
        has_learnt |= cells.means[c] != 0
        if fills[c] > 0:
            inside[n_inside], least = c, min(least, cells.estimates[c])
            n_inside += 1
    inside = inside[:n_inside]
    if not has_learnt:
        return uniform
    if not setting.is_optimistic:  # equation (1), on the estimated cumulative loss
        eta = given_rate(numerator, setting.rule, fit.scale)
        sharpness = min(eta * unit(fit.scale) * fit.clock, 1e100)
        for c in inside:
            shares[c] = uniform[c] * np.exp(-sharpness * (cells.estimates[c] - least))
        _normalize(shares)
        return shares

    table = np.empty((4, n_inside))
    hopes, errors, variances, own = table[0], table[1], table[2], table[3]
    for i, c in enumerate(inside):
        hopes[i] = cells.estimates[c] - _UNRESOLVED * np.sqrt(cells.unresolved[c])
        errors[i] = cells.errors[c]
        # A play tells of one point of a cell, however often it is repeated.
        variances[i] = cells.variances[c] + repeats * cells.unresolved[c]
    optimistic_shares(hopes, errors, variances, fit.clock, own)
    for i, c in enumerate(inside):
        usual_fill = setting.fills[int(cells.starts[c])]
        shares[c] = own[i] * min(fills[c] / (_SLIVER * usual_fill), 1.0)
    _normalize(shares)
    memory = 1 / (1 - discount) if discount < 1 else np.inf
    opening = min(min(_OPENING, memory) / fit.n_recent, 1.0) ** 2
    greedy = (1 - opening) * (1 - _top_up(fit, inside, uniform, least))
    for c in range(len(shares)):
        shares[c] = greedy * shares[c] + (1 - greedy) * uniform[c]
    return shares


@inline
def _top_up(fit: Fit, inside: Array, uniform: Array, least: float) -> float:
    """The share of uniform play that makes up for too little exploration so far.

    Only the cells `inside` can be played, and `least` is the best of their estimates.
    """
    n_played = paid = uniform_regret = 0.0
    for c in inside:
        count, gap = fit.cells.counts[c], fit.cells.estimates[c] - least
        n_played += count
        paid += count * gap
        uniform_regret += uniform[c] * gap
    if not uniform_regret:
        return 0.0
    # What fell due in the rounds that are remembered, for the part played inside.
    n_forgotten = max(fit.n_recent - fit.clock, 0.0)
    due = _LEAST_EXPLORED * (fit.n_recent ** (2 / 3) - n_forgotten ** (2 / 3))
    due *= n_played / fit.clock
    return min(max(due - paid / uniform_regret, 0.0) / planned_rounds(fit.clock), 1.0)


@kernel
def mixed(
    safeguard: Safeguard,
    n_rounds: int,
    fast: Array,
    starts: Array,
    volumes: Array,
    hulls: Array,
    levels: Array,
) -> tuple[Safeguard, Mix]:
    """The safeguard, which starts afresh if its experts change, and its density."""
    experts = experts_of(fast, starts, volumes, levels, n_rounds)
    if len(safeguard.totals) != 1 + len(experts.volumes):
        safeguard = Safeguard(np.zeros(1 + len(experts.volumes)), 0.0)
    density = safe_density(safeguard, experts, n_rounds)
    cumulative = np.empty(len(hulls))
    mass = so_far = 0.0
    for c in range(len(hulls)):
        mass += density[c] * volumes[c]
    for c in range(len(hulls)):
        density[c] /= mass
        cumulative[c] = so_far = so_far + density[c] * hulls[c]
    return safeguard, Mix(experts, density, cumulative)
