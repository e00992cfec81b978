"""Watch the wells that have no nodes, and say when one needs them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from skhedge._integrators.fitting import Energy, settle, widths
from skhedge._numerics.arrays import Array
from skhedge._regret.local import Search, Spot, distinct, scan, together, values_in
from skhedge.spaces import Piece

Model = tuple[Spot, Array, Array]  # the bottom of a well, its gradient and Hessian
Reach = Callable[[Piece, Array], Array]  # the log of the number of nodes per volume

_MOST_WELLS = 24
_MOST_NEW = 3  # wells to descend each time that scouts return
_AWAKE = -10.0  # the log of the share of the mass at which a well needs nodes
_HELD = np.log(0.05)  # a node that would weigh more is in no proposal's reach


class Mode(NamedTuple):
    """A local minimum of the energy."""

    spot: Spot
    log_volume: float  # about its mass over its peak density
    alarm: float = np.inf  # the log of the share of the mass at which to look again
    rising: bool = False  # whether scouts last found it among the best
    hop: bool = False  # whether it is one of `hopped`

    @classmethod
    def around(cls, spot: Spot, model: Model | None = None) -> "Mode":
        """A well of the size that `model` gives, or else as large as it could be."""
        body = spot.piece.body
        if model is None:
            return cls(spot, body.log_volume)
        return cls(
            spot,
            np.log(2.5 * widths(*model[1:])[0]).sum() + body.local_frame.log_jacobian,
        )

    def at(self, value: float) -> "Mode":
        """The same well, now this deep."""
        return self._replace(spot=self.spot._replace(value=value))

    def log_share(self, log_mass: float) -> float:
        """The log of the share of the mass that the well holds."""
        return self.log_volume - self.spot.value - log_mass

    def log_weight(self, log_mass: float, reach: Reach) -> float:
        """The log of the weight that a node at its bottom would have."""
        piece, point, value = self.spot
        return -reach(piece, point[None])[0] - value - log_mass


def _apart(spot: Spot, leaders: list[Spot]) -> Search[Spot | None]:
    """`spot` with its value, unless its way down to a leader crosses no hill."""
    ends = [
        leader.point
        for leader in leaders
        if leader.piece is spot.piece and leader is not spot
    ]
    ways = [
        spot.point + share * (end - spot.point)
        for end in ends
        for share in (0.05, 0.2, 0.4, 0.6, 0.8)
    ]
    values = yield from values_in(
        spot.piece, spot.piece.body.project_unchecked(np.array([spot.point, *ways]))
    )
    if (
        values[0] == np.inf
        or (values[1:].reshape(-1, 5) <= values[0]).all(axis=1).any()
    ):
        return None
    return spot._replace(value=values[0])


def refreshed(
    energy: Energy, wells: list[Mode], found: Sequence[Spot], leaders: list[Spot]
) -> list[Mode]:
    """The wells after scouts have `found` some; `leaders` are the basins' best."""
    wells = sorted(
        (well for well in wells if not well.hop), key=lambda well: well.spot.value
    )
    old = [well.spot for well in wells]
    lowest = list({spot.piece: spot for spot in (leaders[:1] + old)[::-1]}.values())
    tests = [_apart(spot, leaders[:1]) for spot in found] + [
        _apart(spot, lowest) for spot in old
    ]
    answers = together(energy, tests)
    wells = [
        well._replace(rising=False)
        for well, spot in zip(wells, answers[len(found) :])
        if spot
    ]
    # The best find of each piece comes first. An alarm of -inf is due at once.
    found = [spot for spot in answers[: len(found)] if spot]
    firsts = {spot.piece: spot for spot in found[::-1]}
    found.sort(key=lambda spot: firsts[spot.piece] is not spot)
    new = [Mode.around(spot) for spot in found]
    for i in range(min(len(new), max(_MOST_NEW, len(firsts)))):
        new[i] = new[i]._replace(alarm=-np.inf, rising=True)
    return _distinct(new + wells[: int(_MOST_WELLS * energy.setting.accuracy)], energy)


def hopped(
    energy: Energy,
    wells: list[Mode],
    leaders: list[Spot],
    found: Sequence[Spot],
    log_mass: float,
) -> list[Mode]:
    """The wells, with fresh ones that differ along one axis from the best of a piece.

    These are the other minima along each axis, and the places that recent rounds
    favour, where a minimum may be about to form.
    """

    def hops(spot: Spot) -> Search[list[Spot]]:
        piece, frame = spot.piece, spot.piece.body.local_frame
        steps = np.diag((found[0].point - spot.point) @ frame.inverse)
        blends = spot.point + steps[np.abs(steps.diagonal()) > 0.05] @ frame.basis
        return scan(
            spot, 16, piece.body.project_unchecked(np.vstack([blends, found[0].point]))
        )

    wells = [well for well in wells if not well.hop]
    near = [
        well.spot
        for well in wells
        if well.rising and well.log_share(log_mass) > 4 * _AWAKE
    ]
    bests = list({spot.piece: spot for spot in (leaders + near)[::-1]}.values())[-3:]
    log_volume = log_mass + leaders[0].value + 3
    spots = [spot for some in together(energy, list(map(hops, bests))) for spot in some]
    return wells + [Mode(spot, log_volume, hop=True) for spot in spots]


def _distinct(wells: list[Mode], energy: Energy) -> list[Mode]:
    kept = set(
        map(id, distinct([well.spot for well in wells], energy.setting.space, 1e-2))
    )
    return [well for well in wells if id(well.spot) in kept]


def inspected(
    energy: Energy, wells: list[Mode], log_mass: float, reach: Reach, moved: bool
) -> tuple[list[Mode], list[Model]]:
    """Descend the wells whose alarm is due; give all wells, and those that need nodes.

    If the density has `moved`, so may have the bottoms of the rising wells.
    """

    def needs_nodes(well: Mode) -> bool:
        return (
            well.log_share(log_mass) > _AWAKE
            and well.log_weight(log_mass, reach) > _HELD
        )

    def is_due(well: Mode) -> bool:
        share = well.log_share(log_mass)
        return (
            needs_nodes(well)
            if share > _AWAKE
            else share >= well.alarm or (moved and well.rising and share > 20 * _AWAKE)
        )

    due: list[Mode] = []
    calm: list[Mode] = []
    for well in wells:
        (due if is_due(well) else calm).append(well)
    due.sort(key=lambda well: (well.alarm > -np.inf, well.spot.value))
    models = together(energy, [settle(energy, well.spot) for well in due[:8]])
    settled = [
        Mode.around(model[0], model)._replace(rising=well.rising)
        for well, model in zip(due, models)
    ]
    settled = _distinct(
        sorted(settled, key=lambda well: (not well.rising, well.spot.value)), energy
    )
    woken = [
        model
        for model in models
        if any(w.spot is model[0] and needs_nodes(w) for w in settled)
    ]
    return _distinct(settled + calm + due[8:], energy), woken


def armed(wells: list[Mode], log_mass: float, reach: Reach) -> list[Mode]:
    """Set alarms for when a well's deficit has halved, or it outgrows its nodes."""

    def alarm(well: Mode) -> float:
        share = well.log_share(log_mass)
        if share > _AWAKE:
            return share + max(3, _HELD + 0.5 - well.log_weight(log_mass, reach))
        return min(share / 2, _AWAKE + 1, well.alarm if share < well.alarm else np.inf)

    return [well._replace(alarm=alarm(well)) for well in wells]
