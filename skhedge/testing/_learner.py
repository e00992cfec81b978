"""The entry point, which checks its arguments and names a broken promise."""

from collections.abc import Callable, Iterable
from typing import Any

from skhedge._driver.contextual import ContextualLearner
from skhedge._driver.learner import OnlineLearner
from skhedge._numerics.arrays import check_positive
from skhedge.portfolio import UniversalPortfolio
from skhedge.testing._conditions import applicable_promises
from skhedge.testing._promises import PROMISES, statement
from skhedge.testing._trial import OtherPromiseError, Trial


def check_learner(
    learner: Any,
    *,
    promises: Iterable[int] | None = None,
    losses: Callable[..., Any] | None = None,
    n_features: int | None = None,
    tolerance: float = 1e-4,
) -> None:
    """Run the promises of :doc:`/guarantees` on clones of a learner.

    Every action that is played must also lie in the learner's space. A subclass of a
    learner of skhedge must have the parameters ``space`` and ``loss``, which ensembles
    and ``backtest`` set.

    Parameters
    ----------
    learner : estimator
        It has ``fit``, ``partial_fit``, ``play`` and ``sample``, takes no features,
        and is not changed. Attributes such as ``mean_`` and ``regret_`` are compared
        where it has them.
    promises : iterable of int, optional
        Which of the promises 1 to 7 to run. By default all, but for two that have
        conditions. Promise 3 is run on built-in learners and their subclasses, at
        default rates: name it if your own rule is free of the losses' units. Promise 7
        is run where the losses are linear or polynomial, except on `BanditHedge`.
    losses : callable, optional
        Makes the stream, as ``X`` or as a tuple ``(X, y)``, from an array of shape
        (n_rounds, n_features) that is uniform on [0.5, 1.5]. Promise 3 passes it the
        keywords ``scale`` and ``shift``, as far as it has them, by which to multiply
        and raise every loss. By default the stream suits the learner's ``loss``.
    n_features : int, optional
        Columns of that array. By default one a coordinate, or 3 if there is no space.
    tolerance : float, default=1e-4
        By how much batching may move an action, as a share of the space's width. The
        default admits sampled integrals and searches; formulas reach 1e-9.

    Raises
    ------
    AssertionError
        It names the first promise that is broken, or the parameters that are missing.

    Notes
    -----
    Promise 3 is checked for the units of the losses, not for those of coordinates.
    For promise 7, memory is the size of a pickle and work is the number of function
    calls, so no clock is read. Loops inside one compiled call are not seen.

    Examples
    --------
    >>> from skhedge import OnlineGradientDescent
    >>> from skhedge.spaces import Box
    >>> from skhedge.testing import check_learner
    >>> check_learner(OnlineGradientDescent(Box(0, 1)))
    >>> class Peeking(OnlineGradientDescent):
    ...     def play(self, X, y=None):
    ...         return self.partial_fit(X).sample(len(X))
    >>> check_learner(Peeking(Box(0, 1)))
    Traceback (most recent call last):
    AssertionError: Peeking breaks promise 1: No decision depends on its own or a ...
    """
    for method in ("get_params", "fit", "partial_fit", "play", "sample"):
        if isinstance(learner, type) or not hasattr(learner, method):
            raise TypeError(
                f"learner must be an instance with a method {method}, got {learner!r}."
            )
    if isinstance(learner, ContextualLearner):
        raise TypeError(
            "check_learner takes learners whose sample needs no features. For "
            f"{type(learner).__name__}, use scikit-learn's check_estimator."
        )
    if isinstance(learner, OnlineLearner):
        _check_parameters(learner)
    trial = Trial(learner, losses, n_features, check_positive(tolerance, "tolerance"))
    numbers = applicable_promises(trial) if promises is None else list(promises)
    if not numbers or not set(numbers) <= PROMISES.keys():
        raise ValueError(f"promises must be numbers from 1 to 7, got {numbers}.")
    if 3 in numbers and not trial.in_other_units()[1]:
        raise ValueError("For promise 3, losses must take the keyword scale or shift.")
    # A bad parameter, or a stream that does not suit, raises its own error.
    trial.fresh().fit(*trial.stream(n_rounds=2).arguments)
    for number in sorted(numbers):
        try:
            PROMISES[number].check(trial)
        except OtherPromiseError as error:
            raise AssertionError(f"{type(learner).__name__} breaks {error}") from None
        except Exception as error:
            raise AssertionError(
                f"{type(learner).__name__} breaks {statement(number)}\n"
                f"{type(error).__name__}: {error}"
            ) from error


def _check_parameters(learner: OnlineLearner) -> None:
    """Refuse a constructor without the parameters that other estimators set."""
    defaults = {"space": None, "loss": "linear"}
    if isinstance(learner, UniversalPortfolio):  # its loss follows from its fee
        del defaults["loss"]
    given = learner.get_params(deep=False)
    missing = [
        f"{key}={value!r}" for key, value in defaults.items() if key not in given
    ]
    if missing:
        raise AssertionError(
            f"The constructor of {type(learner).__name__} lacks a parameter that "
            f"ensembles and backtest set. Add {' and '.join(missing)}, and store each "
            "parameter in an attribute of the same name."
        )
