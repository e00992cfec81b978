"""Loops over many bandits in one dimension, around the kernels of a single one.

Each has three vectors: its policy, its draws that await feedback, and the observations
of its unfinished block. The loops put new vectors in the lists that they are given.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from skhedge._bandit.line import line_boxes, line_keys, point_index
from skhedge._bandit.model import Spread, cells_in
from skhedge._bandit.pending import Backlog, live_draws, match
from skhedge._bandit.refit import (
    LOSS,
    PLACE,
    Fit,
    Mix,
    Model,
    Setting,
    after_block,
    block_size,
    fast_shares,
    mixed,
    volumes_of,
)
from skhedge._bandit.safeguard import Experts, Safeguard
from skhedge._bandit.strategy import propose
from skhedge._bandit.summary import Scale, Summary
from skhedge._groups.ragged import copy_to, field, packed
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import allocation_free_kernel, kernel
from skhedge._rates.kernels import power_law

OBSERVED = ACTION = PLACE + 1  # the width of an observation; a draw's last column
DRAWN = ACTION + 1  # the width of a draw

# What each bandit has besides. `due` is the round with which its block ends. `behind`,
# `rounding`, `n_missing` and the fields of `Backlog` are as in `PendingFeedback`.
_COUNTS = "seed", "n_rounds", "n_calls", "due", "behind", "rounding", "n_missing"
COUNTERS = np.dtype(
    [*((name, np.int64) for name in (*_COUNTS, *Backlog._fields)), ("loss", float)]
)

# The fields of a policy's vector; those of `Cells` come last. They are NumPy's
# integers, since numba would compile `field` anew for each of Python's.
(
    _PROPENSITIES,
    _CUMULATIVE,
    _CORNERS,
    _NUMBERS,
    _GROUPS,
    _EXTREMES,
    _TOTALS,
    _FAST,
    _OWNERS,
    _VOLUMES,
    _CELLS,
) = cast(Any, np.arange(11))


class Shared(NamedTuple):
    """What all the bandits have in common."""

    setting: Setting
    discount: float
    theta: float  # of the rate, if parameters set it
    alpha: float
    may_restart: bool = True  # as a literal, it would compile the refit a second time


@kernel
def policy_vector(model: Model, mix: Mix, corners: Array) -> Array:
    """A policy as one vector."""
    fit, cells, experts = model.fit, model.fit.cells, mix.experts
    counts = float(model.n_rounds), float(model.n_restarts), float(fit.n_recent)
    numbers = (
        *counts,
        model.baseline,
        model.repeats,
        fit.clock,
        fit.scale.low,
        fit.scale.width,
        fit.spread.noise,
        fit.spread.contrast,
        model.safeguard.scale,
    )
    return packed(
        (
            mix.propensities,
            mix.cumulative_hulls,
            corners.ravel(),
            np.array(numbers),
            fit.summary.groups.ravel(),
            fit.summary.extremes.ravel(),
            model.safeguard.totals,
            experts.fast,
            experts.owners.astype(np.float64),
            experts.volumes,
            cells.starts,
            cells.widths,
            cells.counts,
            cells.means,
            cells.variances,
            cells.estimates,
            cells.errors,
            cells.unresolved,
        )
    )


@kernel
def model_of(policy: Array) -> Model:
    """The model in a `policy_vector`."""
    numbers = field(policy, _NUMBERS)
    n_rounds, n_restarts, n_recent, baseline, repeats, clock = numbers[:6]
    low, width, noise, contrast, safe_scale = numbers[6:]
    groups = field(policy, _GROUPS)
    extremes = field(policy, _EXTREMES)
    summary = Summary(groups.reshape(-1, 5), extremes.reshape(-1, 5))
    table = policy[int(policy[_CELLS]) :].reshape(-1, len(field(policy, _CELLS)))
    fit = Fit(
        int(n_recent),
        clock,
        summary,
        Scale(low, width),
        Spread(noise, contrast),
        cells_in(table),
    )
    safeguard = Safeguard(field(policy, _TOTALS), safe_scale)
    return Model(int(n_rounds), int(n_restarts), baseline, repeats, fit, safeguard)


@kernel
def draw_all(
    policies: Any,
    draws: Any,
    counters: Array,
    starts: Array,
    maps: Array,
    faces: Array,
    points: Array,
) -> Array:
    """Draws, each as by a call of `sample`. `points` are a finite set's, or none."""
    rows = np.empty((starts[-1], DRAWN))
    for k in range(len(counters)):
        own, first, last = counters[k], starts[k], starts[k + 1]
        old = draws[k].reshape(-1, DRAWN)
        noted = live_draws(old, own.n_rounds, own.forgotten, own.behind, last - first)
        _draw(policies[k], own, maps, faces, points, rows[first:last], noted)
        draws[k] = noted.ravel()
    return rows


