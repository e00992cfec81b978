"""Functions on any set, against exact Hedge."""

from unittest import mock

import numpy as np
import pytest
import streams
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone

from skhedge import ContinuumHedge, DualAveraging
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import LinearLoss, QuadraticLoss
from skhedge.spaces import Ball, Box, MappedSpace, Simplex


@pytest.mark.parametrize("n_dims", [1, 2, 5])
@pytest.mark.parametrize("make", streams.HARD, ids=lambda make: make.__name__)
def test_regret_is_that_of_exact_hedge(make, n_dims):
    stream = make(n_dims, 300, np.random.default_rng(1))
    learner = ContinuumHedge(stream.space, loss=stream.loss, random_state=0)
    rates = streams.exact_adaptive_rates(stream)
    learner.fit(stream.X[:-1])
    assert learner.learning_rate_ == pytest.approx(rates[-1], rel=0.03)
    assert learner.partial_fit(stream.X[-1]).regret_ == pytest.approx(
        streams.exact_regret(stream, rates), rel=0.01 if n_dims <= 3 else 0.02
    )


@pytest.mark.parametrize(
    ("make", "n_dims"),
    [
        (streams.three_wells, 3),
        (streams.valley, 3),
        (streams.three_wells, 10),
        (streams.corner, 20),
    ],
)
def test_regret_at_a_fixed_rate(make, n_dims):
    stream = make(n_dims, 300, np.random.default_rng(2))
    learner = ContinuumHedge(
        stream.space, loss=stream.loss, theta=3, random_state=0
    ).fit(stream.X)
    exact = streams.exact_regret(stream, 3 / np.arange(1, 301) ** 0.5)
    assert learner.regret_ == pytest.approx(exact, rel=0.01 if n_dims <= 3 else 0.05)


@pytest.mark.parametrize(("n_dims", "tolerance"), [(1, 0.002), (2, 0.02)])
def test_posted_prices_with_a_jump_in_every_round(n_dims, tolerance):
    stream = streams.prices(n_dims, 300, np.random.default_rng(2))
    learner = ContinuumHedge(
        stream.space, loss=stream.loss, theta=3, random_state=0
    ).fit(stream.X)
    exact = streams.exact_regret(stream, 3 / np.arange(1, 301) ** 0.5)
    assert learner.regret_ == pytest.approx(exact, rel=tolerance)


@pytest.mark.parametrize(
    ("make", "n_dims", "rate"),
    [(streams.prices, 10, {"theta": 3}), (streams.few_prices, 8, {})],
)
def test_many_posted_prices(make, n_dims, rate):
    stream = make(n_dims, 200, np.random.default_rng(3))
    learner = ContinuumHedge(stream.space, loss=stream.loss, random_state=0, **rate)
    learner.fit(stream.X)
    if rate:
        rates = rate["theta"] / np.arange(1, 201) ** 0.5
    else:
        rates = streams.exact_adaptive_rates(stream)
    assert learner.regret_ == pytest.approx(
        streams.exact_regret(stream, rates), rel=0.015
    )
    best = sum((v * (v[:, None] <= v).sum(axis=1)).max() for v in stream.X.T)
    assert learner.regret_ - learner.cumulative_loss_ == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize("kind", [ContinuumHedge, DualAveraging])
@pytest.mark.parametrize(("n_dims", "reach"), [(1, 1e-4), (2, 0.004), (5, 0.08)])
def test_a_small_allowed_region_is_found(kind, n_dims, reach):
    def loss(s):
        return np.where(abs(s - 0.4137).max(axis=1) < reach, s[:, 0] + 5, np.inf)

    options = {"regularizer": "l2"} if kind is DualAveraging else {}
    learner = kind(Box([0] * n_dims, 1), rate=1e-3, random_state=0, **options)
    twin = clone(learner).fit([lambda s: 0 * s[:, 0]])
    actions = learner.play([lambda s: 0 * s[:, 0], loss, loss])
    assert_allclose(actions[1], twin.sample()[0])
    assert learner.cumulative_loss_ == pytest.approx(2 * 5.4137, abs=0.3 * reach)
    draws = (learner.sample(1000) - 0.4137) / reach
    assert abs(draws).max() < 1
    assert_allclose(draws.std(axis=0), 3**-0.5, rtol=0.1)


def fitted(space, losses, **parameters):
    return ContinuumHedge(space, theta=1, alpha=0, random_state=0, **parameters).fit(
        losses
    )


def distribution(energy, low, high):
    grid = np.linspace(low, high, 100_001)
    below = integrate.cumulative_trapezoid(
        np.exp(energy(grid).min() - energy(grid)), grid, initial=0
    )
    return lambda x: np.interp(x, grid, below / below[-1])


