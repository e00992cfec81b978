"""Portfolios of few assets."""

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, check_count, finite_array
from skhedge._saving import Record
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._convex import ConvexSpace
from skhedge.spaces._errors import EmptySetError
from skhedge.spaces._pieces import Piece, nearest_of
from skhedge.spaces._simplex import _SLACK, Simplex
from skhedge.spaces._supports import Rules, Supports

_N_SURVEYED = 2**15  # portfolios of each size, on which the limits' share is counted
_MOST_LISTED = 5000  # choices of assets that are made into pieces, each a Python object


class _Size(NamedTuple):
    """Portfolios of one number of assets: `share` of supports x `envelope`."""

    envelope: Simplex
    log_count: float
    share: float = 1.0

    @property
    def log_volume(self) -> float:
        return self.log_count + self.envelope.log_volume + math.log(self.share)


class SparseSimplex(ContinuumSpace):
    """Weights that sum to one, of which at most `max_active` are not zero.

    The uniform distribution, which is also the learners' prior, picks `max_active`
    assets and their weights evenly by volume. Smaller portfolios lie on the edges of
    these. With a `buy_in` they do not, so each possible number of assets gets the same
    share, spread evenly by volume.

    Parameters
    ----------
    n_dims : int
        Number of assets.
    max_active : int
        The most that may be held at once, long or short.
    lower, upper : float or array-like of shape (n_dims,), default=0 and 1
        Limits on each weight. A negative `lower` allows short positions.
    buy_in : float, default=0
        A weight is zero, or at least this large in size.
    A, b : array-like of shapes (n_limits, n_dims) and (n_limits,), optional
        Further limits ``A @ s <= b``, as on groups of assets. They must leave room:
        an equality has no volume.

    Notes
    -----
    With `A`, with limits that differ between assets, or with both short positions and
    a buy-in, the volume is an estimate and `project` is a search. A number of assets
    whose portfolios pass those limits under once in 32,768 draws gets no share.
    The diameter is that of ``Simplex(n_dims, lower, upper)``, an upper bound.

    Examples
    --------
    >>> from skhedge.spaces import SparseSimplex
    >>> space = SparseSimplex(4, max_active=2, buy_in=0.25)
    >>> space.project([[0.8, 0.1, 0.06, 0.04]])
    array([[0.75, 0.25, 0.  , 0.  ]])
    >>> space.contains([[0, 1, 0, 0], [0.9, 0.1, 0, 0]])
    array([ True, False])
    """

    def __init__(
        self,
        n_dims: int,
        max_active: int,
        lower: ArrayLike = 0,
        upper: ArrayLike = 1,
        *,
        buy_in: float = 0.0,
        A: ArrayLike | None = None,
        b: ArrayLike | None = None,
    ) -> None:
        self._hull = Simplex(n_dims, lower, upper)
        low, high = self._hull._limits
        if low.max() > 0 or high.min() < 0:
            raise ValueError(
                "Every weight must be free to be zero: lower <= 0 <= upper. For a "
                "least position, use buy_in."
            )
        if not 0 <= (buy_in := float(finite_array(buy_in, "buy_in"))) <= 1:
            raise ValueError(f"buy_in must be from 0 to 1, got {buy_in}.")
        A = np.empty((0, n_dims)) if A is None else finite_array(A, "A")
        b = np.empty(0) if b is None else finite_array(b, "b")
        if b.ndim != 1 or A.shape != (len(b), n_dims):
            raise ValueError(
                f"A must have shape (n_limits, {n_dims}) and b (n_limits,), got "
                f"{A.shape} and {b.shape}."
            )
        low = np.where(-low >= buy_in, low, 0.0)
        high = np.where(high >= buy_in, high, 0.0)
        self._assets = np.flatnonzero(high > low)
        most = min(check_count(max_active, "max_active"), len(self._assets))
        if (reach := np.sort(high)[::-1][:most].sum()) < 1 - _SLACK:
            dropped = (
                f", and upper under buy_in={buy_in:g} rules an asset out"
                if buy_in
                else ""
            )
            raise EmptySetError(
                "The limits leave the set empty: weights must sum to 1, but upper lets "
                f"max_active={max_active} assets hold only {reach:g}{dropped}."
            )
        self._rules = Rules(low, high, most, buy_in, A, b)
        own = np.array([low, high])[:, self._assets]
        self._is_symmetric = not (len(b) or (own != own[:, :1]).any())
        self._is_masked = not self._is_symmetric or bool(buy_in and low.any())
        self._sizes = self._possible_sizes()
        if not self._sizes:
            groups = " and the limits on groups" if len(b) else ""
            raise EmptySetError(
                "The limits leave the set empty: no portfolio of at most max_active="
                f"{max_active} assets with buy_in={buy_in:g} is within lower, upper"
                f"{groups}, or under 1 in {_N_SURVEYED:,} is."
            )
        self.intrinsic_dims = max(s.envelope.intrinsic_dims for s in self._sizes)

    def _possible_sizes(self) -> list[_Size]:
        low, high, most, buy_in, *_ = self._rules
        sizes = []
        for j in range(1 if buy_in else most, most + 1):
            with suppress(ValueError):  # the limits leave no weights
                envelope = Simplex(j, low.min() or buy_in, high.max())
                sizes.append(_Size(envelope, math.log(math.comb(len(self._assets), j))))
        if not self._is_masked:
            return sizes
        for i, size in enumerate(sizes):
            points = self._candidates(size, _N_SURVEYED, np.random.default_rng(0), True)
            sizes[i] = size._replace(share=self.contains_unchecked(points).mean())
        return [size for size in sizes if size.share]

    @property
    def bounds(self) -> Array:
        """Bounds on each weight."""
        return self._hull.bounds

    @property
    def log_volume(self) -> float:
        """The log of `volume`; each number of assets counts as much as the largest."""
        return self._sizes[-1].log_volume + math.log(len(self._sizes))

    @cached_property
    def volume(self) -> float:
        """The measure of the set in its own dimension."""
        return float(np.exp(self.log_volume))

    @cached_property
    def diameter(self) -> float:
        """A bound on the distance between two points of the set."""
        return self._hull.diameter

    @property
    def estimated(self) -> frozenset[str]:
        """Which of "volume" and "diameter" are estimates."""
        return frozenset(["diameter", "volume"] if self._is_masked else ["diameter"])

    @cached_property
    def fatness(self) -> float:
        """The least share that one choice of assets has; 0 if it is not known."""
        if self._is_masked:
            return 0.0
        most = max(size.log_count for size in self._sizes)
        return math.exp(-most) / len(self._sizes)

    def contains_unchecked(self, points: Array) -> Array:
        return self._rules.allow(points)

    def _candidates(
        self, size: _Size, n: int, rng: np.random.Generator, even: bool
    ) -> Array:
        """Portfolios of one size, independent or `even`; some may break the limits."""
        j = size.envelope.n_dims
        n_assets = len(self._assets)
        if even and size.log_count < math.log(n):
            every = rng.permutation(list(combinations(self._assets, j)))
            supports = every[np.arange(n) * len(every) // n]
        else:  # from one shuffle of the assets, each is taken once
            each = n_assets // j if even else 1
            decks = rng.permuted(
                np.tile(self._assets, (math.ceil(n / each), 1)), axis=1
            )
            supports = decks[:, : each * j].reshape(-1, j)[:n]
        points = np.zeros((n, self.n_dims))
        draw = size.envelope.even_points if even else size.envelope.draw_uniform
        np.put_along_axis(points, supports, draw(n, rng), axis=1)
        return points

    def _spread(self, counts: Array, rng: np.random.Generator, even: bool) -> Array:
        parts = []
        for size, missing in zip(self._sizes, counts):
            while missing:
                n = min(math.ceil(missing / size.share), 2**16)
                points = self._candidates(size, n, rng, even)
                parts.append(
                    rng.permutation(points[self.contains_unchecked(points)])[:missing]
                )
                missing -= len(parts[-1])
        return rng.permutation(np.vstack(parts))

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        shares = np.full(len(self._sizes), 1 / len(self._sizes))
        return self._spread(rng.multinomial(n_samples, shares), rng, False)

    def even_points(self, n_nodes: int, rng: np.random.Generator) -> Array:
        counts = (n_nodes + np.arange(len(self._sizes))) // len(self._sizes)
        return self._spread(counts, rng, True)

    @cached_property
    def sparse_supports(self) -> Supports:
        levels = np.full(self.n_dims + 2, -np.inf)
        for size in self._sizes:  # per unit of all weights but one
            j = size.envelope.n_dims
            solid = size.envelope.intrinsic_dims == j - 1
            levels[j] = math.log(j) / 2 - size.log_volume if solid else -np.inf
        return Supports(self._rules, levels)

    def project_unchecked(self, points: Array) -> Array:
        if not self._is_symmetric:
            starts = self.even_points(256, np.random.default_rng(0))
            return np.array([self.sparse_supports.nearest(s, starts) for s in points])
        # Among equal assets, the highest are held long and the lowest short.
        low, high, _, buy_in, *_ = self._rules
        options = []
        order = self._assets[
            np.argsort(-points[:, self._assets], axis=1, kind="stable")
        ]
        for j in (size.envelope.n_dims for size in self._sizes):
            for n_short in range(j if low.any() else 1):
                short = np.arange(j) >= j - n_short
                held = order[:, np.arange(j) - j * short]
                limits = np.where(
                    short, [[low.min()], [-buy_in]], [[buy_in], [high.max()]]
                )
                with suppress(ValueError):  # the limits leave no weights
                    near = Simplex(j, *limits).project_unchecked(
                        np.take_along_axis(points, held, 1)
                    )
                    options.append(np.zeros(points.shape))
                    np.put_along_axis(options[-1], held, near, axis=1)
        return nearest_of(options, points)

    @cached_property
    def covering_pieces(self) -> tuple[Piece, ...]:
        return (Piece(self._hull, tests=(self.contains_unchecked,)),)

    def piece_at(self, point: Array) -> Piece:
        body = self._rules.face(point).body(self._rules)
        assert body is not None
        return Piece(body, tests=(self.contains_unchecked,))

    @cached_property
    def _is_listed(self) -> bool:  # type: ignore[override]
        signs = 2.0 if self._rules.buy_in and self._rules.low.any() else 1.0
        counts = [
            s.log_count + s.envelope.n_dims * math.log(signs) for s in self._sizes
        ]
        return bool(np.logaddexp.reduce(counts) <= math.log(_MOST_LISTED))

    @cached_property
    def disjoint_pieces(self) -> tuple[Piece, ...]:
        if not self._is_listed:
            raise ValueError(f"This takes at most {_MOST_LISTED:,} choices of assets.")
        rules = self._rules
        bodies = list[ConvexSpace | None]()
        signs = (1.0, -1.0) if rules.buy_in and rules.low.any() else (1.0,)
        for j in (size.envelope.n_dims for size in self._sizes):
            for held, sides in product(
                combinations(self._assets, j), product(signs, repeat=j)
            ):
                point = np.bincount(held, sides, self.n_dims)
                bodies.append(rules.face(point).body(rules))
        tests = (self.contains_unchecked,) if len(rules.b) else ()
        return tuple(Piece(body, tests=tests) for body in bodies if body)

    def _record(self) -> Record:
        rules = self._rules
        return self._hull._record() | {
            "max_active": rules.most,
            "buy_in": rules.buy_in,
            "A": rules.A,
            "b": rules.b,
        }

    def _restore(self, record: Record) -> None:
        SparseSimplex.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        rules = self._rules
        return self._hull, rules.most, rules.buy_in, *rules.A.flat, *rules.b

    def __repr__(self) -> str:
        _, _, most, buy_in, A, b = self._rules
        limits = repr(self._hull)[len(f"Simplex({self.n_dims}") : -1]
        if buy_in:
            limits += f", buy_in={buy_in}"
        if len(b):
            limits += f", A={A.tolist()}, b={b.tolist()}"
        return f"SparseSimplex({self.n_dims}, {most}{limits})"
