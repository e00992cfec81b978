"""Integrate and sample the density exp(-η L), and carry it from round to round."""

from skhedge._density.base import Density, Setting
from skhedge._density.exact import ExactDensity
from skhedge._density.sampled import NodeDensity
from skhedge.losses._cumulative import CumulativeLoss

__all__ = ["Density", "Setting", "gibbs_density"]


def gibbs_density(setting: Setting, total: CumulativeLoss) -> Density:
    """The density of the first round, by the most exact method that applies."""
    method = ExactDensity if ExactDensity.applies(setting) else NodeDensity
    return method(setting, total, setting.rate.first_scale)
