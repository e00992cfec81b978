"""Evaluate losses that evaluate other losses, each of them once.

A loss that reads a learner's density evaluates all of that learner's earlier rounds.
If those read a density too, round t makes 2^t calls. So values are memoized until the
outermost evaluation ends.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar

from skhedge._numerics.arrays import Array

# Reading the density at s takes one set of points, and at s + h one more each round.
# Far more than that means that their number multiplies from round to round.
_MOST_POINT_SETS = 1000


class Evaluation:
    """The outermost evaluation of a loss in this thread."""

    # Few evaluations nest, so the memo is made only when the first one does.
    _known: dict[Hashable, dict[Hashable, Array]]
    _n_nested = 0

    def caller_at(self, points: Array) -> Callable[..., Array]:
        """A memoizing ``call(function, points, *table)``, for these points alone."""
        if not self._n_nested:
            self._known = {}
        self._n_nested += 1
        where = points.shape, points.tobytes()
        known = self._known.get(where, {})

        def call(function: Callable[..., Array], points: Array, *table: Array) -> Array:
            nonlocal known
            key = function, *(column.tobytes() for column in table)
            if (values := known.get(key)) is not None:
                return values
            before = self._n_nested
            values = function(points, *table)
            if self._n_nested > before:  # any other is as cheap to call again
                known = self._known.setdefault(where, known)
                known[key] = values.copy()
                self._check_size()
            return values

        return call

    def _check_size(self) -> None:
        if len(self._known) > _MOST_POINT_SETS:
            raise RuntimeError(
                "A loss reads a learner whose earlier losses read a learner too, each "
                "at other points than it was given, so the work multiplies with every "
                "round. Call log_density only on the points s themselves, or read the "
                "learner outside the loss: lambda s, mean=learner.mean_: ..."
            )


# The evaluation that the caller is nested in, if there is one.
CURRENT: ContextVar[Evaluation | None] = ContextVar("evaluation", default=None)
