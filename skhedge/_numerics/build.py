"""Which build of the package is running, and where its compiled code is kept."""

import hashlib
import os
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numba
from platformdirs import user_cache_dir


def _source_digest() -> str:
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


PYTHON = sys.version_info[:2]
BUILD = "-".join(
    [
        _source_digest(),
        "{}.{}".format(*PYTHON),
        *map(version, ["numpy", "scipy", "numba", "llvmlite"]),
    ]
)


def _cache_folder() -> Path | None:
    """A folder for this build alone, or None if it cannot be written.

    numba notices a change to a kernel's own file, but not to the kernels that it calls.
    And it writes a kernel's index before its code, so that a second process could load
    the code that another version of numba left under the same name.
    """
    chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    home = Path(chosen, "skhedge") if chosen else Path(user_cache_dir("skhedge"))
    folder = home.absolute() / BUILD
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


CACHE_FOLDER = _cache_folder()
