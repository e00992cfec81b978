"""Loss functions, of one round or of many."""

from skhedge.losses._base import Loss
from skhedge.losses._fees import Fee, NetWealth, NetWealthLoss
from skhedge.losses._function import FunctionLoss, TableLoss
from skhedge.losses._linear import LinearLoss
from skhedge.losses._link import Link, LinkLoss
from skhedge.losses._polynomial import PolynomialLoss
from skhedge.losses._quadratic import QuadraticLoss
from skhedge.losses._regression import Absolute, Huber, Logistic, Pinball, Squared
from skhedge.losses._wealth import LogWealth

__all__ = [
    "Absolute",
    "Fee",
    "FunctionLoss",
    "Huber",
    "LinearLoss",
    "Link",
    "LinkLoss",
    "LogWealth",
    "Logistic",
    "Loss",
    "NetWealth",
    "NetWealthLoss",
    "Pinball",
    "PolynomialLoss",
    "QuadraticLoss",
    "Squared",
    "TableLoss",
]
