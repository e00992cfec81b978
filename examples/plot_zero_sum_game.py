"""
The mixed equilibrium of a continuous game
==========================================

A hider and a seeker each pick a point of [0, 1]. At a distance d, the hider is found
with the chance exp(-k d). No pair of points is an equilibrium. The mixed one is known:
both put the mass 1 / (k + 2) on each end, and spread the rest evenly. Every reply then
meets the same chance, 2 / (k + 2), which is the value of the game.

Two learners that know none of this play each other. The duality gap of their past
actions is what the seeker's best reply gains, less what the hider's concedes. It is
zero only at an equilibrium, and equals the sum of their realised regrets per round.
"""

import matplotlib.pyplot as plt
import numpy as np

from skhedge import ContinuumHedge
from skhedge.spaces import Box

K, T = 4, 4000


def found(points, others):
    """The chance for each of the other's actions (rows) and each point (columns)."""
    return np.exp(-K * np.abs(points.T - others))


def missed(points, others):
    return 1 - found(points, others)


hider = ContinuumHedge(Box(0, 1), loss=found, random_state=0)
seeker = ContinuumHedge(Box(0, 1), loss=missed, random_state=1)
hidden, sought = np.empty((2, T, 1))
for t in range(T):
    hidden[t], sought[t] = hider.sample(), seeker.sample()
    hider.partial_fit(sought[t])
    seeker.partial_fit(hidden[t])

# The best replies to the actions so far, sought on a fine grid, enclose the value.
grid, rounds = np.linspace(0, 1, 501)[:, None], np.arange(1, T + 1)
upper = found(grid, hidden).cumsum(axis=0).max(axis=1) / rounds
lower = found(grid, sought).cumsum(axis=0).min(axis=1) / rounds
print(
    f"The value, {2 / (K + 2):.4f}, lies between {lower[-1]:.4f} and {upper[-1]:.4f}."
)
print(f"Duality gap: {upper[-1] - lower[-1]:.4f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for name, actions in {"hider": hidden, "seeker": sought}.items():
    left.plot(np.sort(actions[:, 0]), rounds / T, label=name)
end = 1 / (K + 2)
left.plot([0, 0, 1, 1], [0, end, 1 - end, 1], "k--", label="equilibrium")
left.set(xlabel="point", ylabel="share of the actions up to it")
left.legend()
right.loglog(rounds, upper - lower)
right.set(xlabel="round", ylabel="duality gap")
plt.show()
