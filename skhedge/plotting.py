"""Plots, in the manner of scikit-learn's displays. They need matplotlib.

``from_estimator`` computes and draws. A display keeps its data, so ``plot`` can draw
it again, and it keeps what it drew as ``ax_`` and ``figure_``.
"""

from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib import pyplot as plt
lazy from matplotlib.axes import Axes

from skhedge._driver.access import current_state
from skhedge._numerics.arrays import Array, check_count
from skhedge._tables import indexed_by_dates
from skhedge.metrics import regret_curve
from skhedge.pipeline import as_online

__all__ = [
    "DensityDisplay",
    "FanDisplay",
    "RegretDisplay",
    "SearchDisplay",
    "WeightsDisplay",
]

_DOTS_A_STEP = 20  # of the resolution, so that the dots on so many rungs make lines
_TRIANGLE = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])


class _Display:
    def _axes(self, ax: Axes | None) -> Axes:
        self.ax_ = ax or plt.subplots(layout="constrained")[1]
        self.figure_ = self.ax_.figure
        return self.ax_


class RegretDisplay(_Display):
    """Time-averaged regret, with the band of the runs or seeds, and the bound.

    Parameters
    ----------
    curve : DataFrame
        From `skhedge.metrics.regret_curve`, of one learner or several.
    name : str, optional
        For the legend; with several learners, its title.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The regret of the last learner.
    lines_ : dict
        That of each learner, by name.

    Examples
    --------
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.plotting import RegretDisplay
    >>> losses = [[0, 1], [1, 0.5]] * 50
    >>> display = RegretDisplay.from_estimator(ContinuumHedge(), losses, n_runs=20)
    >>> display.curve.shape
    (100, 9)
    """

    def __init__(self, curve: pd.DataFrame, *, name: str | None = None) -> None:
        self.curve, self.name = curve, name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        name: str | None = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Run a learner, or a dict or list of them, by ``regret_curve(**options)``."""
        curve = regret_curve(estimator, X, y, **options)
        if curve.index.nlevels == 1:
            name = name or type(estimator).__name__
        return cls(curve, name=name).plot(ax)

    def plot(self, ax: Axes | None = None, *, bound: bool = True, **style: Any) -> Self:
        """Draw each regret in this `style`, and its `bound`, if it has one, dashed."""
        ax = self._axes(ax)
        curve = self.curve
        several = curve.index.nlevels > 1
        self.lines_ = {}
        for name in curve.index.unique(0) if several else [self.name]:
            own = curve.loc[name] if several else curve
            labelled: dict[str, Any] = {"label": name} | style
            [self.line_] = ax.plot(own["average_regret"], **labelled)
            self.lines_[name], color = self.line_, self.line_.get_color()
            band = own.filter(regex="runs_q|seeds_q")
            if band.shape[1] > 1:
                ends = band.min(axis=1), band.max(axis=1)
                ax.fill_between(own.index, *ends, color=color, alpha=0.2, linewidth=0)
            if bound and own["bound"].notna().any():
                ax.plot(own["bound"] / own.index, "--", color=color, linewidth=1)
        ax.set(xscale="log", xlabel="round $t$", ylabel="regret per round")
        # A logarithmic axis would hide a learner that is ahead of every fixed action.
        ahead = any(np.asarray(line.get_ydata()).min() < 0 for line in ax.lines)
        if ahead or not curve["average_regret"].any():
            ax.set_yscale("symlog", linthresh=curve["loss"].std() / 100 or 1)
        else:
            ax.set_yscale("log")
        if several or self.name:
            ax.legend(title=self.name if several else None)
        return self


def _names(learner: Any, n_dims: int, are_weights: bool) -> list[str]:
    """What to call the coordinates of an action."""
    names = list(getattr(learner, "feature_names_in_", []))
    if len(names) != n_dims or not (are_weights or isinstance(learner.loss, str)):
        return [f"$s_{i}$" for i in range(n_dims)]
    return names


class DensityDisplay(_Display):
    """A learner's density on a set in 1 or 2 coordinates, or on 2 or 3 weights.

    Parameters
    ----------
    grid : ndarray of shape (n, 1) or (n, n, 2)
        Where in the picture the density was taken.
    density : ndarray of shape (n,) or (n, n)
        NaN outside the set.
    names : list of str
        Of the coordinates of an action.
    best : ndarray of shape (1,) or (2,), optional
        Where in the picture to mark the best action.
    dots : bool, default=False
        Whether `grid` is a list of separate points, of shape (n, 1) or (n, 2), as on
        a finite set or a product with one.

    Examples
    --------
    >>> from skhedge import ContinuumHedge
    >>> from skhedge.plotting import DensityDisplay
    >>> learner = ContinuumHedge(theta=2).fit([[0, 1, 2]] * 4)
    >>> DensityDisplay.from_estimator(learner, resolution=50).density.shape
    (50, 50)
    """

    def __init__(
        self,
        grid: Array,
        density: Array,
        names: list[str],
        best: Array | None = None,
        *,
        dots: bool = False,
    ) -> None:
        self.grid, self.density, self.names, self.best = grid, density, names, best
        self.dots = dots

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        resolution: int = 300,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw the coming round's density, at `resolution` points along each side."""
        learner = getattr(estimator, "best_estimator_", estimator)
        learner = getattr(learner, "learner_", learner)
        if not hasattr(learner, "log_density"):
            raise TypeError(f"{type(learner).__name__} has no continuous density.")
        space = current_state(learner).space
        n = check_count(resolution, "resolution", 2)
        dims = space.intrinsic_dims
        corners = np.eye(space.n_dims)
        weights = dims == space.n_dims - 1 and np.allclose(
            space.probe_points.sum(axis=1), 1
        )
        if dims < space.n_dims <= 2 and not (dims and weights):
            points = space.finite_points
            points = space.cover(_DOTS_A_STEP * n) if points is None else points
            best = learner.best_action_ if learner.n_rounds_ else None
            density = np.exp(learner.log_density(points))
            names = _names(learner, space.n_dims, False)
            return cls(points.copy(), density, names, best, dots=True).plot(ax, **style)
        if dims not in (1, 2) or not (weights or dims == space.n_dims):
            raise ValueError(
                "A density can be drawn on a set in 1 or 2 coordinates, or on weights "
                f"of 2 or 3 assets, but not on {space!r}."
            )
        view = corners if not weights else _TRIANGLE if dims == 2 else corners[:, :1]
        ends = np.sort(space.linear_extent(view.T), axis=0) if weights else space.bounds
        steps = (np.arange(n)[:, None] + 0.5) / n * (ends[1] - ends[0]) + ends[0]
        grid = np.stack(np.meshgrid(*steps.T), axis=-1)
        points = grid.reshape(-1, dims)
        if weights:
            points = np.c_[points, np.ones(len(points))]
            points = points @ np.linalg.inv(np.c_[view, np.ones(len(view))])
        density = np.exp(learner.log_density(points))
        density *= (2 if dims == 2 else 2**0.5) if weights else 1  # per area as drawn
        density[~space.contains(points)] = np.nan
        names = _names(learner, space.n_dims, weights)
        best = learner.best_action_ @ view if learner.n_rounds_ else None
        return cls(grid, density.reshape(grid.shape[:-1]), names, best).plot(
            ax, **style
        )

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw a line or an image in this `style`, and mark the best action in red."""
        ax = self._axes(ax)
        mark = {"color": "red", "label": "best action"}
        if self.grid.shape[-1] == 1:
            style = ({"marker": "o", "linestyle": ""} if self.dots else {}) | style
            [self.line_] = ax.plot(self.grid[:, 0], self.density, **style)
            label = "chance" if self.dots else "density"
            ax.set(xlabel=self.names[0], ylabel=label, ylim=(0, None))
            if self.best is not None:
                ax.axvline(self.best[0], linewidth=1, linestyle=":", **mark)  # type: ignore[arg-type]
            return self
        style = {"vmin": None if "norm" in style else 0, "rasterized": True} | style
        self.image_: Any
        if self.dots:
            x, y = self.grid.T
            self.image_ = ax.scatter(x, y, c=self.density, **style)
        else:
            x, y = self.grid[0, :, 0], self.grid[:, 0, 1]
            self.image_ = ax.pcolormesh(x, y, self.density, **style)
        if self.best is not None:
            ax.plot(*self.best, "+", markersize=10, clip_on=False, **mark)  # type: ignore[arg-type]
        if len(self.names) == 2:
            ax.set(xlabel=self.names[0], ylabel=self.names[1])
            ax.set_aspect(
                "equal" if np.ptp(y) / 4 < np.ptp(x) < 4 * np.ptp(y) else "auto"
            )
            return self
        ax.plot(*_TRIANGLE[[0, 1, 2, 0]].T, color="gray", linewidth=0.5)
        for name, (x, y) in zip(self.names, _TRIANGLE):
            ax.text(x, y + (0.04 if y else -0.05), name, ha="center", va="center")
        ax.set(aspect="equal", ylim=(-0.1, 0.95))
        ax.set_axis_off()
        return self


class WeightsDisplay(_Display):
    """Actions over time: stacked if they are shares of a whole, and else as lines.

    Parameters
    ----------
    weights : DataFrame or array-like of shape (n_rounds, n_dims)
        Such as the result of ``play``, a backtest's ``weights``, or an aggregator's
        ``weights_history_``.

    Examples
    --------
    >>> from skhedge import OnlineGradientDescent
    >>> from skhedge.plotting import WeightsDisplay
    >>> display = WeightsDisplay.from_estimator(OnlineGradientDescent(), [[0, 1]] * 9)
    >>> display.weights.shape
    (9, 2)
    """

    def __init__(self, weights: Any) -> None:
        self.weights = pd.DataFrame(indexed_by_dates(weights))

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Axes | None = None
    ) -> Self:
        """Let a clone of a learner or an aggregator play a stream."""
        played = (model := as_online(estimator)).play(X, y)
        return cls(getattr(model, "weights_history_", played)).plot(ax)

    def plot(self, ax: Axes | None = None, *, most: int = 9) -> Self:
        """Draw the `most` largest columns. In a stack, the others make one band."""
        ax = self._axes(ax)
        table = self.weights
        largest = np.sort(np.argsort(-table.abs().mean().to_numpy())[:most])
        shown = table.iloc[:, largest]
        values = table.to_numpy()
        rounds = _rounds_of(table)
        labels = list(map(str, shown.columns))
        if values.min() >= 0 and np.allclose(values.sum(axis=1), 1):
            ax.stackplot(rounds, shown.T, labels=labels, step="post", linewidth=0)
            if len(largest) < table.shape[1]:
                rest = {"color": "lightgray", "label": "others", "linewidth": 0}
                ax.fill_between(rounds, shown.sum(axis=1), 1, step="post", **rest)  # type: ignore[arg-type]
            ax.set(ylim=(0, 1), ylabel="weight")
        else:
            for label, column in zip(labels, shown.to_numpy().T):
                ax.plot(rounds, column, label=label, drawstyle="steps-post")
            ax.set_ylabel("action")
        ax.margins(x=0)
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return self


class SearchDisplay(_Display):
    """A heat map of the regret per round that a search found for two parameters.

    Parameters
    ----------
    table : DataFrame
        The regret, with one parameter as the index and the other as the columns.

    Examples
    --------
    >>> from skhedge import OnlineGradientDescent
    >>> from skhedge.model_selection import RegretSearchCV
    >>> from skhedge.plotting import SearchDisplay
    >>> grid = {"theta": [0.1, 1, 10], "alpha": [0, 0.5]}
    >>> search = RegretSearchCV(OnlineGradientDescent(), grid).fit([[0, 1]] * 9)
    >>> SearchDisplay.from_estimator(search).table.shape
    (2, 3)
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def from_estimator(
        cls, search: Any, *, x: str = "theta", y: str = "alpha", ax: Axes | None = None
    ) -> Self:
        """Draw a fitted search, scikit-learn's too, at the best of other parameters."""
        check_is_fitted(search)
        results = pd.DataFrame(
            {k: v if isinstance(v, Real) else str(v) for k, v in candidate.items()}
            for candidate in search.cv_results_["params"]
        )
        results.columns = [name.rpartition("__")[2] for name in results.columns]
        x = x.rpartition("__")[2]
        y = y.rpartition("__")[2]
        if not {x, y} <= set(results):
            raise ValueError(f"x and y must be among {list(results)}, got {x}, {y}.")
        regret = pd.Series(-search.cv_results_["mean_test_score"])
        return cls(regret.groupby([results[y], results[x]]).min().unstack()).plot(ax)

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw the map in this `style`. The least regret is in bold."""
        ax = self._axes(ax)
        values = np.ma.masked_invalid(self.table.to_numpy(float))
        own = {"cmap": "Blues", "norm": "log" if values.min() > 0 else None}
        self.image_ = ax.imshow(values, aspect="auto", origin="lower", **own | style)  # type: ignore[arg-type]
        for (i, j), value in np.ma.ndenumerate(values):
            color = "white" if np.greater(self.image_.norm(value), 0.6) else "black"
            weight = "bold" if value == values.min() else "normal"
            ax.text(
                j, i, f"{value:.2g}", ha="center", va="center", c=color, weight=weight
            )
        for axis, ticks in zip((ax.yaxis, ax.xaxis), self.table.axes):
            labels = [f"{v:.3g}" if isinstance(v, float) else str(v) for v in ticks]
            axis.set_ticks(range(len(ticks)), labels)
            axis.set_label_text(ticks.name)
        ax.set_title("regret per round")
        return self


class FanDisplay(_Display):
    """Forecasts of many quantiles over time, as nested bands.

    Parameters
    ----------
    forecasts : DataFrame of shape (n_rounds, n_quantiles)
        With the levels as its columns, as ``ExpertAggregator.play`` gives it.
    y : array-like of shape (n_rounds,), optional
        The targets.

    Examples
    --------
    >>> from skhedge.forecasting import ExpertAggregator
    >>> from skhedge.plotting import FanDisplay
    >>> aggregator = ExpertAggregator("pinball", quantile=[0.1, 0.5, 0.9])
    >>> display = FanDisplay.from_estimator(aggregator, [[0, 2]] * 9, [1, 2, 0] * 3)
    >>> display.forecasts.shape
    (9, 3)
    """

    def __init__(self, forecasts: pd.DataFrame, y: Any = None) -> None:
        self.forecasts = forecasts.sort_index(axis=1)
        self.y = y

    @classmethod
    def from_estimator(
        cls, aggregator: Any, X: Any, y: Any, *, ax: Axes | None = None
    ) -> Self:
        """Let a clone of an aggregator of many quantiles play a stream."""
        levels: Any = getattr(aggregator, "quantile", 0.5)
        if not np.ndim(levels):
            raise ValueError('A fan needs ExpertAggregator("pinball", quantile=[...]).')
        played = pd.DataFrame(as_online(aggregator).play(X, y))
        return cls(played.set_axis(list(levels), axis=1), y).plot(ax)

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw a band in this `style` between each level and its opposite."""
        ax = self._axes(ax)
        table = self.forecasts
        rounds = _rounds_of(table)
        levels = table.columns
        n_bands = len(levels) // 2
        own = {"color": "C0", "alpha": 0.7 / (1 + n_bands), "linewidth": 0}
        for j in range(n_bands):
            label = None if j else f"quantiles {levels[0]:g} to {levels[-1]:g}"
            ends = table.iloc[:, j], table.iloc[:, -1 - j]
            ax.fill_between(rounds, *ends, label=label, **own | style)  # type: ignore[arg-type]
        if len(levels) % 2:
            ax.plot(
                rounds, table.iloc[:, n_bands], label=f"quantile {levels[n_bands]:g}"
            )
        if self.y is not None:
            ax.plot(rounds, np.asarray(self.y), "k.", markersize=3, label="target")
        ax.margins(x=0)
        ax.legend(frameon=False)
        return self


def _rounds_of(table: pd.DataFrame) -> Any:
    """The index, in a form that matplotlib takes."""
    rounds = table.index if table.index.nlevels == 1 else np.arange(len(table))
    return rounds.to_timestamp() if isinstance(rounds, pd.PeriodIndex) else rounds
