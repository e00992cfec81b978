"""What the other parts of skhedge may ask of a learner, beyond its public methods."""

from copy import copy
from typing import Any

from skhedge._driver.learner import OnlineLearner
from skhedge._driver.rounds import Rounds
from skhedge._driver.state import Run, State
from skhedge._numerics.arrays import Array
from skhedge._saving import Record
from skhedge._tables import Labels
from skhedge.spaces import ContinuumSpace


def current_state(learner: OnlineLearner) -> State:
    """The state of the coming round, which exists once the space is known."""
    return learner._now()


def fitted_state(learner: OnlineLearner) -> State:
    """The state of a learner that has seen a round."""
    return learner._fitted()


def state_for(learner: OnlineLearner, rounds: Rounds) -> State:
    """The state from which the learner would go on through `rounds`."""
    return learner._ready(learner._going(), rounds)


def first_state(learner: OnlineLearner, space: ContinuumSpace) -> State:
    """A first state on the learner's own space, or else on `space`."""
    return learner._start(learner._space or space)


def seeded_state(
    learner: OnlineLearner, space: ContinuumSpace, seed: int | None
) -> State:
    """A first state on `space`, with this seed or else with the learner's own."""
    return learner._start(space, seed)


def resumed_state(learner: OnlineLearner, record: Record) -> State:
    """The state in a record that was saved under the learner's parameters."""
    return learner._resumed(record)


def with_state(learner: OnlineLearner, state: State | None) -> Any:
    """A copy of the learner in another state."""
    new = copy(learner)
    new._state = state
    return new


def read_stream(learner: OnlineLearner, X: Any, y: Any, **options: bool) -> Rounds:
    """`X` and `y` as the learner reads them."""
    return learner._read(X, y, **options)


def given_space(learner: OnlineLearner) -> ContinuumSpace | None:
    """The space, if the learner's parameters fix it."""
    return learner._space


def default_space(learner: OnlineLearner, labels: Labels) -> ContinuumSpace:
    """The space that the learner makes of a table's columns."""
    return learner._default_space(labels)


def given_loss(learner: OnlineLearner) -> Any:
    """What the learner reads a row by."""
    return learner._loss


def set_loss(learner: OnlineLearner, loss: Any) -> OnlineLearner:
    """The learner, once it reads rows by `loss`."""
    return learner._set_loss(loss)


def regret_bound(learner: OnlineLearner, run: Run) -> Array | None:
    """The most regret possible after each round of `run`, if that is known."""
    return learner._bound(run)


def default_grid(learner: OnlineLearner, rounds: Rounds) -> list[dict[str, list[Any]]]:
    """The settings that a search tries if it is given none."""
    return learner._grid(rounds)
