"""The default model: a network that goes on learning by replaying recent rounds."""

from typing import Self

import numpy as np

from skhedge._context import layers
from skhedge._context.inputs import Inputs
from skhedge._context.layers import BIAS, HEADS, WIDTH, Samples, Weights, single
from skhedge._context.screening import informative
from skhedge._numerics.arrays import Array, Value
from skhedge._numerics.jit import entry_point
from skhedge._saving import Record
from skhedge._summaries.discounting import sum_of_weights

# The constants were fitted on the six problems of doc/benchmarks.rst.
# How often a round is replayed, for a target and for a played loss, which says less.
_TARGET_REPLAYS, _LOSS_REPLAYS = 8, 12
_LEAST_STEPS = 200  # in a refit, as the first ones have few new rounds
_PACE_ROUNDS, _PACE_POWER = 1000, 0.58  # steps shrink as (1 + n / 1000) ** -0.58
_DECAY = 1.5  # over n, of the weights at knots: it pulls each effect to its trend
_AVERAGED = 0.4  # the weights that predict are averaged over so many n steps
_N_SNAPSHOTS = 4  # in a refit, for that average
# The deviations of the first weights. Actions start with steep, varied units.
_FEATURE_START, _ACTION_START, _BIAS_START, _HEAD_START = 0.12, 2.0, 0.5, 0.35
_MOST_SCREENED = 4096  # rounds
_SLOPE_STEP = 0.1  # deviations of the actions, over which a slope is taken
_LARGEST = 1e6  # of a standardised target, so that its square fits a float32
# If the targets' spread shrinks by more, as when wild ones are forgotten, the weights
# are too large in the new units to be unlearnt, and the network starts afresh.
_MOST_SHRINKING = 30.0
_MOST_PULL = 4.0  # scales, beyond which an error pulls no harder on the scale
_LAPLACE_RATIO = 2.0  # E d² / (E |d|)² of that law
_NO_POINTS = np.empty((1, 0))