@pytest.mark.parametrize("n_dims", [1, 2, 3, 6, 15])
def test_draws_from_two_modes(n_dims):
    def first(x):
        return 300 * (x * x - 0.36) ** 2 + 0.7 * x

    def loss(s):
        return (first(s[:, 0]) + 40 * ((s[:, 1:] - 0.9) ** 2).sum(axis=1)) / 10

    learner = fitted(Box([-1] * n_dims, [1] * n_dims), [loss] * 10)
    draws = np.vstack([learner.sample(9900), *(learner.sample() for _ in range(100))])
    assert learner.space.contains(draws).all()
    assert len(np.unique(draws[:, 0])) == 10_000
    assert stats.kstest(draws[:, 0], distribution(first, -1, 1)).pvalue > 1e-3
    if n_dims > 1:
        assert (
            stats.kstest(
                draws[:, -1], distribution(lambda x: 40 * (x - 0.9) ** 2, -1, 1)
            ).pvalue
            > 1e-3
        )


@pytest.mark.parametrize("n_dims", [2, 6])
def test_played_actions_follow_the_density(n_dims):
    losses = [lambda s: 5 * s[:, 0]] + [lambda s: 0 * s[:, 0]] * 1000
    actions = ContinuumHedge(
        Box([0] * n_dims, 1), theta=1, alpha=0, random_state=0
    ).play(losses)
    assert len(np.unique(actions[:, 0])) == 1001
    assert (
        stats.kstest(actions[1:, 0], stats.truncexpon(5, scale=0.2).cdf).pvalue > 1e-3
    )


@pytest.mark.parametrize("n_dims", [3, 10, 50])
def test_quadratics_in_many_dimensions(n_dims):
    rng = np.random.default_rng(0)
    curvatures, centers = rng.uniform(0, 2, n_dims), rng.uniform(-0.5, 1.5, n_dims)
    learner = fitted(
        Box([0] * n_dims, 1),
        QuadraticLoss(np.diag(curvatures), np.tile(centers, (100, 1))),
    )
    deviations = (np.arange(1, 101)[:, None] * curvatures) ** -0.5
    exact = stats.truncnorm(
        -centers / deviations, (1 - centers) / deviations, centers, deviations
    )
    squares = (
        (exact.var() + (exact.mean() - centers) ** 2)[:-1].sum(axis=0)
        + 1 / 12
        + (0.5 - centers) ** 2
    )
    best = np.clip(centers, 0, 1)
    assert learner.regret_ == pytest.approx(
        curvatures @ (squares - 100 * (best - centers) ** 2) / 2, rel=0.01
    )
    assert_allclose(learner.best_action_, best, atol=1e-7)


@pytest.mark.parametrize("as_functions", [False, True])
@pytest.mark.parametrize("n_dims", [2, 3, 8, 20])
def test_a_slope_against_a_ball(n_dims, as_functions):
    loss = (lambda s: s[:, 0]) if as_functions else LinearLoss(np.eye(n_dims)[0])
    learner = fitted(Ball([0] * n_dims, 1), [loss] * 300)
    depth = np.geomspace(1e-9, 2, 4000)[:-1]
    weights = (
        depth
        * (depth * (2 - depth)) ** ((n_dims - 1) / 2)
        * np.exp(-np.arange(300)[:, None] * depth)
    )
    assert learner.regret_ == pytest.approx(
        (weights @ depth / weights.sum(axis=1)).sum(), rel=0.01 if n_dims <= 3 else 0.05
    )


@pytest.mark.parametrize("n_dims", [2, 5])
def test_a_mode_inside_a_hole(n_dims):
    """The mass lies all around the hole."""
    space = Ball([0] * n_dims, 2) - Ball([0] * n_dims, 1)
    learner = fitted(space, [lambda s: (s**2).sum(axis=1) / 20] * 100)
    r = np.linspace(1, 2, 20_001)
    weights = r ** (n_dims - 1) * np.exp(-np.arange(100)[:, None] * r**2 / 20)
    assert learner.regret_ == pytest.approx(
        (weights @ (r**2 - 1) / weights.sum(axis=1)).sum() / 20,
        rel=0.01 if n_dims <= 3 else 0.05,
    )


