"""Check the parameters that learners share, and notice a change in mid-stream."""

from functools import cache
from inspect import signature
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np

from skhedge.spaces import ContinuumSpace


class ChangedParametersError(ValueError, AttributeError):
    """A parameter changed in mid-stream. Attributes raise it too, hence both bases."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} changed after learning began. Call fit to start afresh, "
            "or set it back to go on."
        )


def is_auto(discount: Any) -> bool:
    """Whether the parameter `discount` is "auto"."""
    return isinstance(discount, str) and discount == "auto"


def check_shared_parameters(learner: Any, space: Any) -> None:
    """Refuse a bad space, `discount` or `track_regret`."""
    if not isinstance(space, ContinuumSpace):
        raise TypeError(
            f"space must be a ContinuumSpace, such as a Box, got {space!r}."
        )
    discount = learner.discount
    if not (
        is_auto(discount) or (isinstance(discount, Real) and 0 < float(discount) <= 1)
    ):
        raise ValueError(f'discount must be in (0, 1] or "auto", got {discount!r}.')
    if learner.track_regret not in (True, False):
        raise ValueError(
            f"track_regret must be True or False, got {learner.track_regret!r}."
        )


def check_accuracy(accuracy: Any) -> float:
    """The parameter `accuracy`, as a float."""
    if not (isinstance(accuracy, Real) and 0.1 <= float(accuracy) <= 100):
        raise ValueError(f"accuracy must be from 0.1 to 100, got {accuracy!r}.")
    return float(accuracy)


def same(old: Any, new: tuple[Any, ...]) -> bool:
    """Whether the parameters are as they were."""
    try:
        return old == new  # items that are one object are not compared
    except ValueError:  # two arrays
        return all(a is b or np.array_equal(a, b) for a, b in zip(old, new))


def state_to_go_on(learner: Any) -> Any:
    """The learner's state, or None if it has none or is to start with new parameters.

    Once it has learnt, a change of parameters is an error.
    """
    state, cls = learner._state, learner.__class__
    if state is None or same(state.parameters, parameter_getter(cls)(learner)):
        return state
    if state.fitted:
        changed = changed_parameters(learner, state.parameters)
        raise ChangedParametersError(", ".join(changed))
    return None


def changed_parameters(learner: Any, old: tuple[Any, ...]) -> dict[str, Any]:
    """Of the `old` values, those that the learner no longer has, by name."""
    pairs = zip(parameter_names(type(learner)), old)
    return {
        name: was for name, was in pairs if not same((was,), (getattr(learner, name),))
    }


def parameter_names(cls: type) -> list[str]:
    """The names that the constructor takes."""
    named = signature(cls).parameters.values()
    return [p.name for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@cache
def parameter_getter(cls: type) -> Any:
    """A fast function from a learner to the tuple of its parameters."""
    if len(names := parameter_names(cls)) > 1:
        return attrgetter(*names)
    return lambda learner: tuple(getattr(learner, name) for name in names)
