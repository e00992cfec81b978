"""Regret, round by round."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from skhedge._driver.access import read_stream, regret_bound, state_for
from skhedge._driver.contextual import ContextualLearner, progress
from skhedge._driver.learner import OnlineLearner
from skhedge._driver.state import Run, State
from skhedge._learners.point_learner import GradientLearner
from skhedge._numerics.arrays import Array, check_action, check_count
from skhedge._numerics.limits import within_limit
from skhedge._regret import (
    check_comparator,
    comparator_losses,
    is_moving,
    running_minima,
)
from skhedge._strategy import Trace, Wanted
from skhedge._summaries.cumulative import padded
from skhedge._tables import by_name, check_aligned
from skhedge.bounds._terms import never_rise
from skhedge.losses import Loss
from skhedge.metrics._certificate import stays_above
from skhedge.metrics._comparison import compared, is_several, stream_of_seed, summarise
from skhedge.pipeline import as_online, learner_and_rows


def regret_curve(
    learner: Any,
    X: Any = None,
    y: Any = None,
    *,
    rounds: int | ArrayLike | None = None,
    against: ArrayLike | None = None,
    n_switches: int | None = None,
    n_runs: int = 0,
    seeds: int | Iterable[int] | None = None,
    make_stream: Callable[[int], Any] | None = None,
    quantiles: Sequence[float] = (0.1, 0.9),
    n_jobs: int | None = None,
    verbose: bool = False,
) -> pd.DataFrame:
    """Run fresh clones of one or more learners over a stream, and follow their regret.

    Parameters
    ----------
    learner : learner or pipeline, or a dict or list of them
        It is left as it is. Those of a list are named after their classes.
    X, y
        The stream, as for the learner's ``fit``.
    rounds : int or array-like of int, optional
        The rounds to report, counted from 1, or about how many to spread evenly.
        By default every round if the losses sum in closed form. Otherwise 100,
        since each costs a global minimisation.
    against : array-like of shape (n_dims,) or (n_rounds, n_dims), optional
        A fixed action to compare with, in place of the best one in hindsight, or a
        path with an action for each round. Every round is then reported by default.
    n_switches : int, optional
        Or compare with the best path that changes its action at most so many times.
        This shows a drift that the best fixed action hides. See :doc:`/tuning`.
    n_runs : int, default=0
        Also simulate this many runs that each draw their own actions. Memory
        grows with `n_runs` plus the number of rounds, not with their product.
    seeds : int or sequence of int, optional
        Or run each learner anew with each of these seeds, or with 0 to ``seeds - 1``,
        as its every ``random_state``. Unlike `n_runs`, this suits any learner. On one
        stream, only the regret of a bandit varies much: the others' is an expectation.
    make_stream : callable, optional
        In place of `X` and `y`: from each of `seeds` to its own X, or its ``(X, y)``.
    quantiles : sequence of float, default=(0.1, 0.9)
        The quantiles to report of those runs or seeds.
    n_jobs : int, optional
        Runs, seeds and learners go through joblib, on threads unless another of its
        backends is chosen. The result does not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        Indexed by round, with the columns ``loss`` (expected, in that round),
        ``learning_rate``, ``cumulative_loss``, ``regret``, ``average_regret`` and
        ``bound``. The last is the most regret that theory allows this learner on
        such losses, and NaN where the hypotheses fail or a constant is unknown.
        Where integrals or gradients are numerical, it is also NaN unless it is
        proven for this very run.
        With `n_runs`, also the mean and quantiles over the runs of the realised
        time-averaged regret: ``runs_mean``, ``runs_q0.1`` and so on.
        With `seeds`, each column is the mean over them, and ``seeds_q0.1`` and so on
        are quantiles of ``average_regret``. For several learners the index is
        (learner, round), so ``.loc[name]`` is the curve of one.

    Examples
    --------
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.datasets import make_quadratic_losses, make_s_shape
    >>> from skhedge.metrics import regret_curve
    >>> space = make_s_shape()
    >>> losses = make_quadratic_losses(space, 1000, random_state=0)
    >>> curve = regret_curve(ContinuumHedge(space), losses, n_runs=100)
    >>> curve.shape
    (1000, 9)
    >>> bool(curve.loc[1000, "average_regret"] < 0.03)
    True
    >>> from skhedge import BanditHedge
    >>> both = [ContinuumHedge(space), BanditHedge(space)]
    >>> regret_curve(both, losses, seeds=3, rounds=10).loc["BanditHedge"].shape
    (10, 8)
    """
    n_runs = within_limit(check_count(n_runs, "n_runs", least=0), "runs")
    check_comparator(against, n_switches)
    if not all(0 <= q <= 1 for q in quantiles):
        raise ValueError(f"quantiles must lie between 0 and 1, got {quantiles}.")
    if make_stream is None and X is None:
        raise ValueError("There is no stream: give X, or make_stream and seeds.")
    if make_stream is not None and (seeds is None or X is not None or y is not None):
        raise ValueError("make_stream needs seeds, and takes the place of X and y.")
    if n_runs and seeds is not None:
        raise ValueError("Give n_runs or seeds, not both: each makes its own band.")
    curve_of = partial(
        _curve,
        rounds=rounds,
        against=against,
        n_switches=n_switches,
        n_runs=n_runs,
        quantiles=quantiles,
    )
    if seeds is None and not is_several(learner):
        return curve_of(learner, X, y, n_jobs=n_jobs, verbose=verbose)
    stream = stream_of_seed(X, y, make_stream)
    return compared(curve_of, learner, stream, seeds, quantiles, n_jobs, verbose)


def _curve(
    learner: Any,
    X: Any,
    y: Any,
    *,
    rounds: int | ArrayLike | None,
    against: ArrayLike | None,
    n_switches: int | None,
    n_runs: int,
    quantiles: Sequence[float],
    n_jobs: int | None = None,
    verbose: bool = False,
) -> pd.DataFrame:
    """The curve of one learner, with the seed that it has."""
    learner, X, y = learner_and_rows(as_online(learner), X, y)
    learner.track_regret = True  # of this clone
    if isinstance(learner, ContextualLearner):
        if n_runs or against is not None or n_switches is not None:
            raise ValueError(
                "A learner with features takes none of n_runs, against and n_switches."
            )
        curve = progress(learner, X, y)
        return curve.loc[_choose(rounds, len(curve), True)]
    stream = read_stream(learner, X, y)
    before = state_for(learner, stream)
    if isinstance(against, pd.DataFrame):
        check_aligned(stream, against, "against")
    against = by_name(against, before.labels)
    moving = None
    action = None
    if is_moving(against, n_switches, before.space.n_dims):
        moving = comparator_losses(before.space, stream.losses, against, n_switches)
    elif against is not None:
        action = check_action(against, before.space.n_dims)
    is_given = action is not None or moving is not None
    sums = is_given or (
        all(loss.is_quadratic for loss in stream.losses)
        and before.space.parameter_space is before.space
    )
    reported = _choose(rounds, sum(loss.n_rounds for loss in stream.losses), sums)
    whole = _cut(stream.losses, reported[-1:])
    # Where losses do not sum, stop at each reported round to minimise there.
    steps = _steps(before, whole if sums else _cut(whole, reported), n_runs, n_jobs)
    bar = tqdm(total=reported[-1], unit=" rounds", disable=not verbose)

    luck = np.zeros(n_runs)
    blocks = []
    rates = []
    norms = []
    lead = np.zeros(1)
    played, gaps = [], []
    for state, loss, trace in steps:
        start, stop = before.strategy.n_rounds, state.strategy.n_rounds
        t = reported[slice(*np.searchsorted(reported, [start, stop], "right"))]
        at, losses = t - start - 1, trace.losses + loss.offsets
        if is_given:
            rival = (
                loss.values_at(np.array([action]))[:, 0]
                if moving is None
                else moving[start:stop]
            )
            lead = lead[-1] + np.cumsum(trace.losses - rival)
            regret = lead[at]
            gap = np.full(len(t), np.inf)
        elif sums:
            regret, gap = _running_regret(before, loss, trace, at)
        else:
            regret = np.array([state.regret() for _ in t])
            gap = np.array([state.best().gap for _ in t])
        cumulative = before.sums.loss + before.sums.offsets + np.cumsum(losses)[at]
        columns = [losses[at], trace.rates[at], cumulative, regret, regret / t]
        if n_runs:  # a run's regret is the expected regret plus its luck
            lucks = trace.runs - trace.losses[:, None]
            for row in lucks:
                luck = np.add(row, luck, out=row)
            columns += [(regret + x) / t for x in summarise(lucks[at], quantiles)]
        blocks.append(np.transpose(columns))
        rates.append(trace.rates)
        norms.append(trace.norms)
        played.append(trace.losses)
        gaps.append(gap)
        before = state
        bar.update(stop - start)
    bar.close()
    names = ["loss", "learning_rate", "cumulative_loss", "regret", "average_regret"]
    if n_runs:
        names += ["runs_mean", *(f"runs_q{q:g}" for q in quantiles)]
    curve = pd.DataFrame(
        np.concatenate(blocks), pd.Index(reported, name="round"), names
    )
    if moving is not None:  # the bounds are against fixed actions
        curve.insert(5, "bound", np.nan)
        return curve
    run = Run(
        before.strategy,
        whole,
        np.concatenate(rates),
        np.concatenate(norms),
        action,
        before.decision,
    )
    bound = _bound(learner, run)[reported - 1]
    if run.is_numerical and not np.isnan(bound).all():
        record = curve["regret"].to_numpy(), np.concatenate(gaps)
        bound[~_is_proven(run, reported, bound, *record, np.concatenate(played))] = (
            np.nan
        )
    curve.insert(5, "bound", bound)
    return curve


def _steps(
    state: State,
    losses: list[Loss],
    n_runs: int,
    n_jobs: int | None,
) -> Iterator[tuple[State, Loss, Trace]]:
    """As `State.run`. Runs share the density, so workers take blocks of rounds."""
    wanted = Wanted(n_runs=n_runs)
    n_workers = effective_n_jobs(n_jobs)
    if not n_runs or n_workers == 1:
        yield from state.run(losses, wanted)
        return
    n_rounds = sum(loss.n_rounds for loss in losses)
    size = 1 + 2**20 // n_runs
    losses = _cut(losses, np.append(np.arange(size, n_rounds, size), n_rounds))
    steps = state.run(losses, Wanted())
    with Parallel(n_jobs, prefer="threads") as parallel:
        while batch := list(islice(steps, 4 * n_workers)):
            starts = [state, *(step[0] for step in batch)]
            state = batch[-1][0]
            replays = parallel(
                delayed(_runs)(start, step[1], wanted)
                for start, step in zip(starts, batch)
            )
            for (after, loss, trace), runs in zip(batch, replays):
                yield after, loss, trace._replace(runs=runs)


def _runs(state: State, loss: Loss, wanted: Wanted) -> Array:
    return state.played([loss], wanted)[1].runs


def _bound(learner: OnlineLearner, run: Run) -> Array:
    """The learner's bound, if the hypotheses that all of them share hold."""
    holds = (
        learner.discount == 1
        and (isinstance(learner, GradientLearner) or never_rise(run.rates))
        and (run.decision != "mean" or run.is_convex)
        and (run.against is None or run.space.contains(run.against[None])[0])
    )
    if not holds or (bound := regret_bound(learner, run)) is None:
        return np.full(len(run.rates), np.nan)
    return np.where(bound < np.inf, bound, np.nan)


