"""Loss functions, of one round or of many."""

from skhedge.losses._base import Loss
from skhedge.losses._linear import LinearLoss
from skhedge.losses._link import Link, LinkLoss, LogWealth
from skhedge.losses._quadratic import QuadraticLoss

__all__ = ["LinearLoss", "Link", "LinkLoss", "LogWealth", "Loss", "QuadraticLoss"]