class Network(Value):
    """Forecasts the played loss, or else the location and scale of each target."""

    features: Inputs
    actions: Inputs
    weights: Weights
    average: Weights
    squares: Array  # as in `layers.train`
    centre: Array  # of the targets
    spread: Array
    most_pulls: Array  # as in `layers.train`
    is_fitted = False  # until the targets have varied
    discount = 1.0

    def support(self, n_features: int) -> Array:
        """Which columns it uses."""
        return np.isin(
            np.arange(n_features), self.features.columns if self.is_fitted else []
        )

    def _outputs(self, X: Array, points: Array, is_paired: bool) -> Array:
        n_outputs = len(self.average.layers) - HEADS
        out = np.empty((n_outputs, len(X), 1 if is_paired else len(points)))
        arguments = (
            self.features,
            self.actions,
            self.average,
            X,
            points,
            is_paired,
            self.centre,
            self.spread,
            out,
        )
        entry_point(layers.predict, *arguments)(*arguments)
        return out

    def losses(self, X: Array, points: Array, is_paired: bool = False) -> Array:
        """The mean loss of each point for each row; if paired, of its own point."""
        return self._outputs(X, points, is_paired)[0]

    def targets(self, X: Array) -> Array:
        """Locations and scales, of shape (2, n_targets, n_rows)."""
        return self._outputs(X, _NO_POINTS, False).reshape(2, len(self.centre), len(X))

    def rebuilt(
        self, samples: Samples, is_category: Array, rng: np.random.Generator
    ) -> Self:
        """The same function, with the columns, knots and units that suit `samples`."""
        centre = samples.y.mean(axis=0)
        spread = np.ptp(samples.y, axis=0)
        if not spread.any():
            return self
        spread = np.where(spread > 0, spread, spread.max())
        spread *= np.maximum(((samples.y - centre) / spread).std(axis=0), 1 / _LARGEST)
        if self.is_fitted and (self.spread < _MOST_SHRINKING * spread).all():
            new = self._in_units(centre, spread)
        else:
            new = self._started(samples, is_category, rng)
            new.centre, new.spread = centre, spread
        new.most_pulls = _most_pulls(samples.y / spread)
        used = new.support(len(is_category))
        if not used.all():
            recent = Samples(*(part[-_MOST_SCREENED:] for part in samples))
            used |= informative(recent.X, is_category, new._signals(recent))
        features = Inputs.of(samples.X, np.flatnonzero(used), is_category)
        n_dims = samples.actions.shape[1]
        actions = Inputs.of(samples.actions, np.arange(n_dims), np.zeros(n_dims, bool))
        return new._on_inputs(features, actions, rng)

    def _started(
        self, samples: Samples, is_category: Array, rng: np.random.Generator
    ) -> Self:
        """A network with no input yet."""
        n_outputs = 1 if samples.actions.shape[1] else 2 * samples.y.shape[1]
        own = np.zeros((HEADS + n_outputs, 2 * WIDTH), single)
        own[:WIDTH, :WIDTH] = rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH))
        own[BIAS] = rng.normal(0, _BIAS_START, 2 * WIDTH)
        own[HEADS:, WIDTH:] = rng.normal(
            0, _HEAD_START * WIDTH**-0.5, (n_outputs, WIDTH)
        )
        weights = Weights(own[:0], own[:0], own)
        none = np.empty(0, np.int64)
        inputs = Inputs.of(samples.X, none, is_category)
        return self.replace(
            is_fitted=True,
            features=inputs,
            actions=inputs,
            weights=weights,
            average=weights,
            squares=np.zeros((3 + n_outputs, 2)),
        )

    def _in_units(self, centre: Array, spread: Array) -> Self:
        """The same forecasts, from outputs that are standardised otherwise."""
        ratios = self.spread / spread
        shifts = (self.centre - centre) / spread

        def converted(weights: Weights) -> Weights:
            actions = weights.actions.copy()
            own = weights.layers.copy()
            actions[:, WIDTH:] *= ratios[0]
            own[HEADS::2, WIDTH:] *= ratios[:, None]
            own[HEADS::2, WIDTH] += shifts / layers.CONSTANT_UNIT
            own[HEADS + 1 :: 2, WIDTH] += np.log(ratios) / layers.CONSTANT_UNIT
            return Weights(weights.features, actions, own)

        weights, average = converted(self.weights), converted(self.average)
        return self.replace(
            centre=centre, spread=spread, weights=weights, average=average
        )

    def _signals(self, samples: Samples) -> Array:
        """The gradients of the training loss by some simple changes to the model."""
        X, actions, y = samples
        if not actions.shape[1]:
            locations, scales = self.targets(X).mT
            errors = (y - locations) / scales
            return np.hstack([errors, np.abs(errors)])
        fitted = self.losses(X, actions, True)
        deviations = actions.std(axis=0)
        steps = np.diag(_SLOPE_STEP * deviations)
        slopes = [
            self.losses(X, actions + step, True) - self.losses(X, actions - step, True)
            for step in steps
        ]
        z = (actions - actions.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
        changes = np.hstack([np.ones(y.shape), z, np.hstack(slopes) / self.spread])
        return (y - fitted) / self.spread * changes

    def _on_inputs(
        self, features: Inputs, actions: Inputs, rng: np.random.Generator
    ) -> Self:
        """The network on other knots. A new column starts with small random weights."""
        both = self.weights, self.average
        parts = [
            _carried(old, new, [own[part] for own in both], start, rng)
            for part, old, new, start in (
                (0, self.features, features, _FEATURE_START),
                (1, self.actions, actions, _ACTION_START),
            )
        ]
        weights, average = map(Weights, *parts, (own.layers for own in both))
        return self.replace(
            features=features, actions=actions, weights=weights, average=average
        )

    def refitted(self, samples: Samples, n_new: int, rng: np.random.Generator) -> Self:
        """After replaying rounds, as many as the last `n_new` have earned."""
        if not self.is_fitted:
            return self
        n = len(samples.y)
        discount = self.discount
        replays = _LOSS_REPLAYS if samples.actions.shape[1] else _TARGET_REPLAYS
        chances = rng.random(
            (_N_SNAPSHOTS, max(replays * n_new, _LEAST_STEPS) // _N_SNAPSHOTS)
        )
        memory = sum_of_weights(discount, n)
        ages = n * chances
        if discount < 1:  # by the inverse of a truncated exponential distribution
            ages = np.log1p(-chances * (1 - discount**n)) / np.log(discount)
        y = np.clip((samples.y - self.centre) / self.spread, -_LARGEST, _LARGEST)
        weights, average = (
            Weights(*map(np.array, own)) for own in (self.weights, self.average)
        )
        squares = self.squares.copy()
        pace = (1 + memory / _PACE_ROUNDS) ** -_PACE_POWER
        share = min(ages.shape[1] / (_AVERAGED * memory), 1)
        for order in n - 1 - np.minimum(ages.astype(np.int64), n - 1):
            arguments = (
                self.features,
                self.actions,
                weights,
                squares,
                samples._replace(y=y),
                self.most_pulls,
                order,
                pace,
                _DECAY / memory,
            )
            entry_point(layers.train, *arguments)(*arguments)
            for mean, latest in zip(average, weights):
                mean += single(share) * (latest - mean)
        return self.replace(weights=weights, average=average, squares=squares)

    def record(self) -> Record:
        """What is saved."""
        if not self.is_fitted:
            return {}
        parts = {name: getattr(self, name)._asdict() for name in _PARTS}
        return parts | {
            "centre": self.centre,
            "spread": self.spread,
            "most_pulls": self.most_pulls,
            "squares": self.squares,
        }

    def restored(self, record: Record) -> Self:
        """The network in `record`."""
        parts = {
            name: kind(**{key: np.array(value) for key, value in record[name].items()})
            for name, kind in _PARTS.items()
            if record
        }
        return self.replace(**record | parts, is_fitted=bool(record))


_PARTS = {"features": Inputs, "actions": Inputs, "weights": Weights, "average": Weights}


def _most_pulls(y: Array) -> Array:
    """For each target, the limit on an error's pull on the scale.

    If a share p of the rounds makes all the spread, as sales do, each of them is 1 / p
    scales off. Under a lower limit the scale would collapse, and tell nothing.
    """
    distances = np.abs(y - np.median(y, axis=0))
    sizes = distances.mean(axis=0)
    ratios = np.mean((distances / np.where(sizes > 0, sizes, 1)) ** 2, axis=0)
    return _MOST_PULL * np.maximum(ratios / _LAPLACE_RATIO, 1)


def _carried(
    old: Inputs,
    new: Inputs,
    tables: list[Array],
    start: float,
    rng: np.random.Generator,
) -> list[Array]:
    """Each of the `tables` of weights for the `old` inputs, for the `new` ones."""
    places = {column: j for j, column in enumerate(old.columns)}
    side_by_side = np.hstack(tables)
    parts = [side_by_side[:0]]
    for k, column in enumerate(new.columns):
        if column in places:
            parts.append(old.carried(side_by_side, places[column], new, k))
            continue
        first = np.zeros((new.starts[k + 1] - new.starts[k], 2 * WIDTH))
        drawn = np.s_[:-2] if new.is_category[column] else np.s_[-2:-1]  # or the trend
        first[drawn, :WIDTH] = rng.normal(0, start, first[drawn, :WIDTH].shape)
        parts.append(np.tile(first, len(tables)))
    joined = np.hsplit(np.vstack(parts), len(tables))
    return [np.array(table, single, order="C") for table in joined]
