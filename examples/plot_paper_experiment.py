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
from skhedge.plotting import DensityDisplay, RegretDisplay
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
    curve = regret_curve(learner, losses, n_runs=2500, verbose=True)
    bound = hedge_bound(space, curve["learning_rate"], loss_range=M, lipschitz=L)
    curves.append(curve.assign(bound=bound))

# %%
# Table 2: the slope of log(R(t) / t) against log t over the last 1,000 rounds.

print("Table 2      simulation  (paper)     bound  (paper)")
published = {0.15: (-0.778, -0.173), 0.3: (-0.644, -0.397)}
for curve, (alpha, paper) in zip(curves, published.items()):
    tail = curve.eval("bound = bound / round").tail(1000)
    slopes = np.polyfit(np.log(tail.index), np.log(tail[["runs_mean", "bound"]]), 1)[0]
    columns = (f"{ours:10.3f} ({theirs})" for ours, theirs in zip(slopes, paper))
    print(f"alpha = {alpha:<5}", *columns, sep="")
under = all((c["runs_q0.9"] * c.index < c["bound"]).all() for c in curves)
print("Regret is under the bound in every round:", under)

# %%
# Figure 3: the regret, the 10% to 90% range of the runs, and the bound (dashed).

folder = Path("figures")
folder.mkdir(exist_ok=True)
figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
for label, curve in zip(rates, curves):
    RegretDisplay(curve, name=label).plot(ax)
ax.set(xlim=(10, T), ylim=(1e-3, 100))
ax.set_title("Time-averaged regret of 2,500 runs, and its bound (dashed)")
ax.legend(loc="lower left", ncols=2)
figure.savefig(folder / "regret.png", dpi=120)

# %%
# The density gathers around the best action in hindsight, and stays on the S.

learner = ContinuumHedge(space, theta=0.25, alpha=0.15)
figure, axes = plt.subplots(1, 4, figsize=(9, 3.9), layout="constrained", sharey=True)
for ax, t in zip(axes, [3, 30, 300, 3000]):
    learner.partial_fit(losses[learner.n_rounds_ : t])
    DensityDisplay.from_estimator(learner, ax=ax)
    ax.set(title=f"after {t:,} rounds", xlabel="", ylabel="")
axes[0].legend(loc="lower left", fontsize="small")
figure.savefig(folder / "density.png", dpi=120)
print(f"Saved {folder / 'regret.png'} and {folder / 'density.png'}")
