"""Integrate and sample exp(-q) on a union of rectangles, for any quadratic q.

The part of the set within `_DEPTH` nats of the minimum is covered by quadrature
panels: parallelograms on which q varies by a bounded amount. A Gauss-Legendre rule
of known order is then exact to about 1e-10, and rejection sampling is efficient,
wherever the centre of q lies and whatever the signs of its curvatures.
"""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, inline, kernel, uniform, vector_kernel
from skhedge._numerics.plane import (
    Quadratic,
    Rectangle,
    lowest,
    lowest_of_all,
    rectangle,
    scaled,
    shifted,
    value,
    x_extent,
    y_extent,
)

_DEPTH = 28.0  # nats: exp(-28) is 7e-13, so the rest is under the rule's error
_MAX_ORDER = 64  # of a rule; a panel that needs more is halved
_MAX_EXPONENT = 1e60  # of rate times q, whose products of four must stay finite
_MAX_OFFSET = 500  # nats; a panel's minimum is off by more only through rounding
_WIDENING, _MAX_WIDENINGS = 16, 400  # the rate's divisor then; 16^400 spans all floats
_MAX_STRIPS = 400  # per rectangle; bisection to the last bit at both ends needs fewer

# A panel maps (u, v) in [-1, 1]² to (X + W u, Y + SHEAR W u + H v). There the
# exponent is the quadratic in its first five columns, plus BASE.
BASE, X, Y, W, H, SHEAR, AREA, X_ORDER, Y_ORDER = range(5, 14)

_SQUARE = (-1.0, 1.0, -1.0, 1.0)
_NODES, _WEIGHTS = np.zeros((2, _MAX_ORDER + 1, _MAX_ORDER))
for _n in (1, *range(4, _MAX_ORDER + 1, 4)):
    _NODES[_n, :_n], _WEIGHTS[_n, :_n] = np.polynomial.legendre.leggauss(_n)


@kernel
def workspace(rectangles: Array) -> Array:
    """Room for the panels of `rectangles`."""
    return np.empty((_MAX_STRIPS * len(rectangles), Y_ORDER + 1))


@inline
def _area(width: float, height: float) -> float:
    """The measure of a rectangle in its own dimension."""
    return (width if width > 0 else 1.0) * (height if height > 0 else 1.0)


@inline
def _exponent(panels: Array, i: int) -> Quadratic:
    return panels[i, 0], panels[i, 1], panels[i, 2], panels[i, 3], panels[i, 4]


@inline
def _order(curvature: float, slope: float, nats: float) -> float:
    """Nodes that integrate exp(curvature u²/2 + slope u) to within exp(-nats)."""
    needed = np.sqrt(nats * 0.5 * (abs(curvature) + slope)) + nats / 6 + 1
    return 4 * np.ceil(needed / 4)


@kernel
def _fit_panel(
    q: Quadratic, r: Rectangle, level: float, nats: float, panels: Array, i: int
) -> bool:
    """Cover {q <= level} in the strip r by panel i; say whether one panel is enough."""
    a, b, c, d, e = q
    x, w = 0.5 * (r[0] + r[1]), 0.5 * (r[1] - r[0])
    y = h = shear = 0.0
    if c > 0 and b != 0:  # follow the valley, if it stays clear of the edges
        bottom = lowest((a - b * b / c, 0.0, 0.0, d - b * e / c, 0.0), r)[0]
        h = np.sqrt(2 * (level - bottom + 0.5 * e * e / c) / c)
        y, shear = -(e + b * x) / c, -b / c
    reach = h + abs(shear) * w
    if not (h > 0 and r[2] <= y - reach and y + reach <= r[3]):
        low, high = y_extent(q, r, level)
        y, h, shear = 0.5 * (low + high), 0.5 * (high - low), 0.0
    d, e = shifted(q, x, y)[3:]
    uu = (a + shear * (2 * b + c * shear)) * w * w
    uv = (b + c * shear) * w * h
    vv = c * h * h
    u = (d + e * shear) * w
    v = e * h
    x_order = _order(uu, abs(u) + abs(uv), nats)
    y_order = _order(vv, abs(v) + abs(uv), nats) if h > 0 else 1.0
    row = (uu, uv, vv, u, v, value(q, x, y), x, y, w, h, shear, _area(2 * w, 2 * h))
    for k in range(X_ORDER):
        panels[i, k] = row[k]
    panels[i, X_ORDER], panels[i, Y_ORDER] = x_order, y_order
    return x_order <= _MAX_ORDER and y_order <= _MAX_ORDER


