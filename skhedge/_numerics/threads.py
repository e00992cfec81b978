"""Share work among the cores. Kernels and NumPy release the interpreter's lock."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import main_thread
from typing import Any

from numba import config


def _n_threads(parts: Sequence[Any]) -> int:
    if not main_thread().is_alive():  # Python then starts no more of them
        return 1
    return min(config.NUMBA_NUM_THREADS, len(parts))  # type: ignore[attr-defined]


def each(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """The result for each part, on up to NUMBA_NUM_THREADS threads.

    Callers cut their work by its size alone, so the cores never change a result.
    """
    if (n_threads := _n_threads(parts)) < 2:
        return list(map(function, parts))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, parts))


def ahead(function: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
    """The results in turn, each worked out while the one before is in use."""
    if _n_threads(parts) < 2:
        yield from map(function, parts)
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(function, parts[0])
        for part in parts[1:]:
            ready = coming
            coming = pool.submit(function, part)
            yield ready.result()
        yield coming.result()
