"""Search along the axes, for losses with many jumps, such as posted prices."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._regret.local import Search, Spot, chords, values_in

_N_KNOTS = 64  # along each axis at first; a later pass adds as many
_N_KEPT = 16  # the best knots of an axis, around which the next pass looks
_N_PASSES = 10  # each is 3 times as fine, so the last resolves 1e-6 of an axis
_MOST_SWEEPS = 3  # one solves a sum over coordinates; others are left to `polish`


def coordinate_descent(spot: Spot, least_gain: float) -> Search[Spot]:
    """Move to the global minima along the axes, while that gains `least_gain`."""
    for _ in range(_MOST_SWEEPS):
        piece, point, value = spot
        places, minima = yield from _axis_minima(spot)
        order = np.argsort(minima)
        order = order[minima[order] < value - least_gain]
        if not len(order):
            break
        # The best move, the best two, and so on: all at once if they do not interact.
        moves = places[order, None] * piece.body.local_frame.basis[order]
        trials = piece.body.project_unchecked(point + np.cumsum(moves, axis=0))
        values = yield from values_in(piece, trials)
        if values.min() < value:
            spot = Spot(piece, trials[values.argmin()], values.min())
    return spot


def _axis_minima(spot: Spot) -> Search[tuple[Array, Array]]:
    """For each axis, the best step from `spot` and its value, on ever finer grids."""
    piece, point, value = spot
    basis = piece.body.local_frame.basis
    low, high = chords(spot)
    new = np.linspace(low, high, _N_KNOTS, axis=1)
    spacing = (high - low) / (_N_KNOTS - 1)
    places, values = np.zeros((len(basis), 1)), np.full((len(basis), 1), value)
    for _ in range(_N_PASSES):
        lines = (point + new[:, :, None] * basis[:, None]).reshape(new.size, -1)
        found = yield from values_in(piece, piece.body.project_unchecked(lines))
        places = np.hstack([places, new])
        values = np.hstack([values, found.reshape(new.shape)])
        best = np.argsort(values, axis=1, kind="stable")[:, :_N_KEPT]
        places = np.take_along_axis(places, best, axis=1)
        values = np.take_along_axis(values, best, axis=1)
        spacing = spacing / 3
        new = np.hstack([places + k * spacing[:, None] for k in (-2, -1, 1, 2)])
    return places[:, 0], values[:, 0]
