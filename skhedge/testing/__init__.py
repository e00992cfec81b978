"""Check that a learner, built in or your own, keeps the promises of skhedge."""

from skhedge.testing._learner import check_learner

__all__ = ["check_learner"]