def _is_proven(
    run: Run, rounds: Array, bound: Array, regret: Array, gaps: Array, played: Array
) -> Array:
    """In which of `rounds` the run kept to its bound; `played` is each round's loss."""
    proven = regret + gaps <= bound
    undecided = ~proven & (regret <= bound)
    if not undecided.any():
        return proven
    if not run.space.sparse_supports and all(loss.all_convex for loss in run.losses):
        return proven | undecided  # no convex piece has a second minimum to miss
    levels = np.full(len(played), -np.inf)
    levels[rounds[undecided] - 1] = (np.cumsum(played)[rounds - 1] - bound)[undecided]
    above = stays_above(run.space, run.losses, run.constants()[1], levels)
    return proven | (undecided & above[rounds - 1])


def _choose(rounds: int | ArrayLike | None, n_rounds: int, every: bool) -> Array:
    """The rounds to report, in order."""
    if rounds is None:
        rounds = max(n_rounds, 1) if every else 100
    if np.ndim(rounds) == 0:
        count = min(check_count(rounds, "rounds"), n_rounds)
        rounds = np.arange(1, count + 1) * n_rounds // max(count, 1)
    chosen = np.asarray(rounds)
    if (
        chosen.dtype.kind not in "iu"
        or not chosen.size
        or chosen.min() < 1
        or chosen.max() > n_rounds
    ):
        raise ValueError(
            f"rounds must be integers from 1 to {n_rounds}, the length of the stream."
        )
    chosen = np.sort(chosen.astype(int), axis=None)
    return chosen[np.diff(chosen, prepend=0) > 0]


def _cut(losses: list[Loss], ends: Array) -> list[Loss]:
    """The same stream, up to the last of `ends`, in runs that also end at each."""
    runs = []
    for loss in losses:
        last = np.clip(ends[-1], 0, loss.n_rounds)
        edges = np.unique([0, *ends[(ends > 0) & (ends < last)], last])
        runs += [loss.take(slice(a, b)) for a, b in pairwise(edges)]
        ends = ends - loss.n_rounds
    return runs


def _running_regret(
    before: State, loss: Loss, trace: Trace, at: Array
) -> tuple[Array, Array]:
    """The regret and its gap after the rounds `at` of a block that sums."""
    total = before.plain_sum()
    rows = padded(loss.taylor_rows(total.origin), len(total.row))
    rows[:, 0] -= trace.losses
    rows = padded(total.row, rows.shape[1]) + np.cumsum(rows, axis=0)[at]
    minima, gaps = running_minima(before.space, total, rows)
    return -minima - before.sums.gain, gaps
