"""Turn objects into records of plain data, and back. doc/saving.rst has the format."""

from skhedge._saving.objects import (
    PubliclyNamed,
    Record,
    Saved,
    SavedValue,
    describe,
    rebuild,
)
from skhedge._saving.packing import WorkingState

__all__ = [
    "PubliclyNamed",
    "Record",
    "Saved",
    "SavedValue",
    "WorkingState",
    "describe",
    "rebuild",
]
