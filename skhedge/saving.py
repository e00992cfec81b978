"""The number of the saved format, and the one function that saved files name.

Save and load with ``pickle`` or ``joblib``. :doc:`/saving` describes the files.
"""

from pkgutil import resolve_name
from typing import Any

__all__ = ["FORMAT", "blank"]

FORMAT = 2


def blank(cls: type | str) -> Any:
    """An instance with no attributes yet, for ``pickle`` to fill.

    Files name skhedge's classes through this function, by their public paths, so the
    modules that define them are free to move.

    Parameters
    ----------
    cls : type or str
        A class, or its public path.

    Returns
    -------
    object

    Examples
    --------
    >>> from skhedge.saving import blank
    >>> type(blank("skhedge.spaces.Box")).__name__
    'Box'
    """
    return object.__new__(resolve_name(cls) if isinstance(cls, str) else cls)