@kernel
def _cover_rectangle(
    q: Quadratic, r: Rectangle, level: float, nats: float, panels: Array, count: int
) -> int:
    """Add panels for r, halving strips from left to right; -1 if that does not end."""
    start, stop = r[0], r[1]
    for _ in range(_MAX_STRIPS // 2):
        low, high = x_extent(q, (start, stop, r[2], r[3]), level)
        if low < high or low == high == r[0] == r[1]:
            if not _fit_panel(q, (low, high, r[2], r[3]), level, nats, panels, count):
                start, stop = low, 0.5 * (low + high)
                continue
            count += 1
        if stop >= r[1]:
            return count
        start, stop = stop, min(r[1], stop + 2 * (stop - start))
    return -1


@kernel
def cover(
    q: Quadratic, rate: float, rectangles: Array, panels: Array
) -> tuple[int, float, float]:
    """Fill `panels` for exp(-rate q); give their number and the minimiser of q.

    Tiles are placed, and the exponent is measured, from that minimiser.
    """
    _, x, y = lowest_of_all(q, rectangles)
    q = shifted(q, x, y)
    size = abs(q[0]) + abs(q[1]) + abs(q[2]) + abs(q[3]) + abs(q[4])
    rate = min(rate, _MAX_EXPONENT / size) if rate < np.inf else 0.0
    whole = 0.0
    for i in range(len(rectangles)):
        r = rectangle(rectangles, i, x, y)
        whole += _area(r[1] - r[0], r[3] - r[2])
    minima = np.empty(len(rectangles))
    for _ in range(_MAX_WIDENINGS):
        f = scaled(q, rate)
        level = np.inf
        least = np.inf
        for i in range(len(rectangles)):
            r = rectangle(rectangles, i, x, y)
            minima[i] = lowest(f, r)[0]
            least = min(least, minima[i])
            if minima[i] + _DEPTH < level:  # a sliver holds little mass, however low
                share = _area(r[1] - r[0], r[3] - r[2]) / whole
                level = min(level, minima[i] + _DEPTH - np.log(share))
        # A literal 0 would compile the callees twice.
        count: int = np.int64(0)  # type: ignore[assignment]
        for i in range(len(rectangles)):
            if minima[i] < level:
                x0, x1, y0, y1 = rectangle(rectangles, i, x, y)
                nats = min(max(level - minima[i] - 5, 2.0), _DEPTH)
                # Concave in y, the mass can sit at both edges: take them apart.
                middle = 0.5 * (y0 + y1) if f[2] * (y1 - y0) ** 2 < -_DEPTH else y1
                for r in ((x0, x1, y0, middle), (x0, x1, middle, y1)):
                    if count >= 0:
                        count = _cover_rectangle(f, r, level, nats, panels, count)
                    if middle == y1:
                        break
        is_resolved = count > 0
        for i in range(count):
            panels[i, BASE] -= least
            is_resolved &= (
                abs(lowest(_exponent(panels, i), _SQUARE)[0] + panels[i, BASE])
                < _MAX_OFFSET
            )
        if is_resolved:
            return count, x, y
        rate /= _WIDENING  # the density is thinner than rounding error: widen it
    raise FloatingPointError("The cumulative loss is too large for floating point.")


@vector_kernel
def integrate(
    panels: Array, count: int
) -> tuple[float, float, float, float, float, float]:
    """The log of the mass, the mean (x, y) and the covariance (xx, xy, yy)."""
    m = mx = my = mxx = mxy = myy = 0.0
    f = np.empty(_MAX_ORDER * _MAX_ORDER)
    for t in range(count):
        n_u, n_v = int(panels[t, X_ORDER]), int(panels[t, Y_ORDER])
        uu, uv, vv, du, dv = _exponent(panels, t)
        base = panels[t, BASE]
        for i in range(n_u):
            u = _NODES[n_u, i]
            start, slope = base + u * (du + 0.5 * uu * u), dv + uv * u
            for j in range(n_v):
                v = _NODES[n_v, j]
                f[np.uint64(i * n_v + j)] = -start - v * (slope + 0.5 * vv * v)
        for k in range(n_u * n_v):
            f[k] = exp(f[k])
        for i in range(n_u):
            s0 = s1 = s2 = 0.0
            for j in range(n_v):
                v = _NODES[n_v, j]
                mass = f[np.uint64(i * n_v + j)] * _WEIGHTS[n_v, j]
                s0 += mass
                s1 += mass * v
                s2 += mass * v * v
            weight = 0.25 * panels[t, AREA] * _WEIGHTS[n_u, i]
            h = panels[t, H]
            s0, s1, s2 = s0 * weight, s1 * weight * h, s2 * weight * h * h
            step = panels[t, W] * _NODES[n_u, i]
            x = panels[t, X] + step
            y = panels[t, Y] + panels[t, SHEAR] * step
            m += s0
            mx += s0 * x
            my += s0 * y + s1
            mxx += s0 * x * x
            mxy += x * (s0 * y + s1)
            myy += y * (s0 * y + 2 * s1) + s2
    x, y = mx / m, my / m
    return np.log(m), x, y, mxx / m - x * x, mxy / m - x * y, myy / m - y * y


@kernel
def draw(
    panels: Array, count: int, x: float, y: float, state: np.uint64, out: Array
) -> None:
    """Fill `out` with exact draws, by rejection under a piecewise constant envelope."""
    n = 32 if len(out) > 256 else 12  # more draws repay a closer envelope
    step = 2.0 / n
    lower_bounds, heights = np.empty((2, count * n * n))
    for t in range(count):
        q = _exponent(panels, t)
        slack = 0.125 * step * step * (abs(q[0]) + 2 * abs(q[1]) + abs(q[2]))
        base, area = panels[t, BASE] - slack, panels[t, AREA]
        low, high = lower_bounds[t * n * n :], heights[t * n * n :]
        for i in range(n):
            for j in range(n):
                u, v = (i + 0.5) * step - 1, (j + 0.5) * step - 1
                du, dv = shifted(q, u, v)[3:]
                fall = 0.5 * step * (abs(du) + abs(dv))
                low[np.uint64(i * n + j)] = base + value(q, u, v) - fall
        for k in range(n * n):
            high[k] = area * exp(-low[k])
    for k in range(1, len(heights)):
        heights[k] += heights[k - 1]
    guide = np.zeros(len(out), np.int64)  # where the search for a step starts
    for i in range(1, len(guide)):
        k = guide[i - 1]
        while heights[k] < heights[-1] * i / len(guide):
            k += 1
        guide[i] = k
    done = 0
    while done < len(out):
        pick, state = uniform(state)
        k = guide[int(pick * len(guide))]
        while heights[k] < pick * heights[-1]:
            k += 1
        panel, cell = divmod(np.uint32(k), np.uint32(n * n))
        t = int(panel)
        row, column = divmod(np.uint32(cell), np.uint32(n))
        u, state = uniform(state)
        v, state = uniform(state)
        u, v = (row + u) * step - 1, (column + v) * step - 1
        across = panels[t, W] * u
        out[done, 0] = x + (panels[t, X] + across)
        out[done, 1] = y + (panels[t, Y] + panels[t, SHEAR] * across + panels[t, H] * v)
        height, state = uniform(state)
        excess = panels[t, BASE] + value(_exponent(panels, t), u, v) - lower_bounds[k]
        done += height < exp(-excess)  # no branch, which would be mispredicted
