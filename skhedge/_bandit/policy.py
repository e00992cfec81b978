"""The density of `BanditHedge`, and how a block of feedback changes it."""

from typing import Any, Self

import numpy as np

from skhedge._bandit.coordinates import Coordinates
from skhedge._bandit.model import Cells, Spread, cells_of
from skhedge._bandit.refit import LOSS as LOSS
from skhedge._bandit.refit import PLACE as PLACE
from skhedge._bandit.refit import PROPENSITY as PROPENSITY
from skhedge._bandit.refit import (
    Fit,
    Mix,
    Model,
    Setting,
    after_block,
    block_size,
    fast_shares,
    first_model,
    given_rate,
    mixed,
    refitted,
    volumes_of,
)
from skhedge._bandit.safeguard import Safeguard, safe_rate
from skhedge._bandit.summary import Scale, Summary
from skhedge._numerics.arrays import Array, Value, for_kernels
from skhedge._numerics.jit import entry_point
from skhedge._rates import kernels
from skhedge._saving import Record


def _run(function: Any, *arguments: Any) -> Any:
    return entry_point(function, *arguments)(*arguments)


class Policy(Value):
    """A density that is constant on each cell, with all that it was learnt from.

    Its `propensities` are the density over the uniform one.
    """

    def __init__(
        self, coordinates: Coordinates, rate: kernels.Rate, discount: float
    ) -> None:
        self.coordinates, self.rate, self.discount = coordinates, rate, discount
        pieces = coordinates.levels, coordinates.dims, coordinates.fills
        self.setting = Setting(
            *pieces, coordinates.n_points, rate.is_default, rate.rule
        )
        self._set(first_model(self.setting))

    @property
    def n_rounds(self) -> int:
        """The number of rounds learnt."""
        return self.model.n_rounds

    @property
    def cells(self) -> Cells:
        """The cells, with their estimates."""
        return self.model.fit.cells

    @property
    def block_size(self) -> int:
        """The number of rounds for which the density holds."""
        return block_size(self.model.fit.clock)

    @property
    def eta(self) -> float:
        """The rate that the parameters give, or else the safe learner's."""
        if self.rate.is_default:
            return _run(safe_rate, self.model.safeguard)
        numerator = self.rate.numerators(self.n_rounds, 1)[0]
        return _run(given_rate, numerator, self.rate.rule, self.model.fit.scale)

    def cells_of(self, keys: Array) -> Array:
        """The cell of each key."""
        return cells_of(self.cells.starts, keys)

    def after(self, observations: Array, may_restart: bool = True) -> Self:
        """The policy after a block of rounds."""
        keys = self.coordinates.keys(observations[:, PLACE:])
        block = keys, for_kernels(observations), self.discount, may_restart
        return self.with_model(
            _run(after_block, self.model, self.mix.experts, *block, self.setting)
        )

    def with_model(self, model: Model) -> Self:
        """The policy that plays by `model`."""
        new = self.replace()
        new._set(model)
        return new

    def with_fit_to(self, keys: Array, losses: Array) -> Self:
        """A copy whose model has learnt more rounds, for its forecasts alone."""
        n_rounds = self.n_rounds + len(keys)
        rounds = keys, for_kernels(losses), n_rounds, self.discount
        fit = _run(refitted, self.model.fit, *rounds, self.setting)
        return self.replace(model=self.model._replace(n_rounds=n_rounds, fit=fit))

    def skipping(self, n_rounds: int) -> Self:
        """The first policy, after rounds of which nothing is known."""
        return self.replace(model=self.model._replace(n_rounds=int(n_rounds)))

    def planned_for(self, sizes: Array, fills: Array) -> Array:
        """The density on each cell, up to a constant, if only a subset can be played.

        It has these `sizes` in the cells, in any unit, and `fills` of their boxes.
        """
        volumes = _run(volumes_of, sizes / sizes.sum(), np.ones(len(sizes)))
        return self._mixed(self.model, volumes, fills)[1].propensities

    def _set(self, model: Model) -> None:
        """Take the model, and set the density from its cells, in place."""
        corners, hulls, fills = self.coordinates.boxes(*model.fit.cells[:2])
        self.corners, self.hulls = self.coordinates.tightened(corners, hulls)
        safeguard, self.mix = self._mixed(model, _run(volumes_of, hulls, fills), fills)
        self.model = model._replace(safeguard=safeguard)
        _, self.propensities, self.cumulative_hulls = self.mix

    def _mixed(
        self, model: Model, volumes: Array, fills: Array
    ) -> tuple[Safeguard, Mix]:
        """The fast learner's plan for cells with these volumes, under the safeguard."""
        fit, setting, n_rounds, numerator = model.fit, self.setting, model.n_rounds, 0.0
        if not setting.is_optimistic:
            numerator = self.rate.numerators(n_rounds, 1)[0]
        given = volumes, fills, numerator, self.discount, setting
        fast = _run(fast_shares, fit, model.repeats, *given)
        cells = fit.cells.starts, volumes, self.hulls, setting.levels
        return _run(mixed, model.safeguard, n_rounds, fast, *cells)

    def record(self) -> Record:
        """What is saved."""
        return model_record(self.model)

    def restored(self, record: Record) -> Self:
        """The policy in `record`."""
        summary, cells = (
            {name: np.array(values, order="C") for name, values in record[part].items()}
            for part in ("summary", "cells")
        )
        fit = Fit(
            record["n_recent"],
            record["clock"],
            Summary(**summary),
            Scale(**record["scale"]),
            Spread(**record["spread"]),
            Cells(**cells),
        )
        totals, scale = record["safeguard"]["totals"], record["safeguard"]["scale"]
        numbers = (record[name] for name in Model._fields[:4])
        return self.with_model(
            Model._make([*numbers, fit, Safeguard(np.array(totals), scale)])
        )


def model_record(model: Model) -> Record:
    """What is saved of a model: its fields and those of its fit, by name."""
    fields = model._asdict() | model.fit._asdict()
    del fields["fit"]
    return {k: v._asdict() if hasattr(v, "_asdict") else v for k, v in fields.items()}
