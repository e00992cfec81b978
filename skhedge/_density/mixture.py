"""Importance sampling from a mixture, for spaces of four or more dimensions."""

from typing import NamedTuple, Self

import numpy as np

from skhedge._density.base import Setting
from skhedge._density.nodes import Nodes
from skhedge._density.proposals import Bump, Proposal, Uniform
from skhedge._hindsight import minimize
from skhedge._numerics.arrays import Array
from skhedge.losses._cumulative import CumulativeLoss

_N_NODES = 2048
_N_UNIFORM = 128
_ROUNDS_AHEAD = 64


class Component(NamedTuple):
    piece: int
    proposal: Proposal
    size: int


class Mixture(Nodes):
    def __init__(self, setting, total, components, rng):
        self.setting, self.born, self._components = setting, total.n_rounds, components
        self.points, self.log_base, self._owners = self._propose([c.size for c in components], rng, True)
        keep = np.isfinite(self.log_base)
        self.points, self.log_base, self._owners = self.points[keep], self.log_base[keep], self._owners[keep]
        self.totals = total(self.points)
        self.ceiling = np.full(len(self.points), np.inf)

    @classmethod
    def start(cls, setting, total, eta):
        space = setting.space
        comps = [Component(i, Uniform(p.body), _N_NODES) for i, p in enumerate(space._pieces)]
        new = cls(setting, total, comps, np.random.default_rng([setting.seed]))
        new.least_size = 0.5 * len(new.points)
        return new

    def _propose(self, counts, rng, even):
        out = []
        for i, (c, n) in enumerate(zip(self._components, counts)):
            points, own = c.proposal.draw(n, rng, even)
            log_q = own + np.log(c.size)
            for o in self._components:
                if o is not c and o.piece == c.piece:
                    log_q = np.logaddexp(log_q, o.proposal.log_density(points) + np.log(o.size))
            out.append((points, -log_q, np.full(n, i)))
        return map(np.concatenate, zip(*out))

    def renewed(self, total, eta):
        body = self.setting.space
        w = self.weighed(eta)[0]
        centre = w @ self.points
        _, g, H = total.expand(centre)
        B = body._frame.basis
        old = self._components[-1].proposal
        bump = Bump(body, centre, eta * B @ H @ B.T, eta * B @ g, old if isinstance(old, Bump) else None)
        new = Mixture(self.setting, total, [Component(0, bump, _N_NODES)], np.random.default_rng([self.setting.seed, total.n_rounds]))
        size = new.weighed(eta)[2]
        new.least_size = 0.4 * size
        import os
        if os.environ.get("V"): print(total.n_rounds, size)
        return new
