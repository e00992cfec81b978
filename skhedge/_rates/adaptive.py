"""Adaptive rates that users write."""

from abc import ABC, abstractmethod
from copy import deepcopy
from numbers import Real
from typing import Any

from skhedge._numerics.snapshot import Snapshots


class AdaptiveRate(ABC):
    """The base class of rates that adapt to the stream. Pass one as a learner's `rate`.

    Keep all that changes in the `memory`, which can be anything that pickles. A learner
    then plays one round at a time, so batches are no faster than a loop.

    Examples
    --------
    AdaGrad's rate, from the rounds before the present one:

    >>> from skhedge import OnlineGradientDescent
    >>> from skhedge.rates import AdaptiveRate
    >>> class AdaGrad(AdaptiveRate):
    ...     def start(self):
    ...         return 1.0
    ...     def rate(self, memory):
    ...         return memory**-0.5
    ...     def update(self, memory, size, gap):
    ...         return memory + size**2
    >>> learner = OnlineGradientDescent(rate=AdaGrad()).fit([[0, 4]])
    >>> round(learner.learning_rate_, 3)
    0.333
    """

    @abstractmethod
    def start(self) -> Any:
        """The memory before any round."""

    @abstractmethod
    def rate(self, memory: Any) -> float:
        """η for the coming round, above 0. It may be infinite until a loss varies."""

    @abstractmethod
    def update(self, memory: Any, size: float, gap: float) -> Any:
        """The memory after a round.

        Parameters
        ----------
        memory : object
        size : float
            The loss's range for a density, or the gradient's norm for a point.
        gap : float
            Hedge's mixability gap; NaN for other learners.

        Returns
        -------
        object
        """


class UserRate:
    """A snapshot of an `AdaptiveRate`, whose results are checked."""

    def __init__(self, rate: AdaptiveRate) -> None:
        self.snapshot = Snapshots().take(rate)

    def start(self) -> tuple[Any, float]:
        """The first memory, and η."""
        return self._with_rate(self.snapshot.start())

    def after(self, memory: Any, size: float, gap: float) -> tuple[Any, float]:
        """The memory after a round, and η."""
        return self._with_rate(
            self.snapshot.update(deepcopy(memory), float(size), float(gap))
        )

    def _with_rate(self, memory: Any) -> tuple[Any, float]:
        eta = self.snapshot.rate(memory)
        if not (isinstance(eta, Real) and float(eta) > 0):
            name = type(self.snapshot).__name__
            raise ValueError(f"{name}.rate must give a number above 0, got {eta!r}.")
        return memory, float(eta)
