"""Find the best fixed action for a cumulative loss."""

from skhedge._hindsight.search import Optimum, minimize, running_minima

__all__ = ["Optimum", "minimize", "running_minima"]
