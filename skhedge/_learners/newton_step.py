"""The online Newton step."""

from typing import Any, NamedTuple

import numpy as np

from skhedge._driver.rounds import Rounds
from skhedge._learners.gradient_loop import Feedback, RateFormula
from skhedge._learners.newton_pair import NewtonPair
from skhedge._learners.point import Point, logarithmic_regret, reach
from skhedge._learners.point_learner import GradientLearner
from skhedge._learners.stepper import Stepper
from skhedge._numerics.active_set import ActiveSet, descend, refactor, update
from skhedge._numerics.arrays import Array, Seed
from skhedge._numerics.jit import inline, kernel, vector_kernel
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import (
    Code,
    FunctionPointer,
    call,
    subloop,
)
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.vectors import add, assign, dot
from skhedge._rates.kernels import FIXED
from skhedge._rates.schedule import Auto, read_number
from skhedge._regret import minimize
from skhedge._saving import Record, WorkingState
from skhedge._strategy import Strategy
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import Loss, QuadraticLoss
from skhedge.spaces import ContinuumSpace, in_units

# Rounds between fresh starts from A and b, so that rounding stays small.
_REFACTOR = 256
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
    discount : float in (0, 1] or "auto", default=1.0
        Below 1, old rounds fade from both sums.
    track_regret : bool, default=True
        As for `ContinuumHedge`.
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
        discount: Auto = 1.0,
        track_regret: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.space = space
        self.loss = loss
        self.beta = beta
        self.epsilon = epsilon
        self.delta = delta
        self.discount = discount
        self.track_regret = track_regret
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
        newton = _Newton(space, total.discount, constants, self._units_of(space), seed)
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
        discount: float,
        constants: _Constants,
        units: Array,
        seed: int,
    ) -> None:
        scaled = in_units(space, units)
        n = space.n_dims
        normals = scaled.flat_directions
        faces = scaled.polyhedral_faces or Slabs(normals, *np.zeros((2, len(normals))))
        first = np.zeros(n) if constants.epsilon else units * scaled.middle_point
        super().__init__(
            space,
            discount,
            space.project(first[None])[0],
            _sizes(n, len(faces.low))[-1],
        )
        self.set_up(units, scaled, clips=not (constants.beta and constants.epsilon))
        self._constants = constants._replace(diameter=reach(scaled))
        self._seed = seed
        self._faces = Slabs(*map(np.ascontiguousarray, faces))
        self._solve()

    @property
    def _own(self) -> tuple[Array, ActiveSet, Array, Array]:
        return _views(self.parts[-1], self.n_dims, len(self._faces.low))

    @property
    def schedule(self) -> RateFormula:
        return RateFormula(FIXED, 1.0, 0.0, self.discount, np.inf)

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
        safe = self.copied(_constants=constants)
        return safe._paired() if self.may_pair and self.space.is_convex else safe

    def _paired(self) -> NewtonPair:
        ones = np.ones(len(self.point))
        published = _Newton(self.space, self.discount, _PUBLISHED, ones, self._seed)
        return NewtonPair(self.copied(may_pair=False), published)

    def record(self) -> Record:
        sums = self._own[0]
        return super().record() | {
            "least_penalty": self._constants.least_penalty,
            "mixability": self._constants.mixability,
            "sums": sums,
            "active_set": WorkingState(self.parts[-1][sums.size :]),
        }

    def restored(self, record: Record) -> Any:
        if "members" in record:
            return self._paired().restored(record)
        new = super().restored(record)
        new._constants = self._constants._replace(
            mixability=record["mixability"], least_penalty=record["least_penalty"]
        )
        new._own[0][:] = record["sums"]
        if record["active_set"] is None:
            new._solve()
        else:
            new.parts[-1][record["sums"].size :] = record["active_set"]
        return new

    def _change_gradients(self, change: Array) -> None:
        sums = self._own[0]
        sums[:] = sums @ change
        sums[:-2] = change.T @ sums[:-2]
        self._solve()

    def _solve(self) -> None:
        """Work out the active set from the sums alone."""
        sums, active, _, _ = self._own
        for part, first in zip(active, ActiveSet.inside(self._faces)):
            part[:] = first
        if (epsilon := _tuned(self._constants, self.scale)[1]) >= _FLAT:
            middle = self.scaled_space.middle_point
            _solve_afresh(
                active, self._faces, sums, self._constants, self.scale, middle
            )
            descend(active, self._faces, sums, epsilon)

    def rule(self) -> tuple[NewtonRule, Code]:
        space = self.scaled_space
        is_curved = space.is_bounded and len(self._faces.low) == len(
            space.flat_directions
        )
        # On a polyhedron, the plain projection only undoes rounding.
        project = (
            (self._nearest, np.empty(0)) if is_curved else space.projection_pointer
        )
        middle = np.array(space.middle_point)
        rule = NewtonRule(
            self._constants, self.discount, middle, self._faces, project, is_curved
        )
        return rule, project[0]

    def _nearest(self, point: Array, own: Array) -> None:
        """Project in the norm of A."""
        if not (space := self.scaled_space).contains(point[None])[0]:
            sums, _, _, epsilon = _views(own, len(point), len(self._faces.low))
            A = sums[:-2] + epsilon * np.eye(len(point))
            distance = CumulativeLoss.on(space).plus(QuadraticLoss(A, point))
            point[:] = minimize(
                space, distance, surveyed=True, prove=False, seed=self._seed
            ).point


