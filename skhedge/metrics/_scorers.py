"""Time-averaged regret as a scikit-learn scorer."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from skhedge._driver.access import read_stream, state_for
from skhedge._driver.contextual import ContextualLearner
from skhedge._numerics.arrays import check_action
from skhedge._regret import check_comparator, comparator_losses, is_moving, minimize
from skhedge._saving import PubliclyNamed
from skhedge._strategy import Wanted
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge._tables import by_name
from skhedge.pipeline import learner_and_rows


@dataclass(frozen=True, eq=False)
class RegretScorer(PubliclyNamed):
    """What `make_regret_scorer` gives, which describes its fields.

    Examples
    --------
    >>> from skhedge.metrics import neg_regret_scorer
    >>> neg_regret_scorer
    RegretScorer(rounds='auto', loss='expected', against=None, n_switches=None)
    """

    rounds: str
    loss: str
    against: ArrayLike | None
    n_switches: int | None = None

    def __call__(self, estimator: Any, X: Any, y: Any = None) -> float:
        learner, X, y = learner_and_rows(estimator, X, y)
        if isinstance(learner, ContextualLearner):
            is_fixed = self.against is None and self.n_switches is None
            if not (is_fixed and self.rounds != "test" and self.loss == "expected"):
                raise ValueError(
                    "A learner with features takes only the default scorer."
                )
            return learner.score(X, y)
        stream = read_stream(learner, X, y, ordered=False)
        state = state_for(learner, stream)
        tested = CumulativeLoss.on(state.space)
        luck = 0.0
        against = by_name(self.against, state.labels)
        moves = is_moving(against, self.n_switches, state.space.n_dims)
        if moves and self.rounds == "all" and state.strategy.n_rounds:
            raise ValueError(
                "A path is compared on the rounds of X alone, but the learner has seen "
                'others. Leave rounds at "auto", or give "test".'
            )
        own, realised = [], self.loss == "realised"
        for after, block, trace in state.run(stream.losses, Wanted(actions=realised)):
            state = after
            charged = block.values_played(trace.actions) if realised else trace.losses
            if charged.max() == np.inf:
                return -np.inf
            luck += np.sum(charged - trace.losses)
            if moves:
                own.append(charged)
            elif self.rounds == "test":
                tested = tested.add(block, charged)
        if moves:
            path = against, self.n_switches
            rival = comparator_losses(state.space, stream.losses, *path)
            return float(np.mean(rival - np.concatenate(own)))
        if self.rounds != "test":
            return -float(state.regret(against) + luck) / state.n_seen()
        if against is None:
            least = minimize(state.space, tested, state.strategy.hints()).value
        else:
            action = check_action(against, state.space.n_dims)
            least = tested.on_actions(action[None])[0]
        return float(least / tested.n_rounds)


def make_regret_scorer(
    *,
    rounds: Literal["auto", "all", "test"] = "auto",
    loss: Literal["expected", "realised"] = "expected",
    against: ArrayLike | None = None,
    n_switches: int | None = None,
) -> RegretScorer:
    """Make a scorer of minus the time-averaged regret, to pass as ``scoring=``.

    The scorer, ``scorer(estimator, X, y=None)``, lets a copy of a learner or pipeline
    go on through `X`. Each round is scored before it is learnt.
    `neg_regret_scorer` is this scorer with its defaults, and equals ``score``.

    Parameters
    ----------
    rounds : {"auto", "all", "test"}, default="auto"
        All rounds that the copy has seen, or those of `X` alone. "auto" is "all"
        against a fixed action, and "test" against a path.
    loss : {"expected", "realised"}, default="expected"
        Charge the rounds of `X` their expected loss, or the loss of the actions that
        ``play`` gives. Earlier rounds are charged their expected loss.
    against : array-like of shape (n_dims,) or (n_rounds, n_dims), optional
        A fixed action to compare with, in place of the best one on those rounds, or a
        path with an action for each round of `X`.
    n_switches : int, optional
        Or compare with the best path that changes its action at most so many times.

    Returns
    -------
    callable

    Examples
    --------
    >>> from skhedge import FollowTheLeader
    >>> from skhedge.metrics import make_regret_scorer, neg_regret_scorer
    >>> learner = FollowTheLeader().fit([[0, 1]] * 3)
    >>> neg_regret_scorer(learner, [[1, 0]])
    -0.125
    >>> make_regret_scorer(rounds="test")(learner, [[1, 0]])
    -1.0
    """
    if rounds not in ("auto", "all", "test"):
        raise ValueError(f'rounds must be "auto", "all" or "test", got {rounds!r}.')
    check_comparator(against, n_switches)
    if loss not in ("expected", "realised", "realized"):
        raise ValueError(f'loss must be "expected" or "realised", got {loss!r}.')
    action = deepcopy(against)
    return RegretScorer(rounds, loss.replace("z", "s"), action, n_switches)


neg_regret_scorer = make_regret_scorer()

# scikit-learn's searches that were saved with format 1 name the class by this path.
_RegretScorer = RegretScorer
