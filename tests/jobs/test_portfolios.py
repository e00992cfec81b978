"""Log-wealth on simplices, against published figures and closed forms."""

import numpy as np
import pytest
import streams
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

from skhedge import ContinuumHedge
from skhedge.losses import Fee, NetWealth
from skhedge.portfolio import UniversalPortfolio
from skhedge.spaces import Simplex


def universal(space=None, **parameters):
    defaults = {"theta": 1, "alpha": 0, "decision": "mean", "random_state": 0}
    return ContinuumHedge(space, loss="log_wealth", **defaults | parameters)


def best_wealth(learner):
    return np.exp(learner.regret_ - learner.cumulative_loss_)


@pytest.mark.parametrize(
    ("first", "best", "final"),
    [("iroqu", 73.70118, 40.30652), ("comme", 144.00849, 81.06716)],
)
def test_two_stocks(nyse, first, best, final):
    learner = universal().fit(nyse[[first, "kinar"]])
    assert np.exp(-learner.cumulative_loss_) == pytest.approx(final, rel=1e-6)
    assert best_wealth(learner) == pytest.approx(best, rel=1e-6)


def test_all_stocks(nyse):
    errors = [
        universal(random_state=seed).fit(nyse).cumulative_loss_ + 3.29791
        for seed in range(8)
    ]
    assert np.sqrt(np.mean(np.square(errors))) < 2e-4


@pytest.mark.parametrize(("cap", "best"), [(1, 250.60), (0.1, 148.94), (0.2, 239.57)])
def test_best_mix(nyse, cap, best):
    learner = universal(Simplex(36, upper=cap))
    weights = learner.play(nyse)
    assert best_wealth(learner) == pytest.approx(best, abs=0.006)
    assert learner.optimality_gap_ < 1e-7
    assert learner.space.contains(weights).all()
    assert np.log((weights * nyse).sum(axis=1)).sum() == pytest.approx(
        -learner.cumulative_loss_
    )


def test_hard_markets():
    hard, sparse = streams.volatile_markets()
    assert -universal().fit(hard).cumulative_loss_ == pytest.approx(142.104, abs=0.05)
    assert -universal().fit(sparse).cumulative_loss_ == pytest.approx(103.851, abs=0.05)


@pytest.mark.parametrize(
    ("n_assets", "tolerance"), [(2, 1e-4), (3, 0.02), (4, 0.05), (12, 0.2), (100, 0.5)]
)
def test_horse_races_give_a_dirichlet(n_assets, tolerance):
    """One asset pays in each round, and only two ever do: the mass goes to an edge."""
    winners = np.random.default_rng(0).choice(2, 300, p=[0.7, 0.3])
    counts = 1 + np.bincount(winners, minlength=n_assets)
    learner = universal(decision="mean").fit(np.eye(n_assets)[winners])
    log_wealth = gammaln(counts).sum() - gammaln(counts.sum()) + gammaln(n_assets)
    assert -learner.cumulative_loss_ == pytest.approx(log_wealth, abs=tolerance)
    assert_allclose(learner.mean_, counts / counts.sum(), atol=3e-3)
    assert_allclose(learner.best_action_, (counts - 1) / 300, atol=1e-6)
    draws = universal(decision="sample").fit(np.eye(n_assets)[winners]).sample(4000)
    for i in (0, -1):
        assert (
            stats.kstest(
                draws[:, i], stats.beta(counts[i], counts.sum() - counts[i]).cdf
            ).pvalue
            > 1e-3
        )


def test_500_assets_with_one_winner():
    """Wealth depends on the first weight alone, whose prior is Beta(1, 499)."""
    X = np.ones((400, 500))
    X[:, 0] = 3.0
    grid = np.linspace(0, 1, 200_001)[1:-1]
    log_terms = stats.beta(1, 499).logpdf(grid) + 400 * np.log1p(2 * grid)
    terms = np.exp(log_terms - log_terms.max())
    learner = universal().fit(X)
    assert -learner.cumulative_loss_ == pytest.approx(
        np.log(terms.sum() / 200_000) + log_terms.max(), rel=0.02
    )
    assert learner.mean_[0] == pytest.approx(terms @ grid / terms.sum(), rel=0.02)
    assert learner.best_action_[0] == pytest.approx(1)


@pytest.mark.parametrize("fee", [Fee(0.02), Fee(0.01, fixed=1e-4)])
def test_fees_on_many_assets_follow_their_definition(fee):
    rng = np.random.default_rng(0)
    X, points = rng.lognormal(0, 0.2, (5, 60)), rng.dirichlet(np.ones(60), 400)
    points[1:] = rng.dirichlet(np.full(60, 0.03), 399)
    gross = X @ points.T
    kept = [1 - fee(points - points * x / g[:, None]) for x, g in zip(X, gross)]
    losses = NetWealth(fee)(X)
    np.testing.assert_allclose(losses(points), -np.log(gross * kept), atol=1e-12)
    # The bound on what the fee adds holds, and the worst mix comes near to it.
    bounds = losses.nonconvexity_on(Simplex(60))
    assert (-np.log(kept).max(axis=1) <= bounds).all()
    mixes = np.zeros((999, 60))
    mixes[:, X[0].argmin()] = np.linspace(0, 1, 999)
    mixes[:, X[0].argmax()] = np.linspace(1, 0, 999)
    worst = (losses(mixes)[0] + np.log(mixes @ X[0])).max()
    assert worst == pytest.approx(bounds[0], abs=1e-6 + 60 * fee.fixed)


def test_the_mean_under_a_fee_is_that_of_plain_monte_carlo():
    rng = np.random.default_rng(0)
    X = rng.lognormal(np.linspace(0, 0.03, 6), 0.1, (200, 6))
    points = rng.dirichlet(np.ones(6), 50_000)
    wealth = np.exp(-NetWealth(0.01)(X)(points).sum(axis=0))
    learner = UniversalPortfolio(fee=0.01, random_state=0).fit(X)
    np.testing.assert_allclose(
        learner.mean_, wealth @ points / wealth.sum(), atol=0.015
    )