def test_a_circle_gives_von_mises():
    circle = MappedSpace(
        lambda u: np.c_[np.cos(u**2), np.sin(u**2)], Box(0, (2 * np.pi) ** 0.5)
    )
    learner = fitted(circle, LinearLoss([[-1.0, 0.0]] * 5))
    draws = learner.sample(5000)
    assert (
        stats.kstest(np.arctan2(draws[:, 1], draws[:, 0]), stats.vonmises(5).cdf).pvalue
        > 1e-3
    )
    assert_allclose(
        learner.log_density([[0, 1], [0, 0]]),
        [stats.vonmises(5).logpdf(np.pi / 2), -np.inf],
        rtol=1e-5,
    )
    assert_allclose(learner.best_action_, [1, 0], atol=1e-3)


@pytest.mark.parametrize("n_dims", [1, 2, 6])
def test_a_prior_multiplies_the_density(n_dims):
    learner = fitted(
        Box([0] * n_dims, 1),
        LinearLoss(20 * np.eye(n_dims)[0]),
        prior=lambda s: 7 * s[:, 0] ** 2,
    )
    assert learner.cumulative_loss_ == pytest.approx(20 * 0.75, rel=0.01)
    assert (
        stats.kstest(learner.sample(5000)[:, 0], stats.gamma(3, scale=0.05).cdf).pvalue
        > 1e-3
    )
    assert learner.log_density([[0.1] * n_dims])[0] == pytest.approx(
        stats.gamma(3, scale=0.05).logpdf(0.1), abs=0.03
    )


@pytest.mark.parametrize("discount", [1.0, 0.5])
@pytest.mark.parametrize("n_dims", [1, 2, 5])
def test_infinity_rules_a_part_out_for_good(n_dims, discount):
    losses = [lambda s: np.where(s[:, 0] < 0.37, np.inf, 0.0)] + [
        lambda s: s[:, 0]
    ] * 80
    learner = fitted(Box([0] * n_dims, 1), losses, discount=discount)
    slopes = np.append(0, np.cumsum(discount ** np.arange(80)))
    above = stats.truncexpon(0.63 * slopes[1:], scale=1 / slopes[1:])
    assert learner.regret_ == pytest.approx(
        0.315 + above.mean()[:-1].sum(), rel=0.02 if n_dims <= 3 else 0.05
    )
    assert learner.sample(3000)[:, 0].min() >= 0.37
    assert learner.best_action_[0] == pytest.approx(0.37, abs=1e-4)
    assert learner.log_density([[0.2] * n_dims])[0] == -np.inf
    with pytest.raises(ValueError, match="rule out every action"):
        learner.partial_fit(lambda s: np.where(s[:, 0] < 0.3, 0.0, np.inf))


@pytest.mark.parametrize("n_dims", [1, 5])
def test_a_discount_forgets_for_the_density_and_not_for_regret(n_dims):
    centers = np.repeat([[0.2], [0.8]], 300, axis=0) * np.ones(n_dims)
    space = Box([0] * n_dims, 1)
    learner = fitted(
        space,
        centers,
        loss=lambda s, X: 20 * ((s - X[:, None]) ** 2).sum(axis=2),
        discount=0.8,
    )
    exact = fitted(Box(0, 1), QuadraticLoss([[40.0]], centers[:, :1]), discount=0.8)
    assert learner.cumulative_loss_ == pytest.approx(
        n_dims * exact.cumulative_loss_, rel=0.01
    )
    assert_allclose(learner.best_action_, 0.5, atol=1e-4)
    assert (
        sum(len(weights) for _, weights, _ in learner._state.strategy.total.terms())
        < 80
    )


def test_more_accuracy_is_more_accurate():
    stream = streams.steady(8, 200, np.random.default_rng(0))
    exact = streams.exact_regret(stream, np.ones(200))
    errors = {
        accuracy: np.mean(
            [
                abs(
                    ContinuumHedge(
                        stream.space,
                        loss=stream.loss,
                        theta=1,
                        alpha=0,
                        accuracy=accuracy,
                        random_state=seed,
                    )
                    .fit(stream.X)
                    .regret_
                    - exact
                )
                for seed in range(3)
            ]
        )
        for accuracy in (0.25, 16)
    }
    assert errors[16] < errors[0.25] / 3


@pytest.mark.parametrize(
    "space", [Simplex(1), Box([2, 3], [2, 3]), Box([1] * 5, [1] * 5)], ids=repr
)
def test_a_single_point(space):
    learner = ContinuumHedge(space)
    actions = learner.play(
        [LinearLoss(np.ones(space.n_dims)), lambda s: s[:, 0] ** 2, lambda s: s[:, 0]]
    )
    assert (actions == space.bounds[0]).all()
    assert learner.regret_ == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("n_dims", [2, 3, 8])