@allocation_free_kernel
def _draw(
    policy: Array,
    own: Any,
    maps: Array,
    faces: Array,
    points: Array,
    rows: Array,
    noted: Array,
) -> None:
    """Fill `rows`, and the end of `noted` likewise."""
    propensities = policy[int(policy[_PROPENSITIES]) : int(policy[_CUMULATIVE])]
    cumulative = policy[int(policy[_CUMULATIVE]) : int(policy[_CORNERS])]
    corners = policy[int(policy[_CORNERS]) : int(policy[_NUMBERS])].reshape(-1, 2, 1)
    for i in range(len(rows)):
        where = own.seed, own.n_rounds, 0, own.n_calls * 2**32
        propose(corners, propensities, cumulative, maps, faces, *where, rows[i : i + 1])
        if len(points):
            rows[i, ACTION] = points[point_index(rows[i, PLACE], len(points))]
        copy_to(noted[len(noted) - len(rows) + i], rows[i])
        own.n_calls += 1
        own.behind += 1
        own.n_open += 1


@kernel
def match_all(
    draws: Any,
    counters: Array,
    ticks: Array,
    starts: Array,
    actions: Array,
    propensities: Array,
    observations: Array,
) -> None:
    """Find the draw of each action, as `PendingFeedback.answered` does."""
    for k in range(len(counters)):
        own = counters[k]
        first = starts[k]
        last = starts[k + 1]
        stamped = draws[k].copy()
        own.n_missing, own.behind, own.rounding, backlog = match(
            stamped.reshape(-1, DRAWN),
            actions[first:last],
            propensities[first:last],
            ticks[k],
            own.n_rounds,
            own.behind,
            own.rounding,
            Backlog(own.n_open, own.most_open, own.forgotten),
            observations[first:last],
        )
        own.n_open, own.most_open, own.forgotten = backlog
        draws[k] = stamped


@kernel
def learn_all(
    policies: Any,
    blocks: Any,
    counters: Array,
    starts: Array,
    observations: Array,
    shared: Shared,
) -> None:
    """Add to each block, and refit where one is full, as `Bandit.observed` does.

    `policies` are only those of the bandits whose block gets full.
    """
    values = observations.ravel()
    n_refitted = 0
    for k in range(len(counters)):
        own, old, first, last = counters[k], blocks[k], starts[k], starts[k + 1]
        block = np.empty(len(old) + OBSERVED * (last - first))
        total = 0.0
        copy_to(block, old)
        copy_to(block[len(old) :], values[OBSERVED * first : OBSERVED * last])
        for i in range(first, last):
            total += observations[i, LOSS]
        own.n_rounds += last - first
        own.n_calls = 0
        own.loss += total
        if own.n_rounds >= own.due:
            policy = policies[n_refitted]
            while own.n_rounds >= own.due:
                end = len(block) - OBSERVED * (own.n_rounds - own.due)
                policy, size = _after(policy, block[:end].reshape(-1, OBSERVED), shared)
                block = block[end:]
                own.due += size
            block = block.copy()  # a view would keep a long batch alive
            policies[n_refitted] = policy
            n_refitted += 1
        blocks[k] = block


@kernel
def _after(policy: Array, block: Array, shared: Shared) -> tuple[Array, int]:
    """As `Policy.after`; also gives the size of the next block."""
    setting, discount, theta, alpha, may_restart = shared
    owners = field(policy, _OWNERS).astype(np.int64)
    experts = Experts(field(policy, _FAST), owners, field(policy, _VOLUMES))
    keys = line_keys(block[:, PLACE].copy(), setting.n_points)
    n_rounds, n_restarts, baseline, repeats, fit, safeguard = after_block(
        model_of(policy), experts, keys, block, discount, may_restart, setting
    )
    starts = fit.cells.starts
    corners, hulls, fills = line_boxes(starts, fit.cells.widths, setting.n_points)
    numerator = power_law(theta, alpha, discount, n_rounds)
    volumes = volumes_of(hulls, fills)
    fast = fast_shares(fit, repeats, volumes, fills, numerator, discount, setting)
    safeguard, mix = mixed(
        safeguard, n_rounds, fast, starts, volumes, hulls, setting.levels
    )
    model = Model(n_rounds, n_restarts, baseline, repeats, fit, safeguard)
    return policy_vector(model, mix, corners), block_size(fit.clock)
