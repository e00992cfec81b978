"""Share work among the cores. Kernels and NumPy release the interpreter's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from numba import config


def each(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """The result for each part, on up to NUMBA_NUM_THREADS threads.

    Callers cut their work by its size alone, so the cores never change a result.
    """
    n_threads = min(config.NUMBA_NUM_THREADS, len(parts))  # type: ignore[attr-defined]
    if n_threads < 2:
        return list(map(function, parts))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, parts))
