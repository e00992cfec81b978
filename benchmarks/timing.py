from time import perf_counter


def timed(function, *arguments, repeats=3):
    """The least time of some calls, which leaves out compilation, and the result."""
    times = []
    for _ in range(repeats):
        start = perf_counter()
        result = function(*arguments)
        times.append(perf_counter() - start)
    return min(times), result
