"""Find the best fixed action for a cumulative loss."""

from skhedge._hindsight.search import RULED_OUT, Optimum, minimize, running_minima

__all__ = ["RULED_OUT", "Optimum", "minimize", "running_minima"]
