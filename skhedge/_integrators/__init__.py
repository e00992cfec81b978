"""Integrate and sample the density exp(-η L), and carry it from round to round."""

from skhedge._integrators.base import Density, Setting
from skhedge._integrators.exact import ExactDensity
from skhedge._integrators.sampled import NodeDensity
from skhedge._summaries.cumulative import CumulativeLoss

__all__ = ["Density", "Setting", "gibbs_density"]


def gibbs_density(setting: Setting, total: CumulativeLoss) -> Density:
    """The density of the first round, by the most exact method that applies."""
    method = ExactDensity if ExactDensity.applies(setting) else NodeDensity
    return method(setting, total)
