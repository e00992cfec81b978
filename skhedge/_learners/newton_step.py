"""The online Newton step."""

from typing import Any, NamedTuple, Self

import numpy as np

from skhedge._driver.rounds import Rounds
from skhedge._learners.newton_pair import NewtonPair
from skhedge._learners.point import (
    GradientLearner,
    Point,
    Stepper,
    logarithmic_regret,
    reach,
)
from skhedge._learners.scaling import (
    Geometry,
    Scaling,
    scale_gradient,
    scale_point,
    to_action,
)
from skhedge._numerics.active_set import ActiveSet, descend, refactor, update
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.jit import kernel, vector_kernel
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import Code, FunctionPointer, call, interpreted, loop
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.vectors import add, along, assign, dot, is_moderate
from skhedge._rates.clipping import admit, new_history
from skhedge._rates.schedule import Auto, read_number
from skhedge._regret import minimize
from skhedge._saving import Record, WorkingState
from skhedge._strategy import Strategy
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss, QuadraticLoss
from skhedge.spaces import ContinuumSpace, in_units

_REFACTOR = (
    256  # rounds between fresh starts from A and b, so that rounding stays small
)
_FLAT = 1e-290  # an automatic ε below this says that every loss has been flat


class OnlineNewtonStep(GradientLearner):
    """Follow the leader of quadratics that lie below exp-concave losses [1]_.

    ::

        A = ε I + Σ g gᵀ,    b = Σ (g gᵀ s - g / β),    s_{t+1} = project_A(δ A⁻¹ b)

    with g the gradient at the action s of each round. On a convex set, its regret grows
    as log t for losses such as log-wealth and the squared error. The projection in the
    norm of A is exact, and on a polyhedron it goes on from the last round's.

    Parameters
    ----------
    space, loss
        As for `OnlineGradientDescent`.
    beta : float or "auto", default="auto"
        β. "auto" is ``1 / (2 G D)``, for the longest gradient G so far. A lone huge
        gradient is then clipped: see :doc:`/learners`.
    epsilon : float or "auto", default="auto"
        ε. "auto" is ``1 / (β D)**2``. Then ε pulls towards the middle of the set and
        not towards the origin, and each coordinate is measured in the set's width.
    delta : float or "auto", default="auto"
        δ. Portfolio papers use ``beta=1, epsilon=1, delta=1/8``. Below 1 it pulls
        towards the origin for good, and regret can grow in proportion to t. "auto" is
        1. But on log-wealth, with all three at "auto", half of the starting wealth goes
        to the papers' settings, which costs at most log 2 and often gains more.
    discount : float in (0, 1], default=1.0
        Below 1, old rounds fade from both sums.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the search for the projection onto a set with holes.

    Attributes
    ----------
    average_action_ : ndarray of shape (n_dims,)
        It also has the attributes of `ContinuumHedge`; `mean_` is the action, and
        `learning_rate_` is 1 / β.

    References
    ----------
    .. [1] Hazan, Agarwal and Kale, "Logarithmic Regret Algorithms for Online Convex
       Optimization", Machine Learning 69, 2007.

    Examples
    --------
    >>> from skhedge import OnlineNewtonStep
    >>> relatives = [[1, 2], [1, 0.6]] * 500
    >>> learner = OnlineNewtonStep(loss="log_wealth").fit(relatives)
    >>> learner.mean_.round(1), learner.best_action_.round(2)
    (array([0.3, 0.7]), array([0.25, 0.75]))
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        beta: Auto = "auto",
        epsilon: Auto = "auto",
        delta: Auto = "auto",
        discount: float = 1.0,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.beta = beta
        self.epsilon = epsilon
        self.delta = delta
        self.discount = discount
        self.random_state = random_state

    @property
    def _is_unit_free(self) -> bool:
        return self.epsilon == "auto" and self.delta in ("auto", 1)

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Point:
        within_limit(space.intrinsic_dims, "dimensions for this learner")
        beta = read_number(self.beta, "beta", zero_allowed=False) or 0.0
        epsilon = read_number(self.epsilon, "epsilon", zero_allowed=False) or 0.0
        delta = read_number(self.delta, "delta", zero_allowed=False)
        constants = _Constants(beta, epsilon, delta or 1.0)
        newton = _Newton(space, total, constants, self._units_of(space), seed)
        return newton.replace(may_pair=not (beta or epsilon or delta))

    def _grid(self, rounds: Rounds) -> list[dict[str, list[Any]]]:
        betas = 4.0 ** np.arange(-3, 4) / self._unit(rounds, beta="auto")
        return [{"beta": ["auto", *betas.tolist()]}]


class _Constants(NamedTuple):
    """Zero for β or ε stands for "auto", which the others are for."""

    beta: float
    epsilon: float
    delta: float
    diameter: float = 1.0
    mixability: float = 0.0
    least_penalty: float = 0.0


_PUBLISHED = _Constants(beta=1.0, epsilon=1.0, delta=1 / 8)


class _Newton(Stepper):
    """Works with steps from the middle of the scaled set.

    The scale is the length of the longest gradient.
    """

    may_pair = False

    def __init__(
        self,
        space: ContinuumSpace,
        total: CumulativeLoss,
        constants: _Constants,
        units: Array,
        seed: int,
    ) -> None:
        scaled, n = in_units(space, units), space.n_dims
        first = np.zeros(n) if constants.epsilon else units * scaled.middle_point
        super().__init__(space, total, space.project(first)[0])
        self.scaled_space, self.scaling = scaled, Scaling.of_units(units)
        self.history = new_history(clips=not (constants.beta and constants.epsilon))
        self._constants, self._seed = constants._replace(diameter=reach(scaled)), seed
        normals = scaled.flat_directions
        self._faces = scaled.polyhedral_faces or Slabs(
            normals, *np.zeros((2, len(normals)))
        )
        self._active = ActiveSet.inside(self._faces)
        self._sums = np.zeros((n + 2, n))  # of g gᵀ, g gᵀ (δ s - middle), and g

    @property
    def eta(self) -> float:
        """1 / β."""
        return _tuned(self._constants, self.scale)[0] or np.inf

    def suited_to(self, loss: Loss) -> Strategy:
        """On a mixable loss, β and ε are such that noise is not chased."""
        if self._constants.beta or not (loss.mixability and self.space.is_bounded):
            return self
        constants = self._constants._replace(
            mixability=loss.mixability,
            least_penalty=logarithmic_regret(self.space, loss),
        )
        safe = self.replace(_constants=constants)
        return safe._paired() if self.may_pair and self.space.is_convex else safe

    def _paired(self) -> NewtonPair:
        ones = np.ones(len(self.point))
        published = _Newton(self.space, self.total, _PUBLISHED, ones, self._seed)
        return NewtonPair(
            self.replace(may_pair=False), published.replace(discount=self.discount)
        )

    def record(self) -> Record:
        return super().record() | {
            "least_penalty": self._constants.least_penalty,
            "mixability": self._constants.mixability,
            "sums": self._sums,
            "active_set": WorkingState(self._active),
        }

    def restored(self, record: Record) -> Any:
        if "members" in record:
            return self._paired().restored(record)
        new = (
            super()
            .restored(record)
            .replace(_sums=record["sums"], _active=record["active_set"])
        )
        new._constants = self._constants._replace(
            mixability=record["mixability"], least_penalty=record["least_penalty"]
        )
        return new if new._active else new._solved()

    def _with_gradients_times(self, change: Array) -> Self:
        sums = self._sums @ change
        sums[:-2] = change.T @ sums[:-2]
        return self.replace(_sums=sums)._solved()

    def _solved(self) -> Self:
        """With the active set worked out from the sums alone."""
        active, sums = ActiveSet.inside(self._faces), self._sums
        if (epsilon := _tuned(self._constants, self.scale)[1]) >= _FLAT:
            middle = self.scaled_space.middle_point
            _solve_afresh(
                active, self._faces, sums, self._constants, self.scale, middle
            )
            descend(active, self._faces, sums, epsilon)
        return self.replace(_active=active)

    def bind(
        self, gradients: FunctionPointer, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        space, geometry = self.scaled_space, self.geometry
        self._sums, self.history = self._sums.copy(), self.history.copy()
        self._active = ActiveSet(*map(np.ndarray.copy, self._active))
        used = np.zeros(1)
        # On a polyhedron, the plain projection only undoes rounding.
        finish = (
            len(self._faces.low) > len(space.flat_directions) or not space.is_bounded
        )
        project, limits = (
            space.projection_pointer
            if finish
            else interpreted(lambda s: self._nearest(s, used[0]))
        )
        return loop(_step, gradients[0], project, geometry.project[0]), (
            gradients,
            geometry,
            (project, limits, space.middle_point, self._faces),
            (self._constants, self.discount, self.n_rounds),
            (self._sums, self._active, used, self.history),
            self.point,
            actions,
            record,
        )

    def _nearest(self, point: Array, epsilon: float) -> Array:
        """The projection in the norm of A."""
        if (space := self.scaled_space).contains(point)[0]:
            return point
        A = self._sums[:-2] + epsilon * np.eye(len(point))
        distance = CumulativeLoss.on(space).plus(QuadraticLoss(A, point))
        return minimize(
            space, distance, surveyed=True, prove=False, seed=self._seed
        ).point


@kernel
def _tuned(constants: _Constants, longest: float) -> tuple[float, float]:
    """1 / β and ε."""
    beta, epsilon, _, diameter, mixability, least_penalty = constants
    pull = 1 / beta if beta else 2 * longest * diameter
    if mixability:  # the quadratics lie below the losses only for such a β
        pull = max(pull, 1 / mixability)
    # Crossing the set is charged β ε D² / 2.
    return pull, epsilon if epsilon else pull * max(
        pull, 2 * least_penalty
    ) / diameter**2


@vector_kernel
def _accumulate(sums: Array, discount: float, g: Array, level: float) -> None:
    n = len(g)
    for i in range(n + 2):
        factor = g[i] if i < n else (level if i == n else 1.0)
        for j in range(n):
            sums[i, j] = discount * sums[i, j] + factor * g[j]


@kernel
def _solve_afresh(
    active: ActiveSet,
    faces: Slabs,
    sums: Array,
    constants: _Constants,
    longest: float,
    middle: Array,
) -> None:
    """Factorise A anew, and set the step towards δ A⁻¹ b."""
    n, b = len(middle), np.empty(len(middle))
    pull, epsilon = _tuned(constants, longest)
    assign(b, -epsilon if constants.epsilon else 0.0, middle)
    add(b, 1.0, sums[n])
    add(b, -constants.delta * pull, sums[n + 1])
    refactor(active, faces, sums, epsilon, b)


@kernel
def _step(
    longest: float,
    start: int,
    stop: int,
    gradients: tuple[Code, Array],
    geometry: Geometry,
    scaled_set: tuple[Code, Array, Array, Slabs],
    setting: tuple[_Constants, float, int],
    memory: tuple[Array, ActiveSet, Array, Array],
    point: Array,
    actions: Array,
    record: Array,
) -> float:
    (gradient, rows), (project, shape, middle, faces) = gradients, scaled_set
    (constants, discount, n_seen), (sums, active, used, history) = setting, memory
    n, delta = len(point), constants.delta
    g, tangent, b = np.empty(n), np.empty(n), np.empty(n)
    for t in range(start, stop):
        assign(actions[t], 1.0, point)
        assign(g, 1.0, point)
        call(gradient, g, rows[t])
        scale_gradient(geometry.scaling, g)
        assign(tangent, 1.0, g)
        record[1, t] = norm = along(geometry.normals, tangent)
        share, past_share = admit(history, norm)
        # With δ = 1 the rest of g has no effect, but to lose precision.
        assign(g, share, tangent if delta == 1 else g)
        if past_share < 1:
            for i in range(n + 2):
                assign(sums[i], past_share**2 if i <= n else past_share, sums[i])
        retuned = past_share < 1 or share * norm > longest * (1 + 1e-9)
        longest = share * norm if retuned else longest * np.sqrt(discount)
        pull, epsilon = _tuned(constants, longest)
        record[0, t], used[0] = pull if pull else np.inf, epsilon
        assign(b, delta, point)
        scale_point(geometry.scaling, b)
        add(b, -1.0, middle)
        level = dot(g, b)
        _accumulate(sums, discount, g, level)
        if epsilon < _FLAT:
            continue
        if retuned or discount < 1 or (n_seen + t) % _REFACTOR == 0:
            _solve_afresh(active, faces, sums, constants, longest, middle)
        else:
            update(active, g, level - dot(g, active.u) - delta * pull)
        descend(active, faces, sums, epsilon)
        assign(point, 1.0, middle)
        add(point, 1.0, active.u)
        call(project, point, shape)
        to_action(geometry, point)
    return longest if is_moderate(point) else np.nan
