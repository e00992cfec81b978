"""Regret curves of several learners, over several seeds."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from skhedge._driver.rounds import as_stream
from skhedge._numerics.arrays import Array, check_count
from skhedge.pipeline import as_online


def is_several(learner: Any) -> bool:
    return isinstance(learner, Mapping | list | tuple)


def compared(
    curve_of: Callable[[Any, Any, Any], pd.DataFrame],
    learners: Any,
    stream: Callable[[Any], tuple[Any, Any]],
    seeds: int | Iterable[int] | None,
    quantiles: Sequence[float],
    n_jobs: int | None,
    verbose: bool,
) -> pd.DataFrame:
    """``curve_of(learner, *stream(seed))`` for each learner and seed, as one table."""
    named = _named(learners if is_several(learners) else [learners])
    each_seed = _read_seeds(seeds)

    def jobs() -> Iterator[Any]:
        for seed in each_seed:
            X, y = stream(seed)  # once, so that all learners meet the same rounds
            for learner in named.values():
                yield delayed(curve_of)(_seeded(learner, seed), X, y)

    running = Parallel(n_jobs, prefer="threads", return_as="generator")(jobs())
    total = len(named) * len(each_seed)
    found = list(tqdm(running, total=total, unit=" runs", disable=not verbose))
    if seeds is not None:
        found = [
            _over_seeds(found[i :: len(named)], quantiles) for i in range(len(named))
        ]
    if not is_several(learners):
        return found[0]
    return pd.concat(found, keys=list(named), names=["learner"])


def stream_of_seed(
    X: Any, y: Any, make_stream: Callable[[int], Any] | None
) -> Callable[[Any], tuple[Any, Any]]:
    """From a seed to an X and a y that can be read more than once."""
    if make_stream is None:
        same = _lasting(X, y)
        return lambda seed: same

    def stream(seed: int) -> tuple[Any, Any]:
        made = make_stream(seed)
        is_pair = isinstance(made, tuple) and len(made) == 2 and not callable(made[0])
        return _lasting(*made) if is_pair else _lasting(made, None)

    return stream


def _lasting(X: Any, y: Any) -> tuple[Any, Any]:
    return (
        as_stream(X) if isinstance(X, Iterator) else X,
        list(y) if isinstance(y, Iterator) else y,
    )


def _named(learners: Any) -> dict[Hashable, Any]:
    """A list's learners go by their class, with a number where that is shared."""
    if not learners:
        raise ValueError("There is no learner to compare.")
    if isinstance(learners, Mapping):  # pandas would read a tuple as several levels
        return {str(k) if isinstance(k, tuple) else k: v for k, v in learners.items()}
    names = [type(learner).__name__ for learner in learners]
    return {
        f"{name}-{names[: i + 1].count(name)}" if names.count(name) > 1 else name: one
        for i, (name, one) in enumerate(zip(names, learners))
    }


def _read_seeds(seeds: int | Iterable[int] | None) -> Sequence[int | None]:
    if seeds is None:
        return [None]
    if not isinstance(seeds, Iterable):
        return range(check_count(seeds, "seeds"))
    listed = [check_count(seed, "Each of the seeds", least=0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must be one or more distinct integers, got {listed}.")
    return listed


def _seeded(learner: Any, seed: int | None) -> Any:
    """A clone in which each ``random_state``, nested or not, is `seed`."""
    learner = as_online(learner)
    if seed is None:
        return learner
    names = [k for k in learner.get_params() if k.split("__")[-1] == "random_state"]
    return learner.set_params(**dict.fromkeys(names, seed))


def _over_seeds(curves: list[pd.DataFrame], quantiles: Sequence[float]) -> pd.DataFrame:
    """The mean of each column, and quantiles of the time-averaged regret."""
    first = curves[0]
    if not all(curve.index.equals(first.index) for curve in curves):
        raise ValueError("The streams of all seeds must have one length and kind.")
    table = pd.DataFrame(np.mean(curves, axis=0), first.index, first.columns)
    regrets = [curve["average_regret"].to_numpy() for curve in curves]
    for q, values in zip(quantiles, summarise(np.array(regrets).T, quantiles)[1:]):
        table[f"seeds_q{q:g}"] = values
    return table


def summarise(rows: Array, quantiles: Sequence[float]) -> list[Array]:
    """The mean and quantiles of each row, which is sorted in place.

    That is faster than numpy.quantile, which also makes NaN of infinite values.
    """
    rows.sort(axis=1)
    last = rows.shape[1] - 1
    summary = [rows.mean(axis=1)]
    for whole, part in (divmod(q * last, 1) for q in quantiles):
        below = rows[:, int(whole)]
        above = rows[:, min(int(whole) + 1, last)]
        summary.append((1 - part) * below + part * above if part else below)
    return summary
