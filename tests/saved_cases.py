"""What is saved in the tests: every estimator, density, space and kind of loss.

``python tests/saved_cases.py FOLDER`` writes the files that FOLDER lacks. It uses only
public names, so any release can run it.
"""

import gzip
import pickle
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from estimators import ESTIMATORS, FRAME, TARGET, go_on
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import skhedge as sk
from skhedge import losses
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineRegressor
from skhedge.metrics import make_regret_scorer
from skhedge.model_selection import RegretSearchCV
from skhedge.portfolio import Fee, UniversalPortfolio, backtest
from skhedge.rates import SqrtLogRate
from skhedge.spaces import (
    Ball,
    Box,
    Euclidean,
    ImplicitSpace,
    MappedSpace,
    Polytope,
    Simplex,
    SparseSimplex,
)

SQUARE = Box([0, 0], [1, 1])
WIDE = FRAME.assign(c=1 + FRAME["a"] % 3, d=2.0, e=1 + FRAME["b"] % 2)
NUMBERS = """
    n_rounds_ n_features_in_ learning_rate_ cumulative_loss_ regret_ best_action_ mean_
    average_action_ weights_ cover_ coef_ intercept_ classes_ offset_ average_loss_
    best_weights_ expert_losses_ weights_history_ last_prices_ best_score_ wealth fees
"""


class Diamond(sk.ContinuumSpace):
    def __init__(self, size):
        self._size = size

    @property
    def bounds(self):
        return self._size * np.array([[-1, -1], [1, 1]])

    def contains(self, points):
        return np.abs(np.atleast_2d(points)).sum(axis=1) <= self._size


class Square(Box):
    def __init__(self, side):
        super().__init__([0, 0], [side, side])
        self._side = side

    def contains(self, points):
        return np.atleast_2d(points).max(axis=1) <= self._side


class LogCosh(losses.Link):
    def value(self, z, y):
        return np.log(np.cosh(z - y))

    def derivatives(self, z, y):
        return np.tanh(z - y), 1 / np.cosh(z - y) ** 2


def table(rounds):
    return FRAME[rounds], TARGET[rounds]


def wide(rounds):
    return WIDE[rounds], TARGET[rounds]


def objects(rounds):
    X = FRAME[rounds].to_numpy() / 7
    each = [
        losses.QuadraticLoss(np.eye(2), X, 3),
        losses.LinearLoss(X - 0.5, 1),
        losses.PolynomialLoss(X - 0.5, [[3, 0], [1, 2]]),
        losses.Pinball(0.3)(X, X[:, 0]),
    ]
    return [each[t % 4][t] for t in range(len(X))], None


def lambdas(rounds):
    X = FRAME[rounds].to_numpy() / 7
    return [lambda s, t=t: np.abs(s - X[t]).sum(axis=1) for t in range(len(X))], None


def with_gradients(rounds):
    X = FRAME[rounds].to_numpy() / 7
    return losses.TableLoss(
        lambda s, X: ((s - X[:, None]) ** 2).sum(axis=2),
        X,
        gradient=lambda s, X: 2 * (s - X[:, None]),
        lipschitz=3,
        convex=True,
    ), None


def compiled(rounds):
    return [numba.njit(lambda s: (s[:, 0] - 0.25) ** 2 + s[:, 1])] * 2, None


def readings(model):
    """All that a user can read of an estimator, as arrays and lists of text."""
    found = {
        name: np.asarray(getattr(model, name), float)
        for name in NUMBERS.split()
        if hasattr(model, name)
    }
    for name in ("feature_names_in_", "best_params_"):
        if hasattr(model, name):
            found[name] = list(map(str, getattr(model, name)))
    for name in ("weights_history_", "wealth"):
        if hasattr(model, name):
            found["dates"] = list(map(str, getattr(model, name).index))
    if hasattr(model, "get_params"):
        plain = str | int | float | None
        given = model.get_params(deep=False).items()
        found["parameters"] = [f"{k}={v}" for k, v in given if isinstance(v, plain)]
    return found


class Case(NamedTuple):
    model: object
    stream: object = table
    on_nodes: bool = False
    has_functions: bool = False

    def fresh(self):
        model = clone(self.model)
        seeded = "random_state" in model.get_params()
        return model.set_params(random_state=0) if seeded else model

    def started(self):
        return self.fresh().fit(*self.stream(slice(12)))

    def later(self, model):
        actions = go_on(model, *self.stream(slice(12, None)))
        return readings(model) | {"next": actions}


class Unfitted(Case):
    def started(self):
        model = self.fresh()
        model.sample()
        return model


class OpenDraws(Case):
    """A bandit that awaits the feedback on prices that were rounded."""

    def started(self):
        model = self.fresh()
        for _ in range(60):
            price = model.sample(5).round(2)
            model.partial_fit(price, (price[:, 0] - 4) ** 2)
        model.open_prices = model.sample(7).round(2)
        return model

    def later(self, model):
        model.partial_fit(model.open_prices[::-1], model.open_prices[::-1, 0])
        return readings(model) | {"next": model.sample(3)}


