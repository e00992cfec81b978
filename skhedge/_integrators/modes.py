"""Watch the modes that have no nodes, and say when one needs them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from skhedge._integrators.fitting import Energy, locate_mode, widths
from skhedge._numerics.arrays import Array
from skhedge._regret.local import Search, Spot, distinct, scan, together, values_in
from skhedge.spaces import Piece

Model = tuple[Spot, Array, Array]  # a mode, and the energy's gradient and Hessian there
LogProposal = Callable[[Piece, Array], Array]  # the log of the nodes per volume

_MOST_MODES = 24  # each is a node, and takes part in every search
_MOST_NEW = 3  # modes to locate after a multistart search; each takes several passes
_MOST_LOCATED = 8  # modes in one renewal, for the same reason
_MOST_SCANNED = 3  # pieces that are scanned along their axes in one renewal
_N_SCANNED = 16  # points along each axis
_LEAST_MOVE = 0.05  # along an axis, in the frame's units: less stays in the same basin
_SAME_MODE = 1e-2  # the distance, over the space's width, within which modes are one
_SEGMENT = 0.05, 0.2, 0.4, 0.6, 0.8  # where a segment is tested for a barrier
_GAUSSIAN_WIDTH = 2.5  # sqrt(2 π): a Gaussian's mass over its peak and its deviation

# These are logarithms of shares of the mass.
_SIGNIFICANT = -10.0  # from here on a mode needs nodes
_UNCOVERED = np.log(0.05)  # a node that would weigh more is in no proposal's reach

# These are in nats.
_SCAN_ALLOWANCE = 3.0  # how much wider than the leader a scanned minimum may be
_LEAST_GROWTH = 3.0  # of a covered mode, before it is looked at again
_OVERSHOOT = 0.5  # past a threshold, so that the next look finds it crossed


class Mode(NamedTuple):
    """A local minimum of the energy."""

    spot: Spot
    log_volume: float  # about its mass over its peak density
    threshold: float = np.inf  # the log of the share of the mass at which to look again
    scanned: bool = False  # whether it comes from `with_axis_minima`

    @classmethod
    def around(cls, spot: Spot, model: Model | None = None) -> Mode:
        """A mode of the size that `model` gives, or else as large as it could be."""
        body = spot.piece.body
        if model is None:
            return cls(spot, body.log_volume)
        lengths = _GAUSSIAN_WIDTH * widths(*model[1:])[0]
        return cls(spot, np.log(lengths).sum() + body.local_frame.log_jacobian)

    def at(self, value: float) -> Mode:
        """The same mode, now with this energy."""
        return self._replace(spot=self.spot._replace(value=value))

    def log_share(self, log_mass: float) -> float:
        """The log of the share of the mass that the mode holds."""
        return self.log_volume - self.spot.value - log_mass

    def log_weight(self, log_mass: float, log_proposal: LogProposal) -> float:
        """The log of the weight that a node at the mode would have."""
        piece, point, value = self.spot
        return -log_proposal(piece, point[None])[0] - value - log_mass


def first_of_each_piece(spots: Sequence[Spot]) -> list[Spot]:
    """The first spot of each piece."""
    firsts: dict[Piece, Spot] = {}
    for spot in spots:
        firsts.setdefault(spot.piece, spot)
    return list(firsts.values())


def _behind_barrier(spot: Spot, leaders: list[Spot]) -> Search[Spot | None]:
    """`spot` with its value, unless the energy never rises on the way to a leader."""
    ends = [
        leader.point
        for leader in leaders
        if leader.piece is spot.piece and leader is not spot
    ]
    ways = [
        spot.point + share * (end - spot.point) for end in ends for share in _SEGMENT
    ]
    points = spot.piece.body.project_unchecked(np.array([spot.point, *ways]))
    values = yield from values_in(spot.piece, points)
    is_downhill = (values[1:].reshape(-1, len(_SEGMENT)) <= values[0]).all(axis=1)
    if values[0] == np.inf or is_downhill.any():
        return None
    return spot._replace(value=values[0])


def with_found(
    energy: Energy, modes: list[Mode], found: Sequence[Spot], leaders: list[Spot]
) -> list[Mode]:
    """The modes after a multistart search; `leaders` are the basins' best nodes."""
    modes = sorted((m for m in modes if not m.scanned), key=lambda m: m.spot.value)
    old = [mode.spot for mode in modes]
    lowest = first_of_each_piece(leaders[:1] + old)
    tests = [_behind_barrier(spot, leaders[:1]) for spot in found]
    answers = together(energy, tests + [_behind_barrier(spot, lowest) for spot in old])
    modes = [mode for mode, spot in zip(modes, answers[len(found) :]) if spot]
    separate = [spot for spot in answers[: len(found)] if spot]
    firsts = first_of_each_piece(separate)
    others = [spot for spot in separate if all(spot is not first for first in firsts)]
    new = [Mode.around(spot) for spot in firsts + others]
    for i in range(min(len(new), max(_MOST_NEW, len(firsts)))):
        new[i] = new[i]._replace(threshold=-np.inf)  # so it is due now
    return _distinct(new + modes[: int(_MOST_MODES * energy.setting.accuracy)], energy)