class NewtonRule(NamedTuple):
    """s ← project_A(δ A⁻¹ b), followed from round to round by an active set."""

    constants: _Constants
    discount: float
    middle: Array
    faces: Slabs
    project: FunctionPointer
    is_curved: bool  # whether `project` is in the norm of A, and so reads the memory

    def step(
        self, point: Array, own: Array, scale: float, seen: Feedback
    ) -> tuple[float, float]:
        """As `GradientRule.step`. The scale is the length of the longest gradient."""
        n = len(point)
        delta = self.constants.delta
        middle = self.middle
        faces = self.faces
        sums, active, g, last_epsilon = _views(own, n, len(faces.low))
        # With δ = 1 the part across the set has no effect, but to lose precision.
        assign(g, seen.share, seen.gradient if delta == 1 else seen.whole_gradient)
        if seen.past_share < 1:
            for i in range(n + 2):
                assign(sums[i], seen.past_share ** (2 if i <= n else 1), sums[i])
        retuned = seen.past_share < 1 or seen.norm > scale * (1 + 1e-9)
        longest = seen.norm if retuned else scale * np.sqrt(self.discount)
        pull, epsilon = _tuned(self.constants, longest)
        last_epsilon[0] = epsilon

        assign(point, delta, point)
        add(point, -1.0, middle)
        level = dot(g, point)
        _accumulate(sums, self.discount, g, level)
        if epsilon >= _FLAT:
            if retuned or self.discount < 1 or seen.number % _REFACTOR == 0:
                _solve_afresh(active, faces, sums, self.constants, longest, middle)
            else:
                update(active, g, level - dot(g, active.u) - delta * pull)
            descend(active, faces, sums, epsilon)
        assign(point, 1.0, middle)
        add(point, 1.0, active.u)
        call(self.project[0], point, own if self.is_curved else self.project[1])
        return pull if pull else np.inf, longest


@inline
def _sizes(n: int, n_faces: int) -> tuple[int, int, int, int, int]:
    """Where the sums, the operators, the vectors, the work space and all of it end."""
    sums = (n + 2) * n
    operators = sums + 2 * n * n
    vectors = operators + 4 * n + 1 + 2 * n_faces
    work = vectors + 2 * max(2 * n, n_faces)
    return sums, operators, vectors, work, work + n + 1


@subloop
def _views(own: Array, n: int, m: int) -> tuple[Array, ActiveSet, Array, Array]:
    """The sums of g gᵀ, g gᵀ (δ s - middle) and g; the active set; room for g; ε."""
    sums, operators, vectors, work, _ = _sizes(n, m)
    rest = own[operators:vectors]
    active = ActiveSet(
        rest[:n],
        own[sums:operators].reshape((2 * n, n)),
        rest[n : 3 * n],
        rest[3 * n : 3 * n + m],
        rest[3 * n + m : 3 * n + 2 * m],
        rest[3 * n + 2 * m :].view(np.int64),
        own[vectors:work].reshape((2, max(2 * n, m))),
    )
    return own[:sums].reshape((n + 2, n)), active, own[work:-1], own[-1:]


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
    n = len(middle)
    b = np.empty(len(middle))
    pull, epsilon = _tuned(constants, longest)
    assign(b, -epsilon if constants.epsilon else 0.0, middle)
    add(b, 1.0, sums[n])
    add(b, -constants.delta * pull, sums[n + 1])
    refactor(active, faces, sums, epsilon, b)
