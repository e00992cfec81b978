"""Tune a learner by its regret on a stream."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from skhedge._driver.access import default_grid, fitted_state, read_stream
from skhedge._driver.contextual import ContextualLearner
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.rounds import as_stream
from skhedge._estimator import Estimator, locked
from skhedge._numerics.arrays import Array, Seed
from skhedge._tables import as_batch, is_empty
from skhedge.pipeline import OnlinePipeline, as_online, learner_and_rows

__all__ = ["RegretSearchCV"]

_HARMLESS = (
    *("theta", "alpha", "rate", "discount", "decision", "regularizer", "start"),
    *("beta", "epsilon", "delta", "linearize", "cover", "accuracy", "random_state"),
)
_CONTEXTUAL_GRID: list[dict[str, list[Any]]] = [{"discount": [1.0, 0.999, 0.99]}]


class RegretSearchCV(MetaEstimatorMixin, Estimator):
    """Find the parameters with the least regret over a whole stream.

    Each candidate makes one pass in time order, and every round is scored before it is
    learnt, so no rounds are held out. Candidates that face the same losses on the same
    space share one search for the best action. The winner then goes on streaming.

    Parameters
    ----------
    estimator : learner or pipeline
        A scikit-learn ``Pipeline`` is run as an `OnlinePipeline`, without look-ahead.
    param_grid : dict or list of dicts, optional
        Lists of values, or distributions with ``rvs``, by parameter name. By default
        the learner's own rate, and a grid of rates that is scaled to the losses.
    n_iter : int, optional
        Draw so many candidates. By default the whole grid, or 20 from distributions.
    scoring : callable, optional
        A scorer of `skhedge.metrics.make_regret_scorer`. It costs the winner a second
        pass. By default, minus the time-averaged regret.
    n_jobs : int, optional
        Candidates run through joblib, and so on any of its backends, Dask's too.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the draws of candidates. If the learner has no seed, all get one from it.

    Attributes
    ----------
    cv_results_ : dict of ndarrays
        As in ``GridSearchCV``, with the whole stream as the one split.
    best_estimator_ : learner or OnlinePipeline
        The winner, which has learnt the stream. Its attributes are the search's too.
    best_params_ : dict
    best_score_ : float
    best_index_ : int

    Examples
    --------
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.datasets import make_quadratic_losses, make_s_shape
    >>> from skhedge.model_selection import RegretSearchCV
    >>> losses = make_quadratic_losses(make_s_shape(), 500, random_state=0)
    >>> grid = {"theta": [0.1, 10], "alpha": [0.15, 0.5]}
    >>> search = RegretSearchCV(ContinuumHedge(make_s_shape()), grid).fit(losses)
    >>> search.best_params_
    {'alpha': 0.15, 'theta': 10}
    >>> search.partial_fit(losses[0]).n_rounds_
    501
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any = None,
        *,
        n_iter: int | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.n_iter = n_iter
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @locked
    def fit(self, X: Any, y: Any = None) -> Self:
        """Run every candidate over the stream. If one fails, its error is raised.

        Parameters
        ----------
        X, y
            The stream, as for the learner's ``fit``.

        Returns
        -------
        self
        """
        X, y = as_stream(X), as_batch(y)  # every candidate reads them
        base = as_online(self.estimator)
        rng = np.random.default_rng(self.random_state)
        prefix = f"{base.steps[-1][0]}__" if isinstance(base, OnlinePipeline) else ""
        if not isinstance(_learner(base), OnlineLearner | ContextualLearner):
            raise TypeError(f"estimator must be or end in a learner, got {base!r}.")
        if _learner(base).get_params().get("random_state", 0) is None:
            base.set_params(**{f"{prefix}random_state": int(rng.integers(2**32))})
        candidates = self._candidates(base, prefix, X, y, int(rng.integers(2**32)))
        # Parameters that may change the losses or the space set candidates apart.
        harmless = {prefix + name for name in _HARMLESS}
        kinds = [
            repr({k: id(c[k]) for k in sorted(c.keys() - harmless)}) for c in candidates
        ]
        if isinstance(base, OnlineLearner) and set().union(*candidates) <= harmless:
            X = read_stream(base, X, y)
            y = None
        results = Parallel(self.n_jobs, return_as="generator")(
            delayed(_run)(base, candidate, X, y, self.scoring)
            for candidate in candidates
        )
        scores, seconds = np.empty((2, len(candidates)))
        leaders: dict[str, tuple[int, Any]] = {}
        bar = tqdm(results, "candidates", len(candidates), disable=not self.verbose)
        for i, (kind, (model, scores[i], seconds[i])) in enumerate(
            zip(kinds, bar, strict=True)
        ):
            if kind not in leaders or scores[i] > scores[leaders[kind][0]]:
                leaders[kind] = i, model
        for kind, (i, model) in leaders.items() if self.scoring is None else ():
            own = np.array(kinds) == kind
            learner = _learner(model)
            behind = scores[i] - scores[own] if scores[i] > -np.inf else 0
            scores[own] = -(learner.regret_ + behind) / learner.n_rounds_
        best, winner = max(leaders.values(), key=lambda leader: scores[leader[0]])
        self.__dict__.update(
            best_estimator_=winner if self.scoring is None else winner.fit(X, y),
            best_index_=best,
            best_params_=candidates[best],
            best_score_=float(scores[best]),
            cv_results_=_results(candidates, scores, seconds),
        )
        return self

    def _candidates(
        self, base: Any, prefix: str, X: Any, y: Any, seed: int
    ) -> list[dict[str, Any]]:
        if (grid := self.param_grid) is None:
            learner, X, y = learner_and_rows(base, X, y)
            own = _CONTEXTUAL_GRID
            if isinstance(learner, OnlineLearner):
                own = default_grid(learner, read_stream(learner, X, y))
            grid = [{prefix + k: values for k, values in part.items()} for part in own]
        parts = [grid] if isinstance(grid, Mapping) else grid
        drawn = any(
            hasattr(values, "rvs") for part in parts for values in part.values()
        )
        if drawn or self.n_iter is not None:
            return list(ParameterSampler(grid, self.n_iter or 20, random_state=seed))
        return list(ParameterGrid(grid))

    @locked
    def partial_fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Let the winner go on learning. Before there is one, search on `X`."""
        if not self.__sklearn_is_fitted__() and not options:
            if is_empty(X := as_stream(X), y):
                return self
            return self.fit(X, y)
        self._winner().partial_fit(X, y, **options)
        return self

    def play(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Let the winner go on learning, and return its action before each round."""
        return self._winner().play(X, y, **options)

    def sample(self, *arguments: Any, **options: Any) -> Array:
        """The winner's ``sample``: actions for the coming round."""
        return self._winner().sample(*arguments, **options)

    @available_if(lambda search: hasattr(search.estimator, "predict"))
    def predict(self, X: Any, **options: Any) -> Array:
        """The winner's best guess for each row of features."""
        return self._winner().predict(X, **options)

    def score(self, X: Any, y: Any = None) -> float:
        """The score of a copy of the winner that goes on through `X`."""
        winner = self._winner()
        return self.scoring(winner, X, y) if self.scoring else winner.score(X, y)

    def _winner(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and name[0] != "_" and self.__sklearn_is_fitted__():
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"This RegretSearchCV has no attribute {name!r}.")

    def __sklearn_is_fitted__(self) -> bool:
        return "best_estimator_" in vars(self)