def with_axis_minima(
    energy: Energy,
    modes: list[Mode],
    leaders: list[Spot],
    found: Sequence[Spot],
    log_mass: float,
) -> list[Mode]:
    """The modes, with fresh ones that differ along one axis from the best of a piece.

    These are the other minima along each axis, and the places that recent rounds
    favour, where a minimum may be about to form.
    """
    modes = [mode for mode in modes if not mode.scanned]
    scans = [
        scan(spot, _N_SCANNED, _moves_towards(spot, found[0].point))
        for spot in first_of_each_piece(leaders)[:_MOST_SCANNED]
    ]
    log_volume = log_mass + leaders[0].value + _SCAN_ALLOWANCE
    spots = [spot for some in together(energy, scans) for spot in some]
    return modes + [Mode(spot, log_volume, scanned=True) for spot in spots]


def _moves_towards(spot: Spot, target: Array) -> Array:
    """`spot` with one coordinate at a time taken from `target`, and `target`."""
    frame = spot.piece.body.local_frame
    steps = np.diag((target - spot.point) @ frame.inverse)
    moved = spot.point + steps[np.abs(steps.diagonal()) > _LEAST_MOVE] @ frame.basis
    return spot.piece.body.project_unchecked(np.vstack([moved, target]))


def _distinct(modes: list[Mode], energy: Energy) -> list[Mode]:
    spots = distinct([mode.spot for mode in modes], energy.setting.space, _SAME_MODE)
    kept = {id(spot) for spot in spots}
    return [mode for mode in modes if id(mode.spot) in kept]


def located(
    energy: Energy,
    modes: list[Mode],
    log_mass: float,
    log_proposal: LogProposal,
) -> tuple[list[Mode], list[Model]]:
    """Locate the modes that are due; give all modes, and those that need nodes."""

    def needs_nodes(mode: Mode) -> bool:
        return (
            mode.log_share(log_mass) > _SIGNIFICANT
            and mode.log_weight(log_mass, log_proposal) > _UNCOVERED
        )

    def is_due(mode: Mode) -> bool:
        share = mode.log_share(log_mass)
        return needs_nodes(mode) if share > _SIGNIFICANT else share >= mode.threshold

    due: list[Mode] = []
    others: list[Mode] = []
    for mode in modes:
        (due if is_due(mode) else others).append(mode)
    due.sort(key=lambda mode: (mode.threshold > -np.inf, mode.spot.value))
    models = together(
        energy, [locate_mode(energy, mode.spot) for mode in due[:_MOST_LOCATED]]
    )
    new = [Mode.around(model[0], model) for model in models]
    new = _distinct(sorted(new, key=lambda mode: mode.spot.value), energy)
    uncovered = [
        model
        for model in models
        if any(mode.spot is model[0] and needs_nodes(mode) for mode in new)
    ]
    return _distinct(new + others + due[_MOST_LOCATED:], energy), uncovered


def with_thresholds(
    modes: list[Mode], log_mass: float, log_proposal: LogProposal
) -> list[Mode]:
    """Look at a mode again when its deficit has halved, or it outgrows its nodes."""

    def threshold(mode: Mode) -> float:
        share = mode.log_share(log_mass)
        if share > _SIGNIFICANT:
            room = _UNCOVERED + _OVERSHOOT - mode.log_weight(log_mass, log_proposal)
            return share + max(_LEAST_GROWTH, room)
        pending = mode.threshold if share < mode.threshold else np.inf
        return min(share / 2, _SIGNIFICANT + 2 * _OVERSHOOT, pending)

    return [mode._replace(threshold=threshold(mode)) for mode in modes]
