"""``discount="auto"`` for a bandit: play by the memory that forecasts the losses best.

A bandit cannot see what another memory would have lost. But each memory's model learns
from the same feedback, and its error on the next feedback is known.
"""

from typing import Self

import numpy as np

from skhedge._bandit.coordinates import Coordinates
from skhedge._bandit.policy import LOSS, PLACE, Policy
from skhedge._bandit.summary import FAILED, Scale, on_scale, unit
from skhedge._numerics.arrays import Array
from skhedge._rates import kernels
from skhedge._saving import Record

# With a shorter memory than 100 rounds, nearly all play would go into exploring.
DISCOUNTS = 0.999, 0.996, 0.99
# Forecasts do not show what a memory costs in exploration. The shortest costs so much
# that it has to forecast clearly better: the squared errors are multiplied by these.
_HANDICAPS = 1.0, 1.0, 1.015
_LONGEST_SHARE = 0.25  # of all rounds: the first memory grows to that on long streams
_INTERVAL = 40  # rounds between forecasts; at 80, a trend is often missed
_SCORE_DISCOUNT = 0.9995  # forecasts are noisy, so they are judged on 2,000 rounds


class DriftingPolicy(Policy):
    """A `Policy` that takes over the memory of the best of its `models`."""

    def __init__(self, coordinates: Coordinates, rate: kernels.Rate) -> None:
        super().__init__(coordinates, rate, DISCOUNTS[-1])
        self.models = [Policy(coordinates, rate, discount) for discount in DISCOUNTS]
        self.errors = np.zeros(len(DISCOUNTS))
        self.leader = len(DISCOUNTS) - 1
        self.unseen = np.empty((0, PLACE + coordinates.n_axes))  # by the models

    @property
    def block_size(self) -> int:
        """The number of rounds for which the density holds."""
        return min(super().block_size, _INTERVAL)

    def after(self, observations: Array, may_restart: bool = True) -> Self:
        """The policy after a block of rounds."""
        new = super().after(observations, may_restart)
        new.unseen = np.concatenate([self.unseen, observations])
        if len(new.unseen) >= _INTERVAL:
            new._judge()
        return new

    def _judge(self) -> None:
        """Score the models on the unseen rounds, and follow the best, in place."""
        losses = self.unseen[:, LOSS].copy()
        keys = self.coordinates.keys(self.unseen[:, PLACE:])
        self.errors = _SCORE_DISCOUNT ** len(keys) * self.errors
        # Only the longest memory knows a rare loss from an outlier. The errors are in
        # the losses' own units, so that those before the first rare one count little.
        if (scale := self.models[0].model.fit.scale).width:
            misses = [_misses(model, keys, losses, scale) for model in self.models]
            self.errors += scale.width**2 * np.square(misses).sum(axis=1)
        self.models = [model.with_fit_to(keys, losses) for model in self.models]
        longest = 1 - 1 / (_LONGEST_SHARE * self.n_rounds)
        self.models[0].discount = max(DISCOUNTS[0], longest)
        self.unseen = self.unseen[:0]
        scores = self.errors * _HANDICAPS
        if scores.min() < scores[self.leader]:
            self.leader = int(scores.argmin())
            self._set(self.model._replace(fit=self.models[self.leader].model.fit))
        self.discount = self.models[self.leader].discount

    def record(self) -> Record:
        """What is saved."""
        models = [m.record() | {"discount": m.discount} for m in self.models]
        return super().record() | {
            "discount": self.discount,
            "models": models,
            "errors": self.errors,
            "leader": self.leader,
            "unseen": self.unseen,
        }

    def restored(self, record: Record) -> Self:
        """The policy in `record`."""
        models = [
            Policy.restored(model.replace(discount=saved["discount"]), saved)
            for model, saved in zip(self.models, record["models"])
        ]
        own = {
            name: record[name] for name in ("discount", "errors", "leader", "unseen")
        }
        return Policy.restored(self.replace(models=models, **own), record)


def _misses(model: Policy, keys: Array, losses: Array, scale: Scale) -> Array:
    """The errors of a model's forecasts, on a scale to which the losses are clipped."""
    own = model.model.fit.scale
    forecasts = own.low + unit(own) * model.cells.estimates[model.cells_of(keys)]
    return np.clip(on_scale(losses, scale), 0, FAILED) - on_scale(forecasts, scale)