def test_constant_losses_teach_nothing(n_dims):
    learner = ContinuumHedge(Simplex(n_dims), random_state=0).fit(
        np.full((5, n_dims), 0.3)
    )
    assert learner.learning_rate_ == np.inf
    assert_allclose(learner.mean_, 1 / n_dims, atol=1e-3)
    assert learner.regret_ == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("n_dims", "steepness", "exact"), [(10, 10, 20.70), (20, 3, 25.09)]
)
def test_a_late_mode_that_shows_only_as_a_dent(n_dims, steepness, exact):
    """The exact cumulative losses are by quadrature around the axis of symmetry."""
    c = np.full(n_dims, 0.6 / n_dims**0.5)

    def modes(a, b):
        return lambda s: np.minimum(
            ((s - c) ** 2).sum(1) + a, steepness * ((s + c) ** 2).sum(1) + b
        )

    learner = ContinuumHedge(Ball([0] * n_dims, 1), theta=5, alpha=0, random_state=0)
    learner.fit([modes(0, 0.3)] * 40 + [modes(0.3, 0)] * 100)
    assert learner.regret_ == pytest.approx(exact - 12, rel=0.05)


@pytest.mark.parametrize(("slope", "depth"), [(0.7, 10), (1, 1e4)])
def test_draws_stay_in_a_thin_slanted_valley(slope, depth):
    learner = fitted(
        Box([-1, -1], [1, 1]), [lambda s: depth * abs(s @ [1, -slope])] * 200
    )
    assert abs(learner.sample(2000) @ [1, -slope]).mean() == pytest.approx(
        1 / (200 * depth), rel=0.1
    )


@pytest.mark.parametrize("n_dims", [2, 3, 6])
def test_the_adaptive_rate_survives_an_easy_discounted_stream(n_dims):
    first = np.eye(n_dims)[0]
    learner = ContinuumHedge(Box([-1] * n_dims, 1), discount=0.5, random_state=0)
    learner.fit(np.tile(first, (3000, 1)))
    assert learner.learning_rate_ < np.inf
    assert_allclose(learner.mean_, -first, atol=0.01)


def test_thinning_the_cells_loses_no_mode():
    stream = streams.many_wells(3, 700, np.random.default_rng(7))
    learner = ContinuumHedge(
        stream.space, loss=stream.loss, accuracy=0.3, random_state=0
    ).fit(stream.X)
    rates = streams.exact_adaptive_rates(stream)
    assert learner.regret_ == pytest.approx(
        streams.exact_regret(stream, rates), rel=0.01
    )


def test_streamed_draws_follow_a_density_that_moves():
    """Each round's first draw is transformed by its own distribution function."""
    targets = np.linspace(0.3, 0.9, 1200)[:, None] * np.ones(5)
    learner = fitted(
        Box([0] * 5, 1),
        targets[:1],
        loss=lambda s, X: ((s - X[:, None]) ** 2).sum(axis=2) / 8,
    )
    draws = learner.play(targets[1:])
    t = np.arange(1, len(targets))[:, None]
    means, deviations = np.cumsum(targets, axis=0)[:-1] / t, 2 / np.sqrt(t)
    exact = stats.truncnorm(
        -means / deviations, (1 - means) / deviations, means, deviations
    )
    assert stats.kstest(exact.cdf(draws).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("discount", [1.0, 0.95])
def test_a_draw_does_not_depend_on_earlier_draws(discount):
    """The losses turn from rows to functions, for which more is done ahead."""
    rows = np.random.default_rng(0).normal(0, 0.3, (150, 5))
    losses = [LinearLoss(row) for row in rows[:40]]
    losses += [lambda s, row=row: ((s - row) ** 2).sum(axis=1) for row in rows[40:]]
    learner = ContinuumHedge(Box([-1] * 5, 1), discount=discount, random_state=0)
    twin = clone(learner)
    for t, loss in enumerate(losses):
        draw = learner.sample()
        if t % 7 == 0:
            assert_allclose(twin.sample(), draw, atol=1e-9)
        learner.partial_fit(loss)
        twin.partial_fit(loss)


def test_streamed_draws_share_their_passes_over_the_history():
    """A pass calls every stored function, so one for each draw would be slow."""
    learner = ContinuumHedge(Box([0] * 5, 1), random_state=0)
    targets = np.random.default_rng(0).normal(0.5, 0.2, (700, 5))
    losses = [lambda s, c=c: ((s - c) ** 2).sum(axis=1) for c in targets]
    learner.fit(losses[:400])
    sizes, resume = [], CumulativeLoss.resume

    def counted(total, points, *known):
        if known[-1] == 0:
            sizes.append(len(points))
        return resume(total, points, *known)

    with mock.patch.object(CumulativeLoss, "resume", counted):
        learner.play(losses[400:])
    assert 0 < len(sizes) < 12
    assert sum(sizes) < 30 * 300
