"""
The paper's experiment
======================

Section 6 of Krichene et al. (2015) in full size: 10,000 random quadratic losses
on a letter S, and 2,500 runs for each of five learning rates. It prints Table 2,
and saves Figure 3 and the density in ``figures/``.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from skhedge import ContinuumHedge
from skhedge.bounds import hedge_bound
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.metrics import regret_curve
from skhedge.rates import best_constant_rate

T, M, L = 10_000, 10, 5
space = make_s_shape()
losses = make_quadratic_losses(space, T, loss_range=M, lipschitz=L, random_state=0)
rates = {
    r"$\eta_t = 0.25\,t^{-0.15}$": (0.25, 0.15),
    r"$\eta_t = 0.25\,t^{-0.3}$": (0.25, 0.3),
    r"$\eta = 0.2$": (0.2, 0),
    r"$\eta_{opt}(1500)$": (best_constant_rate(space, 1500, loss_range=M), 0),
    r"$\eta_{opt}(10000)$": (best_constant_rate(space, T, loss_range=M), 0),
}

curves = []
for theta, alpha in rates.values():
    learner = ContinuumHedge(space, theta=theta, alpha=alpha, random_state=0)
    curve = regret_curve(learner, losses, n_runs=2500)
    bound = hedge_bound(space, curve["learning_rate"], loss_range=M, lipschitz=L)
    curves.append(curve.assign(bound=bound / curve.index))

# %%
# Table 2: the slope of log(R(t) / t) against log t over the last 1,000 rounds.

print("Table 2      simulation  (paper)     bound  (paper)")
published = {0.15: (-0.778, -0.173), 0.3: (-0.644, -0.397)}
for curve, (alpha, paper) in zip(curves, published.items()):
    tail = curve.tail(1000)
    slopes = np.polyfit(np.log(tail.index), np.log(tail[["runs_mean", "bound"]]), 1)[0]
    columns = (f"{ours:10.3f} ({theirs})" for ours, theirs in zip(slopes, paper))
    print(f"alpha = {alpha:<5}", *columns, sep="")
under = all((curve["runs_q0.9"] < curve["bound"]).all() for curve in curves)
print("Regret is under the bound in every round:", under)

# %%
# Figure 3: the mean over the runs, their 10% to 90% range, and the bound (dashed).

folder = Path("figures")
folder.mkdir(exist_ok=True)
figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
for label, curve in zip(rates, curves):
    [line] = ax.loglog(curve["runs_mean"], label=label)
    color = line.get_color()
    ax.fill_between(
        curve.index,
        curve["runs_q0.1"],
        curve["runs_q0.9"],
        color=color,
        alpha=0.2,
        lw=0,
    )
    ax.loglog(curve["bound"], "--", color=color)
ax.set(xlim=(10, T), ylim=(1e-3, 100), xlabel="round $t$", ylabel="$R(t) / t$")
ax.set_title("Time-averaged regret of 2,500 runs, and its bound (dashed)")
ax.legend(loc="lower left", ncols=2)
figure.savefig(folder / "regret.png", dpi=120)

# %%
# The density gathers around the best action in hindsight, and stays on the S.

x, y = np.meshgrid(np.linspace(0, 3, 240), np.linspace(0, 5, 400))
learner = ContinuumHedge(space, theta=0.25, alpha=0.15)
figure, axes = plt.subplots(1, 4, figsize=(9, 3.9), layout="constrained", sharey=True)
for ax, t in zip(axes, [3, 30, 300, 3000]):
    learner.partial_fit(losses[learner.n_rounds_ : t])
    log_density = learner.log_density(np.c_[x.ravel(), y.ravel()]).reshape(x.shape)
    density = np.where(log_density > -np.inf, np.exp(log_density), np.nan)
    ax.imshow(density, extent=(0, 3, 0, 5), origin="lower", vmin=0)
    ax.plot(*learner.best_action_, "r+", label="best in hindsight")
    ax.set_title(f"after {t:,} rounds")
axes[0].legend(loc="lower left", fontsize="small")
figure.savefig(folder / "density.png", dpi=120)
print(f"Saved {folder / 'regret.png'} and {folder / 'density.png'}")