class Backtested(Case):
    def started(self):
        return backtest(self.fresh(), prices=FRAME[:12], fee=Fee(0.01, fixed=1e-4))

    def later(self, result):
        best = {"best_weights_": result.best_weights.to_numpy()}
        return Case(None).later(result.learner) | best


class InGridSearch(Case):
    def later(self, search):
        return {"score": search.score(*table(slice(12, None)))}


Descent, Hedge = sk.OnlineGradientDescent, sk.ContinuumHedge
CORNER = Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
CASES = {
    name: Case(model, on_nodes=name in ("cells", "dual", "portfolio"))
    for name, model in ESTIMATORS.items()
} | {
    "default-hedge": Case(Hedge(), wide, on_nodes=True),
    "default-dual": Case(sk.DualAveraging(), on_nodes=True),
    "default-portfolio": Case(UniversalPortfolio(), wide, on_nodes=True),
    "mixture": Case(Hedge(Ball([0] * 5, 1), loss="absolute"), wide, on_nodes=True),
    "dual-mixture": Case(sk.DualAveraging(regularizer="l2"), wide, on_nodes=True),
    "walkers": Case(Hedge(SparseSimplex(5, 2, buy_in=0.1)), wide, on_nodes=True),
    "groups": Case(
        UniversalPortfolio(groups=[(["a", "b"], 0, 0.3)]), wide, on_nodes=True
    ),
    "exact-to-cells": Case(Hedge(SQUARE, discount=0.9), objects, on_nodes=True),
    "exact-sticky": Case(Hedge(SQUARE, decision="sticky", rate=SqrtLogRate(0.1))),
    "cover-sticky": Case(sk.CoverHedge(cover=9, decision="sticky", discount=0.8)),
    "ring": Case(Hedge(Ball([0, 0], 1) - Ball([0, 0], 0.5)), on_nodes=True),
    "unfitted": Unfitted(Hedge(SQUARE)),
    "own-space": Case(sk.CoverHedge(Diamond(2), cover=30, loss=LogCosh())),
    "own-box": Case(Descent(Square(2), start="random")),
    "unbounded": Case(sk.OnlineNewtonStep(Euclidean(2), loss="squared")),
    "newton-faces": Case(sk.OnlineNewtonStep(Simplex(5, upper=0.3), beta=1), wide),
    "newton-polytope": Case(sk.OnlineNewtonStep(CORNER, discount=0.9), objects),
    "leader-stored": Case(sk.FollowTheLeader(SQUARE, loss=losses.Huber(0.5))),
    "mixed-ensemble": Case(
        sk.LearnerEnsemble(
            SQUARE, learners=[Hedge(), sk.CoverHedge(cover=9), Descent()]
        )
    ),
    "bandit-union": Case(
        sk.BanditHedge(CORNER | (Ball([1, 1], 1) | Ball([0, 2], 1)), loss="linear")
    ),
    "bandit-open": OpenDraws(sk.BanditHedge(Box(0, 10), discount=0.99)),
    "quantile": Case(ExpertAggregator("pinball", quantile=0.9, offset=True, block=5)),
    "regressor-on-a-set": Case(OnlineRegressor(Descent(Box([-1] * 3, [1] * 3)))),
    "search-scored": Case(
        RegretSearchCV(Descent(), {"theta": [1, 2]}, scoring=make_regret_scorer())
    ),
    "grid-search": InGridSearch(
        GridSearchCV(
            Descent(),
            {"theta": [1, 2]},
            scoring=make_regret_scorer(),
            cv=TimeSeriesSplit(2),
        )
    ),
    "backtest": Backtested(sk.OnlineNewtonStep(beta=1, epsilon=1)),
    "lambdas": Case(Hedge(SQUARE, discount=0.95), lambdas, True, has_functions=True),
    "gradients": Case(
        Descent(SQUARE, rate=lambda t: 0.1 / t), with_gradients, has_functions=True
    ),
    "compiled": Case(Descent(SQUARE), compiled, has_functions=True),
    "prior": Case(
        Hedge(SQUARE, prior=lambda s: s[:, 0]), on_nodes=True, has_functions=True
    ),
    "implicit": Case(
        Hedge(ImplicitSpace(lambda s: s[:, 0] < s[:, 1], SQUARE) | Ball([2, 2], 1)),
        on_nodes=True,
        has_functions=True,
    ),
    "mapped": Case(
        Hedge(MappedSpace(lambda a: np.c_[np.cos(a), np.sin(a)], Box(0, 3))),
        on_nodes=True,
        has_functions=True,
    ),
    "own-fee": Case(
        UniversalPortfolio(fee=Fee(function=lambda trades: (trades**2).sum(axis=1))),
        on_nodes=True,
        has_functions=True,
    ),
}


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, case in CASES.items():
        if not (path := folder / f"{name}.pickle.gz").exists():
            pickled = pickle.dumps(model := case.started())
            contents = sys.version_info[:2], pickled, readings(model), case.later(model)
            path.write_bytes(gzip.compress(pickle.dumps(contents), mtime=0))


if __name__ == "__main__":
    import saved_cases  # so that the classes above are saved by an importable name

    saved_cases.write(Path(sys.argv[1]))
