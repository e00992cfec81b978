"""Loss functions, of one round or of many."""

from skhedge.losses._base import Loss
from skhedge.losses._fees import Fee, NetWealth, NetWealthLoss
from skhedge.losses._function import FunctionLoss
from skhedge.losses._linear import LinearLoss
from skhedge.losses._link import Link, LinkLoss
from skhedge.losses._polynomial import PolynomialLoss
from skhedge.losses._quadratic import QuadraticLoss
from skhedge.losses._regression import Absolute, Huber, Logistic, Pinball, Squared
from skhedge.losses._table import TableLoss
from skhedge.losses._wealth import LogWealth

# For the other parts of skhedge, and not in its public interface.
# isort: split
from skhedge.losses._fees import read_fee  # noqa: F401
from skhedge.losses._regression import Envelope, envelope_slope  # noqa: F401
from skhedge.losses._rounding import rounding_errors  # noqa: F401
from skhedge.losses._table import function_takes_y  # noqa: F401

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
