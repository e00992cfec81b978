"""The one loop of the learners that follow gradients.

A rule is a named tuple of constants with a method `step`, which `follow_gradients`
calls once a round. Both are compiled, unless a loss or a set needs Python.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import overload

from skhedge._learners.scaling import Geometry, observe, scale_point, to_action
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import allocation_free_kernel, inline
from skhedge._numerics.pointers import Code, subloop
from skhedge._numerics.vectors import add, assign, is_moderate
from skhedge._rates.clipping import admit
from skhedge._rates.kernels import power_law, rate, rescale

RATE, NORM = -2, -1  # the columns of a round's row that follow its action


class RateFormula(NamedTuple):
    """η_t = theta t**-alpha / scale, and at most `most`. `rule` measures the scale."""

    rule: int
    theta: float
    alpha: float
    discount: float
    most: float


class Feedback(NamedTuple):
    """What a rule sees of a round, in scaled coordinates."""

    number: int  # of the rounds before it
    gradient: Array  # along the set
    whole_gradient: Array
    norm: float  # as far as it counts
    share: float  # of the gradient that counts, after clipping
    past_share: float  # likewise of all that the rule remembers
    numerator: float  # of this round's rate
    next_numerator: float


class GradientRule(Protocol):
    """The constants of a rule, and its update."""

    def step(
        self, point: Array, own: Array, scale: float, seen: Feedback
    ) -> tuple[float, float]:
        """Move `point` and update the rule's `own` memory; give η and the new scale."""


def _step(self: Any, point: Array, own: Array, scale: float, seen: Feedback) -> Any:
    return self.step(point, own, scale, seen)


@overload(_step, jit_options={"error_model": "numpy"}, strict=False)
def _compiled_step(self, point, own, scale, seen):  # type: ignore[no-untyped-def]
    return self.instance_class.step


@inline
def scale_after(schedule: RateFormula, scale: float, seen: Feedback) -> float:
    """The scale of the rate once it has measured this round's gradient."""
    return rescale(
        schedule.rule, seen.past_share * scale, schedule.discount, 0.0, seen.norm
    )


@inline
def limited_rate(schedule: RateFormula, numerator: float, scale: float) -> float:
    """η."""
    return min(rate(numerator, scale), schedule.most)


@subloop
def parts_of(memory: Array, n: int) -> tuple[Array, Array, Array, Array, Array]:
    """The point, the sum of those played, the scale, the history, and the rule's own.

    They are views of one array, so that a copy is cheap.
    """
    return (
        memory[:n],
        memory[n : 2 * n],
        memory[2 * n : 2 * n + 1],
        memory[2 * n + 1 : 2 * n + 3],
        memory[2 * n + 3 :],
    )


@allocation_free_kernel
def follow_gradients(
    rule: GradientRule,
    schedule: RateFormula,
    geometry: Geometry,
    gradient: Code,
    rows: Array,
    numerators: Array,
    n_seen: int,
    memory: Array,
    table: Array,
) -> bool:
    """Play a round for each of `rows`, in place. Say whether the point stays finite.

    `table` receives a row for each round, and has two more to work in. If `numerators`
    of the rates are given, they stand in for the schedule's formula.
    """
    n = table.shape[1] - 2
    point, played, scale, history, own = parts_of(memory, n)
    g, whole = table[-2, :n], table[-1, :n]
    _, theta, alpha, discount, _ = schedule
    upcoming = (
        numerators[0] if len(numerators) else power_law(theta, alpha, discount, n_seen)
    )
    for t in range(len(rows)):
        assign(table[t, :n], 1.0, point)
        add(played, 1.0, point)
        table[t, NORM] = norm = observe(gradient, rows[t], geometry, point, whole, g)
        share, past_share = admit(history, norm)

        numerator = upcoming
        if len(numerators):
            upcoming = numerators[min(t + 1, len(numerators) - 1)]
        else:
            upcoming = power_law(theta, alpha, discount, n_seen + t + 1)
        seen = Feedback(
            n_seen + t, g, whole, share * norm, share, past_share, numerator, upcoming
        )

        scale_point(geometry.scaling, point)
        table[t, RATE], scale[0] = _step(rule, point, own, scale[0], seen)
        to_action(geometry, point)
    return is_moderate(point)


NO_NUMERATORS = np.empty(0)
