"""A point that the compiled gradient loop moves."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numba import typeof

from skhedge._learners.gradient_loop import (
    NO_NUMERATORS,
    NORM,
    GradientRule,
    RateFormula,
    follow_gradients,
)
from skhedge._learners.point import OVERFLOW, Played, ScaledPoint
from skhedge._numerics.pointers import Code
from skhedge._strategy import Wanted
from skhedge.losses import Loss


class Stepper(ScaledPoint):
    """A point that `follow_gradients` moves by a compiled rule."""

    looks_ahead = False  # whether a step takes the rate of the round that follows

    @abstractmethod
    def rule(self) -> tuple[GradientRule, Code]:
        """The rule, and the code of the function pointer that its step calls."""

    @property
    def schedule(self) -> RateFormula:
        """The rate, as a compiled rule takes it."""
        rate: Any = self.rate
        return RateFormula(
            rate.rule, rate.theta, float(rate.alpha), self.discount, self.most_rate
        )

    @cached_property
    def _loop(self) -> _Loop:
        return _Loop(self)

    @property
    def compiled_constants(self) -> tuple[Any, ...]:
        """The first arguments of `follow_gradients`; none if a round needs Python."""
        loop = self._loop
        needs_python = loop.has_user_rate or loop.has_function or not loop.is_compiled
        return () if needs_python else loop.constants

    def copied(self, **changes: Any) -> Self:
        """A copy that may be set up anew."""
        new = super().copied(**changes)
        new.__dict__.pop("_loop", None)
        return new

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.copied())  # without the addresses of compiled code

    def advance(self, loss: Loss, wanted: Wanted) -> tuple[Self, Played]:
        """Learn from a block of rounds."""
        loop, n_seen = self._loop, self.n_rounds
        if loss.n_rounds > 1:
            loss = self._block(loss, wanted)
            loss = loss.take(slice(1)) if loop.has_user_rate else loss
        gradient, rows = loss.gradient_pointer(self.space)
        n = len(rows)
        memory = self.memory.copy()
        table = np.empty((n + 2, self.n_dims + 2))
        numerators = (
            self.rate.numerators(n_seen, n + self.looks_ahead)
            if loop.has_function
            else NO_NUMERATORS
        )
        follow = loop.interpreted
        if loop.is_compiled and not callable(gradient):
            follow = loop.entry_point if n == 1 else follow_gradients
        if not follow(
            *loop.constants,
            gradient,
            np.ascontiguousarray(rows),
            numerators,
            n_seen,
            memory,
            table,
        ):
            raise ValueError(OVERFLOW)
        new = self.replace(memory=memory, n_rounds=n_seen + n)
        if loop.has_user_rate:
            new._at_users_rate(table[0, NORM])
        return new, Played(loss, table[:n])


class _Loop:
    """`follow_gradients` for one learner, with the arguments that never change."""

    def __init__(self, point: Stepper) -> None:
        rule, code = point.rule()
        geometry = point.geometry
        self.constants = rule, point.schedule, geometry
        rate = getattr(point, "rate", None)
        self.has_user_rate = bool(rate and rate.user_rate)
        self.has_function = bool(rate and not rate.is_formula)
        self.interpreted = cast(Any, follow_gradients).py_func
        self.is_compiled = not (callable(code) or callable(geometry.project[0]))

    @cached_property
    def entry_point(self) -> Any:
        """The loop without numba's look at the types. Only a stream repays it."""
        vector, matrix = np.empty(0), np.empty((0, 0))
        example = *self.constants, 0, matrix, vector, 0, vector, matrix
        return cast(Any, follow_gradients).compile(tuple(map(typeof, example)))