def _learner(model: Any) -> Any:
    return (
        [*model.named_steps.values()][-1]
        if isinstance(model, OnlinePipeline)
        else model
    )


def _cumulative_loss(learner: Any) -> float:
    """Without the losses' constants, if they are known: they would cost precision."""
    if isinstance(learner, OnlineLearner):
        return fitted_state(learner).sums.loss
    return learner.cumulative_loss_


def _run(
    base: Any, candidate: dict[str, Any], X: Any, y: Any, scoring: Any
) -> tuple[Any, float, float]:
    """The model, its score or else minus its cumulative loss, and the time taken."""
    start = perf_counter()
    try:
        model = clone(base).set_params(**clone(candidate, safe=False))
        if scoring is None:
            score = -_cumulative_loss(_learner(model.fit(X, y)))
        elif np.isnan(score := scoring(model, X, y)):
            raise ValueError("The scorer returned NaN.")
    except Exception as error:
        error.add_note(f"The search was running the candidate {candidate}.")
        raise
    return model, score, perf_counter() - start


def _results(
    candidates: list[dict[str, Any]], scores: Array, seconds: Array
) -> dict[str, Any]:
    columns = {}
    for name in sorted(set().union(*candidates)):
        columns[f"param_{name}"] = column = np.ma.masked_all(len(candidates), object)
        for i, candidate in enumerate(candidates):
            if name in candidate:
                column[i] = candidate[name]
    return columns | {
        "params": candidates,
        "mean_fit_time": seconds,
        "split0_test_score": scores,
        "mean_test_score": scores,
        "std_test_score": np.zeros(len(scores)),
        "rank_test_score": rankdata(-scores, method="min").astype(np.int32),
    }
