"""The online Newton step."""

from typing import Any, Self

import numpy as np

from skhedge._hindsight import minimize
from skhedge._learners.point import Point, PointLearner, Stepper, reach
from skhedge._learners.rounds import Rounds
from skhedge._numerics.active_set import ActiveSet, descend, refactor, update
from skhedge._numerics.arrays import Array, Seed, check_positive
from skhedge._numerics.jit import kernel, vector_kernel
from skhedge._numerics.limits import within_limit
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.routines import Code, Routine, call, interpreted, loop
from skhedge._numerics.vectors import add, along, assign, dot, is_moderate
from skhedge._saving import Record, WorkingState
from skhedge.losses import QuadraticLoss
from skhedge.losses._cumulative import CumulativeLoss
from skhedge.rates import Auto, _number
from skhedge.spaces import ContinuumSpace

_REFACTOR = (
    256  # rounds between fresh starts from A and b, so that rounding stays small
)


_FLAT = 1e-290  # an automatic ε below this says that every loss has been flat


class OnlineNewtonStep(PointLearner):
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
        β. "auto" is ``1 / (2 G D)``, for the longest gradient G so far.
    epsilon : float or "auto", default="auto"
        ε. "auto" is ``1 / (β D)**2``, and then ε pulls towards the middle of the set
        and not towards the origin.
    delta : float, default=1.0
        δ. Portfolio papers use ``beta=1, epsilon=1, delta=1/8``. Below 1 it pulls
        towards the origin for good, and regret can grow in proportion to t.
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
    >>> learner.mean_.round(2), learner.best_action_.round(2)
    (array([0.25, 0.75]), array([0.25, 0.75]))
    """

    def __init__(
        self,
        space: ContinuumSpace | None = None,
        *,
        loss: Any = "linear",
        beta: Auto = "auto",
        epsilon: Auto = "auto",
        delta: float = 1.0,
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

    def _first_strategy(
        self, space: ContinuumSpace, total: CumulativeLoss, seed: int
    ) -> Point:
        within_limit(space.intrinsic_dims, "dimensions for this learner")
        beta = _number(self.beta, "beta", zero_allowed=False) or 0.0
        epsilon = _number(self.epsilon, "epsilon", zero_allowed=False) or 0.0
        delta = check_positive(self.delta, "delta")
        return _Newton(space, total, (beta, epsilon, delta, reach(space)), seed)

    def _grid(self, rounds: Rounds) -> list[dict[str, list[Any]]]:
        betas = 4.0 ** np.arange(-3, 4) / self._unit(rounds, beta="auto")
        return [{"beta": ["auto", *betas.tolist()]}]


class _Newton(Stepper):
    """Works with u = s - middle. Zero for β or ε stands for "auto".

    The scale is the length of the longest gradient.
    """

    def __init__(
        self,
        space: ContinuumSpace,
        total: CumulativeLoss,
        constants: tuple[float, float, float, float],
        seed: int,
    ) -> None:
        n, normals, middle = space.n_dims, space._normals, space._middle
        first = space.project(0 * middle)[0] if constants[1] else middle
        super().__init__(space, total, first)
        self._constants, self._seed, self.scale = constants, seed, 0.0
        self._faces = space._faces or Slabs(normals, *np.zeros((2, len(normals))))
        self._active = ActiveSet.inside(self._faces)
        self._sums = np.zeros((n + 2, n))  # of g gᵀ, g gᵀ (δ s - middle), and g

    @property
    def eta(self) -> float:
        """1 / β."""
        return _tuned(self._constants, self.scale)[0] or np.inf

    def record(self) -> Record:
        return super().record() | {
            "sums": self._sums,
            "active_set": WorkingState(self._active),
        }

    def restored(self, record: Record) -> Self:
        new = super().restored(record)
        new._sums = record["sums"]
        new._active = record["active_set"] or ActiveSet.inside(self._faces)
        epsilon = _tuned(self._constants, new.scale)[1]
        if record["active_set"] is None and epsilon >= _FLAT:
            middle = self.space._middle
            _solve_afresh(
                new._active, self._faces, new._sums, self._constants, new.scale, middle
            )
            descend(new._active, self._faces, new._sums, epsilon)
        return new

    def bind(
        self, gradients: Routine, actions: Array, record: Array
    ) -> tuple[Any, tuple[Any, ...]]:
        space, self._sums = self.space, self._sums.copy()
        self._active = ActiveSet(*map(np.ndarray.copy, self._active))
        used = np.zeros(1)
        # On a polyhedron, the plain projection only undoes rounding.
        finish = len(self._faces.low) > len(space._normals) or not space._is_bounded
        project, geometry = (
            space._projector
            if finish
            else interpreted(lambda s: self._nearest(s, used[0]))
        )
        return loop(_step, gradients[0], project), (
            (*gradients, space._normals),
            (project, geometry, space._middle, self._faces),
            (self._constants, self.discount, self.n_rounds),
            (self._sums, self._active, used),
            self.point,
            actions,
            record,
        )

    def _nearest(self, point: Array, epsilon: float) -> Array:
        """The projection in the norm of A."""
        if self.space.contains(point)[0]:
            return point
        A = self._sums[:-2] + epsilon * np.eye(len(point))
        distance = CumulativeLoss.on(self.space).plus(QuadraticLoss(A, point))
        return minimize(
            self.space, distance, surveyed=True, prove=False, seed=self._seed
        ).point


@kernel
def _tuned(
    constants: tuple[float, float, float, float], longest: float
) -> tuple[float, float]:
    """1 / β and ε."""
    beta, epsilon, _, diameter = constants
    pull = 1 / beta if beta else 2 * longest * diameter
    return pull, epsilon if epsilon else (pull / diameter) ** 2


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
    constants: tuple[float, float, float, float],
    longest: float,
    middle: Array,
) -> None:
    """Factorise A anew, and set the step towards δ A⁻¹ b."""
    n, b = len(middle), np.empty(len(middle))
    pull, epsilon = _tuned(constants, longest)
    assign(b, -epsilon if constants[1] else 0.0, middle)
    add(b, 1.0, sums[n])
    add(b, -constants[2] * pull, sums[n + 1])
    refactor(active, faces, sums, epsilon, b)


@kernel
def _step(
    longest: float,
    start: int,
    stop: int,
    gradients: tuple[Code, Array, Array],
    geometry: tuple[Code, Array, Array, Slabs],
    setting: tuple[tuple[float, float, float, float], float, int],
    memory: tuple[Array, ActiveSet, Array],
    point: Array,
    actions: Array,
    record: Array,
) -> float:
    (gradient, rows, normals), (project, shape, middle, faces) = gradients, geometry
    (constants, discount, n_seen), (sums, active, used) = setting, memory
    n, delta = len(point), constants[2]
    g, tangent, b = np.empty(n), np.empty(n), np.empty(n)
    for t in range(start, stop):
        assign(actions[t], 1.0, point)
        assign(g, 1.0, point)
        call(gradient, g, rows[t])
        assign(tangent, 1.0, g)
        record[1, t] = norm = along(normals, tangent)
        if delta == 1:  # then the rest of g has no effect, but to lose precision
            assign(g, 1.0, tangent)
        retuned = norm > longest * (1 + 1e-9)
        longest = norm if retuned else longest * np.sqrt(discount)
        pull, epsilon = _tuned(constants, longest)
        record[0, t], used[0] = pull if pull else np.inf, epsilon
        assign(b, delta, point)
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
    return longest if is_moderate(point) else np.nan
